"""Data that come in chunks, too many to hold at once: from a function, or from Dask."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from esl_linear._data.chunked.dask_chunks import DaskChunks
from esl_linear._data.chunked.passes import PassResult, Step
from esl_linear._data.frame import Frame, is_dask
from esl_linear._data.source import Merge
from esl_linear._progress import progress
from esl_linear.errors import EslLinearError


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
