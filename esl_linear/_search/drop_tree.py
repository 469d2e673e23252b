"""Branch and bound over well-conditioned columns, thousands of nodes at a time.

A node is a model with some *free* columns, dearest first, and their block V of (XᵀX)⁻¹. Its i-th
child drops free column i, at the cost βᵢ²/Vᵢᵢ in RSS, and fixes those before it, so each subset
is met once. Columns leave one at a time; bit masks of terms tell which nodes are whole models.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from esl_linear._search.active_set import TIE
from esl_linear._types import Array

MAX_TERMS = 64  # the bits of a mask
MAX_COLUMNS = 256  # a column's place fits in a byte
_POOLED_CELLS = 2**22
_LARGE = 16  # free columns from which a dearer bound pays for itself
_TINY = 1e-300  # keeps a zero coefficient from giving 0 / 0
_NEVER = np.finfo(float).max / 2  # the cost of dropping a column that must stay


class _Nodes(NamedTuple):
    """Stacked nodes with the same number of free columns."""

    inverse: Array
    coef: Array
    columns: Array
    rss: Array
    size: Array
    out: Array  # the terms that have gone or, since a column or a parent has gone, must go
    fixed: Array  # the terms that must stay


class _Children(NamedTuple):
    """Nodes whose V is not yet formed, as many never need it. It is the parent's − ratio·rowᵀ."""

    parent: Array
    dropped: Array
    row: Array
    ratio: Array
    coef: Array
    diagonal: Array
    costs: Array
    rss: Array
    size: Array
    out: Array
    fixed: Array


