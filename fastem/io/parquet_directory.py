"""A directory of Parquet files as one table. Arrow's dataset API discovers its files, schema and partitions."""

import copy
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

from .options import PARQUET_SUFFIXES, ReadOptions
from .parquet import ParquetReader, read_batches, read_schema
from .paths import sort_naturally

MAGIC = b"PAR1"


def _is_parquet(path: str) -> bool:
    """Check the suffix, then the magic bytes, since Hive's files have no suffix.

    Arrow could skip unreadable files itself, but it would then silently skip damaged Parquet files too.
    """
    if Path(path).suffix.lower() in PARQUET_SUFFIXES:
        return True
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def list_parquet_parts(directory: str) -> list[str]:
    """Return the Parquet paths under `directory`, in natural order.

    Arrow skips paths that start with "." or "_", such as Spark's _temporary.
    """
    files = ds.dataset(os.path.abspath(directory), pa.schema([]), format="parquet").files
    parts = sort_naturally(filter(_is_parquet, files))
    if not parts:
        raise FileNotFoundError(f"The directory {directory} holds no Parquet files")
    return parts


def _open_dataset(directory: str, parts: list[str]) -> ds.Dataset:
    """Return a dataset with the columns of all `parts`, followed by the Hive partition keys such as year=2020."""
    schema = pa.unify_schemas([read_schema(part) for part in parts], promote_options="permissive")
    discovery = ds.FileSystemFactoryOptions(Path(os.path.abspath(directory)).as_posix(), ds.HivePartitioning.discover())
    factory = ds.FileSystemDatasetFactory(pyarrow.fs.LocalFileSystem(), parts, ds.ParquetFileFormat(), discovery)
    for field in factory.inspect_schemas()[-1]:  # the last schema describes the partitions
        if field.name not in schema.names:
            schema = schema.append(field)
    return factory.finish(schema)


class ParquetDirectoryReader(ParquetReader):
    def __init__(self, path: str, parts: list[str], options: ReadOptions) -> None:
        try:
            dataset = _open_dataset(path, parts)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ValueError(f"The files in {path} are not parts of one table: {error}") from None
        keys = (ds.get_partition_keys(fragment.partition_expression) for fragment in dataset.get_fragments())
        self._partitions = dict(zip(parts, keys, strict=True))
        super().__init__(path, dataset.schema, options)

    def open_part(self, path: str) -> Self:
        """Return a reader for the single file `path`, with the schema of the whole directory."""
        part = copy.copy(self)
        part.path = path
        part._partitions = {path: self._partitions[path]}
        return part

    def _read_batches(self, names: Sequence[str], n_rows: int) -> Iterator[pa.RecordBatch]:
        """Read file by file. The dataset scanner reads far ahead of a slow consumer, and would buffer a whole file."""
        for path, partition in self._partitions.items():
            stored = set(read_schema(path).names)
            for batch in read_batches(path, [name for name in names if name in stored], n_rows):
                columns = []
                for name in names:
                    values = batch[name] if name in stored else pa.repeat(partition.get(name), len(batch))
                    columns.append(values.cast(self.schema.field(name).type, safe=False))
                yield pa.record_batch(columns, list(names))
