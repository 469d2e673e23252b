"""Match what an expression gives to the rows of the data, by index as pandas does."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._expressions.values import Mask, mask_of, plain
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


class UnmatchedError(EslLinearError):
    """The labels of a result do not say which row each value belongs to."""

    def __init__(self) -> None:
        super().__init__(
            "its values cannot be matched to the rows by index. For a figure of each row's group "
            "use groupby(...).transform(...), or else compute the term as a column"
        )


def has_rows(data: Any, nrows: int) -> bool:
    """Whether this has one entry for each row."""
    kinds = (pd.Series, pd.DataFrame, pd.Index, pd.api.extensions.ExtensionArray, np.ndarray)
    return isinstance(data, kinds) and data.ndim > 0 and len(data) == nrows


def is_in_order(data: Any, index: pd.Index) -> bool:
    """Whether the entries stand in the order of the rows. Those without labels do."""
    return not isinstance(data, pd.Series | pd.DataFrame) or data.index.equals(index)


def positions(data: Any, index: pd.Index) -> Array | slice | None:
    """Where each row's entry stands in the data, or None if the labels do not tell."""
    if not has_rows(data, len(index)):
        return None
    if is_in_order(data, index):
        return slice(None)
    labels = data.index
    if (keys := labels.nlevels - index.nlevels) > 0:  # groupby puts its keys before the row's label
        labels = labels.droplevel(list(range(keys)))
    if keys < 0 or not (labels.is_unique and index.is_unique):
        return None
    found = labels.get_indexer(index)
    return None if (found < 0).any() else found


def in_row_order(data: Any, index: pd.Index) -> Any:
    """The data with each entry at the position of its row."""
    if is_in_order(data, index):
        return data
    if (found := positions(data, index)) is None:
        raise UnmatchedError
    return data.iloc[found].set_axis(index)


def with_gaps(data: Any, missing: Mask, index: pd.Index) -> Any:
    """The data with its missing rows marked, for a function that deals with them."""
    if missing is None or (found := positions(data, index)) is None or data.ndim > 1:
        return data
    if not isinstance(data, pd.Series):
        return with_gaps(pd.Series(data, index), missing, index).to_numpy(na_value=np.nan)
    flags = np.empty_like(missing)
    flags[found] = missing
    return (data.astype("boolean") if data.dtype.kind == "b" else data).mask(flags)


def gaps_of(data: Any, found: Array | slice) -> Mask:
    """The rows whose entry is missing."""
    gaps = mask_of(pd.isna(data))
    return None if gaps is None else gaps[found]


def numbered(index: pd.Index) -> pd.Index:
    """The index with the rows' positions as a last level, which tells equal labels apart."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return pd.MultiIndex.from_arrays([*levels, np.arange(len(index))])


def plain_under(index: pd.Index, column: pd.Series) -> pd.Series:
    """A column in a plain dtype, under this index. Integers with gaps stay integers."""
    if column.dtype.kind in "iu" and column.hasnans:
        # From Arrow, astype would go through floats and lose digits.
        values = column.fillna(0).to_numpy(np.int64 if column.dtype.kind == "i" else np.uint64)
        column = pd.Series(pd.arrays.IntegerArray(values, column.isna().to_numpy()))
    else:
        column = plain(column)
    column = column.copy(deep=False)
    column.index = index
    return column
