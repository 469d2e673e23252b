"""The results of two-stage least squares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_alpha, counted, listing, warn
from esl_linear._data.table import Table, combination
from esl_linear._formula.design.design import Design
from esl_linear._formula.syntax import Variable
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._methods.instruments.fit import InstrumentedFit
from esl_linear._methods.least_squares.model import ols_model
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._report import numbers
from esl_linear._report.coefficients import NEGLIGIBLE
from esl_linear._report.document import Fact, Grid
from esl_linear._results.answers import ChiSquareTest, FTest
from esl_linear._results.regression import AbsorbingResults
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

Values = float | Sequence[float] | Mapping[str, float] | pd.Series | Array


@dataclass(frozen=True, repr=False)
class AndersonRubinTest(FTest):
    """Anderson and Rubin's test of the endogenous coefficients, with its confidence set.

    It is the F-test of the instruments in the regression of y − X·value on them and the controls.
    Get one from ``IVResults.anderson_rubin``. It unpacks as (statistic, pvalue).
    """

    fit: InstrumentedFit = field(compare=False)

    def accepted(self, alpha: float = 0.05) -> Array:
        """Give the confidence set: all values of the coefficient that the test does not reject.

        Parameters
        ----------
        alpha : float
            0.05 gives a 95% confidence set.

        Returns
        -------
        ndarray
            A row of lower and upper limits for each interval in the set. Weak instruments can give
            infinite limits or two rows. Instruments that disagree can give no rows.
        """
        if (fit := self.fit).endogenous[1:]:
            raise EslLinearError(
                "With several endogenous columns, the confidence set is a region and has no "
                "limits. Test single values, or see the fit's conf_int() for each coefficient."
            )
        return fit.confidence_set(fit.anderson_rubin_test(fit.endogenous[0]), check_alpha(alpha))

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Give the least and the greatest value that the test does not reject.

        Parameters
        ----------
        alpha : float
            0.05 gives a 95% confidence interval.

        Returns
        -------
        ndarray
            The two limits. They are infinite if the set is unbounded, and NaN if it is empty.
        """
        intervals = self.accepted(alpha)
        if not len(intervals):
            warn(
                "The limits are NaN, because the test rejects every value: the instruments "
                "disagree. See overidentification(), and the fit's own conf_int()."
            )
            return np.full(2, np.nan)
        return np.array([intervals[0, 0], intervals[-1, 1]])


