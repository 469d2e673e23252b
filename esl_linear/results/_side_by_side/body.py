"""The rows of coefficients, and how their figures are written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from pandas.api.types import is_bool, is_list_like, is_number

from esl_linear._checks import quoted
from esl_linear._report import numbers
from esl_linear._report.document import Cell
from esl_linear._report.numbers import Figure
from esl_linear.errors import EslLinearError
from esl_linear.results._base import Results
from esl_linear.results._naming import Coefficient, Labels
from esl_linear.results._regression import RegressionResults

Statistic = Literal["se", "t", "p", "ci"]
Row = list[Cell]

_STARS = (0.1, 0.05, 0.01)
_STUBS = {"se": "std err", "t": "t", "p": "p-value", "ci": "95% interval"}


class Column(NamedTuple):
    """One fit of the table."""

    name: str
    fit: Results
    coefficients: list[Coefficient]


class Style(NamedTuple):
    """The options that say how figures are written."""

    stars: tuple[float, ...]  # falling
    statistic: Statistic | None
    float_format: str | None

    @classmethod
    def of(cls, stars: Any, statistic: Any, float_format: Any) -> Style:
        """Check the user's options."""
        if statistic not in (*get_args(Statistic), None):
            raise EslLinearError(
                f"statistic={quoted(statistic)} is not valid. Use 'se', 't', 'p', 'ci' or None."
            )
        return cls(_thresholds(stars), statistic, float_format)

    def written(self, usual: Figure) -> Figure:
        """A figure in the user's format, if there is one."""
        if self.float_format is None:
            return usual
        return numbers.formatted(float(usual.exact), self.float_format)

    def p_value(self, value: float) -> Figure:
        """A p-value. One that the format rounds to 0.000 is written <0.001."""
        figure = self.written(numbers.probability(value))
        if set(figure.text) == {"0", "."}:
            return Figure(f"<{figure.text[:-1]}1", figure.exact)
        return figure


def _thresholds(stars: Any) -> tuple[float, ...]:
    if is_bool(stars):
        return _STARS if stars else ()
    levels = list(stars) if is_list_like(stars) else [stars]
    if not all(is_number(level) and 0 < level < 1 for level in levels):
        raise EslLinearError(
            "stars must be True or False, or thresholds between 0 and 1 such as "
            f"(0.05, 0.01, 0.001), not {quoted(stars)}."
        )
    return tuple(sorted(set(map(float, levels)), reverse=True))


def coefficient_rows(
    columns: Sequence[Column], shown: Sequence[Coefficient], labels: Labels, style: Style
) -> tuple[list[Row], list[str]]:
    """The rows, and a name for each, since CSV cannot leave one blank."""
    distinct: dict[frozenset[str], Coefficient] = {}
    for coefficient in shown:
        distinct.setdefault(coefficient.key, coefficient)
    cells = [_cells(column, style) for column in columns]
    rows: list[Row] = []
    stubs = []
    for key, coefficient in distinct.items():
        estimates, under = zip(*(column.get(key, ("", "")) for column in cells))
        rows.append([label := labels.of(coefficient), *estimates])
        stubs.append(label)
        if style.statistic and any(under):
            rows.append(["", *under])
            stubs.append(f"{_STUBS[style.statistic]} of {label}")
    return rows, stubs


def _cells(column: Column, style: Style) -> dict[frozenset[str], tuple[Cell, Cell]]:
    """Each estimate, and what stands under it."""
    fit, keys = column.fit, [coefficient.key for coefficient in column.coefficients]
    if not isinstance(fit, RegressionResults):
        return {k: (style.written(numbers.number(coef)), "") for k, coef in zip(keys, fit.params)}
    cells: dict[frozenset[str], tuple[Cell, Cell]] = {}
    for key, row in zip(keys, fit.coef_table().to_numpy()):
        coef, sd, _, pvalue = row[:4]
        marks = "*" * sum(bool(pvalue < level) for level in style.stars)
        estimate = style.written(numbers.number(coef, resolve=10 * sd))
        cells[key] = Figure(estimate.text + marks, estimate.exact + marks), _under(row, style)
    return cells


def _under(row: Sequence[float], style: Style) -> Cell:
    _, sd, t, pvalue, lower, upper = row[:6]
    if style.statistic == "ci":
        low, high = (style.written(numbers.number(end, upper - lower)) for end in (lower, upper))
        return Figure(f"[{low.text}, {high.text}]", f"[{low.exact}, {high.exact}]")
    if style.statistic == "p":
        if math.isnan(pvalue):
            return ""
        figure = style.p_value(pvalue)
    else:
        figure = style.written(numbers.number(t if style.statistic == "t" else sd))
    return Figure(f"({figure.text})", figure.exact)
