"""CSV output in UTF-8 with decimal points, escaped so that spreadsheets do not evaluate formulas."""

import csv
import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

FORMULA = r"^(\s*[=+\-@]|[\t\r])"
NUMBER_LITERAL = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"


def cast_to_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:  # lists, structures and raw bytes
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())


def escape_formulas(values: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    is_formula = pc.match_substring_regex(values, FORMULA)
    if not is_formula.true_count:
        return values
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(values, NUMBER_LITERAL))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", values, ""), values)


def format_numbers(values: np.ndarray) -> pa.Array:
    """Return `values` as strings. Integral floats keep ".0", so that readers do not infer an integer column."""
    text = cast_to_text(pa.array(values))
    if values.dtype.kind != "f" or not (values == np.trunc(values)).any():
        return text
    return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")


def format_csv_rows(columns: list[pa.Array], separator: str) -> bytes:
    """Return string `columns` as CSV lines with CRLF endings.

    Arrow is several times faster, but cannot quote selectively, so `csv` is used if any field needs quotes.
    """
    texts = [bytes(column.buffers()[2] or b"") for column in columns]
    if any(special_byte in text for text in texts for special_byte in f'"{separator}\r\n'.encode()):
        quoted = io.StringIO()
        rows = zip(*(column.to_pylist() for column in columns), strict=True)
        csv.writer(quoted, delimiter=separator).writerows(rows)
        return quoted.getvalue().encode()
    lines = io.BytesIO()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    pyarrow.csv.write_csv(pa.record_batch(columns, [""] * len(columns)), lines, options)
    return lines.getvalue().replace(b"\n", b"\r\n")
