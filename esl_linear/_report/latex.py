"""A document as a LaTeX fragment that needs no package, and fits the width of an article."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby

from esl_linear._checks import quoted
from esl_linear._report.document import (
    DAGGER,
    HANGING,
    Cell,
    Document,
    Grid,
    escaping,
    tail_of,
    text_of,
)
from esl_linear._report.numbers import Figure
from esl_linear.errors import EslLinearError

# The user's text as LaTeX that pdfLaTeX sets, with no package, as that text.


def _command_table(characters: str, commands: str) -> dict[str, str]:
    """Return a dict from each character to the LaTeX name in the same place in ``commands``."""
    return dict(zip(characters, commands.split(), strict=True))


_SYMBOLS = {
    **_command_table(
        "αβγδεζηθικλμ", "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu"
    ),
    **_command_table("νξπρστυφχψω", "nu xi pi rho sigma tau upsilon varphi chi psi omega"),
    **_command_table("ϕϵϑϖϱςϰ", "phi epsilon vartheta varpi varrho varsigma kappa"),
    **_command_table(
        "ΓΔΘΛΞΠΣΥΦΨΩ∆", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega Delta"
    ),
    **_command_table("≤≥≠≈≡∼∝∞∂∇", "leq geq neq approx equiv sim propto infty partial nabla"),
    "†": "dagger",
    **_command_table(
        "√∑∏∈⋅∗∘∓ℓ↔⇒", "surd Sigma Pi in cdot ast circ mp ell leftrightarrow Rightarrow"
    ),
}
_MATH = {**{c: "\\" + name for c, name in _SYMBOLS.items()}, "−": "-", "′": "'", "″": "''"}
_LOOKALIKES = _command_table("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "A B E Z H I K M N O P T X o")
# The default encoding, OT1, lacks these. LaTeX itself declares T1, which has them.
_T1 = {
    **_command_table("ÞþÐðĐđŊŋ", "TH th DH dh DJ dj NG ng"),
    **_command_table("«»‹›", "guillemotleft guillemotright guilsinglleft guilsinglright"),
    **_command_table("„‚", "quotedblbase quotesinglbase"),
}
_IN_T1 = r"{{\fontencoding{{T1}}\selectfont{}}}".format
# Brackets and stars get braces, since at the start of a row they would be options of \\.
_CHARACTERS = {
    **{c: "\\" + c for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},
    **{c: rf"\ensuremath{{{command}}}" for c, command in _MATH.items()},
    **{c: _IN_T1("\\" + name) for c, name in _T1.items()},
    **_LOOKALIKES,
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
_ABOVE = "\u0300\u0301\u0302\u0303\u0304\u0305\u0306\u0307\u0308\u030c"
_MATH_ACCENTS = _command_table(_ABOVE, "grave acute hat tilde bar bar breve dot ddot check")
_OGONEK = "\u0328"
_TEXT_ACCENTS = {
    **_command_table(_ABOVE, "` ' ^ ~ = = u . \" v"),
    **_command_table(
        "\u030a\u030b\u0323\u0326\u0327\u0331" + _OGONEK, "r H d textcommabelow c b k"
    ),
}
_LETTER = re.compile(".[\u0300-\u036f]*")  # with its combining accents
_SCRIPTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}
_LATIN_1_END = "ÿ"  # LaTeX knows the accented letters up to here


def escaped(text: str) -> str:
    """Text in which no character is a command."""
    parts = []
    for script, letters in groupby(
        _LETTER.findall(unicodedata.normalize("NFC", text)), _script_command
    ):
        if script:
            parts.append(f"{script}{{{escaped(unicodedata.normalize('NFKC', ''.join(letters)))}}}")
        else:
            parts += map(_letter_in_latex, letters)
    return re.sub(r"-(?=-)", "-{}", "".join(parts))


def _script_command(letter: str) -> str | None:
    """Return the command for a subscript or superscript character, such as ², or else None."""
    return _SCRIPTS.get(unicodedata.decomposition(letter[0]).partition(" ")[0])


def _letter_in_latex(letter: str) -> str:
    """Return LaTeX that typesets one character, with any accents that follow it."""
    if len(letter) == 1 and letter <= _LATIN_1_END:
        return _CHARACTERS.get(letter, letter)
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if len(accents) > 1:  # text accents do not stack, so this needs a font that has the letter
        return _CHARACTERS.get(letter[0], letter[0]) + letter[1:]
    if base in _MATH and set(accents) <= _MATH_ACCENTS.keys():
        return rf"\ensuremath{{{_add_accents(_MATH[base], accents, _MATH_ACCENTS)}}}"
    if (base.isascii() or base in _CHARACTERS) and set(accents) <= _TEXT_ACCENTS.keys():
        text = _add_accents(_CHARACTERS.get(base, base), accents, _TEXT_ACCENTS)
        return _IN_T1(text) if _OGONEK in accents else text
    return _CHARACTERS.get(letter[0], letter[0]) + letter[1:]


def _add_accents(base: str, accents: list[str], commands: dict[str, str]) -> str:
    """Return the LaTeX for a letter, wrapped in the command of each accent."""
    for accent in accents:
        base = rf"\{commands[accent]}{{{base}}}"
    return base


# Widths are in digits. These many fill the 345 pt line of an article, at each size.
_LINE = {r"\small": 74, r"\footnotesize": 81, r"\scriptsize": 86}
_GAP = 1.9  # between columns
_STARS = 2.5
_POWERS = {"+0": 0.4, "+": 1.2, "-0": 1.7, "-": 2.5}  # what ×10ⁿ adds, by how n starts
_LEAST_NAME = 16  # names that are broken into narrower lines are hard to read
_LABEL = re.compile(r"[A-Za-z0-9:._/+ -]+")  # a key cannot be escaped


def as_latex(
    document: Document, booktabs: bool = False, caption: str | None = None, label: str | None = None
) -> str:
    """The title, tables and notes. With a caption or a label, they are a float."""
    floating = caption is not None or label is not None
    parts = []
    if floating:
        heading = _escape_cell(document.title if caption is None else caption)
        parts.append("\\begin{table}[htbp]\n" + rf"\caption{{{heading}}}" + _label_command(label))
    elif document.title:
        parts.append(rf"\noindent\textbf{{{_escape_cell(document.title)}}}")
    parts += (_tabular(grid, booktabs) for grid in document.grids)
    if document.notes:
        items = [rf"\item {_escape_cell(note)}" for note in document.notes]
        opening = r"\begin{enumerate}\footnotesize\raggedright\setlength{\itemsep}{0pt}"
        parts.append("\n".join([opening, *items, r"\end{enumerate}"]))
    return "\n\n".join(parts + [r"\end{table}"] * floating) + "\n"


def _label_command(label: str | None) -> str:
    """Return the LaTeX command that gives a table its key, or "" if it has none."""
    if label is not None and not _LABEL.fullmatch(label):
        raise EslLinearError(
            f"label={quoted(label)} cannot be a LaTeX key. Use ASCII letters, digits and "
            "': . _ / + -', as in 'tab:wages'."
        )
    return "" if label is None else rf"\label{{{label}}}"


def _escape_cell(cell: Cell) -> str:
    """Return a cell's text with LaTeX's special characters escaped."""
    return escaping(escaped, cell)


def _number_as_math(figure: str) -> str:
    """Return a printed number in math mode, with its exponent as a power of ten."""
    text = re.sub(r"e([-+]\d+)", lambda m: rf"{{\times}}10^{{{int(m[1])}}}", figure)
    text = text.replace("NaN", r"\mathrm{NaN}").replace("inf", r"\infty").replace("<", "{<}")
    text = text.replace("or", r"\mathrm{or}")
    return "$" + text.replace(",", "{,}").replace(" ", r"\ ") + "$"


def _decimals_pattern(cell: Cell) -> str:
    """Return the part of a number after its units digit, with each digit as 1: ".11" for 3.25.

    Numbers with one pattern are equally wide after the decimal point.
    """
    tail = (tail_of(cell) or "").rstrip(HANGING)
    return re.sub(r"e[-+]0|\d", lambda m: m[0] if len(m[0]) > 1 else "1", tail)


def _aligned_cell(cell: Cell, widest: str) -> str:
    """Return a cell as LaTeX, padded so that its decimal point lines up with its column.

    ``widest`` is the widest pattern of decimals there. Stars and ")" hang beyond the digits.
    """
    if not isinstance(cell, Figure) or not re.search(r"\d|NaN|inf", cell.text):
        return _escape_cell(cell)
    digits = cell.text.rstrip(HANGING)
    hanging = re.sub(f"[*{DAGGER}]+", r"^{\g<0>}", cell.text[len(digits) :])
    hanging = hanging.replace(DAGGER, r"\dagger")
    text = _number_as_math(digits) + (rf"\rlap{{${hanging}$}}" if hanging else "")
    shape = _decimals_pattern(cell)
    if tail_of(cell) is None or not widest or shape == widest:
        return text
    if widest.startswith(shape) and "e" not in shape:
        return rf"{text}\hphantom{{{_number_as_math(widest[len(shape) :])}}}"
    whole = cell.text.removesuffix(tail_of(cell) or "")
    return rf"\rlap{{{text}}}\hphantom{{{_number_as_math(whole + widest)}}}"


def _estimated_width(text: str) -> float:
    """Return roughly how wide some text is when typeset, in the widths of a digit."""
    narrow = sum(map(text.count, ".,:()[] iljtfr"))
    wide = sum(c.isupper() or c in "mw" for c in text)
    powers = re.findall(r"\de([-+]0?)\d", text)
    return len(text) - 0.35 * narrow + 0.5 * wide + sum(_POWERS[start] for start in powers)


def _widest_decimals(cells: Sequence[Cell]) -> str:
    """Return the widest pattern of decimals among the cells of a column."""
    return max(
        map(_decimals_pattern, cells), key=lambda shape: _estimated_width("0" + shape), default=""
    )


def _column_width(header: str, cells: Sequence[Cell], widest: str) -> float:
    """Return roughly how wide a column is, in digits, once its decimal points line up."""
    widths = [_estimated_width(header)]
    for cell in cells:
        text = text_of(cell)
        tail = tail_of(cell)
        if tail is not None and widest:
            text = text.removesuffix(tail) + widest
        widths.append(_estimated_width(text) + 0.55 * (tail is not None and "-" in text[:2]))
    return max(widths)


def _choose_font_size(widths: list[float], breakable: bool) -> tuple[str, float | None]:
    """Return the largest font size at which columns of these widths fit on the line.

    The second value is the share of the line for the row names, or None if they need no breaks.
    """
    for size, line in _LINE.items():
        room = line - sum(widths[1:]) - _GAP * len(widths)
        if widths[0] <= room:
            return size, None
        if breakable and size != r"\small" and room >= _LEAST_NAME:
            return size, (room - 1) / line  # the widths are only estimates
    return size, _LEAST_NAME / line if breakable and widths[0] > _LEAST_NAME else None


def _allow_line_breaks(name: str) -> str:
    """Return a row's name with line breaks allowed after colons, and before levels if need be."""
    pieces = name.replace(":", r":\allowbreak{}").replace("{[}", r"\penalty5000{[}")
    pieces = pieces.replace(r"\_", r"\_\penalty9000{}")
    return r"\raggedright\hangindent=1em " + pieces if name else ""


