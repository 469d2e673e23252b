"""The plots draw the fit's own figures, label the extreme rows, and stay light for many rows."""

import itertools
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from scipy import stats

from esl_linear import EslLinearError, lasso, ols
from tests.support import assert_close, correlated


@pytest.fixture(autouse=True)
def _never_shown(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    yield
    plt.close("all")


def points(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def labels(ax):
    return {text.get_text() for text in ax.texts}


def test_the_four_panels(d):
    d.loc[0, "x"] = np.nan
    fit = ols("y ~ x + z", d, weights="w").fit()
    table = fit.get_influence().summary_frame()
    standard = table["standard_resid"]
    residuals, quantiles, spread, leverage = fit.plot_diagnostics().axes
    assert_close(points(residuals), [fit.fittedvalues, fit.resid * np.sqrt(d["w"][1:])])
    assert_close(points(quantiles), [stats.norm.ppf((np.arange(23) + 0.5) / 23), np.sort(standard)])
    assert_close(points(spread), [fit.fittedvalues, standard.abs() ** 0.5])
    assert_close(points(leverage), [fit.leverage, standard])
    assert labels(quantiles) == set(map(str, standard.abs().nlargest(3).index))
    assert labels(leverage) == set(map(str, table["cooks_d"].nlargest(3).index))
    for line, distance in zip(leverage.lines[1:], (0.5, 1), strict=True):
        h, r = line.get_xydata()[:100].T
        assert_close(r**2 * h / (3 * (1 - h)), [distance] * 100)


def test_many_rows_are_thinned_but_keep_their_extremes_and_their_trend():
    x, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    frame = pd.DataFrame({"x": x, "y": x + 0.3 * x**2 + noise})
    frame.loc[[7, 8, 9], ["x", "y"]] = 0, 30
    fit = ols("y ~ x", frame).fit()
    figure = fit.plot_diagnostics()
    figure.draw_without_rendering()
    for ax in figure.axes:
        assert points(ax).shape[1] < 20_000
    residuals, quantiles = figure.axes[:2]
    assert labels(residuals) == labels(quantiles) == {"7", "8", "9"}
    assert points(residuals)[1].max() > 29
    boxes = [Text.get_window_extent(text) for text in residuals.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    at, smooth = residuals.lines[0].get_xydata().T
    at = (at - fit.params["Intercept"]) / fit.params["x"]
    assert at.max() > 3
    assert np.abs(smooth - 0.3 * (at**2 - 1)).max() < 0.4


@pytest.mark.parametrize(("formula", "rows"), [("y ~ g", 6000), ("y ~ 1", 6000), ("y ~ g", 6)])
def test_equal_leverages_or_fitted_values_can_be_drawn(formula, rows):
    frame = {"g": list("abc") * (rows // 3), "y": np.random.default_rng(0).normal(size=rows)}
    for ax in ols(formula, frame).fit().plot_diagnostics().axes:
        (left, right), x = ax.get_xlim(), points(ax)[0]
        assert left < x.min() <= x.max() < right


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_partial_plot_shows_both_residuals(d, weights):
    fit, ax = ols("y ~ x + z + g", d, weights=weights).fit(), plt.subplots()[1]
    assert fit.plot_partial("x", ax=ax) is ax
    assert_close(points(ax), [ols(f"{v} ~ z + g", d, weights=weights).fit().resid for v in "xy"])
    x, y = ax.lines[0].get_xydata().T
    assert_close(y, fit.params["x"] * x)


def test_a_partial_plot_of_a_factor_shows_its_contribution(d):
    fit = ols("y ~ x + g", d).fit()
    d["part"] = d["g"].map({"a": 0, "b": fit.params["g[T.b]"], "c": fit.params["g[T.c]"]})
    expected = [ols(f"{name} ~ x", d).fit().resid for name in ("part", "y")]
    assert_close(points(fit.plot_partial("g")), expected)
    with pytest.raises(EslLinearError, match="Did you mean 'x'"):
        fit.plot_partial("xx")


def test_coefficients_are_drawn_with_the_fits_intervals(d):
    fit = ols("y ~ x + g", d).fit(cov_type="HC3")
    ax = fit.plot_coefficients(0.1)
    assert [text.get_text() for text in ax.get_yticklabels()] == list(fit.params.index[1:])
    assert_close(np.array(ax.collections[0].get_segments())[:, :, 0], fit.conf_int(0.1)[1:])


def test_names_are_not_read_as_mathematics(d):
    frame = d[["y", "x"]].set_axis(["y", "$a_$"], axis=1).rename(index="${}_$".format)
    ax = ols("y ~ .", frame).fit().plot_partial("$a_$")
    ax.figure.draw_without_rendering()  # "$a_$" is not valid mathematics, and would raise
    assert ax.get_xlabel().startswith(r"\$a_\$")


def test_without_matplotlib_the_error_says_what_to_install(d, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"esl_linear\[plot\]"):
        ols("y ~ x", d).fit().plot_diagnostics()


def contrast(first, second):
    """The contrast ratio of the Web Content Accessibility Guidelines."""
    rgb = np.array([to_rgb(first), to_rgb(second)])
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    light = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    return light.max() / light.min()


@pytest.mark.parametrize("style", ["default", "dark_background"])
def test_marks_and_labels_stand_out_in_light_and_dark_styles(style, d):
    fit = ols("y ~ x + z", d).fit()
    with plt.style.context(style):
        panels = [*fit.plot_diagnostics().axes, fit.plot_coefficients(), fit.plot_partial("x")]
        panels.append(lasso("y ~ x + z", d).fit(select="cv", folds=4).path.plot().axes[-1])
        dense = ols("y ~ x0", correlated(20_000, 1)).fit().plot_partial("x0")
    for ax in panels:
        assert all(contrast(line.get_color(), ax.get_facecolor()) > 3 for line in ax.lines)
        for text in ax.texts:
            assert contrast(text.get_color(), text.get_bbox_patch().get_facecolor()) > 7
    cloud = dense.collections[0]
    lone, crowded = (
        contrast(cloud.to_rgba(x), dense.get_facecolor()) for x in (0, cloud.norm.vmax)
    )
    assert 2.5 < lone < crowded


def test_colours_follow_the_users_own_axes(d):
    ax = plt.subplots(subplot_kw={"facecolor": "black"})[1]
    ols("y ~ x + z", d).fit().plot_coefficients(ax=ax)
    assert all(contrast(line.get_color(), "black") > 7 for line in ax.lines)
