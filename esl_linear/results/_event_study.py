"""The results of an event study."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from esl_linear._checks import counted
from esl_linear._covariance.base import Wald
from esl_linear._estimation.event_study import Averages
from esl_linear._estimation.fit import Fit
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.wald import wald
from esl_linear._report import numbers
from esl_linear._report.display import Displayed
from esl_linear._report.document import Document, Grid
from esl_linear._report.summary import Summary
from esl_linear._types import ReadOnly
from esl_linear._wording.notes import data_notes, reference_note
from esl_linear.errors import EslLinearError
from esl_linear.results._answers import FTest
from esl_linear.results._estimates import About, Estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_DF = 5  # a period with fewer has a variance too rough for a joint test


class EventStudyResults(ReadOnly, Displayed):
    """Averages of each cohort's effects, weighted by rows. Get one from ``event_study``."""

    model: Any

    def __init__(self, model: Any, fit: Fit, averages: Averages) -> None:
        super().__init__(model=model)
        self._fit, self._periods, self._cohorts = fit, averages.periods, averages.cohorts
        self._unknown = averages.unknown

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.nobs

    @property
    def att(self) -> Estimates:
        """The mean effect over the treated rows."""
        return self._estimates("Mean effect (ATT)", "term", [self.model._treated], 0)

    def by_period(self) -> Estimates:
        """The mean effect at each period since adoption. It is 0 at the reference."""
        return self._estimates("Effects by period since adoption", "period", self._periods, 1)

    def by_cohort(self) -> Estimates:
        """The mean effect over the treated rows of each cohort, named by its time of adoption."""
        return self._estimates("Effects by cohort", "cohort", self._cohorts, 1 + len(self._periods))

    def pretrend_test(self) -> FTest:
        """The F-test that ``by_period`` is 0 before adoption, in the periods with enough units."""
        if (test := self._pretrend) is None:
            raise EslLinearError(
                "No period before adoption but the reference has enough units to test. Add earlier "
                "periods, or units."
            )
        return FTest(test.fvalue, test.pvalue, test.df, test.df_denom)

    def plot(
        self,
        alpha: float = 0.05,
        *,
        label: str | None = None,
        color: Any = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw ``by_period``, with the reference at 0. The options are ``Estimates.plot``'s."""
        return self.by_period().plot(alpha, vertical=True, label=label, color=color, ax=ax)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The mean effect, the effects by period, and the test of trends before adoption."""
        att, periods = (own._document(alpha) for own in (self.att, self.by_period()))
        units = len(self._fit.sample.design.absorbed[0].levels)
        counts = {"Rows used": self.nobs, "Units": units, "Cohorts": len(self._cohorts)}
        facts = [[(label, numbers.count(count)) for label, count in counts.items()]]
        notes = [*periods.notes, *data_notes(self._fit, absorbed=False)]
        if test := self._pretrend:
            facts.append(
                [
                    ("Pre-trends F", numbers.number(test.fvalue)),
                    ("p-value of F", numbers.probability(test.pvalue)),
                    ("Periods tested", numbers.count(test.df)),
                ]
            )
        title = f"Event study of {self.model._treated}: {self.model.formula}"
        return Summary(Document(title, [Grid.of_facts(*facts), *att.grids, *periods.grids], notes))

    def save(self, path: Any) -> NoReturn:
        """An event study has no file, since its tests need a figure for each unit."""
        raise EslLinearError(
            "An event study cannot be saved, as its tests need a figure for each unit. Use pickle, "
            "or save by_period().summary_frame()."
        )

    @cached_property
    def _pretrend(self) -> Wald | None:
        """The test of the best observed periods, as many as leave F's denominator as many df."""
        coef = self._fit.estimate.coef
        rows = np.eye(len(coef))[1 + np.flatnonzero(self._periods < 0)][::-1]
        found = Contrasts(self._fit, rows)
        df = np.where(np.isnan(found.sd), 0, found.reference.df)
        rows = rows[np.argsort(-df.round(6), kind="stable")][: np.count_nonzero(df >= _FEWEST_DF)]
        tests = (
            wald(self._fit, rows[:count], rows[:count] @ coef) for count in range(len(rows), 0, -1)
        )
        return next((test for test in tests if test.df_denom >= test.df), None)

    def _estimates(self, title: str, name: str, labels: Any, start: int) -> Estimates:
        rows = np.eye(len(self._fit.estimate.coef))[start : start + len(labels)]
        notes = [*self._method_notes(), reference_note(self._fit, True, rows)]
        reference = self.model._reference if name == "period" else None
        title = f"{title} on {self.model.endog_names}"
        about = About("events", title, (), notes, source=self, reference=reference)
        return Estimates(pd.DataFrame({name: labels}), Contrasts(self._fit, rows), about)

    def _method_notes(self) -> list[str]:
        adoption = self.model._adoption
        controls = "the never treated"
        if not adoption.has_never:
            controls = (
                f"the cohort of {adoption.times[adoption.cohorts[-1]]}, and later rows are dropped"
            )
        notes = [
            f"Sun and Abraham's estimator of the effect on the treated (ATT), from period "
            f"{self.model._reference}. Controls are {controls}."
        ]
        if adoption.always:
            notes.append(f"Dropped {counted(adoption.always, 'unit')} treated throughout.")
        if self._unknown:
            notes.append(
                f"Left out {counted(self._unknown, 'effect')} of cohorts that lack the reference "
                "period, or controls at those times."
            )
        return notes

    def _display(self) -> Document:
        return self.summary()._document
