"""Rules that select the default feature columns, and the reasons reported for excluded columns."""

import itertools
import re
import sys
from collections.abc import Collection, Sequence

import numpy as np

from .fields import is_number

TEXT = "text"
EMPTY = "empty"
IDENTIFIER = "identifier"
ROW_COUNTER = "row counter"
DATE = "date"
DURATION = "time or duration; convert it to seconds"
EARLIER_RESULT = "earlier result"
MIXED_UNITS = "mixed units"
NUMBERS_AMONG_STRINGS = "numbers among words"
TEXT_VECTORS = "vectors as text; save them as Parquet"
RAGGED = "lists of unequal length"
UNSUPPORTED_TYPE = "unsupported type"
STRING_REASONS = TEXT, MIXED_UNITS, NUMBERS_AMONG_STRINGS, TEXT_VECTORS
# Columns that were probably intended as features
UNREADABLE_REASONS = MIXED_UNITS, NUMBERS_AMONG_STRINGS, TEXT_VECTORS, RAGGED, UNSUPPORTED_TYPE, DURATION
WARNING_REASONS = *UNREADABLE_REASONS, ROW_COUNTER, DATE, EARLIER_RESULT  # possibly intended as features

INFERENCE_ROWS = 2000  # leading rows from which column types are inferred
MIN_COUNTER_ROWS = 6  # measurements are rarely consecutive integers for this many rows
MIN_CONSECUTIVE_FRACTION = 0.6  # of the steps of an index that restarts; random integers reach a quarter
MIN_EXPECTED_TIES = 10  # with this many expected ties, one random column in 20,000 has none
MIN_DATE_VALUE = 10_000  # dates exceed this as days since 1900 or 1960, as seconds, and as 20240131
MIN_PADDED_CODE_LENGTH = 5  # the length of a postal code; months and times of day are shorter
MIN_ALPHANUMERIC_CODES = 20  # this many distinct non-numeric strings among integers are not typos,
MIN_ALPHANUMERIC_FRACTION = 0.1  # if they also make up this fraction of the column
IDENTIFIER_CARDINALITY_THRESHOLD = 10  # at most this many distinct strings are categories, however few the rows
MIN_DISTINCT_FRACTIONS = 10  # this many distinct non-integers are not accidental in a text column

_KEY = re.compile(r"(?i:(.*[ _.-]|case|customer|employee|order|patient|person|student|subject|user)?id)|.*[a-z](Id|ID)")
_INDEX = re.compile(r"(?i:index|row|rownames|no\.?|nr\.?|obs)|")
_UNNAMED_INDEX = re.compile(r"(?i:unnamed: 0(\.\d+)?)|\.\.\.1|__index_level_\d+__")  # as pandas, R and Arrow name it
_DATE_STRING = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d)([ T]\d.*)?")
# 1:30, 01:30:00.5, "2 days 01:30:00" and ISO 8601's PT1H30M
_DURATION_STRING = re.compile(r"-?(\d+ days?,? \+?)?\d+:\d\d(:\d\d)?(\.\d+)?|-?\d+ days?|-?P(\d+D)?T([\d.]+[HMS])+")
_DATE = re.compile(r"(?i:(.*[ _.-])?(date|datum|timestamp))|.*[a-z]Date")
_TEXT_VECTOR = re.compile(r"\[\s*[-+]?\d*\.\d+\S*[,\s]")
_CLUSTER = re.compile(r"cluster(\.\d+)?")
_SCORE = re.compile(r"(p\d+|p_noise|distance|log_density|prediction|tail_probability)(\.\d+)?")


def _is_row_counter(values: np.ndarray) -> bool:
    """Return whether the integer `values` are consecutive, or unique although random values would have ties."""
    n_rows = len(values)
    if n_rows < MIN_COUNTER_ROWS or len(np.unique(values)) < n_rows:
        return False
    if (np.diff(values) == 1).all():
        return True
    expected_ties = n_rows * (n_rows - 1) / 2 / (np.ptp(values) + 1)
    return expected_ties >= MIN_EXPECTED_TIES


def is_identifier_name(name: str) -> bool:
    """Return whether `name` suggests that a column of integers identifies rows."""
    return any(pattern.fullmatch(name) for pattern in (_KEY, _INDEX, _UNNAMED_INDEX))


