"""Least squares with statsmodels' order of arguments and its types of result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice
from esl_linear._covariance.kinds import Request
from esl_linear._data.arrays import has_index
from esl_linear._design.hypotheses import read_hypothesis
from esl_linear._estimation.fit import Fit
from esl_linear._formula.hypotheses import Hypothesis
from esl_linear._types import CovType, Missing
from esl_linear._wording.warnings import with_warnings
from esl_linear.models import _ols
from esl_linear.results._least_squares import OLSResults

# What statsmodels labels only if the model's data had labels.
_LABELLED = (
    *("params", "bse", "tvalues", "zscores", "pvalues", "conf_int", "cov_params"),
    *("normalized_cov_params", "HC0_se", "HC1_se", "HC2_se", "HC3_se"),
    *("fittedvalues", "resid", "wresid", "leverage", "outlier_test"),
)


def _as_in_statsmodels(request: Request) -> Request:
    """Clusters and HAC have statsmodels' formulas."""
    kind = {"any clusters": "cluster", "cosine": "HAC"}.get(request.kind, request.kind)
    return replace(request, kind=kind)


class LabelledResults(OLSResults):
    """A least-squares fit whose results are labelled where those of statsmodels are."""

    model: "OLS"

    def predict(self, exog: Any = None, **options: Any) -> Any:
        """ŷ for new rows. It is an array for a matrix with no labels, and for the fitted rows."""
        predicted = super().predict(exog, **options)
        unlabelled = exog is None or (self._fit.sample.from_arrays and not has_index(exog))
        if unlabelled and isinstance(predicted, pd.Series):
            return predicted.to_numpy(copy=True)
        return predicted

    def get_robustcov_results(
        self, cov_type: CovType = "HC1", use_t: bool | None = None, **cov_kwds: Any
    ) -> Any:
        """The same fit with another covariance. As in statsmodels, its results are arrays."""
        request = Request.of(cov_type, cov_kwds, self.use_t if use_t is None else use_t)
        fit = self._fit.with_covariance(_as_in_statsmodels(request))
        return ArrayResults(self.model, with_warnings(fit))

    def _hypothesis(self, given: Any) -> Hypothesis:
        return read_hypothesis(self._design, given)  # so that "x" is x = 0, as in statsmodels

    @cached_property
    def _names(self) -> pd.Index:
        numbered = self.model._numbered
        return pd.Index(self._design.names) if numbered is None else numbered


class ArrayResults(LabelledResults):
    """A least-squares fit whose results are NumPy arrays."""


def _without_labels(name: str) -> property | Callable[..., Any]:
    member = getattr(OLSResults, name)
    labelled: Any = member.fget if isinstance(member, property) else member

    def plain(self: ArrayResults, *args: Any, **options: Any) -> Any:
        return np.array(labelled(self, *args, **options))

    plain.__name__, plain.__doc__ = name, f"``OLSResults.{name}``, as an array."
    return property(plain) if isinstance(member, property) else plain


for _name in _LABELLED:
    setattr(ArrayResults, _name, _without_labels(_name))


class ModelData:
    """What statsmodels keeps in ``model.data``."""

    def __init__(self, model: "OLS") -> None:
        self._model = model
        self.xnames, self.ynames = model.exog_names, model.endog_names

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
    def orig_exog(self) -> Any:
        """The design on the rows used, with labels if the data had any."""
        exog = self._model.exog
        return pd.DataFrame(exog, self.row_labels, self.xnames) if self._model._labelled else exog

    @property
    def orig_endog(self) -> Any:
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
        endog: Any,
        exog: Any,
        missing: Missing = "none",
        hasconst: bool | None = None,
        *,
        freq_weights: Any = None,
    ) -> None:
        self._read(endog, exog, missing=missing, hasconst=hasconst, freq_weights=freq_weights)

    def _read(self, endog: Any, exog: Any, **options: Any) -> None:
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
        cov_type: CovType = "nonrobust",
        cov_kwds: Any = None,
        use_t: bool | None = None,
        **options: Any,
    ) -> OLSResults:
        """As ``esl_linear.OLS.fit``. Both of statsmodels' methods give the one solution."""
        check_choice("method", method, ("pinv", "qr"))
        use_t = cov_type != "fixed scale" if use_t is None else use_t
        return super().fit(cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t, **options)

    def _results(self, fit: Fit, request: Request) -> OLSResults:
        fit = super()._results(fit, _as_in_statsmodels(request))._fit
        return (LabelledResults if self._labelled else ArrayResults)(self, fit)


class WLS(OLS):
    """``esl_linear.WLS``, with statsmodels' arguments. A missing value is an error by default."""

    def __init__(
        self,
        endog: Any,
        exog: Any,
        weights: Any = 1.0,
        missing: Missing = "none",
        hasconst: bool | None = None,
        *,
        freq_weights: Any = None,
    ) -> None:
        self._read(
            endog,
            exog,
            weights=weights,
            missing=missing,
            hasconst=hasconst,
            freq_weights=freq_weights,
        )
