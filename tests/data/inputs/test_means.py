"""A mean or an effect is the one that was asked for, or is not given."""

import datetime

import numpy as np
import pandas as pd
import pytest
from dateutil import tz

from esl_linear import load, ols
from tests.formula.design.support import refused, warned
from tests.support import assert_close


def values(estimates):
    return estimates.summary_frame()["estimate"].to_numpy()


@pytest.fixture
def d(d):
    return d.assign(day=pd.Timestamp("2024-01-15") + pd.to_timedelta(d.k, "D"), region=d.cl % 2 > 0)


@pytest.mark.parametrize(
    "term", ["C(x > 8)", "I(x > 8)", "C(day.dt.month)", "pd.cut(x, 3)", "I(g == 'a')"]
)
@pytest.mark.parametrize("operator", ["+", "*"])
def test_a_factor_made_in_the_formula_is_averaged_over(d, term, operator):
    column = eval(term, {"pd": pd, "C": pd.Categorical, "I": pd.Categorical}, dict(d.items()))
    expected = ols(f"y ~ h {operator} f", d.assign(f=column)).fit().marginal_means("h")
    found = ols(f"y ~ h {operator} {term}", d).fit().marginal_means("h")
    assert_close(values(found), values(expected))


def test_a_made_factor_by_number_and_after_load(d, tmp_path):
    ols("y ~ h + C(x > 8)", d).fit().save(tmp_path / "fit")
    fit = load(tmp_path / "fit")
    assert_close(values(fit.marginal_means("h")), [21.71565, 22.45081], atol=5e-6)
    at = values(fit.marginal_means("h", at={"x": 9}))
    assert_close(at, fit.predict({"h": ["u", "v"], "x": [9, 9]}))
    with refused("also depends on 'x'", "weights='observed'"):
        ols("y ~ h + I((x > 8) & (h == 'u'))", d).fit().marginal_means("h")


@pytest.mark.parametrize("term", ["treated:post", "treated:I(1 - post)", "I(treated * post)"])
@pytest.mark.parametrize("source", ["memory", "chunks"])
def test_no_effect_of_what_the_bar_explains(d, term, source):
    fit = ols(f"y ~ {term} | cl + t", d if source == "memory" else lambda: [d[:9], d[9:]]).fit()
    with warned("main effect of 'treated', 'post'"):
        effects = fit.marginal_effects("treated", by="post")
    assert np.isnan(values(effects)).all()
    assert_close(np.abs(values(effects.compare())), np.abs(fit.params))


def test_no_means_of_what_the_bar_explains(d, tmp_path):
    fit = ols("y ~ x + h + x:region | cl", d).fit()
    fit.save(tmp_path / "fit")
    for each in (fit, load(tmp_path / "fit")):
        with warned("main effect of 'region'"):
            assert np.isnan(values(each.marginal_means("region"))).all()
    assert np.isfinite(values(fit.marginal_means("h", weights="observed"))).all()
    assert np.isfinite(values(fit.marginal_effects("x", by="region"))).all()
    aging = ols("y ~ I(age**2) | cl + t", d.assign(age=20 + 3 * d.cl + d.t)).fit()
    with warned("main effect of 'age'"):
        assert np.isnan(values(aging.marginal_effects("age"))).all()


@pytest.mark.parametrize(
    "term", ["np.where(x > 5, x, 0)", "I(x * (x > 7))", "I(x % 3)", "I(100 * x + (x > 7))"]
)
def test_a_jump_has_no_slope(d, term):
    with refused("changes in steps"):
        ols(f"y ~ {term}", d).fit().marginal_effects("x")


def test_a_kink_has_one(d):
    fit = ols("y ~ np.where(x > 7, x - 7, 0)", d).fit()
    assert_close(values(fit.marginal_effects("x")), [fit.params.iloc[1] * (d.x > 7).mean()])


def test_means_by_a_number(d):
    means = ols("y ~ h * w", d).fit().marginal_means("h", by="w").summary_frame()
    assert sorted(set(means.w)) == sorted(set(d.w))
    with refused("at={'x'"):
        ols("y ~ h * x", d).fit().marginal_means("h", by="x")


@pytest.mark.parametrize("time", ["2024-03-01 09:25", "2024-03-01 09:25:00.000000123"])
def test_means_at_the_very_time_of_a_change(d, time):
    c = pd.Timestamp(time)
    d["when"] = c + pd.to_timedelta(d.index - 12, "h")
    fit = ols("y ~ when + I(when >= c)", d).fit()
    assert_close(values(fit.marginal_means("when", at={"when": [c]})), fit.predict({"when": [c]}))


@pytest.mark.parametrize(
    "change",
    [
        lambda day: day.dt.tz_localize(tz.gettz("Asia/Tokyo")),
        lambda day: day.dt.tz_localize(datetime.timezone(datetime.timedelta(hours=9), "JST")),
        lambda day: day.dt.as_unit("s") - np.timedelta64(424 * 365, "D"),
    ],
)
def test_a_trend_in_unusual_dates(d, change, tmp_path):
    expected = values(ols("y ~ h + day", d).fit().marginal_means("h"))
    fit = ols("y ~ h + day", d.assign(day=change(d.day))).fit()
    fit.save(tmp_path / "fit")
    for each in (fit, load(tmp_path / "fit")):
        assert_close(values(each.marginal_means("h")), expected)
    assert_close(values(fit.marginal_effects("day")), [fit.params["day"]])


def test_the_true_reference_is_shown(d):
    d = d.assign(year=2012 + d.t)[lambda f: (f.treated == 0) | (f.year != 2013)]
    with warned("true reference is", "2015"):
        fit = ols("y ~ C(year, Treatment(2013)):treated | cl + year", d).fit()
    ax = fit.plot_coefficients(vertical=True)
    (place,) = next(line for line in ax.lines if line.get_label() == "reference").get_xdata()
    assert dict(zip(ax.get_xticks(), ax.get_xticklabels()))[place].get_text() == "2015"
