"""An effect for each cohort and period (Sun and Abraham 2021), and averages of them.

The regression on a dummy for each cohort and period, with unit and time absorbed, is the one that
absorbs unit and cohort × time. An effect is then a difference in differences of four of those
cells. So no dummy is made, and an average's weights on y come from the solver of the absorbed
factors.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from esl_linear._covariance.base import Covariance, Reference
from esl_linear._covariance.clusters.averages import MOST_OF_IT, OfAverages
from esl_linear._covariance.clusters.cluster_sums import Clustering, sum_by_cluster
from esl_linear._covariance.clusters.clustered import Clustered, Clusters
from esl_linear._covariance.kinds import Request
from esl_linear._covariance.scores import Scores
from esl_linear._data.adoption import Adoption
from esl_linear._data.table import Table
from esl_linear._estimation.fit import Fit
from esl_linear._estimation.residuals import residuals
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


class Averages:
    """The mean effect of all the treated rows, then of each period, then of each cohort."""

    def __init__(self, fit: Fit, adoption: Adoption, reference: int) -> None:
        within = fit.sample.design.level_effects
        assert within is not None and within.projection is not None
        self.fit, self.within, self.projection = fit, within, within.projection
        self.weights = self.projection.crossings.totals[1]
        cohort, time = np.divmod(within.factors[1].levels.to_numpy(), len(adoption.times))
        self.is_control = cohort == len(adoption.cohorts) - 1
        start = adoption.periods[adoption.cohorts[np.where(self.is_control, 0, cohort)]]
        since = np.rint(adoption.periods[time] - start).astype(int)
        self.differences, known = self._differences(
            cohort, adoption.periods[time], start + reference
        )
        wanted = ~self.is_control & (since != reference)
        self.unknown, known = int(np.count_nonzero(wanted & ~known)), wanted & known
        if not (treated := known & (since >= 0)).any():
            raise EslLinearError(
                f"No cohort is seen both at period {reference} and after adopting, beside controls "
                "at those times. Choose another reference, or check the step of time."
            )
        self.periods, cohorts = np.unique(since[known]), np.unique(cohort[treated])
        self.cohorts = adoption.times[adoption.cohorts[cohorts]]
        members = np.vstack(
            [
                treated,
                known & (since == self.periods[:, None]),
                treated & (cohort == cohorts[:, None]),
            ]
        )
        self.shares = members * self.weights / (members @ self.weights)[:, None]  # of each cell
        self.effects = self.differences @ within.of(fit.estimate.residual_coef)[1]

    def _differences(self, cohort: Array, period: Array, base: Array) -> tuple[Any, Array]:
        """Each cell's effect as a sparse row over the cells, and whether the rows determine it."""
        cells, controls = (
            pd.MultiIndex.from_arrays([cohort, period]),
            np.full_like(cohort, cohort.max()),
        )
        corners = [(cohort, period), (cohort, base), (controls, period), (controls, base)]
        places = np.array([cells.get_indexer(pd.MultiIndex.from_arrays(own)) for own in corners])
        parts = self.within.connections.parts[0][1][places]  # only cells in one part compare
        known = (places >= 0).all(axis=0) & (parts[0] == parts[1]) & (parts[2] == parts[3])
        known &= self.is_control.any()
        signs, count = np.outer([1.0, -1, -1, 1], known), len(cohort)
        entries = signs.ravel(), (np.tile(np.arange(count), 4), places.clip(0).ravel())
        return sparse.csr_matrix(entries, (count, count)), known

    @cached_property
    def _contrasts(self) -> Array:
        """The averages as rows over the cells."""
        return np.asarray(self.shares @ self.differences)

    def _scores(self, way: Clustering, table: Table, clusters: Array, cells: Array) -> Array:
        """An average is Σ w·a·y, where a has parts by covariates, unit and cell: its Σ w·a·e."""
        fit, units = self.fit, len(self.within.factors[0].levels)
        weighted = table.weights * residuals(fit.sample.design, fit.estimate, table)
        sums = {1: _summed(weighted, clusters, cells, way, len(self.weights))}
        if 0 not in way.nested:  # otherwise each unit's residuals add up to 0
            codes = self.within.factors[0].codes(table.values, table.at())
            sums[0] = _summed(weighted, clusters, codes, way, units)
        scores = (
            way.sums.T @ (-self._contrasts @ self.within.effects[1][:-1].T @ fit.estimate.bread).T
        )
        for own, contrast in zip(scores.T, self._contrasts):
            parts = self.projection.solve([np.zeros((1, units)), contrast[None]], np.ones(1))
            own += sum(by_level @ parts[factor][0] for factor, by_level in sums.items())
        return scores

    def fitted(self, request: Request) -> Fit:
        """The averages as the coefficients of a fit."""
        values, size = self.shares @ self.effects, len(self.shares)
        nothing = np.zeros((size, 0))
        estimate = replace(
            self.fit.estimate,
            origin=np.zeros(size + 1),
            coef=values,
            params=values,
            constant=np.zeros(size),
            bread=np.eye(size),
            null=nothing,
        )
        covariance = self._covariance(request, values)
        covariance = replace(
            covariance, reference=replace(covariance.reference, use_t=request.use_t)
        )
        return replace(
            self.fit, estimate=estimate, covariance=covariance, request=request, known={}
        )

    def _covariance(self, request: Request, values: Array) -> Covariance:
        fit, table = self.fit, self.fit.sample.source.table("event_study")
        (way,) = sum_by_cluster(fit.scores, request.groups, _of_covariates)
        clusters, cells = way.codes(table), self.within.factors[1].codes(table.values, table.at())
        scores = self._scores(way, table, clusters, cells)
        fields: dict[str, Any] = {"kind": "cluster", "clusters": Clusters.of([way])}
        sizes = _summed(table.weights, clusters, cells, way, len(self.weights))
        if request.textbook:
            spent = fit.estimate.trace - (len(self.within.factors[0].levels) - 1) * (
                0 in way.nested
            )  # as in fixest
            factor = way.count / (way.count - 1) * (fit.nobs - 1) / (fit.nobs - spent)
            return Clustered(
                meat=factor * scores.T @ scores, reference=Reference(way.count - 1), **fields
            )
        # Which cohorts a sample has is chance too. Here a cohort of one unit shows its noise.
        scores += sizes @ (self.shares * (self.effects - values[:, None]) / self.weights).T
        controls = np.abs(self._contrasts) * self.is_control
        controls /= controls.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        shares = np.empty((2, *scores.shape), np.float32)  # they are the bulk of the result
        for side, own in zip(shares, (self.shares, controls)):
            side[:] = sizes @ (own / self.weights).T
        scores /= np.sqrt(1 - np.minimum(shares.sum(axis=0), MOST_OF_IT))  # as HC2 does for a mean
        return OfAverages(
            meat=scores.T @ scores, reference=Reference(math.nan), shares=shares, **fields
        )


def _of_covariates(scores: Scores, table: Table) -> Iterator[tuple[slice, Array]]:
    return ((span, basis * resid) for span, basis, resid in scores.blocks(table))


def _summed(values: Array, clusters: Array, levels: Array, way: Clustering, count: int) -> Any:
    """A sparse table of sums, by cluster and level."""
    return sparse.csr_matrix((values, (clusters, levels)), (way.count, count))
