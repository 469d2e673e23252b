"""What the robust covariances share: a full meat, its rounding error, and Wald's F-test."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from esl_linear._checks import counted
from esl_linear._covariance.base import Covariance, Wald, f_pvalue
from esl_linear._covariance.scores import Scores
from esl_linear._linalg.moments import EPS, column_norms, quotient, triangular, triangular_inverse
from esl_linear._types import Array

RESOLUTION = 1e-13  # the least that a sum of squared scores resolves, beside its largest term
_GRADED = 1e-5  # variances further apart than this leave the least under eleven digits
_DEPENDS = 1e-7  # a smaller share of a contrast along a row of leverage 1 is rounding error
_SCORE_ERROR = 32 * EPS  # of a score, in proportion, if the design is well conditioned


@dataclass(frozen=True, kw_only=True)
class Sandwich(Covariance):
    """A covariance whose meat is a sum of products of scores.

    If its variances differ hugely, the meat is held along its principal ``axes`` A, as A M Aᵀ,
    where the large ones cannot round the small ones away.
    """

    axes: Array | None = None
    floor: float = 0.0  # a variance below this cannot be told from rounding error
    undefined: Array | None = None  # rows: directions whose variance has no estimate

    robust = True
    f_name = "Wald F"

    @classmethod
    def of_meat(
        cls, scores: Scores, meat: Array, along: Callable[[Array], Array], **fields: Any
    ) -> Self:
        """The covariance with this meat. ``along`` finds the meat again, along other axes."""
        estimate = scores.estimate
        sigma2 = float(quotient(estimate.rss, estimate.df_resid))
        if estimate.perfect:
            return cls(meat=np.full_like(meat, sigma2), **fields)
        if (axes := _graded_axes(meat)) is not None:
            meat = along(axes)
        largest = np.abs(meat).max(initial=sigma2)
        floor = RESOLUTION * largest
        if axes is not None:
            floor = min(floor, _score_error(scores, largest) ** 2)
        floor = max(floor, fields.pop("floor", 0))
        return cls(meat=meat, axes=axes, floor=floor, **fields)

    def between(self, directions: Array) -> Array:
        turned = self._turned(directions)
        return turned @ self.meat @ turned.T

    def variances(self, directions: Array) -> Array:
        turned = self._turned(directions)
        variances = np.einsum("ij,ij->i", turned @ self.meat, turned)
        variances[(variances < self._rounding(directions)) | self.unknown(directions)] = np.nan
        return variances

    def unknown(self, directions: Array) -> Array:
        """Whether each contrast depends on a row of leverage 1."""
        if self.undefined is None:
            return np.zeros(len(directions), bool)
        return column_norms(self.undefined @ directions.T) > _DEPENDS * column_norms(directions.T)

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        squares, df = float(np.square(effects[given:]).sum()), len(effects) - given
        if not (self.meat != 0).any() or np.isnan(self.meat).all():  # the fit is perfect
            return self.no_test(df, squares)
        # Along their own principal axes, contrasts of small variance keep their digits.
        axes = np.linalg.eigh(self.between(basis.T))[1]
        turned = (basis @ axes).T
        matrix = self.between(turned)
        if problem := self._untestable(turned, matrix, given):
            return self.no_test(df, squares, problem)
        whitener = triangular_inverse(triangular((axes @ np.linalg.cholesky(matrix)).T))
        fvalue = float(np.square((effects @ whitener)[given:]).mean())
        return self._referred(fvalue, (basis @ whitener).T[given:], squares)

    def _referred(self, fvalue: float, directions: Array, squares: float) -> Wald:
        """The test of these contrasts, given their Wald statistic per constraint."""
        df, df_denom = len(directions), self.reference.df
        return Wald(fvalue, float(f_pvalue(fvalue, df, df_denom)), df, squares, None, df_denom)

    def _untestable(self, basis: Array, matrix: Array, given: int) -> str | None:
        if self.unknown(basis).any():
            return (
                f"There is no F-test: it involves a row of leverage 1, whose variance "
                f"{self.kind} cannot estimate. Test the other coefficients."
            )
        variances, rounding = np.diag(matrix), self._rounding(basis)
        clear = np.flatnonzero(variances > rounding)
        sd = np.sqrt(variances[clear])
        correlations = matrix[np.ix_(clear, clear)] / sd / sd[:, None]
        rank = int((np.linalg.eigvalsh(correlations) > RESOLUTION * len(clear)).sum())
        if rank == len(matrix):
            return None
        size = counted(len(matrix), "constraint")
        if given:
            size += " with those of higher-order terms"
        fault = f"has rank {rank} along them"
        if (variances < -rounding).any():
            fault = "gives a combination of them a negative variance"
        return (
            f"There is no F-test: it has {size}, but the robust covariance {fault}. "
            "Test fewer at once."
        )

    def _turned(self, directions: Array) -> Array:
        return directions if self.axes is None else directions @ self.axes

    def _rounding(self, directions: Array) -> Array:
        """For each contrast, the variance that cannot be told from rounding error."""
        terms = self._turned(directions) ** 2 @ np.abs(np.diag(self.meat))
        return np.maximum(self.floor * column_norms(directions.T) ** 2, RESOLUTION * terms)


def _graded_axes(meat: Array) -> Array | None:
    """The principal axes of a sandwich, if it must be summed along them to keep its digits."""
    if not meat.size or not np.isfinite(meat).all():
        return None
    # The 1-norm bounds the largest variance, so a Cholesky factor settles most cases cheaply.
    with contextlib.suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(meat - _GRADED * np.linalg.norm(meat, 1) * np.eye(len(meat)))
        return None
    sizes = np.abs(np.linalg.eigvalsh(meat))
    return np.linalg.eigh(meat)[1] if sizes.min() < _GRADED * sizes.max() else None


def _score_error(scores: Scores, largest: float) -> float:
    """The length of the scores' error, from that of the residuals and of the coordinates."""
    estimate = scores.estimate
    lengths = scores.sample.moments.about(estimate.origin).lengths
    condition = (lengths[:-1] @ np.abs(estimate.bread)).max()
    size = max(lengths @ np.abs(estimate.residual_coef), largest**0.5)
    return float(_SCORE_ERROR * condition * size)
