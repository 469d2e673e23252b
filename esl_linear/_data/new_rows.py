"""Rows that the model was not fitted on, encoded as the fitted ones were."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, get_args

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, counted, listing, warn
from esl_linear._data.arrays import by_position
from esl_linear._data.chunked_rows import ChunkedRows, Passes, column_name
from esl_linear._data.chunks import as_chunks
from esl_linear._data.frame import Frame, is_chunked
from esl_linear._data.sample import Sample
from esl_linear._data.source import InMemory, Source
from esl_linear._data.table import Table, encoded, read_weights
from esl_linear._formula.design.design import Design
from esl_linear._formula.expressions.across_rows import same_values
from esl_linear._formula.expressions.clock import Timeline
from esl_linear._formula.expressions.compute import Recipe
from esl_linear._formula.expressions.periods import WEEKDAYS
from esl_linear._formula.expressions.scope import absent_column
from esl_linear._formula.expressions.values import plain
from esl_linear._formula.syntax import Variable
from esl_linear._types import Array, RowValues, Unseen
from esl_linear.errors import EslLinearError

# Rows that the model was not fitted on, encoded as the fitted ones were.


def per_new_row(sample: Sample, data: object, work: Callable[[Table], Array]) -> Any:
    """Return a Series of the value of ``work`` for each new row.

    For chunks it is computed lazily.
    """
    if is_chunked(data):
        chunks = as_chunks(data)
        columns = _require_columns(sample.design, chunks.head(), response=False)
        return chunks.map(partial(_work_on_new_rows, work, _without_rows(sample)), columns)
    return _work_on_new_rows(work, sample, data)


def _work_on_new_rows(work: Callable[[Table], Array], sample: Sample, data: object) -> pd.Series:
    """Encode one table of new rows, and return the values of ``work`` under the rows' index."""
    table = new_table(sample, data)
    return pd.Series(work(table), index=table.frame.index, copy=False)


def _without_rows(sample: Sample) -> Sample:
    """Return the sample without its rows, so that it is small enough to send to workers."""
    return replace(sample, source=Source())


def held_out_rows(
    sample: Sample, data: object, weights: RowValues | None, freq_weights: RowValues | None = None
) -> Source:
    """Return the source of some test rows, with their responses and weights."""
    chunks = as_chunks(data) if is_chunked(data) else None
    frame = _as_frame(sample, data) if chunks is None else chunks.head()
    given = {
        "weights": _weights_option(sample, frame, weights),
        "freq_weights": _freq_weights_option(sample, frame, freq_weights),
    }
    if chunks is None:
        return InMemory(new_table(sample, frame, True, **given))
    columns = list(_require_columns(sample.design, frame, response=True))
    for option, value in given.items():
        columns += [] if isinstance(value, Real) else column_name(value, option)
    passes = Passes(chunks, tuple(dict.fromkeys(columns)))
    return ChunkedRows(passes, partial(new_table, _without_rows(sample), response=True, **given))


def _require_columns(
    design: Design, frame: Frame, response: bool, optional: Collection[str] = ()
) -> list[str]:
    """Return the columns that new rows must have, or raise if the frame lacks one."""
    design.within.require_effects("A prediction")
    columns = [name for name in design.columns_read(response) if name not in optional]
    if (clock := design.recipe.scope.clock) and _variables_with_lags(design, response):
        columns += clock.columns
    for column in columns:
        if not frame.has(column):
            terms = design.formula.variables
            computed = [name for name in frame.names if name in terms and f"({column}" in name]
            found = absent_column(column, frame.names)
            if computed:
                found = f"Give the original columns. The model computes {computed[0]!r} itself."
            raise EslLinearError(f"The model needs {column!r} in the new data. {found}")
    return columns


def new_weights(sample: Sample, frame: Frame, given: RowValues | None) -> Array | None:
    """Return the weight of each new row, or None if the fit has weights and they have none."""
    if given is None and sample.weighted and not frame.has(sample.weights_column):
        return None
    weights = read_weights(_weights_option(sample, frame, given), frame)
    return np.ones(frame.nrows) if weights is None else weights.values


