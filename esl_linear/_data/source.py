"""Where a model's rows are: one interface for every pass over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, TypeVar

from esl_linear._data.table import Table
from esl_linear.errors import EslLinearError

T = TypeVar("T")


def total(parts: Sequence[T]) -> T:
    """Merge results that add, in order."""
    return reduce(add, parts)


class Source:
    """Rows that are no longer there, as after ``load``. Subclasses have them."""

    _absence = "a saved fit holds none"

    def reduce(
        self,
        what: str,
        work: Callable[[Table], T],
        merge: Callable[[Sequence[T]], T],
        columns: Sequence[str] = (),
    ) -> T:
        """Do ``work`` on each chunk and ``merge`` the results in order.

        ``what`` names the job in messages; ``columns`` are any that it reads besides the model's.
        """
        return work(self.table(what))

    def columns_for(self, given: Any, option: str) -> list[str]:
        """The columns that an option with a value for each row reads."""
        return [given] if isinstance(given, str) else []

    def table(self, what: str) -> Table:
        """All the rows at once, for a result that has a value for each."""
        raise EslLinearError(
            f"{what} needs the rows that the model was fitted on, and {self._absence}. "
            "Use predict(data) or evaluate(data), or fit the model again."
        )


@dataclass(frozen=True)
class InMemory(Source):
    """Rows held as one table."""

    held: Table

    def table(self, what: str) -> Table:
        return self.held
