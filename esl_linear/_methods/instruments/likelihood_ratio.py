"""Conditional likelihood-ratio tests, which are valid however weak the instruments are.

Anderson and Rubin's statistic is large when the tested value is wrong, but also when the
instruments disagree. The likelihood ratio is that statistic less its minimum, so only the first
cause remains. Its distribution depends on the instruments' strength, and is therefore taken
conditionally on an estimate of that strength (Moreira 2003).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import linalg

from esl_linear._inference.covariance.base import Reference, Wald, f_pvalue
from esl_linear._methods.instruments.anderson_rubin import (
    AndersonRubin,
    AndersonRubinCoefficientTest,
    crossings,
)
from esl_linear._types import Array

_QUADRATURE_NODES = 128
_LARGEST_STATISTIC = 1e15  # float64 tells no larger ratio from infinity


def conditional_pvalue(
    statistic: float, strength: float, tested: int, spare: int, df_denom: float
) -> float:
    """Return the p-value of a likelihood ratio, given the instruments' estimated strength.

    ``tested`` counts the constraints, and ``spare`` the instruments beyond one for each endogenous
    column. The ratio exceeds m when Q₁ + Q₂·m / (m + strength) does, where Q₁ and Q₂ are χ² with
    those degrees of freedom. Their sum is independent of the share of Q₁ in it, so the p-value is
    an integral over that share (Andrews, Moreira and Stock 2007). The sum is referred to F and not
    to χ², because the variance is estimated. So the test becomes Anderson and Rubin's F-test as the
    strength falls to zero, and the usual F-test as it grows.
    """
    if not statistic > 0:
        return math.nan if math.isnan(statistic) else 1.0
    shares, weights = _beta_quadrature(tested, spare)
    spare_weight = statistic / (statistic + max(strength, 0))
    thresholds = statistic / (shares + (1 - shares) * spare_weight)
    total = tested + spare
    return min(float(weights @ f_pvalue(thresholds / total, total, df_denom)), 1.0)


@cache
def _beta_quadrature(tested: int, spare: int) -> tuple[Array, Array]:
    """Return nodes and weights for a mean over the distribution Beta(tested / 2, spare / 2)."""
    if not spare:
        return np.ones(1), np.ones(1)
    # Writing the share as the squared sine of an angle removes the density's poles.
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
    angles = (nodes + 1) * math.pi / 4
    log_density = (tested - 1) * np.log(np.sin(angles)) + (spare - 1) * np.log(np.cos(angles))
    weights = weights * np.exp(log_density - log_density.max())
    return np.sin(angles) ** 2, weights / weights.sum()


@dataclass(frozen=True)
class LikelihoodRatioCoefficientTest(AndersonRubinCoefficientTest):
    """The test of the only endogenous coefficient, for any covariance (Kleibergen 2005)."""

    profile: Profile | None
    robust: bool  # whether the covariance is

    def test(self, shift: float) -> Wald:
        """Return the test that the coefficient lies ``shift`` units above its estimate.

        Its ``fvalue`` is the likelihood ratio.
        """
        count, df_denom, shrinkage = self.moments.degrees(1)
        if math.isnan(shrinkage):
            return Wald(math.nan, math.nan, 1, math.nan, None, df_denom)
        (point,) = self.moments.points({0: shift * self.unit})
        tests = []
        for variances in self.moments.variances:
            statistic, strength = _kleibergen_statistics(
                point,
                self.moments.effects * math.sqrt(shrinkage),
                variances,
                df_denom if self.robust else math.inf,
            )
            pvalue = conditional_pvalue(statistic, strength, 1, count - 1, df_denom)
            tests.append(Wald(statistic, pvalue, 1, math.nan, None, df_denom, shrinkage))
        # The most cautious candidate decides. One that is not positive definite has NaN.
        return max(tests, key=lambda test: np.nan_to_num(test.pvalue, nan=-1))

    def _boundaries(self, alpha: float) -> Array:
        """Return the tested values, less the estimate, at which the p-value crosses α."""
        # With many weak instruments the set may lie far from the two-stage estimate.
        peak = self.profile.best_shifts[0] / self.unit if self.profile else 0.0
        return crossings(lambda shift: self.test(shift).pvalue - alpha, peak)


def _kleibergen_statistics(
    point: Array, effects: Array, variances: Array, wishart_df: float
) -> tuple[float, float]:
    """Return the likelihood ratio at a point (1, d), and the strength that it is conditioned on.

    ``effects`` and ``variances`` are as in ``AndersonRubin``. ``wishart_df`` is the degrees of
    freedom of a robust covariance matrix, and infinite for the classical one. Both results are NaN
    if the instruments' covariance is not positive definite at the point.
    """
    across = np.array([-point[1], point[0]])  # a second point, which moves with the first stage
    cross_variances = np.tensordot(point, variances, 1)
    try:
        factor = linalg.cho_factor(np.tensordot(point, cross_variances, 1))
    except (linalg.LinAlgError, ValueError):  # the second is for NaN
        return math.nan, math.nan
    effect = point @ effects
    solved = linalg.cho_solve(factor, effect)
    covariance = np.tensordot(across, cross_variances, 1)
    # D: the first stage less its regression on g, which makes it independent of g.
    first_stage = across @ effects - covariance @ solved
    first_stage_variance = np.tensordot(across, np.tensordot(across, variances, 1), 1)
    first_stage_variance -= covariance @ linalg.cho_solve(factor, covariance)
    information = first_stage @ linalg.cho_solve(factor, first_stage)
    anderson_rubin = float(effect @ solved)
    score = float((first_stage @ solved) ** 2 / information) if information > 0 else 0.0
    # A covariance matrix that is estimated inflates the score statistic, the more so the more the
    # instruments disagree. This factor undoes that exactly for a Wishart matrix (Rao 1967).
    score /= 1 + max(anderson_rubin - score, 0) / wishart_df
    # The variance of D is taken as a multiple of V, since few clusters cannot estimate all of it.
    relative_variance = np.trace(linalg.cho_solve(factor, first_stage_variance)) / len(effect)
    strength = information / max(relative_variance, 1 / _LARGEST_STATISTIC)
    # The ratio is the larger root of m² − (AR − strength)·m − score·strength. Each branch is the
    # form of that root in which nothing cancels.
    gap = anderson_rubin - strength
    root = math.sqrt(gap**2 + 4 * score * strength)
    return (gap + root) / 2 if gap >= 0 else 2 * score * strength / (root - gap), float(strength)


@dataclass(frozen=True)
class Profile:
    """Likelihood-ratio tests of any linear hypothesis, such as that of a control's coefficient.

    If the endogenous coefficients are β̂ + d, a contrast's estimate moves by λᵀd, and what is left
    of its error is normal and independent of the first stage. A hypothesis is tested at the shift d
    that suits it best: the statistic is the least sum of the likelihood ratio of d and the Wald
    statistic of that remainder. This is the subvector test of Kleibergen (2021), in which each
    control is its own instrument.

    Both parts are ratios of quadratic forms in the point p = (1, d), with one denominator pᵀBp.
    Along the ``axes`` both forms are diagonal, so each test is a small eigenvalue problem.
    """

    axes: Array  # a column (1, d), times some factor, for each stationary point of the ratio
    scales: Array  # 1 / (1 + likelihood ratio) at each of those, so the first is 1
    strength: float  # the second-least stationary value of Anderson and Rubin's statistic
    spare: int  # the instruments beyond one for each endogenous column
    df_denom: float
    _critical_values: dict[tuple[float, float], float] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, moments: AndersonRubin) -> Profile | None:
        """Return the profile of the most cautious candidate covariance; None if none will do."""
        if math.isnan(moments.shrinkage):
            return None
        profiles = []
        for explained, variance in moments.quadratic_forms:
            if not variance[0, 0] > 0:
                continue
            # With B₀₀ = 1, pᵀBp is the errors' variance at p over their variance at the estimate.
            explained = explained * moments.shrinkage / variance[0, 0]
            variance = variance / variance[0, 0]
            try:  # B alone is singular if the instruments fit some combination exactly
                inverses, axes = linalg.eigh(variance, explained + variance)
            except linalg.LinAlgError:  # a two-way variance may be negative
                continue
            inverses = inverses[::-1].clip(1 / _LARGEST_STATISTIC, 1)
            statistics = 1 / inverses - 1
            scales = 1 / (1 + statistics - statistics[0])
            axes = axes[:, ::-1] * np.sqrt(scales / inverses) * np.append(1, moments.steps)[:, None]
            spare = moments.effects.shape[1] - len(moments.steps)
            profiles.append(cls(axes, scales, statistics[1], spare, moments.df_denom))
        return min(profiles, key=lambda profile: profile.strength, default=None)

    @property
    def best_shifts(self) -> Array:
        """The limited-information maximum-likelihood (LIML) estimate, less the two-stage one."""
        return self.axes[1:, 0] / self.axes[0, 0]

    def test(self, errors: Array, slopes: Array, remainder: Array, df_denom: float) -> Wald:
        """Return the joint test of some contrasts, with the likelihood ratio per constraint as F.

        ``errors`` are their estimates less the tested values, ``slopes`` has a row λ for each, and
        ``remainder`` is the covariance of what λᵀd leaves.
        """
        count = len(errors)
        df_denom = min(df_denom, self.df_denom)
        rows = np.column_stack([errors, slopes]) @ self.axes
        # Woodbury's identity avoids inverting the remainder, which is zero for a sum of endogenous
        # coefficients.
        total = remainder + rows @ rows.T
        inverse = np.eye(len(self.scales)) - rows.T @ np.linalg.lstsq(total, rows, None)[0]
        roots = np.sqrt(self.scales)
        largest = np.linalg.eigvalsh(inverse * roots * roots[:, None])[-1]
        statistic = max(1 / max(largest, 1 / _LARGEST_STATISTIC) - 1, 0)
        pvalue = self._pvalue(statistic, count, df_denom)
        return Wald(statistic / count, pvalue, count, math.nan, None, df_denom)

    def _pvalue(self, statistic: float, tested: int, df_denom: float) -> float:
        """Return the p-value of a likelihood ratio with so many constraints."""
        # The ratio and the strength that it is conditioned on have a fixed sum (Mikusheva 2010).
        strength = self.strength - statistic
        return conditional_pvalue(statistic, strength, tested, self.spare, df_denom)

    def critical_value(self, alpha: float, df_denom: float) -> float:
        """Return the likelihood ratio of one constraint whose p-value is α."""
        from scipy.optimize import brentq  # slow to import

        df_denom = min(df_denom, self.df_denom)

        def excess(log_statistic: float) -> float:
            """Return the p-value of this statistic, less α."""
            return self._pvalue(math.exp(log_statistic), 1, df_denom) - alpha

        if (alpha, df_denom) not in self._critical_values:
            bound = math.log(_LARGEST_STATISTIC)
            reachable = excess(bound) < 0 < excess(-2 * bound)
            root = brentq(excess, -2 * bound, bound) if reachable else math.inf
            self._critical_values[alpha, df_denom] = math.exp(root)
        return self._critical_values[alpha, df_denom]

    def confidence_sets(self, slopes: Array, remainders: Array, critical: float) -> ConfidenceSets:
        """Return the confidence sets of single contrasts, less their estimates.

        ``slopes`` has a row λ for each, and ``remainders`` the variance of what λᵀd leaves.
        """
        count = len(remainders)
        everything = ConfidenceSets(np.tile([-np.inf, np.inf], (count, 1)), np.zeros(count, bool))
        curvatures = 1 - (1 + critical) * self.scales
        if curvatures[1] <= 0:  # every shift is accepted
            return everything
        # Only the first curvature is negative. By the matrix determinant lemma, a shift e of the
        # contrast is then accepted just when  remainder + Σ (slope − e·first)² / curvature ≥ 0.
        first = self.axes[0]
        turned = slopes @ self.axes[1:]
        square = first**2 @ (1 / curvatures)
        linear = turned @ (first / curvatures)
        constant = remainders + turned**2 @ (1 / curvatures)
        discriminant = linear**2 - square * constant
        half_width = np.sqrt(discriminant.clip(0)) / abs(square)
        roots = (linear / square)[:, None] + np.outer(half_width, [-1, 1])
        if square < 0:
            return ConfidenceSets(roots, np.zeros(count, bool))
        has_gap = discriminant > 0
        return ConfidenceSets(np.where(has_gap[:, None], roots, everything.roots), has_gap)


class ConfidenceSets(NamedTuple):
    """For each contrast, an interval; or else every value outside an interval."""

    roots: Array  # a row with the two ends of that interval
    outside: Array  # whether the set is what lies outside it


@dataclass(frozen=True, kw_only=True)
class ProfileReference(Reference):
    """The tests and confidence intervals of some contrasts, each by the ``profile``."""

    profile: Profile
    slopes: Array  # a row λ for each contrast
    explained: Array  # the part of each variance that comes from λᵀβ̂
    sd: Array

    def special_rows(self, count: int) -> Array:
        """Return True for every contrast, as no test comes from the standard error alone."""
        return np.ones(count, bool)

    def pvalues(self, scores: Array) -> Array:
        """Return the p-values of values that lie ``scores`` standard errors below the estimates."""
        pvalues = np.full(len(scores), np.nan)
        remainders = (1 - self.explained / np.where(self.sd > 0, self.sd, np.nan) ** 2).clip(0)
        df = self._rounded_df()
        for row in np.flatnonzero(np.isfinite(scores + remainders) & (df > 0)):
            one = slice(row, row + 1)
            slopes = self.slopes[one] / self.sd[row]
            test = self.profile.test(scores[one], slopes, remainders[one, None], df[row])
            pvalues[row] = test.pvalue
        return pvalues

    def interval(self, centre: Array, sd: Array, alpha: float) -> Array:
        """Return columns with the least and the greatest value of each 1 − α confidence set."""
        sets = self._confidence_sets(sd, alpha)
        return centre[:, None] + np.where(sets.outside[:, None], [-np.inf, np.inf], sets.roots)

    def unions(self, centre: Array, sd: Array, alpha: float) -> dict[int, Array]:
        """Return, by row, the confidence sets that are two rays with a gap between them."""
        sets = self._confidence_sets(sd, alpha)
        return {
            row: centre[row] + np.array([-np.inf, *sets.roots[row], np.inf]).reshape(2, 2)
            for row in np.flatnonzero(sets.outside).tolist()
        }

    def _confidence_sets(self, sd: Array, alpha: float) -> ConfidenceSets:
        """Return each contrast's confidence set, less its estimate.

        ``sd`` may be larger than the contrast's own, as it is for a new response.
        """
        roots = np.where(sd == 0, 0, np.nan)[:, None].repeat(2, axis=1)
        outside = np.zeros(len(sd), bool)
        remainders = (sd**2 - self.explained).clip(0)
        df = np.where(sd > 0, self._rounded_df(), np.nan)
        for each_df in np.unique(df[df > 0]).tolist():
            rows = df == each_df
            critical = self.profile.critical_value(alpha, each_df)
            sets = self.profile.confidence_sets(self.slopes[rows], remainders[rows], critical)
            roots[rows], outside[rows] = sets
        return ConfidenceSets(roots, outside)

    def _rounded_df(self) -> Array:
        """Return each contrast's degrees of freedom, in few enough values to solve for each."""
        return round_df(np.broadcast_to(self.df, self.sd.shape))


def round_df(df: Array | float) -> Array:
    """Return degrees of freedom rounded to a tenth, or to a whole number if they are over 30."""
    return np.where(np.greater(df, 30), np.round(df), np.round(df, 1))
