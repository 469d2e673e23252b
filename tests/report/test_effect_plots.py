"""Plots of effects draw the fit's own means, intervals and partial residuals."""

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection, PolyCollection

from esl_linear import EslLinearError, EslLinearWarning, lasso, load, ols, pcr, pls
from tests.report.test_plots import contrast
from tests.support import assert_close


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


def drawn(ax, kind):
    return [c for c in ax.collections if isinstance(c, kind)]


def clouds(ax):
    return [np.asarray(c.get_offsets()).T for c in drawn(ax, PathCollection)]


def bars(ax):
    return np.concatenate([c.get_segments() for c in drawn(ax, LineCollection)[::2]])  # no caps


def texts(labels):
    return [label.get_text() for label in labels]


def test_a_curve_is_the_prediction_with_its_band_over_partial_residuals(d):
    d.loc[3, "z"] = np.nan
    fit = ols("y ~ x * g + I(x**2) + z", d).fit(cov_type="HC3")
    used, ax = d.dropna(), plt.subplots()[1]
    assert fit.plot_effect("x", by="g", alpha=0.1, ax=ax) is ax
    assert texts(ax.get_legend().get_texts()) == ["a", "b", "c"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y, with 90% confidence interval")
    parts = zip(used.groupby("g"), ax.lines, drawn(ax, PolyCollection), clouds(ax), strict=True)
    for (level, rows), line, band, cloud in parts:
        x, y = line.get_xydata().T
        expected = fit.get_prediction(pd.DataFrame({"x": x, "g": level, "z": used["z"].mean()}))
        assert_close(y, expected.predicted_mean)
        assert_close(x[[0, -1]], [rows["x"].min(), rows["x"].max()])
        edge, limits = band.get_paths()[0].vertices[:, 1], np.asarray(expected.conf_int(alpha=0.1))
        assert_close([edge.min(), edge.max()], [limits.min(), limits.max()])
        adjusted = rows["y"] - fit.params["z"] * (rows["z"] - used["z"].mean())
        assert_close(cloud, [rows["x"], adjusted])


def test_a_full_factorial_shows_the_cell_means_over_the_data(d):
    fit = ols("y ~ C(g) * h", d).fit()
    ax = fit.plot_effect("g", by="h")
    assert texts(ax.get_xticklabels()) == ["a", "b", "c"]
    for (_, rows), line, (x, y) in zip(d.groupby("h"), ax.lines, clouds(ax), strict=True):
        assert_close(line.get_ydata(), rows.groupby("g")["y"].mean())
        assert_close(y, rows["y"])
        assert list(x.round()) == list(rows["g"].map("abc".index))
    table = fit.marginal_means("g", by="h").summary_frame()
    assert_close(bars(ax)[:, :, 1], table[["lower", "upper"]])


def test_an_empty_cell_is_left_out(d):
    rows = d[(d["g"] != "b") | (d["h"] != d["h"].min())]
    with pytest.warns(EslLinearWarning):
        ax = ols("y ~ g * h", rows).fit().plot_effect("g", by="h")
    assert list(np.isnan(ax.lines[0].get_ydata())) == [False, True, False]
    assert sum(cloud.shape[1] for cloud in clouds(ax)) == len(rows)


def test_at_picks_ends_levels_and_the_values_of_other_variables(d):
    fit = ols("y ~ x * z + g", d).fit()
    low, high = d["x"].quantile([0.2, 0.8])
    ax = fit.plot_effect("x", by="z", at={"x": [low, high], "z": [-1, 1], "g": "b"})
    assert texts(ax.get_legend().get_texts()) == ["-1", "1"]
    inside = d[d["x"].between(low, high)]
    for z, line, cloud in zip((-1, 1), ax.lines, clouds(ax), strict=True):
        x, y = line.get_xydata().T
        assert_close(x[[0, -1]], [low, high])
        assert_close(y, fit.predict(pd.DataFrame({"x": x, "z": z, "g": "b"})))
        assert_close(cloud[0], inside["x"][(inside["z"] > 0) == (z > 0)])
    ax = fit.plot_effect("g", at={"g": ["c", "a"]})
    assert texts(ax.get_xticklabels()) == ["c", "a"]
    assert clouds(ax)[0].shape[1] == (d["g"] != "b").sum()


def test_without_rows_there_is_the_curve_alone(d, tmp_path):
    formula = "y ~ bs(x, df=4) + g"
    fit = ols(formula, d).fit()
    fit.save(tmp_path / "fit")
    for other in (load(tmp_path / "fit"), ols("y ~ I(x**2) + g", lambda: [d[:9], d[9:]]).fit()):
        ax = other.plot_effect("x")
        x, y = ax.lines[0].get_xydata().T
        assert not clouds(ax)
        assert_close(x[[0, -1]], [d["x"].min(), d["x"].max()])
        assert_close(y, sum(other.predict(pd.DataFrame({"x": x, "g": g})) for g in "abc") / 3)


@pytest.mark.parametrize(
    ("method", "options"),
    [(lasso, {"fraction": 0.7}), (pcr, {"n_components": 2}), (pls, {"n_components": 2})],
)
def test_shrunken_fits_promise_no_intervals(method, options, d):
    fit = method("y ~ x + z + g", d).fit(**options)
    for ax in (fit.plot_effect("x"), fit.plot_effect("g")):
        assert ax.get_ylabel() == "y" and len(ax.collections) == len(clouds(ax)) == 1
    assert fit.marginal_means("g").plot().get_xlabel() == "Mean of y"
    ax = fit.plot_coefficients()
    assert ax.get_xlabel() == "Coefficient" and ax.get_legend() is None
    assert_close(ax.lines[1].get_xdata(), fit.params[1:])


def test_dates_are_drawn_as_dates_and_a_transformed_response_is_named(d):
    d["day"] = pd.date_range("2021-03-01", periods=len(d), freq="7D")
    fit = ols("log(y) ~ day", d).fit()
    ax = fit.plot_effect("day")
    assert_close(clouds(ax)[0], [mdates.date2num(d["day"]), np.log(d["y"])])
    assert isinstance(ax.xaxis.get_major_formatter(), mdates.ConciseDateFormatter)
    assert ax.get_ylabel().startswith("log(y) (transformed scale)")


def test_many_rows_are_thinned():
    x, noise = np.random.default_rng(0).normal(size=(2, 60_000))
    frame = pd.DataFrame({"x": x, "g": noise > 0, "y": x**2 + noise})
    ax = ols("y ~ I(x**2) + g", frame).fit().plot_effect("x", by="g")
    assert all(0 < cloud.shape[1] < 10_000 for cloud in clouds(ax))
    assert_close(max(cloud[1].max() for cloud in clouds(ax)), frame["y"].max(), rtol=1e-3)


def test_users_text_stays_text(d):
    frame = pd.DataFrame(
        {"y": d["y"], "$a_$": "$" + d["g"] + "_$", "lower": "_" + d["h"].astype(str) + "$_$"}
    )
    fit = ols("y ~ .", frame).fit()
    ax = fit.plot_effect("$a_$", by="lower")
    assert [text[0] for text in texts(ax.get_legend().get_texts())] == ["_", "_"]
    for each in (ax, fit.marginal_means("$a_$").plot(), fit.plot_coefficients(vertical=True)):
        each.figure.draw_without_rendering()  # "$a_$" is not valid mathematics, and would raise


@pytest.mark.parametrize("style", ["default", "dark_background"])
def test_every_group_stands_out_in_light_and_dark_styles(style, d):
    d["k"] = np.arange(len(d)) % 8
    with plt.style.context(style):
        ax = ols("y ~ x + C(k)", d).fit().plot_effect("x", by="k")
    assert len({line.get_color() for line in ax.lines}) == 8
    assert all(contrast(line.get_color(), ax.get_facecolor()) > 3 for line in ax.lines)


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        ("xx", {}, "'xx'"),
        ("x", {"by": "gg"}, "'gg'"),
        (["g", "x"], {}, "one variable"),
        ("x", {"by": "z"}, "at="),
        ("x", {"at": {"x": 3}}, "two"),
        ("x", {"alpha": 95}, "alpha"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(variable, options, message, d):
    with pytest.raises(EslLinearError, match=message):
        ols("y ~ x + z + g", d).fit().plot_effect(variable, **options)
    assert not plt.get_fignums()


def test_estimates_are_drawn_with_their_own_intervals(d):
    fit = ols("y ~ x + g * h", d).fit()
    means = fit.marginal_means("g", by="h")
    for estimates, zero in (
        (means, False),
        (means.compare(), True),
        (fit.marginal_effects(), True),
    ):
        ax, table = estimates.plot(0.1), estimates.summary_frame(0.1)
        assert_close(bars(ax)[:, :, 0], table[["lower", "upper"]])
        assert_close(ax.lines[-1].get_xdata(), table["estimate"])
        assert len(ax.lines) == 1 + zero
        assert len(set(texts(ax.get_yticklabels()))) == len(table)


def test_coefficients_can_be_chosen_labelled_and_turned(d):
    fit = ols("y ~ x + z + C(g)", d).fit()
    ax = fit.plot_coefficients(keep="g", labels={"g": "Group"}, vertical=True)
    assert texts(ax.get_xticklabels()) == ["a", "b", "c"] and ax.get_xlabel() == "Group"
    assert_close(bars(ax)[1:, :, 1], fit.conf_int().filter(like="C(g)", axis=0))
    assert texts(fit.plot_coefficients(drop="g").get_yticklabels()) == ["x", "z"]
    kept = fit.plot_coefficients(keep=["Intercept", "x"])
    assert texts(kept.get_yticklabels()) == ["Intercept", "x"]
    with pytest.raises(EslLinearError, match="no term or coefficient"):
        fit.plot_coefficients(keep="gg")
    with pytest.raises(EslLinearError, match="leave no coefficient"):
        fit.plot_coefficients(keep="x", drop="x")


def test_a_coefficient_without_an_interval_is_marked(d):
    ax = ols("y ~ x + z", d).fit_constrained("x = 1").plot_coefficients()
    assert texts(ax.get_legend().get_texts()) == ["no interval"]
    assert_close(ax.lines[-1].get_xydata(), [[1, 0]])
    with pytest.warns(EslLinearWarning):
        ax = ols("y ~ x + I(2 * x)", d).fit().plot_coefficients()
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [
        ("not estimable", 1)
    ]
