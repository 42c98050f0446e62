"""Convert any supported input of `fit_groups` to one matrix and an index that sorts its rows by group."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from ..data.column_names import MAX_QUOTED_NAMES, get_column_names, read_header
from ..data.encoding import CategoryEncoder, EncodedData, concatenate_encoded, encode_frame
from ..data.factory import NamedArray, flatten_columns, is_dask
from ..data.files import Scan
from ..data.frames import is_numeric_frame
from ..data.limits import check_memory
from ..data.schema import InputSchema
from ..data.validation import check_not_lazy, get_compute_dtype, validate_matrix
from ..io.categories import ColumnCategories
from ..io.npy import is_npy
from ..kernels.counting_sort import sort_by_code
from . import keys
lazy from ..data.dask_encoding import convert_to_numeric_frame, encode_dask_collection, find_dask_categories
lazy from ..data.distributed import _get_client

# An array, a sparse matrix, a Dask array or, for an estimator that accepts strings, an ordinal-encoded matrix.
RowMatrix = Any
# Maps "groups", "sample_weight" and "y" to per-row values, a column name or None.
AuxiliaryColumns = dict[str, Any]

BYTES_PER_ELEMENT, BYTES_PER_KEY = 16, 40  # peak: two copies of X; a row's key, code, index and label


class GroupedRows(NamedTuple):
    """Rows indexed by group: group g has rows `order[offsets[g]:offsets[g + 1]]`. Rows without a key come last."""

    values: RowMatrix
    feature_names: list[str]
    column_labels: list[str]  # of a frame whose labels are not feature names, such as pandas' integers
    keys: np.ndarray
    order: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray | None
    targets: np.ndarray | None


def take_rows(values: RowMatrix, rows: np.ndarray | slice) -> RowMatrix:
    if isinstance(values, np.ndarray) and isinstance(rows, np.ndarray) and values.flags.c_contiguous:
        return values.take(rows, axis=0)  # several times faster than fancy indexing
    return values[rows]


def get_matrix(values: RowMatrix) -> Any:
    """Return the array or Dask array that holds the numbers and codes of `values`."""
    return values.values if isinstance(values, EncodedData) else values


def replace_matrix(values: RowMatrix, matrix: Any) -> RowMatrix:
    """Return `matrix` with the categories of `values`, if it has any."""
    return EncodedData(matrix, values.categories, values.columns) if isinstance(values, EncodedData) else matrix


def is_column_name(column: Any) -> bool:
    return isinstance(column, str)


def _get_string_column_names(X: Any) -> list[str]:
    """Return the column names, or [] unless all are strings. scikit-learn also ignores pandas' integer names."""
    names = get_column_names(X)
    return names if all(isinstance(name, str) for name in names) else []


def _read_column_labels(X: Any, columns: AuxiliaryColumns) -> list[str]:
    """Return the labels of the feature columns as strings, or [] if all are strings or X has none."""
    if isinstance(X, Scan) or _get_string_column_names(X):
        return []
    auxiliary_names = list(filter(is_column_name, columns.values()))
    return [label for label in read_header(X) if label not in auxiliary_names]


def check_column_order(labels: list[str], expected_labels: list[str]) -> None:
    """Raise ValueError if `labels` is a permutation of `expected_labels`. Other labels are matched by position."""
    if labels != expected_labels and sorted(labels) == sorted(expected_labels):
        raise ValueError(
            f"The columns of X must be in the order {', '.join(expected_labels[:MAX_QUOTED_NAMES])}, "
            f"not {', '.join(labels[:MAX_QUOTED_NAMES])}"
        )


def _get_row_index(data: Any) -> Any:
    """Return the row index of a pandas or Dask frame or series, or None for any other input."""
    if not hasattr(data, "loc") or not hasattr(data, "index"):
        return None
    return data.index.compute() if is_dask(data) else data.index


