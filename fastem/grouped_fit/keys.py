"""Encoding and lookup of the keys that assign rows to groups.

Strings and bytes are held in object arrays, since a fixed-width array pads every key to the longest.
"""

import contextlib
import datetime
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NOT_FOUND = -1
# (pattern, replacement) pairs for keys that file formats write differently: 3.0, True, 2020-01-31T00:00:00.000.
KEY_NORMALIZATIONS = (
    (r"^(-?\d+)\.0+$", r"\1"),
    (r"^(True|TRUE)$", "true"),
    (r"^(False|FALSE)$", "false"),
    (r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)?$", r"\1 \2\3"),
    (r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1"),
)


def _convert_to_strings(groups: Any) -> pa.Array:
    """Convert pandas periods or intervals to an Arrow string array. Arrow would store them as numbers."""
    codes, unique_values = groups.factorize()
    return pa.array(list(map(str, unique_values)), pa.string()).take(pa.array(codes, mask=codes < 0))


def _convert_scalar(key: Any) -> Any:
    """Return a pandas time as a NumPy scalar, which keeps its nanoseconds, and any other time zone's time in UTC."""
    if isinstance(key, datetime.datetime | datetime.timedelta) and hasattr(key, "to_numpy"):
        return key.to_numpy()
    if isinstance(key, datetime.datetime) and key.tzinfo:
        return key.astimezone(datetime.UTC).replace(tzinfo=None)
    return key


def _infer_arrow_array(groups: Any) -> pa.Array:
    """Like `pa.array`, which infers neither uint64 nor nanoseconds from Python objects."""
    try:
        values = pa.array(groups, from_pandas=True)
    except OverflowError:
        return pa.array(groups, pa.uint64(), from_pandas=True)
    has_objects = getattr(groups, "dtype", object) == np.dtype(object) or isinstance(groups, list | tuple)
    if has_objects and pa.types.is_timestamp(values.type) and any(getattr(key, "nanosecond", 0) > 0 for key in groups):
        return pa.array(groups, pa.timestamp("ns", values.type.tz), from_pandas=True)
    if has_objects and pa.types.is_duration(values.type) and any(getattr(key, "nanoseconds", 0) > 0 for key in groups):
        return pa.array(groups, pa.duration("ns"), from_pandas=True)
    return values


def _convert_to_arrow(groups: Any) -> pa.Array:
    """Return the keys as a flat Arrow array, with null for NaN."""
    if np.ndim(groups) != 1 if isinstance(groups, np.ndarray) else not hasattr(groups, "__len__"):
        raise ValueError("groups must be 1-D with one key for each row, or the name of a column")
    if hasattr(groups, "to_arrow"):
        groups = groups.to_arrow()
    try:
        values = groups if isinstance(groups, pa.Array | pa.ChunkedArray) else _infer_arrow_array(groups)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"The keys in groups must be all numbers, all strings or all times: {error}") from None
    value_type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if isinstance(value_type, pa.ExtensionType) and hasattr(groups, "factorize"):
        return _convert_to_strings(groups)
    if pa.types.is_dictionary(values.type):
        values = values.cast(value_type)
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if pa.types.is_nested(values.type):
        raise TypeError(
            f"groups must hold one number, string or time for each row, not {values.type}. "
            "Concatenate several key columns into one string column."
        )
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        return pc.if_else(pc.is_nan(values), None, pc.add(values, 0.0))  # adding 0.0 converts -0.0 to 0.0
    return values


def _format_keys(keys: np.ndarray) -> np.ndarray:
    """Return `keys` as an object array of strings."""
    if keys.dtype != object:
        return keys.astype(str).astype(object)
    return np.array([key.decode("latin-1") if isinstance(key, bytes) else str(key) for key in keys], object)


def _get_key_type(keys: np.ndarray) -> str:
    """Return a name that is equal for arrays whose keys are comparable."""
    if keys.dtype == object:
        return "bytes" if isinstance(keys[0], bytes) else "string"
    return "number" if keys.dtype.kind in "biuf" else keys.dtype.kind


