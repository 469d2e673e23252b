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

_NEW_LEVEL = (
    "its level of {} does not occur in the fitted rows, so its effect is unknown. For the average "
    "effect, use predict with unseen='average'."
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
    """A column whose fixed effects are absorbed, or a combination of such columns."""

    columns: tuple[str, ...]
    levels: pd.Index  # of the rows used, in order; a MultiIndex for a combination

    @property
    def name(self) -> str:
        """The name that users see, such as ``firm:year``."""
        return ":".join(self.columns)

    @property
    def key(self) -> str:
        """The name of its codes in a table. It can be no variable's."""
        return f"| {self.name}"

    def codes(self, values: Mapping[str, Array], rows: slice | Array) -> Array:
        """Return the level of each of some rows."""
        return values[self.key][rows]


@dataclass(frozen=True, eq=False)
class Within:
    """What absorbed factors do to some rows. This base absorbs nothing, and is false.

    Methods take a table's ``values`` and the positions of some of its ``rows``.
    """

    def __bool__(self) -> bool:
        """Return False, since nothing is absorbed."""
        return False

    def remove(self, values: Values, rows: Positions, block: Array) -> None:
        """Subtract the levels' effects from a block of [1, X, y]."""

    def explained(self, values: Values, rows: Positions, coefs: Array) -> Array | float:
        """Return what the fixed effects explain of [1, X, y] @ coefs by row, about its mean."""
        return 0.0

    def leverage(self, values: Values, rows: Positions) -> Array | float:
        """Return what the dummies add to the leverage of rows of weight 1, beyond the constant."""
        return 0.0

    def hat(self, values: Values, rows: Positions) -> Array | float:
        """Return what the dummies add to the hat matrix."""
        return 0.0

    def hat_column(self, values: Values, rows: Positions, row: int) -> Array | float:
        """Return one column of ``hat``."""
        return 0.0

    def unknown(self, values: Values, rows: Positions) -> Iterator[tuple[str, Array]]:
        """Yield each reason why a row's fixed effects may be unknown, with a mask of such rows."""
        return iter(())

    def with_average(self) -> Within:
        """Return a copy in which a new level has the mean of its factor's effects."""
        return self

    @property
    def has_leverage(self) -> bool:
        """Whether the dummies' hat matrix is small enough to compute."""
        return True

    def require_leverage(self) -> None:
        """Raise unless ``has_leverage``."""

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
        """Return True, since some factors are absorbed."""
        return True

    def remove(self, values: Values, rows: Positions, block: Array) -> None:
        """Subtract the levels' effects from a block of [1, X, y], in place."""
        for effects, levels in zip(self.effects, self._codes(values, rows)):
            levels = levels.astype(np.intp)
            for column, of_column in zip(block.T[1:], effects[1:]):
                column -= of_column.take(levels)

    def explained(self, values: Values, rows: Positions, coefs: Array) -> Array:
        """Return the sum of each row's fixed effects on [1, X, y] @ coefs."""
        return summed(self.of(coefs), self._codes(values, rows))

    def leverage(self, values: Values, rows: Positions) -> Array:
        """Return each row's leverage from the dummies, less that of the constant."""
        codes = [levels.clip(0) for levels in self._codes(values, rows)]
        return self._solver.leverage(codes) - 1 / self._solver.crossings.totals[0].sum()

    def hat(self, values: Values, rows: Positions) -> Array:
        """Return the dummies' hat matrix, less that of the constant."""
        hat = self._solver.hat(self._codes(values, rows))
        return hat - 1 / self._solver.crossings.totals[0].sum()

    def hat_column(self, values: Values, rows: Positions, row: int) -> Array:
        """Return one column of ``hat``: the fitted values of an indicator of that row."""
        codes = self._codes(values, rows)
        totals = self._solver.crossings.totals
        sums = [(np.arange(len(t)) == c[row]) - t / t.sum() for t, c in zip(totals, codes)]
        effects = self._solver.solve([by_level[None] for by_level in sums], np.ones(1))
        return summed([of_factor[0] for of_factor in effects], codes)

    def unknown(self, values: Values, rows: Positions) -> Iterator[tuple[str, Array]]:
        """Yield the rows that have a new level, and then those whose levels are not connected."""
        codes = self._codes(values, rows)
        if not self.averaged:
            for factor, levels in zip(self.factors, codes):
                yield _NEW_LEVEL.format(factor.name), levels < 0
        gaps = sum(null[:, levels] for null, levels in zip(self.connections.null, codes))
        yield _UNCONNECTED, (np.abs(gaps).max(axis=0) > _CONNECTED) & (np.min(codes, axis=0) >= 0)

    def with_average(self) -> LevelEffects:
        """Return a copy with a last effect of 0 in each factor, which the code −1 picks."""
        effects = [np.pad(table, ((0, 0), (0, 1))) for table in self.effects]
        return replace(
            self, effects=effects, averaged=True, saved=self.connections if effects else None
        )

    @property
    def has_leverage(self) -> bool:
        """Whether the dummies' hat matrix can be computed, which a saved fit's cannot."""
        return self.projection is not None and self.projection.has_leverage

    def require_effects(self, what: str) -> None:
        """Raise if the fit was saved without the fixed effects that ``what`` needs."""
        if not self.effects:
            raise EslLinearError(
                f"{what} needs the effect of each absorbed level, and this fit was saved without "
                "them, as they may identify people. Use save(path, fixed_effects=True)."
            )

    def require_leverage(self) -> None:
        """Raise, with the reason, unless ``has_leverage``."""
        if self.projection is None:
            raise EslLinearError(
                "Intervals for predictions need the variance of the fixed effects, which a "
                "saved fit does not hold. Use predict(data), after saving with "
                "fixed_effects=True, or fit the model again."
            )
        if not self.has_leverage:
            raise EslLinearError(
                "This needs the rows' leverage, which is computed only if the fixed effects "
                "outside the largest factor have at most 2,000 levels. For robust standard errors "
                "use cov_type='HC1' or cluster=, and for predictions use predict. Otherwise "
                "absorb fewer factors, or fewer levels."
            )

    def of(self, coefs: Array) -> list[Array]:
        """Return each factor's fixed effects on the combination [1, X, y] @ coefs."""
        return [coefs @ effects for effects in self.effects]

    def shares(self, null: Array) -> Array:
        """Return factors by aliased columns: how much each factor explains of each.

        The columns of ``null`` are the combinations of [1, X] that the fixed effects explain
        exactly. The measure is the standard deviation of a factor's effects on one.
        """
        if self.saved_shares is not None:
            return self.saved_shares
        return np.array([(null.T @ effects[:-1]).std(axis=1) for effects in self.effects])

    @cached_property
    def connections(self) -> Connections:
        """How the levels are connected. A plain fit and its summary never need this."""
        if self.saved:
            return self.saved
        assert self.projection
        later = range(1, len(self.effects))
        parts = [self.projection.crossings.parts(0, f) for f in later]
        return Connections(self.projection.null(), parts)

    def normalised(self, effects: Sequence[Array], level: float) -> list[Array]:
        """Return effects that give the same sums plus ``level``, in the form that users see.

        Each later factor is 0 at its first level in each connected part.
        """
        first = effects[0] + level
        later = []
        for values, (first_parts, parts) in zip(effects[1:], self.connections.parts):
            shifts = values[np.unique(parts, return_index=True)[1]]
            first += shifts[first_parts]
            later.append(values - shifts[parts])
        return [first, *later]

    @property
    def _solver(self) -> Projection:
        """The projection on the fixed effects. It raises if that is too large to give leverages."""
        self.require_leverage()
        assert self.projection
        return self.projection

    def _codes(self, values: Values, rows: Positions) -> list[Array]:
        """Return the level of each of some rows, in each factor."""
        return [factor.codes(values, rows) for factor in self.factors]


def summed(effects: Sequence[Array], codes: Sequence[Array]) -> Array:
    """Return the sum of each row's fixed effects over the factors."""
    return np.asarray(sum(values.take(levels) for values, levels in zip(effects, codes)))


NOTHING_ABSORBED = Within()
