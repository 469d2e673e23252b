"""Contrasts as plain data. patsy's own refuse to be copied or pickled."""

from dataclasses import dataclass
from typing import Any

import patsy


@dataclass(frozen=True, eq=False)
class Contrast:
    """The class and attributes of a contrast, standing in for it."""

    kind: type
    attributes: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(rebuilt(self), name)


def rebuilt(value: Any) -> Any:
    """The contrast that a value stands for, or else the value."""
    if not isinstance(value, Contrast):
        return value
    contrast: Any = object.__new__(value.kind)
    vars(contrast).update(value.attributes)
    return contrast


def with_plain_contrasts(value: Any, depth: int = 4) -> Any:
    """The value with stand-ins for its contrasts. ``depth`` ends a list that holds itself."""
    if depth and type(value) is dict:
        return {key: with_plain_contrasts(item, depth - 1) for key, item in value.items()}
    if depth and type(value) in (list, tuple):
        return type(value)(with_plain_contrasts(item, depth - 1) for item in value)
    coded = isinstance(value, patsy.ContrastMatrix) or hasattr(type(value), "code_with_intercept")
    if depth and coded and hasattr(value, "__dict__"):
        return Contrast(type(value), with_plain_contrasts(vars(value), depth))
    return value
