"""P-values and critical values that hold for a whole family of tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np
from scipy import special

from esl_linear._checks import check_alpha
from esl_linear._inference.covariance.base import Reference
from esl_linear._types import Adjust, Alternative, Array
from esl_linear.errors import EslLinearError

# The distribution of the largest of several correlated scores.
#
# It is held as an inflation: the chance that some score passes a bound, over the chance that one
# given score does. That lies between 1 and the number of scores however far out the bound is, so
# the far tail keeps its digits. It is tabulated for normal scores and then averaged for Student's
# t.

LogInflation: TypeAlias = Callable[[Array], Array]  # of a bound on normal scores

_REACH = 9.0  # a normal tail beyond this is lost in rounding
_FARTHEST = 30.0  # the inflation has levelled off, and the normal tail does not yet underflow
_BOUNDS = _FARTHEST * np.linspace(0, 1, 401) ** 2  # closest where the inflation bends most
_SIGNED_BOUNDS = np.concatenate([-_BOUNDS[_BOUNDS < _REACH][:0:-1], _BOUNDS])
_ROUNDING = 1e-9  # correlations this close are the same
_LARGEST_LOADING = 0.995  # beyond this the integrand is too steep for a grid of modest size
_SAMPLING_WORK = 2**25  # points × scores², which keeps sampling under about a second
_SAMPLING_POWERS = (12, 18)  # the fewest and the most points, as powers of two
_NORMAL_DF = 1e16  # t is normal to rounding
_LARGEST_SCORE = 1e150  # its square is finite
_BLOCK = 256  # scores integrated at once, to bound memory

# A trapezoid rule for the log of the estimated scale, in standard deviations from its mode.
# Nodes spread out on the left, where the tail is long if there are few degrees of freedom.
_EVEN = np.arange(-14, 11, 0.125)
_NODES = _EVEN - np.exp(-_EVEN - 4)
_LOG_WIDTHS = np.log1p(np.exp(-_EVEN - 4))


def studentised_inflation(log_inflation: LogInflation, scores: Array, df: Array) -> Array:
    """Return the inflation for t-scores that share one estimate of scale, one for each df."""
    scores = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)[:, None]
    df = np.minimum(df, _NORMAL_DF)[:, None]
    inflation = np.empty(len(scores))
    for start in range(0, len(scores), _BLOCK):
        block = slice(start, start + _BLOCK)
        inflation[block] = _average_over_scale(log_inflation, scores[block], df[block])
    return inflation


def _average_over_scale(log_inflation: LogInflation, t: Array, df: Array) -> Array:
    """Return the ratio of the adjusted to the unadjusted p-value of each t-score.

    It is the mean of that ratio for a normal score t·s, over s = √(χ²/df), given that one score
    passes t.
    """
    mode = np.log((df + 1) / (df + np.maximum(t, 1) ** 2)) / 2
    log_scale = mode + _NODES / np.sqrt(2 * (df + 1))
    bounds = t * np.exp(log_scale)
    log_density = df * (log_scale - np.expm1(2 * log_scale) / 2)
    weights = special.softmax(_LOG_WIDTHS + log_density + special.log_ndtr(-bounds), axis=1)
    return np.sum(weights * np.exp(log_inflation(bounds)), axis=1)


@lru_cache(maxsize=32)
def range_inflation(means: int) -> LogInflation:
    """Return the log inflation for all pairs of independent means: Tukey's studentised range."""
    gap = np.sqrt(2) * _BOUNDS[:, None]
    top, step = np.linspace(-_REACH, _REACH, 241, retstep=True)
    top = top + gap / 2  # the largest mean
    below = special.ndtr(top)
    far_below = np.minimum(special.ndtr(top - gap) / below, 1)
    some_far_below = -np.expm1(special.xlog1py(means - 1, -far_below))
    density = means * _normal_density(top) * below ** (means - 1)
    tail = step * np.sum(density * some_far_below, axis=1)
    return _interpolate(_BOUNDS, tail, sides=2)


def correlated_inflation(correlation: Array, sides: int) -> LogInflation:
    """Return the log inflation for normal scores with these correlations, as in Dunnett's test."""
    bounds = _BOUNDS if sides == 2 else _SIGNED_BOUNDS
    correlation = _without_repeats(correlation, sides)
    loadings = _loadings(correlation)
    if loadings is None:
        return _interpolate(bounds, _sampled_tail(correlation, bounds, sides), sides)
    return _interpolate(bounds, _one_factor_tail(loadings, bounds, sides), sides)


