"""A document as plain text, within 80 columns unless a name is too long for that."""

import textwrap
from collections.abc import Sequence

from tabulate import DataRow, TableFormat, tabulate

from esl_linear._checks import display_width
from esl_linear._report.document import Cell, Document, Grid, text_of
from esl_linear._report.numbers import Figure

WIDTH = 80

_PAD = "\ue000"  # tabulate strips spaces from cells; text_of lets no such character through


def as_text(document: Document) -> str:
    """The title, each table, then the notes."""
    parts = [_wrapped(document.title, "    "), *map(_table, document.grids)]
    if document.notes:
        notes = (_wrapped(f"{i}. {note}", "   ") for i, note in enumerate(document.notes, 1))
        parts.append("\n".join(["Notes", *notes]))
    return "\n\n".join(parts)


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(
        text_of(text),
        WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(grid: Grid) -> str:
    columns = [_column(cells) for cells in zip(*grid.rows)] or [[] for _ in grid.headers]
    if grid.headers:  # as a row, since tabulate would make each column wider than its header
        columns = [[text_of(header), *column] for header, column in zip(grid.headers, columns)]
    else:  # a wider gap between the lists of facts
        columns[2::2] = [[_PAD * 2 + label for label in column] for column in columns[2::2]]
    widths = [max(map(display_width, column)) for column in columns]
    room = (WIDTH - sum(widths)) // max(len(widths) - 1, 1)
    gap = min(room, 3 if grid.headers else 2) if room > 0 else 2
    sides = ["right" if figures else "left" for figures in grid.numeric]
    blocks = _blocks([width + gap for width in widths], WIDTH + gap, bool(grid.headers))
    parts = [([columns[j] for j in block], [sides[j] for j in block], gap) for block in blocks]
    drawn = (_ruled(*part, grid.footer) if grid.headers else _listed(*part) for part in parts)
    return "\n\n".join(drawn)


def _column(cells: Sequence[Cell]) -> list[str]:
    """The texts, padded so that stars and closing brackets hang beyond the digits."""
    tails = [len(c.text) - len(c.text.rstrip(")*")) if isinstance(c, Figure) else 0 for c in cells]
    longest = max(tails)
    return [text_of(cell) + _PAD * (longest - tail) for cell, tail in zip(cells, tails)]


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


def _listed(columns: list[list[str]], sides: list[str], gap: int) -> str:
    """Lists of facts. These need only padding, for which tabulate is slow."""
    padded = []
    for column, side in zip(columns, sides):
        widths = list(map(display_width, column))
        fills = [" " * (max(widths) - width) for width in widths]
        padded.append([f + c if side == "right" else c + f for c, f in zip(column, fills)])
    return "\n".join((" " * gap).join(row).replace(_PAD, " ").rstrip() for row in zip(*padded))


def _ruled(columns: list[list[str]], sides: list[str], gap: int, footer: int) -> str:
    row = DataRow("", " " * gap, "")
    style = TableFormat(None, None, None, None, row, row, 0, None)
    table = tabulate(list(zip(*columns)), tablefmt=style, colalign=sides, disable_numparse=True)
    lines = [line.replace(_PAD, " ").rstrip() for line in table.split("\n")]
    rule, body = "-" * max(map(display_width, lines)), len(lines) - footer
    return "\n".join([lines[0], rule, *lines[1:body], *[rule] * bool(footer), *lines[body:]])
