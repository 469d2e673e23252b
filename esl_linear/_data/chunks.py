"""Data that come in chunks, too many to hold at once: from a function, or from Dask."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import pandas as pd

from esl_linear._data.dask_chunks import DaskChunks
from esl_linear._data.frame import Frame, package_of
from esl_linear._data.passes import Merge, PassResult, Step
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


class Chunks(Protocol):
    """Frames that can be read any number of times. ``columns`` are the only ones needed."""

    def head(self) -> Frame:
        """A frame with the columns' names."""

    def reduce(
        self, what: str, step: Step, merge: Merge, columns: Sequence[str], used: Sequence[int]
    ) -> PassResult:
        """Take a step on each chunk, and merge in order. ``used`` is from an earlier pass."""

    def map(self, work: Callable[[Frame], Array], columns: Sequence[str]) -> Any:
        """A value for each row, computed only when it is asked for."""


def as_chunks(data: Any) -> Chunks | None:
    """The chunks that ``data`` stands for; None for a table in memory."""
    if package_of(data) in ("dask", "dask_expr"):
        return DaskChunks(data)
    return FunctionChunks(data) if callable(data) and not hasattr(data, "columns") else None


class FunctionChunks:
    """The frames that a function yields, afresh at each call."""

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self._function = function
        self._opened: Iterator[Frame] | None = None  # so that ``head`` costs no pass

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
        """One chunk at a time."""
        whole, start = PassResult(), 0
        with progress(what, unit="rows") as bar:
            for frame in self._frames():
                piece = step(frame, start)
                whole, start = merge([whole, replace(piece, used=())]), start + sum(piece.used)
                bar.update(frame.nrows)
        return whole

    def map(self, work: Callable[[Frame], Array], columns: Sequence[str]) -> Iterator[pd.Series]:
        """A Series for each chunk."""
        return (pd.Series(work(frame), frame.index) for frame in self._frames())


def _iterators_seen_by(function: Any) -> list[Any]:
    """The iterators among a function's globals and enclosing variables."""
    enclosing = gc.get_referents(*getattr(function, "__closure__", None) or ())
    values = [*enclosing, *getattr(function, "__globals__", {}).values()]
    return [value for value in values if hasattr(type(value), "__next__")]
