"""The restricted wild cluster bootstrap of a t statistic, for every null value at once.

No model is fitted again. With U the orthonormal columns, a contrast is aᵀy for a = Ul, scaled here
to length 1. A null value δ below the estimate has the residuals e + δa. Write aᵍ for a with zeros
outside cluster g. If each cluster's part of a vector z is multiplied by a weight vₕ, the refit's
score in cluster g is v_g aᵍᵀzᵍ − Σₕ aᵍᵀHzʰ vₕ. The hat matrix H has low rank, so this needs only
sums over each cluster's rows (Roodman et al., 2019).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from esl_linear._checks import check_alpha, check_count, counted, warn
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.hypotheses import Hypothesis, read_hypothesis, spelt_constraints
from esl_linear._inference.contrasts import contrasts
from esl_linear._inference.covariance.cluster_sums import Clustering, add_by_code, sum_by_cluster
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Fit
from esl_linear._report.coefficients import coefficient_grid
from esl_linear._report.document import Document
from esl_linear._report.numbers import Figure
from esl_linear._report.summary import Displayed, Summary
from esl_linear._types import Array, Constraints, ReadOnly
from esl_linear.errors import EslLinearError

_MOST_CELLS = 10_000_000  # in a table of clusters by absorbed levels, of which a few are held


@dataclass(frozen=True)
class Refit:
    """The sums that give each cluster's score after a vector z is reweighted and refitted.

    ``diagonal`` is aᵍᵀzᵍ for each cluster, and left @ right.T is the G × G matrix aᵍᵀHzʰ.
    """

    diagonal: Array
    left: Array
    right: Array

    def scores(self, draws: Array) -> Array:
        """Return each cluster's score after the refit, with a row for each draw of the weights."""
        return draws * self.diagonal - draws @ self.right @ self.left.T


def refits(scores: Scores, groups: Sequence[object], direction: Array) -> tuple[Refit, Refit]:
    """Return the ``Refit`` of the residuals e and of the contrast's weights a."""
    direction = direction / np.linalg.norm(direction)
    design = scores.design
    (way,) = sum_by_cluster(scores, groups, partial(_score_products, direction))
    crossed = [f for f in range(len(design.absorbed)) if f not in way.nested]
    rights = np.hsplit(way.sums.T, 2)
    left = rights[1]
    diagonals = [right @ direction for right in rights]
    if crossed:
        _check_size(design, crossed, way.count)
        work = partial(_level_sums, direction, way, crossed)
        levels = scores.reduce("wild_bootstrap", work, total, groups)
        more_left, more_rights = _absorbed_hat_factors(design, crossed, levels)
        left = np.hstack([left, more_left])
        rights = [np.hstack(pair) for pair in zip(rights, more_rights)]
    return Refit(diagonals[0], left, rights[0]), Refit(diagonals[1], left, rights[1])