def is_measurement(name: str, value: object) -> bool:
    """Return whether one `value` of a column shows that `find_exclusion_reason` would keep it."""
    return isinstance(value, float | np.floating) and float(value) % 1 > 0 and not _DATE.fullmatch(name)


def _is_index(values: np.ndarray) -> bool:
    """Return whether the integer `values` are unique, or mostly consecutive, as in concatenated tables."""
    return len(np.unique(values)) == len(values) or bool((np.diff(values) == 1).mean() > MIN_CONSECUTIVE_FRACTION)


def find_exclusion_reason(name: str | None, values: np.ndarray) -> str | None:
    """Return the reason to exclude a numeric column from the features, or None.

    `name` is its header name, or None without a header. `values` are its first non-missing values.
    """
    if not len(values) or not np.isfinite(values).all():
        return None
    if name and _DATE.fullmatch(name) and values.min() >= MIN_DATE_VALUE:
        return DATE
    if (values % 1).any():
        return None
    if name is not None and is_identifier_name(name) and (not _INDEX.fullmatch(name) or _is_index(values)):
        return IDENTIFIER
    if name and _CLUSTER.fullmatch(name):
        return EARLIER_RESULT
    return ROW_COUNTER if _is_row_counter(values) else None


def are_digit_codes(fields: Sequence[str]) -> bool:
    """Return whether `fields` are fixed-length digit codes.

    Codes have leading zeros (postal codes) or more digits than a float holds (account numbers).
    """
    if len(fields[0]) < MIN_PADDED_CODE_LENGTH or not all(map(str.isdecimal, fields)):
        return False
    is_code = len(fields[0]) > sys.float_info.dig or any(field.startswith("0") for field in fields)
    return is_code and len(set(map(len, fields))) == 1


def are_alphanumeric_codes(fields: Sequence[str]) -> bool:
    """Return whether `fields` mix integers with many distinct strings, as ticket and invoice numbers do."""
    strings = {field for field in fields if not field.isdecimal()}
    return len(strings) >= max(MIN_ALPHANUMERIC_CODES, MIN_ALPHANUMERIC_FRACTION * len(fields)) and not any(
        map(is_number, strings)
    )


def are_identifiers(n_distinct: int, n_values: int) -> bool:
    """Return whether a string column has too many distinct values to be categorical."""
    return n_distinct > max(n_values / 2, IDENTIFIER_CARDINALITY_THRESHOLD)


def find_string_exclusion_reason(distinct: Collection[str], n_values: int) -> str | None:
    """Return why a column whose leading `n_values` strings are the `distinct` ones is not categorical, or None."""
    for reason, pattern in {DATE: _DATE_STRING, DURATION: _DURATION_STRING}.items():
        if len(distinct) > IDENTIFIER_CARDINALITY_THRESHOLD and all(map(pattern.fullmatch, filter(None, distinct))):
            return reason
    return IDENTIFIER if are_identifiers(len(distinct), n_values) else None


def classify_text_column(fields: Sequence[str]) -> str:
    """Return the exclusion reason for a non-numeric column, given its first non-missing `fields`."""
    if _TEXT_VECTOR.match(fields[0]):
        return TEXT_VECTORS
    fractions = {field for field in fields if ("." in field or "," in field) and is_number(field)}
    return NUMBERS_AMONG_STRINGS if len(fractions) >= MIN_DISTINCT_FRACTIONS else TEXT


def add_score_columns(names: list[str], excluded_columns: dict[str, str]) -> dict[str, str]:
    """Return `excluded_columns` plus the score columns that the command wrote after a `cluster` column."""
    scores: list[str] = []
    for j, name in enumerate(names):
        if excluded_columns.get(name) == EARLIER_RESULT:
            scores += itertools.takewhile(_SCORE.fullmatch, names[j + 1 :])
    return excluded_columns | dict.fromkeys(scores, EARLIER_RESULT)


def select_features(names: list[str], excluded_columns: dict[str, str]) -> list[str]:
    """Return the `names` that are not excluded or, if there are none, the apparent row counters.

    In a file without other features, such columns are the data: ranks, or a frequency table.
    """
    selected_names = [name for name in names if name not in excluded_columns]
    return selected_names or [name for name in names if excluded_columns[name] == ROW_COUNTER]
