"""A document as Markdown, HTML or CSV. In each, the user's text stays text."""

import csv
import html
import io
import re
from collections.abc import Callable, Sequence

from tabulate import tabulate

from esl_linear._report.document import Cell, Document, Grid, Raw, escaping, text_of
from esl_linear._report.numbers import Figure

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
