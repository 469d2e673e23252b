"""Event studies on repeated cross-sections, with further fixed effects, and their joint tests."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from esl_linear import EslLinearError, event_study, ols, summary_col
from tests.support import assert_close, real, reference, words

R = reference("event_studies")
PEOPLE = pd.DataFrame(R["people"])
BALANCED = PEOPLE[PEOPLE.person == 1]
SAMPLES = {"people": PEOPLE, "unbalanced": BALANCED.query("(state * 5 + year * 3) % 7 != 0")}


def study(formula="y ~ 1", data=PEOPLE, unit="state", **options):
    return event_study(formula, data, unit=unit, time="year", adopted="first", **options)


def figures(estimates):
    return estimates.summary_frame()[["estimate", "std err"]]


def every_table(fit):
    tables = [fit.att, fit.by_period(), fit.by_cohort()]
    return np.vstack([table.summary_frame().iloc[:, 1:] for table in tables])


@pytest.mark.parametrize("case", R["sunab"], ids=lambda case: str(list(case.values())[:5]))
def test_estimates_and_textbook_errors_are_fixests(case):
    formula = f"y ~ {case['terms']} | {case['effects']}"
    model = study(formula, SAMPLES[case["sample"]], weights="w" if case["weights"] else None)
    fit = model.fit(cluster=case["cluster"], inference="textbook")
    assert_close(figures(fit.att), case["att"], 1e-7)
    assert_close(figures(fit.by_period()), case["periods"], 1e-7)
    assert_close(figures(fit.by_cohort()), case["cohorts"], 1e-7)
    if case["slopes"]:
        assert_close(figures(fit.covariates), case["slopes"], 1e-7)


def test_a_weighted_panel_has_dids_estimates_and_slightly_larger_errors():
    fit, did = study(data=BALANCED, weights="size").fit(), R["did"]
    theirs = pd.DataFrame({"estimate": did["effects"], "se": did["se"]}, did["periods"]).drop(-1)
    theirs = np.vstack([did["att"], theirs])
    ours = np.vstack([figures(fit.att), figures(fit.by_period())])
    assert_close(ours[:, 0], theirs[:, 0])
    # HC2's correction, for means over 12 states or more.
    assert ((ours[:, 1] > theirs[:, 1]) & (ours[:, 1] < 1.08 * theirs[:, 1])).all()


@pytest.mark.parametrize(("sample", "weights"), [("people", "w"), ("unbalanced", "size")])
def test_with_cohorts_as_units_each_effect_is_dids(sample, weights):
    """did compares the cohorts' means on such data, with no effect for each state."""
    data = SAMPLES[sample]
    for cohort, cells in pd.DataFrame(R["did"][sample]).groupby("cohort"):
        picked = data["first"].isin([cohort, 9999])
        fit = study(data=data, unit="first", weights=weights, subset=picked).fit(cluster="state")
        expected = cells.loc[cells.year != cohort - 1, "effect"]
        assert_close(figures(fit.by_period())["estimate"], expected)


@settings(max_examples=8)
@given(st.integers(0, 999))
def test_people_give_the_figures_of_cell_means_weighted_by_their_counts(seed):
    people = PEOPLE.sample(frac=0.7, random_state=seed)
    means = people.groupby(["state", "first", "year"])["y"].agg(y="mean", n="size").reset_index()
    expected = every_table(study(data=means, weights="n").fit())
    assert_close(every_table(study(data=people).fit()), expected, 1e-7)


@pytest.mark.parametrize("cluster", ["state", "year"])
@pytest.mark.parametrize("states", [4, 12])
@pytest.mark.filterwarnings("ignore:There is no confidence interval")
def test_a_redundant_fixed_effect_changes_nothing(cluster, states):
    """The two formulas take different solvers. So do cohorts with fewer states than years."""
    data = PEOPLE[(PEOPLE.state - 1) % 12 < states]
    plain, further = (study(f"y ~ x{bar}", data, weights="w") for bar in ("", " | region"))
    assert_close(every_table(further.fit(cluster=cluster)), every_table(plain.fit(cluster=cluster)))


