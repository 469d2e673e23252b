"""Rows that the model was not fitted on, encoded as the fitted ones were."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import counted, warn
from esl_linear._data.arrays import by_position
from esl_linear._data.frame import Frame
from esl_linear._data.sample import Sample
from esl_linear._data.source import InMemory, Source
from esl_linear._data.table import Table
from esl_linear._data.weights import read_weights
from esl_linear._design.design import Design
from esl_linear._design.reading import Reading
from esl_linear._design.scope import unknown_column
from esl_linear._design.survey import RowCounts
from esl_linear._design.variable import Variable
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def per_new_row(sample: Sample, data: Any, work: Callable[[Table], Array]) -> pd.Series:
    """A value for each row of new data, under its index."""
    table = new_table(sample, data)
    return pd.Series(work(table), index=table.frame.index, copy=False)


def held_out_rows(sample: Sample, data: Any, weights: Any) -> Source:
    """New rows with their responses and weights."""
    frame = _as_frame(sample, data)
    return InMemory(new_table(sample, frame, True, _given_weights(sample, frame, weights)))


def new_weights(sample: Sample, frame: Frame, given: Any) -> Array:
    """The weight of each new row."""
    weights = read_weights(_given_weights(sample, frame, given), frame)
    return np.ones(frame.nrows) if weights is None else weights.values


def _given_weights(sample: Sample, frame: Frame, given: Any) -> Any:
    if given is not None or not sample.weighted:
        return given
    if sample.weights_column in frame.names:
        return sample.weights_column
    warn(
        "The fit is weighted, but the new rows have no weights, so each counts as 1. "
        "Pass weights= (1 will do), or fit with the name of a column that both tables have."
    )
    return None


def _as_frame(sample: Sample, data: Any) -> Frame:
    if sample.from_arrays and not isinstance(data, Frame):
        data = by_position(data, sample.design.names)
    if isinstance(data, pd.Series):  # one row
        data = pd.DataFrame([data.to_dict()], index=[0 if data.name is None else data.name])
    return data if isinstance(data, Frame) else Frame(data)


def new_table(sample: Sample, data: Any, response: bool = False, weights: Any = None) -> Table:
    """Encode new rows. Those with a missing value are not among the table's rows used."""
    design, frame = sample.design, _as_frame(sample, data)
    formula = design.formula
    variables = [formula.response] * response + list(formula.variables.values())
    for column in design.recipe.scope.columns_of(variables):
        if column not in frame.names:
            raise EslLinearError(
                f"The model needs {column!r} in the new data. {unknown_column(column, frame.names)}"
            )
    for variable in variables:
        if not design.encodings[variable.name].portable and not _as_fitted(sample, variable, frame):
            raise design.recipe.error(
                variable,
                f"{variable.name} depends on which other rows are present, so on new rows it would "
                "mean something else. Refit with center(x), standardize(x) or fixed numbers, or "
                "compute it as a column.",
            )
    table, counts = encoded(design, frame, response, weights)
    for name, count in counts.undefined.items():
        warn(f"{name} is undefined in {counted(count, 'new row')}, which it made missing.")
    _check_constant(design, table)
    return table


def encoded(
    design: Design, frame: Frame, response: bool = True, weights: Any = None
) -> tuple[Table, RowCounts]:
    """A frame read through a design that is already settled."""
    if not frame.nrows:
        return Table(frame, {}, None, None), RowCounts()
    checked = read_weights(weights, frame)
    reading = Reading(design.recipe, frame, checked, response=response, fitted=True)
    return Table.of(reading, design, frame), reading.counts()


def _as_fitted(sample: Sample, variable: Variable, frame: Frame) -> bool:
    """Whether the variable's columns are the very ones that it was fitted on."""
    if not isinstance(sample.source, InMemory):
        return False
    fitted = sample.source.held.frame
    return all(
        fitted.column(name).array.equals(frame.column(name).array)
        for name in sample.design.recipe.scope.columns_of([variable])
    )


def _check_constant(design: Design, table: Table) -> None:
    if design.constant is None or not table.nobs:
        return
    if not np.all(table.used(table.values[design.constant]) == 1):
        raise EslLinearError(
            f"The column {design.constant!r} was 1 in every fitted row, and must be 1 in new rows. "
            "Use add_constant, or t_test for other combinations of the coefficients."
        )
