"""What the robust covariances share: a full meat, its rounding error, and Wald's F-test."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from esl_linear._checks import counted
from esl_linear._inference.covariance.base import Covariance, Denominator, Wald, f_pvalue
from esl_linear._inference.covariance.scores import MOST_EXACT_SHARE, Scores
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import EPS, column_norms, quotient, triangular, triangular_inverse
from esl_linear._types import Array

RESOLUTION = 1e-13  # the least that a sum of squared scores resolves, beside its largest term
_WIDEST_RANGE = 1e-5  # variances further apart than this leave the least under eleven digits

TOO_MUCH_EXACT = (
    MOST_EXACT_SHARE + 1e-9
)  # so that rounding does not decide a share of exactly a tenth
_SCORE_ERROR = 32 * EPS  # of a score, in proportion, if the design is well conditioned


@dataclass(frozen=True, kw_only=True)
class Sandwich(Covariance):
    """A covariance whose meat is a sum of products of scores.

    If its variances differ hugely, the meat is held along its principal ``axes`` A, as A M Aᵀ,
    where the large ones cannot round the small ones away.
    """

    axes: Array | None = None
    floor: float = 0.0  # a variance below this cannot be told from rounding error
    exact_parts: tuple[Array, ...] = ()  # the matrices N of ``exact_fits.py``
    robust = True
    f_denominator: ClassVar[Denominator] = None
    f_name = "Wald F"

    @classmethod
    def of_meat(
        cls, scores: Scores, meat: Array, along: Callable[[Array], Array], **fields: Any
    ) -> Self:
        """Return the covariance with this meat.

        ``along(axes)`` must compute the meat again from the scores, rotated to other axes.
        """
        estimate = scores.estimate
        sigma2 = float(quotient(estimate.rss, estimate.df_resid))
        if estimate.perfect:
            return replace(cls(meat=np.full_like(meat, sigma2), **fields), exact_parts=())
        if (axes := _principal_axes_if_needed(meat)) is not None:
            meat = along(axes)
        largest = np.abs(meat).max(initial=sigma2)
        floor = RESOLUTION * largest
        if axes is not None:
            floor = min(floor, _score_error(scores, largest) ** 2)
        floor = max(floor, fields.pop("floor", 0))
        return cls(meat=meat, axes=axes, floor=floor, **fields)

    def between(self, directions: Array) -> Array:
        rotated = self._along_axes(directions)
        return rotated @ self.meat @ rotated.T

    def variances(self, directions: Array) -> Array:
        rotated = self._along_axes(directions)
        variances = np.einsum("ij,ij->i", rotated @ self.meat, rotated)
        variances[
            (variances < self._rounding_error(directions)) | self.lacks_standard_error(directions)
        ] = np.nan
        return variances

    def lacks_standard_error(self, directions: Array) -> Array:
        """Return, for each contrast, whether over a tenth of its variance shows in no residual."""
        shares = [column_norms(n @ directions.T) ** 2 for n in self.exact_parts]
        most = np.max([np.zeros(len(directions)), *shares], axis=0)
        return most > TOO_MUCH_EXACT * column_norms(directions.T) ** 2

    def share_without_residuals(self, directions: Array) -> Array:
        """Return the share of each contrast's classical variance along which the meat is zero."""
        if self.axes is None:  # a meat with a zero variance is always held along its axes
            return np.zeros(len(directions))
        empty = self.axes[:, np.diag(self.meat) <= self._rounding_error(self.axes.T)]
        return quotient(np.square(directions @ empty).sum(axis=1), column_norms(directions.T) ** 2)

    def cautions(self, directions: Array) -> list[str]:
        if not self.lacks_standard_error(directions).any():
            return []
        return [f"A standard error is NaN where {self.why_no_standard_error}"]

    @property
    def why_no_standard_error(self) -> str:
        """Why a standard error is NaN, and what to do. It follows a colon."""
        return (
            "it depends on a row that the model fits exactly (leverage 1), such as the only row at "
            "a level. That row's residual is always 0, so its variance cannot be estimated. "
            "Merge the level with another, or use cov_type='nonrobust'."
        )

    def matrix(self, estimate: Estimate) -> Array:
        """Return the formula's matrix, even for coefficients whose standard errors are withheld."""
        return Covariance.matrix(replace(self, exact_parts=()), estimate)

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        squares = float(np.square(effects[given:]).sum())
        df = len(effects) - given
        if self._is_empty:
            return self.no_test(df, squares)
        if any(
            np.linalg.norm(n @ basis[:, given:], 2) ** 2 > TOO_MUCH_EXACT for n in self.exact_parts
        ):
            return self.no_test(
                df,
                squares,
                "There is no F-test, because for part of the hypothesis "
                f"{self.why_no_standard_error}",
            )
        # Along their own principal axes, contrasts of small variance keep their digits.
        axes = np.linalg.eigh(self.between(basis.T))[1]
        rotated = (basis @ axes).T
        matrix = self.between(rotated)
        if problem := self._why_singular(rotated, matrix, given):
            return self.no_test(df, squares, problem)
        # A triangular whitener tests each effect given those before it.
        whitener = triangular_inverse(triangular((axes @ np.linalg.cholesky(matrix)).T))
        fvalue = float(np.square((effects @ whitener)[given:]).mean())
        return self._test_statistic(fvalue, (basis @ whitener).T[given:], squares)

    @property
    def _is_empty(self) -> bool:
        """Whether there is no variance, as in a perfect fit."""
        return not (self.meat != 0).any() or bool(np.isnan(self.meat).all())

    def _test_statistic(self, fvalue: float, directions: Array, squares: float) -> Wald:
        """Return the F-test of these contrasts, given their Wald statistic over their number."""
        df = len(directions)
        df_denom = self.reference.df
        return Wald(fvalue, float(f_pvalue(fvalue, df, df_denom)), df, squares, None, df_denom)

    def _hotelling_test(self, fvalue: float, df: int, wishart_df: float, squares: float) -> Wald:
        """Return Hotelling's T² test, for a meat that is Wishart with so many df."""
        if not (df_denom := wishart_df - df + 1) > 0:
            problem = (
                f"There is no F-test: the covariance has too few degrees of freedom for "
                f"{counted(df, 'constraint')}. Test fewer at once."
            )
            return self.no_test(df, squares, problem)
        shrinkage = df_denom / wishart_df
        pvalue = float(f_pvalue(fvalue * shrinkage, df, df_denom))
        return Wald(fvalue * shrinkage, pvalue, df, squares, None, df_denom, shrinkage)

    def _why_singular(self, basis: Array, matrix: Array, given: int) -> str | None:
        """Return why there is no F-test if the covariance ``matrix`` is singular, else None."""
        variances = np.diag(matrix)
        rounding = self._rounding_error(basis)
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

    def _along_axes(self, directions: Array) -> Array:
        """Return the directions in the coordinates in which the meat is held."""
        return directions if self.axes is None else directions @ self.axes

    def _rounding_error(self, directions: Array) -> Array:
        """Return, for each contrast, the largest variance that could be rounding error alone."""
        terms = self._along_axes(directions) ** 2 @ np.abs(np.diag(self.meat))
        return np.maximum(self.floor * column_norms(directions.T) ** 2, RESOLUTION * terms)


def _principal_axes_if_needed(meat: Array) -> Array | None:
    """Return the meat's principal axes if its variances differ so much that it loses digits."""
    if not meat.size or not np.isfinite(meat).all():
        return None
    # The 1-norm bounds the largest variance, so a Cholesky factor settles most cases cheaply.
    with contextlib.suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(meat - _WIDEST_RANGE * np.linalg.norm(meat, 1) * np.eye(len(meat)))
        return None
    sizes = np.abs(np.linalg.eigvalsh(meat))
    return np.linalg.eigh(meat)[1] if sizes.min() < _WIDEST_RANGE * sizes.max() else None


def _score_error(scores: Scores, largest: float) -> float:
    """Return a bound on the length of the scores' rounding error.

    It comes from that of the residuals and that of the orthonormal columns.
    """
    estimate = scores.estimate
    lengths = scores.sample.moments.about(estimate.origin).lengths
    condition = (lengths[:-1] @ np.abs(estimate.bread)).max()
    size = max(lengths @ np.abs(estimate.residual_coef), largest**0.5)
    return float(_SCORE_ERROR * condition * size)
