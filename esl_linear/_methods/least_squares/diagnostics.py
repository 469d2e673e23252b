"""Checks of a least-squares fit: the RESET test, variance inflation, and plots."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from esl_linear._data.table import Table, absorbed_part, combination
from esl_linear._formula.design.design import Design
from esl_linear._inference.contrasts import wald
from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._inference.terms import log_volume, term_columns, without
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.triangle import double_noise_of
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
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Tests that run a second regression, on a fit's residuals or fitted values.

_POWERS = {"the fit, squared": 2, "the fit, cubed": 3}
_UNEXPLAINED = 1e-10  # of the response's spread: the fast moments keep only about ten digits


def reset(fit: Fit) -> Wald:
    """Return Ramsey's RESET: the F-test of ŷ² and ŷ³ as further predictors."""
    sample = fit.sample
    design = sample.design
    if not fit.estimate.absorbed and _fits_a_constant(fit):
        raise EslLinearError(
            "reset has nothing to test: the fitted values are constant, and so are their powers. "
            "To look for curvature, add a term such as I(x**2) and test that."
        )
    wider = design.with_columns(_POWERS)
    source = sample.source.mapped(partial(_with_powers, design, _standardized_fit(fit)))
    larger = least_squares_fit(sample.reread(wider, source, "reset"))
    if larger.estimate.trace == fit.estimate.trace or larger.df_resid < 1:
        raise EslLinearError(
            "reset has nothing to test: the model already fits every power of its fitted values, "
            "as a model of factors alone does, or has too few rows."
        )
    larger = larger.with_covariance(fit.request)
    added = larger.subspace.beyond(without(larger, [design.width - 1, design.width]))
    return wald(larger, *added)


def _fits_a_constant(fit: Fit) -> bool:
    """Return whether the fitted values vary by no more than rounding error."""
    estimate = fit.estimate
    moments = fit.sample.moments.about(estimate.origin)
    rounding = double_noise_of(moments) @ np.abs(estimate.residual_coef)
    spread = np.linalg.norm(moments.r[1:, :-1] @ estimate.coef)
    return bool(spread <= rounding + _UNEXPLAINED * moments.spreads[-1])


class _StandardizedFit(NamedTuple):
    """The fitted values as ([1, X, y] − origin) @ coef / scale."""

    origin: Array
    coef: Array
    scale: float


def _standardized_fit(fit: Fit) -> _StandardizedFit:
    """Return how to centre and scale the fitted values, so that their powers keep digits."""
    moments = fit.sample.moments
    coef = np.append(fit.estimate.coef, 0)
    scale = math.sqrt(fit.ess / moments.weight) or 1.0
    if not fit.sample.has_constant:
        # Without a constant, a shift of ŷ would change what its powers span.
        return _StandardizedFit(np.zeros(moments.width), coef, scale)
    coef[0] = 0
    return _StandardizedFit(np.append(0, (moments.origin + moments.offsets)[1:]), coef, scale)


def _with_powers(design: Design, fit: _StandardizedFit, table: Table) -> Table:
    """Return the rows with two more columns: the standardised fitted values, squared and cubed."""
    origin, coef, scale = fit
    levels = absorbed_part(design, table, np.append(-coef[:-1], 1))
    fitted = table.on_all_rows((combination(design.pooled, table, origin, coef) + levels) / scale)
    return table.with_values({name: fitted**power for name, power in _POWERS.items()})


# Collinearity.


def inflation(fit: Fit, centred: bool) -> dict[str, tuple[float, int]]:
    """Return each term's generalised variance inflation factor and its number of columns.

    The factor is det(XⱼᵀXⱼ) times the determinant of the term's block of (XᵀX)⁻¹.
    """
    moments = fit.sample.moments.pooled
    root = fit.estimate.bread  # of (XᵀWX)⁻¹
    if centred:
        columns = moments.r[1:]
    else:
        columns = moments.about(np.zeros(moments.width)).r
        root = fit.estimate.in_data_units(root)
    return {
        ":".join(term): (
            np.exp(log_volume(columns[:, places]) + log_volume(root[places].T)),
            len(places),
        )
        for term, places in term_columns(fit.sample.design).items()
    }


