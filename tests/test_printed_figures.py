"""Figures that are printed together agree, for every kind of result.

The tables are read as a reader sees them. A p-value follows from the statistic beside it, an
interval excludes the null value exactly when p < α, and stars follow p. Any row for which that
fails has a dagger and a footnote. One hypothesis has one p-value, whichever method asks for it.
"""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import esl_linear as esl
from tests.support import assert_close, words

pytestmark = pytest.mark.filterwarnings("ignore::esl_linear.EslLinearWarning")

FORMULA = "y ~ x + u + v + g"
DIGITS = 2e-3  # four printed digits


@cache
def rows():
    rng = np.random.default_rng(3)
    d = pd.DataFrame(rng.normal(size=(120, 6)), columns=["u", "v", "q", "r", "e", "n"])
    d = d.assign(id=np.arange(120) // 6, t=np.arange(120) % 6, g=np.tile(list("abc"), 40))
    d["x"] = 0.4 * d["q"] + 0.1 * d["r"] + d["n"]
    d["on"] = (d["t"] >= np.array([2, 4, 9, 9])[d["id"] % 4]).astype(int)
    d["y"] = 0.3 * d["x"] + 0.2 * d["u"] + 0.4 * (d["g"] == "b") + 0.3 * d["n"] + d["e"]
    return d


FITS = {
    "ols": lambda d: esl.ols(FORMULA, d).fit(),
    "HC3": lambda d: esl.ols(FORMULA, d).fit(cov_type="HC3"),
    "CR2": lambda d: esl.ols(FORMULA, d).fit(cluster="id"),
    "CR1": lambda d: esl.ols(FORMULA, d).fit(cov_type="cluster", cluster="id"),
    "HAC": lambda d: esl.ols(FORMULA, d).fit(cov_type="HAC"),
    "absorbed": lambda d: esl.ols(FORMULA + " | id", d).fit(),
    "strata": lambda d: esl.ols("y ~ x + g + Error(id)", d.assign(x=d["id"] % 2)).fit(),
    "constrained": lambda d: esl.ols(FORMULA, d).fit_constrained("u = v"),
    "ridge": lambda d: esl.ridge(FORMULA, d).fit(lam=5, cov_type="posterior"),
    "iv": lambda d: esl.iv("y ~ u + g | x ~ q", d).fit(),
    "overidentified": lambda d: esl.iv("y ~ u + g | x ~ q + r", d).fit(cov_type="HC1"),
    "textbook iv": lambda d: esl.iv("y ~ u + g | x ~ q", d).fit(inference="textbook"),
    "subset": lambda d: esl.best_subset(FORMULA, d).fit(size=4),
    "simultaneous": lambda d: esl.best_subset(FORMULA, d).fit(size=4, inference="simultaneous"),
    "stepwise": lambda d: esl.stepwise(FORMULA, d, keep="g").fit(select="cv", folds=3),
    "refit": lambda d: esl.lasso(FORMULA, d).fit(fraction=0.9).refit(),
}
NOT_FROM_THE_STANDARD_ERROR = {
    "iv",
    "overidentified",
    "subset",
    "simultaneous",
    "stepwise",
    "refit",
}
every_fit = pytest.mark.parametrize("kind", FITS)


@cache
def fitted(kind):
    return FITS[kind](rows())


def figure(text):
    return float(text.strip("†*()<").replace(",", ""))


def printed_rows(summary):
    """Each row of each table that has p-values and intervals, by header, with all its intervals."""
    found = []
    for grid in summary._document.grids:
        if "p-value" not in grid.headers or "std err" not in grid.headers:
            continue
        upper = next(j for j, header in enumerate(grid.headers) if header.endswith("]"))
        for cells in grid.rows:
            texts = [getattr(cell, "text", cell) for cell in cells]
            if texts[0].strip() != "or":
                found.append({**dict(zip(grid.headers, texts)), "intervals": []})
            found[-1]["intervals"].append([figure(x) for x in texts[upper - 1 : upper + 1]])
    return [row for row in found if row["p-value"] != "NaN"]


def check_table(summary, alpha=0.05, adjusted=False, null=0):
    """Assert that each row agrees with itself or is marked. Return the number of marked rows."""
    text, table = words(summary), printed_rows(summary)
    assert table
    stated = re.search(r"t with ([\d,.]+) degrees", text)
    for row in table:
        pvalue, marked = figure(row["p-value"]), "†" in row["p-value"]
        excludes = not any(lower <= null <= upper for lower, upper in row["intervals"])
        assert excludes == (pvalue < alpha) or (marked and "stricter adjustment" in text), row
        if marked:
            assert re.search(r"† (For|In every row)", text)
            continue
        score = figure(row.get("z-score") or row["t"])
        estimate = figure(row.get("coef") or row["estimate"])
        assert_close(score, (estimate - null) / figure(row["std err"]), DIGITS, atol=0.006)
        if "df" in row or stated:
            low = high = figure(row.get("df") or stated[1])
        else:  # the normal curve, or t on degrees of freedom that the table does not print
            low, high = 3, np.inf
        least = 2 * stats.t.sf(abs(score) * (1 + DIGITS) + 0.006, high)
        most = 2 * stats.t.sf(abs(score) * (1 - DIGITS) - 0.006, low)
        assert least * 0.99 <= pvalue <= (1 if adjusted else most * 1.01), row
    return sum("†" in row["p-value"] for row in table)


@every_fit
@pytest.mark.parametrize("alpha", [0.05, 0.3])
def test_the_summary_agrees_with_itself(kind, alpha):
    marked = check_table(fitted(kind).summary(alpha), alpha)
    assert bool(marked) == (kind in NOT_FROM_THE_STANDARD_ERROR)


@every_fit
def test_the_overall_f_has_its_own_p_value_or_a_mark(kind):
    text = words(fitted(kind).summary())
    if not (test := re.search(r"F\(([\d.]+), ([\d.]+)\) (\S+)", text)):
        assert "p-value of F" not in text
        return
    pvalue = re.search(r"p-value of F (\S+)", text)[1]
    if "†" in pvalue:
        assert "does not come from the F distribution" in text
    else:
        assert_close(figure(pvalue), stats.f.sf(*map(figure, test.group(3, 1, 2))), 0.05)


@every_fit
def test_tests_and_effects_agree_with_themselves(kind):
    fit = fitted(kind)
    check_table(fit.t_test("x = 0").summary())
    check_table(fit.marginal_effects("x").summary())
    for adjust in ("none", "tukey", "holm", "fdr"):
        compared = fit.marginal_means("g").compare(adjust=adjust)
        check_table(compared.summary(0.2), 0.2, adjusted=adjust != "none")


@every_fit
def test_one_hypothesis_has_one_p_value(kind):
    fit = fitted(kind)
    pvalues = [
        fit.t_test("x = 0").pvalue,
        fit.t_test("-2 * x = 0").pvalue,
        fit.coef_table().loc["x", "p-value"],
        fit.marginal_effects("x").summary_frame()["p-value"].item(),
    ]
    if kind != "ridge":
        pvalues += [fit.f_test("x = 0").pvalue, fit.f_test("x").pvalue]
        assert_close(fit.f_test("x = 0.1").pvalue, fit.t_test("x = 0.1").pvalue, 1e-5)
    if kind not in ("constrained", "ridge"):
        pvalues.append(esl.anova(fit, typ=2).loc["x", "PR(>F)"])
    assert_close(np.array(pvalues, float), np.full(len(pvalues), fit.pvalues["x"]), 1e-5)


@pytest.mark.parametrize("inference", ["conditional", "simultaneous", "textbook"])
def test_the_only_chosen_slope_has_one_p_value_in_every_table(inference):
    fit = esl.best_subset("y ~ x + u + v", rows()).fit(size=1, inference=inference)
    pvalues = [
        fit.f_pvalue,
        fit.wald_test("x = 0").pvalue,
        esl.anova(fit).loc["x", "PR(>F)"],
        esl.anova(esl.ols("y ~ 1", rows()).fit(), fit).loc[1, "Pr(>F)"],
    ]
    assert_close(pvalues, np.full(4, fit.pvalues["x"]), 1e-5)
    for printed in (esl.anova(fit), fit.f_test("x"), fit.summary()):
        assert ("†" in str(printed)) == (inference != "textbook")


@every_fit
def test_stars_in_a_side_by_side_table_follow_the_p_values(kind):
    fit = fitted(kind)
    table = esl.summary_col([fit], stars=True, statistic="ci", stats=[])
    (grid,) = table._document.grids
    marked = {row[""] for row in printed_rows(fit.summary()) if "†" in row["p-value"]}
    # Tests in the full model have a third line, with the estimate that is tested and its stars.
    step = 3 if "full coef" in fit.coef_table() else 2
    lines = grid.rows[::step], grid.rows[1::step], grid.rows[2 * (step == 3) :: step]
    for (name, estimate), (_, limits), (_, tested) in zip(*lines):
        stars = tested.text.count("*")
        assert stars == sum(fit.pvalues[name] < level for level in (0.1, 0.05, 0.01))
        assert ("†" in estimate.text) == (name in marked)
        intervals = [map(float, pair) for pair in re.findall(r"\[(\S+), (\S+)\]", limits.text)]
        assert (stars >= 2) != any(low <= 0 <= high for low, high in intervals)
    assert ("† In the marked rows" in words(table)) == bool(marked)


def test_other_tables_agree_with_themselves():
    d = rows()
    study = esl.event_study("y ~ 1", d, unit="id", time="t", treated="on").fit()
    assert not check_table(study.summary())
    assert not check_table(study.by_cohort().summary())
    assert not check_table(fitted("ols").delta_method(lambda b: b["x"] / b["u"]).summary())
    assert not check_table(esl.ols_many("y ~ x", d, by="g").fit()["a"].summary())
    ratios = (
        esl.ols("log(y) ~ g", d.assign(y=d["y"] + 9))
        .fit()
        .marginal_means("g", scale="response")
        .compare()
    )
    assert check_table(ratios.summary(), null=1) == 3


def test_a_confidence_set_with_a_gap_is_printed_as_a_union():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(100, 3)), columns=["q", "x", "e"])
    fit = esl.iv("y ~ 1 | x ~ q", d.assign(y=d["q"] + d["e"])).fit()
    assert fit.pvalues["x"] < 0.01 and np.isinf(fit.conf_int().loc["x"]).all()
    assert check_table(fit.summary())
    assert len(printed_rows(fit.summary())[-1]["intervals"]) == 2
    table = esl.summary_col([fit], stars=True, statistic="ci")
    assert re.search(r"\*\*\*† \[-inf, -\S+\] or \[\S+, inf\]", words(table))
    assert r"^{***\dagger}" in table.as_latex() and "†" not in table.as_latex()


def test_holm_marks_a_rejection_whose_interval_includes_zero():
    fit = fitted("ols")
    hypotheses = "x = 0, u = 0, v = 0"
    alpha = 1.01 * np.median(fit.t_test(hypotheses, adjust="holm").pvalue)
    assert check_table(fit.t_test(hypotheses, adjust="holm").summary(alpha), alpha, adjusted=True)


def test_the_test_of_a_term_in_an_interaction_says_where_it_is_made():
    d = rows().assign(D=lambda d: d["id"] % 2, x=lambda d: d["x"] + 5)
    fit = esl.ols("y ~ D * x", d).fit()
    mean = d["x"].mean()
    assert f"effect of 'D', at x = {mean:.3f}" in words(fit.f_test("D"))
    assert_close(fit.f_test("D").pvalue, fit.t_test(f"D + {mean} * D:x = 0").pvalue)
    assert "f_test('D = 0')" in words(fit.f_test("D"))
    assert_close(fit.f_test("D = 0").pvalue, fit.pvalues["D"])
    assert "Notes" not in str(fit.f_test("D = 0"))
    assert "over the levels of g" in words(
        esl.ols("y ~ g * x", d).fit().wald_test("x", use_f=False)
    )
