"""Terms whose value in one row depends on other rows, as a lag or a rank does.

We cannot see inside a function, so we try the term on some of the rows, or on all in another order.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import pandas as pd

from esl_linear._formula.expressions.compute import Columns, Computed, Recipe, compute, evaluate
from esl_linear._formula.expressions.evaluation import Evaluation
from esl_linear._formula.expressions.operations import WINDOWS
from esl_linear._formula.expressions.values import Labels, Numbers
from esl_linear._formula.syntax import Variable, spelling
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_SAME_VALUE = 1e-11  # relative; a function may round differently on fewer rows

_SAME_SUM = 1e-9  # of the largest value; a rolling variance keeps few digits
_CUMULATIVE = {"cumsum", "cumprod", "cummax", "cummin", "expanding", "ewm"}


class Rows(Columns, Protocol):
    """A table whose rows can be picked, and that may have been picked from another."""

    @property
    def whole(self) -> tuple[Rows, Array] | None:
        """The table that these rows are a subset of, and their positions in it."""

    def has(self, name: str) -> bool:
        """Whether there is such a column."""

    def take(self, positions: Array) -> Rows:
        """Some of the rows."""


def compute_before_subsetting(
    recipe: Recipe, variable: Variable, frame: Rows, computed: Computed
) -> Computed:
    """Return a variable on a subset, computed on the whole table if it goes by row position.

    So ``x.shift(1)`` takes the row before in the data, even if ``subset=`` leaves that row out.
    """
    run = computed.run
    if run is None or frame.whole is None or not (run.opaque or run.windowed or run.timed):
        return computed
    whole, rows = frame.whole
    if not all(map(whole.has, recipe.scope.columns_of([variable]))):
        return computed
    try:
        everywhere = compute(recipe, variable, whole)
    except EslLinearError:
        if run.windowed or run.timed:
            raise
        return computed  # the subset leaves out rows that the term cannot take
    if run.windowed or run.timed or not _ignores_order(recipe, variable, whole, everywhere):
        return everywhere.of_rows(rows)
    return computed


def refuse_crossing_units(
    recipe: Recipe, variable: Variable, frame: Rows, computed: Computed, units: Sequence[str]
) -> None:
    """In a panel, refuse a term that runs by position from one unit's rows into the next's.

    ``units`` are the columns that may mark the units, as the levels of a MultiIndex may.
    """
    if computed.whole is not None and frame.whole is not None:
        frame = frame.whole[0]
        computed = computed.whole
    index = frame.index
    run = computed.run
    levels = range(index.nlevels) if isinstance(index, pd.MultiIndex) else ()
    if run is None or not (units or levels):
        return
    settled = _freeze_aggregates(recipe, variable, run)
    if _ignores_order(settled, variable, frame, computed):
        return
    read = [name for name in recipe.scope.columns_of([variable]) if name not in units]
    groupings: list[pd.Series | pd.Index] = [
        *map(frame.column, [*units, *read]),
        *map(index.get_level_values, levels),
    ]
    for labels in groupings:
        codes, found = pd.factorize(labels)
        last_first = np.argsort(-codes, kind="stable")
        # A column of one value is one unit only if the user said that it marks the units.
        telling = len(found) > 1 or labels.name in units
        if telling and _same_in_order(settled, variable, frame, computed, last_first):
            return
    unit = spelling(units[0]) if units else "level=0"
    raise recipe.error(
        variable,
        f"{variable.name} depends on the order of the rows, so in this panel it runs from one unit "
        f"into the next. Use lag(x) with time= and unit=, or {_suggest_groupby(variable, unit)}. "
        "If the rows are one series, compute it as a column first.",
    )


def _suggest_groupby(variable: Variable, unit: str) -> str:
    """Return the term rewritten with ``groupby(unit)``, for a message; or else an example."""
    methods = "|".join(sorted(WINDOWS | _CUMULATIVE))
    pattern = rf"(\bnp|\.groupby\([^()]*\))?\.({methods})\("
    text = re.sub(pattern, lambda m: m[0] if m[1] else f".groupby({unit}){m[0]}", variable.name)
    return text if text != variable.name else f"x.groupby({unit}).shift(1), for instance"


def _ignores_order(recipe: Recipe, variable: Variable, frame: Rows, computed: Computed) -> bool:
    """Return whether each row keeps its value of the variable when the rows are shuffled."""
    shuffled = np.random.default_rng(0).permutation(frame.nrows)
    return _same_in_order(recipe, variable, frame, computed, shuffled)


def _same_in_order(
    recipe: Recipe, variable: Variable, frame: Rows, computed: Computed, order: Array
) -> bool:
    """Whether each row keeps its value when the rows are put in this order."""
    try:
        reordered = compute(recipe, variable, frame.take(order))
    except EslLinearError:
        return False
    before = _comparable_parts(computed)
    after = _comparable_parts(reordered)
    return len(before) == len(after) and all(
        _equal_up_to_summation(a[order], b) for a, b in zip(before, after)
    )


def _comparable_parts(computed: Computed) -> list[Array]:
    """A variable's values or, while its transforms have yet to learn, their inputs."""
    if computed.values is not None:
        return [_as_comparable(computed.values)]
    assert computed.run is not None
    return [x for pending in computed.run.pending for x in pending.inputs]


