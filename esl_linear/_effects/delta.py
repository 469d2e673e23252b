"""The delta method: a function of the coefficients, as the contrast along its gradient."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from esl_linear._effects.derivative import derivative
from esl_linear._estimation.fit import PointFit
from esl_linear._inference.contrasts import Contrasts
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_FIRST_STEP = 2**-10  # of a coefficient


def linearised(
    fit: PointFit, params: pd.Series, function: Callable[[pd.Series], object]
) -> tuple[list[str], Contrasts]:
    """Return the names of a function's values, and the contrasts along their gradients."""
    if not callable(function):
        raise EslLinearError("delta_method takes a function, such as lambda b: b['x'] / b['z'].")
    names, values = _call_function(function, params.copy())
    free = np.flatnonzero(params.notna())
    start = params.to_numpy()[free]
    columns = fit.sample.design.columns[free]

    def with_coefficients(coefs: Array, items: Array | slice) -> Array:
        """Return the function's values as each of some coefficients in turn takes a new value."""
        rows = []
        for j, coef in zip(free[items], coefs):
            trial = params.copy()
            trial.iloc[j] = coef
            rows.append(_call_function(function, trial)[1])
        return np.where(np.isfinite(values), rows, 0)

    # A coefficient of almost zero needs a step that its neighbours' rounding does not swamp.
    moments = fit.sample.moments
    sizes = np.fmax(
        np.abs(start), _FIRST_STEP * quotient(moments.spreads[-1], moments.sizes[columns])
    )
    sizes[sizes == 0] = 1
    rows = np.zeros((len(values), fit.sample.design.width - 1))
    rows[:, columns] = derivative(with_coefficients, start, sizes * _FIRST_STEP).T
    rows[~np.isfinite(values)] = np.nan
    return names, Contrasts(fit, fit.estimate.working(rows), values)


def _call_function(
    function: Callable[[pd.Series], object], params: pd.Series
) -> tuple[list[str], Array]:
    """Return the names and the numbers that the user's function gives for these coefficients."""
    with np.errstate(all="ignore"):
        result = function(params)
    result = pd.Series(result) if isinstance(result, Mapping) else result
    try:
        values = np.array(result, float, ndmin=1)
    except (TypeError, ValueError):
        values = np.empty((0, 0))
    if result is None or values.ndim != 1 or not len(values):
        raise EslLinearError(
            "The function must return a number, or a list, dict or Series of them."
        )
    if isinstance(result, pd.Series):
        return list(map(str, result.index)), values
    return [f"f{j}" for j in range(len(values))] if np.ndim(result) else ["f"], values
