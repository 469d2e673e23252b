"""Open a fit that ``results.save`` wrote."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from esl_linear._saving import read
from esl_linear.errors import EslLinearError
from esl_linear.models._rebuild import AnyResults, results_of

__all__ = ["load"]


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