def _tabular(grid: Grid, booktabs: bool) -> str:
    """Return one table as a centred LaTeX tabular."""
    numeric = grid.numeric
    columns = list(zip(*grid.rows)) or [() for _ in numeric]
    widest = [_widest_decimals(cells) if grid.headers else "" for cells in columns]
    starred = [any(isinstance(c, Figure) and "*" in c.text for c in cells) for cells in columns]
    widths = list(map(_column_width, grid.headers or [""] * len(columns), columns, widest))
    widths = [width + _STARS * stars for width, stars in zip(widths, starred)]
    if not grid.headers:
        widths[2::2] = [width + _GAP for width in widths[2::2]]
    size, share = _choose_font_size(widths, bool(grid.headers) and not numeric[0])
    rows = [list(map(_aligned_cell, row, widest)) for row in grid.rows]
    kinds = [
        r"r@{\hphantom{$^{***}$}\ }" if stars else "r" if figures else "l"
        for figures, stars in zip(numeric, starred)
    ]
    if not grid.headers:  # a wider gap between the lists of facts
        kinds[2::2] = [r"@{\qquad}l"] * len(kinds[2::2])
    if share:
        kinds[0] = rf"p{{{share:.2f}\linewidth}}"
        rows = [[_allow_line_breaks(name), *rest] for name, *rest in rows]
    margin = 2.5 if size == r"\scriptsize" else 4  # at the smallest size, only the gaps can give
    opening = [
        rf"\begin{{center}}{size}\setlength{{\tabcolsep}}{{{margin}pt}}",
        rf"\begin{{tabular}}{{{''.join(kinds)}}}",
    ]
    lines = _add_rules(grid, [" & ".join(row) + r" \\" for row in rows], booktabs)
    return "\n".join([*opening, *lines, r"\end{tabular}", r"\end{center}"])


def _add_rules(grid: Grid, lines: list[str], booktabs: bool) -> list[str]:
    """Return a table's lines with its header and its horizontal rules."""
    top, middle, bottom = (
        (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else [r"\hline"] * 3
    )
    if grid.footer:
        lines.insert(-grid.footer, middle)
    if not grid.headers:
        return lines
    return [top, " & ".join(map(_escape_cell, grid.headers)) + r" \\", middle, *lines, bottom]
