"""The interface of a fit, beside statsmodels' where they share a name."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from esl_linear import EslLinearError, ols
from tests.support import assert_close, correlated

SHARED_NAMES = """params bse tvalues pvalues scale ssr ess mse_resid nobs df_model df_resid rsquared
    rsquared_adj fvalue f_pvalue llf aic bic fittedvalues resid""".split()  # noqa: SIM905


@pytest.mark.parametrize("formula", ["y ~ x * g + z", "y ~ 0 + x", "y ~ 0 + g"])
@pytest.mark.parametrize("weighted", [False, True])
def test_statsmodels_names_have_its_values_and_labels(d, formula, weighted):
    ours = ols(formula, d, weights="w" if weighted else None).fit()
    theirs = smf.wls(formula, d, weights=d["w"] if weighted else 1.0).fit()
    for name in SHARED_NAMES:
        assert_close(getattr(ours, name), getattr(theirs, name))
    pd.testing.assert_frame_equal(ours.conf_int(), theirs.conf_int(), rtol=1e-8)
    pd.testing.assert_frame_equal(ours.cov_params(), theirs.cov_params(), rtol=1e-8)


def test_hypotheses_have_statsmodels_shapes(d):
    ours, theirs = ols("y ~ x + z + w", d).fit(), smf.ols("y ~ x + z + w", d).fit()
    for hypothesis in ("x = 1, z - w = 0", np.array([[0, 1, 0, 0], [0, 0, 1, -1]])):
        mine, other = ours.t_test(hypothesis), theirs.t_test(hypothesis)
        for name in ("effect", "sd", "tvalue", "pvalue"):
            assert_close(getattr(mine, name), getattr(other, name))
        assert_close(mine.conf_int(), other.conf_int())
        assert_close(mine.summary_frame(), other.summary_frame())
        assert_close(ours.f_test(hypothesis).fvalue, theirs.f_test(hypothesis).fvalue)


def test_the_coefficient_table_has_full_precision(d):
    fit = ols("y ~ x + g", d).fit()
    columns = [fit.params, fit.bse, fit.zscores, fit.pvalues, fit.conf_int(0.1)]
    assert_close(fit.coef_table(0.1), pd.concat(columns, axis=1), rtol=0)


def test_results_are_read_only(d):
    fit = ols("y ~ x", d).fit()
    with pytest.raises(AttributeError):
        fit.params = 0
    for name in ("params", "bse", "resid", "fittedvalues", "leverage"):
        given = getattr(fit, name)
        given.iloc[0] = -1.0
        assert getattr(fit, name).iloc[0] != -1


@pytest.mark.parametrize(
    ("rows", "message"),
    [([1, 99], "label 99"), ([[1, 2]], "flat list"), (slice(3), "slice"), ([True] * 24, "mask")],
)
def test_rows_are_index_labels(d, rows, message):
    with pytest.raises(EslLinearError, match=message):
        ols("y ~ x", d).fit().hat_matrix(rows=rows)


def test_a_prediction_is_nan_where_a_value_is_missing(d):
    fit, new = ols("y ~ x", d).fit(), pd.DataFrame({"x": [1, np.nan, 3]}, index=[7, 7, 2])
    for predicted in (fit.predict(new), fit.get_prediction(new).summary_frame()["mean"]):
        assert_close(predicted, [14.6157, np.nan, 17.2005], rtol=1e-5)
        assert predicted.index.equals(new.index)
    assert_close(fit.predict(), fit.fittedvalues)


def test_an_unseen_level_is_named_with_the_fitted_ones(d):
    with pytest.raises(EslLinearError, match="'q'.*'a', 'b', 'c'"):
        ols("y ~ g", d).fit().predict(pd.DataFrame({"g": ["a", "q"]}))


def test_a_percentage_is_not_a_significance_level(d):
    with pytest.raises(EslLinearError, match="alpha=0.05"):
        ols("y ~ x", d).fit().conf_int(95)


@pytest.mark.parametrize("method", ["hat_matrix", "resid_cov"])
def test_a_huge_matrix_is_refused_but_its_blocks_are_not(method):
    matrix = getattr(ols("y ~ .", correlated(10_001, 1)).fit(), method)
    with pytest.raises(EslLinearError, match="rows.*leverage|leverage.*rows"):
        matrix()
    assert matrix(rows=[0, 10_000]).shape == (2, 2)
