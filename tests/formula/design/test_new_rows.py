"""New rows are read as the fitted ones were. Six-digit values are R's."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from esl_linear import OLS, ols
from tests.formula.design.support import (
    BACKENDS,
    as_printed,
    each_backend,
    fit,
    refused,
    warned,
    without,
)
from tests.support import assert_close, correlated


@pytest.mark.parametrize("index", [[0, 1, 2], [7, 7, 7], ["c", "a", "b"], [2, 1, 0]])
def test_a_missing_value_gives_nan_in_its_place(d, index):
    result, new = fit("y ~ x", d), pd.DataFrame({"x": [1, np.nan, 3]}, index=index)
    for values in (result.predict(new), result.get_prediction(new).summary_frame()["mean"]):
        assert values.tolist() == as_printed([14.6157, np.nan, 17.2005])
        assert values.index.tolist() == index


@pytest.mark.parametrize(
    "term", ["x", "g", "C(cl)", "bs(x, df=4)", "I(x > 5)", "g.str.upper()", "day.dt.month"]
)
@pytest.mark.parametrize("gap", [np.nan, None])
def test_new_rows_that_are_all_missing(d, term, gap):
    result = fit(f"y ~ {term}", d.assign(day=pd.to_datetime(d.k, unit="D")))
    new = dict.fromkeys(["x", "g", "cl", "day"], (gap, gap))
    assert_close(result.predict(new), [np.nan, np.nan])


def test_a_blank_column_can_still_be_filled_with_text(d):
    result = fit("y ~ g.fillna('a').str.upper()", d)
    assert_close(result.predict({"g": [np.nan]}), [d.y[d.g == "a"].mean()])


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("g", {"g": ["a", "A"]}, "g is 'A' in row 1"),
        ("C(cl)", {"cl": [9]}, "C(cl) is 9 in row 0"),
        ("g", {"g": [1]}, "g is 1 in row 0"),
        ("x", {"x": ["1", "2"]}, "x was fitted on numbers"),
        ("x", {"x": pd.to_datetime(["2020-01-01"])}, "it holds dates"),
        ("I(x == 5.3)", {"x": ["5.3"]}, "'x' holds text"),
        ("I(g == 'a')", {"g": [1]}, "'g' holds numbers"),
        ("x", {"x": [np.inf]}, "infinite in row 0"),
        ("bs(x, df=4)", {"x": [5, 9]}, "from 1.82 to 8.38, and row 1 lies outside"),
    ],
)
def test_new_values_that_the_fit_cannot_take(d, term, new, message):
    result = fit(f"y ~ {term}", d)
    for predict in (result.predict, result.get_prediction):
        with refused(message):
            predict(new)


def test_a_term_that_is_undefined_on_a_new_row(d):
    with warned("log(x) is undefined in 1 new row"):
        assert fit("y ~ log(x)", d).predict({"x": [-1, 1]}).isna().tolist() == [True, False]


@pytest.mark.parametrize(
    "form",
    [
        lambda row: row.astype({"g": "category"}),
        lambda row: row.assign(g=pd.Categorical(row.g, ["unused", "c", "a"]), cl=row.cl * 1.0),
        lambda row: row.iloc[0].to_dict(),
        lambda row: row.iloc[0],
        lambda row: row[["cl", "g", "x"]],
        *BACKENDS.values(),
    ],
)
def test_one_row_in_any_form(d, form):
    result = fit("y ~ center(x) * g + C(cl)", d)
    assert_close(result.predict(form(d[5:6])), result.fittedvalues[5:6])


def test_a_value_too_small_to_fit_can_be_predicted(d):
    assert fit("y ~ x", d).predict({"x": 1e-200}).tolist() == as_printed([14.6157 - 1.29241])
    with refused("too extreme to square"):
        fit("y ~ I(x * 1e-200)", d)


def test_a_series_may_be_the_one_column(d):
    result = fit("y ~ log(x)", d)
    assert_close(result.predict(d.x), result.fittedvalues)


def test_the_callers_variable_never_replaces_a_fitted_column(d):
    z = d.z.to_numpy()  # noqa: F841
    for data in (d, d.drop(columns="z")):
        result = ols("y ~ x + I(z * 2)", data).fit()
        with refused("needs 'z' in the new data"):
            result.predict(d[["x"]])


@pytest.mark.parametrize(
    "term", ["I(x - x.mean())", "I((x - np.mean(x)) / x.std())", "I(x / max(x))", "I(x / len(x))"]
)
@each_backend
def test_figures_of_whole_columns_are_those_of_the_fit(d, term, backend):
    assert fit(f"y ~ {term}", d).predict(backend(d[:2])).tolist() == as_printed([24.1537, 21.9824])


@pytest.mark.parametrize(
    "term", ["x.rank()", "x.cumsum()", "pd.qcut(x, 3)", "pd.factorize(g)[0]", "demean(x)"]
)
def test_a_term_that_depends_on_other_rows_predicts_only_the_fitted_ones(d, term):
    def demean(values):
        return values - values.mean()

    result = ols(f"y ~ {term}", d).fit()
    assert_close(result.predict(d), result.fittedvalues)
    with refused("depends on which other rows", "center(x)"):
        result.predict(d[:2])


def figures(result, new):
    return [*result.params, *result.resid, *result.leverage, *result.predict(new)]


def test_later_edits_change_nothing(d):
    new, weights, knots, settings = d.copy(), d.w.to_numpy().copy(), [5.0], SimpleNamespace(power=2)
    formula = "y ~ bs(x, knots=knots) + z + g + I(k ** settings.power)"
    expected = figures(ols(formula, d, weights=weights).fit(), new)
    result = ols(formula, d, weights=weights).fit()
    d.loc[:, ["y", "x", "z"]], d.loc[0, "g"] = 1.0, "b"
    weights[0], knots[0], settings.power = 9, 3.0, 1
    assert figures(result, new) == expected


@pytest.mark.parametrize(
    "model",
    [
        lambda y, x: ols("y ~ x", {"y": y, "x": x}),
        lambda y, x: ols("y ~ x", {"y": y}),
        lambda y, x: OLS(y, x),
    ],
    ids=["mapping", "variable", "arrays"],
)
def test_later_edits_to_arrays_change_nothing(d, model):
    y, x = d.y.to_numpy().copy(), d.x.to_numpy().copy()
    expected, result = model(y, x).fit().resid, model(y, x).fit()
    y[:], x[:] = 1, 2
    assert_close(result.resid, expected, rtol=0)


DATA = correlated(120, 3).assign(g=list("abc") * 40, k=np.arange(120) % 4)
SPELLINGS = [
    ["x0", "center(x0)", "poly(x0, 2)", "bs(x0, df=4)", "I(x0 > x0.median())", "x0.fillna(30)"],
    ["x1", "log(x1)", "scale(log(x1))", "cr(x1, df=3, constraints='center')", "I(x1 / x1.max())"],
    ["g", "C(g, Sum)", "g.str.upper()", "g.map(x2.groupby(g).mean())"],
    ["k", "C(k)", "C(k, Poly)", "I(k % 2 == 0)"],
]


@pytest.mark.filterwarnings("ignore:Aliased")
@given(
    st.tuples(*map(st.sampled_from, SPELLINGS)).flatmap(st.permutations),
    st.sampled_from(["{} + {} + {} + {}", "0 + {} + {}", "{} * {} + {}", "{} / {}", "{}:{} + {}"]),
    st.sampled_from(["y", "x0", "x1", "g", "k"]),
    st.lists(st.integers(0, 116), min_size=1, max_size=5),
)
def test_predictions_on_the_training_rows_are_the_fitted_values(terms, shape, gappy, some):
    data = without(DATA, gappy, [0, 50, 51])
    result = fit("y ~ " + shape.format(*terms), data)
    fitted = result.fittedvalues
    assert_close(result.predict(data)[fitted.index], fitted)
    assert_close(result.predict(data.loc[fitted.index[some]]), fitted.iloc[some])
