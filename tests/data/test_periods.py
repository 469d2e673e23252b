"""One reading of ``time=``: its order and its spacing, against periods that the test numbers."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest

import esl_linear as esl
from esl_linear import EslLinearError, ols
from tests.data.test_time import CLOCKS, WEEKS
from tests.support import assert_close, words

pytestmark = pytest.mark.filterwarnings("ignore:The result is NaN")


def panel(times, units=5):
    """y is last period's x, plus a little noise."""
    rng = np.random.default_rng(0)
    unit, period = np.divmod(np.arange(units * len(times)), len(times))
    data = pd.DataFrame({"u": unit, "period": period, "x": rng.normal(size=len(unit))})
    data["t"] = pd.Series(times).iloc[period].array
    data["y"] = data.x.shift(1, fill_value=0) + 0.01 * rng.normal(size=len(unit))
    return data


def lagged(data, time="t"):
    return ols("y ~ lag(x)", data, time=time, unit="u").fit()


@pytest.mark.parametrize(
    ("name", "length"),
    [
        ("every five years", "a step of 5"),
        ("periods", "1 quarter"),
        ("month ends", "1 month"),
        ("weeks", "1 week"),
        ("hours", "1 hour"),
        ("dates every five years", "5 years"),
        ("durations", "15 minutes"),
        ("trading days", "1 business day"),
        ("labels", "one category, in the declared order"),
    ],
)
def test_a_summary_says_how_long_a_period_is(name, length, tmp_path):
    data = panel(CLOCKS[name])
    fit = lagged(data)
    fit.save(tmp_path / "fit")
    for either in (fit, esl.load(tmp_path / "fit")):
        assert f"One period of t is {length}." in words(either.summary())
    plain = ols("y ~ x", data, time="t", unit="u")
    assert f"a period is {length}" in words(plain.fit(cov_type="HAC").summary())
    assert "period" not in words(plain.fit(cov_type="nonrobust").summary())


def test_labels_without_an_order_are_refused_from_every_source():
    polars, dask = pytest.importorskip("polars"), pytest.importorskip("dask.dataframe")
    text = panel(WEEKS)
    columns = polars.DataFrame(text.to_dict("list"))
    for data in (
        text.astype({"t": "category"}),
        columns.cast({"t": polars.Categorical}),
        dask.from_pandas(text, 3),
        lambda: [text],
    ):
        with pytest.raises(EslLinearError, match=r"no order in time.*ordered=True"):
            ols("y ~ x", data, time="t", unit="u")
    expected = lagged(text, "period").params
    assert_close(lagged(columns.cast({"t": polars.Enum(WEEKS)})).params, expected)
    assert_close(
        lagged(text.assign(t=pd.Categorical(text.t, WEEKS, ordered=True))).params, expected
    )


def test_hac_on_chunks_follows_the_declared_order():
    dask = pytest.importorskip("dask.dataframe")
    labels = [f"w{week}" for week in range(120)]
    data = panel(pd.Categorical(labels, labels, ordered=True), units=1)
    data = data.assign(x=data.x.cumsum(), y=data.y.cumsum())

    def errors(source, time="t"):
        return ols("y ~ x", source, time=time).fit(cov_type="HAC", cov_kwds={"maxlags": 5}).bse

    def trimmed(rows, categories):
        return data[rows].assign(t=data.t[rows].cat.set_categories(labels[categories]))

    overlapping = [trimmed(slice(60, None), slice(50, None)), trimmed(slice(60), slice(60))]
    for source in (lambda: [data[70:], data[:70]], dask.from_pandas(data, 4), lambda: overlapping):
        assert_close(errors(source), errors(data, "period"))
    with pytest.raises(EslLinearError, match="same pd.CategoricalDtype"):
        errors(lambda: [trimmed(slice(60), slice(60)), trimmed(slice(60, None), slice(60, None))])


@pytest.mark.parametrize(
    "times",
    [
        [20103, 20104, 20111, 20112],
        [202151, 202152, 202201, 202202],
        [20190130, 20190131, 20190201, 20190202],
        [2019364, 2019365, 2020001, 2020002],
        [2019013122, 2019013123, 2019020100, 2019020101],
        [8711, 8712, 8801, 8802],
        [990130, 990131, 990201, 990202],
        [20100331.0, 20100630.0, 20100930.0, 20101231.0],
    ],
)
def test_packed_dates_are_refused_and_the_remedy_works(times):
    data = panel(times)
    with pytest.raises(EslLinearError, match=r"seem to be dates.*ordered Categorical"):
        lagged(data)
    assert lagged(data.assign(t=pd.Categorical(data.t, ordered=True))).nobs == 15


@pytest.mark.parametrize(
    "times",
    [range(1998, 2002), range(20103, 20107), range(201901, 201905), range(201012, 201412, 100)],
)
def test_numbers_that_only_resemble_packed_dates_pass(times):
    assert lagged(panel(times)).nobs == 15


