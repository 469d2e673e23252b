"""Ridge beside the prostate figures, mgcv, glmnet, MASS, scikit-learn and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from esl_linear import cross_validate, ols, ridge
from tests.support import assert_close, correlated, reference

GRID = [300.0, 20.0, 1.0, 0.01]
SHAPES = pytest.mark.parametrize("shape", [(53, 6), (23, 40), (3000, 90)], ids=str)


def arrays(frame):
    return frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()


def test_prostate_on_the_books_scale(prostate):
    train, test = prostate
    model = ridge("lpsa ~ .", train, standardize=False)
    fit, posterior = model.fit(edf=5), model.fit(edf=5, cov_type="posterior")
    assert_close(
        [fit.lam, fit.params["lcavol"], fit.bse["lcavol"], posterior.bse["lcavol"]],
        [23.99891, 0.4209821, 0.06856084, 0.0936182],
        5e-7,
    )
    assert_close([fit.sigma2, fit.gcv, fit.aic], [0.5453081, 0.5989449, 155.2228], 5e-7)
    error = fit.evaluate(test)
    assert_close([error.mse, error.se], [0.490361, 0.162269], 0, 5e-7)


def test_prostate_standardised(prostate):
    train, test = prostate
    fit = ridge("lpsa ~ .", train).fit(edf=5)
    figures = [fit.lam, fit.params["lcavol"], fit.bse["lcavol"]]
    assert_close(figures, [23.12201, 0.4134929, 0.06738814], 5e-7)
    error = fit.evaluate(test)
    assert_close([error.mse, error.se], [0.492499, 0.161677], 0, 5e-7)


@pytest.mark.parametrize("case", reference("ridge")["cases"], ids=lambda case: case["formula"])
def test_mgcv(case, d, penguins, diabetes):
    data = {"small": d, "penguins": penguins.dropna(), "diabetes": diabetes}[case["data"]]
    model = ridge(case["formula"], data, standardize=case["standardize"], weights=case["weights"])
    rows = reference("ridge")["rows"]
    for kind in ("sampling", "posterior"):
        fit = model.fit(lam=case["lam"], cov_type=kind)
        assert_close(fit.cov_params(), case[kind])
        assert_close(fit.bse, np.sqrt(np.diag(case[kind])))
    assert_close(fit.params, case["params"])
    for name, value in case["scalars"].items():
        assert_close(getattr(fit, name), value)
    assert_close(fit.aic + 2, case["aic"])  # R counts σ too
    assert_close(fit.leverage.iloc[rows], case["leverage"])
    prediction = fit.get_prediction(data.iloc[rows]).summary_frame()
    assert_close(prediction["mean"], case["fitted"])
    assert_close(prediction["mean_se"], case["mean_se"])


@SHAPES
@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_coefficients_equal_scikit_learns(shape, intercept):
    frame = correlated(*shape)
    w = np.random.default_rng(1).uniform(0.2, 5, len(frame))
    model = ridge("y ~ ." + " - 1" * (not intercept), frame, standardize=False, weights=w)
    for lam, ours in zip(GRID, model.path(lam=GRID).coefs.to_numpy()):
        theirs = Ridge(lam, fit_intercept=intercept, solver="svd").fit(*arrays(frame), w)
        assert_close(ours, [*[theirs.intercept_] * intercept, *theirs.coef_])


@SHAPES
def test_leave_one_out_equals_ridge_cvs(shape):
    frame = correlated(*shape)
    x, y = arrays(frame)
    grid = [1e4, *GRID, 0.001]
    theirs = [-RidgeCV([lam], gcv_mode="svd").fit(scale(x), y).best_score_ for lam in grid]
    model = ridge("y ~ .", frame)
    assert_close([model.fit(lam=lam).loocv for lam in grid], theirs)


@SHAPES
def test_k_fold_equals_a_pipeline_with_a_scaler(shape):
    frame = correlated(*shape)
    x, y = arrays(frame)
    labels = np.random.default_rng(2).permutation(len(y)) ** 2 % 7  # four folds of unequal size
    table = ridge("y ~ .", frame).path(lam=GRID, folds=labels).table
    for lam, mse, se in table[["lam", "cv_mse", "cv_se"]].to_numpy():
        pipeline = make_pipeline(StandardScaler(), Ridge(lam))
        squares = (y - cross_val_predict(pipeline, x, y, cv=PredefinedSplit(labels))) ** 2
        by_fold = [squares[labels == label].mean() for label in set(labels)]
        assert_close([mse, se], [squares.mean(), np.std(by_fold, ddof=1) / 2])


def test_cross_validate_equals_scikit_learns():
    frame, labels = correlated(53, 6), np.arange(53) % 5
    x, y = arrays(frame)
    squares = (y - cross_val_predict(LinearRegression(), x, y, cv=PredefinedSplit(labels))) ** 2
    error = cross_validate(ols("y ~ .", frame), folds=labels)
    se = np.std([squares[labels == k].mean() for k in range(5)], ddof=1) / np.sqrt(5)
    assert_close([error.mse, error.se, error.nobs], [squares.mean(), se, 53])


def test_lambda_converts_to_glmnets_and_equals_lm_ridges(d):
    model, theirs = ridge("y ~ x + z + k", d), reference("ridge")
    assert_close(model.fit(lam=24 * 0.5 / d["y"].std(ddof=0)).params, theirs["glmnet"])
    assert_close(model.fit(lam=12).params, theirs["mass"])


def test_statsmodels_alpha_is_lambda_over_n():
    frame = correlated(53, 6)
    x, y = arrays(frame)
    alpha = np.append(0, np.full(6, 12 / 53))
    theirs = sm.OLS(y, sm.add_constant(x)).fit_regularized(alpha=alpha, L1_wt=0)
    assert_close(ridge("y ~ .", frame, standardize=False).fit(lam=12).params, theirs.params)
