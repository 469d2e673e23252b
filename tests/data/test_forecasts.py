"""Lags in predictions, means and effects, against the same lags made by hand as columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import esl_linear as esl
from esl_linear import EslLinearError, EslLinearWarning, ols
from tests.data.test_time import CLOCKS
from tests.support import assert_close, words

PANEL = {"time": "t", "unit": "u"}


def panel(clock="weeks", seed=0):
    """Six units in twelve periods. x1, y1 and g1 are the lags, and x2 is the second."""
    rng = np.random.default_rng(seed)
    unit, period = np.divmod(np.arange(72), 12)
    data = pd.DataFrame({"u": unit, "period": period, "t": CLOCKS[clock][period]})
    data = data.assign(x=rng.uniform(1, 3, 72), y=rng.normal(size=72), g=rng.choice([*"abc"], 72))
    before = data.groupby("u")[["x", "y", "g"]].shift().add_suffix("1")
    return data.join(before).assign(x2=data.groupby("u").x.shift(2))


@given(st.sampled_from(list(CLOCKS)), st.integers(0, 9))
def test_the_periods_after_the_fit_take_their_lags_from_it(clock, seed):
    data = panel(clock, seed).sample(frac=1, random_state=seed)
    train, test = data[data.period < 9], data[data.period >= 9]
    fit = ols("diff(y) ~ lag(x, 2) + diff(np.log(x)) + lag(g)", train, **PANEL).fit()
    by_hand = ols("I(y - y1) ~ x2 + I(np.log(x / x1)) + g1", train).fit()
    assert_close(fit.predict(test), by_hand.predict(test))
    assert_close(fit.evaluate(test).mse, by_hand.evaluate(test).mse)
    assert fit.evaluate(test).nobs == len(test)


def test_predictions_are_never_fed_back_and_need_no_response():
    data = panel()
    future = data.loc[data.period >= 10, ["u", "t", "x"]]
    expected = ols("y ~ x + y1", data[data.period < 10]).fit().predict(data[data.period == 10])
    for fit in (
        ols("y ~ x + lag(y)", data[data.period < 10], **PANEL).fit(),
        esl.ridge("y ~ x + lag(y)", data[data.period < 10], **PANEL).fit(lam=0),
    ):
        for new in (future, future.assign(y=np.nan), future.assign(y=None)):
            with pytest.warns(EslLinearWarning, match="NaN for 6 rows.*never used as lags"):
                assert_close(fit.predict(new).dropna(), expected)
    with pytest.raises(EslLinearError, match="needs 'x'"):
        fit.predict(future.drop(columns="x"))


def test_new_rows_come_before_fitted_ones_and_other_units_have_no_past():
    data = panel()
    fit = ols("y ~ lag(x)", data, **PANEL, subset=data.period > 6).fit()
    intercept, slope = fit.params
    new = data.iloc[[3, 4, 5, 16]].assign(x=[10, np.nan, 0, 0], u=[0, 0, 0, 99])
    with pytest.warns(EslLinearWarning, match="NaN for 1 row"):
        assert_close(fit.predict(new), intercept + slope * np.r_[data.x[2], 10, data.x[4], np.nan])
    with pytest.raises(EslLinearError, match="held numbers in the fitted rows"):
        fit.predict(new.astype({"u": str}))


def test_means_and_effects_treat_a_lag_as_a_column_of_its_own(tmp_path):
    data = panel()
    formula = "y ~ g * {y1} + x + {x1} + I({x1}**2) + {g1} + {change}"
    lags = {"y1": "lag(y)", "x1": "lag(x)", "g1": "lag(g)", "change": "diff(np.log(x), 2)"}
    columns = {"y1": "y1", "x1": "x1", "g1": "g1", "change": "I(np.log(x / x2))"}
    fit = ols(formula.format(**lags), data, **PANEL).fit(cov_type="HC1")
    by_hand = ols(formula.format(**columns), data).fit(cov_type="HC1")
    fit.save(tmp_path / "fit")

    def figures(estimates):
        return estimates.summary_frame()[["estimate", "std err"]]

    for either in (fit, esl.load(tmp_path / "fit")):
        assert_close(figures(either.marginal_means("g")), figures(by_hand.marginal_means("g")))
    assert "lag(y) =" in words(fit.marginal_means("g"))
    assert_close(figures(fit.marginal_effects()), figures(by_hand.marginal_effects()), 1e-6)
    assert_close(
        figures(fit.marginal_means("g", at={"lag(y, 1)": [0, 1]}, weights="observed")),
        figures(by_hand.marginal_means("g", at={"y1": [0, 1]}, weights="observed")),
    )
    pytest.importorskip("matplotlib")
    for ours, theirs in (("x", "x"), ("lag(x)", "x1"), ("lag(x, 1)", "x1")):
        curves = [fit.plot_effect(ours).lines[0], by_hand.plot_effect(theirs).lines[0]]
        assert_close(*(curve.get_xydata() for curve in curves))


def in_tokyo(step):
    """Return 40 rows to fit and the next one, with times that are a step apart."""
    times = pd.date_range("2020-01-01", periods=41, freq=step, tz="Asia/Tokyo")
    data = pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(size=41)})
    return data[:40], data[40:]


@pytest.mark.parametrize("step", ["h", "D", "MS"])
def test_new_times_in_another_zone_are_the_same_instants(step):
    past, new = in_tokyo(step)
    fit = ols("y ~ lag(y)", past, time="t").fit()
    found = fit.predict(new.assign(t=new["t"].dt.tz_convert("UTC")))
    assert_close(found, [fit.params @ np.array([1, past["y"].iloc[-1]])])


def test_hours_with_and_without_a_zone_are_not_matched():
    past, new = in_tokyo("h")
    bare_past, bare_new = (d.assign(t=d["t"].dt.tz_localize(None)) for d in (past, new))
    zoned, bare = (ols("y ~ lag(y)", d, time="t").fit() for d in (past, bare_past))
    with pytest.raises(EslLinearError, match=r"tz_localize\('Asia/Tokyo'\)"):
        zoned.predict(bare_new)
    with pytest.raises(EslLinearError, match=r"tz_localize\(None\)"):
        bare.predict(new)
    assert_close(zoned.predict(new), bare.predict(bare_new))
