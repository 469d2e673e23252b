"""The rows that ``subset=`` picks."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._data.frame import Frame, as_pandas, package_of, refuse_dask
from esl_linear._formula.expressions.values import plain
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError


def subset_of(frame: Frame, subset: Any) -> Frame:
    """Return the frame's rows that a mask, a column of booleans or a list of index labels picks."""
    if subset is None or not frame.nrows:
        return frame
    refuse_dask(subset, "subset")
    if package_of(subset) in ("polars", "pyarrow"):
        if type(subset).__name__ in ("Expr", "Expression"):
            raise EslLinearError(
                "subset takes a mask, not an expression. Compute the mask from the data's columns, "
                "or pass data.filter(expression) as the data."
            )
        subset = as_pandas(subset).array
    if isinstance(subset, str):
        if not frame.has(subset) and not subset.isidentifier():
            raise EslLinearError(
                f"subset takes a mask, not an expression. Use data.eval({subset!r})."
            )
        return frame.take(_true_positions(frame, subset))
    if isinstance(subset, list) and subset and isinstance(subset[0], list | np.ndarray):
        subset = np.array(subset, object)
    flat = pd.api.types.is_list_like(subset) and getattr(subset, "ndim", 1) == 1
    if not flat or isinstance(subset, set):
        raise EslLinearError("subset takes a mask such as data.x > 0, or a list of index labels.")
    values = plain(pd.Series(subset))
    if values.dtype.kind == "b":
        return frame.take(_true_positions(frame, subset))
    if len(values) == frame.nrows > 2 and values.isin([0, 1]).all():
        raise EslLinearError(
            "subset holds only 0 and 1, which would be taken as index labels. Write subset == 1."
        )
    labels = pd.Index(subset)
    if len(absent := labels[~labels.isin(frame.index)]):
        raise EslLinearError(f"subset has index labels that the data lack: {listing(absent)}.")
    return frame.take(frame.index.get_indexer_for(labels))


def _true_positions(frame: Frame, mask: RowValues) -> Array:
    """Return the positions of the rows where a mask is true. A missing value counts as false."""
    column, absent = frame.per_row(mask, "subset")
    if absent is not None:
        raise EslLinearError(
            "subset is matched by index, and lacks some rows. Make it from the data."
        )
    flags = plain(column).reset_index(drop=True).dropna()
    if not flags.isin([0, 1]).all() and flags.dtype.kind != "b":
        raise EslLinearError(f"The column {mask!r} for subset must hold True and False.")
    return flags.index[flags.to_numpy(bool)].to_numpy(np.intp)
