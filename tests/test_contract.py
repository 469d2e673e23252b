"""Every type of result keeps one contract, and nothing is public by accident."""

import copy
import inspect
import pickle
import pydoc
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

import esl_linear as esl
from esl_linear import EslLinearError
from tests.support import assert_close, save_whole

FORMULA = "y ~ x + z + g"
TUNED = {
    "ridge": (esl.ridge, {"edf": 3}),
    "best_subset": (esl.best_subset, {"size": 3}),
    "stepwise": (esl.stepwise, {"size": 3}),
    "lasso": (esl.lasso, {"fraction": 0.7}),
    "elastic_net": (esl.elastic_net, {"fraction": 0.7}),
    "kept": (partial(esl.elastic_net, keep="g"), {"fraction": 0.7}),
    "pcr": (esl.pcr, {"n_components": 3}),
    "pls": (esl.pls, {"n_components": 2}),
}


def absorbed(formula, data, **options):
    return esl.ols(formula.replace("+ g", "| g"), data, **options)


METHODS = {
    "ols": (esl.ols, {}),
    "robust": (esl.ols, {"cov_type": "HC3"}),
    "cr2": (esl.ols, {"cov_type": "CR2", "cluster": "cl"}),
    "counted": (partial(esl.ols, freq_weights="count"), {}),
    "absorbed": (absorbed, {}),
    **TUNED,
}

every_method = pytest.mark.parametrize(("method", "options"), METHODS.values(), ids=METHODS)
every_tuned = pytest.mark.parametrize(("method", "options"), TUNED.values(), ids=TUNED)


@pytest.fixture
def gappy(d):
    d.loc[2, "x"] = np.nan
    d["count"] = 1 + np.arange(len(d)) % 2
    return d.set_axis([f"r{i}" for i in range(len(d))])


@pytest.fixture(params=METHODS)
def kind(request):
    return request.param


@pytest.fixture
def fit(kind, gappy):
    method, options = METHODS[kind]
    return method(FORMULA, gappy, weights="w").fit(**options)


def test_the_figures_agree_with_each_other(fit, kind, gappy):
    used = gappy.dropna()
    counts = used["count"] if kind == "counted" else np.ones(23)
    weights = used["w"] * counts
    effects = used["g"].map(fit.fixed_effects()["g"]).astype(float) if kind == "absorbed" else 0
    assert (fit.nobs, fit.n_dropped) == (counts.sum(), 1)
    assert list(fit.params.index) == fit.model.exog_names
    assert fit.resid.index.equals(used.index) and fit.fittedvalues.index.equals(used.index)
    assert_close(fit.model.exog @ fit.params + effects, fit.fittedvalues)
    assert_close(fit.fittedvalues + fit.resid, fit.model.endog)
    assert_close(fit.rss, weights @ fit.resid**2)
    centred = used["y"] - np.average(used["y"], weights=weights)
    assert_close(fit.rsquared, 1 - fit.rss / (weights @ centred**2))
    assert_close(fit.evaluate(used).mse, fit.rss / weights.sum())


def test_predictions_keep_the_rows_and_their_labels(fit, kind, gappy):
    predicted = fit.predict(gappy[::-1])
    assert_close(predicted, fit.fittedvalues.reindex(gappy.index[::-1]))
    assert predicted.index.equals(gappy.index[::-1])
    with pytest.raises(EslLinearError, match="needs 'x'"):
        fit.predict(gappy.drop(columns="x"))
    if kind == "absorbed":
        with pytest.warns(esl.EslLinearWarning, match="not occur in the fitted rows"):
            assert fit.predict(gappy.assign(g="new")).isna().all()
    else:
        with pytest.raises(EslLinearError, match="has not seen"):
            fit.predict(gappy.assign(g="new"))


def test_results_cannot_be_changed(fit):
    before = str(fit.summary())
    with pytest.raises(AttributeError):
        fit.params = None
    for series in (fit.params, fit.resid, fit.fittedvalues):
        series.iloc[:] = 0
    assert str(fit.summary()) == before and fit.resid.any()


def test_the_summary_has_every_coefficient_in_every_format(fit):
    summary = fit.summary()
    assert max(map(len, str(summary).splitlines())) <= 80
    for form in ("text", "markdown", "html", "latex", "csv"):
        assert fit.params.index[0] in getattr(summary, f"as_{form}")()
    assert all(name in str(summary) for name in fit.params.index)
    assert all(name in str(esl.summary_col([fit])) for name in fit.params.index)
    with pytest.raises(EslLinearError, match="alpha=0.05"):
        fit.summary(alpha=95)