class IVResults(AbsorbingResults):
    """The results of two-stage least squares (2SLS). Get them from ``iv(formula, data).fit()``.

    Tests, effects, predictions, tables and saving work as for ``ols``. There is no likelihood and
    no hat matrix. The residuals are y − Xβ̂, so R-squared may be negative.

    Notes
    -----
    ``bse`` always holds the usual standard errors. While a first-stage F is under 100, p-values and
    confidence intervals do not come from them, unless ``inference="textbook"`` is given:

    - An endogenous coefficient has the conditional likelihood-ratio test, which is Anderson and
    Rubin's if there is just one instrument for each endogenous column.
    - One of several is tested at the values of the others that suit it best. If its own F is under
    10, its p-value and interval are NaN.
    - Controls, sums, effects, predictions and joint hypotheses have likelihood-ratio tests, at the
    endogenous values that suit them best. The overall F-test is the reduced form's.
    - Any adjustment for multiple tests is Bonferroni's. A one-sided test has the two-sided p-value,
      which is cautious.
    - With over ten endogenous columns, or with more instruments than a robust covariance can test
    at once, every test that depends on a weak column is NaN.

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
        """The regression of each endogenous column on the controls and the instruments.

        It is a dict of ``OLSResults`` with this fit's covariance. A saved fit does not have it.
        """
        return dict(self._first_stages)

    @property
    def first_stage_f(self) -> pd.Series:
        """The strength of the instruments: their F statistic for each endogenous column.

        With several endogenous columns it is Sanderson and Windmeijer's conditional F. If a robust
        covariance cannot test all the instruments at once, it is the effective F of Montiel Olea
        and Pflueger.
        """
        return pd.Series(self._fit.first_stage_f, self._endogenous, copy=True)

    def anderson_rubin(self, value: Values = 0) -> AndersonRubinTest:
        """Test values of the endogenous coefficients by Anderson and Rubin's F-test.

        The test is valid however weak the instruments are. With several instruments it also rejects
        when they disagree, so the summary uses the conditional likelihood ratio.

        Parameters
        ----------
        value : float, list or dict
            The coefficients under the null hypothesis, by position or by name.

        Returns
        -------
        AndersonRubinTest
            The test, whose ``conf_int()`` and ``accepted()`` give its confidence set.
        """
        fit = self._fit
        columns = list(fit.endogenous)
        shifts = self._read_values(value) - fit.estimate.params[columns]
        if len(columns) == 1:
            test = fit.anderson_rubin.test({0: shifts[0]})
            if np.isnan(test.pvalue):
                cause = "the fit is perfect." if fit.estimate.perfect else fit.why_no_profile
                warn(f"The test is NaN, because {cause}")
        else:
            stages = fit.require_stages()
            response = stages.residuals(fit.estimate)
            response[columns] -= shifts
            test = stages.instrument_test(response, fit.fixed_request).warn_if_needed()
        return AndersonRubinTest(test.fvalue, test.pvalue, test.df, test.df_denom, fit)

    def overidentification(self) -> ChiSquareTest:
        """Test the null hypothesis that all the instruments give the same estimate.

        A small p-value means that some instrument affects the response directly, or that the effect
        differs between the units that each instrument moves. The test needs more instruments than
        endogenous columns.

        Returns
        -------
        ChiSquareTest
            Sargan's N·R² under the classical covariance, and Hansen's J under a robust one.

        Notes
        -----
        While a first-stage F is under 100, those reject too often. The test is then Anderson and
        Rubin's at its least value, which is at the LIML estimate, and the statistic is the χ² that
        has the same p-value. If controls and fixed effects use over a tenth of the rows, and there
        are no clusters, Sargan's N is less their number. ``inference="textbook"`` makes neither
        change.
        """
        if not self._fit.spare_instruments:
            raise EslLinearError(
                "overidentification needs more instruments than endogenous columns, and the model "
                f"has {len(self._endogenous)} of each. Add an instrument."
            )
        test = self._fit.overidentification.warn_if_needed()
        notes = self._fit.sample.counts.dropped_notes()
        return ChiSquareTest(test.fvalue, test.pvalue, test.df)._with_notes(notes)

    def endogeneity(self) -> FTest:
        """Test the null hypothesis that ordinary least squares is consistent too (Wu-Hausman).

        A small p-value means that the endogenous columns are correlated with the errors.

        Returns
        -------
        FTest
            The F-test of the first-stage residuals as further regressors, with this covariance.
        """
        test = self._fit.endogeneity.warn_if_needed()
        notes = self._fit.sample.counts.dropped_notes()
        return FTest(test.fvalue, test.pvalue, test.df, test.df_denom)._with_notes(notes)

    def _read_values(self, given: Any) -> Array:
        """Return a value for each endogenous coefficient, from a number, a list or a dict."""
        try:
            named = isinstance(given, dict | pd.Series)
            values = [given[name] for name in self._endogenous] if named else given
            if named:  # which fails if it has other names too
                values = np.reshape(values, len(given))
            return np.broadcast_to(np.asarray(values, float), len(self._endogenous))
        except (KeyError, TypeError, ValueError):
            raise EslLinearError(
                f"value must be a number, or one for each of {listing(self._endogenous)}."
            ) from None

    @cached_property
    def _first_stages(self) -> dict[str, OLSResults]:
        """The first-stage regressions by name, which are fitted when first asked for."""
        stages = (_fit_first_stage(self._fit, j) for j in self._fit.endogenous)
        return dict(zip(self._endogenous, stages))

    @property
    def _endogenous(self) -> list[str]:
        """The names of the endogenous columns."""
        return [self._design.labels[j] for j in self._fit.endogenous]

    @property
    def _method(self) -> str:
        """The name of the method in the summary's title."""
        return "Two-stage least squares"

    @property
    def _why_no_percentiles(self) -> str | None:
        """Why a bootstrap has no confidence intervals, or None if it has them."""
        if not self._fit.weak:
            return None
        return (
            "Bootstrap confidence intervals are not valid when the first-stage F is under 100. "
            "Use the fit's own conf_int()."
        )

    def _fit_for_term_tests(self) -> tuple[Fit, int]:
        """Return the fit, with type 2 tests: sequential ones would need sums of squares."""
        return self._fit, 2

    def _least_squares_fit(self, what: str) -> Fit:
        """Raise, since ``what`` needs a fit by least squares."""
        raise EslLinearError(
            f"{what} compares sums of squares, which two-stage least squares does not minimise. "
            "Test terms of the larger fit with f_test, or anova(fit)."
        )

    def _facts(self) -> list[list[Fact]]:
        """Return the columns of facts above the summary's table, with the instruments' tests."""
        fvalues = self.first_stage_f
        label = "First-stage F" if len(fvalues) == 1 else "Least first-stage F"
        facts = [(label, numbers.number(fvalues.min(skipna=False)))]
        if self._fit.spare_instruments:
            test = self._fit.overidentification
            facts.append((f"Overid. chi2({test.df})", numbers.denoised(test.fvalue, NEGLIGIBLE)))
            facts.append(("p-value of overid.", numbers.probability(test.pvalue)))
        return [*super()._facts(), facts]

    def _overidentification_notes(self) -> list[str]:
        """Return notes if the test of overidentification is NaN, unusual, or rejects at 5%."""
        if not self._fit.spare_instruments or self._fit.estimate.perfect:
            return []
        test = self._fit.overidentification
        if test.problem:
            return [test.problem.replace("no F-test", "no test of overidentification")]
        notes = []
        if self._fit.weak:
            notes.append(
                "To allow for weak instruments, overidentification is tested at the LIML estimate, "
                "so the statistic is not Sargan's or Hansen's."
            )
        if test.pvalue < 0.05:
            notes.append(
                "The test of overidentification rejects: the instruments give different estimates. "
                "Either one of them affects the response directly, or the effect differs between "
                "the people or units that respond to each one. Compare fits with one instrument at "
                "a time."
            )
        return notes

    def _method_notes(self) -> list[str]:
        """Return the notes that name the instruments, and say how weak ones are allowed for."""
        fit = self._fit
        instruments = f"{counted(len(fit.instruments), 'instrument')}: {listing(fit.instruments)}"
        roles = f"Endogenous: {listing(self._endogenous)}, with {instruments}."
        if len(self._endogenous) > 1:
            roles += (
                " The first-stage F is conditional (Sanderson and Windmeijer): it asks whether the "
                "instruments move each of these apart from the others. It can be far below the F "
                "of that column's own first stage."
            )
        return [roles, *fit.weakness_notes()]

    def _notes(self) -> list[str]:
        """Return the notes under the summary."""
        notes = super()._notes()
        notes += self._overidentification_notes()
        if self._fit.weak and self._overall.df > len(self._endogenous):
            notes.append(
                "The overall F-test is that of the reduced form, which regresses the response on "
                "the controls and the instruments. It is valid however weak they are."
            )
        return notes

    def _residual_grids(self) -> list[Grid]:
        """Return no tables, since the tests of the residuals assume least squares."""
        return []


def _fit_first_stage(fit: InstrumentedFit, column: int) -> OLSResults:
    """Return the regression of an endogenous column on the controls and the instruments."""
    joint = fit.require_stages().joint
    formula = joint.design.formula
    name = joint.design.labels[column]
    if column in joint.design.lone_numbers:
        response = formula.variables[name]
    else:  # a dummy or a product, which no table holds
        response = Variable(name, f"Q({name!r})", (0, 0), name)
        add_column = partial(_with_column, joint.design, column)
        joint = replace(joint, source=joint.source.mapped(add_column))
    response = response._replace(span=(0, len(response.source)))
    sample = joint.equation((t for t in formula.terms if t not in formula.endogenous), response)
    return ols_model(sample)._results(least_squares_fit(sample), fit.request)


def _with_column(design: Design, column: int, table: Table) -> Table:
    """Return a table that also holds one column of the design, under that column's label."""
    values = combination(design.pooled, table, np.zeros(design.width), np.eye(design.width)[column])
    return table.with_values({design.labels[column]: table.on_all_rows(values)})
