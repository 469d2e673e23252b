"""The covariance of the coefficients."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from esl_linear._checks import counted
from esl_linear._inference.reference import Reference
from esl_linear._inference.satterthwaite import DfBound, Satterthwaite
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array

_PROJECTION_ERROR = 1e-14  # what rounding leaves of a vector that is projected away
_CANCELLED = 1e-3  # a difference from 1 below this has lost three digits
RESOLUTION = 1e-13  # the least that a sum of squared scores resolves, beside its largest term
_GRADED = 1e-5  # variances further apart than this leave the least under eleven digits
_DEPENDS = 1e-7  # a smaller share of a contrast along a row of leverage 1 is rounding error


class FewClusters(NamedTuple):
    """A coefficient that rests on few clusters, in the way of clustering where they are fewest."""

    coefficient: str
    way: int
    effective: float  # the effective number of clusters
    single: bool  # one cluster all but determines it


class Clusters(NamedTuple):
    """Each way of clustering: its column if it has one, and its number of clusters."""

    columns: tuple[str | None, ...]
    counts: tuple[int, ...]
    fingerprints: tuple[str, ...]  # equal for equal clusters; some files of format 1 have none
    few: tuple[FewClusters, ...] | None = None

    def same_as(self, other: Clusters) -> bool:
        """Whether two fits on the same rows cluster them alike."""
        if self.fingerprints and other.fingerprints:
            return self.fingerprints == other.fingerprints
        same_counts = sorted(self.counts) == sorted(other.counts)
        return same_counts and set(self.columns) == set(other.columns)


class FullLeverage(NamedTuple):
    """Rows that the fit passes through, and a list of the coefficients that depend on them."""

    rows: int
    coefficients: str


@dataclass(frozen=True)
class Prior:
    """What ridge's posterior adds along the directions that the data say nothing about."""

    offsets: Array  # the means of the working columns
    deviations: Array  # the prior standard deviation of each coefficient
    seen: Array  # an orthonormal basis, on the penalised scale, of the other directions
    kept: Array | None = None  # columns with no penalty
    shares: Array | None = None  # the coefficients of every column on them

    def loadings(self, working: Array) -> Array:
        """Rows whose inner products are the covariances of these contrasts."""
        centred = working - np.outer(working[:, 0], self.offsets)
        if self.kept is not None:
            centred -= centred[:, self.kept] @ self.shares
        scaled = centred * self.deviations
        unseen = scaled - scaled @ self.seen @ self.seen.T
        unseen[column_norms(unseen.T) <= _PROJECTION_ERROR * column_norms(scaled.T)] = 0
        return unseen

    def of_params(self, estimate: Estimate) -> Array:
        """The variance of each coefficient, with no p × p array."""
        unseen = 1 - column_norms(self.seen.T) ** 2
        variances = self.deviations**2 * unseen
        redone = np.append(0, np.flatnonzero(unseen < _CANCELLED))  # and the intercept
        redone = redone if self.kept is None else np.append(redone, self.kept)
        rows = np.equal.outer(redone, np.arange(len(unseen))).astype(float)
        variances[redone] = column_norms(self.loadings(estimate.working(rows)).T) ** 2
        return variances


