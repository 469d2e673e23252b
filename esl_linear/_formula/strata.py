"""The term ``Error(...)``, which names the groups of rows that share a random error."""

from __future__ import annotations

import ast
import re

from patsy.infix_parser import ParseNode

from esl_linear._formula.variable import Variable, quoted_name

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
