"""Rational arithmetic on arrays of float64, and small tables to try the kernels on."""

from fractions import Fraction

import numpy as np

from esl_linear._linalg.moments import careful_moments

rational = np.frompyfunc(Fraction, 1, 1)


def value_of(extended):
    return rational(extended.high) + rational(extended.low)


def assert_within(actual, expected, bound):
    """Rational arrays differ by no more than a bound on each cell."""
    assert actual.shape == expected.shape
    assert (np.abs(actual - expected) <= bound).all()


def solve(a, b):
    """A⁻¹B for a rational, positive definite A, by Gauss–Jordan elimination."""
    table = np.column_stack([a, b])
    for j in range(len(a)):
        pivot = table[j] / table[j, j]
        table -= np.outer(table[:, j], pivot)
        table[j] = pivot
    return table[:, len(a) :]


def table(rows, predictors, seed=0, offset=10.0):
    """The columns [1, X, y], correlated and away from 0."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, predictors + 1)) + rng.normal(size=(rows, 1)) + offset
    return np.column_stack([np.ones(rows), values])


def first_row(z):
    """An origin near the data, which leaves the constant alone."""
    return np.append(0.0, z[0, 1:])


def moments_of(z, root_weights=None, **options):
    return careful_moments([(z, root_weights)], first_row(z), len(z), **options)


def rss_of(x, y):
    resid = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    return resid @ resid
