"""Many short columns are read as a block, and behave as those read one at a time."""

import gc
import pickle

import numpy as np
import pandas as pd
import polars as pl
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


def one_at_a_time(arrays):
    return pl.DataFrame(arrays)


@pytest.mark.parametrize("subset", [None, np.arange(90) % 9 > 0])
def test_the_same_fit(subset):
    tables = pd.DataFrame(columns()), one_at_a_time(columns())
    block, single = (ols("y ~ .", table, subset=subset).fit() for table in tables)
    pd.testing.assert_series_equal(block.params, single.params, check_exact=True)
    assert str(block.summary()) == str(single.summary())
    np.testing.assert_array_equal(block.predict(tables[0]), single.predict(tables[1]))


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e200, np.nan])
def test_the_same_errors(value):
    arrays, messages = columns(), []
    arrays["x1"][8] = value
    for table in (pd.DataFrame, one_at_a_time):
        with pytest.raises(EslLinearError, match="x1") as error:
            ridge("y ~ . - x7", table(arrays), missing="raise")
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_a_float32_copy_of_a_column_is_collinear():
    arrays = columns()
    arrays["x3"] = (arrays["x1"] + arrays["x2"]).astype("f4")
    with pytest.warns(UserWarning, match="x3"):
        fit = ols("y ~ .", pd.DataFrame(arrays)).fit()
    assert fit.df_model == 41


def test_a_pickle_and_a_replaced_response_give_the_same_results():
    block, single = (ols("y ~ .", make(columns())).fit() for make in (pd.DataFrame, one_at_a_time))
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


def test_missing_values_are_counted_in_the_order_of_the_formula():
    arrays = columns()
    for name in ("x30", "x2", "y"):
        arrays[name][int(name[1:] or 40)] = np.nan
    block, single = (ols("y ~ .", make(arrays)).fit() for make in (pd.DataFrame, one_at_a_time))
    assert block.nobs == 86
    assert str(block.summary()) == str(single.summary())


@pytest.mark.parametrize(
    "formula",
    ["y ~ x9:g + . + x1:x2", "y ~ 0 + . - x0", 'y ~ Q("x8") + np.exp(x0) + . + poly(x1, 2) - x1'],
)
def test_other_terms_among_the_columns(formula):
    block, single = (ols(formula, make(columns())).fit() for make in (pd.DataFrame, one_at_a_time))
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
