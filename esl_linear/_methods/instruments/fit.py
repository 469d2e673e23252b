"""A fit by two-stage least squares, and the choice of its tests by the instruments' strength."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import special

from esl_linear._checks import counted, listing, warn
from esl_linear._data.sample import Sample
from esl_linear._inference.contrasts import slope_contrasts
from esl_linear._inference.covariance.base import (
    CoefficientTest,
    MixedReference,
    Reference,
    Wald,
    classical,
    match_coefficients,
)
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Fit, least_squares_fit, total_squares
from esl_linear._linalg.moments import column_norms
from esl_linear._methods.instruments.anderson_rubin import (
    AndersonRubin,
    AndersonRubinCoefficientTest,
)
from esl_linear._methods.instruments.likelihood_ratio import (
    LikelihoodRatioCoefficientTest,
    Profile,
    ProfileReference,
    round_df,
)
from esl_linear._methods.instruments.two_stage import TwoStages, no_test
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

STRONG_F = 100  # below this first-stage F, the usual t-test rejects too often
VERY_WEAK_F = 10  # below this, one of several endogenous columns has no test of its own
_MOST_ENDOGENOUS = 10  # Anderson and Rubin's moments take a pass over the rows for each pair
_ROUNDING = 1e-9  # the most that rounding turns a direction by


class _NoTest:
    """The test of a coefficient for which no valid test is known. Its figures are NaN."""

    def pvalue(self, score: float) -> float:
        """Return NaN."""
        return math.nan

    def limits(self, alpha: float) -> tuple[float, float]:
        """Return NaN for both confidence limits."""
        return math.nan, math.nan


@dataclass(frozen=True, kw_only=True)
class InstrumentedFit(Fit):
    """A fit whose sample is the equation [1, X, y]. Only ``stages`` has the instruments' rows."""

    endogenous: tuple[int, ...]  # among the columns
    instruments: tuple[str, ...]
    stages: TwoStages | None = field(default=None, compare=False)  # None in a saved fit
    # False in files of format 3, which have Anderson and Rubin's test and the usual ones only.
    likelihood_ratio: bool = True
    is_least_squares = False

    def require_stages(self) -> TwoStages:
        """Return ``stages``, or raise if the fit was loaded from a file and has none."""
        if self.stages is None:
            raise EslLinearError(
                "This needs the instruments' rows, and a saved fit holds none. Fit the model again."
            )
        return self.stages

    @cached_property
    def scores(self) -> Scores:
        """The scores of the second stage, from which a robust covariance is estimated."""
        stages = self.require_stages()
        return stages.scores(self.estimate, stages.projected, stages.residuals(self.estimate))

    @property
    def first_stage_f(self) -> Array:
        """The first-stage F of each endogenous column."""
        return self.cache.get(
            "strengths", lambda: self.require_stages().first_stage_f(self.request)
        )

    @property
    def anderson_rubin(self) -> AndersonRubin:
        """The moments that give Anderson and Rubin's test at any values of the coefficients."""
        return self.cache.get(
            "anderson_rubin",
            lambda: self.require_stages().anderson_rubin(self.estimate, self.fixed_request),
        )

    @property
    def fixed_request(self) -> Request:
        """The request, with anything that the covariance estimated, such as a correlation, fixed.

        The covariance is then quadratic in the response, as Anderson and Rubin's moments need.
        """
        if not (estimated := self.covariance.estimated_options):
            return self.request
        return replace(self.request, options={**self.request.options, **estimated})

    @property
    def endogeneity(self) -> Wald:
        """Wu and Hausman's test that least squares is consistent too."""
        return self.cache.get(
            "endogeneity", lambda: self.require_stages().endogeneity(self.estimate, self.request)
        )

    @property
    def spare_instruments(self) -> int:
        """The number of instruments beyond one for each endogenous column."""
        return len(self.instruments) - len(self.endogenous)

    @property
    def overidentification(self) -> Wald:
        """The test that the instruments agree, with its χ² statistic as ``fvalue``."""
        return self.cache.get("overidentification", self._test_overidentification)

    def _test_overidentification(self) -> Wald:
        """Return Sargan's or Hansen's test; for weak instruments, that at the LIML estimate."""
        df = self.spare_instruments
        if not self.weak:
            return self.require_stages().overidentification(self.estimate, self.request)
        if reason := self.why_no_profile:
            return no_test(df, f"The test of overidentification is NaN, because {reason}")
        # The least value of Anderson and Rubin's statistic is at most its value at the truth, so
        # it stays valid. It is reported as the χ² that has the p-value of its F-test.
        test = self.anderson_rubin.test({})
        statistic = special.chdtri(df, test.pvalue) if test.pvalue > 0 else test.fvalue * df
        return test._replace(fvalue=float(statistic))

    def _columns_weaker_than(self, least_f: float) -> list[int]:
        """Return the endogenous columns whose first-stage F is unknown or under ``least_f``.

        There are none if the user asked for the usual tests, or if the fit is perfect.
        """
        if self.request.textbook or self.estimate.perfect:
            return []
        return [j for j, f in zip(self.endogenous, self.first_stage_f) if not f >= least_f]

    @property
    def weak(self) -> list[int]:
        """The endogenous columns whose instruments are too weak for the usual tests."""
        return self._columns_weaker_than(STRONG_F)

    @property
    def untestable(self) -> list[int]:
        """The weak columns whose coefficients have no test of their own."""
        return self._columns_weaker_than(self._least_testable_f) if self.endogenous[1:] else []

    @property
    def _least_testable_f(self) -> int:
        """The first-stage F that one of several endogenous columns needs for a test of its own."""
        return STRONG_F if len(self.endogenous) > _MOST_ENDOGENOUS else VERY_WEAK_F

    @property
    def uses_anderson_rubin(self) -> bool:
        """Whether some test needs the moments ``anderson_rubin``, so that a file must hold them."""
        if len(self.endogenous) == 1 or self.weak != self.untestable:
            return True
        return self._tests_by_profile and len(self.endogenous) <= _MOST_ENDOGENOUS

    @property
    def _tests_by_profile(self) -> bool:
        """Whether controls, sums and predictions need tests that allow for weak instruments."""
        return self.likelihood_ratio and bool(self.weak)

    @cached_property
    def _profile(self) -> Profile | None:
        """The likelihood-ratio tests of any contrasts, or None if they cannot be made."""
        if len(self.endogenous) > _MOST_ENDOGENOUS:
            return None
        variances = self.covariance.of_params(self.estimate)[list(self.endogenous)]
        return Profile.of(self.anderson_rubin) if (variances > 0).all() else None

    @property
    def why_no_profile(self) -> str | None:
        """The end of a sentence that says why ``_profile`` is None, and what to do."""
        if self._profile:
            return None
        if len(self.endogenous) > _MOST_ENDOGENOUS:
            return (
                f"a first-stage F is under {STRONG_F} and there are over {_MOST_ENDOGENOUS} "
                "endogenous columns. Use fewer, or fit(inference='textbook') for the usual tests."
            )
        return (
            "the instruments may be weak, and the robust covariance cannot test "
            f"{counted(len(self.instruments), 'instrument')} at once. That happens with too few "
            "clusters, or when an instrument marks a single row or cluster. Use fewer "
            "instruments, or fit(inference='textbook') for the usual tests."
        )

    def anderson_rubin_test(self, column: int, sign: int = 1) -> AndersonRubinCoefficientTest:
        """Return Anderson and Rubin's test of one endogenous coefficient, times ``sign``."""
        sd = math.sqrt(self.covariance.of_params(self.estimate)[column])
        position = self.endogenous.index(column)
        return AndersonRubinCoefficientTest(self.anderson_rubin, position, sign * sd)

    def _coefficient_test(self, column: int, sign: int = 1) -> AndersonRubinCoefficientTest:
        """Return the default test of one weakly identified coefficient, times ``sign``."""
        if (column, sign) not in self._coefficient_tests:
            test = self.anderson_rubin_test(column, sign)
            if self._uses_likelihood_ratio:
                robust = self.covariance.robust
                test = LikelihoodRatioCoefficientTest(
                    test.moments, 0, test.unit, self._profile, robust
                )
            self._coefficient_tests[column, sign] = test
        return self._coefficient_tests[column, sign]

    @cached_property
    def _coefficient_tests(self) -> dict[tuple[int, int], AndersonRubinCoefficientTest]:
        """The tests that have been made, by column and sign. Each remembers its confidence sets."""
        return {}

    @property
    def _uses_likelihood_ratio(self) -> bool:
        """Whether the endogenous coefficients' tests are not Anderson and Rubin's.

        Theirs also rejects when spare instruments disagree, which says nothing about the value of
        a coefficient. Without spare instruments the two tests are the same.
        """
        return self.likelihood_ratio and self.spare_instruments > 0

    @property
    def _coefficients_use_profile(self) -> bool:
        """Whether endogenous coefficients are tested by the profile, like any other contrast."""
        return self._uses_likelihood_ratio and len(self.endogenous) > 1

    def confidence_set(self, test: AndersonRubinCoefficientTest, alpha: float) -> Array:
        """Return the values that a coefficient's test accepts: two limits for each interval."""
        estimate = self.estimate.params[self.endogenous[test.position]]
        return estimate + test.unit * test.accepted(alpha)

    @property
    def has_usual_tests(self) -> bool:
        """Whether its tests are the covariance's, as they are with strong instruments."""
        return not self._tests_by_profile

    def reference_of(self, directions: Array) -> Reference:
        """Return the tests of some contrasts, which allow for any weak instruments."""
        usual = super().reference_of(directions)
        if not (weak := self.weak):
            return usual
        others = usual
        tests: dict[int, CoefficientTest] = {}
        if self._tests_by_profile:
            others = self._profile_reference([directions], lambda values: values, usual)
        matches = match_coefficients(directions, self.estimate.directions[weak])
        for row, (j, sign) in matches.items():
            if weak[j] in self.untestable:
                tests[row] = _NoTest()
            elif not self._coefficients_use_profile:
                tests[row] = self._coefficient_test(weak[j], sign)
        return MixedReference(usual.df, usual.use_t, others=others, tests=tests)

    def reference_of_blocks(
        self, blocks: Callable[[], Iterable[Array]], arrange: Callable[[Array], Array]
    ) -> Reference:
        """Return the tests of many predictions, which allow for any weak instruments."""
        usual = super().reference_of_blocks(blocks, arrange)
        if not self._tests_by_profile:
            return usual
        return self._profile_reference(blocks(), arrange, usual)

    def _profile_reference(
        self, blocks: Iterable[Array], arrange: Callable[[Array], Array], usual: Reference
    ) -> Reference:
        """Return the likelihood-ratio tests of the contrasts in some blocks of directions.

        ``arrange`` puts a figure for each of them in the order of the ``usual`` tests. If there is
        no profile, a contrast keeps its usual test only if no weak coefficient affects it.
        """
        blocks = chain([np.empty((0, self.estimate.bread.shape[1]))], blocks)
        if self._profile is None:
            affected = arrange(np.hstack([self._depends_on_weak(block) for block in blocks]))
            return Reference(np.where(affected == 0, usual.df, np.nan))
        figures = np.vstack(
            [
                np.column_stack([self.covariance.variances(block), block @ self._slope_matrix])
                for block in blocks
            ]
        )
        variances, *columns = map(arrange, figures.T)
        slopes = np.column_stack(columns)
        explained = np.einsum("ij,ij->i", slopes @ self._endogenous_covariance, slopes)
        return ProfileReference(
            usual.df,
            usual.use_t,
            profile=self._profile,
            slopes=slopes,
            explained=explained,
            sd=np.sqrt(variances),
        )

    def _depends_on_weak(self, directions: Array) -> Array:
        """Return 1.0 for each contrast whose estimate moves with a weak coefficient's, else 0.0."""
        weak = self.estimate.directions[self.weak]
        lengths = np.outer(column_norms(directions.T), column_norms(weak.T))
        return (np.abs(directions @ weak.T) > _ROUNDING * lengths).any(axis=1).astype(float)

    def _covariance_between(self, directions: Array) -> Array:
        """Return the covariance matrix of some contrasts: the mean of any two-way candidates."""
        return np.mean(self.covariance.candidates(directions), axis=0)

    @cached_property
    def _endogenous_covariance(self) -> Array:
        """The covariance matrix of the endogenous coefficients."""
        return self._covariance_between(self.estimate.directions[list(self.endogenous)])

    @cached_property
    def _slope_matrix(self) -> Array:
        """The matrix that gives λ, the slopes of a contrast on the endogenous estimates."""
        endogenous = self.estimate.directions[list(self.endogenous)]
        meat = self._covariance_between(np.eye(endogenous.shape[1]))
        lengths = column_norms(endogenous.T)[:, None]
        units = endogenous / lengths  # so that the columns' units do not decide the rank
        return (np.linalg.lstsq(units @ meat @ units.T, units @ meat, None)[0] / lengths).T

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Test that the ``effects`` along some orthonormal columns are 0, after the first few."""
        usual = super().f_test(basis, effects, given)
        if not self.weak or np.isnan(usual.fvalue):
            return usual
        tested = basis[:, given:]
        shifts = self._fixed_shifts(tested, effects[given:])
        fixed = {self.endogenous[position] for position in shifts}
        has_own_test = len(fixed) == usual.df and not self._coefficients_use_profile
        if has_own_test and fixed & {*self.weak} and not fixed & {*self.untestable}:
            if self._uses_likelihood_ratio:
                single = self._coefficient_test(self.endogenous[0])
                return single.test(shifts[0] / single.unit)._replace(squares=usual.squares)
            return self.anderson_rubin.test(shifts)._replace(squares=usual.squares)
        if self.likelihood_ratio and self._is_overall_hypothesis(tested, effects[given:]):
            return self.cache.get("overall", self._test_reduced_form)
        too_weak = [] if self.likelihood_ratio else self._columns_weaker_than(VERY_WEAK_F)
        if fixed & {*too_weak, *self.untestable}:
            problem = (
                "There is no F-test, because the instruments are very weak for some of the tested "
                "coefficients. Test all the endogenous coefficients at once with anderson_rubin()."
            )
            return self.covariance.no_test(usual.df, usual.squares, problem)
        if not self.likelihood_ratio:
            return usual
        return self._profile_test(basis, effects, given, usual)

    def _fixed_shifts(self, tested: Array, effects: Array) -> dict[int, float]:
        """Return the tested value less the estimate, for each endogenous coefficient that has one.

        The keys are positions among the endogenous columns. The hypothesis is that the ``effects``
        along the orthonormal columns ``tested`` are 0.
        """
        directions = self.estimate.directions[list(self.endogenous)].T
        shifts = -effects @ tested.T @ directions
        return {j: shifts[j] for j in np.flatnonzero(_lie_within(directions, tested)).tolist()}

    def _is_overall_hypothesis(self, tested: Array, effects: Array) -> bool:
        """Return whether a hypothesis says just that every slope is 0."""
        if len(effects) != self.estimate.bread.shape[1] - self.sample.has_constant:
            return False
        directions, values = slope_contrasts(self)
        misses = np.abs(directions @ tested @ effects - values)
        at_zero = misses <= 1e-7 * column_norms(directions.T) * np.linalg.norm(effects)
        return bool(at_zero.all() and _lie_within(directions.T, tested).all())

    def _profile_test(self, basis: Array, effects: Array, given: int, usual: Wald) -> Wald:
        """Return the likelihood-ratio test that replaces the ``usual`` result of ``f_test``."""
        if self._profile is None:
            if not self._depends_on_weak(basis.T).any():
                return usual
            problem = f"There is no F-test, because {self.why_no_profile}"
            return self.covariance.no_test(usual.df, usual.squares, problem)
        # The first few contrasts are taken to be zero, so the others are regressed on them.
        matrix = self._covariance_between(basis.T)
        weights = np.eye(len(effects))[given:]
        weights[:, :given] = -np.linalg.solve(matrix[:given, :given], matrix[:given, given:]).T
        errors = weights @ effects
        covariance = weights @ matrix @ weights.T
        if usual.fvalue > 0:  # take over the usual test's small-sample and two-way adjustments
            covariance *= errors @ np.linalg.solve(covariance, errors) / (usual.fvalue * usual.df)
        slopes = weights @ basis.T @ self._slope_matrix
        sizes, axes = np.linalg.eigh(covariance - slopes @ self._endogenous_covariance @ slopes.T)
        remainder = axes * sizes.clip(0) @ axes.T
        test = self._profile.test(errors, slopes, remainder, float(round_df(usual.df_denom)))
        return test._replace(squares=usual.squares)

    def _test_reduced_form(self) -> Wald:
        """Return the F-test that no control or instrument explains the response.

        That follows if every slope is 0, however weak the instruments are.
        """
        regressors = int(self.estimate.trace - self.estimate.absorbed)
        controls = max(regressors - len(self.endogenous) - self.sample.has_constant, 0)
        stages = self.require_stages()
        return stages.instrument_test(stages.identity[-1], self.request, controls)

    def cautions(self, directions: Array) -> list[str]:
        """Return what a table of these contrasts must say about their tests."""
        return super().cautions(directions) + self.weakness_notes()

    def weakness_notes(self) -> list[str]:
        """Return the sentences that say how the tests allow for weak instruments."""
        if not self.weak:
            return []
        labels = self.sample.design.labels
        if self._tests_by_profile and (reason := self.why_no_profile):
            return [
                f"P-values and confidence intervals that depend on "
                f"{listing(labels[j] for j in self.weak)} are NaN, because {reason}"
            ]
        notes = []
        if self.untestable:
            notes.append(
                f"The instruments are weak for {listing(labels[j] for j in self.untestable)}: the "
                f"first-stage F is under {self._least_testable_f}. So those p-values and "
                "confidence intervals are NaN. Test all the endogenous coefficients at once with "
                "anderson_rubin(values)."
            )
        if tested := [j for j in self.weak if j not in self.untestable]:
            size = "unknown" if np.isnan(self.first_stage_f).all() else f"under {STRONG_F}"
            name = "Anderson and Rubin's test"
            if self._uses_likelihood_ratio:
                name = "the conditional likelihood-ratio test"
            shapes = dict.fromkeys(self._describe_confidence_set(j) for j in tested)
            notes.append(
                f"The first-stage F is {size}, so the p-value and confidence interval of "
                f"{listing(labels[j] for j in tested)} come from {name}, which is valid however "
                f"weak the instruments are.{''.join(shapes)}"
            )
        if self.likelihood_ratio:
            notes[-1] += " The other tests are likelihood-ratio tests, which allow for this too."
        else:
            notes[-1] += " The controls have the usual tests, which may reject too often."
        return notes

    def _default_confidence_set(self, column: int, alpha: float) -> Array:
        """Return the set that a table shows for a weak coefficient: two limits per interval."""
        if not self._coefficients_use_profile:
            return self.confidence_set(self._coefficient_test(column), alpha)
        reference = self.reference_of(self.estimate.directions[[column]])
        centre = self.estimate.params[[column]]
        sd = np.sqrt(self.covariance.of_params(self.estimate)[[column]])
        return reference.unions(centre, sd, alpha).get(0, reference.interval(centre, sd, alpha))

    def _describe_confidence_set(self, column: int) -> str:
        """Return a sentence on a coefficient's 95% set, or "" if that is an ordinary interval."""
        limits = self._default_confidence_set(column, 0.05)
        # Tables of other contrasts carry this note too, so it must say whose set it describes.
        subject = f" The 95% confidence set of {self.sample.design.labels[column]!r}"
        if np.isnan(limits).any():
            return " They are NaN, because the covariance cannot test so many instruments."
        if not len(limits):
            return f"{subject} is empty, because the instruments disagree."
        if np.isfinite(limits).all():
            return ""
        gaps = [f"from {low:.4g} to {high:.4g}" for low, high in zip(limits[:, 1], limits[1:, 0])]
        but = f" but those {' and '.join(gaps)}" if gaps else ""
        return f"{subject} is unbounded: it has every value{but}."


