"""Nesting and extra sums of squares, beside ranks and fits of the rows themselves."""

from itertools import product

import numpy as np
import pytest

from esl_linear._linalg.estimate import Subspace
from esl_linear._linalg.least_squares import least_squares
from tests.linalg.exact import moments_of, rss_of, table
from tests.support import assert_close

MODELS = [[0], [1], [0, 1], [0, 3], [1, 2], [0, 1, 2], [0, 2, 3], [0, 1, 2, 3, 4]]


def with_a_sum(gap=0.0):
    z = table(20, 4)
    z[:, 3] = z[:, 1] + z[:, 2] + gap * z[:, 3]
    return z


def subspace(z, columns):
    moments = moments_of(z)
    estimate = least_squares(moments, columns, [0] if 0 in columns else []).estimate
    return Subspace.of(moments, estimate)


@pytest.mark.parametrize("gap", [0, 1e-6])
def test_a_model_contains_those_that_add_no_rank_to_it(gap):
    z, rank = with_a_sum(gap), np.linalg.matrix_rank
    for (large, outer), (small, inner) in product([(m, subspace(z, m)) for m in MODELS], repeat=2):
        expected = rank(z[:, large + small]) == rank(z[:, large])
        assert outer.spans(inner) == outer.contains(inner) == expected, (large, small)


def test_an_offset_must_lie_in_the_larger_model():
    z = table(20, 2)
    z = np.column_stack([z, z[:, 3] - z[:, 2]])
    moments = moments_of(z)

    def model(*columns):
        estimate = least_squares(moments.select([*columns]), range(len(columns) - 1), [0]).estimate
        return Subspace.of(moments, estimate, np.array(columns))

    with_offset = model(0, 1, 4)
    assert model(0, 1, 2, 3).contains(with_offset)
    assert model(0, 1, 3).spans(with_offset) and not model(0, 1, 3).contains(with_offset)


@pytest.mark.parametrize(("small", "df"), [([0], 3), ([0, 3], 2), ([1, 2], 2)])
def test_the_added_directions_hold_the_fall_in_rss(small, df):
    z, large = with_a_sum(), [0, 1, 2, 4]
    added, effects = subspace(z, large).beyond(subspace(z, small))
    assert_close(added @ added.T, np.eye(df), atol=1e-14)
    fall = rss_of(z[:, small], z[:, -1]) - rss_of(z[:, large], z[:, -1])
    assert_close(effects @ effects, fall, rtol=1e-11)


@pytest.mark.parametrize("centred", [True, False])
def test_the_null_model_leaves_the_total_sum_of_squares(centred):
    z = table(20, 2)
    null, y = Subspace.null_model(moments_of(z), centred), z[:, -1]
    assert_close(null.residual @ null.residual, np.square(y - centred * y.mean()).sum(), rtol=1e-13)
    assert subspace(z, [0, 1]).contains(null)
    assert subspace(z, [1]).contains(null) != centred
