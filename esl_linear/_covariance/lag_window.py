"""Sums over pairs of rows a few lags apart, which reach across blocks and chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from esl_linear._types import Array


@dataclass(frozen=True)
class LagWindow:
    """A sum over consecutive columns, and the columns at its ends that reach into a neighbour."""

    summed: Callable[[Array], Array]  # over pairs within ``lags``, as if zeros lay beyond the ends
    lags: int
    sums: Array
    head: Array
    tail: Array

    @classmethod
    def over(
        cls, blocks: Iterable[Array], width: int, summed: Callable[[Array], Array], lags: int
    ) -> LagWindow:
        """The window of some consecutive blocks, each with ``width`` rows."""
        window = cls._of(np.empty((width, 0)), summed, lags)
        return sum((cls._of(block, summed, lags) for block in blocks), window)

    @classmethod
    def _of(cls, block: Array, summed: Callable[[Array], Array], lags: int) -> LagWindow:
        tail = block[:, max(block.shape[1] - lags, 0) :]
        return cls(summed, lags, summed(block), block[:, :lags].copy(), tail.copy())

    def __add__(self, other: LagWindow) -> LagWindow:
        lags, summed = self.lags, self.summed
        seam = summed(np.hstack([self.tail, other.head])) - summed(self.tail) - summed(other.head)
        head, tail = np.hstack([self.head, other.head]), np.hstack([self.tail, other.tail])
        tail = tail[:, max(tail.shape[1] - lags, 0) :]
        return LagWindow(summed, lags, self.sums + other.sums + seam, head[:, :lags], tail)
