"""Per-row quantities, from a second pass over the blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from esl_linear._data.sample import Sample
from esl_linear._data.source import total
from esl_linear._data.table import Table, blocks, combination
from esl_linear._design.design import Design
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array

FULL_LEVERAGE = 1 - 1e-9  # above this, 1 − h has too few digits to divide by
_ALL_EQUAL = 1e-24  # a variance of scaled residuals below this is rounding error
_RUN = 2**15


def residuals(design: Design, estimate: Estimate, table: Table) -> Array:
    """y − ŷ for the rows used."""
    return combination(design, table, estimate.origin, estimate.residual_coef)


def predictions(design: Design, estimate: Estimate, table: Table) -> Array:
    """ŷ for the rows used."""
    coef = np.append(estimate.coef, 0)
    return combination(design, table, estimate.origin, coef) + estimate.origin[-1]


def orthonormal_blocks(
    design: Design, estimate: Estimate, table: Table
) -> Iterator[tuple[slice, Array, Array]]:
    """Blocks of Uᵀ, where U = √W Z T gives the hat matrix UUᵀ, with √w times the residuals."""
    both = np.zeros((estimate.root.shape[1] + 1, design.width))
    both[:-1, :-1], both[-1] = estimate.root.T, estimate.residual_coef
    for span, block in blocks(design, table, estimate.origin, weighted=True):
        product = both @ block.T
        yield span, product[:-1], product[-1]


def leverages(design: Design, estimate: Estimate, table: Table) -> Array:
    """The diagonal of the hat matrix."""
    out = np.empty(table.n_used)
    for span, basis, _ in orthonormal_blocks(design, estimate, table):
        np.einsum("ij,ij->j", basis, basis, out=out[span])
    out[out > FULL_LEVERAGE] = 1
    return out


class ResidualShape(NamedTuple):
    """How far the weighted residuals are from normal and independent."""

    skew: float = math.nan
    kurtosis: float = math.nan
    jarque_bera: float = math.nan
    durbin_watson: float = math.nan

    @property
    def normality_pvalue(self) -> float:
        """The tail of χ² with 2 degrees of freedom at the Jarque–Bera statistic."""
        return math.exp(-self.jarque_bera / 2)


@dataclass(frozen=True)
class _Sums:
    """Power sums 0 to 4, then the sum of squared steps; and the first and last value."""

    sums: Array
    ends: tuple[float, ...] = ()

    def __add__(self, other: _Sums) -> _Sums:
        sums, ends = self.sums + other.sums, self.ends + other.ends
        if len(ends) == 4:
            sums[5] += (ends[2] - ends[1]) ** 2
        return _Sums(sums, ends[:1] + ends[-1:])


def residual_shape(sample: Sample, estimate: Estimate) -> ResidualShape:
    """Skew, kurtosis, Jarque–Bera and Durbin–Watson, in one pass."""
    if estimate.perfect or not estimate.rss:
        return ResidualShape()
    n, moments = sample.moments.nobs, sample.moments.about(estimate.origin)
    # Powers of scaled residuals about their approximate mean neither overflow nor cancel.
    scale = math.sqrt(estimate.rss / n)
    centre = moments.offsets @ estimate.residual_coef * math.sqrt(moments.weight / n) / scale
    work = partial(_sums, sample.design, estimate, scale, centre)
    _, m1, m2, m3, m4, steps = sample.source.reduce("The summary", work, total).sums / n
    variance = m2 - m1**2
    if not variance > _ALL_EQUAL:
        return ResidualShape(durbin_watson=float(steps))
    skew = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
    jarque_bera = n * (skew**2 + (kurtosis - 3) ** 2 / 4) / 6
    return ResidualShape(*map(float, (skew, kurtosis, jarque_bera, steps)))


def _sums(design: Design, estimate: Estimate, scale: float, centre: float, table: Table) -> _Sums:
    every = combination(design, table, estimate.origin, estimate.residual_coef / scale)
    found = _Sums(np.zeros(6))
    for start in range(0, table.n_used, _RUN):
        span = slice(start, start + _RUN)
        e = every[span]
        if (root_weights := table.root_weights(span)) is not None:
            e *= root_weights
        e -= centre
        square, steps = e * e, np.diff(e)
        products = (np.einsum("i,i", *pair) for pair in ((square, e), (square,) * 2, (steps,) * 2))
        found += _Sums(np.array([len(e), e.sum(), square.sum(), *products]), (e[0], e[-1]))
    return found
