"""The plot of a path: coefficient profiles, and curves of error."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._report.canvas import accent, faint, guide, ink, literal, pyplot

LABELS = {
    "edf": "Effective degrees of freedom",
    "fraction": "Fraction of the least-squares L1 norm",
    "n_components": "Number of components",
    "size": "Subset size",
    "step": "Step",
    "rss": "RSS",
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
    "cp": "Mallows' Cp",
    "gcv": "GCV",
    "rsquared_adj": "Adjusted R-squared",
    "loocv": "Leave-one-out MSE",
    "cv_mse": "Cross-validated MSE",
    "val_mse": "Validation MSE",
}
_MOST_NAMED = 10
_MOST_DRAWN = 300


def path(
    table: pd.DataFrame, profiles: pd.DataFrame, axis: str, curves: list[str], chosen: int | None
) -> Any:
    """The profiles, then a panel for each column of the table in ``curves``."""
    count = 1 + len(curves)
    size = (1.5 + 4.5 * count, 4.2)
    figure, panels = pyplot().subplots(1, count, figsize=size, layout="constrained", sharex=True)
    x = table[axis].to_numpy()
    _profiles(panels[0], x, profiles)
    for ax, curve in zip(panels[1:], curves):
        _curve(ax, x, table, curve)
    for ax in panels:
        ax.set_xlabel(LABELS[axis])
        ax.locator_params(axis="x", integer=x.dtype.kind == "i")
        if chosen is not None:
            ax.axvline(x[chosen], color=accent(ax), linestyle="--", linewidth=1, label="chosen")
    if panels[-1].get_legend_handles_labels()[0]:
        panels[-1].legend(fontsize=8, frameon=False)
    return figure


def _profiles(ax: Any, x: Any, profiles: pd.DataFrame) -> None:
    values = profiles.to_numpy()
    order = np.argsort(-np.abs(values).max(axis=0), kind="stable")
    named = np.sort(order[:_MOST_NAMED])
    ax.axhline(0, color=guide(ax), linewidth=0.8)
    if len(order) > _MOST_NAMED:
        ax.plot(x, values[:, order[_MOST_NAMED:_MOST_DRAWN]], color=faint(ax), linewidth=0.6)
    if len(named):
        lines = ax.plot(x, values[:, named], linewidth=1.3)
        names = [" " + literal(name) for name in profiles.columns[named]]  # _name would be hidden
        ax.legend(lines, names, fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_ylabel("Coefficient × sd of its column")


def _curve(ax: Any, x: Any, table: pd.DataFrame, curve: str) -> None:
    y = table[curve].to_numpy()
    if curve == "cv_mse":
        se, best = table["cv_se"].to_numpy(), int(np.nanargmin(y))
        ax.errorbar(x, y, se, fmt="none", ecolor=faint(ax), elinewidth=0.8)
        ax.axhline(y[best] + se[best], color=guide(ax), linestyle=":", label="best + 1 se")
    ax.plot(x, y, color=ink(ax), marker="o" if len(x) <= 40 else None, markersize=4)
    ax.set_ylabel(LABELS[curve])
