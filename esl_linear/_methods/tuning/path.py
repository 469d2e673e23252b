"""A tuned method's models, from simple to complex, as a table and as a plot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from esl_linear._checks import ExplainsOptions, check_choice
from esl_linear._methods.tuning.choice import METHODS, Tuning
from esl_linear._report import numbers
from esl_linear._report.canvas import accent, faint, guide, ink, literal, pyplot
from esl_linear._report.document import Cell, Document, Grid
from esl_linear._report.summary import Summary
from esl_linear._types import Array, ReadOnly
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_LABELS = {
    "lam": "Lambda",
    "log_lam": "log(lambda)",
    "edf": "Effective degrees of freedom",
    "fraction": "Fraction of the least-squares L1 norm",
    "n_components": "Number of components",
    "size": "Subset size",
    "step": "Step",
    "rss": "RSS",
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
    "cp": "Mallows' Cp",
    "gcv": "GCV",
    "rsquared_adj": "Adjusted R-squared",
    "loocv": "Leave-one-out MSE",
    "cv_mse": "Cross-validated MSE",
    "val_mse": "Validation MSE",
}
_MOST_NAMED = 10
_MOST_DRAWN = 300
_REACH = 3  # a shortened axis is this many times as long as the part that must be seen
_FEWEST_MODELS = 12


def _count_to_draw(x: Array, marked: list[int]) -> int:
    """Return how many of a path's first models to draw, so that the marked ones are not crowded."""
    beyond = np.flatnonzero(x - x[0] > _REACH * (x[marked].max() - x[0]))
    last = int(beyond[0]) if len(beyond) else len(x)
    return min(len(x), max(_FEWEST_MODELS, last + 1, max(marked) + 1))


def _draw_path(
    table: pd.DataFrame,
    profiles: pd.DataFrame,
    axis: str,
    curves: list[str],
    chosen: int | None,
    axes: Sequence[Axes] | Array | None = None,
    remark: str = "",
) -> Figure:
    """Return a figure of the coefficients' profiles, and a panel for each of the ``curves``.

    ``axis`` and ``curves`` name columns of the table, and ``chosen`` is the label of a row.
    """
    panels = _make_panels(axes, curves)
    x = table[axis].to_numpy()
    _draw_profiles(panels[0], x, profiles, chosen)
    for ax, curve in zip(panels[1:], curves):
        _draw_criterion(ax, x, table, curve)
    for ax in panels:
        ax.set_xlabel(_LABELS.get(axis, axis) + remark)
        ax.locator_params(axis="x", integer=x.dtype.kind == "i")
        if chosen is not None and chosen in table.index:
            at = table[axis][chosen]
            ax.axvline(at, color=accent(ax), linestyle="--", linewidth=1, label="chosen")
    if panels[-1].get_legend_handles_labels()[0]:
        panels[-1].legend(fontsize=8, frameon=False)
    return panels[0].figure


def _make_panels(axes: Sequence[Axes] | Array | None, curves: list[str]) -> Array:
    """Return Axes for the profiles and for each curve: the user's, checked, or else new ones."""
    count = 1 + len(curves)
    plt = pyplot()
    if axes is None:
        size = (1.5 + 4.5 * count, 4.2)
        return plt.subplots(1, count, figsize=size, layout="constrained", sharex=True)[1]
    panels = np.ravel(np.array(axes, object))
    if len(panels) != count or not all(isinstance(ax, plt.Axes) for ax in panels):
        raise EslLinearError(
            f"axes must be {count} matplotlib Axes, for the coefficients and "
            f"{' and '.join(curves)}, as from plt.subplots(1, {count})[1]."
        )
    return panels


