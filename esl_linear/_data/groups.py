"""A label for each row used: its cluster or its fold."""

from typing import Any

import pandas as pd

from esl_linear._checks import counted
from esl_linear._data.frame import Frame
from esl_linear._data.source import ROWS_CHANGED
from esl_linear._data.table import Table
from esl_linear._expressions.checksums import exact_checksum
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
    if by_position and len(given) == table.n_used != table.frame.nrows:
        # One label for each row used, as statsmodels needs them.
        column = Frame(pd.DataFrame(index=range(len(given)))).per_row(given, what)[0]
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
            "Give each its true label, or drop those rows: one filler would make them one group. "
            "A Series is matched to the data by its index."
        )
    if isinstance(given, str) and table.frame.chunk is None:
        now, rows = exact_checksum(codes), 0 if table.rows is None else exact_checksum(table.rows)
        if table.frame.label_checksums.setdefault((given, rows), now) != now:
            raise EslLinearError(f"Reading {given!r} {ROWS_CHANGED}")
    return codes, pd.Index(labels.to_numpy(), tupleize_cols=False)
