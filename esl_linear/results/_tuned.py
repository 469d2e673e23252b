"""The results of a model that was chosen from a path."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from esl_linear._estimation.tuning import Tuning
from esl_linear._report import numbers
from esl_linear._report.document import Fact
from esl_linear._wording.notes import fold_notes
from esl_linear.results._base import Results
from esl_linear.results._model import Model
from esl_linear.results._path import Path

# For each way to choose by held-out error: its columns of the path, with their labels.
_HELD_OUT = {
    "cv": {"cv_mse": "Cross-validated MSE", "cv_se": "Its standard error"},
    "validation": {"val_mse": "Validation MSE"},
    "loocv": {"loocv": "Leave-one-out MSE"},
}

LaterPath = Callable[[], Tuning] | None


class TunedResults(Results):
    """A fit, with the path that it lies on.

    If ``tuning`` has the chosen model alone, ``whole`` gives the path when it is first needed.
    """

    def __init__(self, model: Model, fit: Any, tuning: Tuning, whole: LaterPath = None) -> None:
        super().__init__(model, fit)
        self._tuning, self._whole = tuning, whole

    @cached_property
    def _whole_tuning(self) -> Tuning:
        if self._whole is None:
            return self._tuning
        whole = self._whole()
        return replace(self._tuning, table=whole.table, coefs=whole.coefs, chosen=whole.chosen)

    @property
    def path(self) -> Path:
        """The method's models from simple to complex, with this one marked."""
        return Path(self._whole_tuning)

    @property
    def cv_mse(self) -> float:
        """This model's cross-validated mean squared error; NaN if it was not chosen by folds."""
        return self._from_folds("cv_mse")

    @property
    def cv_se(self) -> float:
        """The standard error of ``cv_mse``: sd(folds' MSEs) / √K."""
        return self._from_folds("cv_se")

    def _from_folds(self, column: str) -> float:
        selection = self._tuning.selection
        return float(self._tuning.value(column) if selection and selection.folds else "nan")

    @property
    def _saved_tuning(self) -> Tuning:
        return self._whole_tuning

    def _facts(self) -> list[list[Fact]]:
        tuning, (rows, *others) = self._tuning, super()._facts()
        labels = _HELD_OUT.get(tuning.selection.by, {}) if tuning.selection else {}
        held_out = [(label, numbers.number(tuning.value(n))) for n, label in labels.items()]
        return [held_out + rows, *others]

    def _residual_notes(self) -> list[str]:
        return super()._residual_notes() + fold_notes(self._fit, self._tuning.selection)
