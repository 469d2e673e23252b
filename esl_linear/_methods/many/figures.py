"""Least squares for many fits at once, by the quickest path that keeps their digits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from esl_linear._checks import counted, quietly
from esl_linear._data.groups import group_sizes
from esl_linear._data.reduction import merged
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._inference.contrasts import wald
from esl_linear._inference.covariance.heteroscedastic import POWERS
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.sandwich import TOO_UNSEEN
from esl_linear._inference.covariance.scores import FULL_LEVERAGE
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._linalg.moments import MAX_INFLATION, SINGLE_ROUNDING, Moments, Precision, quotient
from esl_linear._linalg.triangle import ROUNDING
from esl_linear._methods.many.batch import Batch, Sums, add_by_fit
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Many small problems at once. The last axis of every array goes through them.


@np.errstate(all="ignore")
def inverse_roots(grams: Array) -> tuple[Array, Array]:
    """Return an upper-triangular T with TᵀGT = I for each Gram matrix G, and its inflation.

    The inflation is the sum of the variance inflation factors, which says how many digits T has
    lost. It is NaN if G is singular. A column that is exactly 0 is passed over, and has zeros in T.
    """
    size = len(grams)
    places = np.arange(len(grams))
    squares = grams[places, places]
    # Elimination turns [G, I] into [R, R⁻ᵀ].
    rows = np.concatenate([grams, np.zeros_like(grams)], axis=1)
    rows[places, size + places] = 1
    for j in places:
        live = slice(j + 1, size + j + 1)
        rows[j, live] *= np.where(squares[j] == 0, 0, rows[j, j] ** -0.5)
        rows[j + 1 :, live] -= rows[j, j + 1 : size, None] * rows[j, live]
    roots = rows[:, size:].swapaxes(0, 1)
    return roots, np.einsum("ijn,ijn,in->n", roots, roots, squares)


def times(left: Array, right: Array) -> Array:
    """The product of each pair of matrices. A stack of one serves for all."""
    return np.moveaxis(np.moveaxis(left, -1, 0) @ np.moveaxis(right, -1, 0), 0, -1)


def between(rows: Array, meat: Array | None = None) -> Array:
    """Return A M Aᵀ for each matrix A of ``rows`` and M of ``meat``. By default M is I."""
    return times(rows if meat is None else times(rows, meat), rows.swapaxes(0, 1))


def applied(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    return np.einsum("ij...,j...->i...", matrices, vectors)


# Least squares for a slab of fits at once. The last axis of every array goes through them.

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


# The figures of every fit, found by the quickest path that keeps their digits.

_MOST_LOST = 1e7  # the inflation of rounding that leaves nine digits of a test
_MOST_ALONE = 100  # on chunks, where each such fit takes its own passes


@dataclass
class Figures:
    """A column for each fit. Its variances are ``scale`` times those that are kept here.

    The scale is σ̂², or 1 under a robust covariance.
    """

    batch: Batch
    request: Request
    terms: Mapping[str, Array]  # the contrasts of each term that has an F-test
    failures: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        count, columns = len(self.batch.keys), self.batch.sample.design.width - 1
        self.params, self.variances = np.full((2, columns, count), np.nan)
        self._at_origin = np.full((len(self._constant), count), np.nan)
        self.df = np.full((columns if self.request.groups else 1, count), np.nan)
        self.df_resid, self.sigma2, self.rsquared, self.scale = np.full((4, count), np.nan)
        self.nobs = np.zeros(count, int)
        self.tests = {name: np.full((3, count), np.nan) for name in self.terms}  # F·scale, both df

    def find(self) -> Figures:
        """Solve the fits together; then those that need care; then any that must go alone."""
        batch, kind = self.batch, self.request.kind
        done, shared = np.zeros(len(batch.keys), bool), not batch.sample.design.absorbed
        stacked = kind == "nonrobust" or (kind in POWERS and shared)
        with progress("Fitting", len(done), "fits") as bar:
            doubtful = []
            for fits in (own for part in batch.together() for own in batch.slabs(part) if stacked):
                stack, safe = Stack.solved(batch, batch.sums(fits))
                done[fits] = safe & self._record(fits, stack)
                doubtful.append(fits[~safe & shared])
                bar.update(done[fits].sum())
            for fits in batch.slabs(np.hstack([np.empty(0, int), *doubtful])):
                done[fits] = self._carefully(fits)
                bar.update(done[fits].sum())
            for fit in self._alone(np.flatnonzero(~done & ~(batch.idle & (self.nobs == 0)))):
                self._record_alone(fit)
                bar.update()
        self._blank(~(self.df_resid > 0) & (self.nobs < len(batch.kept)))
        return self

    def fit(self, position: int) -> Fit:
        """One fit, like any other."""
        sample = self.batch.sample_of(position)
        request = self.request
        if request.by_units and len(group_sizes(sample.source, sample.unit, "units").groups) < 2:
            request = Request(textbook=request.textbook)  # one unit's rows are just one series
        return least_squares_fit(sample).with_covariance(request)

    @property
    def coef(self) -> Array:
        """The coefficients about the origin of all the rows, where offsets cost no digits."""
        coef = self.params.copy()
        coef[: self.batch.sample.design.regressors[0]] = 0
        coef[self._constant] = self._at_origin
        return coef

    @property
    def _constant(self) -> list[int]:
        return list(self.batch.sample.design.constant)

    @np.errstate(all="ignore")
    def _record(self, fits: Array, stack: Stack) -> Array:
        """Keep a slab's figures, and say for which fits its tests have kept their digits."""
        self._record_estimates(fits, stack)
        directions, params, fine = stack.directions, stack.params, np.ones(len(fits), bool)
        variances, meat, lone = np.square(directions).sum(axis=1), None, None
        if self.request.kind != "nonrobust":
            meat, lone = stack.sandwich(self.batch, fits, self.request.kind)
            unseen = _diagonal(directions, lone) > TOO_UNSEEN * variances
            floor = variances * np.maximum(np.abs(meat).max(axis=(0, 1)), self.sigma2[fits])
            variances = np.where(unseen, np.nan, _diagonal(directions, meat))
            fine = ~(variances * _MOST_LOST < floor).any(axis=0)
            # A perfect fit has no scores.
            variances, fine = (
                np.where(stack.rss > 0, variances, self.sigma2[fits]),
                fine | (stack.rss == 0),
            )
            self.scale[fits] = 1
        self.variances[:, fits] = np.where(stack.estimated, variances, np.nan)
        for name, rows in self.terms.items():
            own = np.tensordot(rows, directions, 1)
            roots, inflation = inverse_roots(between(own, meat))
            df = np.count_nonzero(own.any(axis=1), axis=0)
            fvalues = np.square(applied(roots.swapaxes(0, 1), rows @ params)).sum(axis=0) / df
            withheld = _mixes_aliased(rows, stack.estimated) | (meat is not None and stack.rss == 0)
            if lone is not None and lone.any():
                unit = np.nan_to_num(times(inverse_roots(between(own))[0].swapaxes(0, 1), own))
                withheld = withheld | (
                    np.linalg.eigvalsh(between(unit, lone).T)[:, -1] > TOO_UNSEEN
                )
            fine &= withheld | (inflation <= _MOST_LOST)
            test = np.where(withheld, np.nan, fvalues), df, stack.df_resid
            self.tests[name][:, fits] = np.broadcast_arrays(*test)
        return fine

    def _record_estimates(self, fits: Array, stack: Stack) -> None:
        self.params[:, fits] = np.where(stack.estimated, stack.params, np.nan)
        self.sigma2[fits] = self.scale[fits] = quotient(stack.rss, stack.df_resid)
        self.df_resid[fits] = self.df[:, fits] = stack.df_resid
        self.rsquared[fits], self.nobs[fits] = stack.rsquared, stack.nobs
        origin = self.batch.pooled.estimate.origin[:-1, None]
        shift = stack.level + ((origin - stack.origin) * stack.coef).sum(axis=0)
        self._at_origin[:, fits] = stack.coef[self._constant] + shift

    def _carefully(self, fits: Array) -> Array:
        """Each fit's own moments, from one pass for them all."""
        batch, fine = self.batch, np.ones(len(fits), bool)
        few = self.nobs[fits] < min(len(batch.kept), 2)
        self._blank(fits[few])
        if len(fits := fits[~few]):
            found = batch.reduce("Fitting with care", partial(_moments, fits), _merged)
            solved = [least_squares_fit(replace(batch.sample, moments=own)) for own in found if own]
            fine[~few] = self._record(fits, Stack.of(solved))
            self.params[:, fits] = np.column_stack([fit.estimate.params for fit in solved])
        return fine

    def _alone(self, fits: Array) -> list[int]:
        if len(fits) > _MOST_ALONE and not self.batch.in_memory:
            raise EslLinearError(
                f"{counted(len(fits), 'fit')} would each take their own passes over the chunks, as "
                f"clustered ones do; the limit is {_MOST_ALONE}. Fit fewer, or in memory."
            )
        return fits.tolist()

    def _record_alone(self, position: int) -> None:
        try:
            with quietly():
                fit = self.fit(position)
        except EslLinearError as error:
            self.failures[position] = str(error)
            return self._blank(np.array([position]))
        estimate, robust = fit.estimate, fit.covariance.robust
        self._record_estimates(np.array([position]), Stack.of([fit]))
        self.params[:, position], scale = estimate.params, 1 if robust else fit.sigma2
        unscaled = np.square(estimate.directions).sum(axis=1) + 0 * estimate.params
        self.variances[:, position] = fit.covariance.of_params(estimate) if robust else unscaled
        self.scale[position], self.df[:, position] = scale, fit.reference_of(estimate.directions).df
        known = ~np.isnan(estimate.params)
        for name, rows in self.terms.items():
            own = rows[rows[:, known].any(axis=1)] * known
            test = wald(fit, own @ estimate.directions, own @ np.nan_to_num(estimate.params))
            fvalue = np.nan if _mixes_aliased(rows, known) else test.fvalue * scale
            self.tests[name][:, position] = fvalue, test.df, test.df_denom
        return None

    def _blank(self, fits: Array) -> None:
        arrays = self.params, self.variances, self.df, self.df_resid, self.sigma2, self.rsquared
        for array in (*arrays, self.scale, self._at_origin, *self.tests.values()):
            array[..., fits] = np.nan


def _diagonal(directions: Array, meat: Array) -> Array:
    return (times(directions, meat) * directions).sum(axis=1)


def _mixes_aliased(rows: Array, estimated: Array) -> Array:
    """Whether a test that averages over other terms, as type 3 does, lacks a coefficient."""
    averaged = (np.count_nonzero(rows, axis=1) > 1).any()
    return averaged & ~estimated[rows.any(axis=0)].all(axis=0)


def _moments(fits: Array, batch: Batch, table: Table) -> list[Moments | None]:
    return batch.moments(table, fits.tolist())


def _merged(chunks: Sequence[list[Moments | None]]) -> list[Moments | None]:
    return [merged(own) for own in zip(*chunks)]
