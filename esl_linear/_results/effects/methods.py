"""What any fitted model means: adjusted means, marginal effects, and functions of coefficients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._data.new_rows import new_table
from esl_linear._data.table import matrix
from esl_linear._formula.design.response import Link, to_undo
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.simultaneous import BackTransformed
from esl_linear._results.effects import marginal
from esl_linear._results.effects.averaging import linearised
from esl_linear._results.effects.estimates import About, Estimates
from esl_linear._results.effects.grid import Axes, tied_columns
from esl_linear._results.fitted import Fitted
from esl_linear._types import Scale

Names = str | Iterable[str]


class Effects(Fitted):
    """The part of ``Results`` that speaks of the data's columns rather than of coefficients."""

    def marginal_means(
        self,
        variables: Names,
        *,
        by: Names | None = None,
        at: Mapping[str, Any] | None = None,
        weights: Literal["equal", "observed"] = "equal",
        scale: Scale = "link",
    ) -> Estimates:
        """Estimate the mean response at each level of a factor, adjusted for the other predictors.

        These are also called estimated marginal means, adjusted means or least-squares means.

        Parameters
        ----------
        variables : str or list of str
            Columns of the data. There is a mean for each combination of their levels. A number is
            held at its mean, or goes through 0 and 1 if it has no other values.
        by : str or list of str, optional
            Further columns. ``compare()`` compares the levels of ``variables`` within each
            combination of these.
        at : dict, optional
            Values for numbers, or some of a factor's levels: ``{"age": [30, 50]}``. Several values
            of a column that is not in ``variables`` or ``by`` are averaged over.
        weights : {"equal", "observed"}
            "equal" averages over other factors with equal weights, and holds other numbers at their
            means. "observed" averages the predictions for the fitted rows, with these columns set.
            Absorbed fixed effects are always averaged over the fitted rows.
        scale : {"link", "response"}
            "response" undoes a logarithm, a square root or ``I(1 / y)``, of y or of ``a * y + c``.
            The figures are then medians.

        Returns
        -------
        Estimates
            A row for each mean.

        See Also
        --------
        marginal_effects : Average slopes.
        plot_effect : A plot of the means.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.marginal_means("sex").summary_frame()["estimate"].round().tolist()
        [3859.0, 4489.0]
        """
        transform = to_undo(self._design, scale)
        found = marginal.means(self._fit, variables, by, at, weights)
        notes = self._others_notes(found.others) + self._interaction_notes(found)
        notes += self._absorbed_notes()
        if weights == "observed":
            notes.insert(
                0, "Each is the mean prediction of the fitted rows, with these values set."
            )
        return self._estimates("means", "Marginal means of", found, notes, transform)

    def marginal_effects(
        self,
        variables: Names | None = None,
        *,
        by: Names | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> Estimates:
        """Estimate how much the response changes with each predictor, on average over the rows.

        For a number this is the mean slope ∂ŷ/∂x, through every term that has x. For a factor, a
        boolean or a 0/1 column, it is the mean change from the reference level. The means are
        weighted in a weighted fit.

        Parameters
        ----------
        variables : str or list of str, optional
            Columns of the data. By default, all that the terms use.
        by : str or list of str, optional
            Average within the rows at each level of these factors.
        at : dict, optional
            Set these columns in every row first. Each combination of values has its own estimates.

        Returns
        -------
        Estimates
            A row for each average marginal effect.

        See Also
        --------
        marginal_means : Adjusted means.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + I(bmi**2)", datasets.load("diabetes")).fit()
        >>> fit.marginal_effects("bmi").summary_frame()["estimate"].round(1).tolist()
        [10.1]
        """
        found = marginal.effects(self._fit.sample, variables, by, at)
        tied = listing(tied_columns(self._design)) if variables is None else ""
        notes = (
            [f"Left out, because the fixed effects absorb part of the effect: {tied}."]
            if tied
            else []
        )
        return self._estimates("effects", "Average marginal effects on", found, notes)

    def delta_method(self, function: Callable[[pd.Series], Any]) -> Estimates:
        """Estimate a nonlinear function of the coefficients, such as a ratio, with its standard
        error.

        The standard error is √(gᵀVar(β̂)g) for the function's gradient g, which is found
        numerically.

        Parameters
        ----------
        function : function
            It takes ``params``, and returns a number, or a list, dict or Series of numbers.

        Returns
        -------
        Estimates
            A row for each number.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + bp", datasets.load("diabetes")).fit()
        >>> ratio = fit.delta_method(lambda b: b["bmi"] / b["bp"])
        >>> ratio.summary_frame()["estimate"].round(1).tolist()
        [6.2]
        """
        params = pd.Series(self._fit.estimate.params[self._design.columns], self._design.names)
        names, contrasts = linearised(self._fit, params, function)
        notes = self._inference_notes(contrasts)
        about = About(
            "functions",
            "Functions of the coefficients",
            (),
            notes,
            self._tested,
            self._interval_name,
            source=self,
        )
        return Estimates(pd.DataFrame({"term": names}), contrasts, about)

    def design_matrix(self, data: Any) -> pd.DataFrame:
        """Return the model's columns for new rows.

        Parameters
        ----------
        data : table
            The new rows.

        Returns
        -------
        DataFrame
            A column for each coefficient. A row that lacks a needed value is NaN.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ I(bmi**2)", datasets.load("diabetes")).fit()
        >>> fit.design_matrix({"bmi": [20]}).to_numpy().tolist()
        [[1.0, 400.0]]
        """
        design = self._design
        plain = replace(design.pooled, absorbed=())
        table = new_table(replace(self._fit.sample, design=plain), data)
        columns = np.full((table.frame.nrows, len(design.names)), np.nan)
        columns[table.at()] = matrix(design.pooled, table, np.zeros(design.width))[
            :, design.columns
        ]
        return pd.DataFrame(columns, table.frame.index, design.names, copy=False)

    @property
    def _tested(self) -> bool:
        """Whether a z-score has a known distribution."""
        return False

    @property
    def _interval_name(self) -> str:
        """What to call the intervals, unless they are confidence intervals."""
        return ""

    def _inference_notes(self, contrasts: Contrasts) -> list[str]:
        """Return notes on where the standard errors come from, or why there are none."""
        note = "The estimates are biased, and have no valid standard errors or p-values."
        return [note, *self._fit.sample.counts.dropped_notes()]

    def _estimates(
        self,
        kind: str,
        title: str,
        found: marginal.Marginal,
        notes: list[str],
        transform: Link | None = None,
    ) -> Estimates:
        """Return means or effects as a table, transformed back if a ``transform`` is given."""
        response = self._design.formula.response
        contrasts = replace(Contrasts.of(self._fit, found.rows), absorbed=found.absorbed)
        title = f"{title} {transform.original if transform else response.name}"
        notes = notes + self._inference_notes(contrasts)
        about = About(kind, title, found.by, notes, self._tested, self._interval_name, source=self)
        if transform:
            about = about._replace(
                shown=BackTransformed(transform),
                quantity=f"Median of {transform.original}",
                scale_note=f"Transformed back from {response.name}, these are medians, not means.",
            )
        elif response.column is None:
            note = f"The figures are on the scale of {response.name}, as it was modelled."
            about = about._replace(scale_note=note)
        return Estimates(found.labels, contrasts, about)

    def _absorbed_notes(self) -> list[str]:
        """Return a note on how means allow for absorbed fixed effects, if there are any."""
        names = listing(factor.name for factor in self._design.absorbed)
        return (
            [f"The absorbed effects of {names} are averaged over the fitted rows."] if names else []
        )

    def _interaction_notes(self, found: marginal.Marginal) -> list[str]:
        """Return a note if the means' differences depend on a column that is not shown."""
        formula = self._design.formula
        recipe = self._design.recipe
        shown = set(found.labels.columns)
        others = []
        for term in (term for term in formula.terms if len(term) > 1):
            columns = recipe.predictors_of(formula.variables[name] for name in term)
            if (shown - set(found.by)).intersection(columns):
                others += [column for column in columns if column not in shown]
        note = (
            f"The differences between these means depend on {listing(dict.fromkeys(others))}, "
            "through an interaction. To see how, add it to by=."
        )
        return [note] if others else []

    def _others_notes(self, others: Axes) -> list[str]:
        """Return notes on which other columns were averaged over, and which held fixed."""
        predictors = self._fit.sample.predictors
        ones = self._design.ones_column
        single = {c: v for c, v in others.items() if len(v) == 1 and c != ones}
        values = [(c, predictors[c].series(v).iloc[0]) for c, v in list(single.items())[:8]]
        held = [f"{c} = {v:.6g}" if isinstance(v, float) else f"{c} = {v}" for c, v in values]
        held += [f"and {len(single) - len(held):,} more"] if len(single) > len(held) else []
        averaged = listing(column for column, values in others.items() if len(values) > 1)
        notes = [f"Averaged over {averaged}, with equal weights."] if averaged else []
        return notes + ([f"Held at {', '.join(held)}."] if held else [])
