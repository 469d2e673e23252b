"""The theorems of least squares hold for what the library reports."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearWarning, anova, ols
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
