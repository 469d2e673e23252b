"""Letters, planned contrasts, simple effects, original units and inverse prediction."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt

import esl_linear as esl
from esl_linear import ols
from esl_linear.errors import EslLinearError, EslLinearWarning
from tests.methods.experiments.test_strata import assert_figures
from tests.support import assert_close, real, reference, words

R = reference("experiments")
LINKS = {
    "log": "np.log(breaks)",
    "log10": "np.log10(breaks)",
    "log2": "log2(breaks)",
    "log1p": "np.log1p(breaks)",
    "shifted": "log(breaks + 3)",
    "sqrt": "sqrt(breaks)",
    "inverse": "I(1 / breaks)",
}


@pytest.fixture
def breaks():
    return real("datasets/warpbreaks").drop([0, 1, 29])


@pytest.fixture
def means(breaks):
    return ols("breaks ~ wool * tension", breaks).fit().marginal_means("tension", by="wool")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_contrasts_and_simple_effects_match_emmeans(means):
    planned = means.contrast({"low": [-1, 2, -1], "high": {"H": 1, "M": -1}})
    assert_figures(planned, R["breaks"]["planned"])
    assert_figures(means.compare(adjust="scheffe"), R["breaks"]["scheffe"])
    greater = means.compare(alternative="greater", adjust="none").summary_frame()
    assert_close(greater["p-value"], R["breaks"]["greater"]["p.value"])
    assert np.isinf(greater["upper"]).all()
    simple = means.f_test()
    assert list(simple.index) == ["A", "B"]
    assert_close(simple["F"], R["breaks"]["simple"]["F"], atol=1e-3)  # emmeans rounds it


def test_scheffe_allows_for_every_contrast_among_the_means(means):
    one = means.contrast({"only": [-1, 1, 0]}, adjust="scheffe").summary_frame()
    assert_close(one["p-value"], R["breaks"]["scheffe"]["p"][::3])


@pytest.mark.parametrize("weights", [[1, -1], {"a": [1, -1]}, {"a": {"X": 1}}, {"a": [0, 0, 0]}])
def test_bad_weights_are_refused(means, weights):
    with pytest.raises(EslLinearError, match="poly|order 'H', 'L', 'M'|Use 'H'"):
        means.contrast(weights)


@pytest.mark.parametrize("link", LINKS)
def test_original_units_match_emmeans(breaks, link):
    fit = ols(f"{LINKS[link]} ~ wool * tension", breaks).fit()
    means = fit.marginal_means("tension", by="wool", scale="response")
    assert_figures(means, R["links"][link]["means"])
    assert "medians, not means" in words(means)
    if link not in ("log1p", "shifted"):  # for which emmeans gives ratios of y + c
        assert_figures(means.compare(), R["links"][link]["pairs"])


@pytest.mark.parametrize("link", LINKS)
def test_smearing_is_the_mean_over_the_residuals(breaks, link, tmp_path):
    undo = {"log": np.exp, "log10": lambda z: 10**z, "log2": np.exp2, "log1p": np.expm1}
    undo |= {"shifted": lambda z: np.exp(z) - 3, "sqrt": np.square, "inverse": np.reciprocal}
    breaks["breaks"] += 40
    fit = ols(f"{LINKS[link]} ~ wool + tension", breaks).fit()
    expected = undo[link](np.add.outer(fit.fittedvalues.values, fit.resid.values)).mean(axis=1)
    assert_close(fit.predict(scale="response"), expected)
    assert_close(
        fit.evaluate(breaks, scale="response").mse, np.mean((breaks.breaks - expected) ** 2)
    )
    if link != "inverse":
        fit.save(tmp_path / "fit")
        fit = esl.load(tmp_path / "fit")
    assert_close(fit.predict(breaks, scale="response"), expected)


def test_an_unknown_transform_is_not_undone(breaks):
    with pytest.raises(EslLinearError, match="cannot be put back"):
        ols("I(breaks**0.3) ~ wool", breaks).fit().marginal_means("wool", scale="response")


def test_fieller_limits_are_where_the_test_turns(breaks):
    fit = ols("breaks ~ tension + wool", breaks).fit()
    means = fit.marginal_means("tension")
    ratios = means.compare(ratio=True, adjust="none").summary_frame()
    for (i, j), (_, row) in zip(itertools.combinations(range(3), 2), ratios.iterrows()):
        for limit in row[["lower", "upper"]]:
            gap = means.contrast({"gap": np.eye(3)[j] - limit * np.eye(3)[i]}).summary_frame()
            assert_close(gap["p-value"], [0.05])
    unsure = ols("I(breaks - 21) ~ tension", breaks).fit().marginal_means("tension")
    assert unsure.compare(ratio=True).summary_frame().loc[0, "upper"] == np.inf


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(2, 9), st.sampled_from([0.01, 0.05, 0.3]))
def test_means_share_a_letter_just_when_they_are_not_separated(seed, count, alpha):
    rng = np.random.default_rng(seed)
    g = np.repeat(range(count), rng.choice([2, 3, 40], count))
    data = pd.DataFrame({"g": g, "y": rng.normal(size=count)[g] + rng.normal(size=len(g))})
    means = ols("y ~ C(g)", data).fit().marginal_means("g")
    letters = means.letters(alpha)["letters"]
    shared = [bool({*a} & {*b}) for a, b in itertools.combinations(letters, 2)]
    assert shared == (means.compare().summary_frame()["p-value"] >= alpha).tolist()
    assert all(letters)


def test_nested_means_average_the_levels_that_exist(breaks, tmp_path):
    breaks = breaks.assign(site=breaks.wool + " " + breaks.tension).query("site != 'B M'")
    for formula in ("wool / site", "wool + site", "wool / tension"):
        with pytest.warns(EslLinearWarning, match="nested in wool"):
            fit = ols(f"breaks ~ {formula}", breaks).fit()
        fit.save(tmp_path / "fit")
        assert_figures(esl.load(tmp_path / "fit").marginal_means("wool"), R["nested"])
    cells = fit.marginal_means("tension").summary_frame()
    assert_close(cells["estimate"], breaks.groupby("site").breaks.mean())
    assert len(fit.plot_effect("tension").lines) == 2


def test_inverse_prediction_has_the_noise_of_the_reading():
    data = real("datasets/Formaldehyde")
    fit = ols("optden ~ carb", data).fit()
    found = fit.inverse_predict([0.3, 0.5]).summary_frame()
    (a, b), x = fit.params, found["estimate"]
    assert_close(x, (np.array([0.3, 0.5]) - a) / b, 1e-12)
    spread = 1 + 1 / 6 + (x - data.carb.mean()) ** 2 / (6 * data.carb.var(ddof=0))
    assert_close(found["std err"], np.sqrt(fit.sigma2 * spread) / b)
    assert_close(fit.get_prediction({"carb": found["lower"]}).conf_int(obs=True)[:, 1], [0.3, 0.5])
    assert_close(fit.get_prediction({"carb": found["upper"]}).conf_int(obs=True)[:, 0], [0.3, 0.5])
    thrice = fit.inverse_predict(0.3, replicates=3).summary_frame()
    assert_close(thrice["std err"], [np.sqrt(fit.sigma2 * (spread[0] - 2 / 3)) / b])


def test_inverse_prediction_of_curves():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.linspace(1, 9, 30), "g": [*"ab"] * 15, "e": rng.normal(size=30)})
    data["y"] = data.x**2 * np.exp(data.e / 50)
    fit = ols("log(y) ~ log(x) + g", data).fit()
    found = fit.inverse_predict([25, 0.01], at={"g": "a"}).summary_frame()
    assert_close(fit.predict({"x": found["estimate"], "g": "a"}), np.log([25, 0.01]))
    assert (found["lower"] < [5, 0.1]).all() and (found["upper"] > [5, 0.1]).all()
    assert ols("e ~ x", data).fit().inverse_predict(0).summary_frame().loc[0, "lower"] == -np.inf
    with pytest.raises(EslLinearError, match="one value for each of the others"):
        fit.inverse_predict(25)
    with pytest.raises(EslLinearError, match="several values"):
        ols("z ~ x + I(x**2)", data.assign(z=(data.x - 5) ** 2 + data.e)).fit().inverse_predict(8)


def test_a_plot_has_the_letters_and_the_original_units(breaks):
    fit = ols("log(breaks) ~ wool * tension", breaks).fit()
    ax = fit.plot_effect("tension", by="wool", letters=True, scale="response")
    table = fit.marginal_means("tension", by="wool", scale="response").letters()
    assert [text.get_text() for text in ax.texts] == table["letters"].tolist()
    assert_close(np.hstack([line.get_ydata() for line in ax.lines]), table["estimate"])


def test_a_prediction_band(diabetes):
    fit = ols("target ~ bmi", diabetes).fit()
    ax = fit.plot_effect("bmi", interval="prediction")
    top = ax.collections[-1].get_paths()[0].vertices[:, 1].max()
    assert_close(top, fit.get_prediction({"bmi": diabetes.bmi.max()}).conf_int(obs=True)[0, 1])


@pytest.mark.parametrize(
    ("response", "plain"),
    [
        ("log(breaks)", "np.log10(breaks)"),
        ("ln(breaks)", "np.log(breaks)"),
        ("sqrt(breaks)", "np.log2(breaks)"),
        ("np.log(breaks + c)", "np.log(breaks + 9)"),
        ("np.log(c / 3 * 3 + breaks)", "np.log(breaks + 9)"),
        ("np.log(breaks - -c)", "np.log(breaks + 9)"),
        ("np.log(breaks + breaks.min() - 1)", "np.log(breaks + 9)"),
        ("np.log(breaks / 1000)", "np.log(breaks)"),
        ("np.sqrt(4 * breaks + 36)", "np.sqrt(breaks + 9)"),
        ("np.log(breaks.astype(float))", "np.log(breaks)"),
    ],
)
def test_a_transform_is_known_by_what_it_does(breaks, response, plain):
    names = {"log": np.log10, "ln": np.log, "sqrt": lambda y: np.log(y) / np.log(2), "c": 9}
    fits = [ols(f"{y} ~ tension", breaks, namespace=names).fit() for y in (response, plain)]
    assert_close(*(fit.predict(scale="response") for fit in fits))
    means = [fit.marginal_means("tension", scale="response") for fit in fits]
    assert_close(*(own.summary_frame()[["estimate", "std err", "lower", "upper"]] for own in means))
    if "sqrt(4" not in response:
        assert_close(*(own.compare().summary_frame()["estimate"] for own in means))


def test_a_reflected_response_keeps_its_limits_in_order(breaks):
    fit = ols("log(100 - breaks) ~ tension", breaks).fit()
    modelled = fit.marginal_means("tension").summary_frame()
    undone = fit.marginal_means("tension", scale="response").summary_frame()
    assert_close(undone[["lower", "upper"]], 100 - np.exp(modelled[["upper", "lower"]].to_numpy()))


@pytest.mark.parametrize(
    "response", ["log(breaks)", "np.log(sqrt(breaks))", "np.log(breaks / (99 - breaks))"]
)
def test_what_only_looks_like_a_known_transform_is_refused(breaks, response):
    fit = ols(f"{response} ~ wool", breaks, namespace={"log": np.arcsinh}).fit()
    with pytest.raises(EslLinearError, match="cannot be put back"):
        fit.predict(scale="response")


def test_the_users_own_factor_and_poly_are_not_ours(breaks):
    breaks["x"] = np.arange(len(breaks))
    names = {
        "factor": lambda x: np.sqrt(x),
        "poly": lambda x: np.column_stack([np.sin(x), np.cos(x)]),
    }
    fit = ols("breaks ~ factor(x) + poly(x)", breaks, namespace=names).fit()
    assert_close(fit.predict(breaks), fit.fittedvalues)
    assert "degree 1" not in words(fit.summary())


def test_a_mean_under_a_root_falls_to_zero_and_stays_there(tmp_path):
    x = np.linspace(0, 5, 40)
    data = pd.DataFrame({"x": x, "y": (6 - x + np.sin(7 * x) / 2) ** 2})
    fit, new = ols("sqrt(y) ~ x", data).fit(), pd.DataFrame({"x": np.linspace(0, 12, 50)})
    roots = np.add.outer(fit.predict(new).to_numpy(), fit.resid.to_numpy())
    expected = (np.maximum(roots, 0) ** 2).mean(axis=1)
    assert_close(fit.predict(new, scale="response"), expected, atol=1e-12)
    chunked = ols("sqrt(y) ~ x", lambda: [data[:15], data[15:]]).fit()
    assert_close(chunked.predict(new, scale="response"), expected, atol=1e-12)
    fit.save(tmp_path / "fit")
    with pytest.warns(EslLinearWarning, match="approximate"):
        loaded = esl.load(tmp_path / "fit").predict(new, scale="response")
    assert_close(loaded, expected, atol=0.01)
    assert loaded.iloc[-1] == 0


def test_a_reading_is_found_on_the_branch_of_the_standards():
    fit = ols("density ~ poly(log(conc), 3)", real("datasets/DNase").query("Run == 1")).fit()
    with pytest.warns(EslLinearWarning, match="does not reach -5.0"):
        found = fit.inverse_predict([2.5, 0.1, -5]).summary_frame()
    assert round(found["estimate"][0], 1) == 37.9
    assert_close(fit.predict({"conc": found["estimate"][:2]}), [2.5, 0.1])
    assert 0.048 < found["estimate"][1] < 12.5
    assert found.loc[2, ["estimate", "lower", "upper"]].isna().all()


def test_a_weighted_calibration_curve():
    x = np.repeat([1.0, 2, 5, 10, 50, 100], 2)
    data = pd.DataFrame({"x": x, "y": 3 * x * (1 + np.sin(np.arange(12)) / 20), "w": x**-2})
    fit, readings = ols("y ~ x", data, weights="w").fit(), [4.0, 200.0]
    with pytest.raises(EslLinearError, match="weights="):
        fit.inverse_predict(readings)
    for weights in (lambda x: 1 / x**2, [0.5, 0.001]):
        found = fit.inverse_predict(readings, weights=weights).summary_frame()
        for limit, side in (("lower", 1), ("upper", 0)):
            at = found[limit].to_numpy()
            band = fit.get_prediction(
                {"x": at}, weights=weights(at) if callable(weights) else weights
            )
            assert_close(band.conf_int(obs=True)[:, side], readings)
    for weights in (0, [1, 2, 3], "w", lambda x: -x):
        with pytest.raises(EslLinearError, match="positive number"):
            fit.inverse_predict(readings, weights=weights)


def test_arrays_with_two_dimensions(means):
    fit = ols("optden ~ carb", real("datasets/Formaldehyde")).fit()
    column = fit.inverse_predict(np.array([[0.3], [0.5]])).summary_frame()
    assert column.equals(fit.inverse_predict([0.3, 0.5]).summary_frame())
    with pytest.raises(EslLinearError, match="replicates=2"):
        fit.inverse_predict(np.ones((3, 2)))
    rows = np.array([[1, -1, 0], [0, 1, -1]])
    for weights in (rows, {"a": rows}, {"a": [[1, 2], 3, 4]}):
        with pytest.raises(EslLinearError, match="a dict with|a name of its own|a number for each"):
            means.contrast(weights)
    assert len(means.contrast(dict(zip("ab", rows))).summary_frame()) == 4


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("lone", ["AD", "LI", "ZW"])
def test_the_level_with_one_row_is_named(lone):
    t, y = np.random.default_rng(0).normal(size=(2, 61))
    data = pd.DataFrame({"t": t, "y": y, "country": [*["DE", "FR", "US"] * 20, lone]})
    with pytest.warns(EslLinearWarning, match=f"for country '{lone}', where") as caught:
        ols("y ~ t * country", data).fit().marginal_effects("t")
    subset = eval(str(caught[-1].message).split("subset=")[1][:-1], {"data": data})
    effects = ols("y ~ t * country", data, subset=subset).fit().marginal_effects("t")
    assert effects.summary_frame()["estimate"].notna().all()


@pytest.mark.filterwarnings("ignore:Aliased")
def test_an_empty_reference_cell_is_named(breaks):
    fit = ols("breaks ~ wool * tension", breaks.query("wool != 'A' or tension != 'H'")).fit()
    with pytest.warns(EslLinearWarning, match=r"no rows for \(wool, tension\) = \('A', 'H'\)"):
        fit.marginal_means("wool")


def test_dunnett_is_never_above_bonferroni_with_clusters():
    fit = ols("weight ~ Treatment + sex + Lsize", real("nlme/RatPupWeight")).fit(cluster="Litter")
    means = fit.marginal_means("Treatment")
    dunnett, bonferroni = (
        means.compare(reference="Control", adjust=adjust).summary_frame()
        for adjust in ("dunnett", "bonferroni")
    )
    assert (dunnett["p-value"] < bonferroni["p-value"]).all()
    assert (dunnett["upper"] < bonferroni["upper"]).all()
