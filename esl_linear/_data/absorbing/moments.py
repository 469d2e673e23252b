"""Project absorbed factors out of a design: a pass for sums by level, and one for the moments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from esl_linear._absorption.solving import Crossings, Projection
from esl_linear._absorption.within import LevelEffects
from esl_linear._data.reduction import (
    checked_sizes,
    origin_of,
    source_moments,
)
from esl_linear._data.source import Source, total
from esl_linear._data.table import Table, blocks
from esl_linear._design.design import Design
from esl_linear._linalg.moments import Absorbed, Moments
from esl_linear._types import Array

# A column that keeps less of its spread than this shows the effects' error in its leading digits.
_CANCELLED = 1e-3


def absorbed_moments(pooled: Design, source: Source, what: str) -> tuple[Design, Moments]:
    """The design with its levels' effects, and the moments of what those leave."""
    sums = _level_sums(pooled, source, what)
    assert sums.crossings is not None
    projection, products = Projection(sums.crossings), sums.centred_products
    spreads = np.sqrt(np.diag(products).clip(0))
    ranks = projection.rank, projection.rank_is_exact
    within = LevelEffects(pooled.absorbed, sums.effects(projection, spreads), *ranks, projection)
    design = replace(pooled, within=within)
    moments = source_moments(design, source, what)
    if (moments.spreads < _CANCELLED * spreads).any():
        missed = _level_sums(design, source, what).effects(projection, spreads)
        effects = [first + rest for first, rest in zip(within.effects, missed)]
        design = replace(pooled, within=replace(within, effects=effects))
        moments = source_moments(design, source, what)
    between = _root(products - moments.r[1:].T @ moments.r[1:], spreads)
    return design, replace(moments, absorbed=Absorbed(projection.rank - 1, between))


def with_present_levels(design: Design, table: Table) -> tuple[Design, Table]:
    """The design and the table without the absorbed levels that none of its rows has."""
    factors, values = [], dict(table.values)
    for factor in design.absorbed:
        present = np.bincount(table.used(values[factor.key]), minlength=len(factor.levels)) > 0
        factors.append(replace(factor, levels=factor.levels[present]))
        values[factor.key] = (np.cumsum(present) - 1)[values[factor.key]]
    if not factors:
        return design, table
    return replace(design.pooled, absorbed=tuple(factors)), replace(table, values=values)


def _root(products: Array, spreads: Array) -> Array:
    """Rows whose cross-products are these, to the rounding of columns of such spreads."""
    units = np.where(spreads > 0, spreads, 1)
    values, axes = np.linalg.eigh(products / units / units[:, None])
    return np.sqrt(values.clip(0))[:, None] * axes.T * spreads


@dataclass(frozen=True)
class _LevelSums:
    """ZᵀWZ and ZᵀWD for the columns Z = [1, X, y] − origin. Those of chunks add."""

    origin: Array
    products: Array
    sums: Sequence[Array]  # for each factor, columns by levels
    crossings: Crossings | None  # DᵀWD, unless it is known

    @classmethod
    def of(cls, design: Design, table: Table) -> _LevelSums | None:
        """The sums of one chunk, which may have no rows."""
        if not table.n_used:
            return None
        codes = design.codes(table.values, table.at())
        sizes = [len(factor.levels) for factor in design.absorbed]
        origin, products = origin_of(design, table), np.zeros((design.width, design.width))
        sums = [np.zeros((design.width, size)) for size in sizes]
        for span, block in blocks(design, table, origin, weighted=True):
            products += block.T @ block
            if (root_weights := table.root_weights(span)) is not None:
                block *= root_weights[:, None]
            for totals, levels in zip(sums, codes):
                levels = levels[span].astype(np.intp)
                for row, column in zip(totals, block.T):
                    np.add.at(row, levels, column)
        weights = None if table.all_weights is None else table.weights
        crossings = None if design.within else Crossings.of(codes, sizes, weights)
        return cls(origin, products, sums, crossings)

    def __add__(self, other: _LevelSums) -> _LevelSums:
        shift = np.eye(len(self.origin))
        shift[0] += other.origin - self.origin
        return _LevelSums(
            self.origin,
            self.products + shift.T @ other.products @ shift,
            [mine + shift.T @ theirs for mine, theirs in zip(self.sums, other.sums)],
            self.crossings and other.crossings and self.crossings + other.crossings,
        )

    @property
    def centred_products(self) -> Array:
        """The cross-products about the means."""
        first = self.products[0]
        centred = self.products - np.outer(first, first / first[0])
        centred[0] = centred[:, 0] = 0
        return centred

    def effects(self, projection: Projection, spreads: Array) -> list[Array]:
        """The least-squares effects of each factor, about their means."""
        means = self.products[0, 1:, None] / self.products[0, 0]
        solved = projection.solve([own[1:] - means * own[0] for own in self.sums], spreads[1:])
        return [
            np.vstack([np.zeros_like(own[0]), found - (found @ own[0] / own[0].sum())[:, None]])
            for found, own in zip(solved, self.sums)
        ]


def _level_sums(design: Design, source: Source, what: str) -> _LevelSums:
    with np.errstate(over="ignore", invalid="ignore"):
        sums = source.reduce(what, partial(_LevelSums.of, design), _merged)
    assert sums is not None
    checked_sizes(design, np.sqrt(np.diag(sums.products)))
    return sums


def _merged(parts: Sequence[_LevelSums | None]) -> _LevelSums | None:
    present = [part for part in parts if part is not None]
    return total(present) if present else None
