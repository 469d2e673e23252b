"""The within transformation: what absorbed factors explain of each column, to be taken out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from esl_linear._absorption import Projection
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_CONNECTED = 1e-7  # what the solver leaves of a null vector's sum, beside its terms of size 1


class Connections(NamedTuple):
    """How the levels of the factors meet in the fitted rows."""

    null: Sequence[Array]  # for each factor, random effects that add up to 0 in every fitted row
    parts: Sequence[tuple[Array, Array]]  # of the first factor and each later one, by level


@dataclass(frozen=True, eq=False)
class Within:
    """The effects of each level on the columns [1, X, y]. Those of a factor have mean 0.

    So the columns keep their means, and the model its constant, which is only not reported.
    """

    effects: Sequence[Array]  # for each factor, columns by levels; none if a file left them out
    rank: int  # of the dummies, with the constant
    rank_is_exact: bool  # or else it is an upper bound
    projection: Projection | None = None  # a saved fit has its connections instead
    saved: Connections | None = None
    saved_shares: Array | None = None  # see ``shares``

    def remove(self, codes: Sequence[Array], block: Array) -> None:
        """Subtract their effects from some rows of [1, X, y]."""
        for effects, levels in zip(self.effects, codes):
            levels = levels.astype(np.intp)
            for column, own in zip(block.T[1:], effects[1:]):
                column -= own.take(levels)

    def of(self, coefs: Array) -> list[Array]:
        """Each factor's effects on a combination of the columns."""
        return [coefs @ effects for effects in self.effects]

    def shares(self, null: Array) -> Array:
        """For each factor, the sd of its effects on each combination of [1, X] that is zero."""
        if self.saved_shares is not None:
            return self.saved_shares
        return np.array([(null.T @ effects[:-1]).std(axis=1) for effects in self.effects])

    def require_effects(self, what: str) -> None:
        """Raise if the fit is from a file that has no effects of the levels."""
        if not self.effects:
            raise EslLinearError(
                f"{what} needs the effect of each absorbed level, and this fit was saved without "
                "them, as they may identify people. Use save(path, fixed_effects=True)."
            )

    @cached_property
    def connections(self) -> Connections:
        """Found when first needed, as a fit and its summary do without."""
        if self.saved:
            return self.saved
        assert self.projection
        later = range(1, len(self.effects))
        parts = [self.projection.crossings.parts(0, f) for f in later]
        return Connections(self.projection.null(), parts)

    def estimable(self, codes: Sequence[Array]) -> Array:
        """Whether the fitted rows determine the sum of the effects of each row's levels."""
        gaps = sum(null[:, levels] for null, levels in zip(self.connections.null, codes))
        return np.abs(gaps).max(axis=0) <= _CONNECTED

    def normalised(self, effects: Sequence[Array], level: float) -> list[Array]:
        """The same sums plus ``level``, with later factors 0 at the first level of each part."""
        first, later = effects[0] + level, []
        for own, (of_first, of_own) in zip(effects[1:], self.connections.parts):
            shifts = own[np.unique(of_own, return_index=True)[1]]
            first += shifts[of_first]
            later.append(own - shifts[of_own])
        return [first, *later]

    @property
    def has_leverage(self) -> bool:
        """Whether the hat matrix of the dummies is within reach."""
        return self.projection is not None and self.projection.has_leverage

    def leverage(self, codes: Sequence[Array]) -> Array:
        """What the dummies add to the leverage of rows of weight 1, beyond the constant."""
        projection = self.with_leverage()
        return projection.leverage(codes) - 1 / projection.crossings.totals[0].sum()

    def hat(self, codes: Sequence[Array]) -> Array:
        """What they add to the hat matrix."""
        projection = self.with_leverage()
        return projection.hat(codes) - 1 / projection.crossings.totals[0].sum()

    def hat_column(self, codes: Sequence[Array]) -> list[Array]:
        """The effects whose sums are the column of ``hat`` for one row."""
        projection = self.with_leverage()
        totals = projection.crossings.totals
        sums = [(np.arange(len(t)) == c) - t / t.sum() for t, c in zip(totals, codes)]
        return [own[0] for own in projection.solve([row[None] for row in sums], np.ones(1))]

    def with_leverage(self) -> Projection:
        """The projection, unless its hat matrix is out of reach."""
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
        return self.projection


def summed(effects: Sequence[Array], codes: Sequence[Array]) -> Array:
    """For each row, the sum of its levels' effects."""
    return np.asarray(sum(own.take(levels) for own, levels in zip(effects, codes)))
