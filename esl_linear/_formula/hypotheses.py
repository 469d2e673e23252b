"""Linear hypotheses Cβ = d, from text such as ``"x1 - x2 = 0"`` or from matrices."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from esl_linear._checks import listing, suggestion
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_NUMBER = r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])"
# A word with any calls and levels that follow it, such as C(k)[T.9], to name in an error.
_OTHER_NAME = r"(?:[^-+*/=,()\[\s]|\[[^\]]*\]?|(?<=\w)\((?:[^()]|\([^()]*\))*\))+"


class Hypothesis(NamedTuple):
    """Cβ = d."""

    matrix: Array
    values: Array


def parse_hypothesis(given: Any, names: Sequence[str]) -> Hypothesis:
    """Read text, a list of texts, a dict, a matrix C or a pair (C, d)."""
    if isinstance(given, Mapping):
        given = [f"`{name}` = {value}" for name, value in given.items()]
    if isinstance(given, list | tuple) and given and all(isinstance(item, str) for item in given):
        given = ", ".join(given)
    matrix, values = (
        _from_text(given, names) if isinstance(given, str) else _from_arrays(given, names)
    )
    if not (np.isfinite(matrix).all() and np.isfinite(values).all() and matrix.any(axis=1).all()):
        raise EslLinearError("Each constraint needs finite numbers and at least one coefficient.")
    return Hypothesis(matrix, values)


def _from_arrays(given: Any, names: Sequence[str]) -> Hypothesis:
    paired = isinstance(given, tuple) and len(given) == 2 and np.iterable(given[0])
    matrix, values = given if paired else (given, 0.0)
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame().T
    if isinstance(matrix, pd.DataFrame) and not isinstance(matrix.columns, pd.RangeIndex):
        for name in matrix.columns.difference(list(names)):
            raise _unknown(str(name), names)
        matrix = matrix.reindex(columns=list(names), fill_value=0)
    try:
        matrix = np.array(matrix, float, ndmin=2)
        targets = np.broadcast_to(np.ravel(np.asarray(values, float)), len(matrix))
    except (ValueError, TypeError):
        matrix = np.empty((0, 0))
    if matrix.shape[1:] != (len(names),) or not len(matrix):
        raise EslLinearError(
            f"Give text such as 'x1 = 0', a matrix with {len(names)} columns (one for each of "
            f"{listing(names)}), or a pair of that matrix and a value for each of its rows."
        )
    return Hypothesis(matrix, targets)


def _from_text(text: str, names: Sequence[str]) -> Hypothesis:
    # patsy needs a name spaced exactly as it wrote it, so it gets simple stand-ins.
    loose = {_squeezed(name): j for j, name in enumerate(names)}
    exact = {name: j for j, name in enumerate(names)}
    squeezed = _squeezed(text)
    present = [n for n in names if _squeezed(n) in squeezed and not re.fullmatch(_NUMBER, n)]
    spelt = "|".join(_pattern(name) for name in sorted(present, key=len, reverse=True)) or "(?!)"
    pattern = rf"`([^`]+)`|(?<![\w.])({spelt})(?![\w.\[:])|{_NUMBER}|({_OTHER_NAME})"

    def stand_in(match: re.Match[str]) -> str:
        name = match[1] or match[2] or match[3]
        if name is None:
            return match[0]
        j = exact.get(name, loose.get(_squeezed(name)))
        if j is None:
            raise _unknown(name, names)
        return f" b{j}_ "

    simple = re.sub(pattern, stand_in, text).replace("==", "=")
    try:
        with np.errstate(all="ignore"):
            # One at a time, as patsy recurses at each comma and each sign.
            parts = [_constraint(part, len(names)) for part in simple.split(",")]
    except (patsy.PatsyError, ValueError, ZeroDivisionError, AssertionError):
        raise EslLinearError(
            f"Cannot read {text!r} as linear constraints. Write them like 'x1 = 0, x2 + 2*x3 = 1', "
            f"with the names {listing(names)}."
        ) from None
    except RecursionError:
        raise EslLinearError(
            "One constraint has too many terms to read as text. Give it as a row of a matrix, or "
            "as a Series of multipliers with the coefficients' names as its index."
        ) from None
    return Hypothesis(*map(np.concatenate, zip(*parts)))


def _constraint(simple: str, width: int) -> Hypothesis:
    used = list(dict.fromkeys(re.findall(r"b(\d+)_", simple)))
    parsed = patsy.DesignInfo([f"b{j}_" for j in used]).linear_constraint(simple)
    matrix = np.zeros((len(parsed.coefs), width))
    matrix[:, list(map(int, used))] = parsed.coefs
    return Hypothesis(matrix, parsed.constants[:, 0])


def _squeezed(name: str) -> str:
    return "".join(name.replace("'", '"').split())


def _pattern(name: str) -> str:
    if "(" not in name:
        return re.escape(name)
    return r"\s*".join("['\"]" if c == '"' else re.escape(c) for c in _squeezed(name))


def _unknown(name: str, names: Sequence[str]) -> EslLinearError:
    return EslLinearError(
        f"There is no coefficient {name!r}.{suggestion(name, names)} "
        f"The coefficients are {listing(names, 12)}."
    )
