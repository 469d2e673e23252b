"""The lasso, against its optimality conditions, exact arithmetic, glmnet and scikit-learn."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard
from scipy.optimize import linprog
from sklearn.linear_model import lars_path

from esl_linear import EslLinearError, elastic_net, lasso, ols
from tests.methods.awkward_designs import KINDS, exactly, problem, solved
from tests.support import assert_close, correlated, reference

R = reference("lasso")
every_kind = pytest.mark.parametrize("kind", KINDS)
seeds = st.integers(0, 10**6)


def slopes_of(path):
    return path.coefs.drop(columns="Intercept", errors="ignore").to_numpy()


def assert_optimal(case):
    """xⱼᵀr = λ sign(βⱼ) or, where βⱼ = 0, |xⱼᵀr| ≤ λ: at each knot, and between knots."""
    model = case.model(lasso)
    knots = model.path().table["lam"].to_numpy()
    path = model.path(lam=[2 * knots[0], *knots, *(0.3 * knots[1:] + 0.7 * knots[:-1])])
    x, y, scale = case.penalised()
    slopes, lam = (slopes_of(path) * scale).T, path.table["lam"].to_numpy()
    resid, lengths = y[:, None] - x @ slopes, np.linalg.norm(x, axis=0)
    inner, size = x.T @ resid, np.linalg.norm(case.y) + lengths @ np.abs(slopes)
    excess = np.where(slopes != 0, np.abs(inner - lam * np.sign(slopes)), np.abs(inner) - lam)
    assert (excess <= 1e-11 * lengths[:, None] * size).all()
    assert (np.abs(np.linalg.norm(resid, axis=0) - path.table["rss"] ** 0.5) <= 1e-11 * size).all()
    assert path.table["edf"].tolist() == np.count_nonzero(slopes, axis=0).tolist()
    assert knots[-1] == 0


@every_kind
@settings(max_examples=25)
@given(seed=seeds)
def test_the_whole_path_is_optimal(kind, seed):
    assert_optimal(problem(kind, seed))


@pytest.mark.parametrize("seed", [6, 115, 118, 199])
def test_near_copies_trade_places_while_lambda_hardly_moves(seed):
    assert_optimal(problem("collinear", seed))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "collinear"])
@settings(max_examples=8)
@given(seed=seeds)
def test_slopes_and_their_zeros_equal_exact_arithmetic(kind, seed):
    case = replace(problem(kind, seed, largest=8), standardize=False)
    (gram, inner), model = exactly(case), case.model(lasso)
    knots = model.path().table["lam"].to_numpy()
    apart = knots[1:] < 0.999 * knots[:-1]
    path = model.path(lam=[2 * knots[0] + 1, *((knots[1:] + knots[:-1]) / 2)[apart]])
    for lam, slopes in zip(map(Fraction, path.table["lam"]), slopes_of(path)):
        active = np.flatnonzero(slopes)
        signs = np.sign(slopes[active]).astype(int).astype(object)
        exact = solved(gram[np.ix_(active, active)], inner[active] - lam * signs)
        assert (exact * signs > 0).all()
        assert (np.abs(inner - gram[:, active] @ exact) <= lam * Fraction(1 + 1e-9)).all()
        assert_close(slopes[active], exact, rtol=1e-8)


def test_tied_orthogonal_columns_are_soft_thresholded_together():
    x, effects = hadamard(8)[:, 1:], np.array([3, -3, 3, 1, -1, 0, 0])
    path = lasso("y ~ .", pd.DataFrame(x).add_prefix("x").assign(y=x @ effects + 5)).path()
    assert_close(path.table["lam"], [24, 8, 0])
    assert path.table["edf"].tolist() == [0, 3, 5]
    assert_close(slopes_of(path)[1:], [[2, -2, 2, 0, 0, 0, 0], effects])


@pytest.mark.parametrize("seed", range(5))
def test_a_sparse_exact_fit_is_recovered_with_exact_zeros(seed):
    frame = correlated(30, 60, seed).eval("y = 2 * x3 - x7 + x11")
    fit = lasso("y ~ .", frame).fit(lam=0)
    assert (fit.edf, fit.rss) == (3, 0)
    assert_close(fit.params[["x3", "x7", "x11"]], [2, -1, 1], rtol=1e-11)


def test_copies_and_constants_get_zero_and_change_nothing(d):
    padded = d.assign(copy=d["x"], flipped=7 - 3 * d["z"], constant=0.1)
    path = lasso("y ~ constant + x + z + copy + flipped + w", padded).path(folds=4)
    plain = lasso("y ~ x + z + w", d).path(folds=4)
    assert not path.coefs[["copy", "flipped", "constant"]].to_numpy().any()
    assert_close(path.coefs[plain.coefs.columns], plain.coefs)
    assert_close(path.table, plain.table, atol=1e-12)


@pytest.mark.parametrize("wide", [False, True])
def test_knots_and_slopes_equal_lars_path(diabetes, wide):
    frame = correlated(20, 50) if wide else diabetes.rename(columns={"target": "y"})
    x, y = frame.drop(columns="y"), frame["y"] - frame["y"].mean()
    scale = x.std(ddof=0).to_numpy()
    alphas, _, coefs = lars_path(((x - x.mean()) / scale).to_numpy(), y.to_numpy(), method="lasso")
    path = lasso("y ~ .", frame).path()
    assert (np.diff(path.table["edf"]) <= 0).any()  # a column leaves
    assert_close(path.table["lam"], alphas * len(frame), atol=1e-8)
    assert_close(slopes_of(path) * scale, coefs.T, atol=1e-8)


@pytest.mark.parametrize("case", R["lasso"])
def test_coefficients_equal_glmnets(diabetes, case):
    weights = diabetes["age"].to_numpy() if case["weighted"] else None
    formula = "target ~ ." if case["intercept"] else "target ~ 0 + ."
    model = lasso(formula, diabetes, standardize=case["standardize"], weights=weights)
    total = weights.sum() if case["weighted"] else len(diabetes)
    expected = np.array(case["coefs"])[:, int(not case["intercept"]) :]
    assert_close(model.path(lam=np.multiply(R["lambda"], total)).coefs, expected, rtol=1e-7)


def test_cross_validation_equals_cv_glmnet(diabetes):
    model, folds = lasso("target ~ .", diabetes), np.arange(442) % 13
    grid = [*np.multiply(R["lambda"], 442), 0]
    for rule in ("min", "1se"):
        fit = model.fit(lam=grid, folds=folds, rule=rule)
        assert_close(fit.lam, 442 * R["cv"][rule])
    assert_close(fit.path.table["cv_mse"][:-1], R["cv"]["mse"])
    assert_close(fit.path.table["cv_se"][:-1], R["cv"]["se"])


def test_cross_validation_equals_refitting_with_a_smaller_penalty(d):
    formula, folds, grid = "y ~ x + z + g", np.arange(24) % 5, [40, 10, 1]
    squares = np.zeros(3)
    for fold in range(5):
        train, test = d[folds != fold], d[folds == fold]
        for i, lam in enumerate(grid):
            fit = lasso(formula, train, weights="w").fit(lam=lam * len(train) / 24)
            squares[i] += test["w"] @ (test["y"] - fit.predict(test)) ** 2
    table = lasso(formula, d, weights="w").path(lam=grid, folds=folds).table
    assert_close(table["cv_mse"], squares / d["w"].sum())


def test_the_prostate_row(prostate):
    train, test = prostate
    fit = lasso("lpsa ~ .", train).fit(fraction=0.375)
    kept = fit.params.drop("Intercept")[lambda params: params != 0].round(4).to_dict()
    assert kept == {"lcavol": 0.5328, "lweight": 0.1695, "lbph": 0.0023, "svi": 0.0937}
    error = fit.evaluate(test)
    assert (round(error.mse, 6), round(error.se, 6)) == (0.478548, 0.163779)


@pytest.mark.parametrize("formula", ["y ~ x + z + g * h", "y ~ 0 + g + x"])
@pytest.mark.parametrize("end", [{"lam": 0}, {"fraction": 1}])
def test_the_path_ends_at_least_squares(d, formula, end):
    fit, plain = lasso(formula, d, weights="w").fit(**end), ols(formula, d, weights="w").fit()
    for name in ("params", "rss", "rsquared", "resid", "fittedvalues"):
        assert_close(getattr(fit, name), getattr(plain, name), rtol=1e-11)
    assert_close(fit.path.table.iloc[-1][["aic", "bic"]], [plain.aic, plain.bic])


def test_a_wide_path_ends_at_the_exact_fit_of_least_norm():
    frame = correlated(12, 40)
    fit = lasso("y ~ .", frame, standardize=False).fit(lam=0)
    centred = (frame - frame.mean()).to_numpy()[1:]
    x, y = centred[:, :-1], centred[:, -1]
    parts = linprog(np.ones(80), A_eq=np.hstack([x, -x]), b_eq=y).x
    assert_close(fit.params[1:], parts[:40] - parts[40:], rtol=1e-7, atol=1e-9)
    assert (fit.edf, fit.rss, fit.rsquared) == (11, 0, 1)


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.97])
def test_fraction_is_measured_on_the_penalised_scale(diabetes, fraction):
    fit, scale = lasso("target ~ .", diabetes).fit(fraction=fraction), diabetes.std(ddof=0)
    full = (ols("target ~ .", diabetes).fit().params * scale).abs().sum()
    assert_close((fit.params * scale).abs().sum() / full, fraction)
    assert_close(fit.params_standardized[1:].abs().sum() / full, fraction)
    assert_close(fit.fraction, fraction)


@pytest.mark.parametrize("select", ["aic", "bic", "cp", "gcv"])
def test_no_penalty_between_the_knots_has_a_better_criterion(diabetes, select):
    model = lasso("target ~ .", diabetes)
    fine = model.path(lam=np.geomspace(1, 30_000, 500)).table[select]
    assert model.path(lam=[model.fit(select=select).lam]).table[select].item() <= fine.min()


def test_a_summary_lists_zeros_unless_they_are_many(diabetes):
    narrow = lasso("target ~ .", diabetes).fit(fraction=0.2).summary().as_text()
    assert ["age", "0", "0"] in [line.split() for line in narrow.splitlines()]
    fit = lasso("y ~ .", correlated(10, 50)).fit(fraction=0.5)
    text = fit.summary().as_text()
    listed = [line.split()[0] for line in text.splitlines() if line.startswith("x")]
    assert listed == fit.params.index[fit.params != 0][1:].tolist()
    assert f"{50 - len(listed)} coefficients are 0" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": -1}, "at least 0"),
        ({"fraction": 1.2}, "from 0 to 1"),
        ({"lam": 1, "fraction": 0.5}, "only one"),
        ({"fraction": 0.5, "folds": 5}, "no effect"),
        ({"select": "loocv"}, "'cv'"),
    ],
)
def test_bad_options_are_refused(d, options, message):
    with pytest.raises(EslLinearError, match=message):
        lasso("y ~ x + z", d).fit(**options)


@pytest.mark.parametrize("method", [lasso, elastic_net])
@pytest.mark.parametrize("copies", [0, 30])
def test_the_quick_folds_of_wide_data_have_the_errors_of_careful_fits(method, copies):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(45, 600)) + rng.normal(size=(45, 1))
    x[:, 600 - copies :] = x[:, :copies]
    data = (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(y=x[:, :20] @ rng.normal(size=20) + rng.normal(size=45))
    )
    folds = np.arange(45) % 3
    table = method("y ~ .", data).path(folds=folds).table.query("lam > 0").iloc[5::23]
    for lam, expected in zip(table["lam"], table["cv_mse"]):
        fits = (method("y ~ .", data[folds != k]).fit(lam=lam * 2 / 3) for k in range(3))
        assert_close(
            np.mean([fit.evaluate(data[folds == k]).mse for k, fit in enumerate(fits)]), expected
        )
