"""``summary_col``: its options, and the table's headings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pandas.api.types import is_list_like

from esl_linear._checks import check_flag, quoted, warn
from esl_linear._methods.many.results import ManyResults
from esl_linear._report.document import Document, Grid, joined, label_text
from esl_linear._report.summary import Summary
from esl_linear._results import naming
from esl_linear._results.base import check_results
from esl_linear._results.naming import Coefficient, DisplayNames
from esl_linear._results.side_by_side import body as footer
from esl_linear._results.side_by_side.body import Column, Statistic, Style, coefficient_rows
from esl_linear._results.side_by_side.notes import cluster_columns, held_out_notes, table_notes
from esl_linear.errors import EslLinearError


def summary_col(
    results: Iterable[Any] | Mapping[str, Any],
    *,
    model_names: Sequence[str] | None = None,
    stars: bool | Sequence[float] = False,
    keep: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    indicate: Mapping[str, Sequence[str]] | None = None,
    regressor_order: Sequence[str] = (),
    drop_omitted: bool = False,
    labels: Mapping[str, str] | None = None,
    float_format: str | None = None,
    statistic: Statistic | None = "se",
    stats: Sequence[str] | None = None,
    info_dict: Mapping[str, Any] | None = None,
    test: Any = None,
    title: str | bool = True,
    notes: str | Sequence[str] | bool = True,
) -> Summary:
    """A table with a column for each fit: coefficients, with standard errors in parentheses.

    Parameters
    ----------
    results : list or dict of fits
        Fits by any method, ``Estimates``, or event studies. A dict's keys name the columns.
    model_names : list of str, optional
        The columns' headings. By default (1), (2), ...
    stars : bool or list of float
        A star for each threshold that a p-value is below. True means 0.1, 0.05 and 0.01.
    keep, drop : list of str, optional
        Terms or coefficients to show, or to hide. Hidden terms get a row of yes and no,
        as absorbed factors do.
    indicate : dict, optional
        Terms to hide behind one such row, by its label: ``{"Controls": ["age", "sex"]}``.
    regressor_order : list of str
        Terms or coefficients to put first, in this order.
    drop_omitted : bool
        Hide whatever ``regressor_order`` does not name.
    labels : dict, optional
        Names for display, by column, term, coefficient, or name in ``stats``.
    float_format : str, optional
        A format such as ``"%.3f"``. By default figures have four significant digits.
    statistic : {"se", "t", "p", "ci", None}
        What stands under each coefficient. Intervals have 95% coverage.
    stats : list of str, optional
        The fits' attributes to list below. By default nobs, rsquared, rsquared_adj, aic and bic,
        with rsquared_within if a fit absorbs factors.
    info_dict : dict, optional
        More rows: from a label to a function of the fit, or to a list with a value for each fit.
    test : table, optional
        Held-out rows. Adds each fit's mean squared error on them, and its standard error.
    title : str or False, optional
        Another title, or none.
    notes : str, list of str or False, optional
        Other notes, or none.

    Examples
    --------
    >>> from esl_linear import datasets, ols, summary_col
    >>> df = datasets.load("diabetes")
    >>> fits = [ols(formula, df).fit() for formula in ("target ~ bmi", "target ~ bmi + bp")]
    >>> table = summary_col(fits, keep=["bmi"], labels={"bmi": "BMI"}, float_format="%.2f")
    >>> str(table).splitlines()[4].split()
    ['BMI', '10.23', '8.52']
    """
    columns = _columns(results, model_names)
    fits, style = [column.fit for column in columns], Style.of(stars, statistic, float_format)
    attributes = footer.attributes(fits, stats)
    every = list(dict.fromkeys(c for column in columns for c in column.coefficients))
    groups = footer.indicated(columns, indicate)
    terms = [c for column in columns for c in column.terms]
    names = DisplayNames(labels, every + terms, [*attributes, *_other_names(columns)])
    shown = _ordered(naming.chosen(every, keep, drop), every, regressor_order, drop_omitted)
    shown = [c for c in shown if not any(footer.term_key(c.term) in own for own in groups.values())]
    errors = [] if test is None else [check_results(fit, "test=").evaluate(test) for fit in fits]

    body, stubs = coefficient_rows(columns, shown, names, style)
    extra = footer.info_rows(fits, info_dict, style)
    standard = footer.statistic_rows(fits, attributes, names, style)
    below = [
        *footer.term_rows(columns, shown, names, groups),
        *(row for row in standard if row[0] not in (info_dict or ())),
        *footer.held_out_rows(errors, style),
        *extra,
    ]
    if not body and not below:
        raise EslLinearError("The table would have no rows. Keep a coefficient, or give stats.")
    responses = [names.of_term([naming.response_of(column.design)]) for column in columns]
    stubs += [str(row[0]) for row in below]
    grid = Grid(_headings(columns, responses), body + below, len(below) if body else 0, stubs)
    if notes is True:
        notes = table_notes(columns, shown, names, style, attributes, bool(errors))
        notes += held_out_notes(errors)
    return Summary(Document(_title(title, responses), [grid], _given_notes(notes)))


def _columns(results: Any, names: Any) -> list[Column]:
    results = results._side_by_side() if isinstance(results, ManyResults) else results
    if isinstance(results, Mapping):
        results, names = results.values(), list(results) if names is None else names
    fits = list(results) if is_list_like(results) else [results]
    if any(isinstance(fit, ManyResults) for fit in fits):
        raise EslLinearError("To put many fits beside others, pick each by its key: fits[key].")
    if not fits:
        raise EslLinearError("summary_col needs at least one fit: summary_col([m0, m1]).")
    names = [f"({i + 1})" for i in range(len(fits))] if names is None else names
    names = list(map(label_text, names)) if is_list_like(names) else []
    if len(names) != len(fits):
        raise EslLinearError(f"model_names must be a list of {len(fits)} names, one for each fit.")
    return list(map(Column.of, names, fits))


def _other_names(columns: list[Column]) -> list[str]:
    """The responses, the clusters and the absorbed factors, which may have labels too."""
    names = []
    for column in columns:
        response = naming.response_of(column.design)
        names += [response.variable, response.column, *response.reads, *cluster_columns(column.fit)]
        for term in column.absorbed:
            own = [piece.column for piece in term]
            names += [":".join(own), *own]
    return names


def _ordered(
    shown: list[Coefficient], every: list[Coefficient], order: Any, drop_omitted: Any
) -> list[Coefficient]:
    names = naming.names_in("regressor_order", () if order is None else order)
    if check_flag("drop_omitted", drop_omitted) and not names:
        raise EslLinearError("drop_omitted=True needs regressor_order, the names to show.")
    first = []
    for name in names:
        if not (found := naming.named_by(name, every)):  # no error, as statsmodels skips it
            warn(naming.unknown("regressor_order", name, every))
        first += found
    allowed = set(shown)
    return [c for c in dict.fromkeys(first if drop_omitted else first + shown) if c in allowed]


def _headings(columns: list[Column], responses: list[str]) -> list[str]:
    headings = [column.name for column in columns]
    if len({column.fit.model.endog_names for column in columns}) > 1:
        headings = list(map(_with_response, headings, responses))
    return ["", *headings]


def _with_response(name: str, response: str) -> str:
    if name == response:
        return name
    return joined(name, " " if name.endswith(")") else ": ", response)


def _title(title: Any, responses: list[str]) -> str:
    if isinstance(title, bool):
        return (
            joined("Models of ", joined(*dict.fromkeys(responses), between=", ")) if title else ""
        )
    if not isinstance(title, str):
        raise EslLinearError(f"title must be text, or False for none, not {quoted(title)}.")
    return title


def _given_notes(notes: Any) -> list[str]:
    given = [] if notes is False else list(notes) if is_list_like(notes) else [notes]
    if not all(isinstance(note, str) for note in given):
        raise EslLinearError(
            f"notes must be text, a list of texts, or False for none, not {quoted(notes)}."
        )
    return [note for note in given if note]
