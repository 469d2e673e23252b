"""Tables, types and settings of other libraries give the result of plain data."""

import datetime
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from esl_linear import OLS, EslLinearError, add_constant, ols, split
from esl_linear._formula.hypotheses import parse_hypothesis
from tests.support import ROOT, assert_close


def params(formula, data):
    return ols(formula, data).fit().params


def clustered(model, groups):
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups}).bse


def test_a_new_process(d, tmp_path):
    d.to_parquet(tmp_path / "d.parquet")
    code = f"""
import multiprocessing, sys, types
from esl_linear import _progress, ols
stderr, sys.stderr = sys.stderr, types.SimpleNamespace(write=len, flush=int)
ols("y ~ x", lambda: [dict(x=[1, 2, 4], y=[1, 3, 2])])
sys.stderr.isatty = lambda: True
disabled, sys.stderr = _progress.progress("").disable, stderr
assert disabled
multiprocessing.set_start_method("spawn")
import dask.dataframe as dd
assert ols("y ~ x", dd.read_parquet({str(tmp_path)!r}, filesystem="arrow")).fit().nobs == 24
"""
    env = os.environ | {"TQDM_DISABLE": "1"}
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT, env=env)


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, lambda c: c["v"][:, None]])
def test_a_table_of_one_column_is_a_vector(d, table):
    y, w, cl = (table({"v": d[name].to_numpy()}) for name in ("y", "w", "cl"))
    expected = clustered(OLS(d.y, d[["x"]], weights=d.w), d.cl)
    assert_close(clustered(OLS(y, d[["x"]], weights=w), cl), expected)
    model = ols("y ~ x", d.assign(x=d.x.mask(d.index == 0)))
    assert_close(clustered(model, table({"v": d.cl.to_numpy()[1:]})), clustered(model, "cl"))


def test_arrow_views_and_null_entries(d):
    views = pa.table({"y": d.y, "g": pa.array(list(d.g), pa.string_view())})
    assert_close(params("y ~ g", split(views)[0]), params("y ~ g", split(d)[0]))
    assert_close(clustered(ols("y ~ 1", views), "g"), clustered(ols("y ~ 1", d), "g"))
    wrapped = d.assign(g=pd.arrays.ArrowExtensionArray(views["g"]))
    assert_close(params("y ~ g", split(wrapped)[0]), params("y ~ g", split(d)[0]))
    model = ols("y ~ x", wrapped.assign(x=d.x.mask(d.index == 0)))
    assert_close(clustered(model, "g"), clustered(model, d.g))
    labels = [None, *d.g[1:]]
    nulls = pa.table({"y": d.y, "g": pa.array(labels).dictionary_encode("encode")})
    assert_close(ols("y ~ g", nulls).fit().resid, ols("y ~ g", d[1:]).fit().resid)


def test_big_endian_columns(d):
    big = d.astype({"y": ">f8", "x": ">f8", "cl": ">i4"})
    big.loc[0, "z"] = np.nan
    formula = "y ~ x + z + C(cl)"
    assert_close(params(formula, big), params(formula, d[1:]))
    assert_close(clustered(ols("y ~ z", big), "cl"), clustered(ols("y ~ z", d[1:]), "cl"))
    assert_close(split(big)[0].y, split(d)[0].y)


def test_dates_past_the_range_of_nanoseconds(d):
    days = [datetime.date(9999, 1, 4) + datetime.timedelta(k) for k in d.k]
    assert_close(params("y ~ day", d.assign(day=days))["day"], params("y ~ k", d)["k"])


def test_polars_labels_and_their_arrow_export(d):
    d = d[::-1]
    table = pl.DataFrame({"y": d.y.to_numpy(), "g": list(d.g)})
    enum = table.cast({"g": pl.Enum(["c", "b", "a"])})
    assert_close(params("y ~ I(g > 'b')", enum), params("y ~ I(g == 'a')", d))
    marked = enum.to_arrow().schema.field("g").metadata  # older polars exports both types alike
    for data in (enum, table.cast({"g": pl.Categorical})) if marked else [enum]:
        pd.testing.assert_series_equal(params("y ~ g", data.to_arrow()), params("y ~ g", data))


def test_utc_by_another_name_is_the_same_level(d):
    d = d.assign(t=pd.to_datetime(d.cl, unit="D", utc=True))
    fit = ols("y ~ C(t)", d).fit()
    assert_close(fit.predict(d.assign(t=d.t.dt.tz_convert("Etc/UTC"))), fit.fittedvalues)


def test_a_constant_beside_columns_of_several_levels(d):
    x = pd.concat({"b": d[["z", "x"]], "a": d[["k"]]}, axis=1)
    assert_close(add_constant(x), add_constant(x.to_numpy()))


def test_hundreds_of_constraints():
    names = [f"C(g)[T.{j}]" for j in range(600)]
    assert_close(parse_hypothesis(names, names).matrix, np.eye(600))


def test_an_unknown_level_is_named_whole(d):
    with pytest.raises(EslLinearError, match=r"no coefficient 'C\(cl\)\[T.9\]'"):
        ols("y ~ C(cl)", d).fit().t_test("C(cl)[T.9] = 0")


def test_sum_takes_a_level_and_not_a_position(d):
    with pytest.raises(EslLinearError, match="reference level 1"):
        ols("y ~ C(k, Sum(1))", d.assign(k=[2, 4, 6] * 8))


@pytest.mark.parametrize("last", ["3+", "3-5", ">2", "3 or more"])
def test_a_range_among_counts_is_a_level(d, last):
    assert len(params("y ~ n", d.assign(n=["0", "1", "2", last] * 6))) == 4


def test_a_bound_among_measurements_is_not_called_missing(d):
    with pytest.raises(EslLinearError, match="not missing"):
        ols("y ~ n", d.assign(n=["0.7", "1.2", "2.5", "<0.5"] * 6))
