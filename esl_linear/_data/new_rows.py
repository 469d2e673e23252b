"""Rows that the model was not fitted on, encoded as the fitted ones were. A new level has the code
−1.
"""

from __future__ import annotations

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
from esl_linear._data.history import columns_only_lagged, with_history
from esl_linear._data.sample import Sample
from esl_linear._data.source import InMemory, Source
from esl_linear._data.table import Table, encoded
from esl_linear._data.weights import read_weights
from esl_linear._formula.design.design import Design
from esl_linear._formula.expressions.across_rows import same_values
from esl_linear._formula.expressions.scope import absent_column
from esl_linear._formula.syntax import Variable
from esl_linear._types import Array, Unseen
from esl_linear.errors import EslLinearError

# Rows that the model was not fitted on, encoded as the fitted ones were.


def per_new_row(sample: Sample, data: Any, work: Callable[[Table], Array]) -> Any:
    """A value for each row of new data, under its index. For chunks, it is computed lazily."""
    if is_chunked(data):
        chunks = as_chunks(data)
        columns = _required(sample.design, chunks.head(), response=False)
        return chunks.map(partial(_on_new_rows, work, _detached(sample)), columns)
    return _on_new_rows(work, sample, data)


def _on_new_rows(work: Callable[[Table], Array], sample: Sample, data: Any) -> pd.Series:
    table = new_table(sample, data)
    return pd.Series(work(table), index=table.frame.index, copy=False)


def _detached(sample: Sample) -> Sample:
    """The sample as it may be sent to workers."""
    return replace(sample, source=Source())


def held_out_rows(sample: Sample, data: Any, weights: Any, freq_weights: Any = None) -> Source:
    """New rows with their responses and weights."""
    chunks = as_chunks(data) if is_chunked(data) else None
    frame = _as_frame(sample, data) if chunks is None else chunks.head()
    given = {
        "weights": _given_weights(sample, frame, weights),
        "freq_weights": _given_repeats(sample, frame, freq_weights),
    }
    if chunks is None:
        return InMemory(new_table(sample, frame, True, **given))
    columns = list(_required(sample.design, frame, response=True))
    for option, value in given.items():
        columns += [] if isinstance(value, Real) else column_name(value, option)
    passes = Passes(chunks, tuple(dict.fromkeys(columns)))
    return ChunkedRows(passes, partial(new_table, _detached(sample), response=True, **given))


def _required(
    design: Design, frame: Frame, response: bool, optional: Collection[str] = ()
) -> list[str]:
    """The columns that new rows must have. Raises if the frame lacks one."""
    design.within.require_effects("A prediction")
    columns = [name for name in design.columns_read(response) if name not in optional]
    if (clock := design.recipe.scope.clock) and _with_lags(design, response):
        columns += clock.columns
    for column in columns:
        if not frame.has(column):
            raise EslLinearError(
                f"The model needs {column!r} in the new data. {absent_column(column, frame.names)}"
            )
    return columns


def new_weights(sample: Sample, frame: Frame, given: Any) -> Array | None:
    """The weight of each new row; None if the fit has weights and they have none."""
    if given is None and sample.weighted and not frame.has(sample.weights_column):
        return None
    weights = read_weights(_given_weights(sample, frame, given), frame)
    return np.ones(frame.nrows) if weights is None else weights.values


def _given_weights(sample: Sample, frame: Frame, given: Any) -> Any:
    if given is not None or not sample.weighted:
        return given
    if frame.has(sample.weights_column):
        return sample.weights_column
    warn(
        "The fit is weighted, but the new rows have no weights, so each counts as 1. "
        "Pass weights= (1 will do), or fit with the name of a column that both tables have."
    )
    return None


def _given_repeats(sample: Sample, frame: Frame, given: Any) -> Any:
    if given is not None or not sample.counts.copies:
        return given
    if frame.has(sample.freq_column):
        return sample.freq_column
    warn(
        "The fit has freq_weights, but the new rows have none, so each counts once. Pass "
        "freq_weights= (1 will do), or fit with the name of a column that both tables have."
    )
    return None


def _as_frame(sample: Sample, data: Any) -> Frame:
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
    sample: Sample, data: Any, response: bool = False, weights: Any = None, freq_weights: Any = None
) -> Table:
    """Encode new rows. Those with a missing value are not among the table's rows used."""
    design, frame = sample.design, _as_frame(sample, data)
    frame = _with_fitted_lags(sample, frame, response)
    for variable in design.formula.all_variables(response):
        if not design.encodings[variable.name].portable and not _as_fitted(sample, variable, frame):
            raise design.recipe.error(
                variable,
                f"{variable.name} depends on which other rows are present, so on new rows it would "
                "mean something else. Refit with center(x), standardize(x) or fixed numbers, or "
                "compute it as a column.",
            )
    table, counts = encoded(design, frame, response, weights, freq_weights=freq_weights)
    for name, count in counts.undefined.items():
        warn(f"{name} is undefined in {counted(count, 'new row')}, which it made missing.")
    if not response:  # held-out rows are counted in the error that they give
        _warn_of_missing_terms(design, table)
    _check_constant(design, table)
    return table


