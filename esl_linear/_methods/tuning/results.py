"""The results of a model that was chosen from a path, and of least squares on its terms."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Self, cast

import numpy as np
import pandas as pd

from esl_linear._checks import warn
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.fit import Fit, PointFit, least_squares_fit
from esl_linear._inference.residual_shape import residual_shape
from esl_linear._methods.least_squares.model import ols_model
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.least_squares.wild_bootstrap import BootstrapTest
from esl_linear._methods.tuning.after_selection import (
    Choice,
    Inference,
    InferenceOptions,
    allow_for_selection,
)
from esl_linear._methods.tuning.choice import METHODS, Tuning
from esl_linear._methods.tuning.path import Path
from esl_linear._methods.tuning.refit import model_on_other_rows, refuse_shared_clusters
from esl_linear._methods.tuning.selected import FullModelReference, Selected
from esl_linear._report import numbers
from esl_linear._report.coefficients import footnotes
from esl_linear._report.document import Fact, Grid
from esl_linear._results.base import Results
from esl_linear._results.column import Column
from esl_linear._results.model import Model
from esl_linear._types import Array, Constraints, CovType, RowValues
from esl_linear.errors import EslLinearError

# For each way to choose by held-out error: its columns of the path, with their labels.
_HELD_OUT = {
    "cv": {"cv_mse": "CV score of choice", "cv_se": "Its standard error"},
    "validation": {"val_mse": "Validation score"},
    "loocv": {"loocv": "Leave-one-out score"},
}

_OPTIMISTIC = (
    "The CV score is the mean squared error that chose the model, so it is too optimistic as a "
    "test error. For a test error use evaluate(test) or cross_validate(model)."
)
_RANDOM_FOLDS = (
    "The folds are random, but neighbouring residuals are correlated. If the rows are in order "
    "of time or group, the cross-validated error is too small and favours complex models: "
    "give groups= a column that marks each period or group, or use folds=TimeSeriesSplit()."
)

LaterPath = Callable[[], Tuning] | None


class TunedResults(Results):
    """A fit, with the path that it lies on.

    If ``tuning`` has the chosen model alone, ``whole`` gives the path when it is first needed.
    """

    def __init__(
        self, model: Model, fit: PointFit, tuning: Tuning, whole: LaterPath = None
    ) -> None:
        super().__init__(model, fit)
        self._tuning = tuning
        self._whole = whole

    @cached_property
    def _whole_tuning(self) -> Tuning:
        """The record of the whole path, which is searched now if the choice did not need it."""
        if self._whole is None:
            return self._tuning
        whole = self._whole()
        return replace(self._tuning, table=whole.table, coefs=whole.coefs, chosen=whole.chosen)

    @property
    def path(self) -> Path:
        """The method's models from simple to complex, with this one marked."""
        return Path(self._whole_tuning, self._fit.sample.counts.dropped_notes())

    @property
    def cv_mse(self) -> float:
        """The cross-validated mean squared error that chose this model, or NaN if none did.

        It is the least of many such errors, so it understates the error on new data.
        """
        return self._fold_figure("cv_mse")

    @property
    def cv_se(self) -> float:
        """The standard error of ``cv_mse``: the standard deviation of K folds' errors over √K."""
        return self._fold_figure("cv_se")

    def _fold_figure(self, column: str) -> float:
        """Return the chosen model's figure in a column of cross-validation; else warn, and NaN."""
        selection = self._tuning.selection
        if selection and selection.folds:
            return float(self._tuning.value(column))
        warn(f"{column} is NaN, because folds did not choose this model. Use fit(select='cv').")
        return float("nan")

    @property
    def _why_no_percentiles(self) -> str:
        """The reason that the bootstrap gives no confidence intervals for this fit."""
        return (
            "A shrunken or selected fit has no bootstrap confidence intervals, as they would not "
            "cover the true coefficients. For tests use ols, or the refit() of a subset or a "
            "lasso."
        )

    def _facts(self) -> list[list[Fact]]:
        """Return the summary's lists of figures, headed by any score that made the choice."""
        tuning = self._tuning
        (rows, *others) = super()._facts()
        labels = _HELD_OUT.get(tuning.selection.by, {}) if tuning.selection else {}
        held_out = [(label, numbers.number(tuning.value(n))) for n, label in labels.items()]
        return [held_out + rows, *others]

    def _notes(self) -> list[str]:
        """Return the summary's notes, with a caution about a cross-validated score."""
        selection = self._tuning.selection
        return super()._notes() + ([_OPTIMISTIC] if selection and selection.by == "cv" else [])

    def _residual_notes(self) -> list[str]:
        """Return the notes that need the residuals, with any about random folds."""
        return super()._residual_notes() + self._fold_notes()

    def _fold_notes(self) -> list[str]:
        """Return a note if random folds let correlated neighbours predict each other."""
        selection = self._tuning.selection
        if selection and selection.random and residual_shape(self._fit).correlated:
            return [_RANDOM_FOLDS]
        return []


