"""The results of methods that shrink: what they share, and those that offer no tests."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np
import pandas as pd

from esl_linear._checks import listing, warn
from esl_linear._inference.fit import PointFit
from esl_linear._inference.prediction import without_zero_terms
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.shrinkage.component_path import PrincipalFamily
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._methods.tuning.choice import METHODS
from esl_linear._methods.tuning.model import TunedModel
from esl_linear._methods.tuning.results import SparseResults, TunedResults
from esl_linear._report import numbers
from esl_linear._report.document import Fact, Grid
from esl_linear._results.warnings import constant_response
from esl_linear._types import Array

# The results of methods that shrink: what they share, and those that offer no inference.

# A summary should fit on a screen or two.
_MOST_ZEROS_PRINTED = 20
_MOST_SLOPES_PRINTED = 40
_LARGEST_PRINTED = 20  # when there are more than that


class Shrunken(TunedResults):
    """A fit on centred and perhaps scaled columns."""

    def _advice_about(self, name: str) -> str:
        """Return why this fit lacks an attribute of least squares, or else the usual advice."""
        if not hasattr(OLSResults, name):
            return super()._advice_about(name)
        return (
            "This method shrinks its coefficients, so the tests and checks of least squares are "
            "not valid for it. To measure its predictions, use evaluate(test) or path.table. For "
            "tests, use ols, or the lasso's refit()."
        )

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, without the intercept's."""
        edf = float(self._tuning.value("edf"))
        if np.isnan(edf):
            warn(
                "edf is NaN, because this method uses the response to build its components, so "
                "their number understates the degrees of freedom. See n_components."
            )
        return edf

    @property
    def params_standardized(self) -> pd.Series:
        """The coefficients of the centred and scaled columns. The intercept is then mean(y)."""
        moments = self._fit.sample.moments
        params = self._fit.estimate.params
        slopes = params[1:] * self._columns.scale
        return self._by_name(np.append(moments.origin[-1] + moments.offsets[-1], slopes))

    @property
    def _method(self) -> str:
        """The method's name, for the title of the summary."""
        return METHODS[self._tuning.method].name

    @property
    def _family(self) -> Any:
        """The method's models on the fitted rows."""
        return cast("TunedModel[Any]", self.model)._family

    @property
    def _columns(self) -> Standardized:
        """The centred and scaled columns, made again from the moments."""
        options = self._design.formula.intercept, bool(self._tuning.standardize)
        return Standardized(self._fit.sample.moments, *options)

    @property
    def _printed(self) -> Array:
        """A flag for each coefficient that the summary lists. Unpenalised ones always are."""
        params = self.params.to_numpy()
        free = [0, *(self._fit.sample.unpenalised or ())]
        slope = ~np.isin(self._design.columns, free)
        if np.count_nonzero(params[slope]) > _MOST_SLOPES_PRINTED:
            sizes = np.abs(params) * self._tuning.spreads * slope
            return ~slope | (np.argsort(np.argsort(-sizes, kind="stable")) < _LARGEST_PRINTED)
        zero = slope & (params == 0)
        return ~zero | (zero.sum() <= _MOST_ZEROS_PRINTED)

    def _notes(self) -> list[str]:
        """Return the summary's notes, starting with how many coefficients are not listed."""
        hidden = self.params.to_numpy()[~self._printed]
        where = ".coef_table()" if hasattr(self, "coef_table") else ".params"
        note = f"{len(hidden):,} coefficients are 0 and are not listed; {where} has all."
        if smaller := int(np.count_nonzero(hidden)):
            zeros = f" and {len(hidden) - smaller:,} that are 0" if len(hidden) > smaller else ""
            slopes = "penalised slopes" if self._fit.sample.unpenalised else "slopes"
            note = (
                f"The {_LARGEST_PRINTED} largest {slopes}, per standard deviation of their "
                f"columns, are listed. {smaller:,} smaller ones{zeros} are not; {where} has all."
            )
        return ([note] if len(hidden) else []) + super()._notes()

    def _tuning_note(self, name: str) -> str:
        """Return the note on how the tuning parameter ``name`` was chosen, and on the scaling."""
        scale = "scaled to unit variance" if self._tuning.standardize else "in their own units"
        if self._tuning.standardize and not self._design.formula.intercept:
            scale = "scaled to a mean square of 1"
        free = set(self._fit.sample.unpenalised or ())
        terms = self._design.terms if free else {}
        kept = listing(":".join(term) for term, columns in terms.items() if free & {*columns})
        return (f"Not penalised: {kept}. " if kept else "") + (
            f"{name} was {self._tuning.reason}. The method used the columns {scale}; the "
            "coefficients are in the data's units."
        )


