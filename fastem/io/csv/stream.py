"""Adapt blocks of UTF-8 text to the input that Arrow's and Python's CSV parsers need."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any


class BlockStream(io.RawIOBase):
    """A readable binary stream of the concatenated `blocks`."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._blocks, b""))
        n_bytes = min(len(buffer), len(unread))
        buffer[:n_bytes], self._unread = unread[:n_bytes], unread[n_bytes:]
        return n_bytes


def close_quotes_in_comments(blocks: Iterable[bytes], separator: str) -> Iterator[bytes]:
    """Yield `blocks` of whole lines, with a quote appended to each # line that opens a quoted field but never ends it.

    The parsers know no comments, and would read the following rows into that field. A field that does end, on a later
    line, is left alone, since data such as "#1001" can start a line too.
    """
    delimiter = re.escape(separator.encode())
    open_quote = re.compile(
        rb'#(?<![^\r\n]#)[^\r\n]*%b"[^"\r\n%b](?:[^"\r\n]++|"")*+(?=[\r\n])' % (delimiter, delimiter)
    )
    field_end = re.compile(rb'(?:[^"]++|"")*+"(?![^\r\n%b])' % delimiter)
    for block, next_block in itertools.pairwise(itertools.chain(blocks, [b""])):
        if b"#" not in block or b'"' not in block:
            yield block
            continue
        lookahead = block + next_block
        ends = [match.end() for match in open_quote.finditer(block) if not field_end.match(lookahead, match.end())]
        yield b'"'.join(block[start:stop] for start, stop in itertools.pairwise([0, *ends, len(block)]))
