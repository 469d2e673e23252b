"""Linear hypotheses Cβ = d, from text such as ``"x1 - x2 = 0"`` or from matrices."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from scipy import linalg

from esl_linear._checks import listing, quoted, suggestion
from esl_linear._formula.design.design import Design
from esl_linear._formula.formula import Term
from esl_linear._linalg.moments import EPS, column_norms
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
        _hypothesis_from_text(given, names)
        if isinstance(given, str)
        else _hypothesis_from_arrays(given, names)
    )
    if not (np.isfinite(matrix).all() and np.isfinite(values).all() and matrix.any(axis=1).all()):
        raise EslLinearError("Each constraint needs finite numbers and at least one coefficient.")
    return Hypothesis(matrix, values)


def _hypothesis_from_arrays(given: Any, names: Sequence[str]) -> Hypothesis:
    """Return the hypothesis for a matrix C, labelled or not, or for a pair (C, d)."""
    paired = isinstance(given, tuple) and len(given) == 2 and np.iterable(given[0])
    matrix, values = given if paired else (given, 0.0)
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame().T
    if isinstance(matrix, pd.DataFrame) and not isinstance(matrix.columns, pd.RangeIndex):
        find = _position_finder(names)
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


def _hypothesis_from_text(text: str, names: Sequence[str]) -> Hypothesis:
    """Return the hypothesis for equations in the coefficients' names, separated by commas."""
    if not text.strip():
        raise EslLinearError("The hypothesis is empty. Write one like 'x1 = 0'.")
    # patsy needs a name spaced exactly as it wrote it, so it gets simple stand-ins.
    find = _position_finder(names)
    squeezed = _without_spaces(text)
    present = [n for n in names if _without_spaces(n) in squeezed and not re.fullmatch(_NUMBER, n)]
    spelt = (
        "|".join(_name_pattern(name) for name in sorted(present, key=len, reverse=True)) or "(?!)"
    )
    pattern = rf"`([^`]+)`|(?<![\w.])({spelt})(?![\w.\[:])|{_NUMBER}|({_OTHER_NAME})"

    def stand_in(match: re.Match[str]) -> str:
        """Return b0_, b1_, … for a matched coefficient's name, and a number as it is."""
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
            parts = [_parse_constraint(part, len(names)) for part in simple.split(",")]
    except (patsy.PatsyError, ValueError, ZeroDivisionError, AssertionError):
        if re.search(r"\*\*|/[ (]*b\d+_|b\d+_[ )]*\*[ (]*b\d+_", simple):
            raise EslLinearError(
                f"{text!r} has a ratio, a product or a power of coefficients, so it is not linear. "
                "Estimate and test it with fit.delta_method(lambda b: b['x1'] / b['x2']). The "
                "coefficient of an interaction is written with a colon, as in 'x1:x2 = 0'."
            ) from None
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


def _parse_constraint(simple: str, width: int) -> Hypothesis:
    """Return the hypothesis for one equation in the stand-in names b0_, b1_, …."""
    used = list(dict.fromkeys(re.findall(r"b(\d+)_", simple)))
    parsed = patsy.DesignInfo([f"b{j}_" for j in used]).linear_constraint(simple)
    matrix = np.zeros((len(parsed.coefs), width))
    matrix[:, list(map(int, used))] = parsed.coefs
    return Hypothesis(matrix, parsed.constants[:, 0])


def _position_finder(names: Sequence[str]) -> Callable[[str], int]:
    """A function from a coefficient's name, in any spelling, to its position."""
    exact = {name: j for j, name in enumerate(names)}

    @cache
    def loose() -> dict[tuple[str, ...], int]:
        """Return each coefficient's position by its ``name_key``."""
        return {name_key(name): j for name, j in exact.items()}

    def find(name: str) -> int:
        """Return a coefficient's position, or raise an error if there is none of this name."""
        j = exact[name] if name in exact else loose().get(name_key(name))
        if j is None:
            raise _unknown_name_error(name, names)
        return j

    return find


def name_key(name: str) -> tuple[str, ...]:
    """What a name's spellings share, whatever their spaces, quotes, and order in a product."""
    pieces = [""]
    depth = 0
    for letter in _without_spaces(name):
        depth += (letter in "([") - (letter in ")]")
        if letter == ":" and not depth:
            pieces.append("")
        else:
            pieces[-1] += letter
    return tuple(sorted(pieces))


def _without_spaces(name: str) -> str:
    """Return a name with no spaces, and with its single quotes made double."""
    return "".join(name.replace("'", '"').split())


def _name_pattern(name: str) -> str:
    """Return a regular expression that matches a name however its calls are spaced or quoted."""
    if "(" not in name:
        return re.escape(name)
    return r"\s*".join("['\"]" if c == '"' else re.escape(c) for c in _without_spaces(name))


class _UnknownCoefficient(EslLinearError):
    """The error for a name in a hypothesis that is not a coefficient's."""

    name: str


def _unknown_name_error(name: str, names: Sequence[str]) -> EslLinearError:
    """Return the error for a name that is not a coefficient's, with the nearest one."""
    error = _UnknownCoefficient(
        f"There is no coefficient {name!r}.{suggestion(name, names)} "
        f"The coefficients are {listing(names, 12)}."
    )
    error.name = name
    return error


# A user's hypothesis Cβ = d, in the columns of a design.

DEPENDENT = 1e-12  # what rounding leaves of a constraint, of length 1, that others imply
_TYPED = 1e-10  # values that agree to ten digits are meant to be equal


def read_hypothesis(design: Design, given: Any) -> Hypothesis:
    """A user's hypothesis, with a column of C for each of the columns [1, X]."""
    try:
        named = parse_hypothesis(_expand_term_names(design, given), design.names)
    except _UnknownCoefficient as error:
        _refuse_reference_level(design, error.name)
        raise EslLinearError(str(error)) from None
    matrix = np.zeros((len(named.matrix), design.width - 1))
    matrix[:, design.columns] = named.matrix
    return Hypothesis(matrix, named.values)


def _refuse_reference_level(design: Design, name: str) -> None:
    """Raise an error that says so, if ``name`` is the reference level of a factor."""
    for factor, encoding in design.encodings.items():
        if encoding.reduced is None or encoding.reduced.reference is None:
            continue
        level = encoding.levels[encoding.reduced.reference]
        spellings = {*name_key(f"{factor}[T.{level}]"), *name_key(f"{factor}[{level}]")}
        if spellings.intersection(name_key(name)):
            raise EslLinearError(
                f"There is no coefficient {name!r}, because {quoted(level)} is the reference level "
                f"of {factor}. The other levels' coefficients are differences from it, so write 0 "
                "in its place. To estimate the mean at each level, use marginal_means."
            ) from None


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


def _expand_term_names(design: Design, given: Any) -> Any:
    """Return the matrix C for "all these terms' coefficients are 0", if ``given`` names terms.

    Any other hypothesis is returned as it is.
    """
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
    kept = order[:rank]
    others = order[rank:]
    targets = values / lengths
    shares = np.linalg.solve(r[:rank, :rank], r[:rank, rank:])
    slack = np.abs(targets[kept]) @ (_TYPED * np.abs(shares) + 5 * EPS)
    if (np.abs(targets[kept] @ shares - targets[others]) > slack).any():
        raise EslLinearError(
            "The constraints contradict each other, so no coefficients meet them all. "
            "Remove or correct one."
        )
    return Hypothesis(matrix[np.sort(kept)], values[np.sort(kept)])
