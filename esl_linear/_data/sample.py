"""From a formula and data to a sample: a design, its rows, and their moments."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from esl_linear._checks import caller, check_choice, counted, warn
from esl_linear._data.chunked_rows import ChunkedRows, Passes, column_name
from esl_linear._data.chunks import Chunks, as_chunks
from esl_linear._data.encoding import encoded_table
from esl_linear._data.frame import Frame
from esl_linear._data.learning import Learner
from esl_linear._data.reduction import merged, moments_if_any, moments_of
from esl_linear._data.source import InMemory, Source
from esl_linear._data.table import Table
from esl_linear._data.weights import read_weights, weights_column
from esl_linear._design.design import Design, make_design
from esl_linear._design.model_frame import ModelFrame
from esl_linear._design.statistics import RowCounts
from esl_linear._expressions.compute import Recipe, compute
from esl_linear._expressions.scope import resolve
from esl_linear._formula.formula import parse
from esl_linear._linalg.moments import Moments
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear.errors import EslLinearError


@dataclass(frozen=True)
class Sample:
    """Everything that a model knows about its data."""

    design: Design
    moments: Moments
    counts: RowCounts
    weighted: bool
    weights_column: str | None
    warnings: tuple[str, ...]
    source: Source = field(default_factory=Source)
    from_arrays: bool = False

    @cached_property
    def has_constant(self) -> bool:
        """Whether some combination of the model's columns is constant."""
        if self.design.constant:
            return True
        moments = self.moments.about(np.zeros(self.moments.width))
        order, last = np.append(self.design.columns, 0), len(self.design.columns)
        return not Triangle.in_order(moments.r[:, order], noise_of(moments)[order], last).add(last)


def read_sample(formula: Any, data: Any, weights: Any, missing: Any) -> Sample:
    """Read the data through the formula, and warn of anything doubtful."""
    check_choice("missing", missing, ("drop", "raise"))
    if (chunks := as_chunks(data)) is not None:
        return _chunked_sample(formula, chunks, weights, missing)
    frame = Frame(data)
    return sample_of(bind(formula, frame, weights), frame, weights, missing)


def bind(text: Any, frame: Frame, weights: Any) -> Recipe:
    """Parse the formula, and fix the meaning of its names."""
    frame.doubt_alignment()
    reserved = weights_column(weights, frame)
    formula, removed = parse(text, frame.names, [] if reserved is None else [reserved])
    user = caller()[0]
    names: Mapping[str, Any] = ChainMap(dict(user.f_locals), user.f_globals)
    nrows = frame.nrows if frame.chunk is None else None
    variables = [formula.response, *formula.variables.values()]
    scope, vectors = resolve(formula.text, [*variables, *removed], frame.names, names, nrows)
    for name, vector in vectors.items():
        frame.add_vector(name, vector)
    for variable in removed:  # a mistake there would otherwise remove nothing, silently
        if variable.column is None and frame.nrows:
            compute(Recipe(formula, scope), variable, frame)
    return Recipe(formula, scope.only(variables) if removed else scope)


def sample_of(recipe: Recipe, frame: Frame, weights: Any, missing: str) -> Sample:
    """The sample of a table in memory."""
    if not frame.nrows:
        raise no_rows(RowCounts())
    checked, model_frame = read_weights(weights, frame), None
    while True:  # once more for each level of transforms that learn
        model_frame = ModelFrame(recipe, frame, checked, earlier=model_frame)
        if missing == "raise":
            model_frame.refuse_missing()
        statistics = model_frame.statistics()
        if not statistics.rows.used:
            raise no_rows(statistics.rows)
        recipe = model_frame.learned(statistics)
        if not statistics.learned:
            break
    design, doubts = make_design(recipe, statistics, statistics.rows.used)
    table = Table.of(model_frame, design, frame)
    return Sample(
        design,
        moments_of(design, table),
        statistics.rows,
        weights is not None,
        weights_column(weights, frame),
        announce(doubts, statistics.rows),
        InMemory(table),
    )


def _chunked_sample(text: Any, chunks: Chunks, weights: Any, missing: str) -> Sample:
    """The sample of data too large for memory."""
    named, head = column_name(weights, "weights"), chunks.head()
    recipe = bind(text, head, weights)
    names = set(head.names) if recipe.formula.dotted else ()
    passes = Passes(chunks, tuple(dict.fromkeys(recipe.columns(response=True) + named)))
    recipe, (statistics, moments), passes = Learner(recipe, weights, missing, names, {}).learn(
        passes
    )
    if not statistics.rows.used:
        raise no_rows(statistics.rows)
    design, doubts = make_design(recipe, statistics, statistics.rows.used)
    source = ChunkedRows(passes, partial(encoded_table, design, weights))
    moments = moments or source.reduce("Fitting", partial(moments_if_any, design), merged)
    assert moments is not None
    announced = announce(doubts, statistics.rows)
    return Sample(design, moments, statistics.rows, weights is not None, weights, announced, source)


def announce(doubts: list[str], counts: RowCounts) -> tuple[str, ...]:
    """Warn of each doubt about the data, and keep them for the summary."""
    undefined = [
        f"{name} is undefined in {counted(count, 'row')}, which it made missing. They were "
        "dropped: change the term if they should count."
        for name, count in counts.undefined.items()
    ]
    for doubt in (*doubts, *undefined):
        warn(doubt)
    return (*doubts, *undefined)


def no_rows(counts: RowCounts) -> EslLinearError:
    """The error for data that leave nothing to fit."""
    if not counts.total:
        return EslLinearError("The data have no rows. Check the filter or file that made them.")
    if counts.zero_weight:
        return EslLinearError(
            "No rows are left: every complete row has weight 0. Check the weights."
        )
    worst = max(counts.missing, key=counts.missing.__getitem__)
    return EslLinearError(
        f"No rows are left once missing values are dropped: {counts.missing[worst]:,} of "
        f"{counts.total:,} are missing in {worst}. Leave it out of the model, or fill it in."
    )
