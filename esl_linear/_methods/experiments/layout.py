"""The layout of a designed experiment: its error strata, and any repeated measures."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from esl_linear._checks import counted, listing
from esl_linear._data.groups import Groups
from esl_linear._data.table import Table
from esl_linear._formula.syntax import spelling
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

ORTHOGONAL = 1e-8  # the overlap of two strata that rounding can explain


@dataclass(frozen=True)
class Layout:
    """For each term of ``Error``, the cell of each row used.

    A stratum is what the means of one term's cells add to those of the terms before it. The last
    is what they all leave.
    """

    table: Table
    terms: Sequence[tuple[str, ...]]
    predictors: Sequence[str]  # the columns that the model reads

    @cached_property
    def cells(self) -> list[Array]:
        """Each term's cell, for each row."""
        return [self._cells_of(term) for term in self.terms]

    @property
    def names(self) -> list[str]:
        """The terms as they are written."""
        return [":".join(term) for term in self.terms]

    @cached_property
    def within(self) -> list[str]:
        """The model's columns that vary within the first term's cells, the subjects."""
        subjects = self.cells[0]
        codes = {column: self._values(column) for column in self.predictors}
        return [c for c in codes if _crossed(subjects, codes[c]).max() > subjects.max()]

    @cached_property
    def conditions(self) -> Array:
        """Each row's combination of the ``within`` columns."""
        return _crossed(np.zeros(self.table.n_used, int), *map(self._values, self.within))

    @property
    def is_repeated_measures(self) -> bool:
        """Whether each subject has one row in each condition, and no other grouping is named."""
        named = set().union(*self.terms) - set(self.terms[0])
        if not self.within or (named and (named != {*self.within} or self._is_hierarchy)):
            return False
        return self.replicates == 1

    @property
    def _is_hierarchy(self) -> bool:
        """As block/a/b is, where subject/(a*b) has a term for every set of its factors."""
        return len(self.terms) < 2 ** len(self.within)

    def split(self, columns: Array) -> list[Array]:
        """The part of some columns in the grand mean, in each stratum, and in the rest."""
        parts = [np.broadcast_to(columns.mean(axis=0), columns.shape)]
        rest = columns - parts[0]
        for cells in self.cells:
            parts.append(_means(cells, rest))
            rest = rest - parts[-1]
        return [*parts, rest]

    def checked(self) -> Layout:
        """The layout, if its strata are those of a balanced design."""
        for term, cells in zip(self.terms, self.cells):
            self._refuse_uneven(cells, term)
        for (a, first), (b, second) in itertools.combinations(zip(self.terms, self.cells), 2):
            if not set(a) <= set(b):
                self._refuse_uneven(_crossed(first, second), tuple(dict.fromkeys(a + b)))
        if not np.allclose(self.containment, self.containment.round(), rtol=0, atol=ORTHOGONAL):
            raise self.not_orthogonal(
                "the terms of Error overlap. If two share a factor, add it: Error(block/(a*b))"
            )
        return self

    @cached_property
    def dimensions(self) -> Array:
        """The degrees of freedom of each stratum. In a balanced design every row has its share."""
        first = np.eye(self.table.n_used, 1)
        return np.round([len(first) * part[0, 0] for part in self.split(first)[1:]])

    @cached_property
    def containment(self) -> Array:
        """For each stratum, the share of it that the means of each term keep, and then the rows.

        It is 0 or 1 for any vector if the strata are orthogonal, so a random one shows it.
        """
        noise = np.random.default_rng(0).standard_normal((self.table.n_used, 1))
        shares = np.eye(len(self.cells) + 1)
        for row, part in zip(shares, self.split(noise)[1:]):
            if (size := np.square(part).sum()) > ORTHOGONAL:
                row[:] = [*(np.square(_means(own, part)).sum() / size for own in self.cells), 1]
        return shares

    def not_orthogonal(self, cause: str) -> EslLinearError:
        """The error for a design that has no exact analysis by strata."""
        return EslLinearError(f"The strata are not orthogonal: {cause}. {self._or_cluster}")

    @property
    def subjects_note(self) -> str | None:
        """How subjects were read, if subjects numbered afresh in equal groups would look alike."""
        unnamed = [c for c in self.within if not any(c in term for term in self.terms)]
        if not (unnamed and self.within[1:] and self.replicates):
            return None
        return (
            f"Each {self.names[0]} is read as one unit that has rows at every level of "
            f"{listing(self.within)}. {self._if_afresh(unnamed[0])}"
        )

    @cached_property
    def replicates(self) -> int:
        """The rows that each subject has in each condition, or 0 if the number varies."""
        sizes = np.bincount(_crossed(self.cells[0], self.conditions))
        complete = len(sizes) == (self.cells[0].max() + 1) * (self.conditions.max() + 1)
        return int(sizes[0]) if complete and sizes.min() == sizes.max() else 0

    @property
    def _written(self) -> str:
        return ":".join(map(spelling, self.terms[0]))

    @property
    def _or_cluster(self) -> str:
        return f"Or leave out the Error term, and use fit(cluster={self.names[0]!r})."

    def _if_afresh(self, group: str) -> str:
        return (
            f"If they are numbered afresh within each {group}, write "
            f"Error({spelling(group)}:{self._written})."
        )

    def _refuse_uneven(self, cells: Array, term: tuple[str, ...]) -> None:
        sizes = np.bincount(cells)
        if sizes.min() == sizes.max():
            return
        usual = np.bincount(sizes, sizes).argmax()
        rows = self.table.at(np.unique(cells, return_index=True)[1][sizes != usual])
        labels = zip(*(self.table.frame.column(column).iloc[rows].tolist() for column in term))
        odd = listing(own[0] if len(term) == 1 else own for own in labels)
        raise EslLinearError(
            f"Error strata need the same rows for every {':'.join(term)}. Most have "
            f"{counted(int(usual), 'complete row')}, but not {':'.join(term)} "
            f"{odd}.{self._afresh_hint} Leave those out with subset=, or average rows that repeat "
            f"a cell. {self._or_cluster}"
        )

    @property
    def _afresh_hint(self) -> str:
        """A hint, if the subjects' rows would be even once a column tells them apart."""
        sizes = np.bincount(self.cells[0])
        for column in self.within if sizes.min() < sizes.max() else ():
            counts = np.bincount(_crossed(self.cells[0], self._values(column)))
            if counts.min() == counts.max() > 1:
                return f" {self._if_afresh(column)} If not:"
        return ""

    def _cells_of(self, term: tuple[str, ...]) -> Array:
        return _crossed(*(self._labels[column] for column in term))

    @cached_property
    def _labels(self) -> dict[str, Array]:
        found = {
            c: Groups.of(self.table, c, f"The labels of {c}") for c in set().union(*self.terms)
        }
        for groups, _ in found.values():
            groups.checked()
        return {column: codes for column, (_, codes) in found.items()}

    def _values(self, column: str) -> Array:
        codes = pd.factorize(self.table.frame.column(column), use_na_sentinel=False)[0]
        return self.table.used(codes)


def _crossed(first: Array, *others: Array) -> Array:
    """A code for each combination that occurs."""
    codes = np.unique(first, return_inverse=True)[1]
    for other in others:
        codes = np.unique(codes * (int(other.max()) + 1) + other, return_inverse=True)[1]
    return codes


def _means(cells: Array, columns: Array) -> Array:
    """Each row's cell mean."""
    members = sparse.csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))))
    return (members @ columns / np.bincount(cells)[:, None])[cells]
