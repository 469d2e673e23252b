"""Likelihood-ratio tests with weak instruments, against ivmodels and against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import esl_linear as esl
from esl_linear import iv, ols
from tests.methods.instruments.test_iv import SEVERAL, TWO, each_covariance, rows
from tests.support import assert_close, real, reference, words


@pytest.mark.parametrize("case", reference("weak_instruments"), ids=lambda case: case["formula"])
def test_against_ivmodels(case):
    """ivmodels refers to χ² where we refer to F, so its p-values are slightly smaller."""
    fit = iv(case["formula"], real(case["data"])).fit()
    assert fit.first_stage_f.item() < 100
    assert_close(fit.conf_int().loc["educ"], case["limits"], 0, 3e-4)
    for value, endogenous, control in zip(case["values"], case["endogenous"], case["control"]):
        test = fit.f_test(f"educ = {value}")
        assert_close(test.fvalue, endogenous[0], 1e-7)
        assert_close(test.pvalue, endogenous[1], 0, 1e-3)
        # Our control's variance has the residuals of two-stage least squares, not the reduced form.
        test = fit.f_test(f"exper = {value}")
        assert_close(test.fvalue, control[0], 3e-3 if case["overidentification"] else 1e-7)
    if case["overidentification"]:
        assert_close([*fit.overidentification()], case["overidentification"], 3e-3, 1e-3)


def test_instruments_that_disagree_do_not_shorten_the_interval():
    states = real("AER/CigarettesSW").eval(
        """
        demand = log(packs)
        cost = log(price / cpi)
        earnings = log(income / population / cpi)
        sales_tax = (taxs - tax) / cpi
        excise = tax / cpi
        """
    )
    years = states.set_index(["year", "state"])
    changes = years.loc[1995] - years.loc[1985]
    fit = iv("demand ~ earnings | cost ~ sales_tax + excise", changes).fit(cov_type="HC1")
    assert fit.anderson_rubin(-1).pvalue < 0.05 < fit.t_test("cost = -1").pvalue
    assert_close(fit.conf_int().loc["cost"], [-1.76, -0.87], 0, 0.04)
    assert "The test of overidentification rejects" in words(fit.summary())


@pytest.mark.parametrize("value", [2.6, 3, 3.2])
def test_a_sum_is_tested_at_the_endogenous_value_that_suits_it_best(value):
    data = rows(0.25)

    def statistic(slope):
        moved = ols("e ~ c + z1", data.assign(e=data.y - slope * data.x)).fit()
        # The control's coefficient is that of the regression without the instrument.
        rest = ols("e ~ c", data.assign(e=data.y - slope * data.x)).fit()
        wald = ((rest.params["c"] + 2 * slope - value) / rest.bse["c"]) ** 2 * rest.sigma2
        return moved.tvalues["z1"] ** 2 + wald / moved.sigma2

    best = optimize.minimize_scalar(statistic, bounds=(0, 2))
    assert_close(
        iv("y ~ c | x ~ z1", data).fit().f_test(f"2 * x + c = {value}").fvalue, best.fun, 1e-7
    )


@each_covariance
@pytest.mark.parametrize("formula", [TWO, SEVERAL])
def test_each_limit_has_the_p_value_alpha_by_every_method(formula, options):
    fit = iv(formula, rows(0.6 if "x2" in formula else 0.4), weights="w").fit(**options)
    for contrast in ("x", "c", "Intercept", "x - 2 * c"):
        for limit in fit.t_test(f"{contrast} = 0").conf_int(0.1)[0]:
            hypothesis = f"{contrast} = {limit:.14f}"
            assert_close(
                [fit.t_test(hypothesis).pvalue, fit.f_test(hypothesis).pvalue], [0.1] * 2, 1e-5
            )


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([0, 0.05, 0.1, 0.3]))
def test_a_table_shows_the_values_that_its_tests_accept(seed, strength):
    fit = iv(TWO, rows(strength, seed)).fit(cov_type="HC1")
    for name, (lower, upper) in fit.conf_int().iterrows():
        far = [fit.t_test(f"{name} = {value}").pvalue > 0.05 for value in (-1e9, 1e9)]
        assert far == [lower == -np.inf, upper == np.inf]
        if fit.pvalues[name] > 0.05:
            assert lower < 0 < upper
        else:
            assert not lower < 0 < upper or " or " in words(fit.summary())


@each_covariance
def test_a_prediction_has_the_interval_of_its_contrast(options, tmp_path):
    fit = iv(TWO, rows(0.4)).fit(**options)
    new = {"c": [1.0, np.nan, 0.0], "x": [2.0, 1.0, -3.0]}
    expected = fit.t_test(np.array([[1, 1, 2], [1, 0, -3]])).conf_int()
    found = fit.get_prediction(new).conf_int()
    assert_close(found, [expected[0], [np.nan] * 2, expected[1]], 1e-7)
    fit.save(tmp_path / "fit")
    assert words(esl.load(tmp_path / "fit").summary()) == words(fit.summary())


def test_a_joint_test_does_not_depend_on_how_it_is_written():
    fit = iv("y ~ c + z3 | x ~ z1 + z2", rows()).fit(cluster="g")
    first = fit.f_test("c = 1, z3 = 0")
    assert 0 < first.pvalue < 1
    assert_close([*fit.f_test("c + 5 * z3 = 1, c - z3 = 1")], [*first], 1e-7)


def test_the_tests_become_the_usual_ones_as_the_instruments_grow_strong():
    model = iv(TWO, rows(0.68))
    fit, usual = model.fit(), model.fit(inference="textbook")
    assert 80 < fit.first_stage_f.item() < 100
    assert ((fit.conf_int() - usual.conf_int()).abs().max(axis=1) < 0.4 * fit.bse).all()


@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster"}])
def test_more_instruments_than_clusters_are_judged_by_the_effective_f(options):
    def fitted(strength):
        data = rows(strength).eval("g = g % 4")
        return iv("y ~ c | x ~ z1 + z2 + z3 + h + w", data).fit(cluster="g", **options)

    weak = fitted(0.3)
    assert weak.pvalues.isna().all() and "cannot test 5 instruments" in words(weak.summary())
    assert weak.model.fit(cluster="g", inference="textbook").pvalues.notna().all()
    strong = fitted(3)
    assert strong.pvalues.notna().all()
    first = strong.first_stage["x"]
    controls, z = np.hsplit(first.model.exog, [2])
    z = z - controls @ np.linalg.lstsq(controls, z, None)[0]
    variance = np.trace(first.cov_params().to_numpy()[2:, 2:] @ z.T @ z)
    assert_close(strong.first_stage_f["x"], np.sum((z @ first.params[2:]) ** 2) / variance)


def test_several_tests_are_adjusted_by_bonferronis_method_and_say_so():
    fit = iv(TWO, rows()).fit()
    adjusted = fit.t_test("c = 0, x = 0", adjust="holm")
    assert_close(adjusted.pvalue, 2 * fit.pvalues[["c", "x"]])
    assert "2 tests by Bonferroni's method" in words(adjusted)


def test_instruments_that_disagree_leave_each_of_two_coefficients_an_interval(tmp_path):
    """The expected values are ivmodels' subvector likelihood-ratio test, which refers to χ²."""
    controls = "expr + tenure + rns + smsa + C(year)"
    formula = f"lw ~ {controls} | school + iq ~ med + kww + age + mrt"
    fit = iv(formula, real("Ecdat/Griliches")).fit()
    assert fit.overidentification().pvalue < 0.01
    assert_close(fit.conf_int().loc["iq"], [-0.028221, -0.003350], 0, 1e-4)
    assert_close([*fit.f_test("iq = 0")], [7.278901, 0.007998], 0, 3e-4)
    school, iq = fit.conf_int().loc[["school", "iq"]].mean(axis=1)
    assert fit.f_test(f"school = {school}, iq = {iq}").pvalue > 0.5
    fit.save(tmp_path / "fit")
    assert words(esl.load(tmp_path / "fit").summary()) == words(fit.summary())


def test_a_one_sided_test_says_when_it_keeps_the_two_sided_p_value():
    model = iv(TWO, rows(0.4))
    fit = model.fit()
    test = fit.t_test("x = 0", alternative="greater")
    assert_close(test.pvalue, fit.pvalues["x"])
    assert "not half of it" in words(test)
    means = fit.marginal_means("x", at={"x": [0, 1]})
    assert "not half of it" in words(means.compare(alternative="greater"))
    assert "not half of it" not in words(fit.t_test("x = 0"))
    usual = model.fit(inference="textbook").t_test("x = 0", alternative="greater")
    assert "not half of it" not in words(usual)
