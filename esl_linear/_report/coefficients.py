"""The table of estimates, with their tests and intervals."""

from collections.abc import Sequence

import numpy as np

from esl_linear._report import numbers
from esl_linear._report.document import Grid
from esl_linear._types import Array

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
        headers, columns = headers[:-2], columns[:-2]
    if df is not None:
        headers.append("df")
        columns.append(numbers.column(df.tolist()))
    return Grid(headers, list(zip(names, *columns)))
