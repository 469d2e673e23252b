"""Plots of coefficients and of other estimates, each with its confidence interval."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_alpha, check_flag
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import suffixes
from esl_linear._report import effect_plots
from esl_linear._report.canvas import guide, literal
from esl_linear._report.effect_plots import Look, caption, refuse_crowding
from esl_linear._results.fitted import Fitted
from esl_linear._results.naming import Coefficient, DisplayNames, chosen, coefficients_of
from esl_linear._results.warnings import true_reference
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_FIGURES = 7  # the columns that end a summary frame, from estimate to upper
_QUANTITIES = {
    "means": "Mean of {}",
    "effects": "Effect on {}",
    "comparisons": "Difference in {}",
    "functions": "Estimate",
    "events": "Effect on {}",
}


def plot_coefficients(
    results: Fitted, alpha: float, keep: Any, drop: Any, labels: Any, look: Look, ax: Axes | None
) -> Axes:
    """Draw the chosen coefficients with their intervals, and return the Axes.

    The intercept is drawn only if it is kept by name, or is alone.
    """
    design = results._design
    every = coefficients_of(design)
    if not every:
        raise EslLinearError("The model has no coefficient to draw. See fixed_effects().")
    naming = DisplayNames(labels, every)
    wanted = set(chosen(every, keep, drop))
    shown = np.array([coefficient in wanted for coefficient in every], bool)
    slopes = shown & ~np.isin(design.columns, design.intercept_columns)
    if keep is None and slopes.any():
        shown = slopes
    if not shown.any():
        raise EslLinearError("keep and drop leave no coefficient to draw.")
    refuse_crowding(shown.sum(), "coefficients", "Choose some with keep= or drop=.")
    drawn = [every[j] for j in np.flatnonzero(shown)]
    values = np.column_stack([results.params, results._limits(check_alpha(alpha))])[shown]
    label = caption("Coefficient", values, alpha)
    turned = check_flag("vertical", look.vertical)
    if turned and (place := _running_factor(drawn, naming)) is not None:
        places = [j for j, c in zip(design.columns.tolist(), every) if c.term == drawn[0].term]
        moved = true_reference(results._fit, places)
        base = None if moved is None else every[moved - design.columns[0]].pieces[place].level
        return _plot_along_levels(design, drawn, place, naming, values, label, look, ax, base)
    names = list(map(naming.of, drawn))
    return effect_plots.intervals(names, values, label, ax, zero=True, look=look)


def _running_factor(drawn: Sequence[Coefficient], naming: DisplayNames) -> int | None:
    """Return the place, within their one term, of the factor whose levels tell coefficients apart.

    It is None unless the coefficients differ in just one factor, as those of an event study do.
    """
    if len({(c.term, len(c.pieces)) for c in drawn}) > 1:
        return None
    if any(naming.get(c.name, *(p.name for p in c.pieces if p.level)) for c in drawn):
        return None  # the user has named the levels
    choices = [set(pieces) for pieces in zip(*(c.pieces for c in drawn))]
    varying = [j for j, pieces in enumerate(choices) if len(pieces) > 1]
    if len(varying) == 1 and all(piece.reference is not None for piece in choices[varying[0]]):
        return varying[0]
    return None


def _plot_along_levels(
    design: Design,
    drawn: Sequence[Coefficient],
    place: int,
    naming: DisplayNames,
    values: Array,
    label: str,
    look: Look,
    ax: Axes | None,
    base: str | None,
) -> Axes:
    """Draw coefficients over their factor's levels, and return the Axes.

    The level ``base``, or else the reference level, is drawn at 0.
    """
    pieces = drawn[0].pieces
    factor = pieces[place]
    rest = pieces[:place] + pieces[place + 1 :]
    found = {c.pieces[place].level: row for c, row in zip(drawn, values)}
    reference = str(base or factor.reference)
    found |= {factor.reference: np.full(3, np.nan), reference: np.zeros(3)}
    every = [suffix[1:-1] for suffix in suffixes(design.encodings[factor.variable], True)]
    levels = [level for level in every if level in found]
    name = naming.get(*drawn[0].spellings[1:]) or naming.of(Coefficient(rest, rest))
    ax = effect_plots.intervals(
        levels,
        np.array([found[level] for level in levels]),
        label.replace("Coefficient", f"Coefficient of {name}", 1) if rest else label,
        ax,
        zero=True,
        look=look,
        reference=levels.index(reference),
    )
    ax.set_xlabel(literal(naming.get(factor.variable, factor.column) or factor.column))
    return ax


def plot_estimates(
    table: pd.DataFrame, design: Design, about: Any, alpha: float, look: Look, ax: Axes | None
) -> Axes:
    """Draw the rows of a summary frame, each named by its labels, and return the Axes."""
    by_period = about.kind == "events" and "period" in table
    remedy = "Choose some with window=." if by_period else "Plot some rows of summary_frame()."
    refuse_crowding(len(table), "estimates", remedy)
    cells, values = labels_and_figures(table)
    varying = cells.loc[:, cells.nunique() > 1] if len(cells) > 1 else cells
    along = check_flag("vertical", look.vertical) and varying.shape[1] == 1
    names = [
        ", ".join(map(labelled_value, cells.columns, row)) or "mean"
        for row in cells.to_numpy(object)
    ]
    names = list(map(value_text, varying.iloc[:, 0])) if along else names
    place = None
    what = about.quantity or _QUANTITIES[about.kind].format(response_label(design))
    label = caption(
        what,
        values,
        alpha,
        "confidence interval" if about.adjust == "none" else "simultaneous interval",
    )
    if about.reference is not None:
        place = int(np.searchsorted(cells["period"], about.reference))
        names.insert(
            place,
            value_text(about.reference) if along else labelled_value("period", about.reference),
        )
        values = np.insert(values, place, 0, axis=0)
    tested = about.kind in ("effects", "comparisons", "events")
    zero = tested and not about.shown
    ax = effect_plots.intervals(
        names,
        values,
        label,
        ax,
        zero=zero,
        look=look,
        reference=place,
        why_no_interval=about.why_no_interval,
    )
    if tested and about.shown:  # ratios
        (ax.axhline if look.vertical else ax.axvline)(1, color=guide(ax), linewidth=0.8)
    if along:
        ax.set_xlabel("Periods since adoption" if by_period else literal(varying.columns[0]))
    return ax


def response_label(design: Design) -> str:
    """Return the response's name for an axis, with a warning if it is transformed."""
    response = design.formula.response
    return response.column or f"{response.name} (transformed scale)"


def labels_and_figures(table: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    """Return a summary frame's labels, and an array of its estimates and limits."""
    return table.iloc[:, :-_FIGURES], table.iloc[:, [-_FIGURES, -2, -1]].to_numpy(float)


def labelled_value(column: str, value: object) -> str:
    """Return text as it is, and any other value with its column's name, as in "dose = 5"."""
    return value if isinstance(value, str) else f"{column} = {value_text(value)}"


def value_text(value: object) -> str:
    """Return a value as a short label: a date without midnight, a float to eight digits."""
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return f"{value:.8g}" if isinstance(value, float) else str(value)