def _equal_up_to_summation(a: Array, b: Array) -> bool:
    """Whether two columns agree but for the rounding of sums taken in another order."""
    if a.shape != b.shape or "U" in (a.dtype.kind, b.dtype.kind):
        return np.array_equal(a, b)
    size = np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=_SAME_SUM * size, equal_nan=True)


def _freeze_aggregates(recipe: Recipe, variable: Variable, run: Evaluation) -> Recipe:
    """Return the recipe with figures such as ``x.mean()`` held at what this run found."""
    return replace(recipe, states={**recipe.states, variable.name: {**run.states, **run.frozen}})


def looks_across_rows(recipe: Recipe, variable: Variable, frame: Rows, computed: Computed) -> bool:
    """Return whether a row's value depends on which other rows are present, as a rank does.

    An unknown function cannot be read, so it is tried on a few subsets of the rows.
    """
    if computed.whole is not None and frame.whole is not None:
        return looks_across_rows(recipe, variable, frame.whole[0], computed.whole)
    run = computed.run
    if run is None or computed.values is None or not run.opaque or run.timed:
        return False
    settled = _freeze_aggregates(recipe, variable, run)
    columns = {name: frame.column(name) for name in recipe.scope.columns_of([variable])}
    expected = _as_comparable(computed.values)
    for rows in _trial_subsets(computed, frame.nrows, run.windowed):
        some = {name: column.iloc[rows] for name, column in columns.items()}
        try:
            part = evaluate(settled, variable, some, pd.RangeIndex(len(rows)), fitted=False)
        except Exception:
            return True
        if part.values is None:
            return True
        shown = np.ones(len(rows), bool)
        if run.windowed and part.missing is not None:
            shown &= ~part.missing
        if computed.missing is not None:
            shown &= ~computed.missing[rows]
        if not _equal_up_to_rounding(_as_comparable(part.values)[shown], expected[rows][shown]):
            return True
    return False


def same_values(recipe: Recipe, variable: Variable, one: Columns, other: Columns) -> bool:
    """Whether a variable is the same on two frames, row by row."""
    a, b = (compute(recipe, variable, frame, fitted=True).values for frame in (one, other))
    assert a is not None and b is not None
    return pd.DataFrame(_as_comparable(a)).equals(pd.DataFrame(_as_comparable(b)))


def _trial_subsets(computed: Computed, nrows: int, windowed: bool) -> list[Array]:
    """Return a few sets of rows on which a term that depends on other rows would change.

    They are a thin sample in reverse, and the rows with the least, the greatest and the last value.
    A ``windowed`` term needs its neighbours, so it gets the first half of the rows.
    """
    if windowed:
        return [np.arange(min(nrows // 2 + 1, 1000))]
    rows = np.arange(nrows) if computed.missing is None else np.flatnonzero(~computed.missing)
    if not len(rows):
        return []
    assert computed.values is not None
    values = computed.values.data if isinstance(computed.values, Numbers) else computed.values.codes
    key = values[rows].reshape(len(rows), -1)[:, 0]
    ends = rows[[int(key.argmin()), int(key.argmax()), -1]]
    return [rows[:: -max(2, len(rows) // 50)], ends[[0, 0, 0]], ends[[1, 1]], ends[[2]]]


def _as_comparable(values: Numbers | Labels) -> Array:
    """Return a variable's numbers, or its labels as text, so that two runs can be compared."""
    if isinstance(values, Numbers):
        return values.data
    return np.array([*map(repr, values.labels), ""])[values.codes]


def _equal_up_to_rounding(a: Array, b: Array) -> bool:
    """Return whether two columns of numbers or of text agree in every row."""
    if a.shape != b.shape or (a.dtype.kind == "U") != (b.dtype.kind == "U"):
        return False
    same = a == b if a.dtype.kind == "U" else np.isclose(a, b, rtol=_SAME_VALUE, atol=0)
    return bool(same.all())