def test_firms_may_end_their_years_in_different_months():
    data = panel(pd.date_range("2000-12-31", periods=8, freq="YE"), units=6)
    data["t"] = data.t.where(data.u % 2 == 0, data.t - pd.offsets.MonthEnd(6))
    assert_close(lagged(data).params, lagged(data, "period").params)
    assert "is 1 year." in words(lagged(data).summary())
    with pytest.raises(EslLinearError, match=r"No rows are left.*One period of t is the step"):
        lagged(data.assign(t=data.t - pd.to_timedelta(data.u, "D")))


def test_times_of_day_and_pairs_of_numbers_have_their_natural_order():
    expected = lagged(panel(range(12))).params
    hours = [datetime.time(hour) for hour in range(12)]
    for times in (hours, [divmod(quarter, 4) for quarter in range(12)]):
        assert_close(lagged(panel(times)).params, expected)


def test_a_market_that_closes_has_no_gaps():
    hours = pd.date_range("2024-01-01", periods=24 * 21, freq="h")
    days = pd.date_range("2024-01-01", periods=30)
    for times in (hours[(hours.hour > 8) & (hours.hour < 17)], days[days.day_of_week < 6]):
        assert lagged(panel(times, units=1)).nobs == len(times) - 1


@pytest.mark.parametrize("name", list(CLOCKS))
def test_new_rows_keep_the_fitted_period(name, tmp_path):
    data = panel(CLOCKS[name])
    lagged(data).save(tmp_path / "fit")
    new = data[data.period.isin([0, 5, 10, 11]) & (data.u == 0)]
    found = esl.load(tmp_path / "fit").predict(new)
    assert_close(found, [np.nan, np.nan, np.nan, lagged(data).fittedvalues[11]])


def test_new_times_of_another_type_are_refused():
    data = panel(pd.date_range("2000", periods=8, freq="QS"))
    new = data.assign(t=data.t.dt.to_period("Q"))
    with pytest.raises(EslLinearError, match=r"Periods of frequency Q.*to_timestamp"):
        lagged(data).predict(new)
    assert_close(
        lagged(data).predict(new.assign(t=new.t.dt.to_timestamp())).dropna(),
        lagged(data).fittedvalues,
    )


@pytest.mark.parametrize(
    ("fitted", "given"), list(itertools.permutations(["numbers", "dates", "periods"], 2))
)
def test_the_suggested_conversion_of_times_works(fitted, given):
    dates = pd.date_range("2000", periods=8, freq="YS")
    years = {"numbers": dates.year, "dates": dates, "periods": dates.to_period("Y")}
    fit = lagged(panel(years[fitted]))
    new = panel(years[given])
    with pytest.raises(EslLinearError, match="same type") as error:
        fit.predict(new)
    call = str(error.value).lower().rindex("use ") + len("use ")
    converted = eval(str(error.value)[call:-1], {"pd": pd, "data": new})
    assert_close(fit.predict(new.assign(t=converted)).dropna(), fit.fittedvalues)


def test_new_labels_take_the_fitted_order():
    data = panel(CLOCKS["labels"])
    fit = lagged(data)
    for dtype in (str, "category"):
        new = data.astype({"t": str}).astype({"t": dtype})
        assert_close(fit.predict(new).dropna(), fit.fittedvalues)
    with pytest.raises(EslLinearError, match="'w13', which is not among"):
        fit.predict(data[:2].assign(t=["w12", "w13"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(t=d.t.replace(3, np.inf)), "infinite"),
        (lambda d: d.assign(u=np.nan), "unit='u' is missing in every row"),
        (lambda d: d.assign(t=None), "time='t' is missing in every row"),
        (lambda d: d[:0], "no rows"),
    ],
)
def test_unusable_times_and_units_are_refused(change, message):
    data = change(panel(np.arange(6.0)).assign(on=0))
    with pytest.raises(EslLinearError, match=message):
        lagged(data)
    with pytest.raises(EslLinearError, match=message):
        esl.event_study("y ~ 1", data, time="t", unit="u", treated="on")


def test_a_lag_has_one_row_however_it_is_spelt():
    data = panel(range(9)).assign(g=list("abc") * 15)
    fits = [ols(f"y ~ {x}", data, time="t", unit="u").fit() for x in ("lag(x)", "lag(x, 1)")]
    assert str(esl.summary_col(fits)).count("\nlag(x") == 1
    both = ols("y ~ lag(x) + lag(x, range(1, 3)) + lag(x, k=2)", data, time="t", unit="u").fit()
    assert list(both.params.index) == ["Intercept", "lag(x)", "lag(x, 2)"]
    with pytest.raises(EslLinearError, match=r"Write C\(lag\(g\)\)"):
        ols("y ~ lag(C(g))", data, time="t", unit="u")
    assert len(ols("y ~ C(lag(g))", data, time="t", unit="u").fit().params) == 3


