"""The default HAC test: the cosine estimator of Lazarus, Lewis, Stock and Watson (2018)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from esl_linear._checks import counted
from esl_linear._inference.covariance.base import Covariance, Reference, Wald
from esl_linear._inference.covariance.hac import IN_ROW_ORDER, ScoreSeries
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.covariance.satterthwaite import WithEstimatedDf
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.covariance.working_series import WorkingRows, WorkingSeries
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array

_MOST_TERMS = 100
_LEAST_PANEL_TERMS = 3
# The correction holds rows × cosines × columns numbers, from a sample of the rows if need be.
_USUAL_CELLS = 4_000_000
_MOST_CELLS = 30_000_000
_ROWS_PER_COLUMN = 30  # the fewest in a sample
_NULL = 1e-13  # a smaller variance, beside the largest, is rounding error


@dataclass(frozen=True, kw_only=True)
class Cosine(Sandwich):
    """M = (2/ν) Σⱼ ΛⱼΛⱼᵀ, with Λⱼ = Σₜ sₜ cos(πj(t − ½)/N) for j from 1 to ν.

    Its z-scores follow t with ν degrees of freedom, which allows for the noise in M.
    """

    order: str = IN_ROW_ORDER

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
        return cls(
            **vars(plain) | {"kind": kind},
            degrees=model.cosine_degrees(rho, terms, series.length),
            rho=rho,
            true_meat=model.true_meat(rho),
        )

    @property
    def description(self) -> str:
        return f"{super().description}, corrected as for AR(1) errors with correlation {self.rho:g}"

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
        root, inverse_root = _matrix_power(expected, 0.5), _matrix_power(expected, -0.5)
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
    """Return the sums Λ over consecutive blocks of scores, the first of which is at time ``start``.

    The waves are computed once, and shifted in phase for each block.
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
