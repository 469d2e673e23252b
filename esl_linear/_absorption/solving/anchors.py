"""The levels that connected parts make redundant, found without arithmetic."""

import numpy as np

from esl_linear._absorption.solving.crossings import Table
from esl_linear._absorption.solving.preconditioners import Operator
from esl_linear._absorption.solving.schur import Schur
from esl_linear._types import Array


class Anchors:
    """Levels to fix at zero, outside the first factor.

    An earlier factor explains the sum of f's dummies in each of their connected parts. Take f's
    parts with the first factor and with one other as nodes, and each level as an edge between its
    two parts: the levels of a spanning forest are redundant. Heavy levels are the firmest.
    """

    def __init__(self, schur: Schur) -> None:
        self.spans, crossings = schur.spans, schur.crossings
        self.parts = {f: crossings.parts(0, f)[1] for f in self.spans}
        self.fixed = np.zeros(schur.size, bool)
        # For f: the other factor, and the parts of its levels and of f's.
        self._others: dict[int, tuple[int, Array, Array]] = {}
        for f, span in self.spans.items():
            others = ((g, *crossings.parts(g, f)) for g in range(1, f))
            alone = (f, np.empty(0, int), np.zeros_like(self.parts[f]))
            self._others[f] = max(others, key=lambda other: other[2].max(), default=alone)
            self.fixed[span][self._forest(f, crossings.totals[f])] = True

    def around(self, inverse: Operator, free: Array) -> Operator:
        """From a preconditioner for all levels, one as good for the free levels.

        Merely leaving out the anchors would make one tiny eigenvalue of each. So their residuals
        are restored, and the result moves along the null vectors until it is zero at them.
        """
        from scipy import sparse
        from scipy.sparse.linalg import splu

        null = sparse.hstack([self._null(f) for f in self.spans], format="csr")
        transposed, fixed = null.T, np.flatnonzero(self.fixed)
        at_anchors = splu(null[fixed].tocsc())

        def anchored(residual: Array) -> Array:
            whole = residual.copy()
            whole[fixed] = -at_anchors.solve(transposed @ residual, "T")
            solution = inverse(whole)
            solution -= null @ at_anchors.solve(solution[fixed])
            return solution * free[:, None]

        return anchored

    def _edges(self, f: int) -> tuple[Array, Array, int]:
        """The two nodes of each level, and the number of nodes."""
        ends = self._others[f][2] + self.parts[f].max() + 1
        return self.parts[f], ends, int(ends.max()) + 1

    def _forest(self, f: int, totals: Array) -> Array:
        from scipy import sparse
        from scipy.sparse.csgraph import minimum_spanning_tree

        starts, ends, nodes = self._edges(f)
        heaviest = np.argsort(-totals, kind="stable")
        places = np.unique((starts.astype(np.int64) * nodes + ends)[heaviest], return_index=True)[1]
        edges = (starts[heaviest[places]].astype(np.int32), ends[heaviest[places]].astype(np.int32))
        graph = sparse.csr_array((places + 1.0, edges), shape=(nodes, nodes))
        return heaviest[minimum_spanning_tree(graph).data.astype(int) - 1]

    def _null(self, f: int) -> Table:
        """A null vector of S for each node, but for the last of each tree, which is redundant."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        starts, ends, nodes = self._edges(f)
        g, of_other, _ = self._others[f]
        own = self.spans[f].start + np.arange(len(starts))
        rows = np.concatenate([own, own, self.spans[g].start + np.arange(len(of_other))])
        columns = np.concatenate([starts, ends, of_other + starts.max() + 1])
        signs = np.repeat([1.0, -1.0], [2 * len(own), len(of_other)])
        null = sparse.csc_array((signs, (rows, columns)), shape=(len(self.fixed), nodes))
        graph = sparse.csr_array((np.ones(len(own)), (starts, ends)), shape=(nodes, nodes))
        trees = connected_components(graph, directed=False)[1]
        last = nodes - 1 - np.unique(trees[::-1], return_index=True)[1]
        return null[:, np.delete(np.arange(nodes), last)]
