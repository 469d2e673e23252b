"""The user's text as LaTeX that pdfLaTeX sets, with no package, as that text."""

import re
import unicodedata
from itertools import groupby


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