def _interpolate(bounds: Array, tail: Array, sides: int) -> LogInflation:
    """Return a spline for log(adjusted p / unadjusted p) as a function of a normal score.

    ``tail`` is the chance that some score of the family passes each of the ``bounds``.
    """
    from scipy.interpolate import PPoly, make_interp_spline

    log_inflation = np.log(tail / (sides * special.ndtr(-bounds)))
    spline = PPoly.from_spline(make_interp_spline(bounds, log_inflation, k=5))
    return lambda bound: spline(np.clip(bound, bounds[0], bounds[-1]))


def _normal_density(z: Array) -> Array:
    """Return the standard normal density."""
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def _without_repeats(correlation: Array, sides: int) -> Array:
    """Return the correlations without any test that repeats an earlier one."""
    likeness = np.abs(correlation) if sides == 2 else correlation
    first = ~np.tril(likeness > 1 - _ROUNDING, -1).any(axis=1)
    return correlation[np.ix_(first, first)]


def _loadings(correlation: Array) -> Array | None:
    """Return the λ for which each correlation is λᵢλⱼ, as with a shared control, or None."""
    r = correlation - np.diag(np.diag(correlation))
    i, j = np.unravel_index(np.argmax(np.abs(r)), r.shape)
    if abs(r[i, j]) < _ROUNDING:
        return np.zeros(len(r))
    k = np.argmax(np.abs(r[i] * r[j]))
    has_third = abs(r[i, k] * r[j, k]) > _ROUNDING**2
    anchor = np.sqrt(abs(r[i, j] * r[i, k] / r[j, k] if has_third else r[i, j]))
    loadings = r[i] / anchor
    loadings[i] = anchor
    misfit = np.abs(np.triu(r - np.outer(loadings, loadings), 1)).max()
    return loadings if misfit < _ROUNDING and np.abs(loadings).max() < _LARGEST_LOADING else None


def _one_factor_tail(loadings: Array, bounds: Array, sides: int) -> Array:
    """Return the chance that some score passes each bound, if the correlations are λᵢλⱼ.

    Given their common factor the scores are independent, which leaves one integral (Dunnett 1955).
    """
    step = np.sqrt(1 - np.max(loadings**2)) / 4
    factor = np.arange(step / 2, _FARTHEST + _REACH, step)
    if sides == 1:  # with two sides the halves are equal
        factor = np.concatenate([-factor, factor])
    log_none_pass = np.zeros((len(bounds), len(factor)))
    for loading, count in zip(*np.unique(loadings.round(13), return_counts=True), strict=True):
        sd = np.sqrt(1 - loading**2)
        passes = special.ndtr((loading * factor - bounds[:, None]) / sd)
        if sides == 2:
            passes += special.ndtr((-loading * factor - bounds[:, None]) / sd)
        with np.errstate(divide="ignore"):  # a score may be sure to pass
            log_none_pass += count * np.log1p(-np.minimum(passes, 1))
    return sides * step * (-np.expm1(log_none_pass) @ _normal_density(factor))


def _sampled_tail(correlation: Array, bounds: Array, sides: int) -> Array:
    """Return the chance that some score passes each bound, for any correlations.

    It is the sum of the chances that each score is the largest and passes. That score is integrated
    exactly, and the others over one set of quasi-random points that serves every bound, so the tail
    falls steadily.
    """
    noise = _normal_points(len(correlation))
    counts, tails = np.zeros((2, len(bounds) + 1))
    for score in range(len(correlation)):
        lead = _least_to_lead(correlation, score, noise, sides)
        cell = np.searchsorted(bounds, lead)
        counts += np.bincount(cell, minlength=len(counts))
        tails += np.bincount(cell, special.ndtr(-lead), minlength=len(tails))
    leading_at_bound = np.cumsum(counts)[:-1] * special.ndtr(-bounds)
    leading_beyond = np.cumsum(tails[::-1])[::-1][1:]
    tail = sides * (leading_at_bound + leading_beyond) / noise.shape[1]
    # The whole is known to be 1. Take its error out of large chances and leave small ones be.
    return tail / (1 + tail * (1 - 1 / tail[0]))


