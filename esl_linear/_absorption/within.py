"""The within transformation: what absorbed factors explain of each column, to be taken out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from esl_linear._absorption.projection import Projection
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_CONNECTED = 1e-7  # what the solver leaves of a null vector's sum, beside its terms of size 1

_UNSEEN = (
    "its level of {} is in no fitted row, so its effect is unknown. For the average effect, use "
    "predict with unseen='average'."
)
_UNCONNECTED = (
    "its levels of the absorbed factors come from parts of the data that no fitted rows connect, "
    "so the sum of their effects is unknown."
)

Values = Mapping[str, Array]
Positions = slice | Array


class Connections(NamedTuple):
    """How the levels of the factors meet in the fitted rows."""

    null: Sequence[Array]  # for each factor, random effects that add up to 0 in every fitted row
    parts: Sequence[tuple[Array, Array]]  # of the first factor and each later one, by level


@dataclass(frozen=True)
class AbsorbedFactor:
    """A column after the bar, or a combination of columns."""

    columns: tuple[str, ...]
    levels: pd.Index  # of the rows used, in order; a MultiIndex for a combination

    @property
    def name(self) -> str:
        """Such as ``firm:year``."""
        return ":".join(self.columns)

    @property
    def key(self) -> str:
        """The name of its codes in a table. It can be no variable's."""
        return f"| {self.name}"

    def codes(self, values: Mapping[str, Array], rows: slice | Array) -> Array:
        """The level of each of some rows."""
        return values[self.key][rows]


@dataclass(frozen=True, eq=False)
class Within:
    """What absorbed factors do to some rows. This base absorbs nothing, and is false.

    Methods take a table's ``values`` and the positions of some of its ``rows``.
    """

    def __bool__(self) -> bool:
        return False

    def remove(self, values: Values, rows: Positions, block: Array) -> None:
        """Subtract the levels' effects from a block of [1, X, y]."""

    def explained(self, values: Values, rows: Positions, coefs: Array) -> Array | float:
        """What the levels explain of [1, X, y] @ coefs, about its mean."""
        return 0.0

    def leverage(self, values: Values, rows: Positions) -> Array | float:
        """What the dummies add to the leverage of rows of weight 1, beyond the constant."""
        return 0.0

    def hat(self, values: Values, rows: Positions) -> Array | float:
        """What they add to the hat matrix."""
        return 0.0

    def hat_column(self, values: Values, rows: Positions, row: int) -> Array | float:
        """One column of ``hat``."""
        return 0.0

    def unknown(self, values: Values, rows: Positions) -> Iterator[tuple[str, Array]]:
        """Each reason for which a row's effects may be unknown, and the rows that it holds for."""
        return iter(())

    def with_average(self) -> Within:
        """The same, where an unseen level has the mean of its factor's effects."""
        return self

    @property
    def has_leverage(self) -> bool:
        """Whether the hat matrix of the dummies is within reach."""
        return True

    def require_leverage(self) -> None:
        """Raise unless it is."""

    def require_effects(self, what: str) -> None:
        """Raise if the fit is from a file that has no effects of the levels."""


