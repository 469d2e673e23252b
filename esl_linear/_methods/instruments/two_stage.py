"""Two-stage least squares, and the regressions that test it.

All of them regress one combination of the columns [1, controls, endogenous, instruments, y] on
others. So each takes its coefficients from the moments, and its covariance from the usual scores.
A *combination* is a vector with a weight for each of those columns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from esl_linear._checks import counted, listing
from esl_linear._data.sample import Sample
from esl_linear._formula.formula import Term
from esl_linear._inference.covariance.base import Covariance, Wald
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.extended import congruent
from esl_linear._linalg.least_squares import least_squares, working_origin
from esl_linear._linalg.moments import Moments, quotient
from esl_linear._methods.instruments.anderson_rubin import AndersonRubin
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MANY_CONTROLS = 0.1  # as a share of the rows
_PERFECT_FIT = "The test is NaN, because the fit is perfect and leaves no residuals to test."


@dataclass(frozen=True)
class _EstimateWithResiduals(Estimate):
    """An estimate whose residuals are any combination of the columns."""

    combination: Array = field(kw_only=True)

    @property
    def residual_coef(self) -> Array:
        """The combination that gives the residuals."""
        return self.combination


class Regression(NamedTuple):
    """A regression's coefficients on orthonormal columns, and the covariance of those."""

    effects: Array
    covariance: Covariance

    def test_last(self, count: int) -> Wald:
        """Return the F-test of the ``count`` regressors that entered last."""
        basis = np.eye(len(self.effects))[:, -count:]
        return self.covariance.f_test(basis, self.effects[-count:], 0)


class _InstrumentMoments(NamedTuple):
    """The instruments' part of a ``Regression`` on the controls and the instruments."""

    effects: Array
    variances: Array  # their covariance matrix, for each of the covariance's candidates
    total_variance: float  # its trace, or NaN if some variance cannot be estimated
    test: Wald | None


