"""The precision of each column of a design, judged from its variables' values and types."""

from collections import Counter
from itertools import compress

import numpy as np
import pandas as pd

from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._linalg.precision import Precision, long_integers, rounded_to_single
from esl_linear._types import Array

_SAMPLED_ROWS = 500
_CLEARLY_DOUBLE = 1e-13  # in proportion; more than printing a float32 with 15 digits changes it


def precision_of(design: Design, table: Table) -> Array | None:
    """A ``Precision`` for each of the columns [1, X, y]; None if all are plain float64."""
    few = table.at(slice(0, table.n_used, table.n_used // _SAMPLED_ROWS + 1))
    numbers = [n for n in design.formula.variables if design.encodings[n].kind == "number"]
    doubtful = _in_doubt(design, table, numbers)
    reading = design.formula.variables if doubtful else ()
    readers = Counter(c for name in reading for c in _columns_read(design, name))
    found = {name: _of_variable(design, table, name, few, readers) for name in doubtful}
    precision = np.zeros(design.width, int)
    for part, start in zip(design.parts, design.starts) if any(found.values()) else ():
        own = [found.get(name, Precision.DOUBLE) for name, _ in part.variables]
        precision[start : start + part.width] = max(*own, Precision.DOUBLE) if own[1:] else own[0]
    if _exact(table, table.values[design.formula.response.name], few):
        precision[-1] = Precision.EXACT
    return precision if precision.any() else None


def _in_doubt(design: Design, table: Table, names: list[str]) -> list[str]:
    """All but the bare columns whose first value is a fraction that float32 is far from holding."""
    row, variables = table.position(0), design.formula.variables
    first = np.array([table.values[n][row] if variables[n].column else 0 for n in names], float)
    with np.errstate(over="ignore", invalid="ignore"):
        fine = np.abs(first - first.astype(np.float32)) > _CLEARLY_DOUBLE * np.abs(first)
    return list(compress(names, (~fine | (first == np.rint(first))).tolist()))


def _of_variable(
    design: Design, table: Table, name: str, few: slice | Array, readers: Counter[str]
) -> Precision:
    values, column = table.values[name], design.formula.variables[name].column
    # Powers of x are exact functions of x as it is stored, so its rounding does them no harm.
    if rounded_to_single(values[few]) and not (column and readers[column] > 1):
        single = _is_single(table.frame.column(column)) if column else values.dtype == np.float32
        return Precision.SINGLE if single else Precision.ONCE_SINGLE
    if _exact(table, values, few):
        return Precision.EXACT
    if column is None and design.encodings[name].width == 1:
        # center(x) inherits the rounding of x.
        sources = (table.frame.column(c) for c in _columns_read(design, name) if readers[c] == 1)
        floats = (source.iloc[few] for source in sources if source.dtype.kind == "f")
        if any(rounded_to_single(source.dropna().to_numpy(float)) for source in floats):
            return Precision.ONCE_SINGLE
    return Precision.DOUBLE


def _columns_read(design: Design, name: str) -> list[str]:
    column = design.formula.variables[name].column
    return [column] if column else list(design.encodings[name].reads)


def _is_single(column: pd.Series) -> bool:
    return getattr(column.dtype, "itemsize", None) == np.dtype(np.float32).itemsize


def _exact(table: Table, values: Array, few: slice | Array) -> bool:
    return long_integers(values[few].astype(float)) and long_integers(table.used(values))