def test_absorbed_effects_equal_their_dummies():
    dummies = study("y ~ x + C(region):C(year)").fit()
    absorbed = study("y ~ x | region^year").fit()
    assert_close(every_table(absorbed), every_table(dummies))
    text = words(absorbed.summary())
    assert "covariate estimate" in text and "Further fixed effects: region:year" in text


def test_rows_of_one_unit_and_time_must_agree_and_have_no_lags():
    data = PEOPLE.assign(on=(PEOPLE.year >= PEOPLE["first"]) & (PEOPLE.person < 4))
    with pytest.raises(EslLinearError, match=r"adopt together|switches off"):
        event_study("y ~ 1", data, unit="state", time="year", treated="on")
    with pytest.raises(EslLinearError, match="Several rows"):
        study("y ~ lag(x)")


def test_a_window_only_hides_periods():
    fit = study().fit()
    whole = fit.by_period().summary_frame().set_index("period")
    for window, periods in {(-3, 1): [-3, -2, 0, 1], (3, None): [3, 4]}.items():
        shown = fit.by_period(window=window).summary_frame().set_index("period")
        pd.testing.assert_frame_equal(shown, whole.loc[periods])
    short, long = fit.summary(window=(0, 1)).tables, fit.summary().tables
    assert short[0].data == long[0].data and short[1].data == long[1].data
    assert len(short[2].data) == len(long[2].data) - 7
    assert [tick.get_text() for tick in fit.plot(window=(0, 2)).get_xticklabels()] == [*"012"]


@pytest.mark.parametrize("window", [5, (1.5, 3), (1, 2, 3), "ab", (20, 30), (3, -3), (-1, -1)])
def test_a_bad_window_is_refused(window):
    with pytest.raises(EslLinearError, match="window"):
        study().fit().by_period(window=window)


def test_simultaneous_intervals_share_the_error_rate_among_the_periods_shown():
    table = study().fit().by_period(window=(-3, 2), simultaneous=True).summary_frame()
    critical = stats.t.isf((1 - 0.95 ** (1 / 5)) / 2, table["df"])
    assert_close(table["upper"] - table["estimate"], critical * table["std err"])
    assert ((table["p-value"] < 0.05) == (table["lower"] * table["upper"] > 0)).all()


def test_the_pretrend_test_is_walds_on_the_periods_named():
    fit = study().fit(inference="textbook")
    periods = fit.by_period(window=(-4, -3))
    effects = figures(periods)["estimate"].to_numpy()
    test = fit.pretrend_test(periods=[-3, -4])
    assert_close(test.fvalue, effects @ np.linalg.solve(periods.cov(), effects) / 2)
    assert test.periods == (-4, -3) and "periods -4 and -3" in str(test)
    default = study().fit()
    assert_close(
        default.pretrend_test(periods=[-2]).pvalue,
        default.by_period(window=(-2, -2)).summary_frame()["p-value"][0],
    )


@pytest.mark.parametrize("periods", [[-1], [0], [-30], [], ["a"]])
def test_only_estimated_periods_before_adoption_can_be_tested(periods):
    with pytest.raises(EslLinearError, match="periods -5 to -2"):
        study().fit().pretrend_test(periods=periods)


def test_a_pretrend_is_found_under_very_unequal_weights():
    guns = real("AER/Guns").assign(on=lambda data: data.law == "yes")
    since = guns.year - guns.year.where(guns.on).groupby(guns.state).transform("min")
    options = {"unit": "state", "time": "year", "treated": "on", "weights": "population"}
    clean, bent = (
        event_study("y ~ 1", guns.assign(y=np.log(guns.violent) + shift), **options).fit()
        for shift in (0, since.between(-8, -2))
    )
    assert bent.pretrend_test().pvalue < 0.01 < clean.pretrend_test().pvalue
    assert bent.pretrend_test().periods[-1] == -2
    assert "The test of pre-trends is of period" in words(bent.summary())


