"""Several fits in one table, as a paper shows them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pandas.api.types import is_list_like

from esl_linear._checks import check_flag
from esl_linear._data.joint import difference
from esl_linear._inference.fit import Fit
from esl_linear._report import numbers
from esl_linear._report.document import Cell, Document, Grid
from esl_linear._report.numbers import Figure
from esl_linear._report.summary import Summary
from esl_linear.errors import EslLinearError
from esl_linear.results._base import Results, check_results
from esl_linear.results._regression import RegressionResults
from esl_linear.results._warnings import clustered_dummy_notes, fit_warnings

_STARS = (0.1, 0.05, 0.01)
_FOOTER = {
    "N": ("nobs", numbers.count),
    "R-squared": ("rsquared", numbers.share),
    "Adj. R-squared": ("rsquared_adj", numbers.share),
    "AIC": ("aic", numbers.criterion),
    "BIC": ("bic", numbers.criterion),
}


def summary_col(
    results: Iterable[Results] | Mapping[str, Results],
    *,
    model_names: Sequence[str] | None = None,
    stars: bool = False,
) -> Summary:
    """A table with a column for each fit: coefficients, with standard errors in parentheses.

    Parameters
    ----------
    results : list or dict of fits
        Fits by any method. A dict's keys name the columns.
    model_names : list of str, optional
        The columns' headings. By default (1), (2), ...
    stars : bool
        Mark p-values below 0.1, 0.05 and 0.01 with one, two and three stars.

    Examples
    --------
    >>> from esl_linear import datasets, ols, summary_col
    >>> df = datasets.load("diabetes")
    >>> fits = [ols(formula, df).fit() for formula in ("target ~ bmi", "target ~ bmi + bp")]
    >>> print(str(summary_col(fits)).splitlines()[6])
    bmi                10.23      8.519
    """
    fits, names = _named(results, model_names)
    check_flag("stars", stars)
    columns = [_cells(fit, stars) for fit in fits]
    rows: list[list[Cell]] = []
    stubs = []
    for name in dict.fromkeys(name for column in columns for name in column):
        estimates, errors = zip(*(column.get(name, ("", "")) for column in columns))
        rows += [[name, *estimates], ["", *errors]] if any(errors) else [[name, *estimates]]
        stubs += [name, f"std err of {name}"] if any(errors) else [name]
    footer: list[list[Cell]] = [
        [label, *(style(getattr(fit, key)) if hasattr(fit, key) else "" for fit in fits)]
        for label, (key, style) in _FOOTER.items()
        if any(hasattr(fit, key) for fit in fits)
    ]
    grid = Grid(["", *names], rows + footer, len(footer), stubs + [str(row[0]) for row in footer])
    responses = ", ".join(dict.fromkeys(fit.model.endog_names for fit in fits))
    return Summary(Document(f"Models of {responses}", [grid], _notes(fits, names, stars)))


def _named(results: Any, names: Any) -> tuple[list[Results], list[str]]:
    if isinstance(results, Mapping):
        results, names = results.values(), list(results) if names is None else names
    fits = list(results) if is_list_like(results) else [results]
    for fit in fits:
        check_results(fit, "summary_col")
    if not fits:
        raise EslLinearError("summary_col needs at least one fit: summary_col([m0, m1]).")
    names = [f"({i + 1})" for i in range(len(fits))] if names is None else names
    names = list(map(str, names)) if is_list_like(names) else []
    if len(names) != len(fits):
        raise EslLinearError(f"model_names must be a list of {len(fits)} names, one for each fit.")
    return fits, names


def _cells(fit: Results, stars: bool) -> dict[str, tuple[Cell, Cell]]:
    if not isinstance(fit, RegressionResults):
        return {str(name): (numbers.number(coef), "") for name, coef in fit.params.items()}
    cells: dict[str, tuple[Cell, Cell]] = {}
    for name, coef, sd, _, pvalue, *_ in fit.coef_table().itertuples():
        marks = "*" * sum(stars and pvalue < level for level in _STARS)
        estimate, error = numbers.number(coef, resolve=10 * sd), numbers.number(sd)
        marked = Figure(estimate.text + marks, estimate.exact + marks)
        cells[name] = marked, Figure(f"({error.text})", error.exact)
    return cells


def _notes(fits: list[Results], names: list[str], stars: bool) -> list[str]:
    notes = []
    if any(isinstance(fit, RegressionResults) for fit in fits):
        notes.append("Standard errors are in parentheses.")
        notes[0] += " * p < 0.1, ** p < 0.05, *** p < 0.01." * stars
    about: dict[str, list[str]] = {}  # columns that share a remark share its note
    several = len({fit.model.endog_names for fit in fits}) > 1
    for fit, name in zip(fits, names):
        for remark in [f"The response is {fit.model.endog_names}."] * several + _remarks(fit):
            about.setdefault(remark, []).append(name)
    remarks = [f"{', '.join(which)}: {remark}" for remark, which in about.items()]
    return notes + _incomparable(fits, names) + remarks


def _incomparable(fits: list[Results], names: list[str]) -> list[str]:
    """A note if the fits are not all of one response, on the same rows with the same weights."""
    samples = [fit._fit.sample for fit in fits]
    groups: dict[int, list[str]] = {}  # under the first fit on the same data
    for i, sample in enumerate(samples):
        first = next((j for j in groups if not difference(samples[j], sample)), i)
        groups.setdefault(first, []).append(names[i])
    if len(groups) == 1:
        return []
    causes = {i: found.cause for i in groups if (found := difference(samples[0], samples[i]))}
    facts = " ".join(f"{names[0]} and {names[i]} were fitted on {c}." for i, c in causes.items())
    alike = "; ".join(", ".join(group) for group in groups.values() if len(group) > 1)
    advice = f"can be compared only among {alike}" if alike else "cannot be compared"
    return [f"{facts} R-squared, AIC and BIC {advice}."]


def _remarks(results: Results) -> list[str]:
    fit = results._fit
    remarks = [*results._method_notes(), *fit.sample.warnings]
    if isinstance(fit, Fit) and fit.covariance.robust:
        remarks.append(f"The covariance is {fit.covariance.description}.")
        remarks += clustered_dummy_notes(fit)
    if isinstance(fit, Fit) and fit.constraints:
        remarks.append(f"Constrained: {'; '.join(fit.constraints)}.")
    if fit.sample.weighted:
        remarks.append("The fit is weighted.")
    if not fit.sample.has_constant:
        remarks.append("With no constant, R-squared is about zero.")
    return remarks + fit_warnings(fit)
