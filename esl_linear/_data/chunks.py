"""Data that come in chunks, too many to hold at once: from a function, or from Dask."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._data.frame import Frame, is_dask
from esl_linear._data.source import Merge
from esl_linear._formula.expressions.values import BASE, MODULUS, exact_checksum, plain
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# What a pass over chunks gathers besides its result: enough to tell if the rows have changed.

_MISSING = np.array(np.nan).view(np.uint64)


@dataclass(frozen=True)
class PassResult:
    """The work on consecutive chunks, with a checksum that is the same however they are cut."""

    results: tuple[Any, ...] = ()  # one, or none if no chunk had a row
    nrows: int = 0
    checksum: int = 0
    used: tuple[int, ...] = ()  # the rows used in each chunk


Step = Callable[[Frame, int], PassResult]  # takes a chunk, and the number of rows used before it


def merge_results(merge: Merge[Any], parts: Sequence[PassResult]) -> PassResult:
    """Return consecutive parts of a pass joined into one, with ``merge`` for their results."""
    results = [result for part in parts for result in part.results]
    nrows = checksum = 0
    for part in parts:
        # A polynomial hash, as in Rabin-Karp: shifting by BASE**nrows joins consecutive parts.
        checksum = (checksum + part.checksum * pow(BASE, nrows, MODULUS)) % MODULUS
        nrows += part.nrows
    merged = (merge(results),) if len(results) > 1 else tuple(results)
    used = sum((part.used for part in parts), ())
    return PassResult(merged, nrows, checksum, used)


def checksum_of(frame: Frame, columns: Sequence[str]) -> int:
    """Return a checksum of some columns of one chunk, which depends on the order of the rows."""
    value = 0
    for name in columns:
        value = value * 0xBF58476D1CE4E5B9 + exact_checksum(_as_bits(frame.column(name)))
    return value % MODULUS


def _as_bits(column: pd.Series) -> Array:
    """Return a 64-bit integer for each value of a column, whatever its numeric type."""
    column = plain(column)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return column.to_numpy(float).view(np.uint64)
    hashes = pd.util.hash_pandas_object(column, index=False).to_numpy()
    return np.where(column.isna(), _MISSING, hashes)


# The partitions of a Dask DataFrame. Work goes to the rows, and only its results come back.

_FAN_IN = 8


class DaskChunks:
    """A Dask DataFrame, computed by whichever scheduler the user has set."""

    picklable = True

    def __init__(self, frame: Any) -> None:
        if type(frame).__name__ != "DataFrame":
            raise EslLinearError(
                f"The data cannot be a Dask {type(frame).__name__}. Pass a Dask DataFrame."
            )
        self._frame = frame.copy()  # so that a later df["x"] = ... changes no result

    def __getstate__(self) -> bytes:
        """Return the frame as bytes. Its graph may hold lambdas, which need cloudpickle."""
        import cloudpickle

        return cloudpickle.dumps(self._frame)

    def __setstate__(self, state: bytes) -> None:
        """Restore the frame from the bytes that ``__getstate__`` made."""
        self._frame = pickle.loads(state)

    def head(self) -> Frame:
        """Return an empty frame with the columns' names, without computing anything."""
        return Frame(
            pd.DataFrame(index=self._frame._meta.index, columns=self._frame.columns), chunk=0
        )

    def _select_columns(self, columns: Sequence[str]) -> Any:
        """Return the Dask DataFrame with only these columns, so that workers read no others."""
        head = self.head()
        for name in columns:
            head.column(name)  # our error, for a column that is absent or repeated
        wanted = set(columns)  # in the frame's own order, as another would cost a copy
        return self._frame[[label for name, label in head.names.items() if name in wanted]]

    def reduce(
        self, what: str, step: Step, merge: Merge, columns: Sequence[str], used: Sequence[int]
    ) -> PassResult:
        """Return the merged results of a step on each partition, from one pass.

        Each partition is reduced in the task that makes it, and the results merge in a tree.
        ``used`` has the number of rows used in each partition, if an earlier pass found them.
        """
        from dask import delayed
        from dask.base import get_scheduler

        # This may import distributed. Left to ``optimize``, that happens inside a temporary
        # configuration, which then fails to close.
        client = getattr(get_scheduler(), "__self__", None)
        run_step = partial(_run_step, step, np.cumsum([0, *used]), client is not None)
        options = {"meta": (None, object), "enforce_metadata": False, "clear_divisions": True}
        # Optimising may join small partitions, which must happen before they are numbered.
        frame = self._select_columns(columns).optimize()
        level = leaves = frame.map_partitions(_Task(run_step), **options).to_delayed()
        while len(level) > 1:
            groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
            level = [delayed(_merge_wrapped)(merge, *group) for group in groups]
        return _unwrap_result(_compute_with_progress(what, level[0], leaves, client))

    def map(self, work: Callable[[Frame], pd.Series], columns: Sequence[str]) -> Any:
        """Return a lazy Dask Series of ``work`` on each partition, with the frame's own index."""
        frame = self._select_columns(columns) if columns else self._frame
        return frame.map_partitions(_Task(work), meta=(None, float))


class _Task:
    """Work on one partition, in the form in which Dask tells it the partition's number."""

    def __init__(self, work: Callable[[Frame], pd.Series]) -> None:
        self.work = work
        self.token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        """Return a unique name. Dask would otherwise hash a pickle, and might reuse an old pass."""
        return self.token

    def __call__(
        self, partition: pd.DataFrame, partition_info: Mapping[str, int] | None = None
    ) -> pd.Series:
        """Return the result of the work on one partition."""
        return self.work(Frame(partition, partition_info["number"] if partition_info else 0))


