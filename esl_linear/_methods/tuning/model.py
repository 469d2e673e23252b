"""A model that is chosen from a path."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Generic, Self, TypeVar, cast

from esl_linear._data.folds import FoldsOption
from esl_linear._data.sample import Sample
from esl_linear._methods.tuning.choice import Options
from esl_linear._methods.tuning.path import Path
from esl_linear._methods.tuning.tuner import F, Tuner
from esl_linear._results.model import FitCall, Model
from esl_linear._types import RowValues

Method = TypeVar("Method", bound=Callable[..., Any])


def repeatable(fit: Method) -> Method:
    """Decorate a model's ``fit`` so that its results can repeat the call on other rows."""

    @wraps(fit)
    def fit_and_record(model: TunedModel[Any], **options: Any) -> Any:
        """Return the results of ``fit``, with a record of the model and the options."""
        results = fit(model, **options)
        results._fit_call = FitCall(model, options)
        return results

    return cast(Method, fit_and_record)


class TunedModel(Model, Generic[F]):
    """A path of models from simple to complex, and the means to choose one."""

    _is_resample = False  # True on a fold or a bootstrap draw, where only the estimates are used

    def __init__(self, tuner: Tuner[F]) -> None:
        super().__init__(tuner.sample)
        self._tuner = tuner

    def path(
        self,
        *,
        folds: FoldsOption | None = None,
        groups: RowValues | None = None,
        seed: int = 0,
        validation: object = None,
    ) -> Path:
        """List the method's models from simple to complex, without choosing one.

        Parameters
        ----------
        folds : int, str, vector or splitter, optional
            Add ``cv_mse`` and ``cv_se``, from a number of random folds, the name of a column
            of fold labels, a label for each row, or a scikit-learn splitter.
        groups : str or vector, optional
            A column's name or a label for each row. Each group stays in one fold.
        seed : int
            The seed of random folds.
        validation : table, optional
            Add ``val_mse``, the error on these rows.

        Returns
        -------
        Path
            Its ``table`` has each model's fit and criteria, and ``coefs`` their coefficients.
        """
        tuning = self._tuner.path(Options(None, folds, seed, None, validation, groups))
        return Path(tuning, self._sample.counts.dropped_notes())

    @property
    def _family(self) -> F:
        """The method's models on all the rows."""
        return self._tuner.family

    def _on(self, sample: Sample) -> Self:
        """Return the same method on other rows, or on another response."""
        model = copy.copy(self)
        model._is_resample = True
        model._sample = sample
        model._tuner = replace(self._tuner, sample=sample)
        return model

    def _on_moved_response(self, sample: Sample) -> Self:
        """Return the same method on a response that has moved within the span of X.

        Such a move leaves the full model's σ̂ as it is, so that is not computed again.
        """
        model = self._on(sample)
        model._tuner.full_variance = self._tuner.full_variance
        return model
