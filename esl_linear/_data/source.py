"""Where a model's rows are: one interface for every pass over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, TypeVar

from esl_linear._data.table import Table
from esl_linear.errors import EslLinearError

T = TypeVar("T")
Work = Callable[[Table], T]
Merge = Callable[[Sequence[T]], T]

ROWS_CHANGED = (
    "needs the rows that the model was made from, and the rows changed since: an array that they "
    "share memory with was written to. Make the model again, from a copy if you will write to it."
)


def total(parts: Sequence[T]) -> T:
    """Merge results that add, in order."""
    return reduce(add, parts)


def total_each(parts: Sequence[Sequence[T]]) -> list[T]:
    """Merge lists of results that add, place by place."""
    return [total(own) for own in zip(*parts)]


class Source:
    """Rows that are no longer there, as after ``load``. Subclasses have them."""

    why_no_table = (
        "needs the rows that the model was fitted on, and a saved fit holds none. "
        "Use predict(data) or evaluate(data), or fit the model again."
    )

    def reduce(self, what: str, work: Work[T], merge: Merge[T], columns: Sequence[str] = ()) -> T:
        """Do ``work`` on each chunk and ``merge`` the results in order.

        ``what`` names the job in messages; ``columns`` are any that it reads besides the model's.
        """
        return work(self.table(what))

    def columns_for(self, given: Any, option: str) -> list[str]:
        """The columns that an option with a value for each row reads."""
        return [given] if isinstance(given, str) else []

    def table(self, what: str) -> Table:
        """All the rows at once, for a result that has a value for each."""
        if (table := self.table_if_held()) is None:
            raise EslLinearError(f"{what} {self.why_no_table}")
        return table

    def table_if_held(self) -> Table | None:
        """All the rows at once, if they are in memory."""
        return None

    def spot_checked(self) -> Source:
        """The rows for one pass whose own result would show a change in their values."""
        return self

    def mapped(self, change: Callable[[Table], Table], columns: Sequence[str] = ()) -> Source:
        """The same rows, each chunk put through ``change``, which may read further ``columns``."""
        return _Mapped(self, change, columns)


class InMemory(Source):
    """Rows held as one table. They are not copied, so each later reading checks them."""

    def __init__(self, table: Table, just_read: bool = True) -> None:
        self._checksums = table.checksums()
        self.held = replace(table, known=())
        self._spots = table.spots()
        self._just_read = just_read  # the call that makes a source also takes the first pass

    def _changed(self) -> bool:
        return self.held.checksums() != self._checksums

    def table(self, what: str) -> Table:
        just_read, self._just_read = self._just_read, False
        if not just_read and self._changed():
            raise EslLinearError(f"{what} {ROWS_CHANGED}")
        return self.held

    def spot_checked(self) -> Source:
        return Held(self.held) if self.held.spots() == self._spots else self

    def table_if_held(self) -> Table | None:
        return None if self._changed() else self.held

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy takes its own checksums, as they hold only within one process."""
        return (_Changed, ()) if self._changed() else (InMemory, (self.held, False))


@dataclass(frozen=True)
class Held(Source):
    """Rows in memory that are not checked for changes."""

    held: Table

    def table_if_held(self) -> Table:
        return self.held


class _Changed(Source):
    why_no_table = ROWS_CHANGED


@dataclass(frozen=True)
class _Mapped(Source):
    inner: Source
    change: Callable[[Table], Table]
    reads: Sequence[str]

    def reduce(self, what: str, work: Work[T], merge: Merge[T], columns: Sequence[str] = ()) -> T:
        change = self.change  # not self, which would take the source to Dask's workers
        return self.inner.reduce(
            what, lambda table: work(change(table)), merge, [*self.reads, *columns]
        )

    def columns_for(self, given: Any, option: str) -> list[str]:
        return self.inner.columns_for(given, option)

    def table(self, what: str) -> Table:
        return self.change(self.inner.table(what))

    def table_if_held(self) -> Table | None:
        table = self.inner.table_if_held()
        return table and self.change(table)
