"""The reader for Parquet files."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from . import column_selection
from .base import BATCH_ELEMENTS, TableReader
from .categories import BOOLEAN_CATEGORIES, NUMERIC_CATEGORIES, OrderedCategories
from .options import ReadOptions
from .roles import find_typed_exclusion_reason, is_empty
from .vector_extensions import convert_to_lists, get_list_type
from .vectors import choose_float_dtype, convert_to_matrix, find_vector_lengths, is_numeric_type, is_vector_type

BUFFER_BYTES = 1 << 20  # one page; unbuffered, Arrow reads a row group's entire column at once
MIN_BATCH_ROWS = 64  # amortizes the per-column overhead, however wide the table


def read_schema(path: str) -> pa.Schema:
    try:
        schema = pq.read_schema(path)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is truncated, or not a Parquet file: {error}") from None
    return pa.schema([field.with_type(get_list_type(field.type)) for field in schema], schema.metadata)


def _convert_vector_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not batch.num_columns:  # a batch without columns cannot be rebuilt with its row count
        return batch
    return pa.record_batch([convert_to_lists(column) for column in batch.columns], batch.schema.names)


def read_batches(path: str, names: Sequence[str], n_rows: int) -> Iterator[pa.RecordBatch]:
    row = 0
    try:
        with pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True) as file:
            for batch in file.iter_batches(n_rows, columns=names):
                yield _convert_vector_columns(batch)
                row += batch.num_rows
    except (pa.ArrowInvalid, OSError) as error:
        raise ValueError(f"{path} is damaged after row {row}: {error}") from None


class ParquetReader(TableReader):
    def __init__(self, path: str, schema: pa.Schema, options: ReadOptions) -> None:
        super().__init__(path, schema.names, options)
        if len(set(schema.names)) < len(schema.names):
            raise ValueError(f"{path} has several columns with the same name: {self._format_column_names()}")
        self.schema = schema
        self._vector_lengths = {
            field.name: self._sample_vector_lengths(field) for field in schema if is_vector_type(field.type)
        }
        self.vector_widths = {name: lengths[0] for name, lengths in self._vector_lengths.items() if lengths}

    def _sample_vector_lengths(self, field: pa.Field) -> list[int]:
        """Return the distinct vector lengths in the first batch of `field` that has a non-empty vector."""
        if pa.types.is_fixed_size_list(field.type):
            return [field.type.list_size]
        batch_lengths = (
            find_vector_lengths(batch[field.name]) for batch in self._read_batches([field.name], MIN_BATCH_ROWS)
        )
        return next(filter(None, batch_lengths), [])

    def _read_first_batch(self, names: Sequence[str], n_rows: int) -> dict[str, pa.Array]:
        """Return the first rows of the columns `names`, or nothing if there are no rows."""
        batch = next(filter(len, self._read_batches(names, n_rows)), None) if names else None
        return {} if batch is None else {name: batch[name] for name in names}

    def _find_empty_columns(self, names: Sequence[str]) -> Sequence[str]:
        """Return those of `names` that hold only nulls and NaN. A column is read only until it has a value."""
        for batch in self.iterate_batches(names) if names else ():
            if not (names := [name for name in names if is_empty(batch[name])]):
                break
        return names

    def _find_exclusion_reasons(self) -> dict[str, str]:
        reasons: dict[str, str | None] = {
            name: column_selection.RAGGED if len(lengths) > 1 else None if lengths else column_selection.EMPTY
            for name, lengths in self._vector_lengths.items()
        }
        first_row = self._read_first_batch([name for name in self.column_names if name not in reasons], 1)
        undecided = [
            name
            for name, values in first_row.items()
            if not (pa.types.is_floating(values.type) and column_selection.is_measurement(name, values[0].as_py()))
        ]
        head = self._read_first_batch(undecided, column_selection.INFERENCE_ROWS)
        for name, values in head.items():
            is_numeric_category = name in self._is_ordered_by_name and is_numeric_type(values.type)
            reasons[name] = None if is_numeric_category else find_typed_exclusion_reason(name, values)
        unobserved = [name for name, values in head.items() if not reasons[name] and is_empty(values)]
        reasons |= dict.fromkeys(self._find_empty_columns(unobserved), column_selection.EMPTY)
        indices = (self.schema.pandas_metadata or {}).get("index_columns", [])
        for name in self.column_names:
            if name in indices and reasons.get(name) != column_selection.TEXT:
                reasons[name] = column_selection.IDENTIFIER
        return {name: reason for name in self.column_names if (reason := reasons.get(name))}

    def get_float_dtype(self, names: Sequence[str]) -> np.dtype:
        return choose_float_dtype([self.schema.field(name).type for name in names])

    def sample_strings(self, names: Sequence[str]) -> dict[str, Sequence[str]]:
        samples: dict[str, Sequence[str]] = {}
        for name, values in self._read_first_batch(names, column_selection.INFERENCE_ROWS).items():
            with contextlib.suppress(ValueError):
                samples[name] = self.convert_to_strings(values, name).drop_null().to_pylist()
        return samples

    @functools.cached_property
    def _is_ordered_by_name(self) -> dict[str, bool]:
        """Whether each categorical column in pandas' metadata is ordered. Parquet records neither for numbers."""
        columns = (self.schema.pandas_metadata or {}).get("columns", [])
        return {
            column.get("field_name"): bool((column.get("metadata") or {}).get("ordered"))
            for column in columns
            if column.get("pandas_type") == "categorical"
        }

    def get_declared_categories(self, name: str) -> np.ndarray | None:
        if pa.types.is_boolean(self.schema.field(name).type):
            return BOOLEAN_CATEGORIES
        if self._is_ordered_by_name.get(name):
            return NUMERIC_CATEGORIES.view(OrderedCategories)
        return NUMERIC_CATEGORIES if name in self._is_ordered_by_name else None

    def read_ordered_categories(self, name: str) -> pa.Array | None:
        if not getattr(self.schema.field(name).type, "ordered", False):
            return None
        return next((values.dictionary for values in self._read_first_batch([name], MIN_BATCH_ROWS).values()), None)

    def _read_batches(self, names: Sequence[str], n_rows: int) -> Iterator[pa.RecordBatch]:
        return read_batches(self.path, names, n_rows)

    def iterate_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        width = sum(self.vector_widths.get(name, 1) for name in names)
        return self._read_batches(names, max(BATCH_ELEMENTS // width, MIN_BATCH_ROWS))

    def _convert_batch(self, batch: pa.RecordBatch, names: Sequence[str], first_row: int) -> np.ndarray:
        columns = {name: batch[name] for name in names}
        return convert_to_matrix(columns, self.vector_widths, self.get_float_dtype(names), self.path, first_row)
