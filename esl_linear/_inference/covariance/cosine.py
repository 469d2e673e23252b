"""The default HAC test: the cosine estimator of Lazarus, Lewis, Stock and Watson (2018)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from esl_linear._checks import counted
from esl_linear._data.groups import Groups
from esl_linear._data.table import Table
from esl_linear._inference.covariance.base import Covariance, Reference, Wald
from esl_linear._inference.covariance.hac import ScoreSeries, SeriesSandwich
from esl_linear._inference.covariance.satterthwaite import Degrees, WithEstimatedDf
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array

_MOST_TERMS = 100
_LEAST_PANEL_TERMS = 3
# The correction holds rows × cosines × columns numbers, from a sample of the rows if need be.
_USUAL_CELLS = 4_000_000
_MOST_CELLS = 30_000_000
_ROWS_PER_COLUMN = 30  # the fewest in a sample
_FEWEST_UNITS = 10  # a sample that expects fewer whole units might get none
_NULL = 1e-13  # a smaller variance, beside the largest, is rounding error


@dataclass(frozen=True, kw_only=True)
class Cosine(SeriesSandwich):
    """M = (2/ν) Σⱼ ΛⱼΛⱼᵀ, with Λⱼ = Σₜ sₜ cos(πj(t − ½)/N) for j from 1 to ν.

    Its z-scores follow t with ν degrees of freedom, which allows for the noise in M.
    """

    @classmethod
    def of_series(cls, series: ScoreSeries) -> Cosine:
        """Return the plain estimator, as a fit has it that is too wide for the correction."""
        terms = cosine_terms(series.length)
        if series.length < series.scores.sample.counts.used:
            # A panel's rows show the autocorrelation well, so a short one can afford more cosines.
            terms = max(terms, min(_LEAST_PANEL_TERMS, series.length - 1))
        waves, exact_parts = series.total(partial(_cosine_sums, series.length, terms))
        waves = waves * math.sqrt(2 / terms)
        return cls.of_meat(
            series.scores,
            waves @ waves.T,
            lambda axes: (axes.T @ waves) @ (axes.T @ waves).T,
            kind="cosine",
            reference=Reference(terms),
            exact_parts=exact_parts,
            order=series.order,
        )

    @property
    def cov_type(self) -> str:
        return "HAC"

    @property
    def description(self) -> str:
        return f"HAC, from {counted(self.reference.df, 'cosine')} {self.order}"

    def _test_statistic(self, fvalue: float, directions: Array, squares: float) -> Wald:
        """Return Hotelling's T² test, given the Wald statistic over the number of contrasts."""
        return self._hotelling_test(fvalue, len(directions), self.reference.df, squares)


