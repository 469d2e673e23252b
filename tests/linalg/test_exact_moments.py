"""On many rows R comes from the extended Gram matrix. It must serve as QR's does."""

import numpy as np
import pytest

from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import careful_moments, exact_moments
from tests.support import assert_close


@pytest.mark.parametrize("gap", [1e-3, 1e-7, 1e-11, 0])
def test_the_fit_is_that_of_qr(gap):
    rng = np.random.default_rng(0)
    a, b, c, e = rng.normal(size=(4, 3000))
    block = np.column_stack([a**0, a, a + gap * b, c, a - c, 0 * a, a + c + e])
    found, expected = (
        least_squares(make([(block, None)], np.zeros(7), 3000), range(6), [0]).estimate
        for make in (exact_moments, careful_moments)
    )
    assert_close(found.params, expected.params, 1e-9 if gap == 1e-11 else 1e-14)
    assert_close(found.rss, expected.rss, 1e-12)
