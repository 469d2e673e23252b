"""The results of an event study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from esl_linear._checks import check_flag, counted, listing, quoted
from esl_linear._inference.contrasts import Contrasts, wald
from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.fit import Fit
from esl_linear._methods.event_study.cohorts import Adoption
from esl_linear._methods.event_study.estimation import CELLS, UNITS, Averages
from esl_linear._methods.event_study.standard_errors import WelchClustered
from esl_linear._report import numbers
from esl_linear._report.document import Document, Grid
from esl_linear._report.summary import Displayed, Summary
from esl_linear._results.answers import FTest
from esl_linear._results.base import write_to_file
from esl_linear._results.column import Column
from esl_linear._results.effects.estimates import About, Estimates
from esl_linear._results.mistakes import ReadOnlyResults
from esl_linear._results.model import Model
from esl_linear._results.naming import Piece, absorbed_terms, coefficients_of
from esl_linear._results.notes import data_notes, reference_note
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

Window = tuple[int | None, int | None]


@dataclass(frozen=True)
class Study:
    """What an event study's estimates are. They come in the order of these fields."""

    treatment: str  # the name of the ATT
    periods: Array
    cohorts: pd.Index
    covariates: Sequence[str]
    reference: int
    n_units: int
    notes: Sequence[str]  # how the estimates were made, and what was left out

    @classmethod
    def of(
        cls, regression: Fit, averages: Averages, adoption: Adoption, treatment: str, reference: int
    ) -> Study:
        """Return the description of these averages."""
        design = regression.sample.design
        notes = [
            "The estimator is Sun and Abraham's. Effects on the treated are measured from period "
            f"{reference}, and adoption is in period 0. {adoption.period_note}",
            *adoption.notes,
        ]
        notes += _left_out_notes(regression, averages, adoption, reference)
        notes += _single_unit_notes(regression, averages)
        if aliased := regression.aliased:
            notes.append(f"Left out {listing(aliased)}, which the other terms explain exactly.")
        return cls(
            treatment=treatment,
            periods=averages.periods,
            cohorts=averages.cohorts,
            covariates=[name for name in design.names if name not in aliased],
            reference=reference,
            n_units=len(design.absorbed[UNITS].levels),
            notes=notes,
        )


def _left_out_notes(
    regression: Fit, averages: Averages, adoption: Adoption, reference: int
) -> list[str]:
    """Return the sentences that say which cohorts' rows are in no average, how many, and why."""
    if not averages.left_out.any():
        return []
    cells = averages.cells
    table = regression.sample.source.table("event_study")
    rows = np.bincount(regression.sample.design.codes(table.values, table.at())[CELLS])
    has_reference = np.isin(cells.cohort, cells.cohort[cells.since == reference])
    no_reference = (
        f"they have no rows in period {reference}. To include them, choose another period with "
        "reference="
    )
    no_comparison = (
        f"those rows cannot be compared with period {reference} among both the same units and "
        "the controls"
    )
    notes = []
    for lost, reason in (
        (averages.left_out & ~has_reference, no_reference),
        (averages.left_out & has_reference, no_comparison),
    ):
        if lost.any():
            cohorts = listing(adoption.cohorts[np.unique(cells.cohort[lost])], 4)
            treated = int(rows[lost & (cells.since >= 0)].sum())
            notes.append(
                f"The averages leave out {counted(int(rows[lost].sum()), 'row')} ({treated:,} "
                f"treated) of the units that adopt at {cohorts}, because {reason}."
            )
    return notes


def _single_unit_notes(regression: Fit, averages: Averages) -> list[str]:
    """Return a warning sentence if the controls, or the units that adopt, are a single unit."""
    within = regression.sample.design.level_effects
    assert within is not None and within.projection is not None
    weights = within.projection.crossings.pair(UNITS, CELLS)
    is_control = averages.cells.is_control
    sides = {"is a control": is_control, "adopts": ~is_control}
    return [
        f"Only one unit {role}, so the effects cannot be told from that unit's own shocks."
        for role, side in sides.items()
        if np.count_nonzero(weights @ side.astype(float)) == 1
    ]


@dataclass(frozen=True, repr=False)
class PretrendTest(FTest):
    """The F-test that the effects in some periods before adoption are all 0.

    Attributes
    ----------
    periods : tuple of int
        The periods that were tested.
    """

    periods: tuple[int, ...] = ()

    def _display(self) -> Document:
        """Return the printed test, with the tested periods added to its title."""
        document = super()._display()
        return replace(document, title=f"{document.title}, for {_name_periods(self.periods)}")


