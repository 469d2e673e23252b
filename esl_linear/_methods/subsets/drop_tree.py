"""Branch and bound over well-conditioned columns, thousands of nodes at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from esl_linear._linalg.moments import column_norms, triangular_inverse
from esl_linear._linalg.triangle import Triangle
from esl_linear._methods.subsets.active_set import (
    TIE,
    Subset,
    Terms,
    find_replaceable,
    residual_squares,
)
from esl_linear._methods.tuning.choice import TieRule
from esl_linear._types import Array

# The best subset of each size that a search has met so far.

# Rounding error must not rule out a subset that ties with the best, or that fits exactly.
_NEAR_TIE = 1 + 1e-6
_NEARLY_EXACT = 1e-12  # of y's squares


class Records:
    """The least RSS known at each size, for subsets of the columns [1, X, y].

    With a criterion's ``rule``, only its choice is sought. ``ceiling`` is then the RSS above which
    a subset of each size cannot be chosen, and records above that need not be the best.
    """

    def __init__(
        self, matrix: Array, noise: Array, terms: Terms, rule: TieRule | None = None
    ) -> None:
        self.matrix = matrix
        self.noise = noise
        self.terms = terms
        self.rss = np.full(min(terms.max_size, len(matrix) - terms.intercept) + 1, np.inf)
        self.rule = rule
        self.ceiling = np.full(len(self.rss), np.inf)
        self._holders: dict[int, Subset | frozenset[int]] = {}

    def is_beaten_by(self, size: int, rss: float) -> bool:
        """Return whether a subset of this size and RSS is a new record.

        Of ties, the first stays.
        """
        return size < len(self.rss) and rss < self.rss[size] * TIE

    def offer(self, size: int, rss: float, subset: Subset | frozenset[int]) -> None:
        """Keep a subset if it beats the record. Bare terms are fitted at the end."""
        if self.is_beaten_by(size, rss):
            self.rss[size] = rss
            self._holders[size] = subset
            self._lower_ceiling(size, rss)

    def _lower_ceiling(self, size: int, rss: float) -> None:
        """Lower ``ceiling`` to the RSS at which each size ties with this subset."""
        if self.rule is not None:
            ranks = np.arange(len(self.rss)) + self.terms.intercept
            tied = self.rule.tying_rss(rss, ranks[size], ranks)
            slack = _NEARLY_EXACT * self.matrix[:, -1] @ self.matrix[:, -1]
            np.fmin(self.ceiling, tied * _NEAR_TIE + slack, out=self.ceiling)

    def fit_and_offer(self, chosen: frozenset[int]) -> Subset:
        """Fit a subset, keep it if it beats the record, and return it."""
        subset = self._fit(chosen)[0]
        self.offer(subset.size, subset.rss, subset)
        return subset

    def improvable_sizes(self, bound: float, sizes: range, low: int, high: int) -> range:
        """Return the span of sizes, from ``low`` to ``high``, whose RSS is above ``bound``."""
        sizes = range(max(sizes.start, low), min(sizes.stop, high + 1))
        above = np.flatnonzero(
            bound < np.minimum(self.rss * TIE, self.ceiling)[sizes.start : sizes.stop]
        )
        return sizes[above[0] : above[-1] + 1] if len(above) else range(0)

    def solve(self, columns: list[int]) -> Triangle:
        """Return the QR decomposition for the regression of y on these columns alone."""
        order = [*columns, -1]
        return Triangle.in_order(self.matrix[:, order], self.noise[order], len(columns))

    def directions(self, inside: list[int], columns: list[int]) -> tuple[Array, Array]:
        """Return the residuals of ``columns`` and of y, after regression on those ``inside``.

        The former are scaled to length 1, or are 0 for an aliased column.
        """
        q, r = np.linalg.qr(self.matrix[:, inside])
        rest = self.matrix[:, [*columns, -1]]
        explained = q.T @ rest
        rest -= q @ explained
        x = rest[:, :-1]
        shares = triangular_inverse(r) @ explained[:, :-1]
        lengths = column_norms(x)
        tolerance = self.noise[inside] @ np.abs(shares)
        x /= np.where(lengths > tolerance + self.noise[columns], lengths, np.inf)
        return x, rest[:, -1]

    def subsets(self) -> list[Subset]:
        """Return the best subset of each size, each fitted by QR, whatever found it."""
        held = (self._holders[size] for size in sorted(self._holders))
        return [
            self._without_idle_terms(s if isinstance(s, Subset) else self._fit(s)[0]) for s in held
        ]

    def _fit(self, chosen: frozenset[int]) -> tuple[Subset, Triangle]:
        """Return the fitted subset of these terms, and its QR decomposition."""
        columns = self.terms.model(sorted(chosen))
        triangle = self.solve(columns)
        size = triangle.rank - self.terms.intercept
        active = [columns[j] for j in triangle.active]
        coef = triangle.inverse @ triangle.explained[:, -1]
        return Subset(chosen, size, residual_squares(triangle), active, coef), triangle

    def _without_idle_terms(self, subset: Subset) -> Subset:
        """Return the subset without any term whose columns are all aliased with the others."""
        terms = self.terms
        count = len(self.terms.model(subset.terms))
        if len(subset.columns) == count:
            return subset
        subset, triangle = self._fit(subset.terms)
        needed = set(
            np.compress(~find_replaceable(triangle, range(count)), subset.columns).tolist()
        )
        for term in reversed(terms.removable(subset.terms)):
            if needed.isdisjoint(terms.columns[term]):
                fewer = self._fit(subset.terms - {term})[0]
                if fewer.size == subset.size:
                    return self._without_idle_terms(fewer)
        return subset


# Branch and bound over well-conditioned columns, thousands of nodes at a time.
#
# A node is a model with some *free* columns, costliest first, and their block V of (XᵀX)⁻¹. Its
# i-th child drops free column i, at the cost βᵢ²/Vᵢᵢ in RSS, and fixes those before it, so each
# subset is met once. Columns leave one at a time; bit masks of terms tell which nodes are whole
# models.

MAX_TERMS = 64  # the bits of a mask
MAX_COLUMNS = 256  # a column's place fits in a byte
_POOLED_CELLS = 2**22
_LARGE = 16  # free columns from which a costlier bound pays for itself
_TINY = 1e-300  # keeps a zero coefficient from giving 0 / 0
_NEVER = np.finfo(float).max / 2  # the cost of dropping a column that must stay


class _Nodes(NamedTuple):
    """Stacked nodes with the same number of free columns."""

    inverse: Array  # V
    coef: Array  # of the free columns
    columns: Array  # their positions among the root's columns
    rss: Array
    size: Array
    out: Array  # the terms that have gone or, since a column or a parent has gone, must go
    fixed: Array  # the terms that must stay


class _Children(NamedTuple):
    """Nodes whose V is not yet formed, as many never need it. It is the parent's − ratio·rowᵀ."""

    parent: Array
    dropped: Array  # the position, among the parent's free columns, of the one that left
    row: Array  # its row of the parent's V
    ratio: Array  # that row over its diagonal entry
    coef: Array
    diagonal: Array
    costs: Array  # the rise in RSS from dropping each column next
    rss: Array
    size: Array
    out: Array
    fixed: Array


