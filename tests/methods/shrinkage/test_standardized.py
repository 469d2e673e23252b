"""Standardized columns and their spectrum, beside NumPy on the rows themselves."""

import numpy as np
import pytest

from esl_linear._methods.shrinkage.standardized import Standardized
from tests.linalg.exact import moments_of, rational, rss_of, solve, table
from tests.support import assert_close


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("rows", [20, 4])
def test_the_columns_and_their_spectrum(rows, intercept, standardize):
    z, w = table(rows, 5), np.linspace(0.5, 3, rows)
    columns = Standardized(moments_of(z, np.sqrt(w)), intercept, standardize)
    centred = z[:, 1:] - intercept * np.average(z[:, 1:], axis=0, weights=w)
    scale = np.sqrt(w @ centred[:, :-1] ** 2 / w.sum()) if standardize else np.ones(5)
    both = centred / np.append(scale, 1) * np.sqrt(w)[:, None]
    x, y = both[:, :-1], both[:, -1]
    assert_close(columns.scale, scale, rtol=1e-13)
    assert_close(columns.matrix.T @ columns.matrix, both.T @ both, rtol=1e-11)

    d, effects, rss, v, _ = columns.spectrum
    assert_close(d, np.linalg.svd(x, compute_uv=False)[: min(rows - intercept, 5)], rtol=1e-11)
    assert_close(v @ (effects / d), np.linalg.pinv(x, 1e-10) @ y, rtol=1e-9)
    assert_close(rss, rss_of(x, y) if rows == 20 else 0, rtol=1e-11)


def test_slopes_go_back_to_the_units_of_the_data():
    z = table(20, 3)
    z[:, 2] = 0.1
    columns = Standardized(moments_of(z), True, True)
    coordinates = columns.directions.T @ np.array([[2.0], [5.0], [-1.0]])
    model = columns.candidates(coordinates, np.ones(1), np.ones(1))
    slopes = np.array([2 / z[:, 1].std(), 0, -1 / z[:, 3].std()])
    intercept = np.mean(z[:, -1] - z[:, 1:-1] @ slopes)
    assert_close(columns.estimate(model).params, [intercept, *slopes], rtol=1e-13)


def test_a_copied_column_adds_no_direction_and_shares_its_slope():
    z = table(20, 3)
    z[:, 3] = z[:, 1]
    d, effects, _, v, _ = Standardized(moments_of(z), True, True).spectrum
    slopes = v @ (effects / d)
    assert len(d) == 2
    assert_close(slopes[0], slopes[2], rtol=1e-12)


def test_small_singular_values_keep_their_digits_beside_large_ones():
    z = table(20, 3) * [1, 1e-12, 1e12, 1, 1]
    d, effects, _, v, _ = Standardized(moments_of(z), True, False).spectrum
    x, y = rational(z[:, :-1]), rational(z[:, -1])
    assert_close(v @ (effects / d), solve(x.T @ x, x.T @ y)[1:, 0], rtol=1e-11)
