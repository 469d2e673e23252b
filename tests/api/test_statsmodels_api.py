"""Tutorials run line for line on statsmodels and on esl_linear.api, and what is refused."""

import pickle
import pydoc
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as their_sm
import statsmodels.formula.api as their_smf
from statsmodels.stats import diagnostic, outliers_influence, stattools

import esl_linear as esl
import esl_linear.api as our_sm
import esl_linear.api.formula as our_smf
from esl_linear import EslLinearError
from tests.support import assert_close

FIGURES = """params bse tvalues pvalues fittedvalues resid wresid resid_pearson HC0_se HC1_se HC2_se
    HC3_se normalized_cov_params rsquared rsquared_adj fvalue f_pvalue llf aic bic ssr ess scale
    mse_total mse_model centered_tss uncentered_tss condition_number k_constant nobs df_model
    df_resid"""
SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


def everything(res):
    assert res.summary().as_text()
    yield from (getattr(res, name) for name in FIGURES.split())
    yield from (res.conf_int(), res.conf_int(0.1), res.cov_params(), res.predict())
    yield [res.model.df_model, res.model.df_resid, res.model.k_constant]
    yield res.model.weights * np.ones(int(res.nobs))


def curve():
    rng, x = np.random.default_rng(0), np.linspace(0, 20, 50)
    X = np.column_stack([x, np.sin(x), (x - 5) ** 2])
    return 5 + X @ [0.5, 0.5, -0.02] + rng.normal(size=50) * (1 + x / 10), X


@script
def ols_on_arrays(sm, smf, df):
    y, X = curve()
    res = sm.OLS(y, sm.add_constant(X)).fit()
    yield from everything(res)
    yield [res.params[1], res.bse[-1], res.conf_int()[1, 0], res.cov_params()[1, 2]]
    yield res.outlier_test()


@script
def ols_on_frames(sm, smf, df):
    X = sm.add_constant(df[["bill_length_mm", "bill_depth_mm"]], False)
    res = sm.OLS(df["body_mass_g"], X, hasconst=True).fit("qr")
    yield from everything(res)
    yield from (res.predict(X[5:9]), res.predict(X.to_numpy()[5:9]), res.predict([40, 18, 1]))


@script
def numbered_columns(sm, smf, df):
    y, X = curve()
    X = sm.add_constant(pd.DataFrame(X))
    yield from everything(res := sm.OLS(y, X).fit())
    yield from ([res.params[1]], res.predict(X[:4]))


@script
def without_a_constant(sm, smf, df):
    y, X = curve()
    yield from everything(sm.OLS(y, X, "none", False).fit(method="pinv"))
    yield from everything(sm.WLS(list(y), X[:, 0], 1 + X[:, 0]).fit())


@script
def dummies_and_contrasts(sm, smf, df):
    X = np.column_stack([pd.get_dummies(df["species"], dtype=float), df["bill_depth_mm"]])
    yield from everything(res := sm.OLS(df["body_mass_g"], X).fit())
    test = res.f_test([[1, -1, 0, 0], [0, 1, -1, 0]])
    yield [test.fvalue, test.pvalue, res.t_test([1, -1, 0, 0]).pvalue]


@script
def weighted_arrays(sm, smf, df):
    y, X = curve()
    w, X = 1 / (1 + X[:, 0]), sm.add_constant(X)
    for model in (sm.WLS(y, X, w), sm.WLS(y, X, weights=pd.Series(w)), sm.WLS(y, X)):
        yield from everything(model.fit())
    res = sm.WLS(y, X, w).fit()
    yield res.get_prediction().summary_frame()
    yield res.get_prediction(X[:3], weights=w[:3]).summary_frame()


@script
def feasible_weights(sm, smf, df):
    first = smf.ols("body_mass_g ~ flipper_length_mm", df).fit()
    spread = sm.OLS(np.log(first.resid**2), first.model.exog).fit()
    weights = np.exp(-spread.fittedvalues)
    yield from everything(smf.wls("body_mass_g ~ flipper_length_mm", df, weights=weights).fit())
    yield from everything(smf.wls("body_mass_g ~ sex", data=df).fit())


@script
def prediction_from_arrays(sm, smf, df):
    y, X = curve()
    res, new = sm.OLS(y, sm.add_constant(X)).fit(), sm.add_constant(X[::7] + 1)
    yield from (res.predict(new), res.predict(new[0]), res.predict(exog=new.tolist()))
    yield from (res.get_prediction(new).summary_frame(0.1), res.get_prediction().conf_int())


