"""Rank and perfect fits, when values are stored more coarsely or more exactly than usual."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearWarning, lasso, load, ols, pcr
from tests.linalg.exact import rational, solve
from tests.support import assert_close


def exact_params(y, *columns):
    x = rational(np.column_stack([np.ones(len(y)), *columns]).astype(float))
    return solve(x.T @ x, x.T @ rational(np.asarray(y, float)))[:, 0].astype(float)


@pytest.fixture
def single(d):
    d = d.astype({"x": "float32", "z": "float32"})
    return d.assign(s=d.x - d.z)


@pytest.mark.parametrize(
    "held",
    [lambda d: d, lambda d: lambda: [d[:9], d[9:]], lambda d: d.astype({"s": "Float32"})],
    ids=["memory", "chunks", "nullable"],
)
def test_a_float32_difference_is_aliased(single, held, tmp_path):
    with pytest.warns(EslLinearWarning, match="'s' is a combination of 'x', 'z'\\."):
        fit = ols("y ~ x + z + s", held(single)).fit()
    assert_close(fit.params, [*exact_params(single.y, single.x, single.z), None])
    fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert loaded.predict(single).notna().all()
    assert str(loaded.summary()) == str(fit.summary())


def test_shrinkage_does_not_fit_the_rounding_of_float32(single):
    assert len(pcr("y ~ x + z + s", single).path().table) == 3
    assert lasso("y ~ x + z + s", single).fit(lam=0).params[1:].abs().max() < 10


@pytest.mark.parametrize("formula", ["y ~ x + z + s", "y ~ center(x) + center(z) + center(s)"])
@pytest.mark.parametrize("digits", [15, 17])
def test_float32_values_held_as_float64_are_aliased(single, formula, digits):
    held = single[["y", "x", "z", "s"]].astype(float).map(lambda v: float(f"{v:.{digits}g}"))
    with pytest.warns(EslLinearWarning, match="Aliased: '[a-z(]*s.?' is a combination"):
        ols(formula, held).fit()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_honest_float32_columns_keep_their_coefficients(d, dtype):
    year = 1995.0 + np.arange(24)
    columns = {"year": year, "square": year**2, "far": 1e6 + d.x, "month": 2000 + d.k / 12}
    data = pd.DataFrame(columns).astype("float32").astype(dtype).assign(y=d.y)
    fit = ols("y ~ year + square + far", data).fit()
    assert_close(fit.params, exact_params(d.y, data.year, data.square, data.far))
    month = data.month.astype(float)
    fit = ols("y ~ month + I(month.astype('float64') ** 2)", data).fit()
    assert_close(fit.params, exact_params(d.y, month, month**2))


@pytest.mark.parametrize("rows", [50, 100_000])
def test_long_integers_are_exact(rows):
    rng = np.random.default_rng(0)
    t = 1_700_000_000_000_000 + rng.integers(0, 1000, rows)
    data = pd.DataFrame({"t": t, "y": t + rng.integers(-4, 5, rows)})
    fit = ols("y ~ t", data).fit()
    assert_close(fit.rss, (fit.resid**2).sum())
    assert_close(fit.rss, ols("y ~ t", data - t[0]).fit().rss)
    with pytest.warns(EslLinearWarning, match="perfect"):
        ols("y ~ t", data.assign(y=t + 7)).fit()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("formula", ["y ~ . - x", "y ~ poly(x, 30, raw=True)"])
def test_a_numerically_singular_fit_predicts_its_own_rows(formula, seed):
    rng, grid = np.random.default_rng(seed), np.linspace(0, 1, 100)
    spectra = np.exp(-(((grid - rng.random((200, 1))) / 0.2) ** 2)) * rng.random((200, 1))
    data = pd.DataFrame(spectra).add_prefix("v").assign(x=rng.random(200), y=rng.normal(size=200))
    with pytest.warns(EslLinearWarning, match="rounding error decides.*ridge.*poly"):
        fit = ols(formula, data).fit()
    assert fit.predict(data).notna().all()
