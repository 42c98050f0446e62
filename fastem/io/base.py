"""`TableReader`, the interface that every file format implements."""

import functools
import itertools
import unicodedata
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import column_selection
from .categories import OrderedCategories
from .fields import STRING_MISSING_MARKERS
from .options import ReadOptions
from .vectors import convert_to_matrix, make_element_names

MAX_LISTED_NAMES = 20  # limits the column names in one message
BATCH_ELEMENTS = 1 << 20  # 8 MB of float64: small relative to memory, yet enough to amortize the call overhead


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Return unique column names: an empty first name becomes column1, and a second x becomes x.1."""
    unique_names: dict[str, None] = {}
    for j, name in enumerate(names):
        name = name or f"column{j + 1}"
        numbered = (f"{name}.{i}" for i in itertools.count(1))
        unique_names[next(n for n in itertools.chain([name], numbered) if n not in unique_names)] = None
    return list(unique_names)


def _normalize_spellings(strings: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace each string by the first one that has the same Unicode NFKC form (accents, non-breaking spaces)."""
    if pc.all(pc.string_is_ascii(strings), min_count=0).as_py():
        return strings
    distinct = strings.drop_null().unique()
    first_spellings: dict[str, str] = {}
    spellings = [
        first_spellings.setdefault(unicodedata.normalize("NFKC", string), string) for string in distinct.to_pylist()
    ]
    return pa.chunked_array([pa.array(spellings)]).take(pc.index_in(strings, distinct))


class Vocabulary:
    """An incremental ordinal encoder for one string column. Codes follow the order of first appearance.

    The strings of an ordered type, `ordered_strings`, come first.
    """

    def __init__(self, ordered_strings: pa.Array | None = None) -> None:
        self._is_ordered = ordered_strings is not None
        self._strings = pa.array([], pa.string()) if ordered_strings is None else ordered_strings.drop_null().unique()

    def encode_strings(self, strings: pa.Array) -> pa.Array:
        """Return the code of each string, adding unseen strings to the vocabulary. Nulls stay null."""
        self._strings = pa.concat_arrays([self._strings, strings.drop_null().unique()]).unique()
        return pc.index_in(strings, self._strings)

    def get_categories(self) -> np.ndarray:
        """Return the strings indexed by code. Unicode variants of one string all get the first spelling."""
        strings = _normalize_spellings(pa.chunked_array([self._strings])).to_numpy().astype(str)
        return strings.view(OrderedCategories) if self._is_ordered else strings


class NotANumberError(ValueError):
    """A numeric column contains a value that cannot be parsed as a number."""


