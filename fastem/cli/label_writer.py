"""Write the input rows with their cluster labels and scores, in the format implied by the output's suffix."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from sklearn.utils import get_tags
lazy import pyarrow.parquet as pq

from ..data.encoding import EncodedData
from ..data.factory import NamedArray
from ..estimators.base import Estimator
from ..estimators.clusterer import BaseClusterer
from ..io.base import BATCH_ELEMENTS, TableReader, deduplicate_names
from ..io.npy import is_npy
from ..io.npy_reader import NpyReader
from ..io.options import COMPRESSIONS, PARQUET_SUFFIXES
from ..outputs import replace_atomically
from .csv_writer import cast_to_text, escape_formulas, format_csv_rows, format_numbers
from .report import get_cluster_count
from .row_inputs import Dataset

MAX_ARRAY_COLUMNS = 99  # a wider .npy file is treated as vectors, and not copied
PROBABILITY_DECIMALS = 8

ResultColumns = dict[str, np.ndarray]
ResultFunction = Callable[[int, int], ResultColumns]  # maps a (start, stop) row range to its result columns


def _compute_probability_columns(model: Estimator, *rows: Any, **inputs: Any) -> ResultColumns:
    probabilities = model.predict_proba(*rows, **inputs).astype(np.float64).round(PROBABILITY_DECIMALS)
    names = [f"p{k}" for k in range(get_cluster_count(model))] + ["p_noise"]
    return dict(zip(names, probabilities.T, strict=False)) | {"log_density": model.score_samples(*rows, **inputs)}


def _compute_slice_results(model: Estimator, dataset: Dataset, fitted_labels: np.ndarray | None) -> ResultColumns:
    X, y, inputs = dataset
    if get_tags(model).target_tags.required:
        columns = {}
        if y is not None:
            columns = {"cluster": model.assign(X, y, **inputs)} | _compute_probability_columns(model, X, y, **inputs)
        return columns | {"prediction": model.predict(X, **inputs)}
    labels = model.predict(X, **inputs) if fitted_labels is None else fitted_labels
    if isinstance(model, BaseClusterer):
        return {"cluster": labels, "distance": model.transform(X)[np.arange(len(labels)), labels]}
    return {"cluster": labels} | _compute_probability_columns(model, X, **inputs)


def make_result_function(
    model: Estimator, dataset: Dataset, is_training_data: bool = False, extra_columns: ResultColumns | None = None
) -> ResultFunction:
    """Return a function that computes the result columns for a range of rows, followed by `extra_columns`.

    Training rows keep their `labels_`, which under size constraints can differ from the nearest center.
    """
    fitted_labels = getattr(model, "labels_", None) if is_training_data else None
    slice_rows = max(BATCH_ELEMENTS // get_cluster_count(model), 1)  # bounds the size of the rows-by-clusters matrix

    def compute_slice(rows: slice) -> ResultColumns:
        labels = None if fitted_labels is None else fitted_labels[rows]
        results = _compute_slice_results(model, dataset.take_rows(rows), labels)
        return results | {name: values[rows] for name, values in (extra_columns or {}).items()}

    def compute_results(start: int, stop: int) -> ResultColumns:
        parts = [compute_slice(slice(*ends)) for ends in itertools.pairwise([*range(start, stop, slice_rows), stop])]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    return compute_results


def make_single_column_function(name: str, values: np.ndarray) -> ResultFunction:
    return lambda start, stop: {name: values[start:stop]}


def _select_copied_columns(reader: TableReader) -> list[str]:
    """Return the input columns to copy to the output.

    Vectors are omitted: they would dominate the output, and can be joined from the input by row order.
    """
    if isinstance(reader, NpyReader) and len(reader.column_names) > MAX_ARRAY_COLUMNS:
        return []
    return [name for name in reader.column_names if name not in reader.vector_widths]


def _iterate_with_results(
    read: Callable[[list[str]], Iterator[pa.RecordBatch]],
    names: list[str],
    X: NamedArray,
    compute_results: ResultFunction,
) -> Iterator[tuple[list[pa.Array], ResultColumns]]:
    """Yield the input columns `names` and the result columns, for each batch of rows."""
    if not names:
        yield [], compute_results(0, len(X.values))
        return
    start = 0
    for batch in filter(len, read(names)):
        yield [batch[name] for name in names], compute_results(start, start + len(batch))
        start += len(batch)


def _write_text(
    reader: TableReader, X: NamedArray, compute_results: ResultFunction, file: BinaryIO, separator: str
) -> None:
    names = _select_copied_columns(reader)
    has_strings = isinstance(X.values, EncodedData)
    # Numeric columns cannot contain formulas, so they need no escaping.
    numeric_names = set() if has_strings else set(filter(reader.is_purely_numeric, X.columns))
    is_first = True
    for input_columns, results in _iterate_with_results(reader.iterate_batches, names, X, compute_results):
        if is_first:
            header = escape_formulas(pa.array(deduplicate_names([*names, *results])))
            file.write(format_csv_rows([pa.array([name]) for name in header.to_pylist()], separator))
            is_first = False
        columns = []
        for name, values in zip(names, input_columns, strict=True):
            values = reader.normalize_numbers(cast_to_text(values), name)
            columns.append(values if name in numeric_names else escape_formulas(values))
        file.write(format_csv_rows([*columns, *map(format_numbers, results.values())], separator))


def _write_parquet(reader: TableReader, X: NamedArray, compute_results: ResultFunction, file: BinaryIO) -> None:
    names = _select_copied_columns(reader)
    with contextlib.ExitStack() as exit_stack:
        writer = None
        for input_columns, results in _iterate_with_results(reader.iterate_typed_batches, names, X, compute_results):
            labeled = pa.record_batch([*input_columns, *results.values()], deduplicate_names([*names, *results]))
            writer = writer or exit_stack.enter_context(pq.ParquetWriter(file, labeled.schema))
            writer.write_batch(labeled.cast(writer.schema))


def _write_npy(X: NamedArray, compute_results: ResultFunction, file: BinaryIO) -> None:
    """Write a structured array with one record per row and one field per result column."""
    results = compute_results(0, len(X.values))
    fields = [(name, column.dtype) for name, column in results.items()]
    np.save(file, np.rec.fromarrays(list(results.values()), fields))


def write_labels(reader: TableReader, X: NamedArray, compute_results: ResultFunction, path: Path | None) -> None:
    """Write the input and result columns to `path` atomically, or as CSV to standard output if `path` is None."""
    if path is None:
        _write_text(reader, X, compute_results, sys.stdout.buffer, ",")  # binary mode avoids Windows' text translation
        sys.stdout.buffer.flush()
        return
    suffix = path.suffix.lower()
    with replace_atomically(path) as temporary_path, open(temporary_path, "wb") as file:
        if suffix in PARQUET_SUFFIXES:
            _write_parquet(reader, X, compute_results, file)
        elif is_npy(path.name):
            _write_npy(X, compute_results, file)
        else:
            separator = "\t" if ".tsv" in map(str.lower, path.suffixes) else ","
            with pa.output_stream(file, COMPRESSIONS.get(suffix)) as stream:
                _write_text(reader, X, compute_results, stream, separator)