class _Pool:
    """A stack of nodes, read and written in place: fresh memory costs as much as the search."""

    def __init__(self, free: int, cells: int) -> None:
        self.count = 0
        self.batch = max(1, cells // (free + 2) ** 2)
        shapes = (free, free), (free,), (free,), (), (), (), ()
        types = float, float, np.uint8, float, int, np.uint64, np.uint64
        self._store = _Nodes(*(np.empty((0, *shape), t) for shape, t in zip(shapes, types)))

    def view(self, start: int, stop: int) -> _Nodes:
        """Return the nodes from ``start`` to ``stop``, sharing the pool's memory."""
        return _Nodes(*[field[start:stop] for field in self._store])

    def push(self, count: int) -> _Nodes:
        """Return room for ``count`` more nodes, which the caller fills."""
        start = self.count
        self.count = self.count + count
        if self.count > len(self._store.rss):
            held = self.view(0, start)
            room = self.count + self.batch
            self._store = _Nodes(*(np.empty((room, *f.shape[1:]), f.dtype) for f in held))
            for new, old in zip(self._store, held):
                new[:start] = old
        return self.view(start, self.count)

    def pop(self) -> _Nodes:
        """Remove and return a batch of nodes, which is valid until the next push."""
        stop = self.count
        self.count = max(self.count - self.batch, 0)
        return self.view(self.count, stop)


class DropTree:
    """One branch-and-bound search that drops columns from the model of them all.

    For each column, ``term_masks`` is the mask of its term, and ``needing`` that of its term and
    those that need it. ``best`` is the RSS to beat at each size, and differences below ``floor``
    are rounding error. ``found`` gets the size, the RSS and the ``out`` mask of each better subset.
    No RSS above ``ceiling`` is wanted, and ``found`` may lower that in place.
    """

    def __init__(
        self,
        term_masks: Array,
        needing: Array,
        best: Array,
        ceiling: Array,
        floor: float,
        found: Callable[[int, float, int], None],
    ) -> None:
        self.term_masks = term_masks
        self.needing = needing
        self.linked = bool(
            (term_masks != needing).any() or len(np.unique(term_masks)) < len(term_masks)
        )
        self.ceiling = ceiling
        self.floor = floor
        self.found = found
        self.targets = best * TIE - floor
        cells = _POOLED_CELLS // max(len(term_masks), 32)
        self.pools = [_Pool(free, cells) for free in range(len(term_masks) + 1)]
        self._set_limits()

    def _set_limits(self) -> None:
        """Update ``limits[s, t − 1]``: the RSS that a node of size s must beat to be useful.

        It is the highest target among the sizes that dropping up to t columns can reach.
        """
        allowed = self.targets[: len(self.ceiling)]  # it has no sizes above max_size
        np.minimum(allowed, self.ceiling + self.floor, out=allowed)
        sizes = np.arange(len(self.targets))[:, None] - np.arange(1, len(self.pools))
        limits = np.where(sizes < 0, -np.inf, np.minimum(self.targets[sizes], _NEVER / 2))
        self.limits = np.maximum.accumulate(limits, axis=1)

    def run(self, inverse: Array, coef: Array, rss: float, size: int) -> Iterator[int]:
        """Search below the model of all the columns, and yield the count of each batch of nodes."""
        order = np.argsort(-(coef**2) / np.diag(inverse), kind="stable")
        root = inverse[np.ix_(order, order)], coef[order], order, rss, size, 0, 0
        for field, value in zip(self.pools[-1].push(1), root):
            field[0] = value
        while pool := self._next_pool():
            nodes = pool.pop()
            self._pool_children(nodes, self._promising_children(nodes))
            yield len(nodes.rss)

    def open_sizes(self) -> set[int]:
        """Return the sizes that a node still waiting might improve."""
        sizes: set[int] = set()
        for nodes in (pool.view(0, pool.count) for pool in self.pools):
            bounds = nodes.rss[:, None] + np.sort(nodes.coef**2 / _diagonal(nodes), axis=1)
            reached = nodes.size[:, None] - np.arange(1, bounds.shape[1] + 1)
            sizes.update(np.unique(reached[bounds < self.targets[reached]]).tolist())
        return sizes

    def _next_pool(self) -> _Pool | None:
        """Return the stack of waiting models to search next, or None when the search is over.

        Full stacks go first, those of the smallest models first, which bounds the memory.
        """
        waiting = [pool for pool in self.pools if pool.count]
        full = (pool for pool in waiting if pool.count >= pool.batch)
        return next(full, waiting[-1] if waiting else None)

    def _promising_children(self, nodes: _Nodes) -> _Children:
        """Return the models with one column fewer that may lead to a best subset of some size.

        Any that is itself the best so far at its size is reported on the way.
        """
        free = nodes.coef.shape[1]
        diagonal = _diagonal(nodes)
        costs = nodes.coef**2 / diagonal  # dropping column i raises the RSS by βᵢ²/Vᵢᵢ
        rss = nodes.rss[:, None] + costs
        limits = self.limits[:, :free].take(nodes.size, 0)
        alive = rss < limits[:, ::-1]
        if free >= _LARGE:
            bounds = nodes.rss[:, None] + _joint_costs(nodes, diagonal, costs)
            alive &= (bounds < limits).any(axis=1, keepdims=True)
        parent, i = np.divmod(np.flatnonzero(alive), free)
        out = nodes.out[parent] | self.needing[nodes.columns[parent, i]]
        fixed = nodes.fixed[parent]
        leaving = np.zeros_like(out)  # the terms that are out, but still have a column in
        if self.linked:
            term_masks = self.term_masks[nodes.columns]
            fixed |= _union_of_earlier(term_masks)[parent, i]
            viable = (fixed & out) == 0
            parent = parent[viable]
            i = i[viable]
            out = out[viable]
            fixed = fixed[viable]
            leaving = _union_of_earlier(term_masks[:, ::-1])[parent, free - 1 - i] & out
        rss = rss[parent, i]
        size = nodes.size[parent] - 1
        self._record(np.where(leaving, np.inf, rss), size, out)

        row = nodes.inverse.reshape(-1, free).take(parent * free + i, 0)
        ratio, coef, diagonal, costs = _drop_column(nodes.coef, diagonal, parent, i, row)
        staying = np.tri(free, dtype=bool).take(i, 0)
        if self.linked:
            staying |= (self.needing[nodes.columns].take(parent, 0) & fixed[:, None]) != 0
        np.putmask(costs, staying, _NEVER)
        return _Children(parent, i, row, ratio, coef, diagonal, costs, rss, size, out, fixed)

    def _record(self, rss: Array, sizes: Array, out: Array) -> None:
        """Report the best of these models at each size, if it beats the target there."""
        better = np.flatnonzero(rss < self.targets[sizes])
        if not len(better):
            return
        better = better[np.argsort(rss[better], kind="stable")]
        for k in better[np.unique(sizes[better], return_index=True)[1]]:
            self.found(int(sizes[k]), float(rss[k]), int(out[k]))
            self.targets[sizes[k]] = rss[k] * TIE - self.floor
        self._set_limits()

    def _pool_children(self, parents: _Nodes, children: _Children) -> None:
        """Queue for searching the submodels whose own subsets may still beat the best RSS known.

        Each keeps as droppable only the columns that raise the RSS little enough. Dropping any t
        columns raises it by at least the t-th smallest rise from dropping one.
        """
        costs, ranked = _sort_with_positions(children.costs)
        width = costs.shape[1]
        slack = self.limits[:, :width].take(children.size, 0) - children.rss[:, None]
        promising = costs < slack
        worth = (promising * np.arange(1, width + 1, dtype=np.int16)).max(axis=1)
        # Most are promising for one t alone, so just their t cheapest columns must go. Look ahead.
        picked = np.flatnonzero(promising @ np.ones(width, np.int16) == 1)
        last = worth[picked] - 1
        worth[picked] *= (
            _pair_costs(parents, children, picked, ranked[picked, last]) < slack[picked, last]
        )
        for free in np.flatnonzero(np.bincount(worth)[1:]) + 1:
            picked = np.flatnonzero(worth == free)
            order = ranked[picked, free - 1 :: -1]
            fixed = children.fixed[picked]
            if self.linked:
                picked, order, fixed = self._regroup_by_term(parents, children, picked, order)
            _write_children(
                self.pools[free].push(len(picked)), parents, children, picked, order, fixed
            )

    def _regroup_by_term(
        self, parents: _Nodes, children: _Children, picked: Array, order: Array
    ) -> tuple[Array, Array, Array]:
        """Return the ``picked`` submodels that can still end with each term wholly in or out.

        With them come the order of their droppable columns, and a mask of their terms that must
        stay. A term must stay if it has a column that is not worth dropping. The columns of terms
        that must go come first.
        """
        rows = np.arange(len(picked))[:, None]
        out = children.out[picked]
        term_masks = self.term_masks[parents.columns[children.parent[picked]]]
        staying = (term_masks[rows, order] & out[:, None]) == 0
        term_masks[rows, order] = term_masks[rows, children.dropped[picked, None]] = 0
        fixed = children.fixed[picked] | np.bitwise_or.reduce(term_masks, axis=1)
        order = order[rows, staying.argsort(axis=1, kind="stable")]
        viable = (fixed & out) == 0
        return picked[viable], order[viable], fixed[viable]


def _write_children(
    new: _Nodes, parents: _Nodes, children: _Children, picked: Array, order: Array, fixed: Array
) -> None:
    """Fill ``new`` with the ``picked`` submodels, each of which drops a column of its parent.

    ``order`` has the columns that each may still drop.
    """
    width = parents.coef.shape[1]
    at = order + picked[:, None] * width
    source = order + children.parent[picked, None] * width
    cells = (source * width)[:, :, None] + order[:, None, :]
    parents.inverse.take(cells, out=new.inverse, mode="wrap")  # the default mode copies twice
    change = cells.view(float)
    np.einsum("bi,bj->bij", children.ratio.take(at), children.row.take(at), out=change)
    np.subtract(new.inverse, change, out=new.inverse)
    new.coef[:] = children.coef.take(at)
    new.columns[:] = parents.columns.take(source)
    new.rss[:] = children.rss[picked]
    new.size[:] = children.size[picked]
    new.out[:] = children.out[picked]
    new.fixed[:] = fixed


def _drop_column(
    coef: Array, diagonal: Array, parent: Array, i: Array, row: Array
) -> tuple[Array, ...]:
    """Return the figures of each ``parent`` model after it drops its column i.

    With V = (XᵀX)⁻¹ and ``row`` its row i, they are row / Vᵢᵢ, the coefficients, the diagonal of V,
    and the rise in RSS from dropping each column next. This is the usual update of a partitioned
    inverse.
    """
    ratio = row / diagonal[parent, i, None]
    coef = coef.take(parent, 0) - ratio * coef[parent, i, None]
    diagonal = diagonal.take(parent, 0) - ratio * row
    with np.errstate(all="ignore"):  # a dropped column gives 0 / 0
        return ratio, coef, diagonal, coef**2 / diagonal


def _pair_costs(parents: _Nodes, children: _Children, picked: Array, i: Array) -> Array:
    """Return each submodel's greatest rise in RSS from dropping column i and a cheaper one."""
    width = parents.coef.shape[1]
    first = children.costs[picked, i]
    row = parents.inverse.reshape(-1, width).take(children.parent[picked] * width + i, 0)
    row -= children.ratio[picked, i, None] * children.row.take(picked, 0)
    second = _drop_column(children.coef, children.diagonal, picked, i, row)[-1]
    np.putmask(second, children.costs.take(picked, 0) >= first[:, None], 0)
    return first + second.max(axis=1)


def _diagonal(nodes: _Nodes) -> Array:
    """Return a copy of the diagonal of each model's (XᵀX)⁻¹, for its droppable columns."""
    return np.einsum("bii->bi", nodes.inverse).copy()


def _joint_costs(nodes: _Nodes, diagonal: Array, costs: Array) -> Array:
    """Return, for each t, a lower bound on the rise in RSS from dropping t columns.

    It is exact if they are orthogonal. For any u > 0, the diagonal matrix D with Du = |V|u has D ⪰
    V (Gershgorin's theorem). So dropping a set costs at least its Σ βᵢ²/Dᵢᵢ. Here uᵢ = |βᵢ|/Vᵢᵢ.
    """
    sizes = np.abs(nodes.coef)
    sums = (np.abs(nodes.inverse) @ (sizes / diagonal)[:, :, None])[:, :, 0]
    return np.sort(costs * (sizes / (sums + _TINY)), axis=1).cumsum(axis=1)


def _sort_with_positions(costs: Array) -> tuple[Array, Array]:
    """Return each row of costs in rising order, and the positions that its values had."""
    # Floats that are not negative sort as their bits do, so one sort gives values and positions.
    keys = costs.view(np.int64) & -MAX_COLUMNS
    keys |= np.arange(costs.shape[1])
    keys.sort(axis=1)
    return keys.view(float), keys & (MAX_COLUMNS - 1)


def _union_of_earlier(masks: Array) -> Array:
    """Return, for each position in a row of bit masks, the union of the masks before it."""
    union = np.zeros_like(masks)
    np.bitwise_or.accumulate(masks[:, :-1], axis=1, out=union[:, 1:])
    return union
