"""The reader for .npy files, whose columns are named column1, column2 and so on."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from .base import BATCH_ELEMENTS, TableReader, deduplicate_names
from .npy import read_npy_header
from .options import ReadOptions
from .vectors import convert_to_matrix


class NpyReader(TableReader):
    def __init__(self, path: str, options: ReadOptions) -> None:
        self.array = read_npy_header(path).open_memmap(path)
        super().__init__(path, deduplicate_names([""] * self.array.shape[1]), options)
        self.has_header = False

    def iterate_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        batch_rows = max(BATCH_ELEMENTS // len(self.column_names), 1)
        for start in range(0, len(self.array), batch_rows):
            rows = self.array[start : start + batch_rows]
            columns = np.array(rows.T, rows.dtype.newbyteorder("="), order="C")
            yield pa.record_batch(list(columns), self.column_names)

    def _convert_batch(self, batch: pa.RecordBatch, names: Sequence[str], first_row: int) -> np.ndarray:
        return convert_to_matrix({name: batch[name] for name in names}, {}, self.get_float_dtype(names), self.path)
