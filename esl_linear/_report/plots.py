"""The plots of one fit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from esl_linear._report.canvas import (
    accent,
    axes,
    guide,
    label_extremes,
    literal,
    pyplot,
    scatter,
    trend,
)
from esl_linear._types import Array


def diagnostics(rows: pd.DataFrame, rank: float, weighted: bool) -> Any:
    """Four panels, from the columns fitted, resid, standard and leverage."""
    figure, panels = pyplot().subplots(2, 2, figsize=(10, 7.5), layout="constrained")
    (residuals, quantiles), (spread, influence) = panels
    fitted, resid, standard, leverage = rows.to_numpy().T
    for ax, y in ((residuals, resid), (spread, np.sqrt(np.abs(standard)))):
        scatter(ax, fitted, y)
        trend(ax, fitted, y)
        label_extremes(ax, fitted, y, np.abs(y), rows.index)
        ax.set_xlabel("Fitted value")
    residuals.axhline(0, color=guide(residuals), linewidth=0.8)
    residuals.set(
        title="Residuals against fit", ylabel="Weighted residual" if weighted else "Residual"
    )
    spread.set(title="Scale–location", ylabel="√|standardised residual|")
    _normal_quantiles(quantiles, standard, rows.index)
    _leverage(influence, leverage, standard, rank, rows.index)
    return figure


def _normal_quantiles(ax: Any, standard: Array, index: pd.Index) -> None:
    order = np.argsort(standard)[: np.count_nonzero(~np.isnan(standard))]
    n = len(order)
    # Of many rows, those are drawn that are evenly spaced on the axis, which keeps both tails.
    spaced = (n * special.ndtr(np.linspace(-7, 7, 5000))).astype(int)
    ranks = np.arange(n) if n <= 5000 else np.unique(np.minimum(spaced, n - 1))
    shift = 3 / 8 if n <= 10 else 1 / 2
    x, y = special.ndtri((ranks + 1 - shift) / (n + 1 - 2 * shift)), standard[order[ranks]]
    scatter(ax, x, y)
    ax.axline((0, 0), slope=1, color=guide(ax), linewidth=0.8)
    label_extremes(ax, x, y, np.abs(y), index[order[ranks]])
    ax.set(title="Normal Q–Q", xlabel="Normal quantile", ylabel="Standardised residual")


def _leverage(ax: Any, leverage: Array, standard: Array, rank: float, index: pd.Index) -> None:
    scatter(ax, leverage, standard)
    ax.axhline(0, color=guide(ax), linewidth=0.8)
    widest = 1.06 * leverage[leverage < 1].max() or 1
    ax.set(xlim=(0, widest), ylim=ax.get_ylim())
    with np.errstate(divide="ignore", invalid="ignore"):
        label_extremes(ax, leverage, standard, standard**2 * leverage / (1 - leverage), index)
    h = np.linspace(0, min(widest, 1), 200)[1:]
    for distance, style in ((0.5, "--"), (1, ":")):
        limit = np.sqrt(distance * rank * (1 - h) / h)
        both = np.r_[h, np.nan, h], np.r_[limit, np.nan, -limit]
        ax.plot(*both, style, color=accent(ax), linewidth=1, label=f"Cook's D = {distance}")
    # Under the axis, since any corner may hold the very rows that matter.
    place = {"loc": "upper left", "bbox_to_anchor": (0, -0.08), "borderaxespad": 0}
    ax.legend(fontsize=8, frameon=False, **place)
    ax.locator_params(axis="x", nbins=5)
    ax.set(title="Residuals against leverage", xlabel="Leverage", ylabel="Standardised residual")


def partial(rows: pd.DataFrame, slope: float, term: str, response: str, ax: Any) -> Any:
    """An added-variable plot, from the columns x, resid and weight."""
    x, resid, weight = rows.to_numpy().T
    ax, values = axes(ax), resid + slope * x
    scatter(ax, x, values)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends, color=accent(ax), label=f"slope {slope:.4g}")
    label_extremes(ax, x, values, np.abs(weight * x * resid), rows.index)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, frameon=False)
    ax.set_xlabel(f"{literal(term)}, after the other terms")
    ax.set_ylabel(f"{literal(response)}, after the other terms")
    return ax
