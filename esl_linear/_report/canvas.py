"""What every plot needs: matplotlib on demand, colours, literal labels, and scatter."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from esl_linear._report.document import escaping, label_text
from esl_linear._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.typing import ColorType

_LUMA = (0.299, 0.587, 0.114)  # how bright red, green and blue look
_MOST_POINTS = 5_000
_BINS = 200
_LABELLED = 3
_LINE = 10  # the height of a label, in points
_GROUPS = 500
_NO_SLOPE = 1e-8  # neighbours this bunched get a level line
_CONSTANT = 1e-12  # values this close, in proportion, differ only by rounding


def pyplot() -> ModuleType:
    """Return matplotlib's pyplot, or raise an error that says how to install it."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib. Install it with pip install matplotlib, or with the extra: "
            "pip install 'esl_linear[plot]'."
        ) from error
    return pyplot


def axes(ax: Axes | None, height: float = 4.5) -> Axes:
    """Return the user's Axes, or a new figure's if there are none."""
    return pyplot().subplots(figsize=(6.5, height), layout="constrained")[1] if ax is None else ax


def paper(ax: Axes) -> ColorType:
    """The colour behind the data. If all is transparent, the one that suits the style's text."""
    from matplotlib.colors import to_rgba

    for colour in (ax.get_facecolor(), ax.figure.patch.get_facecolor()):
        red, green, blue, opacity = to_rgba(colour)
        if opacity:
            return red, green, blue
    return "white" if _is_dark(ax.xaxis.label.get_color()) else "black"


def ink(ax: Axes) -> str:
    """The colour of data and estimates."""
    return "#7ab8f5" if _is_dark(paper(ax)) else "#1f5fa8"


def accent(ax: Axes) -> str:
    """The colour of what is drawn over the data: a trend, a limit or a choice."""
    return "#ff7043" if _is_dark(paper(ax)) else "#c8402b"


def guide(ax: Axes) -> str:
    """The colour of reference lines."""
    return "0.65" if _is_dark(paper(ax)) else "0.5"


def faint(ax: Axes) -> str:
    """The colour of what should stay in the background."""
    return "0.42" if _is_dark(paper(ax)) else "0.75"


def _is_dark(colour: ColorType) -> bool:
    """Return whether a colour is nearer to black than to white."""
    from matplotlib.colors import to_rgb

    return bool(np.dot(to_rgb(colour), _LUMA) < 0.5)


def literal(text: object) -> str:
    """Return a user's text, escaped so that matplotlib does not read it as mathematics."""
    return escaping(lambda part: part.replace("$", r"\$"), label_text(text))


def scatter(ax: Axes, x: Array, y: Array) -> None:
    """Draw points.

    If they are many, draw one in each cell of a fine grid, bolder as it is fuller.
    """
    known = np.isfinite(x) & np.isfinite(y)
    x = x[known]
    y = y[known]
    if len(x) <= _MOST_POINTS:
        ax.scatter(x, y, s=14 if len(x) < 1000 else 6, color=ink(ax), alpha=0.55, linewidths=0)
        return
    cells = _bin_numbers(x) * _BINS + _bin_numbers(y)
    counts = np.bincount(cells)
    chosen = np.empty(_BINS**2, int)  # one point stands for each cell
    chosen[cells] = np.arange(len(x))
    filled = np.argsort(counts)[-np.count_nonzero(counts) :]  # the fullest go on top
    rows = chosen[filled]
    shades = np.log(counts[filled])
    boldest = max(shades[-1], 2)
    points = ax.scatter(x[rows], y[rows], s=9, c=shades, linewidths=0, rasterized=True)
    points.set(cmap=_density_colour_map(ax), clim=(-0.8 * boldest, boldest))


def _density_colour_map(ax: Axes) -> Colormap:
    """Return a colour map that makes crowded points stand out more from the background."""
    from matplotlib.colors import LinearSegmentedColormap

    boldest = "#b5dbff" if _is_dark(paper(ax)) else "#08306b"
    return LinearSegmentedColormap.from_list("", [(0, paper(ax)), (0.75, ink(ax)), (1, boldest)])


def _bin_numbers(values: Array) -> Array:
    """Return the number of the equal-width bin that holds each value."""
    return ((values - values.min()) / (np.ptp(values) or 1) * (_BINS - 1)).astype(int)


def label_extremes(ax: Axes, x: Array, y: Array, size: Array, index: pd.Index) -> None:
    """Write the row's label beside the few points of largest ``size``, clear of each other."""
    size = np.nan_to_num(size, nan=-1)
    top = np.argpartition(-size, min(_LABELLED, len(size)) - 1)[:_LABELLED]
    top = top[size[top] >= 0]
    left, right = ax.get_xlim()
    low, high = ax.get_ylim()
    points = ax.bbox.height * 72 / ax.figure.dpi
    across = (x[top] - left) / (right - left)  # as a share of the width
    up = ((y[top] - low) / (high - low) - 0.5) * points  # in points from the middle
    placed: list[tuple[float, float]] = []
    for k in np.argsort(-np.abs(up)):  # from the edges inwards, where there is room
        height = up[k]
        for other, taken in placed:
            if abs(other - across[k]) < 0.3 and abs(taken - height) < _LINE:
                height = taken - np.copysign(_LINE, up[k])
        placed.append((across[k], height))
        side, shift = ("right", -8) if across[k] > 0.5 else ("left", 8)
        ax.annotate(
            literal(index[top[k]]),
            (x[top[k]], y[top[k]]),
            (shift, height - up[k]),
            textcoords="offset points",
            ha=side,
            va="center",
            fontsize=8,
            bbox={"facecolor": paper(ax), "alpha": 0.7, "linewidth": 0, "pad": 0.5},
            arrowprops={"arrowstyle": "-", "color": guide(ax), "linewidth": 0.6, "shrinkA": 0},
        ).set_in_layout(False)


def trend(ax: Axes, x: Array, y: Array) -> None:
    """Draw a local linear smooth. Many points are first averaged in narrow strips of x."""
    known = np.isfinite(y)
    x = x[known]
    y = y[known]
    if len(x) < 5 or np.ptp(x) <= _CONSTANT * np.abs(x).max():
        return
    strips = np.searchsorted(np.quantile(x, np.linspace(0, 1, _GROUPS + 1)[1:-1]), x)
    sizes = np.bincount(strips)
    at, means = (np.bincount(strips, v)[sizes > 0] / sizes[sizes > 0] for v in (x, y))
    sizes = sizes[sizes > 0]
    neighbours = len(x) * min(0.75, 2 * len(x) ** -0.2)
    # This is LOESS (Cleveland 1979), with a span that narrows as the points grow in number.
    heights = [_local_linear_fit(at - place, means, sizes, neighbours) for place in at]
    ax.plot(at, heights, color=accent(ax))


def _local_linear_fit(gaps: Array, means: Array, sizes: Array, neighbours: float) -> float:
    """Return the value at one place of a weighted line through the nearest points.

    ``gaps`` are the distances of the strips of points from that place, ``means`` their mean
    responses and ``sizes`` their counts. The nearest ``neighbours`` points get tricube weights.
    """
    order = np.argsort(np.abs(gaps))
    reach = abs(gaps[order[np.searchsorted(sizes[order].cumsum(), neighbours)]])
    if not reach:
        return means[order[0]]
    roots = np.sqrt(sizes * np.maximum(1 - np.abs(gaps / reach) ** 3, 0) ** 3)
    columns = np.column_stack([roots, roots * gaps / reach])
    return np.linalg.lstsq(columns, roots * means, rcond=_NO_SLOPE)[0][0]
