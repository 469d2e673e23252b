"""The rows of coefficients, and how their figures are written."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from itertools import compress, islice
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from pandas.api.types import is_bool, is_list_like

from esl_linear._checks import quoted
from esl_linear._design.design import Design
from esl_linear._report import numbers
from esl_linear._report.document import Cell
from esl_linear._report.marks import Mark, with_dagger
from esl_linear._report.numbers import Figure
from esl_linear._types import Array
from esl_linear._wording.naming import (
    Coefficient,
    DisplayNames,
    Piece,
    absorbed_terms,
    coefficients_of,
)
from esl_linear.errors import EslLinearError
from esl_linear.results._base import check_results
from esl_linear.results._estimates import Estimates
from esl_linear.results._event_study import EventStudyResults
from esl_linear.results._inference import InferenceResults

Statistic = Literal["se", "t", "p", "ci"]
Row = list[Cell]
Key = frozenset[str]

_STARS = (0.1, 0.05, 0.01)
_MOST_ZEROS = 8  # more are too hard to count
_STUBS = {"se": "std err", "t": "t", "p": "p-value", "ci": "95% interval"}


class Column(NamedTuple):
    """One fit of the table, or some estimates from one."""

    name: str
    fit: Any  # its results
    coefficients: list[Coefficient]
    estimates: Estimates | None = None

    @classmethod
    def of(cls, name: str, given: Any) -> Column:
        """The column of a fit, of ``Estimates``, or of an event study's mean effect."""
        given = given.att if isinstance(given, EventStudyResults) else given
        if not isinstance(given, Estimates):
            return cls(name, check_results(given, "summary_col"), coefficients_of(given._design))
        pieces = [(Piece(row, row),) for row in given._row_names]
        return cls(name, given._about.source, [Coefficient(own, own) for own in pieces], given)

    @property
    def design(self) -> Design:
        """The fit's design."""
        return self.fit._fit.sample.design

    @property
    def is_event_study(self) -> bool:
        """Whether the estimates are from one."""
        return isinstance(self.fit, EventStudyResults)

    @property
    def terms(self) -> list[Coefficient]:
        """The coefficients that a row of yes and no may stand for. Effects use all of theirs."""
        return coefficients_of(self.design) if self.is_event_study else self.coefficients

    @property
    def absorbed(self) -> list[tuple[Piece, ...]]:
        """The absorbed factors, as terms."""
        if self.is_event_study:
            return [
                (Piece(name, name, factor=True),) for name in self.fit._fit.sample.clock.columns
            ]
        return absorbed_terms(self.design)

    @property
    def table(self) -> pd.DataFrame | None:
        """The figures, as ``coef_table`` names them; None for a method that has no tests."""
        if self.estimates is not None:
            return self.estimates.summary_frame().rename(
                columns={"estimate": "coef", "t": "z-score"}
            )
        return self.fit.coef_table() if isinstance(self.fit, InferenceResults) else None

    @property
    def marks(self) -> list[Mark | None]:
        """Each row's mark, if its test does not come from its standard error."""
        source = self.fit if self.estimates is None else self.estimates
        if isinstance(source, InferenceResults | Estimates):
            return source._marks(0.05)
        return [None] * len(self.coefficients)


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
        if float_format is not None:
            numbers.check_float_format(float_format)
        return cls(_thresholds(stars), statistic, float_format)

    def written(self, usual: Figure) -> Figure:
        """A figure in the user's format, if there is one."""
        if self.float_format is None:
            return usual
        return numbers.formatted(float(usual.exact), self.float_format)

    def together(self, *groups: tuple[Iterable[float], Iterable[float]]) -> list[list[Figure]]:
        """Groups of values, each with the changes to resolve, as figures in one notation."""
        pairs = [list(zip(*group)) for group in groups]
        every = [pair for group in pairs for pair in group]
        remaining = map(self.written, _in_one_notation(every))
        return [list(islice(remaining, len(group))) for group in pairs]

    def p_value(self, value: float) -> Figure:
        """A p-value. One that the format rounds to 0.000 is written <0.001."""
        figure = self.written(numbers.probability(value))
        if set(figure.text) == {"0", "."}:
            return Figure(f"<{figure.text[:-1]}1", figure.exact)
        return figure


