"""The values of one variable on one frame, with every failure turned into our error."""

from __future__ import annotations

import ast
import contextlib
import copy
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd

from esl_linear._checks import quietly
from esl_linear._formula.expressions.clock import MOVES, Timeline, lagged_name
from esl_linear._formula.expressions.evaluation import PENDING, Evaluation
from esl_linear._formula.expressions.levels import text_hint
from esl_linear._formula.expressions.operations import (
    CaretError,
    UnmatchedError,
    has_rows,
    in_row_order,
    is_library_function,
    with_row_numbers,
)
from esl_linear._formula.expressions.scope import ModuleName, Scope
from esl_linear._formula.expressions.transforms import State
from esl_linear._formula.expressions.values import (
    Labelled,
    Labels,
    Mask,
    Numbers,
    classify,
    either,
    mask_of,
)
from esl_linear._formula.formula import Formula
from esl_linear._formula.syntax import Variable, formula_error, too_deep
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

    def predictors_of(self, variables: Iterable[Variable]) -> list[str]:
        """What these variables are functions of: columns, and lags of them such as ``lag(x)``."""
        if self.scope.clock is None:
            return self.scope.columns_of(variables)
        found = []
        for variable in variables:
            lagged = [lagged_name(*read) for read in self.lagged_reads(variable)]
            found += lagged or self.scope.columns_of([variable])
        return list(dict.fromkeys(found))

    @property
    def predictors(self) -> list[str]:
        """What the terms are functions of."""
        return self.predictors_of(self.formula.all_variables(response=False))

    def lagged_reads(self, variable: Variable) -> list[tuple[str, int]]:
        """For a variable with a lag, each column that it reads and how many periods back."""
        if not self.scope.has_lag(variable):
            return []
        states = self.states.get(variable.name, {})
        run = Evaluation(self.scope, pd.DataFrame().__getitem__, pd.Index([]), states)
        found = []
        waiting: list[tuple[ast.AST, int]] = [(variable.tree, 0)]
        while waiting:
            node, back = waiting.pop()
            match node:
                case ast.Call(func=ast.Name(id=name), args=[inner, *_]) if (
                    name in MOVES and name not in self.scope.functions
                ):
                    waiting.append((inner, back + run.periods_moved(node)))
                    waiting += [(inner, back)] if name == "diff" else []
                case (
                    ast.Name(id=name)
                    | ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))])
                ):
                    found += (
                        [(self.scope.columns[name], back)] if name in self.scope.columns else []
                    )
                case _:
                    waiting += [(child, back) for child in ast.iter_child_nodes(node)][::-1]
        return found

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

    def of_rows(self, rows: Array) -> Computed:
        """An expression's values in some of the rows that it was computed on."""

        def mask_in_rows(mask: Mask) -> Mask:
            """Return the part of a mask that is in the rows."""
            return None if mask is None else mask_of(mask[rows])

        values = self.values
        run = copy.copy(self.run)
        assert run is not None
        run.undefined = mask_in_rows(run.undefined)
        run.outside = mask_in_rows(run.outside)
        run.pending = [p._replace(inputs=[x[rows] for x in p.inputs]) for p in run.pending]
        if isinstance(values, Numbers):
            masks = mask_in_rows(values.missing), mask_in_rows(values.infinite)
            values = Numbers(values.data[rows], values.kind, *masks, values.extreme)
        elif values is not None:
            values = replace(values, codes=values.codes[rows], missing=mask_in_rows(values.missing))
        return Computed(values, mask_in_rows(self.missing), run, whole=self)


def part_for_new_rows(tree: ast.expr, scope: Scope) -> ast.expr:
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
            raise _explain_failure(recipe, variable, frame, error) from None
        return Computed(values, values.missing)
    if variable.code == ANY_RESPONSE and variable is recipe.formula.response:
        return Computed(Numbers(np.zeros(frame.nrows)), None, None, True)
    if (history := getattr(frame, "history", None)) and recipe.scope.has_lag(variable):
        last_rows = np.arange(history.nrows - frame.nrows, history.nrows)
        return compute(recipe, variable, history, fitted).of_rows(last_rows)
    clock = recipe.scope.clock if hasattr(frame, "timeline") else None
    # Chosen points have no neighbours in time, so they hold each lag as a column.
    names = recipe.scope.columns_of([variable]) if clock else recipe.predictors_of([variable])
    columns = {name: frame.column(name) for name in names}
    timeline = partial(Timeline.of, clock, frame) if clock else None
    try:
        return evaluate(recipe, variable, columns, frame.index, fitted, timeline=timeline)
    except RecursionError:
        raise too_deep(recipe.formula.text, variable.span) from None
    except Exception as error:  # the expression is the user's code, and may raise anything
        if not frame.index.is_unique:
            with contextlib.suppress(Exception):
                return evaluate(
                    recipe, variable, columns, with_row_numbers(frame.index), fitted, None, timeline
                )
        # A column without any value is read as numbers, though it may stand for text or dates.
        if any(column.isna().all() for column in columns.values()):
            for blank in ("object", "datetime64[ns]"):
                with contextlib.suppress(Exception):
                    return evaluate(recipe, variable, columns, frame.index, fitted, blank, timeline)
        raise _explain_failure(recipe, variable, frame, error) from None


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
    run.blank = blank
    run.timeline = timeline
    run.lags_given = recipe.scope.clock is not None and timeline is None
    tree = part_for_new_rows(variable.tree, recipe.scope) if fitted else variable.tree
    with quietly(), np.errstate(all="ignore"):
        data, missing, *_ = run.value(tree)
    if data is PENDING:
        return Computed(None, missing, run)
    if tree is not variable.tree:
        data = Labelled(data)
    inner = data.data if isinstance(data, Labelled) else data
    nrows = len(index)
    if not (has_rows(inner, nrows) or (isinstance(inner, list) and len(inner) == nrows)):
        remedy = "Check the expression"
        if isinstance(tree, ast.Tuple):
            remedy = "Join the terms of a formula with +, not with commas"
        raise EslLinearError(f"it does not give one value for each row. {remedy}")
    inner = in_row_order(inner, index)
    values = classify(replace(data, data=inner) if isinstance(data, Labelled) else inner)
    if isinstance(values, Labels) and run.integral and all(map(_is_whole_float, values.labels)):
        values.labels = [int(label) for label in values.labels]
        values.order = values.order and values.labels
    return Computed(values, either(missing, values.missing), run)


def _is_whole_float(label: object) -> bool:
    """Return whether a label is a float such as 3.0, which stands for an integer."""
    return isinstance(label, float) and label.is_integer()


def _explain_failure(
    recipe: Recipe, variable: Variable, frame: Columns, error: Exception
) -> EslLinearError:
    """Return our error for an exception from the user's expression, with any likely remedy."""
    if isinstance(error, CaretError):
        meant = recipe.formula.text[slice(*variable.span)].replace("^", "**")
        meant = meant if isinstance(variable.tree, ast.Call) else f"I({meant})"
        return recipe.error(variable, f"In Python ^ is not a power. Write {meant}.")
    problem = str(error).rstrip(".") or type(error).__name__
    if isinstance(error, UnmatchedError):
        return recipe.error(variable, f"Cannot compute {variable.name}: {problem}.")
    read = recipe.scope.columns_of([variable]) if hasattr(frame, "timeline") else []
    hints = "".join(text_hint(column, frame.column(column)) for column in read)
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
