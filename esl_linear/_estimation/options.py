"""The tuning options of ``fit`` and ``path``, and their checks."""

from dataclasses import dataclass
from typing import Any, get_args

from esl_linear._checks import check_choice, check_count, listing
from esl_linear._types import Select
from esl_linear.errors import EslLinearError


@dataclass(frozen=True)
class Options:
    """How to choose a model. None means that an option was not given."""

    select: str | None = None
    folds: Any = None
    seed: Any = None
    rule: str | None = None
    validation: Any = None
    groups: Any = None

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
        """Refuse options for choosing when the user has already chosen."""
        if given := [option for option, value in vars(self).items() if value is not None]:
            raise EslLinearError(
                f"{name}= fixes the model, so {listing(given)} would have no effect. "
                "Give one or the other."
            )

    def check(self) -> None:
        """Refuse options that the criterion would ignore."""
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
    """The one way in which the user fixed the model, if any."""
    named = [(name, value) for name, value in given.items() if value is not None]
    if len(named) > 1:
        raise EslLinearError(f"{listing(dict(named))} each fix the model. Give only one.")
    return named[0] if named else None