@script
def formulas_and_the_callers_names(sm, smf, df):
    def halved(x):
        return x / 2

    cut, noise = 200, np.sin(np.arange(len(df)))  # noqa: F841
    formula = "body_mass_g ~ halved(bill_depth_mm) + I(flipper_length_mm > cut) + noise"
    yield from everything(smf.ols(formula=formula, data=df).fit())
    res = sm.OLS.from_formula("body_mass_g ~ bill_depth_mm * sex - 1", df).fit()
    yield from (res.params, res.predict(df[3:9]))
    yield res.predict({"bill_depth_mm": [15, 16], "sex": ["male", "female"]})


@script
def subsets_and_gaps(sm, smf, df):
    formula, male = "body_mass_g ~ bill_depth_mm", df["sex"] == "male"
    yield from everything(smf.ols(formula, df, male).fit())
    yield sm.formula.ols(formula, df, subset=df.index[:50]).fit().params
    yield sm.WLS.from_formula(formula, df, male, weights=df["bill_length_mm"][male]).fit().bse
    y, X = curve()
    y[3] = np.nan
    yield from everything(sm.OLS(y, sm.add_constant(X), missing="drop").fit())


@script
def contrast_codings(sm, smf, df):
    for coding in ("Treatment(1)", "Sum", "Diff", "Helmert", "Poly"):
        res = smf.ols(f"body_mass_g ~ C(species, {coding})", df).fit()
        yield from (res.params, res.bse)


@script
def anova_by_term(sm, smf, df):
    yield sm.stats.anova_lm(smf.ols("body_mass_g ~ species * sex", df).fit())
    formula = "body_mass_g ~ bill_depth_mm * C(sex, Sum) + C(species, Sum) * C(sex, Sum)"
    res = smf.ols(formula, df).fit()
    for typ in (2, "III"):
        yield sm.stats.anova_lm(res, typ=typ, test="F")
        yield sm.stats.anova_lm(res, typ=typ, robust="hc3")
        yield sm.stats.anova_lm(smf.ols(formula, df).fit(cov_type="HC1"), typ=typ)


@script
def nested_models(sm, smf, df):
    small, large = (smf.ols(f"body_mass_g ~ sex{more}", df).fit() for more in ("", " + year"))
    yield from (sm.stats.anova_lm(small, large), sm.stats.anova_lm(small, large, scale=1e5))
    yield from (list(large.compare_f_test(small)), list(large.compare_lr_test(small)))
    y, X = curve()
    small, large = (sm.WLS(y, sm.add_constant(X[:, :k]), 1 + X[:, 0]).fit() for k in (1, 3))
    yield from (sm.stats.anova_lm(small, large), list(large.compare_lr_test(small)))


@script
def robust_errors(sm, smf, df):
    model = smf.ols("body_mass_g ~ bill_depth_mm + sex", df)
    res, groups = model.fit(), np.arange(len(df)) // 9
    for robust in (
        res.get_robustcov_results(),
        res.get_robustcov_results("HC3", False),
        res.get_robustcov_results(cov_type="HAC", maxlags=2, use_correction=True),
        res.get_robustcov_results("cluster", groups=groups),
        model.fit("pinv", "HC2", None, False),
    ):
        yield from (robust.params, robust.bse, robust.pvalues, robust.conf_int(), robust.HC0_se)
        for use_f in (None, True, False):
            test = robust.wald_test(np.eye(3)[1:], use_f=use_f, scalar=True)
            yield [test.statistic, test.pvalue]


@script
def diagnostics(sm, smf, df):
    y, X = curve()
    for res in (
        smf.ols("body_mass_g ~ bill_depth_mm + bill_length_mm", df).fit(),
        sm.OLS(y, sm.add_constant(X)).fit(),
    ):
        yield list(diagnostic.acorr_breusch_godfrey(res, nlags=2))
        yield list(diagnostic.het_white(res.resid, res.model.exog))
        yield list(diagnostic.het_breuschpagan(res.resid, res.model.exog))
        yield [stattools.durbin_watson(res.resid), *stattools.jarque_bera(res.resid)]
        yield outliers_influence.variance_inflation_factor(res.model.exog, 1)
        influence = res.get_influence()
        yield from (influence.resid_studentized, influence.summary_frame())


@pytest.mark.filterwarnings("ignore:acorr_breusch_godfrey currently")
@pytest.mark.parametrize("script", SCRIPTS)
def test_the_tutorial_gives_the_same_figures_in_the_same_types(script, penguins):
    df = penguins.dropna()
    pairs = zip(script(our_sm, our_smf, df), script(their_sm, their_smf, df), strict=True)
    for ours, theirs in pairs:
        if isinstance(theirs, pd.Series | pd.DataFrame | np.ndarray):
            assert type(ours) is type(theirs) and ours.shape == theirs.shape
        for mine, expected in zip(getattr(ours, "axes", ()), getattr(theirs, "axes", ())):
            assert mine.tolist() == expected.tolist()
        assert_close(ours, theirs)


