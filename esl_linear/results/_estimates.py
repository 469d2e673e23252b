"""Labelled estimates, with their tests, intervals and comparisons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, counted, listing, quoted, warn
from esl_linear._diagnostics.hat import MAX_ROWS
from esl_linear._effects.grid import MOST_CELLS, MOST_ESTIMATES
from esl_linear._effects.marginal import SLOPE
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.simultaneous import Members, Tests
from esl_linear._report import numbers
from esl_linear._report.coefficients import coefficient_grid
from esl_linear._report.display import Displayed
from esl_linear._report.document import Cell, Document, Grid
from esl_linear._report.effect_plots import Look
from esl_linear._report.summary import Summary
from esl_linear._types import Adjust, Array, ReadOnly
from esl_linear.errors import EslLinearError
from esl_linear.results._answers import adjustment_note
from esl_linear.results._effect_plots import plot_estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = ["estimate", "std err", "df", "t", "p-value", "lower", "upper"]
_MOST_PRINTED = 100


class About(NamedTuple):
    """What some estimates are, for their title and notes."""

    kind: str  # "means", "effects", "comparisons", "functions" or "events"
    title: str
    by: Sequence[str] = ()
    notes: Sequence[str] = ()
    tested: bool = True  # the fit's z-scores have a known distribution
    interval: str = ""  # what to call the intervals, unless they are confidence intervals
    adjust: Adjust = "none"
    families: Sequence[Members] | None = None
    source: Any = None  # the results that they are from
    reference: int | None = None  # a period whose estimate is 0 by definition


class Estimates(ReadOnly, Displayed):
    """Estimates aᵀβ̂ with standard errors √(aᵀVar(β̂)a), by the fit's own covariance.

    Get them from ``marginal_means``, ``marginal_effects`` or ``delta_method``.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
    >>> fit.marginal_means("species").compare().summary_frame()["contrast"].tolist()
    ['Chinstrap - Adelie', 'Gentoo - Adelie', 'Gentoo - Chinstrap']
    """

    def __init__(self, labels: pd.DataFrame, contrasts: Contrasts, about: About) -> None:
        self._labels, self._contrasts, self._about = labels, contrasts, about
        if (lost := np.isnan(contrasts.values)).any():
            warn(self._lost_note(lost))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The labels, then each estimate with its test against 0 and its 1 − alpha interval.

        A column of the data that has the name of a figure, such as ``t``, gains an underscore.
        """
        table = np.insert(self._table(alpha), 2, self._df, axis=1)
        labels = self._labels.rename(columns={name: f"{name}_" for name in _FIGURES})
        return pd.concat([labels, pd.DataFrame(table, columns=_FIGURES)], axis=1)

    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates, in the order of their rows."""
        if (count := len(self._labels)) > MAX_ROWS:
            raise EslLinearError(
                f"cov() would have {count:,} rows and columns; the limit is {MAX_ROWS:,}. Pick "
                "fewer values with at=, or take the standard errors from summary_frame()."
            )
        names = pd.Index(_joined(self._labels))
        return pd.DataFrame(self._contrasts.cov(), names, names.copy())

    def compare(
        self,
        *,
        reference: Any = None,
        adjust: Adjust | None = None,
        family: Literal["all", "by"] | None = None,
    ) -> Estimates:
        """The differences within each ``by`` group: a later level less an earlier one.

        Effects with one row in each group are compared between the groups.

        Parameters
        ----------
        reference : level or tuple of levels, optional
            Compare each of the others with this one, rather than all pairs.
        adjust : {"tukey", "dunnett", "holm", "bonferroni", "sidak", "fdr", "none"}, optional
            How p-values and intervals allow for the number of comparisons: by default "tukey" for
            all pairs, and "dunnett" with a reference. Holm and "fdr" have Bonferroni's intervals.
        family : {"all", "by"}, optional
            Adjust for the whole table, or within each group. By default Tukey's and Dunnett's
            methods stay within groups, and the others cover the table.
        """
        if isinstance(reference, np.ndarray | pd.Series | pd.Index):
            reference = tuple(np.ravel(reference).tolist())
        adjust = ("tukey" if reference is None else "dunnett") if adjust is None else adjust
        check_choice("adjust", adjust, get_args(Adjust))
        if adjust == "tukey" and reference is not None:
            raise EslLinearError("Tukey's method is for all pairs. With a reference use 'dunnett'.")
        by, compared = self._compared()
        groups = _groups(self._labels[by])
        count = sum(len(g) * (len(g) - 1) // 2 if reference is None else len(g) for g in groups)
        if count > (most := min(MOST_ESTIMATES, MOST_CELLS // self._contrasts.working.shape[1])):
            raise EslLinearError(
                f"{count:,} comparisons are too many; the limit is {most:,}. Give a reference=, "
                "or fewer values in at=."
            )
        pairs = [_pairs(rows, compared, reference) for rows in groups]
        ends = np.cumsum([len(own) for own in pairs])
        families = [Members(np.arange(end - len(own), end), own) for own, end in zip(pairs, ends)]
        families = _families(families, adjust, family)
        earlier, later = np.vstack(pairs).T
        names = [f"({name})" if " - " in name else name for name in _joined(compared)]
        labels = self._labels[by].take(earlier).reset_index(drop=True)
        labels = labels.rename(columns={"contrast": "effect"})
        differences = [f"{names[j]} - {names[i]}" for i, j in zip(earlier, later)]
        labels.insert(0, "contrast", differences)
        about = self._about._replace(
            kind="comparisons",
            title=f"Comparisons of {self._about.title[0].lower()}{self._about.title[1:]}",
            by=list(labels.columns[1:]),
            adjust=adjust,
            families=families,
            reference=None,
        )
        return Estimates(labels, self._contrasts[later] - self._contrasts[earlier], about)

    def summary(self, alpha: float = 0.05) -> Summary:
        """A printable table, with notes on what was averaged and adjusted."""
        return Summary(self._document(alpha))

    def plot(
        self,
        alpha: float = 0.05,
        *,
        vertical: bool = False,
        label: str | None = None,
        color: Any = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw each estimate with its 1 − alpha interval, if it has one. Returns the Axes.

        The options are those of ``plot_coefficients``.
        """
        design, look = self._contrasts.fit.sample.design, Look(vertical, label, color)
        return plot_estimates(self.summary_frame(alpha), design, self._about, alpha, look, ax)

    def _compared(self) -> tuple[list[str], pd.DataFrame]:
        """The columns that set the groups apart, and the labels of the rows within them."""
        by = list(self._about.by)
        own = [column for column in self._labels.columns if column not in by]
        if self._about.kind == "effects":
            single = not self._labels.duplicated(["term", *by]).any()
            if single and by:
                by, own = own, by
                by = by if self._labels["contrast"].ne("dy/dx").any() else ["term"]
            else:
                own = [column for column in own if self._labels[column].nunique() > 1]
        if not own or not self._labels[by].assign(_=0).duplicated().any():
            raise EslLinearError(
                "There is one estimate in each group, so there is nothing to compare. Name a "
                "factor, or give a number several values with at=."
            )
        return by, self._labels[own]

    @property
    def _row_names(self) -> list[str]:
        """A name for each estimate in a table of fits. A slope has its column's alone."""
        columns = [
            _texts(own) if own.dtype.kind in "OTb" else [f"{name} = {text}" for text in _texts(own)]
            for name, own in self._labels.items()
        ]
        return [", ".join(text for text in row if text != SLOPE) for row in zip(*columns)] or [
            "mean"
        ]

    def _remarks(self, shown: Array) -> list[str]:
        """What a table of fits must say of the rows that it shows."""
        notes = [] if self._about.kind == "events" else [f"{self._about.title}."]
        return (
            notes
            + adjustment_note(self._tests, ":".join(self._about.by))
            + self._contrasts[shown].cautions
        )

    @cached_property
    def _tests(self) -> Tests:
        return Tests.of(self._contrasts, adjust=self._about.adjust, families=self._about.families)

    @property
    def _df(self) -> Array:
        reference = self._tests.reference
        return np.where(
            np.isnan(self._tests.sd), np.nan, reference.df if reference.use_t else np.inf
        )

    def _table(self, alpha: float) -> Array:
        table = self._tests.table(alpha)
        if not self._about.tested:
            table[:, 3] = np.nan
        return table

    def _lost_note(self, lost: Array) -> str:
        aliased = self._contrasts.fit.aliased
        names = listing(np.array(_joined(self._labels))[lost])
        if self._contrasts.needs_absorbed.any():
            predictors = self._contrasts.fit.sample.predictors
            explained = listing(column for column, own in predictors.items() if own.explained)
            return (
                f"The absorbed factors hold the main effect of {explained}, so the data do not "
                f"determine these estimates, which are NaN: {names}. Differences that leave it "
                "unchanged are determined, and so are means of other columns with "
                "weights='observed'."
            )
        if not aliased:
            return f"The function has no value or no slope at the estimates, for {names}."
        return (
            f"The data do not determine {counted(int(lost.sum()), 'estimate')}, which "
            f"{'is' if lost.sum() == 1 else 'are'} NaN: {names}. The cause is the aliased "
            f"{listing(aliased)}, as an empty cell gives."
        )

    def _document(self, alpha: float, most: int | None = None) -> Document:
        about, table = self._about, self._table(alpha)[:most]
        # That a mean is not zero is seldom in doubt.
        tested = about.tested and about.kind != "means"
        figures = coefficient_grid([""] * len(table), table, alpha, tested, interval=about.interval)
        headers = ["estimate", *("t" if h == "z-score" else h for h in figures.headers[2:])]
        columns: list[Sequence[Cell]] = [*list(zip(*figures.rows))[1:]]
        if np.isnan(table[:, 1]).all():
            headers, columns = headers[:1], columns[:1]
        elif np.ndim(self._tests.reference.df) and self._tests.reference.use_t:
            headers.insert(2, "df")
            columns.insert(2, numbers.column(self._df[:most]))
        names = [_texts(column)[:most] for _, column in self._labels.items()]
        grid = Grid([*map(str, self._labels.columns), *headers], list(zip(*names, *columns)))
        notes = [*about.notes, *adjustment_note(self._tests, ":".join(about.by))]
        if about.kind == "comparisons" and about.adjust == "none":
            notes.append(f"P-values are not adjusted for the {counted(len(self._labels), 'test')}.")
        notes += [note for note in self._contrasts.cautions if note not in " ".join(notes)]
        if (lost := np.isnan(self._tests.values)).any():
            notes.append(self._lost_note(lost))
        return Document(about.title, [grid], notes)

    def _display(self) -> Document:
        document = self._document(0.05, _MOST_PRINTED)
        if (count := len(self._labels)) <= _MOST_PRINTED:
            return document
        note = f"Of {count:,} rows, {_MOST_PRINTED} are shown; summary_frame() has all."
        return replace(document, notes=[note, *document.notes])


