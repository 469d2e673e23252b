"""Tests and confidence intervals of a model whose terms were chosen by looking at the response.

There are three: Scheffé's bound, which covers any contrast; a coefficient's test in the full model;
and its test given that the model was chosen.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from esl_linear._checks import counted, listing
from esl_linear._inference.covariance.base import (
    Covariance,
    MixedReference,
    Reference,
    Wald,
    f_pvalue,
    match_coefficients,
)
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array

_SHARE_ON_BOUND = 0.1  # of α, in a conditional test
_HALVINGS = 32
_FEW_DF = 10  # a variance on fewer degrees of freedom is often wrong by half
_LEAST = 1e-300  # a smaller p-value is 0
_NO_CONSTANT = 1e-9  # of a direction's length: what rounding leaves of the constant in a slope
_NO_VARIANCE = (
    "P-values and confidence intervals are NaN. To allow for the choice of terms, they need the "
    "residual variance of the model with every term, and that model fits exactly. Choose on some "
    "rows, and test on others with refit(other_rows)."
)

# For each contrast that is a multiple of a coefficient: which coefficient, and the multiple's sign.
_Matches = dict[int, tuple[int, int]]


def scheffe_constant(alpha: float, dimension: int | Array, df: float | Array) -> Array:
    """Return √(d·F), where F is the upper α point on d and df degrees of freedom."""
    share = special.betaincinv(df / 2, np.divide(dimension, 2), alpha)
    with np.errstate(divide="ignore", over="ignore"):
        return np.sqrt(df * (1 - share) / share)


@dataclass(frozen=True)
class Truncated:
    """The test of a chosen coefficient, given that its model was chosen.

    Its z-score follows Student's t about an unknown centre, but is confined to the intervals in
    ``ends`` (Lee, Sun, Sun and Taylor 2016). Near an end, that alone gives enormous confidence
    intervals. So a tenth of α goes to Scheffé's bound, and the score is also confined to within
    that bound of the hypothesis (McCloskey 2024).
    """

    z: float
    ends: Array  # a row for each interval
    dimension: int  # of Scheffé's bound
    df: float
    scale: float  # one unit of z, in the standard errors that are printed

    def pvalue(self, score: float) -> float:
        """Return the p-value of the value that lies ``score`` standard errors below the estimate.

        It is the least α at which the test rejects.
        """
        centre = self.z - score / self.scale

        def rejects(log_alpha: float) -> bool:
            """Return whether the test rejects at the level exp(``log_alpha``)."""
            bound, level = self._split_level(math.exp(log_alpha))
            return min(self._log_tails(centre, bound)) < math.log(level / 2)

        least = math.log(_LEAST)
        return 0.0 if rejects(least) else math.exp(_bisect(rejects, 0, least))

    def limits(self, alpha: float) -> tuple[float, float]:
        """Return the 1 − α confidence limits, less the estimate, in printed standard errors."""
        bound, level = self._split_level(alpha)

        def accepts(side: int, shift: float) -> bool:
            """Return whether the centre z + ``shift`` passes in one tail: 0 lower, 1 upper."""
            return self._log_tails(self.z + shift, bound)[side] >= math.log(level / 2)

        lower = _bisect(partial(accepts, 1), bound, -bound)
        return lower * self.scale, _bisect(partial(accepts, 0), -bound, bound) * self.scale

    def _split_level(self, alpha: float) -> tuple[float, float]:
        """Return Scheffé's constant for its share of α, and the level left for the other test."""
        spent = _SHARE_ON_BOUND * alpha
        bound = float(np.fmin(scheffe_constant(spent, self.dimension, self.df), 1e150))
        return bound, (alpha - spent) / (1 - spent)

    def _log_tails(self, centre: float, bound: float) -> tuple[float, float]:
        """Return the log probabilities of a score below z and above z, if t has this centre.

        Both are given that the score lies between the ``ends``, and within ``bound`` of the centre.
        """
        if abs(z := self.z - centre) >= bound * (1 - 1e-12):
            return (0.0, -math.inf) if z > 0 else (-math.inf, 0.0)
        ends = self.ends - centre
        areas = _log_areas(np.vstack([ends.clip(-bound, z), ends.clip(z, bound)]), self.df)
        below, above = np.logaddexp.reduce(areas.reshape(2, -1), axis=1)
        whole = np.logaddexp(below, above)
        return below - whole, above - whole


def _bisect(holds: Callable[[float], bool], start: float, end: float) -> float:
    """Return the last point from ``start`` towards ``end`` at which a condition holds."""
    for _ in range(_HALVINGS):
        middle = (start + end) / 2
        start, end = (middle, end) if holds(middle) else (start, middle)
    return start


