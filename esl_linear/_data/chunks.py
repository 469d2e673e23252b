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
    """Join consecutive parts of a pass, with ``merge`` for their results."""
    results = [result for part in parts for result in part.results]
    nrows = checksum = 0
    for part in parts:
        checksum = (checksum + part.checksum * pow(BASE, nrows, MODULUS)) % MODULUS
        nrows += part.nrows
    merged = (merge(results),) if len(results) > 1 else tuple(results)
    used = sum((part.used for part in parts), ())
    return PassResult(merged, nrows, checksum, used)


def checksum_of(frame: Frame, columns: Sequence[str]) -> int:
    """A checksum of some columns of one chunk, which depends on the order of the rows."""
    value = 0
    for name in columns:
        value = value * 0xBF58476D1CE4E5B9 + exact_checksum(_bits(frame.column(name)))
    return value % MODULUS


def _bits(column: pd.Series) -> Array:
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
        """The graph may hold lambdas. cloudpickle, which comes with Dask, can keep them."""
        import cloudpickle

        return cloudpickle.dumps(self._frame)

    def __setstate__(self, state: bytes) -> None:
        self._frame = pickle.loads(state)

    def head(self) -> Frame:
        """The columns' names, with nothing computed."""
        return Frame(
            pd.DataFrame(index=self._frame._meta.index, columns=self._frame.columns), chunk=0
        )

    def _only(self, columns: Sequence[str]) -> Any:
        head = self.head()
        for name in columns:
            head.column(name)  # our error, for a column that is absent or repeated
        wanted = set(columns)  # in the frame's own order, as another would cost a copy
        return self._frame[[label for name, label in head.names.items() if name in wanted]]

    def reduce(
        self, what: str, step: Step, merge: Merge, columns: Sequence[str], used: Sequence[int]
    ) -> PassResult:
        """Each partition is reduced in the task that makes it, and the results merge in a tree."""
        from dask import delayed
        from dask.base import get_scheduler

        # This may import distributed. Left to ``optimize``, that happens inside a temporary
        # configuration, which then fails to close.
        client = getattr(get_scheduler(), "__self__", None)
        boxed = partial(_boxed, step, np.cumsum([0, *used]), client is not None)
        options = {"meta": (None, object), "enforce_metadata": False, "clear_divisions": True}
        # Optimising may join small partitions, which must happen before they are numbered.
        frame = self._only(columns).optimize()
        level = leaves = frame.map_partitions(_Task(boxed), **options).to_delayed()
        while len(level) > 1:
            groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
            level = [delayed(_merged)(merge, *group) for group in groups]
        return _opened(_computed(what, level[0], leaves, client))

    def map(self, work: Callable[[Frame], pd.Series], columns: Sequence[str]) -> Any:
        """A Dask Series with the frame's own partitions and index."""
        frame = self._only(columns) if columns else self._frame
        return frame.map_partitions(_Task(work), meta=(None, float))


class _Task:
    """Work on one partition, in the form in which Dask tells it the partition's number."""

    def __init__(self, work: Callable[[Frame], pd.Series]) -> None:
        self.work, self.token = work, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        """Dask would hash a pickle, which a user's function may refuse, and reuse an old pass."""
        return self.token

    def __call__(self, partition: pd.DataFrame, partition_info: Any = None) -> pd.Series:
        return self.work(Frame(partition, partition_info["number"] if partition_info else 0))


def _boxed(step: Step, starts: Array, travels: bool, frame: Frame) -> pd.Series:
    return _box(step(frame, int(starts.take(frame.chunk or 0, mode="clip"))), travels)


def _merged(merge: Merge, *boxes: pd.Series) -> pd.Series:
    return _box(merge([_opened(box) for box in boxes]), isinstance(boxes[0].iloc[0], bytes))


def _box(result: PassResult, travels: bool) -> pd.Series:
    """A result that travels is pickled in its task: a cluster hangs on one that it cannot send."""
    if not travels:
        return pd.Series([result])
    import cloudpickle

    try:
        return pd.Series([cloudpickle.dumps(result)], dtype=object)
    except Exception as error:
        raise EslLinearError(
            f"A level or contrast of the formula cannot be sent between Dask's workers ({error}). "
            "Use text or numbers as levels, and a matrix as the contrast."
        ) from None


def _opened(box: pd.Series) -> PassResult:
    held = box.iloc[0]
    return pickle.loads(held) if isinstance(held, bytes) else held


def _computed(what: str, root: Any, leaves: list[Any], client: Any) -> Any:
    """The root's value, with a bar that advances at each leaf."""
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
        final, waiting = futures[0], as_completed(futures, loop=client.loop)
        del futures  # a worker keeps each result for as long as its future lives
        for future in waiting:
            if future is final:
                break
            bar.update()
        return final.result()


def as_chunks(data: Any) -> Chunks:
    """The chunks of a Dask frame or of a function."""
    return DaskChunks(data) if is_dask(data) else FunctionChunks(data)


class FunctionChunks:
    """The frames that a function yields, afresh at each call."""

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self._function = function
        self._opened: Iterator[Frame] | None = None  # so that ``head`` costs no pass
        self.picklable = _has_global_name(function)

    def head(self) -> Frame:
        """The first chunk that has columns."""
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
        opened, self._opened = self._opened, None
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
        """Take a step on each chunk, and merge in order. Only Dask needs the last two hints."""
        whole, start = PassResult(), 0
        with progress(what, unit="rows") as bar:
            for frame in self._frames():
                part = step(frame, start)
                whole, start = merge([whole, replace(part, used=())]), start + sum(part.used)
                bar.update(frame.nrows)
        return whole

    def map(self, work: Callable[[Frame], pd.Series], columns: Sequence[str]) -> Any:
        """A Series for each chunk, computed only when it is asked for."""
        return (work(frame) for frame in self._frames())


Chunks = FunctionChunks | DaskChunks


def _iterators_seen_by(function: Any) -> list[Any]:
    """The iterators among a function's globals and enclosing variables."""
    values = list(getattr(function, "__globals__", {}).values())
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    return [value for value in values if hasattr(type(value), "__next__")]


def _has_global_name(value: Any) -> bool:
    """Whether pickle can find it, or its class. It cannot a ``<lambda>``, or ``<locals>``."""
    if isinstance(value, partial):
        return all(map(_has_global_name, [value.func, *value.args, *value.keywords.values()]))
    return "<" not in (value if inspect.isroutine(value) else type(value)).__qualname__
