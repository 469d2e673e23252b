"""Reduce a table to its moments: by the fast path if that keeps ten digits, and otherwise with
care.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from esl_linear._data.source import Source
from esl_linear._data.table import BLOCK_ROWS, Dummies, Table, blocks, matrix
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.stacked import gathered
from esl_linear._linalg.extended import Extended, cross_product, exact_sum, sums_by
from esl_linear._linalg.moments import (
    MAX_REFINED_COLUMNS,
    Moments,
    Precision,
    careful_moments,
    exact_moments,
    fast_moments,
    merge,
    safe_root,
    triangular,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# The precision of each column of a design, judged from its variables' values.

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


# The moments of a design with a wide set of dummies, which are eliminated and never filled.
#
# Less their level's means, the other columns are orthogonal to the dummies. So a row for each level
# and the triangle of what is left within levels have the cross-products of all the rows.

_BLOCK_CELLS = 2**15  # the extended arithmetic makes many temporaries, which must stay in cache


def fast_by_level(design: Design, table: Table, origin: Array, dummies: Dummies) -> Moments | None:
    """From plain sums, or None unless about ten digits survive. Rare levels cost none."""
    size, levels = len(dummies.others), dummies.subterm.width + 1
    gram, sums = np.zeros((size, size)), np.zeros((size, levels))
    for span, block in blocks(
        design, table, origin[dummies.others], weighted=True, skip=dummies.subterm
    ):
        gram += block.T @ block
        if (root_weights := table.root_weights(span)) is not None:
            block *= root_weights[:, None]
        codes = dummies.codes(table, span)
        for total, column in zip(sums, block.T):
            total += np.bincount(codes, column, levels)
    means, squares = _means(sums), np.diag(gram).copy()
    squares[0] = 0  # nothing is left of the constant
    within = safe_root(gram - means @ sums.T, squares)
    return None if within is None else _assembled(within, sums, origin, dummies, table.nobs)


def careful_by_level(
    design: Design, table: Table, origin: Array, dummies: Dummies, refined: bool
) -> Moments:
    """From sums to 32 digits, and Householder QR within levels."""
    refined, levels = refined and design.width <= MAX_REFINED_COLUMNS, dummies.subterm.width + 1
    size, own = len(dummies.others), origin[dummies.others]
    gram, sums = Extended.of(np.zeros((size, size))), Extended.of(np.zeros((size, levels)))
    for block, codes, root in _rows(design, table, dummies):
        exact = _weighted(exact_sum(block, -own), root)
        sums += sums_by(codes, _weighted(exact, root), levels)
        if refined:
            gram += cross_product(exact)
    means, within = _means(sums.high), np.empty((0, size))
    for block, codes, root in _rows(design, table, dummies):
        block -= own
        block -= means.take(codes, axis=1).T
        within = triangular(np.vstack([within, block if root is None else block * root]))
    whole = Extended(*(_gram(*halves, dummies) for halves in zip(gram.halves, sums.halves)))
    return _assembled(within, sums.high, origin, dummies, table.nobs, whole if refined else None)


def _rows(
    design: Design, table: Table, dummies: Dummies
) -> Iterator[tuple[Array, Array, Array | None]]:
    """Blocks of the other columns, with their rows' levels and a column of root weights."""
    width = len(dummies.others)
    size = max(_BLOCK_CELLS // width, 8 * width)
    for span, block in blocks(design, table, np.zeros(width), skip=dummies.subterm, size=size):
        root = table.root_weights(span)
        yield block, dummies.codes(table, span), None if root is None else root[:, None]


def _weighted(rows: Extended, root: Array | None) -> Extended:
    return rows if root is None else rows * Extended.of(root)


def _means(sums: Array) -> Array:
    return sums / np.where(sums[0] > 0, sums[0], 1)  # a chunk may lack some levels


def _gram(dense: Array, sums: Array, dummies: Dummies) -> Array:
    others, columns, sums = dummies.others, dummies.columns, sums[:, dummies.levels]
    gram = np.zeros((len(others) + len(columns),) * 2)
    gram[np.ix_(others, others)] = dense
    gram[np.ix_(others, columns)], gram[np.ix_(columns, others)] = sums, sums.T
    gram[columns, columns] = sums[0]
    return gram


def _assembled(
    within: Array,
    sums: Array,
    origin: Array,
    dummies: Dummies,
    nobs: int,
    gram: Extended | None = None,
) -> Moments:
    levels, root = sums.shape[1], np.sqrt(sums[0])
    rows = np.zeros((levels + len(within), len(origin)))
    rows[:levels, dummies.others] = (_means(sums) * root).T
    rows[dummies.levels, dummies.columns] = root[dummies.levels]
    rows[levels:, dummies.others] = within
    origin = origin.copy()
    origin[dummies.columns] = 0
    return Moments(triangular(rows[rows.any(axis=1)]), origin, nobs, gram)


# Reduce a table to its moments, by the fast path if it keeps ten digits, else with care.

# Up to this many cells the careful path takes a few hundredths of a second, so it is always used.
SMALL_CELLS = 250_000
_CAREFUL_CELLS = 2**17
_TALL = 1000  # rows for each column, from which QR costs more than a Cholesky factor to 32 digits
_MAX_OFFSET = 1e4  # in standard deviations
_MAX_ENTRY = 1e140  # of R, as is its inverse: sums of their squares must stay inside float64


def moments_of(design: Design, table: Table, refined: bool = True) -> Moments:
    """The moments of the rows used. Unless it is to be ``refined``, ten digits always do."""
    return replace(_reduced(design, table, refined), precision=precision_of(design, table))


def moments_of_part(precision: Array | None, design: Design, table: Table) -> Moments:
    """Those of a fold, to ten digits. Its columns have the ``precision`` of all the rows."""
    return replace(_reduced(design, table, False), precision=precision)


def _reduced(design: Design, table: Table, refined: bool) -> Moments:
    nrows, nobs, width = table.n_used, table.nobs, design.width
    with np.errstate(over="ignore", invalid="ignore"):
        origin, dummies = origin_of(design, table), Dummies.of(design, table)
        if (nrows * width > SMALL_CELLS or not refined) and nrows > width:
            moments = _fast(design, table, origin, dummies)
            if moments is not None and not (refined and _loses_digits_to_offsets(design, moments)):
                return _checked(design, moments)
        if dummies and nrows > width:
            return _checked(design, careful_by_level(design, table, origin, dummies, refined))
        size = max(min(_CAREFUL_CELLS // width, BLOCK_ROWS), 8 * width if width < 1000 else width)
        # Effects must come off numbers that have lost their offset. Otherwise the shift is exact.
        first = origin if design.level_effects else np.zeros(width)
        rows = partial(_with_root_weights, design, table, first, size)
        tall = refined and width <= MAX_REFINED_COLUMNS and nrows > _TALL * width
        moments = exact_moments(rows(), origin - first, nobs) if tall else None
        moments = moments or careful_moments(rows(), origin - first, nobs, refined)
        return _checked(design, replace(moments, origin=origin))


def _with_root_weights(
    design: Design, table: Table, origin: Array, size: int
) -> Iterator[tuple[Array, Array | None]]:
    rows = blocks(design, table, origin, size=size)
    return ((block, table.root_weights(span)) for span, block in rows)


def moments_if_any(design: Design, table: Table, refined: bool = True) -> Moments | None:
    """The moments of a chunk, which may have no rows."""
    return moments_of(design, table, refined) if table.n_used else None


def source_moments(design: Design, source: Source, what: str) -> Moments:
    """The moments of all the rows, from one pass."""
    moments = source.reduce(what, partial(moments_if_any, design), merged)
    assert moments is not None
    return moments


def merged(parts: Sequence[Moments | None]) -> Moments | None:
    """The moments of several chunks."""
    present = [moments for moments in parts if moments is not None]
    return merge(present) if present else None


def _loses_digits_to_offsets(design: Design, moments: Moments) -> bool:
    """With no intercept or the like to absorb them, the offsets come back in the solution."""
    if design.constant or len(moments.ones):
        return False
    spreads = moments.spreads
    return bool(((spreads > 0) & (moments.sizes > _MAX_OFFSET * spreads)).any())


def origin_of(design: Design, table: Table) -> Array:
    """Each column's median over a few rows: near the mean, and unmoved by an outlier."""
    few = table.subset(np.arange(0, table.n_used, table.n_used // 64 + 1))
    origin = np.sort(matrix(design, few, np.zeros(design.width)), axis=0)[few.n_used // 2].copy()
    origin[0] = 0
    return origin


def _fast(design: Design, table: Table, origin: Array, dummies: Dummies | None) -> Moments | None:
    if dummies:
        return fast_by_level(design, table, origin, dummies)
    gram = np.zeros((design.width, design.width))
    for _, block in blocks(design, table, origin, weighted=True):
        gram += block.T @ block
    return fast_moments(gram, origin, table.nobs, design.constant)


def _checked(design: Design, moments: Moments) -> Moments:
    if not design.level_effects:  # its columns were checked whole, and nothing may be left of one
        checked_sizes(design, np.abs(moments.r).max(axis=0))
    return moments


def checked_sizes(design: Design, sizes: Array) -> None:
    """Refuse columns whose squares would leave the range of float64."""
    extreme = ~(sizes < _MAX_ENTRY) | ((sizes > 0) & (sizes < 1 / _MAX_ENTRY))
    if extreme.any():
        name = [*design.labels, design.formula.response.name][int(extreme.argmax())]
        raise EslLinearError(f"{name} is too large or too small to square. Change its units.")
