"""The partitions of a Dask DataFrame. Work goes to the rows, and only its results come back."""

import pickle
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._data.chunked.passes import PassResult, Step
from esl_linear._data.frame import Frame
from esl_linear._data.source import Merge
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
