"""Over many samples from one model, estimates and intervals behave as the theory says."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from esl_linear import OLS
from tests.support import assert_close

pytestmark = pytest.mark.one_job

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
