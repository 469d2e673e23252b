"""A fit by two-stage least squares, whose tests allow for weak instruments."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from esl_linear._checks import counted, listing, warn
from esl_linear._covariance.anderson_rubin import AndersonRubin, AndersonRubinLaw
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
_MOST_ENDOGENOUS = 10  # for Anderson and Rubin's test, which takes a pass for each two of them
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
        """The test of the endogenous coefficients at any values."""
        return self.remembered(
            "anderson_rubin", lambda: self.held.anderson_rubin(self.estimate, self.request)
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
        return self.remembered(
            "endogeneity", lambda: self.held.endogeneity(self.estimate, self.request)
        )

    def law(self, column: int, sign: int = 1) -> AndersonRubinLaw:
        """The test of one endogenous coefficient, or of its negative, in standard errors."""
        sd = math.sqrt(self.covariance.of_params(self.estimate)[column])
        return AndersonRubinLaw(self.anderson_rubin, self.endogenous.index(column), sign * sd)

    def accepted(self, column: int, alpha: float) -> Array:
        """A row of ends for each stretch of that coefficient's values that the test accepts."""
        law = self.law(column)
        return self.estimate.params[column] + law.unit * law.accepted(alpha)

    def weaker_than(self, least: float) -> list[int]:
        """The endogenous columns whose F is under this, unless the tests are the textbook's."""
        if self.request.textbook or self.estimate.perfect:
            return []
        return [j for j, own in zip(self.endogenous, self.strengths) if not own >= least]

    @property
    def weak(self) -> list[int]:
        """The columns whose coefficients do not get the usual test."""
        return self.weaker_than(STRONG)

    @property
    def withheld(self) -> list[int]:
        """Those of them that get no test."""
        return self.weaker_than(self._least_tested) if self.endogenous[1:] else []

    @property
    def _least_tested(self) -> int:
        """The first-stage F that one of several columns needs for any test."""
        return STRONG if len(self.endogenous) > _MOST_ENDOGENOUS else WEAK

    def reference_of(self, directions: Array) -> Reference:
        usual, weak, withheld = super().reference_of(directions), self.weak, self.withheld
        laws: dict[int, Law] = {
            row: _Withheld() if weak[j] in withheld else self.law(weak[j], sign)
            for row, (j, sign) in matching(directions, self.estimate.directions[weak]).items()
        }
        return WithLaws(usual.df, usual.use_t, others=usual, laws=laws) if laws else usual

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        test, tested = super().f_test(basis, effects, given), basis[:, given:]
        own = self.estimate.directions[list(self.endogenous)].T
        inside = column_norms(own - tested @ (tested.T @ own)) < _APART * column_norms(own)
        shifts = -effects[given:] @ tested.T @ own  # from β̂ to the hypothesis
        fixed = set(np.compress(inside, self.endogenous))  # the columns that it gives a value
        if len(fixed) == test.df and fixed & {*self.weak} and not fixed & {*self.withheld}:
            valid = self.anderson_rubin.test(
                {j: shifts[j] for j in np.flatnonzero(inside).tolist()}
            )
            return test if np.isnan(test.fvalue) else valid._replace(squares=test.squares)
        if fixed & {*self.weaker_than(WEAK), *self.withheld}:
            problem = (
                "There is no F-test, as in part of it the instruments are weak. Use "
                "anderson_rubin(), which holds however weak they are."
            )
            return self.covariance.no_test(test.df, test.squares, problem)
        return test

    def overall(self, usual: Wald) -> Wald:
        """If no slope matters, no control or instrument explains y, however weak they are."""
        if not self.weak:
            return usual
        controls = int(self.estimate.trace - self.estimate.absorbed) - len(self.endogenous)
        controls = max(controls - self.sample.has_constant, 0)
        return self.held.instrument_test(self.held.unit[-1], self.request, controls)

    def cautions(self, directions: Array) -> list[str]:
        return super().cautions(directions) + self.weakness_notes()

    def weakness_notes(self) -> list[str]:
        """How the tests allow for weak instruments."""
        notes, labels = [], self.sample.design.labels
        if self.withheld:
            notes.append(
                f"The instruments are weak for {listing(labels[j] for j in self.withheld)}: the "
                f"first-stage F is under {self._least_tested}. So those p-values and intervals are "
                "NaN. Test all the endogenous coefficients at once with anderson_rubin(values)."
            )
        if tested := [j for j in self.weak if j not in self.withheld]:
            size = "unknown" if np.isnan(self.strengths).all() else f"under {STRONG}"
            note = (
                f"The first-stage F is {size}, so the p-value and interval of "
                f"{listing(labels[j] for j in tested)} are Anderson and Rubin's, which hold "
                "however weak the instruments are."
            )
            shapes = (self._shape_of_set(j) for j in tested)
            notes.append(note + "".join(dict.fromkeys(shapes)))
        if notes and (self.weaker_than(WEAK) or self.instruments[1:]):
            notes[-1] += " The controls have the usual tests, which may err."
        return notes

    def _shape_of_set(self, column: int) -> str:
        """What a table's two limits do not show of the accepted values."""
        ends = self.accepted(column, 0.05)
        if np.isnan(ends).any():
            return " They are NaN, as the covariance cannot test these instruments. Use fewer."
        if not len(ends):
            return " The 95% set is empty: the instruments disagree. See overidentification()."
        if np.isfinite(ends).all():
            return ""
        whose = f" of {self.sample.design.labels[column]!r}" if self.endogenous[1:] else ""
        gap = f" but those from {ends[0, 1]:.4g} to {ends[-1, 0]:.4g}" if len(ends) > 1 else ""
        return f" The 95% set{whose} is unbounded: it has every value{gap}."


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
