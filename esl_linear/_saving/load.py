"""Open a saved fit as the results of the method that made it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from esl_linear._inference.fit import Fit, PointFit
from esl_linear._methods.instruments.fit import InstrumentedFit
from esl_linear._methods.instruments.model import IV
from esl_linear._methods.instruments.results import IVResults
from esl_linear._methods.least_squares.model import ols_model
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.shrinkage.components import ComponentModel
from esl_linear._methods.shrinkage.lasso import ElasticNet, Lasso
from esl_linear._methods.shrinkage.results import ComponentResults, ElasticNetResults, LassoResults
from esl_linear._methods.shrinkage.ridge import Ridge, RidgeResults
from esl_linear._methods.tuning.choice import Tuning
from esl_linear._methods.tuning.results import SubsetResults, TunedResults
from esl_linear._results.base import Results, write_to_file
from esl_linear._saving.files import read, write
from esl_linear.errors import EslLinearError

# The results, and the model, of a fit that was saved.

AnyResults: TypeAlias = (
    OLSResults | IVResults | RidgeResults | SubsetResults | LassoResults | ComponentResults
)


def results_of(fit: PointFit, tuning: Tuning | None) -> AnyResults:
    """The results of the method that ``tuning`` names, or else of least squares."""
    sample = fit.sample
    if isinstance(fit, InstrumentedFit):
        return IVResults(IV(sample), fit)
    if tuning is None:
        assert isinstance(fit, Fit)
        return OLSResults(ols_model(sample), fit)
    standardize = bool(tuning.standardize)
    if isinstance(fit, Fit) and tuning.method != "ridge":
        return SubsetResults(ols_model(sample), fit, tuning)
    if tuning.method == "lasso":
        return LassoResults(Lasso(sample, standardize), fit, tuning)
    if tuning.l1_ratio is not None:
        return ElasticNetResults(ElasticNet(sample, standardize, tuning.l1_ratio), fit, tuning)
    if tuning.method in ("pcr", "pls"):
        return ComponentResults(ComponentModel(sample, tuning.method, standardize), fit, tuning)
    assert isinstance(fit, Fit)
    return RidgeResults(Ridge(sample, standardize), fit, tuning)


# Open a fit that ``results.save`` wrote.


@write_to_file.register(Results)
def _write_results(results: Results, path: str | os.PathLike[str], fixed_effects: bool) -> None:
    """Write a fit to a file, with the path that it was chosen from if it was tuned."""
    tuning = results._whole_tuning if isinstance(results, TunedResults) else None
    write(path, results._fit, tuning, fixed_effects)


def load(path: str | os.PathLike[str], *, namespace: Mapping[str, Any] | None = None) -> AnyResults:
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
    return results_of(*read(path, namespace or {}))
