"""Plots of one coefficient across many fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._expressions.clock import time_values
from esl_linear._report import effect_plots
from esl_linear._report.canvas import accent, axes, faint, guide, ink, literal
from esl_linear._types import Array

_MOST_NAMED = 5
_MOST_TICKS = 8
_DAY = np.timedelta64(1, "D")


def bands(
    lines: Sequence[tuple[str, pd.Series, Array]], xlabel: str, ylabel: str, by: str, ax: Any
) -> Any:
    """For each group's name, times and estimates with limits: a line in its band."""
    effect_plots.refuse_crowding(len(lines), "groups", "Plot params.", effect_plots.MOST_GROUPS)
    traces, none = [], np.empty(0)
    for name, times, values in lines:
        times = time_values(times)
        if isinstance(times.dtype, pd.PeriodDtype):
            times = times.dt.to_timestamp()
        traces.append(effect_plots.Trace(name, _coordinates(times), values, none, none))
    ax = effect_plots.curves(traces, ax, np.dtype("M8[s]" if times.dtype.kind == "M" else float))
    if isinstance(times.dtype, pd.CategoricalDtype):
        shown = np.unique(np.concatenate([trace.x for trace in traces])).astype(int)
        ticks = shown[:: -(-len(shown) // _MOST_TICKS)]
        ax.set_xticks(ticks, [literal(str(label)) for label in times.cat.categories[ticks]])
    elif times.dtype.kind == "m":
        xlabel += " (days)"
    return effect_plots.annotate(ax, traces, xlabel, ylabel, by)


def _coordinates(times: pd.Series) -> Array:
    """Where times are drawn: dates and durations in days, and categories at their places."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        return times.cat.codes.to_numpy(float)
    if times.dtype.kind == "M":
        # In NumPy, since pandas would subtract in nanoseconds, which do not reach the year 1500.
        return (times.dt.tz_localize(None).to_numpy() - np.datetime64("1970-01-01")) / _DAY
    return times.to_numpy() / _DAY if times.dtype.kind == "m" else times.to_numpy(float)


def volcano(table: pd.DataFrame, name: str, alpha: float, ax: Any) -> Any:
    """Each estimate against its evidence, with the discoveries marked and the strongest named."""
    ax, table = axes(ax), table.dropna()
    evidence = -np.log10(table["p-value"].clip(np.finfo(float).tiny))
    found, dots = (
        table["adjusted"] < alpha,
        {"s": 9, "linewidths": 0, "rasterized": len(table) > 5000},
    )
    ax.axvline(0, color=guide(ax), linewidth=0.8)
    ax.scatter(table["estimate"][~found], evidence[~found], color=faint(ax), **dots)
    label = f"{found.sum():,} of {len(table):,} at a false discovery rate of {100 * alpha:g}%"
    ax.scatter(table["estimate"][found], evidence[found], color=accent(ax), label=label, **dots)
    ceiling = np.inf  # so that no name covers another
    for j in np.argsort(-evidence.to_numpy())[: min(_MOST_NAMED, found.sum())]:
        if evidence.iloc[j] > ceiling:
            continue
        place, ceiling = (
            (table["estimate"].iloc[j], evidence.iloc[j]),
            evidence.iloc[j] - evidence.max() / 25,
        )
        text = literal(str(table.index[j]))
        ax.annotate(text, place, (3, 2), textcoords="offset points", size="small", color=ink(ax))
    ax.margins(x=0.1)
    ax.set(xlabel=literal(f"Coefficient of {name}"), ylabel="−log₁₀ p-value")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax
