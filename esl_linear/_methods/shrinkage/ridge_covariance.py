"""Ridge's covariances: in repeated samples of rows or of units, and the Bayesian posterior's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from esl_linear._data.table import Table
from esl_linear._inference.covariance.base import Covariance, Reference
from esl_linear._inference.covariance.cluster_grams import stacks_by_cluster
from esl_linear._inference.covariance.cluster_sums import (
    Clustering,
    scores_and_leverage,
    sum_by_cluster,
)
from esl_linear._inference.covariance.clustered import Clustered, Clusters
from esl_linear._inference.covariance.exact_fits import compress_exact_parts
from esl_linear._inference.covariance.kinds import register_kind
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms, triangular
from esl_linear._types import Array, RowValues

_PROJECTION_ERROR = 1e-14  # what rounding leaves of a vector that is projected away
_CANCELLED = 1e-3  # a difference from 1 below this has lost three digits
_ALWAYS_EXACT = 500  # units
_SMALL_LEVERAGE = 0.02  # ignoring a unit's leverage under this changes its part by 2% at most
_SPARE_ROWS = 200  # that a unit may gather, beyond its number of columns, before they are reduced

NO_INTERVALS = (
    "There are no p-values or confidence intervals, because they would ignore the bias. Use ols "
    "for those, or cov_type='posterior' for Bayesian credible intervals."
)


@dataclass(frozen=True)
class Prior:
    """What ridge's posterior adds along the directions that the data say nothing about."""

    offsets: Array  # the means of the working columns
    deviations: Array  # the prior standard deviation of each coefficient
    seen: Array  # an orthonormal basis, on the penalised scale, of the other directions
    kept: Array | None = None  # columns with no penalty
    shares: Array | None = None  # the coefficients of every column on them

    def rows(self, working: Array) -> Array:
        """Rows whose inner products are the covariances of these contrasts."""
        centred = working - np.outer(working[:, 0], self.offsets)
        if self.kept is not None:
            centred -= centred[:, self.kept] @ self.shares
        scaled = centred * self.deviations
        undetermined = scaled - scaled @ self.seen @ self.seen.T
        undetermined[column_norms(undetermined.T) <= _PROJECTION_ERROR * column_norms(scaled.T)] = 0
        return undetermined

    def of_params(self, estimate: Estimate) -> Array:
        """Return the variance that the prior adds to each coefficient, with no p × p array."""
        undetermined = 1 - column_norms(self.seen.T) ** 2
        variances = self.deviations**2 * undetermined
        inexact = np.append(
            0, np.flatnonzero(undetermined < _CANCELLED)
        )  # and the intercept, which depends on all
        inexact = inexact if self.kept is None else np.append(inexact, self.kept)
        rows = np.equal.outer(inexact, np.arange(len(undetermined))).astype(float)
        variances[inexact] = column_norms(self.rows(estimate.working(rows)).T) ** 2
        return variances


@dataclass(frozen=True, kw_only=True)
class Sampling(Covariance):
    """The covariance in repeated samples: σ̂² W XᵀX W, where W = (XᵀX + λI)⁻¹."""

    @property
    def description(self) -> str:
        """The words that name this covariance in a summary."""
        return "that of the estimates in repeated samples"

    def cautions(self, directions: Array) -> list[str]:
        """Return the warning that there are no intervals, unless the user asked for them."""
        return [NO_INTERVALS] if np.isnan(self.reference.df) else []


@register_kind("jackknife")
@dataclass(frozen=True, kw_only=True)
class Jackknife(Clustered):
    """The covariance in repeated samples of units: (G − 1)/G · Σ (β̂₋g − β̄)(β̂₋g − β̄)ᵀ.

    β̂₋g is the estimate without unit g, at the same λ and scaling. This is the sandwich CR3. The
    usual sandwich would be far too small for a wide fit, whose residuals are much smaller than its
    errors.
    """

    @classmethod
    def estimate(  # type: ignore[override]
        cls, scores: Scores, kind: str, groups: Sequence[RowValues] = (), **options: Any
    ) -> Covariance:
        """Return the jackknife covariance of a ridge fit, whose units ``groups`` names."""
        (way,) = sum_by_cluster(scores, groups, scores_and_leverage)
        changes, exact_parts = _changes_without_each_unit(scores, way)
        # The penalty keeps ridge's scores from adding up to 0, so they must be centred.
        changes = (changes - changes.mean(axis=0)) * np.sqrt(1 - 1 / way.count)
        return cls.of_meat(
            scores,
            changes.T @ changes,
            lambda axes: (changes @ axes).T @ (changes @ axes),
            kind=kind,
            reference=Reference(np.nan),
            exact_parts=compress_exact_parts([exact_parts]),
            clusters=Clusters.of([way]),
        )

    @property
    def why_no_standard_error(self) -> str:
        """Why a standard error is NaN, and what to do. It follows a colon."""
        return (
            "one unit alone determines it, with no penalty or almost none, so the other units "
            "cannot show its variance. Take its term out of keep, or use a larger lam."
        )

    def cautions(self, directions: Array) -> list[str]:
        """Return the reasons for any standard errors and intervals that are NaN."""
        no_intervals = [NO_INTERVALS] if np.isnan(self.reference.df) else []
        return super().cautions(directions) + no_intervals


