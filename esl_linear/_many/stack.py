"""Least squares for a slab of fits at once. The last axis of every array goes through them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from esl_linear._covariance.heteroscedastic import POWERS
from esl_linear._covariance.scores import FULL_LEVERAGE
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._estimation.fit import Fit
from esl_linear._linalg.moments import MAX_INFLATION, SINGLE_ROUNDING, Precision, quotient
from esl_linear._linalg.stacks import applied, inverse_roots, times
from esl_linear._linalg.triangle import ROUNDING
from esl_linear._many.batch import Batch, Sums, add_by_fit
from esl_linear._types import Array

_MARGIN = 8  # a fit this near to being aliased or perfect is left to the careful path


@dataclass(frozen=True)
class Stack:
    """The fields of many an ``Estimate``. An aliased column has a row of 0 in the bread."""

    origin: Array
    level: Array  # the origin of y
    constant: Array
    coef: Array
    bread: Array
    rss: Array
    rsquared: Array
    nobs: Array
    df_resid: Array

    @classmethod
    @np.errstate(all="ignore")
    def solved(cls, batch: Batch, sums: Sums) -> tuple[Stack, Array]:
        """The fits by the fast path, and whether each has kept ten digits and a certain rank."""
        sample, basis = batch.sample, batch.basis
        nobs, weight, wy, wyy = sums.totals
        roots, inflation = inverse_roots(sums.xx)
        roots[..., ~(inflation <= MAX_INFLATION)] = 0
        bread = np.tensordot(basis, roots, 1)
        effects = applied(roots.swapaxes(0, 1), sums.xy)
        coef, rss = applied(bread, effects), sums.yy - np.square(effects).sum(axis=0)
        tss = wyy - sample.has_constant * wy**2 / weight
        ess = tss - rss
        if len(sample.design.constant) == 1 and not sample.design.absorbed:
            ess = np.square(effects[1:]).sum(axis=0)  # they keep their digits, however small
        rank = np.count_nonzero(roots.any(axis=0), axis=0) + sample.moments.absorbed_df

        rounding = ROUNDING + SINGLE_ROUNDING * (sample.moments.precisions[:-1] == Precision.SINGLE)
        noise = _MARGIN * rounding[:, None] * np.abs(sums.origin) * np.sqrt(weight)
        floor = _MARGIN * ROUNDING * np.abs(sums.level) * np.sqrt(weight) + (
            noise * np.abs(coef)
        ).sum(0)
        squares = np.einsum("iin->in", sums.xx)
        cancelled = wyy + (squares * applied(roots, effects) ** 2).sum(axis=0)
        safe = (inflation <= MAX_INFLATION) & (rss * MAX_INFLATION > cancelled) & (rss > floor**2)
        safe &= (applied(np.abs(bread).swapaxes(0, 1), noise) < 1).all(axis=0) & (nobs > rank)
        constant = batch.pooled.estimate.constant
        fields = coef, bread, rss, ess / (ess + rss), nobs, nobs - rank
        return cls(sums.origin, sums.level, constant, *fields), safe

    @classmethod
    def of(cls, fits: Sequence[Fit]) -> Stack:
        """The same fields of fits that were made one by one."""
        estimates, columns = [fit.estimate for fit in fits], len(fits[0].estimate.coef)
        origin = np.column_stack([own.origin for own in estimates])
        breads = [
            np.pad(own.bread, ((0, 0), (0, columns - own.bread.shape[1]))) for own in estimates
        ]
        figures = [(f.estimate.rss, quotient(f.ess, f.tss), f.nobs, f.df_resid) for f in fits]
        coef, bread = np.column_stack([own.coef for own in estimates]), np.stack(breads, -1)
        return cls(
            origin[:-1], origin[-1], estimates[0].constant, coef, bread, *np.array(figures).T
        )

    @cached_property
    def estimated(self) -> Array:
        """Whether each column has a coefficient."""
        return np.asarray(self.bread.any(axis=1))

    @property
    def params(self) -> Array:
        """The coefficients in the data's units, with 0 for those that are aliased."""
        shift = self.level - (self.origin * self.coef).sum(axis=0)
        return (self.coef + np.outer(self.constant, shift)) * self.estimated

    @cached_property
    def directions(self) -> Array:
        """For each parameter, the aᵀT of the contrast that picks it out."""
        shift = times(self.origin[None], self.bread)
        return (self.bread - self.constant[:, None, None] * shift) * self.estimated[:, None]

    def sandwich(self, batch: Batch, fits: Array, kind: str) -> tuple[Array, Array]:
        """The meats of HC0 to HC3, and the cross-products of the rows that have leverage 1."""
        meat, lone = batch.reduce(kind, partial(_meats, self, fits, POWERS[kind]), total)
        factor = quotient(self.nobs, self.df_resid) if kind == "HC1" else 1
        return np.moveaxis(meat, 0, -1) * factor, np.moveaxis(lone, 0, -1)


def _meats(stack: Stack, fits: Array, power: int, batch: Batch, table: Table) -> Array:
    columns, rank = stack.bread.shape[:2]
    origin = np.vstack([np.broadcast_to(stack.origin, stack.coef.shape), stack.level])
    both = np.zeros((len(fits), columns + 1, rank + 1))
    both[:, :-1, :-1], both[:, :-1, -1], both[:, -1, -1] = (
        np.moveaxis(stack.bread, -1, 0),
        -stack.coef.T,
        1,
    )
    sums = np.zeros((2, len(fits), rank, rank))
    for places, block in batch.blocks(table, fits, origin):
        product = block @ both[places]
        basis, resid = product[..., :-1], product[..., -1]
        leverage = np.einsum("nij,nij->ni", basis, basis)
        if (full := leverage > FULL_LEVERAGE).any():
            lone = basis * full[..., None]
            add_by_fit(sums[1], places, lone.swapaxes(1, 2) @ lone)
            leverage[full] = resid[full] = 0
        scores = basis * (resid / (1 - leverage) ** (power / 2))[..., None]
        add_by_fit(sums[0], places, scores.swapaxes(1, 2) @ scores)
    return sums
