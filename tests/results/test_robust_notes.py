"""Notes and remedies of robust and clustered fits."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, anova, cross_validate, load, ols


def words(printed):
    return " ".join(str(printed).split())


@pytest.fixture
def panel():
    random = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(240), 8)
    x, y = random.standard_normal((2, 240))
    return pd.DataFrame({"firm": firm, "year": year, "x": x, "y": y})


@pytest.mark.parametrize(
    ("size", "successes", "noted"), [(8, 0, True), (8, 1, False), (200, 0, False)]
)
def test_a_small_arm_without_successes_is_noted(size, successes, noted, tmp_path):
    y = np.r_[np.arange(200) < 20, np.arange(size) < successes].astype(int)
    fit = ols("y ~ arm", {"y": y, "arm": [0] * 200 + [1] * size}).fit(cov_type="robust")
    fit.save(tmp_path / "fit.json")
    for table in (fit.summary(), anova(fit), load(tmp_path / "fit.json").summary()):
        assert ("far too small for 'arm'" in words(table)) == noted


def test_assumption_tests_of_a_clustered_fit_say_what_they_test(panel):
    fit = ols("y ~ x + C(year)", panel).fit(cluster="firm")
    assert "not test 'C(year)'. So the p-value is about 1 of" in words(fit.breusch_pagan())
    assert "already allow" in words(fit.breusch_godfrey())


def test_the_bootstrap_counts_the_draws_that_lack_a_level(panel):
    draws = ols("y ~ I(firm < 2)", panel, unit="firm").fit().bootstrap(reps=100)
    assert f"({draws.params.isna().any(axis=1).sum()} of the 100)" in words(draws)


def test_the_remedies_for_a_panel_work(panel):
    with pytest.raises(EslLinearError, match="Leave firm out"):
        cross_validate(ols("y ~ x | firm + year", panel, unit="firm"))
    model = ols("y ~ x + C(year)", panel, unit="firm")
    assert cross_validate(model).mse > 0
    with pytest.raises(EslLinearError, match="cov_type='nonrobust'"):
        anova(model.fit(), effect_size=True)
    assert "eta_sq_partial" in anova(model.fit(cov_type="nonrobust"), effect_size=True)


@pytest.mark.parametrize("cov_type", ["nonrobust", "robust"])
def test_single_tests_say_which_rows_were_dropped(cov_type):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    data.loc[[5, 40], "x"] = np.nan
    fit = ols("y ~ x", data).fit(cov_type=cov_type)
    tests = [fit.f_test("x = 0"), fit.wald_test("x = 0", use_f=False), fit.reset()]
    for test in [*tests, fit.breusch_pagan(), fit.breusch_godfrey()]:
        assert str(test).count("Dropped 2 rows with missing values (x: 2).") == 1
