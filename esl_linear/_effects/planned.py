"""The weights of planned contrasts among some means."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
import pandas as pd

from esl_linear._checks import listing, quoted
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
