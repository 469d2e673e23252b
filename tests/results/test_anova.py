"""The checks and conventions of anova. Its values are compared with R's in models/."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, EslLinearWarning, anova, datasets, ols
from esl_linear._results.anova import by_term
from tests.support import assert_close, reference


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


@pytest.mark.parametrize("typ", [1, 2, 3])
def test_effect_sizes_are_those_of_r(typ):
    r = reference("effect_sizes")
    fit = ols(r["formula"], datasets.load("penguins"), weights="bill_depth_mm").fit()
    table, expected = by_term(fit._fit, typ, True, centred=False), r["types"][typ - 1]
    assert_close(table["eta_sq_partial"], [*expected["eta"], np.nan])
    assert_close(table["omega_sq_partial"], [*expected["omega"], np.nan])
    assert anova(fit, typ=typ, effect_size=True).iloc[:, :-2].equals(anova(fit, typ=typ))


def test_effect_sizes_are_refused_where_they_mean_nothing(d):
    model = ols("y ~ x + z", d)
    with pytest.raises(EslLinearError, match="terms of one fit"):
        anova(ols("y ~ x", d).fit(), model.fit(), effect_size=True)
    with pytest.raises(EslLinearError, match="cov_type='nonrobust'"):
        anova(model.fit(cov_type="HC3"), typ=2, effect_size=True)
    with pytest.raises(EslLinearError, match="effect_size"):
        anova(model.fit(), effect_size="no")


def test_a_robust_table_ends_with_the_degrees_of_freedom_of_its_tests(d):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "cl"}}
    small, large = (ols(f, d).fit(**options) for f in ("y ~ x", "y ~ x + z"))
    df = d["cl"].nunique() - 1
    by_term, between = anova(large, typ=2), anova(small, large)
    assert_close(by_term["df_denom"], [df, df, np.nan])
    assert_close(between["df_denom"], [np.nan, df])
    for table in (by_term, between):
        assert table.columns[-1] == "df_denom"
        assert "Wald" in str(table) and "cluster-robust" in str(table)
    assert "sum_sq" not in str(by_term)


def test_the_table_prints_rounded_under_its_heading(d):
    table = anova(ols("y ~ x + g", d).fit())
    lines = str(table).splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in lines if line}
    assert lines[0] == "Sequential (type 1) F-tests: y ~ x + g"
    assert rows["x"][:2] == ["1", "151.19"]
    assert rows["Residual"][0] == "20" and len(rows["Residual"]) == 3
    assert table._repr_html_() == table.summary().as_html()
    assert repr(float(table.loc["x", "F"])) in table.summary().as_csv()


def test_formulas_are_printed_whole_and_stay_text(d):
    formula = "y ~ x + z + I(x < 0.25) + I(x ** 2) + I(z ** 2) + I(x * z) + np.exp(x / 10) + C(g)"
    table = anova(ols("y ~ x", d).fit(), ols(formula.replace("0.25", "z"), d).fit())
    assert table["formula"][1] in str(table) and "NaN" not in str(table)
    assert "x &lt; z" in table._repr_html_()


def test_the_table_is_a_data_frame_that_survives_copying(d):
    table = anova(ols("y ~ x + g", d).fit())
    plain = pd.DataFrame(table)
    pd.testing.assert_frame_equal(table, plain)
    assert table.equals(plain) and plain.equals(table)
    for other in (copy.copy(table), copy.deepcopy(table), pickle.loads(pickle.dumps(table))):
        pd.testing.assert_frame_equal(other, table)
        assert str(other) == str(table)


def test_derived_frames_are_plain(d):
    table = anova(ols("y ~ x + g", d).fit())
    derived = [table.T, table[["F"]], table.head(1), table.round(1), table * 2, table.copy()]
    derived += [table.assign(a=1), table.sort_values("F"), pd.concat([table, table]), table[:]]
    derived += [table.reset_index(), table.fillna(0), table.rename(index=str.upper)]
    assert {type(frame) for frame in derived} == {pd.DataFrame}


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.sort_index(inplace=True),
        lambda table: table.rename(columns={"F": "G"}, inplace=True),
        lambda table: table.pop("F"),
        lambda table: table.insert(0, "remark", "text"),
        lambda table: table.update(table[["PR(>F)"]] * 2),
    ],
)
def test_an_edited_table_prints_as_pandas_does(d, edit):
    table = anova(ols("y ~ x + g", d).fit())
    edit(table)
    plain = pd.DataFrame(table)
    assert str(table) == str(copy.deepcopy(table)) == str(plain)
    assert table._repr_html_() == plain._repr_html_()
    with pytest.raises(EslLinearError, match="edited"):
        table.summary()


def test_a_term_that_adds_only_rounding_error_prints_as_zero():
    data = pd.DataFrame(
        {"x": [-0.3, -0.1, 0.1, 0.3] * 2, "y": [0.7, 0.1, 0.1, 0.7, 1.3, 0.2, 0.2, 1.3]}
    )
    table = anova(ols("y ~ I(x**2) + x", data).fit())
    assert table.loc["x", "F"] < 1e-20
    assert ["x", "1", "0", "0", "0", "1.000"] in [line.split() for line in str(table).splitlines()]
