"""Learn a design and its moments from chunks, in as few passes as the formula allows."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._data.chunked_rows import Passes
from esl_linear._data.frame import Frame
from esl_linear._data.reduction import merged, moments_of
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._data.weights import read_weights
from esl_linear._design.design import make_design
from esl_linear._design.model_frame import ModelFrame, taught
from esl_linear._design.statistics import FrameStatistics, VariableStatistics
from esl_linear._expressions.compute import Recipe
from esl_linear._expressions.levels import MAX_LEVELS
from esl_linear._expressions.scope import Scope
from esl_linear._formula.variable import free_names
from esl_linear._linalg.moments import Moments
from esl_linear.errors import EslLinearError

# Wider designs wait for the count of rows, which says whether their moments is within the limit.
_MOST_EARLY_TERMS = 5_000


class Learned(NamedTuple):
    """What a pass found. It has the factor if nothing had to be learned first."""

    statistics: FrameStatistics
    moments: Moments | None


@dataclass(frozen=True)
class Learner:
    """One pass's work on a chunk."""

    recipe: Recipe
    weights: str | None
    missing: str
    names: Collection[str]  # the first chunk's columns, if "." stands for them
    known: dict[str, VariableStatistics]  # from the pass before

    def learn(self, passes: Passes) -> tuple[Recipe, Learned, Passes]:
        """Make passes until every transform has what it needs."""
        _refuse_local_terms(self.recipe)
        found, passes = passes.run("Reading", partial(Learner._read, self), _merged)
        recipe = taught(self.recipe, found.statistics)
        if not found.statistics.learned:
            _refuse_twins(found.statistics)
            return recipe, found, passes
        return replace(self, recipe=recipe, known=found.statistics.tallies).learn(passes)

    def _read(self, frame: Frame, start: int) -> tuple[Learned, int]:
        if self.names and (new := [name for name in frame.names if name not in self.names]):
            raise EslLinearError(
                f"Chunk {frame.chunk} has columns that the first lacks, {listing(new)}, so . is "
                "ambiguous. Name the terms, or give every chunk the same columns."
            )
        model_frame = ModelFrame(self.recipe, frame, read_weights(self.weights, frame))
        if self.missing == "raise":
            model_frame.refuse_missing()
        statistics, moments = model_frame.statistics(chunked=True), None
        statistics = replace(
            statistics, tallies={n: _listed(t) for n, t in statistics.tallies.items()}
        )
        if statistics.rows.used and (tallies := self._settled(statistics)):
            design = make_design(self.recipe, replace(statistics, tallies=tallies), 0)[0]
            moments = moments_of(design, Table.of(model_frame, design, frame))
        return Learned(statistics, moments), statistics.rows.used

    def _settled(self, statistics: FrameStatistics) -> dict[str, VariableStatistics] | None:
        """Tallies that give the final design's columns; None if levels may be still to come."""
        if statistics.learned or len(self.recipe.formula.terms) > _MOST_EARLY_TERMS:
            return None
        tallies = dict(self.known)
        for name, tally in statistics.tallies.items():
            if name not in tallies and tally.counts is not None:
                levels = [False, True] if tally.kind == "boolean" else tally.levels
                if not (isinstance(levels, list) and all(map(np.isscalar, levels))):
                    return None
                tally = replace(tally, counts=tally.counts + Counter(levels))
            tallies.setdefault(name, tally)
        return tallies


def _refuse_local_terms(recipe: Recipe) -> None:
    """Refuse terms that pass every trial within a chunk, yet mean something else in the next."""
    for variable in (recipe.formula.response, *recipe.formula.variables.values()):
        for node in ast.walk(variable.tree) if variable.column is None else ():
            if cause := _local_cause(node, recipe.scope):
                raise recipe.error(
                    variable,
                    f"{cause}, so {variable.name} cannot be computed chunk by chunk. "
                    "Make it a column first.",
                )


def _local_cause(node: ast.AST, scope: Scope) -> str | None:
    if isinstance(node, ast.Attribute) and node.attr == "codes":
        return "Each chunk may number its categories in its own way"
    if isinstance(node, ast.BinOp | ast.Compare):
        for name in (side.id for side in ast.iter_child_nodes(node) if isinstance(side, ast.Name)):
            value = scope.values.get(name)
            vector = isinstance(value, np.ndarray | pd.Series | list) and np.size(value) > 1
            if vector and not scope.columns.keys().isdisjoint(free_names(node)[0]):
                return f"{name} is a vector outside the data"
    return None


def _listed(tally: VariableStatistics) -> VariableStatistics:
    """The tally with any ``levels=`` as a list, which unlike ``d.keys()`` can leave a worker."""
    if isinstance(tally.levels, str) or not isinstance(tally.levels, Iterable):
        return tally
    levels = itertools.islice(tally.levels, MAX_LEVELS + 1)
    return replace(tally, levels=[v.item() if isinstance(v, np.generic) else v for v in levels])


def _refuse_twins(statistics: FrameStatistics) -> None:
    """``k.astype(str)`` is "3" in a chunk of integers, and "3.0" in one with a missing value."""
    for name, tally in statistics.tallies.items():
        labels = [label for label in tally.counts or () if isinstance(label, str)]
        twins = len({re.sub(r"\.0(?!\d)", "", label) for label in labels}) < len(labels)
        if twins and "numbers" in tally.reads.values():
            raise EslLinearError(
                f"{name} makes text of numbers that are integers in some chunks and floats in "
                "others, so one level would count as two. Use C() of the numbers themselves."
            )


def _merged(parts: Sequence[Learned]) -> Learned:
    statistics = total(
        [part.statistics for part in parts]
    )  # first, as it refuses chunks that disagree
    complete = all(part.moments is not None for part in parts if part.statistics.rows.used)
    return Learned(statistics, merged([part.moments for part in parts]) if complete else None)
