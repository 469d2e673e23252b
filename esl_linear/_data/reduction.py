"""Reduce rows to their moments: by the fast path if that keeps ten digits, or else with care."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from esl_linear._data.source import Source
from esl_linear._data.table import BLOCK_ROWS, Dummies, Table, blocks, matrix
from esl_linear._formula.design.block import gather
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import NumberRun
from esl_linear._linalg.blocks import gram_of
from esl_linear._linalg.extended import Extended, cross_product, exact_sum, sums_by
from esl_linear._linalg.moments import (
    MAX_REFINED_COLUMNS,
    Moments,
    Precision,
    careful_moments,
    exact_moments,
    fast_moments,
    is_very_wide,
    merge,
    safe_root,
    triangular,
    wide_moments,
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
    """Return a ``Precision`` for each of the columns [1, X, y], or None if all are plain float64.

    The test of rank needs it: a column that was rounded to float32 is aliased if it is within that
    rounding of the others.
    """
    few = table.at(slice(0, table.n_used, table.n_used // _SAMPLED_ROWS + 1))
    found = dict.fromkeys(_float32_variables(design, table, few), Precision.SINGLE)
    found |= dict.fromkeys(_long_integer_variables(design, table), Precision.EXACT)
    if not found:
        return None
    precision = np.zeros(design.width, int)
    for start, piece in design.pieces:
        columns = precision[start : start + piece.width]
        if isinstance(piece, NumberRun):
            columns[:] = [found.get(name, Precision.DOUBLE) for name in piece.names]
            continue
        factors = [found.get(name, Precision.DOUBLE) for name, _ in piece.variables]
        # A product is as coarse as its coarsest factor, and is itself rounded to float64.
        columns[:] = max(*factors, Precision.DOUBLE) if len(factors) > 1 else factors[0]
    precision[-1] = found.get(design.formula.response.name, Precision.DOUBLE)
    return precision


def _float32_variables(design: Design, table: Table, few: slice | Array) -> list[str]:
    """Return the predictors that were rounded to float32, or come from a column that was.

    ``few`` picks the sample of rows on which that is judged.
    """
    variables = design.formula.variables
    if not (names := design.vectors):
        return []
    first = gather(table.values, names, table.at(slice(_FIRST_LOOK)))
    single = set()
    if unsure := [n for n in compress(names, _may_be_float32(first)) if n != design.ones_column]:
        held = np.array([table.values[name].dtype == np.float32 for name in unsure])
        single = set(
            compress(unsure, _is_rounded_to_float32(gather(table.values, unsure, few), held))
        )
    expressions = design.formula.expressions
    computed = {variable.name for variable in expressions if variable.column is None}
    computed.intersection_update(names)
    if not (single or computed):
        return []
    # Powers of x are exact functions of x as it is stored, so its rounding does them no harm.
    readers = Counter(design.formula.bare_columns)
    readers.update(column for v in expressions for column in _columns_read(design, v.name))
    for name in computed:  # center(x) inherits the rounding of x
        sources = (table.frame.column(c) for c in _columns_read(design, name) if readers[c] == 1)
        floats = (source.iloc[few].dropna() for source in sources if source.dtype.kind == "f")
        if any(
            _is_rounded_to_float32(s.to_numpy(float)[None], s.dtype == np.float32)[0]
            for s in floats
        ):
            single.add(name)
    return [name for name in single if readers[variables[name].column or ""] < 2]


def _may_be_float32(values: Array) -> Array:
    """Return, for each row of a few values, whether they could have come from float32.

    It is a quick first test, which whole numbers always pass.
    """
    with np.errstate(all="ignore"):
        fits = np.abs(values - values.astype(np.float32)) <= _PRINTED * np.abs(values)
        return np.asarray((fits | _has_digits(values, 9)).all(axis=1))


def _columns_read(design: Design, name: str) -> list[str]:
    """Return the names of the data's columns that one variable is computed from."""
    column = design.formula.variables[name].column
    return [column] if column else list(design.encodings[name].reads)


def _long_integer_variables(design: Design, table: Table) -> list[str]:
    """Return the variables that hold long, exact integers, such as times in microseconds."""
    names = [design.formula.response.name, *design.vectors]
    rows = table.at(np.array([0, table.n_used - 1]))
    ends = np.vstack([gather(table.values, part, rows) for part in (names[:1], names[1:]) if part])
    long = compress(names, np.abs(ends).max(axis=1) >= _LONG_INTEGERS[0])
    return [
        name for name in long if _are_long_integers(table.used(table.values[name]).astype(float))
    ]


