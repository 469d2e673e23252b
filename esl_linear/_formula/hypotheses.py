"""Linear hypotheses Cβ = d, from text such as ``"x1 - x2 = 0"`` or from matrices."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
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
        find = _finder(names)
        positions = [find(str(name)) for name in matrix.columns]
        if len(set(positions)) < len(positions):
            raise EslLinearError(f"A coefficient is named twice in {listing(matrix.columns)}.")
        matrix = matrix.set_axis(positions, axis=1).reindex(columns=range(len(names)), fill_value=0)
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
    if not text.strip():
        raise EslLinearError("The hypothesis is empty. Write one like 'x1 = 0'.")
    # patsy needs a name spaced exactly as it wrote it, so it gets simple stand-ins.
    find, squeezed = _finder(names), _squeezed(text)
    present = [n for n in names if _squeezed(n) in squeezed and not re.fullmatch(_NUMBER, n)]
    spelt = "|".join(_pattern(name) for name in sorted(present, key=len, reverse=True)) or "(?!)"
    pattern = rf"`([^`]+)`|(?<![\w.])({spelt})(?![\w.\[:])|{_NUMBER}|({_OTHER_NAME})"

    def stand_in(match: re.Match[str]) -> str:
        name = match[1] or match[2] or match[3]
        if match[3] and re.fullmatch(r"[^(\[]*[<>!≤≥≠].*", match[3]):
            raise EslLinearError(
                f"{text!r} is an inequality, and constraints are equations. For a one-sided test, "
                "write = and use t_test(..., alternative='greater'). For a bound on a coefficient, "
                "fit freely, and fix it at the bound only if the estimate lies beyond."
            )
        return match[0] if name is None else f" b{find(name)}_ "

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


def _finder(names: Sequence[str]) -> Callable[[str], int]:
    """A function from a coefficient's name, in any spelling, to its position."""
    exact = {name: j for j, name in enumerate(names)}

    @cache
    def loose() -> dict[tuple[str, ...], int]:
        return {name_key(name): j for name, j in exact.items()}

    def find(name: str) -> int:
        j = exact[name] if name in exact else loose().get(name_key(name))
        if j is None:
            raise _unknown(name, names)
        return j

    return find


def name_key(name: str) -> tuple[str, ...]:
    """What a name's spellings share, whatever their spaces, quotes, and order in a product."""
    pieces, depth = [""], 0
    for letter in _squeezed(name):
        depth += (letter in "([") - (letter in ")]")
        if letter == ":" and not depth:
            pieces.append("")
        else:
            pieces[-1] += letter
    return tuple(sorted(pieces))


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