def _check_row_indices(X: Any, columns: AuxiliaryColumns) -> None:
    """Raise ValueError if a series in `columns` has another index than X, since rows are matched by position."""
    if isinstance(X, list | tuple) and X and hasattr(X[0], "loc"):
        for parameter, column in columns.items():
            for dataset, part in zip(X, column, strict=False) if isinstance(column, list | tuple) else ():
                _check_row_indices(dataset, {parameter: part})
        return
    indices = {name: index for name, column in columns.items() if (index := _get_row_index(column)) is not None}
    expected_index = _get_row_index(X) if indices else None
    for parameter, index in indices.items():
        if expected_index is not None and len(index) == len(expected_index) and not index.equals(expected_index):
            raise ValueError(
                f"The index of {parameter} differs from that of X. Pass {parameter}.loc[X.index] to match rows by "
                f"label, or np.asarray({parameter}) to match them by position."
            )


def _select_columns(frame: Any, names: list[Any]) -> Any:
    return frame.select(names) if isinstance(frame, pa.Table | pa.RecordBatch) else frame[names]


def select_fitted_columns(X: Any, fitted_names: list[str], groups: Any) -> Any:
    """Restrict X to `fitted_names` and the key column, so that other columns are neither read nor validated."""
    if not fitted_names or isinstance(X, NamedArray):
        return X
    if isinstance(X, Scan):
        return X._ensure_columns(fitted_names)
    required_names = [*fitted_names, groups] if is_column_name(groups) else fitted_names
    return _select_columns(X, required_names) if set(required_names) < set(get_column_names(X)) else X


def _split_frame(X: Any, columns: AuxiliaryColumns) -> tuple[Any, AuxiliaryColumns]:
    """Return X without the columns that `columns` names, and `columns` with those names replaced by values."""
    named = {parameter: name for parameter, name in columns.items() if is_column_name(name)}
    for parameter, name in named.items():
        if name not in get_column_names(X):
            raise ValueError(f"{parameter}={name!r} is not a column of X")
    if not named:
        return X, columns
    remaining_names = [name for name in get_column_names(X) if name not in named.values()]
    return _select_columns(X, remaining_names), columns | {parameter: X[name] for parameter, name in named.items()}


def _screen_features(X: Any, schema: InputSchema) -> Any:
    """Return the X of a fit without the columns that are not features, and the X of a prediction unchanged."""
    return schema.screen_frame(X)[0] if schema.n_features is None else X


def _read_in_memory(X: Any, schema: InputSchema) -> tuple[RowMatrix, list[str]]:
    """Return in-memory X as a `RowMatrix`, and its feature names."""
    X = schema.prepare_columns(X, reset=True)
    names = _get_string_column_names(X)
    if isinstance(X, NamedArray):
        X = X.values
    if is_numeric_frame(X):
        X = X.to_numpy()
    if schema.allows_strings and (encoded := encode_frame(X)) is not None:
        return EncodedData(np.ascontiguousarray(encoded.values), encoded.categories, names), names
    X = validate_matrix(X, schema.estimator_name, schema.allows_sparse)
    return X if sp.issparse(X) else np.asarray(X), names


def _read_named_columns(scan: Scan, columns: AuxiliaryColumns) -> AuxiliaryColumns:
    """Return a copy of `columns` in which each column name is replaced by its values, read from `scan`."""
    columns = dict(columns)
    for parameter, column in columns.items():
        if not is_column_name(column):
            continue
        parts: list[Any] = []
        for reader in map(scan._open_reader, scan.paths):
            (name,) = reader.resolve_columns([column])
            parts += reader.read_strings(name).chunks if parameter == "groups" else list(reader.iterate_arrays([name]))
        is_key = parameter == "groups"
        columns[parameter] = (
            keys.parse_string_keys(pa.chunked_array(parts, pa.string())) if is_key else np.vstack(parts).ravel()
        )
    return columns


def _check_grouping_memory(scan: Scan, n_rows: int, n_columns: int) -> None:
    n_bytes = n_rows * (BYTES_PER_ELEMENT * n_columns + BYTES_PER_KEY)
    check_memory(n_bytes, f"Sorting {scan!r} into groups", "Use Dask, or fewer columns.")


