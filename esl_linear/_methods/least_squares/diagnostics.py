"""Checks of a least-squares fit: tests of its assumptions, variance inflation, and plots."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from esl_linear._checks import check_count
from esl_linear._data.source import total
from esl_linear._data.table import Table, absorbed_part, combination
from esl_linear._formula.design.design import Design
from esl_linear._formula.formula import Term
from esl_linear._inference.contrasts import wald
from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.covariance.hac import LagWindow
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Fit, least_squares_fit, residuals
from esl_linear._inference.terms import term_columns, without
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import column_norms, triangular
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

# Tests that run a second regression, on a fit's residuals or fitted values.

_POWERS = {"the fit, squared": 2, "the fit, cubed": 3}
_UNEXPLAINED = 1e-10  # of the response's spread: the fast moments keep only about ten digits
_EQUAL_SQUARES = 1e-20  # a variance of ε̂²/σ̂² below this is rounding error


def breusch_pagan(fit: Fit) -> tuple[float, float, int]:
    """N·R² from regressing w·ε̂² on a constant and the predictors; its p-value; and its df."""
    design = fit.sample.design
    source = fit.sample.source.mapped(partial(_with_squares, design, fit.estimate, fit.sigma2))
    moments = fit.sample.reread(design, source, "breusch_pagan").moments
    solution = least_squares(moments, range(design.width - 1), (0,))
    explained, df = float(np.square(solution.effects[1:]).sum()), int(solution.estimate.trace) - 1
    explained += float(moments.between[-1] ** 2)
    if not df:
        raise EslLinearError("breusch_pagan needs a predictor for the variance to depend on.")
    squares = explained + solution.estimate.rss  # zero if all residuals are of one size
    statistic = fit.nobs * explained / squares if squares > _EQUAL_SQUARES * fit.nobs else 0.0
    return statistic, float(special.chdtrc(df, statistic)), df


def _with_squares(design: Design, estimate: Estimate, sigma2: float, table: Table) -> Table:
    squares = table.on_all_rows(table.precisions * residuals(design, estimate, table) ** 2 / sigma2)
    values = {**table.values, design.formula.response.name: squares}
    return replace(table, values=values, all_weights=table.all_repeats)


def reset(fit: Fit) -> Wald:
    """The test of ŷ² and ŷ³ as further predictors."""
    sample, design = fit.sample, fit.sample.design
    if not fit.estimate.absorbed and _fits_a_constant(fit):
        raise EslLinearError(
            "reset has nothing to test: the fitted values are constant, and so are their powers. "
            "To look for curvature, add a term such as I(x**2) and test that."
        )
    wider = design.with_columns(_POWERS)
    source = sample.source.mapped(partial(_with_powers, design, *_standard_fit(fit)))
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
    """Whether ŷ varies by no more than rounding error."""
    moments, estimate = fit.sample.moments.about(fit.estimate.origin), fit.estimate
    rounding = double_noise_of(moments) @ np.abs(estimate.residual_coef)
    spread = np.linalg.norm(moments.r[1:, :-1] @ estimate.coef)
    return bool(spread <= rounding + _UNEXPLAINED * moments.spreads[-1])


def _standard_fit(fit: Fit) -> tuple[Array, Array, float]:
    """The origin, coefficients and scale that standardise ŷ, so that its powers keep digits."""
    moments, coef = fit.sample.moments, np.append(fit.estimate.coef, 0)
    scale = math.sqrt(fit.ess / moments.weight) or 1.0
    if not fit.sample.has_constant:
        return np.zeros(moments.width), coef, scale
    coef[0] = 0
    return np.append(0, (moments.origin + moments.offsets)[1:]), coef, scale


def _with_powers(design: Design, origin: Array, coef: Array, scale: float, table: Table) -> Table:
    levels = absorbed_part(design, table, np.append(-coef[:-1], 1))
    fitted = table.on_all_rows((combination(design.pooled, table, origin, coef) + levels) / scale)
    return replace(table, values={**table.values, **{n: fitted**k for n, k in _POWERS.items()}})


# The Breusch–Godfrey test: do earlier residuals help to predict the next?

_MOST_LAGS = 1000
_NO_ROOM = 1e-10  # the share of a lagged residual's squares, outside the design, that is rounding


def breusch_godfrey(fit: Fit, lags: int) -> tuple[float, float, int]:
    """N·R² from regressing the residuals on the design and their own lags; its p-value and df."""
    if fit.sample.design.absorbed or (fit.sample.clock and fit.sample.clock.unit):
        raise EslLinearError(
            "breusch_godfrey is for one time series, and unit= or a bar makes a panel, whose "
            "residuals are correlated by construction. Cluster by the unit instead."
        )
    lags = check_count("lags", lags, 1, min(max(int(fit.df_resid) - 1, 1), _MOST_LAGS))
    scores = replace(fit.scores, sample=fit.sample.in_time_order("With time=, breusch_godfrey"))
    window = scores.reduce("breusch_godfrey", partial(_window, lags, fit.sigma2**0.5), total)
    # Lags start from zeros, and each lacks the products that would lie past the last row.
    past = linalg.toeplitz(np.zeros(lags), np.append(0, window.tail[-1, ::-1]))
    own = linalg.toeplitz(window.sums[-1]) - past.T @ past
    # The residuals are orthogonal to the design already, so only their lags need to be made so.
    design = window.sums[:-1, 1:]
    values, axes = np.linalg.eigh(own[1:, 1:] - design.T @ design)
    kept = values > _NO_ROOM * own[0, 0]
    statistic = float(
        fit.nobs * ((own[0, 1:] @ axes[:, kept]) ** 2 / values[kept]).sum() / own[0, 0]
    )
    return statistic, float(special.chdtrc(lags, statistic)), lags


def _window(lags: int, sd: float, scores: Scores, table: Table) -> LagWindow:
    rows = (np.vstack([basis, resid / sd]) for _, basis, resid in scores.blocks(table))
    return LagWindow.over(rows, scores.width + 1, partial(_lag_products, lags=lags), lags)


def _lag_products(rows: Array, lags: int) -> Array:
    """Each of the rows [U, e] times e at each lag, from 0 on."""
    count = rows.shape[1]
    return np.array([rows[:, lag:] @ rows[-1, : max(count - lag, 0)] for lag in range(lags + 1)]).T


# Variance inflation by term, and what is left of a term after the others.


def inflation(fit: Fit, centred: bool) -> dict[str, tuple[float, int]]:
    """Each term's GVIF and df: det(XⱼᵀXⱼ) times the determinant of its block of (XᵀX)⁻¹."""
    moments, root = fit.sample.moments.pooled, fit.estimate.bread
    if centred:
        columns = moments.r[1:]
    else:
        columns, root = moments.about(np.zeros(moments.width)).r, fit.estimate.in_data_units(root)
    return {
        ":".join(term): (np.exp(_log_volume(columns[:, own]) + _log_volume(root[own].T)), len(own))
        for term, own in term_columns(fit.sample.design).items()
    }