def _score_products(
    direction: Array, scores: Scores, table: Table
) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of the orthonormal predictors times the residuals, and times a contrast.

    The contrast is aᵀy, so row i gives uᵢeᵢ stacked on uᵢaᵢ. They are then summed by cluster.
    """
    for span, basis, resid in scores.blocks(table):
        yield span, np.vstack([basis * resid, basis * (direction @ basis)])


def _level_sums(
    direction: Array, way: Clustering, crossed: Sequence[int], scores: Scores, table: Table
) -> Array:
    """Return sums by cluster and absorbed level, of the residuals and of a contrast's weights.

    These are Dᵀeᵍ and Dᵀaᵍ, for the dummies D of the factors that cross the clusters.
    """
    factors = [scores.design.absorbed[f] for f in crossed]
    clusters = way.codes(table)
    starts = np.cumsum([0, *(len(factor.levels) for factor in factors)])
    sums = np.zeros((2, way.count * starts[-1]))
    for span, basis, resid in scores.blocks(table):
        values = np.array([resid, direction @ basis])
        root_weights = table.root_weights(span)
        for factor, start in zip(factors, starts):
            cells = clusters[span] * starts[-1] + start + factor.codes(table.values, table.at(span))
            add_by_code(cells, values if root_weights is None else values * root_weights, sums)
    return sums.reshape(2, way.count, -1)


def _check_size(design: Design, crossed: Sequence[int], clusters: int) -> None:
    """Raise if the table of clusters by absorbed levels would be too large."""
    sizes = [len(factor.levels) for factor in design.absorbed]
    levels = sum(sizes[f] for f in crossed)
    if (cells := max(clusters * levels, min(clusters, levels) * sum(sizes))) > _MOST_CELLS:
        raise EslLinearError(
            f"wild_bootstrap needs a table of {cells:,} cells for {clusters:,} clusters and the "
            f"{levels:,} absorbed levels that are not nested in them, and allows {_MOST_CELLS:,}. "
            "Absorb fewer such levels. With hundreds of similar clusters, t_test is reliable."
        )


def _absorbed_hat_factors(
    design: Design, crossed: Sequence[int], levels: Array
) -> tuple[Array, list[Array]]:
    """Return the fixed effects' part of the hat matrix between clusters, as matrix factors.

    These are the absorbed levels' part of ``Refit.left``, and of each ``Refit.right``.

    They are factors of (Dᵀaᵍ)ᵀ(DᵀWD)⁻(Dᵀzʰ), less the constant's part, which U has already. In a
    factor that is nested in the clusters, these sums are all zero.
    """
    within = design.level_effects
    assert within and within.projection
    projection = within.projection
    totals = projection.crossings.totals
    # So there is one system to solve for each cluster or each level, whichever are fewer.
    left, combined = np.linalg.qr(levels[1])
    ends = np.cumsum([len(totals[f]) for f in crossed])
    sides = [np.zeros((len(combined), len(weights))) for weights in totals]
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
class WildDraws:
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
        """Return the p-value of this null value: the share of draws with |t*| ≥ |t|."""
        return np.nan if self.withheld else self._pvalue_at((self.effect - null) / self.unit)

    def interval(self, alpha: float) -> Array:
        """Return the least and the greatest null value whose p-value exceeds alpha."""
        return self.effect - self.unit * np.array(
            [self._extreme_accepted_t(side, alpha) for side in (1, -1)]
        )

    def _pvalue_at(self, t: float) -> float:
        """Return the p-value of the null value at which the data give this t."""
        n0, n1, d0, d1, d2 = self.terms
        least = max(abs(t) - _TIED * max(abs(t), 1), 0)
        return float(np.mean((n0 + n1 * t) ** 2 >= least**2 * (d0 + t * (d1 + t * d2))))

    def _extreme_accepted_t(self, side: int, alpha: float) -> float:
        """Return the most extreme t on one side, 1 or −1, whose p-value exceeds alpha.

        The p-value need not fall steadily, so the search comes from outside.
        """
        outside = side * np.inf
        for inside in side * _GRID[::-1]:
            if self._pvalue_at(inside) > alpha:
                break
            outside = inside
        if np.isinf(outside):
            return outside
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (
                (middle, outside) if self._pvalue_at(middle) > alpha else (inside, middle)
            )
        return float(inside)


def bootstrap(fit: Fit, hypothesis: Hypothesis, reps: int, seed: int) -> WildDraws:
    """Return the bootstrap's draws for the left side of one constraint."""
    if len(hypothesis.matrix) != 1:
        raise EslLinearError(
            f"wild_bootstrap tests one constraint, and this has {len(hypothesis.matrix)}. Test "
            "each in turn, or all at once with f_test on a fit with cluster=."
        )
    fit = _with_usual_clusters(fit)
    contrast = contrasts(fit, hypothesis.matrix)
    covariance = fit.covariance
    directions = contrast.working[0] @ fit.estimate.bread
    assert isinstance(covariance, Clustered)
    effect = float(contrast.values[0])
    (count,) = covariance.clusters.counts
    if covariance.lacks_standard_error(directions[None])[0]:
        none = np.zeros((5, 1))
        why = covariance.why_no_standard_error
        return WildDraws(effect, np.nan, np.nan, none, weights_for(count, reps), count, why)
    if not (sd := float(contrast.sd[0])) > 0:
        raise EslLinearError(
            "This contrast has no clustered standard error, so there is no t to bootstrap. "
            "That happens if the fit is perfect, or if its constraints fix the contrast. Test "
            "another."
        )
    resid, contrast_part = refits(fit.scores, fit.request.groups, directions)
    length = float(np.linalg.norm(resid.diagonal))
    blocks = [
        _t_coefficients(resid, contrast_part, length, block) for block in draws(count, reps, seed)
    ]
    unit = length * float(np.linalg.norm(directions))
    return WildDraws(effect, sd, unit, np.hstack(blocks), weights_for(count, reps), count)


def _with_usual_clusters(fit: Fit) -> Fit:
    """Return the fit with the usual clustered covariance; raise unless it has one-way clusters."""
    if not fit.covariance.cluster_columns:
        raise EslLinearError("wild_bootstrap needs clusters. Use fit(cluster='firm').")
    if len(fit.covariance.cluster_columns) > 1:
        raise EslLinearError(
            "wild_bootstrap needs one-way clusters, and the fit has two-way clusters. Fit again "
            "with one cluster column, usually the one with fewer clusters."
        )
    if not fit.request.groups:  # it was loaded
        raise EslLinearError(f"wild_bootstrap {fit.sample.source.why_no_table}")
    if fit.covariance.kind == "cluster":
        return fit
    return fit.with_covariance(replace(fit.request, kind="cluster"))


def weights_for(clusters: int, reps: int) -> Weights:
    """Return the kind of random weights to use for this many clusters."""
    if clusters < _WEBB_BELOW:
        return "webb"
    return "enumerated" if clusters < reps.bit_length() else "rademacher"