class SparseResults(TunedResults):
    """A fit that chose some of the terms."""

    @property
    def terms(self) -> list[str]:
        """The chosen terms, without the intercept."""
        raise NotImplementedError

    def refit(
        self,
        data: object = None,
        *,
        weights: RowValues | None = None,
        inference: Inference | None = None,
        cov_type: CovType | None = None,
        cov_kwds: Mapping[str, object] | None = None,
        use_t: bool = True,
        cluster: object = None,
    ) -> OLSResults:
        """Fit the chosen terms by least squares, with tests that the choice does not distort.

        Parameters
        ----------
        data : table, optional
            Rows that had no part in the choice, on which the usual tests are valid. It is an error
            if they are seen to include rows, units or clusters that made the choice. That cannot be
            checked on chunks or for a saved fit, and a dozen relabelled rows can pass for chance
            repeats. Without ``data``, the fit's own rows are used, the tests allow for the choice,
            and any column that a lasso set to 0 stays 0.
        weights : str, Series or array, optional
            The weights of ``data``. A weighted fit looks for its own weights column by default.
        inference : {"conditional", "full", "simultaneous", "textbook"}, optional
            How to allow for the choice, as in the ``fit`` of ``best_subset``. It is only for the
            fit's own rows. For an elastic net whose λ was tuned, the default is always "full".
        cov_type, cov_kwds, use_t, cluster : optional
            The covariance, as in the ``fit`` of ``ols``. By default it is this fit's kind, so
            robust or clustered standard errors carry over.

        Returns
        -------
        OLSResults
            On the fit's own rows it is a ``SubsetResults``, which adds ``terms`` and ``path``.

        See Also
        --------
        split : Divide the rows into some to choose on, and others to test on.

        Examples
        --------
        >>> from esl_linear import datasets, lasso
        >>> df = datasets.load("diabetes")
        >>> lasso("target ~ .", df[:200]).fit(fraction=0.1).refit(df[200:]).model.formula
        'target ~ bmi + s5'
        """
        options = InferenceOptions(inference, cov_type, cov_kwds, use_t, cluster)
        if data is not None or inference is not None:
            options = self._with_own_covariance(options, other_rows=data is not None)
        if data is None and weights is None:
            return self._refit_own_rows(options)
        if data is None or inference is not None:
            raise EslLinearError(
                "Use weights= only when you give refit new data. Use inference= only when you "
                "give it no data."
            )
        call = self._fit_call
        full = (call.model if call else self.model)._sample
        validation = call.options.get("validation") if call else None
        model = model_on_other_rows(full, self.terms, data, weights, validation)
        request = options.request(model._sample)
        refuse_shared_clusters(full, model._sample, request.groups)
        note = (
            f"{METHODS[self._tuning.method].name} selection chose the terms on "
            f"{full.counts.used:,} other rows. The tests need no adjustment for that, if these "
            "rows are independent of those."
        )
        sample = replace(model._sample, warnings=(note, *model._sample.warnings))
        return model._results(least_squares_fit(sample), request)

    def _with_own_covariance(self, options: InferenceOptions, other_rows: bool) -> InferenceOptions:
        """Return the options with this fit's kind of covariance, unless they ask for another."""
        fit = self._fit
        given = options.cov_type, options.cov_kwds, options.cluster
        if any(option is not None for option in given):
            return options
        if not isinstance(fit, Fit) or not fit.covariance.robust:
            return options
        covariance = fit.covariance.unadjusted
        cov_kwds = {name: x for name, x in fit.request.options.items() if name != "groups"}
        options = options._replace(cov_type=cast(CovType, covariance.cov_type), cov_kwds=cov_kwds)
        if not isinstance(covariance, Clustered):
            return options
        columns = covariance.cluster_columns
        if other_rows and not all(columns):
            raise EslLinearError(
                "The fit is clustered by labels that are not a column of its data. Pass cluster= "
                "for the other rows."
            )
        return options._replace(
            cov_type=None if covariance.automatic else options.cov_type,
            cluster=list(columns if all(columns) else fit.request.groups) or None,
        )

    def _refit_own_rows(self, options: InferenceOptions) -> SubsetResults:
        """Return least squares on the chosen terms and the same rows, tested as the options say."""
        return self.model._refit(self, options)  # type: ignore[attr-defined]