def collinear_terms(fit: Fit, threshold: float) -> dict[str, float]:
    """Return the terms whose variance is inflated by more than ``threshold``, and by how much.

    The inflation is GVIF^(1/df), which does not depend on a factor's reference level. Terms that
    read the same column of the data, such as x, x² and x:z, are not counted against each other:
    their correlation depends on the origin of x, and does no harm.
    """
    design = fit.sample.design
    bread = fit.estimate.bread
    moments = fit.sample.moments
    by_column = column_norms(bread.T * moments.spreads[:-1]) ** 2
    by_column[list(design.constant)] = 0
    # By Hadamard's inequality, a term is no more inflated than its worst column.
    if not (by_column > threshold).any():
        return {}
    estimated = bread.any(axis=1)
    columns = {term: [j for j in js if estimated[j]] for term, js in term_columns(design).items()}
    predictors = {term: _predictors_of(design, term) for term in columns}
    found = {}
    for term, places in columns.items():
        if by_column[places].max(initial=0) <= threshold:
            continue
        related = [t for t in columns if t != term and predictors[t] & predictors[term]]
        # Leaving columns out of the model projects their rows of the bread out of the others.
        left_out = linalg.orth(_unit_rows(bread[[j for t in related for j in columns[t]]]).T)
        root = bread[places] - bread[places] @ left_out @ left_out.T
        if len(places) > root.shape[1]:  # constraints tie the term's coefficients together
            continue
        with np.errstate(divide="ignore"):
            log_gvif = _log_volume(moments.r[1:, places]) + _log_volume(root.T)
        if (per_column := float(np.exp(log_gvif / len(places)))) > threshold:
            found[":".join(term)] = per_column
    return found


def _predictors_of(design: Design, term: Term) -> set[str]:
    """Return the columns of the data that a term reads."""
    return set(design.recipe.scope.columns_of(design.formula.variables[name] for name in term))


def _unit_rows(rows: Array) -> Array:
    """Return the rows scaled to length 1, with a row of zeros so that there is at least one."""
    return np.vstack([rows / column_norms(rows.T)[:, None], np.zeros(rows.shape[1])])


def _log_volume(columns: Array) -> float:
    return 2 * np.log(np.abs(np.diag(triangular(columns)))).sum()


def added_variable(fit: Fit, own: list[int]) -> tuple[Array, float]:
    """A term's residual after the other columns, for each row; and its slope in the fit.

    A term of several columns stands for its contribution Xⱼβ̂ⱼ, whose slope is 1.
    """
    design, params = fit.sample.design, np.nan_to_num(fit.estimate.params)
    transform = np.eye(design.width)
    transform[-1, -1], transform[own, -1] = 0, params[own] if len(own) > 1 else 1
    constant = () if set(design.constant) & set(own) else design.constant
    moments = fit.sample.moments.about(fit.sample.moments.origin * bool(constant))
    others = np.setdiff1d(design.columns, own).astype(int)
    estimate = least_squares(moments.combine(transform), others, constant).estimate
    origin = np.append(estimate.origin[:-1], 0)
    table = fit.sample.source.table("plot_partial")
    rest = combination(design, table, origin, transform @ estimate.residual_coef)
    return rest, 1.0 if len(own) > 1 else float(params[own[0]])


# The plots of one fit.


def draw_diagnostics(rows: pd.DataFrame, rank: float, weighted: bool) -> Any:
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


def draw_partial(rows: pd.DataFrame, slope: float, term: str, response: str, ax: Any) -> Any:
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