def _is_rounded_to_float32(values: Array, held_as_single: Array | bool = False) -> Array:
    """Return, for each row of values, whether they lost digits by being stored as float32.

    Values such as years fit in float32 exactly, and do not count. The others may be held as
    float32, as float64, or as the eight or nine digits that float32 is printed with.
    """
    with np.errstate(all="ignore"):
        single = values.astype(np.float32)
        error = np.abs(values - single)
        found = np.asarray((error <= _PRINTED * np.abs(values)).all(axis=1))
        if (unsure := ~found & _has_digits(values[:, :_FIRST_LOOK], 9).all(axis=1)).any():
            found[unsure] = _is_printed_float32(values[unsure], error[unsure])
    inexact = (single != np.rint(single)) | (np.abs(single) > _SINGLE_INTEGERS)
    found &= (inexact & (single.view(np.uint32) & _LAST_BITS > 0)).any(axis=1)
    for j in np.flatnonzero(found & ~np.asarray(held_as_single)):
        found[j] = not _could_be_chance(np.unique(values[j]))
    return found


def _could_be_chance(distinct: Array) -> bool:
    """Return whether distinct values may fit in float32 without having been rounded to it.

    That can happen if they are very few, or are in steps such as whole days counted in seconds.
    """
    if len(distinct) < _ENOUGH:
        return True
    whole = (distinct == np.rint(distinct)).all()
    return bool(whole and math.gcd(*map(int, np.diff(distinct))).bit_count() > 1)


def _is_printed_float32(values: Array, error: Array) -> Array:
    """Return, for each row of values, whether they look like float32 values that were printed.

    Some must be long fractions, and each must be within half a last digit of the nearest float32.
    ``error`` is that distance.
    """
    short = _has_digits(values, 7)
    fractions = values != np.rint(values)
    if not (long := (~short & fractions).any(axis=1)).any():
        return long
    digits = np.where(_has_digits(values, 8), 8, 9)
    same = short | (_has_digits(values, 9) & (error <= _last_digit_size(values, digits) / 2))
    return long & same.all(axis=1)


def _has_digits(values: Array, digits: int) -> Array:
    """Return whether each value has at most this many significant decimal digits."""
    steps = values / _last_digit_size(values, digits)
    return np.abs(steps - np.rint(steps)) <= _PRINTED * np.abs(steps)


def _last_digit_size(values: Array, digits: int | Array) -> Array:
    """Return what one unit in the last of this many significant digits is worth, for each value."""
    return 10.0 ** (np.floor(np.log10(np.where(values == 0, 1, np.abs(values)))) + 1 - digits)


def _are_long_integers(values: Array) -> bool:
    """Return whether the values are whole, and so large that float64 rounding would matter."""
    low, high = _LONG_INTEGERS
    return bool(low <= np.abs(values).max() < high and (values == np.rint(values)).all())


# The moments of a design with a wide set of dummies, which are eliminated and never filled.
#
# Less their level's means, the other columns are orthogonal to the dummies (the between-within
# decomposition). So a row for each level, stacked on the triangle of what is left within levels,
# has the cross-products of all the rows.

_BLOCK_CELLS = 2**15  # the extended arithmetic makes many temporaries, which must stay in cache


def _fast_moments_by_level(
    design: Design, table: Table, origin: Array, dummies: Dummies
) -> Moments | None:
    """Return the moments from plain sums by level, or None unless about ten digits survive."""
    size = len(dummies.others)
    levels = dummies.subterm.width + 1
    gram = np.zeros((size, size))
    sums = np.zeros((size, levels))
    for span, block in blocks(
        design, table, origin[dummies.others], weighted=True, skip=dummies.subterm
    ):
        gram += gram_of(block)
        if (root_weights := table.root_weights(span)) is not None:
            block *= root_weights[:, None]
        codes = dummies.codes(table, span)
        for total, column in zip(sums, block.T):
            total += np.bincount(codes, column, levels)
    means = _level_means(sums)
    squares = np.diag(gram).copy()
    squares[0] = 0  # nothing is left of the constant
    within = safe_root(gram - means @ sums.T, squares)
    return None if within is None else _assemble_moments(within, sums, origin, dummies, table.nobs)


