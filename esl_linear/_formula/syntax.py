"""The text of a formula: quoting, limits, patsy's parse tree, its variables, and errors with a
caret.
"""

from __future__ import annotations

import ast
import keyword
import re
import textwrap
import tokenize
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

from patsy import PatsyError
from patsy.infix_parser import ParseNode
from patsy.parse_formula import parse_formula

from esl_linear._checks import display_width, quietly
from esl_linear.errors import EslLinearError

# The text of a formula: quoting, limits, patsy's parse tree, and errors with a caret.

MAX_TERMS = 100_000
MAX_DEPTH = 100

Span = tuple[int, int]

_QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_STRING = re.compile(rf"(?:\b(?i:fr?|rf))?(?:{_QUOTED.pattern})")  # with the prefix of an f-string
_NAME_OR_QUOTED = re.compile(rf"{_QUOTED.pattern}|(?<![\w.])(\w+)(?!\w|\s*\()")
_STAND_IN = re.compile('"§*"')
_RANDOM_EFFECT = re.compile(r"[~+] ?(\( ?[01] ?(\+[^()|<>=]+)?\|\|?([^()|<>=]+)\))")  # of lme4
_SHOWN_CHARACTERS = 76

# What R writes, and what to write here.
_FROM_R = {
    r"\bas\.factor\(|\bordered\(": "C(g)",
    r"\bas\.(numeric|integer)\(": "x.astype(float), or np.trunc(x) for whole numbers",
    r"\bis\.na\(": "x.isna()",
    r"\brelevel\(": 'C(g, Treatment("b"))',
    r"\bifelse\(": "np.where(condition, a, b)",
    r"\boffset\(": "the offset into the response: I(y - x) ~ z",
    r"\bcbind\(": "one model for each response",
    r"\bi\(": "C(year):x for i(year, x), and C(year, Treatment(2013)) for a reference level",
    r"\bc\(": "C(g) for a factor, or [1, 2] for a list",
    r"\b(TRUE|FALSE)\b": "True or False",
    "%in%": "g / x for nesting, or g.isin([...])",
    r"\w\$\w": "the column's name alone",
    r"\.\s*\^": ".**2",
}


