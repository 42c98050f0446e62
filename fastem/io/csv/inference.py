"""`infer_csv_format`, which infers the separator, header and number format from the first rows of a text file."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from .. import column_selection
from ..base import deduplicate_names
from ..fields import NUMERIC_MISSING_MARKERS, is_numeric_column
from ..options import ReadOptions
from .header import BodySample, HeaderLayout, find_footnotes, infer_header_layout
from .number_format import NumberFormat, find_common_unit, infer_number_format
from .separator import Separator, infer_separator
from .text import Record, TextFile


class ValueFormat(NamedTuple):
    """How the values of each column are written."""

    samples: dict[str, Sequence[str]]  # the first non-missing fields of each column
    units: dict[str, str]  # the unit, currency or percent sign in a column's fields
    numeric_names: set[str]
    number_format: NumberFormat


class CsvFormat(NamedTuple):
    """Everything that is needed to parse a file."""

    file: TextFile  # the input, or a copy of it that Arrow can parse
    separator: str  # of `file`
    original_separator: str  # of the input
    column_names: list[str]
    header: HeaderLayout
    body: BodySample
    values: ValueFormat
    is_fully_sampled: bool  # whether the inference saw every row


def _prepare_for_arrow(file: TextFile, separator: Separator) -> tuple[TextFile, str]:
    """Return `file`, or a rewritten copy that Arrow can parse, and the separator of the returned file."""
    if separator.merges_runs:
        return file.replace_runs_with_tabs(separator.character), "\t"
    return file.strip_quote_padding() if separator.has_padded_quotes else file, separator.character


def _read_head(file: TextFile, separator: str) -> list[Record]:
    """Return the first `INFERENCE_ROWS` records, with the markers in `options.missing` replaced by "NA"."""
    options = file.options
    with file.open_records(separator, options.skip or 0) as records:
        head = list(itertools.islice(records, column_selection.INFERENCE_ROWS))
    if not head:
        suffix = f" after {options.format_option('skip', options.skip)}" if options.skip else ""
        raise ValueError(f"{file.name} is empty{suffix}")
    markers = set(options.missing or ()) - {""}
    if not markers:
        return head
    return [record._replace(fields=["NA" if field in markers else field for field in record.fields]) for record in head]


def _sample_columns(records: list[Record], names: list[str], body: BodySample) -> dict[str, Sequence[str]]:
    """Return the non-missing fields of each column in the data `records`."""
    rows = [fields for _, fields, *_ in records if len(fields) == body.width and not body.is_comment(fields)]
    samples: dict[str, Sequence[str]] = dict.fromkeys(names, ())
    for name, column in zip(names, zip(*rows, strict=True), strict=False):
        samples[name] = [field for field in column if field.lower() not in NUMERIC_MISSING_MARKERS]
    return samples


def _are_numeric(fields: Sequence[str]) -> bool:
    try:
        pa.array(fields, pa.string()).cast(pa.float64())  # much faster than classifying each field
    except pa.ArrowInvalid:
        return is_numeric_column(fields) and not column_selection.are_alphanumeric_codes(fields)
    return bool(fields)


def infer_value_format(file: TextFile, samples: dict[str, Sequence[str]], separator: str) -> ValueFormat:
    """Infer the units, the numeric columns and the number format from each column's non-missing `samples`."""
    units = {name: unit for name, fields in samples.items() if (unit := find_common_unit(fields))}
    numbers = {
        name: [field.replace(units[name], "", 1).strip() for field in fields] if name in units else fields
        for name, fields in samples.items()
        if name in units or _are_numeric(fields)
    }
    return ValueFormat(samples, units, set(numbers), infer_number_format(file, list(numbers.values()), separator))


def _make_notes(header: HeaderLayout, footnotes: list[Record], units: dict[str, str]) -> list[str]:
    notes = [
        f"Line {row.line_number} is part of the header: {', '.join(row.fields)[:60]}" for row in header.subheadings
    ]
    if footnotes:
        notes.append(f"From line {footnotes[0].line_number} on, there are only notes: {footnotes[0].fields[0][:60]}")
    if units:
        notes.append("Units: " + ", ".join(f"{name} in {unit}" for name, unit in units.items()))
    return notes


def infer_csv_format(path: str | TextFile, options: ReadOptions) -> CsvFormat:
    """Return the format of the file at `path`, or of text that is already open with `options`.

    Each option that is set overrides the inference. Raise `ValueError`, naming that option, if the format is ambiguous.
    """
    original = TextFile.create_from_path(path, options) if isinstance(path, str) else path
    original_separator = infer_separator(original)
    file, separator = _prepare_for_arrow(original, original_separator)
    head = _read_head(file, separator)
    is_fully_sampled = len(head) < column_selection.INFERENCE_ROWS
    footnotes = find_footnotes(head) if is_fully_sampled else []
    if footnotes:
        file = file.truncate_before_line(footnotes[0].line_number)
        head = head[: -len(footnotes)]
    body = BodySample(head)
    header = infer_header_layout(file, head, body)
    has_garbled_names = any("\ufffd" in name for name in header.names or ())
    if has_garbled_names and (options.encoding or original.encoding not in ("utf-8", "utf-8-sig")):
        raise original.make_decode_error()
    names = deduplicate_names(header.names or [""] * body.width)
    samples = _sample_columns([record for record in head if record.line_number >= header.first_line], names, body)
    values = infer_value_format(file, samples, original_separator.character)
    file.notes += _make_notes(header, footnotes, values.units)
    return CsvFormat(file, separator, original_separator.character, names, header, body, values, is_fully_sampled)