class TwoStages:
    """The regressions among the columns of a sample that has instruments.

    ``controls``, ``endogenous`` and ``instruments`` are lists of column numbers. An instrument that
    the other columns explain is listed in ``redundant`` instead.
    """

    def __init__(self, joint: Sample) -> None:
        """Fit the first stages, or raise if there are too few instruments."""
        design = joint.design
        self.joint = joint
        self.identity = np.eye(design.width)  # row j is the combination that is column j itself
        self.endogenous = self._columns_of(design.formula.endogenous)
        offered = self._columns_of(design.formula.instruments)
        self.equation_width = offered[0]  # the number of columns in [1, X]
        self.controls = [j for j in design.regressors if j not in offered + self.endogenous]
        # Dummies that add up to 1 can take the columns' offsets only if both stages have them.
        self.constant = design.constant if set(design.constant) <= set(self.controls) else ()
        self.moments = joint.moments.about(working_origin(joint.moments, self.constant))
        self.first_stages = [self._regress(j, [*self.controls, *offered]) for j in self.endogenous]
        self.redundant = [j for j in self.first_stages[0].aliased if j in offered]
        self.instruments = [j for j in offered if j not in self.redundant]
        self._first_stage_moments: dict[int, tuple[Request, _InstrumentMoments]] = {}
        self._require_enough_instruments()

    def _columns_of(self, terms: tuple[Term, ...]) -> list[int]:
        """Return the numbers of some terms' columns, in order."""
        return sorted(j for term in terms for j in self.joint.design.terms[term])

    def _regress(self, response: int, regressors: list[int]) -> Estimate:
        """Return least squares of one column on others. The rest have the coefficient 0."""
        moments = self.moments.select([*range(len(self.identity) - 1), response])
        return least_squares(moments, regressors, self.constant).estimate

    def names(self, columns: list[int]) -> list[str]:
        """Return the names of some columns."""
        return [self.joint.design.labels[j] for j in columns]

    @property
    def redundancy(self) -> str:
        """A sentence that names the redundant instruments, and says why they are redundant."""
        others = "fixed effects, controls" if self.joint.design.absorbed else "controls"
        return (
            f"The {others} and other instruments explain {listing(self.names(self.redundant))} "
            "exactly, as happens with an empty cell or a repeated column."
        )

    def _require_enough_instruments(self) -> None:
        """Raise unless there is an instrument for each endogenous column."""
        if len(self.instruments) >= len(self.endogenous):
            return
        endogenous = listing(self.names(self.endogenous))
        if self.redundant:
            raise EslLinearError(
                f"{self.redundancy} That leaves {counted(len(self.instruments), 'instrument')} for "
                f"{endogenous}. Add an instrument, or remove the control that repeats one."
            )
        raise EslLinearError(
            f"There are too few instruments: {listing(self.names(self.instruments))}, for "
            f"{counted(len(self.endogenous), 'endogenous column')}, {endogenous}. Each needs one. "
            "For an interaction x:w, add the instrument z:w."
        )

    @cached_property
    def projected(self) -> Array:
        """X̂: a combination for each column of [1, X], with the first stages' fitted values."""
        columns = self.identity[:, : self.equation_width].copy()
        for j, stage in zip(self.endogenous, self.first_stages):
            columns[:-1, j] = stage.coef
        return columns

    def second_stage(self, response: int = -1) -> Estimate:
        """Return the regression of a column on X̂, with the residuals that X itself leaves.

        The response is y by default. If it is an endogenous column, that is no regressor.
        """
        regressors = [j for j in (*self.controls, *self.endogenous) if j != response]
        columns = np.column_stack([self.projected, self.identity[response]])
        moments = self._moments_of(columns, [*range(self.equation_width), response])
        estimate = least_squares(moments, regressors, self.constant).estimate
        return replace(estimate, rss=self._sum_of_squares(self.residuals(estimate, response)))

    def _moments_of(self, columns: Array, originals: list[int]) -> Moments:
        """Return the moments of some combinations, with the origins of the columns they replace."""
        return replace(self.moments.combine(columns), origin=self.moments.origin[originals])

    def _sum_of_squares(self, combination: Array) -> float:
        """Return the weighted sum of squares of a linear ``combination`` of the model's columns."""
        if self.moments.gram is None:
            return float(np.square(self.moments.r @ combination).sum())
        return max(float(congruent(self.moments.gram, combination[:, None]).high[0, 0]), 0.0)

    def residuals(self, estimate: Estimate, response: int = -1) -> Array:
        """Return the combination that is the residual y − Xβ̂ of a second stage."""
        return self.identity[:, [*range(self.equation_width), response]] @ estimate.residual_coef

    def scores(self, reported: Estimate, regressors: Array, residuals: Array) -> Scores:
        """Return the scores of an estimate whose regressors and residuals are combinations."""
        changed: dict[str, Any] = {
            "origin": self.moments.origin,
            "bread": regressors[:-1] @ reported.bread,
            "coef": -residuals[:-1],
            # The residuals of a perfect fit are rounding error, which must not pass for a variance.
            "rss": 0.0 if reported.perfect else self._sum_of_squares(residuals),
        }
        estimate = _EstimateWithResiduals(**(vars(reported) | changed), combination=residuals)
        return Scores(self.joint, estimate, reported)

    def _effects_on_exogenous(self, combinations: Array) -> Array:
        """Regress some variables on the controls and instruments, and return the coefficients.

        Each column of ``combinations`` defines one variable, as a weighted sum of the model's
        columns. The coefficients are those of an orthonormal basis Q of the controls and
        instruments, so the result is Qᵀv for each variable v.
        """
        r = self.moments.r
        return (r[:, :-1] @ self.first_stages[0].bread).T @ (r @ combinations)

    def _on_exogenous(
        self, response: Array, request: Request, under_null: bool = False
    ) -> Regression:
        """Return the regression of a combination on the controls and then the instruments.

        The covariance is estimated from its residuals; or ``under_null``, from the response itself.
        """
        stage = replace(self.first_stages[0], perfect=False)
        effects = self._effects_on_exogenous(response)
        residuals = response if under_null else response - np.append(stage.bread @ effects, 0)
        scores = self.scores(stage, self.identity[:, :-1], residuals)
        return Regression(effects, request.estimate(scores))

    def instrument_test(self, response: Array, request: Request, controls: int = 0) -> Wald:
        """Return the F-test that the instruments, and so many controls, explain no response."""
        return self._on_exogenous(response, request).test_last(len(self.instruments) + controls)

    def _instrument_moments(self, regression: Regression, tested: bool) -> _InstrumentMoments:
        """Return the instruments' coefficients in a regression, their covariance and any F-test.

        The coefficients are those of the orthonormalised instruments. The F-test that all are 0 is
        made only if ``tested``.
        """
        count = len(self.instruments)
        axes = np.eye(len(regression.effects))[-count:]
        return _InstrumentMoments(
            effects=regression.effects[-count:],
            variances=np.array(regression.covariance.candidates(axes)),
            total_variance=float(regression.covariance.variances(axes).sum()),
            test=regression.test_last(count) if tested else None,
        )

    def _conditional_first_stage(self, column: int, request: Request) -> _InstrumentMoments:
        """Return the regression on the instruments of what the other regressors leave of a column.

        It is remembered, since a robust covariance of many instruments is slow.
        """
        if (known := self._first_stage_moments.get(column)) and known[0] is request:
            return known[1]
        unexplained = self.residuals(self.second_stage(column), column)
        moments = self._instrument_moments(self._on_exogenous(unexplained, request), tested=True)
        self._first_stage_moments[column] = (request, moments)
        return moments

    def first_stage_f(self, request: Request) -> Array:
        """Return each endogenous column's F, given the others (Sanderson and Windmeijer 2016).

        If a robust covariance has no F-test of so many instruments, this is the effective F of
        Montiel Olea and Pflueger (2013), which needs only the sum of their variances.
        """
        fvalues = np.full(len(self.endogenous), math.inf)
        for position, (j, stage) in enumerate(zip(self.endogenous, self.first_stages)):
            if stage.perfect:
                continue
            moments = self._conditional_first_stage(j, request)
            assert moments.test is not None
            effective = quotient(moments.effects @ moments.effects, moments.total_variance)
            fvalues[position] = effective if np.isnan(moments.test.fvalue) else moments.test.fvalue
        count = len(self.instruments)
        return fvalues * count / (count - len(self.endogenous) + 1)

    def anderson_rubin(self, estimate: Estimate, request: Request) -> AndersonRubin:
        """Return the moments that give Anderson and Rubin's test at any values."""
        # The differences below lose no digits if each step moves the residuals by their own size.
        steps = np.sqrt([(estimate.rss or 1) / (stage.rss or 1) for stage in self.first_stages])
        moves = -steps[:, None] * self.identity[self.endogenous]
        responses = np.vstack([self.residuals(estimate), moves])

        def regress(response: Array, tested: bool = False) -> _InstrumentMoments:
            """Return what the instruments explain of a combination."""
            return self._instrument_moments(self._on_exogenous(response, request), tested)

        if len(self.endogenous) == 1 and not self.first_stages[0].perfect:
            # The first stage serves for the move. Its F-test's degrees of freedom serve too, as
            # those depend only on the design.
            first = self._conditional_first_stage(self.endogenous[0], request)
            effects = -steps[0] * first.effects
            moved = first._replace(effects=effects, variances=steps[0] ** 2 * first.variances)
            moments = [regress(responses[0]), moved]
            test = first.test
        else:
            moments = [regress(responses[0], tested=True), *map(regress, moves)]
            test = moments[0].test
        assert test is not None
        squares = np.array([each.variances for each in moments])
        variances = np.einsum("ab,ackl->cabkl", np.eye(len(responses)), squares)
        for a, b in combinations(range(len(responses)), 2):
            # Cov(a, b) + Cov(b, a) = Var(a + b) − Var(a) − Var(b)
            of_sum = regress(responses[a] + responses[b]).variances
            variances[:, a, b] = (of_sum - squares[a] - squares[b]) / 2
            variances[:, b, a] = variances[:, a, b]
        shrinkage = math.nan if estimate.perfect or np.isnan(test.fvalue) else test.shrinkage
        effects = np.array([each.effects for each in moments])
        return AndersonRubin(steps, effects, variances, shrinkage, float(test.df_denom))

    def overidentification(self, estimate: Estimate, request: Request) -> Wald:
        """Return Sargan's χ² test, or Hansen's, with the statistic as ``fvalue``.

        It measures how much of the residuals the spare instruments explain.
        """
        df = len(self.instruments) - len(self.endogenous)
        if estimate.perfect:
            return no_test(df, _PERFECT_FIT)
        regression = self._on_exogenous(
            self.residuals(estimate), _without_corrections(request), under_null=True
        )
        used = self._effects_on_exogenous(self.projected @ estimate.bread)
        spare = np.linalg.qr(used, mode="complete")[0][:, -df:]
        test = regression.covariance.f_test(spare, regression.effects @ spare, 0)
        nobs = self.moments.nobs
        statistic = test.fvalue * df / test.shrinkage
        if request.kind == "nonrobust":
            statistic = nobs * test.squares / estimate.rss
        # N·R² rejects too often if the controls use up many rows, as a short panel's effects do.
        controls = estimate.trace - len(self.endogenous)
        if controls > _MANY_CONTROLS * nobs and not (request.textbook or request.groups):
            statistic *= 1 - controls / nobs
        pvalue = float(special.chdtrc(df, statistic))
        return test._replace(fvalue=statistic, pvalue=pvalue)

    def endogeneity(self, estimate: Estimate, request: Request) -> Wald:
        """Return Wu and Hausman's F-test, of the first stages' residuals as further regressors."""
        tested = [j for j, stage in zip(self.endogenous, self.first_stages) if not stage.perfect]
        if estimate.perfect:
            return no_test(len(tested), _PERFECT_FIT)
        exact = (
            f"The test is NaN, because the instruments and controls predict "
            f"{listing(self.names(self.endogenous))} exactly. Two-stage least squares is then "
            "ordinary least squares, so there are no two estimates to compare."
        )
        if not tested:
            return no_test(0, exact)
        width = self.equation_width
        first_residuals = self.identity[:, tested] - self.projected[:, tested]
        columns = np.column_stack([self.identity[:, :width], first_residuals])
        originals = [*range(width), *[0] * len(tested), -1]  # column 0 has the origin 0
        moments = self._moments_of(np.column_stack([columns, self.identity[-1]]), originals)
        added = range(width, columns.shape[1])
        solution = least_squares(moments, [*self.controls, *self.endogenous, *added], self.constant)
        if not (count := int(np.isin(solution.kept, added).sum())):
            return no_test(0, exact)
        residuals = self.identity[-1] - columns @ solution.estimate.coef
        covariance = request.estimate(self.scores(solution.estimate, columns, residuals))
        return Regression(solution.effects, covariance).test_last(count)


def _without_corrections(request: Request) -> Request:
    """Return the covariance that Hansen's J uses: the same kind, with no small-sample factor."""
    if len(request.groups) == 1:
        return Request("cluster", {"groups": request.groups, "use_correction": False})
    return Request("HC0") if request.kind in ("HC1", "HC2", "HC3", "robust") else request


def no_test(df: int, reason: str) -> Wald:
    """Return a test whose figures are NaN, with the reason."""
    return Wald(math.nan, math.nan, df, math.nan, reason)
