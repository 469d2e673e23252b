"""Reduce a table to its moments, by the fast path if it keeps ten digits, else with care."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from esl_linear._data.by_level import careful_by_level, fast_by_level
from esl_linear._data.precision import precision_of
from esl_linear._data.source import Source
from esl_linear._data.table import BLOCK_ROWS, Dummies, Table, blocks, matrix
from esl_linear._design.design import Design
from esl_linear._linalg.moments import (
    MAX_REFINED_COLUMNS,
    Moments,
    careful_moments,
    exact_moments,
    fast_moments,
    merge,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
