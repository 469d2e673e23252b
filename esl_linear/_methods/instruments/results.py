"""The results of two-stage least squares."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_alpha, counted, listing
from esl_linear._inference.fit import Fit
from esl_linear._methods.instruments.fit import InstrumentedFit
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._report import numbers
from esl_linear._report.coefficients import NEGLIGIBLE
from esl_linear._report.document import Fact, Grid
from esl_linear._results.answers import ChiSquareTest, FTest
from esl_linear._results.regression import AbsorbingResults
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


@dataclass(frozen=True, repr=False)
class AndersonRubinTest(FTest):
    """The F-test of the instruments in the regression of y − X·value, and the values it accepts."""

    fit: InstrumentedFit = field(compare=False)

    def accepted(self, alpha: float = 0.05) -> Array:
        """A row of ends for each stretch of accepted values: none, one, or two rays."""
        if (fit := self.fit).endogenous[1:]:
            raise EslLinearError(
                "With several endogenous columns the accepted set has no ends. Test single values."
            )
        return fit.confidence_set(fit.anderson_rubin_test(fit.endogenous[0]), check_alpha(alpha))

    def conf_int(self, alpha: float = 0.05) -> Array:
        """The least and the greatest accepted value: infinite if unbounded, and NaN if none is."""
        ends = self.accepted(alpha)
        return ends[[0, -1], [0, 1]] if len(ends) else np.full(2, np.nan)


class IVResults(AbsorbingResults):
    """A fit by two-stage least squares. It has no likelihood, and no hat matrix.

    ``bse`` is always the usual one. With weak instruments, the p-value and the interval of an
    endogenous coefficient are Anderson and Rubin's. Among several, one whose F is under 10 has NaN.

    Examples
    --------
    >>> from esl_linear import datasets, iv
    >>> fit = iv("target ~ age | s2 ~ s1", datasets.load("diabetes")).fit()
    >>> fit.first_stage_f.round().to_dict()
    {'s2': 1695.0}
    """

    _fit: InstrumentedFit

    def _advice_about(self, name: str) -> str:
        """Return why this fit lacks an attribute of least squares, or else the usual advice."""
        if not hasattr(OLSResults, name):
            return super()._advice_about(name)
        return "It is for least squares only. See f_test, and the covariances of fit()."

    @property
    def first_stage(self) -> dict[str, OLSResults]:
        """Each endogenous column's regression on controls and instruments, with this covariance."""
        return dict(self._first_stages)

    @property
    def first_stage_f(self) -> pd.Series:
        """The instruments' F for each endogenous column; Sanderson and Windmeijer's for several."""
        return pd.Series(self._fit.first_stage_f, self._endogenous, copy=True)

    def anderson_rubin(self, value: Any = 0) -> AndersonRubinTest:
        """Test the endogenous coefficients, validly however weak the instruments are.

        Parameters
        ----------
        value : float, list or dict
            Their values under the hypothesis, by position or by name.
        """
        fit, columns = self._fit, list(self._fit.endogenous)
        shifts = self._values(value) - fit.estimate.params[columns]
        if len(columns) == 1:
            test = fit.anderson_rubin.test({0: shifts[0]})
        else:
            response = fit.require_stages().residuals(fit.estimate)
            response[columns] -= shifts
            test = fit.require_stages().instrument_test(response, fit.request).warned()
        return AndersonRubinTest(test.fvalue, test.pvalue, test.df, test.df_denom, fit)

    def overidentification(self) -> ChiSquareTest:
        """Test that the instruments agree: Sargan's N·R², or Hansen's J if the fit is robust."""
        if len(self._fit.instruments) == len(self._endogenous):
            raise EslLinearError(
                "overidentification needs more instruments than endogenous columns, and the model "
                f"has {len(self._endogenous)} of each. Add an instrument."
            )
        test = self._fit.overidentification.warned()
        return ChiSquareTest(test.fvalue, test.pvalue, test.df)

    def endogeneity(self) -> FTest:
        """Wu and Hausman's test that least squares would do, by adding first-stage residuals."""
        test = self._fit.endogeneity.warned()
        return FTest(test.fvalue, test.pvalue, test.df, test.df_denom)

    def _values(self, given: Any) -> Array:
        try:
            named = isinstance(given, dict | pd.Series)
            values = [given[name] for name in self._endogenous] if named else given
            values = np.reshape(values, len(given)) if named else values  # no name is spare
            return np.broadcast_to(np.asarray(values, float), len(self._endogenous))
        except (KeyError, TypeError, ValueError):
            raise EslLinearError(
                f"value must be a number, or one for each of {listing(self._endogenous)}."
            ) from None

    @cached_property
    def _first_stages(self) -> dict[str, OLSResults]:
        stages = (self.model._first_stage(self._fit, j) for j in self._fit.endogenous)
        return dict(zip(self._endogenous, stages))

    @property
    def _endogenous(self) -> list[str]:
        return [self._design.labels[j] for j in self._fit.endogenous]

    @property
    def _method(self) -> str:
        return "Two-stage least squares"

    @property
    def _why_no_percentiles(self) -> str | None:
        if not self._fit.weak:
            return None
        return "With weak instruments, bootstrap intervals do not hold. Use anderson_rubin()."

    def _fit_for_term_tests(self) -> tuple[Fit, int]:
        """Return the fit, with type 2 tests: sequential ones would need sums of squares."""
        return self._fit, 2

    def _least_squares_fit(self, what: str) -> Fit:
        raise EslLinearError(
            f"{what} compares sums of squares, which two-stage least squares does not minimise. "
            "Test terms of the larger fit with f_test, or anova(fit)."
        )

    def _facts(self) -> list[list[Fact]]:
        strengths = self.first_stage_f
        label = "First-stage F" if len(strengths) == 1 else "Least first-stage F"
        facts = [(label, numbers.number(strengths.min(skipna=False)))]
        if self._fit.spare_instruments:
            test = self._fit.overidentification
            facts.append((f"Overid. chi2({test.df})", numbers.denoised(test.fvalue, NEGLIGIBLE)))
            facts.append(("p-value of overid.", numbers.probability(test.pvalue)))
        return [*super()._facts(), facts]

    def _overidentification_notes(self) -> list[str]:
        """Return a note if the test of overidentification rejects at 5%, or if it is NaN."""
        if not self._fit.spare_instruments or self._fit.estimate.perfect:
            return []
        test = self._fit.overidentification
        if test.problem:
            return [test.problem.replace("no F-test", "no test of overidentification")]
        if not test.pvalue < 0.05:
            return []
        return [
            "The test of overidentification rejects: the instruments give different estimates. "
            "Either one of them affects the response directly, or the effect differs between the "
            "people or units that each one moves. Compare fits with one instrument at a time."
        ]

    def _method_notes(self) -> list[str]:
        fit = self._fit
        instruments = f"{counted(len(fit.instruments), 'instrument')}: {listing(fit.instruments)}"
        return [
            f"Endogenous: {listing(self._endogenous)}, with {instruments}.",
            *fit.weakness_notes(),
        ]

    def _notes(self) -> list[str]:
        notes = super()._notes()
        notes += self._overidentification_notes()
        if self._fit.weak and self._overall.df > len(self._endogenous):
            notes.append(
                "The overall F-test is that of the reduced form, which regresses the response on "
                "the controls and the instruments. It is valid however weak they are."
            )
        return notes

    def _residual_grids(self) -> list[Grid]:
        return []
