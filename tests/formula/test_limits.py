"""Input past a limit is refused before its memory is allocated."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from esl_linear import ols
from esl_linear._formula.expressions.transforms import TRANSFORMS
from tests.formula.design.support import refused
from tests.support import correlated

ROWS = np.arange(20_000)
TALL = pd.DataFrame({"y": np.sin(ROWS), "id": ROWS, "a": ROWS % 4000, "b": ROWS // 5})
TALL = TALL.assign(c=ROWS % 3999, text=(ROWS % 5001).astype(str), levels=ROWS % 21)
WIDE = correlated(10, 500)
NAMES = list(WIDE.columns[:-1])

LEVELS, TERMS, DEPTH = "over 5,000 levels", "over 100,000 terms", "over 100 deep"
CELLS = "over 100,000,000 cells"
PAST_A_LIMIT = {
    "identifiers": ("C(id)", TALL, LEVELS),
    "one level too many": ("text", TALL, LEVELS),
    "levels with contrasts": ("C(id, Helmert)", TALL, LEVELS),
    "listed levels": ("C(a, levels=range(10**9))", TALL, "at most 5,000"),
    "polynomial contrasts": ("C(levels, Poly)", TALL, "past 20 levels"),
    "all pairs": (".**2", WIDE, TERMS),
    "a huge power": (".**999999", WIDE, TERMS),
    "two long sums": (f"({'+'.join(NAMES[:250])}):(.**2)", WIDE, TERMS),
    "a long product": ("*".join(NAMES), WIDE, TERMS),
    "a long sum": ("+".join(["x0"] * 100_002), WIDE, TERMS),
    "brackets": ("(" * 101 + "x0" + ")" * 101, WIDE, DEPTH),
    "calls": ("abs(" * 5000 + "x0" + ")" * 5000, WIDE, DEPTH),
    "signs": ("I(" + "-" * 101 + "x0)", WIDE, DEPTH),
    "very many signs": ("I(" + "-" * 5000 + "x0)", WIDE, DEPTH),
    "methods": ("x0" + ".abs()" * 500, WIDE, DEPTH),
    "crossed factors": ("C(a):C(b)", TALL, CELLS),
    "added factors": ("C(a) + C(b) + C(c)", TALL, CELLS),
    "dense contrasts": ("C(a, Sum) + C(b, Helmert) + C(c, Diff)", TALL, CELLS),
}


@pytest.mark.parametrize(("right", "data", "limit"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_refused_in_little_memory(right, data, limit):
    tracemalloc.start()
    try:
        with refused(limit):
            ols(f"y ~ {right}", data)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_too_many_factors_in_one_interaction():
    flags = (WIDE.median() < WIDE).assign(y=WIDE.y)
    with refused("crosses over 8 factors"):
        ols("y ~ " + ":".join(NAMES[:9]), flags)


def test_the_limits_themselves_are_allowed():
    assert len(ols("y ~ " + "(" * 100 + "x0" + ")" * 100, WIDE).exog_names) == 2
    assert len(ols("y ~ " + "abs(" * 99 + "x0" + ")" * 99, WIDE).exog_names) == 2
    assert len(ols(f"y ~ I({' + '.join(NAMES)})", WIDE).exog_names) == 2


@pytest.mark.parametrize("wide", ["poly(id, 50)", "poly(center(id), 50)", "bs(id, df=50)"])
def test_refused_before_a_wide_transform_learns(wide, monkeypatch):
    for name in ("poly", "bs"):
        monkeypatch.setattr(TRANSFORMS[name], "learn", lambda *_, **__: pytest.fail("It learned"))
    with refused(CELLS):
        ols(f"y ~ {wide}:C(a)", TALL)


def test_a_few_columns_of_a_wide_transform_are_allowed():
    assert len(ols("y ~ I(bs(id, df=250)[:, 100]):C(id % 50)", TALL).exog_names) == 51
