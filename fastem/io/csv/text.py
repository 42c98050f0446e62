"""Read an optionally compressed text file as lines or as CSV records."""

import codecs
import contextlib
import csv
import dataclasses
import io
import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import pyarrow as pa
lazy import chardet

from ..options import COMPRESSIONS, STANDARD_INPUT, ReadOptions
from ..temporary import Spool
from .stream import BlockStream, close_quotes_in_comments

BLOCK_BYTES = 1 << 18  # decoded at a time; fits the CPU cache
MAX_FIELD_LENGTH = 1 << 24  # characters; a longer field indicates an unclosed quote

QUOTED = r'"(?:[^"]|"")*+"'

_PADDED_QUOTE = re.compile(f"(?:(?<=[,;|]) +)?({QUOTED})")
_FIELD_PATTERNS = {"\t": re.compile(r"[^\t\r\n]+"), " ": re.compile(rf"{QUOTED}|[^ \t\r\n]+")}


class Record(NamedTuple):
    line_number: int  # one-based line on which the record starts
    fields: list[str]
    follows_empty_line: bool
    has_space_after_separator: bool  # typical of a sentence
    is_quoted: bool  # whether the first field is quoted


def split_at_runs(line: str, whitespace: str) -> list[str]:
    """Split `line` at runs of tabs, or of spaces and tabs if `whitespace` is a space. Fields keep their quotes."""
    return _FIELD_PATTERNS[whitespace].findall(line)


