"""The results of least squares: what holds only for an unbiased fit by projection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from esl_linear._checks import counted, listing, suggestion, warn
from esl_linear._formula.design.response import transform_of
from esl_linear._inference.fit import Fit
from esl_linear._inference.nesting import compare
from esl_linear._inference.terms import refuse_aliased
from esl_linear._methods.least_squares import diagnostics
from esl_linear._methods.least_squares.diagnostics import added_variable, inflation
from esl_linear._methods.least_squares.influence import Influence
from esl_linear._methods.least_squares.inverse import ReadingWeights, inverse_of
from esl_linear._methods.least_squares.statsmodels_names import StatsmodelsNames
from esl_linear._methods.least_squares.wild_bootstrap import BootstrapTest
from esl_linear._methods.tuning.held_out import leave_one_out, leave_one_unit_out
from esl_linear._results.answers import ChiSquareTest, FTest
from esl_linear._results.base import Results, check_results
from esl_linear._results.estimates import About, Estimates
from esl_linear._results.regression import AbsorbingResults, RegressionResults
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_WITHOUT_ALIASED = "Write the same model without them; the note under summary() names the cause"
_MOST_COPIES = 10_000_000  # to draw; their columns take a third of a gigabyte


class OLSResults(RegressionResults, AbsorbingResults, StatsmodelsNames):
    """A least-squares fit: β̂ = (XᵀWX)⁻¹XᵀWy, with Var(β̂) = σ̂²(XᵀWX)⁻¹ unless it is robust.

    Get one from ``ols(formula, data).fit()``.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> fit = ols("target ~ bmi + bp", datasets.load("diabetes")).fit()
    >>> fit.zscores.round(1).to_dict()
    {'Intercept': -9.2, 'bmi': 12.1, 'bp': 6.2}
    """

    @property
    def loocv(self) -> float:
        """The mean of (ε̂ / (1 − h))²: leave-one-out error of these terms. NaN if some h is 1.

        If the fit's covariance follows ``unit=``, each unit is left out in turn.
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
        self, hypothesis: Any, *, reps: int = 9999, seed: int = 0, alpha: float = 0.05
    ) -> BootstrapTest:
        """Test aᵀβ = d on a one-way clustered fit by the restricted wild cluster bootstrap.

        With ỹ and ε̃ from the fit under the null, each draw refits y* = ỹ + v·ε̃, with one
        random v for each cluster. The p-value is the share of draws with |t*| ≥ |t|.

        Parameters
        ----------
        hypothesis : str, vector or (vector, value)
            One constraint, such as ``"x = 0"``.
        reps : int
            The number of draws. Below 12 clusters, v takes Webb's six values. Otherwise it is
            ±1, and all 2ᴳ patterns are used if they are at most ``reps``.
        seed : int
            Of the draws.
        alpha : float
            The interval has coverage 1 − alpha.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + bp", datasets.load("diabetes")).fit(cluster="age")
        >>> fit.wild_bootstrap("bmi = 8").pvalue > 0.05
        True
        """
        return BootstrapTest(self._fit, hypothesis, reps, seed, alpha)

    def compare_f_test(self, restricted: Results) -> tuple[float, float, int]:
        """F, its p-value and the difference in df, against a smaller fit. See ``anova``."""
        smaller = check_results(restricted, "compare_f_test")._least_squares_fit("compare_f_test")
        test = compare(smaller, self._fit).warned()
        return test.fvalue, test.pvalue, test.df

    def inverse_predict(
        self,
        y: Any,
        *,
        variable: str | None = None,
        replicates: int = 1,
        at: Mapping[str, Any] | None = None,
        weights: ReadingWeights | None = None,
    ) -> Estimates:
        """The x that gave a new reading: the root of ŷ(x) = y, as in a calibration.

        Its standard error is √(Var ŷ(x) + σ̂² / replicates) / |ŷ′(x)|. Its interval is the x whose
        prediction interval holds the reading, and is unbounded if the slope may be 0.

        Parameters
        ----------
        y : float or list of float
            Readings in the data's units, each of another unknown x.
        variable : str, optional
            The column to find, if the model has several.
        replicates : int
            The number of readings that each y is the mean of, on the modelled scale.
        at : dict, optional
            The value of each other column.
        weights : float, list of float or function, optional
            For a curve that was fitted with weights: the weight of one new reading, or a function
            of x that gives it, such as ``lambda x: 1 / x**2``.

        Examples
        --------
        >>> from esl_linear import ols
        >>> fit = ols("y ~ x", {"x": [1, 2, 3, 4], "y": [2.1, 3.9, 6.1, 7.9]}).fit()
        >>> fit.inverse_predict(5).summary_frame()["estimate"].round(2).tolist()
        [2.5]
        """
        inverse = inverse_of(self._fit, y, variable, at, replicates, weights)
        transform, response = transform_of(self._design), self._design.formula.response
        name, own = inverse.variable, self._fit.sample.predictors[inverse.variable]
        notes = [
            f"Each interval allows for the noise of {counted(int(replicates), 'new reading')}."
        ]
        if ((inverse.roots < own.low) | (inverse.roots > own.high)).any():
            notes.append(
                f"The fitted {name} runs from {own.low:g} to {own.high:g}, so estimates beyond "
                "that are extrapolated."
            )
        notes += self._inference_notes(inverse.contrasts)
        about = About("readings", f"Inverse prediction of {name}", (), notes, False, source=self)
        labels = pd.DataFrame({transform.original if transform else response.name: inverse.given})
        return Estimates(
            labels,
            inverse.contrasts,
            about._replace(shown=inverse, quantity=name, why_nan=inverse.why_no_root),
        )

    def get_influence(self) -> Influence:
        """Studentised residuals, Cook's distances, DFFITS, DFBETAS and the like."""
        table = self._table("get_influence")
        if len(lone := np.flatnonzero(self._leverage == 1)):
            warn(
                f"The fit passes through {counted(len(lone), 'row')} of leverage 1, first "
                f"{table.frame.row_name(table.position(lone[0]))}, whose influence measures are "
                "NaN. Each alone determines a coefficient, as the only row at a level does, so "
                "nothing can check it. The measures of the other rows hold."
            )
        return Influence(self._fit, table, self._leverage, self._resid)

    def vif(self) -> pd.DataFrame:
        """Fox and Monette's generalised variance inflation of each term.

        For one column, ``gvif`` is 1 / (1 − R²) from regressing it on the others.
        ``gvif_adjusted`` is gvif^(1 / (2·df)), which is comparable between terms.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> ols("target ~ s1 + s2", datasets.load("diabetes")).fit().vif().round(2)
            gvif  df  gvif_adjusted
        s1   5.1   1           2.26
        s2   5.1   1           2.26
        """
        self._require_free("vif")
        refuse_aliased(self._fit, "Variance inflation factors", _WITHOUT_ALIASED)
        if not (centred := bool(self._design.intercept_columns)):
            warn("With no intercept, vif measures the columns about zero. Add one to centre them.")
        table = pd.DataFrame.from_dict(
            inflation(self._fit, centred), "index", columns=["gvif", "df"]
        )
        return table.assign(gvif_adjusted=table["gvif"] ** (0.5 / table["df"]))

    def outlier_test(self) -> pd.DataFrame:
        """Each row's externally studentised residual, tested against t with df_resid − 1.

        Returns
        -------
        DataFrame
            ``student_resid``, its two-sided ``unadj_p``, and Bonferroni's ``bonf(p)``: the
            p-value times the number of rows tested, at most 1.
        """
        self._require_one_error("outlier_test")
        scores = self.get_influence().resid_studentized_external
        pvalues = 2 * special.stdtr(self._fit.df_resid - 1, -np.abs(scores))
        table = self._table("outlier_test")
        adjusted = np.minimum(pvalues * table.repeats[~np.isnan(scores)].sum(), 1)
        columns = {"student_resid": scores, "unadj_p": pvalues, "bonf(p)": adjusted}
        return pd.DataFrame(columns, table.index)

    def breusch_pagan(self) -> ChiSquareTest:
        """Koenker's test of constant variance: N·R² from regressing w·ε̂² on the predictors."""
        self._require_one_error("breusch_pagan")
        self._require_residuals("breusch_pagan")
        return ChiSquareTest(*diagnostics.breusch_pagan(self._fit))

    def breusch_godfrey(self, lags: int = 1) -> ChiSquareTest:
        """Test for serial correlation: N·R² from regressing ε̂ on the predictors and its own lags.

        The rows are taken in order of ``time=``, or else as given, and residuals before the first
        are 0.

        Parameters
        ----------
        lags : int
            The longest lag, which is also the degrees of freedom of χ².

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
        self._require_free("breusch_godfrey")
        self._require_residuals("breusch_godfrey")
        return ChiSquareTest(*diagnostics.breusch_godfrey(self._fit, lags))

    def reset(self) -> FTest:
        """Ramsey's test for curvature: the F-test of adding ŷ² and ŷ³, by the fit's covariance."""
        self._require_free("reset")
        self._require_one_error("reset")
        self._require_residuals("reset")
        test = diagnostics.reset(self._fit)
        return FTest(test.warned().fvalue, test.pvalue, test.df, test.df_denom)

    def plot_diagnostics(self) -> Figure:
        """Draw residuals against fit, normal Q–Q, scale–location, and leverage with Cook's D.

        The most extreme rows of each panel are labelled. Returns the matplotlib Figure.
        """
        self._require_residuals("plot_diagnostics")
        influence, table = self.get_influence(), self._table("plot_diagnostics")
        columns = {
            "fitted": self._fitted,
            "resid": self._resid * np.sqrt(table.precisions),
            "standard": influence.resid_studentized_internal,
            "leverage": self._leverage,
        }
        rows = pd.DataFrame(columns, table.index)
        if self._fit.sample.counts.copies:
            rows = _repeated(rows, table.repeats)
        return diagnostics.draw_diagnostics(
            rows, self._fit.estimate.trace, self._fit.sample.weighted
        )

    def plot_partial(self, term: str, *, ax: Axes | None = None) -> Axes:
        """Draw the response against a term, each after removing the other terms.

        The line has the coefficient as its slope. A term of several columns is drawn as its
        contribution to the fit, with slope 1. Returns the matplotlib Axes.

        Parameters
        ----------
        term : str
            The name of a term or of a coefficient.
        ax : Axes, optional
            Where to draw.
        """
        self._require_free("plot_partial")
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
        return diagnostics.draw_partial(rows, slope, label, self.model.endog_names, ax)

    def _least_squares_fit(self, what: str) -> Fit:
        """Return the fit, which is one of least squares."""
        return self._fit

    def _require_free(self, what: str) -> None:
        if self._fit.constraints:
            raise EslLinearError(
                f"{what} needs free coefficients. Use it on the unconstrained fit."
            )

    def _require_one_error(self, what: str) -> None:
        if self._design.formula.strata:
            raise EslLinearError(
                f"{what} takes the rows to be independent, and under an Error term they are not. "
                "Use plot_diagnostics()."
            )

    def _require_residuals(self, what: str) -> None:
        if self._fit.estimate.perfect:
            raise EslLinearError(f"The fit is perfect, so {what} has no residuals to examine.")


def _repeated(rows: pd.DataFrame, repeats: Array) -> pd.DataFrame:
    """A row for each copy, since quantiles and trends count them."""
    if repeats.sum() > _MOST_COPIES:
        raise EslLinearError(
            f"plot_diagnostics draws every copy of a row, and the limit is {_MOST_COPIES:,}. "
            "Plot the columns of get_influence().summary_frame(), which has each row once."
        )
    return rows.iloc[np.repeat(np.arange(len(rows)), repeats.astype(int))]
