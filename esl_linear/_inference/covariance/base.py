"""What every covariance gives: the variances of contrasts, their distribution, and F-tests."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy import special

from esl_linear._checks import check_alpha, check_number, warn
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array

# The mean square under each F: the residuals', that of an error stratum, or none in a Wald test.
Denominator = Literal["residual", "stratum"] | None

DF_ARE_BOUNDS = (
    "A saved fit holds nothing about single clusters or rows, so the degrees of freedom here are a "
    "cautious lower bound. Fit the model again for the exact ones."
)

_CAPPED = 1e100  # SciPy's search for a quantile gives up here, as for a tiny fraction of a df


@dataclass(frozen=True)
class Reference:
    """The distribution of estimates over their standard errors: Student's t, or the normal curve.

    ``df`` is one number, or one for each contrast.
    """

    df: Any
    use_t: bool = True

    def bound(self, size: int) -> Reference | None:
        """Return a reference valid for so many tests, or None if the usual adjustments are."""
        return None

    def of_responses(self, share: Array) -> Reference:
        """Return the reference for new responses.

        Their means account for this ``share`` of their variances.
        """
        return self

    def special_rows(self, count: int) -> Array:
        """Return, for each of ``count`` contrasts, whether its test is not the usual t or z."""
        return np.zeros(count, bool)

    def unions(self, centre: Array, sd: Array, alpha: float) -> dict[int, Array]:
        """Return, by row, the confidence sets that have a gap, as rows of lower and upper limits.

        ``interval`` gives only the outer ends of such a set.
        """
        return {}

    def pvalues(self, scores: Array) -> Array:
        """Return the two-sided p-value of each t-score."""
        tail = -np.abs(scores)
        return 2 * (special.stdtr(self.df, tail) if self.use_t else special.ndtr(tail))

    def critical(self, alpha: float) -> Array:
        """Return the half-width of a 1 − α confidence interval, in standard errors."""
        return _t_critical(self.df, alpha) if self.use_t else -special.ndtri(alpha / 2)

    def interval(self, centre: Array, sd: Array, alpha: float) -> Array:
        """Return the confidence intervals, as columns of lower and upper limits."""
        with np.errstate(all="ignore"):  # with almost no degrees of freedom, t* is infinite
            half = self.critical(check_alpha(alpha)) * sd
        return np.column_stack([centre - half, centre + half])


def _t_critical(df: Array | float, alpha: float) -> Array:
    """Return the upper α/2 quantile of Student's t, or NaN where df is not positive."""
    df = np.where(np.greater(df, 0), df, np.nan)
    t = -special.stdtrit(df, alpha / 2)
    # Older SciPy stops at about 9 digits. One Newton step gives the rest.
    log_density = -(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5)
    density = np.exp(log_density) / np.sqrt(df)
    step = np.where(density > 0, (special.stdtr(df, -t) - alpha / 2) / density, 0)
    return np.where(t >= _CAPPED, np.inf, t + step)


class Wald(NamedTuple):
    """An F-test, and the sum of squares that the hypothesis costs."""

    fvalue: float
    pvalue: float
    df: int
    squares: float
    problem: str | None = None  # why there is no F, or a caution about it
    df_denom: float = math.nan
    shrinkage: float = 1.0  # F over the Wald statistic per constraint; below 1 in the HTZ test
    epsilon: float = 1.0  # Greenhouse and Geisser's factor on both df
    error_squares: float = math.nan  # the sum of squares of its error, if each test has its own

    @property
    def degrees(self) -> tuple[Any, float]:
        """The two degrees of freedom that the p-value is from."""
        if not self.epsilon < 1:
            return self.df, self.df_denom
        return self.df * self.epsilon, self.df_denom * self.epsilon

    def warn_if_needed(self) -> Wald:
        """Warn of the test's problem, if it has one, and return the test."""
        if self.problem:
            warn(self.problem)
        return self


def f_pvalue(fvalue: Array | float, df_num: Array | float, df_denom: Array | float) -> Array:
    """Return the upper tail probability of the F distribution."""
    return special.fdtrc(df_num, df_denom, fvalue)


