"""A document as plain text, within 80 columns unless a name is too long for that."""

import textwrap

from esl_linear._checks import display_width
from esl_linear._report.document import Document, Grid, text_of

WIDTH = 80


def as_text(document: Document) -> str:
    """The title, each table, then the notes."""
    parts = [_wrapped(document.title, "    ")] if document.title else []
    parts += map(_table, document.grids)
    if document.notes:
        notes = (_wrapped(f"{i}. {note}", "   ") for i, note in enumerate(document.notes, 1))
        parts.append("\n".join(["Notes", *notes]))
    return "\n\n".join(parts)


def _wrapped(text: str, indent: str) -> str:
    text = text_of(text)
    if len(text) <= WIDTH:
        return text.rstrip()
    return textwrap.fill(
        text, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _table(grid: Grid) -> str:
    columns = [_justified(*pair) for pair in zip(_columns(grid), grid.numeric)]
    widths = [display_width(column[0]) for column in columns]
    room = (WIDTH - sum(widths)) // max(len(widths) - 1, 1)
    gap = min(room, 3 if grid.headers else 2) if room > 0 else 2
    drawn = []
    for block in _blocks([width + gap for width in widths], WIDTH + gap, bool(grid.headers)):
        lines = [(" " * gap).join(row).rstrip() for row in zip(*(columns[j] for j in block))]
        drawn.append("\n".join(_ruled(lines, grid.footer) if grid.headers else lines))
    return "\n\n".join(drawn)


def _columns(grid: Grid) -> list[list[str]]:
    """The texts under their headers, padded so that the decimal points line up."""
    columns = [
        [text_of(cell) + " " * pad for cell, pad in zip(cells, pads)]
        for cells, pads in zip(zip(*grid.rows), grid.pads)
    ] or [[] for _ in grid.headers]
    if grid.headers:
        return [[text_of(header), *column] for header, column in zip(grid.headers, columns)]
    columns[2::2] = [["  " + label for label in column] for column in columns[2::2]]
    return columns  # with a wider gap between the lists of facts


def _justified(texts: list[str], right: bool) -> list[str]:
    widths = list(map(display_width, texts))
    widest = max(widths)
    fills = [" " * (widest - width) for width in widths]
    return [fill + text if right else text + fill for text, fill in zip(texts, fills)]


def _blocks(widths: list[int], limit: int, stub: bool) -> list[list[int]]:
    """Columns that fit side by side. Each block repeats the names; facts stay in their pairs."""
    step, blocks = 1 if stub else 2, [[0] * stub]
    for j in range(stub, len(widths), step):
        needed = sum(widths[i] for i in blocks[-1]) + sum(widths[j : j + step])
        if needed > limit and len(blocks[-1]) > stub and widths[0] < limit * 0.7:
            blocks.append([0] * stub)
        blocks[-1] += range(j, j + step)
    if stub and len(blocks) > 1 and len(blocks[-1]) == 2 and len(blocks[-2]) > 3:
        blocks[-1].insert(1, blocks[-2].pop())  # the ends of an interval stay together
    return blocks


def _ruled(lines: list[str], footer: int) -> list[str]:
    rule, body = "-" * max(map(display_width, lines)), len(lines) - footer
    return [lines[0], rule, *lines[1:body], *([rule] if footer else []), *lines[body:]]
