"""Inverse prediction: the x at which a fitted curve gives a reading, and its interval."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from esl_linear._checks import check_alpha, check_count, counted, listing, quietly
from esl_linear._data.new_rows import new_table
from esl_linear._data.table import matrix
from esl_linear._formula.design.response import to_undo
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.fit import PointFit
from esl_linear._inference.prediction import reading_variance
from esl_linear._inference.simultaneous import Tests
from esl_linear._results.effects.grid import columns_named, values_given
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_INSIDE = 257  # points across the data's range
_OUTSIDE = 2.0 ** np.arange(-8, 30, 0.25)  # and these multiples of it beyond each end
_HALVINGS = 56
_STEP = 2.0**-17  # of the range, for a slope
_ROUNDING = 1e-9  # of the curve's largest step among the standards
_MAIN_BRANCH = 0.25  # the least rise of a branch that holds standards, beside the largest rise

ReadingWeights = ArrayLike | Callable[[Array], ArrayLike]


@dataclass(frozen=True)
class Inverse:
    """Some readings against the curve of one variable, with the other columns held fixed."""

    fit: PointFit
    variable: str
    held: Mapping[str, object]
    given: Array  # the readings in the data's units
    readings: Array  # and on the modelled scale
    variance: float  # of a reading of weight 1
    weights: Array | Callable[[Array], ArrayLike]  # one for each reading, or a function of x

    @cached_property
    def roots(self) -> Array:
        """The x of each reading, or NaN if the curve never reaches it or it has no weight there."""
        return np.where(self._lacks_weight, np.nan, self._crossings)

    @cached_property
    def _lacks_weight(self) -> Array:
        """Whether each reading is reached at an x where the weight is not a positive number."""
        noise = self._reading_variances(self._crossings[:, None])[:, 0]
        return np.isnan(noise) & ~np.isnan(self._crossings)

    @cached_property
    def _crossings(self) -> Array:
        """The x of each reading, or NaN if the branch that holds the standards never reaches it."""
        x = self._grid
        curve = self._curve(x).values
        above = curve - self.readings[:, None]
        crosses = (above[:, :-1] * above[:, 1:] < 0) | (above[:, :-1] == 0)
        low, high = self._range
        crosses[:, x[1:] == high] |= above[:, x == high] == 0
        inside = (low <= x[:-1]) & (x[1:] <= high)
        found_inside = (crosses & inside).any(axis=1, keepdims=True)
        crosses &= np.where(found_inside, inside, _main_branches(curve, inside))
        if (ambiguous := crosses.sum(axis=1) > 1).any():
            raise EslLinearError(
                f"The curve gives the reading {self.given[ambiguous][0]:g} at several values of "
                f"{self.variable}, because it changes direction within the range of the fitted "
                "data. Use subset= to fit only the part in which it rises, or the part in which "
                "it falls."
            )
        step = crosses.argmax(axis=1)
        side = np.sign(above[np.arange(len(step)), step])

        def is_short(at: Array) -> Array:
            return side * (self._curve(at).values - self.readings) > 0

        return np.where(crosses.any(axis=1), _bisect(is_short, x[step], x[step + 1]), np.nan)

    @property
    def contrasts(self) -> Contrasts:
        """The curve at the roots, with the variance of each reading added to its own."""
        noise = self._reading_variances(self.roots[:, None])[:, 0]
        if self._lacks_weight.any() and np.isnan(self.roots).all():
            raise EslLinearError(
                f"weights must give a positive number at each estimate of {self.variable}, which "
                f"are {listing(self._crossings.round(6))}. Give a number for each reading instead."
            )
        return Contrasts(self.fit, self._curve(self.roots).working, noise=noise)

    @property
    def why_no_root(self) -> str:
        """The reason for the estimates that are NaN."""
        unusable = np.isnan(self.readings)
        reasons = []
        if unusable.any():
            reasons.append(
                f"{self.variable} is NaN for {counted(int(unusable.sum()), 'reading')} for which "
                f"{self.fit.sample.design.formula.response.name} is missing or not a number."
            )
        if (beyond := np.isnan(self._crossings) & ~unusable).any():
            reasons.append(
                f"The curve does not reach {listing(self.given[beyond])} on the rising or falling "
                f"part that contains the fitted data, so {self.variable} is NaN there. Check the "
                "units of the readings, or dilute the samples."
            )
        if self._lacks_weight.any():
            reasons.append(
                f"The curve reaches {listing(self.given[self._lacks_weight])} where weights does "
                f"not give a positive number, so {self.variable} is NaN there. To estimate it, "
                "give weights as a number for each reading."
            )
        return " ".join(reasons)

    def linearise(self, contrasts: Contrasts) -> Contrasts:
        """Return the roots, as contrasts that have the delta method's standard errors."""
        step = _STEP * np.ptp(self._range)
        if self._range[0] > 0:  # standards may span many powers of ten
            step = np.where(self.roots > 0, np.minimum(step, self.roots / 2**10), step)
        rise = (self._curve(self.roots + step) - self._curve(self.roots - step)).values
        return contrasts.scaled(-2 * step / rise, self.roots)

    def limits(self, tests: Tests, alpha: float) -> Array:
        """Return the x on each side of a root at which its reading leaves the prediction band.

        The interval holds every x among the standards whose band holds the reading.
        """
        alpha = check_alpha(alpha)
        x = self._grid
        curve = self._curve(x)
        variances = curve.variances + self._reading_variances(x[None])
        reach = curve.reference.critical(alpha) * np.sqrt(variances)
        excluded = ~(np.abs(curve.values - self.readings[:, None]) <= reach)
        # On a plateau the band may leave a reading and then return to it.
        low, high = self._range
        fitting = np.where(~excluded & (low <= x) & (x <= high), x, self.roots[:, None])
        least = np.minimum(fitting.min(axis=1), self.roots)
        greatest = np.maximum(fitting.max(axis=1), self.roots)
        below = excluded & (x < least[:, None])
        above = excluded & (x > greatest[:, None])
        ends = x[::-1][below[:, ::-1].argmax(axis=1)], x[above.argmax(axis=1)]

        def covers(at: Array) -> Array:
            curve = self._curve(at)
            sd = np.sqrt(curve.variances + self._reading_variances(at[:, None])[:, 0])
            return np.abs(curve.values - self.readings) <= curve.reference.critical(alpha) * sd

        lower = np.where(below.any(axis=1), _bisect(covers, least, ends[0]), -np.inf)
        upper = np.where(above.any(axis=1), _bisect(covers, greatest, ends[1]), np.inf)
        limits = np.column_stack([lower, upper])
        if not self._has_clear_direction(alpha):
            # If the curve may run either way, values far on the other side fit the reading too.
            limits[np.isinf(limits).any(axis=1)] = -np.inf, np.inf
        limits[np.isnan(self.roots)] = np.nan
        return limits

    def _has_clear_direction(self, alpha: float) -> bool:
        """Return whether the curve differs significantly between the first and last standards."""
        low, high = self._range
        rise = self._curve(np.array([high])) - self._curve(np.array([low]))
        return bool((np.abs(rise.values) > rise.reference.critical(alpha) * rise.sd).all())

    @np.errstate(all="ignore")
    def _reading_variances(self, x: Array) -> Array:
        """Return each reading's variance (rows) at each x (columns), or NaN with no weight."""
        if callable(self.weights):
            weights = np.broadcast_to(np.asarray(self.weights(x.ravel()), float), x.size)
            weights = weights.reshape(x.shape)
        else:
            weights = self.weights[:, None]
        return np.where(weights > 0, self.variance / weights, np.nan)

    @property
    def _range(self) -> tuple[float, float]:
        """The least and the greatest x among the standards."""
        predictor = self.fit.sample.predictors[self.variable]
        return predictor.low, predictor.high

    @cached_property
    def _grid(self) -> Array:
        """Points in order, from far below the data to far above, and close to 0 for a logarithm."""
        low, high = self._range
        beyond = (high - low) * _OUTSIDE
        inside = [np.linspace(low, high, _INSIDE)]
        outside = [low - beyond, high + beyond]
        if low > 0:
            inside.append(np.geomspace(low, high, _INSIDE))
            outside.append(low * 2.0 ** -np.arange(0.25, 60, 0.25))
        return np.unique(np.hstack([*inside, *map(self._reachable, outside)]))

    def _reachable(self, x: Array) -> Array:
        """Return a leading part of ``x`` on which the curve can be computed without an error."""
        while len(x):
            with contextlib.suppress(EslLinearError):
                self._curve(x)
                break
            x = x[: len(x) * 3 // 4]
        return x

    def _curve(self, x: Array) -> Contrasts:
        """Return the fitted curve at some points. It is NaN where a term is undefined."""
        sample = self.fit.sample
        origin = self.fit.estimate.origin
        rows = np.full((len(x), len(origin) - 1), np.nan)
        with quietly():
            table = new_table(sample, pd.DataFrame({self.variable: x, **self.held}))
        if table.n_used:
            rows[table.at()] = matrix(sample.design, table, origin)[:, :-1]
        return Contrasts(self.fit, rows)


def _main_branches(curve: Array, inside: Array) -> Array:
    """Return which steps of a curve lie on a branch that holds the standards.

    A branch is a run of steps that all rise or all fall. It holds the standards if a good part of
    the curve's rise or fall over the steps ``inside`` their range is its own.
    """
    changes = np.diff(curve)
    # A step that is lost in rounding keeps the direction of the step before it.
    clear = ~(np.abs(changes) <= _ROUNDING * np.abs(changes[inside]).max())
    directions = np.sign(changes[np.maximum.accumulate(np.where(clear, np.arange(len(clear)), 0))])
    branches = np.r_[0, np.cumsum(directions[1:] != directions[:-1])]
    rises = np.bincount(branches, np.nan_to_num(np.abs(changes)) * inside)
    return (rises > _MAIN_BRANCH * rises.max())[branches]


def _bisect(holds: Callable[[Array], Array], inside: Array, outside: Array) -> Array:
    """Return where a condition stops holding, between each point ``inside`` and one ``outside``."""
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        within = holds(middle)
        inside = np.where(within, middle, inside)
        outside = np.where(within, outside, middle)
    return inside


def inverse_of(
    fit: PointFit,
    y: ArrayLike,
    variable: str | None,
    at: Mapping[str, object] | None,
    replicates: int,
    weights: ReadingWeights | None,
) -> Inverse:
    """Check the arguments of ``inverse_predict``, and return the problem that they pose."""
    sample = fit.sample
    if sample.weighted and weights is None:
        raise EslLinearError(
            "The curve was fitted with weights, so a new reading needs one too. Give it as "
            "weights=, either a number or a function of x such as lambda x: 1 / x**2."
        )
    variance = reading_variance(fit, "inverse_predict", has_weight=True)
    variance /= check_count("replicates", replicates, 1)
    fixed = values_given(sample, at)
    free = [c for c in sample.predictors if c not in fixed and c != sample.design.ones_column]
    named = columns_named(sample, free[:1] if variable is None else [variable], "variable")
    if len(free) != 1 or named != free or any(len(values) > 1 for values in fixed.values()):
        raise EslLinearError(
            "inverse_predict estimates one predictor, and needs one value for each of the "
            f"others, as in variable='dose', at={{'batch': 'A'}}. The columns are "
            f"{listing(sample.predictors)}."
        )
    predictor = sample.predictors[free[0]]
    if predictor.kind != "number" or predictor.levels or not predictor.low < predictor.high:
        raise EslLinearError(f"inverse_predict finds a number, and {free[0]!r} is not one here.")
    given = _vector(y, "y")
    transform = to_undo(sample.design, "response")
    readings = transform.apply(given) if transform else given.astype(float)
    readings = np.where(np.isfinite(readings), readings, np.nan)
    if np.isnan(readings).all():
        raise EslLinearError(
            f"y must be readings for which {sample.design.formula.response.name} is a number."
        )
    held = {column: values[0] for column, values in fixed.items()}
    if ones := sample.design.ones_column:
        held[ones] = 1.0
    checked = weights if callable(weights) else _reading_weights(weights, len(readings))
    return Inverse(fit, free[0], held, given, readings, variance, checked)


def _reading_weights(weights: ArrayLike | None, count: int) -> Array:
    """Return a positive weight for each of so many readings."""
    values = _vector(1 if weights is None else weights, "weights")
    if len(values) not in (1, count) or not (np.isfinite(values) & (values > 0)).all():
        raise EslLinearError(
            "weights must be a positive number, one for each reading, or a function of x."
        )
    return np.broadcast_to(values, count)


def _vector(given: ArrayLike, name: str) -> Array:
    """Return a number, a list or a single column as a vector, with NaN for what is no number."""
    values = np.array(given, object).squeeze()
    if values.ndim > 1:
        raise EslLinearError(
            f"{name} must be a number or a list, but it has the shape {values.shape}. If each row "
            f"holds replicates of one sample, give their means, with replicates={values.shape[1]}."
        )
    scalars = [value if np.ndim(value) == 0 else None for value in values.ravel()]
    return pd.to_numeric(pd.Series(scalars, dtype=object), errors="coerce").to_numpy()
