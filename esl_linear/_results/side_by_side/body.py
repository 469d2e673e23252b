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
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.fit import Fit
from esl_linear._report import numbers
from esl_linear._report.coefficients import with_dagger
from esl_linear._report.document import Cell, joined, label_text
from esl_linear._report.numbers import Figure
from esl_linear._results.answers import PredictionError
from esl_linear._results.column import Column, Source
from esl_linear._results.naming import (
    Coefficient,
    DisplayNames,
    Piece,
    chosen,
    names_in,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

Statistic = Literal["se", "t", "p", "ci"]
Row = list[Cell]
Key = frozenset[str]

_STARS = (0.1, 0.05, 0.01)
_MOST_ZEROS = 8  # more are too hard to count
_STUBS = {"se": "std err", "t": "t", "p": "p-value", "ci": "95% interval"}


class Style(NamedTuple):
    """The options that say how figures are written."""

    stars: tuple[float, ...]  # falling
    statistic: Statistic | None
    float_format: str | None

    @classmethod
    def of(
        cls, stars: bool | Sequence[float], statistic: Statistic | None, float_format: str | None
    ) -> Style:
        """Check the user's options, and return them as a style."""
        if statistic not in (*get_args(Statistic), None):
            raise EslLinearError(
                f"statistic={quoted(statistic)} is not valid. Use 'se', 't', 'p', 'ci' or None."
            )
        if float_format is not None:
            numbers.check_float_format(float_format)
        return cls(_star_thresholds(stars), statistic, float_format)

    @property
    def shows_tests(self) -> bool:
        """Whether the table has anything from which a reader would judge significance."""
        return bool(self.stars or self.statistic)

    def apply_format(self, usual: Figure) -> Figure:
        """Return the figure in the user's format if there is one, and otherwise as it is."""
        if self.float_format is None:
            return usual
        return numbers.formatted(float(usual.exact), self.float_format)

    def format_together(
        self, *groups: tuple[Iterable[float], Iterable[float]]
    ) -> list[list[Figure]]:
        """Return a list of figures for each group of values, all in one notation.

        A group is a pair: its values, and for each the size of change that its digits must show.
        """
        pairs = [list(zip(*group)) for group in groups]
        every = [pair for group in pairs for pair in group]
        remaining = map(self.apply_format, _format_alike(every))
        return [list(islice(remaining, len(group))) for group in pairs]

    def p_value(self, value: float) -> Figure:
        """Return a p-value as a figure. One that the format rounds to 0.000 is written <0.001."""
        figure = self.apply_format(numbers.probability(value))
        if set(figure.text) == {"0", "."}:
            return Figure(f"<{figure.text[:-1]}1", figure.exact)
        return figure


def _format_alike(pairs: Sequence[tuple[float, float]]) -> list[Figure]:
    """Return figures for pairs of a value and the change that its digits must show.

    Rows differ in their units, so each keeps its own decimals unless one is far too long.
    """
    figures = [_without_exponent(numbers.number(value, resolve)) for value, resolve in pairs]
    if any("e" in figure.text for figure in figures):
        return numbers.column(*zip(*pairs))
    return figures


def _without_exponent(figure: Figure) -> Figure:
    """Return the same digits in fixed notation, unless that would need too many zeros."""
    mantissa, _, exponent = figure.text.partition("e")
    if not exponent or abs(int(exponent)) > _MOST_ZEROS:
        return figure
    decimals = len(mantissa.partition(".")[2]) - int(exponent)
    return Figure(f"{float(figure.exact):.{max(decimals, 0)}f}", figure.exact)


def _star_thresholds(stars: Any) -> tuple[float, ...]:
    """Return the p-values below which a star is added, from the largest to the smallest."""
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
    """Return the rows of coefficients, and a name for each, since CSV cannot leave one blank."""
    distinct: dict[Key, Coefficient] = {}
    for coefficient in shown:
        distinct.setdefault(coefficient.key, coefficient)
    cells = [_coefficient_cells(column, distinct, style) for column in columns]
    tested = [_tested_cells(column, style) for column in columns]
    rows: list[Row] = []
    stubs = []
    for key, coefficient in distinct.items():
        estimates, under = zip(*(column.get(key, ("", "")) for column in cells))
        rows.append([label := labels.of(coefficient), *estimates])
        stubs.append(label)
        if style.statistic and any(under):
            rows.append(["", *under])
            stubs.append(f"{_STUBS[style.statistic]} of {label}")
        for name in dict.fromkeys(name for column in tested for name in column.get(key, {})):
            rows.append([f"  {name}", *(column.get(key, {}).get(name, "") for column in tested)])
            stubs.append(f"{name} of {label}")
    return rows, stubs


def _tested_cells(column: Column, style: Style) -> dict[Key, dict[str, Cell]]:
    """Return, for each row whose test is about another estimate, that estimate under its name.

    The stars go there, since the row's own estimate may even have the other sign.
    """
    if not (column.has_tests and (style.stars or style.statistic in ("p", "ci"))):
        return {}
    cells: dict[Key, dict[str, Cell]] = {}
    rows = zip(column.coefficients, column.marks, column.figures["p-value"])
    for coefficient, mark, pvalue in rows:
        if mark and mark.tested:
            name, value = mark.tested
            ((figure,),) = style.format_together(([value], [np.nan]))
            cells[coefficient.key] = {name: _with_stars(figure, pvalue, style)}
    return cells


def _with_stars(estimate: Figure, pvalue: float, style: Style) -> Figure:
    """Return an estimate with a star for each threshold that its p-value is below."""
    stars = "*" * sum(bool(pvalue < level) for level in style.stars)
    return Figure(estimate.text + stars, estimate.exact + stars)


def _coefficient_cells(
    column: Column, shown: Container[Key], style: Style
) -> dict[Key, tuple[Cell, Cell]]:
    """Return, for each row shown, the estimate with its stars, and what stands under it."""
    used = [c.key in shown for c in column.coefficients]
    keys = [c.key for c in compress(column.coefficients, used)]
    table = column.figures.loc[used]
    if not column.has_tests:
        (estimates,) = style.format_together((table["coef"], np.full(len(keys), np.nan)))
        return {key: (estimate, "") for key, estimate in zip(keys, estimates)}
    cells: dict[Key, tuple[Cell, Cell]] = {}
    rows = zip(keys, *_figures(table, style), table["p-value"], compress(column.marks, used))
    for key, estimate, under, pvalue, mark in compress(rows, table["coef"].notna()):  # not aliased
        if not (mark and mark.tested):
            estimate = _with_stars(estimate, pvalue, style)
        if mark and style.shows_tests:
            estimate = with_dagger(estimate)
        if mark and mark.union is not None and style.statistic == "ci":
            under = _union(mark.union, style)
        cells[key] = estimate, under
    return cells


def _figures(table: pd.DataFrame, style: Style) -> tuple[list[Figure], Sequence[Cell]]:
    """Return the estimates, and the statistic under each. Those in one unit share a notation."""
    coef = table["coef"], 10 * table["std err"]
    if style.statistic == "se":
        estimates, errors = style.format_together(
            coef, (table["std err"], np.full(len(table), np.nan))
        )
        return estimates, list(map(_in_parentheses, errors))
    if style.statistic == "ci":
        width = table["upper"] - table["lower"]
        estimates, *ends = style.format_together(
            coef, (table["lower"], width), (table["upper"], width)
        )
        return estimates, list(map(_in_brackets, *ends))
    (estimates,) = style.format_together(coef)
    if style.statistic == "t":
        scores = (style.apply_format(numbers.number(t)) for t in table["z-score"])
        return estimates, list(map(_in_parentheses, scores))
    pvalues = table["p-value"] if style.statistic == "p" else np.full(len(table), np.nan)
    return estimates, ["" if np.isnan(p) else _in_parentheses(style.p_value(p)) for p in pvalues]


def _union(intervals: Array, style: Style) -> Figure:
    """Return a confidence set that has a gap, as its intervals joined by "or"."""
    figures = [
        _in_brackets(*(style.apply_format(numbers.number(limit)) for limit in limits))
        for limits in intervals
    ]
    return Figure(*(" or ".join(parts) for parts in zip(*figures)))


def _in_parentheses(figure: Figure) -> Figure:
    """Return the figure in parentheses. In CSV it stays a plain number."""
    return Figure(f"({figure.text})", figure.exact)


def _in_brackets(lower: Figure, upper: Figure) -> Figure:
    """Return two confidence limits as one figure, such as [1.2, 3.4]."""
    return Figure(f"[{lower.text}, {upper.text}]", f"[{lower.exact}, {upper.exact}]")


_USUAL = ("nobs", "rsquared", "rsquared_adj", "rsquared_within", "aic", "bic", "first_stage_f")
NEED_ONE_ERROR = ("rsquared_adj", "aic", "aicc", "bic", "llf")
# Any other attribute that is a number goes under its entries name.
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


def indicator_groups(
    columns: Sequence[Column], indicate: Mapping[str, Sequence[str]] | None
) -> dict[str, set[_TermKey]]:
    """Return, for each label of ``indicate``, the terms that hide behind its row."""
    if not isinstance(indicate, Mapping | None):
        raise EslLinearError("indicate must be a dict, such as {'Controls': ['age', 'sex']}.")
    every = [c for column in columns for c in (*column.coefficients, *column.terms)]
    every += [Coefficient(term, term) for column in columns for term in column.absorbed]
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
    """Return the rows of yes and no: one for each of ``groups``, and those of hidden terms."""
    present = [
        {*map(term_key, column.absorbed), *(term_key(c.term) for c in column.terms)}
        for column in columns
    ]

    def answers(keys: set[_TermKey]) -> tuple[str, ...]:
        """Return, for each column, whether it has all of these terms, some, or none."""
        counts = (len(keys & terms) for terms in present)
        return tuple("yes" if count == len(keys) else "some" if count else "no" for count in counts)

    numeric: dict[tuple[str, ...], list[str]] = {}  # those that come and go together share a row
    factor_rows: list[Row] = []
    for key, pieces in _hidden_terms(columns, shown, labels, set().union(*groups.values())).items():
        if any(piece.factor for piece in pieces):
            factor_rows.append([labels.of_term(pieces), *answers({key})])
        else:
            numeric.setdefault(answers({key}), []).append(labels.of_term(pieces))
    rows: list[Row] = [[label, *answers(keys)] for label, keys in groups.items()]
    rows += [[_abbreviate(names), *cells] for cells, names in numeric.items()]
    return rows + factor_rows


def _hidden_terms(
    columns: Sequence[Column],
    shown: Sequence[Coefficient],
    labels: DisplayNames,
    grouped: set[_TermKey],
) -> dict[_TermKey, Sequence[Piece]]:
    """Return the fixed effects, and the terms with no row shown, unless they are ``grouped``."""
    visible = {term_key(c.term) for c in shown} | grouped
    hidden: dict[_TermKey, Sequence[Piece]] = {}
    for coefficient in (c for column in columns for c in column.terms):
        key = term_key(coefficient.term)
        if coefficient.name != "Intercept" and key not in visible:
            hidden.setdefault(key, coefficient.term)
    for term in (term for column in columns for term in column.absorbed):
        key = term_key(term)
        # g reads better than C(g), unless that has a label.
        labelled = key in hidden and labels.get(*(piece.variable for piece in hidden[key]))
        if key not in grouped and not labelled:
            hidden[key] = term
    return hidden


def _abbreviate(names: list[str]) -> str:
    """Return one label for some names, such as "age, sex" or "age and 4 more"."""
    return (
        joined(*names, between=", ")
        if len(names) < 3
        else joined(names[0], f" and {len(names) - 1} more")
    )


def term_key(term: Sequence[Piece]) -> _TermKey:
    """Return a key for a term by its columns, so that g and C(g) are one."""
    return frozenset((piece.column, piece.factor) for piece in term)


def _yes_or_no(answer: bool) -> str:
    """Return "yes" or "no"."""
    return "yes" if answer else "no"


def statistic_names(fits: Sequence[Source], stats: Sequence[str] | None) -> list[str]:
    """Return the names of the statistics to list, each of which is a number in some fit."""
    if stats is None:
        return [name for name in _USUAL if any(_has_statistic(fit, name) for fit in fits)]
    names = names_in("stats", stats)
    for name in names:
        if not any(isinstance(_statistic_value(fit, name), Real) for fit in fits):
            if name in (*NEED_ONE_ERROR, "df_resid") and all(
                fit._fit.sample.design.formula.strata for fit in fits
            ):
                raise EslLinearError(
                    f"stats has {name!r}, which needs a single error term, but these fits have "
                    "several under Error(). Leave it out. anova() gives the df of each error."
                )
            usual = [
                key for key in _STATISTICS if key != name and any(key in dir(fit) for fit in fits)
            ]
            public = {key for fit in fits for key in dir(fit) if key[0] != "_" and key != name}
            raise EslLinearError(
                f"stats has {name!r}, which is not a number that any of these fits has."
                f"{suggestion(name, sorted(public))} The usual ones are {listing(usual, 20)}."
            )
    return names


def _has_statistic(results: Source, name: str) -> bool:
    """Return whether a fit has this statistic. Some would pool the strata of ``Error()``."""
    if name in NEED_ONE_ERROR and results._fit.sample.design.formula.strata:
        return False
    return hasattr(results, name)


def _statistic_value(results: Source, name: str) -> Any:
    """Return a fit's statistic, or None if it has none. Of several values, it is the least."""
    fit = results._fit
    if name == "mean_response":
        return float((fit.sample.moments.origin + fit.sample.moments.offsets)[-1])
    if name == "n_clusters" and isinstance(fit, Fit):
        covariance = fit.covariance.unadjusted
        return min(covariance.clusters.counts) if isinstance(covariance, Clustered) else None
    if name == "df_resid" and isinstance(fit, Fit) and fit.sample.design.formula.strata:
        residual = fit.covariance.error_rows(fit.estimate).get("Residual")
        return residual[0] if residual else None
    value = getattr(results, name) if _has_statistic(results, name) else None
    return (
        value.min(skipna=False) if name in _STATISTICS and isinstance(value, pd.Series) else value
    )


def statistic_label(name: str, labels: DisplayNames) -> str:
    """Return the label of a statistic's row: the user's, or else the usual one."""
    return labels.get(name) or (_STATISTICS[name][0] if name in _STATISTICS else name)


def statistic_rows(
    fits: Sequence[Source], names: Sequence[str], labels: DisplayNames, style: Style
) -> list[Row]:
    """Return a row for each statistic, blank where a method has no such figure."""
    return [
        [statistic_label(name, labels), *(_statistic_cell(fit, name, style) for fit in fits)]
        for name in names
    ]


def _statistic_cell(fit: Source, name: str, style: Style) -> Cell:
    """Return one statistic of one fit, written as suits its kind."""
    value = _statistic_value(fit, name)
    if value is None or name not in _STATISTICS:
        return _format_cell(value, style)
    write = _STATISTICS[name][1]
    if write is numbers.probability:
        return style.p_value(value)
    return write(value) if write is numbers.count else style.apply_format(write(value))


def held_out_rows(errors: Sequence[PredictionError], style: Style) -> list[Row]:
    """Return the rows of test error and of its standard error, as in ESL's Table 3.3."""
    if not errors:
        return []
    return [
        ["Test error", *(_format_cell(error.mse, style) for error in errors)],
        ["Std err of test error", *(_format_cell(error.se, style) for error in errors)],
    ]


def info_rows(fits: Sequence[Source], info: Mapping[str, Any] | None, style: Style) -> list[Row]:
    """Return the rows of ``info_dict``.

    As in statsmodels, a dict under the name of a model's class replaces them for those models.
    """
    if info is None:
        return []
    if not isinstance(info, Mapping):
        raise EslLinearError("info_dict must be a dict, such as {'Controls': ['no', 'yes']}.")
    classes = [type(fit.model).__name__ for fit in fits]
    rows: dict[str, Row] = {}
    for i, (fit, kind) in enumerate(zip(fits, classes)):
        entries = info[kind] if isinstance(info.get(kind), Mapping) else info
        for label, source in entries.items():
            if not isinstance(source, Mapping):
                row = rows.setdefault(str(label), [label_text(label), *[""] * len(fits)])
                row[i + 1] = _format_cell(_info_value(label, source, fit, i, len(fits)), style)
    for label, source in info.items():
        if isinstance(source, Mapping) and not all(map(callable, source.values())):
            raise _info_error(label, len(fits))
    return list(rows.values())


def _info_value(label: str, source: Any, fit: Source, position: int, count: int) -> object:
    """Return one fit's cell of a row of ``info_dict``, from a function or a list of values."""
    if callable(source):
        try:
            return source(fit)
        except AttributeError:  # as in statsmodels: this method has no such figure
            return None
    if not is_list_like(source, allow_sets=False) or len(values := list(source)) != count:
        raise _info_error(label, count)
    return values[position]


def _info_error(label: str, count: int) -> EslLinearError:
    """Return the error for a row of ``info_dict`` that is neither a function nor a list."""
    return EslLinearError(
        f"info_dict[{label!r}] must be a function of a fit, or a list of {count} values, "
        "one for each fit."
    )


def _format_cell(value: object, style: Style) -> Cell:
    """Return any value as a cell: yes or no, a number, text, or a blank for None."""
    if isinstance(value, np.ndarray) and value.size == 1:  # as a t_test's figures are
        value = value.item()
    if is_bool(value):
        return _yes_or_no(bool(value))
    if isinstance(value, Integral):
        return Figure(str(value), str(value))  # no commas, as it may be a year
    if isinstance(value, Real):
        return style.apply_format(numbers.number(float(value)))
    return "" if value is None else label_text(value)
