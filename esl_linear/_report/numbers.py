"""How figures are written: four significant digits at any scale, and never a false zero."""

import math
import re
from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

from esl_linear._checks import quoted
from esl_linear.errors import EslLinearError

CRITERION_STEP = 0.1  # the least difference in AIC that a reader could care about
_DIGITS = 4
_MOST_DIGITS = 15
_FIXED_SLACK = 6  # a column is scientific if fixed notation needs this many more digits
_LEAST_SHARE = 1e-15  # a smaller share of a sum is lost in its rounding
_SMALL_SHARE = 0.1  # a smaller one adds no decimals to its column
_FLOAT_FORMAT = re.compile(r"%[-+ #]?\d{0,2}(\.\d{1,2})?[eEfFgG]")


class Figure(NamedTuple):
    """A number as it is printed, and as CSV holds it."""

    text: str
    exact: str


def _figure(text: str, value: float) -> Figure:
    """Return the figure that prints as ``text``, or as "NaN" if the value is missing."""
    return Figure("NaN" if math.isnan(value) else text, repr(float(value)))


def _digits_and_exponent(value: float, resolve: float) -> tuple[int, int]:
    """Return the significant digits to print of a value, and its power of ten after rounding.

    There are enough digits to show a change of size ``resolve``, and at least four.
    """
    digits = _DIGITS
    if 0 < resolve < math.inf:
        needed = math.floor(math.log10(abs(value))) - math.floor(math.log10(resolve)) + 2
        digits = min(max(digits, needed), _MOST_DIGITS)
    return digits, int(f"{value:.{digits - 1}e}".partition("e")[2])


def number(value: float, resolve: float = math.nan) -> Figure:
    """Format a number with four digits, or enough to show a change of size ``resolve``."""
    if not math.isfinite(value) or not value:
        return _figure(f"{value + 0:g}", value)
    digits, exponent = _digits_and_exponent(value, resolve)
    if -4 < exponent < max(7, digits):
        return _figure(f"{value:.{max(digits - 1 - exponent, 0)}f}", value)
    return _figure(f"{value:.{digits - 1}e}", value)


def denoised(value: float, noise: float) -> Figure:
    """Format a number, as 0 if it is no larger than ``noise``, its rounding error."""
    return _figure("0", value) if abs(value) <= noise else number(value)


def column(
    values: Iterable[float],
    resolve: Iterable[float] | None = None,
    *,
    noise: Iterable[float] | None = None,
    small: float = 0,
) -> list[Figure]:
    """Figures in one notation: all with the same decimals, or else all scientific.

    Each has at least the digits that ``number`` gives it with its ``resolve``, but one below
    ``small`` needs only its first. One within its ``noise``, its rounding error, prints as 0.
    """
    values = list(map(float, values))
    resolve = repeat(math.nan) if resolve is None else resolve
    noise = repeat(0.0) if noise is None else noise
    shown = [0.0 if abs(value) <= error else value for value, error in zip(values, noise)]
    needs = []
    for value, step in zip(shown, resolve):
        if value and math.isfinite(value):
            digits, exponent = _digits_and_exponent(value, step)
            needs.append((1 if abs(value) < small else digits, exponent))
    style = _shared_format(needs) if needs else "g"
    return [_figure(format(x, style) if x else "0", value) for x, value in zip(shown, values)]


def _shared_format(needs: list[tuple[int, int]]) -> str:
    """Return one format, such as ".3f", for all the numbers of a column.

    ``needs`` holds the significant digits and the power of ten of each number.
    """
    most = max(digits for digits, _ in needs)
    decimals = max(0, *(digits - 1 - exponent for digits, exponent in needs))
    whole = max(0, *(exponent for _, exponent in needs)) + 1
    if whole + decimals <= min(most + _FIXED_SLACK, _MOST_DIGITS + 1):
        return f".{decimals}f"
    return f".{most - 1}e"


def check_float_format(float_format: object) -> str:
    """Require a format for one number and nothing else."""
    if not (isinstance(float_format, str) and _FLOAT_FORMAT.fullmatch(float_format)):
        raise EslLinearError(
            "float_format must be a format for one number, such as '%.3f', '%.4g' or '%.2e', "
            f"not {quoted(float_format)}."
        )
    return float_format


def formatted(value: float, float_format: str) -> Figure:
    """Format a number as the user asks, such as by "%.3f". One that rounds to 0 has no sign."""
    text = (check_float_format(float_format) % value).strip().lower()
    return _figure(text if float(text) else text.lstrip("-"), value)


def count(value: float) -> Figure:
    """Format a number of rows or of degrees of freedom, which need not be whole."""
    if float(value).is_integer():
        return Figure(f"{int(value):,}", str(int(value)))
    return number(value, resolve=0.1)


def criterion(value: float) -> Figure:
    """Format a log-likelihood or an AIC, whose differences matter however large it is."""
    return number(value, resolve=CRITERION_STEP)


def share(value: float) -> Figure:
    """Format a proportion such as R². It never rounds to 1, and rounding error prints as 0."""
    return _figure("0", value) if abs(value) < _LEAST_SHARE else number(value, resolve=1 - value)


def shares(values: list[float]) -> list[Figure]:
    """Format a column of proportions such as R²."""
    distances = [1 - value for value in values]
    return column(values, distances, noise=repeat(_LEAST_SHARE), small=_SMALL_SHARE)


def probability(value: float) -> Figure:
    """Format a p-value."""
    if value < 1e-300:
        return _figure("<1e-300", value)
    return _figure(f"{value:.1e}" if value < 1e-4 else f"{value:#.4g}", value)
