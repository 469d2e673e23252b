"""A frame read through a design that is already settled."""

from typing import Any

from esl_linear._data.frame import Frame
from esl_linear._data.table import Table
from esl_linear._data.weights import read_weights
from esl_linear._design.design import Design
from esl_linear._design.reading import Reading
from esl_linear._design.survey import RowCounts


def encoded(
    design: Design, frame: Frame, response: bool = True, weights: Any = None
) -> tuple[Table, RowCounts]:
    """The frame's table, and why any rows are not used."""
    if not frame.nrows:
        return Table(frame, {}, None, None), RowCounts()
    checked = read_weights(weights, frame)
    reading = Reading(design.recipe, frame, checked, response=response, fitted=True)
    return Table.of(reading, design, frame), reading.counts()


def encoded_table(design: Design, weights: Any, frame: Frame) -> Table:
    """The table of one chunk of the fitted rows."""
    return encoded(design, frame, True, weights)[0]
