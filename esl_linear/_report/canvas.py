"""What every plot needs: matplotlib on demand, colours, literal labels, and scatter."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._report.document import escaping, label_text
from esl_linear._types import Array

_LUMA = (0.299, 0.587, 0.114)  # how bright red, green and blue look
_MOST_POINTS = 5_000
_BINS = 200
_LABELLED = 3
_LINE = 10  # the height of a label, in points
_GROUPS = 500
_NO_SLOPE = 1e-8  # neighbours this bunched get a level line
_CONSTANT = 1e-12  # values this close, in proportion, differ only by rounding


def pyplot() -> Any:
    """matplotlib's pyplot, which is an optional dependency."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib. Install it with pip install matplotlib, or with the extra: "
            "pip install 'esl_linear[plot]'."
        ) from error
    return pyplot


def axes(ax: Any, height: float = 4.5) -> Any:
    """The user's Axes, or new ones."""
    return pyplot().subplots(figsize=(6.5, height), layout="constrained")[1] if ax is None else ax


def paper(ax: Any) -> Any:
    """The colour behind the data. If all is transparent, the one that suits the style's text."""
    for colour in (ax.get_facecolor(), ax.figure.get_facecolor()):
        if colour[3]:
            return colour[:3]
    return "white" if _is_dark(ax.xaxis.label.get_color()) else "black"


def ink(ax: Any) -> str:
    """The colour of data and estimates."""
    return "#7ab8f5" if _is_dark(paper(ax)) else "#1f5fa8"


def accent(ax: Any) -> str:
    """The colour of what is drawn over the data: a trend, a limit or a choice."""
    return "#ff7043" if _is_dark(paper(ax)) else "#c8402b"


def guide(ax: Any) -> str:
    """The colour of reference lines."""
    return "0.65" if _is_dark(paper(ax)) else "0.5"


def faint(ax: Any) -> str:
    """The colour of what should stay in the background."""
    return "0.42" if _is_dark(paper(ax)) else "0.75"


def _is_dark(colour: Any) -> bool:
    from matplotlib.colors import to_rgb

    return bool(np.dot(to_rgb(colour), _LUMA) < 0.5)


def literal(text: Any) -> str:
    """A user's text, which matplotlib must not read as mathematics."""
    return escaping(lambda part: part.replace("$", r"\$"), label_text(text))


def scatter(ax: Any, x: Array, y: Array) -> None:
    """Points. Of many, one is drawn in each cell of a fine grid, bolder as the cell is fuller."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) <= _MOST_POINTS:
        ax.scatter(x, y, s=14 if len(x) < 1000 else 6, color=ink(ax), alpha=0.55, linewidths=0)
        return
    cells = _binned(x) * _BINS + _binned(y)
    counts, chosen = np.bincount(cells), np.empty(_BINS**2, int)
    chosen[cells] = np.arange(len(x))
    filled = np.argsort(counts)[-np.count_nonzero(counts) :]  # the fullest go on top
    rows, shades = chosen[filled], np.log(counts[filled])
    boldest = max(shades[-1], 2)
    style = {"cmap": _shades(ax), "vmin": -0.8 * boldest, "vmax": boldest, "linewidths": 0}
    ax.scatter(x[rows], y[rows], s=9, c=shades, rasterized=True, **style)


def _shades(ax: Any) -> Any:
    """A colour map that runs from the paper, through the ink, away from the paper."""
    from matplotlib.colors import LinearSegmentedColormap

    boldest = "#b5dbff" if _is_dark(paper(ax)) else "#08306b"
    return LinearSegmentedColormap.from_list("", [(0, paper(ax)), (0.75, ink(ax)), (1, boldest)])


def _binned(values: Array) -> Array:
    return ((values - values.min()) / (np.ptp(values) or 1) * (_BINS - 1)).astype(int)


def label_extremes(ax: Any, x: Array, y: Array, size: Array, index: pd.Index) -> None:
    """Write the row's label beside the few points of largest ``size``, clear of each other."""
    size = np.nan_to_num(size, nan=-1)
    top = np.argpartition(-size, min(_LABELLED, len(size)) - 1)[:_LABELLED]
    top = top[size[top] >= 0]
    (left, right), (low, high) = ax.get_xlim(), ax.get_ylim()
    points = ax.bbox.height * 72 / ax.figure.dpi
    across, up = (x[top] - left) / (right - left), ((y[top] - low) / (high - low) - 0.5) * points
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


def trend(ax: Any, x: Array, y: Array) -> None:
    """A local linear smooth. Many points are first averaged in narrow strips of x."""
    known = np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) < 5 or np.ptp(x) <= _CONSTANT * np.abs(x).max():
        return
    strips = np.searchsorted(np.quantile(x, np.linspace(0, 1, _GROUPS + 1)[1:-1]), x)
    sizes = np.bincount(strips)
    at, means = (np.bincount(strips, v)[sizes > 0] / sizes[sizes > 0] for v in (x, y))
    sizes = sizes[sizes > 0]
    neighbours = len(x) * min(0.75, 2 * len(x) ** -0.2)
    heights = [_local_line(at - place, means, sizes, neighbours) for place in at]
    ax.plot(at, heights, color=accent(ax))


def _local_line(gaps: Array, means: Array, sizes: Array, neighbours: float) -> float:
    """The height at gap 0 of a line through the nearest points, with tricube weights."""
    order = np.argsort(np.abs(gaps))
    reach = abs(gaps[order[np.searchsorted(sizes[order].cumsum(), neighbours)]])
    if not reach:
        return means[order[0]]
    roots = np.sqrt(sizes * np.maximum(1 - np.abs(gaps / reach) ** 3, 0) ** 3)
    columns = np.column_stack([roots, roots * gaps / reach])
    return np.linalg.lstsq(columns, roots * means, rcond=_NO_SLOPE)[0][0]
