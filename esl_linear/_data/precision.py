"""The precision of each column of a design, judged from its variables' values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import compress

import numpy as np

from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._design.stacked import gathered
from esl_linear._linalg.precision import LONG_INTEGERS, Precision, long_integers, rounded_to_single
from esl_linear._types import Array

_SAMPLED_ROWS = 200


def precision_of(design: Design, table: Table) -> Array | None:
    """A ``Precision`` for each of the columns [1, X, y]; None if all are plain float64."""
    few = table.at(slice(0, table.n_used, table.n_used // _SAMPLED_ROWS + 1))
    found = dict.fromkeys(_single_variables(design, table, few), Precision.SINGLE)
    found |= dict.fromkeys(_exact_variables(design, table), Precision.EXACT)
    if not found:
        return None
    precision = np.zeros(design.width, int)
    for part, start in zip(design.parts, design.starts):
        own = [found.get(name, Precision.DOUBLE) for name, _ in part.variables]
        precision[start : start + part.width] = max(*own, Precision.DOUBLE) if own[1:] else own[0]
    precision[-1] = found.get(design.formula.response.name, Precision.DOUBLE)
    return precision


def _vectors(design: Design, names: Iterable[str]) -> list[str]:
    """Those of some variables that are one column of numbers."""
    return [n for n in names if (e := design.encodings[n]).kind == "number" and e.width == 1]


def _single_variables(design: Design, table: Table, few: slice | Array) -> list[str]:
    """The predictors that were rounded to float32, or are computed from a column that was."""
    variables = design.formula.variables
    if not (names := _vectors(design, variables)):
        return []
    held = np.array([table.values[name].dtype == np.float32 for name in names])
    single = set(compress(names, rounded_to_single(gathered(table.values, names, few), held)))
    computed = [name for name in names if variables[name].column is None]
    if not (single or computed):
        return []
    # Powers of x are exact functions of x as it is stored, so its rounding does them no harm.
    readers = Counter(column for name in variables for column in _columns_read(design, name))
    for name in computed:  # center(x) inherits the rounding of x
        sources = (table.frame.column(c) for c in _columns_read(design, name) if readers[c] == 1)
        floats = (source.iloc[few].dropna() for source in sources if source.dtype.kind == "f")
        if any(
            rounded_to_single(s.to_numpy(float)[None], s.dtype == np.float32)[0] for s in floats
        ):
            single.add(name)
    return [name for name in single if readers[variables[name].column or ""] < 2]


def _columns_read(design: Design, name: str) -> list[str]:
    column = design.formula.variables[name].column
    return [column] if column else list(design.encodings[name].reads)


def _exact_variables(design: Design, table: Table) -> list[str]:
    """The variables that are long integers, such as times in microseconds."""
    names = [design.formula.response.name, *_vectors(design, design.formula.variables)]
    ends = gathered(table.values, names, table.at(np.array([0, table.n_used - 1])))
    long = compress(names, np.abs(ends).max(axis=1) >= LONG_INTEGERS[0])
    return [name for name in long if long_integers(table.used(table.values[name]).astype(float))]
