"""Parse the data rows of delimited text with Arrow, into batches of strings."""

import contextlib
import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..fields import SPREADSHEET_ERROR, has_comment_prefix
from .inference import CsvFormat
from .text import Record

BLOCK_BYTES = 1 << 22  # Arrow's default of 1 MB is slower
MIN_BLOCK_ROWS = 50  # for long rows: Arrow fails on a row that is longer than a block
TOTAL_LABELS = "total", "totals", "grand total", "sum", "mean", "summe", "gesamt", "totaal", "totale"


class CsvParser:
    """Parses the data rows of a file, skipping comments and empty rows."""

    def __init__(self, csv_format: CsvFormat) -> None:
        self.file, self.separator, self.body = csv_format.file, csv_format.separator, csv_format.body
        self.names, self.first_line = csv_format.column_names, csv_format.header.first_line

    @contextlib.contextmanager
    def _open_records(self, strict: bool = False) -> Iterator[Iterator[Record]]:
        with self.file.open_records(self.separator, self.first_line - 1, strict) as records:
            yield (record for record in records if not self.body.is_comment(record.fields))

    def find_line_number(self, row: int) -> int:
        """Return the one-based line number on which the zero-based data row `row` starts."""
        with self._open_records() as records:
            return next(itertools.islice(records, row, None)).line_number

    def _check_records(self) -> None:
        """Parse the file again with the slow `csv` module, and raise `ValueError` at the first malformed record."""
        format_option = self.file.options.format_option
        with self._open_records(strict=True) as records:
            for row, record in enumerate(records):
                if len(record.fields) != len(self.names):
                    raise ValueError(
                        f"{self.file.name}: line {record.line_number} (row {row}) has {len(record.fields)} fields, not "
                        f"{len(self.names)}. The file may be truncated, or that line may be a comment without a #. "
                        f"If {self.separator!r} is not the separator, pass {format_option('separator')}; "
                        f"for a title, {format_option('skip')}."
                    )

    def _check_last_row(self, batch: pa.RecordBatch, row: int) -> None:
        """Raise `ValueError` if the last row of `batch` has an unclosed quote or holds column totals."""
        fields = [column[-1].as_py() or "" for column in batch.columns]
        if any("\n" in field or "\r" in field for field in fields):  # an unclosed quote consumes the rest of the file
            self._check_records()
        for field, column in zip(fields, self.body.columns, strict=True):
            if field.strip(" :").lower() in TOTAL_LABELS and column.count(field) <= 1:
                location = f"{self.file.name}: line {self.find_line_number(row)}"
                raise ValueError(f"{location} is a row of totals ({field!r}), not data. Delete it.")

    def _handle_invalid_row(self, row: pyarrow.csv.InvalidRow) -> str:
        """Tell Arrow to skip a row of the wrong width if it is empty or a comment, and to fail otherwise."""
        is_empty = not row.text.strip(self.separator + ' \t"')
        first_field = row.text.partition(self.separator)[0].strip(' "')
        return "skip" if is_empty or has_comment_prefix(first_field) else "error"

    def _drop_comments(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Drop the comment lines that Arrow parsed as rows because they have the same number of fields."""
        if not self.body.is_numeric[0]:
            return batch
        first = batch.column(0)
        is_comment = pc.starts_with(first, "#")
        if not is_comment.true_count:
            return batch
        is_comment = pc.and_not(is_comment, pc.match_substring_regex(first, SPREADSHEET_ERROR))
        return batch.filter(pc.invert(is_comment.fill_null(False)))

    def iterate_batches(self, nulls: tuple[str, ...] = ()) -> Iterator[pa.RecordBatch]:
        """Yield batches with all columns as strings. Unquoted fields that are in `nulls` become null."""
        longest_row = max(sum(map(len, record.fields)) + len(record.fields) for record in self.body.records)
        read_options = pyarrow.csv.ReadOptions(
            skip_rows=self.first_line - 1,
            column_names=self.names,
            block_size=max(BLOCK_BYTES, MIN_BLOCK_ROWS * longest_row),
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=self._handle_invalid_row
        )
        convert_options = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(self.names, pa.string()),
            check_utf8=False,  # `open_utf8` guarantees it
            null_values=nulls,
            strings_can_be_null=bool(nulls),
            quoted_strings_can_be_null=False,
        )
        n_rows = 0
        last_batch = None
        try:
            with (
                self.file.open_utf8(self.separator) as stream,
                pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options) as reader,
            ):
                for batch in filter(len, map(_drop_empty_rows, map(self._drop_comments, reader))):
                    yield batch
                    n_rows += len(batch)
                    last_batch = batch
        except pa.ArrowInvalid as error:
            self._check_records()
            raise ValueError(f"{self.file.name} is not valid CSV: {error}") from None
        if last_batch is not None:
            self._check_last_row(last_batch, n_rows - 1)


def _drop_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    has_value = None
    for column in batch.columns:
        is_nonempty = pc.not_equal(pc.ascii_trim_whitespace(column), "").fill_null(True)
        has_value = is_nonempty if has_value is None else pc.or_(has_value, is_nonempty)
        if has_value.false_count == 0:
            return batch
    return batch.filter(has_value)
