"""Least squares for many fits at once, by the quickest way that keeps each fit's digits.

There are four ways, and each fit takes the first that is accurate enough for it.

1. The normal equations of a whole slab are solved together.
2. They are solved once more, on columns that the first solution has made nearly orthonormal.
3. Each fit's moments are found and solved as ``ols`` does it, in one pass for the slab.
4. The fit is made alone, with its own passes. Clustered covariances always need this.

The last axis of every array goes through the fits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from esl_linear._checks import counted, quietly
from esl_linear._data.groups import group_sizes
from esl_linear._data.reduction import merged
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._inference.contrasts import wald
from esl_linear._inference.covariance.heteroscedastic import POWERS
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.sandwich import TOO_MUCH_EXACT
from esl_linear._inference.covariance.scores import FULL_LEVERAGE
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import MAX_INFLATION, SINGLE_ROUNDING, Moments, Precision, quotient
from esl_linear._linalg.triangle import ROUNDING
from esl_linear._methods.many.batch import Batch, Sums, Totals, add_by_fit
from esl_linear._methods.many.ranges import RangeBatch
from esl_linear._methods.many.responses import ByResponse
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MARGIN = 8  # a fit within this factor of being aliased or perfect is solved as ``ols`` does it
_EXPLAINED = 1e-12  # the most that rounding leaves of a dummy that others explain exactly
_TEST_INFLATION = 1e7  # the inflation of rounding error that leaves nine digits of a test
_MOST_ALONE = 100  # on chunks, where each such fit takes its own passes
_REFINED_SHARE = 0.01  # a second pass over a slab costs as much as solving this share one by one


class InverseRoots(NamedTuple):
    """For each Gram matrix G, an upper-triangular T with TᵀGT = I."""

    matrices: Array  # a column that is exactly 0 is passed over, and has zeros here
    inflation: Array  # of rounding error: the sum of the variance inflation factors, or NaN


@np.errstate(all="ignore")
def inverse_roots(grams: Array, dummies: int = 0) -> InverseRoots:
    """Return the inverse of each Gram matrix's Cholesky factor, and how accurate it is.

    The first ``dummies`` columns hold small whole numbers. One of those that the earlier ones
    explain, as when a group lacks the reference level, is passed over like a column of zeros.
    """
    size = len(grams)
    places = np.arange(size)
    squares = grams[places, places]
    # Gaussian elimination turns [G, I] into [R, R⁻ᵀ], where RᵀR = G.
    rows = np.concatenate([grams, np.zeros_like(grams)], axis=1)
    rows[places, size + places] = 1
    for j in places:
        nonzero = slice(j + 1, size + j + 1)
        aliased = rows[j, j] <= _EXPLAINED * squares[j] if j < dummies else squares[j] == 0
        rows[j, nonzero] *= np.where(aliased, 0, rows[j, j] ** -0.5)
        rows[j + 1 :, nonzero] -= rows[j, j + 1 : size, None] * rows[j, nonzero]
    roots = rows[:, size:].swapaxes(0, 1)
    return InverseRoots(roots, np.einsum("ijn,ijn,in->n", roots, roots, squares))


def _multiply(left: Array, right: Array) -> Array:
    """Return the product of each pair of matrices. A stack of one matrix serves for all fits."""
    return np.moveaxis(np.moveaxis(left, -1, 0) @ np.moveaxis(right, -1, 0), 0, -1)


def _apply(matrices: Array, vectors: Array) -> Array:
    """Return each matrix times its vector."""
    return np.einsum("ij...,j...->i...", matrices, vectors)


def _covariances(directions: Array, meat: Array | None = None) -> Array:
    """Return A M Aᵀ for each matrix A of ``directions`` and M of ``meat``. By default M is I."""
    left = directions if meat is None else _multiply(directions, meat)
    return _multiply(left, directions.swapaxes(0, 1))


def _variances(directions: Array, meat: Array | None = None) -> Array:
    """Return the diagonals of the matrices that ``_covariances`` returns."""
    left = directions if meat is None else _multiply(directions, meat)
    return (left * directions).sum(axis=1)


class Meats(NamedTuple):
    """The middle matrices of each fit's heteroskedasticity-robust covariance."""

    meat: Array
    lone_rows: Array  # the cross-products of the rows of leverage 1, which have no residual


