"""Workbook sheets, read with calamine and converted to CSV to reuse the detection of titles and footnotes."""

import csv
import dataclasses
import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from .csv.inference import infer_csv_format
from .csv.reader import CsvReader
from .csv.text import TextFile
from .options import ReadOptions

type MergedRanges = list[tuple[tuple[int, int], tuple[int, int]]]  # the first and last (row, column) of each range


def _format_value(value: object, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return value.value if isinstance(value, CellError) else str(value)


def _iterate_rows(sheet: CalamineSheet, merged_ranges: MergedRanges) -> Iterator[list[Any]]:
    """Yield the rows of `sheet`, with the value of a merged range repeated in each of its rows.

    It is not repeated across columns, where it is a title or the name of a group of columns.
    """
    continued_columns = defaultdict(list)  # by row index
    for (top, left), (bottom, _) in merged_ranges:
        for index in range(top + 1, bottom + 1):
            continued_columns[index].append(left)
    previous_row: list[Any] = []
    rows: Iterator[Any] = sheet.iter_rows(preserve_errors=True)
    for index, row in enumerate(rows):
        first_column = sheet.total_width + 1 - len(row)  # calamine omits leading empty columns
        for column in continued_columns.get(index, ()):
            if 0 <= (j := column - first_column) < len(row):
                row[j] = previous_row[j]
        yield row
        previous_row = row


def _iterate_csv_lines(rows: Iterator[list[Any]], decimal: str) -> Iterator[str]:
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(_format_value(value, decimal) for value in row)
        yield line.getvalue()


def _choose_sheet(
    workbook: CalamineWorkbook, path: str, options: ReadOptions, load_merged_cells: bool
) -> CalamineSheet:
    """Return the sheet `options.sheet` or, if that is None, the first visible non-empty worksheet."""
    if options.sheet is not None:
        if options.sheet not in workbook.sheet_names:
            choices = ", ".join(map(repr, workbook.sheet_names))
            raise ValueError(f"{path} has no sheet {options.sheet!r}; {options.format_option('sheet')} takes {choices}")
        return workbook.get_sheet_by_name(options.sheet, load_merged_cells=load_merged_cells)
    for metadata in workbook.sheets_metadata:
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=load_merged_cells)
            if sheet.start is not None:
                return sheet
    raise ValueError(f"{path} is empty")


def open_sheet(path: str, options: ReadOptions) -> CsvReader:
    supports_merges = not path.lower().endswith(".ods")  # a limit of calamine
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheet = _choose_sheet(workbook, path, options, supports_merges)
            other_sheets = [name for name in workbook.sheet_names if name != sheet.name]
    except CalamineError as error:
        raise ValueError(f"{path} is damaged, locked or no workbook: {error}") from None
    option = options.format_option("sheet")
    name = f"{path} (sheet {sheet.name!r}; {option} picks another)" if other_sheets and not options.sheet else path
    if sheet.start is None:
        raise ValueError(f"Sheet {sheet.name!r} of {path} is empty")
    options = dataclasses.replace(options, separator=",")
    rows = _iterate_rows(sheet, sheet.merged_cell_ranges if supports_merges else [])
    file = TextFile.create_from_lines(_iterate_csv_lines(rows, options.decimal or "."), name, options)
    reader = CsvReader(infer_csv_format(file, options))
    if name != path:
        reader.notes.append(f"Read sheet {sheet.name!r}; {option} picks one of {', '.join(map(repr, other_sheets))}.")
    return reader
