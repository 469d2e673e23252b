"""However the rows are chunked, every figure is that of the table in memory."""

from functools import cache

import dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearWarning, ols, ridge
from tests.data.support import ANALYSES, ROWS, as_dask, assert_same, awkward, cut
from tests.support import assert_close, correlated

# An empty first chunk, one of a single row, a blank one, and an empty one in the middle.
HARD = [0, 1, 40, 50, 50, 90]


@cache
def in_memory(name):
    return ANALYSES[name](awkward())


@pytest.mark.parametrize("name", ANALYSES)
@settings(max_examples=3)
@given(ends=st.lists(st.integers(0, ROWS), min_size=1, max_size=5))
@example(ends=HARD)
def test_chunks_give_the_figures_of_the_whole(name, ends):
    chunks = cut(awkward(), ends)
    assert_same(ANALYSES[name](lambda: chunks), in_memory(name))


@pytest.mark.parametrize("name", ANALYSES)
def test_dask_gives_the_figures_of_the_whole(name):
    data = as_dask(cut(awkward(), [*HARD, 100, 110, 111]))  # enough for a tree of two levels
    with dask.config.set(scheduler="sync"):
        assert_same(ANALYSES[name](data), in_memory(name))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.RecordBatch.from_pandas, dict])
def test_chunks_may_be_any_kind_of_table(convert):
    chunks = [convert(chunk) for chunk in cut(awkward(), HARD)]
    assert_same(ANALYSES["least_squares"](lambda: chunks), in_memory("least_squares"))


def test_a_csv_file_in_chunks(tmp_path):
    awkward().to_csv(path := tmp_path / "rows.csv", index=False)
    chunked = ANALYSES["least_squares"](lambda: pd.read_csv(path, chunksize=10))
    assert_same(chunked, ANALYSES["least_squares"](pd.read_csv(path)))


def test_the_cuts_may_differ_from_pass_to_pass():
    rng = np.random.default_rng(0)
    figures = ANALYSES["held_out"](lambda: cut(awkward(), rng.integers(ROWS, size=3)))
    assert_same(figures, in_memory("held_out"))


def test_large_and_small_chunks_merge():
    frame = correlated(70_000, 8).sort_values("x0")
    frame["g"] = np.arange(len(frame)) // 5_000  # so that each chunk lacks some levels
    chunks = [frame[:30_000], frame[30_000:30_005], frame[30_005:]]
    for formula in ("y ~ . - g", "y ~ . - g + C(g)"):
        chunked, whole = (ols(formula, data).fit() for data in (lambda: chunks, frame))
        assert_close((chunked.params - whole.params) / whole.bse, 0 * whole.bse, atol=1e-8)
        assert_close(chunked.bse, whole.bse, rtol=1e-10)


def test_an_ill_conditioned_design_keeps_its_digits():
    # Wampler's quintic, whose coefficients are all 1. The powers are of integers, to be exact.
    frame = pd.DataFrame({f"x{k}": np.arange(21) ** k for k in range(1, 6)})
    frame["y"] = 1 + frame.sum(axis=1)
    with pytest.warns(EslLinearWarning, match="perfect"):
        fit = ols("y ~ .", lambda: [frame[:4], frame[4:15], frame[15:]]).fit()
    assert_close(fit.params, np.ones(6), rtol=1e-13)


def test_aliased_columns_and_undefined_rows_warn_once(d):
    def fit(data):
        with pytest.warns(EslLinearWarning) as caught:
            result = ols("y ~ x + I(2 * x) + np.log(z)", data).fit()
        return [result.params, *(str(warning.message) for warning in caught)]

    assert_same(fit(lambda: [d[:5], d[5:17], d[17:]]), fit(d))


def test_more_columns_than_rows():
    frame = correlated(12, 30)
    fits = [ridge("y ~ .", data).fit(lam=2) for data in (lambda: [frame[:5], frame[5:]], frame)]
    assert_close(fits[0].params, fits[1].params, rtol=1e-10)


@pytest.mark.parametrize(
    "term",
    [
        "C(g, levels=['c', 'a', 'b'])",
        "C(k, levels=np.arange(3)[::-1])",
        "C(g, Treatment('c'))",
        "g.str.upper()",
        "g.fillna('none')",
        "x.fillna(0) + x.isna()",
        "np.where(k > 0, 'high', 'low')",
        "I(k // 2)",
        "C(k // 2)",
        "cr(x, knots=[4, 6]) - 1",
        "C(center(x) > 0)",
        "day + C(day.dt.quarter)",
        "size",
        "flag",
    ],
)
def test_terms_that_learn_or_meet_blank_chunks(term):
    frame = awkward()
    frame["y"] = frame.y.fillna(3.0)
    frame["day"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(3 * (frame.t - 1e9), "D")
    frame["size"] = pd.Categorical(frame.g, ["c", "b", "a", "unused"])
    frame["flag"] = (frame.z > 0).astype(object).where(frame.z.notna())
    chunks = cut(frame.drop(columns="day"), HARD)
    chunks = [chunk.assign(day=frame.day[chunk.index]) for chunk in chunks]
    chunked, whole = (ols(f"y ~ {term}", data).fit() for data in (lambda: chunks, frame))
    assert_same([chunked.params, chunked.bse], [whole.params, whole.bse])


def test_large_chunks_that_lack_the_reference_level_are_exact_and_fast(monkeypatch):
    frame = correlated(60_000, 10).assign(g=np.arange(60_000) // 3_000, w=np.arange(60_000) % 3 + 1)
    formula = "y ~ . - g + C(g)"
    whole = ols(formula, frame, weights="w").fit()
    monkeypatch.setattr("esl_linear._data.reduction.careful_moments", None)
    monkeypatch.setattr("esl_linear._data.reduction._careful_moments_by_level", None)
    chunked = ols(formula, lambda: (frame[:30_000], frame[30_000:]), weights="w").fit()
    assert_close(chunked.coef_table(), whole.coef_table(), rtol=1e-9, atol=1e-11)