def test_windows_are_plotted_over_any_times():
    pytest.importorskip("matplotlib")
    arrow = pytest.importorskip("pyarrow")
    dates = [datetime.date(2020, 1, day) for day in range(1, 13)]
    cases = [
        (dates, "2020"),
        (pd.array(dates, pd.ArrowDtype(arrow.date32())), "2020"),
        (np.arange("1500", "1512", dtype="M8[Y]").astype("M8[s]"), "1508"),
        (pd.timedelta_range(0, periods=12), "(days)"),
        (CLOCKS["labels"], "w9"),
    ]
    for times, expected in cases:
        ax = esl.ols_many("y ~ x", panel(times, 1), window=5, time="t").fit().plot("x")
        ax.figure.draw_without_rendering()
        shown = [label.get_text() for label in [*ax.get_xticklabels(), ax.xaxis.offsetText]]
        assert expected in " ".join([*shown, ax.get_xlabel()])


MONTH_STARTS = pd.date_range("2000-01-01", periods=30, freq="MS")


@pytest.mark.parametrize(
    "labels",
    [
        [f"wave{j}" for j in range(1, 13)],
        [f"Q{quarter} {year}" for year in (2000, 2001) for quarter in (1, 2, 3, 4)],
        [f"2000M{month}" for month in range(1, 13)],
        *(list(MONTH_STARTS.strftime(form)) for form in ("%b %Y", "%m/%d/%Y", "%d.%m.%Y", "%Y %B")),
        list(MONTH_STARTS[:12].strftime("%b")),
    ],
)
def test_categories_that_were_only_sorted_as_text_are_refused(labels):
    with pytest.raises(EslLinearError, match="alphabetical order, which puts"):
        lagged(panel(pd.Categorical(labels, ordered=True)))
    declared = lagged(panel(pd.Categorical(labels, labels, ordered=True)))
    assert declared.params["lag(x)"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "labels",
    [
        list(MONTH_STARTS.strftime("%Y-%m")),
        ["2000.0", "2000.25", "2000.5", "2000.75", "2001.0"],
        ["a2", "b1", "c3", "d0"],
        ["1999/00", "2000/01", "2001/02"],
    ],
)
def test_text_that_sorts_in_order_of_time_is_accepted(labels):
    fit = lagged(panel(pd.Categorical(labels, ordered=True)))
    assert fit.params["lag(x)"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("written", "form", "message"),
    [
        (MONTH_STARTS.strftime("%d/%m/%Y"), "%d/%m/%Y", "swapped"),
        (MONTH_STARTS.strftime("%Y%m%d").astype(int), "%Y%m%d", "nanoseconds"),
        (np.arange(1990, 2010), "%Y", "nanoseconds"),
    ],
)
def test_dates_that_pandas_misread_are_refused(written, form, message):
    with pytest.raises(EslLinearError, match=message):
        lagged(panel(pd.to_datetime(written)))
    fit = lagged(panel(pd.to_datetime(written.astype(str), format=form)))
    assert fit.n_dropped == 5
    assert "Lags are missing beyond the ends of each unit's series" in words(fit.summary())


def test_resampling_single_rows_of_a_series_says_so():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 2)).cumsum(axis=0), columns=["x", "y"])
    model = ols("y ~ x", data.assign(t=data.index, block=data.index // 25), time="t")
    assert "correlated over t" in words(model.fit().bootstrap(20).summary())
    assert "correlated" not in words(model.fit().bootstrap(20, groups="block").summary())
    assert "TimeSeriesSplit" in words(esl.cross_validate(model))
    assert "TimeSeriesSplit" not in words(esl.cross_validate(model, folds="block"))


def test_a_panels_summary_does_not_depend_on_the_names_of_its_units():
    data = panel(range(6))
    renamed = data.assign(u=data.u.map({0: 3, 1: 0, 2: 4, 3: 2, 4: 1}))
    assert words(lagged(data).summary()) == words(lagged(renamed).summary())
    assert "Durbin-Watson" in words(lagged(panel(range(20), units=1)).summary())


def test_weekdays_between_fitted_and_new_trading_days_are_not_skipped_silently():
    days = pd.bdate_range("2018-01-02", "2020-03-31")
    days = days[(days.day_of_year != 1) & ~days.isin(pd.bdate_range("2018-09-11", periods=4))]
    data = panel(days, units=1).sort_values("t")
    fit = lagged(data[:-5])
    with pytest.warns(esl.EslLinearWarning, match="2 weekdays.*2020-03-25.*2020-03-26"):
        fit.predict(data[-3:])
    assert_close(fit.predict(data[-5:]).iloc[2], fit.params @ [1, data.x.iloc[-4]])
    # These give no warning: a holiday that the user confirms, and one that comes every year.
    assert fit.predict(data.iloc[[-6, -3]]).notna().all()
    assert lagged(data[data.t < "2020"]).predict(data[data.t >= "2020"]).notna().all()


def test_hac_does_not_take_the_coefficient_of_a_lag_for_the_autocorrelation_of_the_errors():
    rng = np.random.default_rng(0)
    for _ in range(6):
        y = np.convolve(rng.normal(size=400), 0.7 ** np.arange(50))[:400]
        fit = ols("y ~ lag(y)", {"y": y, "t": range(400)}, time="t").fit(cov_type="HAC")
        stated = words(fit.summary()).split("with correlation ")[1].split(". ")[0]
        assert abs(float(stated)) < 0.25  # the errors are independent
