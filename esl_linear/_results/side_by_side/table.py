"""``summary_col``: its options, and the table's headings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pandas.api.types import is_list_like

from esl_linear._checks import check_flag, explains_options, quoted, warn
from esl_linear._report.document import Document, Grid, joined, label_text
from esl_linear._report.summary import Summary
from esl_linear._results import naming
from esl_linear._results.base import check_results
from esl_linear._results.column import Column, HasColumn, HasManyFits
from esl_linear._results.naming import Coefficient, DisplayNames
from esl_linear._results.side_by_side.body import (
    Statistic,
    Style,
    coefficient_rows,
    held_out_rows,
    indicator_groups,
    info_rows,
    statistic_names,
    statistic_rows,
    term_key,
    term_rows,
)
from esl_linear._results.side_by_side.notes import held_out_notes, table_notes
from esl_linear.errors import EslLinearError


@explains_options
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
    test: object = None,
    title: str | bool = True,
    notes: str | Sequence[str] | bool = True,
) -> Summary:
    """Make a regression table for a paper, with a column for each fit.

    Each coefficient has its standard error under it. A dagger marks one whose test does not come
    from that standard error, as after a choice of terms or with weak instruments.

    Parameters
    ----------
    results : list or dict of fits
        Fits by any method, ``Estimates``, or event studies. A dict's keys name the columns. If the
        responses differ, each heads its column.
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
        Terms or coefficients to put first, in this order. A name that no fit has gives a warning
        here, and is an error in every other option.
    drop_omitted : bool
        Hide whatever ``regressor_order`` does not name.
    labels : dict, optional
        Names for display, by column, term, coefficient, or name in ``stats``. The label of a
        column is also used in its interactions and functions, and that of a factor before each of
        its levels. Labels are escaped in every format, unless they are marked as ``Raw``.
    float_format : str, optional
        A format such as ``"%.3f"``. By default figures have four significant digits.
    statistic : {"se", "t", "p", "ci", None}
        What stands under each coefficient. "ci" is the 95% confidence interval.
    stats : list of str, optional
        The fits' attributes to list below. By default nobs, rsquared, rsquared_adj, aic and bic,
        with rsquared_within if a fit has fixed effects. Any attribute that is a number will do, and
        so will "n_clusters", "mean_response" and "first_stage_f".
    info_dict : dict, optional
        More rows: from a label to a function of the fit, or to a list with a value for each fit.
    test : table, optional
        Held-out rows. Adds each fit's mean squared error on them, and its standard error.
    title : str or False, optional
        Another title, or none.
    notes : str, list of str or False, optional
        Other notes, or none.

    Returns
    -------
    Summary
        It prints as text, and has ``as_latex``, ``as_markdown``, ``as_html`` and ``as_csv``.

    See Also
    --------
    anova : Test nested fits against each other.

    Examples
    --------
    >>> from esl_linear import datasets, ols, summary_col
    >>> df = datasets.load("diabetes")
    >>> fits = [ols(formula, df).fit() for formula in ("target ~ bmi", "target ~ bmi + bp")]
    >>> table = summary_col(fits, keep=["bmi"], labels={"bmi": "BMI"}, float_format="%.2f")
    >>> str(table).splitlines()[4].split()
    ['BMI', '10.23', '8.52']
    """
    columns = _read_columns(results, model_names)
    fits = [column.source for column in columns]
    style = Style.of(stars, statistic, float_format)
    attributes = statistic_names(fits, stats)
    every = _all_coefficients(columns)
    groups = indicator_groups(columns, indicate)
    terms = [c for column in columns for c in column.terms]
    names = DisplayNames(labels, every + terms, [*attributes, *_other_labelled_names(columns)])
    shown = _order_rows(naming.chosen(every, keep, drop), every, regressor_order, drop_omitted)
    shown = [c for c in shown if not any(term_key(c.term) in keys for keys in groups.values())]
    errors = [] if test is None else [check_results(fit, "test=").evaluate(test) for fit in fits]

    body, stubs = coefficient_rows(columns, shown, names, style)
    extra = info_rows(fits, info_dict, style)
    standard = statistic_rows(fits, attributes, names, style)
    below = [
        *term_rows(columns, shown, names, groups),
        *(row for row in standard if row[0] not in (info_dict or ())),
        *held_out_rows(errors, style),
        *extra,
    ]
    if not body and not below:
        raise EslLinearError("The table would have no rows. Keep a coefficient, or give stats.")
    responses = [names.of_term([naming.response_of(column.design)]) for column in columns]
    stubs += [str(row[0]) for row in below]
    grid = Grid(_headings(columns, responses), body + below, len(below) if body else 0, stubs)
    given = notes is not True
    if notes is True:
        notes = table_notes(columns, shown, names, style, attributes, bool(errors))
        notes += held_out_notes(errors)
    return Summary(Document(_title(title, responses), [grid], _check_notes(notes), given))


def _read_columns(results: Any, names: Any) -> list[Column]:
    """Ask each result for its column, and return the columns with their headings."""
    if isinstance(results, HasManyFits):
        results = results._side_by_side()
    if isinstance(results, Mapping):
        names = list(results) if names is None else names
        results = results.values()
    fits = list(results) if is_list_like(results) else [results]
    if any(isinstance(fit, HasManyFits) for fit in fits):
        raise EslLinearError("To put many fits beside others, pick each by its key: fits[key].")
    if not fits:
        raise EslLinearError("summary_col needs at least one fit: summary_col([m0, m1]).")
    names = [f"({i + 1})" for i in range(len(fits))] if names is None else names
    names = list(map(label_text, names)) if is_list_like(names) else []
    if len(names) != len(fits):
        raise EslLinearError(f"model_names must be a list of {len(fits)} names, one for each fit.")
    # ``check_results`` raises the error that says what to pass instead.
    fits = [f if isinstance(f, HasColumn) else check_results(f, "summary_col") for f in fits]
    return [fit._column()._replace(name=name) for fit, name in zip(fits, names)]


def _all_coefficients(columns: list[Column]) -> list[Coefficient]:
    """Return each coefficient once. Those of a term stay together, even if a fit lacks some."""
    by_term: dict[object, list[Coefficient]] = {}
    for coefficient in dict.fromkeys(c for column in columns for c in column.coefficients):
        by_term.setdefault(term_key(coefficient.term), []).append(coefficient)
    return [coefficient for group in by_term.values() for coefficient in group]


def _other_labelled_names(columns: list[Column]) -> list[str]:
    """Return the responses, clusters and fixed effects, which ``labels`` may name too."""
    names = []
    for column in columns:
        response = naming.response_of(column.design)
        names += [response.variable, response.column, *response.reads, *column.cluster_columns]
        for term in column.absorbed:
            factors = [piece.column for piece in term]
            names += [":".join(factors), *factors]
    return names


def _order_rows(
    shown: list[Coefficient], every: list[Coefficient], order: Sequence[str], drop_omitted: bool
) -> list[Coefficient]:
    """Return the coefficients ``shown``, with those that ``order`` names first."""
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
    """Return the header row. If the responses differ, each heading names its own."""
    headings = [column.name for column in columns]
    if len({column.source.model.endog_names for column in columns}) > 1:
        headings = list(map(_with_response, headings, responses))
    return ["", *headings]


def _with_response(name: str, response: str) -> str:
    """Return a column's heading with its response added, unless it is that already."""
    if name == response:
        return name
    return joined(name, " " if name.endswith(")") else ": ", response)


def _title(title: str | bool, responses: list[str]) -> str:
    """Return the user's title, the default one if ``title`` is True, or none if False."""
    if isinstance(title, bool):
        return (
            joined("Models of ", joined(*dict.fromkeys(responses), between=", ")) if title else ""
        )
    if not isinstance(title, str):
        raise EslLinearError(f"title must be text, or False for none, not {quoted(title)}.")
    return title


def _check_notes(notes: Any) -> list[str]:
    """Return the notes as a list of texts, which is empty if ``notes`` is False."""
    given = [] if notes is False else list(notes) if is_list_like(notes) else [notes]
    if not all(isinstance(note, str) for note in given):
        raise EslLinearError(
            f"notes must be text, a list of texts, or False for none, not {quoted(notes)}."
        )
    return [note for note in given if note]