def _weights_option(sample: Sample, frame: Frame, given: RowValues | None) -> RowValues | None:
    """Return the weights for new rows: those given, or else the name of the fit's weights column.

    If the fit is weighted and the new rows have neither, it warns and returns None.
    """
    if given is not None or not sample.weighted:
        return given
    if frame.has(sample.weights_column):
        return sample.weights_column
    warn(
        "The fit is weighted, but the new rows have no weights, so each counts as 1. "
        "Pass weights= (1 is allowed), or fit with the name of a column that both tables have."
    )
    return None


def _freq_weights_option(sample: Sample, frame: Frame, given: RowValues | None) -> RowValues | None:
    """Return the frequency weights for new rows: those given, or else the fit's column of them.

    If the fit has some and the new rows have neither, it warns and returns None.
    """
    if given is not None or not sample.counts.copies:
        return given
    if frame.has(sample.freq_column):
        return sample.freq_column
    warn(
        "The fit has freq_weights, but the new rows have none, so each counts once. Pass "
        "freq_weights= (1 is allowed), or fit with the name of a column that both tables have."
    )
    return None


def _as_frame(sample: Sample, data: object) -> Frame:
    """Return new data as a frame, whether they are a table, an array or a Series of one row."""
    if is_chunked(data):
        raise EslLinearError(
            "Prediction intervals need a table in memory. For chunked or Dask data use predict, or "
            "call get_prediction on each chunk, for instance through map_partitions."
        )
    if sample.from_arrays and not isinstance(data, Frame):
        data = by_position(data, sample.design.names)
    if isinstance(data, pd.Series):
        if sample.design.columns_read(False) == [data.name] and data.name not in data.index:
            data = data.to_frame()
        else:  # one row
            data = pd.DataFrame([data.to_dict()], index=[0 if data.name is None else data.name])
    return data if isinstance(data, Frame) else Frame(data)


def new_table(
    sample: Sample,
    data: object,
    response: bool = False,
    weights: RowValues | None = None,
    freq_weights: RowValues | None = None,
) -> Table:
    """Return new rows encoded for the design.

    Those with a missing value are not among the rows used.
    """
    design = sample.design
    frame = _as_frame(sample, data)
    frame = _prepare_frame(sample, frame, response)
    for variable in design.formula.all_variables(response):
        if not design.encodings[variable.name].portable and not _has_fitted_values(
            sample, variable, frame
        ):
            raise design.recipe.error(
                variable,
                f"{variable.name} depends on which other rows are present, so on new rows it would "
                "mean something else. Refit with center(x), standardize(x) or fixed numbers, or "
                "compute it as a column.",
            )
    table, counts = encoded(design, frame, response, weights, freq_weights=freq_weights)
    for name, count in counts.undefined.items():
        warn(f"{name} is undefined in {counted(count, 'new row')}, so it is missing there.")
    if not response:  # held-out rows are counted in the error that they give
        _warn_of_missing_terms(design, table)
    _check_constant(design, table)
    return table


def _variables_with_lags(design: Design, response: bool) -> list[Variable]:
    """Return the variables that call ``lag``, ``lead`` or ``diff``."""
    scope = design.recipe.scope
    return list(
        filter(scope.has_lag, design.formula.all_variables(response) if scope.clock else ())
    )


def _prepare_frame(sample: Sample, frame: Frame, response: bool) -> Frame:
    """Check that new rows have the columns that they need, and return their frame.

    If the formula has lags and the fitted rows are in memory, the frame can take lags from those.
    """
    design = sample.design
    lagged = _variables_with_lags(design, response)
    fitted = sample.source.table_if_held() if lagged and frame.nrows else None
    if fitted is None:
        _require_columns(design, frame, response)
        return frame
    variables = design.formula.all_variables(response)
    optional = _columns_only_lagged(design.recipe, variables) - set(design.formula.absorbed_columns)
    _require_columns(design, frame, response, optional)
    return _attach_history(design.recipe, lagged, fitted.frame.uncut, frame)


