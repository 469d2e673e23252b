"""A model that is chosen from a path."""

from typing import Any, Generic

from esl_linear._estimation.options import Options
from esl_linear._estimation.tuner import F, Tuner
from esl_linear.results._model import Model
from esl_linear.results._path import Path


class TunedModel(Model, Generic[F]):
    """A path of models from simple to complex, and the means to choose one."""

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
        return Path(self._tuner.path(Options(None, folds, seed, None, validation, groups)))

    @property
    def _family(self) -> F:
        return self._tuner.family
