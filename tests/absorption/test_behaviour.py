"""What is particular to absorbed factors: levels, aliasing, notes and refusals."""

import numpy as np
import pandas as pd
import pytest

import esl_linear
from esl_linear import EslLinearError, EslLinearWarning, anova, ols, summary_col
from tests.absorption.support import assert_equal, panel, quietly, with_dummies


@pytest.fixture
def frame():
    return panel()


def words(printed):
    return " ".join(str(printed).split())


def test_singletons_are_dropped_until_none_is_left(frame):
    # Only the last row is alone at first. Each that goes leaves the one before it alone.
    tail = frame[:3].assign(worker=["p", "p", "q"], firm=[0, 9, 9]).set_axis([100, 101, 102])
    longer, formula = pd.concat([frame, tail]), "y ~ x | worker + firm"
    dropped, kept = ols(formula, longer).fit(), ols(formula, longer, singletons="keep").fit()
    assert (dropped.nobs, dropped.n_dropped, kept.nobs) == (70, 3, 73)
    assert "singleton" in words(dropped.summary()).lower()
    assert_equal(dropped.coef_table(), kept.coef_table())


def test_singletons_needs_a_bar_and_a_known_value(frame):
    with pytest.raises(EslLinearError, match="singletons"):
        ols("y ~ x", frame, singletons="keep")
    with pytest.raises(EslLinearError, match="keep"):
        ols("y ~ x | worker", frame, singletons="kept")


@pytest.mark.parametrize(
    "recode",
    [
        lambda year: year.astype(str),
        lambda year: year / 7,
        lambda year: year.astype("Int64") * 10**12,
        lambda year: pd.Categorical(year, range(2010, 1990, -1)),
        lambda year: pd.to_datetime(year, format="%Y"),
    ],
)
def test_a_factor_may_have_any_type(frame, recode):
    fit = ols("y ~ x | worker + year", frame.assign(year=recode(frame.year))).fit()
    assert_equal(fit.coef_table(), ols("y ~ x | worker + year", frame).fit().coef_table())


def test_both_spellings_of_a_combination(frame):
    expected = with_dummies("x", ["region:year"], frame).fit().coef_table().loc[["x"]]
    for factor in ("region:year", "region^year"):
        assert_equal(ols(f"y ~ x | {factor}", frame).fit().coef_table(), expected)


def test_the_fixed_effects_add_up_to_the_fit(frame):
    fit = ols("y ~ x | worker + firm + year", frame, weights="w").fit()
    effects = fit.fixed_effects()
    assert list(effects) == ["worker", "firm", "year"]
    total = sum(frame[name].map(values) for name, values in effects.items())
    assert_equal(total + fit.params["x"] * frame.x, fit.fittedvalues)


def test_levels_of_unconnected_parts_have_no_prediction():
    frame = panel(parts=2)
    fit = ols("y ~ x | worker + firm", frame).fit()
    new = pd.DataFrame({"x": 1.0, "worker": ["w00", "w00", "w01"], "firm": [1, 5, 5]})
    with pytest.warns(EslLinearWarning, match="NaN"):
        found = fit.predict(new)
    with quietly():
        assert_equal(found, with_dummies("x", ["worker", "firm"], frame).fit().predict(new))
    assert found.isna().tolist() == [False, True, False]


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_column_that_a_factor_explains_is_aliased(frame, offset):
    frame["schooling"] = frame.groupby("worker").z.transform("first") / 3 + offset
    with pytest.warns(EslLinearWarning, match="schooling.*worker|worker.*schooling"):
        fit = ols("y ~ schooling + x | year + worker", frame).fit()
    expected = ols("y ~ x | year + worker", frame).fit()
    assert fit.aliased == ["schooling"] and fit.df_resid == expected.df_resid
    assert_equal(fit.coef_table().loc[["x"]], expected.coef_table())
    assert_equal(fit.predict(frame), expected.fittedvalues)


def test_a_column_that_two_factors_explain_together_is_aliased(frame):
    frame["age"] = frame.year - frame.groupby("worker").z.transform("first")
    with pytest.warns(EslLinearWarning, match="age"):
        fit = ols("y ~ age + x | worker + year", frame).fit()
    assert fit.aliased == ["age"]
    with pytest.warns(EslLinearWarning, match="NaN"):
        assert fit.predict(frame.assign(age=frame.age + 1)).isna().all()


