"""A design's row and its slope at chosen values of columns, averaged over a population."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from esl_linear._checks import listing, quoted
from esl_linear._data.sample import Sample
from esl_linear._data.table import BLOCK_ROWS, Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Subterm, suffixes
from esl_linear._formula.design.model_frame import ModelFrame
from esl_linear._formula.design.statistics import Predictor
from esl_linear._formula.expressions.compute import compute
from esl_linear._formula.expressions.values import Labels, Numbers, as_numbers, classify
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.fit import PointFit
from esl_linear._linalg.moments import EPS, quotient
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Numerical derivatives of many functions at once, each with a step of its own.

_SMOOTH = 1e-6  # a cubic term this small beside the others leaves the slope about nine digits
_ROUNDING = 64 * EPS  # of the function's values
_SHRINK = 16
_TRIES = 12  # by then a step is below the spacing of float64
_POINTS = 1025  # in each zoom of the search for a jump
_ZOOMS = 4  # so the search ends within a ten-billionth of the range
_LEAST_JUMP = 1e-6  # of the function's total change; less may be rounding
_SAME_JUMP = 0.1  # in proportion: the sizes of one jump at the last two zooms

Function = Callable[[Array, Array | slice], Array]


def derivative(
    function: Function, x: Array, step: Array | float, low: float = -np.inf, high: float = np.inf
) -> Array:
    """Return the slope at each x, or NaN if it has none. No value beyond the bounds is tried.

    ``function(values, items)`` gives a row for each of the items. A cubic goes through four values
    beside x, and the step shrinks wherever that cubic bends too much, as near a pole or a kink.
    """
    step = np.broadcast_to(np.ldexp(1.0, np.frexp(step)[1] - 1), x.shape)
    with np.errstate(all="ignore"):
        slopes, excess = _cubic_slope(function, slice(None), x, step, low, high)
        sizes = np.abs(slopes).max(axis=1)
        # Where the slope is zero, its error can only be small beside the other slopes.
        floor = _SMOOTH**1.5 * np.sum(sizes, where=np.isfinite(sizes)) / len(x)
        waiting = np.flatnonzero(~(excess <= floor))
        for attempt in range(1, _TRIES):
            if not len(waiting):
                break
            shorter = step[waiting] / _SHRINK**attempt
            slopes[waiting], excess = _cubic_slope(
                function, waiting, x[waiting], shorter, low, high
            )
            moved = x[waiting] + shorter / 2 != x[waiting]
            waiting = waiting[~((excess <= floor) & moved)]
    slopes[waiting] = np.nan
    return slopes


def has_step(function: Callable[[Array], Array], low: float, high: float) -> bool:
    """Return whether the function jumps between the bounds.

    The search closes in on the change that is least like its neighbours. At a kink that change
    shrinks, at a pole it grows, and at a jump it stays the same.
    """
    sizes = []
    resolution = np.spacing(max(abs(low), abs(high))) / (high - low)
    for _ in range(_ZOOMS):
        x = np.linspace(low, high, _POINTS)
        with np.errstate(all="ignore"):
            changes = np.diff(function(x), axis=0)
            changes[~np.isfinite(changes)] = 0
        beside = np.pad(changes, ((1, 1), (0, 0)), "reflect")
        oddest = np.abs(2 * changes - beside[:-2] - beside[2:]).max(axis=1).argmax()
        # The first or last change may be odd only because its one neighbour is.
        start = min(max(oddest - 1, 0), _POINTS - 4)
        low = x[start]
        high = x[start + 3]
        sizes.append(np.abs(changes[start : start + 3]).max())
        if len(sizes) == 1:
            least = np.abs(changes).sum(axis=0).max() * max(_LEAST_JUMP, 100 * resolution)
    return bool(sizes[-1] > least and abs(sizes[-1] - sizes[-2]) < _SAME_JUMP * sizes[-1])


def _cubic_slope(
    function: Function, items: Array | slice, x: Array, step: Array, low: float, high: float
) -> tuple[Array, Array]:
    """Return the slope at x of a cubic through four nearby values, and how rough it is.

    The roughness is positive if the cubic term is larger than a smooth function's would be.
    """
    centre = np.minimum(np.maximum(x, low + step), high - step)
    far_left, left, right, far_right = (
        function(centre + step * t, items) for t in (-1, -0.5, 0.5, 1)
    )
    odd = (far_right - far_left) / 2
    cubic = (odd - (right - left)) * (4 / 3)
    linear = odd - cubic
    square = ((far_right - right) + (far_left - left)) * (2 / 3)
    t = ((x - centre) / step)[:, None]
    step = step[:, None]
    allowed = _SMOOTH * (np.abs(linear) + np.abs(square)) + _ROUNDING * np.abs(right)
    excess = np.abs(cubic).max(axis=1) - allowed.max(axis=1)
    return (linear + t * (2 * square + 3 * t * cubic)) / step, excess / step[:, 0]


# The delta method: a function of the coefficients, as the contrast along its gradient.

_FIRST_STEP = 2**-10  # of a coefficient


def linearised(
    fit: PointFit, params: pd.Series, function: Callable[[pd.Series], object]
) -> tuple[list[str], Contrasts]:
    """Return the names of a function's values, and the contrasts along their gradients."""
    if not callable(function):
        raise EslLinearError("delta_method takes a function, such as lambda b: b['x'] / b['z'].")
    names, values = _call_function(function, params.copy())
    free = np.flatnonzero(params.notna())
    start = params.to_numpy()[free]
    columns = fit.sample.design.columns[free]

    def with_coefficients(coefs: Array, items: Array | slice) -> Array:
        """Return the function's values as each of some coefficients in turn takes a new value."""
        rows = []
        for j, coef in zip(free[items], coefs):
            trial = params.copy()
            trial.iloc[j] = coef
            rows.append(_call_function(function, trial)[1])
        return np.where(np.isfinite(values), rows, 0)

    # A coefficient of almost zero needs a step that its neighbours' rounding does not swamp.
    moments = fit.sample.moments
    sizes = np.fmax(
        np.abs(start), _FIRST_STEP * quotient(moments.spreads[-1], moments.sizes[columns])
    )
    sizes[sizes == 0] = 1
    rows = np.zeros((len(values), fit.sample.design.width - 1))
    rows[:, columns] = derivative(with_coefficients, start, sizes * _FIRST_STEP).T
    rows[~np.isfinite(values)] = np.nan
    return names, Contrasts(fit, fit.estimate.working(rows), values)


