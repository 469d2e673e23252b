"""Linear hypotheses Cβ = d about a fit's coefficients."""

from typing import Any

import numpy as np
from scipy import linalg

from esl_linear._checks import listing
from esl_linear._design.design import Design
from esl_linear._formula.hypotheses import Hypothesis, parse_hypothesis
from esl_linear._inference.fit import Fit
from esl_linear._inference.wald import Wald, wald
from esl_linear._linalg.moments import EPS, column_norms, triangular_inverse
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

DEPENDENT = 1e-12  # what rounding leaves of a constraint, of length 1, that others imply
_TYPED = 1e-10  # values that agree to ten digits are meant to be equal


def read_hypothesis(design: Design, given: Any) -> Hypothesis:
    """A user's hypothesis, with a column of C for each of the columns [1, X]."""
    named = parse_hypothesis(given, design.names)
    matrix = np.zeros((len(named.matrix), design.width - 1))
    matrix[:, design.columns] = named.matrix
    return Hypothesis(matrix, named.values)


def describe(design: Design, hypothesis: Hypothesis) -> list[str]:
    """Each constraint as text, such as ``x1 - 2*x2 = 0``."""
    lines = []
    for row, value in zip(*hypothesis):
        text = ""
        for j in np.flatnonzero(row):
            times = "" if abs(row[j]) == 1 else f"{abs(row[j]):.12g}*"
            text += f" {'-' if row[j] < 0 else '+'} {times}{design.labels[j]}"
        lines.append(f"{'-' * text.startswith(' -')}{text[3:]} = {value + 0:.12g}")
    return lines


def contrasts(fit: Fit, matrix: Array) -> tuple[Array, Array]:
    """Cβ̂, and C in working coordinates. Each row must be estimable."""
    estimate = fit.estimate
    working = estimate.working(matrix)
    if not estimate.estimable(working).all():
        raise EslLinearError(
            "The contrast is not estimable: its value depends on the aliased "
            f"{listing(fit.aliased)}, which the data cannot tell from other columns. "
            "Test a contrast that does not, such as a difference between cells that have rows."
        )
    about_origin = working @ estimate.coef + matrix @ estimate.constant * estimate.origin[-1]
    single = np.count_nonzero(matrix, axis=1) == 1  # params has more digits of the intercept
    return np.where(single, matrix @ np.nan_to_num(estimate.params), about_origin), working


def independent(hypothesis: Hypothesis) -> Hypothesis:
    """The hypothesis without its redundant constraints. Contradictory ones are an error."""
    matrix, values = hypothesis
    scaled = matrix[:, matrix.any(axis=0)]
    scaled = scaled / np.abs(scaled).max(axis=0)
    lengths = column_norms(scaled.T)
    r, order = linalg.qr(scaled.T / lengths, mode="r", pivoting=True)
    rank = int((np.abs(np.diag(r)) > DEPENDENT).sum())
    kept, others, targets = order[:rank], order[rank:], values / lengths
    shares = np.linalg.solve(r[:rank, :rank], r[:rank, rank:])
    slack = np.abs(targets[kept]) @ (_TYPED * np.abs(shares) + 5 * EPS)
    if (np.abs(targets[kept] @ shares - targets[others]) > slack).any():
        raise EslLinearError(
            "The constraints contradict each other, so no coefficients meet them all. "
            "Remove or correct one."
        )
    return Hypothesis(matrix[np.sort(kept)], values[np.sort(kept)])


def joint_test(fit: Fit, hypothesis: Hypothesis) -> Wald:
    """The F-test of all the constraints at once."""
    matrix, values = independent(hypothesis)
    if fit.constraints:
        _refuse_imposed(fit, matrix)
    estimate, working = fit.estimate, contrasts(fit, matrix)[1]
    sd = column_norms(estimate.root.T)
    free = sd > 0
    values = values - matrix @ estimate.constant * estimate.origin[-1]
    values -= working[:, ~free] @ estimate.coef[~free]
    rows, values = _eliminated(working[:, free], values, sd[free])
    return wald(fit, rows @ estimate.root[free], rows @ estimate.coef[free] - values)


def _eliminated(matrix: Array, values: Array, sd: Array) -> tuple[Array, Array]:
    """The same constraints, each without the least certain coefficient of those before it.

    A large offset or a tiny unit can make one coefficient swamp the others in several rows.
    """
    scale = np.ldexp(1.0, np.frexp(sd)[1])
    lower, upper = linalg.lu((matrix * scale).T, permute_l=True)
    return lower.T / scale, values @ triangular_inverse(upper)


def _refuse_imposed(fit: Fit, matrix: Array) -> None:
    root, working = fit.estimate.root, fit.estimate.working(matrix)
    sizes = column_norms((np.abs(working) @ np.abs(root)).T)
    scaled = working @ root / np.where(sizes > 0, sizes, 1)[:, None]
    if not root.size or np.linalg.matrix_rank(scaled, tol=DEPENDENT) < len(matrix):
        raise EslLinearError(
            f"The fit's constraints ({'; '.join(fit.constraints)}) already fix part of this "
            "hypothesis. Test it on the free fit, or leave that part out."
        )
