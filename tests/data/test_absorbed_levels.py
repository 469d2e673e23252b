"""The levels of absorbed factors, and their singletons, in memory and on chunks."""

import datetime
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearError, EslLinearWarning, ols, wls
from esl_linear._data.learning import ChunkReader
from esl_linear._data.new_rows import new_table

PATTERN = np.array([2, 0, 1, 1, 2, 0, 0, 2, 1, 2, 3, 3])
DAYS = pd.to_datetime(["2020-01-01", "2020-01-02", "2021-01-01", "2022-01-01"])
LABELS = {  # each in its sorted order
    "text": pd.Series(["a", "b", "c", "é"]),
    "objects": pd.Series(["a", "b", "c", "é"], dtype=object),
    "compact": pd.Series([-1, 0, 2, 5]),
    "int8": pd.Series([-128, 0, 2, 127], dtype="int8"),
    "long": pd.Series([-(2**63), 2**62, 2**62 + 1, 2**63 - 1]),
    "unsigned": pd.Series([1, 2**63, 2**63 + 1, 2**64 - 1], dtype="uint64"),
    "longer": pd.Series([1, 10**30, 10**30 + 1, 10**31], dtype=object),
    "nullable": pd.Series([1, 2**62, 2**62 + 1, 2**62 + 2], dtype="Int64"),
    "decimal": pd.Series([Decimal(10**20 + k) for k in range(4)]),
    "floats": pd.Series([-0.5, 1.0, 2.0, 2.5]),
    "dates": pd.Series(DAYS),
    "zoned": pd.Series(DAYS.tz_localize("Europe/Paris")),
    "periods": pd.Series(DAYS.to_period("D")),
    "durations": pd.Series(DAYS - DAYS[0]),
    "categorical": pd.Series(pd.Categorical(list("zbya"), list("zqbya"))),
    "intervals": pd.Series(pd.cut([1, 2, 3, 4], [0, 1, 2, 3, 4])),
}


def frame(**columns):
    data = pd.DataFrame(columns).reset_index(drop=True)
    rng = np.random.default_rng(0)
    return data.assign(x=rng.normal(size=len(data)), y=rng.normal(size=len(data)))


def chunked(data, size=5):
    return lambda: (data.iloc[i : i + size] for i in range(0, len(data), size))


def on_dask(data):
    return pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)


def read(formula, data, **options):
    return ols(formula, data, **options)._sample


def codes(sample, factor=0):
    """The codes of the rows used."""
    key = sample.design.absorbed[factor].key

    def own(table):
        return table.used(table.values[key])

    return sample.source.reduce("Testing", own, np.concatenate)


def new_codes(sample, data):
    table = new_table(sample, data)
    return table.used(table.values[sample.design.absorbed[0].key]).tolist()


@pytest.mark.parametrize("source", [lambda data: data, chunked])
@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_type_are_sorted_levels(kind, source):
    data = frame(g=LABELS[kind].iloc[PATTERN], h=np.zeros(12, int))
    sample = read("y ~ x | g + h:g", source(data))
    single, pair = sample.design.absorbed
    assert single.levels.tolist() == LABELS[kind].tolist()
    assert pair.levels.tolist() == [(0, label) for label in LABELS[kind]]
    assert codes(sample).dtype == codes(sample, 1).dtype == np.int32
    assert codes(sample).tolist() == codes(sample, 1).tolist() == PATTERN.tolist()
    assert new_codes(sample, data.iloc[[11, 1]]) == [3, 0]


@pytest.mark.parametrize("kind", ["text", "compact", "nullable", "floats", "dates", "categorical"])
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "arrow dtypes", "dask"])
def test_a_missing_label_drops_its_row(kind, library):
    pa = pytest.importorskip("pyarrow")
    data = frame(g=LABELS[kind].iloc[PATTERN])
    data["g"] = data.g.where(data.index != 0)
    convert = {
        "pandas": lambda: data,
        "polars": lambda: pytest.importorskip("polars").from_pandas(data),
        "pyarrow": lambda: pa.table(data),
        "arrow dtypes": lambda: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
        "dask": lambda: on_dask(data),
    }
    sample = read("y ~ x | g", convert[library]())
    assert (sample.counts.used, sample.counts.missing) == (11, {"g": 1})
    found = sample.design.absorbed[0].levels[codes(sample)]
    assert found.tolist() == data.g[1:].tolist()
    with pytest.raises(EslLinearError, match="missing values in g"):
        ols("y ~ x | g", convert[library](), missing="raise")