@dataclass(frozen=True)
class Stack:
    """The fields of an ``Estimate``, for each fit of a slab. Aliased columns have a bread of 0."""

    origin: Array
    level: Array  # the origin of y
    constant: Array
    coef: Array
    bread: Array
    rss: Array
    rsquared: Array
    nobs: Array
    df_resid: Array
    accurate: Array  # whether the fit has kept ten digits, and has a certain rank
    estimates: Sequence[Estimate] = ()  # if the fits were solved one by one

    @classmethod
    def of_fits(cls, fits: Sequence[Fit]) -> Stack:
        """Return the stack of fits that were solved one by one."""
        estimates = [fit.estimate for fit in fits]
        width = len(estimates[0].coef)
        origin = np.column_stack([estimate.origin for estimate in estimates])
        breads = [np.pad(e.bread, ((0, 0), (0, width - e.bread.shape[1]))) for e in estimates]
        return cls(
            origin=origin[:-1],
            level=origin[-1],
            constant=estimates[0].constant,
            coef=np.column_stack([estimate.coef for estimate in estimates]),
            bread=np.stack(breads, axis=-1),
            rss=np.array([estimate.rss for estimate in estimates]),
            rsquared=np.array([quotient(fit.ess, fit.tss) for fit in fits]),
            nobs=np.array([fit.nobs for fit in fits]),
            df_resid=np.array([fit.df_resid for fit in fits]),
            accurate=np.ones(len(fits), bool),
            estimates=estimates,
        )

    @cached_property
    def estimated(self) -> Array:
        """Whether each column has a coefficient."""
        return np.asarray(self.bread.any(axis=1))

    @cached_property
    def params(self) -> Array:
        """The coefficients in the data's units, with 0 for those that are aliased."""
        if self.estimates:  # they have more digits of the intercept
            return np.nan_to_num(np.column_stack([e.params for e in self.estimates]))
        shift = self.level - (self.origin * self.coef).sum(axis=0)
        return (self.coef + np.outer(self.constant, shift)) * self.estimated

    @cached_property
    def directions(self) -> Array:
        """For each parameter, the direction aᵀT of the contrast a that picks it out."""
        shift = _multiply(self.origin[None], self.bread)
        return (self.bread - self.constant[:, None, None] * shift) * self.estimated[:, None]

    def can_estimate(self, contrasts: Array, kept: Array) -> Array:
        """Return, for each fit, whether its rows determine all of some contrasts.

        The pooled rows must determine them, and ``kept`` lists the columns not aliased there.
        """
        if self.estimates:
            return np.array([e.estimable(e.working(contrasts)).all() for e in self.estimates])
        # The normal equations pass over a column only if it equals its origin in every row.
        levels = (contrasts @ self.constant)[:, None, None] * self.origin
        working = contrasts[..., None] - levels
        return ~((working != 0) & ~self.estimated)[:, kept].any(axis=(0, 1))

    def meats(self, batch: Batch, fits: Array, kind: str) -> Meats:
        """Return the meats of one of the covariances HC0 to HC3, from a pass over the rows."""
        meat, lone_rows = batch.reduce(kind, partial(_chunk_meats, self, fits, POWERS[kind]), total)
        factor = quotient(self.nobs, self.df_resid) if kind == "HC1" else 1
        return Meats(np.moveaxis(meat, 0, -1) * factor, np.moveaxis(lone_rows, 0, -1))


