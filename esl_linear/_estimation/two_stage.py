"""Two-stage least squares, and the regressions that test it.

All of them regress one combination of the columns [1, controls, endogenous, instruments, y] on
others. So each takes its coefficients from the moments, and its covariance from the usual scores.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from esl_linear._checks import counted, listing
from esl_linear._covariance.anderson_rubin import AndersonRubin
from esl_linear._covariance.base import Covariance, Wald
from esl_linear._covariance.kinds import Request
from esl_linear._covariance.scores import Scores
from esl_linear._data.sample import Sample
from esl_linear._formula.formula import Term
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.extended import congruent
from esl_linear._linalg.least_squares import least_squares, working_origin
from esl_linear._linalg.moments import Moments
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MANY_CONTROLS = 0.1  # of N
_PERFECT_FIT = "The test is NaN, because the fit is perfect and leaves no residuals to test."


@dataclass(frozen=True)
class _Residuals(Estimate):
    """An estimate whose residuals are any combination of the columns."""

    combination: Array = field(kw_only=True)

    @property
    def residual_coef(self) -> Array:
        return self.combination


class TwoStages:
    """The regressions among the columns of a sample that has instruments."""

    def __init__(self, joint: Sample) -> None:
        design, formula = joint.design, joint.design.formula
        self.joint, self.unit = joint, np.eye(design.width)
        self.excluded = self._columns(formula.instruments)
        self.equation_width = design.width - 1 - len(self.excluded)  # the columns of [1, X]
        self.endogenous = self._columns(formula.endogenous)
        self.controls = [j for j in design.regressors if j not in self.excluded + self.endogenous]
        self.exogenous = [*self.controls, *self.excluded]
        # Dummies that add up to 1 can take the columns' offsets only if both stages have them.
        self.constant = design.constant if set(design.constant) <= set(self.controls) else ()
        self.moments = joint.moments.about(working_origin(joint.moments, self.constant))
        self.first = [self._first_stage(j) for j in self.endogenous]
        self.redundant = [j for j in self.first[0].aliased if j in self.excluded]
        self.excluded = [j for j in self.excluded if j not in self.redundant]
        self._require_enough_instruments()

    def _columns(self, terms: tuple[Term, ...]) -> list[int]:
        return sorted(j for term in terms for j in self.joint.design.terms[term])

    def _first_stage(self, response: int) -> Estimate:
        """Its coefficients are for all the columns, with 0 for the endogenous ones."""
        moments = self.moments.select([*range(len(self.unit) - 1), response])
        return least_squares(moments, self.exogenous, self.constant).estimate

    def names(self, columns: list[int]) -> list[str]:
        """The names of some columns."""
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
        if self.redundant and len(self.excluded) < len(self.endogenous):
            raise EslLinearError(
                f"{self.redundancy} That leaves {counted(len(self.excluded), 'instrument')} for "
                f"{listing(self.names(self.endogenous))}. Add an instrument, or remove the control "
                "that repeats one."
            )
        if len(self.excluded) < len(self.endogenous):
            raise EslLinearError(
                f"There are too few instruments: {listing(self.names(self.excluded))}, for "
                f"{counted(len(self.endogenous), 'endogenous column')}, "
                f"{listing(self.names(self.endogenous))}. Each needs one; for x:w, add z:w."
            )

    @cached_property
    def projected(self) -> Array:
        """The columns before the instruments, with the endogenous ones as the first stage fits
        them.
        """
        columns = self.unit[:, : self.equation_width].copy()
        for j, stage in zip(self.endogenous, self.first):
            columns[:-1, j] = stage.coef
        return columns

    def second(self, response: int = -1) -> Estimate:
        """The second stage, with the model's own residuals. An endogenous response is left out."""
        regressors = [j for j in (*self.controls, *self.endogenous) if j != response]
        places = [*range(self.equation_width), response]
        moments = self._combined(np.column_stack([self.projected, self.unit[response]]), places)
        estimate = least_squares(moments, regressors, self.constant).estimate
        return replace(estimate, rss=self._squares(self.unit[:, places] @ estimate.residual_coef))

    def _combined(self, columns: Array, places: list[int]) -> Moments:
        """The moments of combined working columns, which stand for those at ``places``."""
        return replace(self.moments.combine(columns), origin=self.moments.origin[places])

    def _squares(self, combination: Array) -> float:
        if self.moments.gram is None:
            return float(np.square(self.moments.r @ combination).sum())
        return max(float(congruent(self.moments.gram, combination[:, None]).high[0, 0]), 0.0)

    def residuals(self, estimate: Estimate, response: int = -1) -> Array:
        """The combination of all the columns that is a second stage's residual."""
        return self.unit[:, [*range(self.equation_width), response]] @ estimate.residual_coef

    def scores(self, reported: Estimate, columns: Array, residuals: Array) -> Scores:
        """Those of an estimate whose regressors are these combinations of the ``columns``."""
        fields: dict[str, Any] = {
            "origin": self.moments.origin,
            "bread": columns[:-1] @ reported.bread,
        }
        # The residuals of a perfect fit are rounding error, which must not pass for a variance.
        rss = 0.0 if reported.perfect else self._squares(residuals)
        fields |= {"coef": -residuals[:-1], "rss": rss}
        estimate = _Residuals(**(vars(reported) | fields), combination=residuals)
        return Scores(self.joint, estimate, reported)

    def on_instruments(
        self, response: Array, request: Request, partialled: bool = True
    ) -> tuple[Covariance, Array]:
        """The covariance in the regression of a combination on controls and instruments.

        With it come the effects, of which the instruments' are the last.
        """
        stage, r = replace(self.first[0], perfect=False), self.moments.r
        effects = (r[:, :-1] @ stage.bread).T @ (r @ response)
        residuals = response - np.append(stage.bread @ effects, 0) * partialled
        return request.estimate(self.scores(stage, self.unit[:, :-1], residuals)), effects

    def instrument_test(self, response: Array, request: Request, controls: int = 0) -> Wald:
        """The F-test that the instruments, and the last ``controls``, explain nothing of it."""
        covariance, effects = self.on_instruments(response, request)
        return _last(covariance, effects, len(self.excluded) + controls)

    def strengths(self, request: Request) -> Array:
        """Each endogenous column's F, given the others (Sanderson and Windmeijer 2016)."""
        count, found = len(self.excluded), []
        for j, stage in zip(self.endogenous, self.first):
            residuals = self.residuals(self.second(j), j)
            found.append(
                math.inf if stage.perfect else self.instrument_test(residuals, request).fvalue
            )
        return np.array(found) * count / (count - len(self.endogenous) + 1)

    def anderson_rubin(self, estimate: Estimate, request: Request) -> AndersonRubin:
        """The test of the endogenous coefficients at any values."""
        # Steps in β that move the residuals by their own size cost the differences no digits.
        steps = np.sqrt([(estimate.rss or 1) / (stage.rss or 1) for stage in self.first])
        moves = np.vstack([self.residuals(estimate), -steps[:, None] * self.unit[self.endogenous]])
        fits = [self.on_instruments(move, request) for move in moves]
        axes, size = np.eye(len(fits[0][1]))[-len(self.excluded) :], len(moves)
        squares = np.array([covariance.candidates(axes) for covariance, _ in fits])
        variances = np.einsum("ab,ackl->cabkl", np.eye(size), squares)
        for a, b in combinations(range(size), 2):
            both = self.on_instruments(moves[a] + moves[b], request)[0].candidates(axes)
            variances[:, a, b] = variances[:, b, a] = (both - squares[a] - squares[b]) / 2
        test = _last(*fits[0], len(axes))
        shrinkage = math.nan if estimate.perfect or np.isnan(test.fvalue) else test.shrinkage
        effects = np.array([axes @ own for _, own in fits])
        return AndersonRubin(steps, effects, variances, shrinkage, float(test.df_denom))

    def overidentification(self, estimate: Estimate, request: Request) -> Wald:
        """Sargan's χ², or Hansen's, as ``fvalue``: what the spare instruments explain of e."""
        df = len(self.excluded) - len(self.endogenous)
        if estimate.perfect:
            return _no_test(df, _PERFECT_FIT)
        nobs, controls = self.moments.nobs, estimate.trace - len(self.endogenous)
        # N·R² rejects too often if the controls use up many rows, as a short panel's effects do.
        many = controls > _MANY_CONTROLS * nobs and not (request.textbook or request.groups)
        if len(request.groups) == 1:
            request = Request("cluster", {"groups": request.groups, "use_correction": False})
        elif request.kind in ("HC1", "HC2", "HC3"):
            request = Request("HC0")
        covariance, effects = self.on_instruments(self.residuals(estimate), request, False)
        r = self.moments.r
        used = (r[:, :-1] @ self.first[0].bread).T @ (r @ self.projected @ estimate.bread)
        spare = np.linalg.qr(used, mode="complete")[0][:, -df:]
        test = covariance.f_test(spare, effects @ spare, 0)
        statistic = test.fvalue * df / test.shrinkage
        if request.kind == "nonrobust":
            statistic = nobs * test.squares / estimate.rss
        statistic *= 1 - controls / nobs if many else 1
        return test._replace(fvalue=statistic, pvalue=float(special.chdtrc(df, statistic)))

    def endogeneity(self, estimate: Estimate, request: Request) -> Wald:
        """Wu and Hausman's F, of the first stage's residuals as further regressors."""
        tested = [j for j, stage in zip(self.endogenous, self.first) if not stage.perfect]
        if estimate.perfect:
            return _no_test(len(tested), _PERFECT_FIT)
        if not tested:
            return _no_test(
                0,
                f"The test is NaN, because the instruments and controls predict "
                f"{listing(self.names(self.endogenous))} exactly. Two-stage least squares is then "
                "ordinary least squares, so there are no two estimates to compare.",
            )
        size = self.equation_width
        left = self.unit[:, tested] - self.projected[:, tested]
        columns = np.column_stack([self.unit[:, :size], left])
        places = [*range(size), *[0] * len(tested), -1]
        moments = self._combined(np.column_stack([columns, self.unit[-1]]), places)
        added = range(size, columns.shape[1])
        solution = least_squares(moments, [*self.controls, *self.endogenous, *added], self.constant)
        residuals = self.unit[-1] - columns @ solution.estimate.coef
        covariance = request.estimate(self.scores(solution.estimate, columns, residuals))
        return _last(covariance, solution.effects, int(np.isin(solution.kept, added).sum()))


def _no_test(df: int, reason: str) -> Wald:
    """A test whose figures are NaN, with the reason."""
    return Wald(math.nan, math.nan, df, math.nan, reason)


def _last(covariance: Covariance, effects: Array, count: int) -> Wald:
    """The test of the regressors that entered last."""
    if not count:
        return covariance.no_test(0, 0.0, "The instruments fit the endogenous columns exactly.")
    return covariance.f_test(np.eye(len(effects))[:, -count:], effects[-count:], 0)
