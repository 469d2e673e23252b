"""A progress bar for long work, shown only to someone who is watching."""

import sys
from typing import Any

_DELAY = 2  # seconds


def progress(description: str, total: int | None = None, unit: str = "it") -> Any:
    """A tqdm bar, to use as a context manager so that Ctrl-C leaves the terminal clean."""
    from tqdm import tqdm

    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None,
        delay=_DELAY,
        leave=False,
        disable=not watched,
    )
