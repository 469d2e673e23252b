"""Two-way clusters with the right error rate, after MacKinnon, Nielsen and Webb (2024)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from esl_linear._inference.covariance.base import Reference, Wald, f_pvalue
from esl_linear._inference.covariance.cluster_sums import scores_and_leverage, sum_by_cluster
from esl_linear._inference.covariance.clustered import Clustered, Clusters
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array, RowValues


@dataclass(frozen=True, kw_only=True)
class TwoWay(Clustered):
    """Each variance is the largest of three: by each way, and their sum less that by their pairs.

    So none is negative. Tests have the fewer of the two ways' degrees of freedom.
    """

    ways: tuple[Clustered, ...]  # ``meat`` is that of their sum, less their pairs'

    @classmethod
    def of(cls, scores: Scores, groups: Sequence[RowValues], ways: Sequence[Clustered]) -> TwoWay:
        """Return the two-way covariance, given that of each way alone."""
        *found, pairs = sum_by_cluster(scores, groups, scores_and_leverage, crossed=True)

        def meat(axes: Array) -> Array:
            """Return the two ways' meats, less that of their pairs, along some axes."""
            sums = axes.T @ pairs.sums[:-1]
            return ways[0].between(axes.T) + ways[1].between(axes.T) - sums @ sums.T

        return cls.of_meat(
            scores,
            meat(np.eye(scores.width)),
            meat,
            kind="two-way",
            reference=Reference(math.nan),
            exact_parts=tuple(n for way in ways for n in way.exact_parts),
            clusters=Clusters.of(found),
            ways=tuple(ways),
        )

    @property
    def cov_type(self) -> str:
        return "cluster"

    @property
    def description(self) -> str:
        return (
            f"{super().description}: the largest of the two one-way variances and the two-way one"
        )

    df_name = "the fewer of the two ways'"

    def variances(self, directions: Array) -> Array:
        each = [replace(way, exact_parts=()).variances(directions) for way in self.ways]
        largest = np.fmax.reduce([super().variances(directions), *each])
        return np.where(self.lacks_standard_error(directions), np.nan, largest)

    def candidates(self, directions: Array) -> list[Array]:
        return [each.between(directions) for each in (*self.ways, self)]

    def contrast_matrix(self, estimate: Estimate, working: Array) -> Array:
        """Return the sum of the two ways' matrices, scaled to have this covariance's variances."""
        summed = sum(way.contrast_matrix(estimate, working) for way in self.ways)
        scale = np.sqrt(quotient(self.contrast_variances(estimate, working), np.diag(summed)))
        return summed * scale * scale[:, None]

    def reference_of(self, directions: Array) -> Reference:
        each = (way.reference_of(directions).df for way in self.ways)
        return replace(self.reference, df=reduce(np.fmin, each, np.full(len(directions), np.nan)))

    def cautions(self, directions: Array) -> list[str]:
        return list(dict.fromkeys(note for way in self.ways for note in way.cautions(directions)))

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Return the least of the three Wald statistics, with the more cautious way's df."""
        tests = [way.f_test(basis, effects, given) for way in self.ways]
        if failed := [test for test in tests if np.isnan(test.fvalue)]:
            return failed[0]
        both = super().f_test(basis, effects, given)  # NaN unless it is positive definite
        cautious = min(tests, key=lambda test: test.df_denom)
        least = np.nanmin([test.fvalue / test.shrinkage for test in (*tests, both)])
        fvalue = float(least * cautious.shrinkage)
        pvalue = float(f_pvalue(fvalue, cautious.df, cautious.df_denom))
        return cautious._replace(fvalue=fvalue, pvalue=pvalue)
