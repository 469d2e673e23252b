"""Means, comparisons and effects equal those of emmeans, multcomp, car and marginaleffects."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from esl_linear import EslLinearWarning, ols
from tests.results.effects.support import FIGURES, fit_of
from tests.support import assert_close, reference

MEANS = reference("means")["cases"]
COMPLETE = [name for name, case in MEANS.items() if "pairs" in case]
SLOPES = reference("slopes")


def means_of(case):
    return fit_of(case).marginal_means(case["variables"], by=case.get("by"), at=case.get("at"))


def assert_figures(table, expected, rtol=1e-8, atol=1e-12):
    for column, figures in expected.items():
        assert_close(table[column], np.atleast_1d(figures), rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", COMPLETE)
def test_means_equal_emmeans(name):
    case = MEANS[name]
    table = means_of(case).summary_frame()
    assert list(table) == [*case["labels"], *FIGURES]
    assert table[list(case["labels"])].to_dict("list") == case["labels"]
    assert_figures(table, case["means"])


@pytest.mark.parametrize("name", COMPLETE)
def test_pairs_equal_emmeans(name):
    case = MEANS[name]
    means = means_of(case)
    assert_figures(means.compare(adjust="none").summary_frame(), case["pairs"])
    for adjust, expected in case["adjusted"].items():
        table = means.compare(
            adjust=adjust, family=None if adjust == "none" else "by"
        ).summary_frame()
        if adjust == "tukey":  # R's quantile has four decimals, and its tail is rough below ten df
            error = (table["lower"] - expected["lower"]) / table["std err"]
            assert error.abs().max() < 1e-4
            if table["df"].min() < 10:
                ranges, count = table["t"].abs() * np.sqrt(2), len(case["means"]["estimate"])
                expected = {"p-value": stats.studentized_range.sf(ranges, count, table["df"])}
            assert_close(table["p-value"], expected["p-value"], rtol=1e-6, atol=1e-7)
        else:
            assert_figures(table, expected)


@pytest.mark.parametrize("name", ["ancova", "by", "weights", "unbalanced", "natural"])
def test_comparisons_with_a_reference_equal_multcomp(name):
    case = MEANS[name]
    first = case["labels"][case["variables"][0]][0]
    table = means_of(case).compare(reference=first).summary_frame()
    assert_close(table["p-value"], case["dunnett"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["ancova", "by", "three_way"])
def test_contrasts_are_named_as_in_emmeans(name):
    table = means_of(MEANS[name]).compare().summary_frame()
    assert table["contrast"].tolist() == MEANS[name]["contrast"]


@pytest.mark.parametrize("name", ["empty_cells", "empty_margins"])
def test_what_needs_an_empty_cell_is_nan(name):
    case = MEANS[name]
    with pytest.warns(EslLinearWarning):
        fit = fit_of(case)
    with pytest.warns(EslLinearWarning, match="NaN"):
        table = fit.marginal_means(case["variables"], by=case.get("by")).summary_frame()
    assert_figures(table, {column: case["means"][column] for column in FIGURES if column != "df"})


@pytest.mark.parametrize("name", SLOPES)
def test_effects_equal_marginaleffects(name):
    case = SLOPES[name]
    effects = fit_of(case).marginal_effects(case["variables"], by=case.get("by"), at=case.get("at"))
    expected = pd.DataFrame(case["effects"]).replace("dY/dX", "dy/dx")
    both = effects.summary_frame().merge(expected, on=list(expected)[:-2], how="outer")
    assert len(both) == len(expected)
    assert_close(both["estimate_x"], both["estimate_y"], rtol=1e-6)
    assert_close(both["std err"], both["std.error"], rtol=1e-6)


@pytest.mark.parametrize("name", SLOPES)
def test_observed_means_equal_marginaleffects(name):
    case = SLOPES[name]
    means = fit_of(case).marginal_means(case["factor"], at=case.get("at"), weights="observed")
    expected = pd.DataFrame(case["means"]).sort_values(case["factor"])
    assert_close(means.summary_frame()[FIGURES[:2]], expected[["estimate", "std.error"]])


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize("adjust", ["none", "holm", "bonferroni"])
def test_adjusted_t_tests_equal_multcomp(d, alternative, adjust):
    hypotheses = "z = 0, g[T.b] = 1, g[T.c] - g[T.b] = 2"
    test = ols("y ~ x + z + g", d).fit().t_test(hypotheses, adjust=adjust, alternative=alternative)
    assert_close(test.pvalue, reference("means")["t_tests"][alternative][adjust])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_delta_method_equals_cars(d, cov_type):
    def functions(params):
        a, b, c = params
        return [-b / (2 * c), np.exp(b) / a, np.log(a) * c]

    fit = ols("y ~ x + I(x**2)", d, weights="w").fit(cov_type=cov_type)
    table = fit.delta_method(functions).summary_frame()
    assert_close(table[FIGURES[:2]], reference("means")["delta"][cov_type], rtol=1e-6)


def test_figures_of_the_specification(d):
    pairs = ols("y ~ x + g * h", d).fit().marginal_means("g").compare().summary_frame()
    found = pairs.set_index("contrast").loc["c - b", ["estimate", "std err", "p-value", "lower"]]
    assert_close(found, [3.2545548, 0.72183164, 8.5850e-04, 1.40280], rtol=1e-5)

    fit = ols("y ~ x * g + I(x**2) + z", d).fit()
    effects = fit.marginal_effects(["x", "g"]).summary_frame()[FIGURES[:2]]
    assert_close(effects[:2], [[1.520115, 0.103515], [2.105698, 0.455882]], rtol=1e-5)
    by_calculus = pd.Series(0.0, fit.params.index)
    by_calculus[["x", "x:g[T.b]", "x:g[T.c]", "I(x ** 2)"]] = 1, 1 / 3, 1 / 3, 2 * d.x.mean()
    assert_close(effects["std err"][0] ** 2, by_calculus @ fit.cov_params() @ by_calculus)
    means = fit.marginal_means("g", weights="observed").summary_frame()[FIGURES[:2]]
    assert_close(means[:1], [[17.954409, 0.324033]], rtol=1e-5)

    turn = ols("y ~ x + I(x**2)", d).fit().delta_method(lambda b: -b["x"] / (2 * b.iloc[2]))
    assert_close(turn.summary_frame()[FIGURES[:2]], [[0.57033, 5.55351]], rtol=1e-5)
