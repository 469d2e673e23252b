"""A progress bar for long work, shown only to someone who is watching."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_DELAY = 2  # seconds
_LEAST_DELAY = 0.1  # a shorter loop would only make a bar flicker
_waiting_since: ContextVar[float | None] = ContextVar("waiting_since", default=None)


@contextmanager
def user_waiting() -> Iterator[None]:
    """Mark a call by the user, so that a long wait shows progress even if each loop is short."""
    token = _waiting_since.set(_waiting_since.get() or time.monotonic())
    try:
        yield
    finally:
        _waiting_since.reset(token)


def progress(description: str, total: int | None = None, unit: str = "it") -> Any:
    """Return a progress bar, which appears in a terminal or a notebook after a two-second wait.

    Use it as a context manager, so that Ctrl-C leaves the terminal clean.
    """
    terminal = getattr(sys.stderr, "isatty", lambda: False)()
    watched = terminal or (sys.stderr is not None and "ipykernel" in sys.modules)
    hidden = {} if watched else {"disable": True}  # disable=False would override TQDM_DISABLE
    since = _waiting_since.get()
    waited = time.monotonic() - since if since else 0
    return _bar_class()(
        desc=description,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None,
        delay=max(_DELAY - waited, min(_DELAY, _LEAST_DELAY)),
        leave=False,
        **hidden,
    )


@cache
def _bar_class() -> Any:
    """Return a subclass of tqdm's progress bar that has no effect on the rest of the process.

    tqdm's own class starts a thread, and its lock fixes multiprocessing's start method.
    """
    from tqdm import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar
