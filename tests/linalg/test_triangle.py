"""Columns that enter and leave a QR decomposition, beside NumPy's least squares."""

import numpy as np
import pytest

from esl_linear._linalg.triangle import Triangle, noise_of
from tests.linalg.exact import moments_of, table
from tests.support import assert_close


def assert_regresses(triangle, z, active):
    """The triangle holds the regression of every column on these."""
    assert triangle.active == active
    coef = np.linalg.lstsq(z[:, active], z, rcond=None)[0]
    resid = z - z[:, active] @ coef
    assert not np.tril(triangle.explained[:, active], -1).any()
    assert_close(triangle.inverse @ triangle.explained, coef, atol=1e-11)
    assert_close(triangle.residual.T @ triangle.residual, resid.T @ resid, atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_entries_and_exits(seed):
    z, active = table(12, 5, seed, offset=0), []
    triangle = Triangle(z, np.full(7, 1e-12))
    for column in np.random.default_rng(seed).integers(0, 6, 25).tolist():
        if column in active:
            triangle.drop([column])
            active.remove(column)
        else:
            assert triangle.add(column)
            active.append(column)
        assert_regresses(triangle, z, active)


def test_several_columns_leave_a_copy_and_not_its_original():
    z = table(12, 5, offset=0)
    triangle = Triangle.in_order(z, np.full(7, 1e-12), 5)
    other = triangle.copy()
    other.drop([3, 1, 5])
    assert_regresses(other, z, [0, 2, 4])
    assert_regresses(triangle, z, [0, 1, 2, 3, 4])


def test_no_more_columns_enter_than_there_are_rows():
    z = table(3, 5, offset=0)
    assert_regresses(Triangle.in_order(z, np.full(7, 1e-12), 6), z, [0, 1, 2])


@pytest.mark.parametrize("unit", [1e-40, 1, 1e40])
@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize(("gap", "active"), [(0, [0, 1, 2, 4]), (1e-6, [0, 1, 2, 3, 4])])
def test_rank_does_not_depend_on_units_or_offsets(unit, offset, gap, active):
    z = table(20, 4, offset=offset)
    z[:, 3] = (0.1 * z[:, 1] - 0.3 * z[:, 2] + gap * z[:, 3]) * unit
    moments = moments_of(z)
    assert Triangle.in_order(moments.r, noise_of(moments), 5).active == active
    singly = Triangle(moments.r, noise_of(moments))
    assert singly.extend(range(5)) == len(active)
    assert singly.active == active
