"""Express one coding of a model in the columns of another, without the data."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from esl_linear._design.design import Design
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
    have, want = _matrix(design, values, count), _matrix(other, centred, count)
    have, want = have[:, design.regressors], want[:, 1:-1]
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


def _matrix(design: Design, values: dict[str, Array], count: int) -> Array:
    out = np.empty((count, design.width), order="F")
    design.pooled.fill(values, slice(None), np.zeros(design.width), out)
    return out
