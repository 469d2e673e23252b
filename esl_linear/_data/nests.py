"""Nested factors, such as sites within arms: only some combinations of their levels exist."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from esl_linear._data.predictors import plain_column
from esl_linear._data.sample import Sample
from esl_linear._data.source import total_each
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._types import Array


class Nest(NamedTuple):
    """Two factors of a model, and which pairs of their levels have rows."""

    outer: str
    inner: str
    occurs: Array  # outer levels × inner levels

    @property
    def advice(self) -> str:
        """A sentence on what to write if the inner levels are a random sample."""
        unit = self.inner if self.occurs.sum(axis=0).max() == 1 else f"{self.outer}:{self.inner}"
        return (
            f"{self.inner} is nested in {self.outer}. If its levels are a sample, as subjects or "
            f"plots are, the test of {self.outer} is wrong: write Error({unit}) in its place."
        )


def find_nests(sample: Sample, null: Array) -> tuple[Nest, ...]:
    """Return the nested pairs among the factors that have aliased columns.

    ``null`` holds the linear relations among the columns. A factor is nested if each of its levels
    is in one level of the other, or if it is in no term
    without the other, as in ``arm / site``.
    """
    if not null.size or not sample.source.has_rows:
        return ()
    design = sample.design
    names = {name for term, columns in design.terms.items() if null[columns].any() for name in term}
    variables = design.formula.variables
    factors = [n for n in design.factors if n in names and plain_column(design, variables[n])]
    if len(factors) < 2:
        return ()
    pairs = list(itertools.combinations(factors, 2))
    chunks = sample.source.reduce(
        "Finding nested factors", partial(_level_pairs_seen, design, pairs), total_each
    )
    nests = [Nest(*pair, seen) for pair, seen in zip(pairs, chunks)]
    nests += [Nest(inner, outer, seen.T) for outer, inner, seen in nests]
    nested = {nest[:2]: nest for nest in nests if _is_nested(design, nest)}
    return tuple(nest for pair, nest in nested.items() if pair[::-1] not in nested)


def _is_nested(design: Design, nest: Nest) -> bool:
    """Return whether the inner factor is nested in the outer, in the data or in the formula."""
    written = all(nest.outer in term for term in design.terms if nest.inner in term)
    return not nest.occurs.all() and (written or nest.occurs.sum(axis=0).max() == 1)


def _level_pairs_seen(
    design: Design, pairs: Sequence[tuple[str, str]], table: Table
) -> list[Array]:
    """Return, for each pair of factors, a table of which pairs of levels occur in one chunk."""
    seen = [np.zeros([len(design.encodings[n].levels) for n in pair], bool) for pair in pairs]
    if not table.n_used:
        return seen
    for pair, occurs in zip(pairs, seen):
        occurs[tuple(table.used(table.values[name]) for name in pair)] = True
    return seen
