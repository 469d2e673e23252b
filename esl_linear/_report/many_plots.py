"""Plots of one coefficient across many fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._report import effect_plots
from esl_linear._report.canvas import accent, axes, faint, guide, ink, literal
from esl_linear._types import Array

_MOST_NAMED = 5
_EPOCH = pd.Timestamp(0)


def bands(
    lines: Sequence[tuple[str, pd.Series, Array]], xlabel: str, ylabel: str, by: str, ax: Any
) -> Any:
    """For each group's name, times and estimates with limits: a line in its band."""
    effect_plots.refuse_crowding(len(lines), "groups", "Plot params.", effect_plots.MOST_GROUPS)
    traces, none = [], np.empty(0)
    for name, times, values in lines:
        if isinstance(times.dtype, pd.PeriodDtype):
            times = times.dt.to_timestamp()
        if times.dtype.kind == "M":
            x = ((times.dt.tz_localize(None) - _EPOCH) / pd.Timedelta(days=1)).to_numpy()
        else:
            x = (times.cat.codes if times.dtype == "category" else times).to_numpy(float)
        traces.append(effect_plots.Trace(name, x, values, none, none))
    ax = effect_plots.curves(traces, ax, np.dtype("M8[s]" if times.dtype.kind == "M" else float))
    return effect_plots.annotate(ax, traces, xlabel, ylabel, by)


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
