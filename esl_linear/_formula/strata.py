"""The term ``Error(...)``, which names the groups of rows that share a random error."""

from __future__ import annotations

import ast
import re
from typing import Any

from esl_linear._formula.variable import Variable, quoted_name

_ERROR = re.compile(r"Error\s*\(.*\)", re.DOTALL)


def error_term(text: str, node: Any) -> Any:
    """The last ``Error(...)`` that is added to the right side of a formula, or None."""
    while True:
        last = node.args[1] if len(node.args) == 2 and node.type == "+" else node
        if last.type == "PYTHON_EXPR" and _ERROR.fullmatch(
            text, last.origin.start, last.origin.end
        ):
            return last
        if len(node.args) < 2 or node.type not in ("+", "-"):
            return None
        node = node.args[0]


def grouping_name(variable: Variable) -> str | None:
    """The name in ``g`` or ``C(g)``. In ``Error`` both are factors."""
    if variable.column is not None:
        return variable.column
    tree = variable.tree
    match tree:
        case ast.Call(func=ast.Name(id="C" | "factor"), args=[data, *_]):
            tree = data
    return quoted_name(tree) or getattr(tree, "id", None)
