"""The design's row, summed over a population in which some columns are set to one value.

A subterm is a product. Its variables that read only set columns are constants, and only the rest
are summed, once for all the settings that they cannot tell apart. So no grid is built in full.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._data.table import BLOCK_ROWS, Table
from esl_linear._design.design import Design
from esl_linear._design.planning import Subterm, suffixes
from esl_linear._design.predictors import Predictor
from esl_linear._effects.evaluation import Points, slopes_at, values_at
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MOST_CELLS = 10**7
_BLOCK_CELLS = 2**22

Setting = Mapping[str, Hashable]  # a value for each of some columns
Coded = tuple[tuple[str, bool], ...]  # variables, and whether each factor is coded in full


@dataclass
class Population:
    """Rows to sum over, in groups."""

    size: int
    column: Callable[[str], pd.Series]
    weights: Array | None = None
    groups: Array | None = None
    count: int = 1  # of groups
    table: Table | None = None  # the variables' values, for the fitted rows

    @classmethod
    def of_table(cls, table: Table, groups: Array | None, count: int) -> Population:
        """Return the rows used, with the fit's weights."""

        def column(name: str) -> pd.Series:
            """Return one column of the data on the rows used."""
            whole = table.frame.column(name)
            return whole if table.rows is None else whole.iloc[table.rows]

        weights = None if table.all_weights is None else table.weights
        return cls(table.n_used, column, weights, groups, count, table)

    @classmethod
    def of_grid(cls, axes: Mapping[str, pd.Series]) -> Population:
        """Return every combination of some columns' values, with equal weights that sum to 1."""
        shape = [len(values) for values in axes.values()]
        if (size := math.prod(shape)) > _MOST_CELLS:
            raise EslLinearError(
                f"One term crosses {size:,} combinations of {listing(axes)}; the limit is "
                f"{_MOST_CELLS:,}. Fix some with at=, or use weights='observed'."
            )
        places = dict(zip(axes, np.indices(shape).reshape(len(shape), size)))
        return cls(size, lambda name: axes[name].iloc[places[name]], np.full(size, 1 / size))

    def totals(self) -> Array:
        """Return each group's total weight."""
        if self.groups is not None:
            return np.bincount(self.groups, self.weights, self.count).astype(float)
        return np.array([self.size if self.weights is None else self.weights.sum()], float)

    def sums(self, block: Array, span: slice) -> Array:
        """Return the weighted sums of a block's columns, with a row for each group."""
        if self.groups is None:
            weights = np.ones(len(block)) if self.weights is None else self.weights[span]
            return (weights @ block)[None]
        weighted = block if self.weights is None else block * self.weights[span, None]
        return np.column_stack([np.bincount(self.groups[span], x, self.count) for x in weighted.T])


