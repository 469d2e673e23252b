"""Breusch–Pagan and Breusch–Godfrey keep their error rate on designs where χ² does not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import esl_linear as esl
from esl_linear._methods.least_squares import assumption_tests
from tests.support import assert_close

DRAWS = 30
MOST = stats.binom.ppf(0.99, DRAWS, 0.05)


def groups(seed, count, size, fanning=0.0):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(count), size), rng.normal(size=count * size)
    return pd.DataFrame({"y": rng.normal(size=len(g)) * np.exp(fanning * x), "x": x, "g": g})


def smooth(seed, rho=0.0, rows=40):
    """A series with six smooth predictors, as a short macroeconomic model has."""
    errors = signal.lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=rows))
    return pd.DataFrame({"y": errors, "t": np.linspace(0, 1, rows)})


def rejections(test):
    return sum(test(seed).pvalue < 0.05 for seed in range(DRAWS))


def printed(test):
    return " ".join(str(test).split())


@pytest.mark.one_job
@pytest.mark.parametrize(("formula", "count"), [("y ~ x | g", 100), ("y ~ x + C(g)", 30)])
def test_breusch_pagan_with_small_groups(formula, count):
    def test(seed, **options):
        return esl.ols(formula, groups(seed, count, 3)).fit(**options).breusch_pagan()

    assert rejections(test) <= MOST
    assert rejections(lambda seed: test(seed, inference="textbook")) > DRAWS / 3
    assert test(0).statistic == test(0, inference="textbook").statistic


@pytest.mark.one_job
def test_breusch_pagan_finds_unequal_variances_beside_fixed_effects():
    fits = (esl.ols("y ~ x | g", groups(seed, 100, 3, 0.5)).fit() for seed in range(10))
    assert sum(fit.breusch_pagan().pvalue < 0.05 for fit in fits) >= 8


@pytest.mark.one_job
def test_breusch_godfrey_with_smooth_predictors():
    def test(seed, rho=0.0, **options):
        return esl.ols("y ~ poly(t, 6)", smooth(seed, rho)).fit(**options).breusch_godfrey(4)

    assert rejections(test) <= MOST
    assert rejections(lambda seed: test(seed, inference="textbook")) > DRAWS / 4
    assert rejections(lambda seed: test(seed, 0.8)) > DRAWS / 3
    assert "simulated" in printed(test(0))


def test_the_simulated_pvalue_is_that_of_refitting():
    data = groups(0, 8, 2).assign(w=np.linspace(1, 3, 16))
    observed = esl.ols("y ~ x + C(g)", data, weights="w").fit().breusch_pagan()
    design = np.column_stack([data["x"], pd.get_dummies(data["g"])]).astype(float)
    weighted = design * np.sqrt(data[["w"]].to_numpy())
    errors = np.random.default_rng(1).normal(size=(16, 20_000))
    squares = (errors - weighted @ np.linalg.lstsq(weighted, errors, rcond=None)[0]) ** 2
    rss = np.linalg.lstsq(design, squares, rcond=None)[1]
    expected = np.mean(16 * (1 - rss / squares.var(axis=0) / 16) >= observed.statistic)
    assert "simulated" in printed(observed) and abs(observed.pvalue - expected) < 0.035


def test_scores_summed_by_cluster_give_hotellings_test():
    data = groups(0, 12, 5)
    fit = esl.ols("y ~ x", data).fit(cluster="g")
    squares = fit.resid**2 / (1 - fit.leverage)
    scores = ((data["x"] - data["x"].mean()) * (squares - squares.mean())).groupby(data["g"]).sum()
    assert_close(fit.breusch_pagan().pvalue, stats.ttest_1samp(scores, 0).pvalue, rtol=1e-9)
    assert "same g" in printed(fit.breusch_pagan())


@pytest.mark.parametrize("time", [None, "t"])
def test_under_hac_the_scores_are_summed_over_blocks_of_time(time):
    data = smooth(0, 0.5, 100).assign(t=np.arange(100), block=np.arange(100) // 10)
    expected = esl.ols("y ~ t", data).fit(cluster="block").breusch_pagan().pvalue
    rows = data.sample(frac=1, random_state=0) if time else lambda: (data[:35], data[35:])
    fit = esl.ols("y ~ t", rows, time=time).fit(cov_type="HAC")
    assert_close(fit.breusch_pagan().pvalue, expected, rtol=1e-9)


def test_large_plain_designs_keep_the_chi_square(diabetes):
    fit = esl.ols("target ~ bmi + bp", diabetes).fit()
    for test in (fit.breusch_pagan(), fit.breusch_godfrey(2)):
        assert_close(test.pvalue, stats.chi2.sf(test.statistic, test.df))
        assert "Notes" not in str(test)


def test_designs_too_large_to_simulate_are_corrected_by_formula(monkeypatch):
    monkeypatch.setattr(assumption_tests, "_MOST_ROWS", 0)
    pagan = esl.ols("y ~ C(g)", groups(0, 30, 3)).fit().breusch_pagan()
    assert_close(pagan.pvalue, stats.chi2.sf(pagan.statistic * 60 / 90, 29))
    fit = esl.ols("y ~ poly(t, 6)", smooth(0)).fit()
    e, lag = fit.resid.to_numpy(), np.eye(40, k=-1)
    bias = np.trace((np.eye(40) - fit.hat_matrix().to_numpy()) @ lag) * fit.sigma2
    statistic = 40 * (e @ lag @ e - bias) ** 2 / (e[:-1] @ e[:-1]) / (e @ e)
    assert_close(fit.breusch_godfrey().pvalue, stats.chi2.sf(statistic, 1), rtol=1e-9)


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([8, 25]), st.integers(5, 30))
def test_chunks_order_counts_and_units_do_not_change_the_pvalue(seed, count, size):
    data = groups(seed, count, 3).assign(n=lambda rows: 1 + rows.index % 2)
    repeated = data.loc[data.index.repeat(data["n"])].sample(frac=1, random_state=seed)
    expected = esl.ols("y ~ x | g", repeated).fit().breusch_pagan().pvalue

    def chunks():
        return (data[start : start + size] for start in range(0, len(data), size))

    fit = esl.ols("I(1e6 * y + 7) ~ x | g", chunks, freq_weights="n").fit()
    assert_close(fit.breusch_pagan().pvalue, expected, rtol=1e-7)
