"""Numerical derivatives of many functions at once, each with a step of its own."""

from collections.abc import Callable

import numpy as np

from esl_linear._linalg.moments import EPS
from esl_linear._types import Array

_SMOOTH = 1e-6  # a cubic term this small beside the others leaves the slope about nine digits
_ROUNDING = 64 * EPS  # of the function's values
_SHRINK = 16
_TRIES = 12  # by then a step is below the spacing of float64
_POINTS, _ZOOMS = 1025, 3  # a search for a step ends at a billionth of the range
_KEPT = 1e-3  # of a rise; over that search a smooth function keeps a millionth

Function = Callable[[Array, Array | slice], Array]


def derivative(
    function: Function, x: Array, step: Array | float, low: float = -np.inf, high: float = np.inf
) -> Array:
    """The slope at each x, or NaN where there is none. No value outside the bounds is tried.

    ``function(values, items)`` gives a row for each of the items. A cubic goes through four values
    beside x, and the step shrinks wherever that cubic bends too much, as near a pole or a kink.
    """
    step = np.broadcast_to(np.ldexp(1.0, np.frexp(step)[1] - 1), x.shape)
    with np.errstate(all="ignore"):
        slopes, excess = _from_cubic(function, slice(None), x, step, low, high)
        sizes = np.abs(slopes).max(axis=1)
        # Where the slope is zero, its error can only be small beside the other slopes.
        floor = _SMOOTH**1.5 * np.sum(sizes, where=np.isfinite(sizes)) / len(x)
        waiting = np.flatnonzero(~(excess <= floor))
        for attempt in range(1, _TRIES):
            if not len(waiting):
                break
            shorter = step[waiting] / _SHRINK**attempt
            slopes[waiting], excess = _from_cubic(function, waiting, x[waiting], shorter, low, high)
            moved = x[waiting] + shorter / 2 != x[waiting]
            waiting = waiting[~((excess <= floor) & moved)]
    slopes[waiting] = np.nan
    return slopes


def has_step(function: Callable[[Array], Array], low: float, high: float) -> bool:
    """Whether the steepest rise between the bounds is a jump from one flat stretch to another."""
    rises = []
    for _ in range(_ZOOMS):
        x = np.linspace(low, high, _POINTS)
        with np.errstate(all="ignore"):
            changes = np.abs(np.diff(function(x), axis=0)).max(axis=1)
        steepest = np.where(np.isfinite(changes), changes, 0).argmax()
        low, high = x[steepest : steepest + 2]
        rises.append(changes[steepest])
    return bool(np.count_nonzero(changes) == 1 and rises[-1] > _KEPT * rises[0])


def _from_cubic(
    function: Function, items: Array | slice, x: Array, step: Array, low: float, high: float
) -> tuple[Array, Array]:
    """The cubic's slope at x, and how far its cubic term exceeds that of a smooth function."""
    centre = np.minimum(np.maximum(x, low + step), high - step)
    far_left, left, right, far_right = (
        function(centre + step * t, items) for t in (-1, -0.5, 0.5, 1)
    )
    odd = (far_right - far_left) / 2
    cubic = (odd - (right - left)) * (4 / 3)
    linear, square = odd - cubic, ((far_right - right) + (far_left - left)) * (2 / 3)
    t, step = ((x - centre) / step)[:, None], step[:, None]
    allowed = _SMOOTH * (np.abs(linear) + np.abs(square)) + _ROUNDING * np.abs(right)
    excess = np.abs(cubic).max(axis=1) - allowed.max(axis=1)
    return (linear + t * (2 * square + 3 * t * cubic)) / step, excess / step[:, 0]
