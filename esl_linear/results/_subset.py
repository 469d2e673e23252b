"""The results of a search among terms."""

from __future__ import annotations

from dataclasses import dataclass

from esl_linear.results._path import Path
from esl_linear.results._regression import RegressionResults


@dataclass(frozen=True, eq=False, repr=False)
class SubsetResults(RegressionResults):
    """The least-squares fit of the chosen terms, on the rows that all candidates were compared on.

    Its p-values and intervals treat the terms as given, and so overstate the evidence.

    Examples
    --------
    >>> from esl_linear import best_subset, datasets
    >>> best_subset("target ~ .", datasets.load("diabetes")).fit(size=2).model.formula
    'target ~ bmi + s5'
    """

    path: Path

    @property
    def terms(self) -> list[str]:
        """The chosen terms, without the intercept."""
        return list(self.path._value("terms"))

    @property
    def size(self) -> int:
        """The number of independent coefficients besides the intercept."""
        return int(self.path._value("size"))

    def _method_notes(self) -> list[str]:
        search = self.path._title.partition(":")[0]
        notes = [
            f"{search} selection, with the model {self.path._reason}. The p-values and intervals "
            "do not account for the selection, so they overstate the evidence."
        ]
        if "optimal" in self.path._columns and not self.path._columns["optimal"].all():
            notes.append("The time limit ended the search, so a better subset may exist.")
        return notes
