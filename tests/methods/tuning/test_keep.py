"""Terms that are not penalised, against optimality conditions, explicit formulas and glmnet."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import esl_linear as esl
from esl_linear import EslLinearError
from tests.support import assert_close, from_glmnet, reference

KEEP = ["g", "x0"]


def problem(seed, rows, columns):
    """The data, [1, X], and the scale of each column's penalty."""
    rng = np.random.default_rng(seed)
    x = 3 + rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    data = pd.DataFrame(x).add_prefix("x").assign(g=np.resize(["a", "b", "c"], rows))
    data = data.assign(y=x[:, :3].sum(axis=1) + rng.normal(size=rows), w=rng.uniform(1, 2, rows))
    design = esl.ols("y ~ .", data, weights="w").exog
    scale = np.sqrt(np.diag(np.cov(design.T, aweights=data["w"], ddof=0)))
    scale[:4] = 0
    return data, design, scale


shapes = st.tuples(st.integers(0, 99), st.integers(12, 30), st.integers(3, 40))


@given(shapes, st.floats(0.1, 50))
def test_ridge_is_its_explicit_formula(shape, lam):
    data, x, scale = problem(*shape)
    model, w = esl.ridge("y ~ .", data, weights="w", keep=KEEP), data["w"].to_numpy()
    fit, inverse = model.fit(lam=lam), np.linalg.inv(x.T * w @ x + lam * np.diag(scale**2))
    smoother = inverse @ x.T * w
    leverage = np.diag(x @ smoother)
    assert_close(fit.params, smoother @ data["y"], rtol=1e-6)
    assert_close(fit.leverage, leverage, rtol=1e-7)
    assert_close(fit.edf + 1, leverage.sum(), rtol=1e-7)
    assert_close(fit.bound, np.square(fit.params * scale).sum(), rtol=1e-7)
    assert_close(fit.bse**2, fit.sigma2 * np.diag(smoother / w @ smoother.T), rtol=1e-6)
    assert_close(fit.loocv, np.average((fit.resid / (1 - leverage)) ** 2, weights=w), rtol=1e-6)
    assert_close(fit.rsquared, 1 - fit.rss / esl.ols("y ~ 1", data, weights="w").fit().rss)
    posterior = model.fit(lam=lam, cov_type="posterior")
    assert_close(posterior.bse**2, fit.sigma2 * np.diag(inverse), rtol=1e-6)
    assert_close(model.fit(edf=fit.edf).lam, lam, rtol=1e-6)


@given(shapes, st.floats(0.1, 50))
def test_the_lasso_meets_its_optimality_conditions(shape, lam):
    data, x, scale = problem(*shape)
    fit = esl.lasso("y ~ .", data, weights="w", keep=KEEP).fit(lam=lam)
    pull, params = x.T @ (data["w"] * fit.resid), fit.params.to_numpy()
    assert np.abs(pull - lam * scale * np.sign(params))[params != 0].max() < 1e-8
    assert (np.abs(pull) <= lam * scale + 1e-8).all()
    assert fit.edf == np.count_nonzero(params) - 1


@pytest.mark.parametrize("case", reference("keep")["cases"])
def test_coefficients_are_glmnets_with_a_penalty_factor_of_zero(case):
    data, keep = esl.datasets.load("diabetes"), reference("keep")["keep"]
    w = data.age.to_numpy(float) if case["weighted"] else np.ones(len(data))
    ratio, unit = from_glmnet(case["alpha"], data.target, w)
    method = {0: esl.ridge, 1: esl.lasso}.get(ratio, partial(esl.elastic_net, l1_ratio=ratio))
    model = method("target ~ .", data, standardize=case["standardize"], weights=w, keep=keep)
    columns = data.shape[1] - 1
    factor = columns / (columns - len(keep))  # glmnet scales the factors to a mean of 1
    lams = unit * factor * np.array(reference("keep")["lambda"])
    found = [model.fit(lam=lam).params for lam in lams]
    assert_close(np.array(found), np.array(case["coefs"]), rtol=1e-7)


@pytest.mark.parametrize("method", [esl.ridge, esl.lasso])
def test_folds_refit_the_kept_terms_and_files_remember_them(method, tmp_path):
    data = problem(0, 24, 30)[0].drop(columns="w")
    folds, huge = np.arange(24) % 4, 1e12
    model = method("y ~ .", data, keep=KEEP)
    expected = esl.cross_validate(esl.ols("y ~ g + x0", data), folds=folds).mse
    assert_close(model.path(lam=[huge], folds=folds).table["cv_mse"].iloc[0], expected, rtol=1e-7)
    fit = model.fit(lam=2, **({"cov_type": "posterior"} if method is esl.ridge else {}))
    fit.save(tmp_path / "fit")
    assert str(esl.load(tmp_path / "fit").summary()) == str(fit.summary())
    assert "Not penalised: 'x0', 'g'." in " ".join(str(fit.summary()).split())


def test_keep_refuses_what_has_no_answer(d):
    with pytest.raises(EslLinearError, match="nothing to penalise"):
        esl.ridge("y ~ x", d, keep="x")
    with pytest.raises(EslLinearError, match="cannot be separated from"):
        esl.lasso("y ~ x + I(2 * x) + z", d, keep=["x", "I(2 * x)"])
    with pytest.raises(EslLinearError, match="kept terms alone"):
        esl.ridge("y ~ x + z", d, keep="x").fit(edf=1)


def test_very_wide_ridge_is_its_dual_formula():
    data, x, _ = problem(0, 15, 1200)
    fit = esl.ridge("y ~ . - g - w", data, standardize=False).fit(lam=3)
    centred = x[:, 3:] - x[:, 3:].mean(axis=0)
    dual = np.linalg.solve(centred @ centred.T + 3 * np.eye(15), data["y"] - data["y"].mean())
    assert_close(fit.params.iloc[1:], centred.T @ dual, rtol=1e-9)


@pytest.mark.parametrize("method", [esl.ridge, esl.lasso, esl.elastic_net])
def test_a_wide_summary_lists_a_kept_coefficient_however_small(method):
    X = np.random.default_rng(0).normal(size=(200, 50))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 1:].sum(axis=1))
    text = str(method("y ~ .", frame, keep="x0").fit(lam=0.1).summary())
    listed = re.findall(r"^x\d+(?= +-?\d)", text, re.M)
    assert "x0" in listed and len(listed) == 21
    assert "29 smaller ones" in " ".join(text.split())
