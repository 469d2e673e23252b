"""How a small result shows itself in a terminal and in a notebook."""

from collections.abc import Callable
from dataclasses import replace

from esl_linear._report.document import Document, Grid
from esl_linear._report.summary import Summary

_MOST_ROWS = 20
_END_ROWS = 5


class Displayed:
    """A result that prints itself rounded, as text and as HTML."""

    def _display(self) -> Document:
        """Return the document that shows this result."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return Summary(self._display()).as_text()

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows."""
        return Summary(self._display()).as_html()


def abridged(length: int, grid_of: Callable[[list[int]], Grid]) -> Grid:
    """Return the table of all the rows, or of the first and last few if they are many."""
    if length <= _MOST_ROWS:
        return grid_of(list(range(length)))
    grid = grid_of([*range(_END_ROWS), *range(length - _END_ROWS, length)])
    gap = ["...", *[""] * (len(grid.headers) - 1)]
    return replace(grid, rows=[*grid.rows[:_END_ROWS], gap, *grid.rows[_END_ROWS:]])
