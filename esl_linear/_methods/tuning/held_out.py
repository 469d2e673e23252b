"""The error of a family of models on rows that it was not fitted on."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from esl_linear._checks import warn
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
from esl_linear._methods.shrinkage.ridge_path import RidgeFamily
from esl_linear._methods.tuning.folds import (
    FOLD_FOR_EACH_UNIT,
    Folds,
    fold_moments,
    some_single_rows,
)
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_LEAST_SLACK = 0.1  # dividing by a smaller 1 − h would cost more than a digit


def cross_validated(folds: Folds, train: Callable[[Moments], Candidates]) -> tuple[Array, Array]:
    """Each model's mean squared error over all held-out rows, and sd(folds' MSEs) / √K."""
    sizes = np.array([fold.weight for fold in folds.held_out])
    return mean_and_error(np.array(_held_out_squares(folds, train)), sizes)


def train_least_squares(
    design: Design, kept: Array, lost: set[int], moments: Moments
) -> Candidates:
    """Least squares on a fold's training rows. It adds to ``lost`` any ``kept`` column it lacks."""
    solution = least_squares(moments, design.columns, design.constant)
    lost.update(np.setdiff1d(kept, solution.kept))
    estimate = solution.estimate
    rss, trace, df_resid = np.array([[estimate.rss], [estimate.trace], [estimate.df_resid]])
    return Candidates(estimate.origin, estimate.coef[:, None], rss, trace, trace, df_resid)


def leave_one_unit_out(sample: Sample) -> float:
    """The error of least squares in predicting each unit from the others. NaN if it cannot."""
    design = sample.design
    lost: set[int] = set()
    kept = least_squares(sample.moments, design.columns, design.constant).kept
    train = partial(train_least_squares, design, kept, lost)
    error = cross_validated(fold_moments(sample, FOLD_FOR_EACH_UNIT, 0), train)[0][0]
    return math.nan if lost else float(error)


def row_by_row(
    scores: Scores, table: Table, train: Callable[[Moments], Candidates]
) -> tuple[Array, Array, str | None]:
    """The same for least squares with a fold for each row, and any warning about the folds.

    A row's error is ε̂ / (1 − h). Only rows whose leverage h is near 1 need a fit without them.
    """
    squares, refit = np.empty(table.n_used), np.empty(table.n_used, bool)
    for span, basis, resid in scores.blocks(table):
        slack = 1 - scores.leverage(table, span, basis)
        refit[span] = slack < _LEAST_SLACK
        squares[span] = np.square(resid / np.maximum(slack, _LEAST_SLACK))
    folds = some_single_rows(scores.design, table, refit)
    if len(folds):
        squares[refit] = np.ravel(_held_out_squares(folds, train))
    return *mean_and_error(squares[:, None], table.weights), folds.warning


def _held_out_squares(folds: Folds, train: Callable[[Moments], Candidates]) -> list[Array]:
    squares = []
    with progress("Cross-validation", len(folds), "folds") as bar:
        for others, fold in folds:
            squares.append(train(others).squared_errors(fold))
            bar.update()
    return squares


def mean_and_error(squares: Array, sizes: Array) -> tuple[Array, Array]:
    """The same, from a row of sums of squares for each fold, and the folds' weights."""
    mse = np.sum(squares, axis=0) / sizes.sum()
    unit = np.where(mse > 0, mse, 1)  # fourth powers of the data could overflow
    spread = np.std(squares / sizes[:, None] / unit, axis=0, ddof=1) * unit
    return mse, spread / math.sqrt(len(sizes))


def validation_moments(sample: Sample, data: Any) -> Moments:
    """The moments of a validation set, whose unseen levels have the average effect."""
    sample = replace(sample, design=with_unseen(sample, sample.design, "average"))
    work = partial(_moments_and_counts, sample.design)
    moments, counts = held_out_rows(sample, data, None).reduce("Validation", work, _merged_chunks)
    if moments is None:
        raise EslLinearError("The validation set has no complete row. Check for missing values.")
    if notes := counts.dropped_notes("validation row"):
        warn(" ".join([*notes, f"The validation error is from the other {counts.used:,}."]))
    return moments


def _moments_and_counts(design: Design, table: Table) -> tuple[Moments | None, RowCounts]:
    """Return the moments of one chunk's complete rows, and the counts of its other rows."""
    return moments_if_any(design, table, refined=False), table.counts


def _merged_chunks(
    chunks: Sequence[tuple[Moments | None, RowCounts]],
) -> tuple[Moments | None, RowCounts]:
    """Return the moments and the counts of several chunks together."""
    return merged([chunk[0] for chunk in chunks]), sum((chunk[1] for chunk in chunks), RowCounts())


def leave_one_out(scores: Scores) -> float:
    """The mean of (ε̂ / (1 − h))² for least squares, in one pass. NaN if some h is 1."""
    return scores.reduce("Leave-one-out", _deleted_squares, total) / scores.sample.moments.weight


def _deleted_squares(scores: Scores, table: Table) -> float:
    squares = 0.0
    for span, basis, resid in scores.blocks(table):
        leverage = scores.leverage(table, span, basis)
        errors = resid / np.where(leverage > FULL_LEVERAGE, np.nan, 1 - leverage)
        squares += float(errors @ errors)
    return squares


def ridge_leave_one_out(sample: Sample, family: RidgeFamily) -> Callable[[Array], Array]:
    """The mean of (ε̂ / (1 − h))² as a function of λ. It is NaN where some h is 1."""
    if (basis := family.columns.left_vectors()) is not None:  # least squares fits every row
        return partial(_ridge_errors, family, [(basis, np.zeros(basis.shape[1]))])
    rows: Any = Scores.of(sample, family.estimate(0.0))
    if sample.counts.used < sample.design.width and (table := sample.source.table_if_held()):
        rows = [block[1:] for block in rows.blocks(table)]  # they cost more to read than to keep
    return partial(_ridge_errors, family, rows)


def _ridge_errors(family: RidgeFamily, rows: Scores | list[Any], values: Array) -> Array:
    # Ridge is least squares, less the part λ / (d² + λ) of each principal direction.
    first = (family.columns.unpenalised, 0)
    losses = np.pad(family.losses(values).T, ((0, 0), first))
    shifts = losses * np.pad(family.columns.spectrum.effects, first)
    press, weight = partial(_press, shifts, losses, not family.spare), family.columns.moments.weight
    if isinstance(rows, Scores):
        return rows.reduce("Leave-one-out", partial(_on_blocks, press), total) / weight
    return press((basis.copy(), resid) for basis, resid in rows) / weight


def _on_blocks(press: Callable[[Any], Array], scores: Scores, table: Table) -> Array:
    return press(block[1:] for block in scores.blocks(table))


def _press(
    shifts: Array, losses: Array, exact: bool, blocks: Iterable[tuple[Array, Array]]
) -> Array:
    """If least squares is ``exact``, its residuals and 1 − h are 0, and only rounding is not."""
    press = np.zeros(len(losses))
    for basis, resid in blocks:
        errors = shifts @ basis
        slack = losses @ np.square(basis, out=basis)
        if not exact:
            errors += resid
            slack += 1 - basis.sum(axis=0)
        slack[slack.min(axis=1) <= (0 if exact else 1 - FULL_LEVERAGE)] = np.nan
        errors /= slack
        press += np.einsum("ij,ij->i", errors, errors)
    return press
