"""Data that may have been misread are refused, with a remedy that works."""

import io

import numpy as np
import pandas as pd
import pytest

from esl_linear import cross_validate, ols, split
from tests.formula.design.support import refused, warned
from tests.support import assert_close

USES = {
    "absorbed": lambda data: ols("y ~ x | s", data).fit(),
    "clusters": lambda data: ols("y ~ x", data).fit(cluster="s"),
    "folds": lambda data: cross_validate(ols("y ~ x", data), folds="s"),
    "groups": lambda data: cross_validate(ols("y ~ x", data), folds=3, groups="s"),
}


@pytest.mark.parametrize("typed", ["B", "b ", " b", "b\xa0", "\ufeffb", "?", ""])
def test_a_mistyped_level(d, typed):
    d.loc[1, "g"] = typed
    with refused(repr(typed), "C(g)"):
        ols("y ~ g", d)
    assert (
        ols("y ~ C(g)", d).fit().rank == ols("y ~ g", d.astype({"g": "category"})).fit().rank == 4
    )


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["+", "-", "0"], ["<1", "2", "5+", "never"]]
)
def test_levels_that_only_look_mistyped(d, levels):
    assert ols("y ~ s", d.assign(s=np.resize(levels, 24))).fit().rank == len(levels)


@pytest.mark.parametrize("use", USES.values(), ids=list(USES))
@pytest.mark.parametrize("respell", [lambda s: s + " ", lambda s: s.str.upper()])
@pytest.mark.parametrize("rows", [[0], range(0, 24, 2)])
def test_mistyped_labels(d, use, respell, rows):
    labels = "s" + d.cl.astype(str)
    d["s"] = labels.mask(d.index.isin(rows), respell(labels))
    odd = d.index.isin(rows)
    for data in (d, lambda: [d[odd], d[~odd]]):
        with refused("separate levels", "Categorical"):
            use(data)
    use(d.astype({"s": "category"}))


@pytest.mark.parametrize("use", [*USES.values(), lambda data: split(data, groups="s")])
@pytest.mark.parametrize("first", [np.float64(1e18), np.float32(1e8)])
def test_identifiers_that_have_lost_digits(d, use, first):
    with refused("rounded to one", "Int64"):
        use(d.assign(s=first + d.cl.astype(first.dtype)))


def test_long_identifiers_held_as_integers(d):
    fit = ols("y ~ x | s", d.assign(s=10**18 + d.cl)).fit()
    assert fit.params["x"] == pytest.approx(1.52333, abs=5e-6)


@pytest.mark.parametrize("first", ["y", "k", "g", "id", "cl1"])
def test_shifted_columns(d, first):
    d = d.assign(id=np.arange(1, 25), cl1=d.cl + 1)
    text = d[list(dict.fromkeys([first, "y", "x", "z"]))].to_csv(index=False)
    text = text.replace("\n", ",\n").replace(",\n", "\n", 1)
    with refused("index_col=False"):
        ols("y ~ x", pd.read_csv(io.StringIO(text)))


def test_an_empty_last_column_is_no_shift(d):
    d["notes"] = np.nan
    for rows in (d, d[d.g != "a"], d.sample(frac=1, random_state=0), pd.concat([d, d])):
        assert ols("y ~ x", rows).fit().nobs == len(rows)


def test_gaps_that_leave_few_rows_are_named(d):
    d = pd.concat([d] * 10, ignore_index=True)
    d = d.assign(a=d.x.where(d.index <= 120), b=d.z.where((d.index >= 120) | (d.index == 0)))
    with refused("Missing values remove 238 of the 240 rows", "a (119), b (119)", "one level"):
        ols("y ~ .", d)
    with warned("Missing values remove 160", "a (160)"):
        ols("y ~ a", d.assign(a=d.x.where(d.g == "a")))


def test_the_bar_always_absorbs(d):
    flags = d.assign(a=d.x > 8, b=d.h == "u")
    found = ols("y ~ a | b", flags).fit().params
    assert_close(found, ols("y ~ a + b", flags).fit().params[["a[T.True]"]])


@pytest.mark.parametrize(
    "store",
    [
        lambda v: v,
        lambda v: v.astype(float),
        lambda v: pd.read_csv(io.StringIO(v.to_csv(index=False))).iloc[:, 0],
        lambda v: v.astype(float).map(lambda x: float(f"{x:.9g}")),
    ],
)
def test_the_rounding_of_float32_gets_no_coefficient(d, store):
    d["v"] = store(np.log((d.cl + 1.37) ** 3 / 1.03**d.t).astype(np.float32))
    with warned("Aliased: 'v'"):
        fit = ols("y ~ x + v | cl + t", d).fit()
    assert fit.params["x"] == pytest.approx(1.53494, abs=5e-6)


@pytest.mark.parametrize("step", [1, 3600, 86400])
def test_timestamps_keep_their_rank(d, step):
    seconds = 1_699_920_000.0 + step * np.arange(24)
    d = d.assign(start=seconds, end=seconds + d.k)
    assert ols("y ~ start + end", d).fit().rank == 3