def _log_areas(ends: Array, df: float) -> Array:
    """Return the logarithm of the area under t between each pair of ends."""
    ends = np.where(ends.sum(axis=1, keepdims=True) > 0, -ends[:, ::-1], ends)  # in the left tail
    with np.errstate(all="ignore"):
        tail = special.stdtr(df, ends)
        squares = ends**2
        density = -(df + 1) / 2 * np.log1p(squares / df) - special.betaln(df / 2, 0.5)
        far = density - math.log(df) / 2 + np.log((1 + squares / df) / -ends)  # by Mills' ratio
        low, high = np.where(tail > _LEAST, np.log(tail), far).T
        return np.where(low < high, high + np.log(-np.expm1(low - high)), -np.inf)


@dataclass(frozen=True, kw_only=True)
class Scheffe(Reference):
    """Scheffé's bound on the z-scores of all contrasts in a space of this ``dimension`` at once."""

    dimension: int | Array  # one number, or one for each contrast
    scale: float | Array  # the full model's σ̂ over the one in the standard errors

    def bound(self, size: int) -> Scheffe:
        """Return self, since the bound already covers a family of any size."""
        return self

    def special_rows(self, count: int) -> Array:
        """Return True for each contrast: none has the usual t-test."""
        return np.ones(count, bool)

    def pvalues(self, scores: Array) -> Array:
        """Return the chance that the largest z-score in the whole space exceeds each of these."""
        return f_pvalue((scores / self.scale) ** 2 / self.dimension, self.dimension, self.df)

    def critical(self, alpha: float) -> Array:
        """Return the half-width of a 1 − α confidence interval, in standard errors."""
        return self.scale * scheffe_constant(alpha, self.dimension, self.df)

    def of_responses(self, share: Array) -> Reference:
        """Return the distribution for new responses, whose means have this ``share`` of variance.

        Only that share was open to the search, so only it is widened.
        """
        widening = (self.critical(0.05) / Reference(self.df).critical(0.05)) ** 2
        scale = np.sqrt(share * widening + (1 - share) * np.maximum(self.scale, 1) ** 2)
        return Scheffe(self.df, dimension=1, scale=scale)


class FullModelTests(NamedTuple):
    """For each chosen coefficient, what its test in the model of all the candidates needs."""

    shifts: Array  # the full model's coefficient less the chosen one's; NaN if it has no test
    sd: Array  # the full model's standard errors
    df: Array  # their degrees of freedom; infinite for the normal curve
    is_candidate: Array  # False for the intercept and the kept terms, which are in every model
    candidates: int  # the number of candidate columns
    untested: tuple[str, ...]  # the names of the coefficients whose shift is NaN


@dataclass(frozen=True, kw_only=True)
class FullModelReference(Reference):
    """Tests of coefficients in the full model, by Bonferroni's method, and of the rest by a bound.

    The full model does not depend on the response, so its tests hold jointly whichever of them a
    search goes on to report. Each array has an entry for each of ``rows``.
    """

    others: Scheffe  # for every contrast
    rows: Array  # the contrasts that are multiples of a coefficient
    shifts: Array  # the full model's estimate less the chosen one's, in the printed standard errors
    scales: Array  # the full model's standard error over the printed one
    full_df: Array
    multipliers: Array  # of the p-values
    candidates: int

    tested_name = "full coef"

    def bound(self, size: int) -> Reference:
        """Return tests that hold jointly for a family of ``size`` of these contrasts."""
        if len(self.rows) < np.size(self.others.dimension):
            return self.others
        if size == 1:
            return self
        # Any coefficient that is not a candidate enlarges the family of all the candidates.
        unadjusted = np.count_nonzero(self.multipliers == 1)
        family = unadjusted + self.candidates * (unadjusted < len(self.rows))
        return replace(self, multipliers=np.full(len(self.rows), family))

    def special_rows(self, count: int) -> Array:
        """Return True for each contrast: none is tested by its printed standard error."""
        return np.ones(count, bool)

    def tested_estimates(self, centre: Array, sd: Array) -> Array:
        """Return the full model's estimate of each contrast that is tested there; else NaN."""
        estimates = np.full(len(centre), np.nan)
        estimates[self.rows] = centre[self.rows] + self.shifts * sd[self.rows]
        return estimates

    def pvalues(self, scores: Array) -> Array:
        """Return the adjusted two-sided p-values, from the chosen model's z-scores."""
        pvalues = np.array(self.others.pvalues(scores))
        full_scores = (scores[self.rows] + self.shifts) / self.scales
        plain = Reference(self.full_df, self.use_t).pvalues(full_scores)
        pvalues[self.rows] = np.minimum(self.multipliers * plain, 1)
        return pvalues

    def interval(self, centre: Array, sd: Array, alpha: float) -> Array:
        """Return columns of lower and upper confidence limits, about the tested estimates."""
        limits = self.others.interval(centre, sd, alpha)
        estimates = self.tested_estimates(centre, sd)
        for multiplier in np.unique(self.multipliers):
            alike = self.multipliers == multiplier
            rows = self.rows[alike]
            limits[rows] = Reference(self.full_df[alike], self.use_t).interval(
                estimates[rows], sd[rows] * self.scales[alike], alpha / multiplier
            )
        return limits


