"""The exact lasso path: least angle regression, with drops."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from esl_linear._linalg.family import Candidates, Family, descending
from esl_linear._linalg.moments import column_norms, triangular
from esl_linear._linalg.standardized import Standardized
from esl_linear._linalg.triangle import Triangle
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_TIE = 1e-12  # events this close, in proportion, happen together
# The test of rank allows for rounding generously. To call a slope 0 takes a sharper bound.
_SHARP = 1 / 16
_BETWEEN_KNOTS = 100
_DEEPEST = 1e-8  # of the first knot: a grid that went lower would be too coarse above
_MAX_KNOTS = 100  # for each column that can be active; a path that settles needs only a few


@dataclass(frozen=True)
class LassoFamily(Family):
    """The minimisers of ½·RSS + λ Σ |βⱼ|. They are linear in λ between knots."""

    columns: Standardized
    share: float = 1.0  # of the rows: a training fold's penalty is smaller in proportion

    @cached_property
    def knots(self) -> tuple[Array, Array]:
        """λ at each knot, falling to 0, and a column of slopes for each."""
        return _homotopy(Triangle(self.columns.matrix, self.columns.noise), self.columns.rank_noise)

    def grid(self, held_out: bool = False) -> Array:
        """The knots, where a criterion of RSS and edf is least. Held-out error needs more."""
        knots = self.knots[0]
        if len(knots) == 1 or not held_out:
            return knots
        low = max(min(knots[-2] / 10, knots[0] / 1000), knots[0] * _DEEPEST)
        return descending(knots, np.geomspace(knots[0], low, _BETWEEN_KNOTS)[1:])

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
        norms = np.maximum.accumulate(np.abs(slopes).sum(axis=0))
        return float(np.interp(fraction * norms[-1], norms, lams))


def _homotopy(triangle: Triangle, rank_noise: Array) -> tuple[Array, Array]:
    """Follow the solution down from the λ at which every slope is 0.

    Each segment heads for the least-squares fit of the active columns, which it would reach
    at λ = 0. A step is measured in odds: the part of that way gone over the part left. Odds keep
    their digits both where λ hardly moves (near copies) and where it collapses (unequal units).
    """
    inner = _inner_products(triangle)
    lam, slopes = float(np.abs(inner).max()), np.zeros(len(inner))
    ratios = inner / (lam or 1)  # xⱼᵀ(y − Xβ) / λ, which is the slope's sign for an active column
    knots = {lam: slopes}
    for _ in range(_MAX_KNOTS * (min(triangle.matrix.shape) + 10)):
        target, pull = _least_squares(triangle), _inner_products(triangle) / (lam or 1)
        leaving = ratios * target < 0
        gaps = np.where(leaving, np.abs(slopes), 1 - np.sign(pull) * ratios)
        speeds = np.abs(np.where(leaving, target, pull))
        slack = _TIE * np.where(leaving, gaps, 1)
        odds, due = _next_event(triangle, rank_noise, gaps, speeds, slack)
        if not due.any():
            knots[0.0] = target
            return np.array(list(knots)), np.column_stack(list(knots.values()))
        lam /= 1 + odds
        knots[lam] = slopes = np.where(due & leaving, 0, (slopes + odds * target) / (1 + odds))
        ratios = np.where(due & ~leaving, np.sign(pull), ratios + odds * pull)
        column = int(due.argmax())  # taking the first of a tie rules out cycles
        if leaving[column]:
            triangle.drop([column])
        else:
            triangle.add(column)
    raise EslLinearError(
        "The lasso path does not settle, as some columns are almost the same. "
        "Keep one of each such set, or use ridge."
    )


def _least_squares(triangle: Triangle) -> Array:
    """The slopes of the active columns. Those that only rounding keeps from 0 are 0."""
    slopes, active = np.zeros(triangle.matrix.shape[1] - 1), np.array(triangle.active, int)
    if not len(active):
        return slopes
    r, effects = triangle.explained[:, active], triangle.explained[:, -1]
    found, noise = solve_triangular(r, effects, check_finite=False), _response_noise(triangle)
    needed = np.abs(found) > noise * column_norms(triangle.inverse.T)
    if not needed.all():
        fewer = triangular(np.column_stack([r[:, needed], effects]))
        if abs(fewer[-1, -1]) <= noise * np.sqrt(len(active)):  # or they stand in for each other
            active, found = active[needed], np.linalg.solve(fewer[:-1, :-1], fewer[:-1, -1])
    slopes[active] = found
    return slopes


def _inner_products(triangle: Triangle) -> Array:
    """Each column's inner product with the least-squares residual; 0 if it is rounding error."""
    resid = triangle.residual[:, -1]
    inner, length = resid @ triangle.residual[:, :-1], np.linalg.norm(resid)
    if length <= triangle.tolerance(-1):
        return np.zeros(len(inner))
    return np.where(np.abs(inner) > _SHARP * triangle.noise[:-1] * length, inner, 0)


def _next_event(
    triangle: Triangle, rank_noise: Array, gaps: Array, speeds: Array, slack: Array
) -> tuple[float, Array]:
    """The odds at which the first gap closes, and which columns then enter or leave."""
    while (moving := speeds > 0).any():
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = float(np.where(gaps > slack, gaps / speeds, 0)[moving].min())
        due = moving & (gaps - odds * speeds <= slack)
        column = int(due.argmax())
        if column in triangle.active or _adds_something(triangle, rank_noise, column):
            return odds, due
        speeds[column] = 0
    return np.inf, moving


def _adds_something(triangle: Triangle, rank_noise: Array, column: int) -> bool:
    """Whether a column is not aliased, and would improve the fit by more than rounding."""
    part = triangle.residual[:, column]
    length, inner = np.sqrt(part @ part), abs(part @ triangle.residual[:, -1])
    independent = length > triangle.tolerance(column, rank_noise)
    return bool(independent and inner > length * _response_noise(triangle))


def _response_noise(triangle: Triangle) -> float:
    return _SHARP * float(triangle.tolerance(-1))