def _careful_moments_by_level(
    design: Design, table: Table, origin: Array, dummies: Dummies, refined: bool
) -> Moments:
    """Return the moments from sums by level to 32 digits, and Householder QR within levels.

    If ``refined``, they also hold the cross-products to 32 digits, for iterative refinement.
    """
    refined = refined and design.width <= MAX_REFINED_COLUMNS
    size = len(dummies.others)
    levels = dummies.subterm.width + 1
    shift = origin[dummies.others]
    gram = Extended.of(np.zeros((size, size)))
    sums = Extended.of(np.zeros((size, levels)))
    for block, codes, root in _blocks_with_levels(design, table, dummies):
        exact = _times_root_weights(exact_sum(block, -shift), root)
        sums += sums_by(codes, _times_root_weights(exact, root), levels)
        if refined:
            gram += cross_product(exact)
    means = _level_means(sums.high)
    within = np.empty((0, size))
    for block, codes, root in _blocks_with_levels(design, table, dummies):
        block -= shift
        block -= means.take(codes, axis=1).T
        within = triangular(np.vstack([within, block if root is None else block * root]))
    whole = Extended(
        *(_cross_products(*halves, dummies) for halves in zip(gram.halves, sums.halves))
    )
    return _assemble_moments(
        within, sums.high, origin, dummies, table.nobs, whole if refined else None
    )


