"""Lags and HAC by time, against fixest, sandwich, and sorted rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import esl_linear as esl
from esl_linear import EslLinearError, ols
from tests.support import assert_close, real, reference, save_whole, words

PANEL = {"time": "year", "unit": "sid"}
WEEKS = [f"w{week}" for week in range(1, 13)]
FALLING = [90, 60, 45, 30, 21, 14, 7, 5, 3, 2, 1, 0]
CLOCKS = {
    "every five years": 1950 + 5 * np.arange(12),
    "floats": 1950.0 + np.arange(12),
    "periods": pd.period_range("2020Q3", periods=12, freq="Q"),
    "month ends": pd.date_range("2020-01-31", periods=12, freq="ME"),
    "year starts": pd.date_range("2001", periods=12, freq="YS"),
    "weeks": pd.date_range("2020-01-05", periods=12, freq="W"),
    "days across a change of clocks": pd.date_range("2021-03-22", periods=12, tz="Europe/Paris"),
    "hours": pd.date_range("2021-03-27 22:00", periods=12, freq="h", tz="Europe/Paris"),
    "mid-months": pd.date_range("2020", periods=12, freq="MS") + pd.Timedelta(days=14),
    "last trading days": pd.date_range("2020", periods=12, freq="BME"),
    "dates every five years": pd.date_range("1950", periods=12, freq="5YS"),
    "decimal years": np.round(1949.5 + np.arange(12) / 12, 2),
    "durations": pd.timedelta_range(0, periods=12, freq="15min"),
    "labels": pd.Categorical(WEEKS, WEEKS, ordered=True),
    "numbers in a declared order": pd.Categorical(FALLING, FALLING, ordered=True),
    "an unordered Categorical": pd.Categorical(range(12), range(12)[::-1]),
    "trading days": pd.bdate_range("2020-01-01", periods=12),
}


def gappy():
    castle = real("causaldata/castle")
    first = castle["year"].where(castle["post"] == 1, 9999).groupby(castle["sid"]).transform("min")
    kept = ((castle.sid * 7 + castle.year * 3) % 11 != 0) | (abs(castle.year - first + 0.5) < 1)
    return castle[kept].sample(frac=1, random_state=0)


def series(count=40):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(count, 2)).cumsum(axis=0), columns=["x", "y"])
    return data.assign(day=pd.date_range("2020", periods=count))


def test_lags_equal_fixests():
    formula = "l_homicide ~ lag(poverty, range(1, 3)) + lead(unemployrt) + diff(l_income) | sid"
    for data in (gappy(), gappy().set_index(["sid", "year"])):
        fit = ols(formula, data, **PANEL).fit()
        assert list(fit.params.index[:2]) == ["lag(poverty, 1)", "lag(poverty, 2)"]
        assert_close(fit.params, reference("panels")["lags"]["coef"], 1e-6)
        assert fit.nobs == reference("panels")["lags"]["nobs"]


@given(st.sampled_from(list(CLOCKS)), st.integers(0, 99), st.integers(-3, 3))
def test_a_lag_is_the_row_so_many_periods_back(clock, seed, k):
    rng = np.random.default_rng(seed)
    u, period = np.divmod(np.arange(72), 12)
    data = pd.DataFrame(
        {"u": u, "t": CLOCKS[clock][period], "x": 100 * u + period, "y": rng.normal(size=72)}
    )
    data = data[(u == 0) | (rng.random(72) < 0.8)].sample(frac=1, random_state=seed)
    there, picked = (data.x - k).isin(data.x), data.x % 3 > 0
    model = ols(f"y ~ lag(x, {k})", data, time="t", unit="u", subset=picked)
    assert_close(model.exog[:, 1], data.x[there & picked] - k)


def test_a_period_that_no_row_has_is_a_gap():
    for name, times in CLOCKS.items():
        data = pd.DataFrame({"t": times, "y": np.sin(np.arange(12))}).drop(5)
        assert ols("y ~ lag(y)", data, time="t").fit().nobs == 9 + (name == "trading days")


@pytest.mark.filterwarnings("ignore:The result is NaN")
def test_new_rows_and_files_take_their_own_lags(tmp_path):
    data = series().assign(g=list("ab") * 20)
    for method in (ols, esl.ridge, esl.stepwise):
        fit = method(
            "diff(y) ~ lag(x) + np.exp(lag(x, 2)) + lag(g) + lag(x > 0)", data, time="day"
        ).fit()
        save_whole(fit, tmp_path / "fit")
        for own in (fit, esl.load(tmp_path / "fit")):
            assert_close(own.predict(data[:9][::-1])[:7], fit.fittedvalues[:7][::-1])


def test_the_users_own_function_comes_first():
    fit = ols("y ~ lag(x, range(2))", series(), namespace={"lag": lambda x, k: x * len(k)}).fit()
    assert_close(fit.rss, ols("y ~ x", series()).fit().rss)


@pytest.mark.parametrize("options", [None, {"maxlags": 3}])
def test_serial_figures_do_not_depend_on_the_order_of_the_rows(options):
    expected = ols("y ~ x", series()).fit(cov_type="HAC", cov_kwds=options)
    shuffled = series().sample(frac=1, random_state=0)
    for data in (lambda: [shuffled[:15], shuffled[15:]], shuffled):
        fit = ols("y ~ x", data, time="day").fit(cov_type="HAC", cov_kwds=options)
        assert_close(fit.coef_table(), expected.coef_table())
    assert_close([*fit.breusch_godfrey(2)], [*expected.breusch_godfrey(2)])
    assert fit.summary().tables[2].data[0][-1] == expected.summary().tables[2].data[0][-1]
    with pytest.raises(EslLinearError, match="not in order of 'day'"):
        ols("y ~ x", shuffled).fit(cov_type="HAC", cov_kwds=options)


def test_driscoll_kraay_equals_sandwichs():
    fit = ols("l_homicide ~ post + poverty", gappy(), **PANEL).fit(
        cov_type="HAC", cov_kwds={"maxlags": 2}
    )
    assert_close(fit.bse, reference("panels")["kraay"], 1e-7)
    assert "Driscoll-Kraay" in words(fit.summary())


def test_driscoll_kraay_says_when_it_needs_unit_effects():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"u": np.repeat(np.arange(4), 60), "t": np.tile(np.arange(60), 4)})
    data = data.assign(x=rng.normal(size=240), noise=rng.normal(size=240))
    data["y"] = data.u + data.noise

    def summary(formula, **options):
        return words(ols(formula, data, unit="u", time="t").fit(**options).summary())

    assert "Add fixed effects with '| u'" in summary("y ~ x", cov_type="HAC")
    for formula in ("y ~ x | u", "y ~ x + C(u)", "diff(y) ~ x", "noise ~ x"):
        assert "lasting differences" not in summary(formula, cov_type="HAC")
    alone = ols("x.cumsum() ~ y", data[data.u == 0], unit="u", time="t").fit(cov_type="HAC")
    assert "lasting differences" not in words(alone.summary())
    assert "needs fixed effects for u" in summary("y ~ x")
    assert "needs fixed effects" not in summary("y ~ x | u")


def test_a_lag_that_loses_most_rows_suggests_numbering_the_periods():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"u": np.repeat(np.arange(20), 4), "visit": np.tile(np.arange(4), 20)})
    data["age"] = np.where(data.visit < 2, data.visit, 30 * data.visit + data.u)
    data["y"] = rng.normal(size=80)
    with pytest.warns(esl.EslLinearWarning, match="remove 60 of the 80.*numbers the periods"):
        ols("y ~ lag(y)", data, unit="u", time="age")
    assert ols("y ~ lag(y)", data, unit="u", time="visit").fit().nobs == 60


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ols("y ~ lag(x)", d), "a time column, such as time="),
        (lambda d: ols("y ~ x", pd.concat([d, d]), time="day"), "name the unit="),
        (
            lambda d: ols("y ~ x", pd.concat([d, d]).assign(u=1), time="day", unit="u"),
            "u = 1 and day",
        ),
        (lambda d: ols("y ~ lag(x)", lambda: [d], time="day"), "chunk by chunk"),
        (lambda d: ols("y ~ x", d.astype({"day": str}), time="day"), "pd.to_datetime"),
        (
            lambda d: ols("y ~ lag(x)", d[:3].assign(m=[202011, 202012, 202101]), time="m"),
            "to be dates",
        ),
        (
            lambda d: ols("y ~ x | u", d.assign(u=d.index % 2)).fit(cov_type="HAC"),
            "give the model time=",
        ),
        (lambda d: ols("y ~ lag(x)", d, time="day").fit().marginal_effects("x"), r"lag\(x\)"),
    ],
)
def test_errors_have_a_remedy(call, message):
    with pytest.raises(EslLinearError, match=message):
        call(series())


def test_hac_with_a_bar_is_that_with_dummies_on_chunks_too():
    data = gappy()
    expected = ols("l_homicide ~ post + C(sid)", data, **PANEL).fit(cov_type="HAC")
    fit = ols("l_homicide ~ post | sid", lambda: [data[:99], data[99:]], **PANEL).fit(
        cov_type="HAC"
    )
    assert_close(fit.coef_table(), expected.coef_table().loc[["post"]])
