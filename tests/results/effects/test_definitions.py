"""Means and effects equal their definitions, worked out through predict or by calculus."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from esl_linear import OLS, add_constant, best_subset, lasso, ols, pcr, pls, ridge, stepwise
from tests.results.effects.support import (
    FIGURES,
    assert_same,
    mean_changes,
    mean_prediction,
    mean_slope,
    values,
)
from tests.support import assert_close

FORMULA = "y ~ x * g + I(x**2) + z * h"
FITS = {
    "constrained": lambda d: ols(FORMULA, d).fit_constrained("x = 1"),
    "ridge": lambda d: ridge(FORMULA, d).fit(lam=2),
    "lasso": lambda d: lasso(FORMULA, d).fit(fraction=0.6),
    "pcr": lambda d: pcr(FORMULA, d).fit(n_components=4),
    "pls": lambda d: pls(FORMULA, d).fit(n_components=2),
    "best_subset": lambda d: best_subset(FORMULA, d).fit(),
    "stepwise": lambda d: stepwise(FORMULA, d).fit(),
}


def balanced(d):
    cells = pd.DataFrame(product("abc", "uv"), columns=["g", "h"])
    return cells.assign(x=d.x.mean(), z=d.z.mean())


@pytest.mark.parametrize(
    "terms",
    [
        "x * z * g",
        "log(x) * g + sqrt(x):exp(z)",
        "poly(x, 3) + standardize(z):g",
        "cr(x, df=4, constraints='center') + z + g",
        "bs(x, df=4, lower_bound=0, upper_bound=9) + z:g",
        "I(x - x.mean()):g + I(z / z.std())",
        "np.maximum(x - 5, 0) + abs(z) + g",
        "x:I(g == 'a') + z + g",
        "x:g.map({'a': 1, 'b': 2, 'c': 5}) + np.where(g == 'b', z, 0)",
    ],
)
def test_averages_over_rows(d, terms):
    fit = ols(f"y ~ {terms}", d, weights="w").fit()
    expected = [mean_slope(fit, d, name, d.w) for name in "xz"]
    expected += mean_changes(fit, d, "g", "abc", d.w)
    assert_close(values(fit.marginal_effects(["x", "z", "g"])), expected, rtol=1e-6, atol=1e-8)
    expected = [mean_prediction(fit, d, d.w, g=level, x=x) for x in (3, 6) for level in "abc"]
    means = fit.marginal_means("g", by="x", at={"x": [3, 6]}, weights="observed")
    assert_close(values(means), expected)


@pytest.mark.parametrize("method", FITS)
def test_every_method(d, method):
    fit = FITS[method](d)
    expected = [mean_prediction(fit, balanced(d), g=level) for level in "abc"]
    assert_close(values(fit.marginal_means("g")), expected)
    assert_close(values(fit.marginal_means("g").compare())[0], expected[1] - expected[0], atol=1e-9)
    assert_close(values(fit.marginal_effects("x")), [mean_slope(fit, d, "x")], rtol=1e-6)


@pytest.mark.parametrize("method", ["lasso", "pcr", "pls"])
def test_shrunken_fits_have_no_intervals(d, method):
    means = FITS[method](d).marginal_means("g")
    for estimates in (means, means.compare()):
        assert estimates.summary_frame().reindex(columns=FIGURES[1:]).isna().all(axis=None)
        assert "nan" not in str(estimates.summary()).lower()


@pytest.mark.parametrize(
    "make",
    [
        FITS["constrained"],
        FITS["ridge"],
        lambda d: ridge(FORMULA, d).fit(lam=2, cov_type="posterior"),
        lambda d: ols(FORMULA, d).fit(cov_type="HC1", use_t=False),
        lambda d: ols(FORMULA, d).fit(cov_type="HAC", cov_kwds={"maxlags": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:There are no p-values", "ignore:Prediction intervals")
def test_a_cells_mean_is_its_prediction(d, make):
    fit = make(d)
    table = fit.marginal_means("h", by="g").summary_frame(alpha=0.1)
    expected = fit.get_prediction(balanced(d)).summary_frame(alpha=0.1)
    assert_close(table[["estimate", "std err", "lower", "upper"]], expected.iloc[:, :4])


def test_covariance_is_that_of_the_design_rows(d):
    fit = ols(FORMULA, d).fit(cov_type="HC3")
    rows = fit.design_matrix(balanced(d))
    assert list(rows) == list(fit.params.index)
    assert_close(fit.marginal_means("h", by="g").cov(), rows @ fit.cov_params() @ rows.T)


@pytest.mark.parametrize(
    "terms",
    [
        "C(g, Sum) * C(h, Sum) + x * C(g, Sum)",
        "C(g, Helmert) * h + center(x) * C(g, Helmert)",
        "C(g, Poly) * C(h, Diff) + C(g, Poly):x",
        "C(g, Treatment('c')) * (h + standardize(x))",
        "0 + g:h + g:x",
    ],
)
def test_the_coding_does_not_matter(d, terms):
    plain, coded = (ols(f"y ~ {t}", d[3:]).fit(cov_type="HC1") for t in ("g * (h + x)", terms))
    for weights in ("equal", "observed"):
        assert_same(*(fit.marginal_means("g", weights=weights) for fit in (coded, plain)))
    assert_same(*(fit.marginal_effects(["x", "h"], by="g") for fit in (coded, plain)))


def test_by_averages_within_each_group(d):
    fit = ols(FORMULA, d).fit()
    effects = fit.marginal_effects("x", by="g")
    a, b, c = (mean_slope(fit, rows, "x") for _, rows in d.groupby("g"))
    assert_close(values(effects), [a, b, c], rtol=1e-6)
    assert_close(values(effects.compare()), [b - a, c - a, c - b], rtol=1e-6)


def test_at_gives_an_effect_for_each_value(d):
    fit = ols("y ~ x + I(x**2)", d).fit()
    table = fit.marginal_effects("x", at={"x": [0, 5]}).summary_frame()
    exact = fit.t_test([[0, 1, 0], [0, 1, 10]])
    assert table["x"].tolist() == [0, 5]
    assert_close(table[FIGURES[:2]].T, [exact.effect, exact.sd], rtol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_slopes_in_any_units(d, scale, offset):
    fit = ols("y ~ poly(x, 3)", d).fit()
    moved = ols("y ~ poly(x, 3)", d.assign(x=d.x * scale + offset)).fit()
    assert_close(values(moved.marginal_effects()) * scale, [mean_slope(fit, d, "x")], rtol=1e-6)


def test_slope_of_a_log_over_many_magnitudes(d):
    d["x"] = np.geomspace(1e-4, 1e7, len(d))
    fit = ols("y ~ log(x)", d).fit()
    expected = fit.params["log(x)"] * np.mean(1 / d.x)
    assert_close(values(fit.marginal_effects()), [expected], rtol=1e-6)


def test_slope_of_a_wave_over_many_periods(d):
    d["x"] = d.k * 1000.0
    fit = ols("y ~ sin(x)", d).fit()
    expected = fit.params["sin(x)"] * np.cos(d.x).mean()
    assert_close(values(fit.marginal_effects()), [expected], rtol=1e-6)


def test_only_fitted_rows_count(d):
    gaps = d.assign(y=d.y.mask(d.index == 2), z=d.z.mask(d.index == 7), w=d.w.mask(d.index == 9, 0))
    ours = ols(FORMULA, gaps, weights="w", subset=d.index < 22).fit()
    clean = ols(FORMULA, d.drop([2, 7, 9, 22, 23]), weights="w").fit()
    assert_same(ours.marginal_means("g"), clean.marginal_means("g"))
    assert_same(ours.marginal_effects(), clean.marginal_effects())


@pytest.mark.parametrize("kind", [bool, int, float, "boolean"])
def test_a_column_of_two_values_changes_from_zero_to_one(d, kind):
    ours = ols("y ~ x * v", d.assign(v=(d.h == "v").astype(kind))).fit().marginal_effects("v")
    assert_same(ours, ols("y ~ x * h", d).fit().marginal_effects("h"))
    assert ours.summary_frame()["contrast"][0] != "dy/dx"


def test_equal_weights_hold_a_dummy_at_its_mean(d):
    d["v"] = (d.k > 60).astype(int)
    fit = ols("y ~ g * v", d).fit()
    expected = fit.predict({"g": list("abc"), "v": [d.v.mean()] * 3})
    assert_close(values(fit.marginal_means("g")), expected)


def test_a_categorical_keeps_its_order_and_loses_unused_levels(d):
    d["g"] = pd.Categorical(d.g, ["c", "unused", "a", "b"])
    means = ols("y ~ g", d).fit().marginal_means("g")
    assert_close(values(means), [d.y[d.g == level].mean() for level in "cab"])
    assert means.compare().summary_frame()["contrast"].tolist() == ["a - c", "b - c", "b - a"]


def test_dates_have_slopes_by_the_day(d):
    start = pd.Timestamp("2020-01-01")
    dated = ols("y ~ day * g", d.assign(day=start + pd.to_timedelta(d.k, "D"))).fit()
    plain = ols("y ~ k * g", d).fit()
    assert_same(dated.marginal_effects("day"), plain.marginal_effects("k"), rtol=1e-6)
    assert_same(dated.marginal_means("g"), plain.marginal_means("g"))
    later = dated.marginal_means("g", at={"day": start + pd.Timedelta(days=30)})
    assert_same(later, plain.marginal_means("g", at={"k": 30}))


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_curve_in_the_time_of_day(d, unit):
    day = (pd.Timestamp("2020-01-01") + pd.to_timedelta(d.k, "min")).dt.as_unit(unit)
    dated = ols("y ~ poly(day, 2)", d.assign(day=day)).fit().marginal_effects()
    plain = ols("y ~ poly(days, 2)", d.assign(days=d.k / 1440)).fit().marginal_effects()
    assert_same(dated, plain, rtol=1e-6)


def test_a_steep_ramp_is_not_a_step(d):
    d.loc[0, "x"] = 1e6
    fit = ols("y ~ x.clip(3, 7)", d).fit()
    assert_close(values(fit.marginal_effects()), [fit.params.iloc[1] * d.x.between(3, 7).mean()])


def test_filled_gaps(d):
    d.loc[[1, 5, 9], "g"], d.loc[[2, 3], "z"] = None, np.nan
    fit = ols("y ~ x * g.fillna('none') + z.fillna(0)", d).fit()
    assert_close(values(fit.marginal_effects("x")), [mean_slope(fit, d, "x")], rtol=1e-6)
    filled = ols("y ~ g + h", d.fillna({"g": "none"})).fit()
    gaps = ols("y ~ g.fillna('none') + h", d).fit()
    assert_same(gaps.marginal_means("h"), filled.marginal_means("h"))


def test_a_fit_of_arrays(d):
    arrays, formula = OLS(d.y, add_constant(d[["x", "z"]])).fit(), ols("y ~ x + z", d).fit()
    assert_same(arrays.marginal_effects(), formula.marginal_effects())
    assert_same(*(fit.marginal_means("x", at={"x": [1, 2]}) for fit in (arrays, formula)))


def test_f_test_of_a_term(d):
    fit = ols("y ~ x + C(cl)", d).fit(cov_type="HC1")
    names = [name for name in fit.params.index if name.startswith("C(cl)")]
    assert_close(fit.f_test("C(cl)").fvalue, fit.f_test(", ".join(names)).fvalue)


@pytest.mark.one_job
def test_adjusted_intervals_hold_their_joint_level():
    """With no true differences, all intervals hold zero in 80% of experiments."""
    rng, experiments = np.random.default_rng(0), 250
    frame = pd.DataFrame({"g": np.repeat(list("abcd"), [5, 5, 6, 6]), "x": rng.normal(size=22)})
    held = []
    for _ in range(experiments):
        means = ols("y ~ g + x", frame.assign(y=rng.normal(size=22))).fit().marginal_means("g")
        families = means.compare(), means.compare(reference="a"), means.compare(adjust="none")
        tables = [family.summary_frame(alpha=0.2) for family in families]
        held.append([(table["lower"] * table["upper"] < 0).all() for table in tables])
    tukey, dunnett, unadjusted = np.mean(held, axis=0)
    margin = 3 * np.sqrt(0.8 * 0.2 / experiments)
    assert_close([tukey, dunnett], [0.8, 0.8], rtol=0, atol=margin)
    assert unadjusted < 0.8 - margin
