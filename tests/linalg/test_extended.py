"""Double-double arithmetic, beside rational arithmetic."""

import numpy as np
import pytest

from esl_linear._linalg.extended import Extended, congruent, cross_product, exact_sum
from tests.linalg.exact import assert_within, rational, value_of

UNIT = 2.0**-104  # the rounding error of a double-double


def scattered(shape, seed, decades=20):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) * 10 ** rng.uniform(-decades, decades, shape)


def extended(shape, seed, decades=20):
    high = scattered(shape, seed, decades)
    return exact_sum(high, high * np.random.default_rng(seed + 99).normal(size=shape) * 1e-16)


def test_the_sum_of_two_floats_is_exact():
    a, b = scattered(300, 0), scattered(300, 1)
    total = exact_sum(a, b)
    assert_within(value_of(total), rational(a) + rational(b), 0)
    assert (total.high == a + b).all()


def test_the_product_of_two_floats_is_exact():
    a, b = scattered(300, 0), scattered(300, 1)
    assert_within(value_of(Extended.of(a) * Extended.of(b)), rational(a) * rational(b), 0)


@pytest.mark.parametrize("decades", [0, 20])
def test_sums_and_products_keep_31_digits(decades):
    a, b = extended(300, 0, decades), extended(300, 1, decades)
    x, y = value_of(a), value_of(b)
    assert_within(value_of(a + b), x + y, UNIT * (np.abs(a.high) + np.abs(b.high)))
    assert_within(value_of(a * b), x * y, 2 * UNIT * np.abs(a.high * b.high))
    for result in (a + b, a * b):
        assert (result.high == value_of(result).astype(float)).all()


def test_cancellation_leaves_the_low_part():
    a = extended(50, 0)
    assert_within(value_of(a + -Extended.of(a.high)), rational(a.low), 0)


def test_indexing_and_scaling_are_exact():
    a, powers = extended((4, 3), 0), 2.0 ** np.array([-70, 0, 33])
    assert_within(value_of(a.scaled(powers)[1:]), (value_of(a) * rational(powers))[1:], 0)


@pytest.mark.parametrize("rows", [1, 2, 33, 512])
@pytest.mark.parametrize("offset", [0, 1e3], ids=["cancelling", "of one sign"])
def test_cross_products_keep_30_digits_in_any_units(rows, offset):
    shift = Extended.of(np.array(offset, float))
    a = (extended((rows, 3), 0, 0) + shift).scaled(2.0 ** np.array([-200, 0, 150]))
    b = extended((rows, 2), 1, 0) + shift
    for product, right in [(cross_product(a, b), b), (cross_product(a), a)]:
        lengths = np.outer(np.linalg.norm(a.high, axis=0), np.linalg.norm(right.high, axis=0))
        assert_within(value_of(product), value_of(a).T @ value_of(right), 1e-30 * lengths)


def test_the_cross_product_of_a_zero_column_is_zero():
    a = Extended.of(np.array([[0.0, 3.0], [0.0, 4.0]]))
    assert value_of(cross_product(a)).tolist() == [[0, 0], [0, 25]]


def test_a_change_of_basis_keeps_30_digits_in_any_units():
    units = np.array([1e-30, 1.0, 1e25])
    x, basis = scattered((20, 3), 0, 0) * units, scattered((3, 4), 1, 0) / units[:, None]
    gram, lengths = cross_product(Extended.of(x)), np.linalg.norm(x, axis=0) @ np.abs(basis)
    expected = rational(basis).T @ value_of(gram) @ rational(basis)
    assert_within(value_of(congruent(gram, basis)), expected, 1e-30 * np.outer(lengths, lengths))