def encode_keys(groups: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique keys and each row's index into them. A missing key has index `len(keys)`."""
    encoded = _convert_to_arrow(groups).dictionary_encode()
    unique_values = encoded.dictionary.to_numpy(zero_copy_only=False)
    if unique_values.dtype == object and len(unique_values) and not isinstance(unique_values[0], str | bytes):
        unique_values = _format_keys(unique_values)
    keys, ranks = np.unique(unique_values, return_inverse=True)
    return keys, np.append(ranks, len(keys))[encoded.indices.fill_null(len(unique_values)).to_numpy()]


def parse_string_keys(strings: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a file's keys to integers if all round-trip exactly, so that "007" stays distinct from "7"."""
    for integer_type in (pa.int64(), pa.uint64()):
        with contextlib.suppress(pa.ArrowInvalid):
            integers = strings.cast(integer_type)
            return integers if integers.cast(pa.string()).equals(strings) else strings
    return strings


def _cast_exactly(requested: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Return `requested` as `dtype`, and a mask of the unchanged values. NumPy's common type may round both sides."""
    with np.errstate(invalid="ignore", over="ignore"):
        converted = requested.astype(dtype)
    if dtype.kind in "mM" or dtype == requested.dtype:
        return converted, converted.astype(requested.dtype) == requested
    return converted, converted.astype(object) == requested.astype(object)  # Python compares numbers exactly


def find_key_indices(keys: np.ndarray, requested: np.ndarray) -> np.ndarray:
    """Return the index of each of `requested` in the sorted `keys`, or `NOT_FOUND`.

    Keys of different types, such as numbers and strings, are compared as strings.
    """
    order = None
    if _get_key_type(keys) != _get_key_type(requested):
        keys, requested = _format_keys(keys), _format_keys(requested)
        order = keys.argsort()
    requested, is_exact = _cast_exactly(requested, keys.dtype)
    indices = np.minimum(keys.searchsorted(requested, sorter=order), len(keys) - 1)
    indices = indices if order is None else order[indices]
    return np.where(is_exact & (keys[indices] == requested), indices, NOT_FOUND)


def _normalize_keys(keys: np.ndarray) -> np.ndarray:
    strings = pc.utf8_trim_whitespace(pa.array(_format_keys(keys)))
    for pattern, replacement in KEY_NORMALIZATIONS:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings.to_numpy(zero_copy_only=False)


def find_normalized_key_indices(keys: np.ndarray, requested: np.ndarray) -> np.ndarray:
    """Like `find_key_indices`, but retry unmatched keys in normalized form: file formats write keys differently."""
    indices = find_key_indices(keys, requested)
    is_absent = indices == NOT_FOUND
    if is_absent.any() and "string" in (_get_key_type(keys), _get_key_type(requested)):
        normalized_keys, first_indices, counts = np.unique(_normalize_keys(keys), return_index=True, return_counts=True)
        normalized_indices = find_key_indices(normalized_keys, _normalize_keys(requested[is_absent]))
        indices[is_absent] = np.where(
            (normalized_indices != NOT_FOUND) & (counts[normalized_indices] == 1),
            first_indices[normalized_indices],
            NOT_FOUND,
        )
    return indices


def find_key_index(keys: np.ndarray, key: Any) -> int:
    """Return the index of one key, or `NOT_FOUND`. A string never matches a number."""
    key = _convert_scalar(key)
    try:
        if keys.dtype.kind in "mM":
            requested = np.array([key], keys.dtype.kind)
        elif isinstance(key, str | bytes):
            requested = np.array([key], object)
        elif (requested := np.array([key])).dtype == object and key is not None:
            requested = _format_keys(requested)  # `encode_keys` stores other objects as strings
        is_comparable = requested.ndim == 1 and key is not None and _get_key_type(keys) == _get_key_type(requested)
        return int(find_key_indices(keys, requested)[0]) if is_comparable else NOT_FOUND
    except OverflowError, TypeError, ValueError:
        return NOT_FOUND


def iterate_python_keys(keys: np.ndarray) -> Iterator[Hashable]:
    """Iterate over `keys` as Python scalars. Times stay NumPy scalars, since `item()` may convert them to integers."""
    return iter(keys) if keys.dtype.kind in "mMO" else map(np.generic.item, keys)


def export_keys(keys: np.ndarray) -> dict[str, Any]:
    """Return the saved entries for `keys`. Bytes are saved as Latin-1 strings, which JSON can hold."""
    return {"keys": _format_keys(keys), "has_bytes_keys": True} if _get_key_type(keys) == "bytes" else {"keys": keys}


def restore_keys(state: dict[str, Any]) -> np.ndarray:
    """Invert `export_keys`. Formats 1 and 2 hold strings and bytes in fixed-width arrays."""
    keys = np.asarray(state["keys"])
    if state.get("has_bytes_keys"):
        return np.array([key.encode("latin-1") for key in keys], object)
    return keys.astype(object) if keys.dtype.kind in "SU" else keys
