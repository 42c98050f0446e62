"""Render lines and tables as text or HTML."""

import html
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

PAGE_WIDTH = 100  # characters; a wider table is split into parts
MAX_NAME_LENGTH = 32


class TextTable(NamedTuple):
    title: str
    rows: list[list[Any]]  # the header row first
    left_aligned: Collection[int] = ()  # column indices
    n_repeated: int = 0  # leading columns repeated in each part of a wide table; 0 disables splitting


Block = str | TextTable  # a line or a table


def format_printable(value: Any) -> str:
    """Format `value` for display, with "?" for each unprintable character."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
    text = f"{value:,}" if type(value) is int else "" if value is None else str(value)
    return "".join(character if character.isprintable() else "?" for character in text)


def truncate_name(name: Any) -> str:
    """Truncate `name` in the middle to `MAX_NAME_LENGTH`, since long names often differ at only one end."""
    text, half = str(name), MAX_NAME_LENGTH // 2 - 1
    return text if len(text) <= MAX_NAME_LENGTH else f"{text[:half]}..{text[-half:]}"


def _measure_width(text: str) -> int:
    """Return the width of `text` in terminal columns."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def align_rows(rows: list[list[Any]], left_aligned: Collection[int] = ()) -> list[str]:
    """Return one padded line per row. Columns are right-aligned unless their index is in `left_aligned`."""
    columns = []
    for j, values in enumerate(zip(*rows, strict=True)):
        cells = list(map(format_printable, values))
        width = max(map(_measure_width, cells))
        paddings = [" " * (width - _measure_width(cell)) for cell in cells]
        columns.append(
            [
                cell + padding if j in left_aligned else padding + cell
                for cell, padding in zip(cells, paddings, strict=True)
            ]
        )
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _split_columns(table: TextTable) -> list[list[int]]:
    """Return the column indices of each part of `table`, split to fit `PAGE_WIDTH`."""
    widths = [
        2 + max(_measure_width(format_printable(cell)) for cell in column) for column in zip(*table.rows, strict=True)
    ]
    parts = [list(range(table.n_repeated + 1))]
    for j in range(table.n_repeated + 1, len(widths)):
        if table.n_repeated and sum(widths[i] for i in [*parts[-1], j]) > PAGE_WIDTH:
            parts.append(list(range(table.n_repeated)))
        parts[-1].append(j)
    return parts


def format_text(blocks: Iterable[Block]) -> str:
    lines = []
    for block in blocks:
        if isinstance(block, str):
            lines.append(format_printable(block))
            continue
        for i, part in enumerate(_split_columns(block)):
            lines += [""] if i or not block.title else ["", format_printable(block.title)]
            lines += align_rows([[row[j] for j in part] for row in block.rows], block.left_aligned)
    return "\n".join(lines)


def _format_html_value(value: Any) -> str:
    return html.escape(format_printable(value))


def _format_html_row(row: list[Any], tag: str, left_aligned: Collection[int]) -> str:
    cells = []
    for j, value in enumerate(row):
        style = f"text-align: {'left' if j in left_aligned else 'right'}; white-space: pre"
        cells.append(f'<{tag} style="{style}">{_format_html_value(value)}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"


def format_html(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(f"<div>{_format_html_value(block)}</div>")
            continue
        head = _format_html_row(block.rows[0], "th", block.left_aligned)
        body = "\n".join(_format_html_row(row, "td", block.left_aligned) for row in block.rows[1:])
        parts.append(
            f"<p>{_format_html_value(block.title)}</p><table><thead>{head}</thead><tbody>{body}</tbody></table>"
        )
    # These classes stop MathJax from parsing a pair of dollar signs in a name as a formula.
    return '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">\n' + "\n".join(parts) + "\n</div>"
