"""A fit by two-stage least squares, whose tests allow for weak instruments."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from esl_linear._checks import listing
from esl_linear._covariance.anderson_rubin import AndersonRubin
from esl_linear._covariance.base import Reference, Wald, classical
from esl_linear._covariance.own_laws import Law, WithLaws, matching
from esl_linear._covariance.scores import Scores
from esl_linear._data.sample import Sample
from esl_linear._estimation.fit import Fit, least_squares_fit, total_squares
from esl_linear._estimation.two_stage import TwoStages
from esl_linear._linalg.moments import column_norms
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

STRONG, WEAK = 100, 10  # first-stage F: below the first the usual t errs; below the second, badly
_APART = 1e-9  # of a unit direction: what rounding leaves along another


class _Withheld:
    """The law of a coefficient that has no valid test."""

    def pvalue(self, score: float) -> float:
        return math.nan

    def limits(self, alpha: float) -> tuple[float, float]:
        return math.nan, math.nan


@dataclass(frozen=True, kw_only=True)
class InstrumentedFit(Fit):
    """Its sample is the equation [1, X, y]. Only ``stages`` has the instruments."""

    endogenous: tuple[int, ...]  # among the columns
    instruments: tuple[str, ...]
    stages: TwoStages | None = field(default=None, compare=False)
    projection = False

    @property
    def held(self) -> TwoStages:
        """``stages``, for what cannot be done without them."""
        if self.stages is None:
            raise EslLinearError(
                "This needs the instruments' rows, and a saved fit holds none. Fit the model again."
            )
        return self.stages

    @cached_property
    def scores(self) -> Scores:
        return self.held.scores(
            self.estimate, self.held.projected, self.held.residuals(self.estimate)
        )

    @property
    def strengths(self) -> Array:
        """The first-stage F of each endogenous column."""
        return self.remembered("strengths", lambda: self.held.strengths(self.request))

    @property
    def anderson_rubin(self) -> AndersonRubin:
        """The test of the endogenous coefficient, if there is one alone."""
        return self.remembered(
            "anderson_rubin", lambda: self.held.anderson_rubin(self.estimate, self.sd, self.request)
        )

    @property
    def overidentification(self) -> Wald:
        """The test of the spare instruments, if there are any."""
        return self.remembered(
            "overidentification", lambda: self.held.overidentification(self.estimate, self.request)
        )

    @property
    def endogeneity(self) -> Wald:
        """The test that least squares would do."""
        return self.remembered("endogeneity", lambda: self.held.endogeneity(self.request))

    @property
    def sd(self) -> float:
        """The standard error of the first endogenous coefficient."""
        return math.sqrt(self.covariance.of_params(self.estimate)[self.endogenous[0]])

    def weaker_than(self, least: float) -> list[int]:
        """The endogenous columns whose F is under this, unless the tests are the textbook's."""
        if self.request.textbook or self.estimate.perfect:
            return []
        return [j for j, own in zip(self.endogenous, self.strengths) if not own >= least]

    @property
    def weak(self) -> list[int]:
        """The columns whose coefficients do not get the usual test."""
        return self.weaker_than(WEAK if self.endogenous[1:] else STRONG)

    def reference_of(self, directions: Array) -> Reference:
        usual = super().reference_of(directions)
        found = matching(directions, self.estimate.directions[list(self.endogenous)])
        laws = {
            row: self._law(sign)
            for row, (j, sign) in found.items()
            if self.endogenous[j] in self.weak
        }
        return WithLaws(usual.df, usual.use_t, others=usual, laws=laws) if laws else usual

    def _law(self, sign: int) -> Law:
        if self.endogenous[1:]:
            return _Withheld()
        return self.anderson_rubin if sign > 0 else self.anderson_rubin.mirrored()

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        test, tested = super().f_test(basis, effects, given), basis[:, given:]
        reference = self.reference_of(tested.T)
        if test.df == 1 and isinstance(reference, WithLaws) and not self.endogenous[1:]:
            law = reference.laws[0]
            assert isinstance(law, AndersonRubin)
            score = math.copysign(math.sqrt(test.fvalue / test.shrinkage), effects[-1])
            fvalue, pvalue = law.fvalue(-score), law.pvalue(score)
            return Wald(fvalue, pvalue, law.df, test.squares, None, law.df_denom, law.shrinkage)
        weak = self.estimate.directions[self.weaker_than(WEAK)]
        if (
            column_norms(weak.T - tested @ (tested.T @ weak.T)) < _APART * column_norms(weak.T)
        ).any():
            problem = (
                "There is no F-test, as in part of it the instruments are weak. Use "
                "anderson_rubin(), which holds however weak they are."
            )
            return self.covariance.no_test(test.df, test.squares, problem)
        return test

    def overall(self, usual: Wald) -> Wald:
        """If no slope matters, no control or instrument explains y, however weak they are."""
        if not self.weaker_than(STRONG):
            return usual
        controls = int(self.estimate.trace - self.estimate.absorbed) - len(self.endogenous)
        controls = max(controls - self.sample.has_constant, 0)
        valid = self.held.instrument_test(self.held.unit[-1], self.request, controls)
        return valid if np.isnan(usual.fvalue) else usual._replace(pvalue=valid.pvalue)

    def cautions(self, directions: Array) -> list[str]:
        return super().cautions(directions) + self.weakness_notes()

    def weakness_notes(self) -> list[str]:
        """How the tests allow for weak instruments."""
        if not self.weak:
            note = f"With a first-stage F under {STRONG}, these tests may reject too often. "
            return [f"{note}anderson_rubin(values) does not."] if self.weaker_than(STRONG) else []
        names = listing(self.sample.design.labels[j] for j in self.weak)
        if self.endogenous[1:]:
            return [
                f"The instruments are weak for {names}: the first-stage F is under {WEAK}. "
                "So those p-values and intervals are NaN, and the others may err. Test all the "
                "endogenous coefficients at once with anderson_rubin(values)."
            ]
        size = "unknown" if np.isnan(self.strengths[0]) else f"under {STRONG}"
        note = (
            f"The first-stage F is {size}, so the p-value and interval of {names} "
            "are Anderson and Rubin's, which hold however weak the instruments are."
        )
        ends = self.estimate.params[self.weak[0]] + self.sd * self.anderson_rubin.accepted(0.05)
        if np.isnan(ends).any():
            note += " They are NaN, as the covariance cannot test these instruments. Use fewer."
        elif not len(ends):
            note += " The 95% set is empty: the instruments disagree. See overidentification()."
        elif np.isinf(ends).any():
            gap = f"every value but those from {ends[0, 1]:.4g} to {ends[-1, 0]:.4g}"
            note += f" The 95% set is unbounded: it has {gap if len(ends) > 1 else 'every value'}."
        if self.weaker_than(WEAK) or self.instruments[1:]:
            note += " The controls have the usual tests, which may err."
        return [note]


