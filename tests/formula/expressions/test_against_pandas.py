"""Generated terms equal the column that pandas computes, or are refused."""

import os
import random
import warnings
from collections import Counter

import numpy as np
import pandas as pd

from esl_linear import EslLinearError, ols

TRIALS = int(os.environ.get("ESL_EXPRESSION_TRIALS", "300"))
N = 30
STARTS = [
    *["x", "x", "z", "k", "(big % 7)", "(big - 10**17)", "big.diff()", "big.rank()", "(k**2)"],
    *["big.isin([10**17 + 1, 10**17 + 4]).astype(int)", "k.map(str).str.len()", "day.dt.month"],
    *[
        "big.astype(str).str[-1].astype(int)",
        "g.map({'a': 1, 'b': 5, 'c': 2})",
        "day.diff().dt.days",
    ],
    *["(k + 1).astype(str).str[-1].astype(int)", "g.str.upper().map(lambda s: ord(s))"],
]
STEPS = [
    *["{}.groupby(g).transform('mean')", "{}.groupby(g).cumsum()", "{}.groupby(g).shift(1)"],
    *["{}.groupby(level=0).transform('max')", "{}.groupby(g).rank()", "{}.groupby(g).cumcount()"],
    *[
        "{}.groupby(g).rolling(2).mean().droplevel(0)",
        "{}.groupby(g).ffill()",
        "{}.rolling(3).sum()",
    ],
    *[
        "{}.groupby(g).transform(lambda s: s.fillna(s.mean()))",
        "{}.rolling(3, min_periods=1).mean()",
    ],
    *["{}.expanding().mean()", "{}.ewm(span=3).mean()", "{}.shift(-1)", "{}.diff()", "{}.cummax()"],
    *["{}.sort_values(kind='stable')", "{}.sort_index(kind='stable')", "{}[::-1]", "{}.cumsum()"],
    *[
        "{}.iloc[::-1].reset_index(drop=True)",
        "{}.rank()",
        "{}.fillna(0)",
        "{}.fillna(z)",
        "{}.bfill()",
    ],
    *["{}.interpolate()", "{}.clip(1, 6)", "{}.where(z > 0, 2)", "{}.add(x, fill_value=0)"],
    *["({} - z)", "({} * z.values[::-1])", "({0} - {0}.mean())", "np.abs({})", "{}.replace(1, 9)"],
]
ENDS = ["{}"] * 5 + ["{}.values[::-1]", "np.roll({}, 2)", "np.where(z > 0, {}, 1)"]
INDEXES = [
    lambda rng: pd.RangeIndex(N),
    lambda rng: pd.Index(rng.permutation(N)),
    lambda rng: pd.Index(rng.integers(0, 9, N)),
    lambda rng: pd.date_range("2020-01-01", periods=N)[rng.permutation(N)],
    lambda rng: pd.MultiIndex.from_product([range(6), range(5)], names=["unit", "t"]),
]


def frame(seed):
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=N) for name in "yxz"}
    columns["x"][rng.integers(0, N, seed % 4)] = np.nan
    columns |= {
        "k": rng.integers(0, 20, N),
        "big": 10**17 + rng.permutation(N),
        "g": rng.choice(list("abc"), N),
        "day": pd.to_datetime(rng.integers(0, 900, N), unit="D"),
    }
    return pd.DataFrame(columns).set_axis(INDEXES[seed % 5](rng))


def by_pandas(term, data):
    """The term as a column, or None if pandas has no column to fit."""
    try:
        value = eval(term, {"np": np, **dict(data.items())})
        column = data.assign(v=value).v.astype(float)
    except Exception:
        return None
    return column if column.count() > 4 and column.std() > 1e-6 else None


def outcome(seed):
    pick, data = random.Random(seed), frame(seed)
    term = pick.choice(STARTS)
    for step in [*pick.choices(STEPS, k=pick.randint(1, 3)), pick.choice(ENDS)]:
        term = step.format(term)
    if (column := by_pandas(term, data)) is None:
        return "no column"
    try:
        actual = ols(f"y ~ I({term})", data).fit()
    except EslLinearError as error:
        panel = isinstance(data.index, pd.MultiIndex) and "from one unit" in str(error)
        return "crosses units" if panel else "refused"
    expected = ols("y ~ v", data.assign(v=column.to_numpy())).fit()
    same = actual.nobs == expected.nobs and np.allclose(actual.params, expected.params, rtol=1e-8)
    return "equal" if same else f"wrong on frame {seed}: {term}"


def test_a_term_is_the_column_that_pandas_computes_or_is_refused():
    with warnings.catch_warnings(action="ignore"):
        counts = Counter(map(outcome, range(TRIALS)))
    print(counts)
    assert not [name for name in counts if name.startswith("wrong")]
    assert counts["equal"] + counts["crosses units"] > 0.7 * TRIALS
    assert counts["refused"] < 0.05 * TRIALS