def added_variable(fit: Fit, columns: list[int]) -> tuple[Array, float]:
    """Return a term's residuals after the other terms, and the response's slope on them.

    A term of several columns stands for its contribution Xⱼβ̂ⱼ, whose slope is 1.
    """
    design = fit.sample.design
    params = np.nan_to_num(fit.estimate.params)
    # The term takes the place of the response, and is regressed on the other columns.
    transform = np.eye(design.width)
    transform[-1, -1] = 0
    transform[columns, -1] = params[columns] if len(columns) > 1 else 1
    constant = () if set(design.constant) & set(columns) else design.constant
    moments = fit.sample.moments.about(fit.sample.moments.origin * bool(constant))
    others = np.setdiff1d(design.columns, columns).astype(int)
    estimate = least_squares(moments.combine(transform), others, constant).estimate
    origin = np.append(estimate.origin[:-1], 0)
    table = fit.sample.source.table("plot_partial")
    rest = combination(design, table, origin, transform @ estimate.residual_coef)
    return rest, 1.0 if len(columns) > 1 else float(params[columns[0]])


# The plots of one fit.


def draw_diagnostics(rows: pd.DataFrame, rank: float, weighted: bool) -> Figure:
    """Return the four diagnostic plots, from the columns fitted, resid, standard and leverage."""
    figure, panels = pyplot().subplots(2, 2, figsize=(10, 7.5), layout="constrained")
    (against_fit, quantiles), (spread, influence) = panels
    fitted, resid, standard, leverage = rows.to_numpy().T
    for ax, y in ((against_fit, resid), (spread, np.sqrt(np.abs(standard)))):
        scatter(ax, fitted, y)
        trend(ax, fitted, y)
        label_extremes(ax, fitted, y, np.abs(y), rows.index)
        ax.set_xlabel("Fitted value")
    against_fit.axhline(0, color=guide(against_fit), linewidth=0.8)
    against_fit.set(
        title="Residuals against fit", ylabel="Weighted residual" if weighted else "Residual"
    )
    spread.set(title="Scale–location", ylabel="√|standardised residual|")
    _draw_normal_quantiles(quantiles, standard, rows.index)
    _draw_leverage(influence, leverage, standard, rank, rows.index)
    return figure


def _draw_normal_quantiles(ax: Axes, standard: Array, index: pd.Index) -> None:
    """Draw the normal Q–Q plot of the standardised residuals."""
    order = np.argsort(standard)[: np.count_nonzero(~np.isnan(standard))]
    n = len(order)
    # Of many rows, those are drawn that are evenly spaced on the axis, which keeps both tails.
    spaced = (n * special.ndtr(np.linspace(-7, 7, 5000))).astype(int)
    ranks = np.arange(n) if n <= 5000 else np.unique(np.minimum(spaced, n - 1))
    shift = 3 / 8 if n <= 10 else 1 / 2  # the plotting positions of R's ppoints
    x = special.ndtri((ranks + 1 - shift) / (n + 1 - 2 * shift))
    y = standard[order[ranks]]
    scatter(ax, x, y)
    ax.axline((0, 0), slope=1, color=guide(ax), linewidth=0.8)
    label_extremes(ax, x, y, np.abs(y), index[order[ranks]])
    ax.set(title="Normal Q–Q", xlabel="Normal quantile", ylabel="Standardised residual")


def _draw_leverage(
    ax: Axes, leverage: Array, standard: Array, rank: float, index: pd.Index
) -> None:
    """Draw the standardised residuals against leverage, with contours of Cook's distance."""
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
    ax.legend(
        fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(0, -0.08), borderaxespad=0
    )
    ax.locator_params(axis="x", nbins=5)
    ax.set(title="Residuals against leverage", xlabel="Leverage", ylabel="Standardised residual")


def draw_partial(
    rows: pd.DataFrame, slope: float, term: str, response: str, ax: Axes | None
) -> Axes:
    """Draw an added-variable plot from the columns x, resid and weight, and return its Axes."""
    x, resid, weight = rows.to_numpy().T
    ax = axes(ax)
    values = resid + slope * x
    scatter(ax, x, values)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends, color=accent(ax), label=f"slope {slope:.4g}")
    label_extremes(ax, x, values, np.abs(weight * x * resid), rows.index)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, frameon=False)
    ax.set_xlabel(f"{literal(term)}, after the other terms")
    ax.set_ylabel(f"{literal(response)}, after the other terms")
    return ax
