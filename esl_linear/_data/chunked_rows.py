"""A source whose rows are read afresh, chunk by chunk, at each pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from esl_linear._data.chunks import Chunks, PassResult, checksum_of, merge_results
from esl_linear._data.frame import Frame, columns_in
from esl_linear._data.source import Merge, Source, T, Work
from esl_linear._data.subset import subset_of
from esl_linear._data.table import Table
from esl_linear._formula.expressions.scope import unknown_column
from esl_linear.errors import EslLinearError

# Takes a chunk and the number of rows used before it. Gives a result and the number that it used.
_ChunkWork = Callable[[Frame, int], tuple[T, int]]


def column_name(given: object, option: str) -> list[str]:
    """Return the column that an option names, as a list of one or none.

    It raises for a vector, which cannot be matched to chunks.
    """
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
        """Return the merged results of ``work`` on each chunk, and the record for later passes.

        ``work`` may read ``more`` columns. It raises if the rows differ from those of the first
        pass.
        """
        step = partial(_work_on_chunk, work, self.columns, self.subset, more)
        columns = list(dict.fromkeys([*self.columns, *more]))
        first = self.first
        used = first.used if first else ()
        whole = self.chunks.reduce(what, step, partial(merge_results, merge), columns, used)
        if first and (whole.nrows, whole.checksum) != (first.nrows, first.checksum):
            raise _changed_rows_error(first.nrows, whole.nrows)
        if not whole.results:
            raise EslLinearError("The data have no rows. Check the filter or files that made them.")
        return whole.results[0], replace(self, first=replace(whole, results=()))


def _work_on_chunk(
    work: _ChunkWork[object],
    columns: Sequence[str],
    subset: str | None,
    more: Sequence[str],
    frame: Frame,
    start: int,
) -> PassResult:
    """Return the result of ``work`` on one chunk's subset, with its count of rows and checksum."""
    for name in (*columns, *more):
        if frame.nrows and not frame.has(name):
            raise EslLinearError(f"In chunk {frame.chunk}: {unknown_column(name, frame.names)}")
    frame = subset_of(frame, subset)
    if not frame.nrows:
        return PassResult(used=(0,))
    result, used = work(frame, start)
    checksum = checksum_of(frame, columns)
    return PassResult((result,), frame.nrows, checksum, (used,))


def _changed_rows_error(before: int, now: int) -> EslLinearError:
    """Return the error for a source whose rows differ between passes, given their two counts."""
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
        """Return the merged results of ``work`` on each encoded chunk, from one pass."""
        return self.passes.run(what, partial(_encode_and_work, self.encode, work), merge, columns)[
            0
        ]

    def columns_for(self, given: object, option: str) -> list[str]:
        """Return the columns that an option names. It raises for a vector."""
        if isinstance(given, str) and ":" in given:
            return columns_in(given, self.passes.chunks.head())
        return column_name(given, option)

    def __deepcopy__(self, memo: object) -> ChunkedRows:
        """Return the same source, since it never changes and its chunks cannot be copied."""
        return self

    def __reduce__(self) -> tuple[object, ...]:
        """Return what pickle needs. A lambda cannot be pickled, so its copy has no rows."""
        if not self.passes.chunks.picklable:
            return _LostChunks, ()
        return ChunkedRows, (self.passes, self.encode)


class _LostChunks(Source):
    """The rows of a pickled model whose chunks came from a function that pickle cannot keep."""

    why_no_table = (
        "needs the rows that the model was fitted on, and its chunks came from a lambda or a local "
        "function, which pickle cannot keep. Use predict(data) or evaluate(data), or fit it again."
    )


def _encode_and_work(
    encode: Callable[[Frame], Table], work: Work[T], frame: Frame, start: int
) -> tuple[T, int]:
    """Return the result of ``work`` on one encoded chunk, and the number of rows that it used."""
    table = replace(encode(frame), start=start)
    return work(table), table.n_used
