"""Plots of estimates with their intervals: one beside another, or along a variable."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from esl_linear._report.canvas import accent, axes, guide, ink, literal, paper, scatter
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ESTIMATES = 200
# After the ink and the accent: mid-tones, which show on light and on dark paper.
_COLOURS = ("#1a9470", "#b87f00", "#9763c9", "#d1569c", "#2695ad", "#8a8078")
_MARKERS = "osD^vPX"
_DASHES = ("-", "--", ":", "-.")
MOST_GROUPS = (2 + len(_COLOURS)) * len(_DASHES)
_LETTERS_PER_INCH = 11
_MOST_TICKS = 22
_LEAST_SPACING = 0.18  # inches between upright names
_WIDEST = 30  # inches
_SLANTED_SPACING = 22  # points between slanted names, below which they touch
_BESIDE = 0.2  # of the step between places
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, so jitter needs no random numbers


@dataclass(frozen=True)
class Trace:
    """The means of one group along the x axis, and the partial residuals of its rows."""

    label: str
    x: Array
    means: Array  # the columns estimate, lower and upper
    rows_x: Array
    rows_y: Array


def caption(what: str, means: Array, alpha: float, kind: str = "confidence interval") -> str:
    """Return an axis label, which mentions intervals only if there are some."""
    return f"{what}, with {100 * (1 - alpha):g}% {kind}" if _has_interval(means).any() else what


def _has_interval(means: Array) -> Array:
    """Return whether each row of (estimate, lower, upper) has an interval of some width."""
    return means[:, 2] > means[:, 1]


class Look(NamedTuple):
    """The user's options for a plot of intervals."""

    vertical: bool = False
    label: str | None = None
    color: Any = None


@dataclass
class _AxesContents:
    """What some Axes show already, so that further estimates can stand beside it."""

    names: list[str] = field(default_factory=list)
    series: int = 0
    keys: dict[str, Artist] = field(default_factory=dict)  # of the legend


def intervals(
    names: Sequence[str],
    means: Array,
    label: str,
    ax: Axes | None,
    *,
    zero: bool,
    look: Look | None = None,
    reference: int | None = None,
    why_no_interval: str | None = None,
) -> Axes:
    """Draw a point and an interval for each name, and return the Axes.

    ``means`` has the columns estimate, lower and upper. ``zero`` adds a line at 0, and
    ``reference`` is the place of a level that is 0 by definition. ``why_no_interval`` is the
    legend's reason for the points that have none.
    """
    vertical, series, colour = look or Look()
    if vertical:
        ax = _axes_for([], ax, [name for name in names if not _NUMBER.fullmatch(name)])
    else:
        ax = axes(ax, height=1.2 + 0.3 * len(names))
    if not ax.has_data() or "_esl_drawn" not in vars(ax):
        vars(ax)["_esl_drawn"] = _AxesContents()
    drawn: _AxesContents = vars(ax)["_esl_drawn"]
    colour = _group_style(ax, drawn.series)["color"] if colour is None else colour
    places = _place_names(ax, drawn, names, vertical)
    (estimate, lower, upper) = means.T
    order = slice(None, None, -1 if vertical else 1)  # of (value, place), to give (x, y)
    if zero and not drawn.series:
        (ax.axhline if vertical else ax.axvline)(0, color=guide(ax), linewidth=0.8)
    closed = np.isfinite(lower) & np.isfinite(upper)
    (ax.vlines if vertical else ax.hlines)(
        places, *np.where(closed, [lower, upper], np.nan), color=colour
    )
    bare = ~(_has_interval(means) & closed) & np.isfinite(estimate)
    bare &= bool(why_no_interval) or _has_interval(means).any()
    bare_key = f"no interval: {why_no_interval}" if why_no_interval else "no interval"
    base = np.arange(len(names)) == reference
    solid = ~bare & ~base
    marker = "oD^vPX"[drawn.series % 6]
    (points,) = ax.plot(*(estimate[solid], places[solid])[order], marker, color=colour)
    if series is not None:
        points.set_label(literal(series))
        drawn.keys[literal(series)] = points
    for rows, shape, name in ((bare & ~base, marker, bare_key), (base, "s", "reference")):
        if rows.any():
            hollow = {"color": colour, "markerfacecolor": paper(ax), "label": name}
            drawn.keys.setdefault(
                name, *ax.plot(*(estimate[rows], places[rows])[order], shape, **hollow)
            )
    if keys := sorted(drawn.keys, key=lambda key: key.startswith(("no interval", "reference"))):
        ax.legend(
            [drawn.keys[key] for key in keys],
            keys,
            frameon=False,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0,
            ncols=2,
        )
    for spot in places[np.isnan(estimate)]:
        x, y = [0.02, spot][order]
        ax.text(
            x,
            y,
            "not estimable",
            transform=ax.get_xaxis_transform() if vertical else ax.get_yaxis_transform(),
            rotation=90 * vertical,
            rotation_mode="anchor",
            va="center",
            color=guide(ax),
            style="italic",
        )
    if not drawn.series:
        _label_value_axis(ax, label, vertical)
    drawn.series += 1
    return ax


