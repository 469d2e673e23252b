"""A progress bar for long work, shown only to someone who is watching."""

import sys
import threading
from functools import cache
from typing import Any

_DELAY = 2  # seconds


def progress(description: str, total: int | None = None, unit: str = "it") -> Any:
    """Return a progress bar, which appears after two seconds in a terminal or a notebook.

    Use it as a context manager, so that Ctrl-C leaves the terminal clean.
    """
    terminal = getattr(sys.stderr, "isatty", lambda: False)()
    watched = terminal or (sys.stderr is not None and "ipykernel" in sys.modules)
    hidden = {} if watched else {"disable": True}  # disable=False would override TQDM_DISABLE
    return _bar_class()(
        desc=description,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None,
        delay=_DELAY,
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
