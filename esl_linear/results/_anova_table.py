"""The DataFrame that ``anova`` returns, and how it prints."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._covariance.base import Wald
from esl_linear._covariance.repeated import RepeatedMeasures
from esl_linear._estimation.fit import Fit
from esl_linear._report import numbers
from esl_linear._report.document import Cell, Document, Grid
from esl_linear._report.marks import OTHER_F_TEST, follows_f, with_dagger
from esl_linear._report.summary import Summary
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_COUNTS = ("df", "df_resid", "df_diff", "df_num", "df_denom")
_PROBABILITIES = ("PR(>F)", "Pr(>F)")
_GAINS = ("sum_sq", "mean_sq", "ss_diff", "F", "eta_sq_partial")  # 0 if a term adds nothing
_RATIOS = ("F", "eta_sq_partial", "omega_sq_partial")
_SMALL = 0.01  # the digits of a ratio below this do not matter
_ROUNDING_F = 1e-20  # chance gives an F this small once in 1e10; balanced data often do


class AnovaTable(pd.DataFrame):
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

    _metadata = ["_title", "_notes", "_marked", "_original"]  # noqa: RUF012 (what pandas pickles)
    _title: str
    _notes: Sequence[str]
    _marked: Sequence[int] = ()  # the rows whose p-values are not the tail of F
    _original: pd.DataFrame | None = None

    def summary(self) -> Summary:
        """The printed table, which can be written as text, Markdown, HTML, LaTeX or CSV."""
        if self._edited:
            raise EslLinearError(
                "This table was edited after anova made it, so its heading may no longer hold. "
                "Call anova again, or export the edited table with to_latex, to_html or to_csv."
            )
        return Summary(Document(self._title, _grids(self, self._marked), self._notes))

    @property
    def _edited(self) -> bool:
        return self._original is None or not self.equals(self._original)

    def __repr__(self) -> str:
        return super().__repr__() if self._edited else self.summary().as_text()

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self._edited else self.summary().as_html()  # type: ignore[misc]

    def __copy__(self) -> pd.DataFrame:
        if self._edited:
            return self.copy()
        return anova_table(self, self._title, self._notes, self._marked)

    def __deepcopy__(self, memo: Any = None) -> pd.DataFrame:
        return self.__copy__()


def anova_table(
    frame: pd.DataFrame, title: str, notes: Sequence[str], marked: Sequence[int] = ()
) -> AnovaTable:
    """A copy of the frame, with the words that are printed around it."""
    table = AnovaTable(frame.copy())
    table._title, table._notes, table._original = title, tuple(notes), frame.copy()
    table._marked = tuple(marked)
    return table


def marked_tests(tests: Iterable[Wald], start: int = 0) -> list[int]:
    """Return the positions, from ``start``, of the tests whose p-values are not the tail of F."""
    return [
        row
        for row, test in enumerate(tests, start)
        if not follows_f(test.fvalue, test.pvalue, *test.degrees)
    ]


def _grids(table: pd.DataFrame, marked: Sequence[int]) -> list[Grid]:
    names, between_fits = list(map(str, table.index)), "formula" in table
    figures = table.select_dtypes("number").dropna(axis="columns", how="all")
    null = table["F"].to_numpy() < _ROUNDING_F
    columns = [_cells(name, figures[name].to_numpy(), null) for name in figures.columns]
    for name, cells in zip(figures.columns, columns):
        if name in _PROBABILITIES:
            for row in marked:
                cells[row] = with_dagger(numbers.probability(figures[name].iloc[row]))
    headers = ["model" if between_fits else "", *figures]
    tests = Grid(headers, list(zip(names, *columns)), footnotes=[OTHER_F_TEST] if marked else [])
    if not between_fits:
        return [tests]
    return [Grid(["model", "formula"], list(zip(names, table["formula"]))), tests]


def _cells(name: str, values: Array, null: Array) -> list[Cell]:
    if name in _COUNTS:
        figures = [numbers.count(value) for value in values]
    elif name in _PROBABILITIES:
        figures = [numbers.probability(value) for value in values]
    else:
        figures = numbers.column(
            values,
            noise=np.where(null & (name in _GAINS), np.inf, 0),
            small=_SMALL * (name in _RATIOS),
        )
    return ["" if blank else figure for figure, blank in zip(figures, np.isnan(values))]


def own_errors(fit: Fit, tests: Collection[Wald]) -> dict[str, list[float]]:
    """The columns that say what each F is referred to."""
    columns = {"df_denom": [float(test.df_denom) for test in tests]}
    if isinstance(fit.covariance, RepeatedMeasures):
        columns["epsilon"] = [test.epsilon for test in tests]
    return columns


def f_test_note(fit: Fit) -> str:
    """What a table must say of F-tests that do not divide by σ̂²."""
    covariance, how = fit.covariance, ""
    if covariance.f_name == "HTZ F":
        how = " Each F is the HTZ test, with its own df_denom."
    elif isinstance(covariance, RepeatedMeasures):
        how = (
            " Each F has its own error. For the p-value, df and df_denom are multiplied by "
            "Greenhouse and Geisser's epsilon."
        )
    return f"The covariance is {covariance.description}.{how}"
