"""The exact lasso path: least angle regression, with drops."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from esl_linear._linalg.family import Candidates, Family, descending
from esl_linear._linalg.moments import EPS, column_norms, triangular, triangular_inverse
from esl_linear._linalg.quick_lasso import quick_knots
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
_WATCHED = 150  # inactive columns that a wide path follows: those nearest to entering
_STRETCH = 40  # knots between checks of the other columns
_QUICK_STRETCH = 50
_NINE_DIGITS = 1e-9
_DOUBT = 1e7 * EPS  # a column is left unwatched only while its ratio is known to seven digits


class Knots(NamedTuple):
    """λ at each knot, falling, and a column for each with the slopes that are ever ``used``."""

    lams: Array
    used: Array
    slopes: Array

    def at(self, lams: Array) -> Array:
        """The used slopes at these penalties."""
        place = np.interp(-lams, -self.lams, np.arange(len(self.lams)))
        before = place.astype(int)
        step = place - before
        return self.slopes[:, before] * (1 - step) + self.slopes[:, before + (step > 0)] * step


class _Point(NamedTuple):
    """The solution just after a column has entered or left."""

    lam: float
    watched: Array  # the columns that the next two fields describe, in order
    slopes: Array
    ratios: Array  # xⱼᵀ(y − Xβ) / λ, which is the slope's sign for an active column
    active: Array
    exact: bool = False  # the path ends here with no residual, so no column has more to add


@dataclass(frozen=True)
class LassoFamily(Family):
    """The minimisers of ½·RSS + λ Σ |βⱼ|. They are linear in λ between knots."""

    columns: Standardized
    share: float = 1.0  # of the rows: a training fold's penalty is smaller in proportion

    @cached_property
    def knots(self) -> Knots:
        """The whole path, down to λ = 0."""
        return _knots(self.columns.matrix, self.columns, 0.0)

    def grid(self, held_out: bool = False) -> Array:
        """The knots, where a criterion of RSS and edf is least. Held-out error needs more."""
        knots = self.knots.lams
        if len(knots) == 1 or not held_out:
            return knots
        low = max(min(knots[-2] / 10, knots[0] / 1000), knots[0] * _DEEPEST)
        return descending(knots, np.geomspace(knots[0], low, _BETWEEN_KNOTS)[1:])

    def at(self, values: Array) -> Candidates:
        """The fits with these penalties. The path is followed no further than they need."""
        lams, columns, matrix = values * self.share, self.columns, self.columns.matrix
        knots = (
            self.knots
            if "knots" in vars(self)
            else _knots(matrix, columns, lams.min(), self.share != 1)
        )
        found = knots.at(lams)
        lengths = column_norms(matrix[:, -1:] - matrix[:, knots.used] @ found)
        lengths[lengths <= columns.noise[-1] + columns.noise[knots.used] @ np.abs(found)] = 0
        edf = np.count_nonzero(found, axis=0)
        return columns.sparse_candidates(knots.used, found, lengths**2, edf)

    def placed(self, values: Array) -> dict[str, Array]:
        """Σ |βⱼ| as a fraction of its value at the end of the path."""
        total = np.abs(self.knots.slopes[:, -1]).sum()
        return {"fraction": np.abs(self.knots.at(values * self.share)).sum(axis=0) / (total or 1)}

    def penalty_for(self, fraction: float) -> float:
        """The λ at which Σ |βⱼ| is this fraction of its value at the end of the path."""
        lams, _, slopes = self.knots
        norms = np.maximum.accumulate(np.abs(slopes).sum(axis=0))
        return float(np.interp(fraction * norms[-1], norms, lams))


def _knots(matrix: Array, columns: Standardized, least: float, scored_only: bool = False) -> Knots:
    """The path from the λ at which every slope is 0, to the first knot below ``least``.

    One that is to be ``scored_only`` on held-out rows needs nine digits, not all.
    """
    found = {}
    screened = partial(_screened, quick=scored_only)
    points = screened if matrix.shape[1] > 2 * (len(matrix) + _WATCHED) else _unscreened
    for point in islice(points(matrix, columns, least), _MAX_KNOTS * (min(matrix.shape) + 10)):
        found[point.lam] = point.watched[point.slopes != 0], point.slopes[point.slopes != 0]
        if point.lam < least or not point.lam:
            break
    else:
        raise EslLinearError(
            "The lasso path does not settle, as some columns are almost the same. "
            "Keep one of each such set, or use ridge."
        )
    used = np.unique(np.concatenate([nonzero for nonzero, _ in found.values()]))
    slopes = np.zeros((len(used), len(found)))
    for knot, (nonzero, values) in enumerate(found.values()):
        slopes[np.searchsorted(used, nonzero), knot] = values
    return Knots(np.array(list(found)), used, slopes)


def _start(triangle: Triangle) -> _Point:
    inner = _inner_products(triangle, triangle.noise[-1])
    lam, everything = float(np.abs(inner).max()), np.arange(len(inner))
    return _Point(lam, everything, np.zeros(len(inner)), inner / (lam or 1), everything[:0])


def _unscreened(matrix: Array, columns: Standardized, least: float) -> Iterator[_Point]:
    triangle = Triangle(matrix, columns.noise)
    yield (start := _start(triangle))
    yield from _homotopy(triangle, columns.rank_noise, start, least)


def _screened(matrix: Array, columns: Standardized, least: float, quick: bool) -> Iterator[_Point]:
    """The same path on wide data, watching only the columns that are near to entering.

    Inner products are linear between knots, so a column that is within bounds at each knot of a
    stretch had no part in it. Otherwise the path goes back, and watches that column too.

    A ``quick`` stretch counts only as far as it meets the conditions for a minimum. If that is
    nowhere, it is made again with care.
    """
    x, y, lengths = matrix[:, :-1], matrix[:, -1], column_norms(matrix)
    yield (point := _start(Triangle(matrix, columns.noise)))
    ratios, suspects = point.ratios, point.active
    while True:
        count = len(point.active) + _WATCHED
        nearest = np.argpartition(-np.abs(ratios), count)[:count]
        watched = np.unique(np.concatenate([point.active, nearest, suspects]))
        slopes = np.zeros(len(ratios))
        slopes[point.watched] = point.slopes
        start = _Point(point.lam, watched, slopes[watched], ratios[watched], point.active)
        near = x[:, watched]
        stretch = _quick_stretch(near, y, start) if quick and len(point.active) else []
        if not stretch:
            triangle = _resumed(matrix, columns.noise, start)
            path = _homotopy(triangle, columns.rank_noise[np.append(watched, -1)], start, least)
            stretch = list(islice(path, 1 if quick and not len(point.active) else _STRETCH))
        slopes, lams = (np.array(own) for own in zip(*((p.slopes, p.lam) for p in stretch)))
        inner = (y - slopes @ near.T) @ x
        doubts = _DOUBT * (lengths[-1] + np.abs(slopes) @ lengths[watched])
        sizes, clear = np.abs(inner), len(stretch)
        sizes[:, watched] = 0
        for knot in np.flatnonzero(sizes.max(axis=1) + doubts * lengths[:-1].max() > lams).tolist():
            beyond = sizes[knot] + doubts[knot] * lengths[:-1] > lams[knot]
            beyond[watched] = False
            if beyond.any() and not stretch[knot].exact:
                clear = knot
                break
        yield from stretch[:clear]
        if clear:
            point, suspects = stretch[clear - 1], watched[:0]
            ratios = inner[clear - 1] / point.lam
            ratios[watched] = point.ratios
        if clear < len(stretch):
            suspects = np.union1d(suspects, np.flatnonzero(beyond))


def _quick_stretch(x: Array, y: Array, start: _Point) -> list[_Point]:
    """The next knots, as far as they are optimal for penalties that are right to nine digits."""
    active = np.searchsorted(start.watched, start.active)
    lams, slopes, signs = quick_knots(
        x, start.lam, start.slopes, start.ratios, active, _QUICK_STRETCH
    )
    ratios = (y - slopes @ x.T) @ x / lams[:, None]
    excess = np.where(signs, np.abs(ratios - signs), np.abs(ratios) - 1)
    optimal = (excess.max(axis=1) <= _NINE_DIGITS) & ((slopes * signs).min(axis=1) >= 0)
    ratios = np.where(signs, signs, ratios.clip(-1, 1))
    return [
        _Point(lams[j], start.watched, slopes[j], ratios[j], start.watched[signs[j] != 0])
        for j in range(np.append(optimal, False).argmin())
    ]


def _resumed(matrix: Array, noise: Array, point: _Point) -> Triangle:
    """The triangle of the watched columns and the response, with the active ones entered."""
    kept, active = np.append(point.watched, -1), np.searchsorted(point.watched, point.active)
    if not len(active):
        return Triangle(matrix[:, kept], noise[kept])
    rotation, r = np.linalg.qr(matrix[:, point.active], mode="complete")
    triangle = Triangle(rotation.T @ matrix[:, kept], noise[kept])
    triangle.matrix[:, active], triangle.active = r, active.tolist()
    triangle.inverse[:] = triangular_inverse(r[: len(active)])
    return triangle


def _homotopy(
    triangle: Triangle, rank_noise: Array, start: _Point, least: float
) -> Iterator[_Point]:
    """Follow the solution down from ``start``, until λ is 0 or below ``least``.

    Each segment heads for the least-squares fit of the active columns, which it would reach
    at λ = 0. A step is measured in odds: the part of that way gone over the part left. Odds keep
    their digits both where λ hardly moves (near copies) and where it collapses (unequal units).
    """
    lam, watched, slopes, ratios = start[:4]
    while lam >= least:
        floor = float(triangle.tolerance(-1))  # a residual this short is rounding error
        target = _least_squares(triangle, _SHARP * floor)
        pull = _inner_products(triangle, floor) / (lam or 1)
        leaving = ratios * target < 0
        gaps = np.where(leaving, np.abs(slopes), 1 - np.sign(pull) * ratios)
        speeds = np.abs(np.where(leaving, target, pull))
        slack = _TIE * np.where(leaving, gaps, 1)
        odds, due = _next_event(triangle, rank_noise, floor, gaps, speeds, slack)
        if not due.any():
            exact = np.linalg.norm(triangle.residual[:, -1]) <= floor
            yield _Point(0.0, watched, target, ratios, watched[triangle.active], bool(exact))
            return
        lam /= 1 + odds
        slopes = np.where(due & leaving, 0, (slopes + odds * target) / (1 + odds))
        ratios = np.where(due & ~leaving, np.sign(pull), ratios + odds * pull)
        column = int(due.argmax())  # taking the first of a tie rules out cycles
        if leaving[column]:
            triangle.drop([column])
        else:
            triangle.add(column)
        yield _Point(lam, watched, slopes, ratios, watched[triangle.active])


def _least_squares(triangle: Triangle, noise: float) -> Array:
    """The slopes of the active columns. Those that only rounding keeps from 0 are 0."""
    slopes, active = np.zeros(triangle.matrix.shape[1] - 1), np.array(triangle.active, int)
    if not len(active):
        return slopes
    r, effects = triangle.explained[:, active], triangle.explained[:, -1]
    found = blas.dtrsv(r, effects)  # solve_triangular spends longer on its arguments
    needed = np.abs(found) > noise * column_norms(triangle.inverse.T)
    if not needed.all():
        fewer = triangular(np.column_stack([r[:, needed], effects]))
        if abs(fewer[-1, -1]) <= noise * np.sqrt(len(active)):  # or they stand in for each other
            active, found = active[needed], np.linalg.solve(fewer[:-1, :-1], fewer[:-1, -1])
    slopes[active] = found
    return slopes


def _inner_products(triangle: Triangle, floor: float) -> Array:
    """Each column's inner product with the least-squares residual; 0 if it is rounding error."""
    resid = triangle.residual[:, -1]
    inner, length = resid @ triangle.residual[:, :-1], np.linalg.norm(resid)
    if length <= floor:
        return np.zeros(len(inner))
    return np.where(np.abs(inner) > _SHARP * triangle.noise[:-1] * length, inner, 0)


def _next_event(
    triangle: Triangle, rank_noise: Array, floor: float, gaps: Array, speeds: Array, slack: Array
) -> tuple[float, Array]:
    """The odds at which the first gap closes, and which columns then enter or leave."""
    while (moving := speeds > 0).any():
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = float(np.where(gaps > slack, gaps / speeds, 0)[moving].min())
        due = moving & (gaps - odds * speeds <= slack)
        column = int(due.argmax())
        if column in triangle.active or _adds_something(triangle, rank_noise, floor, column):
            return odds, due
        speeds[column] = 0
    return np.inf, moving


def _adds_something(triangle: Triangle, rank_noise: Array, floor: float, column: int) -> bool:
    """Whether a column is not aliased, and would improve the fit by more than rounding."""
    part = triangle.residual[:, column]
    length, inner = np.sqrt(part @ part), abs(part @ triangle.residual[:, -1])
    independent = length > triangle.tolerance(column, rank_noise)
    return bool(independent and inner > length * (_SHARP * floor))
