"""The container format: a zip file with one JSON document and the .npy arrays that it refers to."""

import dataclasses
import io
import json
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from .. import __version__
from ..algorithms.schedules import RobbinsMonro
from ..outputs import replace_atomically

FORMAT, VERSION, INDEX_FILENAME = "fastem-model", 3, "model.json"


@dataclasses.dataclass(frozen=True)
class NestedModel:
    """The description of an estimator that is a value in another estimator's description."""

    description: dict[str, Any]


def _encode_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return `value` as a JSON node. Each array in it is appended to `arrays` and replaced by its file name."""
    if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, np.generic | float):
        return {"scalar": _encode_value(np.asarray(value), arrays)}
    if isinstance(value, list | range):
        return [_encode_value(item, arrays) for item in value]
    if isinstance(value, tuple | set):
        return {"tuple": _encode_value(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": {key: _encode_value(item, arrays) for key, item in value.items()}}
    if isinstance(value, NestedModel):
        return {"model": _encode_value(value.description, arrays)}
    if isinstance(value, RobbinsMonro):
        return {"robbins_monro": [float(term) for term in dataclasses.astuple(value)]}
    if sp.issparse(value):
        rows = sp.csr_array(value)
        return {"csr": _encode_value([rows.data, rows.indices, rows.indptr, *map(int, rows.shape)], arrays)}
    if not hasattr(value, "__array__"):
        raise TypeError(f"{value!r} can't be saved without pickle; pickle the model instead")
    array = np.asarray(value)
    if array.dtype == object:
        return {"objects": _encode_value(array.tolist(), arrays)}
    arrays.append(array)
    return {"array": f"{len(arrays) - 1}.npy"}


def _read_array(content: bytes) -> np.ndarray:
    """Parse the bytes of a version 1.0 .npy file into a C-ordered array in native byte order."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    # Unlike np.load, frombuffer allocates nothing for a false shape, and rejects object dtypes.
    array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape, order="F" if is_fortran else "C")
    return np.array(array, dtype.newbyteorder("="), order="C")


def _decode_value(node: Any, get_array: Callable[[str], np.ndarray]) -> Any:
    """Invert `_encode_value`. `get_array` maps a file name to its array."""
    if isinstance(node, list):
        return [_decode_value(item, get_array) for item in node]
    if not isinstance(node, dict):
        return node
    match node:
        case {"array": name}:
            return get_array(name)
        case {"scalar": array}:
            return _decode_value(array, get_array)[()]
        case {"objects": items}:
            return np.array(_decode_value(items, get_array), object)
        case {"tuple": items}:
            return tuple(_decode_value(items, get_array))
        case {"dict": items}:
            return {key: _decode_value(item, get_array) for key, item in items.items()}
        case {"model": description}:
            return NestedModel(_decode_value(description, get_array))
        case {"robbins_monro": terms}:
            return RobbinsMonro(*terms)
        case {"csr": parts}:
            *arrays, n_rows, n_columns = _decode_value(parts, get_array)
            return sp.csr_array(tuple(arrays), shape=(n_rows, n_columns))
    raise ValueError(f"unknown entry {list(node)}")


def encode_description(description: dict[str, Any]) -> bytes:
    """Serialize a small `description` without the overhead of a zip file: a line of JSON, then the raw array data."""
    arrays: list[np.ndarray] = []
    node = _encode_value(description, arrays)
    line = json.dumps([node, [(array.dtype.str, array.shape) for array in arrays]], separators=(",", ":"))
    return b"".join([line.encode(), b"\n", *(array.tobytes() for array in arrays)])


def decode_description(content: bytes) -> dict[str, Any]:
    """Invert `encode_description`. Raise ValueError if `content` is damaged."""
    line, _, array_bytes = content.partition(b"\n")
    arrays, offset = {}, 0
    try:
        node, layouts = json.loads(line)
        for array_index, (dtype, shape) in enumerate(layouts):
            array = np.frombuffer(array_bytes, dtype, math.prod(shape), offset).reshape(shape)
            arrays[f"{array_index}.npy"] = np.array(array, array.dtype.newbyteorder("="))
            offset += array.nbytes
        return _decode_value(node, arrays.__getitem__)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"A group's saved model is damaged: {error}") from None


def write_archive(description: dict[str, Any], path: str | Path) -> None:
    """Write `description` to `path` as a zip file, atomically."""
    arrays: list[np.ndarray] = []
    index = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "model": _encode_value(description, arrays),
    }
    with replace_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(INDEX_FILENAME), json.dumps(index))
        for array_index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{array_index}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def read_archive(path: str | Path) -> tuple[Any, int]:
    """Return the model description in `path`, and its format version.

    Raise ValueError if the file is damaged, has a newer format, or is not a model file.
    """
    with open(path, "rb") as file:
        is_zip = file.read(2) == b"PK"
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > 100 * Path(path).stat().st_size + 2**20:
                    raise ValueError("its members declare over 100 times the size of the file")
                index = json.loads(archive.read(INDEX_FILENAME)) if INDEX_FILENAME in archive.namelist() else None
                version = index["version"] if isinstance(index, dict) and index.get("format") == FORMAT else None
                if version in range(1, VERSION + 1):
                    description = _decode_value(index["model"], lambda name: _read_array(archive.read(name)))  # type: ignore[index]
                    return description, version  # type: ignore[return-value]
        except Exception as error:  # zipfile, json and NumPy raise different exceptions on invalid bytes
            if is_zip:
                raise ValueError(f"{path} is damaged or truncated: {error}") from None
            version = None
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"{path} has format version {version}, which is newer than this fastem reads. Upgrade fastem.")
    raise ValueError(f"{path} is not a fastem model file")
