"""Least squares with statsmodels' order of arguments and its types of result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from esl_linear._checks import check_choice
from esl_linear._data.arrays import has_index
from esl_linear._formula.hypotheses import Hypothesis, read_hypothesis
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import Fit
from esl_linear._methods.least_squares import model as _ols
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._results.warnings import with_warnings
from esl_linear._types import Array, CovType, Missing

# What statsmodels labels only if the model's data had labels.
_LABELLED = (
    *("params", "bse", "tvalues", "zscores", "pvalues", "conf_int", "cov_params"),
    *("normalized_cov_params", "HC0_se", "HC1_se", "HC2_se", "HC3_se"),
    *("fittedvalues", "resid", "wresid", "leverage", "outlier_test"),
)


def _as_in_statsmodels(request: Request) -> Request:
    """Return a request for a covariance, with statsmodels' formulas in place of our defaults."""
    kind = {"any clusters": "cluster", "adjusted cosine": "HAC"}.get(request.kind, request.kind)
    return replace(request, kind=kind, as_statsmodels=True)


class LabelledResults(OLSResults):
    """A least-squares fit whose results are labelled where those of statsmodels are."""

    model: "OLS"

    def predict(self, exog: Any = None, **options: Any) -> Any:
        """Predict the response, as ``esl_linear.Results.predict`` does.

        Parameters
        ----------
        exog : table or matrix, optional
            New rows. By default, the rows used in the fit.
        **options
            As for ``esl_linear.Results.predict``.

        Returns
        -------
        Series or ndarray
            An array for the fitted rows and for a matrix with no labels, as in statsmodels.
        """
        predicted = super().predict(exog, **options)
        unlabelled = exog is None or (self._fit.sample.from_arrays and not has_index(exog))
        if unlabelled and isinstance(predicted, pd.Series):
            return predicted.to_numpy(copy=True)
        return predicted

    def get_robustcov_results(
        self, cov_type: CovType = "HC1", use_t: bool | None = None, **cov_kwds: Any
    ) -> Any:
        """Give the same fit another covariance.

        Parameters
        ----------
        cov_type : str
            As for ``fit``.
        use_t : bool, optional
            Whether tests use t rather than the normal distribution. By default, as in this fit.
        **cov_kwds
            The options of that covariance, such as ``groups`` or ``maxlags``.

        Returns
        -------
        OLSResults
            Results whose attributes are arrays, as in statsmodels.
        """
        request = Request.of(cov_type, cov_kwds, self.use_t if use_t is None else use_t)
        fit = self._fit.with_covariance(_as_in_statsmodels(request))
        return ArrayResults(self.model, with_warnings(fit))

    def _hypothesis(self, given: Any) -> Hypothesis:
        """Return the constraints to test. A bare name is a coefficient, and never a whole term."""
        return read_hypothesis(self._design, given)  # so that "x" is x = 0, as in statsmodels

    @cached_property
    def _names(self) -> pd.Index:
        """The labels of the coefficients: X's own numbers if it had any, and otherwise names."""
        numbered = self.model._numbered
        return pd.Index(self._design.names) if numbered is None else numbered


class ArrayResults(LabelledResults):
    """A least-squares fit whose results are NumPy arrays."""


def _array_version_of(name: str) -> property | Callable[..., Any]:
    """Return a version of a property or method of ``OLSResults`` that gives a NumPy array."""
    member = getattr(OLSResults, name)
    labelled: Any = member.fget if isinstance(member, property) else member

    def plain(self: ArrayResults, *args: Any, **options: Any) -> Any:
        return np.array(labelled(self, *args, **options))

    plain.__name__ = name
    plain.__doc__ = f"The same as ``OLSResults.{name}``, but as an array."
    return property(plain) if isinstance(member, property) else plain


for _name in _LABELLED:
    setattr(ArrayResults, _name, _array_version_of(_name))


class ModelData:
    """What statsmodels keeps in ``model.data``."""

    def __init__(self, model: "OLS") -> None:
        self._model = model
        self.xnames = model.exog_names
        self.ynames = model.endog_names

    @property
    def row_labels(self) -> pd.Index:
        """The labels of the rows used."""
        return self._model._sample.source.table("model.data").index.copy()

    @property
    def frame(self) -> pd.DataFrame:
        """A copy of the table that the formula was read from."""
        frame = self._model._sample.source.table("model.data").frame
        return pd.DataFrame({name: frame.column(name).array for name in frame.names}, frame.index)

    @property
    def orig_exog(self) -> pd.DataFrame | Array:
        """The design on the rows used, with labels if the data had any."""
        exog = self._model.exog
        return pd.DataFrame(exog, self.row_labels, self.xnames) if self._model._labelled else exog

    @property
    def orig_endog(self) -> pd.Series | Array:
        """The response on the rows used, with labels if the data had any."""
        endog = self._model.endog
        return (
            pd.Series(endog, self.row_labels, name=self.ynames) if self._model._labelled else endog
        )


class OLS(_ols.OLS):
    """``esl_linear.OLS``, with statsmodels' arguments. A missing value is an error by default."""

    _labelled = True
    _numbered = None  # X's labels if any is a number, so that params[1] finds that column

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike,
        missing: Missing = "none",
        hasconst: bool | None = None,
        *,
        freq_weights: ArrayLike | None = None,
    ) -> None:
        self._read_arrays(
            endog, exog, missing=missing, hasconst=hasconst, freq_weights=freq_weights
        )

    def _read_arrays(self, endog: ArrayLike, exog: ArrayLike, **options: Any) -> None:
        """Set up the model from arrays, and record whether they had labels."""
        _ols.OLS.__init__(self, endog, exog, **options)
        self._labelled = has_index(endog) or has_index(exog)
        if isinstance(exog, pd.DataFrame) and any(map(pd.api.types.is_integer, exog.columns)):
            self._numbered = exog.columns

    @property
    def data(self) -> ModelData:
        """The data, under statsmodels' names."""
        return ModelData(self)

    def fit(
        self,
        method: Literal["pinv", "qr"] = "pinv",
        cov_type: CovType | None = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        **options: Any,
    ) -> OLSResults:
        """Fit the model by least squares.

        Parameters
        ----------
        method : {"pinv", "qr"}
            Both of statsmodels' methods give the same solution here.
        cov_type, cov_kwds, use_t, **options
            As for ``esl_linear.OLS.fit``. Clusters and HAC use statsmodels' formulas.

        Returns
        -------
        OLSResults
            Results that are labelled if the data were, and arrays otherwise.
        """
        check_choice("method", method, ("pinv", "qr"))
        use_t = cov_type != "fixed scale" if use_t is None else use_t
        return super().fit(cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t, **options)

    def _results(self, fit: Fit, request: Request) -> OLSResults:
        """Return the results under statsmodels' formulas, labelled only if the data were."""
        fit = super()._results(fit, _as_in_statsmodels(request))._fit
        return (LabelledResults if self._labelled else ArrayResults)(self, fit)


class WLS(OLS):
    """``esl_linear.WLS``, with statsmodels' arguments. A missing value is an error by default."""

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike,
        weights: ArrayLike = 1.0,
        missing: Missing = "none",
        hasconst: bool | None = None,
        *,
        freq_weights: ArrayLike | None = None,
    ) -> None:
        self._read_arrays(
            endog,
            exog,
            weights=weights,
            missing=missing,
            hasconst=hasconst,
            freq_weights=freq_weights,
        )