class _Pool:
    """A stack of nodes, read and written in place: fresh memory costs as much as the search."""

    def __init__(self, free: int, cells: int) -> None:
        self.count, self.batch = 0, max(1, cells // (free + 2) ** 2)
        shapes = (free, free), (free,), (free,), (), (), (), ()
        types = float, float, np.uint8, float, int, np.uint64, np.uint64
        self._store = _Nodes(*(np.empty((0, *shape), t) for shape, t in zip(shapes, types)))

    def view(self, start: int, stop: int) -> _Nodes:
        return _Nodes(*[field[start:stop] for field in self._store])

    def push(self, count: int) -> _Nodes:
        """Room for more nodes, which the caller fills."""
        start, self.count = self.count, self.count + count
        if self.count > len(self._store.rss):
            held, room = self.view(0, start), self.count + self.batch
            self._store = _Nodes(*(np.empty((room, *f.shape[1:]), f.dtype) for f in held))
            for new, old in zip(self._store, held):
                new[:start] = old
        return self.view(start, self.count)

    def pop(self) -> _Nodes:
        """A batch, valid until the next push."""
        stop, self.count = self.count, max(self.count - self.batch, 0)
        return self.view(self.count, stop)


class DropTree:
    """One search.

    For each column, ``own`` is the mask of its term, and ``needing`` that of its term and those
    that need it. ``best`` is the RSS to beat at each size, and differences below ``floor`` are
    rounding error. ``found`` gets the size, the RSS and the ``out`` mask of each better subset.
    No RSS above ``ceiling`` is wanted, and ``found`` may lower that in place.
    """

    def __init__(
        self,
        own: Array,
        needing: Array,
        best: Array,
        ceiling: Array,
        floor: float,
        found: Callable[[int, float, int], None],
    ) -> None:
        self.own, self.needing = own, needing
        self.linked = bool((own != needing).any() or len(np.unique(own)) < len(own))
        self.ceiling, self.floor, self.found = ceiling, floor, found
        self.targets = best * TIE - floor
        cells = _POOLED_CELLS // max(len(own), 32)
        self.pools = [_Pool(free, cells) for free in range(len(own) + 1)]
        self._set_limits()

    def _set_limits(self) -> None:
        """limits[s, t − 1]: what a model of size s must beat, if up to t columns may go."""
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
            self._pool(nodes, self._children(nodes))
            yield len(nodes.rss)

    def open_sizes(self) -> set[int]:
        """The sizes that a node still waiting might improve."""
        sizes: set[int] = set()
        for nodes in (pool.view(0, pool.count) for pool in self.pools):
            bounds = nodes.rss[:, None] + np.sort(nodes.coef**2 / _diagonal(nodes), axis=1)
            reached = nodes.size[:, None] - np.arange(1, bounds.shape[1] + 1)
            sizes.update(np.unique(reached[bounds < self.targets[reached]]).tolist())
        return sizes

    def _next_pool(self) -> _Pool | None:
        """Full pools go first, smallest nodes first, which bounds the memory."""
        waiting = [pool for pool in self.pools if pool.count]
        full = (pool for pool in waiting if pool.count >= pool.batch)
        return next(full, waiting[-1] if waiting else None)

    def _children(self, nodes: _Nodes) -> _Children:
        """The children that might beat a record at a size they can reach."""
        free, diagonal = nodes.coef.shape[1], _diagonal(nodes)
        costs = nodes.coef**2 / diagonal
        rss, limits = nodes.rss[:, None] + costs, self.limits[:, :free].take(nodes.size, 0)
        alive = rss < limits[:, ::-1]
        if free >= _LARGE:
            bounds = nodes.rss[:, None] + _joint_costs(nodes, diagonal, costs)
            alive &= (bounds < limits).any(axis=1, keepdims=True)
        b, i = np.divmod(np.flatnonzero(alive), free)
        out, fixed = nodes.out[b] | self.needing[nodes.columns[b, i]], nodes.fixed[b]
        leaving = np.zeros_like(out)  # the terms that are out, but still have a column in
        if self.linked:
            own = self.own[nodes.columns]
            fixed |= _before(own)[b, i]
            viable = (fixed & out) == 0
            b, i, out, fixed = b[viable], i[viable], out[viable], fixed[viable]
            leaving = _before(own[:, ::-1])[b, free - 1 - i] & out
        rss, size = rss[b, i], nodes.size[b] - 1
        self._record(np.where(leaving, np.inf, rss), size, out)

        row = nodes.inverse.reshape(-1, free).take(b * free + i, 0)
        ratio, coef, diagonal, costs = _without(nodes.coef, diagonal, b, i, row)
        staying = np.tri(free, dtype=bool).take(i, 0)
        if self.linked:
            staying |= (self.needing[nodes.columns].take(b, 0) & fixed[:, None]) != 0
        np.putmask(costs, staying, _NEVER)
        return _Children(b, i, row, ratio, coef, diagonal, costs, rss, size, out, fixed)

    def _record(self, rss: Array, sizes: Array, out: Array) -> None:
        better = np.flatnonzero(rss < self.targets[sizes])
        if not len(better):
            return
        better = better[np.argsort(rss[better], kind="stable")]
        for k in better[np.unique(sizes[better], return_index=True)[1]]:
            self.found(int(sizes[k]), float(rss[k]), int(out[k]))
            self.targets[sizes[k]] = rss[k] * TIE - self.floor
        self._set_limits()

    def _pool(self, parents: _Nodes, children: _Children) -> None:
        """Pool the children that may still gain, each with only the columns worth dropping.

        Dropping any t columns costs at least the t-th smallest single cost.
        """
        costs, ranked = _sorted(children.costs)
        width = costs.shape[1]
        slack = self.limits[:, :width].take(children.size, 0) - children.rss[:, None]
        hopeful = costs < slack
        worth = (hopeful * np.arange(1, width + 1, dtype=np.int16)).max(axis=1)
        # Most are hopeful for one t alone, so just their t cheapest columns must go. Look ahead.
        c = np.flatnonzero(hopeful @ np.ones(width, np.int16) == 1)
        last = worth[c] - 1
        worth[c] *= _pair_costs(parents, children, c, ranked[c, last]) < slack[c, last]
        for free in np.flatnonzero(np.bincount(worth)[1:]) + 1:
            c = np.flatnonzero(worth == free)
            order, fixed = ranked[c, free - 1 :: -1], children.fixed[c]
            if self.linked:
                c, order, fixed = self._regrouped(parents, children, c, order)
            _fill(self.pools[free].push(len(c)), parents, children, c, order, fixed)

    def _regrouped(
        self, parents: _Nodes, children: _Children, c: Array, order: Array
    ) -> tuple[Array, Array, Array]:
        """Fix the terms of the columns not worth dropping, and put first those that must go."""
        rows, out = np.arange(len(c))[:, None], children.out[c]
        own = self.own[parents.columns[children.parent[c]]]
        staying = (own[rows, order] & out[:, None]) == 0
        own[rows, order] = own[rows, children.dropped[c, None]] = 0
        fixed = children.fixed[c] | np.bitwise_or.reduce(own, axis=1)
        order, viable = order[rows, staying.argsort(axis=1, kind="stable")], (fixed & out) == 0
        return c[viable], order[viable], fixed[viable]


def _fill(
    new: _Nodes, parents: _Nodes, children: _Children, c: Array, order: Array, fixed: Array
) -> None:
    """Write out the children ``c``, with the columns in ``order`` as their free ones."""
    width = parents.coef.shape[1]
    at, source = order + c[:, None] * width, order + children.parent[c, None] * width
    cells = (source * width)[:, :, None] + order[:, None, :]
    parents.inverse.take(cells, out=new.inverse, mode="wrap")  # the default mode copies twice
    change = cells.view(float)
    np.einsum("bi,bj->bij", children.ratio.take(at), children.row.take(at), out=change)
    np.subtract(new.inverse, change, out=new.inverse)
    new.coef[:], new.columns[:] = children.coef.take(at), parents.columns.take(source)
    new.rss[:], new.size[:] = children.rss[c], children.size[c]
    new.out[:], new.fixed[:] = children.out[c], fixed


def _without(coef: Array, diagonal: Array, b: Array, i: Array, row: Array) -> tuple[Array, ...]:
    """Drop column i, whose row of V is given, from each node b: row / Vᵢᵢ, β, diag V and costs."""
    ratio = row / diagonal[b, i, None]
    coef, diagonal = coef.take(b, 0) - ratio * coef[b, i, None], diagonal.take(b, 0) - ratio * row
    with np.errstate(all="ignore"):  # a dropped column gives 0 / 0
        return ratio, coef, diagonal, coef**2 / diagonal


def _pair_costs(parents: _Nodes, children: _Children, c: Array, i: Array) -> Array:
    """For each child c, the greatest cost of dropping column i along with a cheaper one."""
    width, first = parents.coef.shape[1], children.costs[c, i]
    row = parents.inverse.reshape(-1, width).take(children.parent[c] * width + i, 0)
    row -= children.ratio[c, i, None] * children.row.take(c, 0)
    second = _without(children.coef, children.diagonal, c, i, row)[-1]
    np.putmask(second, children.costs.take(c, 0) >= first[:, None], 0)
    return first + second.max(axis=1)


def _diagonal(nodes: _Nodes) -> Array:
    return np.einsum("bii->bi", nodes.inverse).copy()


def _joint_costs(nodes: _Nodes, diagonal: Array, costs: Array) -> Array:
    """For each t, a lower bound on the cost of dropping t columns; exact if they are orthogonal.

    For any u > 0, the diagonal matrix D with Du = |V|u has D ⪰ V (Gershgorin's theorem). So
    dropping a set costs at least its Σ βᵢ²/Dᵢᵢ. Here uᵢ = |βᵢ|/Vᵢᵢ.
    """
    sizes = np.abs(nodes.coef)
    sums = (np.abs(nodes.inverse) @ (sizes / diagonal)[:, :, None])[:, :, 0]
    return np.sort(costs * (sizes / (sums + _TINY)), axis=1).cumsum(axis=1)


def _sorted(costs: Array) -> tuple[Array, Array]:
    """Each row in order, and where its values were: the place rides in the lowest byte."""
    keys = costs.view(np.int64) & -MAX_COLUMNS
    keys |= np.arange(costs.shape[1])
    keys.sort(axis=1)
    return keys.view(float), keys & (MAX_COLUMNS - 1)


def _before(masks: Array) -> Array:
    """For each place in a row, the union of the masks before it."""
    union = np.zeros_like(masks)
    np.bitwise_or.accumulate(masks[:, :-1], axis=1, out=union[:, 1:])
    return union
