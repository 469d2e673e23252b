"""Held-out error for a plain least-squares model, and splitting data to measure it."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from esl_linear._checks import check_count, check_number, listing, warn
from esl_linear._data.folds import fold_moments
from esl_linear._data.frame import Frame, as_table, package_of
from esl_linear._expressions.values import is_view, native
from esl_linear._inference.validation import cross_validated
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import Moments
from esl_linear.errors import EslLinearError
from esl_linear.models._ols import OLS
from esl_linear.results._answers import PredictionError

_TYPED = 1e-9  # fractions that add up to 1 within this are meant to


def cross_validate(model: OLS, *, folds: Any = 10, seed: int = 0) -> PredictionError:
    """The K-fold prediction error of a least-squares model.

    ``mse`` is the mean squared error over all held-out rows, and ``se`` is sd(folds' MSEs) / √K.

    Parameters
    ----------
    model : OLS
        From ``ols(formula, data)``, before ``fit``.
    folds : int, str or vector
        A number of random folds, the name of a column of fold labels, or a label for each row.
    seed : int
        The seed of random folds.

    Examples
    --------
    >>> from esl_linear import cross_validate, datasets, ols
    >>> round(cross_validate(ols("target ~ bmi", datasets.load("diabetes")), folds=442).mse)
    3923
    """
    if not isinstance(model, OLS):
        raise EslLinearError(
            f"cross_validate takes a model from ols(formula, data), not a {type(model).__name__}. "
            "For a least-squares fit, pass fit.model; for a tuned model, use .path(folds=10)."
        )
    sample, design = model._sample, model._sample.design
    if design.absorbed:
        raise EslLinearError(
            "cross_validate cannot absorb factors afresh in each fold. Write them as terms, such "
            "as C(firm), or fit some rows and use evaluate on the others."
        )
    whole = least_squares(sample.moments, design.columns, design.constant)
    lost: set[int] = set()

    def train(moments: Moments) -> Candidates:
        solution = least_squares(moments, design.columns, design.constant)
        lost.update(np.setdiff1d(whole.kept, solution.kept))
        e = solution.estimate
        rss, trace, df_resid = np.array([[e.rss], [e.trace], [e.df_resid]])
        return Candidates(e.origin, e.coef[:, None], rss, trace, trace, df_resid)

    parts, warning = fold_moments(sample, folds, seed)
    mse, se = cross_validated(parts, train)
    if lost and not warning:
        warning = (
            f"Without one of the folds, {listing(design.labels[j] for j in sorted(lost))} cannot "
            "be estimated, so that fold is predicted as if the model lacked it. Use fewer terms, "
            "or other folds."
        )
    if warning:
        warn(warning)
    return PredictionError(float(mse[0]), float(se[0]), sample.moments.nobs)


def split(
    data: Any, fractions: Sequence[float] = (0.6, 0.2, 0.2), *, seed: int = 0
) -> tuple[Any, ...]:
    """Deal the rows at random into parts, such as training, validation and test sets.

    Parameters
    ----------
    data : table
        A pandas, polars or Arrow table, or a mapping of columns.
    fractions : sequence of float
        The share of each part. They add up to 1.
    seed : int
        The same seed gives the same parts.

    Returns
    -------
    tuple of tables
        Each keeps the rows' order and labels.

    Examples
    --------
    >>> from esl_linear import datasets, split
    >>> [len(part) for part in split(datasets.load("diabetes"))]
    [265, 89, 88]
    """
    if package_of(data) == "dask" or callable(data):
        raise EslLinearError("split needs a table in memory. For Dask, use its random_split.")
    nrows = Frame(data).nrows
    shares = [check_number("Each fraction", f, 0, 1) for f in np.ravel(np.array(fractions, object))]
    if len(shares) < 2 or abs(sum(shares) - 1) > _TYPED:
        raise EslLinearError(
            f"fractions must be two or more shares that add up to 1, not {shares}."
        )
    order = np.random.default_rng(check_count("seed", seed)).permutation(nrows)
    parts = np.split(order, np.round(np.cumsum(shares)[:-1] * nrows).astype(int))
    if not all(map(len, parts)):
        raise EslLinearError(
            f"With {nrows:,} rows, a part would be empty. Use fewer or larger ones."
        )
    return tuple(_rows(data, np.sort(part)) for part in parts)


def _rows(data: Any, positions: Any) -> Any:
    if package_of(data) == "polars":
        return data[positions]
    if package_of(data) == "pyarrow":
        columns = [_arrow_rows(column, positions) for column in data.columns]
        return type(data).from_arrays(columns, schema=data.schema)
    table = as_table(data)
    for j, (_, column) in enumerate(list(table.items())):
        if (usable := native(column)) is not column:
            table.isetitem(j, usable.array)
    return table.take(positions)


def _arrow_rows(column: Any, positions: Any) -> Any:
    if not is_view(column.type):
        return column.take(positions)
    values = np.array(column.to_pylist(), object)[positions]
    return sys.modules["pyarrow"].array(values, column.type)
