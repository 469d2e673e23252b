"""Scripts written for statsmodels give the same figures with only the imports changed."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import esl_linear
from tests.support import assert_close

THEIRS = SimpleNamespace(
    ols=smf.ols, wls=smf.wls, OLS=sm.OLS, add_constant=sm.add_constant, anova=sm.stats.anova_lm
)


def fit_and_read(lib, df):
    fit = lib.ols("np.log(body_mass_g) ~ flipper_length_mm * species + C(sex)", data=df).fit()
    assert "flipper_length_mm" in fit.summary().as_text()
    yield from (fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int(alpha=0.1))
    yield from (fit.cov_params(), fit.resid, fit.fittedvalues, fit.model.exog)
    yield [fit.rsquared, fit.rsquared_adj, fit.fvalue, fit.f_pvalue, fit.llf, fit.aic, fit.bic]
    yield [fit.nobs, fit.df_model, fit.df_resid, fit.ssr, fit.ess, fit.scale, fit.mse_resid]
    test = fit.t_test("species[T.Gentoo] = species[T.Chinstrap]")
    yield from (test.effect, test.pvalue, test.conf_int(), test.summary_frame())
    test = fit.f_test("species[T.Gentoo] = 0, species[T.Chinstrap] = 0")
    yield [test.fvalue, test.pvalue, test.df_num, test.df_denom]
    df = df.dropna()
    weighted = lib.wls("body_mass_g ~ sex", data=df, weights=1 / df["bill_depth_mm"]).fit()
    yield from (weighted.params, weighted.bse, [weighted.rsquared, weighted.llf])
    arrays = lib.OLS(df["body_mass_g"], lib.add_constant(df[["bill_length_mm", "year"]])).fit()
    yield from (arrays.params, arrays.bse)


def anova_with_robust_errors(lib, df):
    df = df.dropna()
    small = lib.ols("bill_length_mm ~ species", data=df).fit()
    model = lib.ols("bill_length_mm ~ C(species, Sum) * C(sex, Sum)", data=df)
    columns = ["df", "sum_sq", "F", "PR(>F)"]
    yield from (lib.anova(model.fit(), typ=typ)[columns] for typ in (1, 2, 3))
    yield lib.anova(small, model.fit())[["df_resid", "ssr", "ss_diff", "F", "Pr(>F)"]]
    yield model.fit().compare_f_test(small)
    nest, day = np.arange(len(df)) // 9, np.arange(len(df)) % 23
    options = [
        *({"cov_type": kind} for kind in ("HC0", "HC1", "HC2", "HC3")),
        {"cov_type": "cluster", "cov_kwds": {"groups": nest}},
        {"cov_type": "cluster", "cov_kwds": {"groups": np.column_stack([nest, day])}},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}},
    ]
    for option in options:
        for use_t in (True, False):  # the default differs
            fit = model.fit(**option, use_t=use_t)
            yield from (fit.bse, fit.pvalues, fit.conf_int())
            test = fit.f_test(np.eye(6)[1:3])
            yield [test.fvalue, test.pvalue, test.df_denom]
    # statsmodels turns a robust F back into a sum of squares; here that is NaN.
    robust = model.fit(cov_type="HC3")
    yield from (lib.anova(robust, typ=typ)[["df", "F", "PR(>F)"]] for typ in (2, 3))


def influence_and_prediction(lib, df):
    fit = lib.ols("body_mass_g ~ flipper_length_mm + sex", data=df[::3]).fit()
    influence = fit.get_influence()
    yield from (influence.hat_matrix_diag, influence.resid_press, influence.dfbetas)
    yield from (influence.resid_studentized_internal, influence.resid_studentized_external)
    yield from (*influence.cooks_distance, *influence.dffits, influence.cov_ratio)
    yield from (influence.summary_frame(), fit.outlier_test())
    new = pd.DataFrame({"flipper_length_mm": [180, 215], "sex": ["male", "female"]})
    prediction = fit.get_prediction(new)
    yield from (fit.predict(new), prediction.summary_frame(alpha=0.1))
    yield from (prediction.predicted_mean, prediction.se_mean, prediction.conf_int(obs=True))


@pytest.mark.parametrize(
    "script", [fit_and_read, anova_with_robust_errors, influence_and_prediction]
)
def test_the_script_gives_the_same_figures(script, penguins):
    for ours, theirs in zip(script(esl_linear, penguins), script(THEIRS, penguins), strict=True):
        assert_close(ours, theirs)
        if isinstance(theirs, pd.Series | pd.DataFrame | np.ndarray):
            assert type(ours) is type(theirs)
        for mine, expected in zip(getattr(ours, "axes", ()), getattr(theirs, "axes", ())):
            assert mine.tolist() == expected.tolist()
