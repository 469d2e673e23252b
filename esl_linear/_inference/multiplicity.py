"""P-values and critical values that hold for a whole family of tests."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import special

from esl_linear._checks import check_alpha
from esl_linear._covariance.base import Reference
from esl_linear._inference.largest_score import (
    LogInflation,
    correlated_inflation,
    range_inflation,
    studentised_inflation,
)
from esl_linear._types import Adjust, Alternative, Array
from esl_linear.errors import EslLinearError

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
        """Return the unadjusted p-values of scores that are large when the null hypothesis is
        false.
        """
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
