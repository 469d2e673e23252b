"""Linear hypotheses Cβ = d about a fit's coefficients, and their Wald tests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from esl_linear._checks import listing
from esl_linear._formula.hypotheses import DEPENDENT, Hypothesis, independent
from esl_linear._inference.covariance.base import Reference, Wald
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._linalg.estimate import Subspace
from esl_linear._linalg.moments import column_norms, triangular_inverse
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_CANCELLED = 1e-10  # what rounding leaves of rows, of about length 1, that cancel


@dataclass(frozen=True)
class Contrasts:
    """Linear functions of a fit's coefficients. Tests, predictions and effects are all these."""

    fit: PointFit
    working: Array  # a row for each, in working coordinates
    given: Array | None = None  # their values, if known better than the rows would give them
    absorbed: Array | None = None  # a row for each, over effects that have no coefficient
    noise: Array | None = None  # the variance that a new reading adds to each

    @classmethod
    def of(cls, fit: PointFit, rows: Array) -> Contrasts:
        """Return the functions aᵀβ, for rows a over the columns [1, X]."""
        return cls(fit, fit.estimate.working(rows))

    @cached_property
    def estimable(self) -> Array:
        """Whether the data determine each function."""
        return self.fit.estimate.estimable(self.working) & ~self.needs_absorbed

    @property
    def needs_absorbed(self) -> Array:
        """Whether each depends on a main effect that the absorbed factors hold."""
        if self.absorbed is None:
            return np.zeros(len(self.working), bool)
        return np.abs(self.absorbed).max(axis=1, initial=0) > _CANCELLED

    @property
    def values(self) -> Array:
        """The estimates; NaN for those that are not estimable."""
        estimate = self.fit.estimate
        values = self.given
        if values is None:
            level = self.working @ estimate.constant * estimate.origin[-1]
            values = self.working @ estimate.coef + level
        return np.where(self.estimable, values, np.nan)

    @cached_property
    def sd(self) -> Array:
        """The standard errors; NaN where there is none."""
        return np.where(self.estimable, np.sqrt(self.variances), np.nan)

    @property
    def variances(self) -> Array:
        """The variances, whether or not the functions are estimable."""
        fit = self.fit
        if not isinstance(fit, Fit):
            return np.full(len(self.working), np.nan)
        variances = fit.covariance.contrast_variances(fit.estimate, self.working)
        if fit.constraints:  # a contrast that the constraints fix keeps only rounding error
            sizes = np.abs(self.working) @ np.abs(fit.estimate.bread)
            fixed = column_norms((self.working @ fit.estimate.bread).T)
            variances[fixed < DEPENDENT * column_norms(sizes.T)] = 0
        return variances if self.noise is None else variances + self.noise

    @cached_property
    def reference(self) -> Reference:
        """The distribution of their z-scores."""
        if not isinstance(self.fit, Fit):
            return Reference(np.nan)
        return self.fit.reference_of(self.working @ self.fit.estimate.bread)

    @property
    def cautions(self) -> list[str]:
        """What a table of their tests must say."""
        if not isinstance(self.fit, Fit):
            return []
        working = self.working if self.estimable.all() else self.working[self.estimable]
        return self.fit.cautions(working @ self.fit.estimate.bread)

    def cov(self) -> Array:
        """Return their covariance matrix, with NaN for those that have no standard error."""
        matrix = np.full((len(self.working),) * 2, np.nan)
        if isinstance(self.fit, Fit):
            matrix = self.fit.covariance.contrast_matrix(self.fit.estimate, self.working)
        matrix += 0 if self.noise is None else np.diag(self.noise)
        lost = np.isnan(self.sd)
        matrix[lost] = matrix[:, lost] = np.nan
        return matrix

    def scaled(self, factors: Array, values: Array | None = None) -> Contrasts:
        """Return each times its factor; or with ``values``, functions that have these slopes."""
        rows = factors[:, None]
        absorbed = None if self.absorbed is None else rows * self.absorbed
        noise = None if self.noise is None else factors**2 * self.noise
        values = factors * self.values if values is None else values
        return Contrasts(self.fit, rows * self.working, values, absorbed, noise)

    def combined(self, weights: Array) -> Contrasts:
        """Return a weighted sum of the functions for each row of weights."""
        given, absorbed = (None if x is None else weights @ x for x in (self.given, self.absorbed))
        return Contrasts(self.fit, weights @ self.working, given, absorbed)

    @classmethod
    def stacked(cls, parts: Sequence[Contrasts]) -> Contrasts:
        """Return several sets of functions of one fit, one after another."""
        arrays = zip(*((part.working, part.given, part.absorbed) for part in parts))
        working, given, absorbed = (
            None if pieces[0] is None else np.concatenate(pieces) for pieces in arrays
        )
        assert working is not None
        return cls(parts[0].fit, working, given, absorbed)

    @property
    def independent(self) -> Contrasts:
        """As many of them as are linearly independent."""
        directions = self.working @ self.fit.estimate.bread
        triangle, order = linalg.qr(directions.T, mode="r", pivoting=True)
        sizes = np.abs(np.diag(triangle))
        return self[np.sort(order[: np.count_nonzero(sizes > _CANCELLED * sizes.max(initial=0))])]

    def __getitem__(self, rows: Array) -> Contrasts:
        given, absorbed, noise = (
            None if x is None else x[rows] for x in (self.given, self.absorbed, self.noise)
        )
        return Contrasts(self.fit, self.working[rows], given, absorbed, noise)

    def __sub__(self, other: Contrasts) -> Contrasts:
        pairs = (self.given, other.given), (self.absorbed, other.absorbed)
        given, absorbed = (None if a is None or b is None else a - b for a, b in pairs)
        return Contrasts(self.fit, self.working - other.working, given, absorbed)