def test_our_own_classes_have_the_names_and_keep_their_labels(d):
    X = esl.add_constant(d[["x", "z"]], False)
    ours, theirs = (lib.WLS(d["y"], X, d["w"], missing="none").fit() for lib in (esl, their_sm))
    for mine, expected in zip(everything(ours), everything(theirs), strict=True):
        assert_close(mine, expected)
    assert ours.get_robustcov_results().bse.equals(ours.HC1_se)


def test_another_covariance_leaves_the_first_fit_and_keeps_the_selection(d):
    fit = esl.best_subset("y ~ x + z + g", d).fit(size=2)
    before, robust = fit.bse, fit.get_robustcov_results("cluster", groups=d["cl"])
    assert fit.bse.equals(before) and not robust.bse.equals(before)
    assert robust.terms == fit.terms
    assert_close(robust.get_robustcov_results("nonrobust").bse, before)


def test_chunks_and_saved_fits_have_what_needs_no_rows(d, tmp_path):
    fit = esl.ols("y ~ x + g", d, weights="w").fit()
    chunked = esl.ols("y ~ x + g", lambda: (d[:9], d[9:]), weights="w").fit()
    fit.save(tmp_path / "fit")
    loaded = esl.load(tmp_path / "fit")
    assert_close(chunked.HC3_se, fit.HC3_se)
    for other in (chunked, loaded):
        assert other.model.df_resid == fit.df_resid
        for name in ("condition_number", "mse_total", "normalized_cov_params"):
            assert_close(getattr(other, name), getattr(fit, name))
    with pytest.raises(EslLinearError, match="HC3"):
        _ = loaded.HC3_se


def test_array_results_work_with_the_rest_of_the_library():
    y, X = curve()
    plain, labelled = (lib.OLS(y, esl.add_constant(X)).fit() for lib in (our_sm, esl))
    assert str(plain.summary()) == str(labelled.summary())
    assert str(esl.summary_col([plain])) == str(esl.summary_col([labelled]))
    assert plain.coef_table().equals(labelled.coef_table())
    assert_close(pickle.loads(pickle.dumps(plain)).params, labelled.params)
    for thing in (type(plain), our_sm.OLS, our_sm.WLS, esl.WLS):
        text = pydoc.render_doc(thing, renderer=pydoc.plaintext)
        assert not re.findall(r"(?<![\w.])_[a-z]\w*", text)


def test_a_name_that_we_answer_otherwise_names_ours(d):
    fit = esl.ols("y ~ x", d).fit()
    for owner, name, ours in [
        (fit, "summary2", "coef_table"),
        (fit, "t_test_pairwise", "marginal_means"),
        (fit, "wald_test_terms", "anova"),
        (fit.model, "fit_regularized", "lasso"),
        (fit.model, "data", "exog"),
        (fit, "parms", "has no 'parms'. Did you mean 'params'"),
    ]:
        with pytest.raises(AttributeError, match=ours):
            getattr(owner, name)


def test_what_would_differ_silently_is_refused(d):
    small, fit = (our_smf.ols(formula, d).fit() for formula in ("y ~ x", "y ~ x + z"))
    y, X, anova_lm = d["y"], d[["x", "z"]], our_sm.stats.anova_lm
    gappy = d.assign(y=y.mask(d.index == d.index[2]))
    for message, line in [
        ("missing values", lambda: our_sm.OLS(gappy["y"], X)),
        ("missing values", lambda: esl.ols("y ~ x", gappy, missing="none")),
        ("no combination", lambda: esl.OLS(y, X, hasconst=True)),
        ("span a constant", lambda: our_smf.ols("y ~ x", d, hasconst=False)),
        ("method='HC3'", lambda: fit.model.fit("HC3")),
        ("alpha", lambda: fit.summary("y")),
        ("one number", lambda: fit.wald_test("x = 0", scalar=False)),
        ("compare_f_test", lambda: fit.get_robustcov_results().compare_lr_test(small)),
        ("Swap", lambda: small.compare_lr_test(fit)),
        ("test='Chisq'", lambda: anova_lm(fit, test="Chisq")),
        ("typ=2", lambda: anova_lm(fit, robust="hc3")),
        ("no effect", lambda: anova_lm(fit, scale=1)),
        ("no effect", lambda: anova_lm(small, fit, robust="hc3")),
    ]:
        with pytest.raises(EslLinearError, match=message):
            line()
