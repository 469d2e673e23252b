"""The exact lasso path: least angle regression, with drops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from esl_linear._linalg.family import Candidates, Family, descending
from esl_linear._linalg.moments import EPS, column_norms, triangular, triangular_inverse
from esl_linear._linalg.triangle import Triangle
from esl_linear._methods.shrinkage.lasso_segment import NEARLY_TIED, Segment, quick_segment
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_TIE = 1e-12  # events this close, in proportion, happen together
_SAME = 64 * EPS  # columns this close, in proportion, differ only by rounding
# The test of rank allows for rounding generously. To call a slope 0 takes a sharper bound.
_SHARP = 1 / 16
_BETWEEN_KNOTS = 100
_DEEPEST = 1e-8  # of the first knot: a grid that went lower would be too coarse above
_MAX_KNOTS = 100  # for each column that can be active; a path that settles needs only a few
_WATCHED = 180  # inactive columns that a wide path follows: those nearest to entering
_QUICK_KNOTS = 20  # in a quick segment, and more as columns enter, since they slow its setting up
_CAREFUL_KNOTS = 40  # the most in a careful segment, before the other columns are checked
_WORTHWHILE_KNOTS = 8  # fewer do not repay setting up the quick method
_FEWEST_FOR_QUICK = 20  # with fewer columns, setting up the quick method costs more than it saves
_SINGLE_DOUBT = 1e-3  # float32 may check the columns while it gives their ratios to three digits
_DOUBT = 1e7 * EPS  # a column is left unwatched only while its ratio is known to seven digits


class Knots(NamedTuple):
    """The path at its knots: each λ, falling, and a column of slopes for each.

    ``slopes`` has rows only for the columns ``used``, which are active somewhere on the path.
    """

    lams: Array
    used: Array
    slopes: Array

    def at(self, lams: Array) -> Array:
        """Return the slopes of the used columns at these penalties, by linear interpolation."""
        place = np.interp(-lams, -self.lams, np.arange(len(self.lams)))
        before = place.astype(int)
        step = place - before
        return self.slopes[:, before] * (1 - step) + self.slopes[:, before + (step > 0)] * step


@dataclass(frozen=True)
class LassoFamily(Family):
    """The minimisers of ½·RSS + λ Σ |βⱼ|. They are linear in λ between knots."""

    columns: Standardized
    share: float = 1.0  # of the rows: a training fold's penalty is smaller in proportion

    @cached_property
    def knots(self) -> Knots:
        """The whole path, down to λ = 0."""
        return _find_knots(self.columns.matrix, self.columns, 0.0)

    def grid(self, held_out: bool = False) -> Array:
        """The knots, where a criterion of RSS and edf is least. Held-out error needs more."""
        knots = self.knots.lams
        if len(knots) == 1 or not held_out:
            return knots
        low = max(min(knots[-2] / 10, knots[0] / 1000), knots[0] * _DEEPEST)
        return descending(knots, np.geomspace(knots[0], low, _BETWEEN_KNOTS)[1:])

    def at(self, values: Array) -> Candidates:
        """The fits with these penalties. The path is followed no further than they need."""
        lams = values * self.share
        columns = self.columns
        matrix = self.columns.matrix
        knots = self.knots if "knots" in vars(self) else _find_knots(matrix, columns, lams.min())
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


def _find_knots(matrix: Array, columns: Standardized, least: float) -> Knots:
    """Return the path from the λ at which every slope is 0, to at least as far as ``least``."""
    # The first of several copies takes their whole slope. The others would only make ties, each of
    # which stops the quick method.
    distinct = _distinct_columns(matrix[:, :-1])
    kept = np.append(distinct, -1)
    if len(kept) < matrix.shape[1]:
        matrix = matrix[:, kept]
    segments = []
    allowed = _MAX_KNOTS * (min(matrix.shape) + 10)
    with progress("Lasso path", unit="knots") as bar:
        for segment in _path_segments(matrix, columns.noise[kept], columns.rank_noise[kept], least):
            segments.append(segment)
            bar.update(len(segment.lams))
            allowed -= len(segment.lams)
            if segment.lams[-1] < least or not segment.lams[-1]:
                break
            if allowed < 0:
                raise EslLinearError(
                    "The lasso cannot be solved, because some columns are almost the same. "
                    "Keep one column of each such set, or use ridge."
                )
    lams = np.concatenate([segment.lams for segment in segments])
    used = np.unique(np.concatenate([s.watched[s.slopes.any(axis=0)] for s in segments]))
    slopes = np.zeros((len(used), len(lams)))
    first = 0
    for segment in segments:
        nonzero = segment.slopes.any(axis=0)
        knots = slice(first, first + len(segment.lams))
        slopes[np.searchsorted(used, segment.watched[nonzero]), knots] = segment.slopes.T[nonzero]
        first = knots.stop
    last_of_tie = np.append(lams[1:] != lams[:-1], True)
    return Knots(lams[last_of_tie], distinct[used], slopes[:, last_of_tie])


def _distinct_columns(x: Array) -> Array:
    """Return the positions of the columns, without those that equal an earlier one or its negative.

    Sorting by the size of one random projection brings copies together.
    """
    probe = np.random.default_rng(0).normal(size=len(x))
    projections = probe @ x
    order = np.argsort(np.abs(projections))
    sizes = np.abs(projections[order])
    starts = np.flatnonzero(np.append(True, np.diff(sizes) > NEARLY_TIED * sizes[1:]))
    firsts = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
    suspects = order[order != firsts]
    originals = firsts[order != firsts]
    signs = np.sign(projections[suspects]) * np.sign(projections[originals])
    distances = column_norms(x[:, suspects] - signs * x[:, originals])
    copies = suspects[distances <= _SAME * column_norms(x[:, originals])]
    return np.delete(np.arange(len(order)), copies)


def _path_segments(
    matrix: Array, all_noise: Array, all_rank_noise: Array, least: float
) -> Iterator[Segment]:
    """Yield the knots of the path for the columns [X, y], in segments that are never empty.

    Each segment is found from cross-products if that is safe, and otherwise from a QR
    decomposition. On wide data it watches only the columns that are near to entering.
    """
    size = matrix.shape[1] - 1
    everything = np.arange(size)
    inner = _inner_products(matrix, all_noise, all_noise[-1])
    lam = np.abs(inner).max()
    ratios = inner / (lam or 1)
    slopes = np.zeros((1, size))
    knot = Segment(everything, np.array([lam]), slopes, ratios[None], slopes != 0)
    yield knot

    screen = _Screen(matrix, ratios) if size > 2 * (len(matrix) + _WATCHED) else None
    small = size < _FEWEST_FOR_QUICK
    careful_count = _MAX_KNOTS if small else 1  # it doubles for as long as the quick method fails
    stalled = False  # the quick method has just stopped after a few knots
    while True:
        start = screen.watching(knot) if screen else knot
        kept = np.append(start.watched, -1)
        near = matrix[:, kept] if screen else matrix
        noise = all_noise[kept]
        rank_noise = all_rank_noise[kept]
        segment = start.rows(slice(0))
        if not (small or stalled):
            count = _QUICK_KNOTS + int(start.active.sum()) // 3
            segment = quick_segment(near, noise, rank_noise, start, count)
        stalled = 0 < len(segment.lams) < _WORTHWHILE_KNOTS
        if len(segment.lams) >= _WORTHWHILE_KNOTS:
            careful_count = 1
        elif not len(segment.lams):
            triangle = _triangle_at(near, noise, start)
            segment = _careful_segment(triangle, rank_noise, start, least, careful_count)
            careful_count = min(2 * careful_count, _CAREFUL_KNOTS if screen else _MAX_KNOTS)
        if screen:
            segment = screen.verified(segment, near)
        if len(segment.lams):
            yield segment
            knot = segment.rows(slice(-1, None))


class _Screen:
    """Chooses the columns that a wide path watches, and checks that no other had a part in it.

    Inner products with the residual are linear between knots. So a column that is within its
    bounds at each knot of a segment had no part in it. The check needs few digits, and float32
    halves its cost.
    """

    def __init__(self, matrix: Array, ratios: Array) -> None:
        self.lengths = column_norms(matrix)
        self.longest = self.lengths[:-1].max()
        self.x = np.empty_like(matrix[:, :-1], np.float32)
        np.multiply(matrix[:, :-1], 1 / self.longest, out=self.x)
        self.matrix = matrix
        self.nearness = np.abs(ratios)  # of each column to entering, at the last good knot
        self.suspects = np.empty(0, int)  # columns that spoiled a segment from that knot

    def watching(self, knot: Segment) -> Segment:
        """Return the same knot, with the active columns watched and those nearest to entering."""
        active = knot.watched[knot.active[0]]
        count = len(active) + _WATCHED
        chosen = np.zeros(len(self.nearness), bool)
        chosen[np.argpartition(self.nearness, -count)[-count:]] = True
        chosen[active] = chosen[self.suspects] = True
        watched = np.flatnonzero(chosen)

        old = np.flatnonzero(chosen[knot.watched])
        places = np.searchsorted(watched, knot.watched[old])
        resid = self.matrix[:, -1] - self.matrix[:, active] @ knot.slopes[knot.active]
        ratios = resid[None] @ self.matrix[:, watched] / knot.lams
        slopes = np.zeros_like(ratios)
        ratios[:, places] = knot.ratios[:, old]
        slopes[:, places] = knot.slopes[:, old]
        flags = np.zeros(ratios.shape, bool)
        flags[:, places] = knot.active[:, old]
        return Segment(watched, knot.lams, slopes, ratios, flags)

    def verified(self, segment: Segment, near: Array) -> Segment:
        """Return the knots before the first at which an unwatched column may break its bounds.

        ``near`` holds the watched columns and y. Such columns are watched in the next try.
        """
        resid = near[:, -1] - segment.slopes @ near[:, :-1].T
        norms = column_norms(resid.T)
        unit = np.where(norms > 0, norms, 1)
        # Each knot's figures are for a residual of length 1, and columns no longer than that.
        resid /= unit[:, None]
        bounds = segment.lams / (unit * self.longest)
        magnitudes = self.lengths[-1] + np.abs(segment.slopes) @ self.lengths[segment.watched]
        doubts = _DOUBT * magnitudes / unit
        single_error = (len(near) + 2) * np.finfo(np.float32).eps
        if single_error < _SINGLE_DOUBT * bounds.min():
            sizes = resid.astype(np.float32) @ self.x
            doubts += single_error
        else:
            sizes = resid / self.longest @ self.matrix[:, :-1]
        np.abs(sizes, out=sizes)

        watched_sizes = sizes[:, segment.watched]
        sizes[:, segment.watched] = 0
        clear = len(bounds)
        suspects = segment.watched[:0]
        doubtful = sizes.max(axis=1) + doubts > bounds
        doubtful[-1] &= not segment.exact
        for row in np.flatnonzero(doubtful).tolist():
            beyond = sizes[row] + doubts[row] * self.lengths[:-1] / self.longest > bounds[row]
            beyond[segment.watched] = False
            if beyond.any():
                clear = row
                suspects = np.flatnonzero(beyond)
                break
        self.suspects = suspects if clear else np.union1d(self.suspects, suspects)
        if clear:
            self.nearness = sizes[clear - 1]
            self.nearness[segment.watched] = watched_sizes[clear - 1]
        return segment.rows(slice(clear))


def _triangle_at(near: Array, noise: Array, knot: Segment) -> Triangle:
    """Return a QR decomposition of the regression on the columns active at a knot.

    ``near`` holds the columns that are active or near to entering, and then y.
    """
    active = np.flatnonzero(knot.active[0])
    if not len(active):
        return Triangle(near, noise)
    rotation, r = np.linalg.qr(near[:, active], mode="complete")
    triangle = Triangle(rotation.T @ near, noise)
    triangle.matrix[:, active] = r
    triangle.active = active.tolist()
    triangle.inverse[:] = triangular_inverse(r[: len(active)])
    return triangle


def _careful_segment(
    triangle: Triangle, rank_noise: Array, start: Segment, least: float, count: int
) -> Segment:
    """Return up to ``count`` knots after ``start``, stopping once λ is 0 or below ``least``.

    From each knot the path heads for the least-squares fit of the active columns, which it would
    reach at λ = 0. A step is measured in odds: the part of that way gone over the part left. Odds
    keep their digits both where λ hardly moves (near copies) and where it collapses (mixed units).
    """
    lam = float(start.lams[0])
    slopes = start.slopes[0]
    ratios = start.ratios[0]
    knots: list[tuple[float, Array, Array, Array]] = []
    exact = False
    while len(knots) < count and lam >= least and lam > 0:
        floor = float(triangle.tolerance(-1))  # a residual this short is rounding error
        target = _least_squares_slopes(triangle, _SHARP * floor)
        pull = _inner_products(triangle.residual, triangle.noise, floor) / lam
        leaving = ratios * target < 0
        gaps = np.where(leaving, np.abs(slopes), 1 - np.sign(pull) * ratios)
        speeds = np.abs(np.where(leaving, target, pull))
        slack = _TIE * np.where(leaving, gaps, 1)
        odds, due = _next_event(triangle, rank_noise, floor, gaps, speeds, slack)
        if due.any():
            lam /= 1 + odds
            slopes = np.where(due & leaving, 0, (slopes + odds * target) / (1 + odds))
            ratios = np.where(due & ~leaving, np.sign(pull), ratios + odds * pull)
            column = int(due.argmax())  # taking the first of a tie rules out cycles
            if leaving[column]:
                triangle.drop([column])
            else:
                triangle.add(column)
        else:
            lam = 0.0
            slopes = target
            exact = bool(np.linalg.norm(triangle.residual[:, -1]) <= floor)
        active = np.zeros(len(slopes), bool)
        active[triangle.active] = True
        knots.append((lam, slopes, ratios, active))
    all_lams, all_slopes, all_ratios, all_active = map(np.array, zip(*knots))
    return Segment(start.watched, all_lams, all_slopes, all_ratios, all_active, exact)


def _least_squares_slopes(triangle: Triangle, noise: float) -> Array:
    """Return the least-squares slopes of the active columns, and 0 for the others.

    A slope is also 0 if a change in y of length ``noise`` could make it so.
    """
    slopes = np.zeros(triangle.matrix.shape[1] - 1)
    active = np.array(triangle.active, int)
    if not len(active):
        return slopes
    r = triangle.explained[:, active]
    effects = triangle.explained[:, -1]
    found = blas.dtrsv(r, effects)  # solve_triangular spends longer on its arguments
    needed = np.abs(found) > noise * column_norms(triangle.inverse.T)
    if not needed.all():
        fewer = triangular(np.column_stack([r[:, needed], effects]))
        if abs(fewer[-1, -1]) <= noise * np.sqrt(len(active)):  # or they stand in for each other
            active = active[needed]
            found = np.linalg.solve(fewer[:-1, :-1], fewer[:-1, -1])
    slopes[active] = found
    return slopes


def _inner_products(residuals: Array, noise: Array, floor: float) -> Array:
    """Return each column's inner product with the last one, or 0 if that is rounding error.

    All are 0 if the last column, y's residual, is no longer than ``floor``.
    """
    resid = residuals[:, -1]
    inner = resid @ residuals[:, :-1]
    length = np.linalg.norm(resid)
    if length <= floor:
        return np.zeros(len(inner))
    return np.where(np.abs(inner) > _SHARP * noise[:-1] * length, inner, 0)


def _next_event(
    triangle: Triangle, rank_noise: Array, floor: float, gaps: Array, speeds: Array, slack: Array
) -> tuple[float, Array]:
    """Return how far along the path a column next enters or leaves, and flags for those that do.

    The distance is measured as odds, and is infinite if nothing more happens.

    Each column's gap closes at its speed, and counts as closed within its ``slack``. Columns that
    may not enter are passed over, and their speeds are set to 0.
    """
    while (moving := speeds > 0).any():
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = float(np.where(gaps > slack, gaps / speeds, 0)[moving].min())
        due = moving & (gaps - odds * speeds <= slack)
        column = int(due.argmax())
        if column in triangle.active or _improves_fit(triangle, rank_noise, floor, column):
            return odds, due
        speeds[column] = 0
    return np.inf, moving


def _improves_fit(triangle: Triangle, rank_noise: Array, floor: float, column: int) -> bool:
    """Whether a column is not aliased, and would improve the fit by more than rounding."""
    part = triangle.residual[:, column]
    length = np.sqrt(part @ part)
    inner = abs(part @ triangle.residual[:, -1])
    independent = length > triangle.tolerance(column, rank_noise)
    return bool(independent and inner > length * (_SHARP * floor))
