"""The options ``time=`` and ``unit=``, and ranges of lags."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from esl_linear._data.frame import Frame
from esl_linear._formula.expressions.clock import (
    MOVES,
    Clock,
    Timeline,
    lagged_name,
    with_explicit_lags,
)
from esl_linear._formula.expressions.compute import Recipe
from esl_linear._formula.expressions.periods import as_text
from esl_linear._formula.expressions.scope import unknown_column
from esl_linear._formula.syntax import MAX_TERMS, Variable
from esl_linear.errors import EslLinearError


def read_clock(
    frame: Frame, time: str | Clock | None, unit: str | None, repeats: bool = False
) -> Clock | None:
    """Return the columns of ``time=`` and ``unit=`` with the length of a period; None without a
    time.

    With ``repeats``, several rows may share a unit and a time. A ``time`` that has been read
    already is returned as it is. Chunks are checked later, one at a time.
    """
    if isinstance(time, Clock):
        return time
    for option, name in {"time": time, "unit": unit}.items():
        if not isinstance(name, str | None):
            raise EslLinearError(
                f"{option} must be the name of a column or of an index level. If it takes several "
                "columns, combine them into one first."
            )
        if name is not None and not frame.has(name):
            raise EslLinearError(f"{option}={name!r}: {unknown_column(name, frame.names)}")
    if time is None:
        return None
    clock = Clock(time, unit)
    if frame.chunk is not None:
        return clock
    if not frame.nrows:
        raise EslLinearError("The data have no rows. Check the filter or file that made them.")
    timeline = Timeline.of(clock, frame)
    for option, name, labels in (("time", time, timeline.times), ("unit", unit, timeline.units)):
        if labels is not None and labels.missing is not None and labels.missing.all():
            raise EslLinearError(f"{option}={name!r} is missing in every row. Check its source.")
    if not repeats:
        timeline.refuse_repeats()
    # Lags see the rows that a subset leaves out.
    return Clock(time, unit, Timeline.of(clock, frame.uncut).learn_spacing())


def declared_periods(clock: Clock | None, chunk: Frame) -> set[tuple[str, ...]]:
    """Check a chunk's times. If they are an ordered Categorical, return its categories."""
    if clock is None:
        return set()
    timeline = Timeline.of(clock, chunk)
    timeline.refuse_repeats()
    if timeline.categories is None or not len(timeline.categories):
        return set()
    return {tuple(as_text(timeline.categories))}


def lag_note(recipe: Recipe) -> str:
    """Return a note on periods and missing lags if the formula has a lag, and otherwise ""."""
    clock = recipe.scope.clock
    variables = recipe.formula.all_variables() if clock else []
    lagged = any(recipe.scope.has_lag(variable) for variable in variables)
    if not (clock and lagged and clock.period_note):
        return ""
    series = "each unit's series" if clock.unit else "the series"
    return f"{clock.period_note} Lags are missing beyond the ends of {series}, and in any gaps."


def name_lags(recipe: Recipe, frame: Frame) -> None:
    """Let the frame give each lag that the terms read as a column, named as in ``lag(x)``."""
    clock = recipe.scope.clock
    if clock is None:
        return
    for variable in recipe.formula.all_variables(response=False):
        for column, count in recipe.lagged_reads(variable):
            if count:
                frame.uncut.lags[lagged_name(column, count)] = (clock, column, count)


def each_lag(
    names: Mapping[str, Any], seen: dict[str, Variable], variable: Variable
) -> list[Variable]:
    """Return ``lag(x, 1)`` and ``lag(x, 2)`` for ``lag(x, range(1, 3))``, or else just the
    variable.

    ``seen`` keeps the first spelling of each lag, so that ``lag(x)`` and ``lag(x, 1)`` are one.
    """
    found = _expand_range(names, variable)
    if any(callable(names.get(name)) for name in MOVES):  # the user's own functions
        return found
    return [seen.setdefault(with_explicit_lags(lag.code), lag) for lag in found]


def _expand_range(names: Mapping[str, Any], variable: Variable) -> list[Variable]:
    """Return a variable for each lag in a range or list of them, or else just the variable."""
    match variable.tree:
        case (
            ast.Call(func=ast.Name(id=name), args=[x, k], keywords=[])
            | ast.Call(func=ast.Name(id=name), args=[x], keywords=[ast.keyword(arg="k", value=k)])
        ) if name in MOVES and not callable(names.get(name)):
            counts = _whole_numbers(k, names)
            codes = [f"{name}({ast.unparse(x)}, {count})" for count in counts]
            if codes:
                return [Variable(code, code, variable.span) for code in codes]
    return [variable]


def _whole_numbers(node: ast.expr, names: Mapping[str, Any]) -> list[object]:
    """Return the members of a range or list in a formula, or an empty list for anything else."""
    try:
        value = eval(compile(ast.Expression(node), "<formula>", "eval"), {}, names)
        return list(value) if len(value) <= MAX_TERMS else []
    except Exception:
        return []
