"""The precision of each column of a design, judged from its variables' values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from itertools import compress

import numpy as np

from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._design.stacked import gathered
from esl_linear._linalg.moments import Precision
from esl_linear._types import Array

_SAMPLED_ROWS = 200
_PRINTED = 1e-14  # what writing a value with 15 digits may change
_LAST_BITS = 0b11  # values that never use these bits of float32, such as 2001.25, fitted in it

_FIRST_LOOK = 2  # values that rule out most columns of float64

_ENOUGH = 6  # distinct values
_SINGLE_INTEGERS = 2**24  # float32 holds every integer up to here
# Below this range float64's rounding is negligible beside 1. Above it, rounding makes integers.
_LONG_INTEGERS = 2.0**40, 2.0**52


def precision_of(design: Design, table: Table) -> Array | None:
    """A ``Precision`` for each of the columns [1, X, y]; None if all are plain float64."""
    few = table.at(slice(0, table.n_used, table.n_used // _SAMPLED_ROWS + 1))
    found = dict.fromkeys(_single_variables(design, table, few), Precision.SINGLE)
    found |= dict.fromkeys(_exact_variables(design, table), Precision.EXACT)
    if not found:
        return None
    precision = np.zeros(design.width, int)
    for subterm, start in zip(design.subterms, design.starts):
        own = [found.get(name, Precision.DOUBLE) for name, _ in subterm.variables]
        precision[start : start + subterm.width] = (
            max(*own, Precision.DOUBLE) if own[1:] else own[0]
        )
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
    first = gathered(table.values, names, table.at(slice(_FIRST_LOOK)))
    single = set()
    if unsure := [n for n in compress(names, _may_be_single(first)) if n != design.ones_column]:
        held = np.array([table.values[name].dtype == np.float32 for name in unsure])
        single = set(compress(unsure, rounded_to_single(gathered(table.values, unsure, few), held)))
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


def _may_be_single(values: Array) -> Array:
    """For each row of a few values, whether they leave it open. Whole numbers always do."""
    with np.errstate(all="ignore"):
        fits = np.abs(values - values.astype(np.float32)) <= _PRINTED * np.abs(values)
        return np.asarray((fits | _has_digits(values, 9)).all(axis=1))


def _columns_read(design: Design, name: str) -> list[str]:
    column = design.formula.variables[name].column
    return [column] if column else list(design.encodings[name].reads)


def _exact_variables(design: Design, table: Table) -> list[str]:
    """The variables that are long integers, such as times in microseconds."""
    names = [design.formula.response.name, *_vectors(design, design.formula.variables)]
    rows = table.at(np.array([0, table.n_used - 1]))
    ends = np.vstack([gathered(table.values, own, rows) for own in (names[:1], names[1:]) if own])
    long = compress(names, np.abs(ends).max(axis=1) >= _LONG_INTEGERS[0])
    return [name for name in long if long_integers(table.used(table.values[name]).astype(float))]


def rounded_to_single(values: Array, held_as_single: Array | bool = False) -> Array:
    """For each row, whether it holds float32 values that needed all its bits, unlike years.

    They may be held as float32, in full, or as the eight or nine digits that it is written with.
    """
    with np.errstate(all="ignore"):
        single = values.astype(np.float32)
        error = np.abs(values - single)
        found = np.asarray((error <= _PRINTED * np.abs(values)).all(axis=1))
        if (unsure := ~found & _has_digits(values[:, :_FIRST_LOOK], 9).all(axis=1)).any():
            found[unsure] = _written_from_single(values[unsure], error[unsure])
    inexact = (single != np.rint(single)) | (np.abs(single) > _SINGLE_INTEGERS)
    found &= (inexact & (single.view(np.uint32) & _LAST_BITS > 0)).any(axis=1)
    for j in np.flatnonzero(found & ~np.asarray(held_as_single)):
        found[j] = not _could_be_chance(np.unique(values[j]))
    return found


def _could_be_chance(distinct: Array) -> bool:
    """Whether values fit float32 for being so few, or for being steps such as days in seconds."""
    if len(distinct) < _ENOUGH:
        return True
    whole = (distinct == np.rint(distinct)).all()
    return bool(whole and math.gcd(*map(int, np.diff(distinct))).bit_count() > 1)


def _written_from_single(values: Array, error: Array) -> Array:
    """Whether each row has some long fractions, and equals its float32 to the last digit."""
    short, fractions = _has_digits(values, 7), values != np.rint(values)
    if not (long := (~short & fractions).any(axis=1)).any():
        return long
    digits = np.where(_has_digits(values, 8), 8, 9)
    same = short | (_has_digits(values, 9) & (error <= _last_digit(values, digits) / 2))
    return long & same.all(axis=1)


def _has_digits(values: Array, digits: int) -> Array:
    """Whether each value has at most this many significant digits."""
    steps = values / _last_digit(values, digits)
    return np.abs(steps - np.rint(steps)) <= _PRINTED * np.abs(steps)


def _last_digit(values: Array, digits: int | Array) -> Array:
    return 10.0 ** (np.floor(np.log10(np.where(values == 0, 1, np.abs(values)))) + 1 - digits)


def long_integers(values: Array) -> bool:
    """Whether these are integers so long that only their being whole shows them to be exact."""
    low, high = _LONG_INTEGERS
    return bool(low <= np.abs(values).max() < high and (values == np.rint(values)).all())
