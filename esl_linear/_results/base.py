"""What the results of every method have: coefficients, predictions and a summary."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial, singledispatch
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Protocol, overload

import pandas as pd
from pandas.api.types import is_list_like

from esl_linear._checks import check_alpha, check_flag, listing, warn
from esl_linear._data.chunked_rows import ChunkedRows
from esl_linear._data.new_rows import held_out_rows, per_new_row, with_unseen
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._inference.prediction import held_out_error, predict_rows
from esl_linear._inference.smearing import retransformation_for
from esl_linear._linalg.moments import quotient
from esl_linear._report import numbers
from esl_linear._report.document import Document, Fact, Grid
from esl_linear._report.effect_plots import Look
from esl_linear._report.summary import Summary, check_text
from esl_linear._results.answers import PredictionError
from esl_linear._results.bootstrap import Bootstrap
from esl_linear._results.column import Column
from esl_linear._results.effects import effect_plot, plots
from esl_linear._results.effects.methods import Effects
from esl_linear._results.model import Model
from esl_linear._results.naming import Coefficient, absorbed_terms, coefficients_of
from esl_linear._results.notes import data_notes, unseen_note
from esl_linear._results.warnings import fit_warnings
from esl_linear._types import Array, RowValues, Scale, Unseen
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from dask.dataframe import Series as DaskSeries
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType


class _DaskFrame(Protocol):
    @property
    def npartitions(self) -> int: ...


class Results(Effects):
    """The results of fitting a model.

    They are read-only. Each Series or DataFrame that they give is a fresh copy.
    """

    @property
    def nobs(self) -> int:
        """The number of observations N: the rows used, or the sum of their ``freq_weights``."""
        return self._fit.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows that were left out. The notes of ``summary()`` say why."""
        return self._fit.sample.counts.total - self._fit.sample.counts.used

    @property
    def rss(self) -> float:
        """The residual sum of squares, Σ w (y − ŷ)²."""
        return float(self._fit.estimate.rss)

    ssr = rss

    @property
    def rsquared(self) -> float:
        """R-squared: the share of the variation in the response that the model explains.

        It is 1 − RSS / TSS. The total sum of squares TSS is about the mean if the model has a
        constant, and otherwise about 0.
        """
        return float(quotient(self._fit.ess, self._fit.tss))

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted value ŷ of each row used."""
        return self._by_row(self._fitted, "fittedvalues")

    @property
    def resid(self) -> pd.Series:
        """The residual y − ŷ of each row used. It is not multiplied by the weights."""
        return self._by_row(self._resid, "resid")

    @overload
    def predict(
        self,
        exog: pd.DataFrame | pd.Series | None = None,
        *,
        unseen: Unseen = ...,
        scale: Scale = ...,
    ) -> pd.Series: ...
    @overload
    def predict(
        self, exog: _DaskFrame, *, unseen: Unseen = ..., scale: Scale = ...
    ) -> DaskSeries: ...
    @overload
    def predict(  # type: ignore[overload-overlap]
        self, exog: Callable[[], Iterable[Any]], *, unseen: Unseen = ..., scale: Scale = ...
    ) -> Iterator[pd.Series]: ...
    @overload
    def predict(self, exog: object, *, unseen: Unseen = ..., scale: Scale = ...) -> pd.Series: ...
    def predict(
        self, exog: object = None, *, unseen: Unseen = "raise", scale: Scale = "link"
    ) -> Any:
        """Predict the response for each row of new data.

        Parameters
        ----------
        exog : table, mapping or Series, optional
            Rows with the columns that the formula reads. By default, the rows used in the fit.
        unseen : {"raise", "nan", "average"}
            What to do with a level of a factor that the fitted rows did not have. "average" gives
            it the mean of that factor's effects over the fitted rows.
        scale : {"link", "response"}
            "response" undoes a log, a square root or ``I(1 / y)``, to predict y in its own units.
            It uses Duan's smearing, which averages f⁻¹(xᵀβ̂ + e) over the residuals e.

        Returns
        -------
        Series
            A value for each row, in order; NaN where a needed value is missing. For a Dask
            frame it is a lazy Dask Series, and for a function of chunks an iterator of Series.

        See Also
        --------
        evaluate : The error of predictions on rows whose response is known.
        OLSResults.get_prediction : Predictions with confidence and prediction intervals.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
        >>> fit.predict({"bmi": [20, 30]}).round(1).tolist()
        [86.9, 189.2]
        """
        fit = self._for_new_rows(unseen)
        back = retransformation_for(self._fit, scale)
        if exog is None:
            return self._by_row(back.mean(self._fitted) if back else self._fitted, "fittedvalues")
        work = partial(predict_rows, fit.sample.design, fit.estimate, back=back)
        return per_new_row(fit.sample, exog, work)

    def evaluate(
        self,
        test: object,
        *,
        weights: RowValues | None = None,
        freq_weights: RowValues | None = None,
        unseen: Unseen = "average",
        scale: Scale = "link",
    ) -> PredictionError:
        """Measure how well the fit predicts rows that it was not fitted on.

        Parameters
        ----------
        test : table
            Rows with the response and the predictors. Incomplete rows are left out, and a note
            counts them.
        weights : str, Series or array, optional
            The rows' weights. A weighted fit looks for its own weights column by default.
        freq_weights : str, Series or array, optional
            The rows' counts. A fit that has some looks for its own column by default.
        unseen : {"average", "nan", "raise"}
            As in ``predict``. "nan" leaves such rows out.
        scale : {"link", "response"}
            As in ``predict``. In the data's units, models of y and of log y can be compared.

        Returns
        -------
        PredictionError
            The mean squared error ``mse`` with its standard error ``se``, and ``rmse``, ``mae`` and
            ``rsquared``.

        See Also
        --------
        cross_validate : The same error, without a separate test set.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> df = datasets.load("diabetes")
        >>> round(ols("target ~ bmi", df[:300]).fit().evaluate(df[300:]).mse)
        3744
        """
        fit = self._for_new_rows(unseen)
        rows = held_out_rows(fit.sample, test, weights, freq_weights)
        errors = held_out_error(fit, rows, retransformation_for(self._fit, scale))
        if errors.unseen and unseen == "average":
            warn(unseen_note(errors.unseen))
        mse = errors.squares.mean
        mae = errors.sizes.mean
        return PredictionError(
            mse, errors.se, errors.count, mae, errors.rsquared, errors.unseen, unseen, errors.notes
        )

    def bootstrap(
        self, reps: int = 1000, *, seed: int = 0, groups: RowValues | None = None
    ) -> Bootstrap:
        """Draw rows with replacement and repeat the whole fit, with any tuning, on each draw.

        Parameters
        ----------
        reps : int
            The number of draws.
        seed : int
            The same seed gives the same draws.
        groups : str or vector, optional
            Draw whole groups: a column's name or a label for each row. A clustered fit draws its
            clusters by default.

        Returns
        -------
        Bootstrap
            The coefficients of each draw, with their standard errors and a ``summary()``.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
        >>> round(float(fit.bootstrap().bse["bmi"]), 1)
        0.6
        """
        return Bootstrap(self, reps, seed, groups)

    def summary(
        self,
        alpha: float = 0.05,
        *,
        yname: str | None = None,
        xname: Iterable[str] | None = None,
        title: str | None = None,
        slim: bool = False,
    ) -> Summary:
        """Summarise the fit in tables, with notes on how to read them and what to distrust.

        Parameters
        ----------
        alpha : float
            The significance level. The default gives 95% confidence intervals.
        yname : str, optional
            The name of the response, for the title.
        xname : list of str, optional
            A name for each coefficient's row, in the order of ``params``.
        title : str, optional
            Replaces the method and the formula. An empty one is left out.
        slim : bool
            Leave out the residuals' statistics and notes, so that the rows are not read again.

        Returns
        -------
        Summary
            Tables that print themselves. Export them with ``as_latex()``, ``as_markdown()``,
            ``as_html()`` or ``as_csv()``.

        See Also
        --------
        summary_col : Several fits side by side, for a paper.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
        >>> print(fit.summary().as_text().splitlines()[0])
        Least squares: target ~ bmi
        """
        heading = self._title(check_text("title", title), check_text("yname", yname))
        names = _row_names(xname, self._design.names)
        grids = [Grid.of_facts(*self._facts()), *self._grids(check_alpha(alpha), names)]
        notes = self._notes()
        if not check_flag("slim", slim):
            grids = grids + self._residual_grids()
            notes = notes + self._residual_notes()
        return Summary(Document(heading, grids, notes))

    def plot_coefficients(
        self,
        alpha: float = 0.05,
        *,
        keep: str | Iterable[str] | None = None,
        drop: str | Iterable[str] | None = None,
        labels: Mapping[str, str] | None = None,
        vertical: bool = False,
        label: str | None = None,
        color: ColorType | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot each coefficient, with its confidence interval if it has one.

        Parameters
        ----------
        alpha : float
            The significance level. The default gives 95% confidence intervals.
        keep, drop : str or list of str, optional
            Terms or coefficients to show or hide. By default, all show but the intercept.
        labels : dict, optional
            Names for display, by column, term or coefficient.
        vertical : bool
            Put the coefficients along the x axis, as in an event study. Those of one factor, or
            of its interaction, stand over its levels, with the reference level at 0.
        label, color : optional
            The fit's name in the legend, and its colour.
        ax : Axes, optional
            Where to draw. A fit stands beside those that are there already.

        Returns
        -------
        matplotlib.axes.Axes
            The Axes that were drawn on.
        """
        look = Look(vertical, label, color)
        return plots.plot_coefficients(self, alpha, keep, drop, labels, look, ax)

    def plot_effect(
        self,
        variable: str,
        *,
        by: str | Iterable[str] | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        scale: Scale = "link",
        interval: Literal["confidence", "prediction"] = "confidence",
        letters: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot how the mean response changes with one predictor, with confidence intervals.

        Behind them are the partial residuals, if the rows are in memory: each row's residual plus
        the marginal mean at its own values.

        Parameters
        ----------
        variable : str
            A column of the data. A number gives a curve, and a factor an interaction plot.
        by : str or list of str, optional
            Draw each of these groups in its own colour. A number needs values in ``at``.
        at : dict, optional
            As in ``marginal_means``. For a numeric ``variable``, the ends of the curve.
        alpha : float
            The significance level. The default gives 95% confidence intervals.
        scale : {"link", "response"}
            As in ``marginal_means``.
        interval : {"confidence", "prediction"}
            For the means, or for new responses.
        letters : bool
            Write ``letters(alpha)`` over a factor's means. They hold within each ``by`` group.
        ax : Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.axes.Axes
            The Axes that were drawn on.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.plot_effect("species", by="sex").get_ylabel()
        'body_mass_g, with 95% confidence interval'
        """
        shown = effect_plot.Drawn(alpha, scale, interval, letters)
        return effect_plot.plot_effect(self, variable, by, at, shown, ax)

    def save(self, path: str | PathLike[str], *, fixed_effects: bool = False) -> None:
        """Save the fit, without its rows, to a small file that ``esl_linear.load`` opens.

        Parameters
        ----------
        path : str or Path
            The file. One that exists is replaced only once the new one is known to open.
        fixed_effects : bool
            Keep each absorbed level's label and effect, which ``predict`` needs. They may
            identify people.

        Returns
        -------
        None
            Nothing. The file is written.
        """
        if check_flag("fixed_effects", fixed_effects) and not self._design.absorbed:
            raise EslLinearError(
                "fixed_effects=True has no effect, because the formula absorbs no fixed effects. "
                "Leave it out."
            )
        write_to_file(self, path, fixed_effects)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.model.formula!r}, {self.nobs:,} rows>"

    def _repr_html_(self) -> str:
        """Return what a notebook shows: the summary, without the parts that read the rows again."""
        return self.summary(slim=True)._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self._fit.sample.source, ChunkedRows):
            self.summary()  # a function of chunks may not survive pickling, and its figures must
        return vars(self)

    @property
    def _method(self) -> str:
        """The name of the method, for the title of the summary."""
        return "Least squares"

    @property
    def _predicting(self) -> PointFit:
        """The fit with only the terms that a prediction reads."""
        return self._fit

    def _for_new_rows(self, unseen: Unseen) -> PointFit:
        """Return the fit to predict with, set up to treat new levels as ``unseen`` says."""
        fit = self._predicting
        design = with_unseen(self._fit.sample, fit.sample.design, unseen)
        return replace(fit, sample=replace(fit.sample, design=design))

    def _least_squares_fit(self, what: str) -> Fit:
        """Return the fit if it is least squares.

        Otherwise raise an error that ``what`` needs that.
        """
        raise EslLinearError(
            f"{what} is valid for least squares only. This method shrinks the coefficients, so "
            "they are biased. Use ols for tests and diagnostics. To compare shrunken fits, "
            "measure their error on new rows with cross_validate or evaluate(test)."
        )

    def _fit_for_term_tests(self) -> tuple[Fit, int]:
        """Return the fit whose terms ``anova`` tests, and the default type of those tests."""
        fit = self._least_squares_fit("anova")
        return fit, 1 if fit.f_denominator else 2  # Wald tests have no sequential sums of squares

    def _title(self, title: str | None, yname: str | None) -> str:
        """Return the summary's title: the user's own, or else the method and the formula."""
        if title is not None:
            return title if yname is None else f"{title}: {yname}".removeprefix(": ")
        formula = self.model.formula
        if yname is not None:
            terms = formula.removeprefix(self.model.endog_names).partition("~")[2]
            formula = f"{yname} ~ {terms.strip()}"
        weighted = ", weighted" if self._fit.sample.weighted else ""
        return f"{self._method}{weighted}: {formula}"

    def _facts(self) -> list[list[Fact]]:
        """Return the labelled figures at the top of the summary, as a list for each column."""
        rows = {"Rows used": self._fit.sample.counts.used, "Rows dropped": self.n_dropped}
        if self._fit.sample.counts.copies:
            rows = {"N (sum of counts)": self.nobs, **rows}
        counts = [(label, numbers.count(value)) for label, value in rows.items()]
        return [counts, [("R-squared", numbers.share(self.rsquared))]]

    def _grids(self, alpha: float, names: Sequence[str]) -> list[Grid]:
        """Return the summary's tables of coefficients, with rows called ``names``."""
        raise NotImplementedError

    def _residual_grids(self) -> list[Grid]:
        """Return the summary's tables about the residuals. They need a pass over the rows."""
        return []

    def _residual_notes(self) -> list[str]:
        """Return the summary's notes about the residuals, which need another pass over the rows."""
        return []

    @property
    def _noise(self) -> Array:
        """The size at which each coefficient moves ŷ by no more than the rounding of y."""
        moments = self._fit.sample.moments
        return quotient(moments.rounding[-1], moments.sizes[self._design.columns])

    def _notes(self) -> list[str]:
        """Return the summary's notes about the method and the data."""
        return [*self._method_notes(), *data_notes(self._fit)]

    def _column(self) -> Column:
        """Return this fit's column for ``summary_col``: its coefficients, with no tests."""
        coefficients = coefficients_of(self._design)
        return Column(
            source=self,
            coefficients=coefficients,
            figures=self._by_name(self._fit.estimate.params).to_frame("coef"),
            marks=[None] * len(coefficients),
            terms=coefficients,
            absorbed=absorbed_terms(self._design),
            notes=self._column_notes,
        )

    def _column_notes(self, shown: Sequence[Coefficient]) -> list[str]:
        """Return what ``summary_col`` must say of this method and of the coefficients ``shown``."""
        return self._method_notes() + fit_warnings(self._fit, {c.name for c in shown})

    def _column_of_estimates(self, column: Column) -> Column:
        """Return a column of this fit's means or effects, with its fixed effects and notes."""
        notes = self._column_notes([])
        return column._replace(
            absorbed=absorbed_terms(self._design), notes=lambda shown: notes + column.notes(shown)
        )

    def _method_notes(self) -> list[str]:
        """Return the notes that a method other than least squares must print about itself."""
        return []


@singledispatch
def write_to_file(results: object, path: str | PathLike[str], fixed_effects: bool) -> None:
    """Write results to a file.

    The file format must know every method, and this layer knows none. So ``_saving`` registers
    a writer here for each kind of results.
    """
    raise NotImplementedError


def _row_names(xname: Iterable[str] | None, default: Sequence[str]) -> Sequence[str]:
    """Return the user's names for the coefficients, once checked, or else the ``default`` ones."""
    if xname is None:
        return default
    ordered = is_list_like(xname) and not isinstance(xname, Mapping | Set)
    if not ordered or len(names := list(map(str, xname))) != len(default):
        raise EslLinearError(
            f"xname must be a list with a name for each of the {len(default):,} coefficients, "
            f"in the order {listing(default)}."
        )
    return names


def check_results(results: object, what: str) -> Results:
    """Return the argument if it is the results of a fit.

    Otherwise raise an error about ``what``.
    """
    if isinstance(results, Results):
        return results
    remedy = "Fit it with this library: ols(formula, data).fit()."
    if isinstance(results, Model):
        remedy = "Call .fit() on it first."
    elif isinstance(results, list | tuple):
        remedy = f"Pass them one by one: {what}(*fits)."
    raise EslLinearError(
        f"{what} takes fitted results, but was given the type {type(results).__name__}. {remedy}"
    )
