"""Means over nested factors, which go through only the combinations that exist."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from esl_linear._data.nests import Nest
from esl_linear._data.predictors import plain_column
from esl_linear._data.sample import Sample
from esl_linear._effects.averaging import Setting
from esl_linear._effects.grid import Axes
from esl_linear._expressions.levels import level_key


@dataclass(frozen=True)
class Nesting:
    """For each pair of an outer and an inner column, the pairs of levels that have rows."""

    pairs: Mapping[tuple[str, str], set[tuple[object, object]]]

    @classmethod
    def of(cls, sample: Sample, nests: Sequence[Nest]) -> Nesting:
        """Return the nested pairs of factors, named by the data's own columns."""
        design = sample.design
        pairs = {}
        for *names, occurs in nests:
            outer, inner = (str(plain_column(design, design.formula.variables[n])) for n in names)
            first, second = (design.encodings[name].levels for name in names)
            pairs[outer, inner] = {(first[i], second[j]) for i, j in zip(*occurs.nonzero())}
        return cls(pairs)

    def outers(self, columns: Sequence[str]) -> list[str]:
        """Return the other columns that these are nested in, which give their levels meaning."""
        found = (outer for outer, inner in self.pairs if inner in columns and outer not in columns)
        return list(dict.fromkeys(found))

    def allows(self, setting: Setting) -> bool:
        """Return whether these values occur together."""
        return all(
            (level_key(setting[outer]), level_key(setting[inner])) in levels
            for (outer, inner), levels in self.pairs.items()
            if outer in setting and inner in setting
        )

    def spread(self, setting: Setting, others: Axes) -> list[tuple[Setting, float]]:
        """Return the setting with each level of the nested ``others``, and a weight for each.

        The weights are equal at each depth of nesting, and sum to 1.
        """
        nested = [column for column in others if any(column in pair for pair in self.pairs)]
        branches = [(setting, 1.0)]
        for column in sorted(nested, key=lambda column: len(self.outers([column]))):
            grown: list[tuple[Setting, float]] = []
            for branch, weight in branches:
                found = list(filter(self.allows, ({**branch, column: v} for v in others[column])))
                grown += [(child, weight / len(found)) for child in found]
            branches = grown
        whole = sum(weight for _, weight in branches)  # at= may leave a branch with nothing
        return [(branch, weight / whole) for branch, weight in branches]
