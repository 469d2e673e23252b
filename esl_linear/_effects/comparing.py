"""The labels of estimates, and the groups, pairs and families that they form."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, listing, quoted
from esl_linear._covariance.base import Wald
from esl_linear._effects.grid import MOST_CELLS, MOST_ESTIMATES
from esl_linear._estimation.fit import Fit
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.simultaneous import Members
from esl_linear._inference.wald import wald
from esl_linear._types import Adjust, Array
from esl_linear.errors import EslLinearError


def label_texts(column: pd.Series) -> list[str]:
    """Return values as text, with no more digits than tell them apart."""
    if column.dtype.kind != "f":
        return list(map(str, column.astype(str) if column.dtype.kind == "M" else column))
    for digits in (6, 10, 17):
        texts = [f"{value:.{digits}g}" for value in column]
        if len(set(texts)) == column.nunique(dropna=False):
            break
    return texts


def row_labels(labels: pd.DataFrame) -> list[str]:
    """Return each row's labels, joined as one text."""
    texts = [label_texts(column) for _, column in labels.items()]
    return [", ".join(row) for row in zip(*texts)] or ["mean"] * len(labels)


def rows_by_group(labels: pd.DataFrame) -> list[Array]:
    """Return the positions of the rows that share their labels, in order of appearance."""
    codes = pd.factorize(pd.Series(row_labels(labels)))[0]
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def pairs_within(
    groups: Sequence[Array], labels: pd.DataFrame, reference: object, width: int
) -> list[Array]:
    """Return for each group the earlier and the later row of each comparison.

    The order is b − a, c − a, c − b. ``width`` is the number of coefficients, which limits their
    number.
    """
    count = sum(len(g) * (len(g) - 1) // 2 if reference is None else len(g) for g in groups)
    if count > (most := min(MOST_ESTIMATES, MOST_CELLS // width)):
        raise EslLinearError(
            f"{count:,} comparisons are too many; the limit is {most:,}. Give a reference=, "
            "or fewer values in at=."
        )
    if reference is None:
        return [rows[np.column_stack(np.triu_indices(len(rows), 1))] for rows in groups]
    return [_pairs_with_reference(rows, labels, reference) for rows in groups]


def _pairs_with_reference(rows: Array, labels: pd.DataFrame, reference: object) -> Array:
    """Return the pairs (reference row, other row) within one group of rows."""
    group_labels = labels.iloc[rows]
    wanted = tuple(reference) if isinstance(reference, tuple | list) else (reference,)
    names = row_labels(group_labels)
    found = [
        v == wanted or n == reference for v, n in zip(group_labels.itertuples(False, None), names)
    ]
    if not any(found):
        raise EslLinearError(f"reference={quoted(reference)} is not a level. Use {listing(names)}.")
    base = rows[found.index(True)]
    return np.column_stack([np.full(len(rows) - 1, base), rows[rows != base]])


def differences(estimates: Contrasts) -> Contrasts:
    """Return independent differences that are all 0 exactly when the estimates are equal."""
    known = np.flatnonzero(estimates.estimable)
    found = estimates[known[1:]] - estimates[known[:1].repeat(len(known[1:]))]
    return found.independent if known[1:].size else found


def equality_test(fit: Fit, estimates: Contrasts) -> Wald:
    """Return the F-test that some estimates are equal, leaving out any that are not estimable."""
    found = differences(estimates)
    return wald(fit, found.working @ fit.estimate.bread, found.values)


def families_of(groups: list[Members], adjust: Adjust, family: str | None) -> list[Members]:
    """Return the families to adjust within: each group's tests, or all of them as one."""
    if family is None:
        family = "by" if adjust in ("tukey", "dunnett", "scheffe") else "all"
    elif adjust == "none":
        raise EslLinearError("family has no effect with adjust='none'. Leave it out.")
    check_choice("family", family, ("all", "by"))
    if family == "by" or len(groups) == 1:
        return groups
    if adjust == "tukey":
        raise EslLinearError(
            "Tukey's method is for the pairs within one group. With family='all', use "
            "adjust='holm' or 'dunnett'."
        )
    return [Members(np.hstack([group.rows for group in groups]))]
