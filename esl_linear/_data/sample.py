"""From a formula and data to a sample: a design, its rows, and their moments."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any, get_args

import numpy as np

from esl_linear._checks import caller, check_choice, counted, listing, warn
from esl_linear._data.absorbing import (
    absorbed_moments,
    explained_columns,
    with_margins_absorbed,
    with_present_levels,
)
from esl_linear._data.chunked_rows import column_name
from esl_linear._data.chunks import as_chunks
from esl_linear._data.frame import Frame, is_chunked
from esl_linear._data.learning import ChunkReader, FrameReader, ReadOptions
from esl_linear._data.predictors import match_levels_to_design, predictors_from_moments
from esl_linear._data.reduction import source_moments
from esl_linear._data.source import Held, Source, total
from esl_linear._data.subset import subset_of
from esl_linear._data.table import Table, weights_column
from esl_linear._data.timing import each_lag, lag_note, name_lags, read_clock
from esl_linear._formula.design.absorbed import LevelRule
from esl_linear._formula.design.design import Design, make_design
from esl_linear._formula.design.statistics import Predictor, RowCounts, describe
from esl_linear._formula.expressions.clock import MOVES, Clock, Timeline
from esl_linear._formula.expressions.compute import ANY_RESPONSE, Recipe, compute
from esl_linear._formula.expressions.scope import resolve, unknown_column
from esl_linear._formula.formula import Formula, Term, parse
from esl_linear._formula.syntax import Variable, formula_error, outline, spelling
from esl_linear._linalg.moments import Moments
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._types import Missing, Singletons
from esl_linear.errors import EslLinearError

_MOST_NAMED = 5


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
    unpenalised: tuple[int, ...] | None = field(default=None, kw_only=True)  # columns, by keep=
    described: dict[str, Predictor] | None = None  # as chunks were read, or from a file
    freq_column: str | None = None

    @cached_property
    def predictors(self) -> dict[str, Predictor]:
        """The columns that the terms read, and their lags, each with its levels or range."""
        design = self.design
        has_rows = self.source.has_rows
        if self.described is not None:
            found = {column: self.described[column] for column in design.recipe.predictors}
        elif has_rows:
            work = partial(_describe_chunk, design, bool(self.counts.copies))
            parts = self.source.reduce("Describing the predictors", work, total)
            found = match_levels_to_design(
                design, {c: total([part[c] for part in parts]) for c in parts[0]}
            )
        else:
            return predictors_from_moments(design, self.moments, self.weighted)
        explained = explained_columns(design, self.source) if design.absorbed and has_rows else ()
        return found | {column: replace(found[column], explained=True) for column in explained}

    def refuse_repeats(self, what: str, remedy: str) -> None:
        """Raise if rows stand for several copies, for a job that must tell the copies apart."""
        if self.counts.copies:
            raise EslLinearError(f"{what}, so it cannot be used with freq_weights. {remedy}")

    def reread(self, design: Design, source: Source, what: str) -> Sample:
        """Return the sample of the same rows with other columns, from another pass over them."""
        if design.absorbed:
            design, moments = absorbed_moments(design.pooled, source, what)
        else:
            moments = source_moments(design, source, what)
        return replace(self, design=design, moments=moments, source=source)

    def part(self, choose: Callable[[Table], Table], columns: Sequence[str] = ()) -> Sample:
        """Return the sample of the rows that ``choose`` keeps of each chunk, in this design."""
        design = self.design
        source = self.source
        if (table := source.table_if_held()) is not None:
            design, table = with_present_levels(design, choose(table))
            source = Held(table)
            used = table.n_used
        else:  # random folds go by a row's place among those that are kept
            sizes = self.source.reduce(
                "Counting rows", partial(_count_chosen, choose), total, columns
            )
            *starts, used = accumulate((size for _, size in sizes), initial=0)
            places = dict(zip((start for start, _ in sizes), starts))
            source = self.source.mapped(partial(_choose_and_renumber, choose, places), columns)
        # The predictors' means and levels were those of all the rows, so they must be found again.
        sample = replace(self, counts=replace(self.counts, used=used), described=None)
        return sample.reread(design, source, "Fitting")

    @property
    def clock(self) -> Clock | None:
        """The columns of time and of the units, if they were named."""
        return self.design.recipe.scope.clock

    @property
    def unit(self) -> str | None:
        """The column of ``unit=``, whose levels are the independent observations.

        It is None for a single unit, whose rows are just one series.
        """
        return self.design.recipe.scope.unit

    @property
    def independent_groups(self) -> str | None:
        """What a fold or a resample keeps whole: the largest unit of ``Error()``, or ``unit=``."""
        strata = self.design.formula.strata
        largest = [":".join(t) for t in strata if not any(set(u) < set(t) for u in strata)]
        if len(largest) > 1:
            raise EslLinearError(
                f"The Error term crosses {listing(largest)}, so none of them divides the rows "
                "into independent groups. Name the groups to keep together, as in "
                f"groups={largest[0]!r}."
            )
        return largest[0] if largest else self.unit

    def in_time_order(self, what: str) -> Sample:
        """Return the sample with its rows sorted by unit and time, if the model has ``time=``."""
        if self.clock is None:
            return self
        table = self.source.table(what)
        order = Timeline.of(self.clock, table.frame).order(table.at())
        return replace(self, source=Held(table.subset(order)))

    def equation(self, terms: Iterable[Term], response: Variable | None = None) -> Sample:
        """Return the sample [1, X, y] of one regression among these columns. No row is read."""
        design, columns = self.design.equation(terms, response)
        return replace(self, design=design, moments=self.moments.select(columns))

    @cached_property
    def has_constant(self) -> bool:
        """Whether some combination of the model's columns is constant."""
        if self.design.constant:
            return True
        moments = self.moments.about(np.zeros(self.moments.width))
        # Enter the constant after the model's columns: they span it if it is then aliased.
        order = np.append(self.design.columns, 0)
        last = len(self.design.columns)
        return not Triangle.in_order(moments.r[:, order], noise_of(moments)[order], last).add(last)