def _normal_points(size: int) -> Array:
    """Return seeded quasi-random normal points as columns, with a row for all scores but one."""
    from scipy.stats import qmc

    power = int(np.clip(np.log2(_SAMPLING_WORK / size**2), *_SAMPLING_POWERS))
    cube = qmc.Sobol(size - 1, seed=0).random_base2(power)
    return special.ndtri(np.ascontiguousarray(cube.T) + 2.0**-31)  # off the grid, which has 0


def _least_to_lead(correlation: Array, score: int, noise: Array, sides: int) -> Array:
    """Return for each column of noise the least value at which one score is the largest.

    Given that score's value x, each of the others is r·x + e.
    """
    others = np.arange(len(correlation)) != score
    r = np.maximum(correlation[others, score], _ROUNDING - 1)[:, None]
    covariance = correlation[np.ix_(others, others)] - r * r.T
    # Unlike eigenvectors, the symmetric root is unique, so rounding cannot change the sample.
    values, vectors = np.linalg.eigh(covariance)
    e = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T @ noise
    lead = np.max(e / (1 - r), axis=0)
    return np.maximum(lead, np.max(e / (-1 - r), axis=0)) if sides == 2 else lead


MOST_DUNNETT_TESTS = 200  # the work grows as the fourth power, and is some seconds here
_SOLVED = 1e-11  # relative error in the level of a critical value; below that of the integrals
_NORMAL = 1e9  # df at which F is χ², to eight digits
_MOST_STEPS = 50  # the secant method takes about six


