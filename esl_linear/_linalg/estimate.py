"""A fitted linear function in the one form that every method produces, and the subspace that it
can fit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from esl_linear._linalg.moments import EPS, Moments, column_norms
from esl_linear._linalg.triangle import noise_of
from esl_linear._types import Array

_ESTIMABLE = 1e-8  # the share of a contrast outside the row space that rounding can explain
_SHIFT_ERROR = 64 * EPS  # what subtracting the origin from a row may lose, in proportion


class _OnFirstUse:
    """A field that holds an array, or a function that computes it when it is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Array:
        if instance is None:  # so that a subclass does not take this for a default value
            raise AttributeError(self._name)
        held = vars(instance)
        if callable(held[self._name]):
            held[self._name] = held[self._name]()
        return held[self._name]

    def __set__(self, instance: object, value: Array | Callable[[], Array]) -> None:
        vars(instance)[self._name] = value


@dataclass(frozen=True)
class Estimate:
    """Coefficients for the columns [1, X] of some moments.

    Predictions and variances are computed about ``origin``, where large offsets cancel exactly:
    ŷ = origin[-1] + ([1, x] − origin[:-1]) · coef. These are the *working* coordinates.
    """

    origin: Array
    coef: Array
    params: Array  # in the data's own coordinates; NaN where aliased
    constant: Array  # the combination of columns that makes the constant, which absorbs the origin
    # T, in Var(coef) = T M Tᵀ. It has no columns if ŷ is not linear in y. On wide data it is as
    # large as the data, and predictions do not need it, so a function may be given in its place.
    bread: Array
    null: Array  # one column for each aliased one: a combination that is zero on the fitted rows
    rss: float
    trace: float  # of the hat matrix: the degrees of freedom spent
    df_resid: float
    perfect: bool = False  # the residuals are no more than rounding error
    null_slack: Array | None = None  # how far from zero rounding leaves ``null`` in a fitted row
    absorbed: int = 0  # the part of the trace that absorbed factors spend

    @property
    def residual_coef(self) -> Array:
        """The combination of the working columns [1, X, y] that gives the residual."""
        return np.append(-self.coef, 1.0)

    @property
    def shrunken(self) -> bool:
        """Whether the fit is biased towards zero, as ridge is, and so is not a projection."""
        return self.trace != self.bread.shape[1] + self.absorbed

    @property
    def aliased(self) -> Array:
        """The positions of the columns that have no coefficient, as they repeat earlier ones."""
        return np.flatnonzero(np.isnan(self.params))

    def working(self, contrasts: Array) -> Array:
        """Return each row a of contrasts aᵀβ as the row that gives it from ``coef``."""
        return contrasts - np.outer(contrasts @ self.constant, self.origin[:-1])

    def in_data_units(self, working: Array) -> Array:
        """Return the change in ``params`` for each column of changes in ``coef``."""
        return working - np.outer(self.constant, self.origin[:-1] @ working)

    @property
    def directions(self) -> Array:
        """A row aᵀT for each parameter, where a picks it out. Its variance is aᵀT M Tᵀa."""
        return self.in_data_units(self.bread)

    def estimable(self, working: Array, data: bool = False) -> Array:
        """Return whether each contrast lies in the span of the fitted rows, and so has an estimate.

        With ``data``, the contrasts are new rows, which may be as inexact as the fitted ones.
        """
        if not self.null.size:
            return np.ones(len(working), dtype=bool)
        # A contrast is estimable exactly when it is orthogonal to the null space of the design.
        shift = np.outer(np.abs(working @ self.constant), np.abs(self.origin[:-1]))
        slack = (_ESTIMABLE * np.abs(working) + _SHIFT_ERROR * shift) @ np.abs(self.null)
        if data and self.null_slack is not None:
            slack += self.null_slack
        return (np.abs(working @ self.null) <= slack).all(axis=1)


# Set here, since a value in the class itself would read as the default of the field.
type.__setattr__(Estimate, "bread", _OnFirstUse("bread"))

# Fitted models as subspaces, in the coordinates that R gives to vectors of N values.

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