def _lie_within(vectors: Array, basis: Array) -> Array:
    """Return whether each column of ``vectors`` is a combination of some orthonormal columns."""
    outside = vectors - basis @ (basis.T @ vectors)
    return column_norms(outside) < _ROUNDING * column_norms(vectors)


def instrumented_fit(stages: TwoStages) -> InstrumentedFit:
    """Return the fit β̂ = (X̂ᵀWX̂)⁻¹X̂ᵀWy, with the classical covariance."""
    estimate = stages.second_stage()
    sample = without_instruments(stages.joint)
    ordinary = least_squares_fit(sample).estimate
    if unidentified := [j for j in estimate.aliased if j in stages.endogenous]:
        cause = "has no instrument that predicts it separately from the other columns"
        if set(unidentified) <= {*ordinary.aliased}:
            cause = "is explained by the other columns"
        raise EslLinearError(
            f"The endogenous {listing(stages.names(unidentified))} {cause}. The instruments are "
            f"{listing(stages.names(stages.instruments))}. Remove that term, or find an instrument "
            "for it."
        )
    # The second stage regresses on X̂, so only the regression on X shows a perfect fit.
    rss = 0.0 if ordinary.perfect else estimate.rss
    estimate = replace(estimate, perfect=ordinary.perfect, rss=rss)
    if stages.redundant:
        dropped = f"Dropped {counted(len(stages.redundant), 'instrument')}. {stages.redundancy}"
        warn(dropped)
        sample = replace(sample, warnings=(*sample.warnings, dropped))
    tss = total_squares(sample)
    return InstrumentedFit(
        sample,
        estimate,
        tss,
        tss - estimate.rss,
        classical(estimate),
        endogenous=tuple(stages.endogenous),
        instruments=tuple(stages.names(stages.instruments)),
        stages=stages,
    )


def without_instruments(joint: Sample) -> Sample:
    """Return the sample [1, X, y] of the equation. Its formula keeps the text of the whole one."""
    whole = joint.design.formula
    sample = joint.equation(term for term in whole.terms if term not in whole.instruments)
    recipe = sample.design.recipe
    variables = {name: whole.variables[name] for name in recipe.formula.variables}
    formula = replace(recipe.formula, text=whole.text, variables=variables, dotted=whole.dotted)
    return replace(sample, design=replace(sample.design, recipe=replace(recipe, formula=formula)))
