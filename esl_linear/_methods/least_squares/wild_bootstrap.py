"""The restricted wild cluster bootstrap of a t statistic, for every null value at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from esl_linear._checks import check_alpha, check_count, counted, warn
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.hypotheses import Hypothesis, read_hypothesis, spelt_constraints
from esl_linear._inference.contrasts import contrasts
from esl_linear._inference.covariance.cluster_sums import Clustering, add_by, sum_by_cluster
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Fit
from esl_linear._report.coefficients import coefficient_grid
from esl_linear._report.document import Document
from esl_linear._report.numbers import Figure
from esl_linear._report.summary import Displayed, Summary
from esl_linear._types import Array, ReadOnly
from esl_linear.errors import EslLinearError

# What refitting does to each cluster's score, from sums over the clusters' rows.
#
# With U the orthonormal columns, a contrast is aᵀy for a = Ul, scaled here to length 1. A null
# value
# δ below the estimate has the residuals e + δa. Write aᵍ for a with zeros outside cluster g. If
# each
# cluster's part of a vector z is multiplied by v_g, the refit's score in g is
# v_g aᵍᵀzᵍ − Σₕ aᵍᵀHzʰ vₕ, and the hat matrix H has low rank (Roodman et al., 2019).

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


Weights = Literal["webb", "rademacher", "enumerated"]

_WEBB = np.array([-(1.5**0.5), -1, -(0.5**0.5), 0.5**0.5, 1, 1.5**0.5])
_SIGNS = np.array([-1.0, 1.0])
_WEBB_BELOW = 12  # fewer clusters have too few patterns of signs for a fine p-value
_BLOCK_CELLS = 2**17  # draws by clusters at a time, to stay in the cache
_TIED = 1e-8  # statistics this close are equal, as the sums may have only ten digits
# Where to look for an interval's ends, in standard errors: finely where they usually are.
_GRID = np.concatenate([np.arange(0, 8, 0.25), 8 * 1.25 ** np.arange(16), 10.0 ** np.arange(3, 9)])
_HALVINGS = 40  # of a step of the grid, which leaves twelve digits


@dataclass(frozen=True)
class Bootstrap:
    """The draws for one contrast. No t here has the small-sample correction, which cancels.

    For the null value at which the data give t, a draw gives t* = (n₀ + n₁t) / √(d₀ + d₁t + d₂t²).
    """

    effect: float
    sd: float  # as the fit reports it
    unit: float  # the standard error with no correction
    terms: Array  # n₀, n₁, d₀, d₁ and d₂, with a column for each draw
    weights: Weights
    clusters: int
    withheld: str | None = None  # why there is no test

    def pvalue(self, null: float) -> float:
        """The share of |t*| ≥ |t|."""
        return np.nan if self.withheld else self._share((self.effect - null) / self.unit)

    def interval(self, alpha: float) -> Array:
        """The least and the greatest null value whose p-value exceeds alpha."""
        return self.effect - self.unit * np.array([self._end(side, alpha) for side in (1, -1)])

    def _share(self, t: float) -> float:
        n0, n1, d0, d1, d2 = self.terms
        least = max(abs(t) - _TIED * max(abs(t), 1), 0)
        return float(np.mean((n0 + n1 * t) ** 2 >= least**2 * (d0 + t * (d1 + t * d2))))

    def _end(self, side: int, alpha: float) -> float:
        """The p-value need not fall steadily, so the search comes from outside."""
        outside = side * np.inf
        for inside in side * _GRID[::-1]:
            if self._share(inside) > alpha:
                break
            outside = inside
        if np.isinf(outside):
            return outside
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if self._share(middle) > alpha else (inside, middle)
        return float(inside)


def bootstrap(fit: Fit, hypothesis: Hypothesis, reps: int, seed: int) -> Bootstrap:
    """Draw for the left side of one constraint."""
    if len(hypothesis.matrix) != 1:
        raise EslLinearError(
            f"wild_bootstrap tests one constraint, and this has {len(hypothesis.matrix)}. Test "
            "each in turn, or all at once with f_test on a fit with cluster=."
        )
    fit = _one_way(fit)
    contrast = contrasts(fit, hypothesis.matrix)
    covariance, directions = fit.covariance, contrast.working[0] @ fit.estimate.bread
    assert isinstance(covariance, Clustered)
    effect, (count,) = float(contrast.values[0]), covariance.clusters.counts
    if covariance.unknown(directions[None])[0]:
        none, why = np.zeros((5, 1)), covariance.why_unseen
        return Bootstrap(effect, np.nan, np.nan, none, weights_for(count, reps), count, why)
    if not (sd := float(contrast.sd[0])) > 0:
        raise EslLinearError(
            "This contrast has no clustered standard error, so there is no t to bootstrap. "
            "That happens if the fit is perfect, or if its constraints fix the contrast. Test "
            "another."
        )
    resid, contrast_part = refits(fit.scores, fit.request.groups, directions)
    length = float(np.linalg.norm(resid.own))
    blocks = [_terms(resid, contrast_part, length, block) for block in draws(count, reps, seed)]
    unit = length * float(np.linalg.norm(directions))
    return Bootstrap(effect, sd, unit, np.hstack(blocks), weights_for(count, reps), count)


def _one_way(fit: Fit) -> Fit:
    """The fit with the usual covariance for its clusters."""
    if not fit.covariance.cluster_columns:
        raise EslLinearError("wild_bootstrap needs clusters. Use fit(cluster='firm').")
    if len(fit.covariance.cluster_columns) > 1:
        raise EslLinearError(
            "wild_bootstrap needs one-way clusters, and the fit has two ways. Fit again with "
            "one, usually that with fewer clusters."
        )
    if not fit.request.groups:  # it was loaded
        raise EslLinearError(f"wild_bootstrap {fit.sample.source.why_no_table}")
    if fit.covariance.kind == "cluster":
        return fit
    return fit.with_covariance(replace(fit.request, kind="cluster"))


def weights_for(clusters: int, reps: int) -> Weights:
    """The kind of weights for this many clusters."""
    if clusters < _WEBB_BELOW:
        return "webb"
    return "enumerated" if clusters < reps.bit_length() else "rademacher"


def draws(clusters: int, reps: int, seed: int) -> Iterator[Array]:
    """Blocks of weights, with a row for each draw and a column for each cluster."""
    weights, random = weights_for(clusters, reps), np.random.default_rng(seed)
    values = _WEBB if weights == "webb" else _SIGNS
    reps, step = 2**clusters if weights == "enumerated" else reps, max(_BLOCK_CELLS // clusters, 1)
    for start in range(0, reps, step):
        numbers = np.arange(start, min(start + step, reps))
        if weights == "enumerated":
            yield values[numbers[:, None] >> np.arange(clusters) & 1]
        else:
            yield values[random.integers(len(values), size=(len(numbers), clusters))]


def _terms(resid: Refit, contrast_part: Refit, length: float, block: Array) -> Array:
    fixed, moving = resid.scores(block) / length, contrast_part.scores(block)
    # Equal weights give t* = ±t. Times a large t, rounding error here would break that tie.
    moving[_dots(moving, moving) < _TIED**2] = 0
    tops = [block @ resid.own / length, block @ contrast_part.own]
    return np.array([*tops, _dots(fixed, fixed), 2 * _dots(fixed, moving), _dots(moving, moving)])


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)


# The result of a wild cluster bootstrap.

_MOST_REPS = 2_000_000  # a p-value then has three good digits
_WEIGHTS = {
    "webb": "{} of Webb's six weights (seed {})",
    "rademacher": "{} of Rademacher weights (seed {})",
    "enumerated": "all {} of Rademacher weights",
}


class BootstrapTest(ReadOnly, Displayed):
    """A restricted wild cluster bootstrap test of aᵀβ = d, from ``fit.wild_bootstrap``.

    Attributes
    ----------
    effect, sd : float
        aᵀβ̂ and its usual clustered (CR1) standard error.
    statistic : float
        t = (aᵀβ̂ − d) / sd.
    pvalue : float
        The share of draws with |t*| ≥ |t|.
    reps : int
        The number of draws, which is 2ᴳ if every pattern of signs was used.
    """

    effect: float
    sd: float
    statistic: float
    pvalue: float
    reps: int

    def __init__(self, fit: Fit, given: Any, reps: int, seed: int, alpha: float) -> None:
        self._alpha, self._seed = check_alpha(alpha), check_count("seed", seed)
        reps = check_count("reps", reps, 1, _MOST_REPS)
        hypothesis = read_hypothesis(fit.sample.design, given)
        self._draws = draws = bootstrap(fit, hypothesis, reps, self._seed)
        self._names, self._kind = (
            spelt_constraints(fit.sample.design, hypothesis),
            fit.covariance.cov_type,
        )
        self._dropped_notes = fit.sample.counts.dropped_notes()
        null = float(hypothesis.values[0])
        super().__init__(
            effect=draws.effect,
            sd=draws.sd,
            statistic=(draws.effect - null) / draws.sd,
            pvalue=draws.pvalue(null),
            reps=draws.terms.shape[1],
        )
        for caution in self._cautions():
            warn(caution)

    def conf_int(self, alpha: float | None = None) -> Array:
        """The least and greatest d whose p-value exceeds alpha, by default that of the call.

        An end is infinite if no value on that side is rejected.
        """
        return self._draws.interval(self._level(alpha))

    def summary(self, alpha: float | None = None) -> Summary:
        """A printable table of the test and its interval."""
        alpha = self._level(alpha)
        row = [self.effect, self.sd, self.statistic, self.pvalue, *self.conf_int(alpha)]
        grid = coefficient_grid(self._names, np.array([row]), alpha)
        if not self.pvalue:  # which shows only that p is below about 1 / reps
            cells = list(grid.rows[0])
            cells[grid.headers.index("p-value")] = Figure(f"<{1 / self.reps:.2g}", "0.0")
            grid = replace(grid, rows=[cells])
        return Summary(Document("Wild cluster bootstrap", [grid], self._notes()))

    def _level(self, alpha: float | None) -> float:
        return self._alpha if alpha is None else check_alpha(alpha)

    def _notes(self) -> list[str]:
        weights = _WEIGHTS[self._draws.weights].format(counted(self.reps, "draw"), self._seed)
        notes = [
            f"The p-value is from {weights} on {self._draws.clusters:,} clusters, with the "
            "null imposed. The interval holds the values that this test does not reject."
        ]
        if self._kind != "cluster":
            notes.append(
                f"The standard error and score are the usual clustered ones (CR1), not the fit's "
                f"{self._kind}."
            )
        return notes + self._cautions() + self._dropped_notes

    def _cautions(self) -> list[str]:
        return [f"The figures are NaN: {self._draws.withheld}"] if self._draws.withheld else []

    def _display(self) -> Document:
        return self.summary()._document