def _describe_chunk(design: Design, repeated: bool, table: Table) -> list[dict[str, Predictor]]:
    """Return the predictors in one chunk's rows, as a list that is empty if it has no rows."""
    name_lags(design.recipe, table.frame)
    if not table.n_used:
        return []
    repeats = table.repeats if repeated else None
    return [describe(design.recipe, table.frame, table.rows, design.factors, repeats)]


def _count_chosen(choose: Callable[[Table], Table], table: Table) -> list[tuple[int, int]]:
    """Return a list of one pair: a chunk's first position, and how many rows ``choose`` keeps."""
    return [(table.start, choose(table).n_used)]


def _choose_and_renumber(
    choose: Callable[[Table], Table], places: dict[int, int], table: Table
) -> Table:
    """Return a chunk's chosen rows, numbered by their place among all the chosen rows.

    ``places`` maps each chunk's former first position to its new one.
    """
    return replace(choose(table), start=places[table.start])


def read_sample(formula: str, data: object, options: ReadOptions) -> Sample:
    """Return the sample of a formula on a table or on chunks, and warn of anything suspect."""
    check_choice("missing", options.missing, get_args(Missing))
    if not isinstance(options.namespace, Mapping | None):
        raise EslLinearError("namespace must be a dict, such as {'my_function': my_function}.")
    names = _callers_names() if options.namespace is None else options.namespace
    if not is_chunked(data):
        frame = subset_of(data if isinstance(data, Frame) else Frame(data), options.subset)
        recipe = _bind_formula(formula, frame, names, options)
        rule = _level_rule(recipe.formula, options.singletons)
        return sample_of(recipe, FrameReader(frame, options, rule))
    for option in ("weights", "freq_weights", "subset"):
        column_name(getattr(options, option), option)  # refuse a vector before anything is read
    chunks = as_chunks(data)
    head = chunks.head()
    recipe = _bind_formula(formula, head, names, options)
    rule = _level_rule(recipe.formula, options.singletons)
    return sample_of(recipe, ChunkReader(chunks, head, recipe, options, rule))


