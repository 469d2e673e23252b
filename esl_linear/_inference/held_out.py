"""The error of a family of models on rows that it was not fitted on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from esl_linear._checks import warn
from esl_linear._data.folds import (
    FOLD_FOR_EACH_UNIT,
    Folds,
    fold_moments,
    single_row_folds,
)
from esl_linear._data.new_rows import held_out_rows, with_unseen
from esl_linear._data.reduction import merged, moments_if_any
from esl_linear._data.sample import Sample
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.statistics import RowCounts
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import Moments
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_LEAST_SLACK = 0.1  # dividing by a smaller 1 − h would cost more than a digit


def cross_validation_errors(
    folds: Folds, train: Callable[[Moments], Candidates]
) -> tuple[Array, Array]:
    """Return each model's mean squared error over all held-out rows, and its standard error.

    ``train`` fits all the models to the moments of a fold's training rows.
    """
    sizes = np.array([fold.weight for fold in folds.held_out])
    return mean_and_standard_error(np.array(_held_out_squares(folds, train)), sizes)


def train_least_squares(
    design: Design, kept: Array, lost: set[int], moments: Moments
) -> Candidates:
    """Return least squares on a fold's training rows, as a family of one model.

    ``kept`` lists the columns that all the rows can estimate. Any that these cannot joins ``lost``.
    """
    solution = least_squares(moments, design.columns, design.constant)
    lost.update(np.setdiff1d(kept, solution.kept))
    estimate = solution.estimate
    rss, trace, df_resid = np.array([[estimate.rss], [estimate.trace], [estimate.df_resid]])
    return Candidates(estimate.origin, estimate.coef[:, None], rss, trace, trace, df_resid)


def leave_one_unit_out(sample: Sample) -> float:
    """Return least squares' error in predicting each unit from the others; NaN if it cannot."""
    design = sample.design
    lost: set[int] = set()
    kept = least_squares(sample.moments, design.columns, design.constant).kept
    train = partial(train_least_squares, design, kept, lost)
    error = cross_validation_errors(fold_moments(sample, FOLD_FOR_EACH_UNIT, 0), train)[0][0]
    return math.nan if lost else float(error)


def single_row_errors(
    scores: Scores, table: Table, train: Callable[[Moments], Candidates]
) -> tuple[Array, Array, str | None]:
    """Return least squares' leave-one-out error, its standard error, and any warning.

    A row's error is ε̂ / (1 − h). Only rows whose leverage h is near 1 need a fit without them.
    """
    squares = np.empty(table.n_used)
    refit = np.empty(table.n_used, bool)
    for span, basis, resid in scores.blocks(table):
        # Deleting a row turns its residual into ε̂ / (1 − h), by Sherman and Morrison's formula.
        slack = 1 - scores.leverage(table, span, basis)
        refit[span] = slack < _LEAST_SLACK
        squares[span] = np.square(resid / np.maximum(slack, _LEAST_SLACK))
    folds = single_row_folds(scores.design, table, refit)
    if len(folds):
        squares[refit] = np.ravel(_held_out_squares(folds, train))
    return *mean_and_standard_error(squares[:, None], table.weights), folds.warning


def _held_out_squares(folds: Folds, train: Callable[[Moments], Candidates]) -> list[Array]:
    """Return, for each fold, every model's sum of squared errors on the held-out rows."""
    squares = []
    with progress("Cross-validation", len(folds), "folds") as bar:
        for others, fold in folds:
            squares.append(train(others).squared_errors(fold))
            bar.update()
    return squares


def mean_and_standard_error(squares: Array, sizes: Array) -> tuple[Array, Array]:
    """Return each model's mean squared error, and the standard deviation of K folds' over √K.

    ``squares`` has a row of sums of squared errors for each fold, and ``sizes`` the folds' weights.
    """
    mse = np.sum(squares, axis=0) / sizes.sum()
    unit = np.where(mse > 0, mse, 1)  # fourth powers of the data could overflow
    spread = np.std(squares / sizes[:, None] / unit, axis=0, ddof=1) * unit
    return mse, spread / math.sqrt(len(sizes))


def validation_moments(sample: Sample, data: object) -> Moments:
    """Return the moments of a validation set. A new level gets its factor's average effect."""
    sample = replace(sample, design=with_unseen(sample, sample.design, "average"))
    work = partial(_moments_and_counts, sample.design)
    moments, counts = held_out_rows(sample, data, None).reduce("Validation", work, _merge_chunks)
    if moments is None:
        raise EslLinearError("The validation set has no complete row. Check for missing values.")
    if notes := counts.dropped_notes("validation row"):
        warn(" ".join([*notes, f"The validation error is from the other {counts.used:,}."]))
    return moments


def _moments_and_counts(design: Design, table: Table) -> tuple[Moments | None, RowCounts]:
    """Return the moments of one chunk's complete rows, and the counts of its other rows."""
    return moments_if_any(design, table, refined=False), table.counts


def _merge_chunks(
    chunks: Sequence[tuple[Moments | None, RowCounts]],
) -> tuple[Moments | None, RowCounts]:
    """Return the moments and the counts of several chunks together."""
    return merged([chunk[0] for chunk in chunks]), sum((chunk[1] for chunk in chunks), RowCounts())


def leave_one_out(scores: Scores) -> float:
    """Return the mean of (ε̂ / (1 − h))² for least squares; NaN if some leverage h is 1."""
    return scores.reduce("Leave-one-out", _deleted_squares, total) / scores.sample.moments.weight


def _deleted_squares(scores: Scores, table: Table) -> float:
    """Return one chunk's sum of squared leave-one-out residuals, ε̂ / (1 − h)."""
    squares = 0.0
    for span, basis, resid in scores.blocks(table):
        leverage = scores.leverage(table, span, basis)
        errors = resid / np.where(leverage > FULL_LEVERAGE, np.nan, 1 - leverage)
        squares += float(errors @ errors)
    return squares
