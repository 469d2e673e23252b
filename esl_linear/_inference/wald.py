"""Wald tests, which for the classical covariance are the exact F-tests."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from esl_linear._checks import counted, warn
from esl_linear._inference.covariance import RESOLUTION, Covariance
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import quotient, triangular, triangular_inverse
from esl_linear._linalg.subspace import Subspace
from esl_linear._types import Array


class Wald(NamedTuple):
    """An F-test, and the sum of squares that the hypothesis costs."""

    fvalue: float
    pvalue: float
    df: int
    squares: float
    problem: str | None = None  # why there is no F, or a caution about it
    df_denom: float = math.nan
    shrinkage: float = 1.0  # F over the Wald statistic per constraint; below 1 in the HTZ test

    @classmethod
    def missing(cls, fit: Fit, df: int, squares: float, problem: str | None = None) -> Wald:
        """A test that has no figure."""
        return cls(math.nan, math.nan, df, squares, problem, fit.covariance.reference.df)

    def announced(self) -> Wald:
        """The test, after a warning if it has no figure."""
        if self.problem:
            warn(self.problem)
        return self


def f_pvalue(fvalue: Any, df_num: Any, df_denom: float) -> Any:
    """The upper tail of F."""
    return special.fdtrc(df_num, df_denom, fvalue)


def classical_test(fit: Fit, squares: float, df: int) -> Wald:
    """F = (squares / df) / σ̂²."""
    fvalue = float(quotient(quotient(squares, df), fit.sigma2))
    pvalue = float(f_pvalue(fvalue, df, fit.df_resid))
    return Wald(fvalue, pvalue, df, squares, df_denom=fit.covariance.reference.df)


def wald(fit: Fit, loadings: Array, effects: Array, given: int = 0) -> Wald:
    """Test that independent contrasts, estimated as ``effects``, are zero.

    The first ``given`` contrasts are taken to be zero already, and are not tested.
    """
    covariance, df = fit.covariance, len(effects) - given
    if not df:
        return Wald.missing(fit, 0, 0.0)
    basis, triangle = np.linalg.qr(loadings.T)
    whitened = effects @ triangular_inverse(triangle)
    squares = float(np.square(whitened[given:]).sum())
    if not covariance.robust or fit.estimate.perfect:
        return classical_test(fit, squares, df)
    # Along their own principal axes, contrasts of small variance keep their digits.
    axes = np.linalg.eigh(covariance.between(basis.T))[1]
    turned = (basis @ axes).T
    middle = covariance.between(turned)
    if problem := _untestable(covariance, turned, middle, given):
        return Wald.missing(fit, df, squares, problem)
    whitener = triangular_inverse(triangular((axes @ np.linalg.cholesky(middle)).T))
    fvalue = float(np.square((whitened @ whitener)[given:]).mean())
    df_denom, shrinkage, caution = covariance.reference.df, 1.0, None
    if covariance.satterthwaite:  # the HTZ test: Hotelling's T², with estimated degrees of freedom
        if covariance.satterthwaite.is_too_costly(df):
            problem = (
                f"There is no F-test: CR2's degrees of freedom for {df:,} constraints at once "
                "would take too long to find. Test fewer, or absorb the factor after a bar."
            )
            return Wald.missing(fit, df, squares, problem)
        wishart = covariance.satterthwaite.joint_df((basis @ whitener).T[given:])
        if not (df_denom := wishart - df + 1) > 0:
            problem = (
                f"There is no F-test: the clusters leave CR2 no degrees of freedom for "
                f"{counted(df, 'constraint')}. Test fewer at once."
            )
            return Wald.missing(fit, df, squares, problem)
        if cautions := covariance.cautions(basis.T):
            caution = cautions[0]
        shrinkage = df_denom / wishart
    fvalue *= shrinkage
    return Wald(
        fvalue, float(f_pvalue(fvalue, df, df_denom)), df, squares, caution, df_denom, shrinkage
    )


def _untestable(covariance: Covariance, basis: Array, middle: Array, given: int) -> str | None:
    if covariance.unknown(basis).any():
        return (
            f"There is no F-test: it involves a row of leverage 1, whose variance "
            f"{covariance.kind} cannot estimate. Test the other coefficients."
        )
    variances, rounding = np.diag(middle), covariance.rounding(basis)
    clear = np.flatnonzero(variances > rounding)
    sd = np.sqrt(variances[clear])
    correlations = middle[np.ix_(clear, clear)] / sd / sd[:, None]
    rank = int((np.linalg.eigvalsh(correlations) > RESOLUTION * len(clear)).sum())
    if rank == len(middle):
        return None
    size = counted(len(middle), "constraint") + " with those of higher-order terms" * bool(given)
    fault = f"has rank {rank} along them"
    if (variances < -rounding).any():
        fault = "gives a combination of them a negative variance"
    return (
        f"There is no F-test: it has {size}, but the robust covariance {fault}. Test fewer at once."
    )


def overall_test(fit: Fit) -> Wald:
    """Test the model against a constant alone, or its absorbed factors; or else against zero."""
    if fit.saved_overall is not None:
        return Wald(*fit.saved_overall)
    df = int(fit.estimate.trace) - fit.sample.has_constant
    if not (fit.constraints or fit.covariance.robust or fit.sample.design.absorbed):
        return classical_test(fit, fit.ess, df)
    null = Subspace.null_model(fit.sample.moments, fit.sample.has_constant)
    if fit.constraints and not fit.subspace.contains(null):
        problem = "There is no overall F-test: the constraints rule out a model with no effects."
        return Wald.missing(fit, 0, math.nan, problem)
    return wald(fit, *fit.subspace.beyond(null))
