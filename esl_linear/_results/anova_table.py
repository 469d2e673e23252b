"""DataFrames that print with a title and notes, such as the one that ``anova`` returns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pandas as pd

from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.fit import Fit
from esl_linear._report import numbers
from esl_linear._report.coefficients import OTHER_F_TEST, follows_f, with_dagger
from esl_linear._report.document import Cell, Document, Grid
from esl_linear._report.summary import Summary
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_COUNTS = ("df", "df_resid", "df_diff", "df_num", "df_denom")
_PROBABILITIES = ("PR(>F)", "Pr(>F)", "p-value")
_SHARES = ("eta_sq_partial", "eta_sq_generalized")
_GAINS = ("sum_sq", "mean_sq", "ss_diff", "F", *_SHARES)  # 0 if a term adds nothing
_RATIOS = ("F", "omega_sq_partial", *_SHARES)
_SMALL = 0.01  # the digits of a ratio below this do not matter
_ROUNDING_F = 1e-20  # chance gives an F this small once in 1e10; balanced data often do


class NotedTable(pd.DataFrame):
    """A DataFrame that prints rounded, with a title and notes on how its figures were made.

    Frames derived from it are plain DataFrames. Once it is edited in place it prints as one too,
    since the notes may no longer hold.
    """

    _metadata = ["_document", "_original"]  # noqa: RUF012 (what pandas pickles)
    _document: Document
    _original: pd.DataFrame | None = None

    @classmethod
    def _printed_as(cls, frame: pd.DataFrame, document: Document) -> Self:
        """Return a copy of a frame that prints as this document."""
        table = cls(frame.copy())
        table._document = document
        table._original = frame.copy()
        return table

    def summary(self) -> Summary:
        """Return the table as it prints, with its title and notes.

        Returns
        -------
        Summary
            It can be written as text, Markdown, HTML, LaTeX or CSV.
        """
        if self._edited:
            raise EslLinearError(
                "This table was edited after it was made, so its heading may no longer be true. "
                "Make it again, or export the edited table with to_latex, to_html or to_csv."
            )
        return Summary(self._document)

    @property
    def _edited(self) -> bool:
        """Whether the table has been changed in place."""
        return self._original is None or not self.equals(self._original)

    def __repr__(self) -> str:
        return super().__repr__() if self._edited else self.summary().as_text()

    def _repr_html_(self) -> str | None:
        """Return the HTML that a notebook shows."""
        return super()._repr_html_() if self._edited else self.summary()._repr_html_()  # type: ignore[misc]

    def __copy__(self) -> pd.DataFrame:
        return self.copy() if self._edited else self._printed_as(self, self._document)

    def __deepcopy__(self, memo: object = None) -> pd.DataFrame:
        return self.__copy__()


class AnovaTable(NotedTable):
    """A DataFrame of F-tests that prints rounded, under a heading that says which they are.

    Frames derived from it are plain DataFrames. Once it is edited in place it prints as one too,
    since the heading may no longer hold.

    Examples
    --------
    >>> from esl_linear import anova, datasets, ols
    >>> table = anova(ols("target ~ bmi + bp", datasets.load("diabetes")).fit())
    >>> print(table.summary().as_text().splitlines()[0])
    Sequential (type 1) F-tests: target ~ bmi + bp
    """


def anova_table(
    frame: pd.DataFrame, title: str, notes: Sequence[str], marked: Sequence[int] = ()
) -> AnovaTable:
    """Return a table of F-tests that prints with these words, and daggers on the marked rows."""
    return AnovaTable._printed_as(frame, Document(title, _grids(frame, marked), tuple(notes)))


def noted_table(frame: pd.DataFrame, title: str, notes: Sequence[str]) -> NotedTable:
    """Return a table of numbers that prints with this title and these notes."""
    return NotedTable._printed_as(frame, Document(title, _grids(frame, ()), tuple(notes)))


def marked_tests(tests: Iterable[Wald], start: int = 0) -> list[int]:
    """Return the positions, from ``start``, of the tests whose p-values are not the tail of F."""
    return [
        row
        for row, test in enumerate(tests, start)
        if not follows_f(test.fvalue, test.pvalue, *test.degrees)
    ]


def _grids(table: pd.DataFrame, marked: Sequence[int]) -> list[Grid]:
    """Return a table as it prints: its figures, after the formulas of any fits that it compares."""
    names = list(map(str, table.index))
    figures = table.select_dtypes("number").dropna(axis="columns", how="all")
    no_effect = np.asarray(table.get("F", np.nan)) < _ROUNDING_F
    columns = {name: _cells(name, figures[name].to_numpy(), no_effect) for name in figures.columns}
    for name in columns.keys() & _PROBABILITIES:
        for row in marked:
            columns[name][row] = with_dagger(numbers.probability(figures[name].iloc[row]))
    if "sum_sq_error" in columns:
        # With an error for each term, the columns are in the order in which F is worked out.
        first = ["sum_sq", "df", "sum_sq_error", "df_denom", "F", "epsilon"]
        first += ["df_corrected", "df_denom_corrected"]
        columns.pop("mean_sq", None)
        columns = {name: columns[name] for name in [*first, *columns] if name in columns}
    headers = ["model" if "formula" in table else "", *columns]
    rows = list(zip(names, *columns.values()))
    tests = Grid(headers, rows, footnotes=[OTHER_F_TEST] if marked else [])
    if "formula" not in table:
        return [tests]
    return [Grid(["model", "formula"], list(zip(names, table["formula"]))), tests]


def _cells(name: str, values: Array, no_effect: Array) -> list[Cell]:
    """Return one column's figures as they print, with a blank for NaN."""
    if name in _COUNTS:
        figures = [numbers.count(value) for value in values]
    elif name in _PROBABILITIES:
        figures = [numbers.probability(value) for value in values]
    else:
        noise = np.where(no_effect & np.full(len(values), name in _GAINS), np.inf, 0)
        figures = numbers.column(values, noise=noise, small=_SMALL * (name in _RATIOS))
    return ["" if blank else figure for figure, blank in zip(figures, np.isnan(values))]


def covariance_note(fit: Fit) -> str:
    """Return what a table of F-tests must say of the covariance that they use."""
    return f"The covariance is {fit.covariance.description}. {fit.covariance.f_test_note}".strip()