def test_booleans_and_python_dates_are_labels():
    days = [datetime.date(2020, 1, 1 + k) for k in PATTERN]
    sample = read("y ~ x | b + d", chunked(frame(b=np.arange(12) % 2 == 0, d=days)))
    assert sample.design.absorbed[0].levels.tolist() == [False, True]
    assert codes(sample, 1).tolist() == PATTERN.tolist()


def test_chunks_may_hold_integers_then_floats_but_not_text():
    first, second = frame(g=[1, 2, 2, 3]), frame(g=[1.0, 3.0, np.nan, 2.0])
    sample = read("y ~ x | g", lambda: [first, second, frame(g=[None, None])])
    assert codes(sample).tolist() == [0, 1, 1, 2, 0, 2, 1]
    with pytest.raises(EslLinearError, match="numbers in some chunks and text in others"):
        ols("y ~ x | g", lambda: [first, first.astype({"g": str})])
    long = frame(g=2**60 + PATTERN)
    with pytest.raises(EslLinearError, match=r"lost digits.*Int64"):
        ols("y ~ x | g", lambda: [first, long, long.astype(float)])
    with pytest.raises(EslLinearError, match="mixes text"):
        ols("y ~ x | g", frame(g=[7, "7", 7, "7"]))


@pytest.mark.parametrize(
    ("labels", "words"),
    [(["a", "?"], "means missing"), (["a", "a "], "str.strip"), ([1e17, 2e17], "rounded")],
)
def test_suspect_labels_are_refused(labels, words):
    with pytest.raises(EslLinearError, match=words):
        ols("y ~ x | g", frame(g=labels * 3))


def test_new_rows_are_matched_by_label_and_unseen_ones_stay():
    data = frame(g=[5, 5, 7, 7, 9, 7, 7], h=list("aabbbaa"))
    sample = read("y ~ x | g", data)
    new = frame(g=[7.0, 9.0, np.nan, 5.5, 5.0])
    assert new_codes(sample, new) == [1, -1, -1, 0]
    assert new_codes(sample, new.astype({"g": "category"})) == [1, -1, -1, 0]
    with pytest.raises(EslLinearError, match="holds text, but the model was fitted on numbers"):
        new_codes(sample, frame(g=["5"]))
    with pytest.raises(EslLinearError, match="needs 'g'"):
        new_codes(sample, {"x": [1.0]})
    sample = read("y ~ x | g:h", data)
    new = frame(g=[7, 5, 9, 7, 5], h=["b", "b", "b", None, "a"])
    assert new_codes(sample, new) == [2, -1, -1, 0]
    assert new_codes(sample, frame(g=[1], h=["z"])) == [-1]
    rebuilt = pd.MultiIndex.from_arrays([np.array([5, 7, 7]), np.array(["a", "a", "b"])])
    factor = replace(sample.design.absorbed[0], levels=rebuilt)
    sample = replace(sample, design=replace(sample.design, absorbed=(factor,)))
    assert new_codes(sample, new) == [2, -1, -1, 0]


def pruned(data, factors):
    """By the definition."""
    while True:
        sizes = [data.groupby(columns).y.transform("size") for columns in factors]
        if not (alone := (np.array(sizes) == 1).any(axis=0)).any():
            return data
        data = data[~alone]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([30, 600]), st.booleans())
