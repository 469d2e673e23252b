"""Small, awkward selection problems, solved by fitting every subset with patsy and an SVD."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import patsy

QUIRKS = ("sum", "twin", "constant", "near", "ties", "perfect", "nested", "empty cell", "wide")
_INTERACTIONS = ("a:b", "a:c", "b:c", "a:g", "a:h", "b:g", "g:h", "a:b:c", "a:g:h")


@dataclass
class Problem:
    data: pd.DataFrame
    terms: list
    intercept: bool
    keep: list
    max_size: int | None
    weights: str | None

    def formula(self, terms):
        return "y ~ " + " + ".join([str(int(self.intercept)), *sorted(terms, key=self.terms.index)])

    def model(self, search, **options):
        options |= {"keep": self.keep, "max_size": self.max_size, "weights": self.weights}
        return search(self.formula(self.terms), self.data, **options)

    def needs(self, term):
        return {t for t in self.terms if set(t.split(":")) < set(term.split(":"))}

    @cached_property
    def cells(self):
        """Each term's columns, with a dummy for every cell, so that no coding is involved."""
        data = self.data.astype({"g": "category", "h": "category"})
        return {t: np.asarray(patsy.dmatrix(f"0 + {t}", data)) for t in self.terms}

    def solve(self, terms):
        """The size and RSS of a subset."""
        root = np.sqrt(self.data[self.weights].to_numpy() if self.weights else np.ones(len(self.y)))
        ones = np.ones((len(root), int(self.intercept)))
        x = np.hstack([ones, *(self.cells[t] for t in terms)]) * root[:, None]
        u, d, _ = np.linalg.svd(x, full_matrices=False)
        u, y = u[:, d > 1e-11], self.y * root
        return u.shape[1] - self.intercept, float(np.sum((y - u @ (u.T @ y)) ** 2))

    @cached_property
    def y(self):
        return self.data["y"].to_numpy()

    @cached_property
    def subsets(self):
        """The size and RSS of every subset that has its lower-order terms and those of keep."""
        needs = {term: self.needs(term) for term in self.terms}
        every = (itertools.combinations(self.terms, k) for k in range(len(self.terms) + 1))
        return {
            terms: self.solve(sorted(terms))
            for terms in map(frozenset, itertools.chain(*every))
            if terms.issuperset(self.keep) and all(needs[term] <= terms for term in terms)
        }

    @cached_property
    def best(self):
        """The least RSS at each size."""
        best = {}
        for size, rss in sorted(self.subsets.values()):
            if self.max_size is None or size <= self.max_size:
                best.setdefault(size, rss)
        return best


def generate(seed, quirks=(), plain=False):
    """A problem with up to nine terms. ``plain`` leaves out factors and interactions."""
    rng = np.random.default_rng(seed)
    data = _data(rng, quirks)
    terms = list("abcdefk")
    if not plain:
        terms = [term for term in "abcdgh" if rng.random() < 0.8] or ["g"]
        terms += rng.choice(_INTERACTIONS, rng.integers(4), replace=False).tolist()
    terms = rng.permutation(terms).tolist()
    keep = rng.choice(terms, rng.choice([0, 0, 1])).tolist()
    problem = Problem(data, terms, rng.random() < 0.75, keep, None, rng.choice([None, "w"]))
    if rng.random() < 0.4:
        problem.max_size = min(problem.subsets.values())[0] + int(rng.integers(5))
    return problem


def _data(rng, quirks):
    n = int(rng.integers(4, 9)) if "wide" in quirks else 32
    x = rng.normal(size=(n, 7)) + rng.normal(size=(n, 1)) * rng.uniform(0, 2) + rng.normal(size=7)
    coef, noise = rng.normal(size=7) * (rng.random(7) < 0.6), rng.normal(size=n)
    if "ties" in quirks:  # orthogonal columns with equal effects
        signs = np.array(list(itertools.product([-1.0, 1.0], repeat=8)))
        x = np.column_stack([signs[:n, 3:], signs[:n, 3:5] * signs[:n, 5:7] * signs[:n, 7:]])
        coef, noise = rng.integers(2, size=7), signs[:n, 3:].prod(axis=1)
    data = pd.DataFrame(x, columns=list("abcdefk"))
    g, h = rng.permutation(n) % 3, rng.permutation(n) % 2
    if "nested" in quirks:
        h = np.minimum(g, 1)
    if "empty cell" in quirks:
        h[g == 2] = 0
    if "sum" in quirks:
        data["c"] = data["a"] + data["b"]
    if "twin" in quirks:
        data["d"] = -2 * data["a"]
    if "constant" in quirks:
        data["b"] = 3.0
    if "near" in quirks:
        data["d"] = data["c"] + 10 ** rng.uniform(-6, -2) * (noise + rng.normal(size=n))
    y = data.to_numpy() @ coef + rng.integers(2) * g * (1 + rng.integers(2) * data["a"])
    y += 0 if "perfect" in quirks else noise
    labels = np.array(list("uvw"))
    return data.assign(g=labels[g], h=labels[h], y=y, w=rng.uniform(0.2, 3, n))