def instrumented_fit(stages: TwoStages) -> InstrumentedFit:
    """β̂ = (X̂ᵀWX̂)⁻¹X̂ᵀWy, with the classical covariance."""
    joint, estimate = stages.joint, stages.second()
    sample = equation_of(joint)
    plain = least_squares_fit(sample).estimate
    if lost := [j for j in estimate.aliased if j in stages.endogenous]:
        cause = (
            "is explained by the other columns"
            if set(lost) <= {*plain.aliased}
            else ("has no instrument that moves it apart from the other columns")
        )
        raise EslLinearError(
            f"The endogenous {listing(stages.names(lost))} {cause}. The instruments are "
            f"{listing(stages.names(stages.excluded))}. Remove that term, or find one for it."
        )
    estimate = replace(estimate, perfect=plain.perfect, rss=0.0 if plain.perfect else estimate.rss)
    tss = total_squares(sample)
    return InstrumentedFit(
        sample,
        estimate,
        tss,
        tss - estimate.rss,
        classical(estimate),
        endogenous=tuple(stages.endogenous),
        instruments=tuple(stages.names(stages.excluded)),
        stages=stages,
    )


def equation_of(joint: Sample) -> Sample:
    """The sample without its instruments, under the whole formula's text."""
    formula = joint.design.formula
    sample = joint.equation(term for term in formula.terms if term not in formula.instruments)
    recipe = sample.design.recipe
    variables = {name: formula.variables[name] for name in recipe.formula.variables}
    own = replace(recipe.formula, text=formula.text, variables=variables, dotted=formula.dotted)
    return replace(sample, design=replace(sample.design, recipe=replace(recipe, formula=own)))
