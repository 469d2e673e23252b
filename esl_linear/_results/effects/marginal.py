"""Adjusted means and average marginal effects, each as labelled rows of contrasts."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, listing, quoted
from esl_linear._data.nests import Nest
from esl_linear._data.predictors import factor_of, plain_column
from esl_linear._data.sample import Sample
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.statistics import Predictor
from esl_linear._formula.expressions.levels import level_key
from esl_linear._formula.expressions.values import Labelled, classify
from esl_linear._inference.fit import PointFit
from esl_linear._results.effects import grid
from esl_linear._results.effects.averaging import Averager, Population, Setting
from esl_linear._results.effects.grid import Axes, absorbed_main_effects, refuse_tied, tied_columns
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Means over nested factors, which go through only the combinations that exist.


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


SLOPE = "dy/dx"


class Marginal(NamedTuple):
    """A row over [1, X] for each estimate, with its labels."""

    labels: pd.DataFrame
    rows: Array
    by: list[str]
    others: grid.Axes  # the values at which other columns were held, or over which averaged
    absorbed: Array  # each estimate's row over the main effects that absorbed factors hold


def means(
    fit: PointFit, variables: object, by: object, at: Mapping[str, Any] | None, weights: str
) -> Marginal:
    """Return the contrasts for the prediction at each combination of some columns' values."""
    check_choice("weights", weights, ("equal", "observed"))
    sample = fit.sample
    nesting = Nesting.of(fit.sample, fit.nests)
    named = grid.columns_named(sample, variables, "variables")
    by = grid.columns_named(sample, by, "by")
    if both := [column for column in named if column in by]:
        raise EslLinearError(f"{listing(both)} is in both variables and by. Name it in one.")
    named += nesting.outers([*named, *by])
    given = grid.values_given(sample, at)
    predictors = sample.predictors
    refuse_tied(sample.design, [*named, *by, *given])
    if weights == "equal" and (tied := tied_columns(sample.design)):
        raise EslLinearError(
            f"The absorbed effects are averaged over the fitted rows, so {listing(tied)} must be "
            "too. Use weights='observed'."
        )
    focal = {
        c: given.get(c) or predictors[c].values or grid.usual_values(c, predictors[c])
        for c in named
    }
    focal |= {c: given.get(c) or grid.groups_by(c, predictors[c]) for c in by}
    others = {column: values for column, values in given.items() if column not in focal}
    settings = grid.settings_of(focal, sample.design.width)
    exists = np.array([bool(nesting.allows(s) and nesting.spread(s, others)) for s in settings])
    if not (settings := list(itertools.compress(settings, exists))):
        raise EslLinearError("The factors are nested, and no row has the levels in at together.")
    if weights == "equal":
        derived = _derived_factors(sample, {*focal, *others})
        rest = (v for name, v in sample.design.formula.variables.items() if name not in derived)
        others = {
            c: others.get(c) or grid.usual_values(c, predictors[c])
            for c in sample.design.recipe.predictors_of(rest)
            if c not in focal
        } | derived
        rows = _equal_means(sample, settings, others, derived, nesting)
    else:
        rows = _observed_means(sample, focal, others)[exists]
    averaged = [{c: (value,) for c, value in setting.items()} | others for setting in settings]
    absorbed = absorbed_main_effects(predictors, averaged)
    return Marginal(grid.labels_of(sample, settings), rows, by, others, absorbed)


def missing_data_note(fit: PointFit, working: Array) -> str | None:
    """Return which levels lack the rows that some contrasts need, and what to do, if any do.

    Aliased coefficients cannot show this: if the reference level is at fault, another level's
    coefficient is the one that is dropped. So each cell of each term is tried in turn.
    """
    design = fit.sample.design
    predictors = fit.sample.predictors
    null = fit.estimate.null
    needed = np.abs(null @ (null.T @ np.nan_to_num(working).T)).any(axis=1)
    terms = [
        term for term, places in design.terms.items() if len(term) > 1 and needed[places].any()
    ]
    # Empty cells are sought first, as they leave slopes and larger cells undetermined too.
    for term in sorted(terms, key=lambda term: (not set(term) <= set(design.factors), len(term))):
        columns = design.recipe.predictors_of(design.formula.variables[name] for name in term)
        factors = [column for column in columns if predictors[column].values]
        numbers = [column for column in columns if column not in factors]
        with contextlib.suppress(EslLinearError):
            ends = {
                c: predictors[c].series([predictors[c].low, predictors[c].high]) for c in numbers
            }
            cells = means(fit, columns, None, ends, "equal")
            lacking = ~fit.estimate.estimable(fit.estimate.working(cells.rows))
            faulty = cells.labels.loc[lacking, factors].drop_duplicates()
            if factors and 0 < len(faulty) < len(cells.labels[factors].drop_duplicates()):
                return _missing_data_advice(faulty, numbers)
    return None