def _draw_profiles(ax: Axes, x: Array, profiles: pd.DataFrame, chosen: int | None) -> None:
    """Draw each coefficient against x.

    Those largest in the chosen model get a colour and a name.
    """
    values = profiles.to_numpy()
    sizes = peaks = np.abs(values).max(axis=0)
    if chosen in profiles.index and profiles.loc[chosen].any():
        sizes = np.abs(profiles.loc[chosen].to_numpy())
    order = np.lexsort((-peaks, -sizes))[: min(_MOST_DRAWN, np.count_nonzero(peaks))]
    named, others = np.split(order, [min(_MOST_NAMED, int(np.count_nonzero(sizes)))])
    ax.axhline(0, color=guide(ax), linewidth=0.8)
    if len(others):
        ax.plot(x, values[:, others], color=faint(ax), linewidth=0.6)
    if len(named):
        lines = ax.plot(x, values[:, named], linewidth=1.3)
        names = [" " + literal(name) for name in profiles.columns[named]]  # _name would be hidden
        ax.legend(lines, names, fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_ylabel("Coefficient × sd of its column")


def _draw_criterion(ax: Axes, x: Array, table: pd.DataFrame, curve: str) -> None:
    """Draw one column of the table against x, with error bars if it is from cross-validation."""
    y = table[curve].to_numpy()
    if curve == "cv_mse":
        se = table["cv_se"].to_numpy()
        best = int(np.nanargmin(y))
        ax.errorbar(x, y, se, fmt="none", ecolor=faint(ax), elinewidth=0.8)
        ax.axhline(y[best] + se[best], color=guide(ax), linestyle=":", label="best + 1 se")
    ax.plot(x, y, color=ink(ax), marker="o" if len(x) <= 40 else None, markersize=4)
    ax.set_ylabel(_LABELS[curve])


_MOST_PRINTED = 40
_MOST_ACROSS = 16  # subsets that fit side by side


class Path(ReadOnly, ExplainsOptions):
    """The models of a tuned method, with a row for each, from simple to complex.

    Examples
    --------
    >>> from esl_linear import best_subset, datasets
    >>> path = best_subset("target ~ .", datasets.load("diabetes")).path()
    >>> path.table.loc[2, "terms"]
    ('bmi', 's5')
    """

    def __init__(self, tuning: Tuning, dropped_notes: Sequence[str]) -> None:
        self._dropped_notes = dropped_notes
        self._tuning = tuning
        self._columns = tuning.table
        self._axis = METHODS[tuning.method].axis

    @property
    def table(self) -> pd.DataFrame:
        """A DataFrame with the tuning value, the fit and the criteria of each model.

        A criterion that is undefined, as AIC is with more columns than rows, is NaN. After a
        ``time_limit``, the column ``optimal`` marks the subsets that are proved to be the best.
        """
        return pd.DataFrame(self._columns, copy=True)

    @property
    def coefs(self) -> pd.DataFrame:
        """The coefficients of each model, in the data's units."""
        return pd.DataFrame(np.array(self._tuning.coefs), columns=self._tuning.names, copy=False)

    @property
    def chosen(self) -> int | None:
        """The fit's row in ``table`` and ``coefs``; None for the path of a model."""
        return self._tuning.chosen

    def plot(self, *, x: str | None = None, axes: Sequence[Axes] | Array | None = None) -> Figure:
        """Draw each coefficient along the path, and the criterion with the chosen model marked.

        Each coefficient is multiplied by its column's standard deviation. The chosen model's ten
        largest are named and coloured, largest first.

        Parameters
        ----------
        x : str, optional
            Draw the whole path against this column of ``table``, or against ``"log_lam"``, the
            natural log, which leaves out λ = 0. By default the axis is the method's measure of
            complexity, and stops early if the choice and the best score lie near its start.
        axes : list of Axes, optional
            Where to draw: one for the profiles, one for RSS if the models are subsets, and one
            for the criterion.

        Returns
        -------
        matplotlib.figure.Figure
        """
        tuning = self._tuning
        table = self.table if x is None else self._rows_on_axis(x)
        remark = ""
        if x is None and (count := self._count_shown()) < len(table):
            remark = f"\n(the path goes on to {table[self._axis].max():.4g})"
            table = table[:count]
        profiles = self.coefs.loc[table.index] * tuning.spreads
        curves = list(
            dict.fromkeys((["rss"] if "terms" in self._columns else []) + [tuning.criterion])
        )
        return _draw_path(table, profiles, x or self._axis, curves, tuning.chosen, axes, remark)

    def _count_shown(self) -> int:
        """Return how many of the first models show the choice and the best score well."""
        criterion = self._tuning.criterion
        scores = self._columns[criterion] * (-1 if criterion == "rsquared_adj" else 1)
        best = int(np.argmin(np.where(np.isnan(scores), np.inf, scores)))
        return _count_to_draw(self._columns[self._axis], [best, self._tuning.chosen or 0])

    def _rows_on_axis(self, x: str) -> pd.DataFrame:
        """Return the rows of the table that have a finite value on the axis ``x``."""
        table = self.table.select_dtypes("number")
        if "lam" in table:
            table["log_lam"] = np.log(table["lam"].where(table["lam"] > 0))
        check_choice("x", x, tuple(table.columns))
        if not (placed := np.isfinite(table[x])).any():
            raise EslLinearError(f"{x} is undefined all along this path. Choose another x.")
        return table[placed]

    def summary(self) -> Summary:
        """Make a printable table of the models and, for subsets, of the terms in each.

        Returns
        -------
        Summary
            A long path is thinned to about 20 rows, unless it is of subsets.
        """
        count = len(self._tuning.coefs)
        rows = list(range(count))
        notes = []
        if count > _MOST_PRINTED and "terms" not in self._columns:
            axis = self._columns[self._axis]
            even = np.abs(axis - np.linspace(axis[0], axis[-1], 21)[:, None]).argmin(axis=1)
            rows = sorted({*even.tolist(), count - 1, self._tuning.chosen or 0})
            notes.append(f"Of {count} models, {len(rows)} are shown; .table has all.")
        if self._tuning.chosen is not None:
            notes.insert(0, f"The model marked * was {self._tuning.reason}.")
        grids = [self._criteria_grid(rows)]
        if "terms" in self._columns:
            grids.append(self._membership_grid() if count <= _MOST_ACROSS else self._changes_grid())
        method = METHODS[self._tuning.method]
        title = f"{method.name}{' path' * (method.parameter == 'lam')}: {self._tuning.formula}"
        return Summary(Document(title, grids, [*notes, *self._dropped_notes]))

    def _criteria_grid(self, rows: list[int]) -> Grid:
        """Return the table of the tuning value, the fit and the criteria, for these models."""
        parameter = next(iter(self._columns))
        wanted = [parameter, "size", self._axis, "rss", "rsquared", "aic", "bic"]
        wanted += [self._tuning.criterion, "cv_mse", "cv_se", "val_mse"]
        shown = [name for name in dict.fromkeys(wanted) if name in self._columns]
        shown = [name for name in shown if not np.isnan(self._columns[name]).all()]
        columns = [self._format_column(name, rows) for name in shown]
        return Grid([*shown, ""], list(zip(*columns, map(self._remark_on, rows))))

    def _remark_on(self, row: int) -> str:
        """Return a star for the chosen model, and "unproved" if its search ran out of time."""
        remarks = ["*"] if row == self._tuning.chosen else []
        if "optimal" in self._columns and not self._columns["optimal"][row]:
            remarks.append("unproved")
        return " ".join(remarks)

    def _format_column(self, name: str, rows: list[int]) -> list[numbers.Figure]:
        """Return some rows of one column of the table, written as suits that column."""
        values = self._columns[name][rows]
        if values.dtype.kind == "i":
            return list(map(numbers.count, values.tolist()))
        if name == "rsquared":
            return numbers.shares(values.tolist())
        return numbers.column(
            values, [numbers.CRITERION_STEP] * len(rows) if name in ("aic", "bic") else None
        )

    def _membership_grid(self) -> Grid:
        """Return a table with a row for each term, and an x under each model that has it."""
        models = [set(terms) for terms in self._columns["terms"]]
        names = dict.fromkeys(name for terms in self._columns["terms"] for name in terms)
        mark = numbers.Figure("x", "1")
        blank = numbers.Figure(".", "0")
        rows: list[list[Cell]] = [[n, *(mark if n in m else blank for m in models)] for n in names]
        return Grid([self._axis, *map(str, self._columns[self._axis])], rows)

    def _changes_grid(self) -> Grid:
        """Return a table of the terms that each model adds to the one before, and drops from it."""
        rows: list[list[Cell]] = []
        models = self._columns["terms"]
        steps = self._format_column(self._axis, list(range(len(models))))
        for step, old, new in zip(steps, [(), *models], models):
            moves = (", ".join(t for t in a if t not in b) for a, b in ((new, old), (old, new)))
            rows.append([step, *moves])
        return Grid([self._axis, "terms added", "terms dropped"], rows)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        """Return the summary as HTML, for a notebook."""
        return self.summary()._repr_html_()