def _blocks_with_levels(
    design: Design, table: Table, dummies: Dummies
) -> Iterator[tuple[Array, Array, Array | None]]:
    """Yield blocks of the columns other than the dummies, with their rows' levels and √weights."""
    width = len(dummies.others)
    size = max(_BLOCK_CELLS // width, 8 * width)
    for span, block in blocks(design, table, np.zeros(width), skip=dummies.subterm, size=size):
        root = table.root_weights(span)
        yield block, dummies.codes(table, span), None if root is None else root[:, None]


def _times_root_weights(rows: Extended, root: Array | None) -> Extended:
    """Return the rows times the square roots of their weights, or as they are if unweighted."""
    return rows if root is None else rows * Extended.of(root)


def _level_means(sums: Array) -> Array:
    """Return each column's mean in each level, from sums whose first row is the levels' weight."""
    return sums / np.where(sums[0] > 0, sums[0], 1)  # a chunk may lack some levels


def _cross_products(dense: Array, sums: Array, dummies: Dummies) -> Array:
    """Return ZᵀWZ of all columns, from that of the ``dense`` ones and their ``sums`` by level."""
    others = dummies.others
    columns = dummies.columns
    sums = sums[:, dummies.levels]
    gram = np.zeros((len(others) + len(columns),) * 2)
    gram[np.ix_(others, others)] = dense
    gram[np.ix_(others, columns)] = sums
    gram[np.ix_(columns, others)] = sums.T
    gram[columns, columns] = sums[0]
    return gram


def _assemble_moments(
    within: Array,
    sums: Array,
    origin: Array,
    dummies: Dummies,
    nobs: int,
    gram: Extended | None = None,
) -> Moments:
    """Return the moments of all columns, from their parts between and within levels.

    ``sums`` has the sums by level, and ``within`` is the QR triangle of the columns less their
    level means.
    """
    levels = sums.shape[1]
    root = np.sqrt(sums[0])  # of each level's total weight
    rows = np.zeros((levels + len(within), len(origin)))
    rows[:levels, dummies.others] = (_level_means(sums) * root).T
    rows[dummies.levels, dummies.columns] = root[dummies.levels]
    rows[levels:, dummies.others] = within
    origin = origin.copy()
    origin[dummies.columns] = 0
    return Moments(triangular(rows[rows.any(axis=1)]), origin, nobs, gram)


# The moments of any design.

# Up to this many cells the careful path takes a few hundredths of a second, so it is always used.
SMALL_CELLS = 250_000
_CAREFUL_CELLS = 2**17
_TALL = 1000  # rows for each column, from which QR costs more than a Cholesky factor to 32 digits
_ORIGIN_ROWS = 64
_ORIGIN_ROWS_IF_WIDE = 7  # as sorting more would cost as much as the rest of the reduction
_MAX_OFFSET = 1e4  # in standard deviations
_MAX_ENTRY = 1e140  # of R, as is its inverse: sums of their squares must stay inside float64


def moments_of(design: Design, table: Table, refined: bool = True) -> Moments:
    """Return the moments of the rows used.

    If ``refined``, a small or ill-conditioned problem keeps more than ten digits.
    """
    moments = _reduce_rows(design, table, refined)
    return _require_usual_sizes(design, replace(moments, precision=precision_of(design, table)))


def moments_of_part(precision: Array | None, design: Design, table: Table) -> Moments:
    """Return a fold's moments to ten digits. Its columns have the ``precision`` of all the rows."""
    moments = _reduce_rows(design, table, False)
    return _require_usual_sizes(design, replace(moments, precision=precision))


def _reduce_rows(design: Design, table: Table, refined: bool) -> Moments:
    """Return the moments of the rows used, by the quickest method that is accurate enough."""
    nrows = table.n_used
    nobs = table.nobs
    width = design.width
    with np.errstate(over="ignore", invalid="ignore"):
        origin = origin_of(design, table)
        dummies = Dummies.of(design, table)
        if (nrows * width > SMALL_CELLS or not refined) and nrows > width:
            moments = _fast_moments(design, table, origin, dummies)
            if moments is not None and not (refined and _loses_digits_to_offsets(design, moments)):
                return moments
        if is_very_wide(nrows, width):
            _, block = next(blocks(design, table, origin, weighted=True, size=nrows))
            return wide_moments(block, origin, nobs)
        if dummies and nrows > width:
            return _careful_moments_by_level(design, table, origin, dummies, refined)
        size = max(min(_CAREFUL_CELLS // width, BLOCK_ROWS), 8 * width if width < 1000 else width)
        # Effects must come off numbers that have lost their offset. Otherwise the shift is exact.
        first = origin if design.level_effects else np.zeros(width)
        rows = partial(_blocks_with_root_weights, design, table, first, size)
        tall = refined and width <= MAX_REFINED_COLUMNS and nrows > _TALL * width
        moments = exact_moments(rows(), origin - first, nobs) if tall else None
        moments = moments or careful_moments(rows(), origin - first, nobs, refined)
        return replace(moments, origin=origin)


def _blocks_with_root_weights(
    design: Design, table: Table, origin: Array, size: int
) -> Iterator[tuple[Array, Array | None]]:
    """Yield blocks of ``size`` rows of [1, X, y] − origin, each with its √weights or None."""
    rows = blocks(design, table, origin, size=size)
    return ((block, table.root_weights(span)) for span, block in rows)


def moments_if_any(design: Design, table: Table, refined: bool = True) -> Moments | None:
    """Return the moments of a chunk, or None if it has no rows."""
    return moments_of(design, table, refined) if table.n_used else None


def source_moments(design: Design, source: Source, what: str) -> Moments:
    """Return the moments of all the rows, from one pass. ``what`` names the job in messages."""
    moments = source.reduce(what, partial(moments_if_any, design), merged)
    assert moments is not None
    return moments


def merged(parts: Sequence[Moments | None]) -> Moments | None:
    """Return the moments of several chunks together, or None if none has a row."""
    present = [moments for moments in parts if moments is not None]
    return merge(present) if present else None


def _loses_digits_to_offsets(design: Design, moments: Moments) -> bool:
    """Return whether columns far from 0 would cost the fast path its accuracy.

    They do only in a model with no constant, where the offsets come back in the solution.
    """
    if design.constant or len(moments.ones):
        return False
    spreads = moments.spreads
    return bool(((spreads > 0) & (moments.sizes > _MAX_OFFSET * spreads)).any())


def origin_of(design: Design, table: Table) -> Array:
    """Return each column's median over a few rows: near the mean, and unmoved by an outlier."""
    count = _ORIGIN_ROWS_IF_WIDE if is_very_wide(table.n_used, design.width) else _ORIGIN_ROWS
    few = table.subset(np.arange(0, table.n_used, table.n_used // count + 1))
    origin = np.sort(matrix(design, few, np.zeros(design.width)), axis=0)[few.n_used // 2].copy()
    origin[0] = 0
    return origin


def _fast_moments(
    design: Design, table: Table, origin: Array, dummies: Dummies | None
) -> Moments | None:
    """Return the moments from the Cholesky factor of ZᵀWZ, or None unless ten digits survive."""
    if dummies:
        return _fast_moments_by_level(design, table, origin, dummies)
    gram = np.zeros((design.width, design.width))
    for _, block in blocks(design, table, origin, weighted=True):
        gram += gram_of(block)
    return fast_moments(gram, origin, table.nobs, design.constant)


def _require_usual_sizes(design: Design, moments: Moments) -> Moments:
    """Return the moments unchanged, or raise if a column is too large or too small to square."""
    if design.level_effects:  # its columns were checked whole, and nothing may be left of one
        return moments
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = moments.lengths.copy()
    vanished = moments.spreads == 0  # perhaps only because the squares underflowed
    sizes[vanished] = np.abs(moments.r[:, vanished]).max(axis=0)
    refuse_extreme_sizes(design, sizes)
    return moments


def refuse_extreme_sizes(design: Design, sizes: Array) -> None:
    """Refuse columns whose squares would leave the range of float64."""
    extreme = ~(sizes < _MAX_ENTRY) | ((sizes > 0) & (sizes < 1 / _MAX_ENTRY))
    if extreme.any():
        name = [*design.labels, design.formula.response.name][int(extreme.argmax())]
        raise EslLinearError(f"{name} is too large or too small to square. Change its units.")