def _missing_data_advice(cells: pd.DataFrame, numbers: Sequence[str]) -> str:
    """Return the words for cells that have no rows, or too few for a slope in some numbers."""
    column = cells.columns[0]
    if cells.shape[1] == 1:
        where = f"{column} {listing(cells[column])}"
    else:
        where = f"({', '.join(cells.columns)}) = {listing(cells.itertuples(False, None))}"
    if not numbers:
        return (
            f"There are no rows for {where}. Choose other levels with at=, or fit the model "
            "without that interaction."
        )
    levels = ", ".join(map(quoted, cells[column].unique()))
    return (
        f"The effect of {listing(numbers)} cannot be estimated for {where}, where it has too few "
        f"different values, as with a single row. To leave those rows out, fit with "
        f"subset=~data[{column!r}].isin([{levels}])."
    )


def _derived_factors(sample: Sample, given: set[str]) -> grid.Axes:
    """Return the level codes of factors such as ``C(x > 8)``, which are averaged over directly.

    Such a factor follows its columns instead if they have ``given`` values, or are factors
    themselves.
    """
    design = sample.design
    derived = {}
    for name in design.factors:
        variable = design.formula.variables[name]
        reads = design.recipe.predictors_of([variable])
        free = [c for c in reads if c not in given and not factor_of(design, c)]
        if len(free) == len(reads):
            derived[name] = tuple(range(len(design.encodings[name].levels)))
        elif numbers := [c for c in free if sample.predictors[c].levels is None]:
            raise design.recipe.error(
                variable,
                f"{name} also depends on {listing(numbers)}, and at the mean of that it would "
                "stay at one level. Give its values in at=, or use weights='observed'.",
            )
    return derived


def _equal_means(
    sample: Sample,
    settings: Sequence[Setting],
    others: grid.Axes,
    derived: grid.Axes,
    nesting: Nesting,
) -> Array:
    """Return a row over [1, X] for each setting, averaged equally over the ``others``' values."""
    held = {column: values[0] for column, values in others.items() if len(values) == 1}

    predictors = sample.predictors | dict.fromkeys(derived, Predictor("label"))

    @cache
    def crossed(*columns: str) -> Population:
        """Return every combination of the values that these columns are averaged over."""
        return Population.of_grid({c: predictors[c].series(others[c]) for c in columns})

    averager = Averager(sample.design, predictors, lambda columns: crossed(*columns), derived)
    branches = (nesting.spread({**held, **setting}, others) for setting in settings)
    rows = np.vstack([sum(weight * averager.rows(s) for s, weight in parts) for parts in branches])
    rows[:, 0] = 1
    return rows


def _observed_means(sample: Sample, focal: grid.Axes, others: grid.Axes) -> Array:
    """Return a row over [1, X] for each combination of ``focal``, averaged over the fitted rows."""
    design = sample.design
    moments = sample.moments
    settings = grid.settings_of(focal | others, design.width)
    work = partial(_observed_sums, design, sample.predictors, settings)
    sums = sample.source.reduce("marginal_means with weights='observed'", work, total)
    changed = sums.reshape(-1, int(np.prod([len(v) for v in focal.values()])), design.width - 1)
    # The columns that no setting changes have the means that the fit found.
    rows = np.tile((moments.origin + moments.offsets)[:-1], (changed.shape[1], 1))
    averager = Averager(design, sample.predictors, lambda _: Population.of_grid({}))
    for _, place in averager.subterms([*focal, *others]):
        rows[:, place] = changed[:, :, place].mean(axis=0) / changed[0, 0, 0]
    return rows


def _observed_sums(
    design: Design, predictors: Mapping[str, Predictor], settings: Sequence[Setting], table: Table
) -> Array:
    """Return one chunk's sum of [1, X] under each setting. Column 0 has the total weight."""
    if not table.n_used:
        return np.zeros((len(settings), design.width - 1))
    population = Population.of_table(table, None, 1)
    averager = Averager(design, predictors, lambda _: population)
    sums = np.vstack([averager.rows(setting, list(setting)) for setting in settings])
    sums[:, 0] = population.totals()
    return sums


class _Effect(NamedTuple):
    """The slope in a column, or the change between two of its values."""

    column: str
    change: tuple[Any, Any] | None = None  # from the first to the second


