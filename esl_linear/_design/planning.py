"""Which columns each term gets. patsy decides which factors are coded in full."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import patsy
from patsy.redundancy import pick_contrasts_for_term

from esl_linear._design.encoding import Encoding
from esl_linear._formula.formula import Formula, Term
from esl_linear.errors import EslLinearError

# patsy's planning time grows fourfold with each factor in an interaction.
MAX_CROSSED_FACTORS = 8


class Subterm(NamedTuple):
    """Adjacent columns of one term: the products of its variables' columns."""

    term: Term
    variables: tuple[tuple[str, bool], ...]  # each variable, and whether a factor is coded in full
    width: int


def plan(
    formula: Formula, encodings: dict[str, Encoding], given: tuple[Term, ...] = ()
) -> tuple[Subterm, ...]:
    """The subterms of the design in patsy's order, without the intercept or the ``given`` terms."""
    if instruments := formula.instruments:  # they stand in for the endogenous terms
        own = replace(formula, terms=formula.terms[: -len(instruments)], instruments=())
        controls = tuple(term for term in own.terms if term not in formula.endogenous)
        excluded = plan(replace(own, terms=instruments), encodings, (*controls, *given))
        return plan(own, encodings, given) + excluded
    factors = {name for name in formula.variables if encodings[name].kind == "factor"}
    if not factors and not given:
        return tuple(_numeric_subterm(term, encodings) for term in formula.terms)
    # patsy groups terms by their numeric variables, and plans each group apart from the rest.
    groups: dict[frozenset[str], list[Term]] = {frozenset(): []}
    for term in (*given, *formula.terms):
        groups.setdefault(frozenset(term) - factors, []).append(term)
    subterms = []
    for numeric, terms in groups.items():
        if all(map(factors.isdisjoint, terms)):
            subterms += [_numeric_subterm(term, encodings) for term in terms]
            continue
        spanned: set[Any] = set()  # by the group's earlier terms; patsy adds to it
        if formula.intercept and not numeric:
            pick_contrasts_for_term(patsy.INTERCEPT, numeric, spanned)
        for term in sorted(terms, key=len):
            if len(term) - len(numeric) > MAX_CROSSED_FACTORS:
                raise EslLinearError(
                    f"{':'.join(term)} crosses over {MAX_CROSSED_FACTORS} factors, the limit. "
                    "Combine them into one column first."
                )
            for chosen in pick_contrasts_for_term(patsy.Term(term), numeric, spanned):
                in_full = dict.fromkeys(numeric, True) | chosen
                variables = tuple((name, in_full[name]) for name in term if name in in_full)
                width = math.prod(len(suffixes(encodings[name], full)) for name, full in variables)
                subterms.append(Subterm(term, variables, width))
    return tuple(subterm for subterm in subterms if subterm.term not in given)


def _numeric_subterm(term: Term, encodings: dict[str, Encoding]) -> Subterm:
    if len(term) == 1:
        return Subterm(term, ((term[0], True),), encodings[term[0]].width)
    width = math.prod(encodings[name].width for name in term)
    return Subterm(term, tuple((name, True) for name in term), width)


def suffixes(encoding: Encoding, full: bool) -> tuple[str, ...]:
    """What follows a variable's name in the names of its columns."""
    if (coding := encoding.coding(full)) is not None:
        return coding.suffixes
    return ("",) if encoding.width == 1 else tuple(f"[{j}]" for j in range(encoding.width))
