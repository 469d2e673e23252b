"""Windows of a length of time, and windows over a trend, against separate fits."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearError, ols, ols_many
from esl_linear._methods.many.figures import Figures
from tests.methods.many.test_many import quiet, table
from tests.support import assert_close, words

START = pd.Timestamp("2020-01-01")


def trades(seed=0, rows=120, days=150):
    """Rows on random days, so that some days have several and others none."""
    offsets = np.random.default_rng(seed).integers(days, size=rows)
    return table(seed, rows, gaps=0.1).assign(day=START + pd.to_timedelta(offsets, "D"))


@quiet
@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    days=st.sampled_from([20, 150, 1000]),
    window=st.sampled_from(["15D", pd.DateOffset(months=2), datetime.timedelta(90), "expanding"]),
    by=st.sampled_from([None, "g"]),
    cov_type=st.sampled_from([None, "HC1"]),
)
def test_each_window_of_time_is_its_own_fit(seed, days, window, by, cov_type):
    data = trades(seed, days=days)
    model = ols_many("y0 ~ x", data, window=window, time="day", by=by, weights="w")
    fits = model.fit(cov_type=cov_type)
    length = {"15D": pd.Timedelta(days=15), "expanding": pd.Timedelta(days=9999)}.get(
        window, window
    )
    for label, row in data[::8].iterrows():
        rows = data[(data.day <= row.day) & (data.day > row.day - length)].dropna(subset="y0")
        rows = rows[rows.g == row.g] if by else rows
        assert fits.nobs[label] == len(rows)
        if len(rows) < 2:
            assert fits.params.loc[label].isna().all()
            continue
        one = ols("y0 ~ x", rows, weights="w").fit(cov_type=cov_type)
        assert_close([fits.params.loc[label], fits.bse.loc[label]], [one.params, one.bse], 1e-7)


@pytest.mark.parametrize("window", [30, "40D", "expanding"])
def test_a_window_with_fewer_rows_than_min_nobs_is_nan(window):
    data = table(rows=120, gaps=0.1).assign(day=pd.date_range(START, periods=120))
    fits = ols_many("y0 ~ x", data, window=window, time="day", min_nobs=28).fit()
    every = ols_many("y0 ~ x", data, window=window, time="day").fit()
    enough = every.nobs >= 28
    assert 0 < enough.sum() < every.params["x"].count()
    assert_close(fits.bse["x"], every.bse["x"].where(enough))
    assert fits.nobs.equals(every.nobs) and "fewer than 28 complete rows" in words(fits)
    with pytest.raises(KeyError, match="min_nobs=28"):
        fits[every.nobs.where(~enough).idxmax()]


def test_the_table_has_the_time_and_the_group_and_those_name_a_fit():
    data = trades()
    fits = ols_many("y0 ~ x", data, window="60D", time="day", by="g", min_nobs=5).fit()
    found = fits.table("x")
    assert list(found)[:3] == ["g", "day", "estimate"]
    assert_close(found["day"] - data["day"] == pd.Timedelta(0), found["g"] == data["g"])
    label = data.day.idxmax()
    one = fits[data.g[label], data.day[label].date()]
    assert_close(one.pvalues, fits.pvalues.loc[label])
    assert f"Rows used {fits.nobs[label]}" in words(one.summary())
    assert_close(fits.predict(data.loc[[label]]), one.predict(data.loc[[label]]))


def test_a_panel_is_pooled_within_each_window_and_clustered_by_unit():
    months = pd.period_range("2020-01", periods=10, freq="M")
    data = table(rows=120).assign(firm=np.arange(120) % 12, month=months.repeat(12))
    model = ols_many("y0 ~ x", data, window=pd.DateOffset(months=3), time="month", unit="firm")
    one = ols("y0 ~ x", data[-36:]).fit(cluster="firm")
    assert_close(model.fit().pvalues[-12:], np.tile(one.pvalues, (12, 1)))


def test_groups_of_dates_are_named_by_dates():
    days = np.resize([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)], 60)
    fits = ols_many("y0 ~ x", table().assign(day=days), by="day").fit()
    for key in (days[1], pd.Timestamp(days[1]), "2020-01-02"):
        assert_close(fits[key].params, ols("y0 ~ x", table()[1::2]).fit().params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 10**30}, "longer than the data"),
        ({"window": np.array([5, 6])}, "window must be a number of rows"),
        ({"window": "60"}, "window must be"),
        ({"window": "1Y"}, r"pd.DateOffset\(months=12\)"),
        ({"window": "-5D"}, "window must be"),
        ({"window": True}, "window must be"),
        ({"window": pd.DateOffset(days=-1), "time": "day"}, "positive length"),
        ({"window": "30D"}, "needs a column of dates"),
        ({"window": "30D", "time": "shop"}, "needs a column of dates"),
        ({"window": 30, "time": "day"}, "as a length of time"),
        ({"window": "30D", "time": np.arange(120)}, "time must be the name"),
        ({"window": "30D", "time": "day", "min_nobs": 100}, "No window has min_nobs=100"),
        ({"window": 30, "min_nobs": 0.5}, "min_nobs must be a whole number"),
        ({"by": "g", "min_nobs": 5}, "is for windows"),
    ],
)
def test_mistakes_have_their_remedy(options, message):
    with pytest.raises(EslLinearError, match=message):
        ols_many("y0 ~ x", trades(), **options)


def test_a_lag_is_refused_when_rows_share_a_time():
    with pytest.raises(EslLinearError, match="Several rows"):
        ols_many("y0 ~ lag(x)", trades(), window="30D", time="day")


@pytest.mark.parametrize("terms", ["t + I(t**2)", "poly(t, 2) + x", "0 + g + t + I(t**2)"])
@pytest.mark.parametrize("kind", [{"window": 60}, {"by": "part"}])
def test_a_distant_trend_keeps_its_digits_without_solving_fits_one_by_one(terms, kind, monkeypatch):
    data = table(rows=600).assign(t=np.arange(600.0) + 20_000, part=np.arange(600) // 60)
    data["y0"] += data.t**2 / 1000
    data = pd.concat([table(1).assign(t=np.arange(60.0), part=-1), data], ignore_index=True)
    solved_with_care = []
    careful = Figures._solve_from_moments
    monkeypatch.setattr(
        Figures,
        "_solve_from_moments",
        lambda self, fits: solved_with_care.extend(fits) or careful(self, fits),
    )
    fits = ols_many(f"y0 ~ {terms}", data, **kind).fit()
    assert len(solved_with_care) < len(fits) / 4
    for key in list(fits)[-200:][:: len(fits) // 10]:
        one = fits[key]
        assert_close(fits.bse.loc[key], one.bse, 1e-8)
        assert (
            (fits.params.loc[key] - one.params).abs() < 1e-7 * one.bse + 1e-9 * one.params.abs()
        ).all()


@pytest.mark.parametrize(
    ("frequency", "zone", "window", "periods"),
    [
        ("ME", None, pd.DateOffset(months=6), 6),
        ("BME", None, pd.DateOffset(years=1), 12),
        ("QE", "Europe/London", pd.DateOffset(months=15), 5),
        ("D", "Europe/London", "10D", 10),
        ("h", "Europe/London", "1D", 24),
    ],
)
def test_regular_dates_give_windows_of_equal_length(frequency, zone, window, periods):
    dates = pd.date_range("2020-03-27", periods=60, freq=frequency, tz=zone)
    data = table(0, 60, gaps=0).assign(day=dates)
    fits = ols_many("y0 ~ x", data, window=window, time="day").fit()
    assert (fits.nobs.iloc[periods:] == periods).all()
    assert "standard errors are NaN for 1 window at the start" in words(fits.summary())


def test_an_offset_that_sets_the_year_is_not_a_length():
    with pytest.raises(EslLinearError, match="Write years=5"):
        ols_many("y0 ~ x", trades(), window=pd.DateOffset(year=5), time="day")


def test_a_window_that_may_be_minutes_or_months_is_refused():
    data = pd.DataFrame({"t": pd.date_range(START, periods=9, freq="min"), "y": np.arange(9.0)})
    with pytest.raises(EslLinearError, match=r"'3min' or pd.DateOffset\(months=3\)"):
        ols_many("y ~ 1", data, time="t", window="3m")
    for window, rows in (("3min", 3), (pd.DateOffset(months=3), 9)):
        assert ols_many("y ~ 1", data, time="t", window=window).fit().nobs.iloc[-1] == rows


@pytest.mark.parametrize("window", ["30D", "expanding"])
def test_the_first_rows_of_a_lag_get_a_note_and_no_warning(window):
    y = np.random.default_rng(0).normal(size=60)
    data = pd.DataFrame({"y": y, "day": pd.date_range(START, periods=60)})
    fits = ols_many("y ~ lag(y, 7)", data, window=window, time="day").fit()
    assert fits.params.isna().any(axis=1).sum() == 8
    assert "NaN for 8 rows at the start" in words(fits.summary())
