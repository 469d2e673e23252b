"""Means over nested factors, which go through only the combinations that exist."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from esl_linear._data.nests import Nest
from esl_linear._data.predictors import plain_column
from esl_linear._data.sample import Sample
from esl_linear._effects.averaging import Setting
from esl_linear._effects.grid import Axes
from esl_linear._expressions.levels import level_key


@dataclass(frozen=True)
class Nesting:
    """For each pair of an outer and an inner column, the pairs of levels that have rows."""

    pairs: Mapping[tuple[str, str], set[tuple[Any, Any]]]

    @classmethod
    def of(cls, sample: Sample, nests: Sequence[Nest]) -> Nesting:
        """The nests, by the data's own columns."""
        design, pairs = sample.design, {}
        for *names, occurs in nests:
            outer, inner = (str(plain_column(design, design.formula.variables[n])) for n in names)
            first, second = (design.encodings[name].levels for name in names)
            pairs[outer, inner] = {(first[i], second[j]) for i, j in zip(*occurs.nonzero())}
        return cls(pairs)

    def outers(self, columns: Sequence[str]) -> list[str]:
        """The other columns that these are nested in, without which their levels mean nothing."""
        found = (outer for outer, inner in self.pairs if inner in columns and outer not in columns)
        return list(dict.fromkeys(found))

    def allows(self, setting: Setting) -> bool:
        """Whether these values exist together."""
        return all(
            (level_key(setting[outer]), level_key(setting[inner])) in levels
            for (outer, inner), levels in self.pairs.items()
            if outer in setting and inner in setting
        )

    def spread(self, setting: Setting, others: Axes) -> list[tuple[Setting, float]]:
        """The setting with each level of the nested ``others``, weighted equally at each depth."""
        nested = [column for column in others if any(column in pair for pair in self.pairs)]
        branches = [(setting, 1.0)]
        for column in sorted(nested, key=lambda own: len(self.outers([own]))):
            grown: list[tuple[Setting, float]] = []
            for branch, weight in branches:
                found = list(filter(self.allows, ({**branch, column: v} for v in others[column])))
                grown += [(own, weight / len(found)) for own in found]
            branches = grown
        whole = sum(weight for _, weight in branches)  # at= may leave a branch with nothing
        return [(branch, weight / whole) for branch, weight in branches]
