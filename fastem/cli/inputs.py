"""Read the columns that command-line options name, with errors that locate invalid values in the file."""

import contextlib
import csv
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from ..data.encoding import EncodedData
from ..data.limits import check_memory
from ..data.validation import InvalidValueError
from ..io.base import TableReader
from ..io.npy_reader import NpyReader
from ..io.strings import EncodingReader
lazy from ..grouped_fit.keys import parse_string_keys


def parse_column_list(reader: TableReader, values: list[str]) -> list[str]:
    """Return the columns in the comma-separated `values`. A number that is not a column name is a one-based index."""
    requested = []
    for text in values:
        requested += [text] if text in reader.column_names else [name.strip() for name in next(csv.reader([text]), [])]
    is_index = {
        name: name not in reader.column_names and name.isdigit() and 0 < int(name) <= len(reader.column_names)
        for name in requested
    }
    return reader.resolve_columns([int(name) - 1 if is_index[name] else name for name in requested])


def _concatenate_blocks(reader: TableReader, block_iterator: Iterator[np.ndarray]) -> np.ndarray:
    blocks = []
    n_bytes = 0
    for block in block_iterator:
        blocks.append(block)
        n_bytes += block.nbytes
        check_memory(2 * n_bytes, reader.path, "Convert it to .npy, or use fastem.scan in Python.")
    if not n_bytes:
        raise ValueError(f"{reader.path} has no rows")
    return np.concatenate(blocks)


def read_numbers(reader: TableReader, names: list[str]) -> np.ndarray:
    if isinstance(reader, NpyReader) and names == reader.column_names and not reader.options.missing:
        return reader.array
    return _concatenate_blocks(reader, reader.iterate_arrays(names))


def read_column(reader: TableReader, name: str, option: str) -> np.ndarray:
    if name in reader.vector_widths:
        raise ValueError(f"--{option} needs one number per row, but {name!r} holds vectors")
    return read_numbers(reader, [name])[:, 0]


def check_rows(reader: TableReader, name: str, is_invalid: np.ndarray, problem: str) -> None:
    """Raise `ValueError`, naming `problem` and its location, for the first row of column `name` that `is_invalid`."""
    if is_invalid.any():
        raise ValueError(
            f"{reader.path} has {problem} at {reader.format_location(int(is_invalid.argmax()))}, column {name!r}"
        )


def read_target(reader: TableReader, name: str) -> np.ndarray:
    targets = read_column(reader, name, "target")
    check_rows(reader, name, ~np.isfinite(targets), "a missing or infinite target")
    return targets


def read_encoded(
    reader: TableReader,
    names: list[str],
    string_columns: Collection[str] = (),
    all_categorical: bool = False,
    declared_columns: Collection[str] = (),
) -> EncodedData:
    """Read and ordinal-encode the columns `names`. See `EncodingReader` for the other arguments."""
    encoding_reader = EncodingReader(reader, names, string_columns, all_categorical, declared_columns)
    values = encoding_reader.retry_as_strings(
        lambda: _concatenate_blocks(reader, encoding_reader.iterate_arrays(reader, names))
    )
    return EncodedData(values, encoding_reader.get_categories(), [])


def read_keys(reader: TableReader, name: str) -> pa.ChunkedArray:
    """Read column `name` as the group key of each row."""
    if name in reader.vector_widths:
        raise ValueError(f"--by needs one key per row, but {name!r} holds vectors")
    return parse_string_keys(reader.read_strings(name))


@contextlib.contextmanager
def locate_invalid_values(reader: TableReader) -> Iterator[None]:
    """Convert an `InvalidValueError` to a `ValueError` that gives the value's location in the file."""
    try:
        yield
    except InvalidValueError as error:
        problem, row, column, advice, _ = error.args
        if problem == "NaN":
            problem = "a missing value"
            advice = "Use a mixture, such as --model gmm, or exclude the column with --columns."
        advice = "" if "`" in advice else advice  # advice with backticks refers to the Python API
        raise ValueError(
            f"{reader.path} has {problem} at {reader.format_location(row)}, column {column!r}. {advice}"
        ) from None