def _chunk_meats(stack: Stack, fits: Array, power: int, batch: Batch, table: Table) -> Array:
    """Return one chunk's part of the middle of each fit's sandwich covariance.

    Item 0 is the sum of the scores' outer products. Item 1 is the cross-products of the rows of
    leverage 1. The fits are on the next axis.

    Each squared residual is divided by this ``power`` of 1 − leverage.
    """
    width, rank = stack.bread.shape[:2]
    origin = np.vstack([np.broadcast_to(stack.origin, stack.coef.shape), stack.level])
    # One product with [1, X, y] gives the orthonormal columns, and then the residuals.
    combinations = np.zeros((len(fits), width + 1, rank + 1))
    combinations[:, :-1, :-1] = np.moveaxis(stack.bread, -1, 0)
    combinations[:, :-1, -1] = -stack.coef.T
    combinations[:, -1, -1] = 1
    sums = np.zeros((2, len(fits), rank, rank))
    for places, block in batch.blocks(table, fits, origin):
        product = block @ combinations[places]
        basis = product[..., :-1]
        residuals = product[..., -1]
        leverage = np.einsum("nij,nij->ni", basis, basis)
        if (is_lone := leverage > FULL_LEVERAGE).any():
            lone_rows = basis * is_lone[..., None]
            add_by_fit(sums[1], places, lone_rows.swapaxes(1, 2) @ lone_rows)
            leverage[is_lone] = 0
            residuals[is_lone] = 0
        scores = basis * (residuals / (1 - leverage) ** (power / 2))[..., None]
        add_by_fit(sums[0], places, scores.swapaxes(1, 2) @ scores)
    return sums


class _Solution(NamedTuple):
    """The solutions of some normal equations, in the columns that those were summed in."""

    roots: Array  # the inverse Cholesky factors
    effects: Array  # Qᵀy
    coef: Array
    rss: Array
    inflation: Array  # of rounding error, in the coefficients or in the RSS


def _solve_normal_equations(sums: Sums, dummies: int = 0) -> _Solution:
    """Return each fit's solution of the normal equations. A singular one is 0."""
    roots, inflation = inverse_roots(sums.xx, dummies)
    roots[..., ~np.isfinite(inflation)] = 0
    effects = _apply(roots.swapaxes(0, 1), sums.xy)
    coef = _apply(roots, effects)
    rss = sums.yy - np.square(effects).sum(axis=0)
    return _Solution(
        roots, effects, coef, rss, np.maximum(inflation, _rss_inflation(sums, coef, rss))
    )


def _rss_inflation(sums: Sums, coef: Array, rss: Array) -> Array:
    """Return the size of the terms that cancel in each residual sum of squares, over that sum."""
    terms = Totals(*sums.totals).squares + np.einsum("iin,in->n", sums.xx, coef**2)
    return np.where(rss > 0, terms / rss, np.inf)


def _solve_again(batch: RangeBatch, fits: Array, sums: Sums, rough: _Solution) -> _Solution:
    """Return better solutions, from cross-products of the columns that ``rough`` orthonormalises.

    The normal equations lose digits as the square of the condition number. A second pass in the new
    columns, with the rough residuals as the response, loses them only as its first power. This is
    the method CholeskyQR2 (Yamamoto, Nakatsukasa, Yanagisawa and Fukaya 2015).
    """
    kept = batch.kept
    width = batch.sample.design.width
    transforms = np.zeros((width, width, len(fits)))
    transforms[kept[:, None], kept] = rough.roots
    transforms[kept, -1] = -rough.coef
    diagonal = np.arange(width)
    transforms[diagonal, diagonal] += transforms[diagonal, diagonal] == 0
    again = batch.sums(fits, transforms)
    assert again.transforms is not None
    change = again.transforms[kept[:, None], kept]
    better = _solve_normal_equations(again)
    roots = _multiply(change, better.roots)
    coef = _apply(change, better.coef) - again.transforms[kept, -1]
    effects = _apply(roots.swapaxes(0, 1), sums.xy)
    squared_loss = np.einsum("ijn,ijn,iin->n", roots, roots, sums.xx)
    loss = np.sqrt(np.maximum(squared_loss, _rss_inflation(sums, coef, better.rss)))
    # A column that the rough solution of a neighbouring window needed may be constant in this one.
    inflation = np.where(roots.any(axis=0).all(axis=0), np.maximum(better.inflation, loss), np.inf)
    return _Solution(roots, effects, coef, better.rss, inflation)


