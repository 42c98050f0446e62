"""The reader for CSV and other delimited text."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import column_selection
from ..base import NotANumberError, TableReader
from ..categories import BOOLEAN_CATEGORIES
from ..fields import BOOLEAN_DIGITS, NUMERIC_MISSING_MARKERS, is_number
from ..vectors import convert_to_matrix
from .header import find_header_units
from .inference import CsvFormat, infer_value_format
from .number_format import has_mixed_units
from .parsing import CsvParser

UNQUOTED_NA = "NA", " NA", "NA ", " NA "  # quoted, it is a category, such as North America
PROBE_LENGTH = 100  # cast first, because a failing cast slowly formats an error for every invalid value


class CsvReader(TableReader):
    """Reads the rows of delimited text in a format from `infer_csv_format`."""

    def __init__(self, csv_format: CsvFormat) -> None:
        super().__init__(csv_format.file.name, csv_format.column_names, csv_format.file.options)
        self.has_header = csv_format.header.names is not None
        self.notes = csv_format.file.notes
        self._format = csv_format
        self._values = csv_format.values  # replaced when an initially empty column is sampled
        self._parser = CsvParser(csv_format)
        self._unsampled_names = set() if csv_format.is_fully_sampled else self._find_empty_columns()

    def _find_empty_columns(self) -> set[str]:
        """Return the columns whose samples are empty.

        An unnamed last column is omitted, since it only reflects a trailing separator on each line.
        """
        has_last_name = self._format.header.names is not None and self._format.header.names[-1]
        named = self.column_names if has_last_name else self.column_names[:-1]
        return {name for name in named if not self._values.samples[name]}

    def _sample_empty_columns(self, names: Sequence[str]) -> None:
        """Read further batches until each initially empty column in `names` has a sample, then infer formats again."""
        unsampled_names = self._unsampled_names.intersection(names)
        if not unsampled_names:
            return
        samples = dict(self._values.samples)
        for batch in self._parser.iterate_batches():
            for name in unsampled_names:
                fields = self._mask_missing(batch[name]).drop_null()
                samples[name] = fields[: column_selection.INFERENCE_ROWS].to_pylist()
            unsampled_names = {name for name in unsampled_names if not samples[name]}
            if not unsampled_names:
                break
        self._unsampled_names.difference_update(names)
        self._values = infer_value_format(self._format.file, samples, self._format.original_separator)

    def _find_exclusion_reason(self, name: str, header_name: str | None) -> str | None:
        fields = self._values.samples[name]
        if not fields:
            return column_selection.EMPTY
        if name not in self._values.numeric_names:
            return (
                column_selection.MIXED_UNITS
                if has_mixed_units(fields)
                else column_selection.classify_text_column(fields)
            )
        if column_selection.are_digit_codes(fields):
            return column_selection.IDENTIFIER
        values = self._parse_floats_or_null(pa.array(fields), name).drop_null().to_numpy()
        return column_selection.find_exclusion_reason(header_name, values)

    def _find_exclusion_reasons(self) -> dict[str, str]:
        self._sample_empty_columns(self.column_names)
        header_names: Sequence[str | None] = self._format.header.names or [None] * len(self.column_names)
        if header_names[0] == "":
            header_names = ["Unnamed: 0", *header_names[1:]]  # pandas writes its index without a name
        pairs = zip(self.column_names, header_names, strict=True)
        reasons = {name: self._find_exclusion_reason(name, header_name) for name, header_name in pairs}
        if self._format.header.has_row_names:
            reasons[self.column_names[0]] = column_selection.IDENTIFIER
        return {name: reason for name, reason in reasons.items() if reason}

    def make_no_numeric_columns_error(self, advice: str = "") -> ValueError:
        separator, skip, missing = map(self.options.format_option, ("separator", "skip", "missing"))
        return super().make_no_numeric_columns_error(
            f"If it is parsed incorrectly, pass {separator}, {skip} or {missing}. {advice}"
        )

    def get_units(self) -> dict[str, str]:
        units = find_header_units(self._format.header, self.column_names) | self._values.units
        return {name: unit for name, unit in units.items() if name in self._values.numeric_names}

    def get_decimal_mark(self) -> str | None:
        number_format = self._values.number_format
        return number_format.decimal if number_format.is_certain else None

    def format_location(self, row: int) -> str:
        return f"line {self._parser.find_line_number(row)}"

    def iterate_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._parser.iterate_batches()

    def _iterate_numeric_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        self._sample_empty_columns(names)
        return self._parser.iterate_batches()

    def iterate_string_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        self._sample_empty_columns(names)
        return self._parser.iterate_batches(nulls=UNQUOTED_NA if self.options.missing is None else ())

    def convert_to_strings(self, values: pa.Array, name: str) -> pa.Array:
        if self._format.file.encoding and pc.match_substring(values, "\ufffd").true_count:
            note = f"Column {name!r} has undecodable characters; check {self.options.format_option('encoding')}."
            self.notes += [] if note in self.notes else [note]
        return super().convert_to_strings(values, name)

    def _mask_missing(self, fields: pa.Array) -> pa.Array:
        """Return `fields` trimmed, with null for missing markers."""
        fields = pc.utf8_trim_whitespace(fields)
        markers = [*NUMERIC_MISSING_MARKERS, *(marker.lower() for marker in self.options.missing or ())]
        return pc.if_else(pc.is_in(pc.utf8_lower(fields), pa.array(markers)), None, fields)

    def _try_parse_floats(self, fields: pa.Array) -> pa.Array | None:
        """Return `fields` as float64, or None unless every field is an unformatted number."""
        if self._values.number_format.decimal == ",":
            # A point is then a thousands separator, so the cast must fail on it.
            fields = pc.replace_substring(pc.replace_substring(fields, ".", "?"), ",", ".")
        try:
            fields[:PROBE_LENGTH].cast(pa.float64())
            return fields.cast(pa.float64())
        except pa.ArrowInvalid:
            return None

    def _parse_floats_or_null(self, fields: pa.Array, name: str) -> pa.Array:
        """Parse the trimmed `fields` of column `name` as float64, with null for each field that is not a number."""
        if (floats := self._try_parse_floats(fields)) is not None:
            return floats
        if name in self._values.units:
            fields = pc.utf8_trim_whitespace(
                pc.replace_substring(fields, self._values.units[name], "", max_replacements=1)
            )
        lowered = pc.utf8_lower(fields)
        for literal, digit in BOOLEAN_DIGITS.items():
            fields = pc.if_else(pc.equal(lowered, literal), digit, fields)
        fields = pc.replace_substring(fields, "\u2212", "-")
        fields = pc.replace_substring_regex(fields, r"^\((.*)\)$", r"-\1")  # accounting notation: (5) is -5
        return self._values.number_format.normalize_numbers(fields).cast(pa.float64())

    def _parse_floats(self, fields: pa.Array, name: str, first_row: int) -> pa.Array:
        """Parse `fields` as float64, with null for missing values. Raise `NotANumberError` for any other text."""
        if (floats := self._try_parse_floats(fields)) is not None:
            return floats
        fields = self._mask_missing(fields)
        floats = self._parse_floats_or_null(fields, name)
        if floats.null_count > fields.null_count:
            row = pc.index(pc.and_(floats.is_null(), fields.is_valid()), True).as_py()
            raise self._make_not_a_number_error(fields[row].as_py(), name, first_row + row)
        return floats

    def _make_not_a_number_error(self, field: str, name: str, row: int) -> ValueError:
        format_option = self.options.format_option
        if is_number(field) and ("." in field or "," in field):
            decimal = self._values.number_format.decimal
            advice = f"The decimal mark is assumed to be {decimal!r}; {format_option('decimal')} overrides it."
        else:
            advice = (
                f"If it marks a missing value, pass {format_option('missing', field[:40])}; "
                f"if the table starts below it, {format_option('skip')}."
            )
        location = f"{self.format_location(row)} (row {row}), column {name!r}"
        return NotANumberError(
            f"{self.path}: {field[:40]!r} at {location} is not a number. {advice} "
            f"{format_option('columns')} can exclude the column."
        )

    def _convert_batch(self, batch: pa.RecordBatch, names: Sequence[str], first_row: int) -> np.ndarray:
        columns = {name: self._parse_floats(batch[name], name, first_row) for name in names}
        return convert_to_matrix(columns, {}, self.get_float_dtype(names), self.path)

    def sample_strings(self, names: Sequence[str]) -> dict[str, Sequence[str]]:
        return {name: self._values.samples[name] for name in names}

    def get_declared_categories(self, name: str) -> np.ndarray | None:
        self._sample_empty_columns([name])
        fields = self._values.samples[name]
        return BOOLEAN_CATEGORIES if fields and all(field.lower() in BOOLEAN_DIGITS for field in fields) else None

    def is_purely_numeric(self, name: str) -> bool:
        return name in self._values.numeric_names and name not in self._values.units and not self.options.missing

    def normalize_numbers(self, fields: pa.Array, name: str) -> pa.Array:
        has_commas = b"," in bytes(fields.buffers()[2] or b"")
        if name not in self._values.numeric_names or not (has_commas or self._values.number_format.decimal == ","):
            return fields
        return pc.coalesce(self._values.number_format.normalize_numbers(pc.utf8_trim_whitespace(fields)), fields)

    def _convert_column_type(self, fields: pa.Array, name: str) -> pa.Array:
        """Return `fields` as int64 or float64 if the conversion is lossless, and unchanged otherwise."""
        if name not in self._values.numeric_names:
            return fields
        masked = self._mask_missing(fields)
        with contextlib.suppress(pa.ArrowInvalid):
            integers = masked.cast(pa.int64())
            if integers.cast(masked.type).equals(masked):
                return integers
        floats = self._parse_floats_or_null(masked, name)
        is_lossless = (
            floats.null_count == masked.null_count and self.excluded_columns.get(name) != column_selection.IDENTIFIER
        )
        return floats if is_lossless else fields

    def iterate_typed_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Read all rows before yielding any, since the last row can determine a column's type."""
        self._sample_empty_columns(names)
        table = pa.Table.from_batches(self.iterate_batches(names))
        return iter(pa.table({name: self._convert_column_type(table[name], name) for name in names}).to_batches())
