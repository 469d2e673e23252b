"""Inverse prediction: the x at which a fitted curve gives a reading, and those that could."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_alpha, listing, quietly
from esl_linear._data.new_rows import new_table
from esl_linear._data.table import matrix
from esl_linear._design.response import to_undo
from esl_linear._effects.grid import columns_named, values_given
from esl_linear._estimation.fit import PointFit
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.simultaneous import Tests
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_INSIDE = 257  # points across the data's range
_OUTSIDE = 2.0 ** np.arange(-8, 30, 0.25)  # and these multiples of it beyond each end
_HALVINGS = 56
_STEP = 2.0**-17  # of the range, for a slope


@dataclass(frozen=True)
class Inverse:
    """Some readings against the curve of one variable, with the other columns held."""

    fit: PointFit
    variable: str
    held: Mapping[str, Any]
    readings: Array  # on the modelled scale
    noise: float  # the variance of one

    @cached_property
    def roots(self) -> Array:
        """The x of each reading: within the data's range if it can be, or else the nearest."""
        x, (low, high) = self._grid, self._range
        above = self._at(x).values - self.readings[:, None]
        crosses = (above[:, :-1] * above[:, 1:] < 0) | (above[:, :-1] == 0)
        distance = np.where(crosses, np.maximum(low - x[1:], x[:-1] - high).clip(0), np.inf)
        for count, fault in zip(((distance == 0).sum(1) > 1, ~crosses.any(1)), _FAULTS):
            if count.any():
                raise EslLinearError(fault.format(self.variable, np.flatnonzero(count)[0] + 1))
        first = distance.argmin(axis=1)
        side = np.sign(above[np.arange(len(first)), first])
        return _edge(
            lambda at: side * (self._at(at).values - self.readings) > 0, x[first], x[first + 1]
        )

    @property
    def contrasts(self) -> Contrasts:
        """The curve at the roots, with the readings' noise."""
        return self._at(self.roots)

    def linearised(self, contrasts: Contrasts) -> Contrasts:
        step = _STEP * np.ptp(self._range)
        rise = (self._at(self.roots + step) - self._at(self.roots - step)).values
        return contrasts.scaled(-2 * step / rise, self.roots)

    def limits(self, tests: Tests, alpha: float) -> Array:
        """Where the prediction interval stops holding each reading."""
        x, curve = self._grid, self._at(self._grid)
        outside = self._excess(curve, self.readings[:, None], check_alpha(alpha)) > 0
        below, above = outside & (x < self.roots[:, None]), outside & (x > self.roots[:, None])
        ends = x[::-1][below[:, ::-1].argmax(axis=1)], x[above.argmax(axis=1)]

        def holds(at: Array) -> Array:
            return self._excess(self._at(at), self.readings, alpha) <= 0

        limits = np.column_stack([_edge(holds, self.roots, end) for end in ends])
        # With no bound on one side, values far on the other may hold the reading too.
        bounded = below.any(axis=1) & above.any(axis=1)
        return np.where(np.reshape(bounded, (-1, 1)), limits, [-np.inf, np.inf])

    @staticmethod
    def _excess(curve: Contrasts, readings: Array, alpha: float) -> Array:
        return np.abs(curve.values - readings) - curve.reference.critical(alpha) * curve.sd

    @property
    def _range(self) -> tuple[float, float]:
        predictor = self.fit.sample.predictors[self.variable]
        return predictor.low, predictor.high

    @cached_property
    def _grid(self) -> Array:
        """Points in order, from far below the data to far above, or to 0 for a logarithm."""
        low, high = self._range
        beyond, near_zero = (high - low) * _OUTSIDE, low * 2.0 ** -np.arange(60 * (low > 0))
        outside = map(self._reachable, (low - beyond, near_zero, high + beyond))
        return np.unique(np.hstack([np.linspace(low, high, _INSIDE), *outside]))

    def _reachable(self, x: Array) -> Array:
        """The first of these points, short of any at which a term overflows or is refused."""
        while len(x):
            with contextlib.suppress(EslLinearError):
                self._at(x)
                break
            x = x[: len(x) * 3 // 4]
        return x

    def _at(self, x: Array) -> Contrasts:
        """The curve at some points. It is NaN where a term is undefined."""
        sample, origin = self.fit.sample, self.fit.estimate.origin
        rows = np.full((len(x), len(origin) - 1), np.nan)
        with quietly():
            table = new_table(sample, pd.DataFrame({self.variable: x, **self.held}))
        rows[table.at()] = matrix(sample.design, table, origin)[:, :-1]
        return Contrasts(self.fit, rows, noise=np.full(len(x), self.noise))


_FAULTS = (
    "The curve gives reading {1} at several values of {0} in the data's range. Fit the part in "
    "which it only rises or only falls.",
    "The curve never reaches reading {1}, at any value of {0}. Check the reading's units.",
)


def _edge(holds: Callable[[Array], Array], inside: Array, outside: Array) -> Array:
    """Where a condition stops holding, between each point ``inside`` and one ``outside``."""
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        within = holds(middle)
        inside, outside = np.where(within, middle, inside), np.where(within, outside, middle)
    return inside


def inverse_of(fit: PointFit, y: Any, variable: Any, at: Any, noise: float) -> Inverse:
    """Check the user's arguments."""
    sample = fit.sample
    given = values_given(sample, at)
    free = [c for c in sample.predictors if c not in given and c != sample.design.ones_column]
    named = columns_named(sample, free[:1] if variable is None else [variable], "variable")
    if len(free) != 1 or named != free or any(len(values) > 1 for values in given.values()):
        raise EslLinearError(
            "inverse_predict finds one column, and needs one value of each other, as in "
            f"variable='dose', at={{'batch': 'A'}}. The columns are {listing(sample.predictors)}."
        )
    if (own := sample.predictors[free[0]]).kind != "number" or own.levels or not own.low < own.high:
        raise EslLinearError(f"inverse_predict finds a number, and {free[0]!r} is not one here.")
    readings = np.ravel(pd.to_numeric(pd.Series(y), errors="coerce")).astype(float)
    if transform := to_undo(sample.design, "response"):
        readings = transform.apply(readings)
    if not (len(readings) and np.isfinite(readings).all()):
        raise EslLinearError(
            f"y must be readings for which {sample.design.formula.response.name} is a number."
        )
    held = {column: values[0] for column, values in given.items()}
    held |= {ones: 1.0} if (ones := sample.design.ones_column) else {}
    return Inverse(fit, free[0], held, readings, noise)