@np.errstate(all="ignore")
def solve_together(batch: Batch, fits: Array, dummies: int) -> Stack:
    """Return the fits of a slab from their normal equations, and say which are accurate.

    ``dummies`` is as in ``inverse_roots``.
    """
    sample = batch.sample
    sums = batch.sums(fits)
    totals = Totals(*sums.totals)
    solution = _solve_normal_equations(sums, dummies)
    improvable = (solution.inflation > MAX_INFLATION) & (totals.nobs > len(batch.kept))
    if isinstance(batch, RangeBatch) and improvable.mean() > _REFINED_SHARE:
        better = _solve_again(batch, fits, sums, solution)
        solution = _Solution(*(np.where(improvable, *pair) for pair in zip(better, solution)))
    roots, effects, _, rss, inflation = solution
    bread = np.tensordot(batch.basis, roots, 1)
    coef = batch.basis @ solution.coef
    ess = totals.squares - sample.has_constant * totals.response**2 / totals.weight - rss
    if len(sample.design.constant) == 1 and not sample.design.absorbed:
        ess = np.square(effects[1:]).sum(axis=0)  # these keep their digits, however small
    rank = np.count_nonzero(roots.any(axis=0), axis=0) + sample.moments.absorbed_df

    # The data themselves are rounded. That must not account for a column, or for the residuals.
    single = sample.moments.precisions[:-1] == Precision.SINGLE
    scale = _MARGIN * np.sqrt(totals.weight)
    noise = scale * (ROUNDING + SINGLE_ROUNDING * single)[:, None] * np.abs(sums.origin)
    residual_noise = scale * ROUNDING * np.abs(sums.level) + (noise * np.abs(coef)).sum(axis=0)
    accurate = (inflation <= MAX_INFLATION) & (totals.nobs > rank) & (rss > residual_noise**2)
    accurate &= (_apply(np.abs(bread).swapaxes(0, 1), noise) < 1).all(axis=0)
    return Stack(
        origin=sums.origin,
        level=sums.level,
        constant=batch.pooled.estimate.constant,
        coef=coef,
        bread=bread,
        rss=rss,
        rsquared=ess / (ess + rss),
        nobs=totals.nobs,
        df_resid=totals.nobs - rank,
        accurate=accurate,
    )


class BatchHypothesis(NamedTuple):
    """The hypothesis ``matrix @ params = values``, to be tested in every fit."""

    matrix: Array
    values: Array
    # A term is tested by those of its columns that a fit has. Anything else is NaN in a fit that
    # cannot estimate all of it.
    is_term: bool


class HypothesisFigures(NamedTuple):
    """Each fit's test of one hypothesis. The last two fields are of its first constraint."""

    scaled_fvalue: Array  # F times the fit's ``scale``
    df: Array
    df_denom: Array
    estimate: Array
    variance: Array  # over the fit's ``scale``


