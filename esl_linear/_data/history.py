"""Lags of new rows, taken from the fitted rows where the new ones lack them."""

from __future__ import annotations

import copy
from collections.abc import Collection

import numpy as np
import pandas as pd

from esl_linear._data.frame import Frame
from esl_linear._formula.expressions.clock import Timeline
from esl_linear._formula.expressions.compute import Recipe
from esl_linear._formula.expressions.values import plain
from esl_linear._formula.syntax import Variable
from esl_linear._types import Array


def columns_only_lagged(recipe: Recipe, variables: Collection[Variable]) -> set[str]:
    """The columns that these variables read in other periods only, and never in a row's own."""
    reads = {read for variable in variables for read in recipe.lagged_reads(variable)}
    lagged = {column for column, _ in reads}
    return lagged - set(recipe.predictors_of(variables)) if lagged else lagged


def with_history(recipe: Recipe, lagged: list[Variable], fitted: Frame, new: Frame) -> Frame:
    """The new frame, whose variables with lags will be computed among the fitted rows too.

    A new row replaces the fitted row of its unit and time. Only where it has no value for a column
    that is read in other periods alone does the fitted value stand.
    """
    clock = recipe.scope.clock
    assert clock is not None
    columns = recipe.scope.columns_of(lagged)
    if not all(map(fitted.has, columns)):  # a vector of the caller's, with only the subset's rows
        return new
    timeline, replaced = Timeline.of(clock, fitted).followed_by(Timeline.of(clock, new))
    optional = columns_only_lagged(recipe, lagged)
    stacked = {
        name: _stack(fitted, new, name, replaced if name in optional else None) for name in columns
    }
    table = pd.DataFrame(stacked, pd.RangeIndex(fitted.nrows + new.nrows))
    if fitted.index.nlevels > 1 and fitted.index.names == new.index.names:
        table.index = fitted.index.append(new.index)  # for terms such as x.groupby(level=0)
    both = Frame(table)
    both.timeline = timeline
    new = copy.copy(new)
    new.history = both
    return new


def _stack(fitted: Frame, new: Frame, name: str, fallback: Array | None) -> pd.Series:
    """One column of both frames. A new row without a value takes that of its ``fallback`` row."""
    before = plain(fitted.column(name)).reset_index(drop=True)
    total = fitted.nrows + new.nrows
    if new.has(name) and new.column(name).notna().any():
        column = pd.concat([before, plain(new.column(name))], ignore_index=True)
    else:
        column = before.reindex(pd.RangeIndex(total))
    if fallback is None:
        return column
    rows = np.arange(total)
    lacking = column.isna().to_numpy()[fitted.nrows :] & (fallback >= 0)
    rows[fitted.nrows :][lacking] = fallback[lacking]
    return column.iloc[rows].reset_index(drop=True)
