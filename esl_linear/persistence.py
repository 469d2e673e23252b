"""Open a fit that ``results.save`` wrote."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from esl_linear._data.sample import Sample
from esl_linear._data.source import Source
from esl_linear._design.design import Design
from esl_linear._design.encoding import Coding, Encoding
from esl_linear._design.planning import Subterm
from esl_linear._design.statistics import RowCounts
from esl_linear._expressions.compute import Recipe
from esl_linear._expressions.scope import Scope
from esl_linear._formula.formula import Formula
from esl_linear._formula.variable import Variable
from esl_linear._inference.covariance import Covariance, Prior
from esl_linear._inference.fit import Fit
from esl_linear._inference.residuals import ResidualShape
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.extended import Extended
from esl_linear._linalg.moments import Moments
from esl_linear._saving import archive as _archive
from esl_linear._saving.expressions import Known, restored
from esl_linear.errors import EslLinearError
from esl_linear.results._base import Results
from esl_linear.results._model import Model
from esl_linear.results._path import Path
from esl_linear.results._regression import RegressionResults
from esl_linear.results._ridge import RidgeResults
from esl_linear.results._shrunken import ComponentResults, LassoResults
from esl_linear.results._subset import SubsetResults

__all__ = ["load"]

# The names and fields of these classes are the file format. See docs/saving.md before changing any.
_RECORDS = {
    record.__name__: record
    for record in (
        *(RegressionResults, RidgeResults, SubsetResults, LassoResults, ComponentResults, Path),
        *(Fit, Estimate, Covariance, Prior, ResidualShape, Sample, Moments, Extended, RowCounts),
        *(Design, Recipe, Formula, Variable, Scope, Known, Encoding, Coding, Subterm),
    )
}


def load(path: Any, *, namespace: Mapping[str, Any] | None = None) -> Any:
    """Open a saved fit. It gives the same summary, tests and predictions, but has no rows.

    No code in the file is run. The formula may use columns, literals, operators, this library's
    transforms and NumPy's element-wise functions; any other name must be in ``namespace``.

    Parameters
    ----------
    path : str or Path
        A file from ``results.save(path)``.
    namespace : dict, optional
        Your own functions and modules that the formula uses, by name.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from esl_linear import datasets, load, ols
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "bmi.fit")
    ...     ols("target ~ np.log(bmi)", datasets.load("diabetes")).fit().save(path)
    ...     load(path).nobs
    442
    """
    if not isinstance(namespace, Mapping | None):
        raise EslLinearError("namespace must be a dict, such as {'my_function': my_function}.")
    return _archive.read(path, _RECORDS, partial(_rebuilt, namespace or {}))


def _rebuilt(namespace: Mapping[str, Any], results: Results) -> Results:
    fit = results._fit
    design = replace(fit.sample.design, recipe=restored(fit.sample.design.recipe, namespace))
    sample = replace(fit.sample, design=design, source=Source())
    if fit.estimate.coef.shape != (design.width - 1,) or sample.moments.width != design.width:
        raise ValueError("the coefficients do not match the design")
    return replace(results, model=Model(sample), _fit=replace(fit, sample=sample))
