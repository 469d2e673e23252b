"""Where a model's rows are: one interface for every pass over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import TypeVar

from esl_linear._data.table import Table
from esl_linear.errors import EslLinearError

T = TypeVar("T")
Work = Callable[[Table], T]
Merge = Callable[[Sequence[T]], T]

ROWS_CHANGED = (
    "needs the rows that the model was made from, but the rows changed afterwards: your code wrote "
    "to an array that holds them. Make the model again, from data.copy() if they will change."
)


def total(parts: Sequence[T]) -> T:
    """Return the sum, in order, of the results of several chunks."""
    return reduce(add, parts)


def total_each(parts: Sequence[Sequence[T]]) -> list[T]:
    """Return the sums, place by place, of lists of results from several chunks."""
    return [total(results) for results in zip(*parts)]


class Source:
    """Rows that are no longer there, as after ``load``. Subclasses have them."""

    how_to_compare = ""  # advice for comparing fits, if these rows are not the data's own
    why_no_table = (
        "needs the rows that the model was fitted on, and a saved fit holds none. "
        "Use predict(data) or evaluate(data), or fit the model again."
    )

    @property
    def has_rows(self) -> bool:
        """Whether the model came with its rows, as a loaded one does not."""
        return type(self) is not Source

    def reduce(self, what: str, work: Work[T], merge: Merge[T], columns: Sequence[str] = ()) -> T:
        """Do ``work`` on each chunk and ``merge`` the results in order.

        ``what`` names the job in messages; ``columns`` are any that it reads besides the model's.
        """
        return work(self.table(what))

    def columns_for(self, given: object, option: str) -> list[str]:
        """Return the columns that an option with a value for each row needs to read."""
        return [given] if isinstance(given, str) else []

    def table(self, what: str) -> Table:
        """Return all the rows at once, or raise an error on why ``what`` cannot have them."""
        if (table := self.table_if_held()) is None:
            raise EslLinearError(f"{what} {self.why_no_table}")
        return table

    def table_if_held(self) -> Table | None:
        """Return all the rows at once if they are in memory and unchanged, and otherwise None."""
        return None

    def spot_checked(self) -> Source:
        """Return the source for a pass whose own result would reveal a change in the rows' values.

        Such a pass needs only a check that the rows are still in their order. The summary's is one,
        since it finds the RSS again.
        """
        return self

    def mapped(self, change: Callable[[Table], Table], columns: Sequence[str] = ()) -> Source:
        """Return the rows with each chunk put through ``change``, which may read more columns.

        ``columns`` names those further columns.
        """
        return _MappedRows(self, change, columns)


class InMemory(Source):
    """Rows held as one table. They are not copied, so each later reading checks them.

    The check is a checksum of every array, which costs about a quarter of a plain fit. So the two
    passes that nearly every fit takes are spared it: the first, whose checksums come from the
    search for missing values, and the summary's (see ``spot_checked``).
    """

    def __init__(self, table: Table, just_read: bool = True) -> None:
        self._checksums = table.checksums()
        self.held = replace(table, read_checksums=())
        self._spots = table.spots()
        self._just_read = just_read  # the call that makes a source also takes the first pass

    def _has_changed(self) -> bool:
        """Return whether an array of the table was written to since the model was made."""
        return self.held.checksums() != self._checksums

    def table(self, what: str) -> Table:
        """Return the table, or raise if its arrays were written to since they were read."""
        just_read = self._just_read
        self._just_read = False
        if not just_read and self._has_changed():
            raise EslLinearError(f"{what} {ROWS_CHANGED}")
        return self.held

    def spot_checked(self) -> Source:
        """Return the rows with no further checks, if a few show that the order is unchanged."""
        return Held(self.held) if self.held.spots() == self._spots else self

    def table_if_held(self) -> Table | None:
        """Return the table, or None if its arrays were written to."""
        return None if self._has_changed() else self.held

    def __reduce__(self) -> tuple[object, ...]:
        """Return what pickle needs.

        A copy takes new checksums, as they hold only within one process.
        """
        return (_ChangedRows, ()) if self._has_changed() else (InMemory, (self.held, False))


@dataclass(frozen=True)
class Held(Source):
    """Rows in memory that are not checked for changes."""

    held: Table

    def table_if_held(self) -> Table:
        """Return the table."""
        return self.held


class _ChangedRows(Source):
    """A copy of rows that had been written to already, and so can no longer be read."""

    why_no_table = ROWS_CHANGED


@dataclass(frozen=True)
class _MappedRows(Source):
    """Another source's rows, with each chunk put through a function as it is read."""

    inner: Source
    change: Callable[[Table], Table]
    reads: Sequence[str]

    def reduce(self, what: str, work: Work[T], merge: Merge[T], columns: Sequence[str] = ()) -> T:
        """Return the merged results of ``work`` on each changed chunk."""
        change = self.change  # not self, which would take the source to Dask's workers
        return self.inner.reduce(
            what, lambda table: work(change(table)), merge, [*self.reads, *columns]
        )

    def columns_for(self, given: object, option: str) -> list[str]:
        """Return the columns that an option reads, as the inner source finds them."""
        return self.inner.columns_for(given, option)

    def table(self, what: str) -> Table:
        """Return the inner source's table, changed."""
        return self.change(self.inner.table(what))

    def table_if_held(self) -> Table | None:
        """Return the inner source's table, changed, or None if it is not in memory."""
        table = self.inner.table_if_held()
        return table and self.change(table)
