"""Project fixed effects out of a design, and find the columns and terms that they explain."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd

from esl_linear._absorption.crossings import Crossings
from esl_linear._absorption.projection import Projection
from esl_linear._absorption.within import LevelEffects
from esl_linear._data.predictors import plain_column
from esl_linear._data.reduction import (
    origin_of,
    refuse_extreme_sizes,
    source_moments,
)
from esl_linear._data.source import Source, total
from esl_linear._data.table import Table, blocks
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Subterm, plan, suffixes
from esl_linear._formula.design.recoding import change_of_basis
from esl_linear._formula.expressions.values import Numbers, classify
from esl_linear._formula.formula import Term
from esl_linear._linalg.blocks import gram_of
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import Absorbed, Moments, column_norms
from esl_linear._linalg.triangle import noise_of
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Project absorbed factors out of a design: a pass for sums by level, and one for the moments.

# A column that keeps less of its spread than this shows the effects' error in its leading digits.
_CANCELLED = 1e-3


def absorbed_moments(pooled: Design, source: Source, what: str) -> tuple[Design, Moments]:
    """Return the design with its fixed effects estimated, and the moments of their residuals.

    By the Frisch-Waugh-Lovell theorem, least squares on those residuals gives the slopes of the
    model with a dummy for each level.
    """
    sums = _level_sums(pooled, source, what)
    assert sums.crossings is not None
    projection = Projection(sums.crossings)
    products = sums.centred_products
    spreads = np.sqrt(np.diag(products).clip(0))
    effects = sums.effects(projection, spreads)
    within = LevelEffects(
        pooled.absorbed, effects, projection.rank, projection.rank_is_exact, projection
    )
    design = replace(pooled, within=within)
    moments = source_moments(design, source, what)
    if (moments.spreads < _CANCELLED * spreads).any():
        # One step of iterative refinement: fit the effects again to what the first ones left.
        missed = _level_sums(design, source, what).effects(projection, spreads)
        effects = [first + rest for first, rest in zip(within.effects, missed)]
        design = replace(pooled, within=replace(within, effects=effects))
        moments = source_moments(design, source, what)
    between = _matrix_root(products - moments.r[1:].T @ moments.r[1:], spreads)
    return design, replace(moments, absorbed=Absorbed(projection.rank - 1, between))


def with_present_levels(design: Design, table: Table) -> tuple[Design, Table]:
    """Return the design and the table without the absorbed levels that none of its rows has."""
    factors = []
    values = dict(table.values)
    for factor in design.absorbed:
        present = np.bincount(table.used(values[factor.key]), minlength=len(factor.levels)) > 0
        factors.append(replace(factor, levels=factor.levels[present]))
        values[factor.key] = (np.cumsum(present) - 1)[values[factor.key]]
    if not factors:
        return design, table
    return replace(design.pooled, absorbed=tuple(factors)), replace(table, values=values)


def _matrix_root(products: Array, spreads: Array) -> Array:
    """Return a matrix B with BᵀB = ``products``. Columns are first scaled by their ``spreads``."""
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
        """Return the sums of one chunk, or None if it has no rows."""
        if not table.n_used:
            return None
        codes = design.codes(table.values, table.at())
        sizes = [len(factor.levels) for factor in design.absorbed]
        origin = origin_of(design, table)
        products = np.zeros((design.width, design.width))
        sums = [np.zeros((design.width, size)) for size in sizes]
        for span, block in blocks(design, table, origin, weighted=True):
            products += gram_of(block)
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
        """Return the sums of two chunks, about the first one's origin."""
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
        """The cross-products of the columns about their means."""
        first = self.products[0]
        centred = self.products - np.outer(first, first / first[0])
        centred[0] = centred[:, 0] = 0
        return centred

    def effects(self, projection: Projection, spreads: Array) -> list[Array]:
        """Return each factor's least-squares effects on every column, centred on their means."""
        means = self.products[0, 1:, None] / self.products[0, 0]
        centred = [sums[1:] - means * sums[0] for sums in self.sums]
        effects = []
        for solved, sums in zip(projection.solve(centred, spreads[1:]), self.sums):
            weights = sums[0]  # of the levels
            mean = solved @ weights / weights.sum()
            effects.append(np.vstack([np.zeros_like(weights), solved - mean[:, None]]))
        return effects


