"""The centred and scaled predictors that every shrinkage method starts from."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.factor import Factor, column_norms
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._types import Array

# The usual SVD finds singular values to an absolute accuracy. Past this ratio of column lengths,
# the small ones need Jacobi's method.
_GRADED = 1e4


class Spectrum(NamedTuple):
    """X = U diag(d) Vᵀ without the directions that are only rounding error."""

    d: Array
    v: Array
    effects: Array  # Uᵀy
    rss: float  # of least squares


class Standardized:
    """[X, y] in a factor's coordinates: centred given an intercept, with X scaled if asked."""

    def __init__(self, factor: Factor, intercept: bool, standardize: bool) -> None:
        self.factor = factor if intercept else factor.about(np.zeros(factor.width))
        self.intercept = intercept
        matrix, noise = self.factor.r[int(intercept) :, 1:], noise_of(self.factor)[1:]
        if not len(matrix):
            matrix = np.zeros((1, len(noise)))
        lengths = column_norms(matrix)
        varying = lengths > noise
        scale = np.where(varying & standardize, lengths / np.sqrt(factor.weight), 1)
        scale[-1] = 1
        self.matrix, self.noise = matrix * (varying / scale), noise / scale
        self.scale = scale[:-1]
        self.unscale = varying[:-1] / self.scale  # 0 for a constant column, whose coefficient is 0

    @cached_property
    def spectrum(self) -> Spectrum:
        """The singular value decomposition, with the rank that least squares finds."""
        triangle = Triangle.in_order(self.matrix, self.noise, len(self.scale))
        x, y = triangle.explained[:, :-1], triangle.explained[:, -1]
        rss = float(np.square(triangle.residual[:, -1]).sum())
        v, d, u = _svd(x.T)
        return Spectrum(d, v, y @ u, rss if rss > triangle.tolerance(-1) ** 2 else 0.0)

    def working(self, slopes: Array, mean: Array | float = 0.0) -> Array:
        """Columns of slopes on the penalised scale, with the intercept that gives ŷ this mean."""
        slopes = slopes * self.unscale[:, None]
        intercepts = (mean - self.factor.offsets[1:-1] @ slopes) * self.intercept
        return np.vstack([intercepts, slopes])

    def candidates(self, slopes: Array, rss: Array, edf: Array, **described: Array) -> Candidates:
        """The models with these columns of slopes."""
        coefs = self.working(slopes, self.factor.offsets[-1])
        return Candidates(self.factor.origin, coefs, rss, edf, described)

    def estimate(self, model: Candidates, root: Array | None = None) -> Estimate:
        """The estimate of a single candidate."""
        size = len(model.coefs)
        return Estimate(
            origin=model.origin,
            coef=model.coefs[:, 0],
            params=model.params()[0],
            unit=np.eye(1, size)[0] * self.intercept,
            root=np.zeros((size, 0)) if root is None else root,
            null=np.zeros((size, 0)),
            rss=float(model.rss[0]),
            trace=float(model.edf[0]) + self.intercept,
            perfect=not model.rss[0],
        )


def _svd(tall: Array) -> tuple[Array, Array, Array]:
    """A, d and B with tall = A diag(d) Bᵀ."""
    lengths = column_norms(tall.T)
    if tall.size and lengths.max() > _GRADED * lengths[lengths > 0].min():
        d, left, right, work, _, failed = lapack.dgejsv(tall, joba=2, jobr=0, jobp=0)
        if not failed:
            return left, d * (work[0] / work[1]), right
    left, d, right = np.linalg.svd(tall, full_matrices=False)
    return left, d, right.T
