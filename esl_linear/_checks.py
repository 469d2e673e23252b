"""Checks of the names and values of options, and the wording that errors and warnings share."""

import difflib
import inspect
import math
import sys
import threading
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from numbers import Integral, Real
from types import FrameType
from typing import Any, NamedTuple, TypeGuard, TypeVar, cast

import numpy as np

from esl_linear._progress import user_waiting
from esl_linear.errors import EslLinearError, EslLinearWarning

Function = TypeVar("Function", bound=Callable[..., Any])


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


class _Advice(NamedTuple):
    """What to write in place of options that users bring from other programs or other calls."""

    mistakes: str  # the wrong names, with spaces between them
    where: str  # the name of the function, or of a parameter that it must have
    text: str  # {name} stands for the wrong name


# The first entry that applies is used.
_OPTION_ADVICE = (
    _Advice("type", "typ", "It is spelt typ, as in anova(fit, typ=2)."),
    _Advice(
        "robust vcov se_type",
        "cov_kwds",
        "For robust standard errors, write cov_type='robust'.",
    ),
    _Advice(
        "alpha alphas lambda_ penalty",
        "lam",
        "The penalty is called lam, and its scale differs from other libraries'; see "
        "help(model.fit). Leave it out to have it chosen for you.",
    ),
    _Advice("cv", "select", "For cross-validation, use select='cv' with folds=."),
    _Advice("cv k", "folds", "Give the number of folds as in folds=5."),
    _Advice(
        "cluster",
        "select",
        "To keep each cluster in one fold, use groups= or give the model unit=. For "
        "clustered tests after a lasso or an elastic net, use refit(cluster=...).",
    ),
    _Advice(
        "interval level alpha se_fit return_std",
        "predict",
        "For confidence intervals and prediction intervals after least squares, write "
        "get_prediction(new_data).summary_frame(alpha=0.05).",
    ),
    _Advice(
        "interval level alpha",
        "get_prediction",
        "Write get_prediction(new_data).summary_frame(alpha=0.05), which has both the "
        "confidence interval and the prediction interval.",
    ),
    _Advice(
        "scale",
        "get_prediction",
        "For predictions in the original units, write predict(new_data, scale='response'). For "
        "a prediction interval, undo the transform of its limits. After log(y), that is "
        "np.exp(fit.get_prediction(new_data).conf_int(obs=True)).",
    ),
    _Advice("newdata new_data data X", "exog", "Give the new data first, without a name."),
    _Advice("level conf_level", "alpha", "For 95% confidence intervals, write alpha=0.05."),
    _Advice("entity id", "unit", "Name the column of people, firms or countries with unit=."),
    _Advice("robust", "formula", "After least squares, write .fit(cov_type='robust')."),
    _Advice(
        "cov_type cov_kwds cluster lam select folds",
        "formula",
        "Options of the fit go in the next call, as in .fit({name}=...).",
    ),
    _Advice(
        "data weights subset missing unit time",
        "fit",
        "Give it when you make the model, beside the formula, and not in fit().",
    ),
)

_SAVE_TEXT = "It returns text. To save that, write pathlib.Path(name).write_text(text, 'utf-8')."
# What to write when a function is given too many values without names.
_POSITIONAL_ADVICE = {
    "summary_col": "Put the fits in one list, as in summary_col([a, b]).",
    "fit": "The data go in the model, as in ols(formula, data).fit().",
    **dict.fromkeys(["as_text", "as_markdown", "as_html", "as_latex", "as_csv"], _SAVE_TEXT),
}


def explains_options(function: Function) -> Function:
    """Decorate a public function, so that a call that does not match it says what to write.

    The signature stays as it is. The arguments are examined only after Python has refused them.
    Progress bars count their delay from the start of the call.
    """

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        """Return what the function returns."""
        try:
            with user_waiting():
                return function(*args, **options)
        except TypeError:
            message = _describe_wrong_call(function, len(args), options)
            if not message:
                raise
        raise TypeError(message)

    return cast(Function, call)


class ExplainsOptions:
    """A class whose public methods, and those of its subclasses, have ``explains_options``."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, explains_options(member))


def _describe_wrong_call(function: Callable[..., Any], n_args: int, given: Iterable[str]) -> str:
    """Return a message on an unknown option or too many unnamed values, or "" if neither."""
    called = function.__name__
    parameters = dict(inspect.signature(function).parameters)
    if parameters.pop("self", None):
        n_args -= 1
    kinds = [parameter.kind for parameter in parameters.values()]
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    accepted = [name for name, parameter in parameters.items() if parameter.kind in named]
    choices = f" Its options are {listing(accepted, 20)}." if accepted else ""

    unknown = [name for name in given if name not in accepted]
    if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
        advice = _advise_on_option(unknown[0], called, accepted)
        return f"{called}() has no option {unknown[0]!r}.{advice}{choices}"

    most = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    if n_args <= most or inspect.Parameter.VAR_POSITIONAL in kinds:
        return ""
    sentences = [
        f"{called}() was given {counted(n_args, 'value')} without a name, but takes "
        f"{most or 'none'}.",
        _POSITIONAL_ADVICE.get(called, ""),
        "Write each option as name=value." if len(accepted) > most else "",
    ]
    return " ".join(filter(None, sentences)) + choices


def _advise_on_option(name: str, called: str, accepted: Sequence[str]) -> str:
    """Return a sentence, after a space, on what to write for an unknown option, or "" if none."""
    for advice in _OPTION_ADVICE:
        if name in advice.mistakes.split() and advice.where in (called, *accepted):
            return " " + advice.text.format(name=name)
    return suggestion(name, accepted)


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
