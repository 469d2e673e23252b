"""A tuned method's models, from simple to complex."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice
from esl_linear._estimation.tuning import METHODS, Tuning
from esl_linear._report import numbers, path_plots
from esl_linear._report.document import Cell, Document, Grid
from esl_linear._report.summary import Summary
from esl_linear._types import ReadOnly
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PRINTED = 40
_MOST_ACROSS = 16  # subsets that fit side by side


class Path(ReadOnly):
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
        self._tuning, self._columns, self._axis = tuning, tuning.table, METHODS[tuning.method].axis

    @property
    def table(self) -> pd.DataFrame:
        """The tuning value, the fit and the criteria of each model. Undefined ones are NaN."""
        return pd.DataFrame(self._columns, copy=True)

    @property
    def coefs(self) -> pd.DataFrame:
        """The coefficients of each model, in the data's units."""
        return pd.DataFrame(self._tuning.coefs, columns=self._tuning.names, copy=True)

    @property
    def chosen(self) -> int | None:
        """The fit's row in ``table`` and ``coefs``; None for the path of a model."""
        return self._tuning.chosen

    def plot(self, *, x: str | None = None, axes: Any = None) -> Figure:
        """Draw the coefficient profiles, and the criterion with the choice. Returns the Figure.

        The chosen model's ten largest coefficients are named and coloured, largest first.

        Parameters
        ----------
        x : str, optional
            Draw the whole path against this column of ``table``, or against ``"log_lam"``, the
            natural log, which leaves out λ = 0. By default the axis is the method's measure of
            complexity, and stops early if the choice and the best score lie near its start.
        axes : list of Axes, optional
            Where to draw: one for the profiles, one for RSS if the models are subsets, and one
            for the criterion.
        """
        tuning = self._tuning
        table, remark = self.table if x is None else self._against(x), ""
        if x is None and (count := self._opening()) < len(table):
            table, remark = table[:count], f"\n(the path goes on to {table[self._axis].max():.4g})"
        profiles = self.coefs.loc[table.index] * tuning.spreads
        curves = list(
            dict.fromkeys((["rss"] if "terms" in self._columns else []) + [tuning.criterion])
        )
        return path_plots.path(
            table, profiles, x or self._axis, curves, tuning.chosen, axes, remark
        )

    def _opening(self) -> int:
        """How many of the first models show the choice and the best score well."""
        criterion = self._tuning.criterion
        scores = self._columns[criterion] * (-1 if criterion == "rsquared_adj" else 1)
        best = int(np.argmin(np.where(np.isnan(scores), np.inf, scores)))
        return path_plots.opening(self._columns[self._axis], [best, self._tuning.chosen or 0])

    def _against(self, x: str) -> pd.DataFrame:
        """The rows of the table that have a place on the axis ``x``."""
        table = self.table.select_dtypes("number")
        if "lam" in table:
            table["log_lam"] = np.log(table["lam"].where(table["lam"] > 0))
        check_choice("x", x, tuple(table.columns))
        if not (placed := np.isfinite(table[x])).any():
            raise EslLinearError(f"{x} is undefined all along this path. Choose another x.")
        return table[placed]

    def summary(self) -> Summary:
        """A printable table of the models and, for subsets, of the terms in each."""
        count = len(self._tuning.coefs)
        rows, notes = list(range(count)), []
        if count > _MOST_PRINTED and "terms" not in self._columns:
            axis = self._columns[self._axis]
            even = np.abs(axis - np.linspace(axis[0], axis[-1], 21)[:, None]).argmin(axis=1)
            rows = sorted({*even.tolist(), count - 1, self._tuning.chosen or 0})
            notes.append(f"Of {count} models, {len(rows)} are shown; .table has all.")
        if self._tuning.chosen is not None:
            notes.insert(0, f"The model marked * was {self._tuning.reason}.")
        grids = [self._figures(rows)]
        if "terms" in self._columns:
            grids.append(self._membership() if count <= _MOST_ACROSS else self._changes())
        method = METHODS[self._tuning.method]
        title = f"{method.name}{' path' * (method.parameter == 'lam')}: {self._tuning.formula}"
        return Summary(Document(title, grids, [*notes, *self._dropped_notes]))

    def _figures(self, rows: list[int]) -> Grid:
        first = next(iter(self._columns))
        wanted = [
            first,
            "size",
            self._axis,
            "rss",
            "rsquared",
            "aic",
            "bic",
            self._tuning.criterion,
        ]
        wanted += ["cv_mse", "cv_se", "val_mse"]
        shown = [n for n in dict.fromkeys(wanted) if n in self._columns]
        shown = [n for n in shown if not np.isnan(self._columns[n]).all()]
        lines: list[list[Cell]] = list(map(list, zip(*(self._column(n, rows) for n in shown))))
        headers = [*shown, ""]
        for i, line in zip(rows, lines):
            unproved = "optimal" in self._columns and not self._columns["optimal"][i]
            line.append(
                " ".join(
                    (["*"] if i == self._tuning.chosen else []) + (["unproved"] if unproved else [])
                )
            )
        return Grid(headers, lines)

    def _column(self, name: str, rows: list[int]) -> list[numbers.Figure]:
        values = self._columns[name][rows]
        if values.dtype.kind == "i":
            return list(map(numbers.count, values.tolist()))
        if name == "rsquared":
            return numbers.shares(values.tolist())
        return numbers.column(
            values, [numbers.CRITERION_STEP] * len(rows) if name in ("aic", "bic") else None
        )

    def _membership(self) -> Grid:
        models = [set(terms) for terms in self._columns["terms"]]
        names = dict.fromkeys(name for terms in self._columns["terms"] for name in terms)
        mark, blank = numbers.Figure("x", "1"), numbers.Figure(".", "0")
        rows: list[list[Cell]] = [[n, *(mark if n in m else blank for m in models)] for n in names]
        return Grid([self._axis, *map(str, self._columns[self._axis])], rows)

    def _changes(self) -> Grid:
        rows: list[list[Cell]] = []
        models = self._columns["terms"]
        steps = self._column(self._axis, list(range(len(models))))
        for step, old, new in zip(steps, [(), *models], models):
            moves = (", ".join(t for t in a if t not in b) for a, b in ((new, old), (old, new)))
            rows.append([step, *moves])
        return Grid([self._axis, "terms added", "terms dropped"], rows)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().as_html()
