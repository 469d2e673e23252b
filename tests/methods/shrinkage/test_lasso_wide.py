"""The lasso on data wide enough to be screened, and fits that leave their path for later."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from esl_linear import elastic_net, lasso, load, ridge
from esl_linear._methods.shrinkage import lasso_path as homotopy


def wide(kind="plain", rows=30, count=700):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, count)) + rng.normal(size=(rows, 1))
    if kind == "copies":
        x[:, count // 2 :] = x[:, : count // 2]
    if kind == "binary":
        x = (x > 1).astype(float)
    if kind == "low rank":
        x = x[:, :8] @ rng.normal(size=(8, count))
    if kind == "units":
        x *= 10 ** rng.uniform(-3, 3, count)
    y = x[:, :3].sum(axis=1) + rng.normal(size=rows) * (kind != "exact")
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("watched", [2, 250])
@pytest.mark.parametrize("kind", ["plain", "copies", "binary", "low rank", "units", "exact"])
def test_every_column_meets_the_optimality_conditions(kind, watched, monkeypatch):
    monkeypatch.setattr(homotopy, "_WATCHED", watched)
    data = wide(kind)
    path = lasso("y ~ .", data, standardize=False).path()
    x, lams, coefs = data.to_numpy()[:, :-1], path.table["lam"].to_numpy(), path.coefs.to_numpy()
    inner = (data["y"].to_numpy() - coefs[:, :1] - coefs[:, 1:] @ x.T) @ x
    signs = np.sign(coefs[:, 1:])
    excess = np.where(signs, np.abs(inner - lams[:, None] * signs), np.abs(inner) - lams[:, None])
    assert lams[-1] == 0
    assert excess.max() < 1e-11 * lams[0]


def test_a_fit_at_one_penalty_finds_its_path_only_when_asked():
    data = wide()
    path = lasso("y ~ .", data).path()
    model = lasso("y ~ .", data)
    fit = model.fit(lam=path.table["lam"][5])
    assert_allclose(fit.params, path.coefs.iloc[5], rtol=1e-12)
    assert fit.edf == path.table["edf"][5]
    assert "knots" not in vars(model._tuner.family)
    for each in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit), fit):
        assert each.fraction == path.table["fraction"][5]
        pd.testing.assert_frame_equal(each.path.coefs, path.coefs)


@pytest.mark.parametrize("kind", ["plain", "copies", "binary", "low rank", "units", "exact"])
def test_the_elastic_net_meets_the_optimality_conditions(kind):
    data = wide(kind, count=1200)
    path = elastic_net("y ~ .", data, standardize=False).path()
    x, lams, coefs = data.to_numpy()[:, :-1], path.table["lam"].to_numpy(), path.coefs.to_numpy()
    slopes, half = coefs[:, 1:], lams[:, None] / 2
    inner = (data["y"].to_numpy() - coefs[:, :1] - slopes @ x.T) @ x - half * slopes
    excess = np.where(slopes, np.abs(inner - half * np.sign(slopes)), np.abs(inner) - half)
    assert excess.max() < 1e-11 * lams[0]


def test_of_two_copies_the_first_enters():
    coefs = lasso("y ~ .", wide("copies")).path().coefs.to_numpy()[:, 1:]
    assert coefs[:, :350].any()
    assert not coefs[:, 350:].any()


def test_a_saved_wide_fit_holds_a_triangle_and_not_the_rows(tmp_path):
    fit = ridge("y ~ .", wide()).fit(lam=10)
    fit.save(tmp_path / "wide.zip")
    loaded = load(tmp_path / "wide.zip")
    assert not np.tril(loaded._fit.sample.moments.r, -1).any()
    assert str(loaded.summary()) == str(fit.summary())


@pytest.mark.parametrize("intercept", [True, False])
def test_very_wide_ridge_equals_refitting_without_each_row(intercept):
    data, lam = wide(rows=12, count=1100), 300.0
    weights = np.linspace(0.5, 2, 12)
    formula = "y ~ ." if intercept else "y ~ 0 + ."
    fit = ridge(formula, data, weights=weights, standardize=False).fit(lam=lam)
    x, y = data.to_numpy()[:, :-1], data["y"].to_numpy()

    def solution(rows):
        w = weights[rows]
        x_mean, y_mean = (intercept * np.average(v[rows], 0, w) for v in (x, y))
        centred = x[rows] - x_mean
        slopes = centred.T @ np.linalg.solve(
            centred @ centred.T + np.diag(lam / w), y[rows] - y_mean
        )
        return y_mean - x_mean @ slopes, slopes

    assert_allclose(fit.params[int(intercept) :], solution(slice(None))[1], rtol=1e-8)
    left_out = (solution(np.arange(12) != i) for i in range(12))
    errors = np.array([y[i] - a - x[i] @ b for i, (a, b) in enumerate(left_out)])
    assert_allclose(fit.loocv, np.average(errors**2, weights=weights), rtol=1e-10)


def test_copies_and_complements_of_columns_change_nothing():
    data = wide("binary", count=60)
    x = data.drop(columns="y")
    more = pd.concat([data, x.add_prefix("same_"), (1 - x).add_prefix("not_")], axis=1)
    expected = lasso("y ~ .", data).fit(lam=0.5).params
    found = lasso("y ~ .", more).fit(lam=0.5).params
    assert_allclose(found, expected.reindex(found.index, fill_value=0), atol=1e-10)
