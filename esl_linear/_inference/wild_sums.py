"""What refitting does to each cluster's score, from sums over the clusters' rows.

With U the orthonormal columns, a contrast is aᵀy for a = Ul, scaled here to length 1. A null value
δ below the estimate has the residuals e + δa. Write aᵍ for a with zeros outside cluster g. If each
cluster's part of a vector z is multiplied by v_g, the refit's score in g is
v_g aᵍᵀzᵍ − Σₕ aᵍᵀHzʰ vₕ, and the hat matrix H has low rank (Roodman et al., 2019).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from esl_linear._covariance.clusters.cluster_sums import Clustering, add_by, sum_by_cluster
from esl_linear._covariance.scores import Scores
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MOST_CELLS = 10_000_000  # in a table of clusters by absorbed levels, of which a few are held


@dataclass(frozen=True)
class Refit:
    """For one vector z: aᵍᵀzᵍ for each cluster, and the factors of the G × G matrix aᵍᵀHzʰ."""

    own: Array
    left: Array
    right: Array

    def scores(self, draws: Array) -> Array:
        """Each cluster's score after the refit, with a row for each draw of v."""
        return draws * self.own - draws @ self.right @ self.left.T


def refits(scores: Scores, groups: Sequence[Any], direction: Array) -> tuple[Refit, Refit]:
    """Those of e and of a, with the clusters in the order of their labels."""
    direction, design = direction / np.linalg.norm(direction), scores.design
    (way,) = sum_by_cluster(scores, groups, partial(_products, direction))
    crossed = [f for f in range(len(design.absorbed)) if f not in way.nested]
    rights = np.hsplit(way.sums.T, 2)
    left, owns = rights[1], [right @ direction for right in rights]
    if crossed:
        _check_size(design, crossed, way.count)
        work = partial(_level_sums, direction, way, crossed)
        levels = scores.reduce("wild_bootstrap", work, total, groups)
        more_left, more_rights = _absorbed_factors(design, crossed, levels)
        left = np.hstack([left, more_left])
        rights = [np.hstack(pair) for pair in zip(rights, more_rights)]
    return Refit(owns[0], left, rights[0]), Refit(owns[1], left, rights[1])


def _products(direction: Array, scores: Scores, table: Table) -> Iterator[tuple[slice, Array]]:
    """Each row's uᵢeᵢ over its uᵢaᵢ."""
    for span, basis, resid in scores.blocks(table):
        yield span, np.vstack([basis * resid, basis * (direction @ basis)])


def _level_sums(
    direction: Array, way: Clustering, crossed: Sequence[int], scores: Scores, table: Table
) -> Array:
    """Dᵀeᵍ and Dᵀaᵍ, each as clusters by levels, for the dummies D that cross the clusters."""
    factors, clusters = [scores.design.absorbed[f] for f in crossed], way.codes(table)
    starts = np.cumsum([0, *(len(factor.levels) for factor in factors)])
    sums = np.zeros((2, way.count * starts[-1]))
    for span, basis, resid in scores.blocks(table):
        values, root_weights = np.array([resid, direction @ basis]), table.root_weights(span)
        for factor, start in zip(factors, starts):
            cells = clusters[span] * starts[-1] + start + factor.codes(table.values, table.at(span))
            add_by(cells, values if root_weights is None else values * root_weights, sums)
    return sums.reshape(2, way.count, -1)


def _check_size(design: Design, crossed: Sequence[int], clusters: int) -> None:
    sizes = [len(factor.levels) for factor in design.absorbed]
    levels = sum(sizes[f] for f in crossed)
    if (cells := max(clusters * levels, min(clusters, levels) * sum(sizes))) > _MOST_CELLS:
        raise EslLinearError(
            f"wild_bootstrap needs a table of {cells:,} cells for {clusters:,} clusters and the "
            f"{levels:,} absorbed levels that are not nested in them, and allows {_MOST_CELLS:,}. "
            "Absorb fewer such levels. With hundreds of similar clusters, t_test is reliable."
        )


def _absorbed_factors(
    design: Design, crossed: Sequence[int], levels: Array
) -> tuple[Array, list[Array]]:
    """Factors of (Dᵀaᵍ)ᵀ(DᵀWD)⁻(Dᵀzʰ), less the constant's part, which U has already.

    In a factor that is nested in the clusters, these sums are all zero.
    """
    within = design.level_effects
    assert within and within.projection
    projection = within.projection
    totals = projection.crossings.totals
    # So there is one system to solve for each cluster or each level, whichever are fewer.
    left, combined = np.linalg.qr(levels[1])
    ends = np.cumsum([len(totals[f]) for f in crossed])
    sides = [np.zeros((len(combined), len(own))) for own in totals]
    for f, side in zip(crossed, np.split(combined, ends[:-1], axis=1)):
        sides[f] = side
    solved = projection.solve(sides, np.ones(len(combined)))
    effects = np.hstack([solved[f] for f in crossed])
    means = sides[crossed[0]].sum(axis=1) / totals[0].sum()
    effects[:, : ends[0]] -= means[:, None]
    return left, [sums @ effects.T for sums in levels]