class TextFile:
    """The text file at `path`, called `name` in messages. It is decompressed according to its suffix."""

    def __init__(self, path: str, name: str, options: ReadOptions, spool: Spool | None = None) -> None:
        self.path = path
        self.name = name
        self.options = options
        self._spool = spool  # keeps a temporary file alive
        self.encoding = options.encoding and codecs.lookup(options.encoding).name  # None while all text is ASCII
        self.notes: list[str] = []  # inferred choices to report to the user; reading can add to them

    @classmethod
    def create_from_path(cls, path: str, options: ReadOptions) -> Self:
        """Open `path`. A pipe can be read only once, so it is copied to a temporary file."""
        is_standard_input = path == STANDARD_INPUT
        if os.path.isfile(path) and not is_standard_input:
            return cls(path, path, options)
        name = "standard input" if is_standard_input else path
        spool = Spool(name)
        with (
            contextlib.nullcontext(sys.stdin.buffer) if is_standard_input else open(path, "rb") as pipe,
            spool.open_for_writing() as file,
        ):
            shutil.copyfileobj(pipe, file)
        return cls(spool.path, name, options, spool)

    @classmethod
    def create_from_lines(cls, lines: Iterable[str], name: str, options: ReadOptions) -> Self:
        spool = Spool(name)
        with spool.open_for_writing() as file:
            file.writelines(line.encode() for line in lines)
        return cls(spool.path, name, dataclasses.replace(options, encoding="utf-8"), spool)

    def _create_copy(self, lines: Iterable[str]) -> Self:
        copy = self.create_from_lines(lines, self.name, self.options)
        copy.notes = self.notes
        return copy

    def _detect_encoding(self, block: bytes) -> None:
        result = chardet.detect(block, max_bytes=len(block), prefer_superset=True)
        if result["encoding"] is None:
            raise self.make_decode_error()
        # A few accents among digits fit any legacy encoding, and cp1252 is what Excel and R most often write.
        is_confident = result["confidence"] > chardet.MINIMUM_THRESHOLD
        self.encoding = codecs.lookup(result["encoding"]).name if is_confident else "cp1252"
        if not self.encoding.startswith("utf"):
            option = self.options.format_option("encoding")
            self.notes.append(f"Read as {self.encoding}; if characters are garbled, pass {option}.")

    def make_decode_error(self) -> ValueError:
        return ValueError(
            f"{self.name} is not {self.encoding or 'plain'} text. If it is text, pass "
            f"{self.options.format_option('encoding')}. Other files must end in .xlsx, .parquet or .npy, and "
            "compressed text in .gz, .bz2 or .zst."
        )

    def _iterate_blocks(self) -> Iterator[bytes]:
        """Yield the text as UTF-8, in blocks of whole lines. Undecodable bytes become U+FFFD."""
        decoder = None
        compression = COMPRESSIONS.get(os.path.splitext(self.path)[1].lower())
        with io.BufferedReader(pa.input_stream(self.path, compression)) as stream:
            while block := stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES):
                if not self.encoding and (not block.isascii() or 0 in block[:2]):  # UTF-16 pads ASCII with a zero
                    self._detect_encoding(block)
                if self.encoding and not decoder:
                    codec = "utf-8-sig" if self.encoding == "utf-8" else self.encoding  # skips a byte-order mark
                    decoder = codecs.getincrementaldecoder(codec)("replace")
                yield decoder.decode(block).encode() if decoder else block
        if decoder:
            yield decoder.decode(b"", final=True).encode()

    @contextlib.contextmanager
    def open_utf8(self, separator: str | None = None) -> Iterator[io.BufferedReader]:
        """Open the text as a UTF-8 stream. With the `separator`, a quote in a comment cannot start a field."""
        blocks = self._iterate_blocks()
        try:
            yield io.BufferedReader(BlockStream(close_quotes_in_comments(blocks, separator) if separator else blocks))
        except UnicodeError:  # a byte-order mark is missing
            raise self.make_decode_error() from None
        except OSError as error:
            if error.errno:  # an operating system error, not a decompression error
                raise
            raise ValueError(f"{self.name} is truncated or damaged: {error}") from None

    @contextlib.contextmanager
    def open_lines(self, separator: str | None = None) -> Iterator[Iterator[str]]:
        with self.open_utf8(separator) as stream, io.TextIOWrapper(stream, "utf-8", newline="") as lines:
            yield lines

    def replace_runs_with_tabs(self, whitespace: str) -> Self:
        """Return a copy with one tab for each run of `whitespace`, which Arrow cannot merge. Line numbers are kept."""
        with self.open_lines() as lines:
            return self._create_copy("\t".join(split_at_runs(line, whitespace)) + "\n" for line in lines)

    def strip_quote_padding(self) -> Self:
        """Return a copy without spaces before opening quotes, since Arrow treats such quotes as literal text."""
        with self.open_lines() as lines:
            return self._create_copy(_PADDED_QUOTE.sub(r"\1", line) for line in lines)

    def truncate_before_line(self, line: int) -> Self:
        """Return a copy that ends before the one-based line number `line`."""
        with self.open_lines() as lines:
            return self._create_copy(itertools.islice(lines, line - 1))

    @contextlib.contextmanager
    def open_records(self, separator: str, skip: int, strict: bool = False) -> Iterator[Iterator[Record]]:
        """Open an iterator over the non-empty records that follow the first `skip` lines."""
        previous_limit = csv.field_size_limit(MAX_FIELD_LENGTH)
        try:
            with self.open_lines(separator) as lines:
                yield self._parse_records(itertools.islice(lines, skip, None), separator, skip, strict)
        finally:
            csv.field_size_limit(previous_limit)

    def _parse_records(self, lines: Iterator[str], separator: str, skip: int, strict: bool) -> Iterator[Record]:
        parsed, raw = itertools.tee(lines)
        reader = csv.reader(parsed, delimiter=separator, strict=strict)
        n_read = 0
        follows_empty_line = False
        try:
            for raw_fields in reader:
                text = "".join(itertools.islice(raw, reader.line_num - n_read))
                fields = list(map(str.strip, raw_fields))
                if any(fields):
                    has_space_after_separator = separator + " " in text and any(
                        field.startswith(" ") for field in raw_fields[1:]
                    )
                    yield Record(
                        skip + n_read + 1, fields, follows_empty_line, has_space_after_separator, text.startswith('"')
                    )
                follows_empty_line = not any(fields)
                n_read = reader.line_num
        except csv.Error as error:
            location = f"from line {skip + n_read + 1}, where a quote may be open"
            raise ValueError(f"{self.name} is not valid CSV {location}: {error}") from None
