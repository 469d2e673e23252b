"""A user's hypothesis Cβ = d, in the columns of a design."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from esl_linear._design.design import Design
from esl_linear._formula.formula import Term
from esl_linear._formula.hypotheses import Hypothesis, name_key, parse_hypothesis
from esl_linear._linalg.moments import EPS, column_norms
from esl_linear.errors import EslLinearError

DEPENDENT = 1e-12  # what rounding leaves of a constraint, of length 1, that others imply
_TYPED = 1e-10  # values that agree to ten digits are meant to be equal


def read_hypothesis(design: Design, given: Any) -> Hypothesis:
    """A user's hypothesis, with a column of C for each of the columns [1, X]."""
    named = parse_hypothesis(_spelt_out(design, given), design.names)
    matrix = np.zeros((len(named.matrix), design.width - 1))
    matrix[:, design.columns] = named.matrix
    return Hypothesis(matrix, named.values)


def terms_named(design: Design, given: Any) -> list[Term]:
    """The terms, if a hypothesis is the name of one or a list of such names."""
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        return []
    if any("=" in name and "(" not in name for name in names):
        return []
    terms = {name_key(":".join(term)): term for term in design.terms}
    known = all(name_key(name) in terms for name in names)
    return [terms[name_key(name)] for name in names] if known else []


def _spelt_out(design: Design, given: Any) -> Any:
    """A term's name, or a list of them, stands for all the term's coefficients."""
    columns = [column for term in terms_named(design, given) for column in design.terms[term]]
    return np.equal.outer(columns, design.columns).astype(float) if columns else given


def spelt_constraints(design: Design, hypothesis: Hypothesis) -> list[str]:
    """Each constraint as text, such as ``x1 - 2*x2 = 0``."""
    lines = []
    for row, value in zip(*hypothesis):
        text = ""
        for j in np.flatnonzero(row):
            times = "" if abs(row[j]) == 1 else f"{abs(row[j]):.12g}*"
            text += f" {'-' if row[j] < 0 else '+'} {times}{design.labels[j]}"
        lines.append(f"{'-' * text.startswith(' -')}{text[3:]} = {value + 0:.12g}")
    return lines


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
