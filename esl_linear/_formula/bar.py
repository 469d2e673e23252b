"""What follows a bar: factors to absorb, as in ``| firm + year``, and ``| x ~ instrument``."""

import ast
import re
import unicodedata
from collections.abc import Collection

from esl_linear._formula.syntax import Span, as_python, formula_error, outline
from esl_linear._formula.variable import quoted_name, syntax_tree

Combination = tuple[str, ...]  # the columns of one absorbed factor

_WRAPPED = re.compile(r"(?:C|factor) ?\((.*)\)")
_BRACKETED = re.compile(r"(?: ?\+|(?<=~)) ?\[([^\[\]~]+~[^\[\]~]+)\]")  # linearmodels' [x ~ z]
_COLUMNS_ONLY = "After | come columns, joined by + or combined as in firm:year."


def instrumented_part(text: str) -> tuple[int, int] | None:
    """Where the last bar and the ~ after it stand, if the formula ends in ``| x ~ z``."""
    if bracket := _BRACKETED.search(text):
        rest = (text[: bracket.start()] + text[bracket.end() :]).strip(" +")
        rest = re.sub(r"~ ?\+", "~", f"{rest} 1" if rest.endswith("~") else rest)
        call = f"iv({f'{rest} | {bracket[1].strip()}'!r}, data)"
        raise formula_error(text, bracket.span(), f"Instruments go after a bar. Write {call}.")
    top = outline(text)
    bar, tilde = top.rfind("|"), top.rfind("~")
    return (bar, tilde) if top.find("~") < bar < tilde else None


def absorbed_factors(
    text: str, bar: int, end: int, columns: Collection[str]
) -> tuple[tuple[Combination, ...], dict[str, Span]]:
    """The factors after the bar, and where each of their columns stands."""
    top = outline(text)[:end]
    if second := re.compile(r"[|~]").search(top, bar + 1):
        message = "A formula has one ~ and one |. Join the factors to absorb with +."
        raise formula_error(text, second.span(), message)
    factors: dict[frozenset[str], Combination] = {}
    spans: dict[str, Span] = {}
    for term in _pieces(top, (bar + 1, len(top)), "+-"):
        source, before = text[slice(*term)], top[: term[0]].rstrip()
        signed = not source and top[term[1] :].lstrip().startswith("-")
        if signed or (source in ("0", "1") and source not in columns):
            continue  # the factors span the constant, whatever is said of the intercept
        if before.endswith("-"):
            raise formula_error(text, term, "Nothing can be subtracted after |. Leave it out.")
        named = {_column(text, span, columns): span for span in _pieces(top, term, ":^")}
        factors.setdefault(frozenset(named), tuple(named))
        spans = named | spans
    if not factors:
        message = "No column follows the |. Name one to absorb, or remove the bar."
        raise formula_error(text, (bar, end), message)
    return tuple(factors.values()), spans


def _pieces(top: str, span: Span, separators: str) -> list[Span]:
    """The parts of a span between separators, without the spaces around them."""
    start, pieces = span[0], []
    for piece in re.split(f"[{re.escape(separators)}]", top[slice(*span)]):
        first = start + len(piece) - len(piece.lstrip())
        pieces.append((first, first + len(piece.strip())))
        start += len(piece) + 1
    return pieces


def _column(text: str, span: Span, columns: Collection[str]) -> str:
    source = text[slice(*span)]
    wrapped = _WRAPPED.fullmatch(source)
    name = _name(wrapped[1].strip() if wrapped else source)
    if name is None:
        raise formula_error(text, span, _not_a_column(source, columns))
    if name in columns:
        return name
    normal = unicodedata.normalize("NFKC", name)  # as Python reads the names before the bar
    return next((c for c in columns if unicodedata.normalize("NFKC", c) == normal), name)


def _name(source: str) -> str | None:
    """The name that is written plainly, in backticks or in Q(); None for anything else."""
    if source.isidentifier():
        return source
    try:
        tree: ast.expr = syntax_tree(as_python(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return quoted_name(tree)


def _not_a_column(source: str, columns: Collection[str]) -> str:
    if not source:
        return "A column is missing here. Add one, or remove the operator."
    if source in columns:
        return f"This column's name needs quotes. Write `{source}`."
    if slopes := re.fullmatch(r"(\w+) ?\[+([\w ,]+)\]+", source):
        factor, slope = slopes[1], slopes[2].split(",")[0].strip()
        return f"Varying slopes cannot be absorbed. Write {slope}:C({factor}) before the |."
    if crossed := re.fullmatch(r"(\w+) ?[*/] ?(\w+)", source):
        return f"{_COLUMNS_ONLY} {crossed[1]}:{crossed[2]} has a level for each pair."
    if source == ".":
        return f"{_COLUMNS_ONLY} Name each of them."
    if source.startswith("("):
        return f"{_COLUMNS_ONLY} Write them without parentheses, and any condition as a column."
    return f"{_COLUMNS_ONLY} Make this a column of the data first, or move it before the |."
