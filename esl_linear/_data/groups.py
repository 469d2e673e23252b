"""A label for each row used: its cluster or its fold."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import counted
from esl_linear._data.table import Table
from esl_linear._expressions.values import plain
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def group_codes(table: Table, given: Any, what: str) -> tuple[Array, pd.Index]:
    """Codes and their labels, from a column's name, a Series (by index) or an array."""
    if isinstance(given, pd.MultiIndex):
        given = given.to_flat_index()
    by_position = hasattr(given, "__len__") and not isinstance(
        given, str | pd.Series | pd.DataFrame
    )
    if by_position and len(given) == table.n_used != table.frame.nrows and np.ndim(given) == 1:
        column = pd.Series(given)  # one label for each row used, as statsmodels needs them
    else:
        column = table.frame.per_row(given, what)[0]
        column = column if table.rows is None else column.iloc[table.rows]
    # Long identifiers, held as integers or as objects, would run together as floats.
    exact = column.dtype.kind in "iu" or column.dtype == object or "decimal" in str(column.dtype)
    codes, labels = pd.factorize(column if exact else plain(column))
    if (unknown := codes < 0).any():
        first = table.frame.row_name(table.position(int(unknown.argmax())))
        raise EslLinearError(
            f"{what} are missing for {counted(int(unknown.sum()), 'row')} used, first for {first}. "
            "Fill them in or drop those rows. A Series is matched to the data by its index."
        )
    return codes, pd.Index(labels.to_numpy(), tupleize_cols=False)