def _changes_without_each_unit(scores: Scores, way: Clustering) -> tuple[Array, Array]:
    """Return what each unit adds to the estimate, and the directions that one unit determines.

    Both are rows in the bread's coordinates. By Woodbury's identity, a unit with the rows U and the
    residuals e adds (I − UᵀU)⁻¹Uᵀe. Among very many units, most have a UᵀU too small to matter.
    """
    changes = way.sums[:-1].T.copy()
    exact_parts = [np.empty((0, scores.width))]
    wanted = (way.sums[-1] > _SMALL_LEVERAGE) | (way.count <= _ALWAYS_EXACT)
    if not wanted.any():
        return changes, exact_parts[0]
    work = partial(_rows_by_unit, way, wanted)
    for unit, rows in scores.reduce("Jackknife", work, _merge_rows, [way.given]).items():
        _, lengths, axes = np.linalg.svd(np.vstack(rows), full_matrices=False)
        leverages = lengths**2
        exact = leverages > FULL_LEVERAGE
        gains = np.where(exact, -1, leverages / np.where(exact, 1, 1 - leverages))
        changes[unit] += gains * (axes @ changes[unit]) @ axes
        exact_parts.append(axes[exact])
    return changes, np.vstack(exact_parts)


def _rows_by_unit(
    way: Clustering, wanted: Array, scores: Scores, table: Table
) -> dict[int, list[Array]]:
    """Return each ``wanted`` unit's rows of the orthonormal predictors in one chunk, as blocks.

    Many rows are replaced by a QR triangle with the same cross-products.
    """
    units = way.codes(table)
    found: dict[int, list[Array]] = {}
    counts = np.zeros(way.count, int)
    for span, basis, _ in scores.blocks(table):
        if not (taken := wanted[units[span]]).any():
            continue
        for code, _, rows in stacks_by_cluster(units[span][taken], basis.T[taken], way.count):
            unit = int(code)
            found.setdefault(unit, []).append(rows.copy())  # a view would hold the whole block
            counts[unit] += len(rows)
            if counts[unit] > 2 * scores.width + _SPARE_ROWS:
                found[unit] = [triangular(np.vstack(found[unit]))]
                counts[unit] = scores.width
    return found


def _merge_rows(chunks: Sequence[dict[int, list[Array]]]) -> dict[int, list[Array]]:
    """Return, for each unit of several chunks, one block of rows that has its UᵀU."""
    found: dict[int, list[Array]] = {}
    for chunk in chunks:
        for unit, rows in chunk.items():
            found.setdefault(unit, []).extend(rows)
    return {unit: [triangular(np.vstack(rows))] for unit, rows in found.items()}


@dataclass(frozen=True, kw_only=True)
class Posterior(Covariance):
    """The Bayesian posterior covariance, σ̂² (XᵀX + λI)⁻¹, under the prior that λ implies."""

    prior: Prior | None = None  # if some directions have no data

    @property
    def description(self) -> str:
        """The words that name this covariance in a summary."""
        return "the Bayesian posterior's"

    def contrast_variances(self, estimate: Estimate, working: Array) -> Array:
        """Return the posterior variance of each contrast."""
        return (
            super().contrast_variances(estimate, working)
            + column_norms(self._prior_rows(working).T) ** 2
        )

    def contrast_matrix(self, estimate: Estimate, working: Array) -> Array:
        """Return the posterior covariance matrix of the contrasts."""
        prior_rows = self._prior_rows(working)
        return super().contrast_matrix(estimate, working) + prior_rows @ prior_rows.T

    def of_params(self, estimate: Estimate) -> Array:
        """Return the posterior variance of each coefficient."""
        return super().of_params(estimate) + (self.prior.of_params(estimate) if self.prior else 0)

    def _prior_rows(self, working: Array) -> Array:
        """Return rows whose inner products are the prior's part of the contrasts' covariance.

        That part is in the directions with no data. If there are none, the rows have no columns.
        """
        return self.prior.rows(working) if self.prior else working[:, :0]
