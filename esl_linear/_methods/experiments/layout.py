"""The layout of a designed experiment: its units, its error strata, and any repeated measures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from esl_linear._data.groups import Groups
from esl_linear._data.source import Held
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._linalg.moments import EPS
from esl_linear._types import Array

ORTHOGONAL = 1e-8  # the overlap of two strata that rounding can explain

ErrorTerm = tuple[str, ...]  # the columns of one term of Error(), such as ("block", "variety")


@dataclass(frozen=True)
class Layout:
    """How the terms of ``Error()`` divide the rows used into units, such as blocks and plots.

    A stratum is what the means of one term's units add to those of the terms before it. The last
    stratum, the residual, is what they all leave. The first term's units are called subjects.
    """

    table: Table
    design: Design

    @cached_property
    def terms(self) -> list[ErrorTerm]:
        """The terms of ``Error()``, with each one after those whose units contain its own."""
        written = self.design.formula.strata
        units = {term: self.combinations(term) for term in written}

        def depth(term: ErrorTerm) -> int:
            """Return the number of terms whose units contain those of this one."""
            return sum(is_nested(units[term], outer) for outer in units.values())

        return sorted(written, key=depth)

    @property
    def names(self) -> list[str]:
        """The terms as they are written."""
        return [":".join(term) for term in self.terms]

    @cached_property
    def units(self) -> list[Array]:
        """For each term, a code for the unit of each row."""
        return [self.combinations(term) for term in self.terms]

    @property
    def subjects(self) -> Array:
        """A code for each row's subject or block, which is its unit in the first term."""
        return self.units[0]

    @property
    def predictors(self) -> list[str]:
        """The columns that the model's terms read."""
        return self.design.recipe.predictors

    @cached_property
    def within(self) -> list[str]:
        """The predictors that vary within subjects."""
        return self.varying_within(self.subjects)

    @cached_property
    def conditions(self) -> Array:
        """A code for each row's combination of the predictors that vary within subjects."""
        return self.combinations(self.within)

    @cached_property
    def cells(self) -> Array:
        """A code for each row's combination of subject and condition."""
        return crossed(self.subjects, self.conditions)

    @property
    def is_complete(self) -> bool:
        """Whether every subject has at least one row in every condition."""
        return count_of(self.cells) == count_of(self.subjects) * count_of(self.conditions)

    @property
    def has_trials(self) -> bool:
        """Whether some subject has several rows in a condition."""
        return count_of(self.cells) < self.table.n_used

    @property
    def is_crossover(self) -> bool:
        """Whether ``Error()`` has subjects alone, and each has as many conditions, but not all."""
        if len(self.terms) > 1 or self.is_complete:
            return False
        first_rows = np.unique(self.cells, return_index=True)[1]
        conditions = np.bincount(self.subjects[first_rows])
        return bool(conditions.min() == conditions.max())

    @cached_property
    def is_repeated_measures(self) -> bool:
        """Whether the design is complete, and ``Error()`` is ``subject`` or ``subject/(a*b)``.

        Those have the subjects alone, or the subjects crossed with every set of the factors within
        them. A split plot, ``block/a/b``, or a strip plot, ``block/(a + b)``, has only some sets,
        and ``block/plot`` names units to which treatments were assigned.
        """
        if not (self.within and self.is_complete):
            return False
        # A column that is constant in each subject, as in subject/group, divides no subject.
        named = set().union(*self.terms)
        factors = {column for column in named if not is_nested(self.subjects, self._codes[column])}
        sets = {frozenset(factors.intersection(term)) for term in self.terms}
        is_crossed = factors == set(self.within) and len(sets) == 2 ** len(factors)
        return is_crossed or not factors

    def combinations(self, columns: Sequence[str]) -> Array:
        """Return a code for each row's combination of values in some columns."""
        return crossed(np.zeros(self.table.n_used, int), *(self._codes[c] for c in columns))

    def varying_within(self, units: Array) -> list[str]:
        """Return the predictors that have several values within some of these units."""
        return [column for column in self.predictors if not is_nested(units, self._codes[column])]

    def split(self, columns: Array) -> Iterator[Array]:
        """Yield the part of some columns in the grand mean, each stratum, and the residual."""
        part = np.broadcast_to(columns.mean(axis=0), columns.shape)
        yield part
        rest = columns - part
        for units in self.units:
            part = unit_means(units, rest)
            yield part
            rest = rest - part
        yield rest

    @cached_property
    def dimensions(self) -> Array:
        """The degrees of freedom of each stratum, before the model's terms take any.

        Each is the trace of a projection. In a balanced design its diagonal is constant, so the
        first row's entry is enough.
        """
        first_row = np.eye(self.table.n_used, 1)
        return np.round([len(first_row) * part[0, 0] for part in self.split(first_row)][1:])

    @cached_property
    def containment(self) -> Array:
        """For each stratum (rows), the share of it that each term's unit means keep (columns).

        The last column is for single rows. If the strata are orthogonal, each share is 0 or 1 for
        any vector, so one random vector shows it.
        """
        noise = np.random.default_rng(0).standard_normal((self.table.n_used, 1))
        shares = np.eye(len(self.units) + 1)
        for row, part in zip(shares, list(self.split(noise))[1:]):
            if (size := np.square(part).sum()) > ORTHOGONAL:
                row[:-1] = [np.square(unit_means(units, part)).sum() / size for units in self.units]
                row[-1] = 1
        return shares

    @cached_property
    def _codes(self) -> dict[str, Array]:
        """A code for each row's value, in every column that the terms or ``Error()`` read."""
        codes = {}
        for column in self.predictors:
            values = self.table.frame.column(column)
            codes[column] = self.table.used(_value_codes(values))
        for column in set().union(*self.design.formula.strata):
            groups, codes[column] = Groups.of(self.table, column, f"The labels of {column}")
            groups.checked()
        return codes


