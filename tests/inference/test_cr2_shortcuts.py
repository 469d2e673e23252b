"""CR2 with many columns or many crossing levels, against its definition with dense matrices."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import load, ols
from tests.support import assert_close, words


def panel(treated):
    """Twelve units over 30 periods, with gaps."""
    rng = np.random.default_rng(0)
    unit, t = np.divmod(np.arange(360), 30)
    data = pd.DataFrame(
        {"y": rng.normal(size=360), "x": rng.normal(size=360), "unit": unit, "t": t}
    )
    data["on"] = ((unit < treated) & (t > 12)) * 1.0
    return data.assign(w=1.0 + unit % 3, h=rng.integers(4, size=360))[rng.random(360) < 0.85]


def by_definition(data, factors, cluster):
    """The standard errors and df of x and on, and the HTZ test's denominator df for both."""
    dummies = [pd.get_dummies(data[name]) for name in factors]
    root = np.sqrt(data.w.to_numpy())
    x = np.column_stack([data.x, data.on, *dummies]).astype(float) * root[:, None]
    inverse = np.linalg.pinv(x, 1e-10)
    m = np.eye(len(x)) - x @ inverse
    weights = []
    for rows in data.reset_index().groupby(cluster).indices.values():
        values, axes = np.linalg.eigh(m[np.ix_(rows, rows)])
        axes = axes[:, values > 1e-9] * values[values > 1e-9] ** -0.25
        weights.append(inverse[:2, rows] @ axes @ axes.T @ m[rows])
    weights = np.array(weights)
    p = np.einsum("gsi,hti->ghst", weights, weights)
    df = np.einsum("ggss->s", p) ** 2 / np.einsum("ghss,ghss->s", p, p)
    whitener = np.linalg.inv(np.linalg.cholesky(np.einsum("ggst->st", p)))
    p = whitener @ p @ whitener.T
    wishart = 6 / (np.einsum("ghst,ghts->", p, p) + np.einsum("ghss,ghtt->", p, p))
    return [*np.linalg.norm(weights @ (data.y * root).to_numpy(), axis=0), *df, wishart - 1]


def figures(fit):
    tests = ("x = 0", "on = 0", "x = 0, on = 0")
    return [*fit.bse[["x", "on"]], *(fit.f_test(test).df_denom for test in tests)]


@pytest.mark.filterwarnings("ignore:The standard error")
@pytest.mark.parametrize("treated", [2, 6])
@pytest.mark.parametrize(
    ("terms", "factors"),
    [
        ("| unit + t", ["unit", "t"]),
        ("| t", ["t"]),
        ("| unit + t + h", ["unit", "t", "h"]),
        ("+ C(t)", ["t"]),
        ("+ C(unit) + C(t)", ["unit", "t"]),
        ("+ C(h) + C(unit) | t", ["unit", "t", "h"]),
    ],
)
def test_every_way_gives_the_definition(terms, factors, treated):
    data = panel(treated)
    expected = by_definition(data, factors, "unit")
    for source in (data, lambda: [data[:100], data[:0], data[100:]]):
        fit = ols(f"y ~ x + on {terms}", source, weights="w").fit(cluster="unit")
        assert_close(figures(fit), expected, 1e-9)


@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster"}])
def test_one_treated_unit_is_withheld_and_spoils_no_other_figure(options):
    with pytest.warns(UserWarning, match="'on'"):
        absorbed, filled = (
            ols(f"y ~ x + on {terms}", panel(1)).fit(cluster="unit", **options)
            for terms in ("| unit + t", "+ C(t) | unit")
        )
    assert np.isnan(absorbed.bse["on"])
    assert_close(absorbed.pvalues, filled.pvalues[["x", "on"]])


@pytest.mark.parametrize("terms", ["| unit + t", "+ C(t)"])
def test_a_saved_fit_prints_the_same(terms, tmp_path):
    fit = ols(f"y ~ x + on {terms}", panel(6)).fit(cluster="unit")
    fit.save(tmp_path / "fit")
    assert words(load(tmp_path / "fit").summary()) == words(fit.summary())


def test_a_joint_test_that_is_too_costly_gets_nearly_the_exact_degrees_of_freedom(monkeypatch):
    data = panel(6).assign(site=lambda d: np.arange(len(d)) // 3)
    model = ols("y ~ x + on + C(t)", data)
    exact = model.fit(cluster="site").f_test("C(t)").df_denom
    monkeypatch.setattr("esl_linear._inference.covariance.satterthwaite._MOST_WORK", 0)
    assert 0.8 * exact < model.fit(cluster="site").f_test("C(t)").df_denom <= 1.02 * exact


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_approximate_degrees_of_freedom_are_the_same_by_rows(monkeypatch, weights):
    data = panel(6).assign(site=lambda d: np.arange(len(d)) // 7)
    model = ols("y ~ x + on + C(t)", data, weights=weights)
    monkeypatch.setattr("esl_linear._inference.covariance.satterthwaite._MOST_WORK", 0)
    by_rows = model.fit(cluster="site").f_test("C(t)").df_denom
    monkeypatch.setattr("esl_linear._inference.covariance.cr2_shortcuts._MANY_COLUMNS", np.inf)
    assert_close(by_rows, model.fit(cluster="site").f_test("C(t)").df_denom, 1e-9)
