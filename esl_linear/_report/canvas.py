"""What every plot needs: matplotlib on demand, literal labels, and scatter at any size."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._report.document import text_of
from esl_linear._types import Array

INK, ACCENT, GUIDE = "#1f5fa8", "#c8402b", "0.55"
_MOST_POINTS = 5_000
_BINS = 120
_LABELLED = 3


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


def literal(text: Any) -> str:
    """A user's text, which matplotlib must not read as mathematics."""
    return text_of(str(text)).replace("$", r"\$")


def scatter(ax: Any, x: Array, y: Array) -> None:
    """Points; or, for many, their density, with a point for each row in a sparse region."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) > _MOST_POINTS:
        (across, left), (up, bottom) = _binned(x), _binned(y)
        counts = np.bincount(cells := up * _BINS + across, minlength=_BINS**2)
        dense = np.ma.masked_less(counts.reshape(_BINS, _BINS), 3)
        shades = np.ma.log(dense)
        limits = {"vmin": -0.6 * np.log(counts.max() + 3), "vmax": np.log(counts.max() + 3)}
        ax.use_sticky_edges = False
        ax.pcolormesh(left, bottom, shades, cmap="Blues", rasterized=True, **limits)
        x, y = x[counts[cells] < 3], y[counts[cells] < 3]
    size = 14 if known.sum() < 1000 else 4
    ax.scatter(x, y, s=size, color=INK, alpha=0.55, linewidths=0)


def _binned(values: Array) -> tuple[Array, Array]:
    edges = np.histogram_bin_edges(values, _BINS)
    bins = ((values - edges[0]) * (_BINS / (edges[-1] - edges[0]))).astype(int)
    return np.minimum(bins, _BINS - 1), edges


def label_extremes(ax: Any, x: Array, y: Array, size: Array, index: pd.Index) -> None:
    """Write the row's label beside the few points of largest ``size``."""
    size = np.nan_to_num(size, nan=-1)
    top = np.argpartition(-size, min(_LABELLED, len(size)) - 1)[:_LABELLED]
    middle = (np.nanmin(x) + np.nanmax(x)) / 2
    for i in top[size[top] >= 0]:
        side, shift = ("right", -4) if x[i] > middle else ("left", 4)
        place = {"xytext": (shift, 0), "textcoords": "offset points", "ha": side, "va": "center"}
        ax.annotate(literal(index[i]), (x[i], y[i]), fontsize=8, **place)


def trend(ax: Any, x: Array, y: Array) -> None:
    """A line through the means of equal groups of points, in order of x."""
    known = np.isfinite(y)
    x, y = x[known], y[known]
    count = int(np.clip(len(x) ** 0.5 / 2, 2, 30))
    groups = np.searchsorted(np.quantile(x, np.linspace(0, 1, count + 1)[1:-1]), x)
    sizes = np.bincount(groups)
    ax.plot(*(np.bincount(groups, v)[sizes > 0] / sizes[sizes > 0] for v in (x, y)), color=ACCENT)