@dataclass(frozen=True)
class Covariance:
    """Var(coef) = T M Tᵀ, for the estimate's root T. A contrast a has the *loadings* aᵀT.

    In least squares the columns ZT are orthonormal, so M is well scaled whatever the data.
    A sandwich whose variances differ hugely is held along its principal ``axes`` A, as A M Aᵀ,
    where the large ones cannot round the small ones away.
    """

    kind: str
    middle: Array  # M, or its diagonal unless it is a sandwich
    reference: Reference
    floor: float = 0.0  # a sandwich cannot tell a variance below this from rounding error
    undefined: Array | None = None  # rows: directions whose variance has no estimate
    prior: Prior | None = None
    corrected: bool = False  # for small samples; of clusters and HAC
    lags: int | None = None
    clusters: Clusters | None = None
    full_leverage: FullLeverage | None = None
    axes: Array | None = None
    satterthwaite: Satterthwaite | DfBound | None = None  # of CR2, whose reference has no one df

    @property
    def description(self) -> str:
        """The covariance in words, to follow "The covariance is"."""
        if self.clusters:
            counts = " and ".join(f"{count:,}" for count in self.clusters.counts)
            correction = "" if self.corrected else ", uncorrected"
            kind = " (CR2)" if self.satterthwaite else ""
            return f"cluster-robust{kind}, with {counts} clusters{correction}"
        if self.kind == "fixed scale":
            return "classical, with the variance of the errors taken as known"
        if self.lags is not None:
            lags = f"{counted(self.lags, 'lag')} in the order of the rows"
            return f"Newey-West (HAC), with {lags}" + ", corrected" * self.corrected
        return f"heteroscedasticity-robust ({self.kind})" if self.robust else "classical"

    def same_kind(self, other: Covariance) -> bool:
        """Whether two least-squares fits on the same rows estimate their covariances alike."""
        if not (self.robust or other.robust):
            return True
        if (self.kind, self.corrected, self.lags) != (other.kind, other.corrected, other.lags):
            return False
        return not (self.clusters and other.clusters) or self.clusters.same_as(other.clusters)

    @property
    def robust(self) -> bool:
        """Whether this is a sandwich."""
        return self.middle.ndim == 2

    def reference_of(self, loadings: Array) -> Reference:
        """The distribution of these contrasts' z-scores."""
        if self.satterthwaite is None:
            return self.reference
        return replace(self.reference, df=self.satterthwaite.df(loadings))

    def cautions(self, loadings: Array) -> list[str]:
        """What a table of these contrasts must say about their tests."""
        if not isinstance(self.satterthwaite, DfBound) or self.satterthwaite.is_exact(loadings):
            return []
        return [
            "A saved fit holds nothing about single clusters, so the degrees of freedom here are a "
            "cautious lower bound. Fit the model again for the exact ones."
        ]

    def between(self, loadings: Array) -> Array:
        """The covariance matrix of several contrasts."""
        turned = self._turned(loadings)
        return self._weighted(turned) @ turned.T

    def _turned(self, loadings: Array) -> Array:
        return loadings if self.axes is None else loadings @ self.axes

    def rounding(self, loadings: Array) -> Array:
        """For each contrast, the variance that a sandwich cannot tell from rounding error."""
        terms = self._turned(loadings) ** 2 @ np.abs(np.diag(self.middle))
        return np.maximum(self.floor * column_norms(loadings.T) ** 2, RESOLUTION * terms)

    def _weighted(self, loadings: Array) -> Array:
        return loadings @ self.middle if self.robust else loadings * self.middle

    def variances(self, loadings: Array) -> Array:
        """The variance of each contrast, or NaN where it has no estimate."""
        turned = self._turned(loadings)
        variances = np.einsum("ij,ij->i", self._weighted(turned), turned)
        if self.robust:
            lost = variances < self.rounding(loadings)
            variances[lost | self.unknown(loadings)] = np.nan
        return variances

    def unknown(self, loadings: Array) -> Array:
        """Whether each contrast depends on a row of leverage 1."""
        if self.undefined is None:
            return np.zeros(len(loadings), bool)
        return column_norms(self.undefined @ loadings.T) > _DEPENDS * column_norms(loadings.T)

    def of_rows(self, estimate: Estimate, working: Array) -> Array:
        """The variances of contrasts given in working coordinates."""
        variances = self.variances(working @ estimate.root)
        if self.prior is not None:
            variances += column_norms(self.prior.loadings(working).T) ** 2
        return variances

    def among(self, estimate: Estimate, working: Array) -> Array:
        """The covariance matrix of contrasts given in working coordinates."""
        matrix = self.between(working @ estimate.root)
        if self.prior is not None:
            unseen = self.prior.loadings(working)
            matrix += unseen @ unseen.T
        return (matrix + matrix.T) / 2

    def of_params(self, estimate: Estimate) -> Array:
        """The variance of each coefficient."""
        variances = self.variances(estimate.in_data_units(estimate.root))
        if self.prior is not None:
            variances += self.prior.of_params(estimate)
        return np.where(np.isnan(estimate.params), np.nan, variances)

    def matrix(self, estimate: Estimate) -> Array:
        """Var(β̂), with NaN in the rows and columns that have no variance."""
        matrix = self.between(estimate.in_data_units(estimate.root))
        if self.prior is not None:
            unseen = self.prior.loadings(estimate.working(np.eye(len(matrix))))
            matrix += unseen @ unseen.T
        lost = np.isnan(self.of_params(estimate))
        matrix[lost] = matrix[:, lost] = np.nan
        return (matrix + matrix.T) / 2


def graded_axes(middle: Array) -> Array | None:
    """The principal axes of a sandwich, if it must be summed along them to keep its digits."""
    if not middle.size or not np.isfinite(middle).all():
        return None
    # The 1-norm bounds the largest variance, so a Cholesky factor settles most cases cheaply.
    with contextlib.suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(middle - _GRADED * np.linalg.norm(middle, 1) * np.eye(len(middle)))
        return None
    sizes = np.abs(np.linalg.eigvalsh(middle))
    return np.linalg.eigh(middle)[1] if sizes.min() < _GRADED * sizes.max() else None


def classical(estimate: Estimate) -> Covariance:
    """σ̂²(XᵀWX)⁻¹."""
    middle = np.full(estimate.root.shape[1], quotient(estimate.rss, estimate.df_resid))
    return Covariance("nonrobust", middle, Reference(estimate.df_resid))


def usual_lags(nobs: int) -> int:
    """Newey and West's ⌊4(N/100)^(2/9)⌋, in whole numbers so that no rounding decides it."""
    lags = 0
    while (lags + 1) ** 9 * 100**2 <= 4**9 * int(nobs) ** 2 and lags + 1 < nobs:
        lags += 1
    return lags
