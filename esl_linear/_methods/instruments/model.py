"""Instrumental variables."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, get_args

from esl_linear._checks import check_choice, explains_options, listing
from esl_linear._data.learning import ReadOptions
from esl_linear._data.sample import Sample, read_sample
from esl_linear._formula.design.design import Design
from esl_linear._formula.formula import Term
from esl_linear._formula.syntax import quoted_name
from esl_linear._inference.covariance.kinds import Request
from esl_linear._methods.instruments.fit import (
    instrumented_fit,
    without_instruments,
)
from esl_linear._methods.instruments.results import IVResults
from esl_linear._methods.instruments.two_stage import TwoStages
from esl_linear._results.model import FitCall, Model
from esl_linear._results.warnings import with_warnings
from esl_linear._types import CovType, Missing, RowValues, Singletons
from esl_linear.errors import EslLinearError


class IV(Model):
    """A linear model with instrumental variables. Get one from ``iv(formula, data)``."""

    def __init__(self, sample: Sample) -> None:
        """Keep the sample, whose columns include the instruments."""
        has_instruments = bool(sample.design.formula.instruments)  # a saved fit has none
        super().__init__(without_instruments(sample) if has_instruments else sample)
        self._joint = sample

    def fit(
        self,
        *,
        cov_type: CovType | None = None,
        cov_kwds: Mapping[str, object] | None = None,
        use_t: bool = True,
        cluster: RowValues | Sequence[RowValues] | None = None,
        inference: Literal["textbook"] | None = None,
    ) -> IVResults:
        """Estimate the coefficients by two-stage least squares (2SLS).

        Parameters
        ----------
        cov_type, cov_kwds, use_t, cluster
            The kind of standard errors, as in ``OLS.fit``. Use ``cov_type="robust"`` if the errors'
            variances differ, and ``cluster=`` if rows are dependent within groups.
        inference : "textbook", optional
            Give the usual t-tests however weak the instruments are, and the usual clustered
            standard errors. By default the tests allow for a first-stage F under 100.

        Returns
        -------
        IVResults
            The estimates, their tests, and the tests of the instruments.

        Notes
        -----
        The estimate is β̂ = (X̂ᵀWX̂)⁻¹X̂ᵀWy, where X̂ holds the fitted values of X regressed on the
        controls and the instruments.
        """
        request = Request.of(cov_type, cov_kwds, use_t, cluster, inference, self._sample.unit)
        if not self._joint.design.formula.instruments:
            raise EslLinearError("A saved fit holds no instruments. Make the model again with iv.")
        fit = instrumented_fit(TwoStages(self._joint))
        results = IVResults(self, with_warnings(fit.with_covariance(request)))
        results._fit_call = FitCall(
            self, {"cov_type": "nonrobust"}
        )  # a draw needs only coefficients
        return results

    @property
    def _whole(self) -> Sample:
        """The sample with every column that a fit reads, including the instruments."""
        return self._joint

    def _on(self, sample: Sample) -> Self:
        """Return the same model on other rows, as the bootstrap needs."""
        return type(self)(sample)


@explains_options
def iv(
    formula: str,
    data: Any,
    *,
    weights: RowValues | None = None,
    freq_weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: RowValues | None = None,
    namespace: Mapping[str, object] | None = None,
    singletons: Singletons = "drop",
    time: str | None = None,
    unit: str | None = None,
) -> IV:
    """Make a linear regression with instrumental variables, for two-stage least squares.

    Use it when a predictor is *endogenous*, that is, correlated with the errors. An *instrument* is
    a variable that moves that predictor, and has no other link to the response.

    Parameters
    ----------
    formula : str
        ``"y ~ controls | endogenous ~ instruments"``, or with fixed effects ``"y ~ controls | firm
        + year | endogenous ~ instruments"``. Write 1 for no controls. Terms may be factors and
        interactions. Any term that is made from an endogenous column is endogenous too, and needs
        its own instrument, as in ``"y ~ g | x + x:g ~ z + z:g"``. An instrument that the other
        columns explain exactly is dropped, with a warning.
    data, weights, freq_weights, missing, subset, namespace, singletons, time, unit
        As in ``ols``.

    Returns
    -------
    IV
        The model. Call ``fit()`` to estimate it.

    See Also
    --------
    ols : Linear regression without instruments.

    Examples
    --------
    >>> from esl_linear import datasets, iv
    >>> fit = iv("target ~ age | s2 ~ s1", datasets.load("diabetes")).fit()
    >>> round(float(fit.params["s2"]), 2)
    0.49
    """
    check_choice("singletons", singletons, get_args(Singletons))
    options = ReadOptions(
        weights,
        missing,
        subset,
        namespace,
        time,
        unit,
        freq_weights=freq_weights,
        singletons=singletons,
        instrumented=True,
    )
    sample = read_sample(formula, data, options)
    _check_roles(sample.design)
    return IV(sample)


def _check_roles(design: Design) -> None:
    """Raise if a control or an instrument is made from an endogenous term."""
    formula = design.formula
    controls = [t for t in formula.terms if t not in formula.endogenous + formula.instruments]
    read_by = {term: _values_read(design, term) for term in controls}
    exogenous = set().union(*read_by.values())
    for term in formula.endogenous:
        name = ":".join(term)
        # Controls may share some columns with the term, such as g in x:g or a common deflator.
        # If they read all of its columns, then they read the one that makes it endogenous.
        needed = _values_read(design, term)
        if needed and needed <= exogenous:
            sharing = [":".join(control) for control in controls if read_by[control] & needed]
            raise EslLinearError(
                f"{name!r} is endogenous, but the same data make the control {listing(sharing)}, "
                "which is then endogenous too. Move that control after the |, and give it an "
                "instrument, as in 'y ~ g | x + x:g ~ z + z:g' or "
                "'y ~ 1 | x + I(x**2) ~ z + I(z**2)'."
            )
        # Only products are refused: a valid instrument may read x, as a leave-one-out mean does.
        if products := [":".join(other) for other in formula.instruments if {*term} <= {*other}]:
            raise EslLinearError(
                f"The instrument {listing(products)} is a multiple of the endogenous {name!r}, so "
                f"it is not a valid instrument. Replace {name} in it by one of the instruments."
            )


def _values_read(design: Design, term: Term) -> set[tuple[str, int]]:
    """Return each column that a term reads, with the number of periods of its lag."""
    found = set()
    for variable in (design.formula.variables[name] for name in term):
        if variable.column is not None:
            found.add((variable.column, 0))
        else:
            found |= _lagged_columns(variable.tree, design.recipe.scope.columns)
    return found


def _lagged_columns(node: ast.AST, columns: Mapping[str, str]) -> set[tuple[str, int]]:
    """Return each column in an expression, with its lag. An earlier x is not x itself."""
    if (name := quoted_name(node) or getattr(node, "id", None)) is not None:
        return {(columns[name], 0)} if name in columns else set()
    match node:
        case ast.Call(func=ast.Name(id="lag" | "lead" | "diff" as move), args=[moved, *counts]):
            pass
        case ast.Call(func=ast.Attribute(attr="shift" | "diff" as move, value=moved), args=counts):
            pass
        case _:
            parts = (_lagged_columns(child, columns) for child in ast.iter_child_nodes(node))
            return set().union(*parts)
    try:
        given = [*counts, *(keyword.value for keyword in node.keywords)]
        periods = int(ast.literal_eval(given[0])) if given else 1
    except (TypeError, ValueError):  # a named count, or several: the lag is unknown
        return set()
    now = _lagged_columns(moved, columns)
    earlier = {(column, lag + (-periods if move == "lead" else periods)) for column, lag in now}
    return earlier | now if move == "diff" else earlier
