"""A label for each row used: its cluster or its fold."""

from typing import Any

import pandas as pd

from esl_linear._checks import counted
from esl_linear._data.table import Table
from esl_linear._design.values import plain
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def group_codes(table: Table, given: Any, what: str) -> tuple[Array, pd.Index]:
    """Codes and their labels, from a column's name, a Series (by index) or an array."""
    by_position = isinstance(given, list | tuple) or not (
        isinstance(given, str | pd.Series | pd.DataFrame) or not hasattr(given, "__len__")
    )
    if by_position and len(given) == table.nobs != table.frame.nrows:
        column = pd.Series(given)  # one label for each row used, as statsmodels needs them
    else:
        column = table.frame.per_row(given, what)[0]
        column = column if table.rows is None else column.iloc[table.rows]
    codes, labels = pd.factorize(column if column.dtype.kind in "iu" else plain(column))
    if (unknown := codes < 0).any():
        first = table.frame.row_name(table.position(int(unknown.argmax())))
        raise EslLinearError(
            f"{what} are missing for {counted(int(unknown.sum()), 'row')} used, first for {first}. "
            "Fill them in or drop those rows. A Series is matched to the data by its index."
        )
    return codes, pd.Index(labels.to_numpy())