@dataclass(frozen=True)
class CellMeans(Held):
    """One row for each subject and condition, whose response is the mean of the cell's trials."""

    note: str  # what was averaged, in words
    trial_variance: float  # the pooled variance of the trials about their cell's mean
    mean_variance: float  # the variance that the trials give to a cell's mean, on average
    how_to_compare = (
        "Trials were averaged within the cells that each formula defines. Test the terms of the "
        "larger model with anova(larger) or larger.f_test(term)."
    )


def _value_codes(column: pd.Series) -> Array:
    """Return a code for each value. Floats share one if they differ only by rounding.

    A subject's age may do so from row to row, once the user has averaged the data.
    """
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    if column.dtype != np.float64:
        return codes
    order = np.argsort(distinct)
    ordered = np.asarray(distinct)[order]
    is_new = ~np.isclose(ordered[1:], ordered[:-1], rtol=16 * EPS, atol=0)
    return np.r_[0, np.cumsum(is_new)][np.argsort(order)][codes]


def crossed(first: Array, *others: Array) -> Array:
    """Return codes from 0 for the combinations that occur of several vectors of codes."""
    codes = first.astype(np.int64)
    for other in others:
        codes = pd.factorize(codes * count_of(other) + other, sort=True)[0]
    return codes


def count_of(codes: Array) -> int:
    """Return the number of groups, given their codes from 0."""
    return int(codes.max()) + 1


def is_nested(inner: Array, outer: Array) -> bool:
    """Return whether each inner group lies within one outer group, given their codes."""
    outer_of = np.empty(count_of(inner), outer.dtype)
    outer_of[inner] = outer
    return bool((outer_of[inner] == outer).all())


def is_same(first: Array, second: Array) -> bool:
    """Return whether two vectors of codes divide the rows into the same groups."""
    return is_nested(first, second) and is_nested(second, first)


def unit_means(units: Array, columns: Array) -> Array:
    """Return for each row the means of some columns over that row's unit."""
    members = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    return (members @ columns / np.bincount(units)[:, None])[units]
