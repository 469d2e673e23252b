"""The options for tuning, the record of a path of models, and the rule that chooses one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np

from esl_linear._checks import check_choice, check_count, listing
from esl_linear._inference.criteria import price_of
from esl_linear._linalg.family import LazyMatrix
from esl_linear._types import Array, RowValues, Select
from esl_linear.errors import EslLinearError


@dataclass(frozen=True)
class Options:
    """How to choose a model. None means that an option was not given."""

    select: str | None = None
    folds: Any = None  # as the user gave them, or later as ``Folds``
    seed: int | None = None
    rule: str | None = None
    validation: Any = None  # a table, or later its ``Moments``
    groups: RowValues | None = None

    def __post_init__(self) -> None:
        """Check the types at once, since a vector cannot even be compared with a default."""
        if not isinstance(self.select, str | None):
            check_choice("select", self.select, get_args(Select))
        if self.seed is not None:
            check_count("seed", self.seed)

    @property
    def held_out(self) -> bool:
        """Whether the models are to be tried on rows that they were not fitted on."""
        return self.folds is not None or self.validation is not None

    def refuse_beside(self, name: str) -> None:
        """Raise an error if any option is given, since the argument ``name`` fixes the model."""
        if given := [option for option, value in vars(self).items() if value is not None]:
            raise EslLinearError(
                f"{name}= fixes the model, so {listing(given)} would have no effect. "
                "Give one or the other."
            )

    def check(self) -> None:
        """Raise an error for any option that the criterion would ignore."""
        if self.rule is not None:
            check_choice("rule", self.rule, ("min", "1se"))
        rule = None if self.rule == "min" else self.rule
        options = {"folds": self.folds, "groups": self.groups, "seed": self.seed, "rule": rule}
        for name, value in {**options, "validation": self.validation}.items():
            owner = "cv" if name in options else "validation"
            if value is not None and self.select != owner:
                raise EslLinearError(
                    f"{name}= has no effect with select={self.select!r}. "
                    f"Use select={owner!r}, or leave it out."
                )
        if self.select == "validation" and self.validation is None:
            raise EslLinearError("select='validation' needs validation=frame. See split().")


def one_of(**given: Any) -> tuple[str, Any] | None:
    """Return the name and value of the one argument that is not None, if any. Two are an error."""
    named = [(name, value) for name, value in given.items() if value is not None]
    if len(named) > 1:
        raise EslLinearError(f"{listing(dict(named))} each fix the model. Give only one.")
    return named[0] if named else None


SAME_SCORE = 1e-14  # scores or sums of squares this close, in proportion, differ only by rounding


class Criterion(NamedTuple):
    """A way to choose: the column of a path that it minimises, and its name in words."""

    column: str
    name: str
    needs_spare_rows: bool = False  # it is undefined unless there are more rows than columns
    sign: int = 1  # −1 if larger is better


CRITERIA = {
    "aic": Criterion("aic", "AIC", True),
    "aicc": Criterion("aicc", "AICc"),
    "bic": Criterion("bic", "BIC", True),
    "cp": Criterion("cp", "Mallows' Cp", True),
    "gcv": Criterion("gcv", "generalised cross-validation (GCV)"),
    "loocv": Criterion("loocv", "leave-one-out cross-validation"),
    "rsquared_adj": Criterion("rsquared_adj", "adjusted R-squared", True, sign=-1),
    "cv": Criterion("cv_mse", "cross-validation"),
    "validation": Criterion("val_mse", "the error on a validation set"),
}
HELD_OUT = ("cv", "validation")
_INFORMATION = ("aic", "bic", "cp", "gcv")
_OF_SUBSETS = (*_INFORMATION, "rsquared_adj", *HELD_OUT, "aicc")


class Method(NamedTuple):
    """What sets a tuned method apart, besides its family of models."""

    name: str
    parameter: str  # the first column of its path
    axis: str  # the column that its plot is drawn against
    default: str  # its criterion, unless the user names one
    criteria: tuple[str, ...] = (*_INFORMATION, *HELD_OUT, "aicc")


METHODS = {
    "ridge": Method("Ridge", "lam", "edf", "loocv", (*_INFORMATION, "loocv", *HELD_OUT, "aicc")),
    "lasso": Method("Lasso", "lam", "fraction", "cv"),
    "elastic_net": Method("Elastic net", "lam", "fraction", "cv"),
    "pcr": Method("Principal components regression", "n_components", "n_components", "cv"),
    "pls": Method("Partial least squares", "n_components", "n_components", "cv", HELD_OUT),
    "best_subset": Method("Best subset", "size", "size", "bic", _OF_SUBSETS),
    "forward": Method("Forward stepwise", "size", "size", "bic", _OF_SUBSETS),
    "backward": Method("Backward stepwise", "size", "size", "bic", _OF_SUBSETS),
    "both": Method("Two-way stepwise", "step", "step", "bic", ("aic", "bic")),
}


class Selection(NamedTuple):
    """How a model was chosen: ``by`` a criterion, or by the argument that fixed it."""

    by: str
    size: int | None = None
    rule: str | None = None
    folds: int | None = None
    instead_of: str | None = None  # only in old files: the criterion that failed on these data
    random: bool | None = None  # whether the folds were drawn at random
    grouped: bool | None = None  # whether each group was kept in one fold
    splitter: str | None = None  # the class that made the folds

    @property
    def description(self) -> str:
        """The selection in words, to follow "The model was"."""
        if self.by not in CRITERIA:
            return f"fixed by {self.by}={'' if self.size is None else self.size}"
        if self.instead_of:
            failed = CRITERIA[self.instead_of].name
            return f"chosen by {CRITERIA[self.by].name}, as rows of high leverage misled {failed}"
        if self.by != "cv":
            return f"chosen by {CRITERIA[self.by].name}"
        rule = "the one-standard-error rule" if self.rule == "1se" else "the least error"
        how = " of whole groups" if self.grouped else ""
        if self.splitter:
            how += f" ({self.splitter})"
        return f"chosen by {self.folds}-fold cross-validation{how}, with {rule}"


@dataclass(frozen=True)
class Tuning:
    """A method's models from simple to complex, and the one that was chosen, if any."""

    method: str
    formula: str
    table: dict[str, Any]  # the columns of ``Path.table``
    coefs: Array | LazyMatrix  # a row for each model
    names: list[str]  # of the coefficients
    spreads: Array  # the sd of each coefficient's column
    standardize: bool | None = None
    chosen: int | None = None
    selection: Selection | None = None
    l1_ratio: float | None = None  # of the elastic net
    options: Options | None = None  # those that made the choice; a saved fit has none

    def value(self, column: str) -> Any:
        """Return the chosen model's entry in one column of the table."""
        return self.table[column][self.chosen]

    @property
    def timed_out(self) -> bool:
        """Whether a time limit ended the search before every model was proved to be the best."""
        return "optimal" in self.table and not self.table["optimal"].all()

    @property
    def reason(self) -> str:
        """How the model was chosen, in words."""
        return self.selection.description if self.selection else ""

    @property
    def criterion(self) -> str:
        """The column that chose the model, or else the best guide to choosing one."""
        if self.selection and self.selection.by in CRITERIA:
            return CRITERIA[self.selection.by].column
        preferred = ("cv_mse", "val_mse", METHODS[self.method].default, "gcv")
        known = (n for n in preferred if n in self.table and not np.isnan(self.table[n]).all())
        return next(known, "rss")


