"""Generated problems on which path algorithms go wrong, and the matrices that the methods see."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
from scipy.linalg import hadamard


def _normal(rng, n, p):
    return rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) * rng.choice([0, 1, 5])


def _integers(rng, n, p):
    return rng.integers(-1, 2, (n, p)).astype(float)


def _binary(rng, n, p):
    return (rng.random((n, p)) < 0.3).astype(float)


def _dummies(rng, n, p):
    """Every level of two crossed factors, and of their interaction."""
    a, b = np.arange(n) % 2, np.arange(n) // 2 % 3
    return np.hstack([np.eye(2)[a], np.eye(3)[b], np.eye(6)[3 * a + b]])


def _orthogonal(rng, n, p):
    return hadamard(16)[:, 1 : 2 + p % 15].astype(float)


def _duplicated(rng, n, p):
    """Copies, multiples, means of two columns, and constants."""
    x = _normal(rng, n, p)
    i, j = rng.integers(p, size=2)
    extra = [x[:, i], -x[:, j], 2 * x[:, i], (x[:, i] + x[:, j]) / 2, np.full(n, 0.1), np.zeros(n)]
    return rng.permutation(np.column_stack([x, *extra]), axis=1)


def _collinear(rng, n, p):
    return rng.normal(size=(n, 2))[:, np.arange(p) % 2] + rng.normal(size=(n, p)) * 10.0 ** (
        -rng.integers(2, 8)
    )


def _units(rng, n, p):
    return _normal(rng, n, p) * 10.0 ** rng.integers(-9, 10, p)


KINDS = {
    make.__name__[1:]: make
    for make in (
        _normal,
        _integers,
        _binary,
        _dummies,
        _orthogonal,
        _duplicated,
        _collinear,
        _units,
    )
}


@dataclass
class Problem:
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    intercept: bool
    standardize: bool

    @property
    def frame(self):
        return pd.DataFrame(self.x).add_prefix("x").assign(y=self.y)

    def model(self, method):
        formula = "y ~ ." if self.intercept else "y ~ 0 + ."
        return method(formula, self.frame, standardize=self.standardize, weights=self.weights)

    def penalised(self):
        """X and y, centred, scaled and weighted by the definition, and each column's scale."""
        w = np.ones(len(self.y)) if self.weights is None else self.weights
        z = np.column_stack([self.x, self.y])
        if self.intercept:
            z = z - z[0]  # so that a constant centres to exactly 0
            z -= np.average(z, axis=0, weights=w)
        scale = np.sqrt(np.average(z[:, :-1] ** 2, axis=0, weights=w))
        scale = np.where(self.standardize & (scale > 0), scale, 1)
        z = z * np.sqrt(w)[:, None]
        return z[:, :-1] / scale, z[:, -1], scale


def problem(kind, seed, largest=24):
    """About half have more columns than rows. Whole-number responses make ties and exact fits."""
    rng = np.random.default_rng(seed)
    x = KINDS[kind](rng, rng.integers(3, largest + 1), rng.integers(1, largest + 1))
    n, p = x.shape
    y = x / np.maximum(np.abs(x).max(axis=0), 1e-300) @ rng.integers(-1, 2, p)
    y = y + [0, rng.integers(-1, 2, n), rng.normal(size=n)][rng.integers(3)]
    weights = [None, None, rng.integers(1, 3, n) * 1.0, rng.lognormal(size=n)][rng.integers(4)]
    return Problem(x, y, weights, bool(rng.random() < 0.7), bool(rng.random() < 0.5))


def exactly(problem):
    """XᵀX and Xᵀy of the unscaled problem, as arrays of fractions."""
    rational = np.vectorize(Fraction, otypes=[object])
    w = rational(np.ones(len(problem.y)) if problem.weights is None else problem.weights)
    z = rational(np.column_stack([problem.x, problem.y]))
    if problem.intercept:
        z = z - w @ z / w.sum()
    gram = z.T * w @ z
    return gram[:-1, :-1], gram[:-1, -1]


def solved(matrix, right):
    """Gauss–Jordan elimination of a positive definite matrix of fractions."""
    rows = np.column_stack([matrix, right])
    for j in range(len(rows)):
        pivot = rows[j] / rows[j, j]
        rows = rows - np.outer(rows[:, j], pivot)
        rows[j] = pivot
    return rows[:, -1]
