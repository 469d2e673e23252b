"""The clustered covariance of an event study's averages, and of its covariates' coefficients.

A cluster's *score* is the change in an estimate that its residuals would make if they were the
response. The covariance is the sum of the products of the clusters' scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from esl_linear._absorption.crossings import Crossings, cross_table
from esl_linear._absorption.projection import rank_of
from esl_linear._checks import quoted
from esl_linear._data.table import Table
from esl_linear._inference.covariance.base import Reference, Wald
from esl_linear._inference.covariance.cluster_sums import sum_by_cluster
from esl_linear._inference.covariance.clustered import Clustered, Clusters
from esl_linear._inference.covariance.exact_fits import coefficient_shares
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.sandwich import RESOLUTION
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Cache, Fit
from esl_linear._inference.residual_shape import ResidualShape
from esl_linear._linalg.moments import quotient
from esl_linear._methods.event_study.estimation import CELLS, UNITS, Averages
from esl_linear._progress import progress
from esl_linear._types import Array

_ROUNDING = 1e-9
_MOST_NAMED = 4
# If one cluster is more than half of an average, the others cannot show how much it varies.
LARGEST_SHARE = 0.5 + 1e-6


@dataclass(frozen=True, kw_only=True)
class WelchClustered(Clustered):
    """The covariance of estimates that are each a mean over treated clusters less one of controls.

    The degrees of freedom are Welch and Satterthwaite's, for clusters that are equally noisy.
    Every field that is saved is a sum over the clusters, so none describes a single one.
    """

    dominated: Array  # for each estimate, whether one cluster is over half of either mean
    expected: Array  # each estimate's variance, if every cluster's is 1
    spread: Array  # half the covariances of the estimated variances, in the same units
    side_spreads: Array  # the same for the treated and for the controls alone, at variance 1
    # The cluster that dominates each such estimate, in words. It is never saved.
    dominant: Mapping[int, str] = field(default_factory=dict)
    df_name = "Satterthwaite's"
    f_name = "HTZ F"

    @classmethod
    def of_scores(
        cls,
        scores: Array,
        treated: Array,
        controls: Array,
        variances: Array,
        clusters: Clusters,
        floor: float,
    ) -> WelchClustered:
        """Return the covariance, from four arrays of clusters by estimates.

        ``treated`` and ``controls`` hold each cluster's share of the two means, and ``variances``
        what it is expected to add to the variance. A variance under ``floor`` is rounding error.
        """
        dominated = np.maximum(treated.max(axis=0), controls.max(axis=0)) > LARGEST_SHARE
        expected = variances.sum(axis=0)
        # Without a standard error, these scores are of no use, and they describe one cluster.
        kept = scores * ~dominated
        sides = [_spread_root(side**2) for side in (treated, controls)]
        products = _cross_products([kept, _spread_root(variances) * expected, *sides])
        return cls(
            kind="cluster",
            meat=products[0],
            reference=Reference(math.nan),
            clusters=clusters,
            floor=floor,
            dominated=dominated,
            expected=expected,
            spread=products[1],
            side_spreads=products[2:],
        )

    @property
    def why_no_standard_error(self) -> str:
        """The reason to give for a standard error that is NaN."""
        return (
            "one unit or cluster has over half of the weight in that average, so its standard "
            "error cannot be estimated. Use an average over more clusters, fit without any "
            "weights=, or leave that cluster out with subset=."
        )

    def cautions(self, directions: Array) -> list[str]:
        """Return why some of these contrasts have no standard error, with the clusters at fault."""
        notes = super().cautions(directions)
        if not notes:
            return notes
        used = np.count_nonzero(directions, axis=0) > 0
        names = list(dict.fromkeys(name for at, name in self.dominant.items() if used[at]))
        if not names:
            return notes
        more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        listed = ", ".join(names[:_MOST_NAMED])
        return [f"{note} This concerns {listed}{more}." for note in notes]

    def lacks_standard_error(self, directions: Array) -> Array:
        """Return whether each contrast uses an average that one cluster dominates."""
        return (directions[:, self.dominated] != 0).any(axis=1)

    def variances(self, directions: Array) -> Array:
        """Return each contrast's variance, or NaN if it cannot be estimated."""
        variances = _quadratic_forms(directions, self.meat)
        is_rounding = variances < self._rounding_error(directions)
        return np.where(is_rounding | self.lacks_standard_error(directions), np.nan, variances)

    def reference_of(self, directions: Array) -> Reference:
        """Return the t distribution of each contrast."""
        # Satterthwaite's df are 2 E(V)² / Var(V), for the estimated variance V.
        squares = directions**2
        spread = _quadratic_forms(squares, self.spread)
        return replace(self.reference, df=quotient((squares @ self.expected) ** 2, spread))

    def wishart_df(self, estimates: Array) -> Array:
        """Return the df of the joint covariance of the first of these estimates, the first two...

        With the df of all the clusters together, a 5% test of many periods rejects about 9% of
        true nulls. With those of the smaller side, treated or control, it rejects about 1%. We
        take the midpoint, which benchmarks/calibration.py checks.
        """
        block = np.ix_(estimates, estimates)
        expected = self.expected[estimates]
        pooled = _cumulative_df(self.spread[block] / expected / expected[:, None])
        smaller_side = np.fmin(*(_cumulative_df(side[block]) for side in self.side_spreads))
        return (pooled + smaller_side) / 2

    def _test_statistic(self, fvalue: float, directions: Array, squares: float) -> Wald:
        """Return Hotelling's T² test, as in Pustejovsky and Tipton (2018)."""
        if len(directions) == 1:  # so that it is the t-test
            return self._hotelling_test(fvalue, 1, self.reference_of(directions).df[0], squares)
        sizes = np.abs(directions).max(axis=0)
        tested = np.flatnonzero(sizes > _ROUNDING * sizes.max())
        return self._hotelling_test(fvalue, len(directions), self.wishart_df(tested)[-1], squares)


