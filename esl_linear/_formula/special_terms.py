"""The parts of a formula that are not ordinary terms: fixed effects, instruments and
``Error(...)``.
"""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Collection

from patsy.infix_parser import ParseNode

from esl_linear._formula.syntax import (
    Span,
    Variable,
    as_python,
    formula_error,
    outline,
    quoted_name,
    syntax_tree,
)

# What follows | in a formula: fixed effects, as in ``| firm + year``, and ``| x ~ z``.

Combination = tuple[str, ...]  # the columns of one absorbed factor

_WRAPPED = re.compile(r"(?:C|factor) ?\((.*)\)")
_BRACKETED = re.compile(r"(?: ?\+|(?<=~)) ?\[([^\[\]~]+~[^\[\]~]+)\]")  # linearmodels' [x ~ z]
_COLUMNS_ONLY = "Fixed effects after | must be columns, joined by + or combined as in firm:year."


def instrumented_part(text: str) -> tuple[int, int] | None:
    """Return the positions of the last | and the ~ after it, if the formula ends ``| x ~ z``."""
    if bracket := _BRACKETED.search(text):
        rest = (text[: bracket.start()] + text[bracket.end() :]).strip(" +")
        rest = re.sub(r"~ ?\+", "~", f"{rest} 1" if rest.endswith("~") else rest)
        call = f"iv({f'{rest} | {bracket[1].strip()}'!r}, data)"
        raise formula_error(
            text, bracket.span(), f"Instruments go after a vertical bar. Write {call}."
        )
    top = outline(text)
    bar = top.rfind("|")
    tilde = top.rfind("~")
    return (bar, tilde) if top.find("~") < bar < tilde else None


def absorbed_factors(
    text: str, bar: int, end: int, columns: Collection[str]
) -> tuple[tuple[Combination, ...], dict[str, Span]]:
    """Return the columns of each fixed effect in ``text[bar:end]``, and each column's span."""
    top = outline(text)[:end]
    if second := re.compile(r"[|~]").search(top, bar + 1):
        message = "A formula has one ~ and one |. Join several fixed effects with +."
        raise formula_error(text, second.span(), message)
    factors: dict[frozenset[str], Combination] = {}
    spans: dict[str, Span] = {}
    for term in _split_span(top, (bar + 1, len(top)), "+-"):
        source = text[slice(*term)]
        before = top[: term[0]].rstrip()
        signed = not source and top[term[1] :].lstrip().startswith("-")
        if signed or (source in ("0", "1") and source not in columns):
            continue  # the factors span the constant, whatever is said of the intercept
        if before.endswith("-"):
            raise formula_error(text, term, "Nothing can be subtracted after |. Leave it out.")
        named = {
            _absorbed_column(text, span, columns): span for span in _split_span(top, term, ":^")
        }
        factors.setdefault(frozenset(named), tuple(named))
        spans = named | spans
    if not factors:
        message = "No column follows the |. Name a fixed effect there, or remove the |."
        raise formula_error(text, (bar, end), message)
    return tuple(factors.values()), spans


def _split_span(top: str, span: Span, separators: str) -> list[Span]:
    """Return the spans of the parts of ``top[span]`` between separators, without outer spaces."""
    start = span[0]
    pieces = []
    for piece in re.split(f"[{re.escape(separators)}]", top[slice(*span)]):
        first = start + len(piece) - len(piece.lstrip())
        pieces.append((first, first + len(piece.strip())))
        start += len(piece) + 1
    return pieces


def _absorbed_column(text: str, span: Span, columns: Collection[str]) -> str:
    """Return the name of the column that ``text[span]`` stands for, as ``g`` or ``C(g)``."""
    source = text[slice(*span)]
    wrapped = _WRAPPED.fullmatch(source)
    name = _column_name_in(wrapped[1].strip() if wrapped else source)
    if name is None:
        raise formula_error(text, span, _explain_not_a_column(source, columns))
    if name in columns:
        return name
    normal = unicodedata.normalize("NFKC", name)  # as Python reads the names before the bar
    return next((c for c in columns if unicodedata.normalize("NFKC", c) == normal), name)


def _column_name_in(source: str) -> str | None:
    """Return the name that is written plainly, in backticks or in Q(), or else None."""
    if source.isidentifier():
        return source
    try:
        tree: ast.expr = syntax_tree(as_python(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return quoted_name(tree)


def _explain_not_a_column(source: str, columns: Collection[str]) -> str:
    """Return the message, with its remedy, for text after the | that is not a column."""
    if not source:
        return "A column is missing here. Add one, or remove the operator."
    if source in columns:
        return f"This column's name needs quotes. Write `{source}`."
    if slopes := re.fullmatch(r"(\w+) ?\[+([\w ,]+)\]+", source):
        factor = slopes[1]
        slope = slopes[2].split(",")[0].strip()
        return f"Varying slopes cannot be absorbed. Write {slope}:C({factor}) before the |."
    if crossed := re.fullmatch(r"(\w+) ?[*/] ?(\w+)", source):
        return f"{_COLUMNS_ONLY} {crossed[1]}:{crossed[2]} has a level for each pair."
    if source == ".":
        return f"{_COLUMNS_ONLY} Name each of them."
    if source.startswith("("):
        return f"{_COLUMNS_ONLY} Write them without parentheses, and any condition as a column."
    return f"{_COLUMNS_ONLY} Make this a column of the data first, or move it before the |."


# The term ``Error(...)``, which names the groups of rows that share a random error.

_ERROR = re.compile(r"Error\s*\(.*\)", re.DOTALL)


def error_term(text: str, node: ParseNode) -> ParseNode | None:
    """The last ``Error(...)`` that is added to the right side of a formula, or None."""
    while True:
        last = node.args[1] if len(node.args) == 2 and node.type == "+" else node
        source = text[last.origin.start : last.origin.end] if last.type == "PYTHON_EXPR" else ""
        if _ERROR.fullmatch(source):
            return last
        if len(node.args) < 2 or node.type not in ("+", "-"):
            return None
        node = node.args[0]


def grouping_name(variable: Variable) -> str | None:
    """Return the column ``g`` of a variable ``g`` or ``C(g)``, or None for anything else."""
    if variable.column is not None:
        return variable.column
    tree = variable.tree
    match tree:
        case ast.Call(func=ast.Name(id="C" | "factor"), args=[data, *_]):
            tree = data
    return quoted_name(tree) or getattr(tree, "id", None)