def _call_function(
    function: Callable[[pd.Series], object], params: pd.Series
) -> tuple[list[str], Array]:
    """Return the names and the numbers that the user's function gives for these coefficients."""
    with np.errstate(all="ignore"):
        result = function(params)
    result = pd.Series(result) if isinstance(result, Mapping) else result
    try:
        values = np.array(result, float, ndmin=1)
    except (TypeError, ValueError):
        values = np.empty((0, 0))
    if result is None or values.ndim != 1 or not len(values):
        raise EslLinearError(
            "The function must return a number, or a list, dict or Series of them."
        )
    if isinstance(result, pd.Series):
        return list(map(str, result.index)), values
    return [f"f{j}" for j in range(len(values))] if np.ndim(np.asarray(result)) else ["f"], values


# One variable of a fitted design, and its slope, at chosen values of the data's columns.

_RUN = 2**17  # rows whose differences stay in cache
_SEARCHED = 1000  # rows among which a step is sought


@dataclass
class Points:
    """Values of some columns. A message names one by those values, as it is no row of the data."""

    columns: dict[str, pd.Series]
    chunk: int | None = None
    whole: None = None

    def __post_init__(self) -> None:
        self.nrows = len(next(iter(self.columns.values())))
        self.index: pd.Index = pd.RangeIndex(self.nrows)

    def column(self, name: str) -> pd.Series:
        """Return one column."""
        return self.columns[name]

    def has(self, name: object) -> bool:
        """Return whether there is such a column."""
        return name in self.columns

    def take(self, positions: Array) -> Points:
        """Return the points at some positions."""
        return Points({name: column.iloc[positions] for name, column in self.columns.items()})

    def row_name(self, position: int) -> str:
        """Return the name of a point for a message, such as "age = 95"."""
        return ", ".join(f"{n} = {quoted(c.iloc[position])}" for n, c in self.columns.items())


def values_at(design: Design, name: str, points: Points) -> Array:
    """Return a variable's numbers or level codes at some points."""
    variable = design.formula.variables[name]
    if not design.encodings[name].portable:
        raise _other_rows_error(design, name)
    frame = ModelFrame(design.recipe, points, fitted=True, only=variable)
    if (run := frame.computed[name].run) and run.windowed:
        raise _other_rows_error(design, name)
    if frame.dropped is not None:
        where = points.row_name(int(frame.dropped.argmax()))
        message = f"{name} is undefined at {where}. Choose other values with at=."
        raise design.recipe.error(variable, message)
    return frame.encoded(design.encodings)[name]