def _label_value_axis(ax: Axes, label: str, vertical: bool) -> None:
    """Label the axis of the estimates, on several lines if one would be longer than the axis."""
    inches = (ax.bbox.height if vertical else ax.bbox.width) / ax.figure.dpi
    axis = ax.yaxis if vertical else ax.xaxis
    # An average letter is a little over half as wide as its font's size, in points.
    width = max(int(inches * 72 / (0.55 * float(axis.label.get_fontsize()))), 1)
    lines = label.split(", with ", 1) if len(label) > width else [label]
    lines[1:] = [f"with {rest}" for rest in lines[1:]]
    pieces = [p for line in lines for p in textwrap.wrap(line, width, break_long_words=False)]
    axis.set_label_text("\n".join(map(literal, pieces)))


def _place_names(ax: Axes, drawn: _AxesContents, names: Sequence[str], vertical: bool) -> Array:
    """Label the axis with some names, and return their places. Numbers stand at their values."""
    repeated = len(set(names)) < len(names)
    drawn.names += [name for name in names if repeated or name not in drawn.names]
    beside = _BESIDE * ((drawn.series + 1) // 2) * (1 if drawn.series % 2 else -1)
    if vertical and all(map(_NUMBER.fullmatch, drawn.names)):
        ticks = np.unique(np.array(drawn.names, float))
        step = min(np.diff(ticks), default=1)
        shown = _spaced_ticks(ticks)
        ax.set_xticks(shown, [f"{tick:.10g}" for tick in shown])
        ax.set_xlim(ticks[0] - 0.6 * step, ticks[-1] + 0.6 * step)
        return np.array(names, float) + beside * step
    if vertical:
        _label_x_axis(ax, drawn.names)
    else:
        ax.set_yticks(range(len(drawn.names)), list(map(literal, drawn.names)))
        ax.set_ylim(len(drawn.names) - 0.5, -0.5)
    places = range(len(drawn.names))[-len(names) :] if repeated else map(drawn.names.index, names)
    return np.array(list(places)) + beside


def _spaced_ticks(ticks: Array) -> list[float]:
    """Return some of the sorted ticks, far enough apart that their labels do not overlap."""
    least_gap = (ticks[-1] - ticks[0]) / (_MOST_TICKS - 1.5)
    shown = [ticks[0]]
    for tick in ticks[1:]:
        if tick - shown[-1] >= least_gap:
            shown.append(tick)
    return shown


def refuse_crowding(count: int, what: str, remedy: str, most: int = _MOST_ESTIMATES) -> None:
    """Refuse more estimates than can be read."""
    if count > most:
        raise EslLinearError(
            f"{count:,} {what} are too many to draw; the limit is {most}. {remedy}"
        )


def curves(traces: Sequence[Trace], ax: Axes | None, dtype: Any) -> Axes:
    """Draw a line and a band for each group, and return the Axes.

    If ``dtype`` is that of dates, x is in days since 1970.
    """
    ax = _axes_for(traces, ax)
    shift = _date_axis(ax, getattr(dtype, "tz", None)) if dtype.kind == "M" else 0
    for k, trace in enumerate(traces):
        style = _group_style(ax, k)
        x = trace.x + shift
        (estimate, lower, upper) = trace.means.T
        _draw_points(ax, trace.rows_x + shift, trace.rows_y, style["color"], traces)
        if _has_interval(trace.means).any():
            ax.fill_between(x, lower, upper, color=style["color"], alpha=0.2, linewidth=0, zorder=2)
        marker = "o" if np.isfinite(estimate).sum() == 1 else None  # a line needs two points
        ax.plot(x, estimate, linewidth=2, marker=marker, zorder=3, **style)
    return ax


def profiles(
    traces: Sequence[Trace], levels: Sequence[str], letters: Array, ax: Axes | None
) -> Axes:
    """Draw each group's means, intervals and letters side by side, and return the Axes."""
    ax = _axes_for(traces, ax, levels)
    step = min(0.18, 0.7 / len(traces))
    longest = max(map(len, letters.ravel()))
    upright = longest * len(traces) > _letters_per_place(ax, len(levels))
    for k, trace in enumerate(traces):
        style = _group_style(ax, k)
        shift = step * (k - (len(traces) - 1) / 2)
        x = trace.x + shift
        (estimate, lower, upper) = trace.means.T
        jitter = 0.8 * step * (np.arange(len(trace.rows_x)) * _GOLDEN % 1 - 0.5)
        _draw_points(ax, trace.rows_x + shift + jitter, trace.rows_y, style["color"], traces)
        if _has_interval(trace.means).any():
            ax.vlines(x, lower, upper, color=style["color"], linewidth=1.5, zorder=3)
            caps = np.tile(x - step / 4, 2), np.tile(x + step / 4, 2)
            ax.hlines(np.r_[lower, upper], *caps, color=style["color"], linewidth=1.5, zorder=3)
        for j in np.flatnonzero(letters[k] != ""):
            top = np.nanmax([upper[j], estimate[j], *trace.rows_y[trace.rows_x == j]])
            place = {"textcoords": "offset points", "ha": "center", "color": style["color"]}
            ax.annotate(
                letters[k, j],
                (x[j], top),
                (0, 5),
                weight="bold",
                rotation=90 * (upright and longest > 1),
                **place,
            )
            ax.set_ymargin(0.1)
        if len(traces) == 1:  # lines are there to be compared
            style["linestyle"] = "none"
        style |= {"marker": _MARKERS[k % len(_MARKERS)], "markersize": 7}
        style |= {"markeredgecolor": paper(ax), "markeredgewidth": 0.8}  # to stand off the points
        ax.plot(x, estimate, linewidth=1.3, zorder=4, **style)
    _label_x_axis(ax, levels)
    return ax


def annotate(ax: Axes, traces: Sequence[Trace], xlabel: str, ylabel: str, by: str) -> Axes:
    """Label the axes, put the groups' legend beside them, and return the Axes."""
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    if by:
        lines = ax.lines[-len(traces) :]
        names = [literal(trace.label) for trace in traces]
        legend = ax.legend(
            lines,
            [""] * len(lines),
            title=literal(by),
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1.02, 1),
            borderaxespad=0,
        )
        legend.set_alignment("left")
        for text, name in zip(legend.get_texts(), names):  # legend() would skip "_a"
            text.set_text(name)
    return ax