def test_an_event_study_leaves_out_its_reference_period(frame):
    frame["treated"] = (frame.region < 2).astype(int)
    fit = ols("y ~ C(year, Treatment(2002)):treated | worker + year", frame).fit()
    years = [2000, 2001, 2003, 2004]
    leads = {f"in{year}": frame.treated * (frame.year == year) for year in years}
    expected = ols(f"y ~ {' + '.join(leads)} | worker + year", frame.assign(**leads)).fit()
    assert all(f"{year}]" in name for year, name in zip(years, fit.params.index, strict=True))
    assert_equal(fit.coef_table(), expected.coef_table())


def test_a_table_says_which_fit_absorbs_which_factor(frame):
    fits = [ols(f"y ~ x{bar}", frame).fit() for bar in ("", " | worker", " | worker + year")]
    table = words(summary_col(fits, stats=["nobs", "rsquared_within"]))
    assert "worker no yes yes" in table and "year no no yes" in table
    assert "Within R-squared" in table


def test_what_needs_the_variance_of_the_fixed_effects_is_refused(frame, tmp_path):
    small, large = (ols(f"y ~ x | {bar}", frame) for bar in ("worker", "worker + year"))
    assert "does not estimate" in " ".join(str(large.fit(cov_type="HC1").get_prediction()).split())
    with pytest.raises(EslLinearError, match=r"C\(year\)"):
        anova(small.fit(cov_type="HC1"), large.fit(cov_type="HC1"))
    with pytest.raises(EslLinearError, match="evaluate"):
        esl_linear.cross_validate(large)
    large.fit().save(tmp_path / "fit")
    with pytest.raises(EslLinearError, match="Use predict"):
        esl_linear.load(tmp_path / "fit").get_prediction(frame)


def test_a_level_that_the_fit_never_saw_has_no_prediction(frame):
    fit = ols("y ~ x | worker", frame).fit()
    with pytest.warns(EslLinearWarning, match="level of worker"):
        found = fit.predict(frame[:2].assign(worker=["w00", "new"]))
    assert_equal(found, [fit.fittedvalues[0], np.nan])


def test_too_many_levels_point_to_fixed_effects():
    frame = panel(workers=5001, years=2)
    with pytest.raises(EslLinearError, match="Make it a fixed effect"):
        ols("y ~ x + worker", frame)
    changes = frame.groupby("worker")[["y", "x"]].diff().dropna()
    expected = ols("y ~ 0 + x", changes).fit().coef_table()
    assert_equal(ols("y ~ x | worker", frame).fit().coef_table(), expected)


@pytest.mark.parametrize("method", ["ridge", "lasso", "best_subset", "stepwise", "pcr", "pls"])
def test_tuned_methods_refuse_a_bar(frame, method):
    with pytest.raises(EslLinearError, match="keep=|ols"):
        getattr(esl_linear, method)("y ~ x + z | worker", frame)


def test_random_effects_are_refused(frame):
    with pytest.raises(EslLinearError, match="(?i)random|mixed"):
        ols("y ~ x + (1 | worker)", frame)


@pytest.mark.parametrize("small", ["y ~ x | firm", "y ~ z | worker", "y ~ x + C(firm)"])
def test_fits_that_are_not_nested_are_not_compared(frame, small):
    with pytest.raises(EslLinearError, match="nested|within"):
        anova(ols(small, frame).fit(), ols("y ~ x | worker + year", frame).fit())


def test_two_large_factors_have_errors_but_no_leverage():
    frame = panel(workers=12_000, years=4, firms=6000)
    model = ols("y ~ x | worker + firm", frame)
    fit = model.fit(cov_type="HC1")
    for factor in ("worker", "firm"):  # the normal equations
        assert np.abs(fit.resid.groupby(frame[factor]).sum()).max() < 1e-8
    for question in (lambda: fit.leverage, fit.get_influence, lambda: model.fit(cov_type="HC3")):
        with pytest.raises(EslLinearError, match="HC1"):
            question()
