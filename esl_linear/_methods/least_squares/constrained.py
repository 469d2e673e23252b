"""Least squares under Cβ = d, by solving the constraints for some of the coefficients."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg

from esl_linear._data.sample import Sample
from esl_linear._formula.hypotheses import (
    Hypothesis,
    independent,
    read_hypothesis,
    spelt_constraints,
)
from esl_linear._inference.covariance.base import classical
from esl_linear._inference.fit import Fit, total_squares
from esl_linear._linalg.least_squares import least_squares, working_origin
from esl_linear._linalg.moments import Moments
from esl_linear._types import Array

_SOLVE_ERROR = 1e-14  # what rounding leaves of a solution that should be 0


@dataclass(frozen=True)
class _Substituted(Moments):
    """Combined columns. Where they cancel, they keep the rounding error of what went into them."""

    ingredients: Array = field(kw_only=True)

    @classmethod
    def of(cls, moments: Moments, transform: Array) -> _Substituted:
        combined, sizes = moments.combine(transform), moments.sizes @ np.abs(transform)
        return cls(**vars(combined), ingredients=sizes)

    @property
    def sizes(self) -> Array:
        return self.ingredients


def constrained_fit(sample: Sample, given: Any) -> Fit:
    """The best fit among coefficients that meet the constraints."""
    design = sample.design
    stated = read_hypothesis(design, given)
    hypothesis = independent(stated)
    constant = () if hypothesis.matrix[:, list(design.constant)].any() else design.constant
    moments = sample.moments.about(working_origin(sample.moments, constant))
    free, basis, start = _solutions(hypothesis, design.regressors, moments.sizes[:-1])
    transform = np.zeros((design.width, len(free) + 2))
    transform[:-1, 1:-1], transform[:-1, -1] = basis, -start
    transform[0, 0] = transform[-1, -1] = 1  # the constant comes first, whether or not it is free
    own = np.arange(1, len(free) + 1)
    substituted = _Substituted.of(moments, transform)
    inner = least_squares(substituted, own, own[np.isin(free, constant)].tolist()).estimate

    params = start + basis @ np.nan_to_num(inner.params[1:])
    params[free[np.isnan(inner.params[1:])]] = np.nan
    estimate = replace(
        inner,
        origin=moments.origin,
        coef=start + basis @ inner.coef[1:],
        params=params,
        constant=basis @ inner.constant[1:],
        bread=basis @ inner.bread[1:],
        null=basis @ inner.null[1:],
    )
    tss, constraints = total_squares(sample), tuple(spelt_constraints(design, stated))
    return Fit(sample, estimate, tss, tss - estimate.rss, classical(estimate), constraints)


def _solutions(hypothesis: Hypothesis, columns: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """The free columns, and B and b such that the solutions are b + Bβ_free."""
    matrix, values = hypothesis
    scaled = matrix / np.where(sizes > 0, sizes, 1)
    scaled /= np.abs(scaled).max(axis=1, keepdims=True)
    fixed = linalg.qr(scaled, mode="r", pivoting=True)[1][: len(matrix)]
    free = np.setdiff1d(columns, fixed)
    sides = np.column_stack([-matrix[:, free], values])
    inverse = np.linalg.inv(matrix[:, fixed])
    solved = np.linalg.solve(matrix[:, fixed], sides)
    solved[np.abs(solved) < _SOLVE_ERROR * (np.abs(inverse) @ np.abs(sides))] = (
        0  # fixed means fixed
    )
    basis, start = np.eye(matrix.shape[1])[:, free], np.zeros(matrix.shape[1])
    basis[fixed], start[fixed] = solved[:, :-1], solved[:, -1]
    return free, basis, start