class TieRule(NamedTuple):
    """How a criterion trades RSS against size, which lets a search skip models that cannot win."""

    select: str | None
    nobs: int
    variance: float = math.nan  # the full model's σ̂², which only Mallows' Cp uses

    @np.errstate(all="ignore")  # with no residual degrees of freedom, a criterion has no value
    def tying_rss(self, rss: float, rank: int, ranks: Array) -> Array:
        """Return the RSS at which models of these ``ranks`` tie with one of this RSS and rank.

        For held-out error, or a fixed size, the RSS itself is returned.
        """
        n = self.nobs
        match self.select:
            case "aic" | "bic":
                return rss * np.exp(price_of(self.select, n) * (rank - ranks))
            case "aicc":  # whose penalty, 2k + 2k(k + 1) / (N − k − 1), is 2kN / (N − k − 1)
                return rss * np.exp(np.divide(2 * rank, n - rank - 1) - 2 * ranks / (n - ranks - 1))
            case "cp":
                return rss + 2 * self.variance * (rank - ranks)
            case "gcv":
                return rss * ((n - ranks) / (n - rank)) ** 2
            case "rsquared_adj":
                return rss * (n - ranks) / (n - rank)
        return np.full(np.shape(ranks), rss)


def choose(table: dict[str, Any], select: str, rule: str | None = None) -> int:
    """Return the row of the path that a criterion chooses. Of ties, the simplest model wins."""
    scores = table[CRITERIA[select].column] * CRITERIA[select].sign
    least = np.nanmin(scores)
    best = int(np.argmax(scores <= least + (SAME_SCORE * abs(least) if np.isfinite(least) else 0)))
    if rule == "1se":  # the first, and so the simplest, within one standard error of the best
        return int(np.argmax(scores <= scores[best] + table["cv_se"][best]))
    return best