class TableReader(ABC):
    """Reads the named columns of one file in batches, as Arrow data or as float matrices."""

    def __init__(self, path: str, names: list[str], options: ReadOptions) -> None:
        self.path = path
        self.column_names = names
        self.options = options
        self.has_header = True
        self.vector_widths: dict[str, int] = {}  # number of elements in each vector column
        self.notes: list[str] = []  # inferred format choices to report to the user

    @abstractmethod
    def iterate_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield unconverted record batches that contain at least the columns `names`."""

    @abstractmethod
    def _convert_batch(self, batch: pa.RecordBatch, names: Sequence[str], first_row: int) -> np.ndarray:
        """Convert the columns `names` of `batch` to a matrix of `get_float_dtype`, with NaN for missing values.

        `first_row` is the index in the file of the batch's first row, for error messages.
        """

    def _find_exclusion_reasons(self) -> dict[str, str]:
        return {}

    @functools.cached_property
    def excluded_columns(self) -> dict[str, str]:
        """The columns that are not features by default, each mapped to a reason from `column_selection`."""
        return column_selection.add_score_columns(self.column_names, self._find_exclusion_reasons())

    @property
    def string_columns(self) -> set[str]:
        return {name for name, reason in self.excluded_columns.items() if reason in column_selection.STRING_REASONS}

    def warn_about_exclusion(self, name: str, reason: str) -> None:
        """Warn that column `name` is not used as a feature, for a `reason` from `column_selection`."""
        if reason == column_selection.NUMBERS_AMONG_STRINGS:
            reason += f"; {self.options.format_option('missing')} declares a marker for missing values"
        warnings.warn(f"Column {name!r} of {self.path} is left out ({reason})", stacklevel=1)

    def get_units(self) -> dict[str, str]:
        """Return the unit of each numeric column that states one."""
        return {}

    def get_decimal_mark(self) -> str | None:
        """Return the decimal mark of a text file, or None if neither an option nor the values determine it."""
        return None

    def format_location(self, row: int) -> str:
        """Return the location of the zero-based `row` in the file, for error messages."""
        return f"row {row}"

    def get_float_dtype(self, names: Sequence[str]) -> np.dtype:
        return np.dtype(np.float64)

    def sample_strings(self, names: Sequence[str]) -> dict[str, Sequence[str]]:
        """Return the first non-missing values of each column in `names` that can be read as strings."""
        return {}

    def get_declared_categories(self, name: str) -> np.ndarray | None:
        """Return an array with the categories' dtype if the type or literals of a numeric column make it categorical.

        Return None for any other column.
        """
        return None

    def read_ordered_categories(self, name: str) -> pa.Array | None:
        """Return the categories of the string column `name` in ascending order, or None if its type has no order."""
        return None

    def iterate_typed_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Like `iterate_batches`, but numeric columns have numeric Arrow types."""
        return self.iterate_batches(names)

    def normalize_numbers(self, values: pa.Array, name: str) -> pa.Array:
        """Return the string `values` of column `name` with decimal points and without thousands separators."""
        return values

    def is_purely_numeric(self, name: str) -> bool:
        """Return whether a column that `iterate_arrays` has read contains only numbers and default missing markers."""
        return True

    def _format_column_names(self) -> str:
        return ", ".join(repr(name[:60]) for name in self.column_names[:MAX_LISTED_NAMES])

    def get_numeric_names(self) -> list[str]:
        """Return the names of the default feature columns. Raise `ValueError` if there are none."""
        names = column_selection.select_features(self.column_names, self.excluded_columns)
        if not names:
            raise self.make_no_numeric_columns_error()
        return names

    def make_no_numeric_columns_error(self, advice: str = "") -> ValueError:
        return ValueError(
            f"{self.path} has no columns of numbers; it has {self._format_column_names()}. {advice}".strip()
        )

    def get_feature_names(self, names: Sequence[str]) -> list[str]:
        """Return one name per feature, expanding each vector column to name[0], name[1] and so on."""
        features = []
        for name in names:
            features += make_element_names(name, self.vector_widths[name]) if name in self.vector_widths else [name]
        return features

    def resolve_columns(self, requested: Sequence[str | int]) -> list[str]:
        """Return the column names for the `requested` indices or names, ignoring case and surrounding whitespace."""
        by_normalized_name: dict[str, list[str]] = {}
        for name in self.column_names:
            by_normalized_name.setdefault(name.strip().casefold(), []).append(name)
        resolved = []
        for column in requested:
            matches = by_normalized_name.get(str(column).strip().casefold(), [])
            if not isinstance(column, str) and column in range(len(self.column_names)):
                resolved.append(self.column_names[column])
            elif column in matches:
                resolved.append(str(column))
            elif len(matches) == 1:
                resolved.append(matches[0])
            else:
                raise ValueError(f"{self.path} has no column {column!r}; it has {self._format_column_names()}")
        if not resolved or len(set(resolved)) < len(resolved):
            raise ValueError(
                f"columns must name at least one column of {self.path}, and none twice, but it names {resolved}"
            )
        return resolved

    def _iterate_numeric_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self.iterate_batches(names)

    def _parse_missing_sentinels(self) -> list[float]:
        """Return the numeric markers in `options.missing` as floats, so that -999 also matches -999.0."""
        sentinels = []
        for marker in self.options.missing or ():
            try:
                sentinels.append(float(marker))
            except ValueError:
                continue
        return sentinels

    def _convert_and_mask_batch(self, batch: pa.RecordBatch, names: Sequence[str], first_row: int) -> np.ndarray:
        block = self._convert_batch(batch, names, first_row)
        if sentinels := self._parse_missing_sentinels():
            return np.where(np.isin(block, np.array(sentinels, block.dtype)), np.nan, block)
        return block

    def _encode_batch(
        self, batch: pa.RecordBatch, names: Sequence[str], first_row: int, vocabularies: Mapping[str, Vocabulary]
    ) -> np.ndarray:
        """Convert `batch` to a matrix in which each column that has a vocabulary holds its ordinal codes."""
        if not vocabularies:
            return self._convert_and_mask_batch(batch, names, first_row)
        is_string = np.repeat(
            [name in vocabularies for name in names], [self.vector_widths.get(name, 1) for name in names]
        )
        block = np.empty((batch.num_rows, len(is_string)))
        if numeric := [name for name in names if name not in vocabularies]:
            block[:, ~is_string] = self._convert_and_mask_batch(batch, numeric, first_row)
        codes = {
            name: vocabularies[name].encode_strings(self.convert_to_strings(batch[name], name))
            for name in names
            if name in vocabularies
        }
        block[:, is_string] = convert_to_matrix(codes, {}, block.dtype, self.path)
        return block

    def iterate_arrays(
        self, names: Sequence[str], vocabularies: Mapping[str, Vocabulary] | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the columns `names` as C-ordered matrices of `get_float_dtype`, with NaN for missing values.

        Columns in `vocabularies` are ordinal-encoded. If there are any, the matrices are float64.
        """
        first_row = 0
        pending: list[Future[np.ndarray]] = []
        with ThreadPoolExecutor(1) as converter:  # converts one batch while the next is parsed
            for batch in filter(
                len, self.iterate_string_batches(names) if vocabularies else self._iterate_numeric_batches(names)
            ):
                pending.append(converter.submit(self._encode_batch, batch, names, first_row, vocabularies or {}))
                first_row += batch.num_rows
                if len(pending) > 1:
                    yield pending.pop(0).result()
            yield from (block.result() for block in pending)

    def iterate_string_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Like `iterate_batches`, but prepared for `convert_to_strings`."""
        return self.iterate_batches(names)

    def convert_to_strings(self, values: pa.Array, name: str) -> pa.Array:
        """Return `values` as trimmed strings, with null for missing values."""
        try:
            values = pc.utf8_trim_whitespace(values.cast(pa.string()))
        except pa.ArrowNotImplementedError, pa.ArrowInvalid:
            problem = f"column {name!r} holds {values.type}, which cannot be converted to strings"
            advice = f"Exclude it with {self.options.format_option('columns')}."
            raise ValueError(f"{self.path}: {problem}. {advice}") from None
        markers = STRING_MISSING_MARKERS if self.options.missing is None else ["", *self.options.missing]
        return pc.if_else(pc.is_in(values, pa.array(markers)), None, values)

    def read_strings(self, name: str) -> pa.ChunkedArray:
        """Return the entire column `name` as strings, with null for missing values."""
        parts = [self.convert_to_strings(batch[name], name) for batch in self.iterate_string_batches([name])]
        return _normalize_spellings(pa.chunked_array(parts, pa.string()))
