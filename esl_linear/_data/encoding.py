"""A frame read through a design that is already settled."""

from typing import Any

from esl_linear._data.frame import Frame
from esl_linear._data.table import Table
from esl_linear._data.weights import read_weights
from esl_linear._design.design import Design
from esl_linear._design.model_frame import ModelFrame
from esl_linear._design.statistics import RowCounts


def encoded(
    design: Design, frame: Frame, response: bool = True, weights: Any = None
) -> tuple[Table, RowCounts]:
    """The frame's table, and why any rows are not used."""
    if not frame.nrows:
        return Table(frame, {}, None, None), RowCounts()
    checked = read_weights(weights, frame)
    model_frame = ModelFrame(design.recipe, frame, checked, response=response, fitted=True)
    if frame.chunk is not None:
        _refuse_windows(model_frame)
    return Table.of(model_frame, design, frame), model_frame.counts()


def _refuse_windows(model_frame: ModelFrame) -> None:
    """A fit made in memory may have a lag, which would start afresh in each chunk."""
    for name, computed in model_frame.computed.items():
        if computed.run is not None and computed.run.windowed:
            raise model_frame.recipe.error(
                model_frame.variables[name],
                f"{name} depends on neighbouring rows, so it cannot be computed chunk by chunk. "
                "Pass a table in memory, or compute it as a column first and fit again.",
            )
