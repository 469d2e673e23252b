"""The elastic net, against its optimality conditions, scikit-learn and glmnet."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearError, datasets, elastic_net, lasso, load, ridge
from tests.methods.awkward_designs import KINDS, Problem, problem
from tests.support import assert_close, from_glmnet, reference

FORMULA = "target ~ ."
DATA = datasets.load("diabetes")


def assert_optimal(case, alpha):
    path = case.model(partial(elastic_net, l1_ratio=alpha)).path()
    x, y, scale = case.penalised()
    lengths, lam = np.linalg.norm(x, axis=0), path.table["lam"].to_numpy()[:, None]
    slopes = path.coefs.to_numpy()[:, int(case.intercept) :] * scale
    gradient = (y - slopes @ x.T) @ x - lam * (1 - alpha) * slopes
    pull = lam * alpha
    gap = np.where(slopes == 0, np.abs(gradient) - pull, np.abs(gradient - pull * np.sign(slopes)))
    size = np.linalg.norm(y) + np.linalg.norm(case.y) + np.abs(slopes) @ lengths
    assert (gap <= 1e-11 * (np.outer(size, lengths) + pull)).all()
    assert not alpha or not slopes[0].any() or not lam[0]


@pytest.mark.filterwarnings("ignore::esl_linear.EslLinearWarning")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), alpha=st.sampled_from([0.5, 0.01, 0.9, 0.999]))
def test_every_model_of_the_path_is_optimal(kind, seed, alpha):
    assert_optimal(problem(kind, seed), alpha)


def test_wide_data_can_have_more_active_columns_than_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(15, 200)) + rng.normal(size=(15, 1))
    case = Problem(x, x[:, :5].sum(axis=1), None, True, True)
    assert_optimal(case, 0.1)
    fit = case.model(partial(elastic_net, l1_ratio=0.1)).fit(lam=5)
    active = fit.params.to_numpy()[1:] != 0
    squares = np.linalg.svd(case.penalised()[0][:, active], compute_uv=False) ** 2
    assert active.sum() > 15
    assert_close(fit.edf, (squares / (squares + 5 * 0.9)).sum(), rtol=1e-10)


@pytest.mark.parametrize("case", reference("elastic_net")["cases"])
def test_coefficients_are_glmnets(case):
    w = DATA.age.to_numpy(float) if case["weighted"] else np.ones(len(DATA))
    ratio, unit = from_glmnet(case["alpha"], DATA.target, w)
    model = elastic_net(FORMULA, DATA, l1_ratio=ratio, standardize=case["standardize"], weights=w)
    lam = unit * np.array(reference("elastic_net")["lambda"])
    assert_close(model.path(lam=lam).coefs.to_numpy(), np.array(case["coefs"]), rtol=1e-7)


def test_coefficients_and_held_out_error_are_scikit_learns():
    linear = pytest.importorskip("sklearn.linear_model")
    x, alphas = DATA.drop(columns="target"), np.array([30, 3, 0.3])
    peer = linear.ElasticNetCV(l1_ratio=0.7, alphas=alphas, cv=13, tol=1e-14, max_iter=10**6)
    peer.fit(x, DATA.target)
    model = elastic_net(FORMULA, DATA, l1_ratio=0.7, standardize=False)
    path = model.path(lam=442 * alphas, folds=np.arange(442) // 34)
    assert_close(path.table["cv_mse"].to_numpy(), peer.mse_path_.mean(axis=1), rtol=1e-8)
    assert_close(model.fit(lam=442 * peer.alpha_).params.to_numpy()[1:], peer.coef_, rtol=1e-7)


@pytest.mark.parametrize(("l1_ratio", "method"), [(0, ridge), (1, lasso)])
@pytest.mark.parametrize("lam", [0, 40, 4000])
def test_its_ends_are_ridge_and_the_lasso(l1_ratio, method, lam):
    fit = elastic_net(FORMULA, DATA, l1_ratio=l1_ratio).fit(lam=lam)
    expected = method(FORMULA, DATA).fit(lam=lam)
    assert_close(fit.params, expected.params, rtol=1e-11)
    assert_close([fit.edf, fit.rss], [expected.edf, expected.rss], rtol=1e-11)


def test_kept_terms_are_not_penalised_and_count_fully():
    fit = elastic_net(FORMULA, DATA, keep=["age", "sex"], standardize=False).fit(lam=5000)
    x, slopes = DATA.drop(columns="target"), fit.params.iloc[1:]
    x, penalty = x - x.mean(), 2500.0 * ~slopes.index.isin(["age", "sex"])
    inner, active = (fit.resid @ x).to_numpy(), (slopes != 0).to_numpy()
    gap = inner - penalty * (slopes + np.sign(slopes))
    assert np.abs(gap[active]).max() < 1e-7
    assert not active.all() and (np.abs(inner[~active]) < 2500).all()
    gram = (x.T @ x).to_numpy()[np.ix_(active, active)]
    smoother = np.linalg.solve(gram + np.diag(penalty[active]), gram)
    assert_close(fit.edf, np.trace(smoother), rtol=1e-10)


def test_a_fold_for_each_group_is_the_same_as_labelled_folds():
    model, labels = elastic_net(FORMULA, DATA), np.arange(442) % 4
    paths = [
        model.path(lam=[1e3, 50], **o) for o in ({"folds": 4, "groups": labels}, {"folds": labels})
    ]
    assert_close(paths[0].table["cv_mse"], paths[1].table["cv_mse"], rtol=1e-11)


def test_copies_share_their_slope():
    params = elastic_net(FORMULA, DATA.assign(copy=DATA.bmi)).fit(lam=100).params
    assert params["bmi"] > 0
    assert_close(params["copy"], params["bmi"], rtol=1e-11)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("fraction", [1e-7, 0.3, 1])
def test_fraction_is_a_share_of_the_least_squares_norm(l1_ratio, fraction):
    model = elastic_net(FORMULA, DATA, l1_ratio=l1_ratio)
    fit, end = model.fit(fraction=fraction), model.fit(lam=0)
    norms = [f.params_standardized.iloc[1:].abs().sum() for f in (fit, end)]
    assert_close([norms[0] / norms[1], fit.fraction], [fraction] * 2, rtol=1e-9)


def test_a_saved_fit_keeps_its_ratio(tmp_path):
    fit = elastic_net(FORMULA, DATA, l1_ratio=0.25).fit(lam=100)
    fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert loaded.l1_ratio == 0.25 and "L1 ratio" in str(loaded.summary())
    pd.testing.assert_series_equal(loaded.model.fit(lam=100).params, fit.params)


@pytest.mark.parametrize("l1_ratio", [-0.1, 2, np.nan, "half", [0.1, 0.9]])
def test_a_ratio_must_be_one_number_from_0_to_1(l1_ratio):
    with pytest.raises(EslLinearError, match="l1_ratio must be a number"):
        elastic_net(FORMULA, DATA, l1_ratio=l1_ratio)


def test_ridge_never_reaches_a_fraction_of_0():
    with pytest.raises(EslLinearError, match="fraction above 0"):
        elastic_net(FORMULA, DATA, l1_ratio=0).fit(fraction=0)
