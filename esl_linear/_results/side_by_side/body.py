"""The rows of the table: the coefficients, and the statistics under them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import compress, islice
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from pandas.api.types import is_bool, is_list_like

from esl_linear._checks import listing, quoted, suggestion
from esl_linear._formula.design.design import Design
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.fit import Fit
from esl_linear._methods.event_study.results import EventStudyResults
from esl_linear._report import numbers
from esl_linear._report.coefficients import Mark, with_dagger
from esl_linear._report.document import Cell, joined, label_text
from esl_linear._report.numbers import Figure
from esl_linear._results.answers import PredictionError
from esl_linear._results.base import Results, check_results
from esl_linear._results.estimates import Estimates
from esl_linear._results.inference import InferenceResults
from esl_linear._results.naming import (
    Coefficient,
    DisplayNames,
    Piece,
    absorbed_terms,
    chosen,
    coefficients_of,
    names_in,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# The rows of coefficients, and how their figures are written.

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
                tuple(Piece(name, name, factor=True) for name in columns)
                for columns in self.fit._fixed_effect_columns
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


# The rows under the coefficients: hidden terms, statistics, test error, and the user's own.

_USUAL = ("nobs", "rsquared", "rsquared_adj", "rsquared_within", "aic", "bic", "first_stage_f")
# Any other attribute that is a number goes under its own name.
_STATISTICS: dict[str, tuple[str, Callable[[float], Figure]]] = {
    "nobs": ("N", numbers.count),
    "rsquared": ("R-squared", numbers.share),
    "rsquared_adj": ("Adj. R-squared", numbers.share),
    "rsquared_within": ("Within R-squared", numbers.share),
    "aic": ("AIC", numbers.criterion),
    "aicc": ("AICc", numbers.criterion),
    "bic": ("BIC", numbers.criterion),
    "llf": ("Log-likelihood", numbers.criterion),
    "rss": ("RSS", numbers.number),
    "fvalue": ("F", numbers.number),
    "f_pvalue": ("p-value of F", numbers.probability),
    "df_model": ("Model df", numbers.count),
    "df_resid": ("Residual df", numbers.count),
    "first_stage_f": ("First-stage F", numbers.number),
    "n_clusters": ("Clusters", numbers.count),
    "mean_response": ("Mean of response", numbers.number),
    "n_dropped": ("Rows dropped", numbers.count),
}

_TermKey = frozenset[tuple[str, bool]]


def indicated(columns: Sequence[Column], indicate: Any) -> dict[str, set[_TermKey]]:
    """For each label of ``indicate``, the terms behind it."""
    if not isinstance(indicate, Mapping | None):
        raise EslLinearError("indicate must be a dict, such as {'Controls': ['age', 'sex']}.")
    pieces = (term for column in columns for term in column.absorbed)
    every = [*(c for column in columns for c in column.terms), *(Coefficient(t, t) for t in pieces)]
    groups = {
        label_text(label): chosen(every, names, None, "indicate")
        for label, names in (indicate or {}).items()
    }
    return {label: {term_key(c.term) for c in found} for label, found in groups.items()}


def term_rows(
    columns: Sequence[Column],
    shown: Sequence[Coefficient],
    labels: DisplayNames,
    groups: Mapping[str, set[_TermKey]],
) -> list[Row]:
    """Whether each fit has each of the ``groups``, and each other term that has no row shown."""
    absorbed = [{term_key(term): term for term in column.absorbed} for column in columns]
    coded = [
        {term_key(c.term): c.term for c in column.terms if c.name != "Intercept"}
        for column in columns
    ]
    coded = [
        own if c.estimates is None or c.is_event_study else {} for c, own in zip(columns, coded)
    ]
    taken = set().union(*groups.values())
    visible = {term_key(c.term) for c in shown} | taken
    hidden: dict[_TermKey, Sequence[Piece]] = {}
    for key, term in (item for terms in coded for item in terms.items() if item[0] not in visible):
        hidden.setdefault(key, term)
    for key, own in (item for terms in absorbed for item in terms.items() if item[0] not in taken):
        # g reads better than C(g), unless that has a label.
        if key not in hidden or not labels.get(*(piece.variable for piece in hidden[key])):
            hidden[key] = own

    def answers(keys: set[_TermKey]) -> tuple[str, ...]:
        counts = (len(keys & {*own, *others}) for own, others in zip(absorbed, coded))
        return tuple("yes" if count == len(keys) else "some" if count else "no" for count in counts)

    numbers: dict[tuple[str, ...], list[str]] = {}  # those that come and go together share a row
    factors: list[Row] = []
    for key, pieces in hidden.items():
        if any(piece.factor for piece in pieces):
            factors.append([labels.of_term(pieces), *answers({key})])
        else:
            numbers.setdefault(answers({key}), []).append(labels.of_term(pieces))
    named = [
        *((label, answers(keys)) for label, keys in groups.items()),
        *((_few(own), said) for said, own in numbers.items()),
    ]
    rows: list[Row] = [[label, *said] for label, said in named]
    return rows + factors


def _few(names: list[str]) -> str:
    return (
        joined(*names, between=", ")
        if len(names) < 3
        else joined(names[0], f" and {len(names) - 1} more")
    )


def term_key(term: Sequence[Piece]) -> _TermKey:
    """A term by its columns, so that g and C(g) are one."""
    return frozenset((piece.column, piece.factor) for piece in term)


def _yes_or_no(answer: bool) -> str:
    return "yes" if answer else "no"


def attributes(fits: Sequence[Results], stats: Any) -> list[str]:
    """The attributes to list, each of which is a number in some fit."""
    if stats is None:
        return [name for name in _USUAL if any(hasattr(fit, name) for fit in fits)]
    names = names_in("stats", stats)
    for name in names:
        if not any(isinstance(_value(fit, name), Real) for fit in fits):
            usual = [
                key for key in _STATISTICS if key != name and any(key in dir(fit) for fit in fits)
            ]
            public = {key for fit in fits for key in dir(fit) if key[0] != "_" and key != name}
            raise EslLinearError(
                f"stats has {name!r}, which is not a number that any of these fits has."
                f"{suggestion(name, sorted(public))} The usual ones are {listing(usual, 20)}."
            )
    return names


def _value(fit: Results, name: str) -> Any:
    """A fit's figure, or None. Of several ways of clustering or first stages, the least."""
    inner, value = fit._fit, getattr(fit, name, None)
    if name == "mean_response":
        return float((inner.sample.moments.origin + inner.sample.moments.offsets)[-1])
    if name == "n_clusters" and isinstance(inner, Fit) and isinstance(inner.covariance, Clustered):
        return min(inner.covariance.clusters.counts)
    return value.min(skipna=False) if name == "first_stage_f" and value is not None else value