@dataclass(frozen=True, eq=False)
class LevelEffects(Within):
    """The effects of each level on the columns [1, X, y]. Those of a factor have mean 0.

    So the columns keep their means, and the model its constant, which is only not reported.
    """

    factors: tuple[AbsorbedFactor, ...]
    effects: Sequence[Array]  # for each factor, columns by levels; none if a file left them out
    rank: int  # of the dummies, with the constant
    rank_is_exact: bool  # or else it is an upper bound
    projection: Projection | None = None  # a saved fit has its connections instead
    saved: Connections | None = None
    saved_shares: Array | None = None  # see ``shares``
    averaged: bool = False  # each factor has a last effect of 0, for the code −1

    def __bool__(self) -> bool:
        return True

    def remove(self, values: Values, rows: Positions, block: Array) -> None:
        for effects, levels in zip(self.effects, self._codes(values, rows)):
            levels = levels.astype(np.intp)
            for column, own in zip(block.T[1:], effects[1:]):
                column -= own.take(levels)

    def explained(self, values: Values, rows: Positions, coefs: Array) -> Array:
        return summed(self.of(coefs), self._codes(values, rows))

    def leverage(self, values: Values, rows: Positions) -> Array:
        codes = [levels.clip(0) for levels in self._codes(values, rows)]
        return self._solver.leverage(codes) - 1 / self._solver.crossings.totals[0].sum()

    def hat(self, values: Values, rows: Positions) -> Array:
        hat = self._solver.hat(self._codes(values, rows))
        return hat - 1 / self._solver.crossings.totals[0].sum()

    def hat_column(self, values: Values, rows: Positions, row: int) -> Array:
        codes, totals = self._codes(values, rows), self._solver.crossings.totals
        sums = [(np.arange(len(t)) == c[row]) - t / t.sum() for t, c in zip(totals, codes)]
        effects = self._solver.solve([own[None] for own in sums], np.ones(1))
        return summed([own[0] for own in effects], codes)

    def unknown(self, values: Values, rows: Positions) -> Iterator[tuple[str, Array]]:
        codes = self._codes(values, rows)
        for factor, levels in zip(self.factors, () if self.averaged else codes):
            yield _UNSEEN.format(factor.name), levels < 0
        gaps = sum(null[:, levels] for null, levels in zip(self.connections.null, codes))
        yield _UNCONNECTED, (np.abs(gaps).max(axis=0) > _CONNECTED) & (np.min(codes, axis=0) >= 0)

    def with_average(self) -> LevelEffects:
        effects = [np.pad(own, ((0, 0), (0, 1))) for own in self.effects]
        return replace(
            self, effects=effects, averaged=True, saved=self.connections if effects else None
        )

    @property
    def has_leverage(self) -> bool:
        return self.projection is not None and self.projection.has_leverage

    def require_effects(self, what: str) -> None:
        if not self.effects:
            raise EslLinearError(
                f"{what} needs the effect of each absorbed level, and this fit was saved without "
                "them, as they may identify people. Use save(path, fixed_effects=True)."
            )

    def require_leverage(self) -> None:
        if self.projection is None:
            raise EslLinearError(
                "Intervals for predictions need the variance of the absorbed effects, which a "
                "saved fit does not hold. Use predict(data), after saving with "
                "fixed_effects=True, or fit the model again."
            )
        if not self.has_leverage:
            raise EslLinearError(
                "This needs the rows' leverage, which is found only for one large absorbed factor "
                "beside small ones. For robust errors use cov_type='HC1' or clusters, and for "
                "predictions use predict. Otherwise absorb fewer factors, or fewer levels."
            )

    def of(self, coefs: Array) -> list[Array]:
        """Each factor's effects on a combination of the columns."""
        return [coefs @ effects for effects in self.effects]

    def shares(self, null: Array) -> Array:
        """For each factor, the sd of its effects on each combination of [1, X] that is zero."""
        if self.saved_shares is not None:
            return self.saved_shares
        return np.array([(null.T @ effects[:-1]).std(axis=1) for effects in self.effects])

    @cached_property
    def connections(self) -> Connections:
        """Found when first needed, as a fit and its summary do without."""
        if self.saved:
            return self.saved
        assert self.projection
        later = range(1, len(self.effects))
        parts = [self.projection.crossings.parts(0, f) for f in later]
        return Connections(self.projection.null(), parts)

    def normalised(self, effects: Sequence[Array], level: float) -> list[Array]:
        """The same sums plus ``level``, with later factors 0 at the first level of each part."""
        first, later = effects[0] + level, []
        for own, (of_first, of_own) in zip(effects[1:], self.connections.parts):
            shifts = own[np.unique(of_own, return_index=True)[1]]
            first += shifts[of_first]
            later.append(own - shifts[of_own])
        return [first, *later]

    @property
    def _solver(self) -> Projection:
        self.require_leverage()
        assert self.projection
        return self.projection

    def _codes(self, values: Values, rows: Positions) -> list[Array]:
        return [factor.codes(values, rows) for factor in self.factors]


def summed(effects: Sequence[Array], codes: Sequence[Array]) -> Array:
    """For each row, the sum of its levels' effects."""
    return np.asarray(sum(own.take(levels) for own, levels in zip(effects, codes)))


NOTHING_ABSORBED = Within()
