"""The results of any estimator with a covariance: tests, intervals, and their table."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import get_args

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, check_flag, listing, warn
from esl_linear._data.new_rows import new_table, new_weights
from esl_linear._formula.formula import Term
from esl_linear._formula.hypotheses import (
    Hypothesis,
    read_hypothesis,
    spelt_constraints,
    terms_named,
)
from esl_linear._inference import criteria
from esl_linear._inference.contrasts import Contrasts, contrasts, joint_test, overall_test
from esl_linear._inference.covariance.base import Reference, Wald
from esl_linear._inference.fit import Fit
from esl_linear._inference.prediction import mean_reference, mean_variances, predict_rows
from esl_linear._inference.residual_shape import residual_shape
from esl_linear._inference.simultaneous import Tests
from esl_linear._inference.terms import type_3_rows
from esl_linear._linalg.moments import quotient
from esl_linear._report import numbers
from esl_linear._report.coefficients import (
    NEGLIGIBLE,
    OTHER_F_TEST,
    Mark,
    coefficient_grid,
    follows_f,
    mark_rows,
    marks_of,
    with_dagger,
)
from esl_linear._report.document import Fact, Grid
from esl_linear._results.answers import FTest, Prediction, TTest
from esl_linear._results.base import Results
from esl_linear._results.column import Column
from esl_linear._results.effects.averaging import typical_values
from esl_linear._results.model import Model
from esl_linear._results.naming import Coefficient
from esl_linear._results.notes import (
    cautions_about,
    collinearity_notes,
    few_cluster_notes,
    panel_bias_notes,
    reference_note,
    residual_cautions,
)
from esl_linear._results.warnings import fit_warnings
from esl_linear._types import Adjust, Alternative, Array, Constraints, RowValues
from esl_linear.errors import EslLinearError

_NO_ABSORBED_VARIANCE = (
    "The confidence and prediction intervals are NaN: a robust covariance does not estimate the "
    "variance of absorbed effects. Compare predictions with marginal_means(...).compare(). "
    "Use cov_type='nonrobust' only if the errors are independent and have equal variances."
)
_NO_WEIGHTS = (
    "Prediction intervals are NaN: the fit is weighted, and the new rows have no weights. "
    "Pass weights=, or fit with the name of a column that both tables have."
)


class InferenceResults(Results):
    """The results of a method that gives standard errors, tests and confidence intervals."""

    def __init__(self, model: Model, fit: Fit) -> None:
        super().__init__(model, fit)
        self._fit: Fit = fit

    @property
    def sigma2(self) -> float:
        """The estimated variance of the errors, σ̂² = RSS / df_resid, over all error strata."""
        return self._fit.sigma2

    scale = mse_resid = sigma2

    @property
    def ess(self) -> float:
        """The explained sum of squares, TSS − RSS."""
        return float(self._fit.ess)

    @property
    def mse_model(self) -> float:
        """The explained sum of squares divided by its degrees of freedom."""
        return float(quotient(self.ess, self.df_model))

    @property
    def rank(self) -> int:
        """The number of independent coefficients, with any absorbed effects."""
        return self._fit.estimate.bread.shape[1] + self._fit.estimate.absorbed

    @property
    def df_model(self) -> float:
        """The model's degrees of freedom: in least squares, its rank without the intercept."""
        return max(self._fit.estimate.trace - self._fit.sample.has_constant, 0)

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom: in least squares, N minus the rank."""
        return self._fit.df_resid

    @property
    def aliased(self) -> list[str]:
        """The names of the columns with no coefficient, being combinations of earlier ones."""
        return self._fit.aliased

    @property
    def cov_type(self) -> str:
        """The kind of covariance that every test and interval uses."""
        return self._fit.covariance.cov_type

    @property
    def use_t(self) -> bool:
        """Whether tests use the t distribution, rather than the normal distribution."""
        return self._fit.covariance.reference.use_t

    @property
    def rsquared_adj(self) -> float:
        """R-squared, adjusted for the number of coefficients.

        It is 1 − σ̂² / (TSS / (N − 1)), with N in place of N − 1 if the model has no constant.
        """
        return float(criteria.rsquared_adj(self._fit.sample, self._fit.estimate, self._fit.tss))

    @property
    def fvalue(self) -> float:
        """The F statistic for the null hypothesis that no predictor matters.

        Absorbed fixed effects are not part of that test.
        """
        return self._overall.warn_if_needed().fvalue

    @property
    def f_pvalue(self) -> float:
        """The p-value of the test that no predictor matters."""
        return self._overall.warn_if_needed().pvalue

    def cov_params(self) -> pd.DataFrame:
        """Give the covariance matrix of the estimated coefficients.

        Returns
        -------
        DataFrame
            The classical σ̂²(XᵀWX)⁻¹, or the covariance that the fit was given.
        """
        entries = np.ix_(self._design.columns, self._design.columns)
        matrix = self._fit.covariance.matrix(self._fit.estimate)[entries]
        return pd.DataFrame(matrix, self._names.copy(), self._names.copy())

    @property
    def bse(self) -> pd.Series:
        """The standard error of each coefficient."""
        return self._by_name(self._sd)

    @property
    def zscores(self) -> pd.Series:
        """The t statistic of each coefficient: its estimate divided by its standard error."""
        return self._by_name(self._scores)

    tvalues = zscores

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-value of the test that each coefficient is zero."""
        return self._by_name(self._pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            The significance level. The default, 0.05, gives 95% confidence intervals.

        Returns
        -------
        DataFrame
            A row for each coefficient. Column 0 holds the lower limits, and column 1 the upper.

        See Also
        --------
        coef_table : The intervals together with the estimates and their p-values.

        Notes
        -----
        The usual interval is the estimate ± t* times its standard error, where t* is a quantile of
        the t distribution. The summary marks any row whose interval is made in another way.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
        >>> fit.conf_int(alpha=0.01).loc["bmi"].round(1).tolist()
        [8.5, 12.0]
        """
        return pd.DataFrame(self._coefficients(alpha)[:, 4:], self._names.copy())

    def coef_table(self, alpha: float = 0.05, *, standardized: bool = False) -> pd.DataFrame:
        """Give the summary's table of coefficients as a DataFrame, at full precision.

        Parameters
        ----------
        alpha : float
            The significance level. The default, 0.05, gives 95% confidence intervals.
        standardized : bool
            Add the standardised coefficients, β̂ⱼ·sd(xⱼ) / sd(y), as a column ``beta``.

        Returns
        -------
        DataFrame
            The columns are ``coef``, ``std err``, ``z-score``, ``p-value``, ``lower`` and
            ``upper``. If each coefficient has its own degrees of freedom, they are in a last column
            ``df``.
        """
        columns = ["coef", "std err", "z-score", "p-value", "lower", "upper"]
        table = pd.DataFrame(self._coefficients(alpha), self._names.copy(), columns)
        if check_flag("standardized", standardized):
            spreads = self._fit.sample.moments.total_spreads
            ratios = quotient(np.where(spreads[:-1] > 0, spreads[:-1], np.nan), spreads[-1])
            table["beta"] = self._by_name(self._fit.estimate.params * ratios)
        if (df := self._df) is not None:
            table["df"] = df
        return table

    def t_test(
        self,
        r_matrix: Constraints,
        *,
        adjust: Adjust | None = None,
        alternative: Alternative = "two-sided",
    ) -> TTest:
        """Estimate linear combinations of the coefficients, and test each with a t-test.

        Parameters
        ----------
        r_matrix : str, matrix or (matrix, values)
            Constraints such as ``"x1 - x2 = 0"``, or a row a for each, or the name of a term.
        adjust : {"holm", "bonferroni", "sidak", "fdr", "dunnett", "scheffe", "none"}, optional
            Make the p-values and intervals hold jointly. "dunnett" is the multivariate t.
        alternative : {"two-sided", "greater", "less"}
            "greater" tests against aᵀβ > d, and gives a lower limit alone.

        Returns
        -------
        TTest
            Each estimate, with its standard error, p-value and confidence interval.

        See Also
        --------
        f_test : Test several constraints at once.
        delta_method : Estimate a ratio or another nonlinear function of the coefficients.

        Notes
        -----
        The test of aᵀβ = d uses the statistic (aᵀβ̂ − d) / √(aᵀ Var(β̂) a).

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + bp", datasets.load("diabetes")).fit()
        >>> fit.t_test("bmi - bp = 0").effect.round(2).tolist()
        [7.13]
        """
        check_choice("alternative", alternative, get_args(Alternative))
        if isinstance(adjust, str) and adjust == "tukey":
            raise EslLinearError(
                "Tukey's method is only for pairs of means. Use marginal_means(g).compare(), or "
                "else adjust='holm'."
            )
        adjust = "none" if adjust is None else adjust
        check_choice("adjust", adjust, [name for name in get_args(Adjust) if name != "tukey"])
        hypothesis = read_hypothesis(self._design, r_matrix)
        found = contrasts(self._fit, hypothesis.matrix)
        tests = Tests.of(found, hypothesis.values, alternative, adjust)
        return TTest(
            tests,
            spelt_constraints(self._design, hypothesis),
            found.cautions + cautions_about(self._fit),
        )

    def f_test(self, r_matrix: Constraints) -> FTest:
        """Test several constraints on the coefficients at once, with an F-test.

        Parameters
        ----------
        r_matrix : str, matrix or (matrix, values)
            Constraints such as ``"x1 = 0, x2 = 0"``, or C, or (C, d); or the name of a
            term, or a list of them. A term that an interaction contains gets its type 3 test.

        Returns
        -------
        FTest
            The statistic ``fvalue``, its degrees of freedom and its ``pvalue``.

        See Also
        --------
        anova : An F-test for each term, or between nested fits.

        Notes
        -----
        For q constraints Cβ = d, F = (Cβ̂ − d)ᵀ(C Var(β̂) Cᵀ)⁻¹(Cβ̂ − d) / q.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + bp + age", datasets.load("diabetes")).fit()
        >>> fit.f_test("bp = 0, age = 0").df_num
        2
        """
        test = joint_test(self._fit, self._hypothesis(r_matrix)).warn_if_needed()
        notes = self._type_3_notes(r_matrix)
        if not follows_f(test.fvalue, test.pvalue, *test.degrees):
            notes += filter(None, [self._fit.covariance.reminder])
        notes += self._fit.sample.counts.dropped_notes()
        return FTest(test.fvalue, test.pvalue, *test.degrees)._with_notes(notes)

    def get_prediction(
        self, exog: object = None, *, weights: RowValues | None = None
    ) -> Prediction:
        """Predict the response, with confidence intervals and prediction intervals.

        Parameters
        ----------
        exog : table, mapping or Series, optional
            New rows. By default, the rows used in the fit.
        weights : str, Series, array or float, optional
            The rows' weights w. A weighted fit looks for its own weights column by default.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has a confidence interval for the mean response at each row, and
            a prediction interval for one new response there.

        Notes
        -----
        The standard error of the mean is s = √(xᵀ Var(β̂) x). That of a new response is √(s² +
        σ̂²/w).

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
        >>> fit.get_prediction({"bmi": 25}).conf_int(obs=True).round().tolist()
        [[15.0, 261.0]]
        """
        fit = self._fit
        within = self._design.within
        unknown = bool(within) and fit.covariance.robust
        if not unknown:
            within.require_leverage()
        table = self._table("get_prediction()") if exog is None else new_table(fit.sample, exog)
        mean = predict_rows(self._design, fit.estimate, table)
        variance = np.full(len(mean), np.nan)
        reasons = [_NO_ABSORBED_VARIANCE]
        if not unknown:
            variance, reasons = mean_variances(fit, table)
            variance = np.where(np.isnan(mean), np.nan, table.on_all_rows(variance))
        precision: Array | None
        if exog is None and weights is None:
            precision = table.on_all_rows(table.precisions)
        else:
            precision = new_weights(fit.sample, table.frame, weights)
        notes = fit.sample.counts.dropped_notes()
        if exog is not None:
            notes = table.counts.dropped_notes(verb="The figures are NaN for")
        if why := fit.covariance.why_no_new_responses:
            reasons.append(f"Prediction intervals are NaN: {why}")
        elif precision is None:
            warn(_NO_WEIGHTS)
            notes.append(_NO_WEIGHTS)
        noise = np.nan if why or precision is None else quotient(fit.sigma2, precision)
        rows = table.at() if exog is None else slice(None)
        means = Tests(mean[rows], np.sqrt(variance)[rows], mean_reference(fit, table, rows))
        reference = Reference(fit.df_resid) if self._biased else means.reference
        reference = reference.of_responses(quotient(variance, variance + noise)[rows])
        responses = Tests(means.values, np.sqrt(variance + noise)[rows], reference)
        return Prediction(means, responses, table.frame.index[rows], notes, reasons)

    def _limits(self, alpha: float) -> Array:
        """Return each coefficient's lower and upper confidence limit."""
        return self._coefficients(alpha)[:, 4:]

    def _hypothesis(self, given: Constraints) -> Hypothesis:
        """Return the constraints that ``f_test`` tests for the user's argument.

        A term that is part of an interaction gets its type 3 test, which does not depend on the
        reference levels.
        """
        terms = terms_named(self._design, given)
        if not self._interacting_with(terms):
            return read_hypothesis(self._design, given)
        rows = type_3_rows(self._fit, typical_values(self._fit.sample))
        matrix = np.vstack([rows[":".join(term)] for term in terms])
        return Hypothesis(matrix, np.zeros(len(matrix)))

    def _interacting_with(self, terms: Sequence[Term]) -> list[str]:
        """Return the variables that these terms interact with, in the model's other terms."""
        partners = (
            variable
            for term in terms
            for other in self._design.terms
            if other not in terms and set(term) < set(other)
            for variable in other
            if variable not in term
        )
        return list(dict.fromkeys(partners))

    def _type_3_notes(self, given: Constraints) -> list[str]:
        """Return a note on where a term was tested, if it is part of an interaction."""
        terms = terms_named(self._design, given)
        if not (partners := self._interacting_with(terms)):
            return []
        typical = typical_values(self._fit.sample)
        places = []
        for name in partners:
            if self._design.encodings[name].kind == "factor":
                places.append(f"averaged equally over the levels of {name}")
            elif name in typical and len(typical[name]) == 1:
                places.append(f"at {name} = {numbers.number(float(typical[name][0])).text}")
            else:
                places.append(f"at the centre of {name}")
        coefficients = [self._design.labels[j] for term in terms for j in self._design.terms[term]]
        note = (
            f"This is the type 3 test of the effect of {listing(':'.join(t) for t in terms)}, "
            f"{' and '.join(places)}. A numeric column is held at its mean, or at 0.5 if it has "
            "only 0 and 1."
        )
        if len(coefficients) == 1:
            note += f" To test the coefficient itself, use f_test({coefficients[0] + ' = 0'!r})."
        return [note]

    def _column(self) -> Column:
        """Return this fit's column for ``summary_col``, with its tests."""
        return super()._column()._replace(figures=self.coef_table(), marks=self._marks(0.05))

    def _column_notes(self, shown: Sequence[Coefficient]) -> list[str]:
        """Return what ``summary_col`` must say of this fit, with cautions about its tests."""
        return super()._column_notes(shown) + cautions_about(self._fit, {c.name for c in shown})

    def _marks(self, alpha: float) -> list[Mark | None]:
        """Return a footnote mark for each coefficient not tested by its standard error.

        The others get None.
        """
        marks = marks_of(Tests(self._fit.estimate.params, self._sd, self._reference), alpha)
        return [marks[j] for j in self._design.columns]

    @property
    def _biased(self) -> bool:
        """Whether the method shrinks the coefficients, so that the usual tests do not hold."""
        return False

    @property
    def _tested(self) -> bool:
        """Whether the coefficients have p-values."""
        return not self._biased or self.cov_type == "posterior"

    @property
    def _interval_name(self) -> str:
        """The word "credible" if the intervals are Bayesian, and otherwise nothing."""
        return "credible" if self._biased and self.cov_type == "posterior" else ""

    def _inference_notes(self, contrasts: Contrasts) -> list[str]:
        """Return the notes on how these contrasts were tested, with any cautions."""
        fit = self._fit
        note = reference_note(fit, self._tested, contrasts.working @ fit.estimate.bread)
        method = self._method_notes()[:1]
        covered = fit.covariance.reminder if method else None  # the method's note says as much
        return [note, *method, *(caution for caution in cautions_about(fit) if caution != covered)]

    @cached_property
    def _sd(self) -> Array:
        """The standard error of the coefficient of each column of [1, X]."""
        return np.sqrt(self._fit.covariance.of_params(self._fit.estimate))

    @cached_property
    def _reference(self) -> Reference:
        """The distribution that each coefficient's z-score has if its true value is zero."""
        return self._fit.reference_of(self._fit.estimate.directions)

    @property
    def _df(self) -> Array | None:
        """Each coefficient's degrees of freedom, or None if they all share one number."""
        df = self._reference.df
        if not (np.ndim(df) and self.use_t):
            return None
        return np.where(np.isnan(self._sd), np.nan, df)[self._design.columns]

    @property
    def _scores(self) -> Array:
        """The z-score of each column of [1, X]."""
        return quotient(self._fit.estimate.params, self._sd)

    @property
    def _pvalues(self) -> Array:
        """The p-value of each column of [1, X], or NaN if the method has none."""
        return self._reference.pvalues(self._scores) * (1 if self._tested else np.nan)

    @cached_property
    def _overall(self) -> Wald:
        """The F-test that no predictor matters."""
        return Wald(np.nan, np.nan, 0, np.nan) if self._biased else overall_test(self._fit)

    def _coefficients(self, alpha: float) -> Array:
        """Return each coefficient's estimate, standard error, z, p and confidence limits."""
        params = self._fit.estimate.params
        limits = self._reference.interval(params, self._sd, alpha)
        table = np.column_stack([params, self._sd, self._scores, self._pvalues, limits])
        return table[self._design.columns]

    def _facts(self) -> list[list[Fact]]:
        """Return the figures at the top of the summary, with σ̂ and the F-test added."""
        rows, fit = super()._facts()
        rows += self._residual_facts()
        if not self._design.formula.strata:  # the adjustment would pool their df
            fit.append(("Adj. R-squared", numbers.share(self.rsquared_adj)))
        if self._design.absorbed:
            fit.append(("Within R-squared", numbers.share(self._fit.rsquared_within)))
        if (test := self._overall).df:
            name = self._fit.covariance.f_name
            if not np.isnan(test.df_denom):
                degrees = (numbers.count(df).text.replace(",", "") for df in test.degrees)
                name += f"({', '.join(degrees)})"
            fit.append((name, numbers.denoised(test.fvalue, NEGLIGIBLE**2)))
            pvalue = numbers.probability(test.pvalue)
            usual = follows_f(test.fvalue, test.pvalue, *test.degrees)
            fit.append(("p-value of F", pvalue if usual else with_dagger(pvalue)))
        return [rows, fit]

    def _residual_facts(self) -> list[Fact]:
        """Return the residual df and sd. Under ``Error()``, they are those of the ANOVA table."""
        df, variance = self.df_resid, self.sigma2
        if self._design.formula.strata:
            errors = self._fit.covariance.error_rows(self._fit.estimate)
            if "Residual" not in errors:  # each term has an error of its own
                return []
            df, squares = errors["Residual"]
            variance = squares / df
        return [("Residual df", numbers.count(df)), ("Residual sd", numbers.number(variance**0.5))]

    def _grids(self, alpha: float, names: Sequence[str]) -> list[Grid]:
        """Return the summary's table of coefficients and their tests."""
        if not names:  # absorbed factors alone
            return []
        noise = self._noise if self._fit.estimate.perfect else 0  # its standard errors are no guide
        table = self._coefficients(alpha)
        grid = coefficient_grid(
            names, table, alpha, self._tested, noise, self._df, self._interval_name
        )
        return [mark_rows(grid, self._marks(alpha), names)]

    def _residual_grids(self) -> list[Grid]:
        """Return the summary's table of the residuals' skew, kurtosis and serial correlation."""
        shape = residual_shape(self._fit)
        columns = [
            [
                ("Residual skew", numbers.denoised(shape.skew, NEGLIGIBLE)),
                ("Residual kurtosis", numbers.number(shape.kurtosis)),
            ],
        ]
        normality_test = [
            ("Jarque-Bera", numbers.denoised(shape.jarque_bera, NEGLIGIBLE)),
            ("p-value of JB", numbers.probability(shape.normality_pvalue)),
        ]
        does_not_apply = np.isnan(shape.jarque_bera) and not np.isnan(shape.skew)
        if not does_not_apply:
            columns.append(normality_test)
        sample = self._fit.sample
        may_lack_order = sample.clock or self._design.formula.strata
        unordered = sample.counts.copies or (may_lack_order and np.isnan(shape.durbin_watson))
        if not unordered:
            columns.append([("Durbin-Watson", numbers.number(shape.durbin_watson))])
        return [Grid.of_facts(*columns)]

    def _notes(self) -> list[str]:
        """Return the summary's notes: how the tests were made, and why any figure is NaN."""
        fit = self._fit
        problem = self._overall.problem
        notes = [reference_note(fit, self._tested, fit.estimate.directions)]
        notes += [*few_cluster_notes(fit), *panel_bias_notes(fit), *super()._notes()]
        if not follows_f(self._overall.fvalue, self._overall.pvalue, *self._overall.degrees):
            notes.insert(0, OTHER_F_TEST)
        if fit.constraints:
            notes.insert(1, f"The fit is constrained: {'; '.join(fit.constraints)}.")
        warnings = fit_warnings(fit)
        notes += warnings
        # The cause of a coefficient's NaN is also that of the overall test's.
        if problem and not (warnings and "in part of it" in problem):
            notes.append(problem)
        return notes if self._biased else notes + collinearity_notes(fit)

    def _residual_notes(self) -> list[str]:
        """Return notes on any assumption that the residuals plainly contradict."""
        return residual_cautions(self._fit)