def _warn_of_missing_terms(design: Design, table: Table) -> None:
    """Warn of new rows that are complete, yet get NaN because a term such as a lag has no value.

    A row with a gap of its own needs no warning, as the user can see the cause in that row.
    """
    counts = table.counts
    frame = table.frame
    variables = design.formula.variables
    computed = [n for n in counts.missing if n in variables and variables[n].column is None]
    terms = [name for name in computed if name not in counts.undefined]
    if not terms:
        return
    unexplained = np.ones(frame.nrows, bool)
    unexplained[table.at()] = False
    lagged = _columns_only_lagged(design.recipe, design.formula.all_variables(response=False))
    for column in set(design.columns_read(False)) - lagged:
        unexplained &= frame.column(column).notna().to_numpy()
    if (count := int(unexplained.sum())) > sum(counts.undefined.values()):
        warn(
            f"The result is NaN for {counted(count, 'row')}, first "
            f"{frame.row_name(int(unexplained.argmax()))}, because a value is missing in "
            f"{listing(terms)}. A lag or a difference is missing when the earlier row that "
            "it needs is absent or incomplete. Add those rows to the new data. Predictions are "
            "never used as lags, and a saved fit holds no earlier rows."
        )


def _has_fitted_values(sample: Sample, variable: Variable, frame: Frame) -> bool:
    """Return whether a variable's values on these rows equal the fitted ones, row by row."""
    fitted = sample.source.table_if_held()
    if fitted is None or not all(
        fitted.frame.column(name).array.equals(frame.column(name).array)
        for name in sample.design.recipe.scope.columns_of([variable])
    ):
        return False
    same_labels = frame.index.equals(fitted.frame.index)
    return same_labels or same_values(sample.design.recipe, variable, fitted.frame, frame)


def _check_constant(design: Design, table: Table) -> None:
    """Raise if the column of ones in a fit from arrays is not 1 in every new row."""
    if design.ones_column is None or not table.n_used:
        return
    if not np.all(table.used(table.values[design.ones_column]) == 1):
        raise EslLinearError(
            f"The column {design.ones_column!r} was 1 in every fitted row, and must be 1 in new "
            "rows. Use add_constant, or t_test for other combinations of the coefficients."
        )


# Levels of a factor that new rows have and the fitted ones had not. Their code is −1.


def with_unseen(sample: Sample, design: Design, unseen: Unseen) -> Design:
    """Return the design, set to treat levels that the fit has not seen as ``unseen`` says."""
    check_choice("unseen", unseen, get_args(Unseen))
    if unseen == "raise" or not (design.factors or design.absorbed):
        return design
    shares = {
        name: replace(design.encodings[name], shares=_level_shares(sample, name))
        for name in design.factors
    }
    within = design.within.with_average()
    return replace(design, encodings=design.encodings | shares, within=within, unseen=unseen)


def _level_shares(sample: Sample, name: str) -> Array:
    """Return each level's share of the fitted rows' weight, for the factor with this name.

    They come from the means of its columns where possible, so that a loaded fit has them too.
    """
    design = sample.design
    moments = sample.moments
    count = len(design.encodings[name].levels)
    for subterm, start in zip(design.subterms, design.starts):
        (first, full), *others = subterm.variables
        if first != name or others or (coding := design.encodings[name].coding(full)) is None:
            continue
        means = (moments.origin + moments.offsets)[start : start + subterm.width]
        if coding.matrix is None:
            if coding.reference is None:
                return means
            return np.insert(means, coding.reference, 1 - means.sum())
        # The shares add up to 1, and each contrast's mean is the shares times its column.
        equations = np.vstack([np.ones(count), coding.matrix.T])
        return np.linalg.lstsq(equations, np.append(1, means), None)[0]
    if (table := sample.source.table_if_held()) is None:  # it is only in interactions
        return np.full(count, np.nan)
    return np.bincount(table.used(table.values[name]), table.weights, count) / moments.weight


def unseen_rows(design: Design, table: Table) -> Array:
    """Return whether each row used has a level that the fit has not seen."""
    found = np.zeros(table.n_used, bool)
    if design.unseen != "raise" and table.n_used:
        for name in (*design.factors, *(factor.key for factor in design.absorbed)):
            found |= table.used(table.values[name]) < 0
    return found


# Lags of new rows, taken from the fitted rows where the new ones lack them.