def test_copies_are_the_same_fit(fit, gappy, tmp_path):
    save_whole(fit, tmp_path / "fit")
    for other in (copy.deepcopy(fit), pickle.loads(pickle.dumps(fit)), esl.load(tmp_path / "fit")):
        assert type(other) is type(fit)
        assert str(other.summary()) == str(fit.summary())
        assert_close(other.predict(gappy), fit.predict(gappy), rtol=1e-13)


@every_method
def test_chunks_give_the_fit_in_memory(method, options, gappy):
    chunked = method(FORMULA, lambda: (gappy[i : i + 5] for i in range(0, 24, 5))).fit(**options)
    assert_close(chunked.params, method(FORMULA, gappy).fit(**options).params, rtol=1e-10)


@every_method
def test_mistakes_get_the_same_error_from_every_method(method, options, gappy):
    with pytest.raises(EslLinearError, match="no column 'xx'"):
        method("y ~ xx", gappy)
    with pytest.raises(EslLinearError, match="missing values in x"):
        method(FORMULA, gappy, missing="raise")
    with pytest.raises(EslLinearError, match="not negative"):
        method(FORMULA, gappy, weights=-gappy["w"])
    with pytest.raises(TypeError):
        method(FORMULA, gappy, weight="w")
    with pytest.raises(TypeError):
        method(FORMULA, gappy).fit(**options, covtype="HC3")


@every_tuned
def test_every_path_has_the_same_columns_and_holds_the_choice(method, options, d):
    fit = method(FORMULA, d).fit(select="cv", folds=4, seed=1)
    table, coefs = fit.path.table, fit.path.coefs
    assert {"edf", "rss", "rsquared", "aic", "bic", "cp", "gcv", "cv_mse", "cv_se"} <= set(table)
    assert table["rss"].iloc[0] > table["rss"].iloc[-1]
    chosen = coefs.loc[table["cv_mse"].idxmin()]
    assert_close(fit.params.reindex(chosen.index, fill_value=0), chosen)
    assert_close(coefs.iloc[-1], esl.ols(FORMULA, d).fit().params)
    pd.testing.assert_frame_equal(method(FORMULA, d).path(folds=4, seed=1).table, table)
    assert "4-fold" in " ".join(str(fit.summary()).split())


@every_tuned
def test_an_option_that_would_be_ignored_is_an_error(method, options, d):
    model = method(FORMULA, d)
    for mistake in (
        {**options, "select": "cv"},
        {"select": "cv", "validation": d},
        {"select": "validation", "validation": d, "folds": 3},
    ):
        with pytest.raises(EslLinearError, match="no effect"):
            model.fit(**mistake)


def names(text):
    return set(text.split())


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


# These lists are a promise to users: a name may be added, but never removed or renamed.
PACKAGE = names("""Bootstrap IV IVResults AndersonRubinTest iv
    EventStudy EventStudyResults event_study Raw ManyResults OLSMany ols_many
    BootstrapTest OLS ComponentResults EslLinearError EslLinearWarning LassoResults
    RegressionResults RidgeResults SubsetResults Summary add_constant anova best_subset
    cross_validate datasets lasso load ols pcr pls ridge split stepwise summary_col wls
    ElasticNet ElasticNetResults elastic_net
    ChiSquareTest ComponentModel FTest Influence Lasso Model OLSResults Path Prediction
    PredictionError Results Ridge SubsetModel WLS SummaryTable TTest AnovaTable Estimates""")
MODEL = names("formula exog exog_names endog endog_names fit")
RESULTS = names("""model params nobs n_dropped rss ssr rsquared fittedvalues resid predict evaluate
    summary save plot_coefficients plot_effect marginal_means marginal_effects delta_method
    design_matrix bootstrap""")
REGRESSION = RESULTS | names("""sigma2 scale mse_resid mse_model ess rank df_model df_resid aliased
    cov_type use_t rsquared_adj fvalue f_pvalue llf aic aicc
    bic cov_params bse zscores tvalues pvalues
    conf_int coef_table t_test f_test compare_f_test get_prediction leverage hat_matrix resid_cov
    get_influence vif outlier_test breusch_pagan reset plot_diagnostics
    wild_bootstrap plot_partial""")
STATSMODELS = names("""get_robustcov_results HC0_se HC1_se HC2_se HC3_se wald_test compare_lr_test
    condition_number mse_total centered_tss uncentered_tss wresid resid_pearson k_constant
    normalized_cov_params""")
OLS_MODEL = names("fit_constrained from_formula weights df_model df_resid k_constant")
LEAST_SQUARES = (
    REGRESSION
    | STATSMODELS
    | names("rsquared_within fixed_effects breusch_godfrey loocv inverse_predict")
    | names("sphericity variance_components")
)
SHRUNKEN = RESULTS | names("path cv_mse cv_se edf params_standardized")
MEMBERS = {
    "OLSResults": LEAST_SQUARES,
    "RidgeResults": REGRESSION | SHRUNKEN | names("lam bound gcv loocv shrinkage"),
    "SubsetResults": LEAST_SQUARES | names("path cv_mse cv_se terms size refit"),
    "LassoResults": SHRUNKEN | names("lam fraction terms refit"),
    "ComponentResults": SHRUNKEN | names("n_components loadings explained_variance"),
}
MEMBERS["ElasticNetResults"] = MEMBERS["LassoResults"] | {"l1_ratio"}


