"""Read one frame, or chunks of them, for what a design must know about the rows."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._data.chunked_rows import ChunkedRows, Passes
from esl_linear._data.chunks import Chunks
from esl_linear._data.frame import Frame
from esl_linear._data.reduction import merged, moments_of
from esl_linear._data.source import InMemory, total
from esl_linear._data.table import Table, encoded, read_weights, weights_column
from esl_linear._data.timing import declared_periods
from esl_linear._formula.design.absorbed import LevelRule, Tally
from esl_linear._formula.design.design import Design, make_design
from esl_linear._formula.design.model_frame import ModelFrame
from esl_linear._formula.design.statistics import FrameStatistics, Variables
from esl_linear._formula.expressions.clock import Clock
from esl_linear._formula.expressions.compute import Recipe
from esl_linear._formula.expressions.identifiers import identifiers
from esl_linear._formula.expressions.periods import spacing_of_categories, united_categories
from esl_linear._formula.expressions.scope import Scope
from esl_linear._formula.syntax import free_names
from esl_linear._linalg.moments import Moments
from esl_linear._types import Missing, RowValues, Singletons
from esl_linear.errors import EslLinearError

# Wider designs wait for the count of rows, which says whether their moments are within the limit.
_MOST_EARLY_TERMS = 5_000
_SAMPLED_ROWS = 100


class _PassFindings(NamedTuple):
    """What a pass learns from some chunks."""

    statistics: FrameStatistics
    moments: Moments | None
    orders: set[tuple[str, ...]]  # the categories that the chunks' times declare
    units: set[str]  # up to two of the units in the rows used


@dataclass(frozen=True)
class ReadOptions:
    """The options of a model that say which rows to read, and how."""

    weights: RowValues | None = None
    missing: Missing = "drop"
    subset: Any = None
    namespace: Mapping[str, Any] | None = None  # None stands for the caller's variables
    time: str | Clock | None = None
    unit: str | None = None
    _: KW_ONLY
    freq_weights: RowValues | None = None
    singletons: Singletons | None = None  # None for a method that cannot absorb fixed effects
    instrumented: bool = False  # the method takes instruments
    reserved: Sequence[str] = ()  # further columns that "." leaves out


class FrameReader:
    """One frame. It keeps its values, so that each expression is computed once."""

    moments = None  # unlike chunks, a frame is reduced only after its design is known

    def __init__(self, frame: Frame, options: ReadOptions, rule: LevelRule | None = None) -> None:
        self.frame = frame
        self.missing = options.missing
        self.rule = rule
        self.weights = None
        if frame.nrows:
            self.weights = read_weights(options.weights, frame, options.freq_weights)
        self.weighted = options.weights is not None
        self.weights_column = weights_column(options.weights, frame)
        self.freq_column = weights_column(options.freq_weights, frame)
        self._values: ModelFrame | None = None

    def statistics(self, recipe: Recipe) -> FrameStatistics:
        """Return what the rows used hold, with the transforms as far as the recipe has them."""
        if not self.frame.nrows:
            return FrameStatistics()
        self._values = ModelFrame(
            recipe, self.frame, self.weights, earlier=self._values, rule=self.rule
        )
        if self.missing != "drop":
            self._values.refuse_missing()
        return self._values.statistics()

    def tally(self) -> Tally:
        """Return the combinations of absorbed labels in the rows used, with their counts."""
        assert self._values is not None
        return self._values.tally()

    def some_units(self, column: str | None) -> set[str]:
        """Return up to two of the labels that a column has in the rows used, as text."""
        if column is None or self._values is None:
            return set()
        labels = self.frame.column(column)
        labels = labels if self._values.rows is None else labels.iloc[self._values.rows]
        # A sample of the rows nearly always shows two.
        for some in (labels.iloc[:: len(labels) // _SAMPLED_ROWS + 1], labels):
            if len(found := identifiers(column, some).occurring().labels) > 1:
                break
        return set(map(str, found[:2]))

    def with_panel(self, recipe: Recipe) -> Recipe:
        """Return the recipe with what the rows used have shown about their units."""
        return _forget_single_unit(recipe, self.some_units(recipe.scope.unit))

    def source(self, design: Design) -> InMemory:
        """Return the rows, encoded as the design requires."""
        assert self._values is not None
        return InMemory(Table.of(self._values, design, self.frame))


class ChunkReader:
    """A frame reader on each chunk. A pass also gives the moments, once the columns are known."""

    def __init__(
        self, chunks: Chunks, head: Frame, recipe: Recipe, options: ReadOptions, rule: LevelRule
    ) -> None:
        _refuse_chunk_dependent_terms(recipe)
        clock = recipe.scope.clock
        self.weighted = options.weights is not None
        self.weights_column = weights_column(options.weights, head)
        self.freq_column = weights_column(options.freq_weights, head)
        self.moments: Moments | None = None
        named = [self.weights_column, self.freq_column, options.subset, *rule.columns, options.unit]
        columns = recipe.columns(response=True) + [name for name in named if name is not None]
        columns += clock.columns if clock else []
        self._passes = Passes(chunks, tuple(dict.fromkeys(columns)), options.subset)
        # The user's namespace is left out, since these options may be sent to Dask's workers.
        self._options = replace(options, namespace=None)
        self._dotted = set(head.names) if recipe.formula.dotted else set()
        self._known: Variables = {}  # from the pass before
        self._learning_rule = rule
        self._rule = LevelRule(rule.combinations)  # for a chunk, with the levels known so far
        self._used: int | None = None  # the rows in those levels
        self._orders: set[tuple[str, ...]] = set()
        self._units: set[str] = set()

    def statistics(self, recipe: Recipe) -> FrameStatistics:
        """Return the chunks' merged statistics. That takes one pass, or two with singletons."""
        first = bool(recipe.formula.absorbed) and self._used is None
        statistics = self._learn_levels(recipe) if first else self._read_all(recipe)
        # A transform that has just learned may leave more rows undefined, and so alone.
        if self._used not in (None, statistics.rows.used):
            statistics = self._learn_levels(recipe)
        self._known = statistics.variables
        if not statistics.learned:
            _refuse_split_levels(statistics)
        return replace(statistics, absorbed=self._rule.known or (), tally=Tally())

    def _learn_levels(self, recipe: Recipe) -> FrameStatistics:
        """Learn the absorbed levels, and return the statistics without singleton rows."""
        statistics = self._read_all(recipe, tally=True)
        if not statistics.rows.used:
            return statistics
        cells = statistics.tally.merged()
        levels = self._learning_rule.apply(cells.labels, None, cells.repeats)
        self._rule = LevelRule.of(levels.factors, drop=True)
        if levels.singletons is not None:
            statistics = self._read_all(recipe)
        self._used = statistics.rows.used
        return statistics

    def _read_all(self, recipe: Recipe, tally: bool = False) -> FrameStatistics:
        """Take one pass, and return the chunks' merged statistics.

        With ``tally``, they include the counts of the absorbed labels.
        """
        make_reader = partial(FrameReader, options=self._options, rule=self._rule)
        read = partial(_read_chunk, make_reader, recipe, self._dotted, self._known, tally)
        found, self._passes = self._passes.run("Reading", read, _merge_findings)
        self.moments = found.moments
        self._orders = found.orders
        self._units = found.units
        return found.statistics

    def with_panel(self, recipe: Recipe) -> Recipe:
        """Return the recipe with what the chunks have shown about their units and order of time."""
        recipe = _forget_single_unit(recipe, self._units)
        clock = recipe.scope.clock
        if clock is None or not self._orders:
            return recipe
        spacing = spacing_of_categories(united_categories(clock.time, list(self._orders)))
        return replace(recipe, scope=replace(recipe.scope, clock=replace(clock, spacing=spacing)))

    def source(self, design: Design) -> ChunkedRows:
        """Return the rows as a source that encodes them afresh at each pass."""
        encode = partial(_encode_chunk, design, self.weights_column, self.freq_column)
        return ChunkedRows(self._passes, encode)