def explain(ax: Axes, sentences: Sequence[str]) -> None:
    """Write sentences under the x axis's label, where they stay with the Axes in any figure."""
    from matplotlib.offsetbox import AnnotationBbox, TextArea

    if not sentences:
        return
    text = textwrap.fill(literal(" ".join(sentences)), max(int(_letters_per_place(ax, 1)), 20))
    note = AnnotationBbox(
        TextArea(text, textprops={"size": "small", "color": ax.xaxis.label.get_color()}),
        (0, 0),
        (0, -6),
        xycoords=(ax.transAxes, ax.xaxis.label),
        boxcoords="offset points",
        box_alignment=(0, 1),
        frameon=False,
        pad=0,
    )
    ax.add_artist(note).set_clip_on(False)


def _axes_for(traces: Sequence[Trace], given: Axes | None, names: Sequence[str] = ()) -> Axes:
    """Return the user's Axes, or new ones with room for a legend and for these names along x."""
    ax = axes(given)
    if given is not None:
        return ax
    figure = cast("Figure", ax.figure)
    width, height = figure.get_size_inches()
    if (needed := 1 + _LEAST_SPACING * len(names) * max(len(traces), 1) ** 0.5) > width:
        width = min(needed, _WIDEST)
        height += min(max(map(len, names)), 40) / _LETTERS_PER_INCH
    if longest := max((len(trace.label) for trace in traces), default=0):
        width += 0.5 + longest / _LETTERS_PER_INCH
    figure.set_size_inches(width, height)
    return ax


def _letters_per_place(ax: Axes, places: int) -> float:
    """Return how many letters fit side by side at each of so many places along the x axis."""
    return _LETTERS_PER_INCH * ax.bbox.width / ax.figure.dpi / places


def _group_style(ax: Axes, k: int) -> dict[str, Any]:
    """Return the colour and the line style of the k-th group."""
    colours = (ink(ax), accent(ax), *_COLOURS)
    return {"color": colours[k % len(colours)], "linestyle": _DASHES[k // len(colours)]}


def _draw_points(ax: Axes, x: Array, y: Array, colour: str, traces: Sequence[Trace]) -> None:
    """Draw points in a group's colour, the fainter the more points all the traces have."""
    from matplotlib.colors import LinearSegmentedColormap

    if not len(x):
        return
    scatter(ax, x, y)
    count = np.log10(sum(len(trace.rows_x) for trace in traces))
    alpha, size = (np.interp(count, [1, 2, 3.5], steps) for steps in ([0.7, 0.4, 0.1], [26, 14, 5]))
    shades = LinearSegmentedColormap.from_list("", [paper(ax), colour])  # for thinned points
    ax.collections[-1].set(facecolor=colour, cmap=shades, alpha=alpha, sizes=[size], zorder=1)


def _label_x_axis(ax: Axes, names: Sequence[str]) -> None:
    """Write names along the x axis: level, slanted or upright, whichever keeps them apart."""
    room = _letters_per_place(ax, len(names))
    spacing = 72 * room / _LETTERS_PER_INCH  # in points
    style: dict[str, Any] = {}
    if max(map(len, names)) > room:
        style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        if spacing < _SLANTED_SPACING:
            style = {"rotation": 90, "fontsize": min(9, 0.85 * spacing)}
    ax.set_xticks(range(len(names)), list(map(literal, names)), **style)
    ax.set_xlim(-0.5, len(names) - 0.5)


def _date_axis(ax: Axes, zone: tzinfo | None) -> float:
    """Show x as dates, and return matplotlib's number for the start of 1970."""
    from matplotlib import dates

    ax.xaxis_date(zone)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator(), zone))
    return float(dates.date2num(np.datetime64("1970-01-01")))
