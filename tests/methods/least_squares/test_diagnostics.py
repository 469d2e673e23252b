"""Influence against refits, and the edges of the other diagnostics."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from esl_linear import OLS, EslLinearError, EslLinearWarning, add_constant, ols
from tests.support import assert_close, correlated


def held_out_score(frame, row, formula, weights=None):
    """A row's error over its standard error, from the fit without it; and that fit."""
    rest = ols(formula, frame.drop(row), weights=weights).fit()
    prediction = rest.get_prediction(frame.loc[[row]])
    return ((frame.loc[row, "y"] - prediction.predicted_mean) / prediction.se_obs).item(), rest


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), row=st.integers(0, 14), intercept=st.booleans())
def test_each_measure_is_what_a_refit_gives(seed, row, intercept):
    frame = correlated(15, 2, seed).assign(w=np.random.default_rng(seed).uniform(0.1, 9, 15))
    formula = f"y ~ {int(intercept)} + x0 + x1"
    fit = ols(formula, frame, weights="w").fit()
    influence, (score, rest) = fit.get_influence(), held_out_score(frame, row, formula, "w")
    ratio, moved = np.sqrt(rest.sigma2 / fit.sigma2), fit.fittedvalues - rest.predict(frame)
    pairs = [
        (influence.resid_studentized_external, score),
        (influence.resid_press, fit.resid[row] + moved[row]),
        (influence.dfbetas, (fit.params - rest.params) / (fit.bse * ratio)),
        (influence.dffits[0], moved[row] / (fit.get_prediction().se_mean[row] * ratio)),
        (influence.cooks_distance[0], frame["w"] @ moved**2 / (fit.rank * fit.sigma2)),
        (influence.cov_ratio, np.linalg.det(rest.cov_params()) / np.linalg.det(fit.cov_params())),
    ]
    for measure, expected in pairs:
        assert_close(measure[row], expected, atol=1e-11)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("sentinel", [9999, 999_999, 99_999_999])
def test_a_gross_outlier_keeps_the_digits_of_its_score(d, sentinel, weights):
    d.loc[0, "x"], d.loc[3, "y"] = np.nan, sentinel
    score = ols("y ~ x + g", d, weights=weights).fit().outlier_test().loc[3, "student_resid"]
    assert_close(score, held_out_score(d, 3, "y ~ x + g", weights)[0])


def test_the_one_row_off_an_exact_line_scores_infinity(d):
    d["y"] = d["x"] / 3 + (d.index == 5)
    table = ols("y ~ x", d).fit().outlier_test()
    assert table.loc[5].tolist() == [np.inf, 0, 0]
    assert np.isfinite(table.drop(5)).all(axis=None)


def test_a_row_of_leverage_one_has_no_measures(d):
    fit = ols("y ~ x + I(k == 42)", d).fit()
    with pytest.warns(EslLinearWarning, match="leverage 1, first row 0"):
        table, outliers = fit.get_influence().summary_frame(), fit.outlier_test()
    assert table.loc[0].dropna().to_dict() == {"hat_diag": 1}
    assert_close(outliers[1:], ols("y ~ x", d[1:]).fit().outlier_test())


def test_the_table_has_the_labels_of_the_rows_used(d):
    d = d.set_index("k").assign(w=lambda frame: frame["w"].where(frame.index != 39, 0))
    fit = ols("y ~ x", d, weights="w").fit(cov_type="HC3")
    influence = fit.get_influence()
    assert influence.summary_frame().index.equals(d.index.drop(39))
    influence.hat_matrix_diag[:] = 0
    assert_close(influence.summary_frame()["hat_diag"].sum(), 2)


def diagnostics(fit):
    return [fit.reset().statistic, fit.breusch_pagan().statistic, *fit.vif()["gvif"]]


def test_offsets_units_and_the_scale_of_weights_change_no_diagnostic(d):
    d["y"] = (100 * d["y"]).round()
    moved = d.assign(k=d["k"] + 1.7e9, x=d["x"] * 1e-16, y=d["y"] + 1e12, w=d["w"] * 1e9)
    first, second = (ols("y ~ x + k + g", frame, weights="w").fit() for frame in (d, moved))
    assert_close(diagnostics(second), diagnostics(first), rtol=1e-11)


def test_arrays_get_the_diagnostics_of_the_formula(d):
    fit = OLS(d["y"], add_constant(d[["x", "z"]], prepend=False)).fit()
    assert_close(diagnostics(fit), diagnostics(ols("y ~ x + z", d).fit()))


def test_variance_inflation_is_one_over_one_less_r_squared(d):
    rsquared = ols("x ~ z + g", d, weights="w").fit().rsquared
    table = ols("y ~ x + z + g", d, weights="w").fit(cov_type="HC3").vif()
    assert_close(table.loc["x", "gvif"], 1 / (1 - rsquared))
    assert table["df"].to_dict() == {"x": 1, "z": 1, "g": 2}


def test_reset_counts_only_the_powers_that_add_something(d):
    fit = ols("y ~ level", d.assign(level=d.index % 3)).fit()
    test = fit.reset()
    assert_close([test.fvalue, test.pvalue, test.df_num], ols("y ~ g", d).fit().compare_f_test(fit))


@pytest.mark.filterwarnings("ignore:Aliased", "ignore:The fit is perfect")
@pytest.mark.parametrize(
    ("formula", "method", "message"),
    [
        ("y ~ g", "reset", "nothing to test"),
        ("y ~ 1", "breusch_pagan", "needs a predictor"),
        ("y ~ x + I(2 * x)", "vif", r"aliased.*I\(2 \* x\)"),
        ("I(2 * x) ~ x", "breusch_pagan", "perfect"),
        ("I(2 * x) ~ x", "reset", "perfect"),
        ("I(2 * x) ~ x", "plot_diagnostics", "perfect"),
    ],
)
def test_an_undefined_diagnostic_says_why(d, formula, method, message):
    with pytest.raises(EslLinearError, match=message):
        getattr(ols(formula, d).fit(), method)()


def test_a_test_unpacks_as_its_statistic_and_p_value(d):
    fit = ols("y ~ x + z", d).fit()
    for test in (fit.breusch_pagan(), fit.reset()):
        assert tuple(test) == (test.statistic, test.pvalue)


@pytest.mark.parametrize("options", [{"cluster": "cl"}, {"cov_type": "HAC"}])
def test_jarque_bera_is_left_out_where_errors_may_be_correlated(d, options):
    model = ols("y ~ x", d)
    assert "Jarque-Bera" not in str(model.fit(**options).summary())
    assert "Jarque-Bera" in str(model.fit(**options, inference="textbook").summary())


def test_outlier_p_values_are_withheld_beside_fixed_effects_and_clusters(d):
    model = ols("y ~ x | g", d)
    with pytest.warns(UserWarning, match="p-values of outlier_test are NaN"):
        table = model.fit(cluster="cl").outlier_test()
    usual = model.fit(cluster="cl", inference="textbook").outlier_test()
    assert table["bonf(p)"].isna().all() and usual["bonf(p)"].notna().all()
    assert table["student_resid"].equals(usual["student_resid"])


def test_the_likelihood_ratio_has_the_exact_p_value_of_f(d):
    small, model = ols("y ~ x", d).fit(), ols("y ~ x + g", d)
    statistic, pvalue, df = model.fit().compare_lr_test(small)
    fvalue = np.expm1(statistic / 24) * 20 / df
    assert pvalue == pytest.approx(stats.f.sf(fvalue, df, 20))
    usual = model.fit(inference="textbook").compare_lr_test(small)
    assert usual[1] == pytest.approx(stats.chi2.sf(statistic, df))
