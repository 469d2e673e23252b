"""Held-out error of a model, and splitting data to measure it."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import (
    check_count,
    check_flag,
    check_number,
    explains_options,
    listing,
    quietly,
    warn,
)
from esl_linear._data.folds import Folds, FoldsOption, deal, fold_moments, table_if_leave_one_out
from esl_linear._data.frame import Frame, as_table, is_chunked, package_of
from esl_linear._data.groups import Groups
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.expressions.values import is_view, native
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import residuals
from esl_linear._inference.held_out import (
    cross_validation_errors,
    mean_and_standard_error,
    single_row_errors,
    train_least_squares,
)
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._methods.least_squares.model import OLS
from esl_linear._methods.tuning.model import TunedModel
from esl_linear._progress import progress
from esl_linear._results.answers import PredictionError
from esl_linear._results.model import FitCall
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError

_TYPED = 1e-9  # fractions that add up to 1 within this are meant to


@explains_options
def cross_validate(
    model: OLS | TunedModel[Any],
    *,
    folds: FoldsOption = 10,
    groups: RowValues | None = None,
    seed: int = 0,
    fit: Mapping[str, object] | None = None,
) -> PredictionError:
    """Estimate a model's error on new data by K-fold cross-validation.

    A model that needs tuning is tuned afresh in each training fold (nested cross-validation), so
    the error is that of the whole procedure.

    Parameters
    ----------
    model : Model
        From ``ols(formula, data)``, ``lasso(formula, data)`` or the like, before ``fit``.
    folds : int, str, vector or splitter
        A number of random folds, the name of a column of fold labels, a label for each row,
        or a scikit-learn splitter. Random folds keep together the rows of each ``unit=``, or of
        the largest unit in ``Error()``. If there are fewer units than folds, each unit is a fold.
    groups : str or vector, optional
        A column's name or a label for each row. Each group stays in one fold.
    seed : int
        The seed of random folds.
    fit : dict, optional
        For a tuned model, the options of its ``fit``, such as ``{"select": "bic"}``.

    Returns
    -------
    PredictionError
        ``mse`` is the mean squared error over all held-out rows. ``se`` is the standard deviation
        of the K folds' errors, over √K.

    See Also
    --------
    split : Keep some rows as a test set instead.

    Examples
    --------
    >>> from esl_linear import cross_validate, datasets, ols
    >>> round(cross_validate(ols("target ~ bmi", datasets.load("diabetes")), folds=442).mse)
    3923
    """
    if isinstance(model, TunedModel):
        return _nested_cross_validation(
            model, fold_moments(model._sample, folds, seed, groups), fit
        )
    if not isinstance(model, OLS):
        raise EslLinearError(
            "cross_validate takes a model of ols or of a tuned method, not "
            f"{type(model).__name__}. Pass it before .fit(), "
            "as in cross_validate(ols(formula, data)) or cross_validate(lasso(formula, data))."
        )
    if fit is not None:
        raise EslLinearError(
            "fit= has no effect on least squares, which has no tuning. Leave it out."
        )
    sample = model._sample
    design = model._sample.design
    if sample.unit in [factor.name for factor in design.absorbed]:
        raise EslLinearError(
            f"cross_validate cannot absorb fixed effects in each fold. With unit={sample.unit!r} "
            "it predicts new units, whose fixed effects are unknown. Leave "
            f"{sample.unit} out of the formula, and write any other fixed effects as terms, with "
            "C(). For new rows of the same units, fit some rows and use evaluate on the others."
        )
    if design.absorbed:
        raise EslLinearError(
            "cross_validate cannot absorb fixed effects in each fold. Write them as terms, such "
            "as C(firm), or fit some rows and use evaluate on the others."
        )
    whole = least_squares(sample.moments, design.columns, design.constant)
    lost: set[int] = set()
    train = partial(train_least_squares, design, whole.kept, lost)
    notes = sample.counts.dropped_notes()
    if (table := table_if_leave_one_out(sample, folds, seed, groups)) is not None:
        mse, se, warning = single_row_errors(Scores.of(sample, whole.estimate), table, train)
        nobs = table.nobs
    else:
        parts = fold_moments(sample, folds, seed, groups)
        mse, se = cross_validation_errors(parts, train)
        warning = parts.warning
        nobs = sum(fold.nobs for fold in parts.held_out)
        notes += parts.notes
    if lost and not warning:
        warning = (
            f"Without one of the folds, {listing(design.labels[j] for j in sorted(lost))} cannot "
            "be estimated, so that fold is predicted as if the model lacked it. Use fewer terms, "
            "or other folds."
        )
    if warning:
        warn(warning)
    return PredictionError(float(mse[0]), float(se[0]), nobs, notes=notes)


def _nested_cross_validation(
    model: TunedModel[Any], folds: Folds, options: Mapping[str, object] | None
) -> PredictionError:
    """Return the error of a tuned method whose ``fit``, with these options, is run in each fold."""
    known = inspect.signature(model.fit).parameters  # type: ignore[attr-defined]
    if not isinstance(options, Mapping | None) or not set(options or ()) <= set(known):
        raise EslLinearError(f"fit must be a dict of the options of fit(): {listing(known, 12)}.")
    call = FitCall(model, dict(options or {}))
    squares = []
    if folds.warning:
        warn(folds.warning)
    with progress("Cross-validation", len(folds), "folds") as bar, quietly():
        for training, held_out in folds.rows(model._sample):
            fit = call.again(training)._fit
            work = partial(_sum_squared_errors, fit.sample.design, fit.estimate)
            squares.append([held_out.reduce("Cross-validation", work, total)])
            bar.update()
    mse, se = mean_and_standard_error(
        np.array(squares), np.array([fold.weight for fold in folds.held_out])
    )
    nobs = sum(fold.nobs for fold in folds.held_out)
    notes = model._sample.counts.dropped_notes() + folds.notes
    return PredictionError(float(mse[0]), float(se[0]), nobs, notes=notes)


def _sum_squared_errors(design: Design, estimate: Estimate, table: Table) -> float:
    """Return the weighted sum of an estimate's squared errors on one chunk's rows."""
    return float(table.weights @ residuals(design, estimate, table) ** 2) if table.n_used else 0.0


@explains_options
def split(
    data: Any,
    fractions: Sequence[float] = (0.6, 0.2, 0.2),
    *,
    groups: RowValues | None = None,
    shuffle: bool = True,
    seed: int = 0,
) -> tuple[Any, ...]:
    """Divide the rows at random into parts, such as training, validation and test sets.

    Parameters
    ----------
    data : table
        A pandas, polars or Arrow table, or a mapping of columns.
    fractions : sequence of float
        The share of each part. They add up to 1.
    groups : str or vector, optional
        A column's name or a label for each row. Each group stays in one part, so the shares are
        only as near to ``fractions`` as the groups' sizes allow.
    shuffle : bool
        If False, the parts follow each other in the order of the rows, or of the groups' first
        rows.
    seed : int
        The same seed gives the same parts.

    Returns
    -------
    tuple of tables
        Each keeps the rows' order and labels.

    See Also
    --------
    cross_validate : Use every row for both fitting and testing.

    Examples
    --------
    >>> from esl_linear import datasets, split
    >>> [len(part) for part in split(datasets.load("diabetes"))]
    [265, 89, 88]
    """
    if is_chunked(data):
        raise EslLinearError("split needs a table in memory. For Dask, use its random_split.")
    frame = Frame(data)
    shares = [check_number("Each fraction", f, 0, 1) for f in np.ravel(np.array(fractions, object))]
    if len(shares) < 2 or abs(sum(shares) - 1) > _TYPED:
        raise EslLinearError(
            f"fractions must be two or more shares that add up to 1, not {shares}. "
            "For 70% of the rows to train on and 30% to test on, pass (0.7, 0.3)."
        )
    seed = check_count("seed", seed)
    if not check_flag("shuffle", shuffle) and seed:
        raise EslLinearError("seed has no effect with shuffle=False. Leave it out.")
    if groups is None:
        count = frame.nrows
        order = np.random.default_rng(seed).permutation(count) if shuffle else np.arange(count)
        parts = np.split(order, np.round(np.cumsum(shares)[:-1] * count).astype(int))
    else:
        found, codes = Groups.of(Table(frame, {}, None, None), groups, "The groups")
        count = len(found.checked())
        codes = codes if shuffle else pd.factorize(codes)[0]  # in order of their first rows
        parts = _split_groups(codes, shares, seed if shuffle else None)
    if not all(map(len, parts)):
        raise EslLinearError(
            f"With {count:,} {'rows' if groups is None else 'groups'}, a part would be empty. "
            "Use fewer or larger ones."
        )
    return tuple(_take_rows(data, np.sort(part)) for part in parts)


def _split_groups(codes: Array, shares: list[float], seed: int | None) -> list[Array]:
    """Return the positions of each part's rows, where ``codes`` has each row's group.

    With no seed the groups stay in order, and each joins the part in which its middle falls.
    """
    sizes = np.bincount(codes)
    if seed is None or not (len(codes) and all(shares)):
        middles = np.cumsum(sizes) - sizes / 2
        dealt = np.searchsorted(np.cumsum(shares)[:-1] * len(codes), middles)
    else:
        dealt = deal(sizes, shares, seed)
    return [np.flatnonzero(dealt[codes] == part) for part in range(len(shares))]


def _take_rows(data: Any, positions: Array) -> Any:
    """Return the rows at these positions, as a table of the same library as ``data``."""
    if package_of(data) == "polars":
        return data[positions]
    if package_of(data) == "pyarrow":
        columns = [_take_arrow_rows(column, positions) for column in data.columns]
        return type(data).from_arrays(columns, schema=data.schema)
    table = as_table(data)
    for j, (_, column) in enumerate(list(table.items())):
        if (usable := native(column)) is not column:
            table.isetitem(j, usable.array)
    return table.take(positions)


def _take_arrow_rows(column: Any, positions: Array) -> Any:
    """Return some values of an Arrow column, even of a view type, which has no ``take``."""
    if not is_view(column.type):
        return column.take(positions)
    values = np.array(column.to_pylist(), object)[positions]
    return sys.modules["pyarrow"].array(values, column.type)
