"""The effect plot: marginal means along one column, over the partial residuals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, check_flag, quoted
from esl_linear._data.sample import Sample
from esl_linear._formula.design.response import Link, to_undo
from esl_linear._formula.design.statistics import Predictor
from esl_linear._formula.expressions.levels import level_key
from esl_linear._formula.expressions.values import Numbers, classify
from esl_linear._formula.syntax import spelling
from esl_linear._inference.prediction import reading_variance
from esl_linear._inference.simultaneous import Tests
from esl_linear._report import effect_plots
from esl_linear._report.effect_plots import MOST_GROUPS, Trace, caption, refuse_crowding
from esl_linear._results.effects.grid import (
    columns_named,
    predictor_name,
    refuse_tied,
    tied_columns,
    values_given,
)
from esl_linear._results.effects.marginal import Nesting
from esl_linear._results.effects.methods import Effects
from esl_linear._results.effects.plots import (
    response_label,
    value_text,
)
from esl_linear._types import Array, Scale
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_CURVE_POINTS = 201
# A curve passes through this many of the data's own values. Between them it is interpolated.
_DATA_POINTS = 500


class Drawn(NamedTuple):
    """What ``plot_effect`` draws of the means."""

    alpha: float
    scale: Scale
    interval: str
    letters: bool


def plot_effect(
    results: Effects,
    variable: str,
    by: str | Iterable[str] | None,
    at: Mapping[str, Any] | None,
    shown: Drawn,
    ax: Axes | None,
) -> Axes:
    """Draw marginal means along one variable over the partial residuals, and return the Axes."""
    sample = results._fit.sample
    transform = to_undo(results._design, shown.scale)
    by = columns_named(sample, by, "by")
    given = values_given(sample, at)
    variable = predictor_name(sample, variable) if isinstance(variable, str) else variable
    predictor = _checked_predictor(sample, variable, by)
    at = dict(zip(given, (at or {}).values()))
    by += Nesting.of(sample, results._fit.nests).outers([variable, *by])
    rows, resid = _held_rows(results, [variable, *by])
    if curved := predictor.values is None and predictor.kind != "label":
        if shown.letters:
            raise EslLinearError(
                f"Letters are for a factor's levels. Write C({spelling(variable)})."
            )
        span = predictor.as_floats(given[variable]) if variable in given else None
        ends = _curve_ends(
            variable, (predictor.low, predictor.high) if span is None else span.tolist()
        )
        at[variable] = predictor.series(_curve_points(ends, _column_as_floats(rows[variable])))
    table = _means_table(results, variable, by, at, shown)
    along = table[variable].drop_duplicates()
    groups = table[by].drop_duplicates()
    groups = groups if by else groups[:1]
    refuse_crowding(len(groups), "groups", "Choose some levels with at=.", MOST_GROUPS)
    if curved:
        x = np.r_[
            ends[0], _column_as_floats(along)[1:-1], ends[1]
        ]  # a date's ends may have been rounded
        rows_x = _column_as_floats(rows[variable])
    else:
        refuse_crowding(len(along), "levels", "Choose some with at=.")
        x = np.arange(len(along))
        rows_x = _level_positions(along, rows[variable])
    # With nested factors, some cells do not exist.
    table = groups.merge(along, how="cross").merge(table, how="left", on=[*by, variable])
    means = table[[0, 1, 2]].to_numpy(float)
    traces = _traces(
        x, means, groups, _group_of_rows(groups, rows, sample.predictors), rows_x, resid
    )
    if transform:
        traces = [_back_transform(trace, transform) for trace in traces]
    if curved:
        traces = traces if variable in given else list(map(_trim_to_rows, traces))
        ax = effect_plots.curves(traces, ax, along.dtype)
    else:
        letters = table[3].fillna("").to_numpy().reshape(len(groups), -1)
        ax = effect_plots.profiles(traces, list(map(value_text, along)), letters, ax)
    xlabel = variable + (" (days)" if curved and predictor.kind == "duration" else "")
    name = f"Median {transform.original}" if transform else response_label(results._design)
    ylabel = caption(name, means, shown.alpha, f"{shown.interval} interval")
    sentences = [_points_note(results, [variable, *by])] if len(resid) else []
    if (np.isfinite(means[:, 0]) & np.isnan(means[:, 1])).any():
        sentences.append(
            "Where no interval is drawn, the mean has no standard error. "
            "The notes of marginal_means() say why."
        )
    if shown.letters:
        within = f" Letters compare only within one colour, that is, one {':'.join(by)}."
        sentences.append(
            f"Means that share a letter do not differ significantly at α = {shown.alpha:g}."
            + (within if by else "")
        )
    effect_plots.explain(ax, sentences)
    return effect_plots.annotate(ax, traces, xlabel, ylabel, ", ".join(by))


def _means_table(
    results: Effects, variable: str, by: list[str], at: Mapping[str, Any], shown: Drawn
) -> pd.DataFrame:
    """Return the means' labels, and in columns 0 to 3 their estimates, limits and letters.

    The figures are on the modelled scale.
    """
    check_choice("interval", shown.interval, ("confidence", "prediction"))
    weights: Any = "observed" if tied_columns(results._design) else "equal"
    found = results.marginal_means(variable, by=by, at=at, weights=weights, scale=shown.scale)
    letters = found.letters(shown.alpha)["letters"] if check_flag("letters", shown.letters) else ""
    contrasts = found._contrasts
    if shown.interval == "prediction":
        noise = reading_variance(results._fit, "interval='prediction'")
        contrasts = replace(contrasts, noise=np.full(len(found._labels), noise))
    figures = pd.DataFrame(Tests.of(contrasts).table(shown.alpha)[:, [0, 4, 5]])
    figures[3] = letters
    return pd.concat([found._labels, figures], axis=1)


def _points_note(results: Effects, drawn: Sequence[str]) -> str:
    """Return a sentence that says what the points are, given the columns that the plot shows."""
    design = results._design
    predictors = results._fit.sample.predictors
    # A number in by= is drawn at a few values, to which its rows are adjusted.
    exact = {drawn[0], design.ones_column, *(c for c in drawn if predictors[c].values)}
    others = [column for column in predictors if column not in exact]
    if not (others := others + [factor.name for factor in design.absorbed]):
        return "Points are the observed responses."
    return (
        "Points are partial residuals, not observed values: each is adjusted for "
        f"{', '.join(others) if len(others) <= 3 else 'the other predictors'}."
    )


def _back_transform(trace: Trace, transform: Link) -> Trace:
    """Return a trace with its means, limits and points in the data's units."""
    z = trace.means[:, 0]
    limits = trace.means[:, 1:]
    means = np.column_stack([transform.undo(z), transform.undo_limits(z, limits)])
    return replace(trace, means=means, rows_y=transform.undo(trace.rows_y))