def test_the_package_has_just_the_promised_names():
    assert set(esl.__all__) == PACKAGE
    assert {
        name for name in public(esl) - PACKAGE if not inspect.ismodule(vars(esl)[name])
    } == set()


def test_results_have_just_the_promised_members(fit):
    assert public(fit) == MEMBERS[type(fit).__name__]
    assert public(fit.model) - MODEL in (OLS_MODEL, {"path"})
    for name in public(fit) - {"model", "path"}:
        assert inspect.getdoc(getattr(type(fit), name)), name
    if hasattr(fit, "path"):
        assert public(fit.path) == names("table coefs chosen plot summary")


def test_an_anova_table_adds_one_member_to_a_data_frame(d):
    assert type(esl.anova(esl.ols(FORMULA, d).fit())) is esl.AnovaTable
    assert public(esl.AnovaTable) - public(pd.DataFrame) == {"summary"}


def test_estimates_have_just_the_promised_members():
    assert public(esl.Estimates) == names(
        "summary_frame summary cov compare plot contrast letters f_test"
    )


def test_a_bootstrap_has_just_the_promised_members(d):
    fit = esl.ols("y ~ x", d).fit(cov_type="cluster", cov_kwds={"groups": "cl"})
    assert type(test := fit.wild_bootstrap("x", reps=9)) is esl.BootstrapTest
    assert public(test) == names("effect sd statistic pvalue reps conf_int summary")


ANSWERS = {
    "bootstrap": lambda fit: fit.wild_bootstrap("x", reps=99),
    "resampled": lambda fit: fit.bootstrap(20),
    "means": lambda fit: fit.marginal_means("g"),
    "comparisons": lambda fit: fit.marginal_means("g").compare(),
    "effects": lambda fit: fit.marginal_effects("x"),
}


@pytest.mark.parametrize("ask", ANSWERS.values(), ids=ANSWERS)
def test_answers_are_read_only_and_print_and_copy_like_fits(ask, d):
    answer = ask(esl.ols(FORMULA, d).fit(cov_type="CR2", cluster="cl"))
    summary = answer.summary()
    with pytest.raises(AttributeError):
        answer.pvalue = 0
    with pytest.raises(EslLinearError, match="alpha=0.05"):
        answer.summary(alpha=95)
    assert max(map(len, str(summary).splitlines())) <= 80
    for form in ("text", "markdown", "html", "latex", "csv"):
        assert "std err" in getattr(summary, f"as_{form}")()
    for other in (copy.deepcopy(answer), pickle.loads(pickle.dumps(answer))):
        assert str(other.summary()) == str(summary)
    assert_named_and_documented(answer)


def assert_named_and_documented(thing):
    assert getattr(esl, type(thing).__name__) is type(thing)
    text = pydoc.render_doc(type(thing), renderer=pydoc.plaintext)
    assert not re.findall(r"(?<![\w.])_[a-z]\w*", text)


def returned(fit, d):
    """Everything of ours that a fit's public calls give."""
    found = [fit, fit.model, fit.summary(), fit.evaluate(d), getattr(fit, "path", fit)]
    found.append(fit.marginal_effects("x"))
    if "Intercept" in fit.params:  # or else g is absorbed, and cannot be varied
        found.append(fit.marginal_means("g"))
    if isinstance(fit, esl.RegressionResults):
        found.append(fit.get_prediction(d))
    if isinstance(fit, esl.OLSResults):
        last = np.eye(len(fit.params))[-1]
        found += [fit.t_test(last), fit.f_test(last), fit.breusch_pagan(), fit.get_influence()]
    return found


def test_every_returned_type_can_be_named_and_its_help_shows_nothing_private(fit, gappy):
    for thing in returned(fit, gappy.dropna()):
        assert_named_and_documented(thing)


@pytest.mark.parametrize("name", ["reset", "vif", "get_influence", "outlier_test", "breusch_pagan"])
def test_ridge_has_what_needs_least_squares_only_at_no_penalty(name, d):
    model = esl.ridge(FORMULA, d)
    assert repr(getattr(model.fit(lam=0), name)()) == repr(
        getattr(esl.ols(FORMULA, d).fit(), name)()
    )
    with pytest.raises(EslLinearError, match="is valid for least squares only"):
        getattr(model.fit(lam=1), name)()
