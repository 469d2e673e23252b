"""Branch and bound over well-conditioned columns, thousands of nodes at a time.

A node is a model with some *free* columns, dearest first, and their block V of (XᵀX)⁻¹. Its i-th
child drops free column i, at the cost βᵢ²/Vᵢᵢ, and fixes those before it. Dropping any t free
columns costs at least the t-th smallest single cost. Sets of terms are bit masks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from esl_linear._types import Array

MAX_TERMS = 64
TIE = 1 - 1e-11  # a subset must beat the best one known by more than rounding error
_BATCH_CELLS = 2**18


class Nodes(NamedTuple):
    """Stacked nodes with the same number of free columns."""

    inverse: Array
    coef: Array
    columns: Array
    rss: Array
    size: Array
    out: Array  # the terms that have gone or, since a column or a parent has gone, must go
    fixed: Array  # the terms that must stay


class DropTree:
    """One search. ``best`` is the least RSS known for each size; ``found`` hears of each gain."""

    def __init__(
        self,
        own: Array,
        needing: Array,
        best: Array,
        found: Callable[[int, float, int], None],
    ) -> None:
        self.own, self.needing = (
            own,
            needing,
        )  # by column: its term; that and the terms that need it
        self.linked = bool((own != needing).any() or len(set(own.tolist())) < len(own))
        self.best, self.found = best, found
        self.pools: list[list[Nodes]] = [[] for _ in range(len(own) + 1)]
        self.counts = [0] * (len(own) + 1)
        self._set_limits()

    def _set_limits(self) -> None:
        """limits[s, t − 1]: what a model of size s must beat, if up to t columns may go."""
        count = len(self.own)
        sizes = np.arange(len(self.best))[:, None] - np.arange(1, count + 1)
        self.limits = np.maximum.accumulate(np.where(sizes < 0, -np.inf, self.best[sizes]), 1) * TIE

    def run(self, inverse: Array, coef: Array, rss: float, size: int) -> Iterator[int]:
        """Search below a root, and yield the number of nodes after each batch."""
        none, count = np.zeros(1, np.uint64), len(coef)
        columns = np.arange(count, dtype=np.int16)[None]
        root = Nodes(
            inverse[None], coef[None], columns, np.array([rss]), np.array([size]), none, none
        )
        zeros, costs = np.zeros((1, count)), (coef**2 / np.diag(inverse))[None]
        self._push(root, np.zeros(1, int), root, zeros, zeros, costs)
        while (free := self._next_pool()) is not None:
            nodes = self._take(free)
            with np.errstate(divide="ignore", invalid="ignore"):
                self._expand(nodes)
            yield len(nodes.rss)

    def open_sizes(self) -> set[int]:
        """The sizes that a node still waiting might improve."""
        sizes: set[int] = set()
        for nodes in (nodes for pool in self.pools for nodes in pool):
            costs = np.sort(nodes.coef**2 / np.einsum("bii->bi", nodes.inverse), axis=1)
            reached = nodes.size[:, None] - np.arange(1, costs.shape[1] + 1)
            sizes.update(reached[nodes.rss[:, None] + costs < self.best[reached] * TIE].tolist())
        return sizes

    def _next_pool(self) -> int | None:
        """Full pools go first, smallest nodes first, which bounds the memory."""
        waiting = [free for free, count in enumerate(self.counts) if count]
        full = (free for free in waiting if self.counts[free] >= _batch(free))
        return next(full, waiting[-1] if waiting else None)

    def _take(self, free: int) -> Nodes:
        pool, taken, room = self.pools[free], [], _batch(free)
        while pool and room > 0:
            taken.append(pool.pop())
            room -= len(taken[-1].rss)
        self.counts[free] -= _batch(free) - room
        return taken[0] if len(taken) == 1 else Nodes(*map(np.concatenate, zip(*taken)))

    def _expand(self, nodes: Nodes) -> None:
        free = nodes.coef.shape[1]
        diagonal = np.einsum("bii->bi", nodes.inverse).copy()
        rss = nodes.rss[:, None] + nodes.coef**2 / diagonal
        alive = rss < self.limits[nodes.size, free - 1 :: -1]
        out = nodes.out[:, None] | self.needing[nodes.columns]
        fixed, whole = nodes.fixed[:, None], alive
        if self.linked:
            own = self.own[nodes.columns]
            fixed = fixed | _before(own)
            alive &= (fixed & out) == 0
            whole = alive & ((_before(own[:, ::-1])[:, ::-1] & out) == 0)
        self._record(np.where(whole, rss, np.inf), nodes.size - 1, out)

        b, i = np.nonzero(alive[:, :-1])
        row = nodes.inverse[b, i]
        ratio = row / diagonal[b, i][:, None]
        coef = nodes.coef[b] - ratio * nodes.coef[b, i][:, None]
        costs = coef**2 / (diagonal[b] - ratio * row)
        costs[np.arange(free) <= i[:, None]] = np.nan  # no longer free; these sort last
        fixed = fixed[b, i] if self.linked else nodes.fixed[b]
        if self.linked:
            costs[(self.needing[nodes.columns[b]] & fixed[:, None]) != 0] = np.inf
        children = nodes._replace(coef=coef, rss=rss[b, i], size=nodes.size[b] - 1, out=out[b, i])
        self._push(nodes, b, children._replace(fixed=fixed), row, ratio, costs)

    def _record(self, rss: Array, sizes: Array, out: Array) -> None:
        b, i = np.nonzero(rss < self.best[sizes, None] * TIE)
        if not len(b):
            return
        order = np.lexsort((rss[b, i], sizes[b]))
        for k in order[np.unique(sizes[b[order]], return_index=True)[1]]:
            self.found(int(sizes[b[k]]), float(rss[b[k], i[k]]), int(out[b[k], i[k]]))
        self._set_limits()

    def _push(
        self, parents: Nodes, b: Array, children: Nodes, row: Array, ratio: Array, costs: Array
    ) -> None:
        """Pool the children that may still gain, each with only the columns worth dropping."""
        width = costs.shape[1]
        hopeful = (
            children.rss[:, None] + np.sort(costs, axis=1) < self.limits[children.size, :width]
        )
        worth = (hopeful * np.arange(1, width + 1)).max(axis=1, initial=0)
        for free in np.flatnonzero(np.bincount(worth)[1:]) + 1:
            c = np.flatnonzero(worth == free)
            ranked = np.argsort(costs[c], axis=1)
            order, fixed = ranked[:, free - 1 :: -1], children.fixed[c]
            if self.linked:
                own = self.own[parents.columns[b[c]]] * ~np.isnan(costs[c])
                viable, order, fixed = _regrouped(own, ranked, free, children.out[c], fixed)
                c = c[viable]
            at, source = c[:, None] * width + order, b[c, None] * width + order
            inverse = parents.inverse.take(source[:, :, None] * width + order[:, None, :])
            inverse -= ratio.take(at)[:, :, None] * row.take(at)[:, None, :]
            kept = children.coef.take(at), parents.columns.take(source)
            scalars = children.rss[c], children.size[c], children.out[c], fixed
            self.pools[free] += [Nodes(inverse, *kept, *scalars)] * bool(len(c))
            self.counts[free] += len(c)


def _regrouped(
    own: Array, ranked: Array, free: int, out: Array, fixed: Array
) -> tuple[Array, Array, Array]:
    """Fix the terms of the columns not worth dropping, and put first the columns that must go."""
    own = np.take_along_axis(own, ranked, 1)
    fixed = fixed | np.bitwise_or.reduce(own[:, free:], axis=1)
    staying = (own[:, free - 1 :: -1] & out[:, None]) == 0
    order = np.take_along_axis(ranked[:, free - 1 :: -1], staying.argsort(1, kind="stable"), 1)
    viable = (fixed & out) == 0
    return viable, order[viable], fixed[viable]


def _batch(free: int) -> int:
    return max(1, _BATCH_CELLS // (free * free + 4 * free))


def _before(masks: Array) -> Array:
    """For each place in a row, the union of the masks before it."""
    union = np.zeros_like(masks)
    np.bitwise_or.accumulate(masks[:, :-1], axis=1, out=union[:, 1:])
    return union
