"""Which rows are kept, and what is learned from them. Six-digit values are R's."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.formula.design.support import (
    as_printed,
    assert_same_fit,
    each_backend,
    fit,
    refused,
    slope,
    warned,
    without,
)
from tests.support import assert_close


@each_backend
def test_values_from_r(d, backend):
    gappy = backend(without(d, "x", 2))
    centred, spline = fit("y ~ center(x)", gappy), fit("y ~ bs(x, df=4)", gappy)
    assert (centred.nobs, centred.n_dropped, spline.nobs) == (23, 1, 23)
    assert [centred.params.iloc[1], spline.rss] == as_printed([1.27173, 151.655])
    step = fit("y ~ I(x > 5)", backend(without(d, "x", range(6))))
    assert (step.nobs, step.params.iloc[1]) == (18, as_printed(6.165))


@pytest.mark.parametrize(
    "term",
    [
        "center(x)",
        "standardize(x)",
        "poly(x, 3)",
        "bs(x, df=5)",
        "cr(x, df=3, constraints='center')",
        "center(center(x) ** 2)",
        "center(x):g",
        "np.where(x > 5, 1, 0)",
        "np.where(g == 'a', 'first', 'other')",
        "g.isin(['a'])",
        "g.astype(str)",
        "g.str.contains('a')",
        "I(g != 'b')",
        "I(~(x > 5))",
        "C(x > 5)",
        "x.apply(lambda v: v > 5)",
    ],
)
def test_the_fit_is_that_of_the_complete_rows(d, term):
    gappy = without(without(without(d, "x", 2), "g", 7), "y", [0, 20])
    needed = ["y", *(["x"] * ("x" in term)), *(["g"] * ("g" in term))]
    assert_same_fit(fit(f"y ~ {term}", gappy), fit(f"y ~ {term}", gappy.dropna(subset=needed)))


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("x.shift(1)", lambda t: t.x.shift(1)),
        ("x.diff()", lambda t: t.x.diff()),
        ("x.rolling(3).mean()", lambda t: t.x.rolling(3).mean()),
        ("x.groupby(g).shift(1)", lambda t: t.x.groupby(t.g).shift(1)),
        ("x.fillna(z)", lambda t: t.x.fillna(t.z)),
        ("x.fillna(x.median())", lambda t: t.x.fillna(t.x.median())),
        ("x.replace(np.nan, 0)", lambda t: t.x.fillna(0)),
        ("x.interpolate()", lambda t: t.x.interpolate()),
        ("np.where(np.isnan(x), 0, x)", lambda t: t.x.fillna(0)),
        ("np.where(z > 0, np.log(z), 0)", lambda t: np.log(t.z.where(t.z > 0, 1))),
        ("I(x.isna() | (x > 5))", lambda t: ~(t.x <= 5)),
        ("I(x.notna() & (x > 5))", lambda t: t.x > 5),
        ("I((z > 0) & (x > 5))", lambda t: ((t.z > 0) & (t.x > 5)).astype(float).drop(2)),
        ("I((z < 0) & (x > 5))", lambda t: (t.z < 0) & (t.x > 5)),  # FALSE & NA is FALSE
    ],
)
@each_backend
def test_expressions_see_all_rows_and_may_deal_with_gaps(d, term, column, backend):
    gappy = without(without(d, "x", 2), "y", 10)
    expected = fit("y ~ v", gappy.assign(v=column(gappy)).dropna(subset=["y", "v"]))
    assert_same_fit(fit(f"y ~ {term}", backend(gappy)), expected)


def test_a_filled_column_with_its_indicator_keeps_every_row(d):
    result = fit("y ~ x.fillna(0) + x.isna()", without(d, "x", 2))
    assert (result.nobs, result.params["x.fillna(0)"]) == (24, as_printed(1.27173))


@pytest.mark.parametrize("term", ["np.log(z)", "sqrt(z)", "I(z ** 0.5)", "center(log(z))"])
def test_a_term_that_makes_values_missing_says_so(d, term):
    with warned(term, "12 rows") as caught:
        result = fit(f"y ~ {term}", d)
    assert len(caught) == 1
    assert "Dropped 12 rows" in str(result.summary())
    assert_same_fit(result, fit(f"y ~ {term}", d[d.z > 0]))


@pytest.mark.parametrize(
    ("formula", "term", "row"),
    [
        ("y ~ v", "v", 103),
        ("v ~ x", "v", 103),
        ("y ~ center(v)", "center(v)", 103),
        ("y ~ bs(v, df=4)", "bs(v, df=4)", 103),
        ("y ~ np.log(cl)", "np.log(cl)", 100),
        ("y ~ I(x / (k - 21))", "I(x / (k - 21))", 102),
        ("y ~ exp(k * 10)", "exp(k * 10)", 107),
    ],
)
def test_infinity_is_an_error_with_the_term_and_row(d, formula, term, row):
    with refused(f"{term} is infinite in row {row}"):
        fit(formula, d.assign(v=d.x.mask(d.index == 3, -np.inf)).set_index(d.index + 100))


def test_infinity_in_a_dropped_row_does_no_harm(d):
    data = without(d.assign(x=d.x.mask(d.index == 2, np.inf)), "y", 2)
    assert slope("y ~ center(x)", data) == as_printed(1.27173)


@pytest.mark.parametrize("term", ["v", "C(v)", "center(v)", "v.str.upper()"])
@pytest.mark.parametrize("gap", [np.nan, None, pd.NaT])
def test_a_column_that_is_all_missing(d, term, gap):
    with refused("No rows are left", f"24 of 24 are missing in {term}"):
        fit(f"y ~ x + {term}", d.assign(v=gap))


def test_missing_values_can_be_refused(d):
    with refused("missing values in x", "row 2"):
        fit("y ~ x", without(d, "x", 2), missing="raise")
    assert fit("y ~ z", without(d, "x", 2), missing="raise").nobs == 24


@pytest.mark.parametrize(
    "lose",
    [
        lambda d: d[d.g != "a"],
        lambda d: d.assign(y=d.y.mask(d.g == "a")),
        lambda d: d.assign(one=(d.g != "a") * 1.0),
    ],
    ids=["filtered", "missing", "zero weight"],
)
@each_backend
def test_a_level_without_rows_has_no_column(d, lose, backend):
    result = fit("y ~ g", backend(lose(d.astype({"g": "category"}).assign(one=1))), weights="one")
    assert list(result.params.index) == ["Intercept", "g[T.c]"]
    assert [result.params.iloc[1], result.pvalues.iloc[1]] == as_printed([4.18, 0.0134542])


@pytest.mark.parametrize("term", ["g", "C(g)", "x:g"])
def test_a_factor_with_one_level(d, term):
    with refused("has the one level"):
        fit(f"y ~ {term}", d[d.g == "a"])


def test_a_reference_level_without_rows(d):
    with refused("no row used has the reference level 1"):
        fit("y ~ C(cl, Treatment(1))", d[d.cl != 1])


@pytest.mark.parametrize("index", [[0] * 24, list("abc") * 8, range(24, 0, -1), [np.nan] * 24])
def test_the_index_does_not_matter(d, index):
    gappy, formula = without(d, "x", [2, 9]), "y ~ I(x * z) + center(k) + g + z.shift(1)"
    result, expected = fit(formula, gappy.set_axis(index)), fit(formula, gappy)
    assert_same_fit(result, expected)
    assert_close(result.resid, expected.resid)
    assert result.resid.index.equals(pd.Index(index).delete([0, 2, 9]))


def test_an_expression_as_subset_is_refused_with_a_remedy(d):
    with refused("not an expression", "data.filter(expression)"):
        fit("y ~ x", pl.from_pandas(d[["y", "x"]]), subset=pl.col("x") > 0)