def _columns_only_lagged(recipe: Recipe, variables: Collection[Variable]) -> set[str]:
    """Return the columns that these variables read only in other periods, never in a row's own."""
    reads = {read for variable in variables for read in recipe.lagged_reads(variable)}
    lagged = {column for column, _ in reads}
    return lagged - set(recipe.predictors_of(variables)) if lagged else lagged


def _warn_of_assumed_holidays(fitted: Timeline, new: Timeline) -> None:
    """Warn if lags reach across weekdays that lie between the fitted trading days and new ones.

    Those may be holidays, or rows that were left out, and the dates alone cannot say which.
    """
    spacing = fitted.spacing
    if spacing.scale != WEEKDAYS or not len(new.times.labels):
        return
    old_days = pd.DatetimeIndex(fitted.times.labels)
    new_days = pd.DatetimeIndex(new.times.labels)
    if old_days.tz and new_days.tz:
        new_days = new_days.tz_convert(old_days.tz)
    old_days, new_days = (days.tz_localize(None).normalize() for days in (old_days, new_days))
    later = new_days[new_days >= old_days[-1]]
    if later.empty:
        return
    skipped = pd.bdate_range(old_days[-1], later[0]).difference([old_days[-1], later[0]])
    # No lag reaches across a gap that is longer than every fitted one.
    if skipped.empty or (spacing.gaps and len(skipped) >= spacing.gaps[1]):
        return
    weekdays = pd.bdate_range(old_days[0], old_days[-1])
    always_closed = set(zip(weekdays.month, weekdays.day)) - set(zip(old_days.month, old_days.day))
    if not always_closed.issuperset(zip(skipped.month, skipped.day)):
        warn(
            f"The new rows start after {counted(len(skipped), 'weekday')} with no row "
            f"({listing(list(skipped.strftime('%Y-%m-%d')))}), which the lags skip as a holiday. "
            "If it was not one, the first predictions use the wrong lags, so add those rows to "
            "the new data. If it was, add the last fitted row to confirm that."
        )


def _attach_history(recipe: Recipe, lagged: list[Variable], fitted: Frame, new: Frame) -> Frame:
    """Return the new frame, whose variables with lags will be computed among the fitted rows too.

    A new row replaces the fitted row of its unit and time. Only where it has no value for a column
    that is read in other periods alone does the fitted value stand.
    """
    clock = recipe.scope.clock
    assert clock is not None
    columns = recipe.scope.columns_of(lagged)
    if not all(map(fitted.has, columns)):  # a vector of the caller's, with only the subset's rows
        return new
    timeline, replaced = Timeline.of(clock, fitted).followed_by(Timeline.of(clock, new))
    _warn_of_assumed_holidays(Timeline.of(clock, fitted), Timeline.of(clock, new))
    optional = _columns_only_lagged(recipe, lagged)
    stacked = {
        name: _stack_column(fitted, new, name, replaced if name in optional else None)
        for name in columns
    }
    table = pd.DataFrame(stacked, pd.RangeIndex(fitted.nrows + new.nrows))
    if fitted.index.nlevels > 1 and fitted.index.names == new.index.names:
        table.index = fitted.index.append(new.index)  # for terms such as x.groupby(level=0)
    both = Frame(table)
    both.timeline = timeline
    new = copy.copy(new)
    new.history = both
    return new


def _stack_column(fitted: Frame, new: Frame, name: str, fallback: Array | None) -> pd.Series:
    """Return one column of the fitted rows followed by the new ones.

    If ``fallback`` is given, a new row without a value takes that of the fitted row that it names.
    """
    before = plain(fitted.column(name)).reset_index(drop=True)
    total = fitted.nrows + new.nrows
    if new.has(name) and new.column(name).notna().any():
        column = pd.concat([before, plain(new.column(name))], ignore_index=True)
    else:
        column = before.reindex(pd.RangeIndex(total))
    if fallback is None:
        return column
    rows = np.arange(total)
    lacking = column.isna().to_numpy()[fitted.nrows :] & (fallback >= 0)
    rows[fitted.nrows :][lacking] = fallback[lacking]
    return column.iloc[rows].reset_index(drop=True)
