"""Read the plain numeric columns of a wide table in one call to its own library."""

from collections.abc import Sequence
from itertools import compress, count
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._formula.design.block import NO_BLOCK, NumberBlock
from esl_linear._types import Array

PLAIN_TYPES = frozenset(map(np.dtype, np.typecodes["AllInteger"] + "fd"))

# The same types as Arrow and polars name them. polars would widen UInt64, beside a signed type, to
# one that NumPy lacks. So such columns are read one at a time.
_ARROW_TYPES = {str(dtype): dtype for dtype in PLAIN_TYPES if dtype.kind != "f"} | {
    "float": np.dtype("float32"),
    "double": np.dtype("float64"),
}
_POLARS_TYPES = {
    name: np.dtype(name.lower())
    for name in ("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32")
} | {"Float32": np.dtype("float32"), "Float64": np.dtype("float64")}


def read_block(table: Any, columns: Sequence[str], names: Sequence[str]) -> NumberBlock:
    """Return the block of those ``names`` that are plain numeric columns of a table.

    The table is from pandas, polars or Arrow. ``columns`` has the names of all its columns, in
    order and with no repeats.
    """
    dtypes = _numpy_dtypes(table)
    place_of = dict(compress(zip(columns, count()), map(PLAIN_TYPES.__contains__, dtypes)))
    names = list(filter(place_of.__contains__, names))
    if not names:
        return NO_BLOCK
    places = list(map(place_of.__getitem__, names))
    data = np.ascontiguousarray(_copy_as_floats(table, names, places).T)
    return NumberBlock.of(names, data, list(map(dtypes.__getitem__, places)))


def _numpy_dtypes(table: Any) -> list[Any]:
    """Return the type of each column, which is NumPy's own if the column holds plain numbers."""
    if isinstance(table, pd.DataFrame):
        return table.dtypes.tolist()
    if hasattr(table, "dtypes"):
        return [_POLARS_TYPES.get(type(kind).__name__) for kind in table.dtypes]
    return [_ARROW_TYPES.get(str(kind)) for kind in table.schema.types]


def _copy_as_floats(table: Any, names: list[str], places: list[int]) -> Array:
    """Return a new matrix of the columns with these names and places, with NaN where missing."""
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, places].to_numpy(float, copy=True)
    chosen = table[names] if hasattr(table, "dtypes") else table.select(places)
    return np.array(np.asarray(chosen), float, order="F")