def effects(
    sample: Sample, variables: object, by: object, at: Mapping[str, Any] | None
) -> Marginal:
    """Return the contrasts for each mean slope or change, over the fitted rows of each group."""
    design = sample.design
    predictors = sample.predictors
    every = [column for column in predictors if column != design.ones_column]
    named = every if variables is None else grid.columns_named(sample, variables, "variables")
    # In by and at they are harmless: absorbed effects cancel from another column's effect.
    tied = tied_columns(design)
    if variables is None:
        named = [column for column in named if column not in tied] or named[::-1]
    refuse_tied(design, named)
    if not named:
        raise EslLinearError("marginal_effects needs a column that the model's terms use.")
    by = grid.columns_named(sample, by, "by")
    given = grid.values_given(sample, at)
    groups = {c: grid.groups_by(c, predictors[c]) for c in by if c not in given}
    wanted = [effect for column in named for effect in _effects_of(sample, column)]
    if not wanted:
        raise EslLinearError(
            f"{listing(named)} has one level in the rows used, so it has no effect to estimate."
        )
    cells = grid.settings_of(groups | given, design.width * len(wanted))
    work = partial(_effect_sums, design, predictors, wanted, groups, grid.settings_of(given, 1))
    sums = sample.source.reduce("marginal_effects", work, total)
    filled = np.flatnonzero(sums[:, 0, 0])  # the groups that have rows
    rows = sums[filled] / sums[filled, :, :1]
    rows[:, :, 0] = 0
    places = grid.labels_of(sample, [cells[j] for j in filled])
    names = [_effect_labels(effect) for effect in wanted]
    labels = pd.DataFrame(names * len(filled), columns=["term", "contrast"])
    places = places.iloc[np.repeat(range(len(filled)), len(wanted))].reset_index(drop=True)
    places = places.rename(columns={name: f"{name}_" for name in labels.columns})
    labels = pd.concat([labels, places], axis=1)
    absorbed = np.tile(_absorbed_changes(predictors, wanted), (len(filled), 1))
    return Marginal(labels, rows.reshape(len(labels), -1), list(places.columns), {}, absorbed)


def _absorbed_changes(predictors: Mapping[str, Predictor], wanted: Sequence[_Effect]) -> Array:
    """Return how far each effect moves the main effects that absorbed fixed effects hold."""
    ends = []
    for column, change in wanted:
        values = change or (predictors[column].low, predictors[column].high)
        ends += [{column: (value,)} for value in values]
    rows = absorbed_main_effects(predictors, ends)
    return rows[1::2] - rows[::2]


def _levels_of(column: str, predictor: Predictor) -> tuple[Any, ...]:
    """Return a column's levels, or refuse a column that has none."""
    if predictor.values is None:
        raise EslLinearError(
            f"{column!r} has no fixed set of levels. For some of its values, use "
            f"at={{{column!r}: [a, b]}}."
        )
    return predictor.possible_levels or predictor.values


def _effects_of(sample: Sample, column: str) -> list[_Effect]:
    """Return a number's slope, or a factor's changes from its reference to each other level."""
    predictor = sample.predictors[column]
    if predictor.values is None and predictor.kind != "label":
        return [_Effect(column)]
    levels = _levels_of(column, predictor)
    factor = factor_of(sample.design, column)
    base = levels[0]
    if factor and factor.reduced and (place := factor.reduced.reference) is not None:
        base = next((v for v in levels if level_key(v) == factor.levels[place]), base)
    return [_Effect(column, (base, level)) for level in levels if level is not base]


def _effect_labels(effect: _Effect) -> tuple[str, str]:
    """Return an effect's column, and its name, such as "dy/dx" or "b - a"."""
    return effect.column, SLOPE if effect.change is None else "{1} - {0}".format(*effect.change)


def _effect_sums(
    design: Design,
    predictors: Mapping[str, Predictor],
    wanted: Sequence[_Effect],
    groups: grid.Axes,
    settings: Sequence[Setting],
    table: Table,
) -> Array:
    """Return one chunk's summed contrasts, by setting and group, then effect, then column.

    Column 0 has the total weight.
    """
    count = int(np.prod([len(levels) for levels in groups.values()]))
    sums = np.zeros((len(settings), count, len(wanted), design.width - 1))
    if table.n_used:
        population = Population.of_table(table, _group_codes(table, groups), count)
        averager = Averager(design, predictors, lambda _: population)
        for place, setting in enumerate(settings):
            for j, (column, change) in enumerate(wanted):
                if change is None:
                    sums[place, :, j] = averager.slopes(setting, column)
                else:
                    before, after = (
                        averager.rows({**setting, column: v}, [column]) for v in change
                    )
                    sums[place, :, j] = after - before
        sums[..., 0] = population.totals()[:, None]
    return sums.reshape(-1, *sums.shape[2:])


def _group_codes(table: Table, groups: grid.Axes) -> Array | None:
    """Return a code for each row's combination of levels. The first column varies fastest."""
    codes = None
    for column, levels in reversed(groups.items()):
        found: Any = classify(Labelled(table.frame.column(column)))
        position = {level_key(level): j for j, level in enumerate(levels)}
        lookup = np.array([position.get(level_key(label), 0) for label in (*found.labels, None)])
        level_codes = lookup[table.used(found.codes)]
        codes = level_codes if codes is None else codes * len(levels) + level_codes
    return codes
