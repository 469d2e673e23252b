"""Instrumental variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, get_args

import numpy as np

from esl_linear._checks import check_choice
from esl_linear._covariance.kinds import Request
from esl_linear._data.sample import Sample, read_sample
from esl_linear._data.table import Table, combination
from esl_linear._design.design import Design
from esl_linear._estimation.fit import least_squares_fit
from esl_linear._estimation.instrumented import InstrumentedFit, equation_of, instrumented_fit
from esl_linear._estimation.two_stage import TwoStages
from esl_linear._formula.variable import Variable
from esl_linear._types import CovType, Missing, Singletons
from esl_linear._wording.warnings import with_warnings
from esl_linear.errors import EslLinearError
from esl_linear.models._ols import ols_model
from esl_linear.results._iv import IVResults
from esl_linear.results._least_squares import OLSResults
from esl_linear.results._model import Made, Model


class IV(Model):
    """A model with instruments. Get one from ``iv(formula, data)``."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(equation_of(sample) if sample.design.formula.instruments else sample)
        self._joint = sample

    def fit(
        self,
        *,
        cov_type: CovType = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool = True,
        cluster: Any = None,
        inference: Literal["textbook"] | None = None,
    ) -> IVResults:
        """Two-stage least squares: β̂ = (X̂ᵀWX̂)⁻¹X̂ᵀWy, where X̂ is X regressed on the instruments.

        Parameters
        ----------
        cov_type, cov_kwds, use_t, cluster
            As for ``ols``.
        inference : "textbook", optional
            The usual t-tests however weak the instruments are, and the usual clustered errors.
        """
        request = Request.of(cov_type, cov_kwds, use_t, cluster, inference)
        if not self._joint.design.formula.instruments:
            raise EslLinearError("A saved fit holds no instruments. Make the model again with iv.")
        fit = instrumented_fit(TwoStages(self._joint))
        results = IVResults(self, with_warnings(fit.with_covariance(request)))
        results._made = Made(self, {})
        return results

    @property
    def _whole(self) -> Sample:
        return self._joint

    def _on(self, sample: Sample) -> Self:
        return type(self)(sample)

    def _first_stage(self, fit: InstrumentedFit, column: int) -> OLSResults:
        """The regression of an endogenous column on the controls and the instruments."""
        joint, formula = fit.held.joint, fit.held.joint.design.formula
        name = joint.design.labels[column]
        response = formula.variables[name] if column in joint.design.lone_numbers else None
        if response is None:  # a dummy or a product, which no table holds
            response = Variable(name, f"Q({name!r})", (0, 0), name)
            joint = replace(
                joint, source=joint.source.mapped(partial(_with_column, joint.design, column))
            )
        response = response._replace(span=(0, len(response.source)))
        sample = joint.equation((t for t in formula.terms if t not in formula.endogenous), response)
        request = fit.request
        if request.kind in ("nonrobust", "fixed scale"):
            request = replace(request, textbook=False)
        return ols_model(sample)._results(least_squares_fit(sample), request)


def _with_column(design: Design, column: int, table: Table) -> Table:
    values = combination(design.pooled, table, np.zeros(design.width), np.eye(design.width)[column])
    return replace(table, values={**table.values, design.labels[column]: table.on_all_rows(values)})


def iv(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
    singletons: Singletons = "drop",
    time: str | None = None,
    unit: str | None = None,
) -> IV:
    """A linear model some of whose terms are endogenous, with instruments for them.

    Parameters
    ----------
    formula : str
        ``"y ~ controls | endogenous ~ instruments"``, or with absorbed factors
        ``"y ~ controls | firm + year | endogenous ~ instruments"``. Write 1 for no controls.
    data, weights, freq_weights, missing, subset, namespace, singletons, time, unit
        As for ``ols``.

    Examples
    --------
    >>> from esl_linear import datasets, iv
    >>> fit = iv("target ~ age | s2 ~ s1", datasets.load("diabetes")).fit()
    >>> round(float(fit.params["s2"]), 2)
    0.49
    """
    check_choice("singletons", singletons, get_args(Singletons))
    options = weights, missing, subset, namespace, singletons, freq_weights
    return IV(read_sample(formula, data, *options, instrumented=True, time=time, unit=unit))