def _other_rows_error(design: Design, name: str) -> EslLinearError:
    """Return the error for a variable, such as a rank, that has no value at a single point."""
    return design.recipe.error(
        design.formula.variables[name],
        f"{name} depends on other rows, so it has no value at one setting of its columns. "
        "Compute it as a column, fit again, and name that column.",
    )


def slopes_at(design: Design, name: str, points: Points, column: str, about: Predictor) -> Array:
    """Return the derivative of a variable's columns with respect to one column of the data."""
    values_at(design, name, Points({n: c.iloc[:1] for n, c in points.columns.items()}))
    if design.encodings[name].kind == "factor":
        raise _no_slope_error(design, name, column, "changes in steps with it")
    x = _as_floats(classify(points.column(column)))
    known = np.flatnonzero(~np.isnan(x))  # a gap that the term fills has no slope
    slopes = np.zeros((len(x), design.encodings[name].width))
    low = float(np.fmin.reduce(x, initial=about.low))
    high = float(np.fmax.reduce(x, initial=about.high))
    if low == high:
        low = low - max(abs(low), 1)
        high = high + max(abs(high), 1)

    def variable_at(rows: Array, values: Array, items: Array | slice = slice(None)) -> Array:
        """Return the variable at some of the points, with the column set to new values."""
        others = {n: c.iloc[rows[items]] for n, c in points.columns.items() if n != column}
        return _numbers_at(design, name, Points({**others, column: about.series(values)}))

    # A step has a slope of zero at almost every row, which would hide its effect.
    # Other columns may switch it off, so look in the row where the term changes most.
    some = np.arange(0, len(x), max(1, len(x) // _SEARCHED))
    first, last = (variable_at(some, np.full(len(some), end)) for end in (low, high))
    with np.errstate(invalid="ignore"):
        row = some[np.nan_to_num(np.abs(last - first)).max(axis=1).argmax()]
    if has_step(lambda values: variable_at(np.full(len(values), row), values), low, high):
        raise _no_slope_error(design, name, column, "changes in steps with it")
    for start in range(0, len(known), _RUN):
        rows = known[start : start + _RUN]
        step = (high - low) * _FIRST_STEP
        slopes[rows] = derivative(partial(variable_at, rows), x[rows], step, low, high)
    if (rough := np.isnan(slopes).any(axis=1)).any():
        where = points.row_name(int(rough.argmax()))
        raise _no_slope_error(design, name, column, f"jumps or is infinitely steep at {where}")
    return slopes


def _numbers_at(design: Design, name: str, points: Points) -> Array:
    """Return a numeric variable's columns at some points, with NaN where it is undefined."""
    found = compute(design.recipe, design.formula.variables[name], points, fitted=True)
    numbers = _as_floats(found.values).reshape(points.nrows, -1)
    return numbers if found.missing is None else np.where(found.missing[:, None], np.nan, numbers)


def _as_floats(values: Numbers | Labels | None) -> Array:
    """Return values that are known to be numbers as an array of floats."""
    numbers = None if values is None else as_numbers(values)
    assert numbers is not None
    return numbers.data.astype(float, copy=False)


def _no_slope_error(design: Design, name: str, column: str, why: str) -> EslLinearError:
    """Return the error for a variable that has no derivative in a column, saying ``why``."""
    return design.recipe.error(
        design.formula.variables[name],
        f"The fit has no slope in {column}, as {name} {why}. Compare two values: "
        f"marginal_means({column!r}, at={{{column!r}: [a, b]}}, weights='observed').compare().",
    )


# The values at which type 3 tests hold a model's numeric variables.


def typical_values(sample: Sample) -> dict[str, Array]:
    """Return each numeric variable's value with its columns at their means, or 0.5 if binary."""
    design = sample.design
    moments = sample.moments
    values = {}
    for name, variable in design.formula.variables.items():
        if design.encodings[name].kind == "factor" or name == design.ones_column:
            continue
        predictors = {c: sample.predictors[c] for c in design.recipe.predictors_of([variable])}
        if (name,) in design.terms:  # for a lag, and for a term of labels
            values[name] = (moments.origin + moments.offsets)[design.terms[name,]]
            if design.recipe.scope.has_lag(variable):
                continue
        if all(
            predictor.levels is None and math.isfinite(predictor.mean)
            for predictor in predictors.values()
        ):
            point = {
                c: predictor.series([0.5 if predictor.binary else predictor.mean])
                for c, predictor in predictors.items()
            }
            with contextlib.suppress(EslLinearError):
                values[name] = values_at(design, name, Points(point)).ravel().astype(float)
    return values


# The design's row, summed over a population in which some columns are set to one value.
#
# A subterm is a product. Its variables that read only set columns are constants, and only the rest
# are summed, once for all the settings that they cannot tell apart. So no grid is built in full.

_MOST_CELLS = 10**7
_BLOCK_CELLS = 2**22

Setting = Mapping[str, Hashable]  # a value for each of some columns
Coded = tuple[tuple[str, bool], ...]  # variables, and whether each factor is coded in full


@dataclass
class Population:
    """Rows to sum over, in groups."""

    size: int
    column: Callable[[str], pd.Series]
    weights: Array | None = None
    groups: Array | None = None
    count: int = 1  # of groups
    table: Table | None = None  # the variables' values, for the fitted rows

    @classmethod
    def of_table(cls, table: Table, groups: Array | None, count: int) -> Population:
        """Return the rows used, with the fit's weights."""

        def column(name: str) -> pd.Series:
            """Return one column of the data on the rows used."""
            whole = table.frame.column(name)
            return whole if table.rows is None else whole.iloc[table.rows]

        weights = None if table.all_weights is None else table.weights
        return cls(table.n_used, column, weights, groups, count, table)

    @classmethod
    def of_grid(cls, axes: Mapping[str, pd.Series]) -> Population:
        """Return every combination of some columns' values, with equal weights that sum to 1."""
        shape = [len(values) for values in axes.values()]
        if (size := math.prod(shape)) > _MOST_CELLS:
            raise EslLinearError(
                f"One term crosses {size:,} combinations of {listing(axes)}; the limit is "
                f"{_MOST_CELLS:,}. Fix some with at=, or use weights='observed'."
            )
        places = dict(zip(axes, np.indices(shape).reshape(len(shape), size)))
        return cls(size, lambda name: axes[name].iloc[places[name]], np.full(size, 1 / size))

    def totals(self) -> Array:
        """Return each group's total weight."""
        if self.groups is not None:
            return np.bincount(self.groups, self.weights, self.count).astype(float)
        return np.array([self.size if self.weights is None else self.weights.sum()], float)

    def sums(self, block: Array, span: slice) -> Array:
        """Return the weighted sums of a block's columns, with a row for each group."""
        if self.groups is None:
            weights = np.ones(len(block)) if self.weights is None else self.weights[span]
            return (weights @ block)[None]
        weighted = block if self.weights is None else block * self.weights[span, None]
        return np.column_stack([np.bincount(self.groups[span], x, self.count) for x in weighted.T])


@dataclass
class Averager:
    """Sums of the design's columns. ``population`` gives the rows for some columns not set."""

    design: Design
    predictors: Mapping[str, Predictor]
    population: Callable[[Sequence[str]], Population]
    derived_factors: Collection[
        str
    ] = ()  # factors whose codes the population gives, as if they were columns
    _cache: dict[Hashable, Array] = field(default_factory=dict)
    _by_level: dict[str, dict[Hashable, Array]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        recipe = self.design.recipe
        variables = self.design.formula.variables
        self._reads = {
            name: recipe.predictors_of([variable]) for name, variable in variables.items()
        }
        self._reads |= {name: [name] for name in self.derived_factors}

    def rows(self, setting: Setting, through: Sequence[str] | None = None) -> Array:
        """Return the design's row [1, X], summed over each group with some columns set.

        With ``through``, only the subterms that read those columns are filled in.
        """
        out = self._zero_rows()
        for subterm, place in self.subterms(through):
            out[:, place] = self._subterm_sums(subterm, setting)
        return out

    def slopes(self, setting: Setting, column: str) -> Array:
        """Return the derivative of ``rows`` with respect to a column, by the product rule."""
        out = self._zero_rows()
        for subterm, place in self.subterms([column]):
            for name in (name for name, _ in subterm.variables if column in self._reads[name]):
                out[:, place] += self._subterm_sums(subterm, setting, (name, column))
        return out

    def subterms(self, through: Sequence[str] | None) -> list[tuple[Subterm, slice]]:
        """Return the subterms that read any of some columns, or all, with their places in a row."""
        return [
            (subterm, slice(start, start + subterm.width))
            for subterm, start in zip(self.design.subterms, self.design.starts)
            if through is None or not set(through).isdisjoint(self._columns_read(subterm.variables))
        ]

    def _zero_rows(self) -> Array:
        """Return a row of zeros over [1, X] for each group."""
        return np.zeros((self.population(()).count, self.design.width - 1))

    def _columns_read(self, variables: Coded) -> list[str]:
        """Return the names of the data's columns that some variables read."""
        return list(dict.fromkeys(c for name, _ in variables for c in self._reads[name]))

    def _subterm_sums(
        self, subterm: Subterm, setting: Setting, slope: tuple[str, str] | None = None
    ) -> Array:
        """Return the sums of one subterm's columns, with a row for each group.

        ``slope`` names a variable and a column: that variable is replaced by its derivative in that
        column.
        """
        variables = subterm.variables
        if slope and self.design.formula.variables[slope[0]].column is not None:
            variables = tuple(v for v in variables if v[0] != slope[0])
            slope = None  # dx/dx is 1
        fixed = [v for v in variables if all(c in setting for c in self._reads[v[0]])]
        varying = tuple(v for v in variables if v not in fixed)
        product = self._with_axes(self._cached_sums(varying, setting, slope), varying, variables)
        for variable in fixed:
            constant = self._cached_sums((variable,), setting, slope, once=True)
            product = product * self._with_axes(constant, (variable,), variables)
        return product.reshape(len(product), -1)

    def _with_axes(self, sums: Array, summed: Coded, variables: Coded) -> Array:
        """Return sums of products, reshaped to broadcast against a subterm's other variables.

        There is an axis for each of the ``variables``, in reverse order. It has length 1 unless
        that variable is among those ``summed``.
        """
        widths = [
            len(suffixes(self.design.encodings[v[0]], v[1])) if v in summed else 1
            for v in variables
        ]
        return sums.reshape(len(sums), *reversed(widths))

    def _cached_sums(
        self, variables: Coded, setting: Setting, slope: tuple[str, str] | None, once: bool = False
    ) -> Array:
        """Return ``_sum_product``, computed once for all the settings that agree on what it reads.

        With ``once``, the setting fixes every column, and the product's one value is returned.
        """
        columns = self._columns_read(variables)
        slope = slope if slope and slope[0] in dict(variables) else None
        key = variables, tuple((c, setting[c]) for c in columns if c in setting), slope
        if key not in self._cache:
            rows = (
                Population.of_grid({})
                if once
                else self.population([c for c in columns if c not in setting])
            )
            self._cache[key] = self._sum_product(variables, setting, slope, rows)
        return self._cache[key]

    def _sum_product(
        self, variables: Coded, setting: Setting, slope: tuple[str, str] | None, rows: Population
    ) -> Array:
        """Return the product of some variables, summed over each group of a population."""
        if not variables:
            return rows.totals()[:, None]
        values = {name: self._values(name, setting, slope, rows) for name, _ in variables}
        width = self.design.product(variables, values, slice(1)).shape[1]
        size = min(BLOCK_ROWS, max(1, _BLOCK_CELLS // width))
        sums = np.zeros((rows.count, width))
        for start in range(0, rows.size, size):
            span = slice(start, start + size)
            sums += rows.sums(self.design.product(variables, values, span), span)
        return sums

    def _values_by_level(self, name: str, column: str) -> dict[Hashable, Array]:
        """Return a dict from each level of a data ``column`` to the code of the factor ``name``.

        The factor is computed from that column alone, as ``C(g)`` is from ``g``. The dict is
        cached. It is empty if the variable is not a factor, or the column has no levels.
        """
        if name not in self._by_level:
            predictor = self.predictors[column]
            levels = predictor.levels or ()
            self._by_level[name] = {}
            if levels and self.design.encodings[name].kind == "factor":
                codes = values_at(self.design, name, Points({column: predictor.series(levels)}))
                self._by_level[name] = dict(zip(levels, codes))
        return self._by_level[name]

    def _values(
        self, name: str, setting: Setting, slope: tuple[str, str] | None, rows: Population
    ) -> Array:
        """Return one variable's value, or its ``slope``, in each row of a population."""
        if name in self.derived_factors:
            return rows.column(name).to_numpy()
        reads = self._reads[name]
        sloped = slope is not None and slope[0] == name
        if rows.table is not None and not sloped and not any(c in setting for c in reads):
            return rows.table.used(rows.table.values[name])
        if len(reads) == 1 and reads[0] in setting and not sloped:
            at_levels = self._values_by_level(name, reads[0])
            if (value := at_levels.get(setting[reads[0]])) is not None:
                return np.repeat(value[None], rows.size, axis=0)
        first = np.zeros(rows.size, np.intp)
        points = Points(
            {
                c: self.predictors[c].series([setting[c]]).iloc[first]
                if c in setting
                else rows.column(c)
                for c in reads
            }
        )
        if slope and sloped:
            return slopes_at(self.design, name, points, slope[1], self.predictors[slope[1]])
        return values_at(self.design, name, points)
