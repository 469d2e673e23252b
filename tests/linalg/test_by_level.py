"""Eliminating a wide set of dummies loses no digit, against exact arithmetic."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearWarning, ols
from esl_linear._data import reduction
from tests.support import assert_close


def panel(rows=600, levels=45):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": pd.Categorical(rng.integers(1, levels, rows), range(levels))})
    data.loc[0, "g"] = 0  # a reference level with one row
    data = data.assign(year=rng.integers(1990, 2021, rows) + 0.1, w=rng.integers(1, 4, rows) ** 2)
    return data.assign(y=1e9 + data["year"] ** 2 + rng.normal(size=rows), x=rng.normal(size=rows))


def exact_slopes(data, first, second):
    """Two slopes and the RSS, from the exact cross-products within levels."""
    cross = np.zeros((3, 3), object)
    for _, rows in data.assign(a=first, b=second).groupby("g", observed=True):
        z = np.array([[Fraction(v) for v in row] for row in rows[["a", "b", "y"]].to_numpy()])
        w = np.array([Fraction(int(v)) for v in rows["w"]])
        z = z - w @ z / w.sum()
        cross += z.T * w @ z
    (a, b, p), (_, c, q), (_, _, total) = cross
    slopes = (c * p - b * q) / (a * c - b * b), (a * q - b * p) / (a * c - b * b)
    return [float(value) for value in (*slopes, total - slopes[0] * p - slopes[1] * q)]


@pytest.mark.parametrize("start", ["1", "0"])
@pytest.mark.parametrize("size", [600, 100])
def test_the_careful_path_is_exact(start, size):
    data = panel().sort_values("g")
    chunks = lambda: (data[i : i + size] for i in range(0, 600, size))  # noqa: E731
    fit = ols(f"y ~ {start} + g + year + I(year**2)", chunks, weights="w").fit()
    expected = exact_slopes(data, data["year"], data["year"] ** 2)
    assert_close([*fit.params.iloc[-2:], fit.rss], expected, rtol=1e-14)


def test_a_rare_reference_keeps_the_fast_path(monkeypatch):
    monkeypatch.setattr(reduction, "SMALL_CELLS", 0)
    monkeypatch.setattr(reduction, "_careful_moments_by_level", None)
    data = panel().assign(y=lambda d: d["y"] - d["year"] ** 2)
    fit = ols("y ~ g + year + x", data, weights="w").fit()
    expected = exact_slopes(data, data["year"], data["x"])
    assert_close([*fit.params.iloc[-2:], fit.rss], expected, rtol=1e-9)


def test_a_column_that_is_constant_within_levels_is_aliased(monkeypatch):
    monkeypatch.setattr(reduction, "SMALL_CELLS", 0)
    data = panel().assign(size=lambda d: np.sqrt(d["g"].astype(float)))
    with warnings.catch_warnings(action="ignore", category=EslLinearWarning):
        assert ols("y ~ g + size + x", data).fit().aliased == ["size"]