@dataclass(frozen=True)
class Adjustment:
    """How one family of ``size`` tests is adjusted.

    Tukey's method needs the number of ``means`` that are compared, and Dunnett's the tests'
    ``correlation``. Each test keeps its own degrees of freedom, so neither exceeds Bonferroni's.
    Scheffé's holds for every contrast in a space of some ``dimension``.
    """

    method: Adjust
    reference: Reference
    size: int
    alternative: Alternative = "two-sided"
    means: int = 0
    correlation: Array | None = None
    dimension: int = 1

    def __post_init__(self) -> None:
        check_sides(self.method, self.alternative)
        if self.method == "dunnett" and self.size > MOST_DUNNETT_TESTS:
            raise EslLinearError(
                f"Dunnett's adjustment takes at most {MOST_DUNNETT_TESTS} tests in a family, and "
                f"this one has {self.size}. Use adjust='holm', which takes any number."
            )

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without the cached table, which is a closure."""
        return Adjustment, tuple(getattr(self, field.name) for field in fields(self))

    def pvalues(self, scores: Array) -> Array:
        """Return the adjusted p-value of each t-score."""
        scores = np.asarray(scores, dtype=float)
        signed = {"two-sided": np.abs(scores), "greater": scores, "less": -scores}
        evidence, df = np.broadcast_arrays(signed[self.alternative], self._df)
        single = self._single_pvalues(evidence, df)
        if self.method == "scheffe":
            return special.fdtrc(
                self.dimension, np.minimum(df, _NORMAL), scores**2 / self.dimension
            )
        if self.size <= 1:
            return single
        if self.method in FROM_PVALUES:
            return FROM_PVALUES[self.method](single, self.size)
        return np.minimum(single * self._inflation(evidence, df), 1)

    def critical(self, alpha: float) -> Array | float:
        """Return how far joint 1 − α limits lie from the estimates, in standard errors."""
        alpha = check_alpha(alpha)
        df = self._df
        if self.method == "scheffe":
            fvalue = special.fdtri(self.dimension, np.minimum(df, _NORMAL), 1 - alpha)
            critical = np.sqrt(self.dimension * fvalue)
        elif self.method == "none" or self.size <= 1:
            critical = self._single_critical(alpha, df)
        elif self.method in ("bonferroni", "holm", "fdr"):
            critical = self._single_critical(alpha / self.size, df)
        elif self.method == "sidak":
            critical = self._single_critical(-np.expm1(np.log1p(-alpha) / self.size), df)
        else:
            distinct, position = np.unique(df, return_inverse=True)
            critical = self._joint_critical(alpha, distinct)[position].reshape(df.shape)
        return critical if critical.ndim else float(critical)

    @property
    def _sides(self) -> int:
        """The number of tails that count as evidence."""
        return 2 if self.alternative == "two-sided" else 1

    @property
    def _df(self) -> Array:
        """The degrees of freedom: infinite for the normal curve, and NaN where there are none."""
        df = np.asarray(self.reference.df if self.reference.use_t else np.inf, dtype=float)
        return np.where(df > 0, df, np.nan)

    @property
    def _most_inflation(self) -> int:
        """Bonferroni's bound on a joint p-value over the single one. Tukey's covers all pairs."""
        return self.means * (self.means - 1) // 2 if self.method == "tukey" else self.size

    @cached_property
    def _log_inflation(self) -> LogInflation:
        """The log of the joint p-value over the single one, as a function of a normal score."""
        if self.method == "tukey":
            return range_inflation(self.means)
        assert self.correlation is not None
        # A test with no variance has no correlations; it counts as independent of the rest.
        correlation = np.where(np.isfinite(self.correlation), self.correlation, np.eye(self.size))
        return correlated_inflation(correlation, self._sides)

    def _single_pvalues(self, evidence: Array, df: Array) -> Array:
        """Return the unadjusted p-values of scores that are large if the null is false."""
        tail = np.where(np.isinf(df), special.ndtr(-evidence), special.stdtr(df, -evidence))
        return self._sides * tail

    def _single_critical(self, level: float | Array, df: Array) -> Array:
        """Return the critical value of one unadjusted test at this significance level."""
        both_tails = 2 * level / self._sides
        with np.errstate(all="ignore"):  # t* is infinite with almost no df
            normal = Reference(df, use_t=False).critical(both_tails)
            return np.where(np.isinf(df), normal, Reference(df).critical(both_tails))

    def _inflation(self, evidence: Array, df: Array) -> Array:
        """Return the joint p-value of each t-score over its unadjusted one."""
        inflation = studentised_inflation(self._log_inflation, evidence.ravel(), df.ravel())
        return np.clip(inflation, 1, self._most_inflation).reshape(evidence.shape)

    def _joint_critical(self, alpha: float, df: Array) -> Array:
        """Return the family's critical value for each df.

        It solves level × inflation = α by the secant method in log level, starting from
        Bonferroni's.
        """
        least = np.log(alpha / self._most_inflation)
        most = np.log(alpha)
        log_level = np.full(len(df), least)
        critical, last_miss, step = np.zeros((3, len(df)))
        left = np.arange(len(df))  # those not yet solved
        for _ in range(_MOST_STEPS):
            critical[left] = self._single_critical(np.exp(log_level[left]), df[left])
            miss = most - log_level[left] - np.log(self._inflation(critical[left], df[left]))
            gain = last_miss[left] - miss
            stride = np.divide(step[left], gain, out=np.ones(len(left)), where=gain != 0)
            moved = np.clip(log_level[left] + miss * np.maximum(stride, 1), least, most)
            step[left] = moved - log_level[left]
            log_level[left] = moved
            last_miss[left] = miss
            left = left[np.abs(miss) > _SOLVED]
            if not left.size:
                break
        return critical


def check_sides(method: Adjust, alternative: Alternative) -> None:
    """Refuse one side for a method that has only two."""
    if method in ("tukey", "scheffe") and alternative != "two-sided":
        raise EslLinearError(
            f"{method.capitalize()}'s adjustment is two-sided. For one side, use adjust='dunnett' "
            "or 'holm'."
        )


def _holm(single: Array, size: int) -> Array:
    """Return Holm's (1979) step-down p-values, for a family of ``size`` tests."""
    order = np.argsort(single)  # NaN sorts last, so it spoils no other
    adjusted = np.empty(len(single))
    adjusted[order] = np.maximum.accumulate((size - np.arange(len(single))) * single[order])
    return np.minimum(adjusted, 1)


def _false_discovery(single: Array, size: int) -> Array:
    """Return Benjamini and Hochberg's (1995) p-values, for a family of ``size`` tests."""
    order = np.argsort(single)
    adjusted = np.empty(len(single))
    steps = size / np.arange(1, len(single) + 1) * single[order]
    adjusted[order] = np.fmin.accumulate(steps[::-1])[::-1]
    return np.minimum(adjusted, 1)


# The methods that need only the single p-values, and the size of their family.
FROM_PVALUES: dict[str, Callable[[Array, int], Array]] = {
    "fdr": _false_discovery,
    "holm": _holm,
    "bonferroni": lambda single, size: np.minimum(size * single, 1),
    "sidak": lambda single, size: -np.expm1(special.xlog1py(size, -single)),
    "none": lambda single, size: single,
}
