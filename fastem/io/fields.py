"""Predicates that classify the text of a CSV field."""

import re
from collections.abc import Sequence

# In a string column, "none" and similar values are categories. So is a quoted "NA": R writes missing values unquoted.
STRING_MISSING_MARKERS = "", "?", ".", "N/A", "n/a", "#N/A", "#NULL!", "NaN", "nan", "<NA>", "NaT", "\\N"
NUMERIC_MISSING_MARKERS = frozenset(
    mark.lower() for mark in (*STRING_MISSING_MARKERS, "NA", "n.a.", "null", "none", "missing")
)
BOOLEAN_DIGITS = {"true": "1", "false": "0"}
CURRENCIES = "$€£¥₹"
THOUSANDS_SEPARATORS = " '\u2019\u00a0\u202f\u2009"  # characters that can only group thousands inside a number

_UNFORMATTED_NUMBER = r"[+\-\u2212]?(([0-9]+\.?|[0-9]*[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
_DIGITS = rf"(\d+|\d{{1,3}}(,\d\d)*([,.{THOUSANDS_SEPARATORS}]\d{{3}})+)([.,]\d+)?"
_FORMATTED_NUMBER = rf"[+\-\u2212(]?[{CURRENCIES}]?\s?-?{_DIGITS}\s?[%{CURRENCIES}]?\)?"
_NUMBER = re.compile(f"{_UNFORMATTED_NUMBER}|{_FORMATTED_NUMBER}|true|false", re.IGNORECASE)

# A line that starts with # is a comment, unless the field is a spreadsheet error such as #N/A or #DIV/0!.
SPREADSHEET_ERROR = r"^#(N/A|[A-Z/0]+[!?])\s*$"
COMMENT_PREFIX = re.compile(r"#(\s|#|$)")  # no hex color, hashtag or rank matches this


def is_missing(field: str) -> bool:
    return field.lower() in NUMERIC_MISSING_MARKERS


def is_number(field: str) -> bool:
    """Return whether `field` is a number in any supported format, with or without a currency or percent sign."""
    return _NUMBER.fullmatch(field) is not None


def is_label(field: str) -> bool:
    """Return whether `field` is neither a number nor a missing marker."""
    return not is_missing(field) and not is_number(field)


def is_alphanumeric_label(field: str) -> bool:
    """Return whether `field` is a label with at least one letter or digit, unlike "-"."""
    return is_label(field) and any(map(str.isalnum, field))


def has_comment_prefix(field: str) -> bool:
    return field.startswith("#") and not re.match(SPREADSHEET_ERROR, field)


def is_numeric_column(column: Sequence[str]) -> bool:
    """Return whether `column` contains numbers, and at least as many as it has alphanumeric labels."""
    non_numbers = [field for field in column if not _NUMBER.fullmatch(field)]
    n_numbers = len(column) - len(non_numbers)
    return n_numbers > 0 and n_numbers >= sum(map(is_alphanumeric_label, non_numbers))
