"""A design's terms as a search sees them: their columns, and what each needs."""

import itertools
from typing import Any

import numpy as np

from esl_linear._checks import listing, suggestion
from esl_linear._design.design import Design
from esl_linear._design.recoding import change_of_basis
from esl_linear._formula.formula import Term
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def lower_order(terms: list[Term]) -> list[frozenset[int]]:
    """For each term, those of its lower-order terms that the formula has."""
    place = {frozenset(term): j for j, term in enumerate(terms)}
    parents = []
    for term in terms:
        if 2 ** len(term) > len(terms):
            below = [other for other in place if other < set(term)]
        else:
            orders = (itertools.combinations(term, k) for k in range(1, len(term)))
            below = list(map(frozenset, itertools.chain(*orders)))
        parents.append(frozenset(place[other] for other in below if other in place))
    return parents


def own_columns(design: Design, parents: list[frozenset[int]]) -> tuple[list[list[int]], Array]:
    """Columns for each term that are right whichever other terms are in.

    In ``x:g + x:h``, the second term lacks a column only because the first is there. Such a term
    gets the columns that it has alone, as further combinations of [1, X], which are returned too.
    """
    terms, size = list(design.terms), design.width - 1
    columns, extra = list(design.terms.values()), np.zeros((size, 0))
    for j, term in enumerate(terms):
        if all(design.encodings[name].kind != "factor" for name in term):
            continue
        if design.formula.intercept and len(parents[j]) == 2 ** len(term) - 2:
            continue
        alone = design.with_terms(terms[k] for k in sorted({j, *parents[j]}))
        if [alone.labels[c] for c in alone.terms[term]] != [design.labels[c] for c in columns[j]]:
            start = size + extra.shape[1]
            extra = np.hstack([extra, change_of_basis(design, alone)[:-1, alone.terms[term]]])
            columns[j] = list(range(start, size + extra.shape[1]))
    return columns, extra


def find_terms(design: Design, given: Any) -> set[int]:
    """The places of the terms that the user names, however they are spaced or ordered."""
    wanted = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if given is None or not wanted:
        return set()
    variables, terms = design.formula.variables, list(design.terms)
    names = [":".join(term) for term in terms]
    written = [":".join(variables[name].source for name in term) for term in terms]
    place = {_key(text): j for texts in (written, names) for j, text in enumerate(texts)}
    exact = {name: j for j, name in enumerate(names)}
    for name in wanted:
        if not isinstance(name, str) or _key(name) not in place:
            raise EslLinearError(
                f"keep names {name!r}, which is not a term of the formula."
                f"{suggestion(str(name), names)} The terms are {listing(names, 12)}."
            )
    return {exact.get(name, place[_key(name)]) for name in wanted}


def _key(text: str) -> frozenset[str]:
    return frozenset("".join(text.split()).split(":"))
