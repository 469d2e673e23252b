"""Whether the two sides of a bar are booleans, which makes it their "or"."""

import ast
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from esl_linear._data.frame import Frame
from esl_linear._expressions.compute import Recipe, compute
from esl_linear._expressions.scope import resolve
from esl_linear._expressions.values import Labels, plain
from esl_linear._formula.formula import parse
from esl_linear.errors import EslLinearError

Examples = Callable[[], Iterable[Frame]]


def are_booleans(examples: Examples, names: Mapping[str, Any], left: str, right: str) -> bool:
    """Whether both expressions are, judged on the first of the frames that shows it."""
    unknown = [right, left]  # the right is most often a column, whose type tells at once
    for frame in examples():
        for source in list(unknown):
            if (answer := _is_boolean(source, frame, names)) is False:
                return False
            if answer:
                unknown.remove(source)
        if not unknown:
            return True
    return False


def _is_boolean(source: str, frame: Frame, names: Mapping[str, Any]) -> bool | None:
    """None if the frame has no value to judge by."""
    try:
        formula = parse(f"{source} ~ 1", frame.names, ())[0]
        if (name := formula.response.column) is not None:
            column = frame.column(name)
            if plain(column).dtype.kind == "b":
                return True
            blank = column.isna().all() if frame.nrows else column.dtype == object
            return None if blank else False
        if not frame.nrows:
            return None
        lengths = frame.lengths if frame.chunk is None else set()
        scope, vectors = resolve(
            formula.text, [formula.response], frame.names, names, lengths, frame.levels
        )
        for name, vector in vectors.items():
            frame.add_vector(name, vector)
        computed = compute(Recipe(formula, scope), formula.response, frame)
    except EslLinearError:  # reading the whole formula will explain it
        return False
    if computed.values is None:  # a transform has yet to learn, so its result's type is not known
        return _compares(formula.response.tree)
    if isinstance(computed.values, Labels) and computed.values.kind == "boolean":
        return True
    return None if computed.missing is not None and computed.missing.all() else False


def _compares(tree: ast.expr) -> bool:
    """Whether it is a comparison, or conditions joined by operators, perhaps inside I()."""
    match tree:
        case ast.Call(func=ast.Name(id="I"), args=[inner]):
            return _compares(inner)
        case ast.Compare() | ast.UnaryOp(op=ast.Invert()):
            return True
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor()):
            return True
    return False