class WithoutInference(Shrunken):
    """Results that have coefficients and predictions, but no valid standard errors."""

    @property
    def rsquared(self) -> float:
        """R², the share of the response's variation that the fit explains: 1 − RSS / TSS.

        TSS is about the mean if the model has a constant, and otherwise about 0.
        """
        return float(self._tuning.value("rsquared"))

    def _facts(self) -> list[list[Fact]]:
        """Return the groups of figures at the top of the summary, with the RSS added."""
        rows, fit = super()._facts()
        return [rows, [*fit, ("RSS", numbers.number(self.rss))]]

    def _notes(self) -> list[str]:
        """Return the summary's notes, with one more if the response is constant."""
        return super()._notes() + constant_response(self._fit)

    def _grids(self, alpha: float, names: Sequence[str]) -> list[Grid]:
        """Return the summary's table of coefficients, in the data's units and standardised."""
        params = self.params.to_numpy()
        printed = self._printed
        values = {"coef": (params, self._noise)}
        if self._tuning.standardize:
            scales = np.append(1, self._columns.scale)[self._design.columns]
            values["standardised"] = self.params_standardized.to_numpy(), self._noise * scales
        columns = [numbers.column(x[printed], noise=noise[printed]) for x, noise in values.values()]
        return [Grid(["", *values], list(zip(compress(names, printed), *columns)))]


_NO_INFERENCE = "The estimates are biased, and have no valid standard errors or p-values."


class LassoResults(WithoutInference, SparseResults):
    """The results of a lasso regression. Get them from ``lasso(formula, data).fit()``.

    The lasso minimises ½·RSS + λ Σ |βⱼ|. ``edf`` counts the non-zero slopes.

    Examples
    --------
    >>> from esl_linear import datasets, lasso
    >>> fit = lasso("target ~ .", datasets.load("diabetes")).fit(fraction=0.2)
    >>> fit.params.index[fit.params != 0].tolist()
    ['Intercept', 'bmi', 'bp', 's5']
    """

    _penalty_name = "The lasso's lambda"

    @property
    def lam(self) -> float:
        """The penalty λ."""
        return float(self._tuning.value("lam"))

    @property
    def fraction(self) -> float:
        """Σ |βⱼ| over its value at the least-squares end, both on the penalised scale."""
        return float(self._whole_tuning.value("fraction"))

    @property
    def terms(self) -> list[str]:
        """The terms that have a non-zero coefficient, without the intercept."""
        params = self._fit.estimate.params
        return [
            ":".join(t) for t, columns in self._design.terms.items() if t and params[columns].any()
        ]

    def _facts(self) -> list[list[Fact]]:
        """Return the groups of figures at the top of the summary, with one for the penalty."""
        return [*super()._facts(), self._penalty_facts()]

    def _penalty_facts(self) -> list[Fact]:
        """Return the summary's lines about the penalty and the size of the model."""
        tuning = [("Lambda", numbers.number(self.lam)), ("Fraction", numbers.number(self.fraction))]
        return [*tuning, ("Non-zero slopes", numbers.count(self.edf))]

    def _method_notes(self) -> list[str]:
        """Return the summary's notes on why there are no tests, and on how λ was chosen."""
        remedy = " For tests of the chosen columns, use refit()."
        return [_NO_INFERENCE + remedy, self._tuning_note(self._penalty_name)]

    @cached_property
    def _predicting(self) -> PointFit:
        """The fit without the terms whose slopes are 0, which new rows need not have."""
        return without_zero_terms(self._fit)


