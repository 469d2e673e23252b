"""Variables' values by name, where many short ones are rows of one array and move together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from esl_linear._types import Array


class Stacked(dict[str, Array]):
    """A copy or a union is a plain dict, so replacing a variable never leaves a stale ``stack``."""

    def __init__(self, values: Mapping[str, Array], stack: Array, places: dict[str, int]) -> None:
        super().__init__(values)
        self.stack, self.places = stack, places

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def within(self, values: dict[str, Array]) -> dict[str, Array]:
        """Other values, stacked as far as they are these very arrays."""
        places = {name: j for name, j in self.places.items() if values.get(name) is self[name]}
        return Stacked(values, self.stack, places) if places else values

    def run_of(self, names: Sequence[str]) -> slice | list[int] | None:
        """The rows of the stack that hold some variables, if it has them all."""
        try:
            places = list(map(self.places.__getitem__, names))
        except KeyError:
            return None
        run = range(places[0], places[0] + len(places))
        return slice(run.start, run.stop) if places == list(run) else places


def gathered(values: Mapping[str, Array], names: Sequence[str], rows: slice | Array) -> Array:
    """Some rows of some variables, with a row for each variable. It may be a view."""
    if isinstance(values, Stacked) and (places := values.run_of(names)) is not None:
        return values.stack[places][:, rows].astype(float, copy=False)
    return np.array([values[name][rows] for name in names], float)


def apart(values: Mapping[str, Array]) -> tuple[list[Array], list[Array]]:
    """The stack, if there is one, and the values that are not in it."""
    if not isinstance(values, Stacked):
        return [], list(values.values())
    return [values.stack], [data for name, data in values.items() if name not in values.places]
