"""Two-stage least squares, against fixest, ivreg, clubSandwich and regressions by hand."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize

import esl_linear as esl
from esl_linear import EslLinearError, EslLinearWarning, iv, ols
from tests.support import assert_close, real, reference, save_whole, words

TWO = "y ~ c | x ~ z1 + z2"
COVARIANCES = {
    "classical": {},
    "HC3": {"cov_type": "HC3"},
    "CR2": {"cluster": "g"},
    "two-way": {"cluster": ["g", "h"]},
    "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}},
}
each_covariance = pytest.mark.parametrize("options", COVARIANCES.values(), ids=COVARIANCES)


def rows(strength=0.3, seed=0, invalid=0.0, count=240):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(count, 6)), columns=["c", "z1", "z2", "z3", "u", "v"])
    data = data.assign(
        g=np.arange(count) // 12, h=np.arange(count) % 11, w=rng.uniform(1, 2, count)
    )
    data["x"] = strength * (data.z1 + data.z2) + data.c + data.u + data.v / 2
    return data.assign(
        y=data.x + data.c + data.u + invalid * data.z1, x2=data.z3 + data.z1 + data.v
    )


def survey(name):
    data = real(name)
    if "card" in name:
        return data.assign(region=data.filter(like="reg66") @ np.arange(1, 10), g=data["id"] % 40)
    return (
        data.query("inlf == 1").eval("g = age") if "mroz" in name else data.assign(g=data["state"])
    )


@pytest.mark.parametrize("case", reference("iv"), ids=lambda case: case["formula"])
def test_against_r(case):
    model = iv(case["formula"], survey(case["data"]), weights=case["weights"])
    fit, names = model.fit(), [name.replace("(Intercept)", "Intercept") for name in case["names"]]
    clustered = model.fit(cov_type="cluster", cluster="g")
    assert_close(fit.params[names], case["coef"])
    assert_close(fit.bse[names], case["classical"])
    if "rsquared" in case:
        assert_close(fit.rsquared, case["rsquared"])
    assert_close(clustered.bse[names], case["cluster"], 1e-7)
    for kind in {"HC1", "HC3"} & {*case}:
        assert_close(model.fit(cov_type=kind).bse[names], case[kind], 1e-7)
    if "CR2" in case:
        table = model.fit(cluster="g").coef_table().loc[names]
        assert_close(table[["std err", "df"]].T, [case["CR2"], case["df"]], 1e-6)
    if sargan := case.get("sargan") or (not case["weights"] and case["fixest_sargan"]):
        assert_close(model.fit(inference="textbook").overidentification().statistic, sargan)
    assert_close(fit.endogeneity().fvalue, case["hausman"], 1e-7)
    if len(fit.first_stage) == 1:
        assert_close(clustered.first_stage_f.item(), case["first_f_clustered"], 1e-7)
        assert_close(fit.first_stage_f.item(), case["first_f"])


@each_covariance
def test_the_diagnostics_are_their_regressions(options):
    data = rows()
    fit = iv(TWO, data, weights="w").fit(**options)

    def test(formula, hypothesis, **columns):
        return ols(formula, data.assign(**columns), weights="w").fit(**options).f_test(hypothesis)

    first = ols("x ~ c + z1 + z2", data, weights="w").fit(**options)
    assert_close(fit.first_stage["x"].coef_table(), first.coef_table())
    assert_close(fit.first_stage_f["x"], first.f_test("z1 = 0, z2 = 0").fvalue)
    assert_close([*fit.endogeneity()], [*test("y ~ c + x + r", "r", r=first.resid)])
    for value in (0, 0.9, -40):
        expected = test("e ~ c + z1 + z2", "z1 = 0, z2 = 0", e=data.y - value * data.x)
        assert_close([*fit.anderson_rubin(value)], [*expected], 1e-7)


@each_covariance
def test_with_one_instrument_the_test_is_anderson_and_rubins(options):
    fit = iv("y ~ c | x ~ z1", rows(0.4), weights="w").fit(**options)
    for value in (0, 0.9, -40):
        expected = fit.anderson_rubin(value).pvalue
        assert_close(fit.t_test(f"-2 * x = {-2 * value}").pvalue, expected, 1e-7)
        assert_close(fit.f_test(f"x = {value}").pvalue, expected, 1e-7)
    assert_close(fit.conf_int().loc["x"], fit.anderson_rubin().conf_int())


SHAPES = {
    "interval": (rows(), [[False, False]]),
    "two rays": (rows(0.03, 6), [[True, False], [False, True]]),
    "whole line": (rows(0, 1), [[True, True]]),
    "empty": (rows(0.4, 0, invalid=1), []),
}


@pytest.mark.parametrize(("data", "infinite"), SHAPES.values(), ids=SHAPES)
def test_the_accepted_set_is_that_of_brute_force(data, infinite):
    fit, values = iv(TWO, data).fit(cov_type="HC1"), np.tan(np.linspace(-1.56, 1.56, 61))
    ends = fit.anderson_rubin().accepted()
    assert np.isinf(ends).tolist() == infinite
    for value in [*values, *(ends[np.isfinite(ends)] + [[-1e-6], [1e-6]]).ravel()]:
        moved = ols("e ~ c + z1 + z2", data.assign(e=data.y - value * data.x)).fit(cov_type="HC1")
        inside = ((ends[:, 0] < value) & (value < ends[:, 1])).any()
        assert inside == (moved.f_test("z1 = 0, z2 = 0").pvalue > 0.05)


def test_strong_instruments_and_the_textbook_get_the_usual_test():
    for fit in (iv(TWO, rows(2)).fit(), iv(TWO, rows()).fit(inference="textbook")):
        assert_close(fit.conf_int().mean(axis=1), fit.params)
        assert "†" not in words(fit.summary())
        assert_close(fit.fvalue, fit.f_test("c = 0, x = 0").fvalue)


def test_several_columns_have_conditional_strengths():
    data = rows(0.05)
    fit = iv("y ~ c | x + x2 ~ z1 + z2 + z3", data).fit()
    left = iv("x ~ c | x2 ~ z1 + z2 + z3", data).fit().resid
    usual = ols("e ~ c + z1 + z2 + z3", data.assign(e=left)).fit().f_test(["z1", "z2", "z3"])
    assert_close(fit.first_stage_f["x"], usual.fvalue * 3 / 2)
    assert fit.pvalues.isna().tolist() == [False, False, *(fit.first_stage_f < 10)]
    assert fit.first_stage_f["x"] < 10 and fit.bse.notna().all()
    expected = ols("I(y - x - 2 * x2) ~ c + z1 + z2 + z3", data).fit().f_test(["z1", "z2", "z3"])
    assert_close([*fit.anderson_rubin({"x2": 2, "x": 1})], [*expected])


SEVERAL = "y ~ c | x + x2 ~ z1 + z2 + z3"


@pytest.mark.parametrize("value", [0, 0.9, 1.3, -40])
def test_one_of_several_columns_has_kleibergens_difference_of_least_roots(value):
    data = rows(0.6).assign(e=lambda d: d.y - value * d.x)
    fit = iv(SEVERAL, data).fit()

    def least_root(*names):
        short, long = (
            np.array([ols(f"{name} ~ {terms}", data).fit().resid for name in names])
            for terms in ("c", "c + z1 + z2 + z3")
        )
        return 1 / linalg.eigvalsh(long @ long.T, short @ short.T)[-1]

    ratio = (least_root("e", "x2") - least_root("y", "x", "x2")) * 235
    assert fit.first_stage_f.between(10, 100)["x"]
    assert "conditional likelihood-ratio" in words(fit.summary())
    assert_close(fit.f_test(f"x = {value}").fvalue, ratio, 1e-7)


@each_covariance
def test_one_of_several_columns_is_tested_at_the_best_value_of_the_others(options, tmp_path):
    model = iv("y ~ c | x + x2 ~ z2 + z3", rows(0.5), weights="w")
    fit = model.fit(**options)
    assert fit.first_stage_f.between(10, 100)["x"]
    joint = fit.anderson_rubin([1.2, 0.1])
    assert_close([*fit.f_test("x = 1.2, x2 = 0.1")], [*joint], 1e-7)

    best = optimize.minimize_scalar(lambda other: fit.anderson_rubin([1.2, other]).fvalue, (0, 0.1))
    test = fit.f_test("x = 1.2")
    spare = test.df_denom / joint.df_denom  # Hotelling's test has one more for each free column
    assert_close(test.fvalue, best.fun * 2 * spare, 1e-6)
    assert_close(fit.t_test("-2 * x = -2.4").pvalue, test.pvalue, 1e-6)
    for end in fit.conf_int(0.1).loc["x"]:
        assert_close(fit.f_test(f"x = {end:.12f}").pvalue, 0.1, 1e-6)

    save_whole(fit, tmp_path / "fit")
    assert_close(esl.load(tmp_path / "fit").coef_table(), fit.coef_table())


def test_beside_very_many_endogenous_columns_a_weak_one_has_no_test():
    rng = np.random.default_rng(0)
    data = rows(count=440).assign(k=rng.integers(11, size=440).astype(str))
    fit = iv("y ~ k | x:k ~ z1:k", data.assign(x=data.x - data.c + data.z1 / 10)).fit()
    strengths = fit.first_stage_f
    assert strengths.between(10, 100).any() and "under 100" in words(fit.summary())
    assert fit.pvalues[strengths.index].isna().equals(strengths < 100)


@each_covariance
def test_a_perfect_fit_has_no_tests(options):
    with pytest.warns(EslLinearWarning, match="perfect"):
        fit = iv(TWO, rows().eval("y = 0.3 * x + c / 7")).fit(**options)
    assert np.isnan([*fit.pvalues, fit.f_pvalue]).all()
    for test in (fit.overidentification, fit.endogeneity, fit.anderson_rubin):
        with pytest.warns(EslLinearWarning, match="the fit is perfect"):
            assert np.isnan(test().pvalue)


@each_covariance
def test_an_instrument_that_equals_the_treatment_gives_least_squares(options):
    data = rows().eval("assigned = x")
    fit = iv("y ~ c | x ~ assigned", data).fit(**options)
    assert_close(fit.coef_table(), ols("y ~ c + x", data).fit(**options).coef_table(), 1e-7)
    with pytest.warns(EslLinearWarning, match="predict 'x' exactly"):
        assert np.isnan(fit.endogeneity().pvalue)


@pytest.mark.parametrize("other", ["z3", "z3 - x"])
def test_endogeneity_tests_only_what_the_instruments_leave_unexplained(other):
    """Experience is age less schooling, so with age as an instrument there is one residual."""
    data = rows(1).eval(f"x2 = {other}")
    test = iv(SEVERAL, data).fit(cov_type="HC1").endogeneity()
    data["r"] = ols("x ~ c + z1 + z2 + z3", data).fit().resid
    expected = ols("y ~ c + x + x2 + r", data).fit(cov_type="HC1").f_test("r")
    assert_close([*test, test.df_num], [*expected, 1], 1e-7)


@each_covariance
@pytest.mark.parametrize("instruments", ["I(2 * c) + z1 + z2", "z1 + I(z1 - c) + z2 + I(0 * z3)"])
def test_a_redundant_instrument_is_dropped(instruments, options):
    with pytest.warns(EslLinearWarning, match="Dropped . instrument"):
        fit = iv(f"y ~ c | x ~ {instruments}", rows()).fit(**options)
    expected = iv(TWO, rows()).fit(**options)
    assert_close(fit.coef_table(), expected.coef_table(), 1e-7)
    assert_close(fit.first_stage_f, expected.first_stage_f)
    assert_close([*fit.overidentification()], [*expected.overidentification()], 1e-7)
    assert "Dropped" in words(fit.summary()) and "with 2 instruments" in words(fit.summary())


def test_an_empty_cell_among_the_instruments_is_dropped(tmp_path):
    data = rows(1).assign(q=lambda d: np.digitize(d.z1, [-0.5, 0.5]), k=lambda d: d.c > 0)
    data = data[~(data.k & (data.q == 1))]
    with pytest.warns(EslLinearWarning, match="Dropped 1 instrument"):
        fit = iv("y ~ k | x ~ C(q):k", data).fit()
    fitted = data.groupby(["q", "k"]).x.transform("mean")
    assert_close(fit.params, ols("y ~ k + x", data.assign(x=fitted)).fit().params)
    fit.save(tmp_path / "fit")
    assert words(esl.load(tmp_path / "fit").summary()) == words(fit.summary())


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ c | x + x:c ~ z1 + z1:c",
        "y ~ 1 | x + I(x**2) ~ z1 + I(z1**2)",
        "y ~ I(c / w) | I(x / w) ~ I(z1 / w)",
        "y ~ lag(x) + x.shift(2) | x ~ z1",
        "diff(y) ~ lag(x, 2) | lag(x) ~ lag(z1)",
        "y ~ 1 | x ~ I(x2 - x)",
    ],
)
def test_terms_may_share_exogenous_columns_and_lags(formula):
    assert iv(formula, rows(1).assign(t=range(240)), time="t").fit().params.notna().all()


def test_the_robust_test_of_overidentification_is_hansens():
    data = rows(2)
    fit, z = iv(TWO, data).fit(cov_type="HC1"), np.c_[np.ones(240), data[["c", "z1", "z2"]]]
    scores = z * fit.resid.to_numpy()[:, None]
    root = np.linalg.inv(np.linalg.cholesky(scores.T @ scores))
    least = np.linalg.lstsq(root @ z.T @ fit.model.exog, root @ z.T @ data.y, None)[1]
    assert_close(fit.overidentification().statistic, least[0])


@given(st.sampled_from(["y", "c", "x", "z1"]), st.integers(0, 20))
def test_an_offset_costs_no_digits(column, seed):
    data = (rows(seed=seed) * 64).round()  # so that adding the offset is exact
    plain, moved = (iv(TWO, d).fit() for d in (data, data.assign(**{column: data[column] + 1e9})))
    assert_close(moved.coef_table()[1:], plain.coef_table()[1:], 1e-10)
    assert_close(moved.overidentification().statistic, plain.overidentification().statistic, 1e-9)


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
def test_a_bar_counts_chunks_and_files_change_nothing(options, tmp_path):
    data = rows().assign(n=np.arange(240) % 2 + 1)
    repeated, barred = data.loc[data.index.repeat(data.n)], "y ~ c | h | x ~ z1 + z2"
    expected = iv("y ~ c + C(h) | x ~ z1 + z2", repeated).fit(**options)
    fits = [
        iv(barred, source, freq_weights="n").fit(**options)
        for source in (data, lambda: [data[:100], data[100:]], dd.from_pandas(data, npartitions=2))
    ]
    save_whole(fits[0], tmp_path / "fit")
    for fit in (*fits, esl.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fits[0]))):
        assert_close(fit.coef_table(), expected.coef_table().loc[["c", "x"]], 1e-7)
        assert_close(fit.first_stage_f, expected.first_stage_f)
        assert_close([*fit.endogeneity()], [*expected.endogeneity()])
        assert_close(fit.predict(data[["c", "x", "h"]]), expected.predict(data))
        assert words(fit.summary()) == words(fits[0].summary())


def test_an_endogenous_factor_has_a_first_stage_for_each_dummy():
    data = rows(1).assign(t=lambda d: d.x > 0)
    fit = iv("y ~ c | t + t:c ~ z1 + z1:c", data).fit(cov_type="HC1")
    expected = ols("I(t * c) ~ c + z1 + z1:c", data).fit(cov_type="HC1")
    assert_close(fit.first_stage["t[T.True]:c"].coef_table(), expected.coef_table())
    effect = fit.marginal_effects("t").summary_frame()["estimate"].item()
    assert_close(effect, fit.params["t[T.True]"] + fit.params["t[T.True]:c"] * data.c.mean())


def test_what_holds_only_for_least_squares_is_absent():
    fit = iv(TWO, rows(2)).fit()
    for name in ("llf", "aic", "leverage", "get_influence", "vif", "wild_bootstrap", "HC3_se"):
        with pytest.raises(AttributeError, match="least squares only"):
            getattr(fit, name)
    with pytest.raises(EslLinearError, match="f_test"):
        esl.anova(iv("y ~ 1 | x ~ z1", rows(2)).fit(), fit)
    assert_close(esl.anova(fit)["F"][:2], fit.tvalues[1:] ** 2)
    assert_close(fit.bootstrap(300).bse, fit.bse, 0.2)


@pytest.mark.parametrize(
    ("method", "formula", "message"),
    [
        (ols, TWO, r"Use iv\('y ~ c \| x ~ z1 \+ z2', data\)"),
        (ols, "y ~ 1 + c + [x ~ z1]", r"Write iv\('y ~ 1 \+ c \| x ~ z1', data\)"),
        (iv, "y ~ [x ~ z1]", r"Write iv\('y ~ 1 \| x ~ z1', data\)"),
        (iv, "y ~ c + x | c + z1", "needs an endogenous term"),
        (iv, "y ~ c | x + x2 ~ z1", "too few instruments: 'z1'"),
        (iv, "y ~ c | x ~ I(2 * c)", r"explain 'I\(2 \* c\)'.*leaves 0 instruments"),
        (iv, "y ~ c | g | x ~ g", "explain 'g'"),
        (iv, "y ~ c + x:c | x ~ z1", "make the control 'x:c'"),
        (iv, "y ~ I(x**2) | x ~ z1", "make the control"),
        (iv, "y ~ x | np.exp(x) ~ z1", "make the control 'x'"),
        (iv, "y ~ I(Q('x') / w) | x ~ z1", "make the control"),
        (iv, "y ~ x.diff() | x ~ z1", "make the control"),
        (iv, "y ~ c | x ~ z1 + x:c", "'x:c' is a multiple of the endogenous 'x'"),
        (iv, "y ~ c | x ~ c", "left out of the controls"),
        (iv, "y ~ x | x ~ z1", "also a control"),
        (iv, "y ~ z1 + z3 + v | x2 ~ z2", "explained by the other columns"),
    ],
)
def test_a_model_that_cannot_be_fitted_says_why(method, formula, message):
    with pytest.raises(EslLinearError, match=message):
        method(formula, rows()).fit()


def test_an_aliased_control_and_a_dot_are_as_in_least_squares():
    data = rows()[["y", "c", "x", "z1", "z2"]]
    expected = iv(TWO, data).fit()
    with pytest.warns(EslLinearWarning, match="Aliased"):
        fit = iv("y ~ . + I(2 * c) | x ~ z1 + z2", data).fit()
    assert_close(fit.coef_table().dropna(), expected.coef_table())
    assert_close(fit.f_pvalue, expected.f_pvalue)


def test_sargans_statistic_counts_only_the_rows_that_a_short_panel_leaves():
    model = iv("y ~ 1 | pair | x ~ z1 + z2", rows(2).assign(pair=np.arange(240) // 2))
    usual = model.fit(inference="textbook").overidentification().statistic
    assert_close(model.fit().overidentification().statistic, usual / 2)


@pytest.mark.parametrize("formula", ["y ~ 0 + c | t ~ z1 + z2", "y ~ 0 + c | x ~ C(h)"])
def test_with_no_intercept_each_stage_has_only_its_own_constant(formula):
    data = rows().assign(t=lambda d: d.x > 0)
    fit = iv(formula, data).fit()
    z, x = ols("y ~ 0 + c + " + formula.rpartition("~")[2], data).exog, fit.model.exog
    assert_close(fit.params, np.linalg.lstsq(z @ np.linalg.lstsq(z, x, None)[0], data.y, None)[0])


@each_covariance
def test_with_weak_instruments_the_overall_test_is_the_reduced_forms(options):
    fit = iv(TWO, rows()).fit(**options)
    reduced = ols("y ~ c + z1 + z2", rows()).fit(**options)
    assert_close([fit.fvalue, fit.f_pvalue], [reduced.fvalue, reduced.f_pvalue], 1e-6)
    assert "F(3, " in words(fit.summary()) and "reduced form" in words(fit.summary())
    assert 0 < fit.overidentification().pvalue < 1
    assert_close([*fit.f_test("c = 0, x = 0")], [fit.fvalue, fit.f_pvalue])


def test_notes_name_the_figures_that_differ_from_the_usual_ones():
    several = iv("y ~ c | x + x2 ~ z2 + z3", rows(0.5)).fit()
    for table in (several.summary(), esl.summary_col([several])):
        assert "first-stage F is conditional" in words(table)
    model = iv(TWO, rows())
    assert "first-stage F is conditional" not in words(model.fit().summary())
    assert "LIML" in words(model.fit().summary())
    assert "LIML" not in words(model.fit(inference="textbook").summary())
    two_way = words(esl.summary_col([model.fit(cluster=["g", "h"])]))
    assert "largest of the one-way and two-way variances" in two_way
    assert "smaller of the two clusterings' degrees of freedom" in two_way
