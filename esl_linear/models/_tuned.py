"""The tuning that ridge, subsets, lasso, PCR and PLS share. Each supplies only its family."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from esl_linear._checks import check_choice, counted, warn
from esl_linear._data.folds import fold_moments
from esl_linear._inference.covariance import quotient
from esl_linear._inference.fit import information, least_squares_fit, spans_constant, total_squares
from esl_linear._inference.validation import cross_validated, validated
from esl_linear._linalg.family import Candidates, Family
from esl_linear._linalg.moments import Moments
from esl_linear._types import Array
from esl_linear.errors import EslLinearError
from esl_linear.models._choice import HELD_OUT, INFORMATION, Choice, undefined
from esl_linear.results._model import Model
from esl_linear.results._path import Path

_NEED_SPARE_ROWS = ("aic", "bic", "cp", "rsquared_adj")


class TunedModel(Model):
    """A path of models from simple to complex, and the means to choose one."""

    _parameter: ClassVar[str]  # the first column of the path's table
    _axis: ClassVar[str]  # the column that its plot is drawn against
    _default = "cv"
    _criteria: tuple[str, ...] = (*INFORMATION, *HELD_OUT)
    _title: str

    def _family(self, moments: Moments) -> Family:
        """The method, applied to the rows of some moments."""
        raise NotImplementedError

    @cached_property
    def _whole(self) -> Any:
        return self._family(self._sample.moments)

    def path(self, *, folds: Any = None, seed: int = 0, validation: Any = None) -> Path:
        """Every model, with its fit and criteria.

        Parameters
        ----------
        folds : int, str or vector, optional
            Add ``cv_mse`` and ``cv_se``, from a number of random folds, the name of a column
            of fold labels, or a label for each row.
        seed : int
            The seed of random folds.
        validation : table, optional
            Add ``val_mse``, the error on these rows.
        """
        return self._unchosen(None, Choice(None, folds, seed, None, validation))

    def _unchosen(self, grid: Array | None, options: Choice) -> Path:
        if options.folds is None and options.seed:
            raise EslLinearError("seed has no effect without folds. Add folds=10, or leave it out.")
        values = self._grid(options) if grid is None else grid
        return self._path(values, options, self._folds(options))

    def _fixed(self, name: str, value: float, options: Choice) -> Path:
        """The path through a model that the user chose, by the argument ``name``."""
        options.refuse_beside(name)
        values = self._including(self._grid(options), value)
        path = self._path(values, options, None)
        return replace(path, _chosen=int(np.argmax(values == value)), _reason=f"fixed by {name}=")

    def _selected(self, grid: Array | None, choice: Choice) -> Path:
        """The path, with the model that a criterion chooses."""
        choice = self._settled(choice)
        values, folds = self._grid(choice) if grid is None else grid, self._folds(choice)
        path = self._path(values, choice, folds)
        if np.isnan(path._columns[choice.column]).all():
            raise undefined(str(choice.select), "every model fits exactly", HELD_OUT)
        if grid is None:
            path = self._refined(path, choice)
        chosen, best = choice.rows(path._columns)
        self._check_ends(path._columns[self._parameter], grid is not None, {chosen, best})
        if choice.select == "gcv":
            self._check_spare_rows(path._columns["edf"][chosen])
        reason = choice.reason(len(folds or ()))
        return replace(path, _criterion=choice.column, _chosen=chosen, _reason=reason)

    def _settled(self, choice: Choice) -> Choice:
        """The choice with its defaults filled in, once it is known to be possible."""
        problems = self._undefined
        working = [name for name in self._criteria if name not in problems]
        if choice.select is None:
            fallback = self._default in problems and "cv" in working
            choice = replace(choice, select="cv" if fallback else self._default)
        check_choice("select", choice.select, self._criteria)
        if choice.select in problems:
            raise undefined(choice.select, problems[choice.select], working)
        choice.check()
        if choice.select == "cv" and choice.folds is None:
            return replace(choice, folds=max(min(10, self._sample.moments.nobs), 2))
        return choice

    @cached_property
    def _undefined(self) -> dict[str, str]:
        """The criteria that have no value on these data, and why."""
        nobs, count = self._sample.moments.nobs, len(self._sample.design.columns)
        if nobs <= count:
            why = f"the full model has {counted(count, 'coefficient')} for {counted(nobs, 'row')}"
            return dict.fromkeys(_NEED_SPARE_ROWS, why)
        if not self._full_variance > 0:
            return {"cp": "the full model fits exactly, so it gives no estimate of the variance"}
        return {}

    @cached_property
    def _full_variance(self) -> float:
        return least_squares_fit(self._sample).sigma2

    def _folds(self, options: Choice) -> list[Moments] | None:
        if options.folds is None:
            return None
        folds, doubt = fold_moments(self._sample, options.folds, options.seed)
        if doubt:
            warn(doubt)
        return folds

    def _path(self, values: Array, options: Choice, folds: list[Moments] | None) -> Path:
        sample, models = self._sample, self._whole.at(values)
        table = {self._parameter: values, **models.described, **self._scores(models)}
        if folds is not None:
            table["cv_mse"], table["cv_se"] = self._cross_validated(values, folds)
        if options.validation is not None:
            table["val_mse"] = validated(sample, options.validation, models)
        return self._as_path(table, models)

    def _cross_validated(self, values: Array, folds: list[Moments]) -> tuple[Array, Array]:
        return cross_validated(folds, lambda moments: self._family(moments).at(values))

    def _as_path(self, table: dict[str, Any], models: Candidates) -> Path:
        design, moments = self._sample.design, self._sample.moments
        preferred = ("cv_mse", "val_mse", self._default, "gcv", "rss")
        shown = next(n for n in preferred if n in table and not np.isnan(table[n]).all())
        return Path(
            f"{self._title}: {self.formula}",
            table,
            models.params()[:, design.columns],
            design.names,
            moments.spreads[design.columns] / moments.weight**0.5,
            self._axis if self._axis in table else next(iter(table)),
            shown,
        )

    def _scores(self, models: Candidates) -> dict[str, Array]:
        """The figures that need no further rows."""
        sample, rss = self._sample, models.rss
        nobs, trace = sample.moments.nobs, models.edf + sample.design.formula.intercept
        centred, tss = self._total
        rss = np.where(np.abs(rss - tss) <= 1e-14 * tss, tss, rss)  # so that R² is 0, not −2e-16
        scores = {"edf": models.edf, "rss": rss, "rsquared": 1 - quotient(rss, tss)}
        if "rsquared_adj" in self._criteria:
            scores["rsquared_adj"] = 1 - quotient(
                quotient(rss, nobs - trace) * (nobs - centred), tss
            )
        variance = np.nan if "cp" in self._undefined else self._full_variance
        spare = nobs - trace if models.df_resid is None else models.df_resid
        scores |= {name: information(name, sample, rss, trace) for name in ("aic", "bic")}
        scores["cp"] = rss / variance - nobs + 2 * trace
        scores["gcv"] = nobs * quotient(quotient(rss, spare), spare)
        return {
            n: np.full(len(rss), np.nan) if n in self._undefined else v for n, v in scores.items()
        }

    @cached_property
    def _total(self) -> tuple[bool, float]:
        centred = spans_constant(self._sample)
        return centred, total_squares(self._sample, centred)

    def _grid(self, options: Choice) -> Array:
        """The default values of the tuning parameter."""
        return self._whole.grid

    def _including(self, values: Array, value: float) -> Array:
        """A grid with one more value."""
        return values

    def _refined(self, path: Path, choice: Choice) -> Path:
        """The path, with any better model between two of its rows."""
        return path

    def _cut_short(self, values: Array, users: bool) -> dict[int, str]:
        """The rows at which the user's options end the path early, each with its remedy."""
        return {}

    def _check_spare_rows(self, edf: float) -> None:
        """Among more columns than rows, some always fit the noise, and GCV does not see it."""
        if "aic" in self._undefined and edf > (nobs := self._sample.moments.nobs) / 2:
            warn(
                f"GCV chose a model with {edf:.0f} degrees of freedom for {nobs:,} rows. With more "
                "columns than rows it favours models that fit the noise. Use select='cv'."
            )

    def _check_ends(self, values: Array, users: bool, rows: set[int]) -> None:
        for row, remedy in self._cut_short(values, users).items():
            if row in rows:
                warn(
                    f"The choice rests on {self._parameter}={values[row]:g}, where the path was "
                    f"cut short, so a better model may lie beyond it. {remedy}."
                )
                return
