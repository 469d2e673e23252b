"""The options ``time=`` and ``unit=``, and ranges of lags."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from esl_linear._data.frame import Frame
from esl_linear._expressions.clock import MOVES, Clock, Timeline, step_of
from esl_linear._expressions.identifiers import identifiers
from esl_linear._expressions.scope import unknown_column
from esl_linear._formula.syntax import MAX_TERMS
from esl_linear._formula.variable import Variable
from esl_linear.errors import EslLinearError


def read_clock(frame: Frame, time: Any, unit: Any) -> Clock | None:
    """Check the two options against a frame, or against the first chunk, and learn the step."""
    for option, name in {"time": time, "unit": unit}.items():
        if not isinstance(name, str | None):
            raise EslLinearError(f"{option} must be the name of a column or of an index level.")
        if name is not None and not frame.has(name):
            raise EslLinearError(f"{option}={name!r}: {unknown_column(name, frame.names)}")
    if time is None and unit is not None:
        raise EslLinearError("unit= has no effect without time=. To cluster, use fit(cluster=...).")
    if time is None or not frame.nrows:
        return time and Clock(time, unit)
    times = Timeline.of(Clock(time, unit), frame).times
    if frame.whole is not None:  # lags see the rows that a subset leaves out
        times = identifiers(time, frame.whole[0].column(time)).occurring()
    return Clock(time, unit, step_of(times.labels))


def each_lag(names: Mapping[str, Any], variable: Variable) -> list[Variable]:
    """``lag(x, 1)`` and ``lag(x, 2)`` for ``lag(x, range(1, 3))``. Any other variable is itself."""
    match variable.tree:
        case (
            ast.Call(func=ast.Name(id=name), args=[x, k], keywords=[])
            | ast.Call(func=ast.Name(id=name), args=[x], keywords=[ast.keyword(arg="k", value=k)])
        ) if name in MOVES and not callable(names.get(name)):
            counts = _whole_numbers(k, names)
            codes = [f"{name}({ast.unparse(x)}, {count})" for count in counts]
            return [Variable(code, code, variable.span) for code in codes] or [variable]
    return [variable]


def _whole_numbers(node: ast.expr, names: Mapping[str, Any]) -> list[Any]:
    """The members of a range or a list. For anything else, the evaluator has the message."""
    try:
        value = eval(compile(ast.Expression(node), "<formula>", "eval"), {}, names)
        return list(value) if len(value) <= MAX_TERMS else []
    except Exception:
        return []
