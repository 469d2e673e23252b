"""A path of models from simple to complex, as every tuned method gives it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from esl_linear._linalg.moments import Moments, column_norms
from esl_linear._types import Array


class LazyMatrix:
    """A matrix that is computed when first read. A wide path's coefficients seldom are."""

    def __init__(self, nrows: int, compute: Callable[[], Array]) -> None:
        self._nrows = nrows
        self._compute = compute

    @cached_property
    def _matrix(self) -> Array:
        """The matrix, which is computed on first use and then kept."""
        return self._compute()

    def __len__(self) -> int:
        return self._nrows

    def __getitem__(self, key: int | slice | None) -> Array:
        return self._matrix[key]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self._matrix.astype(dtype, copy=bool(copy))


@dataclass(frozen=True)
class Candidates:
    """Some of a family's models, with a column of working coefficients for each."""

    origin: Array
    coefs: Array | LazyMatrix
    rss: Array
    edf: Array  # without the intercept
    trace: Array  # with it
    df_resid: Array
    described: dict[str, Array] = field(default_factory=dict)  # further columns of a path's table
    used: Array | slice = field(default_factory=lambda: slice(None))  # what ``coefs`` has rows for

    def squared_errors(self, moments: Moments) -> Array:
        """Each model's Σ w (y − ŷ)² on the rows of other moments."""
        r = moments.about(self.origin).r
        return column_norms(r[:, -1:] - r[:, :-1][:, self.used] @ np.asarray(self.coefs)) ** 2

    def working(self) -> Array:
        """Return a row of working coefficients for each model, with the zeros of unused columns."""
        coefs = np.zeros((len(self.rss), len(self.origin) - 1))
        coefs[:, self.used] = np.transpose(self.coefs)
        return coefs

    def params(self) -> Array:
        """A row of coefficients for each model, in the data's own coordinates."""
        params = self.working()
        params[:, 0] += self.origin[-1] - params @ self.origin[:-1]
        return params


class Family:
    """One method on one set of rows: a model for each value of its tuning parameter."""

    @property
    def finished(self) -> bool:
        """False for a search that ran out of time."""
        return True

    def grid(self, held_out: bool = False) -> Array:
        """Values that cover the path, from simple to complex; enough for ``held_out`` error."""
        raise NotImplementedError

    def at(self, values: Array) -> Candidates:
        """The models with these values."""
        raise NotImplementedError

    def placed(self, values: Array) -> dict[str, Array]:
        """Return the columns of a path's table that cannot be known without the whole path."""
        return {}

    def refined(
        self, grid: Array, best: int, scores_at: Callable[[Array], Array]
    ) -> tuple[float, float] | None:
        """Return the value beside ``grid[best]`` with the least score, and that score.

        It is None for a method whose score is not smooth between the values of its grid.
        """
        return None


def descending(*values: Array | float) -> Array:
    """Distinct penalties, from the simplest model's to the most complex one's."""
    return np.unique(np.hstack(values))[::-1]
