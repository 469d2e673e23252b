"""A fit: a sample, an estimate from it, and the estimate's covariance."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from esl_linear._data.chunked_rows import ChunkedRows
from esl_linear._data.sample import Sample
from esl_linear._inference.assumptions import ResidualShape, residual_shape
from esl_linear._inference.cluster_sums import ClusterSums
from esl_linear._inference.covariance import Covariance, classical
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import quotient
from esl_linear._linalg.subspace import Subspace
from esl_linear._linalg.triangle import double_noise_of


@dataclass(frozen=True)
class PointFit:
    """An estimate with no measure of its uncertainty, as the lasso gives."""

    sample: Sample
    estimate: Estimate
    tss: float
    ess: float
    saved_shape: ResidualShape | None = field(default=None, kw_only=True)  # once the rows are gone

    @property
    def nobs(self) -> int:
        """N."""
        return self.sample.moments.nobs

    @property
    def df_resid(self) -> float:
        """N − tr H."""
        return self.estimate.df_resid

    @property
    def aliased(self) -> list[str]:
        """The names of the columns that have no coefficient."""
        return [self.sample.design.labels[j] for j in self.estimate.aliased]

    @cached_property
    def shape(self) -> ResidualShape:
        """The skew, kurtosis and serial correlation of the residuals."""
        return self.saved_shape or residual_shape(self.sample, self.estimate)

    def __getstate__(self) -> dict[str, Any]:
        # A function of chunks may not survive pickling, and the summary must.
        chunked = isinstance(self.sample.source, ChunkedRows)
        return {**vars(self), "saved_shape": self.shape} if chunked else vars(self)


@dataclass(frozen=True)
class Fit(PointFit):
    """The fit of a linear smoother, ŷ = Hy, which has a covariance."""

    covariance: Covariance
    constraints: tuple[str, ...] = ()
    groups: tuple[Any, ...] = ()  # the user's labels, for each way of clustering
    cluster_sums: tuple[ClusterSums, ...] = ()
    saved_overall: tuple[Any, ...] | None = None  # the overall test, if it needed the rows

    @property
    def sigma2(self) -> float:
        """RSS / (N − tr H)."""
        return float(quotient(self.estimate.rss, self.df_resid))

    @property
    def rsquared_within(self) -> float:
        """The share that the columns explain of what the absorbed factors leave."""
        moments = self.sample.moments
        left = moments.spreads[-1] * (moments.spreads[-1] > double_noise_of(moments)[-1])
        return float(1 - quotient(self.estimate.rss, left**2))

    @cached_property
    def subspace(self) -> Subspace:
        """What the model can fit."""
        return Subspace.of(self.sample.moments, self.estimate)


def least_squares_fit(sample: Sample) -> Fit:
    """Least squares on all the sample's columns, with the classical covariance."""
    design = sample.design
    solution = least_squares(sample.moments, design.columns, design.constant)
    estimate, tss = solution.estimate, total_squares(sample)
    if not tss or (sample.has_constant and len(design.constant) != 1):
        ess = max(tss - estimate.rss, 0.0)
    else:  # the effects keep their digits even when they explain almost nothing
        ess = float(np.square(solution.effects[int(sample.has_constant) :]).sum())
    ess += float(sample.moments.between[-1] ** 2) * bool(tss)
    return Fit(sample, estimate, ess + estimate.rss, ess, classical(estimate))


def total_squares(sample: Sample) -> float:
    """The response's sum of squares: about its mean if the design has a constant, else about 0."""
    moments = sample.moments
    length = (moments.total_spreads if sample.has_constant else moments.sizes)[-1]
    return float(length**2) if length > moments.rounding[-1] else 0.0