class SubsetResults(SparseResults, OLSResults):
    """The least-squares fit of the chosen terms, on the rows that all candidates were compared on.

    ``params``, ``bse`` and ``tvalues`` are the usual ones for these terms. The p-values and
    confidence intervals allow for the choice. With ``inference="full"`` they are about the
    coefficients of the model of all the candidates, which ``coef_table()`` lists as ``full coef``.
    Otherwise they are about the coefficients of the regression of E y on the chosen columns.

    Examples
    --------
    >>> from esl_linear import best_subset, datasets
    >>> best_subset("target ~ .", datasets.load("diabetes")).fit(size=2).model.formula
    'target ~ bmi + s5'
    """

    def __init__(self, model: Model, fit: Fit, tuning: Tuning, whole: LaterPath = None) -> None:
        super().__init__(model, fit, tuning, whole)
        self._choice: Choice | None = None  # a saved fit has none
        self._inference: Inference | None = None  # as the user gave it

    @classmethod
    def _of(
        cls, choice: Choice, options: InferenceOptions, tuning: Tuning, whole: LaterPath
    ) -> SubsetResults:
        """Return the results of a chosen model, with the tests that the options ask for."""
        fit = allow_for_selection(choice, tuning, options)
        results = cls(ols_model(fit.sample), fit, tuning, whole)
        results._choice = choice
        results._inference = options.inference
        return results

    @property
    def terms(self) -> list[str]:
        """The chosen terms, without the intercept."""
        if "terms" in self._tuning.table:
            return list(self._tuning.value("terms"))
        return [":".join(term) for term in self._design.terms]

    @property
    def size(self) -> int:
        """The number of independent coefficients besides the intercept."""
        return self.rank - self._design.formula.intercept

    def coef_table(self, alpha: float = 0.05, *, standardized: bool = False) -> pd.DataFrame:
        """Return the summary's table of coefficients at full precision.

        Parameters
        ----------
        alpha : float
            The confidence intervals have coverage 1 − alpha.
        standardized : bool
            Add ``beta``, each coefficient in standard deviations of its column and the response.

        Returns
        -------
        DataFrame
            The columns are those of ``ols``. With ``inference="full"``, a last one, ``full coef``,
            has the full model's coefficients, which the p-values and intervals are about.
        """
        table = super().coef_table(alpha, standardized=standardized)
        if isinstance(reference := self._reference, FullModelReference):
            estimates = reference.tested_estimates(self._fit.estimate.params, self._sd)
            table[reference.tested_name] = self._by_name(estimates)
        return table

    def get_robustcov_results(
        self, cov_type: CovType = "HC1", use_t: bool | None = None, **cov_kwds: object
    ) -> Self:
        """Return the same fit with another covariance, and tests that still allow for the choice.

        Parameters
        ----------
        cov_type : str
            As for the ``fit`` of ``ols``. Any but "nonrobust" gives ``inference="full"``, unless
            this fit has ``inference="textbook"``.
        use_t : bool, optional
            By default, as in this fit.
        **cov_kwds
            ``groups``, ``maxlags`` or ``use_correction``.

        Returns
        -------
        SubsetResults
        """
        inference = self._inference
        if inference != "textbook" and str(cov_type).lower() != "nonrobust":
            inference = "full"
        use_t = self.use_t if use_t is None else use_t
        return self._refit_own_rows(InferenceOptions(inference, cov_type, cov_kwds, use_t))

    def wild_bootstrap(
        self, hypothesis: Constraints, *, reps: int = 9999, seed: int = 0, alpha: float = 0.05
    ) -> BootstrapTest:
        """Run the wild cluster bootstrap, for a fit with ``inference="textbook"`` only.

        It cannot allow for the choice of terms. Use it on the full model, or on ``refit(data)``.

        Parameters
        ----------
        hypothesis, reps, seed, alpha
            As for the results of ``ols``.

        Returns
        -------
        BootstrapTest
        """
        if self._allows_for_choice:
            raise EslLinearError(
                "wild_bootstrap cannot allow for the choice of terms. Use it on ols of all the "
                "candidates, or on refit(other_rows, cluster=...)."
            )
        return super().wild_bootstrap(hypothesis, reps=reps, seed=seed, alpha=alpha)

    @property
    def _allows_for_choice(self) -> bool:
        """Whether the tests allow for the choice of terms, as all but the textbook's do."""
        return isinstance(self._fit.covariance, Selected)

    def _refit_own_rows(self, options: InferenceOptions) -> Self:
        """Return this fit, or the same one with other tests if any option is given."""
        if all(map(operator.is_, options, InferenceOptions())):
            return self
        if self._choice is None:
            raise EslLinearError(
                "Other tests need the candidates that the terms were chosen from, and a saved fit "
                "holds none. Fit the model again."
            )
        results = self._holding(allow_for_selection(self._choice, self._tuning, options))
        results._inference = options.inference
        return results

    @property
    def _listed(self) -> Array:
        """Whether tables list each coefficient, as they do unless a lasso left its column out."""
        free = self._fit.estimate.directions.any(axis=1) | np.isnan(self._fit.estimate.params)
        return free[self._design.columns]

    def _column(self) -> Column:
        """Return this fit's column for ``summary_col``, without what a lasso left out."""
        column = super()._column()
        listed = self._listed
        return column._replace(
            coefficients=list(compress(column.coefficients, listed)),
            figures=column.figures.loc[listed],
            marks=list(compress(column.marks, listed)),
        )

    def _grids(self, alpha: float, names: Sequence[str]) -> list[Grid]:
        """Return the table of coefficients, without the columns that a lasso left out."""
        listed = self._listed
        marks = list(compress(self._marks(alpha), listed))
        notes = footnotes(marks, list(compress(names, listed)))
        return [
            replace(grid, rows=list(compress(grid.rows, listed)), footnotes=notes)
            for grid in super()._grids(alpha, names)
        ]

    def _method_notes(self) -> list[str]:
        """Return notes on how the terms were chosen, and on tests that ignore that."""
        method = METHODS[self._tuning.method].name
        notes = [f"{method} selection, with the model {self._tuning.reason}."]
        if not self._allows_for_choice:
            notes[0] += (
                " The p-values and confidence intervals are the usual ones: they do not account "
                "for the selection, so they overstate the evidence."
            )
        if self._tuning.timed_out:
            notes.append("The time limit ended the search, so a better subset may exist.")
        return notes
