"""Numerical derivatives of many functions at once, each with a step of its own."""

from collections.abc import Callable

import numpy as np

from esl_linear._linalg.moments import EPS
from esl_linear._types import Array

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
