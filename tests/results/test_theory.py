"""The theorems of least squares hold for what the library reports."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from esl_linear import OLS, EslLinearWarning, anova, ols
from tests.support import assert_close

FORMULAS = ["y ~ x + z", "y ~ x * g + h", "y ~ 0 + x + z", "y ~ 0 + g + bs(x, df=4)"]


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_hat_matrix_is_the_projection_onto_the_columns(d, formula):
    fit = ols(formula, d).fit()
    hat, x = fit.hat_matrix().to_numpy(), np.asarray(fit.model.exog)
    assert_close(hat, hat.T, atol=1e-13)
    assert_close(hat @ hat, hat, atol=1e-13)
    assert_close(np.trace(hat), x.shape[1], rtol=1e-13)
    assert_close(hat @ x, x, atol=1e-12)
    assert_close(hat @ d["y"], fit.fittedvalues, rtol=1e-12)
    assert_close(np.diag(hat), fit.leverage, rtol=1e-12)
    assert_close(fit.resid_cov(), fit.sigma2 * (np.eye(24) - hat), atol=1e-12)


def test_the_trace_is_the_rank_when_a_column_is_aliased(d):
    with pytest.warns(EslLinearWarning):
        fit = ols("y ~ x + z + I(x + z) + w", d).fit()
    assert fit.rank == 4
    assert_close(np.trace(fit.hat_matrix()), 4, rtol=1e-13)


def test_weighted_hat_matrix_and_residual_covariance(d):
    fit = ols("y ~ x + g", d, weights="w").fit()
    x, w = np.asarray(fit.model.exog), d["w"].to_numpy()
    kernel = x @ np.linalg.solve(x.T * w @ x, x.T)
    assert_close(fit.hat_matrix(), kernel * w, atol=1e-13)
    assert_close(fit.resid_cov(), fit.sigma2 * (np.diag(1 / w) - kernel), atol=1e-12)


@pytest.mark.parametrize("method", ["hat_matrix", "resid_cov"])
def test_a_block_is_part_of_the_whole_matrix(d, method):
    d.index = [f"row {i}" for i in d.index]
    matrix, rows = getattr(ols("y ~ x + g", d, weights="w").fit(), method), ["row 9", "row 2"]
    pd.testing.assert_frame_equal(matrix(rows=rows), matrix().loc[rows, rows], rtol=1e-12)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("dropped", ["x", "z", "k"])
def test_f_for_one_coefficient_is_its_z_score_squared(d, dropped, weights):
    full = ols("y ~ x + z + k + g", d, weights=weights).fit()
    small = ols(f"y ~ x + z + k + g - {dropped}", d, weights=weights).fit()
    expected = [full.zscores[dropped] ** 2, full.pvalues[dropped]]
    wald = full.f_test(f"{dropped} = 0")
    assert_close(anova(small, full).loc[1, ["F", "Pr(>F)"]], expected, rtol=1e-11)
    assert_close([wald.fvalue, wald.pvalue], expected, rtol=1e-11)


# Each bound below is four standard errors of its Monte Carlo estimate.
REPEATS, ROWS, SIGMA2 = 1500, 10, 4.0
BETA = np.array([1.0, 2.0, -0.5])


@pytest.fixture(scope="module", params=["unweighted", "weighted"])
def simulation(request):
    """Fits to many responses drawn from one true model, with few residual degrees of freedom."""
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(ROWS), rng.normal(3, 1, (ROWS, 2)) + rng.normal(size=(ROWS, 1))])
    weights = rng.uniform(0.2, 5, ROWS) if request.param == "weighted" else None
    w = np.ones(ROWS) if weights is None else weights
    ys = x @ BETA + rng.normal(size=(REPEATS, ROWS)) * np.sqrt(SIGMA2 / w)
    fits = [OLS(y, x, weights=weights).fit() for y in ys]
    params = np.array([fit.params for fit in fits])
    return SimpleNamespace(x=x, w=w, ys=ys, fits=fits, params=params)


def assert_covariance(centred_draws, expected):
    variances = np.diag(expected)
    se = np.sqrt((np.outer(variances, variances) + expected**2) / REPEATS)
    assert (np.abs(centred_draws.T @ centred_draws / REPEATS - expected) < 4 * se).all()


def assert_rate(hits, rate):
    assert (np.abs(np.mean(hits, axis=0) - rate) < 4 * np.sqrt(rate * (1 - rate) / REPEATS)).all()


def test_sigma2_is_unbiased_and_chi_squared(simulation):
    sigma2, df = np.array([fit.sigma2 for fit in simulation.fits]), ROWS - len(BETA)
    assert abs(sigma2.mean() / SIGMA2 - 1) < 4 * np.sqrt(2 / df / REPEATS)
    assert stats.kstest(df * sigma2 / SIGMA2, stats.chi2(df).cdf).pvalue > 1e-3


def test_coefficients_are_unbiased_with_the_reported_covariance(simulation):
    fit, errors = simulation.fits[0], simulation.params - BETA
    cov = np.asarray(fit.cov_params()) * SIGMA2 / fit.sigma2
    assert (np.abs(errors.mean(axis=0)) < 4 * np.sqrt(np.diag(cov) / REPEATS)).all()
    assert_covariance(errors, cov)


def test_residuals_have_the_reported_covariance(simulation):
    fit, residuals = simulation.fits[0], np.array([fit.resid for fit in simulation.fits])
    assert_covariance(residuals, np.asarray(fit.resid_cov()) * SIGMA2 / fit.sigma2)


def test_intervals_cover(simulation):
    lower, upper = np.array([fit.conf_int() for fit in simulation.fits]).transpose(2, 0, 1)
    assert_rate((lower < BETA) & (upper > BETA), 0.95)


def test_prediction_intervals_cover(simulation):
    new = np.array([[1.0, 6.0, 2.0]])
    frames = [fit.get_prediction(new, weights=[1.0]).summary_frame() for fit in simulation.fits]
    intervals, mean = pd.concat(frames), new[0] @ BETA
    drawn = np.random.default_rng(2).normal(mean, np.sqrt(SIGMA2), REPEATS)
    for kind, truth in [("mean", mean), ("obs", drawn)]:
        lower, upper = intervals[f"{kind}_ci_lower"], intervals[f"{kind}_ci_upper"]
        assert_rate((lower < truth) & (upper > truth), 0.95)


def test_gauss_markov(simulation):
    x, contrast = simulation.x, np.array([0.0, 1.0, -1.0])
    # Least squares under the wrong weights is still linear and unbiased.
    wrong = np.geomspace(0.05, 20, ROWS)
    rival = contrast @ np.linalg.solve(x.T * wrong @ x, x.T * wrong)
    assert_close(rival @ x, contrast, atol=1e-10)

    fit = simulation.fits[0]
    variance = np.ravel(fit.t_test([contrast]).sd)[0] ** 2 / fit.sigma2
    assert variance < rival**2 @ (1 / simulation.w)
    assert np.var(simulation.params @ contrast) < np.var(simulation.ys @ rival)
