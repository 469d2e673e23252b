"""However moments are made, they are those of the rows, in rational arithmetic."""

import numpy as np
import pytest

from esl_linear._linalg.moments import careful_moments, fast_moments, merge, triangular_inverse
from tests.linalg.exact import assert_within, first_row, moments_of, rational, table, value_of
from tests.support import assert_close

ROOT_WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, 30)


def assert_moments(moments, z, root_weights=None):
    """R is triangular, with RᵀR = ZᵀWZ about the origin; so is any Gram matrix, to 29 digits."""
    rows = rational(z) - rational(moments.origin)
    if root_weights is not None:
        rows *= rational(root_weights)[:, None]
    expected = rows.T @ rows
    lengths = np.sqrt(np.diag(expected).astype(float))
    scale = np.outer(lengths, lengths)
    assert moments.nobs == len(z)
    assert not np.tril(moments.r, -1).any()
    assert_within(rational(moments.r.T @ moments.r), expected, 1e-14 * scale)
    if moments.gram is not None:
        assert_within(value_of(moments.gram), expected, 1e-29 * scale)


def fast(z, constant=()):
    shifted = z - first_row(z)
    return fast_moments(shifted.T @ shifted, first_row(z), len(z), constant)


@pytest.mark.parametrize("refined", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_careful_moments_of_blocks(refined, weighted):
    z, parts = table(30, 3, offset=1e9), [slice(2), slice(2, 19), slice(19, 30)]
    blocks = [(z[part], ROOT_WEIGHTS[part] if weighted else None) for part in parts]
    moments = careful_moments(blocks, first_row(z), 30, refined)
    assert (moments.gram is not None) == refined
    assert_moments(moments, z, ROOT_WEIGHTS if weighted else None)


def test_fewer_rows_than_columns():
    assert_moments(moments_of(table(3, 6)), table(3, 6))


def test_the_summaries_of_columns():
    z, w = table(30, 3), ROOT_WEIGHTS**2
    z[:, 2] = 1
    moments, means = moments_of(z, ROOT_WEIGHTS), np.average(z, axis=0, weights=w)
    assert_close(moments.weight, w.sum(), rtol=1e-14)
    assert_close(moments.origin + moments.offsets, means, rtol=1e-14)
    assert_close(moments.spreads, np.sqrt(w @ (z - means) ** 2), rtol=1e-13, atol=1e-14)
    assert_close(moments.sizes, np.sqrt(w @ z**2), rtol=1e-14)
    assert moments.ones.tolist() == [2]


def test_fast_moments_allow_a_constant_column():
    z = table(30, 3)
    z[:, 2] = 7
    assert_moments(fast(z), z)


def test_fast_moments_allow_dummies_that_add_up_to_the_constant():
    z = table(30, 4)
    z[:, 1:4] = np.eye(3)[np.arange(30) % 4 % 3]
    assert fast(z) is None
    assert_moments(fast(z, [1, 2, 3]), z)


@pytest.mark.parametrize("gap", [0, 1e-4, np.nan])
def test_fast_moments_decline_when_digits_would_be_lost(gap):
    z = table(30, 3)
    z[:, 2] = z[:, 1] + gap * z[:, 2]
    assert fast(z) is None


@pytest.mark.parametrize("origin", [[0, 0, 0, 0], [0, 0.1, -3e7, 1e-9]])
def test_about_another_origin(origin):
    z = table(30, 2)
    moved = moments_of(z, ROOT_WEIGHTS).about(np.array(origin, float))
    assert moved.origin.tolist() == origin
    assert_moments(moved, z, ROOT_WEIGHTS)


def test_select():
    z = table(30, 4)
    assert_moments(moments_of(z).select([0, 4, 1, 5]), z[:, [0, 4, 1, 5]])


def test_combine():
    z = table(30, 2)
    z[0] = 1, 8, 16, 0  # so that the combined origin is not rounded
    matrix = np.array([[1, 3, 0], [0, 1, 0.1], [0, -2, 0], [0, 0, 1]])
    assert_moments(moments_of(z).combine(matrix), rational(z) @ rational(matrix))


@pytest.mark.parametrize("cuts", [[], [1], [2, 3, 20]])
def test_merged_parts_with_their_own_origins(cuts):
    z = table(30, 3, offset=1e9)
    merged = merge(list(map(moments_of, np.split(z, cuts), np.split(ROOT_WEIGHTS, cuts))))
    assert merged.gram is not None
    assert_moments(merged, z, ROOT_WEIGHTS)


def test_one_fast_part_leaves_no_extended_gram_matrix():
    z = table(30, 3)
    merged = merge([moments_of(z[:10]), fast(z[10:])])
    assert merged.gram is None
    assert_moments(merged, z)


@pytest.mark.parametrize("size", [0, 1, 31, 32])
def test_triangular_inverse(size):
    r = np.triu(np.random.default_rng(0).normal(size=(size, size))) + 9 * np.eye(size)
    assert_close(triangular_inverse(r) @ r, np.eye(size), atol=1e-14)