def _texts(column: pd.Series) -> list[str]:
    """Values as labels, with no more digits than tell them apart."""
    if column.dtype.kind != "f":
        return list(map(str, column.astype(str) if column.dtype.kind == "M" else column))
    for digits in (6, 10, 17):
        texts = [f"{value:.{digits}g}" for value in column]
        if len(set(texts)) == column.nunique(dropna=False):
            break
    return texts


def _joined(labels: pd.DataFrame) -> list[str]:
    texts = [_texts(column) for _, column in labels.items()]
    return [", ".join(row) for row in zip(*texts)] or ["mean"] * len(labels)


def _groups(labels: pd.DataFrame) -> list[Array]:
    """The rows of each group, in order of appearance."""
    codes = pd.factorize(pd.Series(_joined(labels)))[0]
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _pairs(rows: Array, labels: pd.DataFrame, reference: Any) -> Array:
    """The earlier and the later row of each comparison: b − a, c − a, c − b."""
    if reference is None:
        return rows[np.column_stack(np.triu_indices(len(rows), 1))]
    own = labels.iloc[rows]
    wanted = tuple(reference) if isinstance(reference, tuple | list) else (reference,)
    names = _joined(own)
    found = [v == wanted or n == reference for v, n in zip(own.itertuples(False, None), names)]
    if not any(found):
        raise EslLinearError(f"reference={quoted(reference)} is not a level. Use {listing(names)}.")
    base = rows[found.index(True)]
    return np.column_stack([np.full(len(rows) - 1, base), rows[rows != base]])


def _families(groups: list[Members], adjust: Adjust, family: Any) -> list[Members]:
    """The groups' tests, or all of them as one family."""
    if family is None:
        family = "by" if adjust in ("tukey", "dunnett") else "all"
    elif adjust == "none":
        raise EslLinearError("family has no effect with adjust='none'. Leave it out.")
    check_choice("family", family, ("all", "by"))
    if family == "by" or len(groups) == 1:
        return groups
    if adjust == "tukey":
        raise EslLinearError(
            "Tukey's method is for the pairs within one group. With family='all', use "
            "adjust='holm' or 'dunnett'."
        )
    return [Members(np.hstack([group.rows for group in groups]))]
