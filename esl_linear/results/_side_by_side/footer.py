"""The rows under the coefficients: hidden terms, statistics, test error, and the user's own."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from pandas.api.types import is_bool, is_list_like

from esl_linear._checks import listing, suggestion
from esl_linear._covariance.clusters.clustered import Clustered
from esl_linear._estimation.fit import Fit
from esl_linear._report import numbers
from esl_linear._report.document import Cell, joined, label_text
from esl_linear._report.numbers import Figure
from esl_linear._wording.naming import Coefficient, DisplayNames, Piece, chosen, names_in
from esl_linear.errors import EslLinearError
from esl_linear.results._answers import PredictionError
from esl_linear.results._base import Results
from esl_linear.results._side_by_side.body import Column, Row, Style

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
