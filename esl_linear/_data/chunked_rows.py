"""A source whose rows are read afresh, chunk by chunk, at each pass."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from esl_linear._data.chunks import Chunks
from esl_linear._data.frame import Frame
from esl_linear._data.passes import Digest, PassResult, Step, kinds_of, merge_results
from esl_linear._data.source import Source, T
from esl_linear._data.table import Table
from esl_linear._expressions.scope import unknown_column
from esl_linear.errors import EslLinearError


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
    first: PassResult | None = None

    def run(
        self,
        what: str,
        work: Callable[[Frame, int], tuple[T, int]],
        merge: Callable[[Sequence[T]], T],
        more: Sequence[str] = (),
    ) -> tuple[T, Passes]:
        """The merged results of ``work``, which also says how many rows it used."""
        step: Step = partial(_step, work, self.columns, more)
        columns, used = list(dict.fromkeys([*self.columns, *more])), self.first and self.first.used
        piece = self.chunks.reduce(what, step, partial(merge_results, merge), columns, used or ())
        if self.first is not None and piece.digest != self.first.digest:
            raise _changed(self.first.digest, piece.digest)
        if not piece.results:
            raise EslLinearError("The data have no rows. Check the filter or files that made them.")
        return piece.results[0], replace(self, first=replace(piece, results=()))


def _step(
    work: Callable[[Frame, int], tuple[Any, int]],
    columns: Sequence[str],
    more: Sequence[str],
    frame: Frame,
    start: int,
) -> PassResult:
    if not frame.nrows:
        return PassResult(used=(0,))
    for name in (*columns, *more):
        if name not in frame.names:
            raise EslLinearError(f"In chunk {frame.chunk}: {unknown_column(name, frame.names)}")
    result, used = work(frame, start)
    return PassResult((result,), Digest.of(frame, columns), (used,), kinds_of(frame, more))


def _changed(before: Digest, now: Digest) -> EslLinearError:
    if not now.rows:
        return EslLinearError(
            "The source gave no rows when it was read again, as an iterator works only once. Pass "
            "a function that starts afresh, such as lambda: pd.read_csv(path, chunksize=100_000)."
        )
    how = f"{before.rows:,} rows became {now.rows:,}"
    if before.rows == now.rows:
        how = "their values or their order differ"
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

    def reduce(
        self,
        what: str,
        work: Callable[[Table], T],
        merge: Callable[[Sequence[T]], T],
        columns: Sequence[str] = (),
    ) -> T:
        return self.passes.run(what, partial(_on_table, self.encode, work), merge, columns)[0]

    def columns_for(self, given: Any, option: str) -> list[str]:
        return column_name(given, option)

    def table(self, what: str) -> Table:
        raise EslLinearError(
            f"{what} has a value for each row, and chunked or Dask data may not fit in memory. "
            "Use predict(data), which works a chunk at a time, or evaluate(data); or fit a sample "
            "of the rows in memory."
        )

    def __deepcopy__(self, memo: Any) -> ChunkedRows:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A lambda cannot be pickled. The copy then has no rows, like a saved fit."""
        try:
            pickle.dumps(self.passes.chunks)
        except (pickle.PicklingError, AttributeError, TypeError):
            return _Unpickled, ()
        return ChunkedRows, (self.passes, self.encode)


class _Unpickled(Source):
    _absence = "its chunks came from a lambda or a local function, which pickle cannot keep"


def _on_table(
    encode: Callable[[Frame], Table], work: Callable[[Table], T], frame: Frame, start: int
) -> tuple[T, int]:
    table = replace(encode(frame), start=start)
    return work(table), table.n_used
