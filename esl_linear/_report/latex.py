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


def _pairs(characters: str, commands: str) -> dict[str, str]:
    return dict(zip(characters, commands.split(), strict=True))


_SYMBOLS = {
    **_pairs(
        "αβγδεζηθικλμ", "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu"
    ),
    **_pairs("νξπρστυφχψω", "nu xi pi rho sigma tau upsilon varphi chi psi omega"),
    **_pairs("ϕϵϑϖϱςϰ", "phi epsilon vartheta varpi varrho varsigma kappa"),
    **_pairs("ΓΔΘΛΞΠΣΥΦΨΩ∆", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega Delta"),
    **_pairs("≤≥≠≈≡∼∝∞∂∇", "leq geq neq approx equiv sim propto infty partial nabla"),
    "†": "dagger",
    **_pairs("√∑∏∈⋅∗∘∓ℓ↔⇒", "surd Sigma Pi in cdot ast circ mp ell leftrightarrow Rightarrow"),
}
_MATH = {**{c: "\\" + name for c, name in _SYMBOLS.items()}, "−": "-", "′": "'", "″": "''"}
_LOOKALIKES = _pairs("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "A B E Z H I K M N O P T X o")
# The default encoding, OT1, lacks these. LaTeX itself declares T1, which has them.
_T1 = {
    **_pairs("ÞþÐðĐđŊŋ", "TH th DH dh DJ dj NG ng"),
    **_pairs("«»‹›", "guillemotleft guillemotright guilsinglleft guilsinglright"),
    **_pairs("„‚", "quotedblbase quotesinglbase"),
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
_MATH_ACCENTS = _pairs(_ABOVE, "grave acute hat tilde bar bar breve dot ddot check")
_OGONEK = "\u0328"
_TEXT_ACCENTS = {
    **_pairs(_ABOVE, "` ' ^ ~ = = u . \" v"),
    **_pairs("\u030a\u030b\u0323\u0326\u0327\u0331" + _OGONEK, "r H d textcommabelow c b k"),
}
_LETTER = re.compile(".[\u0300-\u036f]*")  # with its combining accents
_SCRIPTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}
_LATIN_1_END = "ÿ"  # LaTeX knows the accented letters up to here


def escaped(text: str) -> str:
    """Text in which no character is a command."""
    parts = []
    for script, letters in groupby(_LETTER.findall(unicodedata.normalize("NFC", text)), _script):
        if script:
            parts.append(f"{script}{{{escaped(unicodedata.normalize('NFKC', ''.join(letters)))}}}")
        else:
            parts += map(_letter, letters)
    return re.sub(r"-(?=-)", "-{}", "".join(parts))


def _script(letter: str) -> str | None:
    return _SCRIPTS.get(unicodedata.decomposition(letter[0]).partition(" ")[0])


def _letter(letter: str) -> str:
    if len(letter) == 1 and letter <= _LATIN_1_END:
        return _CHARACTERS.get(letter, letter)
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if len(accents) > 1:  # text accents do not stack, so this needs a font that has the letter
        return _CHARACTERS.get(letter[0], letter[0]) + letter[1:]
    if base in _MATH and set(accents) <= _MATH_ACCENTS.keys():
        return rf"\ensuremath{{{_accented(_MATH[base], accents, _MATH_ACCENTS)}}}"
    if (base.isascii() or base in _CHARACTERS) and set(accents) <= _TEXT_ACCENTS.keys():
        text = _accented(_CHARACTERS.get(base, base), accents, _TEXT_ACCENTS)
        return _IN_T1(text) if _OGONEK in accents else text
    return _CHARACTERS.get(letter[0], letter[0]) + letter[1:]


def _accented(base: str, accents: list[str], commands: dict[str, str]) -> str:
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
        heading = _text(document.title if caption is None else caption)
        parts.append("\\begin{table}[htbp]\n" + rf"\caption{{{heading}}}" + _label(label))
    elif document.title:
        parts.append(rf"\noindent\textbf{{{_text(document.title)}}}")
    parts += (_table(grid, booktabs) for grid in document.grids)
    if document.notes:
        items = [rf"\item {_text(note)}" for note in document.notes]
        opening = r"\begin{enumerate}\footnotesize\raggedright\setlength{\itemsep}{0pt}"
        parts.append("\n".join([opening, *items, r"\end{enumerate}"]))
    return "\n\n".join(parts + [r"\end{table}"] * floating) + "\n"


def _label(label: str | None) -> str:
    if label is not None and not _LABEL.fullmatch(label):
        raise EslLinearError(
            f"label={quoted(label)} cannot be a LaTeX key. Use ASCII letters, digits and "
            "': . _ / + -', as in 'tab:wages'."
        )
    return "" if label is None else rf"\label{{{label}}}"


def _text(cell: Cell) -> str:
    return escaping(escaped, cell)


def _math(figure: str) -> str:
    text = re.sub(r"e([-+]\d+)", lambda m: rf"{{\times}}10^{{{int(m[1])}}}", figure)
    text = text.replace("NaN", r"\mathrm{NaN}").replace("inf", r"\infty").replace("<", "{<}")
    text = text.replace("or", r"\mathrm{or}")
    return "$" + text.replace(",", "{,}").replace(" ", r"\ ") + "$"


def _shape(cell: Cell) -> str:
    """What follows the units digit and does not hang, with each digit made alike."""
    tail = (tail_of(cell) or "").rstrip(HANGING)
    return re.sub(r"e[-+]0|\d", lambda m: m[0] if len(m[0]) > 1 else "1", tail)


def _cell(cell: Cell, widest: str) -> str:
    """A cell with room after its point for ``widest``. Stars and ")" hang beyond the digits."""
    if not isinstance(cell, Figure) or not re.search(r"\d|NaN|inf", cell.text):
        return _text(cell)
    digits = cell.text.rstrip(HANGING)
    hanging = re.sub(f"[*{DAGGER}]+", r"^{\g<0>}", cell.text[len(digits) :])
    hanging = hanging.replace(DAGGER, r"\dagger")
    text, shape = _math(digits) + (rf"\rlap{{${hanging}$}}" if hanging else ""), _shape(cell)
    if tail_of(cell) is None or not widest or shape == widest:
        return text
    if widest.startswith(shape) and "e" not in shape:
        return rf"{text}\hphantom{{{_math(widest[len(shape) :])}}}"
    whole = cell.text.removesuffix(tail_of(cell) or "")
    return rf"\rlap{{{text}}}\hphantom{{{_math(whole + widest)}}}"


def _width(text: str) -> float:
    """About how many digits wide this is."""
    narrow = sum(map(text.count, ".,:()[] iljtfr"))
    wide = sum(c.isupper() or c in "mw" for c in text)
    powers = re.findall(r"\de([-+]0?)\d", text)
    return len(text) - 0.35 * narrow + 0.5 * wide + sum(_POWERS[start] for start in powers)


def _widest(cells: Sequence[Cell]) -> str:
    return max(map(_shape, cells), key=lambda shape: _width("0" + shape), default="")


def _column_width(header: str, cells: Sequence[Cell], widest: str) -> float:
    widths = [_width(header)]
    for cell in cells:
        text, tail = text_of(cell), tail_of(cell)
        if tail is not None and widest:
            text = text.removesuffix(tail) + widest
        widths.append(_width(text) + 0.55 * (tail is not None and "-" in text[:2]))
    return max(widths)


def _layout(widths: list[float], breakable: bool) -> tuple[str, float | None]:
    """The size of type, and the share of the line for the names if they must be broken."""
    for size, line in _LINE.items():
        room = line - sum(widths[1:]) - _GAP * len(widths)
        if widths[0] <= room:
            return size, None
        if breakable and size != r"\small" and room >= _LEAST_NAME:
            return size, (room - 1) / line  # the widths are only estimates
    return size, _LEAST_NAME / line if breakable and widths[0] > _LEAST_NAME else None


def _breakable(name: str) -> str:
    """A name that may break after a colon or, if it must, before a level or after an underscore."""
    pieces = name.replace(":", r":\allowbreak{}").replace("{[}", r"\penalty5000{[}")
    pieces = pieces.replace(r"\_", r"\_\penalty9000{}")
    return r"\raggedright\hangindent=1em " + pieces if name else ""


def _table(grid: Grid, booktabs: bool) -> str:
    numeric = grid.numeric
    columns = list(zip(*grid.rows)) or [() for _ in numeric]
    widest = [_widest(cells) if grid.headers else "" for cells in columns]
    starred = [any(isinstance(c, Figure) and "*" in c.text for c in cells) for cells in columns]
    widths = list(map(_column_width, grid.headers or [""] * len(columns), columns, widest))
    widths = [width + _STARS * stars for width, stars in zip(widths, starred)]
    if not grid.headers:
        widths[2::2] = [width + _GAP for width in widths[2::2]]
    size, share = _layout(widths, bool(grid.headers) and not numeric[0])
    rows = [list(map(_cell, row, widest)) for row in grid.rows]
    kinds = [
        r"r@{\hphantom{$^{***}$}\ }" if stars else "r" if figures else "l"
        for figures, stars in zip(numeric, starred)
    ]
    if not grid.headers:  # a wider gap between the lists of facts
        kinds[2::2] = [r"@{\qquad}l"] * len(kinds[2::2])
    if share:
        kinds[0] = rf"p{{{share:.2f}\linewidth}}"
        rows = [[_breakable(name), *rest] for name, *rest in rows]
    margin = 2.5 if size == r"\scriptsize" else 4  # at the smallest size, only the gaps can give
    opening = [
        rf"\begin{{center}}{size}\setlength{{\tabcolsep}}{{{margin}pt}}",
        rf"\begin{{tabular}}{{{''.join(kinds)}}}",
    ]
    lines = _ruled(grid, [" & ".join(row) + r" \\" for row in rows], booktabs)
    return "\n".join([*opening, *lines, r"\end{tabular}", r"\end{center}"])


def _ruled(grid: Grid, lines: list[str], booktabs: bool) -> list[str]:
    top, middle, bottom = (
        (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else [r"\hline"] * 3
    )
    if grid.footer:
        lines.insert(-grid.footer, middle)
    if not grid.headers:
        return lines
    return [top, " & ".join(map(_text, grid.headers)) + r" \\", middle, *lines, bottom]