def draws(clusters: int, reps: int, seed: int) -> Iterator[Array]:
    """Yield blocks of weights, with a row for each draw and a column for each cluster."""
    weights = weights_for(clusters, reps)
    random = np.random.default_rng(seed)
    values = _WEBB if weights == "webb" else _SIGNS
    reps = 2**clusters if weights == "enumerated" else reps
    step = max(_BLOCK_CELLS // clusters, 1)
    for start in range(0, reps, step):
        numbers = np.arange(start, min(start + step, reps))
        if weights == "enumerated":
            # The binary digits of a draw's number are its signs.
            yield values[numbers[:, None] >> np.arange(clusters) & 1]
        else:
            yield values[random.integers(len(values), size=(len(numbers), clusters))]


def _t_coefficients(resid: Refit, contrast_part: Refit, length: float, block: Array) -> Array:
    """Return the five numbers that give each draw's bootstrap t at any null value.

    They are the coefficients n₀ and n₁ of its linear numerator, and d₀, d₁ and d₂ of its quadratic
    squared denominator: see ``WildDraws``. ``block`` has the draws' weights.
    """
    fixed = resid.scores(block) / length
    moving = contrast_part.scores(block)  # the part that grows with the null's distance
    # Equal weights give t* = ±t. Times a large t, rounding error here would break that tie.
    moving[_dots(moving, moving) < _TIED**2] = 0
    numerators = [block @ resid.diagonal / length, block @ contrast_part.diagonal]
    return np.array(
        [*numerators, _dots(fixed, fixed), 2 * _dots(fixed, moving), _dots(moving, moving)]
    )


def _dots(left: Array, right: Array) -> Array:
    """Return the dot product of each row of ``left`` with the same row of ``right``."""
    return np.einsum("ij,ij->i", left, right)


# The result of a wild cluster bootstrap.

_MOST_REPS = 2_000_000  # a p-value then has three good digits
_WEIGHTS = {
    "webb": "{} of Webb's six weights (seed {})",
    "rademacher": "{} of Rademacher weights (seed {})",
    "enumerated": "all {} of Rademacher weights",
}


class BootstrapTest(ReadOnly, Displayed):
    """A restricted wild cluster bootstrap test of one constraint, from ``fit.wild_bootstrap``.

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

    def __init__(self, fit: Fit, given: Constraints, reps: int, seed: int, alpha: float) -> None:
        self._alpha = check_alpha(alpha)
        self._seed = check_count("seed", seed)
        reps = check_count("reps", reps, 1, _MOST_REPS)
        hypothesis = read_hypothesis(fit.sample.design, given)
        self._draws = draws = bootstrap(fit, hypothesis, reps, self._seed)
        self._names = spelt_constraints(fit.sample.design, hypothesis)
        self._kind = fit.covariance.cov_type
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
        """Return the confidence interval: the values that the test does not reject.

        Parameters
        ----------
        alpha : float, optional
            0.05 gives a 95% interval. By default it is that of the call to ``wild_bootstrap``.

        Returns
        -------
        ndarray
            The lower and the upper limit. A limit is infinite if no value on its side is rejected.
        """
        return self._draws.interval(self._level(alpha))

    def summary(self, alpha: float | None = None) -> Summary:
        """Return a printable table of the test and its confidence interval.

        Parameters
        ----------
        alpha : float, optional
            As in ``conf_int``.

        Returns
        -------
        Summary
        """
        alpha = self._level(alpha)
        row = [self.effect, self.sd, self.statistic, self.pvalue, *self.conf_int(alpha)]
        grid = coefficient_grid(self._names, np.array([row]), alpha)
        if not self.pvalue:  # which shows only that p is below about 1 / reps
            cells = list(grid.rows[0])
            cells[grid.headers.index("p-value")] = Figure(f"<{1 / self.reps:.2g}", "0.0")
            grid = replace(grid, rows=[cells])
        return Summary(Document("Wild cluster bootstrap", [grid], self._notes()))

    def _level(self, alpha: float | None) -> float:
        """Return this alpha, or the one that the test was made with."""
        return self._alpha if alpha is None else check_alpha(alpha)

    def _notes(self) -> list[str]:
        """Return the sentences that say how the figures were made."""
        weights = _WEIGHTS[self._draws.weights].format(counted(self.reps, "draw"), self._seed)
        notes = [
            f"The p-value is from {weights} on {self._draws.clusters:,} clusters, with the null "
            "hypothesis imposed. The confidence interval contains the values that this test does "
            "not reject."
        ]
        if self._kind != "cluster":
            notes.append(
                f"The standard error and z-score are the usual clustered ones (CR1), not the fit's "
                f"{self._kind}."
            )
        return notes + self._cautions() + self._dropped_notes

    def _cautions(self) -> list[str]:
        """Return the reason why the figures are NaN, if they are."""
        return [f"The figures are NaN: {self._draws.withheld}"] if self._draws.withheld else []

    def _display(self) -> Document:
        """Return the table that is printed."""
        return self.summary()._document
