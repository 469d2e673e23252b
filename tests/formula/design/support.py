"""Shorthands for the tests of formulas and data."""

import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from esl_linear import EslLinearError, EslLinearWarning, ols
from tests.support import assert_close

BACKENDS = {
    "plain": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "polars": pl.from_pandas,
    "lists": lambda frame: {name: column.tolist() for name, column in frame.items()},
}
each_backend = pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)


def fit(formula, data, **options):
    """A fit. The caller's own variables are out of this formula's sight."""
    return ols(formula, data, **options).fit()


def slope(formula, data):
    return fit(formula, data).params.iloc[-1]


def as_printed(value):
    """A value that R printed to six digits."""
    return pytest.approx(value, rel=5e-6, abs=0, nan_ok=True)


def without(frame, column, rows):
    """The frame with a column missing in the rows at these positions."""
    return frame.assign(**{column: frame[column].mask(np.isin(np.arange(len(frame)), rows))})


def assert_same_fit(actual, expected):
    assert actual.nobs == expected.nobs
    assert_close(actual.params, expected.params, rtol=1e-9, atol=1e-12)
    assert_close(actual.bse, expected.bse, rtol=1e-9)


def refused(*parts):
    """Expect our error, with these pieces of text in this order."""
    return pytest.raises(EslLinearError, match="(?s)" + ".*".join(map(re.escape, parts)))


def warned(*parts):
    """Expect our warning, with these pieces of text in this order."""
    return pytest.warns(EslLinearWarning, match="(?s)" + ".*".join(map(re.escape, parts)))
