"""The default tests: their figures, and what they withhold."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import esl_linear.api as sm
from esl_linear import anova, load, ols, ridge, summary_col
from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.multiplicity import Adjustment
from tests.formula.design.support import refused, warned
from tests.support import assert_close, reference

R = reference("calibrated")
pytestmark = pytest.mark.filterwarnings("ignore:The standard error of")


def text(printable):
    return " ".join(str(printable).split())


def panel(units=12, periods=5, seed=0):
    rng = np.random.default_rng(seed)
    g, t = np.divmod(np.arange(units * periods), periods)
    columns = {name: rng.normal(size=len(g)) for name in "xy"}
    return pd.DataFrame(columns).assign(
        g=g,
        t=t,
        one=1.0 * (g == 0),
        two=1.0 * (g < 2),
        did=1.0 * (g == 0) * (t > 1),
        w=rng.uniform(1, 3, len(g)),
        row=np.arange(len(g)),
        rare=np.minimum(np.arange(len(g)) // 2, 9),
    )


def test_clusters_are_cr2(d):
    model = ols("y ~ x + z + treated", d.assign(treated=1.0 * (d.cl < 2)))
    table = model.fit(cluster="cl").coef_table()
    assert_close(table[["std err", "df", "p-value"]].T, [R["cr2"][k] for k in ("se", "df", "p")])
    assert table.equals(model.fit(cluster="cl", cov_type="CR2").coef_table())


def test_a_combination_of_columns_as_clusters(d):
    expected = ols("y ~ x", d).fit(cluster=d.g + d.h).coef_table()
    for data in (d, lambda: [d[:7], d[7:]]):
        assert_close(ols("y ~ x", data).fit(cluster="g:h").coef_table(), expected)


def unseen_shares(data, formula, groups, names):
    """By the definition, from the hat matrix of the model with dummies."""
    model = ols(formula, data)
    x = model.exog * np.sqrt(data.w.to_numpy())[:, None]
    weights = np.linalg.pinv(x)[[model.exog_names.index(name) for name in names]]
    left, hidden = np.eye(len(x)) - x @ np.linalg.pinv(x), 0
    for rows in data.groupby(groups).indices.values():
        values, vectors = linalg.eigh(left[np.ix_(rows, rows)])
        hidden += np.square(weights[:, rows] @ vectors[:, values < 1e-9]).sum(axis=1)
    return hidden / np.square(weights).sum(axis=1)


@pytest.mark.parametrize(
    ("terms", "bar"),
    [
        ("x + one", ""),
        ("x + two", ""),
        ("x * one", ""),
        ("x + C(g)", ""),
        ("x + C(rare)", ""),
        ("x + I(row == 7)", ""),
        ("x + did", "g + t"),
        ("x + x:one", "g"),
        ("x + one", "t"),
    ],
)
@pytest.mark.parametrize(
    ("groups", "options"),
    [
        ("g", {"cluster": "g"}),
        ("g", {"cluster": "g", "cov_type": "cluster"}),
        ("row", {"cov_type": "HC1"}),
        ("row", {"cov_type": "HAC", "cov_kwds": {"maxlags": 1}}),
    ],
)
def test_what_is_withheld_follows_the_definition(terms, bar, groups, options, tmp_path):
    data = panel().sample(55, random_state=0)
    formula = f"y ~ {terms} | {bar}" if bar else f"y ~ {terms}"
    clock = {"time": "row"} if bar and options.get("cov_type") == "HAC" else {}
    fit = ols(formula, data, weights="w", **clock).fit(**options)
    dummies = "".join(f" + C({name})" for name in bar.split(" + ") if name)
    expected = unseen_shares(data, f"y ~ {terms}{dummies}", groups, fit.params.index) > 0.1
    chunked = ols(formula, lambda: [data[:20], data[20:]], weights="w", **clock).fit(**options)
    fit.save(tmp_path / "fit")
    for each in (fit, chunked, load(tmp_path / "fit")):
        assert each.pvalues.isna().tolist() == expected.tolist()
    assert (
        "its variance" in text(fit.summary()) or "their variance" in text(fit.summary())
    ) or not expected.any()


def test_one_treated_cluster_has_no_test_of_any_kind():
    model = ols("y ~ x + one", panel(30))
    with warned("'one' is NaN", "placebo"):
        fit = model.fit(cluster="g")
    assert np.isfinite(fit.cov_params()).all(axis=None) and np.isnan(fit.t_test("one").pvalue)
    with warned("no F-test"):
        assert np.isnan(fit.f_test("x = 0, one = 0").pvalue)
    with warned("placebo"):
        test = fit.wild_bootstrap("one")
    assert np.isnan([test.pvalue, *test.conf_int()]).all()
    for table in (fit.marginal_effects(), summary_col([fit]), fit.t_test("one"), test):
        assert "placebo" in text(table)
    assert "placebo" not in text(summary_col([fit], keep="x"))
    assert model.fit(cluster="g", inference="textbook").pvalues.notna().all()


@pytest.mark.parametrize("formula", ["y ~ x + C(t) | g", "y ~ x + C(t) + C(g)"])
def test_means_over_effects_within_clusters(formula):
    fit = ols(formula, panel()).fit(cluster="g")
    means = fit.marginal_means("t")
    with pytest.warns(UserWarning, match="no confidence interval"):
        assert means.summary_frame()["std err"].isna().all() and "single clusters" in text(means)
    assert means.compare().summary_frame()["p-value"].notna().all()
    assert np.isnan(fit.get_prediction(panel()[:3]).se_mean).all()


def test_a_few_singletons_do_not_spoil_an_average():
    data = panel(60, 4).query("g > 0 or t == 0")
    means = ols("y ~ x + C(g)", data).fit(cov_type="HC1").marginal_means("x")
    assert means.summary_frame()["std err"].notna().all()


@pytest.mark.parametrize("units", [30, 700])
def test_dummies_give_what_the_bar_gives(units):
    fits = [ols(f"y ~ x {how}", panel(units, 2)).fit(cluster="g") for how in ("| g", "+ C(g)")]
    assert_close(fits[1].bse["x"], fits[0].bse["x"])


def test_many_clusters(tmp_path):
    data = panel(2000, 3).assign(few=lambda rows: 1.0 * (rows.g < 3))
    even = ols("y ~ x", data)
    assert_close(even.fit(cluster="g").bse, even.fit(cluster="g", cov_type="cluster").bse)
    uneven = ols("y ~ x + few", data).fit(cluster="g")
    assert uneven.coef_table().loc["few", "df"] == pytest.approx(2, abs=0.05)
    assert anova(even.fit(cluster="g"), uneven).loc[1, "df_denom"] == pytest.approx(2, abs=0.05)
    huge = ols("y ~ x + few | f", data.assign(f=data.row % 301)).fit(cluster="g")
    assert 1 < huge.coef_table().loc["few", "df"] < 2
    huge.save(tmp_path / "fit")
    assert str(load(tmp_path / "fit").summary()) == str(huge.summary())


def test_two_ways_take_the_largest_variance(tmp_path):
    model = ols("y ~ x + w", panel(8, 6))
    fit, ways = model.fit(cluster=["g", "t"]), [model.fit(cluster=by) for by in "gt"]
    each = [way.bse**2 for way in ways]
    assert_close(
        fit.bse**2, np.max([*each, sum(each) - model.fit(cov_type="HC0").bse ** 2], axis=0)
    )
    assert_close(fit.coef_table().df, np.minimum(*(way.coef_table().df for way in ways)))
    assert_close(np.diag(fit.cov_params()), fit.bse**2)
    assert_close(fit.f_test("x").pvalue, fit.pvalues["x"])
    fit.save(tmp_path / "fit")
    assert str(load(tmp_path / "fit").summary()) == str(fit.summary())


def test_the_api_keeps_statsmodels_formulas(d):
    theirs, model = sm.formula.ols("y ~ x", d), ols("y ~ x", d)
    for options in ({"cluster": "cl"}, {"cov_type": "HAC"}):
        assert_close(
            theirs.fit(**options).pvalues, model.fit(**options, inference="textbook").pvalues
        )
    fit = sm.formula.ols("y ~ x * g", d).fit()
    assert_close(fit.f_test("x").pvalue, fit.pvalues["x"])


@pytest.mark.filterwarnings("ignore:Prediction intervals are NaN")
def test_intervals_that_would_not_hold(d):
    fit = ridge("y ~ x + g", d).fit(lam=3)
    assert fit.conf_int().isna().all(axis=None) and fit.bse.notna().all()
    assert "0.975" not in text(fit.summary()) and "ignore the bias" in text(fit.marginal_means("g"))
    assert "credible [0.025" in text(fit.model.fit(lam=3, cov_type="posterior").summary())
    robust = ols("y ~ x", d).fit(cov_type="HC3").get_prediction(d[:2])
    assert np.isnan(robust.conf_int(obs=True)).all() and np.isfinite(robust.conf_int()).all()
    assert "weights" in text(robust)
    with warned("weights="):
        weighted = ols("y ~ x", d, weights="w").fit().get_prediction({"x": [5]})
    assert np.isnan(weighted.se_obs).all()


def test_families(d):
    means = ols("y ~ g * h", d).fit().marginal_means("h", by="g")
    single = means.compare(adjust="none").summary_frame()["p-value"]
    whole = means.compare(adjust="bonferroni")
    assert_close(whole.summary_frame()["p-value"], np.minimum(3 * single, 1))
    assert "family of 3 tests" in text(whole) and "one test within each g" in text(means.compare())
    assert_close(means.compare(adjust="holm", family="by").summary_frame()["p-value"], single)
    with refused("within one group"):
        means.compare(family="all")
    adjustment = Adjustment("fdr", Reference(np.inf, use_t=False), 6)
    assert_close(
        adjustment.pvalues(stats.norm.isf(np.divide(R["fdr"]["p"], 2))), R["fdr"]["adjusted"]
    )


@pytest.mark.parametrize("case", R["type3"], ids=lambda case: case["formula"])
def test_type_3_holds_numbers_at_their_means(d, case):
    fit = ols(case["formula"], d.assign(treated=1.0 * (d.cl < 2))).fit()
    table = anova(fit, typ=3)
    assert_close(table.F[["Intercept", *case["terms"][1:]]], case["F"])
    for term in case["terms"][1:]:
        assert_close(fit.f_test(term).fvalue, table.F[term])


def test_cautions_follow_the_tests():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(list("abc"), 40), "cl": np.arange(120) % 4})
    data["y"] = rng.poisson(np.repeat([1, 4, 25], 40))
    for options, words in [
        ({}, "variance changes"),
        ({"cov_type": "cluster", "cluster": "cl"}, "Few clusters"),
    ]:
        fit = ols("y ~ g", data).fit(**options)
        tables = [fit.summary(), anova(fit, typ=2), fit.marginal_means("g").compare()]
        for table in (*tables, fit.marginal_effects(), summary_col([fit])):
            assert words in text(table)


def test_notes_that_would_change_nothing(prostate, d):
    assert "correlated" not in text(
        ols("lpsa ~ .", pd.concat(prostate).sort_index()).fit().summary()
    )
    rare = panel(30).assign(y=lambda rows: 1.0 * (rows.y > 1.2))
    for data in (rare, panel(500).assign(y=lambda rows: rows.y**2)):
        assert "skewed" not in text(ols("y ~ x", data).fit().summary())
    assert "depend on 'h'" in text(ols("y ~ g * h", d).fit().marginal_means("g"))
    assert "depend on" not in text(ols("y ~ g * h", d).fit().marginal_means("g", by="h"))


@pytest.mark.filterwarnings("ignore:.*There is no F-test")
def test_a_missing_htz_test_has_no_denominator_df(d):
    fit = ols("y ~ x + z + w + g + h + k", d).fit(cov_type="HAC")
    assert np.isnan(fit.f_pvalue) and "HTZ F NaN" in text(fit.summary())


def test_remedies_for_a_text_outcome_and_for_unlabelled_rows_in_chunks(d):
    d["won"] = np.where(d.y > d.y.median(), "yes", "no")
    with refused("won == 'yes'"):
        ols("won ~ x", d)
    assert_close(ols("I(won == 'yes') ~ 1", d).fit().params, [(d.won == "yes").mean()])
    d["cl"] = d.cl.where(d.index > 0)
    with refused("to each chunk"):
        ols("y ~ x", lambda: [d]).fit(cluster="cl")
    assert ols("y ~ x", lambda: [d.dropna(subset=["cl"])]).fit(cluster="cl").nobs == len(d) - 1
