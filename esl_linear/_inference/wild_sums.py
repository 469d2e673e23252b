"""What refitting does to each cluster's score, from sums over the clusters' rows.

With U the orthonormal columns, a contrast is aᵀy for a = Ul, scaled here to length 1. A null value
δ below the estimate has the residuals e + δa. Write aᵍ for a with zeros outside cluster g. If each
cluster's part of a vector z is multiplied by v_g, the refit's score in g is
v_g aᵍᵀzᵍ − Σₕ aᵍᵀHzʰ vₕ, and the hat matrix H has low rank (Roodman et al., 2019).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from esl_linear._data.groups import Groups
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._inference.fit import Fit
from esl_linear._inference.residuals import orthonormal_blocks
from esl_linear._linalg.estimate import Estimate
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


def refits(fit: Fit, loadings: Array) -> tuple[Refit, Refit]:
    """Those of e and of a, with the clusters in the order of their labels."""
    (sums,), design = fit.cluster_sums, fit.sample.design
    crossed = [f for f in range(len(design.absorbed)) if f not in sums.nested]
    _check_size(design, crossed, sums.count)
    labels, source = sums.labels[0], fit.sample.source
    direction = loadings / np.linalg.norm(loadings)
    (groups,) = fit.groups
    work = partial(_Sums.of, design, fit.estimate, direction, groups, labels, crossed)
    found = source.reduce("wild_bootstrap", work, total, source.columns_for(groups, "groups"))
    left, rights = found.columns.T, [sums.scores.T, found.columns.T]
    owns = [right @ direction for right in rights]
    if crossed:
        more_left, more_rights = _absorbed_factors(design, crossed, found.levels)
        left = np.hstack([left, more_left])
        rights = [np.hstack(pair) for pair in zip(rights, more_rights)]
    return Refit(owns[0], left, rights[0]), Refit(owns[1], left, rights[1])


def _check_size(design: Design, crossed: Sequence[int], clusters: int) -> None:
    sizes = [len(factor.levels) for factor in design.absorbed]
    levels = sum(sizes[f] for f in crossed)
    if (cells := max(clusters * levels, min(clusters, levels) * sum(sizes))) > _MOST_CELLS:
        raise EslLinearError(
            f"wild_bootstrap needs a table of {cells:,} cells for {clusters:,} clusters and the "
            f"{levels:,} absorbed levels that are not nested in them, and allows {_MOST_CELLS:,}. "
            "Absorb fewer such levels. With hundreds of similar clusters, t_test is reliable."
        )


@dataclass(frozen=True)
class _Sums:
    """Sums by cluster, which add over chunks. D has the dummies that cross the clusters."""

    columns: Array  # Uᵀaᵍ, with a column for each cluster
    levels: Array  # Dᵀeᵍ and Dᵀaᵍ, each as clusters by levels

    @classmethod
    def of(
        cls,
        design: Design,
        estimate: Estimate,
        direction: Array,
        groups: Any,
        labels: Groups,
        crossed: Sequence[int],
        table: Table,
    ) -> _Sums:
        starts = np.cumsum([0, *(len(design.absorbed[f].levels) for f in crossed)])
        sums = cls(np.zeros((len(direction), len(labels))), np.zeros((2, len(labels), starts[-1])))
        if not table.n_used:
            return sums
        codes = labels.codes(table, groups, "The cluster labels")
        for span, basis, resid in orthonormal_blocks(design, estimate, table):
            clusters, pull = codes[span], direction @ basis
            for totals, values in zip(sums.columns, basis):
                np.add.at(totals, clusters, values * pull)
            for f, start in zip(crossed, starts):
                levels = design.absorbed[f].codes(table.values, table.at(span))
                cells, root = clusters * starts[-1] + start + levels, table.root_weights(span)
                for totals, values in zip(sums.levels, (resid, pull)):
                    np.add.at(totals.ravel(), cells, values if root is None else values * root)
        return sums

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(self.columns + other.columns, self.levels + other.levels)


def _absorbed_factors(
    design: Design, crossed: Sequence[int], levels: Array
) -> tuple[Array, list[Array]]:
    """Factors of (Dᵀaᵍ)ᵀ(DᵀWD)⁻(Dᵀzʰ), less the constant's part, which U has already.

    In a factor that is nested in the clusters, these sums are all zero.
    """
    assert design.within and design.within.projection
    projection = design.within.projection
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
