"""Adjustments for a family of tests, against R, closed forms and simulation."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.multiplicity import MOST_DUNNETT_TESTS, Adjustment
from esl_linear.errors import EslLinearError
from tests.support import reference

R = reference("multiplicity")
METHODS = ["tukey", "dunnett", "holm", "bonferroni", "sidak", "none"]


def tukey(means, df):
    return Adjustment("tukey", Reference(df), means * (means - 1) // 2, means=means)


def dunnett(correlation, df, alternative="two-sided"):
    correlation = np.array(correlation, dtype=float)
    return Adjustment("dunnett", Reference(df), len(correlation), alternative, 0, correlation)


def pairs(means):
    return np.array([b - a for a, b in combinations(np.eye(means), 2)]) / np.sqrt(2)


def three_tests(method, df, alternative="two-sided", use_t=True):
    return Adjustment(method, Reference(df, use_t), 3, alternative, 3, (1 + np.eye(3)) / 2)


def test_tukey_matches_r():
    for case in R["tukey"]:
        family = tukey(case["means"], case["df"] or np.inf)
        # R's own error reaches 1e-6 with few df; the next test is the strict one.
        assert family.pvalues([case["t"]])[0] == pytest.approx(case["p"], abs=2e-6)
        assert family.critical(0.05) == pytest.approx(case["critical"], rel=1e-5)


def test_tukey_keeps_its_digits_in_the_far_tail_and_with_few_df():
    for case in R["far"]:
        assert_allclose(tukey(case["means"], case["df"]).pvalues([case["t"]]), case["p"], rtol=1e-8)


@pytest.mark.parametrize("name", R["correlations"])
def test_dunnett_matches_mvtnorm(name):
    tolerance = {"general": 1e-5, "steep": 1e-5, "six": 5e-5}.get(name, 1e-9)  # these are sampled
    for case in (case for case in R["dunnett"] if case["name"] == name):
        family = dunnett(R["correlations"][name], case["df"] or np.inf, case["alternative"])
        error = tolerance + case["error"]
        assert family.pvalues([case["t"]])[0] == pytest.approx(case["p"], abs=error)


@pytest.mark.parametrize("method", ["none", "holm", "bonferroni"])
def test_simple_methods_match_p_adjust(method):
    assert_allclose(Adjustment(method, Reference(9), 6).pvalues(R["scores"]), R[method], rtol=1e-12)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_dunnett_is_sidak_for_independent_normal_scores(alternative):
    scores = np.array([-25, -2, 0, 0.7, 3, 25])
    sidak = Adjustment("sidak", Reference(np.inf), 6, alternative)
    family = dunnett(np.eye(6), np.inf, alternative)
    assert_allclose(family.pvalues(scores), sidak.pvalues(scores), rtol=1e-9)
    assert_allclose(family.critical(0.01), sidak.critical(0.01), rtol=1e-9)


def test_sidak_keeps_small_pvalues():
    assert_allclose(three_tests("sidak", np.inf).pvalues([20]), 6 * special.ndtr(-20), rtol=1e-13)


def test_one_of_equally_correlated_scores_is_positive_as_often_as_the_control_is_not_largest():
    assert_allclose(dunnett((1 + np.eye(9)) / 2, 3.5, "greater").pvalues([0]), 0.9, rtol=1e-9)


@pytest.mark.parametrize(("means", "rtol"), [(3, 2e-5), (7, 2e-3)])
def test_dunnett_on_the_singular_correlation_of_all_pairs_is_tukey(means, rtol):
    scores, correlation = [0.3, 1, 2, 3, 5, 40], pairs(means) @ pairs(means).T
    found = dunnett(correlation, 11).pvalues(scores)
    assert_allclose(found, tukey(means, 11).pvalues(scores), rtol=rtol)
    assert_array_equal(found, dunnett(correlation, 11).pvalues(scores))


def test_repeated_and_opposite_tests():
    scores, opposite = np.array([0.5, 2, 9]), [[1, -1], [-1, 1]]
    single = Reference(7).pvalues(scores)
    assert_allclose(dunnett(np.ones((3, 3)), 7).pvalues(scores), single, rtol=1e-9)
    assert_allclose(dunnett(opposite, 7).pvalues(scores), single, rtol=1e-9)
    assert_allclose(dunnett(opposite, 7, "greater").pvalues(scores), single, rtol=1e-6)


@pytest.mark.parametrize("df", [0.3, 4, 1e7, np.inf])
def test_pvalues_fall_steadily_between_the_unadjusted_and_bonferroni(df):
    scores = np.concatenate([np.linspace(0, 35, 300), [1e6, 1e200, np.inf]])
    single = Adjustment("none", Reference(df), 1).pvalues(scores)
    for family in tukey(50, df), dunnett(R["correlations"]["six"], df):
        p = family.pvalues(scores)
        assert np.all((single <= p) & (p <= np.minimum(1, family.size * single)))
        assert np.all(p[1:] <= p[:-1] * (1 + 1e-8))


@pytest.mark.filterwarnings("ignore:alpha=0.9 gives")
@pytest.mark.parametrize("alpha", [1e-9, 0.05, 0.9])
@pytest.mark.parametrize("df", [1, 6.5, np.inf, np.array([2, 30, 2])])
@pytest.mark.parametrize("method", METHODS)
def test_a_score_at_the_critical_value_has_pvalue_alpha(method, df, alpha):
    for alternative, sign in [("two-sided", 1)] + [("less", -1)] * (method != "tukey"):
        family = three_tests(method, df, alternative)
        assert_allclose(family.pvalues(sign * family.critical(alpha) * np.ones(3)), alpha, 1e-8)


def test_tukey_and_dunnett_use_each_df():
    df, scores = np.array([20, 4, 9]), np.full(3, 2.5)
    each = [tukey(3, one).pvalues([2.5])[0] for one in df]
    assert_allclose(tukey(3, df).pvalues(scores), each)
    each = [three_tests("dunnett", one).pvalues(scores)[0] for one in df]
    assert_allclose(three_tests("dunnett", df).pvalues(scores), each)


@pytest.mark.parametrize("method", METHODS)
def test_the_normal_curve_ignores_df(method):
    normal, limit = three_tests(method, 3, use_t=False), three_tests(method, 1e9)
    assert_allclose(normal.pvalues([1, 2, 3]), limit.pvalues([1, 2, 3]), rtol=1e-6)
    assert_allclose(normal.critical(0.05), limit.critical(0.05), rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_nan_stays_where_it_is(method):
    family = three_tests(method, np.array([5, np.nan, 5]))
    assert_array_equal(np.isnan(family.pvalues([np.nan, 2, 2])), [True, True, False])
    assert_array_equal(np.isnan(family.critical(0.05)), [False, True, False])
    assert np.isnan(three_tests(method, 0).critical(0.05))


def test_intervals_hold_their_joint_level():
    rng, df, runs = np.random.default_rng(0), 6, 200_000
    scores = rng.normal(size=(runs, 5)) / np.sqrt(rng.chisquare(df, (runs, 1)) / df)
    rows = rng.normal(size=(8, 5))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    for family, errors in [
        (tukey(5, df), np.abs(scores @ pairs(5).T)),
        (dunnett(rows @ rows.T, df), np.abs(scores @ rows.T)),
        (dunnett(rows @ rows.T, df, "greater"), scores @ rows.T),
    ]:
        covered = np.mean(errors.max(axis=1) < family.critical(0.05))
        assert covered == pytest.approx(0.95, abs=4 * np.sqrt(0.05 * 0.95 / runs))


def test_refusals_give_a_remedy():
    with pytest.raises(EslLinearError, match="adjust='holm'"):
        dunnett(np.eye(MOST_DUNNETT_TESTS + 1), 5)
    with pytest.raises(EslLinearError, match=r"two-sided.*adjust='dunnett'"):
        three_tests("tukey", 5, "less")
