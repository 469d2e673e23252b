"""Means, effects and plots of a fit that absorbs factors, against the model with dummies."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, EslLinearWarning, ols
from tests.support import assert_close

EVENT = "y ~ C(year, Treatment(2)):treated + x | firm + year"


@pytest.fixture
def data():
    rng, n = np.random.default_rng(3), 240
    d = pd.DataFrame({"firm": rng.integers(12, size=n), "year": rng.integers(5, size=n)})
    d = d.assign(x=rng.normal(d.firm / 4), g=rng.choice(list("pqr"), n), w=rng.uniform(1, 3, n))
    yield d.assign(y=rng.normal(d.x + np.sin(d.firm) + d.year), treated=d.firm % 2)
    plt.close("all")


def pair(terms, data, weights=None, **options):
    formulas = (f"y ~ {terms} | firm + year", f"y ~ {terms} + C(firm) + C(year)")
    return [ols(formula, data, weights=weights).fit(**options) for formula in formulas]


def figures(estimates):
    return estimates.summary_frame().iloc[:, -7:-5].to_numpy()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3"])
@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.marginal_means("g", weights="observed"),
        lambda fit: fit.marginal_means("x", at={"x": [0, 2]}, weights="observed"),
        lambda fit: fit.marginal_effects(["x", "g"]),
        lambda fit: fit.marginal_effects("x", by="year"),
        lambda fit: fit.marginal_effects("x", at={"year": [1, 3]}),
        lambda fit: fit.delta_method(lambda b: b["x"] / b["I(x ** 2)"]),
    ],
)
def test_estimates_equal_those_with_dummies(data, ask, cov_type, weights):
    absorbed, dummies = pair("x * g + I(x**2) + x:C(year)", data, weights, cov_type=cov_type)
    assert_close(figures(ask(absorbed)), figures(ask(dummies)), rtol=1e-7)


def test_equal_weights_average_the_absorbed_effects_as_observed(data):
    absorbed, dummies = pair("x + g", data)
    means = absorbed.marginal_means("g")
    expected = dummies.marginal_means("g", weights="observed")
    assert_close(figures(means), figures(expected), rtol=1e-9)
    assert "absorbed effects" in str(means.summary()) and "Clusters" not in str(means.summary())


def test_clustered_means_are_those_with_dummies_and_have_a_caution(data):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "firm", "use_correction": False}}
    ours, theirs = (f.marginal_means("g", weights="observed") for f in pair("g", data, **options))
    with pytest.warns(EslLinearWarning, match="no confidence interval"):
        assert_close(figures(ours), figures(theirs), rtol=1e-8)
    assert "single clusters determine" in " ".join(str(ours.summary()).split())


@pytest.mark.parametrize("terms", ["x", "x + x:C(year)"])
def test_an_absorbed_column_cannot_be_set_or_changed(data, terms):
    fit = pair(terms, data)[0]
    for ask in (
        lambda: fit.marginal_means("year"),
        lambda: fit.marginal_means("x", by="year"),
        lambda: fit.marginal_means("x", at={"year": 1}, weights="observed"),
        lambda: fit.marginal_effects("year"),
        lambda: fit.plot_effect("x", by="year"),
    ):
        with pytest.raises(EslLinearError, match="'year' is absorbed"):
            ask()


def test_a_column_of_an_absorbed_margin_has_no_effect(data):
    fit = ols(EVENT, data).fit()
    with pytest.warns(EslLinearWarning, match="main effect of 'treated'"):
        effects = fit.marginal_effects()
    with pytest.raises(EslLinearError, match="weights='observed'"):
        fit.marginal_means("x")
    frame = effects.summary_frame().set_index("term")
    assert np.isnan(frame.loc["treated", "estimate"]) and "Left out" in str(effects.summary())
    assert_close(frame.loc["x", ["estimate", "std err"]], [fit.params["x"], fit.bse["x"]], 1e-9)
    x, y = fit.plot_effect("x").lines[-1].get_data()
    assert_close(y, data.y.mean() + fit.params["x"] * (x - data.x.mean()), rtol=1e-9)


@pytest.mark.parametrize("kind", [int, bool])
def test_an_event_study_is_drawn_over_its_periods(data, kind):
    fit = ols(EVENT, data.astype({"treated": kind})).fit()
    ax = fit.plot_coefficients(drop="x", vertical=True, labels={"year": "Year"})
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list("01234")
    assert ax.get_xlabel() == "Year"
    estimates, reference = ax.lines[-2:]
    assert reference.get_xydata().tolist() == [[2, 0]]
    assert_close(estimates.get_xydata(), np.c_[[0, 1, 3, 4], fit.params.drop("x")], rtol=1e-12)


def test_plots_of_rows_and_the_design_equal_those_with_dummies(data):
    fits = pair("x + g", data, "w")
    for draw in (
        lambda fit: [fit.plot_partial("x"), fit.plot_partial("g")],
        lambda fit: fit.plot_diagnostics().axes,
    ):
        for ours, theirs in zip(*map(draw, fits), strict=True):
            points = [np.asarray(ax.collections[0].get_offsets()) for ax in (ours, theirs)]
            np.testing.assert_allclose(*points, atol=1e-9)
    ours, theirs = (fit.design_matrix(data[:9]) for fit in fits)
    assert ours.equals(theirs[fits[0].params.index])


def test_summaries_name_only_the_slopes(data):
    assert "Dose" in str(pair("x", data)[0].summary(xname=["Dose"]))
    bare = ols("y ~ 1 | firm", data).fit()
    assert "std err" not in str(bare.summary()) and "F tests" not in str(bare.summary())
    with pytest.raises(EslLinearError, match="fixed_effects"):
        bare.plot_coefficients()
