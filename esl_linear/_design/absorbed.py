"""Factors whose dummies are absorbed: projected out of every column, and never filled in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from esl_linear._types import Array


@dataclass(frozen=True)
class AbsorbedFactor:
    """A column after the bar, or a combination of columns."""

    columns: tuple[str, ...]
    levels: pd.Index  # of the rows used, in order; a MultiIndex for a combination

    @property
    def name(self) -> str:
        """Such as ``firm:year``."""
        return ":".join(self.columns)

    @property
    def key(self) -> str:
        """The name of its codes in a table. It can be no variable's."""
        return f"| {self.name}"

    def codes(self, values: Mapping[str, Array], rows: slice | Array) -> Array:
        """The level of each of some rows."""
        return values[self.key][rows]