def _level_sums(design: Design, source: Source, what: str) -> _LevelSums:
    """Return the cross-products and the sums by absorbed level of all the rows, from one pass."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = source.reduce(what, partial(_LevelSums.of, design), _add_level_sums)
    assert sums is not None
    refuse_extreme_sizes(design, np.sqrt(np.diag(sums.products)))
    return sums


def _add_level_sums(parts: Sequence[_LevelSums | None]) -> _LevelSums | None:
    """Return the total of the sums of several chunks, or None if none has a row."""
    present = [part for part in parts if part is not None]
    return total(present) if present else None


# Which of the data's own columns the fixed effects explain, as firms do their region.

_LEFT = 1e-6  # of a column's spread: what the rounding of float32 may leave


def explained_columns(design: Design, source: Source) -> set[str]:
    """Return the predictors that the fixed effects explain completely.

    Only those without a term of their own are tried. One that has a term is aliased there.
    """
    alone = (design.formula.variables[term[0]] for term in design.formula.terms if len(term) == 1)
    known = {*design.formula.absorbed_columns, *(plain_column(design, v) for v in alone)}
    if not (columns := [name for name in design.recipe.predictors if name not in known]):
        return set()
    trial = replace(design.pooled, subterms=()).with_columns(map(_trial_name, columns))
    rows = source.mapped(partial(_with_trial_columns, columns))
    moments = absorbed_moments(trial, rows, "Describing the predictors")[1]
    explained = moments.spreads <= _LEFT * moments.between
    return set(compress(columns, (explained & (moments.between > 0))[1:-1]))


def _trial_name(column: str) -> str:
    """Return a name for a column's numbers in a table, which no variable of a formula can have."""
    return f"~ {column}"  # it can be no variable's name


def _with_trial_columns(columns: Sequence[str], table: Table) -> Table:
    """Return the table with these columns of the data added to its values, as numbers."""
    if not table.n_used:
        return table
    added = {_trial_name(name): _as_numbers(table.frame.column(name)) for name in columns}
    return table.with_values(added)


def _as_numbers(column: pd.Series) -> Array:
    """Return a column's numbers, or for labels an arbitrary number that every chunk agrees on."""
    try:
        values = classify(column)
    except (ValueError, TypeError, OverflowError):  # lists or the like, which a function reads
        values = classify(column.map(str))
    if isinstance(values, Numbers):
        return np.nan_to_num(values.data.astype(float), posinf=0, neginf=0)
    texts = np.array([*map(str, values.labels), ""], object)
    return (pd.util.hash_array(texts) / 2.0**64)[values.codes]


# Recode interactions whose margins the absorbed factors explain, as if those were terms.


def with_margins_absorbed(design: Design, moments: Moments) -> tuple[Design, Moments]:
    """Return the design and moments, recoded if the fixed effects explain part of an interaction.

    In ``C(period):treated | state``, the states explain ``treated``. So one period becomes the
    reference, as it would if ``treated`` were a term.
    """
    if not (within := design.level_effects) or not (absent := _absent_margins(design)):
        return design, moments
    if not least_squares(moments, design.columns, design.constant).estimate.null.size:
        return design, moments
    margins = tuple(margin for margin in absent if _is_explained(design, moments, margin))
    if not margins:
        return design, moments
    recoded = replace(
        design, margins=margins, subterms=plan(design.formula, design.encodings, margins)
    )
    basis = change_of_basis(design, recoded)
    within = replace(within, effects=within.of(basis.T))
    return replace(recoded, within=within), moments.combine(basis)


def _absent_margins(design: Design) -> list[Term]:
    """Return the lower-order terms that the formula lacks: each interaction less some factors."""
    found: dict[frozenset[str], Term] = {}
    for term in design.formula.terms:
        factors = [name for name in term if design.encodings[name].kind == "factor"]
        for size in range(1, min(len(factors), len(term) - 1) + 1):
            for without in itertools.combinations(factors, size):
                margin = tuple(name for name in term if name not in without)
                found.setdefault(frozenset(margin), margin)
    terms = set(map(frozenset, design.formula.terms))
    return [margin for names, margin in found.items() if names not in terms]


def _is_explained(design: Design, moments: Moments, margin: Term) -> bool:
    """Return whether the fixed effects explain every column of a lower-order term, to rounding."""
    width = math.prod(len(suffixes(design.encodings[name], True)) for name in margin)
    cells = Subterm(margin, tuple((name, True) for name in margin), width)
    try:
        basis = change_of_basis(design, replace(design, subterms=(cells,)))[:, 1:-1]
    except EslLinearError:  # a partial set of contrasts does not span the margin
        return False
    return bool((column_norms(moments.r[1:] @ basis) <= noise_of(moments) @ np.abs(basis)).all())
