"""Writing to the user's arrays after a fit changes no result, or gives an error that says so."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from esl_linear import OLS, EslLinearError, ols
from tests.support import assert_close

TABLES = {
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "dict": dict,
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
}
RESULTS = [
    lambda fit: fit.resid,
    lambda fit: fit.model.fit(cov_type="HC3").bse,
    lambda fit: fit.model.exog,
    lambda fit: fit.reset().pvalue,
]


def columns(n=3000):
    rng = np.random.default_rng(0)
    arrays = {name: rng.uniform(1, 2, n) for name in ("y", "x", "w", "gaps")}
    arrays["gaps"][::3] = np.nan
    whole = {name: rng.integers(1, 30, n) for name in ("k", "cl")}
    return arrays | whole | {"single": rng.normal(size=n).astype("f4")}


def assert_same_or_refused(fit, untouched):
    for result in RESULTS:
        try:
            found = result(fit)
        except EslLinearError as error:
            assert "rows changed" in str(error)
        else:
            assert_close(found, result(untouched), rtol=1e-10)


def fitted(data):
    model = ols("y ~ x + k + gaps + single", data, weights="w")
    return model.fit(cov_type="cluster", cov_kwds={"groups": "cl"})


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("name", list(columns()))
def test_swapping_two_values(table, name):
    arrays = columns()
    fit = fitted(TABLES[table](arrays))
    arrays[name][[1, 1022]] = arrays[name][[1022, 1]]
    assert_same_or_refused(fit, fitted(columns()))


def test_arrays_and_vectors():
    def from_arrays(a):
        x = pd.DataFrame({"x": a["x"], "k": a["k"]}, copy=False)
        return OLS(a["y"], x, weights=a["w"]).fit(cov_type="cluster", cov_kwds={"groups": a["cl"]})

    for name in ("y", "x", "k", "w", "cl"):
        fit = from_arrays(arrays := columns())
        arrays[name][:5] = 9
        assert_same_or_refused(fit, from_arrays(columns()))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_copies(copied):
    arrays = columns(24)
    model = ols("y ~ x", pl.DataFrame(arrays))
    before = copied(model)
    arrays["y"] *= -1
    assert_close(before.fit().resid, ols("y ~ x", columns(24)).fit().resid)
    for changed in (model, copied(model)):
        with pytest.raises(EslLinearError, match="rows changed"):
            changed.fit(cov_type="HC1")


@pytest.mark.parametrize("change", ["one value", "the order"])
def test_the_summary_of_many_rows_notices_a_change(change):
    arrays = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 200_000))))
    fit = ols("y ~ x", pl.DataFrame(arrays)).fit()
    if change == "one value":
        arrays["y"][12_345] += 1
    else:
        for array in arrays.values():
            array[:] = np.roll(array, 1)
    with pytest.raises(EslLinearError, match="changed"):
        fit.summary()
