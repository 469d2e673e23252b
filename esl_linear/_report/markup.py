"""A document as plain text, Markdown, HTML or CSV. In each, the user's text stays text."""

from __future__ import annotations

import csv
import html
import io
import re
import textwrap
from collections.abc import Callable, Sequence

from tabulate import tabulate

from esl_linear._checks import display_width
from esl_linear._report.document import Cell, Document, Grid, Raw, escaping, text_of
from esl_linear._report.numbers import Figure

# A document as plain text, within 80 columns unless a name is too long for that.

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
    spaces = [width + gap for width in widths]
    for block in _split_wide_table(spaces, WIDTH + gap, _naming_columns(grid), grid.headers):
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


def _naming_columns(grid: Grid) -> int:
    """Return how many of a table's first columns it takes to tell its rows apart."""
    if not grid.headers:
        return 0
    labels = (*grid.numeric, True).index(True)
    for count in range(1, labels + 1):
        if len({tuple(row[:count]) for row in grid.rows}) == len(grid.rows):
            return count
    return 1


def _split_wide_table(
    widths: list[int], limit: int, names: int, headers: Sequence[str]
) -> list[list[int]]:
    """Return groups of column numbers, such that each group is at most ``limit`` wide.

    Each group repeats the first few columns, which are the ``names`` of the rows. In a list of
    statistics, which has no such names, each label stays beside its value.
    """
    step = 1 if names else 2
    if sum(widths[:names]) >= limit * 0.7:
        names = 1
    repeated = list(range(names))
    blocks = [[*repeated]]
    for j in range(len(repeated), len(widths), step):
        # The lower limit of an interval leaves room for the upper one.
        opens_interval = names and headers[j].count("[") > headers[j].count("]")
        together = 2 if opens_interval else step
        needed = sum(widths[i] for i in blocks[-1]) + sum(widths[j : j + together])
        if needed > limit and len(blocks[-1]) > len(repeated) and widths[0] < limit * 0.7:
            blocks.append([*repeated])
        blocks[-1] += range(j, j + step)
    if names and len(blocks) > 1 and len(blocks[-1]) == names + 1 and len(blocks[-2]) > names + 2:
        # No column stands alone. If the one before it ends an interval, both limits join it.
        before = headers[blocks[-2][-1]]
        count = 2 if before.count("]") > before.count("[") else 1
        blocks[-1][names:names] = blocks[-2][-count:]
        del blocks[-2][-count:]
    return blocks


def _add_horizontal_rules(lines: list[str], footer: int) -> list[str]:
    """Return the lines of a table, with a rule under the header and above the ``footer`` rows."""
    rule = "-" * max(map(display_width, lines))
    body = len(lines) - footer
    return [lines[0], rule, *lines[1:body], *([rule] if footer else []), *lines[body:]]


# A document as Markdown, HTML or CSV. In each, the user's text stays text.

_PAD = "\ue000"  # tabulate strips spaces from cells; text_of lets no such character through
_FIGURE_SPACE = "\u2007"  # as wide as a digit

_MARKS = r"[\\`*_\[\]|~$#@]"
_ADDRESS = re.compile(r"(https?://(?:[\w\-.~:/?#@!&+,;=%]|\([\w-]*\))*(?<![.,;:!?]))", re.ASCII)


def _escape_grid(grid: Grid, escape: Callable[[Cell], str]) -> tuple[list[str], list[list[str]]]:
    """Return a table's headers and rows as text, with ``escape`` applied to each cell."""
    return list(map(escape, grid.headers)), [list(map(escape, row)) for row in grid.rows]


def as_markdown(document: Document) -> str:
    """Return a document as Markdown, with GitHub's pipe tables."""
    parts = [f"**{_escape_markdown(document.title).strip()}**"] if document.title else []
    for grid in document.grids:
        headers, rows = _escape_grid(grid, _escape_markdown)
        rows = [
            [c + _PAD * n * bool(c) for c, n in zip(*row)] for row in zip(rows, zip(*grid.pads))
        ]
        align = ["right" if figures else "left" for figures in grid.numeric]
        options = {"colalign": align if rows else None, "disable_numparse": True}
        table = tabulate(rows, headers or [""] * len(align), "pipe", **options)
        parts.append(table.replace(_PAD, _FIGURE_SPACE))
    notes = enumerate(map(_markdown_list_item, document.notes), 1)
    parts.append("\n".join(f"{i}. {note}" for i, note in notes))
    return "\n\n".join(parts).rstrip() + "\n"