def statistic_label(name: str, labels: DisplayNames) -> str:
    """What to call an attribute."""
    return labels.get(name) or (_STATISTICS[name][0] if name in _STATISTICS else name)


def statistic_rows(
    fits: Sequence[Results], names: Sequence[str], labels: DisplayNames, style: Style
) -> list[Row]:
    """A row for each attribute, blank where a method has no such figure."""
    return [
        [statistic_label(name, labels), *(_statistic(fit, name, style) for fit in fits)]
        for name in names
    ]


def _statistic(fit: Results, name: str, style: Style) -> Cell:
    value = _value(fit, name)
    if value is None or name not in _STATISTICS:
        return _cell(value, style)
    write = _STATISTICS[name][1]
    if write is numbers.probability:
        return style.p_value(value)
    return write(value) if write is numbers.count else style.written(write(value))


def held_out_rows(errors: Sequence[PredictionError], style: Style) -> list[Row]:
    """The last two rows of ESL's Table 3.3."""
    if not errors:
        return []
    return [
        ["Test error", *(_cell(error.mse, style) for error in errors)],
        ["Std err of test error", *(_cell(error.se, style) for error in errors)],
    ]


def info_rows(fits: Sequence[Results], info: Any, style: Style) -> list[Row]:
    """The user's rows. As in statsmodels, a dict under a model's class replaces them for it."""
    if info is None:
        return []
    if not isinstance(info, Mapping):
        raise EslLinearError("info_dict must be a dict, such as {'Controls': ['no', 'yes']}.")
    classes = [type(fit.model).__name__ for fit in fits]
    rows: dict[str, Row] = {}
    for i, (fit, kind) in enumerate(zip(fits, classes)):
        own = info[kind] if isinstance(info.get(kind), Mapping) else info
        for label, source in own.items():
            if not isinstance(source, Mapping):
                row = rows.setdefault(str(label), [label_text(label), *[""] * len(fits)])
                row[i + 1] = _cell(_info(label, source, fit, i, len(fits)), style)
    for label, source in info.items():
        if isinstance(source, Mapping) and not all(map(callable, source.values())):
            raise _bad_info(label, len(fits))
    return list(rows.values())


def _info(label: Any, source: Any, fit: Results, position: int, count: int) -> Any:
    if callable(source):
        try:
            return source(fit)
        except AttributeError:  # as in statsmodels: this method has no such figure
            return None
    if not is_list_like(source, allow_sets=False) or len(values := list(source)) != count:
        raise _bad_info(label, count)
    return values[position]


def _bad_info(label: Any, count: int) -> EslLinearError:
    return EslLinearError(
        f"info_dict[{label!r}] must be a function of a fit, or a list of {count} values, "
        "one for each fit."
    )


def _cell(value: Any, style: Style) -> Cell:
    if isinstance(value, np.ndarray) and value.size == 1:  # as a t_test's figures are
        value = value.item()
    if is_bool(value):
        return _yes_or_no(bool(value))
    if isinstance(value, Integral):
        return Figure(str(value), str(value))  # no commas, as it may be a year
    if isinstance(value, Real):
        return style.written(numbers.number(float(value)))
    return "" if value is None else label_text(value)
