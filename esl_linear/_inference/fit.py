"""A fit: a sample, an estimate from it, the estimate's covariance, and the residuals."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self, TypeVar, cast

import numpy as np

from esl_linear._data.nests import Nest, find_nests
from esl_linear._data.panel_patterns import LaggedResponse, lagged_response, staggered_column
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table, absorbed_part, combination
from esl_linear._formula.design.design import Design
from esl_linear._inference.covariance.base import (
    Covariance,
    Denominator,
    Reference,
    Wald,
    classical,
)
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.covariance.unseen import FewClusters, few_clusters
from esl_linear._linalg.estimate import Estimate, Subspace
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import quotient
from esl_linear._linalg.triangle import double_noise_of
from esl_linear._types import Array

# A fit: a sample, an estimate from it, and the estimate's covariance.


T = TypeVar("T")


class Cache:
    """A fit's figures that take another pass over the rows. A saved fit brings them with it."""

    def __init__(self, **figures: object) -> None:
        self._figures = figures

    def __contains__(self, name: str) -> bool:
        return name in self._figures

    def get(self, name: str, compute: Callable[[], T]) -> T:
        """Return the figure of this name, which is computed the first time that it is needed."""
        if name not in self._figures:
            self._figures[name] = compute()
        return cast(T, self._figures[name])

    def store(self, **figures: object) -> None:
        """Keep figures that were read from a file."""
        self._figures.update(figures)


@dataclass(frozen=True)
class PointFit:
    """An estimate with no measure of its uncertainty, as the lasso gives."""

    sample: Sample
    estimate: Estimate
    tss: float
    ess: float
    cache: Cache = field(default_factory=Cache, kw_only=True, compare=False)
    known: InitVar[object] = field(default=None, kw_only=True)  # the former name

    def __post_init__(self, known: object) -> None:
        if known is not None:
            object.__setattr__(self, "cache", Cache())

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

    @property
    def nests(self) -> tuple[Nest, ...]:
        """The nested factors. They alias some columns, so other fits are spared the pass."""
        return self.cache.get("nests", lambda: find_nests(self.sample, self.estimate.null))


@dataclass(frozen=True)
class Fit(PointFit):
    """An estimate that is linear in the response, and so has a covariance."""

    covariance: Covariance
    constraints: tuple[str, ...] = ()
    request: Request = field(default_factory=Request)  # what made the covariance
    # False if the residuals are not orthogonal to the columns, even without a penalty.
    is_least_squares: ClassVar[bool] = True

    @cached_property
    def scores(self) -> Scores:
        """What a robust covariance is estimated from."""
        return Scores.of(self.sample, self.estimate)

    @property
    def f_denominator(self) -> Denominator:
        """Whose mean square is under each F; None if the tests are not from sums of squares."""
        return self.covariance.f_denominator if self.is_least_squares else None

    # The former names.
    projection = property(lambda self: self.is_least_squares)
    has_squares = property(lambda self: self.f_denominator is not None)
    by_squares = property(lambda self: self.f_denominator == "residual")

    def reference_of(self, directions: Array) -> Reference:
        """The distribution of some contrasts' z-scores."""
        return self.covariance.reference_of(directions)

    def reference_of_blocks(
        self, blocks: Callable[[], Iterable[Array]], arrange: Callable[[Array], Array]
    ) -> Reference:
        """Return the same as ``reference_of``, for contrasts that are too many to hold at once.

        ``blocks()`` yields their directions, and ``arrange`` puts a figure for each in order.
        """
        reference = self.covariance.reference
        if not self.covariance.df_name:
            return reference
        df = [np.broadcast_to(self.covariance.reference_of(b).df, len(b)) for b in blocks()]
        return replace(reference, df=arrange(np.hstack([np.empty(0), *df])))

    def cautions(self, directions: Array) -> list[str]:
        """What a table of their tests must say."""
        return self.covariance.cautions(directions)

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Test that the ``effects`` along some orthonormal columns are 0, after the first few."""
        return self.covariance.f_test(basis, effects, given)

    def with_covariance(self, request: Request) -> Self:
        """The same estimate with the covariance that is asked for."""
        request = request.settled_by(self.sample)
        return replace(
            self, covariance=request.estimate(self.scores), request=request, cache=Cache()
        )

    @property
    def few_clusters(self) -> tuple[FewClusters, ...]:
        """The coefficients that rest on few clusters. It takes a pass, so it waits to be asked."""
        groups = self.request.groups if self.request.kind == "cluster" else ()
        return self.cache.get("few", lambda: few_clusters(self.scores, groups) if groups else ())

    @property
    def staggered(self) -> str | None:
        """The coefficient of a treatment with several dates of adoption, if there is one."""
        return self.cache.get("staggered", lambda: staggered_column(self.sample))

    @property
    def lagged_response(self) -> LaggedResponse | None:
        """The response's own lag, if least squares estimates it beside the effects of units."""
        if not self.is_least_squares:  # instruments are the remedy for its bias
            return None
        return self.cache.get("lagged response", lambda: lagged_response(self.sample))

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


# Per-row quantities, from a second pass over the blocks.


def residuals(design: Design, estimate: Estimate, table: Table) -> Array:
    """y − ŷ for the rows used."""
    return combination(design, table, estimate.origin, estimate.residual_coef)


def predictions(design: Design, estimate: Estimate, table: Table) -> Array:
    """ŷ for the rows used."""
    values = combination(design.pooled, table, estimate.origin, np.append(estimate.coef, 0))
    return values + absorbed_part(design, table, estimate.residual_coef) + estimate.origin[-1]