def contrasts(fit: Fit, matrix: Array) -> Contrasts:
    """Return the left sides Cβ of a hypothesis, or raise if one is not estimable."""
    found = Contrasts.of(fit, matrix)
    if not found.estimable.all():
        raise EslLinearError(
            "The contrast is not estimable: its value depends on the aliased "
            f"{listing(fit.aliased)}, which the data cannot separate from other columns. "
            "Test a contrast that does not, such as a difference between cells that have rows."
        )
    single = np.count_nonzero(matrix, axis=1) == 1  # params has more digits of the intercept
    given = np.where(single, matrix @ np.nan_to_num(fit.estimate.params), found.values)
    return replace(found, given=given)


def joint_test(fit: Fit, hypothesis: Hypothesis) -> Wald:
    """Return the F-test of all of a hypothesis's constraints at once."""
    matrix, values = independent(hypothesis)
    if fit.constraints:
        _refuse_if_constrained(fit, matrix)
    estimate = fit.estimate
    working = contrasts(fit, matrix).working
    sd = column_norms(estimate.bread.T)
    free = sd > 0
    values = values - matrix @ estimate.constant * estimate.origin[-1]
    values -= working[:, ~free] @ estimate.coef[~free]
    rows, values = _eliminate(working[:, free], values, sd[free])
    return wald(fit, rows @ estimate.bread[free], rows @ estimate.coef[free] - values)


def _eliminate(matrix: Array, values: Array, sd: Array) -> tuple[Array, Array]:
    """Return equivalent constraints, each without the least certain coefficient of those before.

    A large offset or a tiny unit can make one coefficient swamp the others in several rows.
    """
    scale = np.ldexp(1.0, np.frexp(sd)[1])  # powers of two, which add no rounding error
    lower, upper = linalg.lu((matrix * scale).T, permute_l=True)
    return lower.T / scale, values @ triangular_inverse(upper)


def _refuse_if_constrained(fit: Fit, matrix: Array) -> None:
    """Raise if the constraints that the model was fitted under already fix part of a hypothesis."""
    root = fit.estimate.bread
    working = fit.estimate.working(matrix)
    sizes = column_norms((np.abs(working) @ np.abs(root)).T)
    scaled = working @ root / np.where(sizes > 0, sizes, 1)[:, None]
    if not root.size or np.linalg.matrix_rank(scaled, tol=DEPENDENT) < len(matrix):
        raise EslLinearError(
            f"The fit's constraints ({'; '.join(fit.constraints)}) already fix part of this "
            "hypothesis. Test it on the unconstrained fit, or leave that part out."
        )


# Wald tests, which for the classical covariance are the exact F-tests.


def wald(fit: Fit, directions: Array, effects: Array, given: int = 0) -> Wald:
    """Return the F-test that some independent contrasts, estimated as ``effects``, are zero.

    The first ``given`` contrasts are taken to be zero already, and are not tested.
    """
    if len(effects) == given:
        return fit.covariance.no_test(0, 0.0)
    basis, triangle = np.linalg.qr(directions.T)
    return fit.f_test(basis, effects @ triangular_inverse(triangle), given)


def overall_test(fit: Fit) -> Wald:
    """Return the F-test of the model against a constant alone, or its absorbed factors, or zero."""
    return fit.cache.get("overall", partial(_overall_test, fit))


def _overall_test(fit: Fit) -> Wald:
    """Return ``overall_test``, computed afresh."""
    sample = fit.sample
    estimate = fit.estimate
    if not fit.is_least_squares:
        return wald(fit, *slope_contrasts(fit))
    if fit.tests_by_squares and not (fit.constraints or sample.design.absorbed):
        return fit.covariance.of_squares(fit.ess, int(estimate.trace) - sample.has_constant)
    null = Subspace.null_model(sample.moments, sample.has_constant)
    if fit.constraints and not fit.subspace.contains(null):
        problem = "There is no overall F-test: the constraints rule out a model with no effects."
        return fit.covariance.no_test(0, math.nan, problem)
    return wald(fit, *fit.subspace.beyond(null))


def slope_contrasts(fit: Fit) -> tuple[Array, Array]:
    """Return the directions and values of contrasts that are all 0 just when ŷ is constant."""
    estimate = fit.estimate
    kept = estimate.bread.any(axis=1)
    centred = fit.sample.moments.about(estimate.origin).r[int(fit.sample.has_constant) :, :-1]
    scale = column_norms(centred).clip(np.finfo(float).tiny)
    count = int(kept.sum()) - fit.sample.has_constant
    rows = np.linalg.svd(centred * kept / scale)[2][:count] * scale
    return rows @ estimate.bread, rows @ estimate.coef
