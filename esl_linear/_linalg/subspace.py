"""Fitted models as subspaces, in the coordinates that R gives to vectors of N values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import Moments, column_norms
from esl_linear._linalg.triangle import noise_of
from esl_linear._types import Array

_MARGIN = 4  # on bounds of rounding error, which are of first order only
_LEAST_ANGLE = 1e-10  # the fast moments keep only about ten digits


@dataclass(frozen=True)
class Subspace:
    """An orthonormal basis of what a model can fit, and its residual."""

    basis: Array
    residual: Array
    noise: Array  # how far rounding could move each basis vector, then the residual

    @classmethod
    def of(cls, moments: Moments, estimate: Estimate, columns: Array | None = None) -> Subspace:
        """Return the subspace of a fit whose [1, X, y] are these ``columns`` of the moments."""
        columns = np.arange(moments.width) if columns is None else columns
        origin = moments.origin.copy()
        origin[columns] = estimate.origin
        moments = moments.about(origin)
        r = moments.r[:, columns]
        noise = noise_of(moments)[columns]
        basis, triangle = np.linalg.qr(r[:, :-1] @ estimate.bread)
        coef = estimate.residual_coef
        noise = np.append(noise[:-1] @ np.abs(estimate.bread), noise @ np.abs(coef))
        return cls(basis * np.sign(np.diag(triangle)), r @ coef, noise)

    @classmethod
    def null_model(cls, moments: Moments, centred: bool) -> Subspace:
        """Return the subspace of the model with only a constant if ``centred``, or else no term."""
        response = moments.about(np.zeros(moments.width)).r[:, -1].copy()
        response[: int(centred)] = 0
        noise = np.append(np.zeros(int(centred)), noise_of(moments)[-1])
        return cls(np.eye(len(response), int(centred)), response, noise)

    def spans(self, other: Subspace) -> bool:
        """Whether this basis can express the other's."""
        return self._spans_vectors(other.basis, other.noise[:-1])

    def contains(self, other: Subspace) -> bool:
        """Whether every fit that the other model allows is one that this model allows."""
        gap = (other.residual - self.residual)[:, None]
        return self.spans(other) and self._spans_vectors(gap, other.noise[-1:] + self.noise[-1])

    def _spans_vectors(self, vectors: Array, noise: Array) -> bool:
        """Return whether each column of ``vectors`` is in the span, to within its ``noise``."""
        inside = self.basis.T @ vectors
        rounding = noise + self.noise[:-1] @ np.abs(inside)
        slack = _MARGIN * rounding + _LEAST_ANGLE * column_norms(vectors)
        return bool((column_norms(vectors - self.basis @ inside) <= slack).all())

    def beyond(self, smaller: Subspace) -> tuple[Array, Array]:
        """Return the directions that this model adds to a smaller one, and y's coordinate on each.

        The directions are orthonormal rows, in the coordinates of this model's basis.
        """
        shared = self.basis.T @ smaller.basis
        added = np.linalg.qr(shared, mode="complete")[0][:, shared.shape[1] :].T
        return added, added @ (self.basis.T @ (smaller.residual - self.residual))
