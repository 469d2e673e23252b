"""The notes on the assumptions are rare when those hold, and present when they plainly fail."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from esl_linear import lasso, load, ols, ridge, stepwise
from esl_linear._inference import residual_shape as shape_module
from tests.support import assert_close

CORRELATED, SKEWED, FOLDS = "residuals are correlated", "skewed or heavy", "folds are random"


def designs():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 60)
    return {
        "pairs": ("C(x)", np.arange(80) // 2),
        "crossed": ("C(x)", np.arange(60) % 20),
        "singletons": ("C(x)", np.maximum(np.arange(70), 35)[::-1] * (np.arange(70) < 35)),
        "tiny": ("x", x[:9]),
        "line": ("x", x),
        "wiggles": ("bs(x, df=25)", x),
        "leverage": ("poly(x, 6)", np.sort(rng.lognormal(size=40))),
        "long": ("x", rng.normal(size=600)),
    }


def notes(fit):
    return " ".join(str(fit.summary()).partition("Notes")[2].split())


@pytest.mark.one_job
@pytest.mark.parametrize("name", designs())
def test_notes_are_rare_under_the_assumptions(name):
    """The verdicts of 4,000 sets of residuals, computed here for speed."""
    terms, x = designs()[name]
    rng = np.random.default_rng(1)
    basis = np.linalg.qr(ols(f"y ~ {terms}", {"x": x, "y": rng.normal(size=len(x))}).exog)[0]
    errors = rng.normal(size=(4000, len(x)))
    e = errors - errors @ basis @ basis.T
    serial = np.square(np.diff(e)).sum(axis=1) / np.square(e).sum(axis=1)
    rows = zip(stats.skew(e, axis=1), stats.kurtosis(e, axis=1, fisher=False), serial, serial)
    shapes = [shape_module.ResidualShape(*row) for row in rows]
    exact = shape_module._NullShape.exact(basis.T)
    assert_close(exact.serial_means[0], serial.mean(), rtol=0.02)
    assert_close(exact.serial_variance, serial.var(), rtol=0.1)
    for null in (exact, shape_module._NullShape.bounded(len(x), exact.df)):
        assert np.mean([null.correlated(s) or null.non_normal(s) for s in shapes]) <= 0.01


def test_replicates_side_by_side_are_not_called_correlated():
    rng = np.random.default_rng(0)
    for cells in (40, 40, 40, 600):
        data = {"cell": np.arange(2 * cells) // 2, "y": rng.normal(size=2 * cells)}
        assert CORRELATED not in notes(ols("y ~ C(cell)", data).fit())


def test_a_line_through_a_curve_of_sixteen_rows_gets_a_note():
    dose = np.repeat(12.5 / 2.0 ** np.arange(8)[::-1], 2)
    response = 2 * dose / (dose + 3) + np.random.default_rng(0).normal(0, 0.01, 16)
    assert CORRELATED in notes(ols("y ~ x", {"x": dose, "y": response}).fit())


def series(rows, rho, seed=0):
    rng = np.random.default_rng(seed)
    x, e = signal.lfilter([1], [1, -rho], rng.normal(size=(2, rows)))
    return pd.DataFrame({"x": x, "z": rng.normal(size=rows), "y": x + e})


@pytest.mark.parametrize("rows", [60, 200_000])
@pytest.mark.parametrize("rho", [0.7, -0.7])
def test_autocorrelation_gets_a_note_unless_the_covariance_allows_for_it(rows, rho):
    model = ols("y ~ x", series(rows, rho))
    assert CORRELATED in notes(model.fit())
    assert CORRELATED not in notes(model.fit(cov_type="HAC", cov_kwds={"maxlags": 4}))


@pytest.mark.parametrize("rows", [100, 190])
@pytest.mark.parametrize("errors", [stats.expon(), stats.t(2)], ids=["skewed", "heavy"])
def test_skew_and_heavy_tails_get_a_note(rows, errors):
    data = series(rows, 0).assign(y=errors.rvs(rows, random_state=0))
    assert SKEWED in notes(ols("y ~ x", data).fit())


def test_signal_that_ridge_leaves_in_its_residuals_is_not_blamed_on_the_errors():
    rng = np.random.default_rng(0)
    x = np.sort(rng.lognormal(size=300))
    fit = ridge("y ~ x", {"x": x, "y": 5 * x + rng.normal(size=300)}).fit(edf=0.5)
    assert CORRELATED not in notes(fit) and SKEWED not in notes(fit)


@pytest.mark.parametrize("method", [ridge, lasso, stepwise])
def test_random_folds_on_a_time_series_get_a_note(method, tmp_path):
    data = series(200, 0.8)
    fit = method("y ~ x + z", data).fit(select="cv")
    fit.save(tmp_path / "fit")
    chunked = method("y ~ x + z", lambda: [data[:70], data[70:]]).fit(select="cv")
    assert all(FOLDS in notes(each) for each in (fit, load(tmp_path / "fit"), chunked))
    assert FOLDS not in notes(method("y ~ x + z", data).fit(select="cv", folds=data.index // 40))
    assert FOLDS not in notes(method("y ~ x + z", series(200, 0)).fit(select="cv"))
