"""Least squares from moments, beside the normal equations in rational arithmetic."""

import numpy as np
import pytest

from esl_linear._linalg.least_squares import least_squares
from tests.linalg.exact import moments_of, rational, rss_of, solve, table
from tests.support import assert_close


def exactly(x, y):
    """The coefficients, the RSS and (XᵀX)⁻¹."""
    x, y = rational(x), rational(y)
    inverse = solve(x.T @ x, rational(np.eye(x.shape[1])))
    coef = inverse @ (x.T @ y)
    return coef, sum((y - x @ coef) ** 2), inverse


@pytest.mark.parametrize(("refined", "rtol"), [(True, 1e-15), (False, 1e-11)])
@pytest.mark.parametrize(
    ("columns", "constant"), [([0, 1, 2, 3], [0]), ([0, 3, 1], [0]), ([2, 1], [])]
)
def test_coefficients_rss_and_covariance(columns, constant, refined, rtol):
    z, root_weights = table(15, 3), 2.0 ** (np.arange(15) % 3)
    estimate = least_squares(
        moments_of(z, root_weights, refined=refined), columns, constant
    ).estimate
    weighted = z * root_weights[:, None]
    coef, rss, inverse = exactly(weighted[:, columns], weighted[:, -1])
    root = estimate.in_data_units(estimate.bread)[columns]
    assert_close(estimate.params[columns], coef, rtol=rtol)
    assert not np.delete(estimate.params, columns).any()
    assert_close(estimate.rss, rss, rtol=rtol)
    assert_close(root @ root.T, inverse, rtol=1e-11)
    assert estimate.trace == len(columns) and not estimate.perfect


def test_refinement_keeps_the_digits_of_an_ill_conditioned_polynomial():
    x = np.linspace(3, 9, 25)
    z = np.column_stack([np.vander(x, 9, increasing=True), np.sin(7 * x)])
    estimate = least_squares(moments_of(z), range(9), [0]).estimate
    assert_close(estimate.params, exactly(z[:, :-1], z[:, -1])[0], rtol=1e-14)


def test_squared_effects_are_the_sequential_sums_of_squares():
    z, order = table(15, 3), [0, 3, 1, 2]
    solution = least_squares(moments_of(z), order, [0])
    rss = [z[:, -1] @ z[:, -1], *(rss_of(z[:, order[:k]], z[:, -1]) for k in range(1, 5))]
    assert solution.kept.tolist() == order
    assert_close(solution.effects**2, -np.diff(rss), rtol=1e-10)


def test_dummies_may_make_the_constant():
    z = table(15, 4, offset=1e8)
    z[:, 2:5] = np.eye(3)[np.arange(15) % 3]
    estimate = least_squares(moments_of(z), [1, 2, 3, 4], [2, 3, 4]).estimate
    assert_close(estimate.params[1:], exactly(z[:, 1:5], z[:, -1])[0], rtol=1e-15)


def test_an_aliased_column_is_skipped_and_its_dependency_is_found():
    z = table(15, 4)
    z[:, 3] = 2 * z[:, 1] + 5
    estimate = least_squares(moments_of(z), range(5), [0]).estimate
    assert_close(estimate.params, np.insert(exactly(z[:, [0, 1, 2, 4]], z[:, -1])[0], 3, np.nan))
    assert_close(estimate.in_data_units(estimate.null)[:, 0], [-5, -2, 0, 1, 0], rtol=1e-12)
    contrasts = np.array([z[4, :-1], [0, 1, 0, 2, 0], [0, 0, 1, 0, 0], [0, 1, 0, 0, 0]])
    assert estimate.estimable(estimate.working(contrasts)).tolist() == [True, True, True, False]


@pytest.mark.parametrize(("error", "perfect"), [(0, True), (1e-11, False)])
def test_a_fit_is_perfect_only_within_rounding(error, perfect):
    z = table(15, 2)
    z[:, -1] = z[:, :-1] @ [0.1, 0.2, 0.3] + error * z[:, -1]
    estimate = least_squares(moments_of(z), range(3), [0]).estimate
    assert estimate.perfect == perfect == (estimate.rss == 0)