@dataclass(frozen=True, kw_only=True)
class Selected(Covariance):
    """The usual covariance of a chosen model, with tests that hold whatever terms were chosen.

    Every contrast of every submodel lies in the span of the full model, so Scheffé's bound over
    that span covers it. A coefficient has a more powerful test if there is one of two things:
    ``full``, its test in the full model, or ``find_sets``, which returns the z-scores at which the
    same terms would have been chosen.
    """

    reference: Scheffe
    usual: Covariance  # of the chosen model, as if its terms had been fixed in advance
    ones: Array | None = None  # the direction of Σy, if the full model has a constant
    coefficients: Array  # their directions
    scores: Array  # their z-scores, by the full model's σ̂
    full: FullModelTests | None = None
    find_sets: Callable[[], list[Array]] | None = field(default=None, compare=False)

    tests_by_squares = False  # a hypothesis about one coefficient has that coefficient's test

    def __post_init__(self) -> None:
        # These describe a class of covariance, and this one takes them from ``usual``.
        for name in ("robust", "f_denominator", "df_name", "f_name"):
            object.__setattr__(self, name, getattr(self.usual, name))

    @property
    def unadjusted(self) -> Covariance:
        """The covariance that the standard errors are from."""
        return self.usual

    @property
    def cov_type(self) -> str:
        """The name of the covariance that the standard errors are from."""
        return self.usual.cov_type

    @property
    def description(self) -> str:
        """That covariance in words."""
        return self.usual.description

    @property
    def cluster_columns(self) -> tuple[str | None, ...]:
        """For each way of clustering, its column if it has one."""
        return self.usual.cluster_columns

    @property
    def why_no_new_responses(self) -> str | None:
        """Why there are no prediction intervals, if there are none."""
        return self.usual.why_no_new_responses

    def cautions(self, directions: Array) -> list[str]:
        """Return what a table must say about these contrasts' standard errors."""
        return self.usual.cautions(directions)

    def between(self, directions: Array) -> Array:
        """Return the covariance matrix of several contrasts."""
        return self.usual.between(directions)

    def variances(self, directions: Array) -> Array:
        """Return the variance of each contrast, or NaN where it has no estimate."""
        return self.usual.variances(directions)

    def matrix(self, estimate: Estimate) -> Array:
        """Return Var(β̂)."""
        return self.usual.matrix(estimate)

    @cached_property
    def sets(self) -> list[Array] | None:
        """For each coefficient, the intervals of z-scores that keep the choice, one to a row.

        They take many searches, so they are found only when a test is first asked for.
        """
        return self.find_sets() if self.find_sets else None

    @property
    def reminder(self) -> str:
        """A sentence on how the tests were made, for every table that shows some."""
        if not self._has_variance:
            return _NO_VARIANCE
        if self.full:
            return (
                "The tests allow for the choice of terms. Each coefficient is tested in the full "
                f"model, with Bonferroni's adjustment for its {self._candidates}, and any other "
                f"contrast by Scheffé's bound.{self._untested_note}"
            )
        if self.find_sets:
            return (
                "The tests allow for the choice of terms. Each coefficient is tested given that "
                "these terms were chosen, and any other contrast by Scheffé's bound."
            )
        return "The tests allow for the choice of terms, by Scheffé's bound."

    def reference_note(self, directions: Array) -> str:
        """Return a note on what the p-values and intervals of these contrasts are about."""
        if not self._has_variance:
            return _NO_VARIANCE
        note = self._note_on(self.reference_of(directions))
        if self.reference.df < _FEW_DF:
            note += (
                f" The full model leaves only {self.reference.df:g} df to estimate the variance. "
                "For sharper tests, choose on some rows and test on others with refit(other_rows)."
            )
        return f"{note} The covariance is {self.description}." if self.robust else note

    def _note_on(self, reference: Reference) -> str:
        """Return the sentences that explain one kind of test."""
        if isinstance(reference, FullModelReference):
            return self._full_model_note(reference)
        if isinstance(reference, MixedReference):
            return (
                "P-values and confidence intervals allow for the choice of terms. They are about "
                "the coefficients of the chosen model: among samples that choose these terms, a 5% "
                "test rejects 5% of true null hypotheses. Other tests use Scheffé's bound."
            )
        return (
            "P-values and confidence intervals allow for the choice of terms. By Scheffé's bound "
            f"over all {self.reference.dimension:,} coefficients of the full model, they are "
            "valid for any model that could have been chosen, and so are very cautious."
        )

    def reference_of(self, directions: Array) -> Reference:
        """Return the tests of these contrasts, which for a coefficient are the sharper ones."""
        bound = self._bound_for(directions)
        matches = match_coefficients(directions, self.coefficients)
        if matches and self.full:
            return self._in_full_model(bound, matches, self.full)
        if matches and self.sets is not None:
            return self._given_the_choice(bound, matches, self.sets)
        return bound

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Return the test that the ``effects`` after the first ``given`` are 0.

        F is the usual statistic. Its p-value allows for the choice of terms.
        """
        test = self.usual.f_test(basis, effects, given)
        directions = basis.T[given:]
        root = np.sqrt([test.fvalue * test.df / test.shrinkage])  # of the Wald statistic
        if test.df == 1:  # the same p-value as the t-test of this contrast
            pvalues = self.reference_of(directions).pvalues(np.copysign(root, effects[given]))
        else:
            pvalues = self._bound_for(directions).pvalues(root)
        return test._replace(pvalue=float(pvalues.max()))

    def chi_square_pvalue(self, statistic: float, test: Wald) -> float:
        """Return the p-value of the F-test, since χ² would ignore the choice of terms."""
        return test.pvalue

    @property
    def _has_variance(self) -> bool:
        """Whether the full model leaves residuals from which to estimate σ."""
        return bool(self.reference.scale > 0)

    @property
    def _candidates(self) -> str:
        """The number of candidate columns, in words."""
        return counted(self.full.candidates if self.full else 0, "candidate column")

    def _bound_for(self, directions: Array) -> Scheffe:
        """Return Scheffé's bound for these contrasts, on no more df than their variances have."""
        df = np.minimum(self.reference.df, self.usual.reference_of(directions).df)
        return replace(self.reference, df=df, dimension=self._dimensions(directions))

    def _dimensions(self, directions: Array) -> Array:
        """Return the dimension of the space of contrasts that each of these was chosen from.

        It is the full model's rank, or one less if the contrast's weights on y add up to 0.
        """
        if self.ones is None:
            return np.full(len(directions), self.reference.dimension)
        lengths = np.linalg.norm(directions, axis=1)
        centred = np.abs(directions @ self.ones) <= _NO_CONSTANT * lengths
        return np.maximum(self.reference.dimension - centred, 1)

    def _given_the_choice(self, bound: Scheffe, matches: _Matches, sets: list[Array]) -> Reference:
        """Return conditional tests for the contrasts in ``matches``, and ``bound`` for the rest."""
        dimensions = self._dimensions(self.coefficients)
        tests = {
            row: Truncated(
                z=sign * self.scores[j],
                ends=sign * sets[j][:, ::sign],  # for −β, each interval is mirrored
                dimension=dimensions[j],
                df=bound.df,
                scale=float(bound.scale),
            )
            for row, (j, sign) in matches.items()
        }
        return MixedReference(bound.df, others=bound, tests=tests)

    def _in_full_model(self, bound: Scheffe, matches: _Matches, full: FullModelTests) -> Reference:
        """Return full-model tests for the contrasts in ``matches``, and ``bound`` for the rest."""
        matches = {row: pair for row, pair in matches.items() if np.isfinite(full.shifts[pair[0]])}
        if not matches:
            return bound
        rows = np.array(list(matches))
        columns, signs = np.array(list(matches.values())).T
        sd = np.sqrt(self.variances(self.coefficients[columns]))
        df = bound.df
        if self.df_name:  # each contrast has its own degrees of freedom, which tables print
            df = np.full(np.shape(bound.dimension), df, float)
            df[rows] = full.df[columns]
        return FullModelReference(
            df,
            bound.use_t,
            others=bound,
            rows=rows,
            shifts=quotient(signs * full.shifts[columns], sd),
            scales=quotient(full.sd[columns], sd),
            full_df=full.df[columns],
            multipliers=np.where(full.is_candidate[columns], full.candidates, 1),
            candidates=full.candidates,
        )

    def _full_model_note(self, reference: FullModelReference) -> str:
        """Return the note of a table in which some rows are tested in the full model."""
        assert self.full is not None
        note = (
            "To allow for the choice of terms, each p-value and confidence interval is about the "
            f"coefficient in the full model ('{reference.tested_name}'), with Bonferroni's "
            f"adjustment for its {self._candidates}."
        )
        if self.full.candidates > 1 and (reference.multipliers == 1).any():
            note += " The intercept and any terms in keep= are in every model, so are not adjusted."
        return note + self._untested_note

    @property
    def _untested_note(self) -> str:
        """A sentence to append, on any coefficients that have no test in the full model."""
        if not (self.full and self.full.untested):
            return ""
        return (
            f" The full model cannot test {listing(self.full.untested)}, as when a column is a "
            "combination of others, so Scheffé's bound is used there."
        )