def _in_one_notation(pairs: Sequence[tuple[float, float]]) -> list[Figure]:
    """Rows differ in their units, so each keeps its own decimals unless one is far too long."""
    figures = [_fixed(numbers.number(value, resolve)) for value, resolve in pairs]
    if any("e" in figure.text for figure in figures):
        return numbers.column(*zip(*pairs))
    return figures


def _fixed(figure: Figure) -> Figure:
    """The same digits without an exponent, if they can be read so."""
    mantissa, _, exponent = figure.text.partition("e")
    if not exponent or abs(int(exponent)) > _MOST_ZEROS:
        return figure
    decimals = len(mantissa.partition(".")[2]) - int(exponent)
    return Figure(f"{float(figure.exact):.{max(decimals, 0)}f}", figure.exact)


def _thresholds(stars: Any) -> tuple[float, ...]:
    if is_bool(stars):
        return _STARS if stars else ()
    levels = list(stars) if is_list_like(stars) else [stars]
    if not all(isinstance(level, float) and 0 < level < 1 for level in levels):
        raise EslLinearError(
            "stars must be True or False, or thresholds between 0 and 1 such as "
            f"(0.05, 0.01, 0.001), not {quoted(stars)}."
        )
    return tuple(sorted(set(map(float, levels)), reverse=True))


def coefficient_rows(
    columns: Sequence[Column], shown: Sequence[Coefficient], labels: DisplayNames, style: Style
) -> tuple[list[Row], list[str]]:
    """The rows, and a name for each, since CSV cannot leave one blank."""
    distinct: dict[Key, Coefficient] = {}
    for coefficient in shown:
        distinct.setdefault(coefficient.key, coefficient)
    cells = [_cells(column, distinct, style) for column in columns]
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


def _cells(column: Column, shown: Container[Key], style: Style) -> dict[Key, tuple[Cell, Cell]]:
    """Each estimate, and what stands under it."""
    fit, used = column.fit, [c.key in shown for c in column.coefficients]
    keys = [c.key for c in column.coefficients if c.key in shown]
    if (table := column.table) is None:
        (estimates,) = style.together((fit.params[used], np.full(len(keys), np.nan)))
        return {key: (estimate, "") for key, estimate in zip(keys, estimates)}
    estimates, under = _figures(table := table.loc[used], style)
    marks = ["*" * sum(bool(p < level) for level in style.stars) for p in table["p-value"]]
    marked = [Figure(e.text + mark, e.exact + mark) for e, mark in zip(estimates, marks)]
    under = list(under)
    for row, mark in enumerate(compress(column.marks, used)):
        if mark:
            marked[row] = with_dagger(marked[row])
        if mark and mark.union is not None and style.statistic == "ci":
            under[row] = _union(mark.union, style)
    cells = zip(keys, marked, under, table["coef"].notna())
    return {key: (estimate, below) for key, estimate, below, known in cells if known}  # not aliased


def _figures(table: pd.DataFrame, style: Style) -> tuple[list[Figure], Sequence[Cell]]:
    """The estimates and their statistics. Those in the same units share a notation."""
    coef = table["coef"], 10 * table["std err"]
    if style.statistic == "se":
        estimates, errors = style.together(coef, (table["std err"], np.full(len(table), np.nan)))
        return estimates, list(map(_in_parentheses, errors))
    if style.statistic == "ci":
        width = table["upper"] - table["lower"]
        estimates, *ends = style.together(coef, (table["lower"], width), (table["upper"], width))
        return estimates, list(map(_in_brackets, *ends))
    (estimates,) = style.together(coef)
    if style.statistic == "t":
        scores = (style.written(numbers.number(t)) for t in table["z-score"])
        return estimates, list(map(_in_parentheses, scores))
    pvalues = table["p-value"] if style.statistic == "p" else np.full(len(table), np.nan)
    return estimates, ["" if np.isnan(p) else _in_parentheses(style.p_value(p)) for p in pvalues]


def _union(intervals: Array, style: Style) -> Figure:
    """Return a confidence set that has a gap, as its intervals joined by "or"."""
    figures = [
        _in_brackets(*(style.written(numbers.number(limit)) for limit in limits))
        for limits in intervals
    ]
    return Figure(*(" or ".join(parts) for parts in zip(*figures)))


def _in_parentheses(figure: Figure) -> Figure:
    return Figure(f"({figure.text})", figure.exact)


def _in_brackets(lower: Figure, upper: Figure) -> Figure:
    return Figure(f"[{lower.text}, {upper.text}]", f"[{lower.exact}, {upper.exact}]")
