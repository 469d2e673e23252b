"""PCR and PLS, against their definitions, exact arithmetic and R's pls."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard

from esl_linear import EslLinearError, EslLinearWarning, lasso, ols, pcr, pls
from tests.methods.awkward_designs import KINDS, Problem, exactly, problem
from tests.support import assert_close, correlated, reference

both = pytest.mark.parametrize("method", [pcr, pls])
with_lasso = pytest.mark.parametrize("method", [pcr, pls, lasso])
seeds = st.integers(0, 10**6)


@pytest.fixture
def orthogonal():
    frame = pd.DataFrame(hadamard(8)[:, 1:4], columns=["a", "b", "c"])
    return frame.assign(y=[3, 1, 4, 1, 5, 9, 2, 6])


@pytest.mark.parametrize("case", reference("lasso")["components"])
def test_paths_and_cross_validation_equal_rs(diabetes, case):
    method = {"pcr": pcr, "plsr": pls}[case["method"]]
    model = method("target ~ .", diabetes, standardize=case["standardize"])
    fit = model.fit(folds=np.arange(442) % 13)
    assert_close(fit.path.coefs.iloc[1:, 1:], case["slopes"])
    assert_close(fit.path.table["rss"][1:], case["rss"], rtol=1e-10)
    assert_close(fit.path.table["cv_mse"][1:], case["cv_mse"], rtol=1e-10)
    assert fit.n_components == np.argmin(case["cv_mse"]) + 1


@pytest.mark.parametrize(
    ("method", "count", "expected"),
    [(pcr, 7, (0.5509, 0.449360, 0.106186)), (pls, 2, (0.4193, 0.526937, 0.150380))],
)
def test_the_prostate_rows(prostate, method, count, expected):
    train, test = prostate
    fit = method("lpsa ~ .", train, standardize=False).fit(n_components=count)
    error = fit.evaluate(test)
    assert (round(fit.params["lcavol"], 4), round(error.mse, 6), round(error.se, 6)) == expected


@settings(max_examples=25)
@given(seed=seeds)
def test_pcr_is_least_squares_on_the_leading_components(seed):
    case = problem("normal", seed)
    x, y, scale = case.penalised()
    directions = np.linalg.svd(x)[2].T
    coefs = case.model(pcr).path().coefs.filter(like="x").to_numpy()
    assert len(coefs) == min(len(x) - case.intercept, x.shape[1]) + 1
    for m in range(1, len(coefs)):
        v = directions[:, :m]
        assert_close(coefs[m] * scale, v @ np.linalg.lstsq(x @ v, y, rcond=None)[0], atol=1e-10)


def assert_conjugate_gradients(case):
    gram, resid = exactly(case)
    exact, direction, lengths = resid * 0, resid, np.diag(gram).astype(float) ** 0.5
    for slopes in case.model(pls).path().coefs.filter(like="x").to_numpy():
        assert_close(slopes * lengths, exact * lengths, atol=1e-10)
        if before := resid @ resid:
            step = before / (direction @ gram @ direction)
            exact, resid = exact + step * direction, resid - step * (gram @ direction)
            direction = resid + direction * (resid @ resid / before)


@pytest.mark.parametrize("kind", ["normal", "integers", "binary", "dummies", "orthogonal", "units"])
@settings(max_examples=8)
@given(seed=seeds)
def test_pls_equals_conjugate_gradients_in_exact_arithmetic(kind, seed):
    assert_conjugate_gradients(replace(problem(kind, seed, largest=6), standardize=False))


def test_pls_spends_no_extra_steps_on_components_of_equal_variance():
    x = hadamard(16)[:, 1:] * np.array([1000.0] * 5 + [*range(1, 11)])
    assert_conjugate_gradients(Problem(x, np.arange(16.0) ** 2 % 11, None, True, False))


@both
def test_smooth_spectra_of_no_clear_rank_keep_their_leading_components(method):
    t = np.linspace(0, 1, 80)
    x = np.exp(-50 * (t[:, None] - np.linspace(0, 1, 60)) ** 2)
    case = Problem(x, np.sin(9 * t) + np.random.default_rng(0).normal(0, 0.1, 80), None, True, True)
    fit = case.model(method).fit(n_components=19)
    assert_close(fit.rss, (fit.resid**2).sum())
    if method is pcr:
        x, y, _ = case.penalised()
        scores = np.linalg.svd(x)[0][:, :19]
        assert_close(fit.resid, y - scores @ (y @ scores), atol=1e-9)


@both
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(seed=seeds)
def test_rss_falls_and_is_that_of_the_coefficients(method, kind, seed):
    case = problem(kind, seed)
    (x, y, scale), path = case.penalised(), case.model(method).path()
    slopes = (path.coefs.filter(like="x").to_numpy() * scale).T
    size = np.linalg.norm(case.y) + np.linalg.norm(x, axis=0) @ np.abs(slopes)
    lengths = path.table["rss"].to_numpy() ** 0.5
    assert (np.abs(np.linalg.norm(y[:, None] - x @ slopes, axis=0) - lengths) <= 1e-11 * size).all()
    assert (np.diff(lengths) <= 1e-14 * lengths[0]).all()


@both
@pytest.mark.parametrize(("formula", "rank"), [("y ~ x + z + g * h", 7), ("y ~ 0 + g + x", 4)])
def test_all_components_give_least_squares(d, method, formula, rank):
    fit = method(formula, d, weights="w").fit(n_components=rank)
    plain = ols(formula, d, weights="w").fit()
    for name in ("params", "rss", "rsquared", "resid", "fittedvalues"):
        assert_close(getattr(fit, name), getattr(plain, name), rtol=1e-10)


@both
def test_no_components_give_the_mean(d, method):
    fit = method("y ~ x + z", d).fit(n_components=0)
    assert_close(fit.params, [d["y"].mean(), 0, 0])
    assert fit.rsquared == 0


@both
def test_a_wide_path_ends_at_the_exact_fit_of_least_norm(method):
    frame = correlated(12, 40)
    model, centred = method("y ~ .", frame, standardize=False), (frame - frame.mean()).to_numpy()
    assert_close(
        model.fit(n_components=11).params[1:], np.linalg.pinv(centred[1:, :-1]) @ centred[1:, -1]
    )
    errors = model.path(folds=4).table["cv_mse"]  # a training fold has only 8 components
    assert_close(errors[9:], [errors[8]] * 3)


@with_lasso
def test_whole_weights_equal_repeated_rows(d, method):
    counts = np.arange(24) % 3 + 1
    weighted = method("y ~ x + z + g", d, weights=counts).path()
    repeated = method("y ~ x + z + g", d.loc[d.index.repeat(counts)]).path()
    assert_close(weighted.coefs, repeated.coefs)
    assert_close(weighted.table["rss"], repeated.table["rss"])


@with_lasso
def test_units_and_offsets_do_not_matter(d, method):
    moved = d.assign(x=d["x"] * 1e-40, z=d["z"] * 1e40, k=d["k"] + 1_700_000_000)
    ours, plain = (method("y ~ x + z + k", frame).fit() for frame in (moved, d))
    assert_close(ours.params_standardized, plain.params_standardized, rtol=1e-11)
    assert_close(ours.path.table["cv_mse"], plain.path.table["cv_mse"], rtol=1e-11)


@with_lasso
def test_a_constant_response_gives_the_simplest_model(d, method):
    with pytest.warns(EslLinearWarning, match="The response is constant"):
        fit = method("y ~ x + z", d.assign(y=0.1)).fit()
    assert_close(fit.params, [0.1, 0, 0])
    assert fit.rss == 0
    assert np.isnan(fit.rsquared)


@with_lasso
def test_there_is_no_inference(d, method):
    fit = method("y ~ x + z", d).fit()
    for name in ("bse", "pvalues", "conf_int", "get_prediction", "f_test"):
        with pytest.raises(AttributeError, match="are not valid"):
            getattr(fit, name)
    assert "std err" not in str(fit.summary())
    assert "10-fold cross-validation" in " ".join(str(fit.summary()).split())


def test_pcr_warns_when_it_parts_components_of_equal_variance(orthogonal):
    with pytest.warns(EslLinearWarning, match="1 to 3 have equal variance.*=0 or 3"):
        fit = pcr("y ~ .", orthogonal).fit(n_components=2)
    assert "equal variance" in str(fit.summary())
    assert "equal variance" not in str(pcr("y ~ .", orthogonal).fit(n_components=3).summary())


def test_pls_on_orthogonal_columns_is_least_squares_in_one_step(orthogonal):
    fit = pls("y ~ .", orthogonal).fit(n_components=1)
    assert_close(fit.params, ols("y ~ .", orthogonal).fit().params)


def test_only_pcr_has_degrees_of_freedom(d):
    assert pcr("y ~ x + z", d).path().table["edf"].tolist() == [0, 1, 2]
    assert (
        pls("y ~ x + z", d).path().table[["edf", "aic", "bic", "cp", "gcv"]].isna().all(axis=None)
    )
    with pytest.raises(EslLinearError, match="'cv', 'validation'"):
        pls("y ~ x + z", d).fit(select="aic")


@both
@pytest.mark.parametrize("count", [-1, 1.5, 3])
def test_the_count_is_at_most_the_rank(d, method, count):
    with pytest.raises(EslLinearError, match="from 0 to 2"):
        method("y ~ x + z + I(x + z)", d).fit(n_components=count)