@dataclass
class Averager:
    """Sums of the design's columns. ``population`` gives the rows for some columns not set."""

    design: Design
    predictors: Mapping[str, Predictor]
    population: Callable[[Sequence[str]], Population]
    derived_factors: Collection[
        str
    ] = ()  # factors whose codes the population gives, as if they were columns
    _cache: dict[Hashable, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        recipe = self.design.recipe
        variables = self.design.formula.variables
        self._reads = {
            name: recipe.predictors_of([variable]) for name, variable in variables.items()
        }
        self._reads |= {name: [name] for name in self.derived_factors}

    def rows(self, setting: Setting, through: Sequence[str] | None = None) -> Array:
        """Return the design's row [1, X], summed over each group with some columns set.

        With ``through``, only the subterms that read those columns are filled in.
        """
        out = self._zero_rows()
        for subterm, place in self.subterms(through):
            out[:, place] = self._subterm_sums(subterm, setting)
        return out

    def slopes(self, setting: Setting, column: str) -> Array:
        """Return the derivative of ``rows`` with respect to a column, by the product rule."""
        out = self._zero_rows()
        for subterm, place in self.subterms([column]):
            for name in (name for name, _ in subterm.variables if column in self._reads[name]):
                out[:, place] += self._subterm_sums(subterm, setting, (name, column))
        return out

    def subterms(self, through: Sequence[str] | None) -> list[tuple[Subterm, slice]]:
        """Return the subterms that read any of some columns, or all, with their places in a row."""
        return [
            (subterm, slice(start, start + subterm.width))
            for subterm, start in zip(self.design.subterms, self.design.starts)
            if through is None or not set(through).isdisjoint(self._columns_read(subterm.variables))
        ]

    def _zero_rows(self) -> Array:
        """Return a row of zeros over [1, X] for each group."""
        return np.zeros((self.population(()).count, self.design.width - 1))

    def _columns_read(self, variables: Coded) -> list[str]:
        """Return the names of the data's columns that some variables read."""
        return list(dict.fromkeys(c for name, _ in variables for c in self._reads[name]))

    def _subterm_sums(
        self, subterm: Subterm, setting: Setting, slope: tuple[str, str] | None = None
    ) -> Array:
        """Return the sums of one subterm's columns, with a row for each group.

        ``slope`` names a variable and a column: that variable is replaced by its derivative in that
        column.
        """
        variables = subterm.variables
        if slope and self.design.formula.variables[slope[0]].column is not None:
            variables = tuple(v for v in variables if v[0] != slope[0])
            slope = None  # dx/dx is 1
        fixed = [v for v in variables if all(c in setting for c in self._reads[v[0]])]
        varying = tuple(v for v in variables if v not in fixed)
        product = self._with_axes(self._cached_sums(varying, setting, slope), varying, variables)
        for variable in fixed:
            constant = self._cached_sums((variable,), setting, slope, once=True)
            product = product * self._with_axes(constant, (variable,), variables)
        return product.reshape(len(product), -1)

    def _with_axes(self, sums: Array, summed: Coded, variables: Coded) -> Array:
        """Return sums of products, reshaped to broadcast against a subterm's other variables.

        There is an axis for each of the ``variables``, in reverse order. It has length 1 unless
        that variable is among those ``summed``.
        """
        widths = [
            len(suffixes(self.design.encodings[v[0]], v[1])) if v in summed else 1
            for v in variables
        ]
        return sums.reshape(len(sums), *reversed(widths))

    def _cached_sums(
        self, variables: Coded, setting: Setting, slope: tuple[str, str] | None, once: bool = False
    ) -> Array:
        """Return ``_sum_product``, computed once for all the settings that agree on what it reads.

        With ``once``, the setting fixes every column, and the product's one value is returned.
        """
        columns = self._columns_read(variables)
        slope = slope if slope and slope[0] in dict(variables) else None
        key = variables, tuple((c, setting[c]) for c in columns if c in setting), slope
        if key not in self._cache:
            rows = (
                Population.of_grid({})
                if once
                else self.population([c for c in columns if c not in setting])
            )
            self._cache[key] = self._sum_product(variables, setting, slope, rows)
        return self._cache[key]

    def _sum_product(
        self, variables: Coded, setting: Setting, slope: tuple[str, str] | None, rows: Population
    ) -> Array:
        """Return the product of some variables, summed over each group of a population."""
        if not variables:
            return rows.totals()[:, None]
        values = {name: self._values(name, setting, slope, rows) for name, _ in variables}
        width = self.design.product(variables, values, slice(1)).shape[1]
        size = min(BLOCK_ROWS, max(1, _BLOCK_CELLS // width))
        sums = np.zeros((rows.count, width))
        for start in range(0, rows.size, size):
            span = slice(start, start + size)
            sums += rows.sums(self.design.product(variables, values, span), span)
        return sums

    def _values(
        self, name: str, setting: Setting, slope: tuple[str, str] | None, rows: Population
    ) -> Array:
        """Return one variable's value, or its ``slope``, in each row of a population."""
        if name in self.derived_factors:
            return rows.column(name).to_numpy()
        reads = self._reads[name]
        sloped = slope is not None and slope[0] == name
        if rows.table is not None and not sloped and not any(c in setting for c in reads):
            return rows.table.used(rows.table.values[name])
        first = np.zeros(rows.size, np.intp)
        points = Points(
            {
                c: self.predictors[c].series([setting[c]]).iloc[first]
                if c in setting
                else rows.column(c)
                for c in reads
            }
        )
        if slope and sloped:
            return slopes_at(self.design, name, points, slope[1], self.predictors[slope[1]])
        return values_at(self.design, name, points)
