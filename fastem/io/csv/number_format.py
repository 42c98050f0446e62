"""Infer a file's number format: the decimal mark, thousands separators and each column's unit."""

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..fields import CURRENCIES, THOUSANDS_SEPARATORS
from .text import TextFile

OTHER_MARK = {".": ",", ",": "."}
INFERENCE_FIELDS = 20  # enough unambiguous fields to outvote a typo among them
MIN_UNIT_FRACTION = 0.9  # of a column's fields; the suffixes of "1st", "2nd" and "3rd" stay below it
MIN_SMALL_INTEGERS = 3  # one or two integers among fractions are sentinels, such as 0 and 999

_MEASUREMENT = re.compile(
    rf"[-+\u2212(]?(?P<before>[{CURRENCIES}])?\s?-?[0-9]([0-9.,{THOUSANDS_SEPARATORS}]*[0-9])?"
    rf"\s?(?P<after>[%‰{CURRENCIES}]|°[CF]?|[^\W\d_]+(/[^\W\d_]+)?[²³23]?)?\)?"
)
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SMALL_INTEGER = re.compile(r"[+-]?[0-9]{1,3}")


class NumberFormat(NamedTuple):
    decimal: str = "."
    is_certain: bool = False  # only then is the other mark accepted as a thousands separator

    @property
    def _grouping(self) -> str:
        return f"[{THOUSANDS_SEPARATORS}{OTHER_MARK[self.decimal] if self.is_certain else ''}]"

    @property
    def pattern(self) -> str:
        """A regular expression for one number, valid in Python and Arrow. It accepts Indian grouping (1,00,000)."""
        mark = re.escape(self.decimal)
        pairs = "(,[0-9]{2})*" if "," in self._grouping else ""
        grouped = f"[1-9][0-9]{{0,2}}{pairs}({self._grouping}[0-9]{{3}})+"
        return f"^[+-]?((([0-9]+|{grouped})({mark}[0-9]*)?|{mark}[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity))$"

    def normalize_numbers(self, fields: pa.Array) -> pa.Array:
        """Return `fields` with decimal points and no thousands separators; null where `pattern` does not match."""
        numbers = pc.if_else(pc.match_substring_regex(fields, self.pattern), fields, None)
        ungrouped = pc.replace_substring_regex(numbers, self._grouping, "")
        return pc.replace_substring(ungrouped, self.decimal, ".")


def _extract_unit(field: str) -> str | None:
    match = _MEASUREMENT.fullmatch(field)
    return (match["before"] or match["after"]) if match else None


def find_common_unit(fields: Sequence[str]) -> str | None:
    """Return the unit, currency or percent sign that at least `MIN_UNIT_FRACTION` of `fields` have, or None."""
    if not any(map(_extract_unit, fields[:INFERENCE_FIELDS])):
        return None
    unit, count = Counter(map(_extract_unit, fields)).most_common(1)[0]
    return unit if count >= MIN_UNIT_FRACTION * len(fields) else None


def has_mixed_units(fields: Sequence[str]) -> bool:
    """Return whether `fields` look like "5 kg" and "300 g". Without the space, they could be seats or ranks."""
    first = fields[:INFERENCE_FIELDS]
    return sum(" " in field and bool(_extract_unit(field)) for field in first) >= MIN_UNIT_FRACTION * len(first)


def _detect_decimal_mark(fields: Sequence[str]) -> str | None:
    """Return the most frequent decimal mark among the unambiguous `fields`, or None if there are none."""
    patterns = {mark: re.compile(NumberFormat(mark, is_certain=True).pattern) for mark in OTHER_MARK}
    marked = (field for field in fields if "." in field or "," in field)
    matching_marks = ([mark for mark in patterns if patterns[mark].match(field)] for field in marked)
    unambiguous = list(itertools.islice((marks[0] for marks in matching_marks if len(marks) == 1), INFERENCE_FIELDS))
    return Counter(unambiguous).most_common(1)[0][0] if unambiguous else None


class _Ambiguity(NamedTuple):
    """A column in which every mark precedes three digits, and so may be a decimal mark or a thousands separator."""

    example: str
    mark: str
    has_small_integers: bool  # such as 950 next to 1.260
    is_grouped: bool  # a writer that omits the decimals of 950 would not keep the trailing zero of 1.260


def _find_ambiguity(fields: Sequence[str]) -> _Ambiguity | None:
    marked = list(filter(_AMBIGUOUS.fullmatch, fields))
    if not marked:
        return None
    small = set(filter(_SMALL_INTEGER.fullmatch, fields))
    is_grouped = len(small) >= MIN_SMALL_INTEGERS and any(field.endswith("0") for field in marked)
    return _Ambiguity(marked[0], marked[0][-4], bool(small - {"0"}), is_grouped)


def _format_ambiguity(file: TextFile, ambiguity: _Ambiguity) -> str:
    format_option = file.options.format_option
    return (
        f"In {file.name}, the {ambiguity.mark!r} in {ambiguity.example!r} may mark decimals or thousands. "
        f"Specify the decimal mark: {format_option('decimal', '.')} or {format_option('decimal', ',')}."
    )


def _get_default_decimal(separator: str) -> str:
    return "," if separator == ";" else "."


def _check_ambiguity(file: TextFile, ambiguity: _Ambiguity, separator: str) -> None:
    """Raise or warn if the default decimal mark for `separator` may be wrong for an ambiguous column.

    This applies only to files in which no column determines the decimal mark.
    """
    if ambiguity.mark != _get_default_decimal(separator) or (ambiguity.mark == "." and ambiguity.has_small_integers):
        raise ValueError(_format_ambiguity(file, ambiguity))
    if ambiguity.mark == "." and separator != " ":  # three decimals are far more common than grouped thousands
        warnings.warn(f"{_format_ambiguity(file, ambiguity)} It is read as a decimal point.", stacklevel=1)


def infer_number_format(file: TextFile, columns: list[Sequence[str]], separator: str) -> NumberFormat:
    """Return the number format by majority vote of `columns`, which hold numeric fields without units.

    `options.decimal` overrides the vote. Raise `ValueError` if the decimal mark remains ambiguous.
    """
    if file.options.decimal:
        return NumberFormat(file.options.decimal, is_certain=True)
    votes: Counter[str] = Counter()
    ambiguities = []
    for fields in columns:
        if mark := _detect_decimal_mark(fields):
            votes[mark] += 1
        elif ambiguity := _find_ambiguity(fields):
            ambiguities.append(ambiguity)
            if ambiguity.is_grouped:
                votes[OTHER_MARK[ambiguity.mark]] += 1
            elif ambiguity.mark == "." and separator == ",":
                votes["."] += 1
    default_decimal = _get_default_decimal(separator)
    if not votes and file.options.fallback_decimal:
        return NumberFormat(file.options.fallback_decimal, is_certain=True)
    if not votes:
        for ambiguity in ambiguities:
            _check_ambiguity(file, ambiguity, separator)
        return NumberFormat(default_decimal)
    decimal = max(default_decimal, OTHER_MARK[default_decimal], key=votes.__getitem__)
    for ambiguity in ambiguities:
        if ambiguity.is_grouped and ambiguity.mark == decimal:
            raise ValueError(_format_ambiguity(file, ambiguity))
    return NumberFormat(decimal, is_certain=True)
