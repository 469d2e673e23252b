"""Tests that run a second regression, on a fit's residuals or fitted values."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from esl_linear._covariance.base import Wald
from esl_linear._data.table import Table, absorbed_part, combination
from esl_linear._design.design import Design
from esl_linear._estimation.fit import Fit, least_squares_fit
from esl_linear._estimation.residuals import residuals
from esl_linear._inference.terms import without
from esl_linear._inference.wald import wald
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.triangle import double_noise_of
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
