"""Locate the header and the data rows of a CSV file among titles, comments, unit rows and footnotes."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ..fields import COMMENT_PREFIX, has_comment_prefix, is_alphanumeric_label, is_label, is_number, is_numeric_column
from .text import Record, TextFile

MAX_TITLE_RECORDS = 100  # instruments write a few dozen lines of settings
INFERENCE_RECORDS = 200  # enough to infer a column's type, and still fast for thousands of columns
MAX_SUBHEADINGS = 4  # survey tools write two, and data loggers three
MAX_FOOTNOTES = 20  # statistical offices write about a dozen
YEARS = range(1800, 2201)
MIN_AXIS_VALUES = 5  # fewer numbers are often monotonic by chance
MIN_DATA_ROW_PROBABILITY = 1e-3  # a row of unique strings that is less probable than this is a subheading, not data

# A dash or a spreadsheet error. Three or more dashes are a horizontal rule.
_MISSING_MARKER = re.compile(r"[-*\u2013\u2014]{1,2}|#.*")
_UNIT = re.compile(r"[(\[].*[)\]]|[^\s\d<>.]{1,3}(/\w{1,3})?[23]?|-{3,}")


class BodySample:
    """A sample of records from below any title, with the table width and column types inferred from it."""

    def __init__(self, head: list[Record]) -> None:
        records = [record for record in head if not COMMENT_PREFIX.match(record.fields[0])] or head
        records = records[min(len(records) // 2, MAX_TITLE_RECORDS) :][:INFERENCE_RECORDS]
        self.width = Counter(len(record.fields) for record in records).most_common(1)[0][0]
        self.records = [record for record in records if len(record.fields) == self.width]
        self.columns = list(zip(*(record.fields for record in self.records), strict=True))
        self.is_numeric = [is_numeric_column(column) for column in self.columns]
        self.nonempty_columns = [j for j, column in enumerate(self.columns) if any(column)]

    def filter_numeric_fields(self, row: Record, predicate: Callable[[str], bool]) -> list[str]:
        """Return the fields of `row` that are in numeric columns and satisfy `predicate`."""
        return [field for field in itertools.compress(row.fields, self.is_numeric) if predicate(field)]

    def is_comment(self, fields: list[str]) -> bool:
        """Return whether a record is a comment. In a text column, a field such as "#ff0000" is data."""
        return has_comment_prefix(fields[0]) and (len(fields) != self.width or self.is_numeric[0])

    def is_sparse(self, row: Record) -> bool:
        """Return whether `row` fills at most half of the non-empty columns."""
        return 2 * sum(map(bool, row.fields)) <= len(self.nonempty_columns)

    def is_data(self, row: Record) -> bool:
        """Return whether `row` has a number, and no alphanumeric label, in the numeric columns."""
        return bool(self.filter_numeric_fields(row, is_number)) and not self.filter_numeric_fields(
            row, is_alphanumeric_label
        )

    def is_sentence(self, row: Record) -> bool:
        """Return whether `row` has spaces after its separators although the data rows have none."""
        return row.has_space_after_separator and not self.records[-1].has_space_after_separator

    def adjust_width(self, record: Record) -> Record | None:
        """Return `record` padded or trimmed to `width`, or None if it differs by more than trailing separators."""
        fields = record.fields
        if any(fields[self.width :]) or len(fields) <= self.nonempty_columns[-1]:
            return None
        return record._replace(fields=fields[: self.width] + [""] * (self.width - len(fields)))


class HeaderLayout(NamedTuple):
    """The column names (None without a header) and the position of the data in a file."""

    names: list[str] | None
    first_line: int  # line number of the first data row
    subheadings: list[Record]  # records between the header and the data
    has_row_names: bool = False


def _is_index_header(row: Record, next_row: Record) -> bool:
    """Return whether `row` is a header with an unnamed index column, as R and pandas write it."""
    return not row.fields[0] and all(row.fields[1:]) and next_row.fields[0] in ("0", "1")


def _find_first_row(rows: list[Record], body: BodySample) -> int:
    """Return the index in `rows` of the header or, without one, of the first data row."""
    leading_rows = rows[:MAX_TITLE_RECORDS]
    pairs = list(itertools.pairwise(leading_rows))
    if any(body.is_numeric):
        pairs = list(itertools.takewhile(lambda pair: body.is_sparse(pair[0]) or not body.is_data(pair[0]), pairs))

    def is_title(row: Record, next_row: Record) -> bool:
        if _is_index_header(row, next_row):
            return False
        if body.is_sparse(row):
            return next_row.follows_empty_line or (
                any(map(is_alphanumeric_label, row.fields)) and not body.is_data(row)
            )
        is_separated = next_row.follows_empty_line and not body.is_data(next_row) and not rows[-1].follows_empty_line
        return body.is_sentence(row) or is_separated

    def count_names(index: int) -> int:
        return len(set(body.filter_numeric_fields(leading_rows[index], is_alphanumeric_label)))

    named = [
        i for i in range(len(pairs)) if count_names(i) and not body.filter_numeric_fields(leading_rows[i], is_number)
    ]
    headers = [i for i in named if not is_title(*pairs[i])]
    if headers:
        return max(headers, key=count_names)  # group names (above) and units (below) repeat within their row
    n_titles = len(list(itertools.takewhile(lambda pair: is_title(*pair), pairs)))
    if (
        named
        and named[-1] == n_titles - 1
        and not body.is_sparse(leading_rows[named[-1]])
        and body.is_data(leading_rows[n_titles])
    ):
        # a header with spaces after its separators
        return n_titles if leading_rows[n_titles].follows_empty_line else named[-1]
    return n_titles


def _is_axis(row: Record, body: BodySample) -> bool:
    """Return whether the numbers in `row` are monotonic and far outside their columns' ranges.

    The wavelengths above a table of spectra are an example.
    """
    values = []
    for field, column in itertools.compress(zip(row.fields, body.columns, strict=True), body.is_numeric):
        try:
            value = float(field.replace(",", "."))
            below = [float(other.replace(",", ".")) for other in column if is_number(other)]
        except ValueError:
            continue
        value_range = max(below) - min(below)
        if min(below) - value_range <= value <= max(below) + value_range:
            return False
        values.append(value)
    ascending = sorted(set(values))
    return len(values) >= MIN_AXIS_VALUES and values in (ascending, ascending[::-1])


def _make_ambiguous_header_error(file: TextFile, problem: str) -> ValueError:
    format_option = file.options.format_option
    return ValueError(
        f"The first row of {file.name} {problem}. Specify whether the file has a header "
        f"({format_option('header', True)} or {format_option('header', False)}), "
        f"or where the table starts ({format_option('skip')})."
    )


def _is_numeric_header(file: TextFile, row: Record, body: BodySample) -> bool:
    """Return whether the numbers in the first `row` are column names: pandas' 0, 1, 2, years, or an axis.

    Raise `ValueError` if they could equally be data.
    """
    if any(row.fields == other.fields for other in body.records):
        return False
    fields = body.filter_numeric_fields(row, is_number)
    if len(fields) < 2 or not all(map(str.isdecimal, fields)):
        return _is_axis(row, body)
    values = list(map(int, fields))
    below = [field for other in body.records for field in itertools.compress(other.fields, body.is_numeric) if field]
    integers = [int(field) for field in below if field.isdecimal()]
    if values == list(range(len(values))):
        if (
            not row.fields[0]
            or body.filter_numeric_fields(row, is_alphanumeric_label)
            or 2 * len(integers) < len(below)
        ):
            return True
        raise _make_ambiguous_header_error(file, "counts from 0, like generated column names")
    ascending = sorted(value for value in set(values) if value in YEARS)
    if values not in (ascending, ascending[::-1]):
        return _is_axis(row, body)
    # over a tenth of the data values also look like years
    if 10 * sum(value in YEARS for value in integers) > len(below):
        raise _make_ambiguous_header_error(file, "may be years that name the columns")
    return True


def _count_categories(rows: list[Record], body: BodySample) -> dict[int, Counter[str]]:
    """Return the count of each string, by column index, for the non-numeric columns that have repeated values."""
    counts = {j: Counter(row.fields[j] for row in rows) for j in body.nonempty_columns if not body.is_numeric[j]}
    return {j: seen for j, seen in counts.items() if len(seen) < len(rows)}


def _is_header(file: TextFile, rows: list[Record], body: BodySample) -> bool:
    """Return whether `rows[0]` is a header. Raise `ValueError` if that is ambiguous."""
    first = rows[0]
    strings = body.filter_numeric_fields(first, is_alphanumeric_label)
    numbers = body.filter_numeric_fields(first, is_number)
    if len(set(strings)) > len(numbers):
        return True
    if len(rows) > 2 and _is_index_header(first, rows[1]) and _has_row_names(rows[1:]):
        return True
    if numbers:
        are_names = _is_numeric_header(file, first, body)
        if strings and not are_names:
            raise _make_ambiguous_header_error(file, "mixes text and numbers")
        return are_names
    if body.is_numeric[0] and not first.fields[0] and all(first.fields[1:]) and not any(body.is_numeric[1:]):
        return True  # an unnamed index, as above, but of filtered or sorted rows
    is_new = [
        seen[first.fields[j]] == 1
        for j, seen in _count_categories(rows, body).items()
        if not (first.fields[j] and seen.keys() == {first.fields[j], ""})  # a checkbox column may repeat its name
    ]
    if not is_new:
        return not any(body.is_numeric)
    return 2 * sum(is_new) >= len(is_new)  # column names do not recur in their columns


def _are_units(row: Record, body: BodySample) -> bool:
    """Return whether the labels of `row` in numeric columns are units, and not typos or missing markers in data."""
    labeled = [j for j, field in enumerate(row.fields) if body.is_numeric[j] and is_label(field)]
    labels = [row.fields[j] for j in labeled]
    if all(_MISSING_MARKER.fullmatch(label) for label in labels) or any(
        row.fields[j] in body.columns[j] for j in labeled
    ):
        return False
    if len(labels) > 1:
        return True
    is_only_label = sum(map(is_alphanumeric_label, row.fields)) <= 1  # unlike "Ann,odd"
    return is_only_label and _UNIT.fullmatch(labels[0]) is not None


def find_header_units(header: HeaderLayout, names: list[str]) -> dict[str, str]:
    """Return the unit that the first subheading gives for each of the columns `names` that has one."""
    pairs = zip(names, header.subheadings[0].fields, strict=True) if header.subheadings else ()
    return {name: field.strip("()[]") for name, field in pairs if _UNIT.fullmatch(field) and field.strip("-")}


def _is_subheading(row: Record, rows: list[Record], body: BodySample) -> bool:
    """Return whether `row`, directly below the header, holds units or a survey's questions."""
    if body.filter_numeric_fields(row, is_number):
        return False
    if _are_units(row, body):
        return True
    counts = {j: seen for j, seen in _count_categories(rows, body).items() if is_label(row.fields[j])}
    if len(counts) < 2 or any(seen[row.fields[j]] > 1 for j, seen in counts.items()):
        return False
    if not any(body.is_numeric) and len({row.fields[j] for j in counts}) < len(counts):
        return False  # a respondent who gave the same rare answer to every question
    # Good-Turing estimate: the probability of an unseen string is the fraction of values that occur once.
    return math.prod(list(seen.values()).count(1) / len(rows) for seen in counts.values()) < MIN_DATA_ROW_PROBABILITY