@pytest.mark.parametrize("response", ["log(y + 9)", "np.log(np.abs(y) + np.abs(x) + size + 1)"])
def test_the_label_of_the_y_axis_fits_in_the_figure(response):
    ax = study(f"{response} ~ 1").fit().plot(simultaneous=True)
    ax.figure.canvas.draw()
    label = ax.yaxis.label.get_window_extent()
    assert label.x0 >= 0 and label.y0 >= 0 and label.y1 <= ax.figure.bbox.height


def uneven_panel():
    """Return 60 states that adopt in 2003, in 2005 or never. Their x varies by unequal amounts."""
    rng = np.random.default_rng(0)
    state = np.repeat(np.arange(60), 6)
    return pd.DataFrame(
        {
            "state": state,
            "year": np.tile(np.arange(2001, 2007), 60),
            "first": np.array([2003, 2005, np.nan])[state % 3],
            "x": rng.normal(size=360) * rng.lognormal(0, 0.6, 60)[state],
            "y": rng.normal(size=360),
        }
    )


def test_a_covariate_has_about_the_degrees_of_freedom_of_cr2():
    data = uneven_panel()
    cr2 = ols("y ~ x | state + first:year", data.fillna(0)).fit(cluster="state").coef_table()
    found = study("y ~ x", data).fit().covariates.summary_frame()
    assert found["df"].item() == pytest.approx(cr2["df"].item(), rel=0.2)


def test_a_table_of_studies_shows_their_further_fixed_effects():
    table = summary_col([study().fit(), study("y ~ 1 | region^year").fit()])
    assert "region:year no yes" in words(table)


def test_a_cohort_without_the_reference_period_is_named_and_counted():
    data = uneven_panel().query("first != 2005 or year != 2004")
    text = words(study(data=data).fit().summary())
    assert "leave out 100 rows (40 treated) of the units that adopt at 2005" in text
    assert len(study(data=data, reference=-2).fit().by_cohort().summary_frame()) == 2


def test_rows_without_controls_are_counted():
    data = uneven_panel().query("first > 0 or year != 2006")
    assert "leave out 40 rows (40 treated)" in words(study(data=data).fit().summary())


def test_a_single_control_is_named_as_the_cause_of_missing_standard_errors():
    data = uneven_panel().query("first > 0 or state == 2")
    assert "Only one unit is a control" in words(study(data=data).fit().summary())
    assert figures(study(data=data, subset=data.state != 2).fit().att).notna().all(axis=None)


@pytest.mark.parametrize("code", [-1, -999, 99])
def test_a_code_for_never_is_not_read_as_treated_throughout(code):
    data = uneven_panel().fillna(code)
    with pytest.raises(EslLinearError, match=rf"replace\({code}, np.nan\)"):
        study(data=data)
    assert study(data=data.assign(first=data["first"].replace(code, np.nan))).fit().nobs == 360


def test_the_ticks_of_uneven_periods_stand_apart():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    ax = study(data=uneven_panel().replace({"year": {2001: 1960}})).fit().plot()
    assert np.diff(ax.get_xticks()).min() > 1
    pyplot.close(ax.figure)


def test_too_many_periods_are_refused_with_remedies_that_work():
    state, hour = np.divmod(np.arange(6 * 12_000), 12_000)
    noise = np.random.default_rng(0).normal(size=len(hour))
    data = pd.DataFrame({"state": state, "hour": hour, "day": hour // 24, "y": noise})
    data["on"] = (state < 3) & (hour >= 6_000)
    options = {"unit": "state", "treated": "on"}
    with pytest.raises(EslLinearError, match="at most 10,000 effects.* has 12,000"):
        event_study("y ~ 1", data, time="hour", **options).fit()
    by_day = event_study("y ~ 1", data, time="day", **options).fit()
    assert len(by_day.by_period().summary_frame()) == 499
    near = event_study("y ~ 1", data, time="hour", subset=abs(data.hour - 6_000) < 50, **options)
    assert len(near.fit().by_period().summary_frame()) == 98