class EventStudyResults(ReadOnlyResults, Displayed):
    """The effects of a treatment, averaged over cohorts and periods. Get one from ``event_study``.

    Each average weights a cohort's effect in a period by its number of rows, or by their weights.
    """

    model: Model

    def __init__(self, model: Model, regression: Fit, fit: Fit, study: Study) -> None:
        super().__init__(model=model)
        self._regression = regression  # on the covariates, with units and cells absorbed
        self._fit = fit  # whose coefficients are the study's estimates
        self._study = study

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.nobs

    @property
    def att(self) -> Estimates:
        """The average treatment effect on the treated (ATT), over all the treated rows."""
        labels = pd.DataFrame({"term": [self._study.treatment]})
        return self._estimates("Mean effect (ATT)", labels, np.array([0]))

    @property
    def covariates(self) -> Estimates:
        """The coefficients of the formula's covariates."""
        names = self._study.covariates
        if not names:
            raise EslLinearError("The model has no covariates. Add them as in 'y ~ x'.")
        places = np.arange(len(self._fit.estimate.coef))[-len(names) :]
        return self._estimates("Coefficients", pd.DataFrame({"covariate": names}), places)

    def by_period(self, *, window: Window | None = None, simultaneous: bool = False) -> Estimates:
        """Give the mean effect in each period since adoption.

        Parameters
        ----------
        window : (int, int), optional
            The first and the last period to show, such as ``(-5, 5)``. Either may be None. No
            estimate changes.
        simultaneous : bool
            Widen the confidence intervals, so that they cover all the periods shown at once, and
            adjust the p-values to match. This is Šidák's method.

        Returns
        -------
        Estimates
            A row for each period but the reference, whose effect is 0 by definition.
        """
        study = self._study
        first, last = _check_window(window)
        shown = np.flatnonzero((study.periods >= first) & (study.periods <= last))
        if not len(shown):
            raise EslLinearError(
                f"window={quoted(window)} holds no period with an estimate. They run from "
                f"{study.periods[0]} to {study.periods[-1]}, where adoption is in period 0."
            )
        return self._estimates(
            "Effects by period since adoption",
            pd.DataFrame({"period": study.periods[shown]}),
            1 + shown,
            reference=study.reference if first <= study.reference <= last else None,
            simultaneous=check_flag("simultaneous", simultaneous),
        )

    def by_cohort(self) -> Estimates:
        """Give the mean effect over the treated rows of each cohort.

        Returns
        -------
        Estimates
            A row for each cohort, which is named by the time at which it adopts.
        """
        study = self._study
        places = 1 + len(study.periods) + np.arange(len(study.cohorts))
        return self._estimates("Effects by cohort", pd.DataFrame({"cohort": study.cohorts}), places)

    def pretrend_test(self, periods: Sequence[int] | None = None) -> PretrendTest:
        """Test that the effects before adoption are all 0, as parallel trends imply.

        Parameters
        ----------
        periods : list of int, optional
            The periods to test, such as ``[-4, -3, -2]``. By default they are those nearest to
            adoption, as many as leave the F-test at least that many denominator degrees of
            freedom.

        Returns
        -------
        PretrendTest
            The F-test, with ``fvalue``, ``pvalue``, ``df_num``, ``df_denom`` and ``periods``.
        """
        if periods is not None:
            chosen = self._find_periods(periods)
            return self._named_test(self._joint_test(chosen).warn_if_needed(), chosen)
        if self._default_pretrend is None:
            raise EslLinearError(self._why_no_pretrend)
        return self._default_pretrend

    def plot(
        self,
        alpha: float = 0.05,
        *,
        window: Window | None = None,
        simultaneous: bool = False,
        label: str | None = None,
        color: ColorType | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the effect in each period since adoption, with its confidence interval.

        Parameters
        ----------
        alpha : float
            ``alpha=0.05`` gives 95% intervals.
        window, simultaneous
            As for ``by_period``.
        label, color : optional
            The name in the legend and the colour, for drawing several fits on the same axes.
        ax : Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        periods = self.by_period(window=window, simultaneous=simultaneous)
        return periods.plot(alpha, vertical=True, label=label, color=color, ax=ax)

    def summary(
        self, alpha: float = 0.05, *, window: Window | None = None, simultaneous: bool = False
    ) -> Summary:
        """Tabulate the ATT, the effects by period, the covariates and the test of pre-trends.

        Parameters
        ----------
        alpha : float
            ``alpha=0.05`` gives 95% confidence intervals.
        window, simultaneous
            As for ``by_period``. They change neither the ATT nor the test of pre-trends.

        Returns
        -------
        Summary
            A table to print, or to export with ``as_latex`` and the like.
        """
        study = self._study
        parts = [self.att, self.by_period(window=window, simultaneous=simultaneous)]
        if study.covariates:
            parts.append(self.covariates)
        documents = [part._document(alpha) for part in parts]
        counts = {"Rows used": self.nobs, "Units": study.n_units, "Cohorts": len(study.cohorts)}
        facts = [[(label, numbers.count(count)) for label, count in counts.items()]]
        # The tables may name different clusters in their cautions, so one note speaks for all.
        cautions = {note for part in parts for note in part._contrasts.cautions}
        notes = [note for document in documents for note in document.notes if note not in cautions]
        shown = np.logical_or.reduce([part._contrasts.working.any(axis=0) for part in parts])
        notes += self._contrasts(np.flatnonzero(shown)).cautions
        if simultaneous:
            notes.append("Only the table of periods is adjusted.")
        if self._fit.sample.weighted:
            notes.append("The fit is weighted.")
        if further := self._fit.sample.design.absorbed[2:]:
            notes.append(f"Further fixed effects: {', '.join(f.name for f in further)}.")
        if test := self._default_pretrend:
            facts.append(
                [
                    ("Pre-trends F", numbers.number(test.fvalue)),
                    ("p-value of F", numbers.probability(test.pvalue)),
                    ("Periods tested", numbers.count(test.df_num)),
                ]
            )
            notes.append(f"The test of pre-trends is of {_name_periods(test.periods)}.")
        else:
            notes.append(self._why_no_pretrend)
        notes += data_notes(self._fit, absorbed=False)
        title = f"Event study of {study.treatment}: {self.model.formula}"
        grids = [Grid.of_facts(*facts), *(grid for part in documents for grid in part.grids)]
        return Summary(Document(title, grids, list(dict.fromkeys(notes))))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the results to a file that ``esl_linear.load`` opens.

        The loaded results have the same tables, tests and plots. The file holds no row, and no
        label or fixed effect of a unit. It does hold the tables' estimates, even that of a cohort
        with a single unit.

        Parameters
        ----------
        path : str or Path
            The file. One that exists is replaced only once the new one is known to open.

        Returns
        -------
        None
        """
        write_to_file(self, path, False)

    @cached_property
    def _default_pretrend(self) -> PretrendTest | None:
        """The test of the periods nearest to adoption, or None if no period can be tested."""
        nearest = np.flatnonzero(self._study.periods < 0)[::-1]
        nearest = nearest[~np.isnan(self._contrasts(1 + nearest).sd)]
        counts = np.arange(1, len(nearest) + 1)
        covariance = self._fit.covariance
        if isinstance(covariance, WelchClustered):
            df_denom = covariance.wishart_df(1 + nearest) - counts + 1
        else:
            df_denom = covariance.reference.df
        # With more periods than this, the test loses power faster than it gains periods.
        count = int(np.max(counts, where=df_denom >= counts, initial=min(len(nearest), 1)))
        while count:  # few units may leave the covariance of so many periods singular
            test = self._joint_test(nearest[:count])
            if not np.isnan(test.pvalue):
                return self._named_test(test, nearest[:count])
            count = count * 9 // 10
        return None

    @property
    def _why_no_pretrend(self) -> str:
        """The reason that there is no default test of pre-trends."""
        if (self._study.periods < 0).any():
            return (
                "There is no test of pre-trends, because no period before adoption has a standard "
                "error."
            )
        return (
            "There is no test of pre-trends, because the reference is the only period before "
            "adoption. Add earlier periods."
        )

    def _find_periods(self, periods: Sequence[int]) -> Array:
        """Return the places of the user's periods among those with an estimate."""
        before = self._study.periods[self._study.periods < 0]
        wanted = list(periods) if pd.api.types.is_list_like(periods) else [periods]
        if not wanted or not all(isinstance(p, Integral) and p in before for p in wanted):
            raise EslLinearError(
                f"periods={quoted(periods)} must list periods before adoption, other than the "
                f"reference, {self._study.reference}. This study has "
                f"{_name_periods(before.tolist()) if len(before) else 'none'}."
            )
        return np.flatnonzero(np.isin(self._study.periods, wanted))

    def _joint_test(self, chosen: Array) -> Wald:
        """Return the test that the periods at these places all have the effect 0."""
        contrasts = self._contrasts(1 + chosen)
        if (lost := np.isnan(contrasts.sd)).any():
            periods = _name_periods(self._study.periods[chosen[lost]].tolist())
            problem = f"There is no F-test, as there is no standard error in {periods}."
            problem = " ".join([problem, *contrasts.cautions])
            return self._fit.covariance.no_test(len(chosen), np.nan, problem)
        return wald(self._fit, contrasts.working, contrasts.values)

    def _named_test(self, test: Wald, chosen: Array) -> PretrendTest:
        """Return the test with the periods that it is of."""
        periods = tuple(sorted(self._study.periods[chosen].tolist()))
        return PretrendTest(test.fvalue, test.pvalue, test.df, test.df_denom, periods)

    def _contrasts(self, places: Array) -> Contrasts:
        """Return the estimates at these places among all those of the study."""
        # In this order, a product with the fit's sparse bread needs no copy.
        rows = np.zeros((len(places), len(self._fit.estimate.coef)), order="F")
        rows[np.arange(len(places)), places] = 1
        return Contrasts(self._fit, rows)

    def _estimates(
        self,
        title: str,
        labels: pd.DataFrame,
        places: Array,
        reference: int | None = None,
        simultaneous: bool = False,
    ) -> Estimates:
        """Return a labelled table of the estimates at these places."""
        contrasts = self._contrasts(places)
        notes = [*self._method_notes(), *self._fit.sample.counts.dropped_notes()]
        about = About(
            "events",
            f"{title} on {self.model.endog_names}",
            notes=[*notes, reference_note(self._fit, True, contrasts.working)],
            adjust="sidak" if simultaneous else "none",
            source=self,
            reference=reference,
            why_no_interval=self._why_no_interval if contrasts.cautions else None,
        )
        return Estimates(labels, contrasts, about)

    @property
    def _why_no_interval(self) -> str:
        """The reason that an estimate has no standard error, short enough for a legend."""
        if isinstance(self._fit.covariance, WelchClustered):
            return "one cluster has over half the weight"
        return "it depends on a single cluster"

    def _column(self) -> Column:
        """Return the column of the ATT for ``summary_col``."""
        return self.att._column()

    def _column_of_estimates(self, column: Column) -> Column:
        """Return a column of this study's effects, with its covariates, fixed effects and notes."""
        sample = self._fit.sample
        assert sample.clock is not None
        units_and_times = [(Piece(name, name, factor=True),) for name in sample.clock.columns]
        return column._replace(
            terms=coefficients_of(sample.design),
            absorbed=[*units_and_times, *absorbed_terms(sample.design)[CELLS + 1 :]],
            notes=lambda shown: self._method_notes() + column.notes(shown),
        )

    def _method_notes(self) -> list[str]:
        """Return the sentences that say how the estimates were made."""
        return list(self._study.notes)

    def _advice_about(self, name: str) -> str:
        """Return a sentence on what to use in place of a missing attribute, or "" if none."""
        if name in ("params", "bse", "pvalues", "conf_int", "coef_table"):
            return (
                "Use att.summary_frame() for the mean effect, or the same method of by_period(), "
                "by_cohort() or covariates."
            )
        return super()._advice_about(name)

    def _display(self) -> Document:
        """Return the summary, which is what these results print."""
        return self.summary()._document


def _check_window(window: Window | None) -> tuple[float, float]:
    """Return the first and the last period of a window, which are infinite if it is open."""
    match (None, None) if window is None else window:
        case (Integral() | None as first, Integral() | None as last):
            return (-np.inf if first is None else first, np.inf if last is None else last)
    raise EslLinearError(
        f"window must be the first and the last period to show, such as (-5, 5), not "
        f"{quoted(window)}."
    )


def _name_periods(periods: Sequence[int]) -> str:
    """Return sorted periods in words, such as "periods -5 to -2"."""
    if len(periods) == 1:
        return f"period {periods[0]}"
    if len(periods) > 2 and periods[-1] - periods[0] == len(periods) - 1:
        return f"periods {periods[0]} to {periods[-1]}"
    return f"periods {', '.join(map(str, periods[:-1]))} and {periods[-1]}"