def _checked_predictor(sample: Sample, variable: object, by: list[str]) -> Predictor:
    """Return the record of the variable to plot, or refuse options that describe no plot."""
    if not isinstance(variable, str):
        raise EslLinearError(
            f"plot_effect takes one variable, not {quoted(variable)}. Put the others in by=."
        )
    refuse_tied(sample.design, columns_named(sample, [variable, *by], "plot_effect"))
    return sample.predictors[variable]


def _held_rows(results: Effects, names: Sequence[str]) -> tuple[pd.DataFrame, Array]:
    """Return these columns and the residuals of the rows used, or no rows if none are in memory."""
    if (table := results._fit.sample.source.table_if_held()) is None:
        return pd.DataFrame(dict.fromkeys(names, np.empty(0))), np.empty(0)
    used = table.at()
    columns = {name: table.frame.column(name).iloc[used].reset_index(drop=True) for name in names}
    return pd.DataFrame(columns), results._resid


def _curve_ends(name: str, values: Sequence[float]) -> tuple[float, float]:
    """Return the least and the greatest of some values, or refuse values that are all equal."""
    if min(values) == max(values):
        raise EslLinearError(
            f"A curve needs two values of {name!r}. Give its ends: at={{{name!r}: [low, high]}}."
        )
    return min(values), max(values)


def _curve_points(ends: tuple[float, float], rows_x: Array) -> Array:
    """Return the x at which a curve is computed: evenly spaced, and at the data's own values."""
    observed = np.unique(rows_x[(ends[0] <= rows_x) & (rows_x <= ends[1])])
    return np.union1d(
        np.linspace(*ends, _CURVE_POINTS), observed[:: len(observed) // _DATA_POINTS + 1]
    )


def _group_of_rows(
    groups: pd.DataFrame, rows: pd.DataFrame, predictors: Mapping[str, Predictor]
) -> Array:
    """Return each row's position among the groups, or −1. A number joins the nearest group."""
    member = np.zeros(len(rows), int)
    stride = 1
    for name in groups.columns:  # the first varies fastest
        values = groups[name].drop_duplicates()
        positions = (_nearest_positions if predictors[name].values is None else _level_positions)(
            values, rows[name]
        )
        member = np.where((member < 0) | (positions < 0), -1, member + stride * positions)
        stride *= len(values)
    return member


def _column_as_floats(column: pd.Series) -> Array:
    """Return a column as floats, with dates in days and NaN for a missing value."""
    values = classify(column)
    assert isinstance(values, Numbers)
    return np.where(False if values.missing is None else values.missing, np.nan, values.data)


def _level_positions(levels: pd.Series, values: pd.Series) -> Array:
    """Return the position of each value among the levels, or −1."""
    known = {level_key(level): j for j, level in enumerate(_python_values(levels))}
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.array([known.get(level_key(value), -1) for value in _python_values(distinct)], int)[
        codes
    ]


def _python_values(values: pd.Series | pd.Index) -> list[object]:
    """Return values as a list of Python objects, with None for a missing one."""
    return [None if pd.isna(value) is True else value for value in values.tolist()]


def _nearest_positions(shown: pd.Series, values: pd.Series) -> Array:
    """Return for each value the position of the nearest among those ``shown``."""
    return np.abs(_column_as_floats(values)[:, None] - _column_as_floats(shown)).argmin(axis=1)


def _traces(
    x: Array, means: Array, groups: pd.DataFrame, member: Array, rows_x: Array, resid: Array
) -> list[Trace]:
    """Return each group's means, with the partial residuals of its rows that are in view."""
    traces = []
    in_view = (x[0] <= rows_x) & (rows_x <= x[-1])
    for k, (labels, figures) in enumerate(
        zip(groups.to_numpy(object), np.split(means, len(groups)))
    ):
        rows = in_view & (member == k)
        partial = resid[rows] + np.interp(rows_x[rows], x, figures[:, 0])
        traces.append(Trace(", ".join(map(value_text, labels)), x, figures, rows_x[rows], partial))
    return traces


def _trim_to_rows(trace: Trace) -> Trace:
    """Return a curve cut to the range of its group's rows, beyond which it is extrapolation."""
    if not len(trace.rows_x) or not np.ptp(trace.rows_x):
        return trace
    first = np.searchsorted(trace.x, trace.rows_x.min(), "right") - 1
    span = slice(first, np.searchsorted(trace.x, trace.rows_x.max()) + 1)
    return replace(trace, x=trace.x[span], means=trace.means[span])
