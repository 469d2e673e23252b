"""Nested factors, such as sites within arms: only some combinations of their levels exist."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from esl_linear._data.predictors import plain_column
from esl_linear._data.sample import Sample
from esl_linear._data.source import Source, total_each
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
        """What to write if the inner levels are a sample."""
        unit = self.inner if self.occurs.sum(axis=0).max() == 1 else f"{self.outer}:{self.inner}"
        return (
            f"{self.inner} is nested in {self.outer}. If its levels are a sample, as subjects or "
            f"plots are, the test of {self.outer} is wrong: write Error({unit}) in its place."
        )


def find_nests(sample: Sample, null: Array) -> tuple[Nest, ...]:
    """The nested pairs among the factors whose columns are in the relations ``null``.

    A factor is nested if each of its levels is in one level of the other, or if it is in no term
    without the other, as in ``arm / site``.
    """
    if not null.size or type(sample.source) is Source:
        return ()
    design = sample.design
    names = {name for term, own in design.terms.items() if null[own].any() for name in term}
    variables = design.formula.variables
    factors = [n for n in design.factors if n in names and plain_column(design, variables[n])]
    if len(factors) < 2:
        return ()
    pairs = list(itertools.combinations(factors, 2))
    chunks = sample.source.reduce(
        "Finding nested factors", partial(_seen, design, pairs), total_each
    )
    nests = [Nest(*pair, seen) for pair, seen in zip(pairs, chunks)]
    nests += [Nest(inner, outer, seen.T) for outer, inner, seen in nests]
    nested = {nest[:2]: nest for nest in nests if _is_nested(design, nest)}
    return tuple(nest for pair, nest in nested.items() if pair[::-1] not in nested)


def _is_nested(design: Design, nest: Nest) -> bool:
    written = all(nest.outer in term for term in design.terms if nest.inner in term)
    return not nest.occurs.all() and (written or nest.occurs.sum(axis=0).max() == 1)


def _seen(design: Design, pairs: Sequence[tuple[str, str]], table: Table) -> list[Array]:
    seen = [np.zeros([len(design.encodings[n].levels) for n in pair], bool) for pair in pairs]
    for pair, own in zip(pairs, seen) if table.n_used else ():
        own[tuple(table.used(table.values[name]) for name in pair)] = True
    return seen
