"""What the shrinkage methods share: standardised columns and, for two of them, a penalty."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from esl_linear._checks import check_flag, check_number, listing, warn
from esl_linear._data.folds import FoldsOption
from esl_linear._data.sample import Sample
from esl_linear._formula.design.recoding import find_terms
from esl_linear._inference.fit import PointFit, total_squares
from esl_linear._linalg.family import Candidates, descending
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import Moments
from esl_linear._methods.shrinkage.component_path import PrincipalFamily
from esl_linear._methods.shrinkage.lasso_path import LassoFamily
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._methods.tuning.choice import METHODS, Options, Tuning
from esl_linear._methods.tuning.model import TunedModel
from esl_linear._methods.tuning.path import Path
from esl_linear._methods.tuning.tuner import F, Tuner, warn_at_end
from esl_linear._results.warnings import constant_response
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError


def shrinkage_tuner(
    sample: Sample, method: str, family: Callable[[Standardized, float], F], standardize: bool
) -> Tuner[F]:
    """Return the tuner of a method that works on centred and perhaps scaled columns.

    ``family`` makes the method's models from those columns and their share of all the rows.
    """
    standardize = check_flag("standardize", standardize)
    if sample.design.width == 2:
        raise EslLinearError("The formula has no predictor to shrink. For a mean, use ols.")
    intercept = sample.design.formula.intercept
    keep = sample.unpenalised or ()
    columns = partial(Standardized, intercept=intercept, standardize=standardize, keep=keep)
    train = partial(_train_family, family, columns)
    return Tuner(sample, method, train, standardize)


def _train_family(
    family: Callable[[Standardized, float], F],
    columns: Callable[[Moments], Standardized],
    moments: Moments,
    share: float,
) -> F:
    """Return the method's models for the moments of a ``share`` of the rows."""
    return family(columns(moments), share)


def mark_unpenalised(sample: Sample, keep: str | Iterable[str] | None) -> Sample:
    """Return the sample with the columns of the terms ``keep`` marked as not penalised."""
    design = sample.design
    if not (places := find_terms(design, keep)):
        return sample
    terms = list(design.terms.values())
    if len(places) == len(terms):
        raise EslLinearError("keep names every term, which leaves nothing to penalise. Use ols.")
    columns = sorted(column for place in places for column in terms[place])
    constant = design.intercept_columns
    if len(aliased := least_squares(sample.moments, columns, constant).estimate.aliased):
        raise EslLinearError(
            f"Without a penalty, {listing(design.labels[j] for j in aliased)} cannot be separated "
            "from the other kept columns. Take its term out of keep, or out of the formula."
        )
    return replace(sample, unpenalised=tuple(columns))


def point_fit(
    sample: Sample,
    family: LassoFamily | PrincipalFamily,
    tuning: Tuning,
    model: Candidates | None = None,
) -> PointFit:
    """Return the fit, with no covariance, of the chosen model. Pass ``model`` if it is known."""
    model = model or family.at(np.array([tuning.value(METHODS[tuning.method].parameter)]))
    estimate = family.columns.estimate(model)
    tss = total_squares(sample)
    fit = PointFit(sample, estimate, tss, tss - estimate.rss)
    for warning in constant_response(fit):
        warn(warning)
    return fit


class PenalisedModel(TunedModel[F]):
    """A method that is tuned by a penalty λ."""

    def path(
        self,
        *,
        lam: ArrayLike | None = None,
        folds: FoldsOption | None = None,
        groups: RowValues | None = None,
        seed: int = 0,
        validation: object = None,
    ) -> Path:
        """Fit the model at every λ, from the largest to the smallest, without choosing one.

        Parameters
        ----------
        lam : list of float, optional
            The values of λ. By default they cover the whole path.
        folds : int, str, vector or splitter, optional
            Add ``cv_mse`` and ``cv_se``, from a number of random folds, the name of a column of
            fold labels, a label for each row, or a scikit-learn splitter.
        groups : str or vector, optional
            A column's name or a label for each row. Each group stays in one fold.
        seed : int
            The seed of random folds.
        validation : table, optional
            Add ``val_mse``, the mean squared error on these rows.

        Returns
        -------
        Path
            The coefficients and the criteria of each model, as tables and as a plot.
        """
        options = Options(None, folds, seed, None, validation, groups)
        tuning = self._tuner.path(options, _checked_penalties(lam))
        return Path(tuning, self._sample.counts.dropped_notes())

    def _tuned(self, lam: ArrayLike | None, options: Options) -> Tuning:
        """Return the path and the model chosen on it. ``lam`` is one λ, a grid, or None."""
        if lam is not None and not np.ndim(lam):
            return self._tuner.fix_at("lam", check_number("lam", lam), options)
        tuning = self._tuner.choose_by_criterion(options, grid := _checked_penalties(lam))
        if grid is not None:
            remedies = {}
            if grid[0] < self._tuner.family.grid()[0]:
                remedies[0] = "Add larger values to lam, or leave it out"
            if grid[-1] > 0:
                remedies[len(grid) - 1] = "Add smaller values to lam, or leave it out"
            warn_at_end(tuning, remedies)
        return tuning


def _checked_penalties(lam: ArrayLike | None) -> Array | None:
    """Return the user's values of λ from the largest down, or None if there are none."""
    if lam is None:
        return None
    values = [check_number("Each lam", value) for value in np.ravel(np.array(lam, object))]
    if not values:
        raise EslLinearError("lam is empty. Give at least one value, or leave it out.")
    return descending(np.array(values))
