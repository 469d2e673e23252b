"""The partitions of a Dask DataFrame. Work goes to the rows, and only its results come back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd

from esl_linear._data.frame import Frame
from esl_linear._data.passes import Merge, Piece, Step
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_FAN_IN = 8


class DaskChunks:
    """A Dask DataFrame, computed by whichever scheduler the user has set."""

    def __init__(self, frame: Any) -> None:
        if type(frame).__name__ != "DataFrame":
            raise EslLinearError(
                f"The data cannot be a Dask {type(frame).__name__}. Pass a Dask DataFrame."
            )
        self._frame = frame.copy()  # so that a later df["x"] = ... changes no result

    def head(self) -> Frame:
        """The columns' names, with nothing computed."""
        return Frame(pd.DataFrame(columns=self._frame.columns), chunk=0)

    def _only(self, columns: Sequence[str]) -> Any:
        head = self.head()
        for name in columns:
            head.column(name)  # our error, for a column that is absent or repeated
        # Optimising may join small partitions, which must happen before they are numbered.
        return self._frame[[head.names[name] for name in columns]].optimize()

    def reduce(
        self, what: str, step: Step, merge: Merge, columns: Sequence[str], used: Sequence[int]
    ) -> Piece:
        """Each partition is reduced in the task that makes it, and the results merge in a tree."""
        from dask import delayed

        boxed = partial(_boxed, step, dict(enumerate(itertools.accumulate(used, initial=0))))
        options = {"meta": (None, object), "enforce_metadata": False, "clear_divisions": True}
        level = self._only(columns).map_partitions(_Task(boxed), **options).to_delayed()
        levels = []
        while len(level) > 1 or not levels:
            groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
            levels.append(level := [delayed(_merged)(merge, *group) for group in groups])
        return _computed(what, level[0], levels[0]).iloc[0]

    def map(self, work: Callable[[Frame], Array], columns: Sequence[str]) -> Any:
        """A Dask Series with the frame's own partitions and index."""
        frame = (
            self._frame[[self.head().names[name] for name in columns]] if columns else self._frame
        )
        return frame.map_partitions(_Task(partial(_labelled, work)), meta=(None, float))


class _Task:
    """Work on one partition, in the form in which Dask tells it the partition's number."""

    def __init__(self, work: Callable[[Frame], pd.Series]) -> None:
        self.work = work

    def __call__(self, partition: pd.DataFrame, partition_info: Any = None) -> pd.Series:
        return self.work(Frame(partition, partition_info["number"] if partition_info else 0))


def _boxed(step: Step, starts: dict[Any, int], frame: Frame) -> pd.Series:
    return pd.Series([step(frame, starts.get(frame.chunk, 0))])


def _labelled(work: Callable[[Frame], Array], frame: Frame) -> pd.Series:
    return pd.Series(work(frame), frame.index)


def _merged(merge: Merge, *boxes: pd.Series) -> pd.Series:
    return pd.Series([merge([box.iloc[0] for box in boxes])])


def _computed(what: str, root: Any, milestones: list[Any]) -> Any:
    """The root's value, with a bar that advances at each milestone."""
    from dask.base import get_scheduler
    from dask.callbacks import Callback

    with progress(what, len(milestones), "batches") as bar:
        if bar.disable:
            return root.compute()
        client = getattr(get_scheduler(), "__self__", None)
        if client is None:
            keys = {milestone.key for milestone in milestones}
            with Callback(posttask=lambda key, *_: bar.update(key in keys)):
                return root.compute(optimize_graph=False)
        from distributed import as_completed

        final, *futures = client.compute([root, *milestones])
        for future in as_completed(futures):
            if future.status == "error":
                future.result()
            bar.update()
        return final.result()
