"""A fit: a sample, an estimate from it, and the estimate's covariance."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from esl_linear._data.chunked_rows import ChunkedRows
from esl_linear._data.sample import Sample
from esl_linear._inference.covariance import Covariance, classical, quotient
from esl_linear._inference.residuals import ResidualShape, residual_shape
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.subspace import Subspace
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._saving.expressions import for_saving
from esl_linear.errors import EslLinearError


@dataclass(frozen=True)
class Fit:
    """Everything that results are computed from."""

    sample: Sample
    estimate: Estimate
    covariance: Covariance
    centred: bool  # the design spans a constant, so sums of squares are about the mean
    tss: float
    ess: float
    constraints: tuple[str, ...] = ()
    shrunken: bool = False
    cov_options: dict[str, Any] | None = None  # to give an auxiliary fit the same covariance
    saved_shape: ResidualShape | None = None  # for when the rows are gone

    @property
    def nobs(self) -> int:
        """N."""
        return self.sample.moments.nobs

    @property
    def df_resid(self) -> float:
        """N − tr H. Ridge's covariance has it without the cancellation."""
        if self.shrunken and not math.isnan(self.covariance.df):
            return self.covariance.df
        return self.nobs - self.estimate.trace

    @property
    def sigma2(self) -> float:
        """RSS / (N − tr H)."""
        return float(quotient(self.estimate.rss, self.df_resid))

    @cached_property
    def shape(self) -> ResidualShape:
        """The skew, kurtosis and serial correlation of the residuals."""
        return self.saved_shape or residual_shape(self.sample, self.estimate)

    @cached_property
    def subspace(self) -> Subspace:
        """What the model can fit."""
        return Subspace.of(self.sample.moments, self.estimate)

    def without_rows(self) -> Fit:
        """The fit as plain data, with what its summary needs from the rows."""
        design = replace(self.sample.design, recipe=for_saving(self.sample.design.recipe))
        sample = replace(self.sample, design=design, source=None)  # type: ignore[arg-type]
        shape = None if self.covariance.kind == "none" else self.shape
        return replace(self, sample=sample, cov_options=None, saved_shape=shape)

    def __getstate__(self) -> dict[str, Any]:
        # A function of chunks may not survive pickling, and the summary must.
        chunked = isinstance(self.sample.source, ChunkedRows) and self.covariance.kind != "none"
        return {**vars(self), "saved_shape": self.shape} if chunked else vars(self)

    def require_least_squares(self, what: str) -> None:
        """Refuse a result whose formula is false for a shrunken fit."""
        if self.shrunken:
            raise EslLinearError(
                f"{what} holds for least squares only, and this fit is shrunken, so it is biased. "
                "Use ols for tests and diagnostics, and compare shrunken fits by held-out error: "
                "select='cv' or evaluate(test)."
            )


def least_squares_fit(sample: Sample) -> Fit:
    """Least squares on all the sample's columns, with the classical covariance."""
    design = sample.design
    solution = least_squares(sample.moments, design.columns, design.constant)
    estimate, centred = solution.estimate, spans_constant(sample)
    tss = total_squares(sample, centred)
    if not tss or (centred and len(design.constant) != 1):
        ess = max(tss - estimate.rss, 0.0)
    else:  # the effects keep their digits even when they explain almost nothing
        ess = float(np.square(solution.effects[int(centred) :]).sum())
    covariance = classical(estimate, sample.moments.nobs)
    return Fit(sample, estimate, covariance, centred, ess + estimate.rss, ess)


def spans_constant(sample: Sample) -> bool:
    """Whether some combination of the model's columns is constant."""
    if sample.design.constant:
        return True
    moments = sample.moments.about(np.zeros(sample.moments.width))
    order = np.append(sample.design.columns, 0)
    return not Triangle.in_order(moments.r[:, order], noise_of(moments)[order], len(order) - 1).add(
        len(order) - 1
    )


def total_squares(sample: Sample, centred: bool) -> float:
    """The response's sum of squares, about its mean or about zero."""
    moments = sample.moments
    length = (moments.spreads if centred else moments.sizes)[-1]
    return float(length**2) if length > moments.rounding[-1] else 0.0


def log_likelihood(sample: Sample, rss: Any) -> Any:
    """−(N/2)(log(2π RSS / N) + 1) + ½ Σ log w."""
    n = sample.moments.nobs
    with np.errstate(divide="ignore"):
        return (sample.counts.log_weights - n * (np.log(2 * math.pi * rss / n) + 1)) / 2


def information(criterion: str, sample: Sample, rss: Any, trace: Any) -> Any:
    """AIC, BIC or GCV, for models that spend ``trace`` degrees of freedom."""
    n = sample.moments.nobs
    if criterion == "gcv":
        return n * quotient(quotient(rss, n - trace), n - trace)
    return -2 * log_likelihood(sample, rss) + trace * (2 if criterion == "aic" else math.log(n))