def _run_step(step: Step, starts: Array, serialise: bool, frame: Frame) -> pd.Series:
    """Return the wrapped result of a step on one partition.

    ``starts`` has the number of rows used before each partition.
    """
    return _wrap_result(step(frame, int(starts.take(frame.chunk or 0, mode="clip"))), serialise)


def _merge_wrapped(merge: Merge, *wrapped: pd.Series) -> pd.Series:
    """Return the merge of some wrapped results, wrapped in the same way."""
    return _wrap_result(
        merge([_unwrap_result(part) for part in wrapped]), isinstance(wrapped[0].iloc[0], bytes)
    )


def _wrap_result(result: PassResult, serialise: bool) -> pd.Series:
    """Return a result inside a Series of one item, since Dask needs a Series from each partition.

    For a cluster it is pickled here (``serialise``), as a cluster hangs on one that it cannot send.
    """
    if not serialise:
        return pd.Series([result])
    import cloudpickle

    try:
        return pd.Series([cloudpickle.dumps(result)], dtype=object)
    except Exception as error:
        raise EslLinearError(
            f"A level or contrast of the formula cannot be sent between Dask's workers ({error}). "
            "Use text or numbers as levels, and a matrix as the contrast."
        ) from None


def _unwrap_result(wrapped: pd.Series) -> PassResult:
    """Return the result that ``_wrap_result`` put inside a Series."""
    held = wrapped.iloc[0]
    return pickle.loads(held) if isinstance(held, bytes) else held


def _compute_with_progress(what: str, root: Any, leaves: list[Any], client: Any) -> Any:
    """Return the value of the Dask task ``root``, with a progress bar over its ``leaves``."""
    from dask.callbacks import Callback

    with progress(what, len(leaves), "partitions") as bar:
        if bar.disable:
            return root.compute()
        if client is None:
            keys = {leaf.key for leaf in leaves}
            with Callback(posttask=lambda key, *_: bar.update(key in keys)):
                return root.compute(optimize_graph=False)
        from distributed import as_completed

        futures = client.compute([root, *leaves])
        final = futures[0]
        waiting = as_completed(futures, loop=client.loop)
        del futures  # a worker keeps each result for as long as its future lives
        for future in waiting:
            if future is final:
                break
            bar.update()
        return final.result()


def as_chunks(data: Any) -> Chunks:
    """Return the chunks of a Dask DataFrame, or of a function that yields frames."""
    return DaskChunks(data) if is_dask(data) else FunctionChunks(data)


class FunctionChunks:
    """The frames that a function yields, afresh at each call."""

    def __init__(self, function: Callable[[], Iterable[object]]) -> None:
        self._function = function
        self._opened: Iterator[Frame] | None = None  # so that ``head`` costs no pass
        self.picklable = _has_global_name(function)

    def head(self) -> Frame:
        """Return the first chunk that has columns. The next pass goes on from it."""
        frames = self._frames()
        first = next((frame for frame in frames if frame.names), None)
        if first is None:
            raise EslLinearError(
                "The function gave no chunks. It must start afresh at each call, as "
                "lambda: pd.read_csv(path, chunksize=100_000) does; an iterator works only once."
            )
        self._opened = itertools.chain([first], frames)
        return first

    def _frames(self) -> Iterator[Frame]:
        """Return an iterator over the chunks from the start, or raise if there is none."""
        opened = self._opened
        self._opened = None
        if opened is not None:
            return opened
        started = _iterators_seen_by(self._function)
        chunks = self._function()
        if any(chunks is iterator for iterator in started):  # some of it may be used up already
            raise EslLinearError(
                "The function returns an iterator that was made outside it, and an iterator works "
                "only once. Make it inside, as lambda: pd.read_csv(path, chunksize=100_000) does."
            )
        single = hasattr(chunks, "columns") or isinstance(chunks, Mapping | str)
        if single or not isinstance(chunks, Iterable):
            raise EslLinearError(
                f"The function must return an iterable of frames, not a {type(chunks).__name__}. "
                "Use chunksize= when reading, or pass a single table as the data itself."
            )
        return (Frame(chunk, number) for number, chunk in enumerate(chunks))

    def reduce(
        self, what: str, step: Step, merge: Merge, columns: Sequence[str], used: Sequence[int]
    ) -> PassResult:
        """Return the merged results of a step on each chunk.

        Only Dask needs the last two arguments.
        """
        whole = PassResult()
        start = 0  # the number of rows used so far
        with progress(what, unit="rows") as bar:
            for frame in self._frames():
                part = step(frame, start)
                whole = merge([whole, replace(part, used=())])
                start += sum(part.used)
                bar.update(frame.nrows)
        return whole

    def map(
        self, work: Callable[[Frame], pd.Series], columns: Sequence[str]
    ) -> Iterator[pd.Series]:
        """Yield the Series of ``work`` on each chunk, computed only when it is asked for."""
        return (work(frame) for frame in self._frames())


Chunks = FunctionChunks | DaskChunks


def _iterators_seen_by(function: object) -> list[object]:
    """Return the iterators among a function's globals and enclosing variables."""
    values = list(getattr(function, "__globals__", {}).values())
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    return [value for value in values if hasattr(type(value), "__next__")]


def _has_global_name(value: object) -> bool:
    """Return whether pickle can find a function or an object's class by name, unlike a lambda."""
    if isinstance(value, partial):
        return all(map(_has_global_name, [value.func, *value.args, *value.keywords.values()]))
    return "<" not in (value if inspect.isroutine(value) else type(value)).__qualname__
