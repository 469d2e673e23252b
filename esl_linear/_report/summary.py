"""The printable result of ``summary()``, and how a small result shows itself in a terminal or a
notebook.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from esl_linear._checks import ExplainsOptions, check_flag, quoted
from esl_linear._report import latex, markup
from esl_linear._report import markup as text
from esl_linear._report.document import Cell, Document, Grid, text_of
from esl_linear._report.numbers import Figure
from esl_linear._types import ReadOnly
from esl_linear.errors import EslLinearError

# The printable result of ``summary()``, and each of its tables.


class Printable(ReadOnly, ExplainsOptions):
    """A document with its five exports. Only plain text keeps the advice about code in notes."""

    def __init__(self, document: Document) -> None:
        self._document = document

    def as_text(self) -> str:
        """Write the tables and notes as plain text.

        Returns
        -------
        str
            Text that fits in 80 columns, unless a name is very long.
        """
        return text.as_text(self._document)

    def as_markdown(self) -> str:
        """Write the tables and notes as Markdown.

        Returns
        -------
        str
            Markdown with pipe tables, as GitHub and Jupyter show them.
        """
        return markup.as_markdown(self._document.without_advice())

    def as_html(self) -> str:
        """Write the tables and notes as HTML.

        Returns
        -------
        str
            A fragment to put inside a page. It needs no style sheet.
        """
        return markup.as_html(self._document.without_advice())

    def as_latex(
        self, *, booktabs: bool = False, caption: str | None = None, label: str | None = None
    ) -> str:
        """Write the tables and notes as LaTeX, for a paper.

        Parameters
        ----------
        booktabs : bool
            Draw the rules of the booktabs package, which the document must then load.
        caption, label : str, optional
            Either makes a numbered ``table`` float. The caption is plain text, and replaces
            the title. The label is the key to refer to, such as ``"tab:wages"``.

        Returns
        -------
        str
            A fragment to put inside a document. It needs no package, unless you ask for booktabs.
        """
        texts = check_text("caption", caption), check_text("label", label)
        return latex.as_latex(
            self._document.without_advice(), check_flag("booktabs", booktabs), *texts
        )

    def as_csv(self) -> str:
        """Write the tables and notes as CSV, for a spreadsheet.

        Returns
        -------
        str
            CSV in which every number has its full precision.
        """
        return markup.as_csv(self._document.without_advice())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._document == other._document

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows."""
        return markup.as_html(self._document)


class Summary(Printable):
    """Tables and notes that print themselves, as text in a terminal and as HTML in a notebook.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> summary = ols("target ~ bmi", datasets.load("diabetes")).fit().summary()
    >>> print(summary.as_text().splitlines()[0])
    Least squares: target ~ bmi
    """

    @property
    def tables(self) -> list[SummaryTable]:
        """Each table. A fit has its statistics, its coefficients, then any residual statistics."""
        return [SummaryTable(grid) for grid in self._document.grids]


class SummaryTable(Printable):
    """One table of a ``Summary``, without the title and the notes.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> table = ols("target ~ bmi", datasets.load("diabetes")).fit().summary().tables[1]
    >>> table.to_frame()["coef"].round(2).to_dict()
    {'Intercept': -117.77, 'bmi': 10.23}
    """

    def __init__(self, grid: Grid) -> None:
        super().__init__(Document("", [grid], []))
        self._grid = grid

    @property
    def data(self) -> list[list[str]]:
        """The cells as they are printed, row by row, after any row of headings."""
        rows = [self._grid.headers, *self._grid.rows]
        return [list(map(text_of, row)) for row in rows if row]

    def to_frame(self) -> pd.DataFrame:
        """Convert the table to a DataFrame.

        Returns
        -------
        DataFrame
            The numbers at full precision. A list of statistics becomes one column, named 'value'.
        """
        grid = self._grid
        if not grid.headers:
            columns = list(zip(*grid.rows))
            facts = [fact for pair in zip(columns[::2], columns[1::2]) for fact in zip(*pair)]
            grid = Grid(["", "value"], [fact for fact in facts if fact[0]])
        stubs: Sequence[Cell] = grid.stubs or [row[0] for row in grid.rows]
        names = [_cell_value(stub) if stub else "" for stub in stubs]
        values = [list(map(_cell_value, row[1:])) for row in grid.rows]
        return pd.DataFrame(
            values, pd.Index(names, name=grid.headers[0] or None), list(grid.headers[1:])
        )


def _cell_value(cell: Cell) -> float | str:
    """Return a cell's number, or its text if it is not one number. A blank is NaN."""
    if not isinstance(cell, Figure):
        return cell or math.nan
    exact = cell.exact.rstrip("*")
    try:
        return int(exact) if exact.isdigit() else float(exact or "nan")
    except ValueError:
        return exact


def check_text(name: str, value: object) -> str | None:
    """Require a string, or None."""
    if value is None or isinstance(value, str):
        return value
    raise EslLinearError(f"{name} must be a string, not {quoted(value)}.")


# How a small result shows itself in a terminal and in a notebook.

_MOST_ROWS = 20
_END_ROWS = 5


class Displayed(ExplainsOptions):
    """A result that prints itself rounded, as text and as HTML."""

    def _display(self) -> Document:
        """Return the document that shows this result."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return Summary(self._display()).as_text()

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows."""
        return Summary(self._display())._repr_html_()


def abridged(length: int, grid_of: Callable[[list[int]], Grid]) -> Grid:
    """Return the table of all the rows, or of the first and last few if they are many."""
    if length <= _MOST_ROWS:
        return grid_of(list(range(length)))
    grid = grid_of([*range(_END_ROWS), *range(length - _END_ROWS, length)])
    gap = ["...", *[""] * (len(grid.headers) - 1)]
    return replace(grid, rows=[*grid.rows[:_END_ROWS], gap, *grid.rows[_END_ROWS:]])