def test_singletons_are_dropped_until_none_is_left(seed, rows, in_chunks):
    rng = np.random.default_rng(seed)
    a, b, c, d = (rng.integers(0, count, rows) for count in (rows // 3, rows // 3, 3, rows // 12))
    data = frame(a=a, b=b, c=c, d=d, w=rng.choice([0.0, 1, 2], rows, p=[0.05, 0.5, 0.45]))
    data.loc[rng.random(rows) < 0.05, "x"] = np.nan
    data = pd.concat([data, frame(a=[0] * 4, b=0, c=0, d=0, w=1.0)], ignore_index=True)
    complete = data[data.w > 0].dropna()
    left = pruned(complete, [["a"], ["b"], ["c", "d"]])
    source = chunked(data, rows // 4) if in_chunks else data
    sample = read("y ~ x | a + b + c:d", source, weights="w")
    assert (sample.counts.used, sample.counts.singletons) == (len(left), len(complete) - len(left))
    assert sample.counts.log_weights == pytest.approx(np.log(left.w).sum())
    for j, columns in enumerate([["a"], ["b"], ["c", "d"]]):
        assert codes(sample, j).tolist() == left.groupby(columns).ngroup().tolist()
        assert len(sample.design.absorbed[j].levels) == left.groupby(columns).ngroups


def test_a_long_chain_unravels():
    steps = np.arange(20_000)
    data = frame(a=np.r_[0, 0, 0, steps // 2], b=np.r_[0, 0, 0, (steps + 1) // 2])
    assert read("y ~ x | a + b", data).counts.singletons == len(steps) - 1


@pytest.mark.parametrize("source", [lambda data: data, chunked, on_dask])
def test_levels_and_centres_are_learned_without_the_singletons(source):
    data = frame(g=np.r_[9, PATTERN], h=["rare", *"ab" * 6])
    data.loc[0, "x"] = 100
    sample = read("y ~ center(x) + h | g", source(data))
    assert sample.design.encodings["h"].levels == ("a", "b")
    assert new_table(sample, data[1:]).values["center(x)"].mean() == pytest.approx(0)
    kept = wls("y ~ x | g", source(data.assign(w=1)), "w", singletons="keep")._sample
    assert (kept.counts.used, kept.counts.singletons) == (13, 0)


@pytest.mark.parametrize("source", [lambda data: data, chunked])
def test_a_row_that_a_transform_leaves_alone_is_dropped(source):
    data = frame(g=[0, 0, 1, 1, 1, 2, 2]).assign(x=[-50.0, 1, 2, 3, 4, 5, 6])
    with pytest.warns(EslLinearWarning, match="undefined"):
        sample = read("y ~ np.log(center(x)) | g", source(data))
    assert (sample.counts.used, sample.counts.singletons) == (5, 1)


@pytest.mark.parametrize("source", [lambda data: data, chunked])
@pytest.mark.parametrize("factors", ["g", "g:h"])
def test_nothing_left_is_explained(source, factors):
    with pytest.raises(EslLinearError, match=r"singletons.*coarser"):
        ols(f"y ~ x | {factors}", source(frame(g=range(12), h=PATTERN)))
    with pytest.raises(EslLinearError, match="missing in g"):
        ols(f"y ~ x | {factors}", source(frame(g=[None] * 12, h=PATTERN)))


def test_the_option_needs_a_bar_and_a_known_value():
    with pytest.raises(EslLinearError, match="no effect"):
        ols("y ~ x", frame(g=PATTERN), singletons="keep")
    with pytest.raises(EslLinearError, match="singletons"):
        ols("y ~ x | g", frame(g=PATTERN), singletons=None)


@pytest.mark.parametrize(("labels", "passes"), [(PATTERN, 1), (np.r_[9, PATTERN], 2)])
def test_only_singletons_cost_a_second_reading(labels, passes, monkeypatch):
    calls = []

    def chunks():
        calls.append(None)
        return chunked(frame(g=labels))()

    def stop(reader, design):
        raise InterruptedError

    monkeypatch.setattr(ChunkReader, "source", stop)
    with pytest.raises(InterruptedError):
        ols("y ~ x | g", chunks)
    assert len(calls) == passes
