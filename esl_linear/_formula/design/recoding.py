"""Express one coding of a model in the columns of another, and the columns that each term needs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from esl_linear._checks import listing, suggestion
from esl_linear._formula.design.design import Design
from esl_linear._formula.formula import Term
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Express one coding of a model in the columns of another, without the data.

_MISFIT = 1e-8  # made-up values are near 1, so a larger residual is not rounding
_NEARLY_WHOLE = 1e-11  # most shares are whole numbers, which lstsq misses by rounding


def change_of_basis(
    design: Design, other: Design, centres: Mapping[str, Array] | None = None
) -> Array:
    """B such that the columns [1, X, y] of ``other`` are those of ``design`` times B.

    In ``other``, numeric variables are less any ``centres``.
    """
    position = {label: j for j, label in enumerate(design.labels)}
    same = all(other.encodings[name] is design.encodings[name] for name in other.encodings)
    basis = np.zeros((design.width, other.width))
    basis[0, 0] = basis[-1, -1] = 1
    if same and not centres and all(label in position for label in other.labels):
        basis[[position[label] for label in other.labels], np.arange(other.width - 1)] = 1
        return basis
    # The relation holds for any data, so made-up rows that cover every cell reveal it.
    values, count = _made_up_rows(design)
    centred = values | {name: values[name] - centre for name, centre in (centres or {}).items()}
    have = _design_matrix(design, values, count)
    want = _design_matrix(other, centred, count)
    have = have[:, design.regressors]
    want = want[:, 1:-1]
    shares = np.linalg.lstsq(have, want, rcond=None)[0]
    if not np.allclose(have @ shares, want, rtol=0, atol=_MISFIT):
        raise EslLinearError(
            "A contrast matrix leaves out some differences between levels, so the model cannot be "
            "recoded. Use a full set of contrasts."
        )
    whole = np.round(shares)
    basis[design.regressors, 1:-1] = np.where(np.abs(shares - whole) < _NEARLY_WHOLE, whole, shares)
    return basis


def _made_up_rows(design: Design) -> tuple[dict[str, Array], int]:
    """Return random values for each variable, and their number of rows.

    The rows cover every cell of every term several times, so the design has its full rank on them.
    """
    random = np.random.default_rng(0)
    encodings = {name: design.encodings[name] for name in design.formula.variables}
    grids = []
    for term in design.formula.terms:
        factors = [name for name in term if encodings[name].kind == "factor"]
        cells = list(itertools.product(*(range(len(encodings[name].levels)) for name in factors)))
        repeats = 2 + 2 * math.prod(encodings[name].width for name in term)
        grids.append((factors, np.array(cells * repeats, int)))
    count = sum(len(grid) for _, grid in grids)
    values = {
        name: random.integers(len(encoding.levels), size=count)
        if encoding.kind == "factor"
        else random.standard_normal((count, encoding.width) if encoding.width > 1 else count)
        for name, encoding in encodings.items()
    }
    start = 0
    for factors, grid in grids:
        for name, codes in zip(factors, grid.T):
            values[name][start : start + len(grid)] = codes
        start += len(grid)
    return values, count


def _design_matrix(design: Design, values: dict[str, Array], count: int) -> Array:
    """Return the columns [1, X, y] for ``count`` rows with these values."""
    out = np.empty((count, design.width), order="F")
    design.pooled.fill(values, slice(None), np.zeros(design.width), out)
    return out


# A design's terms as a search sees them: their columns, and what each needs.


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


def standalone_columns(
    design: Design, parents: list[frozenset[int]]
) -> tuple[list[list[int]], Array]:
    """Columns for each term that are right whichever other terms are in.

    In ``x:g + x:h``, the second term lacks a column only because the first is there. Such a term
    gets the columns that it has alone, as further combinations of [1, X], which are returned too.
    """
    terms = list(design.terms)
    size = design.width - 1
    columns = list(design.terms.values())
    extra = np.zeros((size, 0))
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


def find_terms(design: Design, given: str | Iterable[str] | None) -> set[int]:
    """The places of the terms that the user names, however they are spaced or ordered."""
    if given is None:
        return set()
    wanted = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not wanted:
        return set()
    variables = design.formula.variables
    terms = list(design.terms)
    names = [":".join(term) for term in terms]
    written = [":".join(variables[name].source for name in term) for term in terms]
    place = {_term_key(text): j for texts in (written, names) for j, text in enumerate(texts)}
    exact = {name: j for j, name in enumerate(names)}
    for name in wanted:
        if not isinstance(name, str) or _term_key(name) not in place:
            raise EslLinearError(
                f"keep names {name!r}, which is not a term of the formula."
                f"{suggestion(str(name), names)} The terms are {listing(names, 12)}."
            )
    return {exact.get(name, place[_term_key(name)]) for name in wanted}


def _term_key(text: str) -> frozenset[str]:
    """Return what all the spellings of a term share: its set of variables, without spaces."""
    return frozenset("".join(text.split()).split(":"))
