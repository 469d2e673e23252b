"""A run of knots of the lasso's path, from cross-products. It stops wherever it is in doubt."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from esl_linear._linalg.moments import inverse_by_halves
from esl_linear._types import Array

_NEARLY_ALIASED = 1e-8  # of a column's squared length
NEARLY_TIED = 1e-9  # events this close, in proportion, are left to the careful method
_SMALL_CORRECTION = 1e-7  # refinement squares a relative error, so this one becomes rounding
_ROUNDING_MARGIN = 1e3  # an event must be this many times larger than rounding could make it


class Segment(NamedTuple):
    """Consecutive knots of the path, each just after a column has entered or left.

    Each matrix has a row for each knot, and a column for each of the ``watched`` columns.
    """

    watched: Array
    lams: Array
    slopes: Array
    ratios: Array  # xⱼᵀ(y − Xβ) / λ, which is the slope's sign for an active column
    active: Array  # flags
    exact: bool = False  # the path ends with no residual, so no column has more to add

    def rows(self, knots: slice) -> Segment:
        """Return some of the knots."""
        fields = (self.lams, self.slopes, self.ratios, self.active)
        lams, slopes, ratios, active = (field[knots] for field in fields)
        return Segment(self.watched, lams, slopes, ratios, active)


class _Events(NamedTuple):
    """The columns that enter or leave in turn, and what that does to the inverse Gram matrix.

    The inverse of the active columns' Gram matrix is Σ weight·ffᵀ over the rows f of ``factors``
    so far. There is one row for each column that was active at the start, then one for each event.
    """

    involved: Array  # the columns that are active at some time
    lams: Array
    places: Array  # of each event's column, among those involved
    sides: Array  # the sign that the column enters with, or had before it left
    factors: Array  # with a column for each of those involved
    weights: Array  # −1 where a column leaves, and otherwise 1


class _Refined(NamedTuple):
    """The knots of some events. Each matrix has a row for each, and the involved columns."""

    lams: Array
    slopes: Array
    signs_after: Array  # of the columns that are active just after the knot
    signs_at: Array  # the same, but with the sign of a column that leaves
    converged: Array  # whether the knot has all its digits


@np.errstate(all="ignore")
def quick_segment(
    matrix: Array, noise: Array, rank_noise: Array, start: Segment, count: int
) -> Segment:
    """Return up to ``count`` knots after the one in ``start``, each to full accuracy.

    ``matrix`` holds the watched columns and then y, and the two noises are theirs. The result
    stops before a tie, a nearly aliased column or the end of the path, so it may have no knot.
    """
    x = matrix[:, :-1]
    y = matrix[:, -1]
    events = _find_events(x, start, count)
    if events is None:
        return start.rows(slice(0))
    involved = events.involved
    x_involved = x[:, involved]
    knots = _refine(x_involved, y, start, events)
    lams = knots.lams
    ratios = (y - knots.slopes @ x_involved.T) / lams[:, None] @ x
    magnitudes = np.abs(ratios)
    involved_ratios = ratios[:, involved]

    # The conditions for a minimum: no ratio is beyond ±1, and an active column's is at its sign.
    active = knots.signs_after != 0
    within_bounds = magnitudes.max(axis=1) <= 1 + NEARLY_TIED
    at_sign = involved_ratios * knots.signs_after >= 1 - NEARLY_TIED
    optimal = within_bounds & (at_sign == active).all(axis=1)

    # The last row of R⁻¹ is f, so these are the tests of rank that ``Triangle`` makes.
    new_factors = events.factors[-len(lams) :]
    independent = np.abs(new_factors) @ rank_noise[involved] < 0.5
    effects = lams * np.abs(np.einsum("ij,ij->i", new_factors, knots.signs_at))
    real = effects > _ROUNDING_MARGIN * (noise[-1] + np.abs(knots.slopes) @ noise[involved])

    # Of columns that reach the bound together, the first must be the one that enters.
    at_bound = np.vstack([np.abs(start.ratios) > 1 - NEARLY_TIED, magnitudes > 1 - NEARLY_TIED])
    arriving = at_bound[1:] & ~at_bound[:-1]
    entering = events.weights[-len(lams) :] > 0
    is_first = arriving.argmax(axis=1) == involved[events.places]
    in_turn = np.where(entering, is_first, ~arriving.any(axis=1))
    apart = _falls(start, events) > NEARLY_TIED * lams
    apart[:-1] &= apart[1:]
    sound = optimal & knots.converged & independent & real & in_turn & apart

    ratios[:, involved] = np.where(knots.signs_at != 0, knots.signs_at, involved_ratios)
    ratios.clip(-1, 1, out=ratios)
    segment = Segment(start.watched, lams, np.zeros_like(ratios), ratios, np.zeros_like(arriving))
    segment.slopes[:, involved] = knots.slopes
    segment.active[:, involved] = active
    return segment.rows(slice(np.append(sound, False).argmin()))


def _falls(start: Segment, events: _Events) -> Array:
    """Return how far λ falls before each event."""
    return np.append(start.lams, events.lams[:-1]) - events.lams


def _refine(x: Array, y: Array, start: Segment, events: _Events) -> _Refined:
    """Return the knots at which the events happen. ``x`` holds the columns involved."""
    count = len(events.lams)
    factors = events.factors
    first = len(factors) - count
    at_event = np.arange(count), events.places

    # Row k of these is about the line that leads to knot k. The last row is the line after them.
    changes = np.zeros((count + 1, x.shape[1]))
    changes[0, :first] = start.ratios[0, events.involved[:first]]
    changes[1:][at_event] = events.weights[first:] * events.sides
    signs = np.tri(count + 1) @ changes  # a running total, which this finds faster than cumsum
    in_use = np.tri(count + 1, len(factors), first - 1) * events.weights
    rises = (signs @ factors.T * in_use) @ factors * np.abs(signs)
    nonzero = (signs[:-1] * signs[1:]) != 0
    risen = np.tri(count) * _falls(start, events) @ rises[:-1]
    slopes = (start.slopes[:, events.involved] + risen) * nonzero

    # One step of iterative refinement. At a knot the event's column meets the conditions of an
    # active one with a slope of 0, and that extra equation determines the correction to λ.
    line = np.arange(count) + (events.weights[first:] > 0)  # on which that column is active
    signs_at = signs[line]
    missed = ((y - slopes @ x.T) @ x - events.lams[:, None] * signs_at) * np.abs(signs_at)
    corrections = (missed @ factors.T * in_use[line]) @ factors
    lam_corrections = corrections[at_event] / rises[line, events.places]
    corrections = (corrections - lam_corrections[:, None] * rises[line]) * nonzero
    lams = events.lams + lam_corrections
    slopes += corrections

    converged = np.abs(corrections).max(axis=1) <= _SMALL_CORRECTION * np.abs(slopes).max(axis=1)
    converged &= np.abs(lam_corrections) <= _SMALL_CORRECTION * lams
    converged &= ((slopes * signs[1:] > 0) == nonzero).all(axis=1)
    return _Refined(lams, slopes, signs[1:], signs_at, converged)


def _find_events(x: Array, start: Segment, count: int) -> _Events | None:
    """Return the next ``count`` or fewer points at which a column enters or leaves the lasso.

    They follow ``start``, and are found by least angle regression. It returns None if it finds
    none.

    As λ falls by t, the slopes rise by t·Hs and the inner products with the residual fall by
    t·GHs, where s holds the signs, G = XᵀX, and H inverts the active part of G (Efron, Hastie,
    Johnstone and Tibshirani, 2004). An event is the first of the gaps below to close.
    """
    size = x.shape[1]
    active = np.flatnonzero(start.active[0])
    rank = len(active)
    # Only the columns that are active at some time need a place for their slope.
    involved = active.tolist()
    place_of = {column: place for place, column in enumerate(involved)}
    room = rank + count
    products = x[:, active].T @ x
    try:
        root = inverse_by_halves(np.linalg.cholesky(products[:, active]).T).T
    except np.linalg.LinAlgError:
        return None
    terms = np.zeros((room, size + room))  # each row is [Gf, f]
    terms[:rank, :size] = root @ products
    terms[:rank, size : size + rank] = root
    weights = np.ones(room)
    ratios = start.ratios[0]
    signs = np.zeros(room)
    signs[:rank] = ratios[active]
    lam = float(start.lams[0])

    # Each inner product's gap to −λ, then each one's gap to λ, then each slope's gap to 0.
    # An infinite gap does not apply. A gap of 0 is widening, so its urgency is −inf.
    gaps = np.concatenate([lam * (1 + ratios), lam * (1 - ratios), np.full(room, np.inf)])
    gaps[active] = gaps[size + active] = np.inf
    gaps[2 * size : 2 * size + rank] = np.copysign(start.slopes[0, active], signs[:rank])  # −0 too
    speeds = np.repeat([1.0, 0.0], [2 * size, room])  # at which the gaps close as λ falls
    lower = speeds[:size]
    upper = speeds[size : 2 * size]
    upper_and_slopes = speeds[size:]
    upper_and_slopes -= root @ signs[:rank] @ terms[:rank]

    found: list[tuple[float, int, float]] = []
    while len(found) < count:
        np.subtract(2.0, upper, out=lower)
        urgency = speeds / gaps
        gap = int(urgency.argmax())
        if not urgency.item(gap) * lam > 1 + _NEARLY_ALIASED:  # no gap closes before λ is 0
            break
        leaving = gap >= 2 * size
        row = terms[rank]
        if leaving:
            place = gap - 2 * size
            column = involved[place]
            np.dot(weights[:rank] * terms[:rank, size + place], terms[:rank], out=row)
            pivot = row.item(size + place)
            if not pivot > 0:
                break
        else:
            column = gap % size
            place = place_of.get(column, len(involved))
            np.dot(weights[:rank] * -terms[:rank, column], terms[:rank], out=row)
            inner = np.dot(x[:, column], x)
            row[:size] += inner
            row[size + place] += 1
            pivot = row.item(column)
            if not pivot > _NEARLY_ALIASED * inner.item(column):
                if speeds.item(gap) > NEARLY_TIED:
                    break
                gaps[gap] = np.inf  # it stays at its bound, as a copy of an active column does
                continue
        row *= pivot**-0.5
        step = 1 / urgency.item(gap)
        lam -= step
        gaps -= step * speeds
        if leaving:
            side = signs.item(place)
            upper_and_slopes += row[size:].dot(signs) * row
            signs[place] = 0
            weights[rank] = -1
            gaps[gap] = np.inf
            gaps[column] = lam * (1 + side)
            gaps[size + column] = lam * (1 - side)
        else:
            if place == len(involved):
                place_of[column] = place
                involved.append(column)
            side = signs[place] = -1.0 if gap < size else 1.0
            upper_and_slopes -= row[size:].dot(signs) * row
            gaps[column] = gaps[size + column] = np.inf
            gaps[2 * size + place] = side * 0.0
        found.append((lam, place, side))
        rank += 1
    if not found:
        return None
    lams, places, sides = map(np.array, zip(*found))
    factors = terms[:rank, size : size + len(involved)]
    return _Events(np.array(involved), lams, places, sides, factors, weights[:rank])