def _parse_commented_names(record: Record, body: BodySample) -> list[str] | None:
    """Return the column names in a comment line such as np.savetxt writes, or None if it holds none."""
    first, *others = record.fields
    # With a whitespace separator, "#" is a field of its own. Otherwise it may be a column name.
    is_separate_field = first == "#" and len(others) == body.width
    names = others if is_separate_field else [first.lstrip("# ") or first, *others]
    return names if len(names) == body.width and not any(map(is_number, names)) else None


def _has_row_names(rows: list[Record]) -> bool:
    """Return whether the first fields of `rows` are unique row names: quoted integers, labels or a counter."""
    fields = [row.fields[0] for row in rows]
    if len(set(fields)) < len(fields):
        return False
    is_count = any(fields == [str(start + i) for i in range(len(fields))] for start in (0, 1))
    is_decimal_part = len(rows[0].fields) == 2 and all(row.fields[1].isdecimal() for row in rows)  # of "1,5"
    are_quoted = rows[0].is_quoted and all(map(str.isdecimal, fields))
    return are_quoted or all(map(is_alphanumeric_label, fields)) or (is_count and not is_decimal_part)


def _parse_irregular_header(
    file: TextFile, previous_record: Record, rows: list[Record], body: BodySample
) -> HeaderLayout | None:
    """Parse a header that differs from the data rows: a comment, or R's, which has no field for the row names.

    Return None if `previous_record` is a title.
    """
    first = rows[0]
    if has_comment_prefix(previous_record.fields[0]):
        names = _parse_commented_names(previous_record, body)
        return HeaderLayout(names, first.line_number, []) if names else None
    width = len(previous_record.fields)
    if (
        first.follows_empty_line
        or body.is_sentence(previous_record)
        or width == body.width
        or width == 1 < body.width - 1
    ):
        return None  # a title
    if width == body.width - 1 and _has_row_names(rows):
        return HeaderLayout(["", *previous_record.fields], first.line_number, [], has_row_names=True)
    format_option, line_number = file.options.format_option, previous_record.line_number
    raise ValueError(
        f"Line {line_number} of {file.name} has {width} field(s), but the rows below have {body.width}. "
        f"If commas are decimal marks, pass {format_option('decimal', ',')}; if that line is a title, "
        f"{format_option('skip', line_number)}; otherwise try {format_option('separator')}."
    )


