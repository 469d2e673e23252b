"""Comparisons among means: pairs and their families, planned contrasts, and the compact letter
display.
"""

from __future__ import annotations

import math
import string
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, listing, quoted
from esl_linear._inference.contrasts import Contrasts, wald
from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.fit import Fit
from esl_linear._inference.simultaneous import Members
from esl_linear._results.effects.grid import MOST_CELLS, MOST_ESTIMATES
from esl_linear._types import Adjust, Array
from esl_linear.errors import EslLinearError

# The labels of estimates, and the groups, pairs and families that they form.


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


# The weights of planned contrasts among some means.

_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")


def planned_weights(given: object, levels: Sequence[str]) -> dict[str, Array]:
    """Return a weight for each level under each contrast's name, from the user's ``weights``."""
    if isinstance(given, str) and given == "poly":
        return _polynomials(len(levels))
    if not isinstance(given, Mapping | pd.DataFrame) or not len(given):
        raise EslLinearError(
            "contrast takes 'poly', or a dict with a weight for each level, such as "
            f"{{'first less last': {[1, *[0] * (len(levels) - 2), -1]}}}."
        )
    return {str(name): _checked_weights(name, weights, levels) for name, weights in given.items()}


def _checked_weights(name: object, given: object, levels: Sequence[str]) -> Array:
    """Return one contrast's weights, from a list in the levels' order or a dict by level."""
    if isinstance(given, Mapping | pd.Series) and not isinstance(
        getattr(given, "index", 0), pd.RangeIndex
    ):
        named = {_level_text(level): weight for level, weight in given.items()}
        if unknown := [level for level in named if level not in levels]:
            raise EslLinearError(f"{quoted(name)} has {listing(unknown)}. Use {listing(levels)}.")
        given = [named.get(level, 0) for level in levels]
    values = np.array(given, object).squeeze()
    if values.ndim > 1:
        raise EslLinearError(
            f"{quoted(name)} needs one list of weights, but it has the shape {values.shape}. Give "
            "each row a name of its own, as in contrast(dict(zip(names, rows)))."
        )
    scalars = pd.Series([v if np.ndim(v) == 0 else None for v in values.ravel()], dtype=object)
    weights = pd.to_numeric(scalars, errors="coerce").to_numpy(float)
    if len(weights) != len(levels) or not np.isfinite(weights).all() or not weights.any():
        raise EslLinearError(
            f"{quoted(name)} needs a number for each of {len(levels)} levels, not all 0, in the "
            f"order {listing(levels)}."
        )
    return weights


def _level_text(level: object) -> str:
    """Return a level, or a tuple of levels, as it is written in a table of means."""
    values = level if isinstance(level, tuple) else (level,)
    return ", ".join(f"{value:.6g}" if isinstance(value, float) else str(value) for value in values)


def _polynomials(count: int) -> dict[str, Array]:
    """Return orthogonal polynomial contrasts for equally spaced levels, in whole numbers."""
    x = np.array([Fraction(2 * j - count + 1) for j in range(count)])
    before = 0 * x + 1
    last = x
    found = {}
    for name in _DEGREES[: count - 1]:
        whole = last * math.lcm(*(value.denominator for value in last))
        found[name] = (whole / math.gcd(*map(int, whole))).astype(float)
        # The three-term recurrence of orthogonal polynomials, in exact fractions.
        before, last = last, x * last - (last @ last) / (before @ before) * before
    return found


# The compact letter display: two means share a letter exactly when they are not separated.

_LETTERS = string.ascii_lowercase + string.ascii_uppercase
_MOST_SETS = 10 * len(_LETTERS)  # on the way, before later pairs absorb some


def letter_display(order: Sequence[int], separated: Iterable[tuple[int, int]]) -> dict[int, str]:
    """Return the letters of some rows, given in order of their means. The lowest has "a".

    Each letter is a largest set with no separated pair: each pair splits the sets that hold both,
    and a set inside another is dropped (Piepho 2004).
    """
    rank = {row: place for place, row in enumerate(order)}
    sets = {frozenset(order)} if order else set()
    for pair in sorted(separated, key=lambda pair: -abs(rank[pair[0]] - rank[pair[1]])):
        split = {members for members in sets if members.issuperset(pair)}
        sets -= split
        halves = {members - {row} for members in split for row in pair}
        sets |= {half for half in halves if not any(half < other for other in sets | halves)}
        if len(sets) > _MOST_SETS:
            break
    if len(sets) > len(_LETTERS):
        raise EslLinearError(
            f"These means need over {len(_LETTERS)} letters, which nobody could read. Use "
            "compare() or plot(), or split them with by=."
        )
    named = list(
        zip(_LETTERS, sorted(sets, key=lambda members: sorted(map(rank.__getitem__, members))))
    )
    return {row: "".join(letter for letter, members in named if row in members) for row in order}
