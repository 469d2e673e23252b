"""The tuning that every method shares: tabulate a family's models, then choose one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np

from esl_linear._checks import check_choice, counted, listing, warn
from esl_linear._data.folds import (
    FOLD_FOR_EACH_UNIT,
    Folds,
    fold_moments,
    is_count,
    is_splitter,
)
from esl_linear._data.sample import Sample
from esl_linear._inference import criteria
from esl_linear._inference.fit import least_squares_fit, total_squares
from esl_linear._inference.held_out import (
    cross_validation_errors,
    validation_moments,
)
from esl_linear._linalg.family import Candidates, Family, LazyMatrix, descending
from esl_linear._linalg.moments import Moments, quotient
from esl_linear._methods.tuning.choice import (
    CRITERIA,
    HELD_OUT,
    METHODS,
    SAME_SCORE,
    Options,
    Selection,
    Tuning,
    choose,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

F = TypeVar("F", bound=Family)


@dataclass
class Tuner(Generic[F]):
    """One tuned method on one sample: it tabulates the method's models, and chooses one.

    ``train`` takes the moments of some rows and their share of all the rows, and returns the
    method's family of models on them.
    """

    sample: Sample
    method: str
    train: Callable[[Moments, float], F]
    standardize: bool | None = None
    # For a method that can find its leave-one-out error without refitting, as ridge can.
    make_leave_one_out: Callable[[Sample, F], Callable[[Array], Array]] | None = None

    @cached_property
    def family(self) -> F:
        """The method's models on all the rows."""
        return self.train(self.sample.moments, 1.0)

    def path(self, options: Options, grid: Array | None = None) -> Tuning:
        """Return every model with its criteria, and none chosen."""
        if options.folds is None and options.seed:
            raise EslLinearError("seed has no effect without folds. Add folds=10, or leave it out.")
        if options.folds is None and options.groups is not None:
            raise EslLinearError("groups has no effect without folds. Add folds=10.")
        if options.held_out and "cv" not in METHODS[self.method].criteria:
            raise EslLinearError(
                f"direction={self.method!r} stops by AIC or BIC, so it has no model of each size "
                "to validate. Use direction='forward' or 'backward', or best_subset."
            )
        values = self.family.grid(options.held_out) if grid is None else grid
        return self._tabulate(values, self._reduce_held_out_rows(options))

    def fix_at(self, name: str, value: float, options: Options) -> Tuning:
        """Return the path, with the model chosen that the user fixed by the argument ``name``."""
        options.refuse_beside(name)
        grid = self.family.grid()
        values = grid if value in grid else descending(grid, value)
        chosen = int(np.argmax(values == value))
        return replace(self._tabulate(values), chosen=chosen, selection=Selection(name))

    def fit_only(self, name: str, value: float, options: Options) -> tuple[Tuning, Candidates]:
        """Return the chosen row of ``fix_at`` and its model, without the rest of the path."""
        options.refuse_beside(name)
        values = np.array([value])
        model = self.family.at(values)
        tuning = self._record(values, model, model.described | self._scores(model))
        return replace(tuning, chosen=0, selection=Selection(name)), model

    def choose_by_criterion(self, options: Options, grid: Array | None = None) -> Tuning:
        """Return the path, with the model chosen that is best by ``options.select``."""
        select, options = self._settle_options(options)
        values = self.family.grid(options.held_out) if grid is None else grid
        reduced = self._reduce_held_out_rows(options)
        tuning = self._tabulate(values, reduced)
        if np.isnan(tuning.table[CRITERIA[select].column]).all():
            raise _undefined_criterion_error(select, "every model fits exactly", HELD_OUT)
        if grid is None and select not in HELD_OUT:
            tuning = self._refine(tuning, values, select)
        selection = Selection(select)
        if reduced.folds:
            selection = _selection_by_folds(options, reduced.folds)
        tuning = replace(tuning, chosen=choose(tuning.table, select, options.rule))
        if select in ("gcv", "aicc") and self.method != "ridge":
            self._warn_if_overfitted(select, tuning.value("edf"))
        return replace(tuning, selection=selection, options=reduced)

    def _settle_options(self, options: Options) -> tuple[str, Options]:
        """Check the options, and return the criterion and the options with their defaults."""
        method = METHODS[self.method]
        undefined = self._undefined_criteria
        working = [name for name in method.criteria if name not in undefined]
        default = "cv" if method.default in undefined and "cv" in working else method.default
        if default == "loocv" and self.sample.unit:  # other rows of its unit would predict a row
            default = "cv"
        select = default if options.select is None else options.select
        check_choice("select", select, method.criteria)
        if select in undefined:
            raise _undefined_criterion_error(select, undefined[select], working)
        options = replace(options, select=select)
        options.check()
        if select == "loocv" and self.sample.unit:
            return "cv", replace(options, select="cv", folds=FOLD_FOR_EACH_UNIT)
        if select == "cv" and options.folds is None:
            options = replace(options, folds=max(min(10, self.sample.counts.used), 2))
        return select, options

    @cached_property
    def _undefined_criteria(self) -> dict[str, str]:
        """The criteria that have no value on these data, each with the reason."""
        nobs = self.sample.moments.nobs
        count = len(self.sample.design.columns)
        if nobs <= count:
            why = f"the full model has {counted(count, 'coefficient')} for {counted(nobs, 'row')}"
            return {name: why for name, known in CRITERIA.items() if known.needs_spare_rows}
        if not self.full_variance > 0:
            return {"cp": "the full model fits exactly, so it gives no estimate of the variance"}
        return {}

    @cached_property
    def full_variance(self) -> float:
        """σ̂² of the model of all the terms."""
        return least_squares_fit(self.sample).sigma2

    @cached_property
    def leave_one_out(self) -> Callable[[Array], Array]:
        """A function from tuning values to their models' leave-one-out errors."""
        assert self.make_leave_one_out is not None
        return self.make_leave_one_out(self.sample, self.family)

    def leave_one_unit_out(self, values: Array) -> Array:
        """Return the error of these models when each unit is predicted from all the others."""
        return self._cross_validate(values, fold_moments(self.sample, FOLD_FOR_EACH_UNIT, 0))[0]

    def _reduce_held_out_rows(self, options: Options) -> Options:
        """Return the options with the folds and the validation set reduced to moments."""
        folds = options.folds
        validation = options.validation
        if not isinstance(folds, Folds | None):
            folds = fold_moments(self.sample, folds, options.seed, options.groups)
            if folds.warning:
                warn(folds.warning)
        if not isinstance(validation, Moments | None):
            validation = validation_moments(self.sample, validation)
        return Options(options.select, folds, None, options.rule, validation)

    def _tabulate(self, values: Array, options: Options | None = None) -> Tuning:
        """Return the path at these tuning values, with any held-out errors in the options."""
        places = self.family.placed(values)
        models = self.family.at(values)
        table = places | models.described | self._scores(models)
        if options and options.folds:
            table["cv_mse"], table["cv_se"] = self._cross_validate(values, options.folds)
        if options and (rows := options.validation):
            table["val_mse"] = models.squared_errors(rows) / rows.weight
        # Only the path of their choice has these criteria.
        if options and options.select in ("loocv", "aicc"):
            table[options.select] = self._scores_at(options.select, values)
        return self._record(values, models, table)

    def _record(self, values: Array, models: Candidates, figures: dict[str, Array]) -> Tuning:
        """Return the record of these models and their figures, with none chosen."""
        design = self.sample.design
        moments = self.sample.moments
        table = {METHODS[self.method].parameter: values, **figures}
        coefs = LazyMatrix(len(values), partial(_path_coefs, models, design.columns[0]))
        spreads = moments.spreads[design.columns] / moments.weight**0.5
        formula = design.formula.text
        return Tuning(self.method, formula, table, coefs, design.names, spreads, self.standardize)

    def _scores(self, models: Candidates) -> dict[str, Array]:
        """Return the models' RSS, R² and information criteria, which need no held-out rows."""
        sample = self.sample
        tss = total_squares(self.sample)
        null = np.abs(models.rss - tss) <= SAME_SCORE * tss  # so that R² is 0, not −2e-16
        models = replace(models, rss=np.where(null, tss, models.rss))
        scores = {"edf": models.edf, "rss": models.rss, "rsquared": 1 - quotient(models.rss, tss)}
        if "rsquared_adj" in METHODS[self.method].criteria:
            scores["rsquared_adj"] = criteria.rsquared_adj(sample, models, tss)
        variance = np.nan if "cp" in self._undefined_criteria else self.full_variance
        scores["aic"] = criteria.aic(sample, models)
        scores["bic"] = criteria.bic(sample, models)
        scores["cp"] = criteria.mallows_cp(sample, models, variance)
        scores["gcv"] = criteria.gcv(sample, models)
        return scores | {
            n: np.full(len(null), np.nan) for n in self._undefined_criteria if n in scores
        }

    def _scores_at(self, select: str, values: Array) -> Array:
        """Return the criterion ``select`` for the models at these tuning values."""
        family = self.family
        if select == "loocv":
            return self.leave_one_out(values)
        if select == "aicc":
            return criteria.aicc(self.sample, family.at(values))
        return self._scores(family.at(values))[select]

    def _cross_validate(self, values: Array, folds: Folds) -> tuple[Array, Array]:
        """Return the cross-validated errors at these tuning values, and their standard errors."""
        finished = []

        def train(moments: Moments) -> Candidates:
            """Return the models on a fold's training rows, noting if the search finished."""
            family = self.train(moments, moments.nobs / self.sample.moments.nobs)
            finished.append(family.finished)
            return family.at(values)

        errors = cross_validation_errors(folds, train)
        if self.family.finished and not all(finished):
            warn(
                f"In {finished.count(False)} of {len(folds)} folds, which share time_limit, the "
                "search stopped early, so their prediction errors are those of the best subsets "
                "found so far. Raise time_limit."
            )
        return errors

    def _refine(self, tuning: Tuning, grid: Array, select: str) -> Tuning:
        """Return the path, with one more row if a better model lies between two of its rows."""
        scores = tuning.table[select]
        best = choose(tuning.table, select)
        if not np.isfinite(scores[best]):
            return tuning
        found = self.family.refined(grid, best, partial(self._scores_at, select))
        value, score = found or (grid[best], scores[best])
        if not score < scores[best] or value in grid:
            return tuning
        finer = self._tabulate(descending(grid, value))
        # The scores are not computed again, as that may take a pass over the rows.
        scores = np.insert(scores, np.count_nonzero(grid > value), score)
        return replace(finer, table={**finer.table, select: scores})

    def _warn_if_overfitted(self, select: str, edf: float) -> None:
        """Warn if GCV or AICc spent over half the rows, on data with more columns than rows.

        Some of so many columns always fit the noise, and those criteria do not allow for it.
        """
        if "aic" in self._undefined_criteria and edf > (nobs := self.sample.moments.nobs) / 2:
            warn(
                f"{'GCV' if select == 'gcv' else 'AICc'} chose a model with {edf:.0f} degrees of "
                f"freedom for {nobs:,} rows. With more columns than rows, "
                "it favours models that fit the noise. Use select='cv'."
            )


