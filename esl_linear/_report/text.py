"""A document as plain text, within 80 columns unless a name is too long for that."""

import textwrap

from esl_linear._checks import display_width
from esl_linear._report.document import Document, Grid, text_of

WIDTH = 80


def as_text(document: Document) -> str:
    """Return a document as plain text: the title, each table, and then the notes."""
    parts = [_wrap(document.title, "    ")] if document.title else []
    parts += map(_text_table, document.grids)
    if document.notes:
        notes = (_wrap(f"{i}. {note}", "   ") for i, note in enumerate(document.notes, 1))
        parts.append("\n".join(["Notes", *notes]))
    return "\n\n".join(parts)


def _wrap(text: str, indent: str) -> str:
    """Return text broken into lines that fit the page, with ``indent`` before the later ones."""
    text = text_of(text)
    if len(text) <= WIDTH:
        return text.rstrip()
    return textwrap.fill(
        text, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _text_table(grid: Grid) -> str:
    """Return one table as plain text. One that is too wide is continued underneath."""
    columns = [_justify(*pair) for pair in zip(_column_texts(grid), grid.numeric)]
    widths = [display_width(column[0]) for column in columns]
    room = (WIDTH - sum(widths)) // max(len(widths) - 1, 1)
    gap = min(room, 3 if grid.headers else 2) if room > 0 else 2
    drawn = []
    for block in _split_wide_table(
        [width + gap for width in widths], WIDTH + gap, bool(grid.headers)
    ):
        lines = [(" " * gap).join(row).rstrip() for row in zip(*(columns[j] for j in block))]
        drawn.append(
            "\n".join(_add_horizontal_rules(lines, grid.footer) if grid.headers else lines)
        )
    return "\n\n".join(drawn)


def _column_texts(grid: Grid) -> list[list[str]]:
    """Return each column's header and cells as text, padded so that decimal points line up."""
    columns = [
        [text_of(cell) + " " * pad for cell, pad in zip(cells, pads)]
        for cells, pads in zip(zip(*grid.rows), grid.pads)
    ] or [[] for _ in grid.headers]
    if grid.headers:
        return [[text_of(header), *column] for header, column in zip(grid.headers, columns)]
    columns[2::2] = [["  " + label for label in column] for column in columns[2::2]]
    return columns  # with a wider gap between the lists of facts


def _justify(texts: list[str], right: bool) -> list[str]:
    """Return the texts padded to one width, aligned on the right or on the left."""
    widths = list(map(display_width, texts))
    widest = max(widths)
    fills = [" " * (widest - width) for width in widths]
    return [fill + text if right else text + fill for text, fill in zip(texts, fills)]


def _split_wide_table(widths: list[int], limit: int, has_row_names: bool) -> list[list[int]]:
    """Return groups of column numbers, such that each group is at most ``limit`` wide.

    Each group repeats the names of the rows. In a list of statistics, which has no such names,
    each label stays beside its value.
    """
    step = 1 if has_row_names else 2
    repeated = [0] if has_row_names else []
    blocks = [[*repeated]]
    for j in range(len(repeated), len(widths), step):
        needed = sum(widths[i] for i in blocks[-1]) + sum(widths[j : j + step])
        if needed > limit and len(blocks[-1]) > len(repeated) and widths[0] < limit * 0.7:
            blocks.append([*repeated])
        blocks[-1] += range(j, j + step)
    if has_row_names and len(blocks) > 1 and len(blocks[-1]) == 2 and len(blocks[-2]) > 3:
        blocks[-1].insert(1, blocks[-2].pop())  # the ends of an interval stay together
    return blocks


def _add_horizontal_rules(lines: list[str], footer: int) -> list[str]:
    """Return the lines of a table, with a rule under the header and above the ``footer`` rows."""
    rule = "-" * max(map(display_width, lines))
    body = len(lines) - footer
    return [lines[0], rule, *lines[1:body], *([rule] if footer else []), *lines[body:]]
