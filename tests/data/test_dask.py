"""Dask on its local schedulers: laziness, and Parquet files."""

import threading
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, cross_validate, ols
from tests.data.support import assert_same
from tests.support import assert_close, correlated


@pytest.fixture(scope="module")
def wide():
    return correlated(600, 30).assign(g=np.arange(600) // 50, note="text")


@pytest.fixture(scope="module")
def parquet(wide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(wide, npartitions=12).to_parquet(folder)
    return folder


@pytest.mark.parametrize("options", [{}, {"filesystem": "arrow", "calculate_divisions": True}])
def test_parquet_files_that_dask_joins_into_fewer_partitions(wide, parquet, options):
    def figures(data):
        model = ols("y ~ x0 + x1", data)
        fit = model.fit(cov_type="HAC", cov_kwds={"maxlags": 3})
        errors = [cross_validate(model, folds=folds).mse for folds in (7, "g")]
        return [str(fit.summary()), fit.bse, errors, *dask.compute(fit.predict(data))]

    data = dd.read_parquet(parquet, **options)
    assert data[["y", "x0", "x1"]].optimize().npartitions < data.npartitions
    assert_same(figures(data[data.x2 > data.x2.min()]), figures(wide[wide.x2 > wide.x2.min()]))
    assert_same(figures(data), figures(wide))


def test_predictions_join_the_frame_that_they_came_from(wide, parquet):
    fit, data = ols("y ~ x0 + C(g)", wide).fit(), dd.read_parquet(parquet)
    joined = data.assign(error=data.y - fit.predict(data))
    assert_close(joined.compute().error, fit.resid, atol=1e-10)
    assert_close(joined.error.compute(), fit.resid, atol=1e-10)
    assert_close(fit.predict(data).partitions[3].compute(), fit.fittedvalues[150:200])


def test_only_the_columns_used_are_read(wide):
    asked = []

    def read(start, columns=None):
        asked.append(set(columns or wide))
        return wide.iloc[start : start + 300][columns or list(wide)]

    data = dd.from_map(read, [0, 300], meta=wide.iloc[:0])
    fit = ols("y ~ np.log(x0)", data).fit(cov_type="cluster", cov_kwds={"groups": "g"})
    assert asked == [{"y", "x0"}] * 2 + [{"y", "x0", "g"}] * 2
    asked.clear()
    predicted = fit.predict(data)
    assert isinstance(predicted, dd.Series) and not asked
    assert len(predicted.compute()) == 600 and asked == [{"x0"}] * 2


def test_predict_checks_the_columns_at_once_and_the_values_later(d):
    fit, data = ols("y ~ x + g", d).fit(), dd.from_pandas(d, npartitions=2)
    with pytest.raises(EslLinearError, match="needs 'x'"):
        fit.predict(data[["g"]])
    predicted = fit.predict(data.assign(g="new"))
    with pytest.raises(EslLinearError, match="has not seen"):
        predicted.compute()
    with pytest.raises(EslLinearError, match="map_partitions"):
        fit.get_prediction(data)


def test_a_later_assignment_changes_no_result(d):
    data = dd.from_pandas(d, npartitions=2)
    fit = ols("y ~ x", data).fit()
    data["x"] = 0.0
    assert str(fit.summary()) == str(ols("y ~ x", d).fit().summary())


def test_partitions_that_change_are_refused():
    rng = np.random.default_rng(0)
    data = dd.from_map(lambda _: pd.DataFrame(rng.normal(size=(9, 2)), columns=["x", "y"]), [0, 1])
    with pytest.raises(EslLinearError, match="changed between two passes"):
        ols("y ~ x", data).fit().summary()


def test_threads_leave_the_warning_filters_as_they_were(d):
    started, first_done = threading.Event(), threading.Event()

    def overlapping(x):  # the first call in is the first out, which unnests the two
        if started.is_set():
            first_done.set()
            threading.Event().wait(0.02)
        else:
            started.set()
            first_done.wait(1)
        return x

    before = list(warnings.filters)
    with dask.config.set(scheduler="threads", num_workers=2):
        ols("y ~ overlapping(x)", dd.from_pandas(d, npartitions=2))
    assert warnings.filters == before