def _path_coefs(models: Candidates, first: int) -> Array:
    """Return a row of coefficients for each model, from the design's column ``first`` on."""
    return models.params()[:, first:]


def _selection_by_folds(options: Options, reduced: Folds) -> Selection:
    """Return the record of a choice by the folds that these options gave."""
    folds = options.folds
    grouped = reduced.grouped
    shuffled = is_count(folds) or getattr(folds, "shuffle", False) is True
    return Selection(
        "cv",
        rule=options.rule or "min",
        folds=len(reduced),
        random=shuffled and not grouped,
        grouped=grouped or None,
        splitter=type(folds).__name__ if is_splitter(folds) else None,
    )


def warn_at_end(tuning: Tuning, remedies: dict[int, str]) -> None:
    """Warn if the best model is at an end where the user's options cut the path short.

    ``remedies`` has the advice to give, by the row of each such end.
    """
    assert tuning.selection is not None
    parameter = METHODS[tuning.method].parameter
    rows = {tuning.chosen, choose(tuning.table, tuning.selection.by)}
    for row in [row for row in remedies if row in rows][:1]:
        warn(
            f"The choice is at {parameter}={tuning.table[parameter][row]:g}, where the path "
            f"was cut short, so a better model may lie beyond it. {remedies[row]}."
        )


def _undefined_criterion_error(select: str, why: str, working: Sequence[str]) -> EslLinearError:
    """Return the error for a criterion that has no value, which names those that do work."""
    remedy = f"Use select={listing(working)}." if working else "Use direction='forward'."
    return EslLinearError(f"select={select!r} is undefined here: {why}. {remedy}")
