"""The values of one variable on one frame, with every failure turned into our error."""

from __future__ import annotations

import ast
import contextlib
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd

from esl_linear._checks import quietly
from esl_linear._expressions.alignment import UnmatchedError, has_rows, in_row_order, numbered
from esl_linear._expressions.clock import Timeline
from esl_linear._expressions.evaluation import PENDING, Evaluation
from esl_linear._expressions.levels import text_hint
from esl_linear._expressions.operations import CaretError, is_library_function
from esl_linear._expressions.scope import ModuleName, Scope
from esl_linear._expressions.transforms import State
from esl_linear._expressions.values import Labelled, Labels, Mask, Numbers, classify, either
from esl_linear._formula.formula import Formula
from esl_linear._formula.syntax import formula_error, too_deep
from esl_linear._formula.variable import Variable
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

ANY_RESPONSE = "I(...)"  # it stands for each of many responses, while their design is learned


class Columns(Protocol):
    """What this layer needs of a table of data."""

    nrows: int
    index: pd.Index
    chunk: int | None  # its number, if it is one of several

    def column(self, name: str) -> pd.Series:
        """One column."""

    def ordinary_numbers(self, names: Sequence[str]) -> dict[str, Array]:
        """Any of these columns that are quicker read together, and need no further check."""

    def row_name(self, position: int) -> str:
        """A row, as a message should name it."""


@dataclass(frozen=True)
class Recipe:
    """A formula, the meaning of its names, and what its transforms have learned so far."""

    formula: Formula
    scope: Scope
    states: dict[str, dict[str, State]] = field(default_factory=dict)  # by variable, then place

    def columns(self, response: bool) -> list[str]:
        """The columns that the terms read, and the response if it is wanted."""
        return self.scope.columns_of(self.formula.all_variables(response))

    def error(self, variable: Variable, message: str) -> EslLinearError:
        """An error with a caret under the variable."""
        return formula_error(self.formula.text, variable.span, message)


@dataclass(slots=True)
class Computed:
    """A variable's values, or None while one of its transforms has yet to learn."""

    values: Numbers | Labels | None
    missing: Mask
    run: Evaluation | None = None  # None for a bare column
    is_ordinary: bool = False  # known to be a bare column of finite numbers of a usual size
    whole: Computed | None = None  # on all the rows, if these values are a subset of those


def replayed(tree: ast.expr, scope: Scope) -> ast.expr:
    """The part of an expression that new rows need. The options of ``C`` are already settled."""
    match tree:
        case ast.Call(func=ast.Name(id="C" | "factor" as name), args=[data, *_]) if (
            name not in scope.functions  # the user may have a function of that name
        ):
            return data
    return tree


def compute(recipe: Recipe, variable: Variable, frame: Columns, fitted: bool = False) -> Computed:
    """Compute a variable on every row. ``fitted`` says that its levels are known."""
    if variable.column is not None:
        column = frame.column(variable.column)
        try:
            values = classify(column)
        except (ValueError, TypeError, OverflowError) as error:
            raise _explained(recipe, variable, frame, error) from None
        return Computed(values, values.missing)
    if variable.code == ANY_RESPONSE and variable is recipe.formula.response:
        return Computed(Numbers(np.zeros(frame.nrows)), None, None, True)
    columns = {name: frame.column(name) for name in recipe.scope.columns_of([variable])}
    clock = recipe.scope.clock if hasattr(frame, "timeline") else None
    timeline = partial(Timeline.of, clock, frame) if clock else None
    try:
        return evaluate(recipe, variable, columns, frame.index, fitted, timeline=timeline)
    except RecursionError:
        raise too_deep(recipe.formula.text, variable.span) from None
    except Exception as error:  # the expression is the user's code, and may raise anything
        if not frame.index.is_unique:
            with contextlib.suppress(Exception):
                return evaluate(
                    recipe, variable, columns, numbered(frame.index), fitted, None, timeline
                )
        # A column without any value is read as numbers, though it may stand for text or dates.
        if any(column.isna().all() for column in columns.values()):
            for blank in ("object", "datetime64[ns]"):
                with contextlib.suppress(Exception):
                    return evaluate(recipe, variable, columns, frame.index, fitted, blank, timeline)
        raise _explained(recipe, variable, frame, error) from None


def compute_all(
    recipe: Recipe, variables: Sequence[Variable], frame: Columns, fitted: bool
) -> dict[str, Computed]:
    """Compute several variables, by name."""
    ready = frame.ordinary_numbers([v.column for v in variables if v.column is not None])
    return {
        variable.name: Computed(Numbers(ready[variable.column]), None, None, True)
        if variable.column in ready
        else compute(recipe, variable, frame, fitted)
        for variable in variables
    }


def evaluate(
    recipe: Recipe,
    variable: Variable,
    columns: dict[str, pd.Series],
    index: pd.Index,
    fitted: bool,
    blank: str | None = None,
    timeline: Callable[[], Timeline] | None = None,
) -> Computed:
    """Compute an expression on these columns, and let its errors through."""
    run = Evaluation(recipe.scope, columns.__getitem__, index, recipe.states.get(variable.name, {}))
    run.blank, run.timeline = blank, timeline
    tree = replayed(variable.tree, recipe.scope) if fitted else variable.tree
    with quietly(), np.errstate(all="ignore"):
        data, missing, *_ = run.value(tree)
    if data is PENDING:
        return Computed(None, missing, run)
    if tree is not variable.tree:
        data = Labelled(data)
    inner = data.data if isinstance(data, Labelled) else data
    nrows = len(index)
    if not (has_rows(inner, nrows) or (isinstance(inner, list) and len(inner) == nrows)):
        raise EslLinearError("it does not give one value for each row. Check the expression")
    inner = in_row_order(inner, index)
    values = classify(replace(data, data=inner) if isinstance(data, Labelled) else inner)
    if isinstance(values, Labels) and run.integral and all(map(_is_whole, values.labels)):
        values.labels = [int(label) for label in values.labels]
        values.order = values.order and values.labels
    return Computed(values, either(missing, values.missing), run)


def _is_whole(label: object) -> bool:
    return isinstance(label, float) and label.is_integer()


def _explained(
    recipe: Recipe, variable: Variable, frame: Columns, error: Exception
) -> EslLinearError:
    if isinstance(error, CaretError):
        meant = recipe.formula.text[slice(*variable.span)].replace("^", "**")
        meant = meant if isinstance(variable.tree, ast.Call) else f"I({meant})"
        return recipe.error(variable, f"In Python ^ is not a power. Write {meant}.")
    problem = str(error).rstrip(".") or type(error).__name__
    if isinstance(error, UnmatchedError):
        return recipe.error(variable, f"Cannot compute {variable.name}: {problem}.")
    hints = "".join(text_hint(c, frame.column(c)) for c in recipe.scope.columns_of([variable]))
    scope = recipe.scope.only([variable])
    foreign = not all(map(is_library_function, scope.functions.values()))
    modules = [value.name for value in scope.values.values() if isinstance(value, ModuleName)]
    if traceback.extract_tb(error.__traceback__)[-1].name in ("__bool__", "__nonzero__"):
        problem = "Python's and, or, if, min and max do not work on columns. Use &, | or np.where"
    elif isinstance(error, TypeError) and (foreign or "math" in modules) and not hints:
        hints = (
            " If it calls a function of single numbers, use NumPy's, such as np.log, or x.map(f)."
        )
    return recipe.error(variable, f"Cannot compute {variable.name}: {problem}.{hints}")