@dataclass(frozen=True, kw_only=True)
class Covariance:
    """The classical covariance, and the base of all the others.

    Var(coef) = T M Tᵀ, for the estimate's bread T and the meat M. A contrast a has the *direction*
    aᵀT. In least squares the columns ZT are orthonormal, so M is well scaled whatever the data.
    """

    kind: str
    meat: Array  # here its diagonal
    reference: Reference

    options: ClassVar[tuple[str, ...]] = ()  # the names in cov_kwds
    robust: ClassVar[bool] = False  # so σ̂² is not the denominator of its F-tests
    f_denominator: ClassVar[Denominator] = "residual"
    # Whose degrees of freedom each contrast has, or None if all have those of ``reference``.
    df_name: ClassVar[str | None] = None
    f_name: ClassVar[str] = "F"
    tests_by_squares: ClassVar[bool] = True  # so ``of_squares`` can stand in for ``f_test``

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: Any) -> Covariance:
        """Return the covariance of this kind for a fit's scores, with the user's options."""
        return classical(scores.estimate)

    @property
    def description(self) -> str:
        """The covariance in words, to follow "The covariance is"."""
        return "classical"

    @property
    def cluster_columns(self) -> tuple[str | None, ...]:
        """For each way of clustering, its column if it has one."""
        return ()

    @property
    def cov_type(self) -> str:
        """The name that users know it by."""
        return self.kind

    @property
    def why_no_new_responses(self) -> str | None:
        """Why σ̂² is not the variance of a new response, if the covariance says that it is not."""
        return None

    @property
    def unadjusted(self) -> Covariance:
        """The covariance that the standard errors are from: itself, unless it wraps another."""
        return self

    @property
    def reminder(self) -> str | None:
        """What every table of tests must say of how they were made."""
        return None

    @property
    def pools_variances(self) -> bool:
        """Whether comparisons share their estimates of variance, as Tukey's method assumes."""
        return not self.df_name

    @property
    def f_test_note(self) -> str:
        """How a table's F-tests were made, if the ``description`` does not say enough."""
        return "Each F is the HTZ test, with its own df_denom." if self.f_name == "HTZ F" else ""

    def error_rows(self, estimate: Estimate) -> dict[str, tuple[float, float]]:
        """Return the df and the sum of squares of each row of error under an ANOVA table."""
        return {"Residual": (estimate.df_resid, estimate.rss)}

    def test_columns(self, tests: Collection[Wald]) -> dict[str, list[float]]:
        """Return the columns that say what distribution each F of a table is referred to."""
        return {"df_denom": [float(test.df_denom) for test in tests]}

    @property
    def estimated_options(self) -> dict[str, float]:
        """The options of ``estimate`` that were not given but found from the residuals."""
        return {}

    def reference_note(self, directions: Array) -> str | None:
        """Return a sentence on how these contrasts are tested, or None if by t or z."""
        return None

    def chi_square_pvalue(self, statistic: float, test: Wald) -> float:
        """Return the p-value of the large-sample, χ² form of an F-test."""
        return float(special.chdtrc(test.df, statistic)) if test.df else math.nan

    def same_kind(self, other: Covariance) -> bool:
        """Return whether two fits on the same rows estimate their covariances in the same way."""
        return self.description == other.description

    def reference_of(self, directions: Array) -> Reference:
        """Return the distribution of these contrasts' t-scores."""
        return self.reference

    def cautions(self, directions: Array) -> list[str]:
        """Return the notes that a table of these contrasts must print about their tests."""
        return []

    def between(self, directions: Array) -> Array:
        """Return the covariance matrix of the contrasts that have these directions."""
        return directions * self.meat @ directions.T

    def candidates(self, directions: Array) -> list[Array]:
        """Return the covariance matrices, of which an F-test takes the most cautious."""
        return [self.between(directions)]

    def variances(self, directions: Array) -> Array:
        """Return the variance of each contrast, or NaN where it cannot be estimated."""
        return np.einsum("ij,ij->i", directions * self.meat, directions)

    def contrast_variances(self, estimate: Estimate, working: Array) -> Array:
        """Return the variances of contrasts that are given in working coordinates."""
        return self.variances(working @ estimate.bread)

    def contrast_matrix(self, estimate: Estimate, working: Array) -> Array:
        """Return the covariance matrix of contrasts that are given in working coordinates."""
        return self.between(working @ estimate.bread)

    def of_params(self, estimate: Estimate) -> Array:
        """Return the variance of each coefficient, or NaN where there is none."""
        return np.where(np.isnan(estimate.params), np.nan, self.variances(estimate.directions))

    def matrix(self, estimate: Estimate) -> Array:
        """Return Var(β̂), with NaN in the rows and columns that have no variance."""
        matrix = self.contrast_matrix(estimate, estimate.working(np.eye(len(estimate.coef))))
        lost = np.isnan(self.of_params(estimate))
        matrix[lost] = matrix[:, lost] = np.nan
        return (matrix + matrix.T) / 2

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Return the F-test that the ``effects`` along some orthonormal columns are all 0.

        The first ``given`` of them are taken to be 0 already, and are not tested.
        """
        return self.of_squares(float(np.square(effects[given:]).sum()), len(effects) - given)

    def of_squares(self, squares: float, df: int) -> Wald:
        """Return the F-test of a sum of squares: F = (squares / df) / σ̂²."""
        fvalue = float(quotient(quotient(squares, df), self.meat.max(initial=0)))
        df_denom = self.reference.df
        return Wald(fvalue, float(f_pvalue(fvalue, df, df_denom)), df, squares, None, df_denom)

    def no_test(self, df: int, squares: float, problem: str | None = None) -> Wald:
        """Return a test whose F and p-value are NaN, with the ``problem`` that explains why."""
        df_denom = math.nan if self.df_name else self.reference.df  # only a test has its own df
        return Wald(math.nan, math.nan, df, squares, problem, df_denom)


def classical(estimate: Estimate) -> Covariance:
    """Return the classical covariance, σ̂²(XᵀWX)⁻¹."""
    meat = np.full(estimate.bread.shape[1], quotient(estimate.rss, estimate.df_resid))
    return Covariance(kind="nonrobust", meat=meat, reference=Reference(estimate.df_resid))


@dataclass(frozen=True, kw_only=True)
class FixedScale(Covariance):
    """The covariance when the variance of the errors is known: scale·(XᵀWX)⁻¹."""

    options = ("scale",)

    @classmethod
    def estimate(cls, scores: Scores, kind: str, scale: object = 1, **options: Any) -> Covariance:
        meat = np.full(scores.width, check_number("scale", scale))
        return cls(kind=kind, meat=meat, reference=Reference(scores.df_resid))

    @property
    def description(self) -> str:
        return "classical, with the variance of the errors taken as known"


# Coefficients whose tests are not symmetric about their estimates.

_PARALLEL = 1e-9  # the most that rounding turns a direction by


class CoefficientTest(Protocol):
    """The test of one estimate, in units of its standard error."""

    def pvalue(self, score: float) -> float:
        """Return the p-value of the null value ``score`` standard errors below the estimate."""

    def limits(self, alpha: float) -> tuple[float, float]:
        """Return the limits of a 1 − α confidence interval, less the estimate."""


@runtime_checkable
class TestWithGaps(Protocol):
    """A test whose confidence set may be a union of intervals."""

    def accepted(self, alpha: float) -> Array:
        """Return a row of lower and upper limits for each interval, less the estimate."""


@dataclass(frozen=True, kw_only=True)
class MixedReference(Reference):
    """A reference for some contrasts, of which a few have their own ``tests``, by row."""

    others: Reference
    tests: Mapping[int, CoefficientTest]
    size: int = 1  # of the family, for Bonferroni's adjustment

    def bound(self, size: int) -> Reference:
        return self.others.bound(size) or replace(self, size=size)

    def special_rows(self, count: int) -> Array:
        return self.others.special_rows(count) | np.isin(np.arange(count), list(self.tests))

    def unions(self, centre: Array, sd: Array, alpha: float) -> dict[int, Array]:
        sets = {
            row: centre[row] + sd[row] * test.accepted(alpha / self.size)
            for row, test in self.tests.items()
            if isinstance(test, TestWithGaps)
        }
        others = self.others.unions(centre, sd, alpha / self.size)
        sets |= {row: limits for row, limits in others.items() if row not in self.tests}
        return {row: limits for row, limits in sets.items() if len(limits) > 1}

    def pvalues(self, scores: Array) -> Array:
        pvalues = np.array(self.others.pvalues(scores))
        for row, test in self.tests.items():
            pvalues[row] = np.nan if np.isnan(scores[row]) else test.pvalue(scores[row])
        return np.minimum(pvalues * self.size, 1)

    def interval(self, centre: Array, sd: Array, alpha: float) -> Array:
        alpha = check_alpha(alpha) / self.size
        limits = self.others.interval(centre, sd, alpha)
        for row, test in self.tests.items():
            limits[row] = centre[row] + sd[row] * np.array(test.limits(alpha))
        return limits


def match_coefficients(directions: Array, coefficients: Array) -> dict[int, tuple[int, int]]:
    """Return a dict of the contrasts that are multiples of one coefficient.

    It maps each one's position to that coefficient's position and the multiple's sign.
    """
    if not coefficients.size:
        return {}
    rows, axes = (quotient(x, column_norms(x.T)[:, None]) for x in (directions, coefficients))
    found = {}
    cosines = rows @ axes.T
    for row, j in np.argwhere(np.abs(cosines) > 1 - _PARALLEL).tolist():
        sign = 1 if cosines[row, j] > 0 else -1
        if np.linalg.norm(rows[row] - sign * axes[j]) < _PARALLEL:
            found[row] = j, sign
    return found