def find_footnotes(head: list[Record]) -> list[Record]:
    """Return the text records that follow an empty line below a numeric table. `head` must be the entire file."""
    starts = [i for i, record in enumerate(head) if record.follows_empty_line and i > len(head) // 2]
    for start in starts[-MAX_FOOTNOTES:]:
        notes = head[start:]
        last_row = head[start - 1].fields
        ends_in_numbers = any(map(is_number, last_row)) and sum(map(bool, last_row)) > 1
        are_notes = len(notes) <= MAX_FOOTNOTES and all(_is_footnote(note, head[start - 1]) for note in notes)
        if ends_in_numbers and are_notes and not head[start - 1].follows_empty_line:
            return notes
    return []


def _is_footnote(record: Record, last_row: Record) -> bool:
    """Return whether `record` is a single text field, or a sentence that was split at its commas."""
    fields = [field for field in record.fields if field]
    is_prose = record.has_space_after_separator and not last_row.has_space_after_separator
    return is_alphanumeric_label(fields[0]) and (len(fields) == 1 or is_prose)


def _merge_names(header: Record, above: list[Record], subheadings: list[Record]) -> list[str]:
    """Return the column names of a header that may span two rows, where a name can be in either row.

    A group name, which is followed by an empty field, gives way to the name below it.
    """
    names = header.fields
    if subheadings:
        lower = subheadings[0].fields
        is_unnamed = [not name and bool(field) for name, field in zip(names, lower, strict=True)] + [False]
        names = [lower[j] if lower[j] and any(is_unnamed[j : j + 2]) else name for j, name in enumerate(names)]
    upper = above[-1].fields if above and not header.follows_empty_line else []
    labels = list(filter(None, upper))
    is_title = len(labels) < 2 or not all(map(is_label, labels)) or has_comment_prefix(upper[0])
    if is_title or len(upper) != len(names):
        return names
    return [name or field for name, field in zip(names, upper, strict=True)]


def infer_header_layout(file: TextFile, head: list[Record], body: BodySample) -> HeaderLayout:
    """Infer the column names, subheadings and first data line from the leading records `head`.

    `options.header` and `options.skip` override the inference.
    """
    options = file.options
    past_comments = list(itertools.dropwhile(lambda record: COMMENT_PREFIX.match(record.fields[0]), head)) or head
    rows = [
        row for record in past_comments if not body.is_comment(record.fields) and (row := body.adjust_width(record))
    ]
    if not rows:
        raise ValueError(f"{file.name} has only comments")
    if options.skip is None:
        rows = rows[_find_first_row(rows, body) :]
    first = rows[0]
    if options.header is False:
        return HeaderLayout(None, first.line_number, [])
    above = [record for record in head if record.line_number < first.line_number]
    is_header = options.header or _is_header(file, rows, body)
    is_named_above = above and (has_comment_prefix(above[-1].fields[0]) or len(above[-1].fields) == body.width - 1)
    if above and (not is_header or (options.header and is_named_above and body.is_data(first))):
        layout = _parse_irregular_header(file, above[-1], rows, body)
        if layout:
            return layout
    if not is_header:
        return HeaderLayout(None, first.line_number, [])
    below = rows[1:-1][:MAX_SUBHEADINGS]
    subheadings = list(itertools.takewhile(lambda row: _is_subheading(row, rows, body), below))
    last_line = (subheadings or [first])[-1].line_number
    data = [record for record in head if record.line_number > last_line and not body.is_comment(record.fields)]
    if not data:
        raise ValueError(f"{file.name} has a header, but no rows")
    return HeaderLayout(_merge_names(first, above, subheadings), data[0].line_number, subheadings)
