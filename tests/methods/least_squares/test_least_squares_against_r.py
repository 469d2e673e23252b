"""Fits, hypotheses and tables equal those of R's lm, anova and car, to 1e-8."""

import re

import numpy as np
import pytest

from esl_linear import anova, datasets, ols
from tests.support import assert_close, reference

R = reference("least_squares")


def cases(kind):
    def name(case):
        return case.get("constraints") or case.get("formula") or case["formulas"][-1]

    return pytest.mark.parametrize("case", R[kind], ids=name)


def fit_of(case, formula=None):
    data = datasets.load(case["data"])
    return ols(formula or case["formula"], data, weights=case["weights"]).fit()


def key(name):
    """One spelling for patsy's name of a column or term, and R's."""
    name = re.sub(r"\[(\d+)\]", lambda match: str(int(match[1]) + 1), name)
    name = re.sub(r"\[T\.|[][() ]", "", name).replace("**", "^").replace("Residuals", "Residual")
    return sorted(name.split(":"))


@cases("fits")
def test_coefficients(case):
    fit = fit_of(case)
    ours = [key(name) for name in fit.params.index]
    order = [ours.index(key(name)) for name in case["names"]]
    assert len(order) == len(ours)
    table = np.column_stack([fit.params, fit.bse, fit.zscores, fit.pvalues])
    assert_close(table[order], case["coefficients"])
    assert_close(fit.conf_int(0.1).iloc[order], case["conf_int_90"])
    # On the scale of correlations, since some covariances are exactly 0.
    scale = np.outer(fit.bse.iloc[order], fit.bse.iloc[order])
    assert_close(fit.cov_params().iloc[order, order] / scale, case["cov"] / scale, atol=1e-10)


@cases("fits")
def test_statistics_of_the_fit(case):
    fit = fit_of(case)
    assert {name: getattr(fit, name) for name in case["scalars"]} == pytest.approx(
        case["scalars"], rel=1e-8, abs=1e-300
    )
    # R counts σ as a parameter.
    assert_close([fit.aic + 2, fit.bic + np.log(fit.nobs)], [case["aic"], case["bic"]])
    for name, expected in case["per_row"].items():
        assert_close(getattr(fit, name).loc[R["rows"]], expected)


@cases("fits")
def test_the_response_is_named_as_written(case):
    assert fit_of(case).model.endog_names == case["formula"].split("~")[0].strip()


@cases("fits")
def test_predictions_and_their_intervals(case):
    fit, new = fit_of(case), datasets.load(case["data"]).loc[R["rows"]]
    weights = case["weights"] and new[case["weights"]]
    frame = fit.get_prediction(new, weights=weights).summary_frame(alpha=0.1)
    assert_close(frame, case["prediction_90"])
    assert_close(fit.predict(new), frame["mean"], rtol=1e-13)


@cases("fits")
def test_sequential_anova(case):
    table = anova(fit_of(case))
    assert list(table.columns) == ["df", "sum_sq", "mean_sq", "F", "PR(>F)"]
    assert [key(term) for term in table.index] == [key(term) for term in case["terms"]]
    assert_close(table, case["anova"], atol=1e-300)


@pytest.mark.filterwarnings("ignore:Aliased")
@cases("spanning")
def test_cell_means_and_aliased_designs(case):
    fit = fit_of(case)
    assert fit.rank == case["rank"]
    for name, expected in case["per_row"].items():
        assert_close(getattr(fit, name).loc[R["rows"]], expected)
    assert_close(anova(fit).query("df > 0"), case["anova"], atol=1e-300)  # R omits the others


@cases("nested")
def test_nested_anova(case):
    table = anova(*(fit_of(case, formula) for formula in case["formulas"]))
    assert list(table.pop("formula")) == case["formulas"]
    assert list(table.columns) == ["df_resid", "ssr", "df_diff", "ss_diff", "F", "Pr(>F)"]
    assert_close(table.iloc[0, :2], case["anova"][0][:2])
    assert_close(table.iloc[1:], case["anova"][1:])


@cases("hypotheses")
def test_linear_hypotheses(case):
    fit = fit_of(case)
    joint, each = fit.f_test(case["constraints"]), fit.t_test(case["constraints"])
    for name in ("fvalue", "pvalue", "df_num", "df_denom"):
        assert_close(getattr(joint, name), case[name])
    assert_close(np.ravel(each.sd), case["sd"])
    assert_close(np.ravel(each.tvalue), np.divide(case["effect"], case["sd"]))
