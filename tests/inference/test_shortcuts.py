"""Results that avoid refits or filled dummies, against their definitions."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearWarning, anova, cross_validate, ols
from esl_linear._data import table
from tests.support import assert_close


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcy"))
    g = rng.permutation(300) % 40
    return d.assign(g=g, h=g % 3, w=rng.uniform(0.2, 5, 300), f=rng.integers(1, 4, 300))


def rss(d, *columns):
    x = np.column_stack([np.ones(len(d)), *columns])
    return np.square(d.y - x @ np.linalg.lstsq(x, d.y, rcond=None)[0]).sum()


@pytest.mark.parametrize("start", ["", "0 +"])
def test_type_2_beside_an_aliased_column(rows, start):
    d = rows.assign(z=rows.a + rows.b + 3)
    with pytest.warns(EslLinearWarning, match="Aliased"):
        found = anova(ols(f"y ~ {start} C(h) + a + b + z + c * w", d).fit(), typ=2)
    rest = (np.eye(3)[d.h], d.a, d.b)
    main = rss(d, *rest, d.c, d.w)
    expected = [rss(d, *rest, d.w) - main, main - rss(d, *rest, d.c, d.w, d.c * d.w)]
    assert_close(found.loc[["c", "c:w"], "sum_sq"].to_numpy(), expected, rtol=1e-9)
    assert found.loc[["a", "b", "z", "c"], "df"].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("right", ["C(g) + a + b", "0 + C(g) + a", "C(g, Treatment(7))"])
@pytest.mark.parametrize(("kind", "power"), [("HC0", 0), ("HC2", 1), ("HC3", 2)])
def test_sandwich_with_many_levels(rows, right, kind, power, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_ROWS", 149)
    copies = rows.loc[rows.index.repeat(rows.f)].reset_index(drop=True)
    root = np.sqrt(copies.w.to_numpy())
    x = np.asarray(ols(f"y ~ {right}", copies).exog) * root[:, None]
    inverse, y = np.linalg.pinv(x), copies.y.to_numpy() * root
    pulls = inverse * (y - x @ inverse @ y) / (1 - np.diag(x @ inverse)) ** (power / 2)
    fit = ols(f"y ~ {right}", rows, weights="w", freq_weights="f").fit(cov_type=kind)
    np.testing.assert_allclose(fit.cov_params(), pulls @ pulls.T, rtol=1e-10, atol=1e-13)


def test_one_row_in_one_of_many_levels(rows):
    rows.loc[17, "g"] = 99
    with pytest.warns(EslLinearWarning, match="leverage 1"):
        errors = ols("y ~ C(g) + a", rows).fit(cov_type="HC3").bse
    others = ols("y ~ C(g) + a", rows.drop(17)).fit(cov_type="HC3").bse
    assert errors.index[errors.isna()].tolist() == ["C(g)[T.99]"]
    assert_close(errors.dropna(), others, rtol=1e-11)


@pytest.mark.parametrize("outlier", [1, 1e3, 1e7])
def test_a_fold_for_each_row(rows, outlier):
    d = rows[:40].copy()
    d.loc[3, "a"] = d.loc[9, "b"] = outlier
    root = np.sqrt(d.w.to_numpy())
    x, y = np.c_[np.ones(40), d.a, d.b] * root[:, None], d.y.to_numpy() * root
    squares = np.empty(40)
    for i in range(40):
        q, r = np.linalg.qr(np.delete(x, i, 0))
        squares[i] = (y[i] - x[i] @ np.linalg.solve(r, q.T @ np.delete(y, i))) ** 2
    found = cross_validate(ols("y ~ a + b", d, weights="w"), folds=40)
    expected = [squares.sum() / d.w.sum(), (squares / d.w).std() / 40**0.5]
    assert_close([found.mse, found.se], expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("term", "warning"), [("C(h)", "one fold only"), ("I(1.0 * (h == 9))", "cannot be estimated")]
)
def test_a_row_that_the_others_cannot_predict(rows, term, warning):
    d = rows[:40].copy()
    d.loc[5, "h"] = 9
    model, found = ols(f"y ~ a + {term}", d), []
    for folds in (40, np.arange(40)):
        with pytest.warns(EslLinearWarning, match=warning):
            error = cross_validate(model, folds=folds)
        found.append([error.mse, error.se])
    assert_close(*found, rtol=1e-11)
