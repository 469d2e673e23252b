"""Checks of option values, and the wording that errors and warnings share."""

import difflib
import math
import sys
import threading
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral, Real
from types import FrameType
from typing import Any, TypeGuard

import numpy as np

from esl_linear.errors import EslLinearError, EslLinearWarning


def caller() -> tuple[FrameType, int]:
    """The nearest stack frame outside this library, and its stack level."""
    frame = sys._getframe(1)
    level = 1
    while frame.f_back is not None and _is_internal(frame):
        frame = frame.f_back
        level += 1
    return frame, level


def _is_internal(frame: FrameType) -> bool:
    """Return whether a stack frame is this library's code, rather than the user's."""
    # functools sits between the caller and a cached property.
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("esl_linear", "functools") and not frame.f_code.co_filename.startswith("<")


def warn(message: str) -> None:
    """Warn at the user's own line."""
    warnings.warn(message, EslLinearWarning, stacklevel=caller()[1])


def quietly() -> AbstractContextManager[Any]:
    """Ignore warnings, on the main thread. On Dask's threads that could silence them for good."""
    if threading.current_thread() is threading.main_thread():
        return warnings.catch_warnings(action="ignore")
    return nullcontext()


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quoted items for a message, cut short if there are many."""
    items = list(items)
    shown = ", ".join(quoted(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def quoted(item: object) -> str:
    """A name, label or value as Python would write it, without NumPy's wrappers."""
    text = repr(item.item() if isinstance(item, np.generic) else item)
    return text if len(text) <= 120 else text[:117] + "..."


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def display_width(text: str) -> int:
    """The columns that text takes in a terminal, where a Chinese character takes two."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the known names nearest to ``name``, or nothing."""
    folded = {option.strip().casefold(): option for option in known}
    wanted = name.strip().casefold()
    # A name that differs only in capitals or spaces is surely the one that was meant.
    near = [wanted] if wanted in folded else difflib.get_close_matches(wanted, folded, 3, 0.6)
    return f" Did you mean {' or '.join(quoted(folded[key]) for key in near)}?" if near else ""


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Require one of a few values."""
    if not isinstance(value, str | Integral) or value not in choices:
        raise EslLinearError(f"{name}={quoted(value)} is not valid. Use {listing(choices, 12)}.")


def check_flag(name: str, value: object) -> bool:
    """Require True or False, since a string such as 'no' would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise EslLinearError(f"{name} must be True or False, not {quoted(value)}.")
    return bool(value)


def check_number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """Require a finite number between ``low`` and ``high`` inclusive."""
    if not (_is_number(value) and math.isfinite(value) and low <= value <= high):
        raise EslLinearError(
            f"{name} must be a number {_describe_range(low, high)}, not {quoted(value)}."
        )
    return float(value)


def check_count(name: str, value: object, low: int = 0, high: float = math.inf) -> int:
    """Require a whole number between ``low`` and ``high`` inclusive."""
    if not (_is_number(value) and low <= value <= high and float(value).is_integer()):
        raise EslLinearError(
            f"{name} must be a whole number {_describe_range(low, high)}, not {quoted(value)}."
        )
    return int(value)


def check_alpha(alpha: object) -> float:
    """Return a significance level, once checked. One over a half gets a warning."""
    if not (_is_number(alpha) and 0 < alpha < 1):
        raise EslLinearError(
            f"alpha must lie between 0 and 1, not {quoted(alpha)}. "
            "For a 95% confidence interval, use alpha=0.05."
        )
    if alpha > 0.5:
        warn(
            f"alpha={alpha:g} gives a {100 * (1 - alpha):.6g}% confidence interval. For a "
            f"{100 * alpha:.6g}% confidence interval, use alpha={1 - alpha:.6g}."
        )
    return float(alpha)


def check_textbook(inference: object) -> bool:
    """Return whether ``inference`` is "textbook". Raise unless it is that or None."""
    if inference is not None:
        check_choice("inference", inference, ("textbook",))
    return inference is not None


def _is_number(value: object) -> TypeGuard[float]:
    """Return whether this is a real number, and not a flag or an integer too large for a float."""
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return False
    return isinstance(value, Real) and not isinstance(value, bool)


def _describe_range(low: float, high: float) -> str:
    """Return the allowed range of an option in words, such as "from 0 to 1"."""
    return f"of at least {low:g}" if high == math.inf else f"from {low:,.10g} to {high:,.10g}"
