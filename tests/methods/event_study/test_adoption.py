"""An event study estimates the effect that was asked for, or says why it cannot."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearError, event_study
from tests.support import assert_close, words


def staggered(cohorts=(4, 7, None), units=60, periods=12, noise=0.01, seed=0):
    """A balanced panel. The effect is 2 in the period of adoption, and grows by 1 each period."""
    rng = np.random.default_rng(seed)
    unit, period = np.divmod(np.arange(units * periods), periods)
    data = pd.DataFrame({"id": unit, "t": period + 1, "x": rng.normal(size=len(unit))})
    data["adopted"] = np.array(cohorts, float)[unit % len(cohorts)]
    data["on"] = (data.t >= data.adopted).astype(int)
    data["effect"] = (2 + data.t - data.adopted).where(data.on == 1, 0)
    return data.assign(y=0.1 * unit + 0.2 * period + data.effect + rng.normal(0, noise, len(unit)))


def study(data, formula="y ~ 1", **options):
    if "adopted" not in options:
        options["treated"] = "on"
    return event_study(formula, data, unit="id", time="t", **options).fit()


def att(fit):
    return fit.att.summary_frame()["estimate"][0]


def assert_true_effect(fit, data):
    assert att(fit) == pytest.approx(data.effect[data.on == 1].mean(), abs=0.01)


PANEL = staggered()
CLOSE = staggered((4, 5, None))
ABSENT = (CLOSE.t == 4) & (CLOSE.adopted == 4) & (CLOSE.id < 30)


def test_an_absent_row_of_adoption_is_refused_and_adopted_mends_it():
    with pytest.raises(EslLinearError, match=r"10 units \(id 0, 3, .*27\).*adopted="):
        study(CLOSE[~ABSENT])
    fit = study(CLOSE[~ABSENT], adopted="adopted")
    assert att(fit) == pytest.approx(5.878, abs=0.002)
    assert fit.pretrend_test().pvalue > 0.05


@pytest.mark.parametrize(
    "data",
    [
        CLOSE[CLOSE.t != 4],
        CLOSE[~((CLOSE.t == 3) & (CLOSE.id == 0))],
        CLOSE.assign(on=CLOSE.on.mask(ABSENT)),
    ],
)
def test_any_gap_before_the_first_treated_row_is_refused(data):
    with pytest.raises(EslLinearError, match="period of adoption is unknown"):
        study(data)


def test_a_cohort_keeps_its_date_when_no_unit_has_that_period():
    data = PANEL[PANEL.t != 4]
    fit = study(data, adopted="adopted")
    assert_true_effect(fit, data)
    assert fit.by_cohort().summary_frame()["cohort"].tolist() == [4, 7]


def test_rows_outside_the_subset_and_rows_without_a_response_still_give_the_date():
    expected = att(study(CLOSE[~ABSENT], adopted="adopted"))
    assert_close(att(study(CLOSE, subset=~ABSENT)), expected)
    assert_close(att(study(CLOSE.assign(y=CLOSE.y.mask(ABSENT)))), expected)


def test_faults_outside_the_subset_do_not_matter():
    data = PANEL.assign(on=(PANEL.on * (PANEL.t < 12)).mask(PANEL.id == 2))
    picked = (PANEL.t < 12) & (PANEL.id != 2)
    assert_true_effect(study(data, subset=picked, weights=np.ones(len(data))), PANEL[picked])


@pytest.mark.parametrize("missing", ["drop", "raise"])
def test_a_treatment_that_is_missing_for_the_controls_is_refused(missing):
    data = PANEL.assign(on=PANEL.on.mask(PANEL.adopted.isna()))
    with pytest.raises(EslLinearError, match=r"is missing, and never 0, for 20 units"):
        study(data, missing=missing)
    assert_true_effect(study(data.fillna({"on": 0}), missing=missing), PANEL)


def test_a_comparison_with_a_missing_date_in_polars_is_refused():
    polars = pytest.importorskip("polars")
    data = polars.DataFrame(PANEL.to_dict("list")).fill_nan(None)
    data = data.with_columns(on=polars.col("t") >= polars.col("adopted"))
    with pytest.raises(EslLinearError, match="fill_null"):
        study(data)
    assert_true_effect(study(data.with_columns(polars.col("on").fill_null(False))), PANEL)
    assert_true_effect(study(data, adopted="adopted"), PANEL)


@pytest.mark.parametrize("column", ["on", "id", "t"])
def test_rows_that_lack_a_part_of_the_panel_are_counted(column):
    data = PANEL.assign(**{column: PANEL[column].mask(PANEL.index.isin([0, 11]))})
    assert f"Dropped 2 rows with missing values in {column}" in words(study(data).summary())
    with pytest.raises(EslLinearError, match=f"missing values in {column}"):
        study(data, missing="raise")


def test_rows_without_controls_are_counted():
    text = words(study(staggered((1, 4, 7))).summary())
    assert "Dropped 20 units treated throughout (240 rows)" in text
    assert "last cohort, of 7. Dropped 240 rows" in text


@pytest.mark.filterwarnings("ignore::esl_linear.EslLinearWarning")
@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("terms", ["C(region):C(t)", "1 | region^t", "C(id):t", "I(effect)"])
def test_an_effect_that_is_not_identified_is_refused(terms, names):
    data = PANEL.assign(region=np.where(PANEL.adopted == 4, *names))
    with pytest.raises(EslLinearError, match="not identified"):
        study(data, f"y ~ {terms}")


def test_leaving_out_the_region_without_controls_identifies_the_rest():
    data = PANEL.assign(region=np.where(PANEL.adopted == 4, -1, PANEL.id % 2))
    assert_true_effect(
        study(data, "y ~ 1 | region^t", subset=data.region >= 0), data.query("region >= 0")
    )


def test_a_covariate_that_the_units_explain_changes_nothing():
    with pytest.warns(match="size"):
        fit = study(PANEL.assign(size=1e9 + 1e6 * PANEL.id), "y ~ size + x")
    assert_close(fit.att.cov(), study(PANEL, "y ~ x").att.cov(), 1e-6)


def months(column):
    return pd.to_datetime({"year": 2020, "month": column, "day": 1}, errors="coerce")


def weeks(column):
    labels = [f"w{week}" for week in range(1, 13)]
    return pd.Categorical.from_codes(column.fillna(0).astype(int) - 1, labels, ordered=True)


@pytest.mark.parametrize(
    ("t", "adopted"),
    [
        (PANEL.t, PANEL.adopted.fillna(np.inf)),
        (PANEL.t, PANEL.adopted.fillna(9999).astype(int)),
        (PANEL.t, PANEL.adopted.astype("Int64")),
        (PANEL.t - 4, PANEL.adopted - 4),
        (2 * PANEL.t, 2 * PANEL.adopted - 1),
        (months(PANEL.t), months(PANEL.adopted)),
        (months(PANEL.t), months(PANEL.adopted) - pd.Timedelta(days=10)),
        (months(PANEL.t).dt.date, months(PANEL.adopted).dt.date),
        (months(PANEL.t).dt.to_period("M"), months(PANEL.adopted).dt.to_period("M")),
        (weeks(PANEL.t), weeks(PANEL.adopted)),
    ],
)
def test_adopted_means_the_first_time_at_or_after_it(t, adopted):
    fit = study(PANEL.assign(t=t, adopted=adopted), adopted="adopted")
    pd.testing.assert_frame_equal(
        fit.by_period().summary_frame(), study(PANEL).by_period().summary_frame()
    )


@pytest.mark.parametrize(
    ("adopted", "message"),
    [
        (PANEL.adopted.fillna(0), "holds 0"),
        (PANEL.adopted.where(PANEL.on == 1), "same in all"),
        (PANEL.on, "use treated="),
        (months(PANEL.adopted), "dt.year"),
        (PANEL.adopted.map(str), "text"),
        (np.nan, "later or never"),
    ],
)
def test_unclear_dates_of_adoption_are_refused(adopted, message):
    with pytest.raises(EslLinearError, match=message):
        study(PANEL.assign(adopted=adopted), adopted="adopted")


def test_the_remedies_for_unclear_dates_work():
    late = PANEL.assign(adopted=PANEL.adopted.where(PANEL.on == 1))
    for column in (
        PANEL.adopted.fillna(0).replace(0, np.nan),
        late.groupby("id")["adopted"].transform("min"),
    ):
        assert_true_effect(study(PANEL.assign(adopted=column), adopted="adopted"), PANEL)


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_rows_absent_at_random_leave_the_true_effect(seed):
    data = staggered((3, 4, 6, None), periods=7, noise=1e-6).sample(frac=0.8, random_state=seed)
    assert_true_effect(study(data, adopted="adopted"), data)