def _with_lags(design: Design, response: bool) -> list[Variable]:
    """The variables that call ``lag``, ``lead`` or ``diff``."""
    scope = design.recipe.scope
    return list(
        filter(scope.has_lag, design.formula.all_variables(response) if scope.clock else ())
    )


def _with_fitted_lags(sample: Sample, frame: Frame, response: bool) -> Frame:
    """New rows that are known to have their columns, and that can see the fitted rows if held."""
    design = sample.design
    lagged = _with_lags(design, response)
    fitted = sample.source.table_if_held() if lagged and frame.nrows else None
    if fitted is None:
        _required(design, frame, response)
        return frame
    variables = design.formula.all_variables(response)
    optional = columns_only_lagged(design.recipe, variables) - set(design.formula.absorbed_columns)
    _required(design, frame, response, optional)
    return with_history(design.recipe, lagged, fitted.frame.uncut, frame)


def _warn_of_missing_terms(design: Design, table: Table) -> None:
    """Warn of new rows that are complete, yet get NaN because a term such as a lag has no value.

    A row with a gap of its own needs no warning, as the user can see the cause in that row.
    """
    counts, frame = table.counts, table.frame
    variables = design.formula.variables
    computed = [n for n in counts.missing if n in variables and variables[n].column is None]
    terms = [name for name in computed if name not in counts.undefined]
    if not terms:
        return
    unexplained = np.ones(frame.nrows, bool)
    unexplained[table.at()] = False
    lagged = columns_only_lagged(design.recipe, design.formula.all_variables(response=False))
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


def _as_fitted(sample: Sample, variable: Variable, frame: Frame) -> bool:
    """Whether the variable's columns are the very ones that it was fitted on."""
    fitted = sample.source.table_if_held()
    if fitted is None or not all(
        fitted.frame.column(name).array.equals(frame.column(name).array)
        for name in sample.design.recipe.scope.columns_of([variable])
    ):
        return False
    same_labels = frame.index.equals(fitted.frame.index)
    return same_labels or same_values(sample.design.recipe, variable, fitted.frame, frame)


def _check_constant(design: Design, table: Table) -> None:
    if design.ones_column is None or not table.n_used:
        return
    if not np.all(table.used(table.values[design.ones_column]) == 1):
        raise EslLinearError(
            f"The column {design.ones_column!r} was 1 in every fitted row, and must be 1 in new "
            "rows. Use add_constant, or t_test for other combinations of the coefficients."
        )


# Levels of a factor that new rows have and the fitted ones had not. Their code is −1.


def with_unseen(sample: Sample, design: Design, unseen: Any) -> Design:
    """A design of some of the sample's terms, which treats unseen levels as the option says."""
    check_choice("unseen", unseen, get_args(Unseen))
    if unseen == "raise" or not (design.factors or design.absorbed):
        return design
    shares = {
        name: replace(design.encodings[name], shares=_shares(sample, name))
        for name in design.factors
    }
    within = design.within.with_average()
    return replace(design, encodings=design.encodings | shares, within=within, unseen=unseen)


def _shares(sample: Sample, name: str) -> Array:
    """Each level's share of the fitted rows' weight: from the means of its columns, or the rows."""
    design, moments = sample.design, sample.moments
    count = len(design.encodings[name].levels)
    for subterm, start in zip(design.subterms, design.starts):
        (own, full), *others = subterm.variables
        if own != name or others or (coding := design.encodings[name].coding(full)) is None:
            continue
        means = (moments.origin + moments.offsets)[start : start + subterm.width]
        if coding.matrix is None:
            return (
                means
                if coding.reference is None
                else np.insert(means, coding.reference, 1 - means.sum())
            )
        return np.linalg.lstsq(
            np.vstack([np.ones(count), coding.matrix.T]), np.append(1, means), None
        )[0]
    if (table := sample.source.table_if_held()) is None:  # it is only in interactions
        return np.full(count, np.nan)
    return np.bincount(table.used(table.values[name]), table.weights, count) / moments.weight


def unseen_rows(design: Design, table: Table) -> Array:
    """Whether each row used has an unseen level, if the design lets such rows through."""
    found = np.zeros(table.n_used, bool)
    if design.unseen != "raise" and table.n_used:
        for name in (*design.factors, *(factor.key for factor in design.absorbed)):
            found |= table.used(table.values[name]) < 0
    return found
