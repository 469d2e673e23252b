"""The checks and conventions of anova. Its values are compared with R's in models/."""

import itertools

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, EslLinearWarning, anova, ols
from tests.support import assert_close


def test_fits_in_any_order_are_listed_smallest_first(d):
    fits = [ols(f, d).fit() for f in ("y ~ x", "y ~ x + z", "y ~ x + z + g + C(cl)")]
    table = anova(*fits)
    assert list(table.index) == [0, 1, 2]
    assert_close(table.loc[1, "Pr(>F)"], 7.15771e-05, rtol=1e-6)
    for order in itertools.permutations(fits):
        pd.testing.assert_frame_equal(anova(*order), table)


def test_nesting_is_by_span_not_by_name(d):
    small, large = ols("y ~ I(x + z)", d).fit(), ols("y ~ x + z", d).fit()
    assert_close(anova(small, large).loc[1, "F"], large.f_test("x = z").fvalue)


def test_terms_enter_as_written(d):
    table = anova(ols("y ~ x + g", d).fit())
    assert list(table.index) == ["x", "g", "Residual"]
    assert_close(table["sum_sq"].iloc[:2], [151.193, 125.644], rtol=1e-5)


def test_weighted_sums_of_squares(d):
    table = anova(ols("y ~ x + z", d, weights="w").fit())
    assert_close(table["sum_sq"].iloc[:2], [306.863, 122.705], rtol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ 0 + g + x", "y ~ 0 + x + g", "y ~ 0 + g:h", "y ~ 0 + x"])
def test_without_an_intercept_the_squares_add_up_to_those_of_y(d, formula):
    assert_close(anova(ols(formula, d).fit())["sum_sq"].sum(), d["y"] @ d["y"], rtol=1e-13)


def test_the_order_of_the_rows_does_not_matter(d):
    large = ols("y ~ bs(x, df=4)", d, weights="w").fit()
    tables = [anova(ols("y ~ x", rows, weights="w").fit(), large) for rows in (d, d.iloc[::-1])]
    pd.testing.assert_frame_equal(*tables, rtol=1e-11)


def test_one_model_in_two_spellings_has_no_test(d):
    with pytest.warns(EslLinearWarning, match="same model"):
        table = anova(ols("y ~ g", d).fit(), ols("y ~ 0 + g", d).fit())
    assert table.loc[1, "df_diff"] == 0
    assert table["Pr(>F)"].isna().all()


def test_compare_f_test_takes_the_smaller_fit(d):
    with pytest.raises(EslLinearError, match="Swap"):
        ols("y ~ x", d).fit().compare_f_test(ols("y ~ x + z", d).fit())


def test_degrees_of_freedom_come_from_the_rank(d):
    with pytest.warns(EslLinearWarning):
        fit = ols("y ~ g * h + x", d[(d["g"] != "a") | (d["h"] != "v")]).fit()
    table = anova(fit)
    assert table.loc["g:h", "df"] == 1
    assert table["df"].sum() == fit.nobs - 1


MISMATCHES = {
    "not nested": (lambda d: ols("y ~ k", d), "nested"),
    "same name, other values": (lambda d: ols("y ~ x", d.assign(x=d["k"])), "nested"),
    "almost nested": (lambda d: ols("y ~ I(x + 1e-7 * k)", d), "nested"),
    "fewer rows": (lambda d: ols("y ~ x", d.iloc[1:]), "rows"),
    "other response": (lambda d: ols("np.log(y) ~ x", d), "response"),
    "same name, other response": (lambda d: ols("y ~ x", d.assign(y=d["y"] * 2)), "response"),
    "other weights": (lambda d: ols("y ~ x", d, weights="w"), "weights"),
}


@pytest.mark.parametrize(("model", "cause"), MISMATCHES.values(), ids=MISMATCHES)
def test_fits_that_cannot_be_compared(d, model, cause):
    small, large = model(d).fit(), ols("y ~ x + z", d).fit()
    with pytest.raises(EslLinearError, match=cause):
        anova(small, large)
    with pytest.raises(EslLinearError, match=cause):
        large.compare_f_test(small)


def test_equally_many_rows_are_not_the_same_rows(d):
    d.loc[0, "x"], d.loc[1, "z"] = np.nan, np.nan
    with pytest.raises(EslLinearError, match="rows"):
        anova(ols("y ~ x", d).fit(), ols("y ~ z + k", d).fit())


def test_a_misspelt_option_is_refused(d):
    with pytest.raises(TypeError):
        anova(ols("y ~ x", d).fit(), type=2)