def formula_error(text: str, span: Span, message: str) -> EslLinearError:
    """An error that shows the formula with a caret under ``span``."""
    start, end = span
    left = max(0, min(start - _SHOWN_CHARACTERS // 3, len(text) - _SHOWN_CHARACTERS))
    right = left + _SHOWN_CHARACTERS
    lead = "..." if left else ""
    trail = "..." if right < len(text) else ""
    indent = " " * display_width(lead + text[left:start])
    caret = "^" * max(1, display_width(text[start : min(end, right)]))
    return EslLinearError(f"{message}\n    {lead}{text[left:right]}{trail}\n    {indent}{caret}")


def in_place_of_r(source: str) -> str | None:
    """Return what to write instead, if this part of a formula is spelt as in R, or else None."""
    bare = _QUOTED.sub("", source)
    found = (ours for theirs, ours in _FROM_R.items() if re.search(theirs, bare))
    return next((f"That is R's spelling. Write {ours}." for ours in found), None)


def is_plain_name(name: str) -> bool:
    """Whether a formula can use this name without quotes."""
    return name.isidentifier() and not keyword.iskeyword(name)


def spelling(column: str) -> str:
    """How to write a column's name in a formula."""
    if is_plain_name(column):
        return column
    return f"`{column}`" if "`" not in column and column.isprintable() else f"Q({column!r})"


def as_python(source: str, columns: Collection[str] = ()) -> str:
    """An expression with ``Q(...)`` for backticks, and for columns that Python would respell."""

    def quote(match: re.Match[str]) -> str:
        """Return the matched name or quoted text as Python should read it."""
        name = match[1]
        if name and name in columns and not unicodedata.is_normalized("NFKC", name):
            return f"Q({name!r})"
        return f"Q({match[0][1:-1]!r})" if match[0][0] == "`" else match[0]

    return _NAME_OR_QUOTED.sub(quote, source)


def tidy(text: object) -> str:
    """The formula on one line, with plain spaces outside quotes."""
    if not isinstance(text, str):
        raise EslLinearError(
            f"The formula must be a string such as 'y ~ x', not a {type(text).__name__}. "
            "For arrays, use OLS(y, X)."
        )
    pattern = _QUOTED.pattern + r"|(\s+)"
    return re.sub(pattern, lambda m: " " if m[1] else m[0], text).strip()


def display_name(text: str, node: ParseNode) -> str:
    """An expression spaced as patsy spaces it, with its backticks and f-strings restored."""
    source = text[node.origin.start : node.origin.end]
    if "§" not in node.token.extra and "`" not in source:
        return node.token.extra
    names = (match for match in _STRING.findall(source) if match[0] not in "'\"")
    return _STAND_IN.sub(lambda match: next(names, match[0]), node.token.extra)


def outline(text: str) -> str:
    """The formula with whatever is in quotes or brackets blanked out, at the same length."""
    depth = 0
    letters = []
    for letter in _QUOTED.sub(lambda match: "\0" * len(match[0]), text):
        depth += letter in "([{"
        letters.append("\0" if depth else letter)
        depth -= letter in ")]}"
    return "".join(letters)


def parse_tree(
    text: str, columns: Collection[str], end: int | None = None, start: int = 0
) -> ParseNode:
    """patsy's parse tree of the formula up to ``end``. Its positions are those in ``text``.

    With a ``start``, only that part is parsed, as the right side of a formula.
    """
    bare = _QUOTED.sub(lambda match: "\0" * len(match[0]), text)
    refuse_unquoted(text, filterfalse(str.isidentifier, columns))
    _check_characters(text, bare)
    _check_brackets(text, bare)
    _check_tilde(text, bare)
    _refuse_random_effects(text, bare)
    # A string of the same length stands in for a name in backticks, which patsy cannot read,
    # and for an f-string, which it would take apart on Python 3.12 and later.
    masked = _STRING.sub(lambda m: m[0] if m[0][0] in "'\"" else f'"{"§" * (len(m[0]) - 2)}"', text)
    try:
        return _patsy_tree("y~".ljust(start)[:start] + masked[start:end])
    except PatsyError as error:
        span = (error.origin.start, error.origin.end) if error.origin else (0, len(text))
        message = _explain_parse_error(text[: span[0]], text[slice(*span)])
        nearby = text[max(0, span[0] - 1) : span[1] + 1]
        raise formula_error(text, span, in_place_of_r(nearby) or message) from None
    except (SyntaxError, tokenize.TokenError, AssertionError, UnicodeError):
        message = "This is not a valid formula. Write it like y ~ x + np.log(z)."
        raise formula_error(text, (0, len(text)), message) from None


@lru_cache(maxsize=64)
def _patsy_tree(text: str) -> ParseNode:
    """Return patsy's parse tree. It is cached for every fit of the formula: do not change it."""
    return _restore_inf_and_nan(parse_formula(text))


def _restore_inf_and_nan(tree: ParseNode) -> ParseNode:
    """Return the tree with ``inf`` and ``nan`` marked as names, which patsy took for numbers."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        waiting += node.args
        if node.type == "NUMBER" and node.token.extra.isidentifier():
            node.type = "PYTHON_EXPR"
    return tree


def _explain_parse_error(before: str, token: str) -> str:
    """Return the message for a formula that patsy could not read past ``token``."""
    if token.startswith("^"):
        return "Write ** in place of ^: (a + b)**2 for interactions, I((a + b)**2) for a square."
    if token in ("~", "+", "-", "*", "**", "/", ":", ")"):
        return "A term is missing here. Add one, or remove the operator."
    if before.rstrip().endswith(")") and token.strip(" $?!"):
        return "An operator is missing here. Join terms with +, or put arithmetic inside I(...)."
    return "This cannot be read. Put a name with unusual characters in backticks: `price ($)`."


def refuse_unquoted(text: str, names: Iterable[str]) -> None:
    """Refuse a column name such as ``x-z`` that the formula would read as something else."""
    bare = _QUOTED.sub("\0", text)
    found = [n for n in names if n in text and n == n.strip() and any(map(str.isalpha, n))]
    found = [n for n in found if n in (text if _QUOTED.search(n) else bare)]
    for name in sorted(found, key=len, reverse=True):
        pattern = rf"(?<![\w.`'\"])({re.escape(name)})(?![\w.(])|{_QUOTED.pattern}"
        for match in re.finditer(pattern, text):
            if match[1]:
                raise formula_error(
                    text,
                    match.span(),
                    f"The data have a column {name!r}, whose name needs quotes in a formula. "
                    f"Write {spelling(name)} or Q({name!r}).",
                )


def _check_characters(text: str, bare: str) -> None:
    """Raise an error for an unclosed quote, a typographic character, a comment or too many +.

    ``bare`` is the formula with its quoted parts blanked out.
    """
    if match := re.search("[`'\"]", bare):
        raise formula_error(text, match.span(), f"This {match[0]} is never closed. Add its pair.")
    if match := re.search("[‘’“”−–—～＋（）]", bare):
        message = f"{match[0]} is a typographic character. Retype it as plain ASCII."
        raise formula_error(text, match.span(), message)
    if "#" in bare:
        message = "A formula cannot hold a comment. Remove it, or put the name in backticks."
        raise formula_error(text, (bare.index("#"), len(text)), message)
    if bare.count("+") > MAX_TERMS:
        raise too_many_terms(text, (0, len(text)))


def _check_brackets(text: str, bare: str) -> None:
    """Raise an error if the brackets of ``bare``, the unquoted formula, do not pair up."""
    opened: list[re.Match[str]] = []
    for match in re.finditer(r"[()\[\]{}]", bare):
        if match[0] in "([{":
            opened.append(match)
        elif not opened or opened.pop()[0] + match[0] not in ("()", "[]", "{}"):
            message = f"This {match[0]} closes nothing. Remove it, or add its pair."
            raise formula_error(text, match.span(), message)
        if len(opened) > MAX_DEPTH:
            raise too_deep(text, match.span())
    if opened:
        message = f"This {opened[-1][0]} is never closed. Add its pair."
        raise formula_error(text, opened[-1].span(), message)


def _check_tilde(text: str, bare: str) -> None:
    """Raise an error unless ``bare``, the unquoted formula, has a response and then a ~."""
    if "~" in bare and not bare.startswith("~"):
        return
    if re.match(r"[^=(]+=[^=]", bare):
        meant = re.sub(r"\s*=\s*", " ~ ", text, count=1)
    else:
        meant = f"y ~ {text.lstrip('~ ')}" if text.startswith("~") else "y ~ x + z"
    message = f"A formula needs a response, then ~, then terms: {textwrap.shorten(meant, 70)}"
    raise formula_error(text, (0, len(text)), message)


def _refuse_random_effects(text: str, bare: str) -> None:
    """Raise an error if ``bare``, the unquoted formula, has terms like lme4's ``(1 | id)``."""
    found = list(_RANDOM_EFFECT.finditer(bare))
    if not found:
        return
    units = " + ".join(dict.fromkeys(text[slice(*match.span(3))].strip() for match in found))
    message = (
        f"That is lme4's spelling of a random effect. In a balanced design, write Error({units}) "
        "in its place. Otherwise use fit(cluster='group'), or make the groups fixed effects: "
        "+ C(group), or y ~ x | group."
    )
    if any(match[2] for match in found):
        message += " Random slopes need a mixed model in another package."
    raise formula_error(text, found[0].span(1), message)


def too_many_terms(text: str, span: Span) -> EslLinearError:
    """The error for a formula past the limit on terms."""
    message = f"The formula expands to over {MAX_TERMS:,} terms. Use fewer, or a lower order."
    return formula_error(text, span, message)


def too_deep(text: str, span: Span) -> EslLinearError:
    """The error for a formula past the limit on nesting."""
    message = f"The formula nests over {MAX_DEPTH} deep. Compute this part as a column first."
    return formula_error(text, span, message)


def find_bar(text: str) -> int | None:
    """Return the position of the first | after the ~ and outside any brackets, or None."""
    top = outline(text) if "|" in text else ""
    bar = top.find("|", top.index("~")) if "~" in top else -1
    return None if bar < 0 else bar


# A variable: one Python expression of a formula, such as ``x`` or ``np.log(x)``.


class Variable(NamedTuple):
    """One expression of a formula. (patsy calls it a factor, categorical or not.)"""

    name: str
    code: str
    span: Span  # where it stands in the formula
    column: str | None = None  # set if the expression is just a column

    @property
    def source(self) -> str:
        """The variable as a formula would spell it."""
        return spelling(self.column) if self.column == self.name else self.name

    @property
    def tree(self) -> ast.expr:
        """The expression's syntax tree."""
        return syntax_tree(self.code)


@lru_cache(maxsize=512)
def syntax_tree(code: str) -> ast.expr:
    """Parse an expression. A tree is shared by every chunk, and must not be changed."""
    with quietly():
        return ast.parse(code, mode="eval").body


def quoted_name(node: ast.AST) -> str | None:
    """The name in ``Q("name")``, or None for any other node."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)], keywords=[]):
            return str(name)
    return None


def depth_of(tree: ast.AST) -> int:
    """How deep an expression nests. A chain such as a + b + c counts once."""
    deepest = 0
    waiting = [(tree, 0)]
    while waiting:
        node, depth = waiting.pop()
        deepest = max(deepest, depth)
        for child in ast.iter_child_nodes(node):
            chained = isinstance(node, ast.BinOp) and child is node.left
            waiting.append((child, depth + (isinstance(child, ast.expr) and not chained)))
    return deepest


def place(node: ast.expr) -> str:
    """Return a key for a node's position in its expression, the same in every version of Python."""
    return f"{node.col_offset}:{node.end_col_offset}"


def free_names(tree: ast.AST) -> tuple[list[str], list[str]]:
    """The names that an expression reads as values, and those that it calls."""
    nodes = list(ast.walk(tree))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    quoting = {id(n.func) for n in nodes if isinstance(n, ast.Call) and quoted_name(n) is not None}
    values: list[str] = []
    functions: list[str] = []
    for node in nodes:
        if (name := quoted_name(node)) is not None:
            values.append(name)
        elif isinstance(node, ast.Name) and node.id not in local and id(node) not in quoting:
            (functions if id(node) in called else values).append(node.id)
    return list(dict.fromkeys(values)), list(dict.fromkeys(functions))


def locate(name: str, variable: Variable, formula: str) -> Span:
    """Where a name stands within a variable, or else the whole variable."""
    pattern = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    match = pattern.search(formula, *variable.span)
    return match.span() if match else variable.span
