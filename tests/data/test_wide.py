"""Many short columns are read as a block, and behave as those read one at a time."""

import gc
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from esl_linear import EslLinearError, ols, ridge
from tests.support import assert_close


def columns(n=90):
    rng = np.random.default_rng(0)
    arrays = {f"x{j}": rng.normal(size=n) for j in range(40)}
    arrays["x3"] = arrays["x3"].astype("f4")
    arrays["x4"] = arrays["x4"].astype("f4").astype(float)
    arrays["x5"] = rng.integers(3, size=n).astype("i1")
    arrays["x6"] = rng.integers(2**41, 2**42, n)
    arrays["x7"][5] = np.nan
    return arrays | {"g": rng.choice(list("abc"), n), "y": rng.normal(size=n)}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def both_ways(request, monkeypatch):
    """Apply a function to a table that is read as a block, and then one column at a time."""

    def apply(function, arrays=None):
        table = request.param(arrays or columns())
        as_block = function(table)
        with monkeypatch.context() as patch:
            patch.setattr("esl_linear._data.frame._MANY_COLUMNS", 10**9)
            return as_block, function(table)

    return apply


@pytest.mark.parametrize("subset", [None, np.arange(90) % 9 > 0])
def test_the_same_fit(both_ways, subset):
    def analyse(table):
        fit = ols("y ~ .", table, subset=subset).fit()
        return fit.params, str(fit.summary()), fit.predict(table)

    block, single = both_ways(analyse)
    pd.testing.assert_series_equal(block[0], single[0], check_exact=True)
    assert block[1] == single[1]
    np.testing.assert_array_equal(block[2], single[2])


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e200, np.nan])
def test_the_same_errors(both_ways, value):
    def message(table):
        with pytest.raises(EslLinearError, match="x1") as error:
            ridge("y ~ . - x7", table, missing="raise")
        return str(error.value)

    arrays = columns()
    arrays["x1"][8] = value
    block, single = both_ways(message, arrays)
    assert block == single


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_nulls_and_every_type_of_number_equal_a_frame_of_floats(library):
    arrays = columns()
    for j, code in enumerate("bBhHiIlL", 10):
        arrays[f"x{j}"] = (np.abs(arrays[f"x{j}"]) * 30).astype(code)
    arrow = {name: pa.array(values) for name, values in arrays.items()}
    floats = pd.DataFrame(arrays).astype({name: float for name in arrays if name != "g"})
    for row, name in enumerate(["x0", "x3", "x5", "x12"]):
        arrow[name] = pa.array(arrays[name], mask=np.arange(90) == row)
        floats.loc[row, name] = np.nan
    fit = ols("y ~ . - x5 + C(x5)", library(pa.table(arrow))).fit()
    expected = ols("y ~ . - x5 + C(x5)", floats).fit()
    assert fit.nobs == 85
    assert_close(fit.params.to_numpy(), expected.params.to_numpy())


def test_a_float32_copy_of_a_column_is_collinear():
    arrays = columns()
    arrays["x3"] = (arrays["x1"] + arrays["x2"]).astype("f4")
    with pytest.warns(UserWarning, match="x3"):
        fit = ols("y ~ .", pd.DataFrame(arrays)).fit()
    assert fit.df_model == 41


def test_a_pickle_and_a_replaced_response_give_the_same_results(both_ways):
    block, single = both_ways(lambda table: ols("y ~ .", table).fit())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(block)).resid, single.resid)
    assert_close(block.breusch_pagan().statistic, single.breusch_pagan().statistic)


@pytest.mark.parametrize("order", ["C", "F"])
def test_writing_to_the_array_changes_no_result(order):
    array = np.array(np.random.default_rng(0).normal(size=(60, 41)), order=order)
    array[:, 9] *= 1e-30  # beside the others, a sum would not show it
    frame = pd.DataFrame(array, columns=["y", *(f"x{j}" for j in range(40))], copy=False)
    model, expected = ols("y ~ .", frame), ols("y ~ .", frame.copy()).fit(cov_type="HC3").bse
    array[[1, 2], 9] = array[[2, 1], 9]
    try:
        assert_close(model.fit(cov_type="HC3").bse, expected)
    except EslLinearError as error:
        assert "rows changed" in str(error)


def test_missing_values_are_counted_in_the_order_of_the_formula(both_ways):
    arrays = columns()
    for name in ("x30", "x2", "y"):
        arrays[name][int(name[1:] or 40)] = np.nan
    block, single = both_ways(lambda table: ols("y ~ .", table).fit(), arrays)
    assert block.nobs == 86
    assert str(block.summary()) == str(single.summary())


@pytest.mark.parametrize(
    "formula",
    ["y ~ x9:g + . + x1:x2", "y ~ 0 + . - x0", 'y ~ Q("x8") + np.exp(x0) + . + poly(x1, 2) - x1'],
)
def test_other_terms_among_the_columns(both_ways, formula):
    block, single = both_ways(lambda table: ols(formula, table).fit())
    pd.testing.assert_series_equal(block.params, single.params, rtol=1e-12)


def test_a_column_that_was_fitted_as_a_factor_is_not_read_as_numbers():
    frame = pd.DataFrame(columns())
    fit = ols("y ~ .", frame.astype({"x5": "category"})).fit()
    assert_close(fit.predict(frame.dropna()), fit.fittedvalues)


def test_integers_too_long_for_floats_keep_their_digits_as_cluster_labels():
    labels = 2**60 + np.arange(90) % 45 + 2**50 * (np.arange(90) % 3)
    model = ols("y ~ . - x6", pd.DataFrame(columns()).assign(id=labels))
    by_name, by_values = (model.fit(cluster=given).bse for given in ("id", labels))
    assert_close(by_name, by_values)


def test_no_object_is_made_for_each_column():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3000))).add_prefix("x")
    ridge("x0 ~ .", frame.iloc[:, :50]).fit()  # whatever is imported on first use
    gc.collect()
    before = len(gc.get_objects())
    fit = ridge("x0 ~ .", frame).fit()
    gc.collect()
    assert len(gc.get_objects()) - before < 2000
    assert len(fit.params) == 3000


def test_least_squares_on_far_too_many_columns_names_a_method_that_works():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 10_100))).add_prefix("x")
    with pytest.raises(EslLinearError, match="only 8 of the 10,100 coefficients.*ridge"):
        ols("x0 ~ .", frame).fit()
    assert np.isfinite(ridge("x0 ~ .", frame).fit().params).all()