def _quadratic_forms(rows: Array, matrix: Array) -> Array:
    """Return aᵀMa for each row a. Most rows pick one estimate, and so need only M's diagonal."""
    forms = np.einsum("ij,ij,j->i", rows, rows, np.diag(matrix))
    several = (rows != 0).sum(axis=1) > 1
    mixing = rows[several]
    forms[several] = np.einsum("ij,ij->i", sparse.csr_array(mixing) @ matrix, mixing)
    return forms


def _cumulative_df(spread: Array) -> Array:
    """Return the Wishart df that match the total variance of each leading block of a covariance."""
    counts = np.arange(1, len(spread) + 1)
    # Each estimate adds its row and its column to the sum of the block and its trace.
    totals = np.cumsum(2 * np.tril(spread).sum(axis=1))
    return counts * (counts + 1) / np.where(totals > 0, totals, np.nan)


def _spread_root(variances: Array) -> Array:
    """Return A, where AᵀA is half the covariance of estimated variances that have mean 1.

    ``variances`` holds what each cluster adds to each estimate's variance, and is overwritten.
    With n equal clusters the diagonal of AᵀA is 1 / (n − 1), as for a sample variance.
    """
    variances /= variances.sum(axis=0).clip(np.finfo(float).tiny)
    variances /= np.sqrt(1 - np.minimum(variances, LARGEST_SHARE))
    return variances


def _cross_products(roots: list[Array]) -> Array:
    """Return AᵀA for each matrix A. With thousands of periods, these take most of the time."""
    size = roots[0].shape[1]
    products = np.empty((len(roots), size, size))
    with progress("Covariance of the effects", len(roots), "matrices") as bar:
        for root, product in zip(roots, products):
            np.matmul(root.T, root, out=product)
            bar.update()
    return products


_BATCH_NUMBERS = 2**20  # averages × absorbed levels that are solved for at once


def fit_of_averages(regression: Fit, averages: Averages, request: Request) -> Fit:
    """Return a fit whose coefficients are the averages, followed by the covariates' slopes.

    Aliased covariates are left out.
    """
    clustered = _ClusteredStudy(regression, averages, request)
    covariance = clustered.usual() if request.textbook else clustered.welch()
    reference = replace(covariance.reference, use_t=request.use_t)
    slopes = regression.estimate.params[regression.sample.design.columns][clustered.estimated]
    values = np.append(averages.values, slopes)
    return with_coefficients(regression, values, replace(covariance, reference=reference), request)


