"""What the robust covariances share: a full meat, its rounding error, and Wald's F-test."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from esl_linear._checks import counted
from esl_linear._inference.covariance.base import Covariance, Denominator, Wald, f_pvalue
from esl_linear._inference.covariance.scores import MOST_UNSEEN, Scores
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import EPS, column_norms, quotient, triangular, triangular_inverse
from esl_linear._types import Array

RESOLUTION = 1e-13  # the least that a sum of squared scores resolves, beside its largest term
_GRADED = 1e-5  # variances further apart than this leave the least under eleven digits

TOO_UNSEEN = MOST_UNSEEN + 1e-9  # so that rounding does not decide a share of exactly a tenth
_SCORE_ERROR = 32 * EPS  # of a score, in proportion, if the design is well conditioned


@dataclass(frozen=True, kw_only=True)
class Sandwich(Covariance):
    """A covariance whose meat is a sum of products of scores.

    If its variances differ hugely, the meat is held along its principal ``axes`` A, as A M Aᵀ,
    where the large ones cannot round the small ones away.
    """

    axes: Array | None = None
    floor: float = 0.0  # a variance below this cannot be told from rounding error
    unseen: tuple[Array, ...] = ()  # for each way of clustering, the N of ``unseen.py``
    robust = True
    f_denominator: ClassVar[Denominator] = None
    f_name = "Wald F"

    @classmethod
    def of_meat(
        cls, scores: Scores, meat: Array, along: Callable[[Array], Array], **fields: Any
    ) -> Self:
        """The covariance with this meat. ``along`` finds the meat again, along other axes."""
        estimate = scores.estimate
        sigma2 = float(quotient(estimate.rss, estimate.df_resid))
        if estimate.perfect:
            return replace(cls(meat=np.full_like(meat, sigma2), **fields), unseen=())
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
        """Whether too much of each contrast's variance is unseen."""
        shares = [column_norms(n @ directions.T) ** 2 for n in self.unseen]
        most = np.max([np.zeros(len(directions)), *shares], axis=0)
        return most > TOO_UNSEEN * column_norms(directions.T) ** 2

    def cautions(self, directions: Array) -> list[str]:
        if not self.unknown(directions).any():
            return []
        return [f"Some standard errors are NaN: {self.why_unseen}"]

    @property
    def why_unseen(self) -> str:
        """Why a figure is withheld, and what to do."""
        return (
            "rows of leverage 1 carry over a tenth of the variance, as the only row at a level "
            "does, and no residual shows theirs. Merge rare levels, or use the classical "
            "covariance."
        )

    def matrix(self, estimate: Estimate) -> Array:
        """The formula's matrix, also for coefficients whose standard errors are withheld."""
        return Covariance.matrix(replace(self, unseen=()), estimate)

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        squares, df = float(np.square(effects[given:]).sum()), len(effects) - given
        if self._is_empty:
            return self.no_test(df, squares)
        if any(np.linalg.norm(n @ basis[:, given:], 2) ** 2 > TOO_UNSEEN for n in self.unseen):
            return self.no_test(
                df, squares, f"There is no F-test, as in part of it {self.why_unseen}"
            )
        # Along their own principal axes, contrasts of small variance keep their digits.
        axes = np.linalg.eigh(self.between(basis.T))[1]
        turned = (basis @ axes).T
        matrix = self.between(turned)
        if problem := self._untestable(turned, matrix, given):
            return self.no_test(df, squares, problem)
        whitener = triangular_inverse(triangular((axes @ np.linalg.cholesky(matrix)).T))
        fvalue = float(np.square((effects @ whitener)[given:]).mean())
        return self._referred(fvalue, (basis @ whitener).T[given:], squares)

    @property
    def _is_empty(self) -> bool:
        """Whether there is no variance, as in a perfect fit."""
        return not (self.meat != 0).any() or bool(np.isnan(self.meat).all())

    def _referred(self, fvalue: float, directions: Array, squares: float) -> Wald:
        """The test of these contrasts, given their Wald statistic per constraint."""
        df, df_denom = len(directions), self.reference.df
        return Wald(fvalue, float(f_pvalue(fvalue, df, df_denom)), df, squares, None, df_denom)

    def _hotelling(self, fvalue: float, df: int, wishart: float, squares: float) -> Wald:
        """Hotelling's T², for a meat that varies as a Wishart matrix with so many df."""
        if not (df_denom := wishart - df + 1) > 0:
            problem = (
                f"There is no F-test: the covariance has too few degrees of freedom for "
                f"{counted(df, 'constraint')}. Test fewer at once."
            )
            return self.no_test(df, squares, problem)
        shrinkage = df_denom / wishart
        pvalue = float(f_pvalue(fvalue * shrinkage, df, df_denom))
        return Wald(fvalue * shrinkage, pvalue, df, squares, None, df_denom, shrinkage)

    def _untestable(self, basis: Array, matrix: Array, given: int) -> str | None:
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
