"""A model that is chosen from a path."""

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from typing import Any, Generic, Self, TypeVar, cast

from esl_linear._checks import listing, suggestion
from esl_linear._data.sample import Sample
from esl_linear._methods.tuning.choice import Options
from esl_linear._methods.tuning.path import Path
from esl_linear._methods.tuning.tuner import F, Tuner
from esl_linear._results.model import FitCall, Model

Method = TypeVar("Method", bound=Callable[..., Any])


def repeatable(fit: Method) -> Method:
    """Let the results of a model's ``fit`` repeat it, with the same options, on other rows."""

    accepted = list(inspect.signature(fit).parameters)[1:]

    @wraps(fit)
    def recorded(model: TunedModel[Any], **options: Any) -> Any:
        _check_option_names(options, accepted)
        results = fit(model, **options)
        results._made = FitCall(model, options)
        return results

    return cast(Method, recorded)


def _check_option_names(given: Iterable[str], accepted: list[str]) -> None:
    """Raise a TypeError, with the name to use, if ``fit`` was given an option that it lacks."""
    for name in given:
        if name in accepted:
            continue
        advice = suggestion(name, accepted)
        if name in ("alpha", "alphas", "lambda_", "penalty") and "lam" in accepted:
            advice = (
                " The penalty is called lam, and its scale differs from other libraries'; see "
                "help(model.fit). Leave it out to have it chosen for you."
            )
        elif name == "cv":
            advice = " For cross-validation, use select='cv' with folds=."
        raise TypeError(
            f"fit() has no option {name!r}.{advice} Its options are {listing(accepted, 20)}."
        )


class TunedModel(Model, Generic[F]):
    """A path of models from simple to complex, and the means to choose one."""

    _is_resample = False  # True on a fold or a bootstrap draw, where only the estimates are used

    def __init__(self, tuner: Tuner[F]) -> None:
        super().__init__(tuner.sample)
        self._tuner = tuner

    def path(
        self, *, folds: Any = None, groups: Any = None, seed: int = 0, validation: Any = None
    ) -> Path:
        """Every model, with its fit and criteria.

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
        """
        tuning = self._tuner.path(Options(None, folds, seed, None, validation, groups))
        return Path(tuning, self._sample.counts.dropped_notes())

    @property
    def _family(self) -> F:
        return self._tuner.family

    def _on(self, sample: Sample) -> Self:
        """The same method on other rows, or another response."""
        model = copy.copy(self)
        model._is_resample = True
        model._sample, model._tuner = sample, replace(self._tuner, sample=sample)
        return model

    def _moved(self, sample: Sample) -> Self:
        """The same, for a response that has moved within the span of X, which leaves σ̂ as it is."""
        model = self._on(sample)
        model._tuner.full_variance = self._tuner.full_variance
        return model
