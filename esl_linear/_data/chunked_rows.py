"""A source whose rows are read afresh, chunk by chunk, at each pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from esl_linear._data.chunks import Chunks, PassResult, checksum_of, merge_results
from esl_linear._data.frame import Frame, columns_in
from esl_linear._data.source import Merge, Source, T, Work
from esl_linear._data.subset import subset_of
from esl_linear._data.table import Table
from esl_linear._formula.expressions.scope import unknown_column
from esl_linear.errors import EslLinearError

# Takes a chunk and the number of rows used before it. Gives a result and the number that it used.
_ChunkWork = Callable[[Frame, int], tuple[T, int]]


def column_name(given: Any, option: str) -> list[str]:
    """The column that an option names, since a vector cannot be matched to chunks."""
    if not isinstance(given, str | None):
        raise EslLinearError(
            f"With chunked or Dask data, {option} must be the name of a column. Add it to the data."
        )
    return [] if given is None else [given]


@dataclass(frozen=True)
class Passes:
    """Passes over some columns of the chunks, which must all see the rows that the first saw."""

    chunks: Chunks
    columns: tuple[str, ...]
    subset: str | None = None  # a column that marks the rows to read
    first: PassResult | None = None

    def run(
        self, what: str, work: _ChunkWork[T], merge: Merge[T], more: Sequence[str] = ()
    ) -> tuple[T, Passes]:
        """The merged results of ``work``, which may read ``more`` columns."""
        step, first = partial(_step, work, self.columns, self.subset, more), self.first
        columns, used = list(dict.fromkeys([*self.columns, *more])), first.used if first else ()
        whole = self.chunks.reduce(what, step, partial(merge_results, merge), columns, used)
        if first and (whole.nrows, whole.checksum) != (first.nrows, first.checksum):
            raise _changed(first.nrows, whole.nrows)
        if not whole.results:
            raise EslLinearError("The data have no rows. Check the filter or files that made them.")
        return whole.results[0], replace(self, first=replace(whole, results=()))


def _step(
    work: _ChunkWork[Any],
    columns: Sequence[str],
    subset: str | None,
    more: Sequence[str],
    frame: Frame,
    start: int,
) -> PassResult:
    for name in (*columns, *more) if frame.nrows else ():
        if not frame.has(name):
            raise EslLinearError(f"In chunk {frame.chunk}: {unknown_column(name, frame.names)}")
    if not (frame := subset_of(frame, subset)).nrows:
        return PassResult(used=(0,))
    result, used = work(frame, start)
    checksum = checksum_of(frame, columns)
    return PassResult((result,), frame.nrows, checksum, (used,))


def _changed(before: int, now: int) -> EslLinearError:
    if not now:
        return EslLinearError(
            "The source gave no rows when it was read again, as an iterator works only once. Pass "
            "a function that starts afresh, such as lambda: pd.read_csv(path, chunksize=100_000)."
        )
    how = (
        "their values or their order differ" if before == now else f"{before:,} rows became {now:,}"
    )
    return EslLinearError(
        f"The rows changed between two passes over the data: {how}. The source must give the same "
        "rows in the same order each time. Seed any sampling, or write the rows to files first (or "
        "persist() a shuffled Dask frame), and fit again."
    )


@dataclass(frozen=True)
class ChunkedRows(Source):
    """Chunks, and how to encode each as a table."""

    passes: Passes
    encode: Callable[[Frame], Table]

    why_no_table = (
        "has a value for each row, and chunked or Dask data may not fit in memory. Use "
        "predict(data), which works a chunk at a time, or evaluate(data); or fit a sample of the "
        "rows in memory."
    )

    def reduce(self, what: str, work: Work[T], merge: Merge[T], columns: Sequence[str] = ()) -> T:
        return self.passes.run(what, partial(_on_table, self.encode, work), merge, columns)[0]

    def columns_for(self, given: Any, option: str) -> list[str]:
        combined = isinstance(given, str) and ":" in given
        return (
            columns_in(given, self.passes.chunks.head()) if combined else column_name(given, option)
        )

    def __deepcopy__(self, memo: Any) -> ChunkedRows:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A lambda cannot be pickled. The copy then has no rows, like a saved fit."""
        if not self.passes.chunks.picklable:
            return _Unpickled, ()
        return ChunkedRows, (self.passes, self.encode)


class _Unpickled(Source):
    why_no_table = (
        "needs the rows that the model was fitted on, and its chunks came from a lambda or a local "
        "function, which pickle cannot keep. Use predict(data) or evaluate(data), or fit it again."
    )


def _on_table(
    encode: Callable[[Frame], Table], work: Work[T], frame: Frame, start: int
) -> tuple[T, int]:
    table = replace(encode(frame), start=start)
    return work(table), table.n_used
