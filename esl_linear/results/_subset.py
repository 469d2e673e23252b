"""The results of a search among terms."""

from esl_linear._estimation.tuning import METHODS
from esl_linear.results._least_squares import OLSResults
from esl_linear.results._tuned import TunedResults


class SubsetResults(TunedResults, OLSResults):
    """The least-squares fit of the chosen terms, on the rows that all candidates were compared on.

    Its p-values and intervals treat the terms as given, and so overstate the evidence.

    Examples
    --------
    >>> from esl_linear import best_subset, datasets
    >>> best_subset("target ~ .", datasets.load("diabetes")).fit(size=2).model.formula
    'target ~ bmi + s5'
    """

    @property
    def terms(self) -> list[str]:
        """The chosen terms, without the intercept."""
        return list(self._tuning.value("terms"))

    @property
    def size(self) -> int:
        """The number of independent coefficients besides the intercept."""
        return int(self._tuning.value("size"))

    def _method_notes(self) -> list[str]:
        search = METHODS[self._tuning.method].name
        notes = [
            f"{search} selection, with the model {self._tuning.reason}. The p-values and "
            "intervals do not account for the selection, so they overstate the evidence."
        ]
        if "optimal" in self._tuning.table and not self._tuning.table["optimal"].all():
            notes.append("The time limit ended the search, so a better subset may exist.")
        return notes
