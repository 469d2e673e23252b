"""A run of knots of the lasso's path, from cross-products. It stops wherever it is in doubt."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from esl_linear._linalg.moments import triangular_inverse
from esl_linear._types import Array

_NEARLY_ALIASED = 1e-8  # of a column's squared length
_NEARLY_TIED = 1e-9  # events this close, in proportion, are left to the careful method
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

    lams: Array
    columns: Array
    sides: Array  # the sign that the column enters with, or had before it left
    factors: Array
    weights: Array  # −1 where a column leaves, and otherwise 1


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
    count = len(events.lams)
    at_event = np.arange(count), events.columns
    first = len(events.weights) - count
    new_factors = events.factors[first:]
    entering = events.weights[first:] > 0

    # Row k of these is about the line that leads to knot k. The last row is the line after them.
    changes = np.zeros((count + 1, x.shape[1]))
    changes[0] = start.ratios[0] * start.active[0]
    changes[1:][at_event] = events.weights[first:] * events.sides
    signs = changes.cumsum(axis=0)
    in_use = np.tri(count + 1, len(events.weights), first - 1) * events.weights
    rises = (signs @ events.factors.T * in_use) @ events.factors * np.abs(signs)
    falls = -np.diff(events.lams, prepend=start.lams)
    nonzero = (signs[:-1] * signs[1:]) != 0
    slopes = (start.slopes + (falls[:, None] * rises[:-1]).cumsum(axis=0)) * nonzero

    # One step of iterative refinement. At a knot the event's column meets the conditions of an
    # active one with a slope of 0, and that extra equation determines the correction to λ.
    line = np.arange(count) + entering  # the one on which the event's column is active
    missed = ((y - slopes @ x.T) @ x - events.lams[:, None] * signs[line]) * np.abs(signs[line])
    corrections = (missed @ events.factors.T * in_use[line]) @ events.factors
    lam_corrections = corrections[at_event] / rises[line, events.columns]
    corrections = (corrections - lam_corrections[:, None] * rises[line]) * nonzero
    lams = events.lams + lam_corrections
    slopes += corrections

    ratios = (y - slopes @ x.T) @ x / lams[:, None]
    active = signs[1:] != 0
    sizes = np.abs(slopes)
    excess = np.where(active, np.abs(ratios - signs[1:]), np.abs(ratios) - 1)
    optimal = (excess.max(axis=1) <= _NEARLY_TIED) & ((slopes * signs[1:] > 0) == nonzero).all(1)
    converged = (np.abs(corrections).max(axis=1) <= _SMALL_CORRECTION * sizes.max(axis=1)) & (
        np.abs(lam_corrections) <= _SMALL_CORRECTION * lams
    )
    # The last row of R⁻¹ is f, so these are the tests of rank that ``Triangle`` makes.
    independent = np.abs(new_factors) @ rank_noise[:-1] < 0.5
    effects = lams * np.abs(np.einsum("ij,ij->i", new_factors, signs[line]))
    real = effects > _ROUNDING_MARGIN * (noise[-1] + sizes @ noise[:-1])
    # Of columns that reach the bound together, the first must be the one that enters.
    at_bound = np.abs(np.vstack([start.ratios, ratios])) > 1 - _NEARLY_TIED
    arriving = at_bound[1:] & ~at_bound[:-1]
    in_turn = np.where(entering, arriving.argmax(axis=1) == events.columns, ~arriving.any(axis=1))
    apart = falls > _NEARLY_TIED * lams
    apart[:-1] &= apart[1:]
    sound = optimal & converged & independent & real & in_turn & apart

    ratios = np.where(signs[line] != 0, signs[line], ratios.clip(-1, 1))
    segment = Segment(start.watched, lams, slopes, ratios, active)
    return segment.rows(slice(np.append(sound, False).argmin()))


def _find_events(x: Array, start: Segment, count: int) -> _Events | None:
    """Return up to ``count`` events after ``start``, by least angle regression; None for none.

    As λ falls by t, the slopes rise by t·Hs and the inner products with the residual fall by
    t·GHs, where s holds the signs, G = XᵀX, and H inverts the active part of G (Efron, Hastie,
    Johnstone and Tibshirani, 2004). An event is the first of the gaps below to close.
    """
    size = x.shape[1]
    active = np.flatnonzero(start.active[0])
    rank = len(active)
    products = x[:, active].T @ x
    try:
        root = triangular_inverse(np.linalg.cholesky(products[:, active]).T).T
    except np.linalg.LinAlgError:
        return None
    terms = np.zeros((rank + count, 2 * size))  # each row is [Gf, f]
    terms[:rank, :size] = root @ products
    terms[:rank, size + active] = root
    weights = np.ones(rank + count)
    signs = start.ratios[0] * start.active[0]
    lam = float(start.lams[0])

    # For each column: its inner product's gap to −λ, its gap to λ, and its slope's gap to 0.
    # An infinite gap does not apply. A gap of 0 is widening, so its urgency is −inf.
    gaps = np.concatenate([lam * (1 + start.ratios[0]), lam * (1 - start.ratios[0]), *start.slopes])
    gaps[2 * size + active] = np.copysign(gaps[2 * size + active], signs[active])  # −0 too
    gaps[np.concatenate([signs != 0, signs != 0, signs == 0])] = np.inf
    speeds = np.repeat([1.0, 1.0, 0.0], size)  # at which the gaps close as λ falls
    lower, upper, upper_and_slopes = speeds[:size], speeds[size : 2 * size], speeds[size:]
    upper_and_slopes -= terms[:rank, size:] @ signs @ terms[:rank]

    found: list[tuple[float, int, float]] = []
    while len(found) < count:
        np.subtract(2.0, upper, out=lower)
        urgency = speeds / gaps
        place = int(urgency.argmax())
        if not urgency.item(place) * lam > 1 + _NEARLY_ALIASED:  # no gap closes before λ is 0
            break
        kind, column = divmod(place, size)
        leaving = kind == 2
        row = terms[rank]
        if leaving:
            np.dot(weights[:rank] * terms[:rank, size + column], terms[:rank], out=row)
            pivot = row.item(size + column)
            if not pivot > 0:
                break
        else:
            np.dot(weights[:rank] * -terms[:rank, column], terms[:rank], out=row)
            inner = x[:, column] @ x
            row[:size] += inner
            row[size + column] += 1
            pivot = row.item(column)
            if not pivot > _NEARLY_ALIASED * inner.item(column):
                if speeds.item(place) > _NEARLY_TIED:
                    break
                gaps[place] = np.inf  # it stays at its bound, as a copy of an active column does
                continue
        row *= pivot**-0.5
        step = 1 / urgency.item(place)
        lam -= step
        gaps -= step * speeds
        if leaving:
            side = signs.item(column)
            upper_and_slopes += row[size:].dot(signs) * row
            signs[column] = 0
            weights[rank] = -1
            gaps[place] = np.inf
            gaps[column] = lam * (1 + side)
            gaps[size + column] = lam * (1 - side)
        else:
            side = signs[column] = 2.0 * kind - 1
            upper_and_slopes -= row[size:].dot(signs) * row
            gaps[column] = gaps[size + column] = np.inf
            gaps[2 * size + column] = side * 0.0
        found.append((lam, column, side))
        rank += 1
    if not found:
        return None
    lams, columns, sides = map(np.array, zip(*found))
    return _Events(lams, columns, sides, terms[:rank, size:], weights[:rank])
