"""A variable: one Python expression of a formula, such as ``x`` or ``np.log(x)``."""

import ast
import re
from functools import lru_cache
from typing import NamedTuple

from esl_linear._checks import quietly
from esl_linear._formula.syntax import Span, spelling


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
