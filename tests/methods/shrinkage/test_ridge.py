"""Ridge's theory, its awkward inputs, and each member that its results inherit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from esl_linear import (
    EslLinearError,
    EslLinearWarning,
    RegressionResults,
    RidgeResults,
    anova,
    ols,
    ridge,
)
from tests.support import assert_close, correlated, words

FORMULA = "y ~ g + x + z"
SEEDS, PENALTIES = st.integers(0, 10**6), st.floats(-3, 4).map(lambda power: 10**power)

# Every public member of RegressionResults is in one of these.
FIGURES = [
    "params",
    "bse",
    "zscores",
    "tvalues",
    "pvalues",
    "sigma2",
    "scale",
    "mse_resid",
    "rss",
    "ssr",
    "ess",
    "mse_model",
    "nobs",
    "n_dropped",
    "rank",
    "df_model",
    "df_resid",
    "rsquared",
    "rsquared_adj",
    "fvalue",
    "f_pvalue",
    "llf",
    "aic",
    "aicc",
    "bic",
    "fittedvalues",
    "resid",
    "leverage",
    "use_t",
]
TABLES = ["cov_params", "conf_int", "coef_table", "hat_matrix", "resid_cov", "predict"]
REFUSED = {
    "f_test": ["x = 0"],
    "t_test": ["x = 0"],
    "plot_partial": ["x"],
    **dict.fromkeys(
        ["get_influence", "vif", "outlier_test", "breusch_pagan", "reset", "plot_diagnostics"], ()
    ),
}
OTHERS = "aliased cov_type compare_f_test get_prediction evaluate summary plot_coefficients save"
OTHERS += " bootstrap"


EFFECTS = "marginal_means marginal_effects delta_method design_matrix plot_effect"


def test_no_inherited_member_is_overlooked():
    members = {name for name in dir(RegressionResults) if not name.startswith("_")}
    assert members <= {*FIGURES, *TABLES, *REFUSED, *OTHERS.split(), *EFFECTS.split()}
    assert issubclass(RidgeResults, RegressionResults)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + x + z", "y ~ 0 + g + x"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_at_zero_every_figure_is_that_of_least_squares(d, formula, weights):
    ours, plain = (
        ridge(formula, d, weights=weights).fit(lam=0),
        ols(formula, d, weights=weights).fit(),
    )
    for name in FIGURES:
        assert_close(getattr(ours, name), getattr(plain, name), 1e-12)
    for name in TABLES:
        assert_close(getattr(ours, name)(), getattr(plain, name)(), 1e-12)
    assert_close(ours.f_test("x = 0").fvalue, plain.f_test("x = 0").fvalue)
    assert_close(anova(ours), anova(plain))
    press = plain.get_influence().resid_press
    assert_close(ours.loocv, np.average(press**2, weights=d.get(weights)))


def test_a_tiny_penalty_comes_near_least_squares(d):
    ours = ridge(FORMULA, d, weights="w").fit(lam=1e-11, cov_type="posterior")
    plain = ols(FORMULA, d, weights="w").fit()
    for name in set(FIGURES) - {"fvalue", "f_pvalue"}:
        assert_close(getattr(ours, name), getattr(plain, name))


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_false_for_ridge_is_refused(d, name):
    with pytest.raises(EslLinearError, match=r"least squares only|ignores the bias"):
        getattr(ridge(FORMULA, d).fit(lam=3), name)(*REFUSED[name])


def test_there_is_no_f_test(d):
    fit, plain = ridge(FORMULA, d).fit(lam=3, cov_type="posterior"), ols("y ~ x", d).fit()
    assert np.isnan([fit.fvalue, fit.f_pvalue]).all()
    for call in (anova, lambda m: anova(plain, m), plain.compare_f_test):
        with pytest.raises(EslLinearError, match="shrunken"):
            call(fit)


def test_only_the_posterior_gives_p_values(d):
    model = ridge(FORMULA, d)
    sampling, posterior = model.fit(lam=3), model.fit(lam=3, cov_type="posterior")
    assert sampling.pvalues.isna().all()
    assert sampling.coef_table()["p-value"].isna().all()
    assert "p-value [" not in words(sampling.summary())
    assert "would ignore the bias" in words(sampling.summary())
    z = posterior.params / posterior.bse
    assert_close(posterior.pvalues, 2 * stats.t.sf(abs(z), posterior.df_resid))
    assert_close(posterior.t_test("x = 0").pvalue.item(), posterior.pvalues["x"])
    assert "p-value credible [" in words(posterior.summary())
    assert "credible intervals, under the prior" in words(posterior.summary())


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + g + x"])
def test_the_other_members_follow_from_the_hat_matrix(d, formula):
    fit = ridge(formula, d, weights="w").fit(lam=7, inference="textbook")
    x, y, w, n = fit.model.exog, d["y"].to_numpy(), d["w"].to_numpy(), len(d)
    mean = np.average(x, 0, w) * (formula == FORMULA)
    penalty = 7 * np.diag(np.average((x - mean) ** 2, 0, w))
    hat = x @ np.linalg.solve((x.T * w) @ x + penalty, x.T * w)
    rest, trace = np.eye(n) - hat, np.trace(hat)
    rss, tss = w @ (rest @ y) ** 2, w @ (y - np.average(y, 0, w)) ** 2
    sigma2 = rss / (n - trace)
    assert_close(fit.hat_matrix(), hat)
    assert_close(fit.resid_cov(), sigma2 * (rest / w) @ rest.T)
    assert_close(fit.resid_cov([5, 2]), fit.resid_cov().loc[[5, 2], [5, 2]])
    assert_close([fit.fittedvalues, fit.predict(d), fit.resid], [hat @ y, hat @ y, rest @ y])
    assert_close([fit.ess, fit.rsquared_adj], [tss - rss, 1 - sigma2 * (n - 1) / tss])
    assert_close([fit.df_model, fit.rank], [trace - (formula == FORMULA), x.shape[1]])
    assert_close(fit.bic, -2 * fit.llf + trace * np.log(n))
    assert_close(fit.evaluate(d).mse, rss / w.sum())
    t = stats.t.ppf(0.95, n - trace)
    assert_close(fit.conf_int(0.1)[1], fit.params + t * fit.bse)
    frame, variance = fit.get_prediction().summary_frame(0.1), sigma2 * hat**2 @ (1 / w)
    assert_close(frame["mean_se"] ** 2, variance)
    assert_close(frame["obs_ci_upper"], hat @ y + t * np.sqrt(variance + sigma2 / w))


@settings(max_examples=20)
@given(SEEDS, st.integers(1, 14), PENALTIES, st.booleans())
def test_shifting_y_or_x_moves_only_the_intercept(seed, predictors, lam, standardize):
    frame = correlated(10, predictors, seed)
    moved = frame.assign(y=frame["y"] + 1000, x0=frame["x0"] - 500)
    a, b = (ridge("y ~ .", f, standardize=standardize).fit(lam=lam) for f in (frame, moved))
    assert_close(b.params.iloc[1:], a.params.iloc[1:], atol=1e-11)
    assert_close(b.params["Intercept"], a.params["Intercept"] + 1000 + 500 * a.params["x0"])
    assert_close([b.edf, b.gcv, *b.bse.iloc[1:]], [a.edf, a.gcv, *a.bse.iloc[1:]])


@settings(max_examples=20)
@given(SEEDS, PENALTIES, st.booleans())
def test_the_variance_is_below_that_of_least_squares(seed, lam, standardize):
    frame = correlated(12, 4, seed)
    model = ridge("y ~ .", frame, standardize=standardize)
    fits = model.fit(lam=lam), model.fit(lam=lam, cov_type="posterior"), ols("y ~ .", frame).fit()
    sampling, posterior, plain = (f.cov_params().to_numpy()[1:, 1:] / f.sigma2 for f in fits)
    assert np.linalg.eigvalsh(posterior - sampling).min() > 0
    assert np.linalg.eigvalsh(plain - posterior).min() > 0


@settings(max_examples=20)
@given(SEEDS, st.integers(1, 14), PENALTIES)
def test_edf_and_bound_lead_back_to_lambda(seed, predictors, lam):
    model = ridge("y ~ .", correlated(10, predictors, seed))
    fit = model.fit(lam=lam)
    assert_close([model.fit(edf=fit.edf).lam, model.fit(bound=fit.bound).lam], [lam, lam])


def test_units_change_nothing_once_standardised(d):
    a = ridge(FORMULA, d).fit()
    b = ridge(FORMULA, d.assign(x=d["x"] * 1e-16, z=d["z"] * 1e20)).fit()
    assert_close(
        [b.lam, *b.zscores, *b.params_standardized], [a.lam, *a.zscores, *a.params_standardized]
    )


def test_whole_weights_count_as_repeated_rows(d):
    counts = np.arange(24) % 4
    weighted = ridge(FORMULA, d, weights=counts).fit(lam=9)
    assert_close(weighted.params, ridge(FORMULA, d.loc[d.index.repeat(counts)]).fit(lam=9).params)
    assert weighted.nobs == 18


def test_the_standardised_scale_and_the_principal_directions(d):
    fit, x = ridge("y ~ x + z + k", d).fit(lam=6), d[["x", "z", "k"]]
    assert_close(fit.params_standardized, [d["y"].mean(), *fit.params.iloc[1:] * x.std(ddof=0)])
    values = np.linalg.svd((x - x.mean()) / x.std(ddof=0), compute_uv=False)
    table = fit.shrinkage()
    assert list(table) == ["singular_value", "variance_share", "factor"]
    assert_close(table.T, [values, values**2 / (3 * 24), values**2 / (values**2 + 6)])


@pytest.mark.parametrize("weights", [None, "w"])
def test_leave_one_out_equals_refitting(d, weights):
    def model(rows):
        return ridge(FORMULA, rows, standardize=False, weights=weights).fit(lam=2)

    squares = [model(d.drop(i)).evaluate(d.loc[[i]]).mse for i in d.index]
    assert_close(model(d).loocv, np.average(squares, weights=d.get(weights)))


@pytest.mark.parametrize("shift", [0, 1000])
def test_known_slopes(d, shift):
    fit = ridge("y ~ x + z", d.assign(y=d["y"] + shift), standardize=False).fit(lam=12)
    assert_close(fit.params.iloc[1:], [1.21935, -0.570605], 5e-6)


def test_collinear_columns(d):
    model = ridge("y ~ x + z + s", d.assign(s=d["x"] + d["z"]), standardize=False)
    with pytest.warns(EslLinearWarning, match="'s' is a combination"):
        fit = model.fit(lam=0)
    assert fit.aliased == ["s"]
    assert_close(fit.params, [12.8676, 1.40533, -0.727259, np.nan], 5e-6)
    for tiny in (model.fit(lam=1e-9), model.fit(lam=1e-200), model.fit(bound=2.4)):
        assert_close(tiny.params.iloc[1:], [1.1793, -0.953281, 0.226023], 5e-6)
        assert tiny.bound <= 2.4  # which the aliased solution, at 2.5, is not


@pytest.mark.parametrize("shape", [(80, 60), (36, 60), (30, 200)], ids=str)
@pytest.mark.parametrize("spread", [0, 3])
def test_smooth_spectra_lose_no_direction(shape, spread):
    """Each column is almost its neighbour, so the singular values fall smoothly to rounding."""
    (n, p), rng = shape, np.random.default_rng(0)
    t = np.linspace(0, 1, n)
    x = np.exp(-50 * (t[:, None] - np.linspace(0, 1, p)) ** 2) * 10 ** rng.uniform(
        -spread, spread, p
    )
    y = np.sin(9 * t) + rng.normal(0, 0.3, n)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    fit = ridge("y ~ .", frame, standardize=False).fit(lam=1e-3)
    x, y = x - x.mean(axis=0), y - y.mean()
    slopes = np.linalg.lstsq(np.vstack([x, 1e-3**0.5 * np.eye(p)]), np.pad(y, (0, p)), None)[0]
    # β = Xᵀε̂ / λ, and the test of rank discards up to 1e-13 of each of several columns.
    bound = 1e-12 * np.linalg.norm(x, axis=0).max() * np.linalg.norm(y) / 1e-3
    assert_close(fit.params.iloc[1:], slopes, 0, bound)
    assert_close(fit.rss, np.sum((y - x @ slopes) ** 2))


def test_a_choice_never_aliases_a_column(d):
    d = d.assign(s=d["x"] + d["z"], y=d["x"] + 1e-6 * d["y"])
    assert not ridge("y ~ x + z + s", d).fit(select="cv").params.isna().any()


def test_a_slack_bound_or_the_full_edf_is_least_squares(d):
    model = ridge("y ~ x + z", d)
    assert model.fit(bound=1e6).lam == model.fit(edf=2).lam == 0


@pytest.mark.parametrize("standardize", [True, False])
def test_a_constant_column_has_the_coefficient_zero(d, standardize):
    fit = ridge("y ~ x + c + z", d.assign(c=0.1), standardize=standardize).fit()
    assert fit.params["c"] == 0
    assert_close(fit.params.drop("c"), ridge("y ~ x + z", d, standardize=standardize).fit().params)
    assert "Constant in the rows used: 'c'" in words(fit.summary())


def test_an_unscaled_constant_column_keeps_its_prior(d):
    fit = ridge("y ~ x + c", d.assign(c=3.0), standardize=False).fit(lam=2, cov_type="posterior")
    x = fit.model.exog
    expected = fit.sigma2 * np.linalg.inv(x.T @ x + np.diag([0, 2, 2]))
    assert_close(fit.cov_params(), expected, atol=1e-12)


def test_with_only_constant_columns_the_fit_is_the_mean(d):
    assert_close(ridge("y ~ c", d.assign(c=2.0)).fit().params, [d["y"].mean(), 0])


def test_a_constant_response_is_announced(d):
    with pytest.warns(EslLinearWarning, match="response is constant"):
        fit = ridge("y ~ x + z", d.assign(y=0.1)).fit()
    assert_close(fit.params, [0.1, 0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": -1}, "lam must be a number of at least 0"),
        ({"lam": np.inf}, "lam must be a number"),
        ({"lam": "auto"}, "lam must be a number"),
        ({"lam": [1, np.nan]}, "Each lam"),
        ({"lam": []}, "lam is empty"),
        ({"edf": 2.5}, "above the rank of the predictors, 2"),
        ({"edf": 0}, "above 0"),
        ({"bound": -1}, "bound must be"),
        ({"lam": 1, "edf": 1}, "Give only one"),
        ({"cov_type": "HC3"}, "'sampling', 'posterior'"),
    ],
)
def test_bad_options(d, options, message):
    with pytest.raises(EslLinearError, match=message):
        ridge("y ~ x + z + I(x + z)", d).fit(**options)


def test_bad_models(d):
    with pytest.raises(EslLinearError, match="no predictor"):
        ridge("y ~ 1", d)
    with pytest.raises(EslLinearError, match="True or False"):
        ridge("y ~ x", d, standardize="no")
    with pytest.raises(TypeError):
        ridge("y ~ x", d).fit(alpha=1)


def test_a_fit_that_almost_interpolates_says_so():
    fit = ridge("y ~ .", correlated(12, 30)).fit(lam=1e-4)
    assert "almost interpolates" in words(fit.summary())
    assert fit.conf_int().isna().all(axis=None)


def test_wide_data_need_no_square_array():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(10, 1500))).add_prefix("x").assign(y=rng.normal(size=10))
    model = ridge("y ~ .", frame)
    tracemalloc.start()
    bse = model.fit(edf=3, cov_type="posterior").bse
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (bse > 0).all()
    assert peak < 8 * 1500**2 / 2