def _forget_single_unit(recipe: Recipe, units: set[str]) -> Recipe:
    """Return the recipe, no longer marked as a panel if all the rows are of one unit.

    ``units`` holds the unit labels seen in the rows used. It is an error if there are none.
    """
    column = recipe.scope.unit
    if column is None or len(units) > 1:
        return recipe
    if not units:
        raise EslLinearError(f"unit={column!r} is missing in every row used. Check its source.")
    return replace(recipe, scope=replace(recipe.scope, unit=None))


def _read_chunk(
    make_reader: Callable[[Frame], FrameReader],
    recipe: Recipe,
    dotted: set[str],
    known: Variables,
    tally: bool,
    frame: Frame,
    start: int,
) -> tuple[_PassFindings, int]:
    """Return what one chunk adds to a pass's findings, and the number of its rows that are used.

    ``dotted`` has the first chunk's columns if the formula uses ".", ``known`` has the statistics
    of the pass before, and ``tally`` asks for the counts of the absorbed labels.
    """
    if dotted and (new := [name for name in frame.names if name not in dotted]):
        raise EslLinearError(
            f"Chunk {frame.chunk} has columns that the first lacks, {listing(new)}, so . is "
            "ambiguous. Name the terms, or give every chunk the same columns."
        )
    orders = declared_periods(recipe.scope.clock, frame)
    reader = make_reader(frame)
    statistics = reader.statistics(recipe)
    moments = None
    if recipe.formula.absorbed:
        statistics = replace(statistics, absorbed=(), tally=reader.tally() if tally else Tally())
    elif statistics.rows.used and (variables := _final_statistics(recipe, statistics, known)):
        design = make_design(recipe, replace(statistics, variables=variables), 0)
        moments = moments_of(design, reader.source(design).held)
    units = reader.some_units(recipe.scope.unit)
    return _PassFindings(statistics, moments, orders, units), statistics.rows.used