@dataclass(frozen=True, kw_only=True)
class AdjustedCosine(WithEstimatedDf, Cosine):
    """The cosine estimator, corrected for this design as CR2 corrects the clustered one.

    Residuals lack the slow movements that a trend or a step has fitted, so the plain estimator is
    too small. Under an AR(1) working model, each contrast's variance is scaled up to be unbiased,
    and gets Satterthwaite's degrees of freedom.
    """

    rho: float
    true_meat: Array  # what the meat should average to, under the working model

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: Any) -> Covariance:
        series = ScoreSeries.of(scores)
        plain = Cosine.of_series(series)
        terms = plain.reference.df
        cells_per_row = max(terms * scores.width, 1)
        used = scores.sample.counts.used
        rows = min(used, max(_USUAL_CELLS // cells_per_row, _ROWS_PER_COLUMN * scores.width))
        if rows * cells_per_row > _MOST_CELLS or plain._is_empty:
            return plain
        clock = scores.sample.clock
        absorbed = [factor.columns for factor in scores.design.absorbed]
        absorbs_units = clock is not None and (clock.unit,) in absorbed
        model = WorkingSeries(WorkingRows.of(series, rows / used), absorbs_units)
        rho = options["rho"] if "rho" in options else model.estimate_rho()
        fields: dict[str, Any] = vars(plain) | {"kind": kind}
        return cls(
            **fields,
            degrees=model.cosine_degrees(rho, terms, series.length),
            rho=rho,
            true_meat=model.true_meat(rho),
        )

    @property
    def description(self) -> str:
        return f"{super().description}, corrected as for AR(1) errors with correlation {self.rho:g}"

    @property
    def near_unit_root(self) -> bool:
        """Whether the errors' autocorrelation is as high as the working model allows."""
        return self.rho >= _MOST_RHO

    @property
    def estimated_options(self) -> dict[str, float]:
        return {"rho": self.rho}

    def same_kind(self, other: Covariance) -> bool:
        return isinstance(other, Cosine) and other.order == self.order

    def variances(self, directions: Array) -> Array:
        return super().variances(directions) * self._corrections(directions)

    def contrast_matrix(self, estimate: Estimate, working: Array) -> Array:
        """Return the plain estimator's correlations, scaled to have the corrected variances."""
        directions = working @ estimate.bread
        scale = np.sqrt(self._corrections(directions))
        return super().between(directions) * scale * scale[:, None]

    def between(self, directions: Array) -> Array:
        """Return A V A for the plain estimate V, with the symmetric A that makes it unbiased.

        A solves A·E(V)·A = T for the true covariance T, and so is the geometric mean of T and
        the inverse of E(V). For one contrast, its square is the ratio of the two.
        """
        expected = directions @ self.degrees.expected @ directions.T
        root = _matrix_power(expected, 0.5)
        inverse_root = _matrix_power(expected, -0.5)
        true = directions @ self.true_meat @ directions.T
        correction = inverse_root @ _matrix_power(root @ true @ root, 0.5) @ inverse_root
        return super().between(correction @ directions)

    def _corrections(self, directions: Array) -> Array:
        """Return each contrast's true variance over the mean of its plain estimate."""
        true = np.einsum("ij,ij->i", directions @ self.true_meat, directions)
        expected = np.einsum("ij,ij->i", directions @ self.degrees.expected, directions)
        return np.divide(true, expected, out=np.ones_like(true), where=expected > _NULL * true)


def _matrix_power(matrix: Array, power: float) -> Array:
    """Return a power of a covariance matrix, with 0 along axes that have only rounding error."""
    variances, axes = np.linalg.eigh(matrix)
    kept = variances > _NULL * variances.max(initial=0)
    return axes[:, kept] * variances[kept] ** power @ axes[:, kept].T


def cosine_terms(length: int) -> int:
    """Return ⌊0.4·N^(2/3)⌋, from 1 to 100, in whole numbers so that no rounding decides it."""
    return max(n for n in range(1, _MOST_TERMS + 1) if n == 1 or 125 * n**3 <= 8 * length**2)


def _cosine_sums(length: int, terms: int, start: int, width: int, blocks: Iterable[Array]) -> Array:
    """Return the sums over time of the scores times each of ``terms`` cosine waves.

    The ``blocks`` of scores are consecutive, and begin at time ``start`` in a series of this
    ``length``. The waves are computed once, and shifted in phase for each block.
    """
    frequencies = np.pi * np.arange(1, terms + 1) / length
    sums = np.zeros((width, terms))
    waves = np.empty((0, 2 * terms))
    for block in blocks:
        if len(waves) < (count := block.shape[1]):
            angles = np.outer(np.arange(count) + 0.5, frequencies)
            waves = np.hstack([np.cos(angles), np.sin(angles)])
        cosines, sines = np.hsplit(block @ waves[:count], 2)
        sums += cosines * np.cos(start * frequencies) - sines * np.sin(start * frequencies)
        start += count
    return sums


# The working model that corrects the default HAC test: each unit's errors are AR(1).
#
# The model is not trusted to give the variance. It only says how far the cosine estimator falls
# short in this design, and how noisy it is, as independent errors do for CR2.

_MOST_RHO = 0.99
_RHO_STEP = 0.1  # of the search for a nearer peak of the likelihood
_DEPENDENT = 1e-6  # a combination of the columns of U that is shorter than this is rounding error
_USUAL_LEVERAGE = 4  # times the mean. A row with more is sampled more often, in proportion
_BATCH_CELLS = 2**21
_MOST_WORK = 2e9  # multiplications for one joint test


class WorkingRows(NamedTuple):
    """The rows of a fit, or a sample of them, in order of unit and then of time."""

    basis: Array  # their rows of U, over the root of their chance of being sampled
    resid: Array
    root_weights: Array
    periods: Array  # counted from 0
    units: Array  # a hash of each row's unit
    levels: Array  # a column of codes for each absorbed factor

    @classmethod
    def of(cls, series: ScoreSeries, share: float) -> WorkingRows:
        """Return about this ``share`` of the periods, or of a panel's units, from one pass."""
        scores = series.scores
        labels = scores.sample.clock.columns if scores.sample.clock else []
        work = partial(_sample_chunk, series.detached, share)
        rows = _concatenate(scores.reduce("HAC", work, _join_lists, labels))
        order = np.lexsort((rows.periods, rows.units))
        return cls(*(field[order] for field in rows))


def _join_lists(parts: Sequence[list[WorkingRows]]) -> list[WorkingRows]:
    """Return the blocks of all the chunks in one list."""
    return [block for part in parts for block in part]


def _concatenate(blocks: Sequence[WorkingRows]) -> WorkingRows:
    """Return the rows of several blocks as one record."""
    return WorkingRows(*map(np.concatenate, zip(*blocks)))


def _sample_chunk(
    series: ScoreSeries, share: float, scores: Scores, table: Table
) -> list[WorkingRows]:
    """Return the sampled rows of each block of one chunk.

    A hash decides, so the sample is the same however the rows are chunked. Rows with much leverage
    are favoured, so that a short spell of treatment in a long series is not missed.
    """
    if not table.n_used:
        return []
    clock = scores.sample.clock
    periods = series.periods_of(table)
    units = np.zeros(table.n_used, np.uint64)
    keys = periods
    if clock and clock.unit:
        groups, codes = Groups.of(table, clock.unit, "The units")
        units = groups.hashes[codes]
        # Whole units show the autocorrelation best. A few long ones are sampled as one series is.
        units_per_period = scores.sample.counts.used / series.length
        if share * units_per_period >= _FEWEST_UNITS or units_per_period >= series.length:
            keys = units
    draws = pd.util.hash_array(keys) / 2.0**64
    usual = _USUAL_LEVERAGE * scores.width / scores.sample.counts.used
    found = []
    for span, basis, resid in scores.blocks(table):
        chances = (share * np.maximum(np.einsum("ij,ij->j", basis, basis) / usual, 1)).clip(max=1)
        kept = np.flatnonzero(draws[span] < chances)
        rows = table.subset(span.start + kept)
        levels = scores.design.codes(rows.values, rows.at())
        found.append(
            WorkingRows(
                basis=(basis[:, kept] / np.sqrt(chances[kept])).T,
                resid=resid[kept],
                root_weights=np.sqrt(rows.weights),
                periods=periods[span][kept],
                units=units[span][kept],
                levels=np.array(levels, int).reshape(len(levels), len(kept)).T,
            )
        )
    return found


@dataclass(frozen=True)
class WorkingSeries:
    """Some rows whose errors are taken to be AR(1) within each unit."""

    rows: WorkingRows
    absorbs_units: bool

    def estimate_rho(self) -> float:
        """Return the autocorrelation with the highest restricted likelihood, to two decimals.

        That of the residuals would be too low, by far in a short series with a trend.
        """
        from scipy.optimize import minimize_scalar

        if not (self._gaps.any() and self.rows.resid.any()):
            return 0.0
        search = partial(minimize_scalar, self._deviance, options={"xatol": 1e-3})
        best = search(bounds=(-_MOST_RHO, _MOST_RHO)).x
        # With a lag of the response, the likelihood has a second peak, at which that lag's
        # coefficient and the autocorrelation trade places. Only the peak that is uphill from the
        # residuals' own autocorrelation describes the errors of the fitted model.
        resid = self.rows.resid
        later = np.flatnonzero(self._gaps == 1)
        pairs = resid[later], resid[later - 1]
        if squares := np.square(pairs).sum():
            start = np.clip(2 * (pairs[0] @ pairs[1]) / squares, -_MOST_RHO, _MOST_RHO)
            path = np.arange(start, best, math.copysign(_RHO_STEP, best - start))
            if len(path) > 2:
                falls = np.flatnonzero(np.diff([self._deviance(rho) for rho in path]) > 0)
                if len(falls):
                    around = path[falls[0]] + np.array([-_RHO_STEP, _RHO_STEP])
                    best = search(bounds=around.clip(-_MOST_RHO, _MOST_RHO)).x
        return round(float(best), 2) + 0.0  # adding 0.0 turns −0.0 into 0.0

    def true_meat(self, rho: float) -> Array:
        """Return Var(Uᵀε) under this autocorrelation, for errors of variance 1."""
        loadings = self._on_innovations(self.rows.basis, rho)
        return loadings.T @ loadings

    def cosine_degrees(self, rho: float, terms: int, length: int) -> CosineDegrees:
        """Return the moments of the estimator with so many cosines over ``length`` periods."""
        angles = np.outer(self.rows.periods + 0.5, np.arange(1, terms + 1) * np.pi / length)
        waves = np.cos(angles) * math.sqrt(2 / terms)
        # Each cosine's sum is wᵀe for a column w of these. As e = Mε, that is (Mw)ᵀε.
        weights = (self.rows.basis.T[:, None] * waves.T).reshape(-1, len(waves)).T
        weights = self._remove_absorbed(weights)
        weights -= (weights.T @ self._columns @ self._columns.T).T
        loadings = self._on_innovations(weights, rho).T.reshape(-1, terms, len(waves))
        flat = loadings.reshape(len(loadings), -1)
        return CosineDegrees(flat @ flat.T, loadings)

    @cached_property
    def _gaps(self) -> Array:
        """The number of periods since the unit's row before, or 0 where a unit starts."""
        same_unit = self.rows.units[1:] == self.rows.units[:-1]
        return np.append(0, np.diff(self.rows.periods) * same_unit)

    @cached_property
    def _columns(self) -> Array:
        """An orthonormal basis of the predictors on these rows, less the absorbed factors."""
        left, sizes, _ = np.linalg.svd(self._remove_absorbed(self.rows.basis), full_matrices=False)
        return left[:, sizes > _DEPENDENT]

    def _remove_absorbed(self, columns: Array) -> Array:
        """Return the columns less their means in each absorbed factor in turn.

        That is the exact projection for one factor or a balanced panel, and near enough otherwise.
        """
        for codes in self.rows.levels.T:
            columns = _remove_by_group(columns, self.rows.root_weights, codes)
        return columns

    def _steps(self, rho: float) -> tuple[Array, Array]:
        """Return each row's correlation with the row before, and the sd of its innovation."""
        correlations = np.where(self._gaps > 0, rho**self._gaps, 0)
        return correlations, np.sqrt(1 - correlations**2)

    def _on_innovations(self, weights: Array, rho: float) -> Array:
        """Return, for each weighted sum of the errors, its weights on independent innovations."""
        correlations, sd = self._steps(rho)
        # The innovations are Bε for a bidiagonal B, so the sum wᵀε has the weights B⁻ᵀw on them.
        bands = np.array([-correlations / sd, 1 / sd])
        return linalg.lapack.dtbtrs(bands, weights)[0]

    def _deviance(self, rho: float) -> float:
        """Return −2 times the restricted log-likelihood of an autocorrelation, less a constant."""
        correlations, sd = self._steps(rho)
        columns = np.column_stack([self.rows.root_weights, self._columns, self.rows.resid])
        columns[1:] -= correlations[1:, None] * columns[:-1]  # Prais and Winsten's transformation
        columns /= sd[:, None]
        constant = columns[:, 0]
        columns = columns[:, 1:]
        log_determinants = 2 * np.log(sd).sum()
        df = len(columns) - self._columns.shape[1]
        if self.absorbs_units:
            units = pd.factorize(self.rows.units)[0]
            columns = _remove_by_group(columns, constant, units)
            log_determinants += np.log(np.bincount(units, constant**2)).sum()
            df -= units.max() + 1
        diagonal = np.abs(np.diag(np.linalg.qr(columns, mode="r"))).clip(np.finfo(float).tiny)
        return float(
            log_determinants + 2 * np.log(diagonal[:-1]).sum() + 2 * df * np.log(diagonal[-1])
        )


def _remove_by_group(columns: Array, vector: Array, codes: Array) -> Array:
    """Return the columns less their projections on a ``vector`` within each group of rows."""
    unit = vector / np.sqrt(np.bincount(codes, vector**2))[codes]
    groups = sparse.csr_matrix((unit, (np.arange(len(codes)), codes)))
    return columns - groups @ (groups.T @ columns)


@dataclass(frozen=True)
class CosineDegrees(Degrees):
    """The degrees of freedom of V = Σⱼ ΛⱼΛⱼᵀ, where each Λⱼ is linear in normal innovations."""

    loadings: Array  # columns of U × cosines × innovations

    def half_variances(self, contrasts: Array) -> Array:
        width, terms, rows = self.loadings.shape
        if len(contrasts) > width**2:  # as for predictions
            squares = np.einsum("ks,kt->kst", contrasts, contrasts).reshape(len(contrasts), -1)
            return np.einsum("ki,ki->k", squares @ self._fourth_moments, squares)
        step = max(_BATCH_CELLS // (terms * rows), 1)
        found = []
        for start in range(0, len(contrasts), step):
            sums = np.tensordot(contrasts[start : start + step], self.loadings, 1)
            found += [np.square(block @ block.T).sum() for block in sums]
        return np.array(found)

    def joint_half_variance(self, contrasts: Array) -> float:
        size = len(contrasts)
        _, terms, rows = self.loadings.shape
        if rows * (size * terms) ** 2 > _MOST_WORK:
            # Take V to be Wishart, with the harmonic mean of the degrees of freedom along axes
            # that do not depend on how the hypothesis was written.
            axes = np.linalg.svd(contrasts)[0].T @ contrasts
            return float(self.half_variances(axes).sum() * (size + 1) / 2)
        blocks = _covariances(np.tensordot(contrasts, self.loadings, 1))
        traces = np.einsum("sjsk->jk", blocks)
        return float(np.einsum("sjtk,tjsk->", blocks, blocks) + np.square(traces).sum()) / 2

    def least_df(self) -> float:
        return 1.0

    @cached_property
    def _fourth_moments(self) -> Array:
        """The matrix that gives half the variance of any contrast's estimated variance.

        For the contrast l, that is its quadratic form in l ⊗ l.
        """
        blocks = _covariances(self.loadings).swapaxes(1, 2).reshape(len(self.loadings) ** 2, -1)
        return blocks @ blocks.T


def _covariances(loadings: Array) -> Array:
    """Return the covariance of contrast s's sum for cosine j with t's for k, at [s, j, t, k]."""
    flat = loadings.reshape(-1, loadings.shape[-1])
    return (flat @ flat.T).reshape(*loadings.shape[:2], *loadings.shape[:2])