def _read_files(
    scan: Scan, columns: AuxiliaryColumns, schema: InputSchema
) -> tuple[RowMatrix, list[str], AuxiliaryColumns]:
    """Return the matrix, feature names and auxiliary columns of `scan`. Memory is checked before loading the rows."""
    auxiliary_names = {
        scan._open_first_reader().resolve_columns([column])[0] for column in columns.values() if is_column_name(column)
    }
    if schema.allows_strings and not is_npy(scan.paths[0]):
        encoded_scan = schema.encode_scan(scan, excluded_columns=auxiliary_names)
        _check_grouping_memory(
            scan, sum(descriptor.shape[0] for descriptor in encoded_scan.values), len(encoded_scan.columns)
        )
        codes = np.vstack([descriptor.read() for descriptor in encoded_scan.values])
        return (
            EncodedData(codes, encoded_scan.categories, encoded_scan.columns),
            encoded_scan.columns,
            _read_named_columns(scan, columns),
        )
    feature_indices = [j for j in range(scan.shape[1]) if not scan.columns or scan.columns[j] not in auxiliary_names]
    if not feature_indices:
        raise ValueError(f"{scan!r} has no numeric columns besides {', '.join(sorted(auxiliary_names))}")
    _check_grouping_memory(scan, scan.shape[0], len(feature_indices))
    values = np.concatenate([chunk.take(feature_indices, axis=1) for chunk in scan])
    return values, [name for name in scan.columns if name not in auxiliary_names], _read_named_columns(scan, columns)


def _convert_to_dask_array(frame: Any, schema: InputSchema) -> tuple[Any, ColumnCategories]:
    """Return `frame` as a numeric Dask array, and the categories of its codes; [] if `schema` accepts only numbers."""
    if not schema.allows_strings:
        return convert_to_numeric_frame(frame, schema.estimator_name).to_dask_array(), []
    categories = find_dask_categories(frame)
    encoded = encode_dask_collection(frame, CategoryEncoder(categories))
    return convert_to_numeric_frame(encoded, schema.estimator_name).to_dask_array(), categories


def _read_dask(X: Any, columns: AuxiliaryColumns, schema: InputSchema) -> tuple[RowMatrix, list[str], AuxiliaryColumns]:
    """Return a Dask array with known chunk sizes, its feature names and the auxiliary columns."""
    if _get_client():  # keys and rows are computed separately, and a distributed shuffle's order is not deterministic
        X = X.persist()
    X, columns = _split_frame(X, columns)
    X = schema.prepare_columns(_screen_features(X, schema), reset=True)
    names = _get_string_column_names(X)
    X, categories = _convert_to_dask_array(X, schema) if hasattr(X, "to_dask_array") else (X, [])
    if X.ndim != 2:
        raise ValueError(f"With groups, X must be 2-D, but its shape is {X.shape}")
    X = X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X
    nonempty_blocks = np.flatnonzero(X.chunks[0]).tolist()  # Dask cannot gather rows from mostly empty blocks
    X = X.blocks[nonempty_blocks] if 0 < len(nonempty_blocks) < X.numblocks[0] else X
    is_encoded = any(column_categories is not None for column_categories in categories)
    return EncodedData(X, categories, names) if is_encoded else X, names, columns


def _concatenate_groups(datasets: list[Any], schema: InputSchema) -> tuple[RowMatrix, list[str], np.ndarray]:
    """Return the vertically concatenated datasets, their feature names and their row counts."""
    sizes = np.array([dataset.shape[0] if hasattr(dataset, "shape") else len(dataset) for dataset in datasets], np.intp)
    parts: list[RowMatrix] = []
    first_names: list[str] = []
    first_labels: list[str] = []
    for index in np.flatnonzero(sizes).tolist():
        try:
            values, names = _read_in_memory(datasets[index], schema)
        except ValueError as error:
            raise ValueError(f"With groups=None, X[{index}] must be a 2-D dataset: {error}") from None
        if not parts:
            first_names, first_labels = names, read_header(datasets[index])
        elif values.shape[1] != parts[0].shape[1] or names != first_names:
            raise ValueError(f"The datasets in X must have the same columns, but those of X[{index}] differ")
        check_column_order(read_header(datasets[index]), first_labels)
        parts.append(values)
    if not parts:
        raise ValueError("X has no rows")
    if any(isinstance(part, EncodedData) for part in parts):
        return concatenate_encoded(parts, first_names), first_names, sizes
    is_sparse = any(map(sp.issparse, parts))
    return sp.vstack(list(map(sp.csr_array, parts)), "csr") if is_sparse else np.concatenate(parts), first_names, sizes


