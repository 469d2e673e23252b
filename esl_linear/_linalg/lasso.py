"""The exact lasso path: least angle regression, with drops."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from esl_linear._linalg.factor import column_norms
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.standardized import Standardized
from esl_linear._linalg.triangle import Triangle
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_TIE = 1 - 1e-11


@dataclass(frozen=True)
class LassoFamily:
    """The minimisers of ½·RSS + λ Σ |βⱼ|. They are linear in λ between knots."""

    columns: Standardized
    share: float = 1.0  # of the rows: a training fold's penalty is smaller in proportion

    @cached_property
    def knots(self) -> tuple[Array, Array]:
        """λ at each knot, falling to 0, and a column of slopes for each."""
        return _homotopy(Triangle(self.columns.matrix, self.columns.noise))

    @property
    def grid(self) -> Array:
        """The knots."""
        return self.knots[0]

    def at(self, values: Array) -> Candidates:
        """The fits with these penalties."""
        lams, slopes = self.knots
        place = np.interp(-values * self.share, -lams, np.arange(len(lams)))
        before = place.astype(int)
        step = place - before
        found = slopes[:, before] * (1 - step) + slopes[:, before + (step > 0)] * step
        matrix, total = self.columns.matrix, np.abs(slopes[:, -1]).sum()
        lengths = column_norms(matrix[:, -1:] - matrix[:, :-1] @ found)
        lengths[lengths <= self.columns.noise[-1] + self.columns.noise[:-1] @ np.abs(found)] = 0
        fraction = np.abs(found).sum(axis=0) / (total or 1)
        edf = np.count_nonzero(found, axis=0)
        return self.columns.candidates(found, lengths**2, edf, fraction=fraction)

    def penalty_for(self, fraction: float) -> float:
        """The λ at which Σ |βⱼ| is this fraction of its value at the end of the path."""
        lams, slopes = self.knots
        norms = np.abs(slopes).sum(axis=0)
        return float(np.interp(fraction * norms[-1], norms, lams))


def _homotopy(triangle: Triangle) -> tuple[Array, Array]:
    """Follow the solution down from λ = ∞. On each piece, the active slopes are a − λb."""
    count = triangle.matrix.shape[1] - 1
    signs, lam = np.zeros(count), np.inf
    knots: dict[float, Array] = {}
    for _ in range(100 * (min(triangle.matrix.shape) + 10)):
        active = triangle.active
        direction = signs[active] @ triangle.inverse
        a, b = triangle.inverse @ triangle.explained[:, -1], triangle.inverse @ direction
        events, sides = _entries(triangle, direction, lam)
        with np.errstate(divide="ignore", invalid="ignore"):
            events[active] = np.where(signs[active] * a < 0, np.minimum(np.abs(a / b), lam), 0)
        column = _next_event(triangle, events)
        if column is None or events[column] < lam * _TIE:
            lam = 0.0 if column is None else float(events[column])
            knots[lam] = np.zeros(count)
            knots[lam][active] = np.where(signs[active] * (a - lam * b) > 0, a - lam * b, 0)
        if column is None:
            return np.array(list(knots)), np.column_stack(list(knots.values()))
        if column in active:
            knots[lam][column] = 0
            triangle.drop([column])
        else:
            signs[column] = sides[column]
            triangle.add(column)
    raise EslLinearError(
        "The lasso path does not settle, as some columns are almost the same. Remove those."
    )


def _entries(triangle: Triangle, direction: Array, lam: float) -> tuple[Array, Array]:
    """The λ at which each column's inner product with the residual, u + λv, reaches ±λ."""
    resid = triangle.residual[:, -1]
    u, v = resid @ triangle.residual[:, :-1], direction @ triangle.explained[:, :-1]
    sides, length = np.sign(u), float(np.linalg.norm(resid))
    if length <= triangle.tolerance(-1):
        return np.zeros(len(u)), sides
    with np.errstate(divide="ignore", invalid="ignore"):
        events = np.minimum(np.abs(u) / np.maximum(1 - sides * v, 0), lam)
    return np.where(np.abs(u) > triangle.noise[:-1] * length, events, 0), sides


def _next_event(triangle: Triangle, events: Array) -> int | None:
    """The column that enters or leaves next. Taking the first of a tie rules out cycles."""
    while events.max(initial=0) > 0:
        column = int(np.argmax(events >= events.max() * _TIE))
        if column in triangle.active:
            return column
        if np.linalg.norm(triangle.residual[:, column]) > triangle.tolerance(column):
            return column
        events[column] = 0  # the active columns already span it
    return None