def _escape_markdown(cell: Cell) -> str:
    """Return a cell's text, escaped so that Markdown shows it as it is."""
    return escaping(lambda text: html.escape(re.sub(_MARKS, r"\\\g<0>", text), quote=False), cell)


def _markdown_list_item(note: str) -> str:
    """Return a note as the text of an item in a Markdown list.

    It must not open a list or a block of code of its own. Web addresses stay whole.
    """
    if isinstance(note, Raw):
        return note
    pieces = _ADDRESS.split(text_of(note))
    text = "".join(
        f"<{piece}>" if j % 2 else _escape_markdown(piece) for j, piece in enumerate(pieces)
    )
    return re.sub(r"^(?=[-+])|^\d+(?=[.)])", r"\g<0>\\", text.lstrip())


def as_html(document: Document) -> str:
    """Return a document as an HTML fragment.

    Its classes keep a notebook from reading $...$ as mathematics.
    """
    parts = ['<div class="esl-linear tex2jax_ignore mathjax_ignore">']
    if document.title:
        parts.append(f"<p><strong>{_escape_html(document.title)}</strong></p>")
    parts += map(_html_table, document.grids)
    if document.notes:
        parts += ["<ol>", *(f"<li>{_escape_html(note)}</li>" for note in document.notes), "</ol>"]
    return "\n".join([*parts, "</div>"])


def _escape_html(cell: Cell) -> str:
    """Return a cell's text, escaped so that HTML shows it as it is."""
    return escaping(html.escape, cell)


def _html_table(grid: Grid) -> str:
    """Return one table as an HTML element, with its decimal points lined up."""
    headers, rows = _escape_grid(grid, _escape_html)
    numeric = grid.numeric

    def cell(tag: str, text: str, figures: bool, pad: int) -> str:
        style = f"text-align:{'right' if figures else 'left'};padding:2px 10px"
        if figures and tag == "td":  # where characters are equally wide, padding aligns the points
            style += ";font-family:monospace" + (
                f";padding-right:calc(10px + {pad}ch)" if pad else ""
            )
        return f'<{tag} style="{style}">{text}</{tag}>'

    def line(tag: str, texts: list[str], pads: Sequence[int], style: str = "") -> str:
        return f"<tr{style}>{''.join(cell(tag, *c) for c in zip(texts, numeric, pads))}</tr>"

    pads = list(zip(*grid.pads))
    ruled = {0, len(rows) - grid.footer} if headers else set()
    rule = ' style="border-top:1px solid"'
    return "\n".join(
        [
            '<table style="border-collapse:collapse;margin:0 0 1em 0;white-space:nowrap">',
            *([f"<thead>{line('th', headers, [0] * len(headers))}</thead>"] if headers else []),
            "<tbody>",
            *(line("td", row, pads[i], rule * (i in ruled)) for i, row in enumerate(rows)),
            "</tbody>",
            "</table>",
        ]
    )


def as_csv(document: Document) -> str:
    """Return a document as CSV, with its figures at full precision.

    Short rows are padded, so that any program can read the file.
    """
    lines: list[list[Cell]] = [[document.title]] if document.title else []
    for grid in document.grids:
        stubs: Sequence[Cell] = grid.stubs or [row[0] for row in grid.rows]
        lines += ([[]] if lines else []) + ([list(grid.headers)] if grid.headers else [])
        lines += [[stub, *row[1:]] for stub, row in zip(stubs, grid.rows)]
    lines += [[]] if document.notes else []
    lines += [[note] for note in document.notes]
    width = max(map(len, lines))
    out = io.StringIO()
    rows = ([*map(_csv_field, line), *[""] * (width - len(line))] for line in lines)
    csv.writer(out, lineterminator="\n").writerows(rows)
    return out.getvalue()


def _csv_field(cell: Cell) -> str:
    """Return a cell for CSV: a number in full, or text that a spreadsheet will not run."""
    if isinstance(cell, Figure):
        return cell.exact
    text = text_of(cell)  # a spreadsheet would run these as formulas
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