class ComponentResults(WithoutInference):
    """A fit on derived directions, from ``pcr`` or ``pls``. For ``pls``, ``edf`` is NaN.

    Examples
    --------
    >>> from esl_linear import datasets, pcr
    >>> round(pcr("target ~ .", datasets.load("diabetes")).fit(n_components=4).rsquared, 2)
    0.5
    """

    @property
    def n_components(self) -> int:
        """The number of directions used."""
        return int(self._tuning.value("n_components"))

    @property
    def loadings(self) -> pd.DataFrame:
        """The loadings of the predictors, with a column for each component.

        They are Xᵀt / tᵀt for the component's score t, with X centred and perhaps scaled. For PCR
        they are the principal directions V.
        """
        loadings = self._family.components(self.n_components)[0]
        return pd.DataFrame(loadings, self._design.labels[1:], self._component_numbers)

    @property
    def explained_variance(self) -> pd.Series:
        """Each component's share of the variance of the centred and perhaps scaled predictors."""
        shares = self._family.components(self.n_components)[1]
        return pd.Series(shares, self._component_numbers)

    @property
    def _component_numbers(self) -> pd.Index:
        """The labels 1, 2, … of the components used."""
        return pd.RangeIndex(1, self.n_components + 1, name="component")

    def _facts(self) -> list[list[Fact]]:
        """Return the groups of figures at the top of the summary, with the number of components."""
        return [*super()._facts(), [("Components", numbers.count(self.n_components))]]

    def _method_notes(self) -> list[str]:
        """Return the summary's notes on why there are no tests, and on the components used."""
        notes = [_NO_INFERENCE, self._tuning_note("The number of components")]
        return notes + tie_notes(self._family, self.n_components)


def tie_notes(family: PrincipalFamily, count: int) -> list[str]:
    """A note if rounding error decides which components are the first ``count``."""
    if (tie := family.tie(count)) is None:
        return []
    return [
        f"Principal components {tie[0] + 1} to {tie[1]} have equal variance, as in a balanced "
        f"design, so the fit on the first {count} is one of many, picked by rounding error. "
        f"Use n_components={tie[0]} or {tie[1]}, or use pls or ridge."
    ]


# The results of the elastic net.


class ElasticNetResults(LassoResults):
    """The results of an elastic net. Get them from ``elastic_net(formula, data).fit()``.

    ``edf`` is the trace of the ridge smoother on the columns whose slopes are not 0.

    Examples
    --------
    >>> from esl_linear import datasets, elastic_net
    >>> elastic_net("target ~ .", datasets.load("diabetes"), l1_ratio=0.9).fit(lam=50).l1_ratio
    0.9
    """

    _penalty_name = "The elastic net's lambda"

    @property
    def l1_ratio(self) -> float:
        """α in the penalty λ(α Σ |βⱼ| + ½(1 − α) Σ βⱼ²)."""
        assert self._tuning.l1_ratio is not None
        return self._tuning.l1_ratio

    def _penalty_facts(self) -> list[Fact]:
        """Return the summary's lines about the penalty and the size of the model."""
        nonzero = int(np.count_nonzero(self._fit.estimate.params[1:]))
        return [
            ("Lambda", numbers.number(self.lam)),
            ("L1 ratio", numbers.number(self.l1_ratio)),
            ("Fraction", numbers.number(self.fraction)),
            ("Non-zero slopes", numbers.count(nonzero)),
            ("Effective df", numbers.number(self.edf)),
        ]