def _check_instruments(formula: Formula, instrumented: bool) -> None:
    """Raise unless the formula has instruments just when the method takes them."""
    if formula.instruments and not instrumented:
        raise EslLinearError(f"This formula has instruments. Use iv({formula.text!r}, data).")
    if instrumented and not formula.instruments:
        raise EslLinearError(
            "iv needs an endogenous term and its instrument after a |, as in "
            "iv('y ~ controls | x ~ z', data), or 'y ~ 1 | x ~ z' with no controls."
        )


def _level_rule(formula: Formula, singletons: Singletons | None) -> LevelRule:
    """Return how to learn the fixed effects' levels, or raise if the method allows none."""
    if formula.strata and (singletons is None or formula.absorbed or formula.instruments):
        raise EslLinearError(
            "Error strata are for ols, without fixed effects or instruments. Leave out the Error "
            "term, and give the model unit= with the column of the subjects or plots."
        )
    if formula.absorbed and singletons is None:
        terms = [":".join(f"C({spelling(c)})" for c in factor) for factor in formula.absorbed]
        raise formula_error(
            formula.text,
            (outline(formula.text).rindex("|"), len(formula.text)),
            f"Only ols and wls absorb fixed effects. Write + {' + '.join(terms)} in place of "
            f"the part from | on, and pass keep={terms} to keep them in every model.",
        )
    if singletons == "keep" and not formula.absorbed:
        raise EslLinearError(
            "singletons='keep' has no effect without fixed effects, as in y ~ x | firm. "
            "Leave it out."
        )
    return LevelRule(formula.absorbed, None, singletons == "drop")


def _bind_formula(
    text: str, frame: Frame, names: Mapping[str, Any], options: ReadOptions
) -> Recipe:
    """Return the parsed formula with the meaning of each name: a column, or one of ``names``."""
    weights = [weights_column(given, frame) for given in (options.weights, options.freq_weights)]
    clock = read_clock(frame, options.time, options.unit)
    frame.refuse_shifted()
    # "." leaves out every column that an option names.
    named = [*weights, options.subset, *options.reserved, options.unit]
    named += clock.columns if clock else []
    reserved = [name for name in named if isinstance(name, str)]
    formula, removed = parse(text, frame.names, reserved, partial(each_lag, names, {}))
    _check_group_columns(formula, frame)
    lengths = frame.lengths if frame.chunk is None else set()
    response = [] if formula.response.code == ANY_RESPONSE else [formula.response]
    variables = [*response, *formula.expressions]  # a bare column has no name to resolve
    scope, vectors = resolve(
        formula.text, [*variables, *removed], frame.names, names, lengths, frame.levels
    )
    scope = replace(scope, clock=clock, unit=options.unit)
    for name, vector in vectors.items():
        frame.add_vector(name, vector)
    for variable in removed:  # a mistake there would otherwise remove nothing, silently
        if variable.column is None and frame.nrows:
            compute(Recipe(formula, scope), variable, frame)
    _check_instruments(formula, options.instrumented)
    return Recipe(formula, scope.only(variables) if removed else scope)


def _check_group_columns(formula: Formula, frame: Frame) -> None:
    """Raise if the data lack a column that the fixed effects or ``Error()`` name."""
    for name in (*formula.absorbed_columns, *chain.from_iterable(formula.strata)):
        if not frame.has(name):
            start = formula.text.rfind(name)
            message = unknown_column(name, [*frame.names, *frame.levels])
            raise formula_error(formula.text, (start, start + len(name)), message)


def _callers_names() -> Mapping[str, Any]:
    """Return the local and global variables of the user's code that called the library."""
    user = caller()[0]
    snapshot = user.f_locals
    code = user.f_code
    names = ChainMap(dict(snapshot), user.f_globals)
    # Before Python 3.13 the frame keeps this snapshot, and with it variables deleted later.
    if code.co_flags & inspect.CO_OPTIMIZED and isinstance(snapshot, dict):
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return names


