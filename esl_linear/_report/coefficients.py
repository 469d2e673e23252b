"""The table of estimates, with their tests and intervals, and marks on the rows whose test is
special.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from esl_linear._checks import listing
from esl_linear._inference.covariance.base import f_pvalue
from esl_linear._inference.simultaneous import Tests, TestsOtherEstimates
from esl_linear._report import numbers
from esl_linear._report.document import DAGGER, Grid, text_of
from esl_linear._report.numbers import Figure
from esl_linear._types import Array

# The dagger on a row whose test cannot be worked out from the figures beside it.
#
# Readers expect a p-value to follow from the standard error, and a confidence interval to exclude
# the null value exactly when p < α. Every table marks the rows where that fails, and says so.

OTHER_TEST = "the p-value and confidence interval do not come from the standard error shown"
WIDER_INTERVAL = (
    "the confidence interval includes the null value although the test rejects it, because "
    "the intervals have a stricter adjustment than the p-values"
)
OTHER_F_TEST = f"{DAGGER} A marked p-value of F does not come from the F distribution."
OTHER_CHI_SQUARE_TEST = f"{DAGGER} This p-value does not come from the chi-square distribution."


class Mark(NamedTuple):
    """Why one row is marked, and its confidence set if that is a union of intervals."""

    reason: str
    union: Array | None = None  # a row of lower and upper limits for each interval
    tested: tuple[str, float] | None = None  # the heading and value of another estimate, if tested


def marks_of(tests: Tests, alpha: float, rescaled: bool = False) -> list[Mark | None]:
    """Return the mark of each test's row, or None for a row that needs none.

    ``rescaled`` says that the table shows the estimates and standard errors on another scale than
    the one on which they were tested, as for ratios.
    """
    count = len(tests.values)
    marks: list[Mark | None] = [None] * count
    if tests.adjustments is not None:  # Holm's p-values, for one, have Bonferroni's intervals
        lower, upper = tests.interval(alpha).T
        includes_null = (lower < tests.null) & (tests.null < upper)
        for row in np.flatnonzero(includes_null & (tests.pvalues < alpha)).tolist():
            marks[row] = Mark(WIDER_INTERVAL)
    special = tests.reference.special_rows(count) | rescaled
    if special.any():
        unions = {}
        if tests.alternative == "two-sided" and not rescaled:
            unions = tests.reference.unions(tests.values, tests.sd, alpha)
        tested = {}
        if isinstance(tests.reference, TestsOtherEstimates) and not rescaled:
            estimates = tests.reference.tested_estimates(tests.values, tests.sd)
            name = tests.reference.tested_name
            tested = {row: (name, x) for row, x in enumerate(estimates) if not np.isnan(x)}
        for row in np.flatnonzero(special & ~np.isnan(tests.pvalues)).tolist():
            marks[row] = Mark(OTHER_TEST, unions.get(row), tested.get(row))
    return marks


def with_dagger(figure: Figure) -> Figure:
    """Return a figure with a dagger after it. In CSV it stays a plain number."""
    return Figure(figure.text + DAGGER, figure.exact)


def mark_rows(grid: Grid, marks: Sequence[Mark | None], names: Sequence[str]) -> Grid:
    """Return a table of estimates with daggers on its marked rows, and footnotes that name them.

    A confidence set that is a union of intervals gets a line for each interval.
    """
    grid = _with_tested_estimates(grid, marks)
    headers = list(grid.headers)
    uppers = [j for j, header in enumerate(headers) if header.endswith("]")]
    if not any(marks) or not uppers:
        return grid
    upper = uppers[-1]
    marked_column = headers.index("p-value") if "p-value" in headers else upper
    rows = []
    for row, mark in zip(grid.rows, marks):
        lines = [list(row)]
        if mark and mark.union is not None:
            lines += [["  or", *[""] * (len(row) - 1)] for _ in mark.union[1:]]
            for line, limits in zip(lines, mark.union):
                line[upper - 1 : upper + 1] = map(numbers.number, limits)
        if mark and isinstance(figure := lines[0][marked_column], Figure):
            lines[0][marked_column] = with_dagger(figure)
        rows += lines
    return replace(grid, rows=rows, footnotes=[*grid.footnotes, *footnotes(marks, names)])


def _with_tested_estimates(grid: Grid, marks: Sequence[Mark | None]) -> Grid:
    """Return the table with a column for any other estimates that its tests are about.

    That column stands before the p-values. It replaces the z-scores, which are not what is tested.
    """
    tested = {row: mark.tested for row, mark in enumerate(marks) if mark and mark.tested}
    if not tested or "p-value" not in grid.headers:
        return grid
    names, values = zip(*tested.values())
    figures = dict(zip(tested, numbers.column(values)))
    place = list(grid.headers).index("p-value") - 1
    headers = [*grid.headers[:place], names[0], *grid.headers[place + 1 :]]
    rows = [
        [*cells[:place], figures.get(row, ""), *cells[place + 1 :]]
        for row, cells in enumerate(grid.rows)
    ]
    return replace(grid, headers=headers, rows=rows)


def footnotes(marks: Sequence[Mark | None], names: Sequence[str]) -> list[str]:
    """Return a sentence for each reason to mark rows. It names them, since CSV has no daggers."""
    marked: dict[str, list[str]] = {}
    for mark, name in zip(marks, names):
        if mark:
            marked.setdefault(mark.reason, []).append(text_of(name))
    return [
        f"{DAGGER} {'In every row' if len(rows) == len(names) > 1 else f'For {listing(rows)}'}, "
        f"{reason}."
        for reason, rows in marked.items()
    ]


def follows_f(fvalue: float, pvalue: float, df_num: float, df_denom: float) -> bool:
    """Return whether a p-value is the tail of F on these degrees of freedom, or is NaN."""
    return _agree(pvalue, float(f_pvalue(fvalue, df_num, df_denom)))


def follows_chi_square(statistic: float, pvalue: float, df: float) -> bool:
    """Return whether a p-value is the tail of χ² on these degrees of freedom, or is NaN."""
    return _agree(pvalue, float(special.chdtrc(df, statistic)))


def _agree(pvalue: float, tail: float) -> bool:
    """Return whether two probabilities are equal but for rounding, or one is NaN."""
    return math.isnan(pvalue + tail) or math.isclose(pvalue, tail, rel_tol=1e-6, abs_tol=1e-300)


# The table of estimates, with their tests and intervals.

NEGLIGIBLE = 1e-10  # of a standard error: only rounding leaves an estimate so near to zero
_SMALL_SCORE = 0.1  # the further digits of a smaller z-score tell a reader nothing


def coefficient_grid(
    names: Sequence[str],
    table: Array,
    alpha: float,
    tested: bool = True,
    noise: Array | float = 0,
    df: Array | None = None,
    interval: str = "",
) -> Grid:
    """Print rows of coef, std err, z-score, p-value, lower and upper; then any ``df``.

    An estimate within its ``noise``, or negligible beside its standard error, prints as 0.
    """
    coef, sd, scores, pvalues, lower, upper = table.T.tolist()
    resolve = (10 * table[:, 1]).tolist()  # an interval from 1.000 to 1.000 would say nothing
    errors = np.fmax(NEGLIGIBLE * table[:, 1], noise).tolist()
    columns = [numbers.column(coef, resolve, noise=errors), numbers.column(sd)]
    if tested:
        columns.append(numbers.column(scores, noise=[NEGLIGIBLE] * len(sd), small=_SMALL_SCORE))
        columns.append(list(map(numbers.probability, pvalues)))
    limits = numbers.column(lower + upper, resolve * 2, noise=errors * 2)
    columns += [limits[: len(sd)], limits[len(sd) :]]
    ends = [f"{interval} [{alpha / 2:.10g}".lstrip(), f"{1 - alpha / 2:.10g}]"]
    headers = ["", "coef", "std err", *(["z-score", "p-value"] if tested else []), *ends]
    if not tested and np.isnan(table[:, 4:]).all():
        headers = headers[:-2]
        columns = columns[:-2]
    if df is not None:
        headers.append("df")
        columns.append(numbers.column(df.tolist()))
    return Grid(headers, list(zip(names, *columns)))