class Figures:
    """The estimates and tests of every fit. Making it solves the fits.

    The variances that are kept here must be multiplied by ``scale``. That is σ̂² under the classical
    covariance, so that a moderated variance can take its place, and otherwise 1.
    """

    def __init__(
        self, batch: Batch, request: Request, hypotheses: Mapping[str, BatchHypothesis]
    ) -> None:
        """Solve every fit with the covariance that is requested, and test the ``hypotheses``."""
        self.batch = batch
        self.request = request
        self.hypotheses = hypotheses
        self.failures: dict[int, str] = {}  # the error of each fit that could not be made
        count = len(batch.keys)
        width = batch.sample.design.width - 1
        self._constant = list(batch.sample.design.constant)
        self._classical = request.kind == "nonrobust"
        # The degrees of freedom of "robust" depend only on the design, which responses share.
        self._shares_df = request.kind == "robust" and isinstance(batch, ByResponse)
        self._meat_kind = "HC2" if self._shares_df else request.kind
        robust_together = self._meat_kind in POWERS and not batch.sample.design.absorbed
        self._solved_together = self._classical or robust_together

        def blank(*shape: int) -> Array:
            """Return an array of NaN with a last axis for the fits."""
            return np.full((*shape, count), np.nan)

        self.params = blank(width)
        self.variances = blank(width)
        same_df = self._solved_together and not self._shares_df
        self.df = blank(1 if same_df else width)  # of each coefficient's t
        self.df_resid = blank()
        self.sigma2 = blank()
        self.rsquared = blank()
        self.scale = blank()
        self.nobs = np.zeros(count, int)
        self.tests = {name: HypothesisFigures(*blank(5)) for name in hypotheses}
        self._constant_at_origin = blank(len(self._constant))
        self._solve_all()

    def _solve_all(self) -> None:
        """Solve every fit and store its figures, by the quickest method that is accurate.

        Fits are first solved in batches. Inaccurate ones are solved again as ``ols`` would solve
        them, and any that remain get their own passes over the rows.
        """
        batch = self.batch
        waiting = np.zeros(len(batch.keys), bool)
        waiting[batch.wanted] = True
        with progress("Fitting", len(batch.wanted), "fits") as bar:
            inaccurate = [np.empty(0, int)]
            sets = batch.sets_solved_together() if self._solved_together else []
            if self._shares_df:
                sets = sets[:1]  # the responses that have every row
            # ``Stack.can_estimate`` does not know how a dummy that was passed over is explained.
            only_terms = all(hypothesis.is_term for hypothesis in self.hypotheses.values())
            dummies = batch.leading_dummies if only_terms else 0
            for fits in (slab for together in sets for slab in batch.slabs(together)):
                stack = solve_together(batch, fits, dummies)
                done = stack.accurate & self._record(fits, stack)
                waiting[fits] = ~done
                bar.update(done.sum())
                if not batch.sample.design.absorbed:  # or each fit has its own fixed effects
                    inaccurate.append(fits[~stack.accurate])
            for fits in batch.slabs(np.hstack(inaccurate)):
                done = self._solve_from_moments(fits)
                waiting[fits] = ~done
                bar.update(done.sum())
            if self._shares_df:
                self._use_shared_df(np.flatnonzero(~waiting))
            if waiting.sum() > _MOST_ALONE and not batch.in_memory:
                raise EslLinearError(
                    f"{counted(int(waiting.sum()), 'fit')} would each need their own passes over "
                    f"the chunks, as clustered fits do, and the limit is {_MOST_ALONE}. Fit fewer "
                    "at a time, or load the data into memory."
                )
            for fit in np.flatnonzero(waiting).tolist():
                self._solve_alone(fit)
                bar.update()
        self._erase(~(self.df_resid > 0) & (self.nobs < len(batch.kept)))
        if isinstance(batch, RangeBatch) and batch.in_memory:  # for windows that were not solved
            self.nobs = batch.ranges(batch.sample.source.table("Counting rows")).lengths
        if (originals := batch.originals) is not None:
            for array in self._arrays():
                array[...] = array[..., originals]

    def fit(self, position: int) -> Fit:
        """Return one of the fits as an ordinary fit."""
        sample = self.batch.sample_of(position)
        request = self.request
        unit = sample.unit if request.by_units else None
        if unit and len(group_sizes(sample.source, unit, "units").groups) < 2:
            request = Request(textbook=request.textbook)  # one unit's rows are just one series
        return least_squares_fit(sample).with_covariance(request)

    @property
    def coef(self) -> Array:
        """The coefficients about the origin of all the rows, where offsets cost no digits."""
        coef = self.params.copy()
        coef[: self.batch.sample.design.regressors[0]] = 0
        coef[self._constant] = self._constant_at_origin
        return coef

    @np.errstate(all="ignore")
    def _record(self, fits: Array, stack: Stack) -> Array:
        """Store the figures of fits solved together, and return whether each is accurate."""
        self._record_estimates(fits, stack)
        variances = _variances(stack.directions)
        accurate = np.ones(len(fits), bool)
        meats = None
        if not self._classical:
            meats = stack.meats(self.batch, fits, self._meat_kind)
            if self.request.textbook:  # which gives the formula's figure whatever the leverages
                meats.lone_rows[...] = 0
            unknown = _variances(stack.directions, meats.lone_rows) > TOO_MUCH_EXACT * variances
            largest = variances * np.maximum(np.abs(meats.meat).max(axis=(0, 1)), self.sigma2[fits])
            variances = np.where(unknown, np.nan, _variances(stack.directions, meats.meat))
            perfect = stack.rss == 0  # so it has no scores
            accurate = perfect | ~(variances * _TEST_INFLATION < largest).any(axis=0)
            variances = np.where(perfect, self.sigma2[fits], variances)
        self.variances[:, fits] = np.where(stack.estimated, variances, np.nan)
        for name, hypothesis in self.hypotheses.items():
            accurate &= self._record_test(self.tests[name], fits, stack, hypothesis, meats)
        return accurate

    def _record_test(
        self,
        test: HypothesisFigures,
        fits: Array,
        stack: Stack,
        hypothesis: BatchHypothesis,
        meats: Meats | None,
    ) -> Array:
        """Store some fits' Wald tests in ``test``, and return whether each is accurate."""
        directions = np.tensordot(hypothesis.matrix, stack.directions, 1)
        estimates = hypothesis.matrix @ stack.params
        meat = None if meats is None else meats.meat
        # The constraints are made orthonormal first, so that nearly parallel ones keep more digits.
        first = inverse_roots(_covariances(directions))
        whitener = first.matrices.swapaxes(0, 1)
        orthonormal = np.nan_to_num(_multiply(whitener, directions))
        second = inverse_roots(_covariances(orthonormal, meat))
        errors = _apply(whitener, estimates - hypothesis.values[:, None])
        squares = np.square(_apply(second.matrices.swapaxes(0, 1), errors)).sum(axis=0)
        df = np.count_nonzero(directions.any(axis=1), axis=0)

        estimable = self._is_estimable(stack, hypothesis)
        testable = np.broadcast_to(estimable, len(fits)).copy()
        if meats is not None:
            testable &= stack.rss > 0
            if meats.lone_rows.any():
                shares = np.nan_to_num(_covariances(orthonormal, meats.lone_rows).T)
                testable &= np.linalg.eigvalsh(shares)[:, -1] <= TOO_MUCH_EXACT
        test.scaled_fvalue[fits] = np.where(testable, squares / df, np.nan)
        test.df[fits] = df
        test.df_denom[fits] = stack.df_resid
        test.estimate[fits] = np.where(estimable, estimates[0], np.nan)
        test.variance[fits] = np.where(testable, _variances(directions[:1], meat)[0], np.nan)
        inflation = np.maximum(np.sqrt(first.inflation), second.inflation)
        return ~testable | (inflation <= _TEST_INFLATION)

    def _is_estimable(self, stack: Stack, hypothesis: BatchHypothesis) -> Array:
        """Return, for each fit, whether it has the coefficients that a hypothesis needs."""
        matrix = hypothesis.matrix
        if not hypothesis.is_term:
            return stack.can_estimate(matrix, self.batch.kept)
        # A test that averages over other terms, as type 3 does, cannot do without any of them.
        averages = (np.count_nonzero(matrix, axis=1) > 1).any()
        complete = stack.estimated[matrix.any(axis=0)].all(axis=0)
        return complete | ~averages

    def _record_estimates(self, fits: Array, stack: Stack) -> None:
        """Store some fits' coefficients, σ̂², R² and counts, which need no covariance."""
        self.params[:, fits] = np.where(stack.estimated, stack.params, np.nan)
        self.sigma2[fits] = quotient(stack.rss, stack.df_resid)
        self.scale[fits] = self.sigma2[fits] if self._classical else 1
        self.df_resid[fits] = stack.df_resid
        self.df[:, fits] = stack.df_resid
        self.rsquared[fits] = stack.rsquared
        self.nobs[fits] = stack.nobs
        origin = self.batch.pooled.estimate.origin[:-1, None]
        shift = stack.level + ((origin - stack.origin) * stack.coef).sum(axis=0)
        self._constant_at_origin[:, fits] = stack.coef[self._constant] + shift

    def _solve_from_moments(self, fits: Array) -> Array:
        """Solve some fits as ``ols`` does, in one pass. Return whether each one is done."""
        batch = self.batch
        done = np.ones(len(fits), bool)
        too_few_rows = self.nobs[fits] < min(len(batch.kept), 2)
        self._erase(fits[too_few_rows])
        if len(fits := fits[~too_few_rows]):
            found = batch.reduce("Fitting with care", partial(_chunk_moments, fits), _merge_moments)
            solved = [least_squares_fit(replace(batch.sample, moments=m)) for m in found if m]
            done[~too_few_rows] = self._record(fits, Stack.of_fits(solved))
        return done

    def _use_shared_df(self, fits: Array) -> None:
        """Turn some responses' HC2 tests into those of "robust", with the df of one of them."""
        varying = fits[self.sigma2[fits] > 0]
        if not len(varying):
            return
        with quietly():
            fit = self.fit(int(varying[0]))
        self.df[:, fits] = np.reshape(fit.reference_of(fit.estimate.directions).df, (-1, 1))
        for name, hypothesis in self.hypotheses.items():
            directions = _estimated_directions(fit.estimate, hypothesis.matrix)
            found = wald(fit, directions, np.ones(len(directions)))
            test = self.tests[name]
            test.scaled_fvalue[fits] *= np.nan if np.isnan(found.fvalue) else found.shrinkage
            test.df_denom[fits] = found.df_denom

    def _solve_alone(self, position: int) -> None:
        """Make one fit with its own passes over the rows, and keep its figures or its error."""
        try:
            with quietly():
                fit = self.fit(position)
        except EslLinearError as error:
            self.failures[position] = str(error)
            self._erase(np.array([position]))
            return
        estimate = fit.estimate
        stack = Stack.of_fits([fit])
        self._record_estimates(np.array([position]), stack)

        def unscaled_variances(directions: Array) -> Array:
            """Return the variances of some contrasts, divided by the fit's ``scale``."""
            if self._classical:
                return np.square(directions).sum(axis=1)
            return fit.covariance.variances(directions)

        known = ~np.isnan(estimate.params)
        directions = estimate.directions * known[:, None]
        self.variances[:, position] = np.where(known, unscaled_variances(directions), np.nan)
        self.df[:, position] = fit.reference_of(estimate.directions).df
        for name, hypothesis in self.hypotheses.items():
            rows = hypothesis.matrix[:, known].any(axis=1)
            if not (rows.any() and self._is_estimable(stack, hypothesis)[0]):
                for array in self.tests[name]:
                    array[position] = np.nan
                continue
            tested = _estimated_directions(estimate, hypothesis.matrix)
            estimates = hypothesis.matrix[rows] @ stack.params[:, 0]
            found = wald(fit, tested, estimates - hypothesis.values[rows])
            test = self.tests[name]
            test.scaled_fvalue[position] = found.fvalue * self.scale[position]
            test.df[position] = found.df
            test.df_denom[position] = found.df_denom
            test.estimate[position] = estimates[0]
            test.variance[position] = unscaled_variances(tested[:1])[0]

    def _arrays(self) -> list[Array]:
        """Return every array of figures but ``nobs``."""
        of_tests = [array for test in self.tests.values() for array in test]
        of_coefficients = [self.params, self.variances, self.df, self._constant_at_origin]
        return [*of_coefficients, self.df_resid, self.sigma2, self.rsquared, self.scale, *of_tests]

    def _erase(self, fits: Array) -> None:
        """Set all the figures of some fits to NaN, except their numbers of rows."""
        for array in self._arrays():
            array[..., fits] = np.nan


def _estimated_directions(estimate: Estimate, contrasts: Array) -> Array:
    """Return the directions of some contrasts, less any that have only aliased coefficients."""
    known = ~np.isnan(estimate.params)
    return contrasts[contrasts[:, known].any(axis=1)][:, known] @ estimate.directions[known]


def _chunk_moments(fits: Array, batch: Batch, table: Table) -> list[Moments | None]:
    """Return each fit's moments in one chunk, or None if it has no rows there."""
    return batch.moments(table, fits.tolist())


def _merge_moments(chunks: Sequence[list[Moments | None]]) -> list[Moments | None]:
    """Return each fit's moments over all the chunks."""
    return [merged(of_one_fit) for of_one_fit in zip(*chunks)]
