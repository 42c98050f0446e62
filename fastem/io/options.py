"""User options that override the inferred format of a file."""

import io
from dataclasses import dataclass

STANDARD_INPUT = "-"
PARQUET_SUFFIXES = ".parquet", ".pq", ".parq"
WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}  # Arrow's codec for each suffix
WHITESPACE = "whitespace"  # as a separator: any run of spaces and tabs
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "\\s+": WHITESPACE}


@dataclass
class ReadOptions:
    """Format overrides. An option that is None is inferred from the file."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: list[str] | None = None
    skip: int | None = None
    sheet: str | None = None
    is_command_line: bool = False  # selects how `format_option` spells an option
    fallback_decimal: str | None = None  # applies if no column determines the decimal mark

    def __post_init__(self) -> None:
        if self.separator is not None:
            self.separator = SEPARATOR_NAMES.get(self.separator, self.separator)
            if not _is_valid_separator(self.separator):
                raise self._make_value_error("separator", f"one ASCII character, 'tab' or {WHITESPACE!r}")
        if self.decimal not in (None, ".", ","):
            raise self._make_value_error("decimal", "'.' or ','")
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise self._make_value_error("encoding", "the name of an encoding, such as utf-8 or cp1252")
        if self.missing is not None:
            self.missing = [marker.strip() for marker in self.missing]
        if self.skip is not None and not (isinstance(self.skip, int) and self.skip >= 0):
            raise self._make_value_error("skip", "a number of lines")

    def format_option(self, name: str, value: object = None) -> str:
        """Return the option `name`, with `value` if given, as the caller writes it: `skip=2` or `--skip=2`.

        Every message of a reader names options through this method.
        """
        if not self.is_command_line:
            return f"{name}=" if value is None else f"{name}={value!r}"
        if value is None or isinstance(value, bool):
            return f"--no-{name}" if value is False else f"--{name}"
        return f"--{name}={value!r}"

    def _make_value_error(self, name: str, expected: str) -> ValueError:
        return ValueError(f"{self.format_option(name)} must be {expected}, not {getattr(self, name)!r}")

    def check_no_skip(self, path: str) -> None:
        """Raise `ValueError` if `skip` is set for a binary file. Other text options cannot affect its rows."""
        if self.skip:
            raise ValueError(f"{self.format_option('skip')} is for text and workbooks, and {path} is neither")


def _is_valid_separator(separator: str) -> bool:
    return separator == WHITESPACE or (len(separator) == 1 and separator.isascii() and separator not in '"\r\n\0')


def _is_text_encoding(encoding: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        return False
    return True
