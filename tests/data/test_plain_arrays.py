"""Small float arrays skip the DataFrame, and must give what the same values in lists give."""

import pickle

import numpy as np
import pandas as pd
import pytest

import esl_linear as esl


def arrays(width=4, ones=0):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, width))
    if ones is not None:
        x[:, ones] = 1
    return x.sum(axis=1) + rng.normal(size=60), x


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize(("width", "ones"), [(4, 0), (4, 2), (4, None), (1, 0), (40, 39)])
def test_arrays_equal_lists_to_the_last_bit(width, ones, cov_type):
    y, x = arrays(width, ones)
    fit = esl.OLS(y, x).fit(cov_type=cov_type)
    other = esl.OLS(y.tolist(), x.tolist()).fit(cov_type=cov_type)
    for one in (fit, pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(one.coef_table(), other.coef_table(), check_exact=True)
        pd.testing.assert_series_equal(one.resid, other.resid, check_exact=True)
        assert str(one.summary()) == str(other.summary())


def test_a_loop_may_reuse_its_arrays():
    y, x = arrays()
    expected = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    first = esl.OLS(y, x).fit()
    y[:], x[:, 1] = y[::-1].copy(), x[::-1, 1].copy()
    esl.OLS(y, x).fit()
    np.testing.assert_allclose(first.resid, expected, atol=1e-12)


def test_gaps_and_infinities_are_still_found():
    y, x = arrays()
    y[3] = np.nan
    assert esl.OLS(y, x).fit().nobs == 59
    x[5, 1] = np.inf
    with pytest.raises(esl.EslLinearError, match="x1 is infinite in row 5"):
        esl.OLS(y, x)
