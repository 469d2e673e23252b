"""A fit: a sample, an estimate from it, the estimate's covariance, and the residuals."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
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
from esl_linear._inference.covariance.exact_fits import FewClusters, few_clusters
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.estimate import Estimate, Subspace
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import quotient
from esl_linear._linalg.triangle import double_noise_of
from esl_linear._types import Array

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

    @property
    def nobs(self) -> int:
        """The number of observations, N."""
        return self.sample.moments.nobs

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom, N − tr H."""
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

    @property
    def tests_by_squares(self) -> bool:
        """Whether an F-test needs only the hypothesis's sum of squares, and not its directions."""
        return self.f_denominator == "residual" and self.covariance.tests_by_squares

    @property
    def has_usual_tests(self) -> bool:
        """Whether its tests are the covariance's. If not, the method's notes describe them."""
        return True

    def reference_of(self, directions: Array) -> Reference:
        """Return the distribution of some contrasts' t-scores."""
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
        """Return the notes that a table of these contrasts' tests must print."""
        return self.covariance.cautions(directions)

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Return the F-test that the ``effects`` along some orthonormal columns are all 0.

        The first ``given`` of them are taken to be 0 already, and are not tested.
        """
        return self.covariance.f_test(basis, effects, given)

    def with_covariance(self, request: Request) -> Self:
        """Return the same estimate with the covariance that is asked for."""
        request = request.settled_by(self.sample)
        return replace(
            self, covariance=request.estimate(self.scores), request=request, cache=Cache()
        )

    @property
    def few_clusters(self) -> tuple[FewClusters, ...]:
        """The coefficients that depend on few clusters. Finding them takes a pass."""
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
        """The residual variance, RSS / (N − tr H)."""
        return float(quotient(self.estimate.rss, self.df_resid))

    @property
    def rsquared_within(self) -> float:
        """The share that the columns explain of what the absorbed factors leave."""
        moments = self.sample.moments
        left = moments.spreads[-1]
        if left <= double_noise_of(moments)[-1]:
            return float("nan")
        return float(1 - quotient(self.estimate.rss, left**2))

    @cached_property
    def subspace(self) -> Subspace:
        """The space of all the fitted values that the model can give."""
        return Subspace.of(self.sample.moments, self.estimate)


def least_squares_fit(sample: Sample) -> Fit:
    """Return least squares on all the sample's columns, with the classical covariance."""
    design = sample.design
    solution = least_squares(sample.moments, design.columns, design.constant)
    estimate = solution.estimate
    tss = total_squares(sample)
    if not tss or (sample.has_constant and len(design.constant) != 1):
        ess = max(tss - estimate.rss, 0.0)
    else:  # the effects keep their digits even when they explain almost nothing
        ess = float(np.square(solution.effects[int(sample.has_constant) :]).sum())
    if tss:  # what the absorbed factors explain
        ess += float(sample.moments.between[-1] ** 2)
    return Fit(sample, estimate, ess + estimate.rss, ess, classical(estimate))


def total_squares(sample: Sample) -> float:
    """Return the response's sum of squares: about its mean, or about 0 if there is no constant."""
    moments = sample.moments
    length = (moments.total_spreads if sample.has_constant else moments.sizes)[-1]
    return float(length**2) if length > moments.rounding[-1] else 0.0


def residuals(design: Design, estimate: Estimate, table: Table) -> Array:
    """Return y − ŷ for the rows used."""
    return combination(design, table, estimate.origin, estimate.residual_coef)


def predictions(design: Design, estimate: Estimate, table: Table) -> Array:
    """Return ŷ for the rows used."""
    values = combination(design.pooled, table, estimate.origin, np.append(estimate.coef, 0))
    return values + absorbed_part(design, table, estimate.residual_coef) + estimate.origin[-1]
