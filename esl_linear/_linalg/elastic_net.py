"""The elastic net, solved exactly at each λ by an active-set method."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from esl_linear._linalg.family import Candidates, Family
from esl_linear._linalg.moments import column_norms, triangular
from esl_linear._linalg.ridge import RidgeFamily
from esl_linear._linalg.standardized import Standardized
from esl_linear._linalg.wide_net import NetFit, WideNet, gram_solve, smoother_trace
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_GRID = 100
_DEPTH = 1e-4  # the grid ends where each penalty is this small beside what it acts on
_WIDE_DEPTH = 1e-3  # sooner on wide data, where the fit by then all but interpolates
_SOUND = 1e-8  # above this 1 / condition number, one correction restores a Gram matrix's digits
_ROUNDING = 4 * np.finfo(float).eps
_FEWEST_ADDED = 10  # columns enter in batches, as each batch costs a factorisation


@dataclass(frozen=True)
class ElasticNetFamily(Family):
    """The minimisers of ½·RSS + λ(α Σ |βⱼ| + ½(1 − α) Σ βⱼ²), for α = ``l1_ratio`` below 1."""

    columns: Standardized
    l1_ratio: float
    share: float = 1.0  # of the rows: a training fold's penalty is smaller in proportion

    def grid(self, held_out: bool = False) -> Array:
        """From the λ at which every slope is 0 to almost none; then 0, if that is sound."""
        ridge = RidgeFamily(self.columns)
        if not self.l1_ratio:
            return ridge.grid()
        matrix = self.columns.matrix
        x, y = matrix[:, :-1], matrix[:, -1]
        inner, lengths = np.abs(y @ x), column_norms(x)
        if (inner <= _ROUNDING * lengths * np.linalg.norm(y)).all():
            return np.zeros(1)
        if len(x) <= np.count_nonzero(lengths):
            depth, shortest, zero = _WIDE_DEPTH, lengths[lengths > 0].min(), False
        else:
            depth, shortest = _DEPTH, self.columns.spectrum.d[-1]
            zero = ridge.spare > 0 and not ridge.deficient
        high = inner.max() / self.l1_ratio
        low = depth * min(high, shortest**2 / (1 - self.l1_ratio))
        count = max(_GRID - zero, math.ceil(math.log2(high) - math.log2(low)))
        return np.append(np.geomspace(high, low, count), ([0.0] if zero else []))

    def at(self, values: Array) -> Candidates:
        """The fits with these penalties."""
        slopes, edf = self._solved(values)
        matrix = self.columns.matrix
        lengths = column_norms(matrix[:, -1:] - matrix[:, :-1] @ slopes)
        lengths[lengths <= self.columns.noise[-1] + self.columns.noise[:-1] @ np.abs(slopes)] = 0
        if self.share != 1:  # a fold is only scored, so it need not find the end of its path
            return self.columns.candidates(slopes, lengths**2, edf)
        norms = np.abs(slopes).sum(axis=0)
        if "_last_norm" not in vars(self) and values[-1] == self.grid()[-1]:
            vars(self)["_last_norm"] = norms[-1]  # so that it is not found again
        fraction = norms / (self._last_norm or 1)
        return self.columns.candidates(slopes, lengths**2, edf, fraction=fraction)

    def penalty_for(self, fraction: float) -> float:
        """The λ at which Σ |βⱼ| first reaches this fraction of its value at the end of the path."""
        from scipy.optimize import brentq

        if not fraction and not self.l1_ratio:
            raise EslLinearError(
                "With l1_ratio=0 no penalty sets every slope to 0. Give a fraction above 0."
            )

        def excess(lam: float) -> float:
            return self._norm(lam) - fraction * self._last_norm

        grid = self.grid()
        if fraction == 1:
            return float(grid[-1])
        norms = np.abs(self._solved(grid)[0]).sum(axis=0)
        row = int(np.argmax(np.append(norms[:-1], np.inf) >= fraction * self._last_norm))
        low, high = float(grid[row]), float(grid[max(row - 1, 0)])
        if excess(low) <= 0:
            return low
        while excess(high) > 0:  # ridge's slopes are not yet 0 where its grid starts
            high *= 2
        return float(brentq(excess, low, high, xtol=_ROUNDING * high))

    @cached_property
    def _last_norm(self) -> float:
        return self._norm(self.grid()[-1])

    def _norm(self, lam: float) -> float:
        return float(np.abs(self._solved(np.array([lam]))[0]).sum())

    def _solved(self, values: Array) -> tuple[Array, Array]:
        """A column of slopes for each λ, and its edf. Each solve starts from the one before."""
        matrix = np.asfortranarray(self.columns.matrix)
        x, y = matrix[:, :-1], matrix[:, -1]
        lengths, wide = column_norms(x), WideNet(x, y) if x.shape[1] > len(x) else None
        found = [NetFit(np.zeros(len(lengths)), 0.0)]
        for lam in values * self.share:
            l1, l2 = lam * self.l1_ratio, lam * (1 - self.l1_ratio)
            if l1:
                quick = wide and wide.solved(l1, l2, scored_only=self.share != 1)
                found.append(quick or _Problem(x, y, lengths, l1, l2).solved(found[-1].slopes))
            else:
                found.append(self._ridge(l2))
        slopes, edf = zip(*found[1:], strict=True)
        return np.array(slopes).T, np.array(edf)

    def _ridge(self, lam: float) -> NetFit:
        d, v, effects, _ = self.columns.spectrum
        return NetFit(v @ (effects * d / (d**2 + lam)), RidgeFamily(self.columns).edf(lam))


class _Problem(NamedTuple):
    """The minimum of ½‖y − Xβ‖² + l1 Σ |βⱼ| + ½·l2 Σ βⱼ², with both penalties above 0."""

    x: Array
    y: Array
    lengths: Array  # of the columns
    l1: float
    l2: float

    def solved(self, start: Array) -> NetFit:
        """Add the columns that break the optimality conditions, until none does.

        Every round lowers the objective, so only rounding error can bring back a set of signs.
        """
        slopes, signs, seen = start, np.sign(start), set()
        while True:
            slopes, edf = self._within(signs, slopes)
            signs = np.sign(slopes)
            entering, directions = self._entering(slopes)
            pattern = signs.astype(np.int8).tobytes()
            if not len(entering) or pattern in seen:
                return NetFit(slopes, edf)
            seen.add(pattern)
            signs[entering] = directions

    def _entering(self, slopes: Array) -> tuple[Array, Array]:
        """The inactive columns that would lower the objective fastest, and their signs."""
        active = np.flatnonzero(slopes)
        inner = (self.y - self.x[:, active] @ slopes[active]) @ self.x
        noise = _ROUNDING * self.lengths * (np.linalg.norm(self.y) + self.lengths @ np.abs(slopes))
        due = np.flatnonzero((np.abs(inner) > self.l1 + noise) & (slopes == 0))
        due = due[np.argsort(-np.abs(inner[due]))[: max(len(active), _FEWEST_ADDED)]]
        return due, np.sign(inner[due])

    def _within(self, signs: Array, start: Array) -> NetFit:
        """Descend from ``start``, dropping columns until the rest have their given signs."""
        slopes, active = np.zeros(len(start)), np.flatnonzero(signs)
        current = start[active]
        while len(active):
            x, wanted = self.x[:, active], signs[active]
            target, edf = _stationary(x, self.y, self.l1 * wanted, self.l2)
            wrong = target * wanted <= 0
            if not wrong.any():
                slopes[active] = target
                return NetFit(slopes, edf)
            clipped = np.where(wrong, 0, target)
            if self._objective(x, clipped) < self._objective(x, current):
                current, leaving = clipped, wrong
            else:
                current, leaving = _first_crossing(current, target, wrong)
            active, current = active[~leaving], current[~leaving]
        return NetFit(slopes, 0.0)

    def _objective(self, x: Array, slopes: Array) -> float:
        resid = self.y - x @ slopes
        squares = resid @ resid + self.l2 * slopes @ slopes
        return float(squares / 2 + self.l1 * np.abs(slopes).sum())


def _first_crossing(current: Array, target: Array, wrong: Array) -> tuple[Array, Array]:
    """The point on the way to ``target`` where a slope first reaches 0, and which slopes do."""
    steps = np.where(wrong, 0.0, np.inf)
    np.divide(current, current - target, out=steps, where=wrong & (current != target))
    return current + steps.min() * (target - current), steps == steps.min()


def _stationary(x: Array, y: Array, pull: Array, l2: float) -> NetFit:
    """The solution of (XᵀX + l2·I)β = Xᵀy − pull, from the smaller of XᵀX and XXᵀ."""
    wide = x.shape[1] > len(x)
    gram = x @ x.T if wide else x.T @ x
    gram[np.diag_indices_from(gram)] += l2
    norm = np.abs(gram).sum(axis=0).max()
    try:
        r = np.linalg.cholesky(gram).T
    except np.linalg.LinAlgError:
        return _stationary_by_qr(x, y, pull, l2)
    if (l2 / norm if wide else lapack.dpocon(r, norm)[0]) < _SOUND:
        return _stationary_by_qr(x, y, pull, l2)

    def step(gradient: Array) -> Array:
        if wide:  # Woodbury's identity
            return (gradient - gram_solve(r, x @ gradient) @ x) / l2
        return gram_solve(r, gradient)

    slopes = step(y @ x - pull)
    slopes += step((y - x @ slopes) @ x - pull - l2 * slopes)
    return NetFit(slopes, smoother_trace(r, l2))


def _stationary_by_qr(x: Array, y: Array, pull: Array, l2: float) -> NetFit:
    """The same, for columns whose Gram matrix would lose too many digits."""
    size = x.shape[1]
    prior = math.sqrt(l2) * np.eye(size, size + 1)
    factor = triangular(np.vstack([np.column_stack([x, y]), prior]))
    r, effects = factor[:size, :size], factor[:size, -1]
    slopes = solve_triangular(r, effects - solve_triangular(r, pull, trans="T"))
    return NetFit(slopes, smoother_trace(r, l2))
