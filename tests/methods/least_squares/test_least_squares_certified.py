"""NIST's certified problems, and the prostate example of ESL chapter 3."""

import json

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearWarning, anova, ols

REGRESSIONS = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius"]
REGRESSIONS += [f"Wampler{i}" for i in range(1, 6)]
ANOVAS = ["AtmWtAg", "SiRstv", *(f"SmLs{i:02}" for i in range(1, 10))]


def problem(nist, name):
    path = nist / f"{name}.csv"
    # Python's float rounds correctly, which the parser of pandas 2 does not.
    data = pd.read_csv(path, dtype=object).map(float)
    return data, json.loads((nist / "certified.json").read_text())[name]


def digits(actual, certified):
    """The correct digits of the worst value, up to 15."""
    certified = np.asarray(certified)
    error = np.abs(np.asarray(actual) - certified) / np.where(certified, np.abs(certified), 1)
    return -np.log10(np.maximum(error.max(), 1e-15))


@pytest.mark.parametrize("name", REGRESSIONS)
def test_nist_regression(nist, name):
    data, certified = problem(nist, name)
    if certified["resid_sd"]:
        fit = ols(certified["formula"], data).fit()
    else:
        with pytest.warns(EslLinearWarning, match="perfect|exact"):
            fit = ols(certified["formula"], data).fit()
    limit = certified["limit"]
    assert fit.nobs == certified["nobs"]
    assert digits(fit.params, certified["params"]) >= limit["params"] - 1
    assert digits(fit.bse, certified["bse"]) >= limit["bse"] - 1
    assert digits(np.sqrt(fit.sigma2), certified["resid_sd"]) >= limit["bse"] - 1
    assert digits(fit.rsquared, certified["rsquared"]) >= min(limit.values()) - 1


@pytest.mark.parametrize("name", ANOVAS)
def test_nist_anova(nist, name):
    data, certified = problem(nist, name)
    fit = ols(certified["formula"], data).fit()
    table, least = anova(fit), certified["limit"]["fvalue"] - 1
    assert digits(fit.fvalue, certified["fvalue"]) >= least
    assert digits(table["F"].iloc[0], certified["fvalue"]) >= least
    assert digits(table["sum_sq"], [certified["ss_between"], certified["ss_within"]]) >= least
    assert digits(anova(ols("y ~ 1", data).fit(), fit)["F"][1], certified["fvalue"]) >= least


def test_prostate_least_squares(prostate):
    train, test = prostate
    fit = ols("lpsa ~ .", train).fit()
    lcavol = [round(series["lcavol"], 4) for series in (fit.params, fit.bse, fit.zscores)]
    assert lcavol == [0.6795, 0.1266, 5.3663]
    assert round(np.sqrt(fit.sigma2), 7) == 0.7122861
    assert round(fit.aic, 4) == 153.0101
    error = fit.evaluate(test)
    assert (round(error.mse, 6), round(error.se, 6), error.nobs) == (0.521274, 0.178724, 30)


def test_prostate_f_test_for_four_predictors(prostate):
    train, _ = prostate
    full = ols("lpsa ~ .", train).fit()
    small = ols("lpsa ~ lcavol + lweight + lbph + svi", train).fit()
    row = anova(small, full).loc[1, ["F", "Pr(>F)", "df_diff", "df_resid"]]
    assert [round(value, 4) for value in row] == [1.6698, 0.1693, 4, 58]
    assert [round(value, 4) for value in full.compare_f_test(small)] == [1.6698, 0.1693, 4]
