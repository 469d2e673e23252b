"""The restricted wild cluster bootstrap of a t statistic, for every null value at once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from esl_linear._covariance.clusters.clustered import Clustered
from esl_linear._estimation.fit import Fit
from esl_linear._formula.hypotheses import Hypothesis
from esl_linear._inference.contrasts import contrasts
from esl_linear._inference.wild_sums import Refit, refits
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