def sample_of(recipe: Recipe, reader: FrameReader | ChunkReader) -> Sample:
    """Learn the design from the rows, reduce them to its moments, and return that sample."""
    while True:  # once more for each level of transforms that learn
        statistics = reader.statistics(recipe)
        if not statistics.rows.used:
            raise _no_rows_error(statistics.rows, lag_note(recipe))
        recipe = statistics.added_to(recipe)
        if not statistics.learned:
            break
    recipe = reader.with_panel(recipe)
    warnings = _lost_rows_warning(statistics.rows, lag_note(recipe))
    try:
        design = make_design(recipe, statistics, statistics.rows.used)
    except EslLinearError as error:  # the few rows that are left may be its cause
        raise EslLinearError(" In those that are left: ".join([*warnings, str(error)])) from None
    source = reader.source(design)
    if design.absorbed:
        design, moments = with_margins_absorbed(*absorbed_moments(design, source, "Fitting"))
    else:
        moments = reader.moments or source_moments(design, source, "Fitting")
    warnings += [
        f"{name} is undefined in {counted(count, 'row')}, so it is missing there. Those rows were "
        "dropped. To keep them, change the term."
        for name, count in statistics.rows.undefined.items()
    ]
    for warning in warnings:
        warn(warning)
    found = statistics.predictors
    return Sample(
        design,
        moments,
        statistics.rows,
        reader.weighted,
        reader.weights_column,
        tuple(warnings),
        source,
        described=match_levels_to_design(design, found) if found else None,
        freq_column=reader.freq_column,
    )


def _lost_rows_warning(counts: RowCounts, periods: str) -> list[str]:
    """Return a list that holds a warning if missing values cost over half the rows.

    ``periods`` is the sentence on the length of a period, if the formula has a lag.
    """
    lost = counts.total - counts.used - counts.zero_weight - counts.singletons
    if 2 * lost <= counts.total:
        return []
    worst = sorted(counts.missing.items(), key=lambda item: -item[1])[:_MOST_NAMED]
    named = ", ".join(f"{name} ({count:,})" for name, count in worst if 10 * count >= worst[0][1])
    remedy = _remedy_for_lag(worst[0][0] if worst else "", periods) or (
        "To keep more rows, leave those out of the formula or fill in their missing values. If a "
        "missing value is a category of its own, use fillna('none')."
    )
    return [
        f"Missing values remove {lost:,} of the {counts.total:,} rows, most of them in {named}. "
        + remedy
    ]


def _remedy_for_lag(variable: str, periods: str) -> str:
    """Return advice on a lag, lead or difference that is often missing, or "" for any other."""
    if not (periods and any(f"{name}(" in variable for name in MOVES)):
        return ""
    return (
        f"{periods} If that is not what you mean, make a column that numbers the periods, "
        "such as the year, and give it as time=. Otherwise use a shorter lag."
    )


def _no_rows_error(counts: RowCounts, periods: str) -> EslLinearError:
    """Return the error for data that leave nothing to fit.

    ``periods`` is the sentence on the length of a period, if the formula has a lag.
    """
    if not counts.total:
        return EslLinearError("The data have no rows. Check the filter or file that made them.")
    if counts.singletons:
        return EslLinearError(
            f"No rows are left once singletons are dropped: each of the {counts.singletons:,} is "
            "alone in a level of an absorbed factor, or is left alone when other singletons are "
            "dropped. The fixed effects would fit them all exactly. Absorb fewer or coarser "
            "factors."
        )
    if counts.zero_weight:
        return EslLinearError(
            "No rows are left: every complete row has weight 0. Check the weights."
        )
    worst = max(counts.missing, key=counts.missing.__getitem__)
    remedy = _remedy_for_lag(worst, periods) or "Leave it out, or check its source."
    return EslLinearError(
        f"No rows are left once missing values are dropped: {counts.missing[worst]:,} of "
        f"{counts.total:,} are missing in {worst}. {remedy}"
    )
