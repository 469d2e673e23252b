"""The results of least squares: what holds only for an unbiased fit by projection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from esl_linear._checks import counted, listing, suggestion, warn
from esl_linear._formula.design.response import transform_of
from esl_linear._inference.fit import Fit
from esl_linear._inference.held_out import leave_one_out, leave_one_unit_out
from esl_linear._inference.nesting import compare
from esl_linear._inference.terms import refuse_aliased
from esl_linear._methods.least_squares.assumption_tests import (
    AssumptionTest,
    breusch_godfrey,
    breusch_pagan,
)
from esl_linear._methods.least_squares.diagnostics import (
    added_variable,
    draw_diagnostics,
    draw_partial,
    inflation,
    reset,
)
from esl_linear._methods.least_squares.influence import Influence
from esl_linear._methods.least_squares.inverse import ReadingWeights, inverse_of
from esl_linear._methods.least_squares.statsmodels_names import StatsmodelsNames
from esl_linear._methods.least_squares.wild_bootstrap import BootstrapTest
from esl_linear._results.anova_table import NotedTable
from esl_linear._results.answers import ChiSquareTest, FTest
from esl_linear._results.base import Results, check_results
from esl_linear._results.effects.estimates import About, Estimates
from esl_linear._results.regression import AbsorbingResults, RegressionResults
from esl_linear._types import Array, Constraints
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_WITHOUT_ALIASED = "Write the same model without them. The note under summary() names the cause"
_MOST_COPIES = 10_000_000  # to draw; their columns take a third of a gigabyte


@runtime_checkable
class _Experiment(Protocol):
    """A covariance that comes from the design of an experiment, and can describe it."""

    def sphericity(self, fit: Fit) -> NotedTable:
        """Return the tests of sphericity."""

    def variance_components(self, fit: Fit) -> NotedTable:
        """Return the variance of each stratum."""


class OLSResults(RegressionResults, AbsorbingResults, StatsmodelsNames):
    """The results of a linear regression by ordinary or weighted least squares.

    Get one from ``ols(formula, data).fit()``, and start with ``summary()``. The coefficients are β̂
    = (XᵀWX)⁻¹XᵀWy. Their classical covariance is σ̂²(XᵀWX)⁻¹, and ``cov_type`` names the one in
    use.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> fit = ols("target ~ bmi + bp", datasets.load("diabetes")).fit()
    >>> fit.zscores.round(1).to_dict()
    {'Intercept': -9.2, 'bmi': 12.1, 'bp': 6.2}
    """

    @property
    def loocv(self) -> float:
        """The leave-one-out cross-validation error: the mean of (ε̂ / (1 − h))² over the rows.

        If the standard errors follow ``unit=``, each unit is left out in turn. It is NaN, with a
        warning, if one row or unit alone determines a coefficient.
        """
        if self._fit.request.by_units:
            return self._error_for_new_units()
        error = float(leave_one_out(self._fit.scores))
        if np.isnan(error):
            warn(
                "loocv is NaN, because some row alone determines a coefficient, as the only row at "
                "a level does, so the other rows cannot predict it. Merge rare levels, or use "
                "cross_validate."
            )
        return error

    def _error_for_new_units(self) -> float:
        """The mean squared error of predicting each unit from all the others."""
        sample = self._fit.sample
        unit = sample.unit
        error = np.nan if self._design.absorbed else leave_one_unit_out(sample)
        if np.isnan(error):
            warn(
                f"loocv is NaN, because it leaves out a whole {unit} at a time, which is not "
                f"possible with fixed effects or with a coefficient that one {unit} determines. To "
                "leave out single rows, fit with cov_type='nonrobust'."
            )
        return error

    def wild_bootstrap(
        self, hypothesis: Constraints, *, reps: int = 9999, seed: int = 0, alpha: float = 0.05
    ) -> BootstrapTest:
        """Test one hypothesis by the wild cluster bootstrap, which suits few clusters.

        The fit must have one-way clusters. With ỹ and ε̃ from the fit under the null hypothesis aᵀβ
        = d, each draw refits y* = ỹ + v·ε̃, with one random v for each cluster. The p-value is the
        share of draws with |t*| ≥ |t|.

        Parameters
        ----------
        hypothesis : str, vector or (vector, value)
            One constraint, such as ``"x = 0"``.
        reps : int
            The number of draws. Below 12 clusters, v takes Webb's six values. Otherwise it is
            ±1, and all 2ᴳ patterns are used if they are at most ``reps``.
        seed : int
            The same seed gives the same draws.
        alpha : float
            0.05 gives a 95% confidence interval.

        Returns
        -------
        BootstrapTest
            It has ``pvalue``, ``conf_int()`` and ``summary()``.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + bp", datasets.load("diabetes")).fit(cluster="age")
        >>> fit.wild_bootstrap("bmi = 8").pvalue > 0.05
        True
        """
        return BootstrapTest(self._fit, hypothesis, reps, seed, alpha)

    def compare_f_test(self, restricted: Results) -> tuple[float, float, int]:
        """Test this fit against a smaller one that is nested in it.

        Parameters
        ----------
        restricted : OLSResults
            A fit of the same response on the same rows, with fewer terms.

        Returns
        -------
        tuple
            F, its p-value, and the difference in degrees of freedom.

        See Also
        --------
        anova : The same test as a table, for any number of fits.
        """
        smaller = check_results(restricted, "compare_f_test")._least_squares_fit("compare_f_test")
        test = compare(smaller, self._fit).warn_if_needed()
        return test.fvalue, test.pvalue, test.df

    def inverse_predict(
        self,
        y: ArrayLike,
        *,
        variable: str | None = None,
        replicates: int = 1,
        at: Mapping[str, object] | None = None,
        weights: ReadingWeights | None = None,
    ) -> Estimates:
        """Estimate the x that gave a new reading y, as from a calibration curve.

        The estimate is the root of ŷ(x) = y, with the standard error √(Var ŷ(x) + σ̂² / replicates)
        / |ŷ′(x)|. The confidence interval is the x whose prediction interval holds the reading, and
        is unbounded if the slope may be 0.

        Parameters
        ----------
        y : float or list of float
            Readings in the data's units, each of another unknown x. A missing one gives NaN.
        variable : str, optional
            The column to find, if the model has several.
        replicates : int
            The number of readings that each y is the mean of, on the modelled scale.
        at : dict, optional
            The value of each other column.
        weights : float, list of float or function, optional
            For a curve that was fitted with weights: the weight of one new reading, or a function
            of x that gives it, such as ``lambda x: 1 / x**2``.

        Returns
        -------
        Estimates
            A row for each reading. Print it, or call ``summary_frame()``.

        Examples
        --------
        >>> from esl_linear import ols
        >>> fit = ols("y ~ x", {"x": [1, 2, 3, 4], "y": [2.1, 3.9, 6.1, 7.9]}).fit()
        >>> fit.inverse_predict(5).summary_frame()["estimate"].round(2).tolist()
        [2.5]
        """
        inverse = inverse_of(self._fit, y, variable, at, replicates, weights)
        transform = transform_of(self._design)
        response = self._design.formula.response
        name = inverse.variable
        predictor = self._fit.sample.predictors[name]
        notes = [
            f"Each interval allows for the noise of {counted(int(replicates), 'new reading')}."
        ]
        if ((inverse.roots < predictor.low) | (inverse.roots > predictor.high)).any():
            notes.append(
                f"The fitted {name} runs from {predictor.low:g} to {predictor.high:g}, so "
                "estimates beyond that are extrapolated."
            )
        notes += self._inference_notes(inverse.contrasts)
        about = About("readings", f"Inverse prediction of {name}", (), notes, False, source=self)
        labels = pd.DataFrame({transform.original if transform else response.name: inverse.given})
        return Estimates(
            labels,
            inverse.contrasts,
            about._replace(shown=inverse, quantity=name, why_nan=inverse.why_no_root),
        )

    def _notes(self) -> list[str]:
        """Return the summary's notes, with how ``Error()`` read the design and averaged trials."""
        notes = super()._notes()
        if self._design.formula.strata and (reading := self._fit.covariance.reminder):
            notes.append(reading)
        return notes

    def sphericity(self) -> NotedTable:
        """Test sphericity in a repeated-measures design, by Mauchly's test.

        Sphericity holds if all differences between conditions have the same variance. ``anova``
        does not assume it, whatever this test says.

        Returns
        -------
        DataFrame
            A row for each term within subjects, with Mauchly's ``W``, its ``p-value``, Greenhouse
            and Geisser's ``epsilon_gg``, and Huynh and Feldt's ``epsilon_hf``, which is at most 1.
        """
        return self._experiment("sphericity").sphericity(self._fit)

    def variance_components(self) -> NotedTable:
        """Estimate how much of the variance lies in each stratum of the ``Error()`` term.

        The estimates equate the strata's mean squares to their expected values. One that would be
        negative is 0, with a note. Trials that were averaged are the residual.

        Returns
        -------
        DataFrame
            A row for each stratum and one for the residual, with its ``variance`` and its
            ``share`` of the total.
        """
        return self._experiment("variance_components").variance_components(self._fit)

    def _experiment(self, what: str) -> _Experiment:
        """Return the covariance of a designed experiment, or refuse ``what`` for any other fit."""
        if not isinstance(covariance := self._fit.covariance, _Experiment):
            raise EslLinearError(
                f"{what}() needs an Error term in the formula, as in y ~ a + Error(subject)."
            )
        return covariance

    def get_influence(self) -> Influence:
        """Measure how much each row affects the fit.

        Returns
        -------
        Influence
            Leverages, studentised residuals, Cook's distances, DFFITS and DFBETAS. Printed, it
            shows the five most influential rows.

        See Also
        --------
        outlier_test : Whether a residual is too large for chance.
        plot_diagnostics : The same measures as pictures.
        """
        table = self._table("get_influence")
        if len(lone := np.flatnonzero(self._leverage == 1)):
            warn(
                f"The fit passes through {counted(len(lone), 'row')} of leverage 1, first "
                f"{table.frame.row_name(table.position(lone[0]))}, whose influence measures are "
                "NaN. Each alone determines a coefficient, as the only row at a level does, so "
                "nothing can check it. The measures of the other rows are valid."
            )
        return Influence(self._fit, table, self._leverage, self._resid)

    def vif(self) -> pd.DataFrame:
        """Measure multicollinearity by each term's variance inflation factor (VIF).

        These are Fox and Monette's generalised factors, as in R's ``car::vif``. They depend on the
        predictors and the weights, and not on ``cov_type``.

        Returns
        -------
        DataFrame
            A row for each term. For one column, ``gvif`` is 1 / (1 − R²) from regressing it on the
            others. ``df`` counts the term's columns. ``gvif_adjusted`` is gvif^(1 / (2·df)), the
            factor by which collinearity widens a confidence interval, which can be compared between
            terms.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> ols("target ~ s1 + s2", datasets.load("diabetes")).fit().vif().round(2)
            gvif  df  gvif_adjusted
        s1   5.1   1           2.26
        s2   5.1   1           2.26
        """
        self._require_unconstrained("vif")
        refuse_aliased(self._fit, "Variance inflation factors", _WITHOUT_ALIASED)
        if not (centred := bool(self._design.intercept_columns)):
            warn(
                "The model has no intercept, so vif does not centre the columns. Add an "
                "intercept to centre them."
            )
        table = pd.DataFrame.from_dict(
            inflation(self._fit, centred), "index", columns=["gvif", "df"]
        )
        return table.assign(gvif_adjusted=table["gvif"] ** (0.5 / table["df"]))

    def outlier_test(self) -> pd.DataFrame:
        """Test whether each row's response is too far from the fit for chance.

        Each studentised residual is referred to t with df_resid − 1 degrees of freedom. That
        assumes independent normal errors of one variance, whatever the fit's ``cov_type``.

        Returns
        -------
        DataFrame
            ``student_resid``, its two-sided p-value ``unadj_p``, and Bonferroni's ``bonf(p)``,
            which is that p-value times the number of rows tested. Judge the most extreme row by
            ``bonf(p)``.
        """
        self._require_no_strata("outlier_test")
        scores = self.get_influence().resid_studentized_external
        pvalues = 2 * special.stdtr(self._fit.df_resid - 1, -np.abs(scores))
        request = self._fit.request
        if self._design.absorbed and request.groups and not request.usual_diagnostics:
            pvalues = np.full(len(scores), np.nan)
            warn(
                "The p-values of outlier_test are NaN. They assume independent errors, and beside "
                "fixed effects, correlation within clusters makes them too small. Rank the rows by "
                "student_resid, or fit with inference='textbook' to get the usual p-values."
            )
        table = self._table("outlier_test")
        adjusted = np.minimum(pvalues * table.repeats[~np.isnan(scores)].sum(), 1)
        columns = {"student_resid": scores, "unadj_p": pvalues, "bonf(p)": adjusted}
        return pd.DataFrame(columns, table.index)

    def breusch_pagan(self) -> ChiSquareTest:
        """Test for heteroskedasticity: whether the errors' variance depends on the predictors.

        The statistic is Koenker's N·R², from regressing w·ε̂² on the predictors, as in R's
        ``lmtest::bptest``. The p-value is from χ² where that is accurate for the design, and always
        with ``inference="textbook"``. With clusters, HAC or many absorbed levels it is from scores
        summed within them. In other small designs it is simulated from normal errors. A note says
        which.

        Returns
        -------
        ChiSquareTest
            It has ``statistic``, ``pvalue`` and ``df``. A small p-value suggests
            ``cov_type="robust"``.
        """
        self._require_no_strata("breusch_pagan")
        self._require_residuals("breusch_pagan")
        return _chi_square_test(breusch_pagan(self._fit), self._fit.sample.counts.dropped_notes())

    def breusch_godfrey(self, lags: int = 1) -> ChiSquareTest:
        """Test a time series for autocorrelation: whether earlier errors predict the next.

        The statistic is N·R², from regressing ε̂ on the predictors and its own lags, as in R's
        ``lmtest::bgtest``. The rows are taken in order of ``time=``, or else as given. Residuals
        before the first row count as 0, and dropped rows leave no gap.

        The p-value is from χ² where that is accurate for the design, and always with
        ``inference="textbook"``. Otherwise it allows for the correlation that fitting gives to the
        residuals, and a note says so.

        Parameters
        ----------
        lags : int
            The longest lag, which is also the degrees of freedom of χ².

        Returns
        -------
        ChiSquareTest
            It has ``statistic``, ``pvalue`` and ``df``. A small p-value suggests
            ``cov_type="HAC"``.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> ols("target ~ bmi", datasets.load("diabetes")).fit().breusch_godfrey(4).df
        4
        """
        self._fit.sample.refuse_repeats(
            "breusch_godfrey needs each observation's place in time",
            "Fit the single rows in their order.",
        )
        self._require_unconstrained("breusch_godfrey")
        self._require_residuals("breusch_godfrey")
        return _chi_square_test(
            breusch_godfrey(self._fit, lags), self._fit.sample.counts.dropped_notes()
        )

    def reset(self) -> FTest:
        """Test for a curve that the model lacks, by Ramsey's RESET.

        It adds the squares and the cubes of the fitted values to the model, and tests them with the
        fit's own weights and covariance. A power that the model already spans is not counted.

        Returns
        -------
        FTest
            It has ``statistic`` and ``pvalue``. A small p-value suggests a spline, a power or an
            interaction.
        """
        self._require_unconstrained("reset")
        self._require_no_strata("reset")
        self._require_residuals("reset")
        test = reset(self._fit)
        found = FTest(test.warn_if_needed().fvalue, test.pvalue, test.df, test.df_denom)
        dropped_notes = self._fit.sample.counts.dropped_notes()
        if not self._fit.covariance.robust:
            return found._with_notes(dropped_notes)
        note = "This test uses the fit's robust covariance. The usual RESET uses the classical one."
        return found._with_notes([note, *dropped_notes])

    def plot_diagnostics(self) -> Figure:
        """Draw the four usual plots of the residuals.

        They are the residuals against the fitted values, a normal Q–Q plot, the scale–location
        plot, and the residuals against leverage with contours of Cook's distance. The three most
        extreme rows of each are labelled. Above 5,000 rows, a scatter shows one point for each
        occupied cell of a fine grid, darker where it is fuller, so an isolated row always shows.

        Returns
        -------
        matplotlib.figure.Figure
        """
        self._require_residuals("plot_diagnostics")
        influence = self.get_influence()
        table = self._table("plot_diagnostics")
        columns = {
            "fitted": self._fitted,
            "resid": self._resid * np.sqrt(table.precisions),
            "standard": influence.resid_studentized_internal,
            "leverage": self._leverage,
        }
        rows = pd.DataFrame(columns, table.index)
        if self._fit.sample.counts.copies:
            rows = _with_each_copy(rows, table.repeats)
        return draw_diagnostics(rows, self._fit.estimate.trace, self._fit.sample.weighted)

    def plot_partial(self, term: str, *, ax: Axes | None = None) -> Axes:
        """Draw an added-variable plot: the response against a term, both adjusted for the rest.

        The line has the coefficient as its slope. A term of several columns is drawn as its
        contribution to the fit, with slope 1.

        Parameters
        ----------
        term : str
            The name of a term or of a coefficient.
        ax : Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.axes.Axes
        """
        self._require_unconstrained("plot_partial")
        design = self._design
        known = {name: [j] for name, j in zip(design.names, design.columns.tolist())}
        known.update({":".join(names): columns for names, columns in design.terms.items()})
        if not isinstance(term, str) or term not in known:
            raise EslLinearError(
                f"There is no term {term!r}.{suggestion(str(term), known)} Use {listing(known)}."
            )
        refuse_aliased(self._fit, "Partial plots", _WITHOUT_ALIASED)
        rest, slope = added_variable(self._fit, known[term])
        table = self._table("plot_partial")
        rows = pd.DataFrame(
            {"x": rest, "resid": self._resid, "weight": table.precisions}, table.index
        )
        label = term if len(known[term]) == 1 else f"contribution of {term}"
        return draw_partial(rows, slope, label, self.model.endog_names, ax)

    def _least_squares_fit(self, what: str) -> Fit:
        """Return the fit, which is one of least squares."""
        return self._fit

    def _require_unconstrained(self, what: str) -> None:
        """Raise if the fit has constraints. ``what`` names the caller in the message."""
        if self._fit.constraints:
            raise EslLinearError(
                f"{what} does not work with constraints, as it needs free coefficients. Use it on "
                "the unconstrained fit."
            )

    def _require_no_strata(self, what: str) -> None:
        """Raise if the formula has an Error term. ``what`` names the caller in the message."""
        if self._design.formula.strata:
            raise EslLinearError(
                f"{what} assumes that the rows are independent, and under an Error term they are "
                "not. Use plot_diagnostics()."
            )

    def _require_residuals(self, what: str) -> None:
        """Raise if the fit is perfect. ``what`` names the caller in the message."""
        if self._fit.estimate.perfect:
            raise EslLinearError(f"The fit is perfect, so {what} has no residuals to examine.")


def _chi_square_test(test: AssumptionTest, dropped_notes: list[str]) -> ChiSquareTest:
    """Return the public form of a test of an assumption, which prints its notes."""
    return ChiSquareTest(test.statistic, test.pvalue, test.df)._with_notes(
        [*test.notes, *dropped_notes]
    )


def _with_each_copy(rows: pd.DataFrame, repeats: Array) -> pd.DataFrame:
    """Return each row as often as its ``repeats``, since quantiles and trends count copies."""
    if repeats.sum() > _MOST_COPIES:
        raise EslLinearError(
            f"plot_diagnostics draws every copy of a row, and the limit is {_MOST_COPIES:,}. "
            "Plot the columns of get_influence().summary_frame(), which has each row once."
        )
    return rows.iloc[np.repeat(np.arange(len(rows)), repeats.astype(int))]
