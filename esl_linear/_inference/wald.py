"""Wald tests, which for the classical covariance are the exact F-tests."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from esl_linear._covariance.base import Wald
from esl_linear._estimation.fit import Fit
from esl_linear._linalg.moments import triangular_inverse
from esl_linear._linalg.subspace import Subspace
from esl_linear._types import Array


def wald(fit: Fit, directions: Array, effects: Array, given: int = 0) -> Wald:
    """Test that independent contrasts, estimated as ``effects``, are zero.

    The first ``given`` contrasts are taken to be zero already, and are not tested.
    """
    if len(effects) == given:
        return fit.covariance.no_test(0, 0.0)
    basis, triangle = np.linalg.qr(directions.T)
    return fit.covariance.f_test(basis, effects @ triangular_inverse(triangle), given)


def overall_test(fit: Fit) -> Wald:
    """Test the model against a constant alone, or its absorbed factors; or else against zero."""
    return fit.remembered("overall", partial(_overall_test, fit))


def _overall_test(fit: Fit) -> Wald:
    df = int(fit.estimate.trace) - fit.sample.has_constant
    if not (fit.constraints or fit.covariance.robust or fit.sample.design.absorbed):
        return fit.covariance.of_squares(fit.ess, df)
    null = Subspace.null_model(fit.sample.moments, fit.sample.has_constant)
    if fit.constraints and not fit.subspace.contains(null):
        problem = "There is no overall F-test: the constraints rule out a model with no effects."
        return fit.covariance.no_test(0, math.nan, problem)
    return wald(fit, *fit.subspace.beyond(null))
