"""A document as Markdown, HTML, LaTeX or CSV. In each, the user's text stays text."""

import csv
import html
import io
import re
from collections.abc import Callable, Sequence

from tabulate import tabulate

from esl_linear._report.document import Cell, Document, Grid, text_of
from esl_linear._report.numbers import Figure


def _escaped(grid: Grid, escape: Callable[[Cell], str]) -> tuple[list[str], list[list[str]]]:
    return list(map(escape, grid.headers)), [list(map(escape, row)) for row in grid.rows]


def as_markdown(document: Document) -> str:
    """GitHub's pipe tables."""
    parts = [f"**{_markdown(document.title).strip()}**"]
    for grid in document.grids:
        headers, rows = _escaped(grid, _markdown)
        align = ["right" if figures else "left" for figures in grid.numeric]
        options = {"colalign": align if rows else None, "disable_numparse": True}
        parts.append(tabulate(rows, headers or [""] * len(align), "pipe", **options))
    notes = enumerate(map(_markdown_item, document.notes), 1)
    parts.append("\n".join(f"{i}. {note}" for i, note in notes))
    return "\n\n".join(parts).rstrip() + "\n"


def _markdown(cell: Cell) -> str:
    text = re.sub(r"[\\`*_\[\]|~$#@]", r"\\\g<0>", text_of(cell))
    return html.escape(text, quote=False)


def _markdown_item(note: str) -> str:
    """A note, which must not open a list or a block of code."""
    return re.sub(r"^(?=[-+])|^\d+(?=[.)])", r"\g<0>\\", _markdown(note).lstrip())


def as_html(document: Document) -> str:
    """A fragment. Its classes keep a notebook from reading $...$ as mathematics."""
    parts = ['<div class="esl-linear tex2jax_ignore mathjax_ignore">']
    parts.append(f"<p><strong>{_html(document.title)}</strong></p>")
    parts += map(_html_table, document.grids)
    if document.notes:
        parts += ["<ol>", *(f"<li>{_html(note)}</li>" for note in document.notes), "</ol>"]
    return "\n".join([*parts, "</div>"])


def _html(cell: Cell) -> str:
    return html.escape(text_of(cell))


def _html_table(grid: Grid) -> str:
    headers, rows = _escaped(grid, _html)
    sides = ["right" if figures else "left" for figures in grid.numeric]

    def line(tag: str, cells: list[str], style: str = "") -> str:
        opened = (f'<{tag} style="text-align:{side};padding:2px 10px">' for side in sides)
        return f"<tr{style}>{''.join(f'{o}{c}</{tag}>' for o, c in zip(opened, cells))}</tr>"

    ruled = {0, len(rows) - grid.footer} if headers else set()
    rule = ' style="border-top:1px solid"'
    return "\n".join(
        [
            '<table style="border-collapse:collapse;margin:0 0 1em 0;white-space:nowrap">',
            *([f"<thead>{line('th', headers)}</thead>"] if headers else []),
            "<tbody>",
            *(line("td", row, rule * (i in ruled)) for i, row in enumerate(rows)),
            "</tbody>",
            "</table>",
        ]
    )


# pdfLaTeX stops at these characters, which names and notes often hold.
_SYMBOLS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≠≈∞"
_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega "
    "leq geq neq approx infty"
)
# Brackets and stars get braces, since at the start of a row they would be options of \\.
_LATEX = str.maketrans(
    {
        **{c: "\\" + c for c in "&%$#_{}"},
        **{c: f"{{{c}}}" for c in "[]*"},
        **{c: rf"\ensuremath{{\{name}}}" for c, name in zip(_SYMBOLS, _COMMANDS.split())},
        "−": r"\ensuremath{-}",
        "\\": r"\textbackslash{}",
        "~": r"\ensuremath{\sim}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "'": r"\textquotesingle{}",
    }
)


def as_latex(document: Document) -> str:
    """A fragment that needs no package."""
    parts = [rf"\noindent\textbf{{{_latex(document.title)}}}", *map(_latex_table, document.grids)]
    if document.notes:
        items = [rf"\item {_latex(note)}" for note in document.notes]
        parts.append(
            "\n".join([r"\begin{enumerate}\footnotesize\raggedright", *items, r"\end{enumerate}"])
        )
    return "\n\n".join(parts) + "\n"


def _latex(cell: Cell) -> str:
    if not isinstance(cell, Figure):
        return re.sub(r"-(?=-)", "-{}", text_of(cell).translate(_LATEX))
    digits = cell.text.rstrip("*")
    stars = cell.text[len(digits) :]  # they hang beyond the digits
    text = re.sub(r"e([-+]\d+)", lambda m: rf"{{\times}}10^{{{int(m[1])}}}", digits)
    text = text.replace("NaN", r"\mathrm{NaN}").replace("inf", r"\infty").replace(",", "{,}")
    return f"${text}$" * bool(text) + rf"\rlap{{$^{{{stars}}}$}}" * bool(stars)


def _latex_table(grid: Grid) -> str:
    headers, rows = _escaped(grid, _latex)
    lines = [" & ".join(row) + r" \\" for row in rows]
    if grid.footer:
        lines.insert(-grid.footer, r"\hline")
    if headers:
        lines = [r"\hline", " & ".join(headers) + r" \\", r"\hline", *lines, r"\hline"]
    starred = any(isinstance(c, Figure) and c.text.endswith("*") for row in grid.rows for c in row)
    right = r"r@{\hphantom{$^{***}$}\ }" if starred else "r"
    columns = "".join(right if figures else "l" for figures in grid.numeric)
    opening = [
        r"\begin{center}\small\setlength{\tabcolsep}{4pt}",
        rf"\begin{{tabular}}{{{columns}}}",
    ]
    return "\n".join([*opening, *lines, r"\end{tabular}", r"\end{center}"])


def as_csv(document: Document) -> str:
    """Figures at full precision. Short rows are padded, so that any reader takes the file."""
    lines: list[list[Cell]] = [[document.title]]
    for grid in document.grids:
        stubs: Sequence[Cell] = grid.stubs or [row[0] for row in grid.rows]
        lines += [[], list(grid.headers)] if grid.headers else [[]]
        lines += [[stub, *row[1:]] for stub, row in zip(stubs, grid.rows)]
    lines.append([])
    lines += [[note] for note in document.notes]
    width, out = max(map(len, lines)), io.StringIO()
    rows = ([*map(_csv, line), *[""] * (width - len(line))] for line in lines)
    csv.writer(out, lineterminator="\n").writerows(rows)
    return out.getvalue()


def _csv(cell: Cell) -> str:
    if isinstance(cell, Figure):
        return cell.exact
    text = text_of(cell)  # a spreadsheet would run these as formulas
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
