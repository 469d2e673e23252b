"""Least squares under Cβ = d, by solving the constraints for some of the coefficients."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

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
from esl_linear._types import Array, Constraints

_SOLVE_ERROR = 1e-14  # what rounding leaves of a solution that should be 0


@dataclass(frozen=True)
class _SubstitutedMoments(Moments):
    """The moments of combined columns, with the rounding error of what went into them."""

    sizes_before_cancelling: Array = field(kw_only=True)

    @classmethod
    def of(cls, moments: Moments, transform: Array) -> _SubstitutedMoments:
        """Return the moments of the columns [1, X, y] @ transform."""
        combined = moments.combine(transform)
        sizes = moments.sizes @ np.abs(transform)
        return cls(**vars(combined), sizes_before_cancelling=sizes)

    @property
    def sizes(self) -> Array:
        """The lengths that set each column's rounding error."""
        return self.sizes_before_cancelling


def constrained_fit(sample: Sample, given: Constraints) -> Fit:
    """Return the least-squares fit among the coefficients that meet the ``given`` constraints."""
    design = sample.design
    stated = read_hypothesis(design, given)
    hypothesis = independent(stated)
    # The columns may be centred only if no constraint involves the constant.
    constant = () if hypothesis.matrix[:, list(design.constant)].any() else design.constant
    moments = sample.moments.about(working_origin(sample.moments, constant))
    free, basis, start = _solutions(hypothesis, design.regressors, moments.sizes[:-1])
    # With β = start + basis·γ, the problem is least squares of y − X·start on X·basis.
    transform = np.zeros((design.width, len(free) + 2))
    transform[:-1, 1:-1] = basis
    transform[:-1, -1] = -start
    transform[0, 0] = transform[-1, -1] = 1  # the constant comes first, whether or not it is free
    columns = np.arange(1, len(free) + 1)
    substituted = _SubstitutedMoments.of(moments, transform)
    inner = least_squares(substituted, columns, columns[np.isin(free, constant)].tolist()).estimate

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
    tss = total_squares(sample)
    constraints = tuple(spelt_constraints(design, stated))
    return Fit(sample, estimate, tss, tss - estimate.rss, classical(estimate), constraints)


class _Solutions(NamedTuple):
    """All the coefficients that meet some constraints: start + basis @ (the free coefficients)."""

    free: Array  # the columns whose coefficients may take any value
    basis: Array
    start: Array


def _solutions(hypothesis: Hypothesis, columns: Array, sizes: Array) -> _Solutions:
    """Return the solutions of the constraints, given each column's length for scale."""
    matrix, values = hypothesis
    scaled = matrix / np.where(sizes > 0, sizes, 1)
    scaled /= np.abs(scaled).max(axis=1, keepdims=True)
    # Pivoting picks the coefficients that can be solved for most accurately.
    fixed = linalg.qr(scaled, mode="r", pivoting=True)[1][: len(matrix)]
    free = np.setdiff1d(columns, fixed)
    sides = np.column_stack([-matrix[:, free], values])
    inverse = np.linalg.inv(matrix[:, fixed])
    solved = np.linalg.solve(matrix[:, fixed], sides)
    # Without this, rounding would give a fixed coefficient a tiny standard error.
    solved[np.abs(solved) < _SOLVE_ERROR * (np.abs(inverse) @ np.abs(sides))] = 0
    basis = np.eye(matrix.shape[1])[:, free]
    basis[fixed] = solved[:, :-1]
    start = np.zeros(matrix.shape[1])
    start[fixed] = solved[:, -1]
    return _Solutions(free, basis, start)
