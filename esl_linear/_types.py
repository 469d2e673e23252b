"""Types shared by every layer."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
# A value for each row, such as its weight or its group: a column's name, or the values themselves.
RowValues: TypeAlias = str | ArrayLike
# Linear constraints: text, a dict of values by coefficient, a matrix C, or a pair (C, d).
Constraints: TypeAlias = (
    str | Sequence[str] | Mapping[str, float] | ArrayLike | tuple[ArrayLike, ArrayLike]
)

Missing: TypeAlias = Literal["drop", "raise", "none"]
Unseen: TypeAlias = Literal["raise", "nan", "average"]
Singletons: TypeAlias = Literal["drop", "keep"]
CovType: TypeAlias = Literal[
    "nonrobust", "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "HAC", "fixed scale"
]
Select: TypeAlias = Literal[
    "aic", "aicc", "bic", "cp", "gcv", "loocv", "rsquared_adj", "cv", "validation"
]
Rule: TypeAlias = Literal["min", "1se"]
Adjust: TypeAlias = Literal[
    "tukey", "dunnett", "holm", "bonferroni", "sidak", "fdr", "scheffe", "none"
]
Scale: TypeAlias = Literal["link", "response"]
Alternative: TypeAlias = Literal["two-sided", "greater", "less"]


class ReadOnly:
    """A result whose public attributes cannot be set."""

    def __init__(self, **attributes: object) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Cannot assign to {name!r}: results are read-only.")
        super().__setattr__(name, value)
