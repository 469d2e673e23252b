"""Recode interactions whose margins the absorbed factors explain, as if those were terms."""

import itertools
import math
from dataclasses import replace

import numpy as np

from esl_linear._design.design import Design
from esl_linear._design.planning import Subterm, plan, suffixes
from esl_linear._design.recoding import change_of_basis
from esl_linear._formula.formula import Term
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import Moments, column_norms
from esl_linear._linalg.triangle import noise_of
from esl_linear.errors import EslLinearError


def with_margins_absorbed(design: Design, moments: Moments) -> tuple[Design, Moments]:
    """In ``C(period):treated | state``, treated is explained, so period loses its reference."""
    if not (within := design.level_effects) or not (absent := _absent_margins(design)):
        return design, moments
    if not least_squares(moments, design.columns, design.constant).estimate.null.size:
        return design, moments
    margins = tuple(margin for margin in absent if _is_explained(design, moments, margin))
    if not margins:
        return design, moments
    recoded = replace(
        design, margins=margins, subterms=plan(design.formula, design.encodings, margins)
    )
    basis = change_of_basis(design, recoded)
    within = replace(within, effects=within.of(basis.T))
    return replace(recoded, within=within), moments.combine(basis)


def _absent_margins(design: Design) -> list[Term]:
    """Each interaction less some of its factors, unless that is a term."""
    found: dict[frozenset[str], Term] = {}
    for term in design.formula.terms:
        factors = [name for name in term if design.encodings[name].kind == "factor"]
        for size in range(1, min(len(factors), len(term) - 1) + 1):
            for without in itertools.combinations(factors, size):
                margin = tuple(name for name in term if name not in without)
                found.setdefault(frozenset(margin), margin)
    terms = set(map(frozenset, design.formula.terms))
    return [margin for names, margin in found.items() if names not in terms]


def _is_explained(design: Design, moments: Moments, margin: Term) -> bool:
    width = math.prod(len(suffixes(design.encodings[name], True)) for name in margin)
    cells = Subterm(margin, tuple((name, True) for name in margin), width)
    try:
        basis = change_of_basis(design, replace(design, subterms=(cells,)))[:, 1:-1]
    except EslLinearError:  # a partial set of contrasts does not span the margin
        return False
    return bool((column_norms(moments.r[1:] @ basis) <= noise_of(moments) @ np.abs(basis)).all())
