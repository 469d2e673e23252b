"""Wald tests, which for the classical covariance are the exact F-tests."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from esl_linear._covariance.base import Wald
from esl_linear._estimation.fit import Fit
from esl_linear._linalg.moments import column_norms, triangular_inverse
from esl_linear._linalg.subspace import Subspace
from esl_linear._types import Array


def wald(fit: Fit, directions: Array, effects: Array, given: int = 0) -> Wald:
    """Test that independent contrasts, estimated as ``effects``, are zero.

    The first ``given`` contrasts are taken to be zero already, and are not tested.
    """
    if len(effects) == given:
        return fit.covariance.no_test(0, 0.0)
    basis, triangle = np.linalg.qr(directions.T)
    return fit.f_test(basis, effects @ triangular_inverse(triangle), given)


def overall_test(fit: Fit) -> Wald:
    """Test the model against a constant alone, or its absorbed factors; or else against zero."""
    return fit.remembered("overall", partial(_overall_test, fit))


def _overall_test(fit: Fit) -> Wald:
    sample, estimate = fit.sample, fit.estimate
    if not fit.projection:
        return wald(fit, *slope_contrasts(fit))
    by_squares = fit.by_squares and fit.covariance.tests_by_squares
    if by_squares and not (fit.constraints or sample.design.absorbed):
        return fit.covariance.of_squares(fit.ess, int(estimate.trace) - sample.has_constant)
    null = Subspace.null_model(sample.moments, sample.has_constant)
    if fit.constraints and not fit.subspace.contains(null):
        problem = "There is no overall F-test: the constraints rule out a model with no effects."
        return fit.covariance.no_test(0, math.nan, problem)
    return wald(fit, *fit.subspace.beyond(null))


def slope_contrasts(fit: Fit) -> tuple[Array, Array]:
    """The directions and values of contrasts that are all 0 just when ŷ is constant."""
    estimate, kept = fit.estimate, fit.estimate.bread.any(axis=1)
    centred = fit.sample.moments.about(estimate.origin).r[int(fit.sample.has_constant) :, :-1]
    scale = column_norms(centred).clip(np.finfo(float).tiny)
    count = int(kept.sum()) - fit.sample.has_constant
    rows = np.linalg.svd(centred * kept / scale)[2][:count] * scale
    return rows @ estimate.bread, rows @ estimate.coef