def _final_statistics(
    recipe: Recipe, statistics: FrameStatistics, known: Variables
) -> Variables | None:
    """Return variables' statistics that already fix the design's columns, or else None.

    They do if no transform is still learning, and no later chunk can bring a new level.
    """
    if statistics.learned or len(recipe.formula.terms) > _MOST_EARLY_TERMS:
        return None
    variables = dict(known)
    for name, variable in statistics.variables.items():
        if name not in variables and variable.counts is not None:
            levels = [False, True] if variable.kind == "boolean" else variable.levels
            if not (isinstance(levels, list) and all(map(np.isscalar, levels))):
                return None
            variable = replace(variable, counts=variable.counts + Counter(levels))
        variables.setdefault(name, variable)
    return variables


def _encode_chunk(
    design: Design, weights: str | None, freq_weights: str | None, frame: Frame
) -> Table:
    """Return the table of a chunk that is read again, or raise if it no longer fits the design."""
    try:
        return encoded(design, frame, True, weights, fitted_rows=True, freq_weights=freq_weights)[0]
    except EslLinearError as error:  # the first pass found nothing wrong
        raise EslLinearError(
            f"The rows seem to have changed between two passes over the data. Now {error}"
        ) from None


def _refuse_chunk_dependent_terms(recipe: Recipe) -> None:
    """Refuse terms that pass every trial within a chunk, yet mean something else in the next."""
    for variable in recipe.formula.all_variables():
        if variable.column is not None:
            continue
        for node in ast.walk(variable.tree):
            if cause := _why_chunk_dependent(node, recipe.scope):
                raise recipe.error(
                    variable,
                    f"{cause}, so {variable.name} cannot be computed chunk by chunk. "
                    "Make it a column first.",
                )


def _why_chunk_dependent(node: ast.AST, scope: Scope) -> str | None:
    """Return why this part of an expression would differ between chunks, or else None."""
    if isinstance(node, ast.Attribute) and node.attr == "codes":
        return "Each chunk may number its categories in its own way"
    if isinstance(node, ast.BinOp | ast.Compare):
        for name in (side.id for side in ast.iter_child_nodes(node) if isinstance(side, ast.Name)):
            value = scope.values.get(name)
            vector = isinstance(value, np.ndarray | pd.Series | list) and np.size(value) > 1
            if vector and not scope.columns.keys().isdisjoint(free_names(node)[0]):
                return f"{name} is a vector outside the data"
    return None


def _refuse_split_levels(statistics: FrameStatistics) -> None:
    """Raise if one number has become two text levels, "3" and "3.0", in different chunks.

    ``k.astype(str)`` does that where only some chunks of integers have a missing value.
    """
    for name, variable in statistics.variables.items():
        labels = [label for label in variable.counts or () if isinstance(label, str)]
        twins = len({re.sub(r"\.0(?!\d)", "", label) for label in labels}) < len(labels)
        if twins and "numbers" in variable.reads.values():
            raise EslLinearError(
                f"{name} makes text of numbers that are integers in some chunks and floats in "
                "others, so one level would count as two. Use C() of the numbers themselves."
            )


def _merge_findings(parts: Sequence[_PassFindings]) -> _PassFindings:
    """Return the findings of several chunks as one."""
    whole = total([part.statistics for part in parts])  # first: it refuses chunks that disagree
    moments = [part.moments for part in parts if part.statistics.rows.used]
    orders = set().union(*(part.orders for part in parts))
    units = set(sorted(set().union(*(part.units for part in parts)))[:2])
    return _PassFindings(whole, merged(moments) if all(moments) else None, orders, units)
