"""Which columns each term gets. patsy decides, from stand-ins that hold no rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy

from esl_linear._design.encoding import Encoding
from esl_linear._formula.formula import Formula, Term
from esl_linear.errors import EslLinearError

# patsy's planning time grows fourfold with each factor in an interaction.
MAX_CROSSED_FACTORS = 8


@dataclass(frozen=True)
class Subterm:
    """Adjacent columns of one term: the products of its variables' columns."""

    term: Term
    variables: tuple[tuple[str, bool], ...]  # each variable, and whether a factor is coded in full
    width: int


class _StandIn:
    """What patsy asks of a variable. Two levels show which coding it would choose."""

    origin = None

    def __init__(self, name: str, categorical: bool) -> None:
        self.label, self.categorical = name, categorical

    def name(self) -> str:
        return str(id(self))

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        return np.empty(0, bool if self.categorical else float)


def plan(formula: Formula, encodings: dict[str, Encoding]) -> tuple[Subterm, ...]:
    """The parts of the design in patsy's order, without the intercept."""
    factors = {name for name in formula.variables if encodings[name].kind == "factor"}
    # patsy groups terms by their numeric variables, and plans each group apart from the rest.
    groups: dict[frozenset[str], list[Term]] = {frozenset(): []}
    for term in formula.terms:
        groups.setdefault(frozenset(term) - factors, []).append(term)
    parts = []
    for numeric, terms in groups.items():
        if any(factors.intersection(term) for term in terms):
            planned = _ask_patsy(terms, factors, formula.intercept and not numeric)
        else:
            planned = [(term, tuple((name, True) for name in term)) for term in terms]
        for term, variables in planned:
            width = math.prod(len(suffixes(encodings[name], full)) for name, full in variables)
            parts.append(Subterm(term, variables, width))
    return tuple(parts)


def _ask_patsy(
    terms: list[Term], factors: set[str], intercept: bool
) -> list[tuple[Term, tuple[tuple[str, bool], ...]]]:
    for term in terms:
        if len(factors.intersection(term)) > MAX_CROSSED_FACTORS:
            raise EslLinearError(
                f"{':'.join(term)} crosses over {MAX_CROSSED_FACTORS} factors, the limit. "
                "Combine them into one column first."
            )
    stand_ins = {name: _StandIn(name, name in factors) for term in terms for name in term}
    asked = {patsy.Term([stand_ins[name] for name in term]): term for term in terms}
    (info,) = patsy.design_matrix_builders(
        [[patsy.INTERCEPT] * intercept + list(asked)], lambda: iter([{}]), patsy.EvalEnvironment([])
    )
    planned = []
    for term, subterms in info.term_codings.items():
        for subterm in subterms if term in asked else ():
            reduced = {f for f, c in subterm.contrast_matrices.items() if c.matrix.shape[1] == 1}
            planned.append(
                (asked[term], tuple((f.label, f not in reduced) for f in subterm.factors))
            )
    return planned


def suffixes(encoding: Encoding, full: bool) -> tuple[str, ...]:
    """What follows a variable's name in the names of its columns."""
    if (coding := encoding.coding(full)) is not None:
        return coding.suffixes
    return ("",) if encoding.width == 1 else tuple(f"[{j}]" for j in range(encoding.width))
