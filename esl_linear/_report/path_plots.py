"""The plot of a path: coefficient profiles, and curves of error."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._report.canvas import accent, faint, guide, ink, literal, pyplot
from esl_linear.errors import EslLinearError

LABELS = {
    "lam": "Lambda",
    "log_lam": "log(lambda)",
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
_REACH = 3  # a shortened axis is this many times as long as the part that must be seen
_FEWEST_MODELS = 12


def opening(x: Any, marked: list[int]) -> int:
    """How many of a path's first models to draw, so that the marked ones are not crowded."""
    beyond = np.flatnonzero(x - x[0] > _REACH * (x[marked].max() - x[0]))
    last = int(beyond[0]) if len(beyond) else len(x)
    return min(len(x), max(_FEWEST_MODELS, last + 1, max(marked) + 1))


def path(
    table: pd.DataFrame,
    profiles: pd.DataFrame,
    axis: str,
    curves: list[str],
    chosen: int | None,
    axes: Any = None,
    remark: str = "",
) -> Any:
    """The profiles, then a panel for each of the table's ``curves``. ``chosen`` labels a row."""
    panels = _panels(axes, curves)
    x = table[axis].to_numpy()
    _profiles(panels[0], x, profiles, chosen)
    for ax, curve in zip(panels[1:], curves):
        _curve(ax, x, table, curve)
    for ax in panels:
        ax.set_xlabel(LABELS.get(axis, axis) + remark)
        ax.locator_params(axis="x", integer=x.dtype.kind == "i")
        if chosen is not None and chosen in table.index:
            at = table[axis][chosen]
            ax.axvline(at, color=accent(ax), linestyle="--", linewidth=1, label="chosen")
    if panels[-1].get_legend_handles_labels()[0]:
        panels[-1].legend(fontsize=8, frameon=False)
    return panels[0].figure


def _panels(axes: Any, curves: list[str]) -> Any:
    count, plt = 1 + len(curves), pyplot()
    if axes is None:
        size = (1.5 + 4.5 * count, 4.2)
        return plt.subplots(1, count, figsize=size, layout="constrained", sharex=True)[1]
    panels = np.ravel(axes)
    if len(panels) != count or not all(isinstance(ax, plt.Axes) for ax in panels):
        raise EslLinearError(
            f"axes must be {count} matplotlib Axes, for the coefficients and "
            f"{' and '.join(curves)}, as from plt.subplots(1, {count})[1]."
        )
    return panels


def _profiles(ax: Any, x: Any, profiles: pd.DataFrame, chosen: int | None) -> None:
    values = profiles.to_numpy()
    sizes = peaks = np.abs(values).max(axis=0)
    if chosen in profiles.index and profiles.loc[chosen].any():
        sizes = np.abs(profiles.loc[chosen].to_numpy())
    order = np.lexsort((-peaks, -sizes))[: min(_MOST_DRAWN, np.count_nonzero(peaks))]
    named, others = np.split(order, [min(_MOST_NAMED, int(np.count_nonzero(sizes)))])
    ax.axhline(0, color=guide(ax), linewidth=0.8)
    if len(others):
        ax.plot(x, values[:, others], color=faint(ax), linewidth=0.6)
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
