"""The result of a wild cluster bootstrap."""

from dataclasses import replace
from typing import Any

import numpy as np

from esl_linear._checks import check_alpha, check_count, counted, warn
from esl_linear._design.hypotheses import read_hypothesis, spelt_constraints
from esl_linear._estimation.fit import Fit
from esl_linear._inference.wild import bootstrap
from esl_linear._report.coefficients import coefficient_grid
from esl_linear._report.display import Displayed
from esl_linear._report.document import Document
from esl_linear._report.numbers import Figure
from esl_linear._report.summary import Summary
from esl_linear._types import Array, ReadOnly

_MOST_REPS = 2_000_000  # a p-value then has three good digits
_WEIGHTS = {
    "webb": "{} of Webb's six weights (seed {})",
    "rademacher": "{} of Rademacher weights (seed {})",
    "enumerated": "all {} of Rademacher weights",
}


class BootstrapTest(ReadOnly, Displayed):
    """A restricted wild cluster bootstrap test of aᵀβ = d, from ``fit.wild_bootstrap``.

    Attributes
    ----------
    effect, sd : float
        aᵀβ̂ and its usual clustered (CR1) standard error.
    statistic : float
        t = (aᵀβ̂ − d) / sd.
    pvalue : float
        The share of draws with |t*| ≥ |t|.
    reps : int
        The number of draws, which is 2ᴳ if every pattern of signs was used.
    """

    effect: float
    sd: float
    statistic: float
    pvalue: float
    reps: int

    def __init__(self, fit: Fit, given: Any, reps: int, seed: int, alpha: float) -> None:
        self._alpha, self._seed = check_alpha(alpha), check_count("seed", seed)
        reps = check_count("reps", reps, 1, _MOST_REPS)
        hypothesis = read_hypothesis(fit.sample.design, given)
        self._draws = draws = bootstrap(fit, hypothesis, reps, self._seed)
        self._names, self._kind = (
            spelt_constraints(fit.sample.design, hypothesis),
            fit.covariance.cov_type,
        )
        self._dropped_notes = fit.sample.counts.dropped_notes()
        null = float(hypothesis.values[0])
        super().__init__(
            effect=draws.effect,
            sd=draws.sd,
            statistic=(draws.effect - null) / draws.sd,
            pvalue=draws.pvalue(null),
            reps=draws.terms.shape[1],
        )
        for caution in self._cautions():
            warn(caution)

    def conf_int(self, alpha: float | None = None) -> Array:
        """The least and greatest d whose p-value exceeds alpha, by default that of the call.

        An end is infinite if no value on that side is rejected.
        """
        return self._draws.interval(self._level(alpha))

    def summary(self, alpha: float | None = None) -> Summary:
        """A printable table of the test and its interval."""
        alpha = self._level(alpha)
        row = [self.effect, self.sd, self.statistic, self.pvalue, *self.conf_int(alpha)]
        grid = coefficient_grid(self._names, np.array([row]), alpha)
        if not self.pvalue:  # which shows only that p is below about 1 / reps
            cells = list(grid.rows[0])
            cells[grid.headers.index("p-value")] = Figure(f"<{1 / self.reps:.2g}", "0.0")
            grid = replace(grid, rows=[cells])
        return Summary(Document("Wild cluster bootstrap", [grid], self._notes()))

    def _level(self, alpha: float | None) -> float:
        return self._alpha if alpha is None else check_alpha(alpha)

    def _notes(self) -> list[str]:
        weights = _WEIGHTS[self._draws.weights].format(counted(self.reps, "draw"), self._seed)
        notes = [
            f"The p-value is from {weights} on {self._draws.clusters:,} clusters, with the "
            "null imposed. The interval holds the values that this test does not reject."
        ]
        if self._kind != "cluster":
            notes.append(
                f"The standard error and score are the usual clustered ones (CR1), not the fit's "
                f"{self._kind}."
            )
        return notes + self._cautions() + self._dropped_notes

    def _cautions(self) -> list[str]:
        return [f"The figures are NaN: {self._draws.withheld}"] if self._draws.withheld else []

    def _display(self) -> Document:
        return self.summary()._document
