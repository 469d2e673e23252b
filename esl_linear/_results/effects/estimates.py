"""Labelled estimates, with their tests, intervals and comparisons."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, check_flag, counted, listing, warn
from esl_linear._formula.design.response import transform_of
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.fit import Fit
from esl_linear._inference.hat import MAX_ROWS
from esl_linear._inference.multiplicity import check_sides
from esl_linear._inference.simultaneous import BackTransformed, Members, Ratios, Shown, Tests
from esl_linear._report import numbers
from esl_linear._report.coefficients import Mark, coefficient_grid, mark_rows, marks_of
from esl_linear._report.document import Cell, Document, Grid
from esl_linear._report.effect_plots import Look
from esl_linear._report.summary import Displayed, Summary
from esl_linear._results.anova_table import (
    AnovaTable,
    NotedTable,
    anova_table,
    covariance_note,
    marked_tests,
)
from esl_linear._results.answers import adjustment_note, one_sided_note
from esl_linear._results.column import Column
from esl_linear._results.effects.comparing import (
    differences,
    equality_test,
    families_of,
    label_texts,
    letter_display,
    pairs_within,
    planned_weights,
    row_labels,
    rows_by_group,
)
from esl_linear._results.effects.marginal import SLOPE, missing_data_note
from esl_linear._results.effects.plots import plot_estimates
from esl_linear._results.naming import Coefficient, Piece
from esl_linear._results.notes import cautions_about
from esl_linear._types import Adjust, Alternative, Array, ReadOnly
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = ["estimate", "std err", "df", "t", "p-value", "lower", "upper"]
_MOST_PRINTED = 100
_ROUNDED_WEIGHTS = 0.01  # what 0.33 for a third leaves of a sum of 0


class About(NamedTuple):
    """What some estimates are, for their title and notes."""

    kind: str  # "means", "effects", "comparisons", "functions", "events" or "readings"
    title: str
    by: Sequence[str] = ()
    notes: Sequence[str] = ()
    tested: bool = True  # the fit's z-scores have a known distribution
    interval: str = ""  # what to call the intervals, unless they are confidence intervals
    adjust: Adjust = "none"
    families: Sequence[Members] | None = None
    source: Any = None  # the results that they are from
    reference: int | None = None  # a period whose estimate is 0 by definition
    alternative: Alternative = "two-sided"
    shown: Shown | None = None  # what the table has in place of the contrasts
    quantity: str | None = None  # and what a plot calls it
    scale_note: str | None = None
    why_nan: str | None = None  # the reason for any estimate that is NaN, if it is known
    why_no_interval: str | None = None  # a few words for a legend, if the fit did not warn of it


class _Grouping(NamedTuple):
    """How the rows of some estimates fall into the groups within which they are compared."""

    rows: list[Array]  # the positions of each group's rows
    levels: pd.DataFrame  # for every row, the labels that tell it from the others of its group
    by: pd.DataFrame  # for every row, the labels of its group


class Estimates(ReadOnly, Displayed):
    """A table of estimates, with their standard errors, tests and confidence intervals.

    Get one from ``marginal_means``, ``marginal_effects``, ``delta_method`` or ``inverse_predict``.
    Each estimate is aᵀβ̂ for some vector a, and its standard error √(aᵀVar(β̂)a) uses the fit's own
    covariance.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
    >>> fit.marginal_means("species").compare().summary_frame()["contrast"].tolist()
    ['Chinstrap - Adelie', 'Gentoo - Adelie', 'Gentoo - Chinstrap']
    """

    def __init__(self, labels: pd.DataFrame, contrasts: Contrasts, about: About) -> None:
        self._labels = labels
        self._contrasts = contrasts
        self._about = about
        if (lost := np.isnan(contrasts.values)).any():
            warn(self._nan_note(lost))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the estimates as a DataFrame.

        Parameters
        ----------
        alpha : float
            ``alpha=0.05`` gives 95% confidence intervals.

        Returns
        -------
        DataFrame
            The labels, and then ``estimate``, ``std err``, ``df``, ``t``, ``p-value``, ``lower``
            and ``upper``. The null hypothesis is that the true value is 0, or 1 for a ratio. A
            column of the data that has one of these names, such as ``t``, gains an underscore.
        """
        table = self._frame(alpha)
        # A fit warns of its coefficients' standard errors, and these are not coefficients.
        unannounced = self._about.why_no_interval or self._about.kind == "means"
        lost = np.isnan(self._contrasts.sd) & self._contrasts.estimable
        if unannounced and lost.any() and (reasons := self._contrasts.cautions):
            names = listing(np.array(self._row_names)[lost])
            warn(f"There is no confidence interval for {names}. {' '.join(reasons)}")
        return table

    def _frame(self, alpha: float) -> pd.DataFrame:
        """Return ``summary_frame`` with no warning, for a table or plot that has its own notes."""
        table = np.insert(self._table(alpha), 2, self._df, axis=1)
        labels = self._labels.rename(columns={name: f"{name}_" for name in _FIGURES})
        return pd.concat([labels, pd.DataFrame(table, columns=_FIGURES)], axis=1)

    def cov(self) -> pd.DataFrame:
        """Return the covariance matrix of the estimates.

        Returns
        -------
        DataFrame
            A row and a column for each estimate, in order.
        """
        if (count := len(self._labels)) > MAX_ROWS:
            raise EslLinearError(
                f"cov() would have {count:,} rows and columns; the limit is {MAX_ROWS:,}. Pick "
                "fewer values with at=, or take the standard errors from summary_frame()."
            )
        names = pd.Index(row_labels(self._labels))
        return pd.DataFrame(self._shown.cov(), names, names.copy())

    def compare(
        self,
        *,
        reference: object = None,
        adjust: Adjust | None = None,
        family: Literal["all", "by"] | None = None,
        alternative: Alternative = "two-sided",
        ratio: bool | None = None,
    ) -> Estimates:
        """Compare the estimates in pairs, as post hoc tests do.

        Each comparison is a later level minus an earlier one, within one ``by`` group. Effects with
        one row in each group are compared between the groups.

        Parameters
        ----------
        reference : level or tuple of levels, optional
            Compare each of the other levels with this one, rather than all pairs.
        adjust : {"tukey", "dunnett", "holm", "bonferroni", "sidak", "fdr", "scheffe", "none"}
            How p-values and confidence intervals allow for the number of comparisons. The default
            is "tukey" for all pairs, "sidak" if they are one-sided, and "dunnett" with a reference.
            It is "holm" if each comparison has its own variance and degrees of freedom, as with
            repeated measures, ``cluster=`` or ``cov_type="robust"``. With "holm" and "fdr" the
            intervals are Bonferroni's.
        family : {"all", "by"}, optional
            Adjust for the whole table, or within each group. By default Tukey's, Dunnett's and
            Scheffé's methods stay within groups, and the others cover the table.
        alternative : {"two-sided", "greater", "less"}
            "greater" tests whether a later level is above an earlier one, and gives only a lower
            limit.
        ratio : bool, optional
            Give ratios, tested against 1. Fieller's confidence intervals are unbounded if the
            denominator may be 0. Ratios are the default for means that are transformed back from a
            logarithm.

        Returns
        -------
        Estimates
            A row for each comparison.

        See Also
        --------
        letters : The same comparisons, shown as letters beside the means.
        contrast : Planned contrasts.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> means = fit.marginal_means("species")
        >>> means.compare(reference="Adelie").summary_frame()["estimate"].round().tolist()
        [32.0, 1375.0]
        """
        if isinstance(reference, np.ndarray | pd.Series | pd.Index):
            reference = tuple(np.ravel(reference).tolist())
        check_choice("alternative", alternative, get_args(Alternative))
        if adjust is None:
            adjust = self._default_adjustment(reference is None, alternative)
        check_choice("adjust", adjust, get_args(Adjust))
        if adjust == "tukey" and reference is not None:
            raise EslLinearError("Tukey's method is for all pairs. With a reference use 'dunnett'.")
        groups, compared, by = self._grouping()
        pairs = pairs_within(groups, compared, reference, self._contrasts.working.shape[1])
        earlier, later = np.vstack(pairs).T
        top = self._contrasts[later]
        bottom = self._contrasts[earlier]
        shown = self._ratio_scale(ratio, top, bottom)
        sign = " / " if shown else " - "
        names = [f"({n})" if " - " in n or " / " in n else n for n in row_labels(compared)]
        names = [names[j] + sign + names[i] for i, j in zip(earlier, later)]
        families = families_of(
            self._families_by_group(groups, map(len, pairs), adjust, pairs), adjust, family
        )
        options = {"adjust": adjust, "families": families, "alternative": alternative}
        labels = by.take(earlier)
        return self._combinations("Comparisons", names, labels, top - bottom, shown, **options)

    def contrast(
        self,
        weights: Mapping[str, Any] | Literal["poly"],
        *,
        adjust: Adjust | None = None,
        alternative: Alternative = "two-sided",
    ) -> Estimates:
        """Estimate planned contrasts: weighted sums of the estimates within each ``by`` group.

        Parameters
        ----------
        weights : dict or "poly"
            Under each contrast's name, a weight for each level in order, or a dict of weights by
            level. "poly" gives the linear, quadratic and higher trends over levels that are equally
            spaced.
        adjust, alternative
            As in ``compare``, but with no adjustment by default. Use "scheffe" for contrasts that
            you chose after looking at the means.

        Returns
        -------
        Estimates
            A row for each contrast in each group.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> gap = fit.marginal_means("species").contrast({"Gentoo - rest": [-0.5, -0.5, 1]})
        >>> gap.summary_frame()["estimate"].round().tolist()
        [1359.0]
        """
        check_choice("adjust", adjust := "none" if adjust is None else adjust, get_args(Adjust))
        check_choice("alternative", alternative, get_args(Alternative))
        if adjust == "tukey":
            raise EslLinearError("Tukey's method is for all pairs: compare(). Use 'scheffe'.")
        groups, compared, by = self._grouping()
        levels = row_labels(compared)
        planned = [planned_weights(weights, [levels[row] for row in rows]) for rows in groups]
        parts = [
            self._contrasts[g].combined(np.array([*w.values()])) for g, w in zip(groups, planned)
        ]
        sums = [abs(w.sum()) / np.abs(w).sum() for named in planned for w in named.values()]
        if adjust == "scheffe" and max(sums) > _ROUNDED_WEIGHTS:
            raise EslLinearError("Scheffé's method needs weights that add up to 0. Use 'holm'.")
        sizes = [len(named) for named in planned]
        families = families_of(self._families_by_group(groups, sizes, adjust), adjust, None)
        first = np.repeat([rows[0] for rows in groups], sizes)
        found = self._combinations(
            "Contrasts",
            [name for named in planned for name in named],
            by.take(first),
            Contrasts.stacked(parts),
            self._ratio_scale(None, self._contrasts, self._contrasts),
            adjust=adjust,
            families=families,
            alternative=alternative,
        )
        if isinstance(weights, str):
            orders = dict.fromkeys(listing(levels[row] for row in rows) for rows in groups)
            note = (
                f"The trends take the levels as equally spaced, in the order {'; '.join(orders)}."
            )
            found._about = found._about._replace(notes=[note, *found._about.notes])
        return found

    def letters(self, alpha: float = 0.05, *, adjust: Adjust | None = None) -> NotedTable:
        """Show which pairs of estimates differ, as a compact letter display.

        Two estimates of one ``by`` group share a letter exactly when ``compare()`` does not find
        them significantly different. That does not show that they are equal.

        Parameters
        ----------
        alpha : float
            The significance level of the comparisons.
        adjust : str, optional
            The adjustment for multiple comparisons, as in ``compare``.

        Returns
        -------
        DataFrame
            ``summary_frame(alpha)`` with a column ``letters``, in which the lowest of each group
            has "a". It prints with its method and alpha, and ``summary()`` exports it.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
        >>> fit.marginal_means("species").letters()["letters"].tolist()
        ['a', 'a', 'b']
        """
        table = self._frame(alpha)
        compared = self.compare(adjust=adjust)
        groups = self._grouping().rows
        known = ~np.isnan(self._contrasts.values)
        pairs = np.vstack(pairs_within(groups, self._labels, None, 1))
        pvalues = compared._pvalues
        tested = known[pairs].all(axis=1)
        if np.isnan(pvalues[tested]).any():
            raise EslLinearError(
                "Letters need a p-value for every pair, and some are NaN. See compare() for why."
            )
        separated = pairs[tested & (pvalues < alpha)]
        values = self._shown.values
        found: dict[int, str] = {}
        for rows in (rows[known[rows]] for rows in groups):
            order = rows[np.argsort(values[rows], kind="stable")].tolist()
            found |= letter_display(order, separated[np.isin(separated[:, 0], rows)].tolist())
        letters = [found.get(row, "") for row in range(len(table))]
        table = table.rename(columns={"letters": "letters_"}).assign(letters=letters)
        document = self._document(alpha)
        (grid,) = document.grids
        lines = [(*row, text) for row, text in zip(grid.rows, letters)]
        grid = replace(grid, headers=[*grid.headers, "letters"], rows=lines)
        notes = [compared._letters_note(alpha), *document.notes]
        return NotedTable._printed_as(table, Document(document.title, [grid], notes))

    def f_test(self) -> AnovaTable:
        """Test that the estimates within each ``by`` group are all equal: the simple effects.

        With repeated measures, each F has Greenhouse and Geisser's correction.

        Returns
        -------
        AnovaTable
            A DataFrame with an F-test for each group.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ species * sex", datasets.load("penguins")).fit()
        >>> fit.marginal_means("species", by="sex").f_test()["F"].round().tolist()
        [315.0, 443.0]
        """
        fit = self._contrasts.fit
        (groups, compared, by) = self._grouping()
        if not (self._about.tested and isinstance(fit, Fit)):
            raise EslLinearError(
                "These estimates are biased, so they have no valid F-test. Fit the model with ols."
            )
        tests = [equality_test(fit, self._contrasts[rows]).warn_if_needed() for rows in groups]
        names = row_labels(by.take([g[0] for g in groups]))
        fvalues, pvalues, df = np.array([test[:3] for test in tests], float).T
        columns = {"df": df, "F": fvalues, "PR(>F)": pvalues, **fit.covariance.test_columns(tests)}
        if "sum_sq_error" in columns:  # so that each F can be worked out from its row
            columns["sum_sq"] = [test.squares for test in tests]
        what = ", ".join(map(str, compared.columns))
        table = pd.DataFrame(columns, names if by.shape[1] else [what])
        notes = [
            covariance_note(fit),
            *cautions_about(fit),
            *filter(None, (t.problem for t in tests)),
        ]
        if (lost := np.isnan(self._contrasts.values)).any():
            notes.append(f"{self._nan_note(lost)} The tests leave them out.")
        title = f"F-tests of {what}, in the {self._lowercase_title}"
        return anova_table(table, title, notes, marked_tests(tests))

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the table as it prints, with notes on what was averaged and adjusted.

        Parameters
        ----------
        alpha : float
            ``alpha=0.05`` gives 95% confidence intervals.

        Returns
        -------
        Summary
            It can be written as text, Markdown, HTML, LaTeX or CSV.
        """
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
        """Draw each estimate with its confidence interval, if it has one.

        Parameters
        ----------
        alpha : float
            ``alpha=0.05`` gives 95% confidence intervals.
        vertical : bool
            Put the estimates on the y axis, and their names on the x axis.
        label : str, optional
            A name for these estimates in the legend, to tell them from others on the same Axes.
        color : colour, optional
            Any colour that matplotlib knows.
        ax : Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        Axes
        """
        design = self._contrasts.fit.sample.design
        look = Look(vertical, label, color)
        return plot_estimates(self._frame(alpha), design, self._about, alpha, look, ax)

    def _default_adjustment(self, all_pairs: bool, alternative: Alternative) -> Adjust:
        """Return the adjustment that ``compare`` uses unless it is told otherwise."""
        fit = self._contrasts.fit
        # With a variance for each comparison on few df, the largest t is far larger than Tukey's
        # and Dunnett's methods allow for. Holm's holds under any dependence.
        if isinstance(fit, Fit) and not fit.covariance.pools_variances:
            return "holm"
        if not all_pairs:
            return "dunnett"
        return "tukey" if alternative == "two-sided" else "sidak"

    def _letters_note(self, alpha: float) -> str:
        """Return what letters mean when they are made from these comparisons."""
        about = self._about
        method = {"none": "unadjusted tests", "fdr": "Benjamini and Hochberg's method"}.get(
            about.adjust, f"{about.adjust.capitalize()}'s method"
        )
        note = (
            f"Estimates that share a letter do not differ significantly at alpha = {alpha:g}, by "
            f"{method}. That does not show that they are equal."
        )
        if about.by:
            note += f" Letters compare only within each {':'.join(about.by)}."
        return note

    def _grouping(self) -> _Grouping:
        """Return the groups of rows to compare within, or refuse if there is nothing to compare."""
        if not isinstance(self._about.shown, BackTransformed | None):
            raise EslLinearError(
                "These estimates are not linear in the coefficients, so they cannot be "
                "compared. Use delta_method for a function of them."
            )
        by = list(self._about.by)
        within = [column for column in self._labels.columns if column not in by]
        if self._about.kind == "effects":
            single = not self._labels.duplicated(["term", *by]).any()
            if single and by:
                by, within = within, by
                by = by if self._labels["contrast"].ne("dy/dx").any() else ["term"]
            else:
                within = [column for column in within if self._labels[column].nunique() > 1]
        if not within or len(rows_by_group(self._labels[by])) == len(self._labels):
            raise EslLinearError(
                "There is one estimate in each group, so there is nothing to compare. If the "
                "column's numbers stand for groups, write C(column) in the formula. Otherwise "
                "choose the values to compare, as in at={'column': [1, 2]}."
            )
        return _Grouping(rows_by_group(self._labels[by]), self._labels[within], self._labels[by])

    def _families_by_group(
        self,
        groups: Sequence[Array],
        sizes: Iterable[int],
        adjust: Adjust,
        pairs: Sequence[Array] | None = None,
    ) -> list[Members]:
        """Return a family of tests for each group of rows, given how many tests each group has."""
        ends = np.cumsum([0, *sizes])
        members = []
        for j, rows in enumerate(groups):
            space = differences(self._contrasts[rows]).working if adjust == "scheffe" else ()
            members.append(
                Members(np.arange(ends[j], ends[j + 1]), pairs[j] if pairs else None, len(space))
            )
        return members

    @property
    def _is_from_log(self) -> bool:
        """Whether these are transformed back from a log, so that their differences are ratios."""
        shown = self._about.shown
        return isinstance(shown, BackTransformed) and shown.transform.gives_ratios

    def _ratio_scale(self, ratio: bool | None, top: Contrasts, bottom: Contrasts) -> Shown | None:
        """Return how to show ``top`` − ``bottom`` as ratios, or None if they are not ratios."""
        if not (self._is_from_log if ratio is None else check_flag("ratio", ratio)):
            return None
        transform = transform_of(top.fit.sample.design)
        if (
            transform
            and transform.gives_ratios
            and (self._is_from_log or self._about.kind == "means")
        ):
            return BackTransformed(transform.of_ratios)
        if self._about.shown:
            raise EslLinearError(
                "Only a plain log gives ratios in the data's units. Fit log(y) or y itself."
            )
        return Ratios(top, bottom)

    @property
    def _lowercase_title(self) -> str:
        """The title, as it is written within a sentence."""
        return self._about.title[0].lower() + self._about.title[1:]

    def _combinations(
        self,
        what: str,
        names: Sequence[str],
        by: pd.DataFrame,
        contrasts: Contrasts,
        shown: Shown | None,
        **tests: Any,
    ) -> Estimates:
        """Return new estimates for named combinations of these, each in the group that ``by``
        labels.

        ``what`` starts their title, and ``tests`` are the fields of ``About`` that say how to test
        them.
        """
        check_sides(tests["adjust"], tests["alternative"])
        labels = by.reset_index(drop=True).rename(columns={"contrast": "effect"})
        labels.insert(0, "contrast", list(names))
        response = contrasts.fit.sample.design.formula.response.name
        note = self._about.scale_note
        quantity = None
        title = self._lowercase_title
        if isinstance(shown, BackTransformed):
            note = f"These are ratios of medians, tested against 1 on the scale of {response}."
            quantity = f"Ratio of {shown.transform.original}"
        elif shown:
            note = (
                "These are ratios, tested against 1. The confidence intervals use Fieller's method."
            )
            quantity = f"Ratio of {response}"
        elif self._about.shown:
            note = f"The figures are on the scale of {response}, as it was modelled."
            if isinstance(self._about.shown, BackTransformed):
                title = title.removesuffix(self._about.shown.transform.original) + response
        about = self._about._replace(
            kind="comparisons",
            title=f"{what} of {title}",
            by=list(labels.columns[1:]),
            reference=None,
            shown=shown,
            quantity=quantity,
            scale_note=note,
            **tests,
        )
        return Estimates(labels, contrasts, about)

    @property
    def _row_names(self) -> list[str]:
        """A name for each estimate in a table of fits. A slope has its column's alone."""
        columns = [
            label_texts(column)
            if column.dtype.kind in "OTb"
            else [f"{name} = {text}" for text in label_texts(column)]
            for name, column in self._labels.items()
        ]
        return [", ".join(text for text in row if text != SLOPE) for row in zip(*columns)] or [
            "mean"
        ]

    def _remarks(self, shown: Array) -> list[str]:
        """Return the notes that ``summary_col`` must print about the rows that it shows."""
        notes = [] if self._about.kind == "events" else [f"{self._about.title}."]
        notes += [self._about.scale_note] if self._about.shown and self._about.scale_note else []
        return (
            notes
            + adjustment_note(self._tests, ":".join(self._about.by))
            + self._contrasts[shown].cautions
        )

    def _column(self) -> Column:
        """Return the column of these estimates for ``summary_col``."""
        rows = [Coefficient((Piece(name, name),), (Piece(name, name),)) for name in self._row_names]
        column = Column(
            source=self._about.source,
            coefficients=rows,
            figures=self._frame(0.05).rename(columns={"estimate": "coef", "t": "z-score"}),
            marks=self._marks(0.05),
            terms=[],
            absorbed=[],
            notes=lambda shown: self._remarks(np.array([row in shown for row in rows])),
        )
        return self._about.source._column_of_estimates(column)

    def _marks(self, alpha: float) -> list[Mark | None]:
        """Return a footnote mark for each row not tested by its standard error, else None."""
        rescaled = self._about.shown is not None and self._about.kind != "means"
        return marks_of(self._tests, alpha, rescaled and self._about.tested)

    @cached_property
    def _tests(self) -> Tests:
        """The estimates' tests against 0, with any adjustment."""
        about = self._about
        return Tests.of(self._contrasts, 0.0, about.alternative, about.adjust, about.families)

    @cached_property
    def _shown(self) -> Contrasts:
        """The estimates on their printed scale, with the delta method's variances."""
        shown = self._about.shown
        return shown.linearise(self._contrasts) if shown else self._contrasts

    @property
    def _df(self) -> Array:
        """Each estimate's df: infinite for the normal curve, and NaN if it has no test."""
        reference = self._tests.reference
        return np.where(
            np.isnan(self._tests.sd), np.nan, reference.df if reference.use_t else np.inf
        )

    @property
    def _pvalues(self) -> Array:
        """The p-values alone, which spares the work of adjusted intervals."""
        return np.where(self._about.tested, self._tests.pvalues, np.nan)

    def _table(self, alpha: float) -> Array:
        """Return the columns estimate, standard error, t, p-value, lower and upper."""
        table = self._tests.table(alpha)
        if shown := self._about.shown:
            table[:, 0] = self._shown.values
            table[:, 1] = self._shown.sd
            table[:, 4:] = shown.limits(self._tests, alpha)
        if not self._about.tested:
            table[:, 2 if shown else 3 : 4] = np.nan
        return table

    def _nan_note(self, lost: Array) -> str:
        """Return a note that names the ``lost`` estimates, which are NaN, and says why."""
        if self._about.why_nan:
            return self._about.why_nan
        aliased = self._contrasts.fit.aliased
        names = listing(np.array(row_labels(self._labels))[lost])
        if self._contrasts.needs_absorbed.any():
            predictors = self._contrasts.fit.sample.predictors
            explained = listing(
                column for column, predictor in predictors.items() if predictor.explained
            )
            return (
                f"The fixed effects absorb the main effect of {explained}, so the data do not "
                f"determine these estimates, which are NaN: {names}. Differences that leave it "
                "unchanged are determined, and so are means of other columns with "
                "weights='observed'."
            )
        if not aliased:
            return f"The function has no value or no slope at the estimates, for {names}."
        cause = missing_data_note(self._contrasts.fit, self._contrasts.working[lost])
        cause = cause or f"The cause is the aliased {listing(aliased)}, as when a cell has no rows."
        return (
            f"The data do not determine {counted(int(lost.sum()), 'estimate')}, which "
            f"{'is' if lost.sum() == 1 else 'are'} NaN: {names}. {cause}"
        )

    def _document(self, alpha: float, most: int | None = None) -> Document:
        """Return the printed table with its notes, cut to the first ``most`` rows."""
        about = self._about
        table = self._table(alpha)[:most]
        # That a mean is not zero is seldom in doubt.
        tested = about.tested and about.kind != "means"
        figures = coefficient_grid([""] * len(table), table, alpha, tested, interval=about.interval)
        headers = ["estimate", *("t" if h == "z-score" else h for h in figures.headers[2:])]
        columns: list[Sequence[Cell]] = [*list(zip(*figures.rows))[1:]]
        if np.isnan(table[:, 1]).all():
            headers = headers[:1]
            columns = columns[:1]
        elif np.ndim(self._tests.reference.df) and self._tests.reference.use_t:
            headers.insert(2, "df")
            columns.insert(2, numbers.column(self._df[:most]))
        names = [label_texts(column)[:most] for _, column in self._labels.items()]
        grid = Grid([*map(str, self._labels.columns), *headers], list(zip(*names, *columns)))
        grid = mark_rows(grid, self._marks(alpha)[:most], self._row_names[:most])
        notes = [*filter(None, [about.scale_note]), *about.notes]
        notes += adjustment_note(self._tests, ":".join(about.by))
        if about.alternative != "two-sided":
            notes.append(
                "The tests are one-sided, and the alternative is that the true value is "
                f"{about.alternative}."
            )
        notes += one_sided_note(self._tests)
        if about.kind == "comparisons" and about.adjust == "none" and len(self._labels) > 1:
            notes.append(f"P-values are not adjusted for the {counted(len(self._labels), 'test')}.")
        notes += [note for note in self._contrasts.cautions if note not in " ".join(notes)]
        if (lost := np.isnan(self._tests.values)).any():
            notes.append(self._nan_note(lost))
        if isinstance(about.shown, Ratios) and np.isnan(table[~np.isnan(table[:, 1]), -1]).any():
            notes.append(
                "A ratio's confidence interval needs the standard error of its denominator. "
                "Compare differences instead, or model the logarithm of the response."
            )
            notes += [note for note in about.shown.bottom.cautions if note not in notes]
        if about.kind == "readings" and np.isinf(table[:, -2:]).any():
            notes.append(
                "An interval is unbounded if, on one side, the prediction band never leaves the "
                "reading. The curve is then too flat or too uncertain to rule out distant values."
            )
        return Document(about.title, [grid], notes)

    def _display(self) -> Document:
        """Return what is shown in a terminal or a notebook, which is at most 100 rows."""
        document = self._document(0.05, _MOST_PRINTED)
        if (count := len(self._labels)) <= _MOST_PRINTED:
            return document
        note = f"Of {count:,} rows, {_MOST_PRINTED} are shown; summary_frame() has all."
        return replace(document, notes=[note, *document.notes])
