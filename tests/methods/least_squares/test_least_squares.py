"""Making and fitting a least-squares model: weights, arrays, rank and bad input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from esl_linear import OLS, EslLinearError, EslLinearWarning, add_constant, anova, ols, wls
from tests.support import assert_close


def test_weights_as_a_name_a_series_or_an_array(d):
    for weights in ("w", d["w"].iloc[::-1], d["w"].to_numpy(), list(d["w"])):
        assert round(wls("y ~ x", d, weights).fit().params["x"], 3) == 1.079


def test_rows_of_weight_zero_do_not_count(d):
    d.loc[:7, "w"] = 0
    fit = ols("y ~ x", d, weights="w").fit()
    assert (fit.nobs, fit.df_resid, round(fit.bse["x"], 5)) == (16, 14, 0.38964)


def test_the_dot_leaves_out_the_response_and_the_weights(d):
    fit = ols("np.log(y) ~ .", d[["y", "x", "z", "w"]], weights="w").fit()
    assert list(fit.params.index) == ["Intercept", "x", "z"]


def test_incomplete_rows_are_dropped_and_counted(d):
    d.loc[2, "x"], d.loc[5, "z"] = np.nan, np.nan
    fit = ols("y ~ x", d).fit()
    assert (fit.nobs, fit.n_dropped, round(fit.params["x"], 5)) == (23, 1, 1.27173)
    assert fit.resid.index.equals(d.index.drop(2))
    with pytest.raises(EslLinearError, match="x.*missing|missing.*x"):
        ols("y ~ x", d, missing="raise").fit()


def test_arrays_get_no_intercept_unless_it_is_added(d):
    y, x = d["y"].to_numpy(), d[["x", "z"]].to_numpy()
    for design in (x, add_constant(x)):
        assert_close(OLS(y, design).fit().params, np.linalg.lstsq(design, y, rcond=None)[0])
    assert_close(OLS(y, add_constant(x)).fit().rsquared, ols("y ~ x + z", d).fit().rsquared)


def test_an_array_fit_matches_new_columns_by_name(d):
    x = add_constant(d[["x", "z"]])
    fit = OLS(d["y"], x).fit()
    assert list(fit.params.index) == ["const", "x", "z"]
    assert_close(fit.predict(x[["z", "const", "x"]]), fit.fittedvalues)


def test_arrays_are_never_matched_to_an_index_that_they_lack(d):
    s, expected = d.sample(frac=1, random_state=0), ols("y ~ x", d, weights="w").fit().params
    for y in (s["y"], s["y"].to_numpy()):
        for x in (s[["x"]].to_numpy(), {"x": s["x"].to_numpy()}, pl.from_pandas(s[["x"]])):
            assert_close(OLS(y, add_constant(x), weights=s["w"]).fit().params, expected)
    for x in (d[["x"]], {"x": d["x"]}):
        assert_close(OLS(s["y"], add_constant(x), weights=s["w"]).fit().params, expected)


def test_y_and_x_must_have_the_same_rows(d):
    for x in (d[["x"]].to_numpy()[2:], d[["x"]].iloc[2:].reset_index(drop=True)):
        with pytest.raises(EslLinearError, match="22 rows.*24"):
            OLS(d["y"], x)
    with pytest.raises(EslLinearError, match="indexes differ.*to_numpy"):
        OLS(d["y"].set_axis(d.index + 1), d[["x"]])
    with pytest.raises(EslLinearError, match=r"OLS\(y, X"):
        OLS(d[["x", "z"]], d["y"])


def test_a_labelled_row_is_not_matched_by_position(d):
    fit = OLS(d["y"], d[["x", "z"]]).fit()
    assert_close(fit.predict(pd.Series({"z": 1, "x": 2})), fit.predict([2, 1]))
    with pytest.raises(EslLinearError, match="needs 'x'"):
        fit.predict(pd.Series({"z": 1, "xx": 2}))


def test_add_constant(d):
    assert add_constant([True, False], prepend=False).tolist() == [[1.0, 1.0], [0.0, 1.0]]
    assert list(add_constant(pl.from_pandas(d[["x", "z"]]))) == ["const", "x", "z"]
    assert list(add_constant(d[["x"]].assign(c=2))) == ["x", "c"]
    assert list(add_constant(d[["x"]].assign(c=2), has_constant="add")) == ["const", "x", "c"]
    assert list(add_constant(d[["x"]].assign(c=0))) == ["const", "x", "c"]
    with pytest.raises(EslLinearError, match="already has a constant"):
        add_constant(d[["x"]].assign(c=2), has_constant="raise")
    with pytest.raises(EslLinearError, match="named 'const'"):
        add_constant(d[["x"]].assign(const=d["z"]))


def test_a_missing_weight_drops_its_row(d):
    fit = ols("y ~ x", d, weights=d["w"].mask(d.index == 1)).fit()
    assert_close(fit.bse, ols("y ~ x", d.drop(1), weights="w").fit().bse, rtol=1e-13)


def test_dummies_that_span_the_constant_give_the_centred_statistics(d):
    cells, usual = ols("y ~ 0 + g + x", d).fit(), ols("y ~ g + x", d).fit()
    for name in ("rsquared", "rsquared_adj", "fvalue", "f_pvalue", "df_model", "ess"):
        assert_close(getattr(cells, name), getattr(usual, name), rtol=1e-12)


def test_an_aliased_column_is_nan_and_named(d):
    with pytest.warns(EslLinearWarning, match="x2.*x") as caught:
        fit = ols("y ~ x + x2 + z", d.assign(x2=2 * d["x"])).fit()
    assert [warning.filename for warning in caught] == [__file__]
    assert list(fit.aliased) == ["x2"]
    assert_close(fit.params, [12.8676, 1.40533, np.nan, -0.727259], rtol=1e-5)
    assert np.isnan([fit.bse["x2"], fit.pvalues["x2"]]).all()
    assert (fit.rank, fit.df_resid) == (3, 21)


def test_only_estimable_contrasts_and_predictions_are_given(d):
    with pytest.warns(EslLinearWarning):
        fit = ols("y ~ x + x2 + z", d.assign(x2=2 * d["x"])).fit()
    assert_close(np.ravel(fit.t_test("x + 2 * x2 = 0").effect), [1.40533], rtol=1e-5)
    with pytest.raises(EslLinearError, match="estima"):
        fit.t_test("x = 0")
    with pytest.warns(EslLinearWarning, match="estima"):
        predicted = fit.predict(pd.DataFrame({"x": [1, 1], "x2": [2, 3], "z": 0}))
    assert_close(predicted, [12.8676 + 1.40533, np.nan], rtol=1e-5)


BAD_FITS = {
    "unknown column": ("y ~ x + zz", lambda d: d, "no column 'zz'.*Did you mean 'z'"),
    "inf": ("y ~ x", lambda d: d.assign(x=d["x"].mask(d.index == 3, np.inf)), "x.*inf.*row 3"),
    "no rows": ("y ~ x", lambda d: d.iloc[:0], "no rows. Check"),
    "no complete rows": ("y ~ x", lambda d: d.assign(x=np.nan), "missing in x. Leave it out"),
    "text response": ("g ~ x", lambda d: d, "response"),
    "no response": ("x + z", lambda d: d, "~"),
}


@pytest.mark.parametrize(("formula", "change", "message"), BAD_FITS.values(), ids=BAD_FITS)
def test_bad_input_gets_the_cause_and_the_remedy(d, formula, change, message):
    with pytest.raises(EslLinearError, match=message):
        ols(formula, change(d)).fit()


def test_bad_options(d):
    with pytest.raises(EslLinearError, match="not negative"):
        ols("y ~ x", d, weights="z").fit()
    with pytest.raises(EslLinearError, match="'drop', 'raise'"):
        ols("y ~ x", d, missing="omit")
    with pytest.raises(TypeError):
        ols("y ~ x", d, weight="w")
    with pytest.raises(TypeError):
        ols("y ~ x", d).fit(covtype="HC3")


def test_the_users_frame_is_never_changed(d):
    d.loc[2, "x"], d.loc[4, "w"] = np.nan, 0
    d["h"] = pd.Categorical(d["h"], categories=["v", "unused", "u"])
    before = d.copy(deep=True)
    fit = ols("y ~ center(x) * g + h + standardize(z) + I(k ** 2)", d, weights="w").fit()
    str(fit.summary()), anova(fit), fit.resid_cov(), fit.evaluate(d)
    fit.get_prediction(d.iloc[5:], weights="w").summary_frame()
    pd.testing.assert_frame_equal(d, before, check_exact=True)


def test_editing_the_frame_after_the_fit_changes_no_result(d):
    expected = ols("y ~ x + g", d.copy(deep=True), weights="w").fit()
    fit = ols("y ~ x + g", d, weights="w").fit()
    d.loc[0, ["y", "x", "w", "g"]] = [0.0, 100.0, 9.0, "c"]
    for name in ("params", "resid", "leverage"):
        assert_close(getattr(fit, name), getattr(expected, name), rtol=0)
