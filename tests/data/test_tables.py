"""pandas, polars, Arrow and mappings give one fit."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formula.design.support import (
    BACKENDS,
    as_printed,
    assert_same_fit,
    each_backend,
    fit,
    refused,
    slope,
)
from tests.support import ROOT, assert_close

# Each term, and its columns computed from the complete rows.
TERMS = {
    "x": lambda t: [t.x],
    "k": lambda t: [t.k],
    "I(k**5)": lambda t: [t.k.astype(float) ** 5],
    "center(x):k": lambda t: [(t.x - t.x.mean()) * t.k],
    "flag": lambda t: [t.flag],
    "I(x * flag)": lambda t: [t.x * t.flag],
    "g": lambda t: [t.g == "b", t.g == "c"],
    "I(x * (g == 'b'))": lambda t: [t.x * (t.g == "b")],
    "C(k % 2)": lambda t: [t.k % 2],
    "day": lambda t: [(t.day - pd.Timestamp(0)).dt.days],
}


@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from(list(TERMS)), min_size=1, max_size=4, unique=True),
    st.sets(st.sampled_from(["y", "x", "k", "flag", "g", "day"])),
)
def test_one_table_in_any_backend_gives_one_fit(seed, terms, gappy):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "y": random.normal(size=80),
            "x": random.normal(size=80),
            "k": random.integers(-9, 9, 80).astype("int8"),
            "flag": random.random(80) < 0.5,
            "g": random.choice(["a", "b", "c"], 80),
            "day": pd.to_datetime(random.integers(0, 99, 80), unit="D"),
        }
    )
    for name in sorted(gappy):
        table[name] = table[name].mask(random.random(80) < 0.05)
    formula = "y ~ " + " + ".join(terms)
    names = set(formula.translate(str.maketrans("~+*():%", " " * 7)).split())
    kept = table.dropna(subset=[name for name in table if name in names])
    columns = [column for term in terms for column in TERMS[term](kept)]
    x = np.column_stack([np.ones(len(kept)), *columns]).astype(float)
    expected = x @ np.linalg.lstsq(x, kept.y, rcond=None)[0]
    plain = fit(formula, table)
    assert_close(plain.fittedvalues, expected, atol=1e-9)
    for backend in BACKENDS.values():
        assert_same_fit(fit(formula, backend(table)), plain)
        assert_close(plain.predict(backend(table)).iloc[kept.index], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("column", "term"),
    [
        (pl.col("k").cast(pl.Date), "k"),
        (pl.duration(days="k"), "k"),
        (pl.col("k").cast(pl.UInt8), "k"),
        (pl.col("k").cast(pl.Decimal(8, 2)), "k"),
        (pl.col("g").cast(pl.Categorical), "g"),
        (pl.col("g").cast(pl.Enum(["c", "unused", "b", "a"])), "C(g, levels=['c', 'b', 'a'])"),
    ],
    ids=["date", "duration", "bytes", "decimal", "categorical", "enum"],
)
def test_polars_types(d, column, term):
    result = fit("y ~ v", pl.from_pandas(d).with_columns(v=column))
    assert_same_fit(result, fit(f"y ~ {term}", d))


def test_only_the_columns_used_are_read(d):
    table = pl.from_pandas(d).with_columns(pair=pl.struct("x", "z"))
    for data in (table, table.to_arrow(), table.to_dict(), pd.concat([d, d.z], axis=1)):
        assert slope("y ~ x", data) == as_printed(1.29241)
    with refused("pair", "containers"):
        fit("y ~ pair", table)


WITHOUT_PYARROW = """
import sys
sys.modules["pyarrow"] = None
import polars as pl
from esl_linear import ols
d = pl.read_csv(sys.argv[1]).with_columns(
    x=pl.when(pl.col("k") != 21).then("x"), day=pl.col("k").cast(pl.Date), flag=pl.col("z") > 0,
    h=pl.col("h").cast(pl.Categorical), cl=pl.when(pl.col("k") != 21).then("cl"))
fit = ols("y ~ x + g + h + day + flag + cl", d, weights=d["w"]).fit()
print(*fit.predict(d))
"""


def test_polars_needs_no_pyarrow(d):
    command = [sys.executable, "-c", WITHOUT_PYARROW, ROOT / "tests" / "data" / "small.csv"]
    printed = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    expected = fit("y ~ x + g + h + k + I(z > 0) + cl", d.drop(2), weights="w").fittedvalues
    assert_close(list(map(float, printed.split())), expected.reindex(d.index))


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.to_dict(),
        lambda d: d.to_dict("records"),
        lambda d: d.to_records(),
        lambda d: pa.RecordBatch.from_pandas(d),
        lambda d: pa.concat_tables([pa.table(d[:5]), pa.table(d[5:])]),
        lambda d: {"y": d.y, "x": d.x[::-1]},
        lambda d: {"y": pa.array(d.y), "x": pl.Series(d.x)},
    ],
)
def test_other_tables(d, convert):
    assert slope("y ~ x", convert(d)) == as_printed(1.29241)


@pytest.mark.parametrize(
    ("convert", "remedy"),
    [
        (lambda d: pl.from_pandas(d).lazy(), ".collect()"),
        (lambda d: "small.csv", "pd.read_csv"),
        (lambda d: d.to_numpy(), "dict of columns"),
        (lambda d: {"y": [1, 2, 3], "x": [1, 2]}, "{'y': 3, 'x': 2}"),
        (lambda d: pd.concat([d, d.x], axis=1), "several columns named 'x'"),
    ],
)
def test_what_is_not_a_table(d, convert, remedy):
    with refused(remedy):
        fit("y ~ x", convert(d))


@each_backend
def test_an_empty_table(d, backend):
    with refused("no rows"):
        fit("y ~ x + g", backend(d[:0]))


@pytest.mark.parametrize("name", ["arrow", "polars", "lists"])
def test_a_series_is_not_matched_to_an_index_that_the_table_lacks(d, name):
    with refused("The weights", "the data have none", ".to_numpy()"):
        fit("y ~ x", BACKENDS[name](d[::-1]), weights=d.w[::-1])
    assert fit("y ~ x", BACKENDS[name](d), weights=d.w).params["x"] == as_printed(1.079)


@pytest.mark.parametrize("weights", [[1j] * 24, ["1"] * 24, [[1]] * 23 + [[1, 2]], [1, 2], {}])
def test_weights_that_are_not_a_number_for_each_row(d, weights):
    with refused("The weights must be"):
        fit("y ~ x", d, weights=weights)


def test_a_formula_cannot_change_the_frame(d):
    before = d.copy()
    with refused("sqrt takes 1 argument"):
        fit("y ~ np.sqrt(x, z)", d)
    with pytest.raises(ValueError, match="Cannot compute"):
        fit("y ~ I(x.update(z) + 1)", d)
    pd.testing.assert_frame_equal(d, before)
