"""Infer the field separator. CleverCSV chooses among characters, but does not detect whitespace-aligned columns."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

lazy import clevercsv  # takes 0.1 s, and is needed only to choose among several candidates

from ..fields import COMMENT_PREFIX, is_number
from ..options import WHITESPACE
from .number_format import find_common_unit
from .text import QUOTED, TextFile, split_at_runs

SEPARATORS = "\t;|,"
SAMPLE_LINES = 400  # the second half of these is below any title
INFERENCE_CHARACTERS = 20_000  # bounds CleverCSV's running time; a few dozen rows are enough

_QUOTED = re.compile(rf"(?<![^\s,;|]){QUOTED}")
_LEADING_ZERO = re.compile(r",0\d")  # as in "1,05": a second column would not have a leading zero
_MASK = '"q"'


class Separator(NamedTuple):
    character: str
    merges_runs: bool = False  # whether consecutive separators count as one
    has_padded_quotes: bool = False  # whether spaces occur between the separator and an opening quote


def _sample_lines(file: TextFile, skip: int) -> list[str]:
    """Return the first non-empty, non-comment lines after `skip` lines, with quoted text replaced by `_MASK`."""
    with file.open_lines() as lines:
        uncommented = itertools.filterfalse(COMMENT_PREFIX.match, itertools.islice(lines, skip, None))
        text = "".join(itertools.islice(uncommented, SAMPLE_LINES))
    masked = re.split(r"[\r\n]+", _QUOTED.sub(_MASK, text))
    return [line for line in masked if line.strip(SEPARATORS + " ")]


def _count_modal_width(widths: list[int]) -> int:
    return max(Counter(widths).values(), default=0)


def _make_whitespace_separator(whitespace: str, lines: list[str]) -> Separator:
    """Return a separator for `whitespace` that merges runs if doing so gives more rows of equal width.

    Consecutive whitespace can enclose an empty field, or only align the next one.
    """
    single_widths = [line.count(whitespace) + 1 for line in lines]
    merged_widths = [len(split_at_runs(line, whitespace)) for line in lines]
    improvement = _count_modal_width(merged_widths) - _count_modal_width(single_widths)
    if whitespace == "\t":
        return Separator(whitespace, improvement > 0)
    return Separator(whitespace, improvement >= 0 and single_widths != merged_widths)


def _make_character_separator(character: str, lines: list[str]) -> Separator:
    return Separator(character, has_padded_quotes=any(f"{character} {_MASK}" in line for line in lines))


def _is_space_delimited(lines: list[str], body: list[str]) -> bool:
    """Return whether spaces separate fields, as opposed to the words of a single text column."""
    fields = [field for line in body for field in split_at_runs(line, " ")]
    if not _is_true_for_majority(body, lambda line: " " in line.strip()):
        return False
    widths = {len(split_at_runs(line, " ")) for line in lines}
    if 1 in widths and find_common_unit([line.strip() for line in body]):  # a single column of values such as "39.1 mm"
        return False
    n_numbers = sum(map(is_number, fields))
    if 2 * (n_numbers + fields.count(_MASK)) >= len(fields):
        return True
    return len(widths) == 1 and (n_numbers > 0 or min(widths) > 2)


def _is_true_for_majority(lines: list[str], predicate: Callable[[str], object]) -> bool:
    return 2 * sum(bool(predicate(line)) for line in lines) > len(lines)


def _are_commas_in_numbers(delimiter: str, line: str) -> bool:
    """Return whether all commas in `line` are inside numbers, as in "1,5;2,5".

    With a space as `delimiter`, two such fields are required, since "Room 1,5" has one.
    """
    fields = [field.strip() for field in line.split(delimiter) if "," in field]
    return len(fields) >= (2 if delimiter == " " else 1) and all(map(is_number, fields))


def _are_commas_decimal(body: list[str], others: list[str], decimal: str | None) -> bool:
    if decimal == ",":
        return not any(_MASK + "," in line or "," + _MASK in line for line in body)
    if all(is_number(line) for line in body) and any(_LEADING_ZERO.search(line) for line in body):
        return True
    return any(
        _is_true_for_majority(body, functools.partial(_are_commas_in_numbers, delimiter))
        for delimiter in others or [" "]
    )


def _is_delimiting_numbers(delimiter: str, body: list[str]) -> bool:
    return any(is_number(field.strip()) for line in body for field in line.split(delimiter))


def _find_candidates(body: list[str], decimal: str | None) -> list[str]:
    """Return the separators that occur in most lines of `body`, outside quotes and numbers."""
    frequent = [
        delimiter for delimiter in SEPARATORS if _is_true_for_majority(body, re.compile(re.escape(delimiter)).search)
    ]
    others = [delimiter for delimiter in frequent if delimiter != ","]
    return others if "," in frequent and _are_commas_decimal(body, others, decimal) else frequent


def _choose_separator(file: TextFile, lines: list[str], candidates: list[str]) -> str:
    rows = [line for line in lines if any(delimiter in line for delimiter in candidates)]
    n_rows = max(INFERENCE_CHARACTERS // len(rows[-1]), 3)  # a header and two rows, however wide
    dialect = clevercsv.Detector().detect("\n".join(rows[:n_rows]), candidates)
    if dialect is None or dialect.delimiter not in candidates:
        delimiters = " or ".join(map(repr, candidates))
        option = file.options.format_option("separator")
        raise ValueError(f"The separator of {file.name} may be {delimiters}. Specify it with {option}.")
    return dialect.delimiter


def infer_separator(file: TextFile) -> Separator:
    """Return the separator of `file`: `options.separator` if set, and otherwise inferred from the first lines."""
    options = file.options
    if options.separator == WHITESPACE:
        return Separator(" ", merges_runs=True)
    lines = _sample_lines(file, options.skip or 0)
    if options.separator:
        return (
            _make_whitespace_separator(" ", lines)
            if options.separator == " "
            else _make_character_separator(options.separator, lines)
        )
    body = lines[len(lines) // 2 :]
    candidates = _find_candidates(body, options.decimal)
    beside_numbers = [delimiter for delimiter in candidates if _is_delimiting_numbers(delimiter, body)]
    in_every_line = [delimiter for delimiter in candidates if all(delimiter in line for line in lines)]
    if in_every_line == ["\t"] and len({len(split_at_runs(line, " ")) for line in lines}) == 1:
        in_every_line = []  # the tab may be part of whitespace alignment
    is_delimited = beside_numbers or in_every_line  # text can contain spaces and numbers, as in "18 to 24"
    if not is_delimited and _is_space_delimited(lines, body):
        return _make_whitespace_separator(" ", lines)
    candidates = beside_numbers or candidates or ["\t"]  # a single column has no tab, so it stays intact
    character = candidates[0] if len(candidates) == 1 else _choose_separator(file, lines, candidates)
    return _make_whitespace_separator("\t", lines) if character == "\t" else _make_character_separator(character, lines)
