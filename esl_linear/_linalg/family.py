"""A path of models from simple to complex, as every tuned method gives it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from esl_linear._linalg.moments import Moments, column_norms
from esl_linear._types import Array


@dataclass(frozen=True)
class Candidates:
    """Some of a family's models, with a column of working coefficients for each."""

    origin: Array
    coefs: Array
    rss: Array
    edf: Array  # without the intercept
    described: dict[str, Array] = field(default_factory=dict)  # further columns of a path's table
    df_resid: Array | None = None  # N − tr H, from a method in which that could cancel

    def squared_errors(self, moments: Moments) -> Array:
        """Each model's Σ w (y − ŷ)² on the rows of other moments."""
        r = moments.about(self.origin).r
        return column_norms(r[:, -1:] - r[:, :-1] @ self.coefs) ** 2

    def params(self) -> Array:
        """A row of coefficients for each model, in the data's own coordinates."""
        params = self.coefs.T.copy()
        params[:, 0] += self.origin[-1] - params @ self.origin[:-1]
        return params


class Family(Protocol):
    """One method on one set of rows."""

    @property
    def grid(self) -> Array:
        """Values of the tuning parameter that cover the path, from simple to complex."""

    def at(self, values: Array) -> Candidates:
        """The models with these values."""


def descending(*values: Array | float) -> Array:
    """Distinct penalties, from the simplest model's to the most complex one's."""
    return np.unique(np.hstack(values))[::-1]
