"""The elastic net, solved exactly at each λ."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from esl_linear._linalg.family import Candidates, Family
from esl_linear._linalg.moments import column_norms, inverse_by_halves, quotient, triangular
from esl_linear._methods.shrinkage.ridge_path import RidgeFamily
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# The elastic net on wide data, by Newton's method on the N residuals rather than the slopes.
#
# At the minimum, the slopes are Xᵀe shrunk towards 0 by l1 and divided by l2, where e holds the
# residuals. Given the signs s of the active columns A, that makes (AAᵀ + l2·I)e = l2·y + l1·As. If
# this e gives the same signs again, it is the exact solution.

_STRIDE = 1.5  # the furthest that λ falls at once
_AT_BOUND = 1 + 1e-12  # a column this near to entering stays out, as at the top of the path
_MOST_STEPS = 12  # from a neighbouring λ it takes two or three
_BAND = 500  # columns whose signs are followed: those nearest to entering or leaving
_MOST_AT_ONCE = 24  # values of λ between checks of the other columns
_MISMATCH = 1e-11  # of y's length: how nearly the slopes must give back the residuals


class NetPath(NamedTuple):
    """The elastic net at several λ. Its figures mean nothing where it is not ``solved``."""

    used: Array  # the columns whose slopes may not be 0
    slopes: Array  # a row for each λ, and a column for each of those
    edf: Array
    solved: Array


class _Solution(NamedTuple):
    """The solution at one λ, if the signs of the columns that were not followed are right."""

    dual: Array  # e / l1, whose inner product with a column is beyond ±1 if that is active

    root: Array | None  # R, where RᵀR = AAᵀ + l2·I, if it is to be kept


def wide_net_path(x: Array, y: Array, l1: Array, l2_per_l1: float, scored_only: bool) -> NetPath:
    """Return the elastic net at each of the falling, positive penalties ``l1``.

    A path that is ``scored_only`` on held-out rows keeps ten digits, and has no edf.
    """
    steps, wanted = _short_steps(float(np.abs(y @ x).max()), l1)
    newton = _Newton(x, y, l2_per_l1, keep_roots=not scored_only)
    with progress("Elastic net", len(steps), "penalties") as bar:
        solutions = newton.follow(steps, bar.update)
    solutions = [solutions[step] for step in wanted]
    used = np.flatnonzero(newton.ever_active)
    x = x[:, used]
    duals = np.array([np.zeros_like(y) if s is None else s.dual for s in solutions])
    slopes = duals @ x
    signs = _signs_of(slopes)
    slopes -= signs
    slopes *= np.abs(signs) / l2_per_l1
    resid = y - slopes @ x.T
    solved = column_norms((resid - l1[:, None] * duals).T) <= _MISMATCH * np.linalg.norm(y)
    solved &= [solution is not None for solution in solutions]
    edf = np.full(len(l1), np.nan)
    if scored_only:
        return NetPath(used, slopes, edf, solved)

    # One step of iterative refinement, with (AᵀA + l2·I)⁻¹ from Woodbury's identity.
    l2 = l1[:, None] * l2_per_l1
    missed = resid @ x * np.abs(signs) - l1[:, None] * signs - l2 * slopes
    projected = missed @ x.T
    for row, solution in enumerate(solutions):
        if solution is not None and solution.root is not None:
            projected[row] = gram_solve(solution.root, projected[row])
            edf[row] = smoother_trace(solution.root, l2[row, 0]) if signs[row].any() else 0.0
    slopes += (missed - projected @ x * np.abs(signs)) / l2
    slopes[slopes * signs < 0] = 0  # only rounding had made them active
    return NetPath(used, slopes, edf, solved)


def _short_steps(top: float, l1: Array) -> tuple[Array, list[int]]:
    """Return the penalties ``l1`` with more filled in, and the positions of the original ones.

    The added penalties make each step down from ``top`` short.
    """
    steps: list[float] = []
    wanted = []
    for value in l1.tolist():
        gap = min(top, steps[-1]) / value if steps else top / value
        extra = math.floor(math.log(gap, _STRIDE)) if gap > _STRIDE else 0
        steps += [value * _STRIDE**power for power in range(extra, -1, -1)]
        wanted.append(len(steps) - 1)
    return np.array(steps), wanted


class _Newton:
    """Newton's method along a path. It keeps AAᵀ and As up to date as the signs change."""

    def __init__(self, x: Array, y: Array, l2_per_l1: float, keep_roots: bool) -> None:
        self.x = x
        self.y = y
        self.l2_per_l1 = l2_per_l1
        self.keep_roots = keep_roots
        self.signs = np.zeros(x.shape[1], np.int8)
        self.ever_active = np.zeros(x.shape[1], bool)
        self.products = np.zeros((len(x), len(x)))  # AAᵀ
        self.pull = np.zeros(len(x))  # As

    def follow(self, l1: Array, report: Callable[[int], object]) -> list[_Solution | None]:
        """Return the solution at each penalty, or None where the signs do not settle.

        Several penalties are solved with only a band of the columns free to change their signs.
        One matrix product then checks the other columns for them all, and ``report`` is told how
        many passed.
        """
        solutions: list[_Solution | None] = []
        recent = [self.y @ self.x / l1[0]] * 2  # Xᵀe / l1 at the last two penalties
        strides = _relative_strides(l1)
        count = 1
        while (done := len(solutions)) < len(l1):
            # One penalty alone has every column free, so that some progress is certain.
            narrow = count > 1 and done > 1 and len(self.signs) > 2 * _BAND
            band = _nearest_to_change(recent, count) if narrow else slice(None)
            batch = slice(done, done + count)
            found = self._solve_in_band(band, l1[batch], strides[batch], recent)
            duals = [np.zeros_like(self.y) if each is None else each.dual for each in found]
            ratios = np.array(duals) @ self.x
            signs = _signs_of(ratios)
            wrong = signs != self.signs
            wrong[:, band] = False
            good = int(np.append(wrong.any(axis=1), True).argmax())
            solutions += found[:good]
            report(good)
            recent = [*recent, *ratios[:good]][-2:]
            self.ever_active |= signs[:good].any(axis=0)
            if good < len(found):  # the lost steps have left other signs behind
                self._set_signs(self.x, self.signs, _signs_of(recent[-1]))
            count = min(count + 1 + count // 2, _MOST_AT_ONCE) if good == count else max(good, 1)
        return solutions

    def _solve_in_band(
        self, band: Array | slice, l1: Array, strides: Array, recent: list[Array]
    ) -> list[_Solution | None]:
        """Return the solutions at some penalties, if only the columns in ``band`` change sign.

        Each starts from the signs that the trend of the last two solutions predicts.
        """
        x = self.x[:, band]
        signs = self.signs[band]
        before, last = (ratios[band] for ratios in recent)
        solutions = []
        for penalty, stride in zip(l1.tolist(), strides.tolist()):
            self._set_signs(x, signs, _signs_of(last + stride * (last - before)))
            before = last
            solution, last = self._solve(x, signs, penalty)
            solutions.append(solution)
        self.signs[band] = signs
        return solutions

    def _solve(self, x: Array, signs: Array, l1: float) -> tuple[_Solution | None, Array]:
        """Return the solution at one penalty, and Xᵀe / l1 for the columns ``x``.

        Their ``signs`` are updated in place. The solution is None if those do not settle.
        """
        diagonal = self.products.ravel()[:: len(x) + 1]
        for _ in range(_MOST_STEPS):
            squares = diagonal.copy()
            diagonal += l1 * self.l2_per_l1
            try:
                root = np.linalg.cholesky(self.products.T).T
            except np.linalg.LinAlgError:
                break
            finally:
                diagonal[:] = squares
            dual = gram_solve(root, self.l2_per_l1 * self.y + self.pull)
            ratios = dual @ x
            if not self._set_signs(x, signs, _signs_of(ratios)):
                return _Solution(dual, root if self.keep_roots else None), ratios
        return None, np.zeros(len(signs))

    def _set_signs(self, x: Array, signs: Array, new: Array) -> bool:
        """Change the ``signs`` of the columns ``x`` in place, and return whether any differed."""
        changed = (new != signs).nonzero()[0]
        if not len(changed):
            return False
        columns = x.T.take(changed, axis=0)
        old = signs[changed]
        new = signs[changed] = new[changed]
        self.products += np.dot(columns.T * (np.abs(new) - np.abs(old)), columns)
        self.pull += (new - old) @ columns
        return True


def _signs_of(ratios: Array) -> Array:
    """Return the sign of each slope, 0 for an inactive column, from the ratios Xᵀe / l1."""
    return (ratios > _AT_BOUND).view(np.int8) - (ratios < -_AT_BOUND).view(np.int8)


def _relative_strides(l1: Array) -> Array:
    """Return each fall in the penalty as a share of the fall before it, or 0 if there is none."""
    falls = -np.diff(l1)
    shares = np.nan_to_num(quotient(falls[1:], falls[:-1])).clip(max=1)
    return np.append([0, 0], shares)[: len(l1)]


def _nearest_to_change(last_two: list[Array], count: int) -> Array:
    """Return the columns likeliest to enter or leave the model in the next ``count`` steps.

    ``last_two`` holds Xᵀe / l1 at the last two penalties, for the residuals e. A column is in the
    model while that ratio is beyond ±1, so its trend is extrapolated.
    """
    before, now = np.abs(last_two) - 1
    later = now + count * (now - before)
    distances = np.minimum(np.abs(now), later * np.sign(now))  # negative if it will cross
    return np.argpartition(distances, _BAND)[:_BAND]


def gram_solve(r: Array, vector: Array) -> Array:
    """Return (RᵀR)⁻¹v. SciPy's solvers spend longer on their arguments, and wake its threads."""
    return blas.dtrsv(r, blas.dtrsv(r, vector, trans=1))


def smoother_trace(r: Array, l2: float) -> float:
    """Return Σ d² / (d² + l2), where RᵀR has the eigenvalues d² + l2."""
    return max(len(r) - float(np.square(math.sqrt(l2) * inverse_by_halves(r)).sum()), 0.0)


# The elastic net, solved exactly at each λ by an active-set method.

_NET_GRID_SIZE = 100
_DEPTH = 1e-4  # the grid ends where each penalty is this small beside what it acts on
_WIDE_DEPTH = 1e-3  # sooner on wide data, where the fit by then all but interpolates
_LEAST_RCOND = (
    1e-8  # above this 1 / condition number, one correction restores a Gram matrix's digits
)
_FEW_ROUNDINGS = 4 * np.finfo(float).eps
_FEWEST_ADDED = 10  # columns enter in batches, as each batch costs a factorisation


class _NetFit(NamedTuple):
    """The slopes at one λ, and the factor that gave them."""

    slopes: Array
    root: Array  # R, where RᵀR is AᵀA + l2·I or AAᵀ + l2·I, for the active columns A


@dataclass(frozen=True)
class ElasticNetFamily(Family):
    """The minimisers of ½·RSS + λ(α Σ |βⱼ| + ½(1 − α) Σ βⱼ²), for α = ``l1_ratio`` below 1."""

    columns: Standardized
    l1_ratio: float
    share: float = 1.0  # of the rows: a training fold's penalty is smaller in proportion

    def grid(self, held_out: bool = False) -> Array:
        """Return falling penalties, from where every slope is 0 to almost no penalty.

        The last is 0 if least squares has a unique solution and a residual degree of freedom.
        """
        ridge = RidgeFamily(self.columns)
        if not self.l1_ratio:
            return ridge.grid()
        matrix = self.columns.matrix
        x = matrix[:, :-1]
        y = matrix[:, -1]
        inner = np.abs(y @ x)
        lengths = column_norms(x)
        if (inner <= _FEW_ROUNDINGS * lengths * np.linalg.norm(y)).all():
            return np.zeros(1)
        if len(x) <= np.count_nonzero(lengths):
            depth = _WIDE_DEPTH
            shortest = lengths[lengths > 0].min()
            zero = False
        else:
            depth = _DEPTH
            shortest = self.columns.spectrum.d[-1]
            zero = ridge.spare > 0 and not ridge.deficient
        high = inner.max() / self.l1_ratio
        low = depth * min(high, shortest**2 / (1 - self.l1_ratio))
        count = max(_NET_GRID_SIZE - zero, math.ceil(math.log2(high) - math.log2(low)))
        return np.append(np.geomspace(high, low, count), ([0.0] if zero else []))

    def at(self, values: Array) -> Candidates:
        """Return the fits with these penalties."""
        columns = self.columns
        matrix = columns.matrix
        used, rows_of_slopes, edf, _ = self._solve_path(matrix, values)
        slopes = rows_of_slopes.T
        if self.share != 1:  # a fold is only scored, so it needs neither its RSS nor its path's end
            return columns.sparse_candidates(used, slopes, np.full(len(values), np.nan), edf)
        sizes = np.abs(slopes)
        lengths = column_norms(matrix[:, -1:] - matrix[:, used] @ slopes)
        lengths[lengths <= columns.noise[-1] + columns.noise[used] @ sizes] = 0
        models = columns.sparse_candidates(used, slopes, lengths**2, edf)
        norms = sizes.sum(axis=0)
        if "_final_l1_norm" not in vars(self) and values[-1] == self.grid()[-1]:
            vars(self)["_final_l1_norm"] = norms[-1]  # so that it is not found again
        return replace(models, described={"fraction": norms / (self._final_l1_norm or 1)})

    def penalty_for(self, fraction: float) -> float:
        """The λ at which Σ |βⱼ| first reaches this fraction of its value at the end of the path."""
        from scipy.optimize import brentq

        if not fraction and not self.l1_ratio:
            raise EslLinearError(
                "With l1_ratio=0 no penalty sets every slope to 0. Give a fraction above 0."
            )

        def excess(lam: float) -> float:
            """Return how far Σ |βⱼ| at this λ is above the value that is wanted."""
            return self._l1_norm_at(lam) - fraction * self._final_l1_norm

        grid = self.grid()
        if fraction == 1:
            return float(grid[-1])
        norms = np.abs(self._solve_path(self.columns.matrix, grid).slopes).sum(axis=1)
        row = int(np.argmax(np.append(norms[:-1], np.inf) >= fraction * self._final_l1_norm))
        low = float(grid[row])
        high = float(grid[max(row - 1, 0)])
        if excess(low) <= 0:
            return low
        while excess(high) > 0:  # ridge's slopes are not yet 0 where its grid starts
            high *= 2
        return float(brentq(excess, low, high, xtol=_FEW_ROUNDINGS * high))

    @cached_property
    def _final_l1_norm(self) -> float:
        """Σ |βⱼ| at the end of the path."""
        return self._l1_norm_at(self.grid()[-1])

    def _l1_norm_at(self, lam: float) -> float:
        """Return Σ |βⱼ| at one λ."""
        return float(np.abs(self._solve_path(self.columns.matrix, np.array([lam])).slopes).sum())

    def _solve_path(self, matrix: Array, values: Array) -> NetPath:
        """Return the slopes and the edf at each λ. ``matrix`` holds [X, y]."""
        x = matrix[:, :-1]
        y = matrix[:, -1]
        l1 = values * self.share * self.l1_ratio
        l2 = values * self.share * (1 - self.l1_ratio)
        count = len(values)
        path = NetPath(
            np.empty(0, int), np.empty((count, 0)), np.zeros(count), np.zeros(count, bool)
        )
        if x.shape[1] > len(x) and l1.all():
            l2_per_l1 = (1 - self.l1_ratio) / self.l1_ratio
            path = wide_net_path(x, y, l1, l2_per_l1, scored_only=self.share != 1)
        if path.solved.all():
            return path
        slopes = np.zeros((count, x.shape[1]))
        slopes[:, path.used] = path.slopes
        edf = path.edf
        lengths = column_norms(x)
        gram = x.T @ x if x.shape[1] <= len(x) else None
        with progress("Elastic net", int((~path.solved).sum()), "penalties") as bar:
            for row in np.flatnonzero(~path.solved):
                if l1[row]:
                    start = slopes[row - 1] if row else np.zeros(len(lengths))
                    problem = _ActiveSetProblem(x, y, lengths, gram, l1[row], l2[row])
                    slopes[row], root = problem.solve(start)
                    edf[row] = smoother_trace(root, l2[row]) if self.share == 1 else np.nan
                else:
                    slopes[row] = self._ridge_slopes(l2[row])
                    edf[row] = RidgeFamily(self.columns).edf(l2[row])
                bar.update()
        return NetPath(np.arange(len(lengths)), slopes, edf, np.ones(count, bool))

    def _ridge_slopes(self, lam: float) -> Array:
        """Return the slopes with only the ridge part of the penalty, ½·lam·Σ βⱼ²."""
        d, effects, *_ = self.columns.spectrum
        return self.columns.slopes_along((effects * d / (d**2 + lam))[:, None])[:, 0]


class _ActiveSetProblem(NamedTuple):
    """The minimum of ½‖y − Xβ‖² + l1 Σ |βⱼ| + ½·l2 Σ βⱼ², with both penalties above 0."""

    x: Array
    y: Array
    lengths: Array  # of the columns
    gram: Array | None  # XᵀX, unless there are more columns than rows
    l1: float
    l2: float

    def solve(self, start: Array) -> _NetFit:
        """Return the minimum, by adding columns that break its conditions until none does.

        Every round lowers the objective, so only rounding error can bring back a set of signs.
        """
        slopes = start
        signs = np.sign(start)
        entering, directions = self._entering_columns(start)  # a guess that spares one round
        signs[entering] = directions
        seen = set()
        while True:
            slopes, root = self._descend_within_signs(signs, slopes)
            signs = np.sign(slopes)
            entering, directions = self._entering_columns(slopes)
            pattern = signs.astype(np.int8).tobytes()
            if not len(entering) or pattern in seen:
                return _NetFit(slopes, root)
            seen.add(pattern)
            signs[entering] = directions

    def _entering_columns(self, slopes: Array) -> tuple[Array, Array]:
        """The inactive columns that would lower the objective fastest, and their signs."""
        active = np.flatnonzero(slopes)
        if len(active) == len(slopes):
            return active[:0], slopes[:0]
        inner = (self.y - self.x[:, active] @ slopes[active]) @ self.x
        noise = (
            _FEW_ROUNDINGS * self.lengths * (np.linalg.norm(self.y) + self.lengths @ np.abs(slopes))
        )
        due = np.flatnonzero((np.abs(inner) > self.l1 + noise) & (slopes == 0))
        due = due[np.argsort(-np.abs(inner[due]))[: max(len(active), _FEWEST_ADDED)]]
        return due, np.sign(inner[due])

    def _descend_within_signs(self, signs: Array, start: Array) -> _NetFit:
        """Return the minimum with these ``signs``, dropping columns whose slopes would cross 0."""
        slopes = np.zeros(len(start))
        active = np.flatnonzero(signs)
        current = start[active]
        while len(active):
            x = self.x[:, active]
            wanted = signs[active]
            gram = None if self.gram is None else self.gram[active][:, active]
            target, root = _stationary_point(x, gram, self.y, self.l1 * wanted, self.l2)
            wrong = target * wanted <= 0
            if not wrong.any():
                slopes[active] = target
                return _NetFit(slopes, root)
            clipped = np.where(wrong, 0, target)
            if self._objective(x, clipped) < self._objective(x, current):
                current = clipped
                leaving = wrong
            else:
                current, leaving = _first_crossing(current, target, wrong)
            active = active[~leaving]
            current = current[~leaving]
        return _NetFit(slopes, np.empty((0, 0)))

    def _objective(self, x: Array, slopes: Array) -> float:
        """Return the penalised sum of squares for these slopes of the columns ``x``."""
        resid = self.y - x @ slopes
        squares = resid @ resid + self.l2 * slopes @ slopes
        return float(squares / 2 + self.l1 * np.abs(slopes).sum())


def _first_crossing(current: Array, target: Array, wrong: Array) -> tuple[Array, Array]:
    """The point on the way to ``target`` where a slope first reaches 0, and which slopes do."""
    steps = np.where(wrong, 0.0, np.inf)
    np.divide(current, current - target, out=steps, where=wrong & (current != target))
    return current + steps.min() * (target - current), steps == steps.min()


def _stationary_point(x: Array, gram: Array | None, y: Array, pull: Array, l2: float) -> _NetFit:
    """Return the solution of (XᵀX + l2·I)β = Xᵀy − pull, from the smaller of XᵀX and XXᵀ.

    ``gram`` is XᵀX if that is at hand, and is overwritten.
    """
    wide = x.shape[1] > len(x)
    if gram is None:
        gram = x @ x.T if wide else x.T @ x
    gram[np.diag_indices_from(gram)] += l2
    norm = np.abs(gram).sum(axis=0).max()
    try:
        r = np.linalg.cholesky(gram).T
    except np.linalg.LinAlgError:
        return _stationary_point_by_qr(x, y, pull, l2)
    # No eigenvalue is below l2, which often spares estimating the condition number.
    if l2 / norm < _LEAST_RCOND and (wide or lapack.dpocon(r, norm)[0] < _LEAST_RCOND):
        return _stationary_point_by_qr(x, y, pull, l2)

    def step(gradient: Array) -> Array:
        """Return (XᵀX + l2·I)⁻¹ times the gradient."""
        if wide:  # Woodbury's identity
            return (gradient - gram_solve(r, x @ gradient) @ x) / l2
        return gram_solve(r, gradient)

    slopes = step(y @ x - pull)
    # One step of iterative refinement restores the digits that the Gram matrix lost.
    slopes += step((y - x @ slopes) @ x - pull - l2 * slopes)
    return _NetFit(slopes, r)


def _stationary_point_by_qr(x: Array, y: Array, pull: Array, l2: float) -> _NetFit:
    """Return ``_stationary_point`` by QR, for columns whose Gram matrix loses too many digits."""
    size = x.shape[1]
    prior = math.sqrt(l2) * np.eye(size, size + 1)
    factor = triangular(np.vstack([np.column_stack([x, y]), prior]))
    r = factor[:size, :size]
    effects = factor[:size, -1]
    slopes = solve_triangular(r, effects - solve_triangular(r, pull, trans="T"))
    return _NetFit(slopes, r)
