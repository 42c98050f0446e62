"""Read and ordinal-encode the string columns of a file, together with its numeric columns, in batches."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from . import column_selection
from .base import NotANumberError, TableReader, Vocabulary
from .categories import ColumnCategories, are_strings
from .fields import is_alphanumeric_label

MIN_CATEGORY_COUNT = 3  # a string that occurs this often among numeric codes is a category, not a typo
MAX_INTEGER_CATEGORIES = 20  # the longest plausible rating scale
MAX_COUNTED_CATEGORIES = 10_000  # limits the distinct values counted in a column that is known to be categorical


def _is_empty_column(reader: TableReader, name: str) -> bool:
    return all(batch[name].null_count == len(batch) for batch in reader.iterate_string_batches([name]))


def find_exclusions_allowing_strings(reader: TableReader) -> dict[str, str]:
    """Return `reader.excluded_columns` for a model that accepts strings, so without the categorical text columns."""
    reasons = dict(reader.excluded_columns)
    samples = reader.sample_strings([name for name in reader.column_names if name in reader.string_columns])
    for name, strings in samples.items():
        if reasons[name] == column_selection.NUMBERS_AMONG_STRINGS:
            continue
        is_empty = not strings and _is_empty_column(reader, name)
        reason = column_selection.find_string_exclusion_reason(set(strings), len(strings))
        if reason and reasons[name] == column_selection.TEXT and reader.read_ordered_categories(name) is not None:
            reason = None
        reason = column_selection.EMPTY if is_empty else reason
        if reason is None:
            del reasons[name]
        elif reasons[name] == column_selection.TEXT:
            reasons[name] = reason
    return reasons


def _find_string_category_columns(
    reader: TableReader, names: Sequence[str], max_categories: int, min_count: int
) -> list[str]:
    """Return those of the numeric columns `names` in which a string, as in 0, 1, 2, "3+", occurs `min_count` times."""
    counts = {name: Counter[str]() for name in names}
    for batch in reader.iterate_string_batches(names) if names else ():
        for name in list(counts):
            batch_counts = reader.convert_to_strings(batch[name], name).drop_null().value_counts()
            if len(batch_counts) <= max_categories:
                counts[name].update({count["values"]: count["counts"] for count in batch_counts.to_pylist()})
            if max(len(batch_counts), len(counts[name])) > max_categories:
                del counts[name]
    return [
        name
        for name in counts
        if any(n >= min_count and is_alphanumeric_label(field) for field, n in counts[name].items())
    ]


def warn_about_near_duplicates(names: Sequence[str], categories: ColumnCategories) -> None:
    """Warn about categories that differ only in case or a trailing period. This can be intended, as in genotypes."""
    for name, strings in zip(names, categories, strict=True):
        seen: dict[str, str] = {}
        for string in sorted(set(strings.tolist())) if strings is not None and are_strings(strings) else ():
            other = seen.setdefault(string.casefold().rstrip("."), string)
            if other != string:
                warnings.warn(f"Column {name!r} has both {other!r} and {string!r}, as two categories", stacklevel=1)
                break


class _RetryAsStrings(Exception):
    """Columns that were inferred to be numeric contain strings, so reading must restart."""


def _make_vocabulary(reader: TableReader, name: str) -> Vocabulary:
    ordered = reader.read_ordered_categories(name)
    return Vocabulary(None if ordered is None else reader.convert_to_strings(ordered, name))


class EncodingReader:
    """Reads the same columns from one or more files, with one shared vocabulary per string column.

    `string_columns` are read as strings even if they look numeric. With `all_categorical`, no column is continuous.
    The user has declared `declared_columns` categorical, so any string in them is a category, however rare.
    """

    def __init__(
        self,
        first_reader: TableReader,
        names: Sequence[str],
        string_columns: Collection[str],
        all_categorical: bool,
        declared_columns: Collection[str] = (),
    ) -> None:
        string_names = {*string_columns, *first_reader.string_columns}
        self._vocabularies = [_make_vocabulary(first_reader, name) if name in string_names else None for name in names]
        self._is_declared = [name in declared_columns for name in names]
        self._declared_categories = [first_reader.get_declared_categories(name) for name in names]
        self._widths = [first_reader.vector_widths.get(name, 1) for name in names]
        self._max_categories = MAX_COUNTED_CATEGORIES if all_categorical else MAX_INTEGER_CATEGORIES

    def _get_vocabularies(self, names: Sequence[str]) -> dict[str, Vocabulary]:
        return {name: vocabulary for name, vocabulary in zip(names, self._vocabularies, strict=True) if vocabulary}

    def is_string_column(self, index: int) -> bool:
        return self._vocabularies[index] is not None

    def get_float_dtype(self, reader: TableReader, names: Sequence[str]) -> np.dtype:
        return np.dtype(np.float64) if any(self._vocabularies) else reader.get_float_dtype(names)

    def iterate_arrays(self, reader: TableReader, names: Sequence[str]) -> Iterator[np.ndarray]:
        """Like `TableReader.iterate_arrays`, with each string replaced by its index in `get_categories`.

        Call it inside `retry_as_strings`.
        """
        vocabularies = self._get_vocabularies(names)
        try:
            yield from reader.iterate_arrays(names, vocabularies)
        except NotANumberError:
            numeric = [name for name in names if name not in vocabularies]
            declared = [name for name in numeric if self._is_declared[names.index(name)]]
            string_names = _find_string_category_columns(
                reader, declared, MAX_COUNTED_CATEGORIES, 1
            ) or _find_string_category_columns(reader, numeric, self._max_categories, MIN_CATEGORY_COUNT)
            if not string_names:
                raise
            for name in string_names:
                self._vocabularies[names.index(name)] = Vocabulary()
            raise _RetryAsStrings from None

    def retry_as_strings[T](self, read: Callable[[], T]) -> T:
        """Return `read()`, calling it again whenever a numeric column is reclassified as a string column."""
        while True:
            try:
                return read()
            except _RetryAsStrings:
                continue

    def get_categories(self) -> ColumnCategories:
        """Return the categories of each feature, with one entry per element of a vector column."""
        columns = zip(self._vocabularies, self._declared_categories, self._widths, strict=True)
        return [
            vocabulary.get_categories() if vocabulary else declared
            for vocabulary, declared, width in columns
            for _ in range(width)
        ]
