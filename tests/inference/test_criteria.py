"""AICc, and standardised coefficients."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.tools.eval_measures import aicc

import esl_linear as esl
from tests.support import assert_close

FORMULA = "y ~ x + z + w + k + g"


def test_aicc_is_statsmodels(d):
    peer = smf.ols(FORMULA, d).fit()
    assert_close(esl.ols(FORMULA, d).fit().aicc, aicc(peer.llf, peer.nobs, len(peer.params)))


@pytest.mark.parametrize("method", [esl.ridge, esl.lasso, esl.pcr, esl.best_subset, esl.stepwise])
def test_aicc_chooses_the_least_of_its_path(method, d, tmp_path):
    fit = method(FORMULA, d).fit(select="aicc")
    fit.save(tmp_path / "fit")
    table = esl.load(tmp_path / "fit").path.table
    k = table["edf"] + 1
    assert_close(table["aicc"], table["aic"] + 2 * k * (k + 1) / (24 - k - 1))
    assert_close(fit.rss, table["rss"][table["aicc"].idxmin()])
    assert "AICc" in str(fit.summary())


def test_beta_is_the_coefficient_of_the_standardised_data(d):
    numbers = d[["y", "x", "z"]]
    expected = smf.ols("y ~ x + z", numbers / numbers.std()).fit().params
    table = esl.ols("y ~ x + z", d).fit().coef_table(standardized=True)
    assert list(table)[-1] == "beta"
    assert_close(table["beta"], [np.nan, *expected.iloc[1:]])