def with_coefficients(
    regression: Fit, values: Array, covariance: Clustered, request: Request
) -> Fit:
    """Return a fit of the regression's rows that has these coefficients and this covariance."""
    size = len(values)
    estimate = replace(
        regression.estimate,
        origin=np.zeros(size + 1),
        coef=values,
        params=values,
        constant=np.zeros(size),
        # Multiplying by a dense identity would take seconds with a thousand periods.
        bread=sparse.eye_array(size, format="csr"),
        null=np.zeros((size, 0)),
        null_slack=None,
    )
    # These checks would read the estimates as the coefficients of the regression's columns.
    cache = Cache(few=(), staggered=None, shape=ResidualShape())
    return replace(
        regression, estimate=estimate, covariance=covariance, request=request, cache=cache
    )


class _ClusteredStudy:
    """An event study's rows in their clusters, from which either covariance is made."""

    def __init__(self, regression: Fit, averages: Averages, request: Request) -> None:
        design = regression.sample.design
        within = design.level_effects
        assert within is not None and within.projection is not None
        self.regression = regression
        self.averages = averages
        self.within = within
        self.projection = within.projection
        self.table = regression.sample.source.table("event_study")
        (self.way,) = sum_by_cluster(regression.scores, request.groups, _covariate_scores)
        self.clusters = self.way.codes(self.table).astype(np.int32)
        self.levels = design.codes(self.table.values, self.table.at())
        self.estimated = ~np.isnan(regression.estimate.params[design.columns])
        moments = regression.sample.moments
        self.floor = float((RESOLUTION * moments.total_spreads[-1]) ** 2 / moments.weight)

    def usual(self) -> Clustered:
        """Return fixest's covariance, which takes the cohorts' shares as fixed."""
        scores = np.hstack([self._average_scores(), self._slope_scores()])
        count = self.way.count
        nobs = self.regression.nobs
        factor = count / (count - 1) * (nobs - 1) / max(nobs - self._counted_parameters(), 1)
        return Clustered(
            kind="cluster",
            meat=factor * (scores.T @ scores),
            reference=Reference(count - 1),
            clusters=Clusters.of([self.way]),
            floor=self.floor,
        )

    def welch(self) -> WelchClustered:
        """Return the default covariance, with HC2's correction and Welch's degrees of freedom."""
        averages = self.averages
        cells = averages.cells
        weights = None if self.table.all_weights is None else self.table.weights
        sizes = self._sum_by_cluster_and_level(weights, CELLS)
        in_cell = sparse.csr_array(sizes @ sparse.diags_array(1 / cells.weight))
        treated = (in_cell @ averages.shares.T).toarray()
        of_controls = np.abs(averages.contrasts[:, cells.is_control].toarray())
        of_controls /= of_controls.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        controls = in_cell[:, cells.is_control] @ of_controls.T
        scores = self._average_scores()
        # Which cohorts a sample has is chance too (Callaway and Sant'Anna 2021), so a cluster also
        # scores the gaps between its cells' effects and their average.
        scores += (in_cell @ sparse.diags_array(averages.effects) @ averages.shares.T).toarray()
        scores -= treated * averages.values
        # A cluster's leverage in a weighted mean is its share of the weight.
        scores /= np.sqrt(1 - np.minimum(treated + controls, LARGEST_SHARE))
        variances = np.square(treated + controls)
        if self.estimated.any():
            (parts,) = coefficient_shares(self.regression.scores, [self.way.given])
            parts = parts[self.estimated].T
            from_cells = sizes.multiply(in_cell).sum(axis=1) / sizes.sum(axis=1)
            leverage = np.minimum(from_cells[:, None] + parts, LARGEST_SHARE)
            # A slope is a mean of the clusters' own slopes, weighted by these parts.
            scores = np.hstack([scores, self._slope_scores() / np.sqrt(1 - leverage)])
            treated = np.hstack([treated, parts])
            controls = np.hstack([controls, np.zeros_like(parts)])
            # The variance of a cluster's own slope falls as its covariate varies more for each
            # unit of weight. So it adds part² × weight / part, and not part², to the variance.
            weight_shares = sizes.sum(axis=1) / sizes.sum()
            variances = np.hstack([variances, parts * weight_shares[:, None]])
        clusters = Clusters.of([self.way])
        found = WelchClustered.of_scores(scores, treated, controls, variances, clusters, self.floor)
        return replace(found, dominant=self._dominant_clusters(treated, controls))

    def _dominant_clusters(self, treated: Array, controls: Array) -> dict[int, str]:
        """Return the cluster, in words, for each estimate in which one has over half of a mean."""
        names = {}
        for shares, role in ((treated, ""), (controls, " (among the controls)")):
            for estimate in np.flatnonzero(shares.max(axis=0) > LARGEST_SHARE):
                label = self.way.groups.labels[int(shares[:, estimate].argmax())]
                names[int(estimate)] = f"{self.way.column or 'cluster'} = {quoted(label)}{role}"
        return names

    def _slope_scores(self) -> Array:
        """Return the scores of the covariates' coefficients, as clusters by covariates."""
        return self.way.sums.T @ self.regression.scores.coefficients[self.estimated].T

    def _average_scores(self) -> Array:
        """Return the scores of the averages, as clusters by averages."""
        regression = self.regression
        weighted = np.empty(self.table.n_used)
        for span, _, resid in regression.scores.blocks(self.table):
            root_weights = self.table.root_weights(span)
            weighted[span] = resid if root_weights is None else resid * root_weights
        # The residuals add up to 0 in every level, so a factor within the clusters has no sums.
        sums = {
            factor: self._sum_by_cluster_and_level(weighted, factor)
            for factor in range(len(self.levels))
            if factor == CELLS or factor not in self.way.nested
        }
        only_units_and_cells = len(self.levels) == 2
        scores = self._solve_by_cohort(sums) if only_units_and_cells else self._solve_jointly(sums)
        if self.estimated.any():
            # A change in the slopes moves each cell's fixed effect against its covariates'.
            of_covariates = self.averages.contrasts @ self.within.effects[CELLS][:-1].T
            scores -= self.way.sums.T @ (of_covariates @ regression.estimate.bread).T
        return scores

    def _solve_by_cohort(self, sums: dict[int, sparse.csc_array]) -> Array:
        """Return the averages of the fixed effects that fit each cluster's ``sums`` of residuals.

        No unit is in two cohorts, so each cohort is a small problem of its own.
        """
        crossings = self.projection.crossings
        weights = sparse.csc_array(crossings.pair(UNITS, CELLS))
        by_cell = sums[CELLS]
        if UNITS in sums:  # take out the units' means
            in_unit = sparse.diags_array(1 / crossings.totals[UNITS]) @ weights
            by_cell = sparse.csc_array(by_cell - sums[UNITS] @ in_unit)
        unit_parts, cell_parts = self.within.connections.parts[0]
        contrasts = sparse.csc_array(self.averages.contrasts)
        scores = np.zeros((self.way.count, contrasts.shape[0]))
        firsts = np.unique(self.averages.cells.cohort, return_index=True)[1]
        for start, stop in pairwise([*firsts, len(cell_parts)]):
            units, block = _dense_columns(weights, start, stop)
            clusters, cell_sums = _dense_columns(by_cell, start, stop)
            effects = _time_effects(block, cell_sums.T, unit_parts[units], cell_parts[start:stop])
            scores[clusters] += (contrasts[:, start:stop] @ effects).T
        return scores

    def _solve_jointly(self, sums: dict[int, sparse.csc_array]) -> Array:
        """Return the averaged effects that fit each cluster's ``sums`` of residuals.

        This replaces ``_solve_by_cohort`` when further factors connect the cohorts.

        The normal equations are symmetric, so one solution for each average serves every cluster.
        """
        contrasts = self.averages.contrasts
        sizes = self.projection.crossings.sizes
        scores = np.empty((self.way.count, contrasts.shape[0]))
        step = max(_BATCH_NUMBERS // sum(sizes), 1)
        with progress("Standard errors", contrasts.shape[0], "averages") as bar:
            for start in range(0, contrasts.shape[0], step):
                batch = contrasts[start : start + step].toarray()
                targets = [np.zeros((len(batch), size)) for size in sizes]
                targets[CELLS] = batch
                lengths = np.sqrt(batch**2 @ (1 / self.averages.cells.weight))
                effects = self.projection.solve(targets, lengths)
                found = sum(by_level @ effects[factor].T for factor, by_level in sums.items())
                scores[:, start : start + step] = found
                bar.update(len(batch))
        return scores

    def _sum_by_cluster_and_level(self, values: Array | None, factor: int) -> sparse.csc_array:
        """Return clusters by a factor's levels: the sum of the rows' values, or their count."""
        shape = (self.way.count, self.projection.crossings.sizes[factor])
        return sparse.csc_array(cross_table(self.clusters, self.levels[factor], shape, values))

    def _counted_parameters(self) -> float:
        """Return fixest's k: the rank, less that of fixed effects which lie within the clusters."""
        times = np.unique(self.averages.cells.time, return_inverse=True)[1]
        codes = [*self.levels]
        codes[CELLS] = times[codes[CELLS]]
        sizes = [int(code.max()) + 1 for code in codes]
        crossings = Crossings.of(codes, sizes, None)
        crossed = [f for f, code in enumerate(codes) if not _is_nested(code, self.clusters)]
        coefficients = self.regression.estimate.trace - rank_of(crossings)
        return coefficients + max(rank_of(crossings.select(crossed)), 1)


def _covariate_scores(scores: Scores, table: Table) -> Iterator[tuple[slice, Array]]:
    """Yield each block's positions, and its orthonormal covariates times its residuals."""
    for span, basis, resid in scores.blocks(table):
        yield span, basis * resid


def _is_nested(levels: Array, clusters: Array) -> bool:
    """Return whether all the rows of each level are in one cluster."""
    home = np.empty(levels.max() + 1, clusters.dtype)
    home[levels] = clusters
    return bool((home[levels] == clusters).all())


def _dense_columns(table: sparse.csc_array, start: int, stop: int) -> tuple[Array, Array]:
    """Return the rows that have an entry in a run of columns, and that block as a dense array."""
    ends = table.indptr[start : stop + 1]
    entries = slice(ends[0], ends[-1])
    rows = table.indices[entries]
    present = np.bincount(rows, minlength=table.shape[0]) > 0
    columns = np.repeat(np.arange(stop - start), np.diff(ends))
    block = np.zeros((np.count_nonzero(present), stop - start))
    block[(np.cumsum(present) - 1)[rows], columns] = table.data[entries]
    return np.flatnonzero(present), block


def _time_effects(weights: Array, sums: Array, unit_parts: Array, time_parts: Array) -> Array:
    """Return the time effects of a model with unit and time effects, for several responses.

    ``weights`` is units by times. Each column of ``sums`` has a response's weighted sum at each
    time, after its units' means were taken out. The parts number the connected sets of levels.
    """
    if len(weights) >= weights.shape[1]:
        return _solve_for_columns(weights, sums, time_parts)
    # With fewer units than times, the system for the units' effects is the smaller one.
    totals = weights.sum(axis=0)[:, None]
    unit_effects = _solve_for_columns(weights.T, -weights @ (sums / totals), unit_parts)
    return (sums - weights.T @ unit_effects) / totals


def _solve_for_columns(weights: Array, sums: Array, parts: Array) -> Array:
    """Return the columns' effects in a two-way table, from their sums about the rows' means."""
    links = weights.T @ (weights / weights.sum(axis=1, keepdims=True))
    # The equations form a graph's Laplacian. Its rows add up to 0, which gives its diagonal
    # without cancellation. One effect in each connected part is arbitrary, and is tied to 0.
    np.fill_diagonal(links, 0)
    diagonal = links.sum(axis=1)
    anchors = np.unique(parts, return_index=True)[1]
    diagonal[anchors] += weights.sum(axis=0).max()
    return np.linalg.solve(np.diag(diagonal) - links, sums)