def _validate_numeric_column(parameter: str, column: Any, n_rows: int, is_nested: bool) -> np.ndarray | None:
    """Return `column` as a float64 array of shape (n_rows,), or None. Its values are validated later, per group."""
    if column is None:
        return None
    try:
        if is_nested and isinstance(column, list | tuple):
            column = np.concatenate([np.ravel(part) for part in column])
        numbers = np.asarray(column, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{parameter} must hold numbers: {error}") from None
    numbers = np.full(n_rows, numbers) if numbers.ndim == 0 else numbers.ravel() if is_nested else numbers
    if numbers.shape != (n_rows,):
        raise ValueError(f"{parameter} has shape {numbers.shape}, but X has {n_rows} rows")
    return numbers


def _read_pregrouped(X: Any, schema: InputSchema) -> tuple[RowMatrix, list[str], np.ndarray]:
    """Return the matrix, feature names and group sizes of a 3-D array or a list of datasets."""
    if isinstance(X, list | tuple) and not isinstance(X, NamedArray):
        try:
            return _concatenate_groups(list(X), schema)
        except TypeError as error:
            raise TypeError(f"With groups=None, X must be a list of numeric 2-D datasets: {error}") from None
    X = flatten_columns(X)
    if getattr(X, "ndim", None) != 3:
        raise ValueError("Give groups (per-row keys or a column name), or pass a 3-D array or a list of datasets as X")
    n_groups, size, d = X.shape
    if not n_groups * size * d:
        raise ValueError(f"X is empty: its shape is {X.shape}")
    rows = X.reshape(n_groups * size, d)
    return rows if is_dask(rows) else _read_in_memory(rows, schema)[0], [], np.full(n_groups, size)


def read_grouped_rows(
    schema: InputSchema, X: Any, groups: Any, sample_weight: Any = None, y: Any = None
) -> GroupedRows:
    """Read X, its keys, weights and targets, and index the rows by group. A Dask X stays lazy."""
    check_not_lazy(X)
    columns = {"groups": groups, "sample_weight": sample_weight, "y": y}
    _check_row_indices(X, columns)
    column_labels = _read_column_labels(X[0] if type(X) in (list, tuple) and X else X, columns)
    if groups is None:
        values, names, sizes = _read_pregrouped(X, schema)
    elif isinstance(X, Scan):
        values, names, columns = _read_files(X, columns, schema)
    elif is_dask(X):
        values, names, columns = _read_dask(X, columns, schema)
    else:
        X, columns = _split_frame(X, columns)
        values, names = _read_in_memory(_screen_features(X, schema), schema)
    columns = {parameter: column.compute() if is_dask(column) else column for parameter, column in columns.items()}
    n_rows = values.shape[0]
    if groups is None:
        unique_keys, order, offsets = np.arange(len(sizes)), np.arange(n_rows), np.append(0, sizes.cumsum())
    else:
        unique_keys, codes = keys.encode_keys(columns["groups"])
        if len(codes) != n_rows:
            are_names = isinstance(groups, list | tuple) and set(groups) <= set(names)
            advice = ". To group by several columns, concatenate them into one string column." * are_names
            raise ValueError(f"groups has {len(codes)} keys, but X has {n_rows} rows{advice}")
        if not len(unique_keys):
            raise ValueError(f"groups has no non-missing key for any of the {n_rows} rows of X")
        order, offsets = sort_by_code(codes, len(unique_keys) + 1)
        offsets = offsets[:-1]
    weights, targets = (
        _validate_numeric_column(parameter, columns[parameter], n_rows, groups is None)
        for parameter in ("sample_weight", "y")
    )
    return GroupedRows(values, names, column_labels, unique_keys, order, offsets, weights, targets)


def get_dense_float_dtype(values: RowMatrix) -> np.dtype | None:
    """Return the float dtype in which a dense numeric matrix is fitted, or None for any other input."""
    array = values._meta if is_dask(values) else values
    return (
        np.dtype(get_compute_dtype(array.dtype))
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiub"
        else None
    )
