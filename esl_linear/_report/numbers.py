"""How figures are written: four significant digits at any scale, and never a false zero."""

import math
from typing import NamedTuple

_MOST_DIGITS = 15


class Figure(NamedTuple):
    """A number as it is printed, and as CSV holds it."""

    text: str
    exact: str


def _figure(text: str, value: float) -> Figure:
    return Figure("NaN" if math.isnan(value) else text, repr(float(value)))


def number(value: float, resolve: float = math.nan) -> Figure:
    """Four digits, or more if they are needed to show a change of size ``resolve``."""
    if not math.isfinite(value) or not value:
        return _figure(f"{value + 0:g}", value)
    digits = 4
    if 0 < resolve < math.inf:
        needed = math.floor(math.log10(abs(value))) - math.floor(math.log10(resolve)) + 2
        digits = min(max(digits, needed), _MOST_DIGITS)
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    if -4 < exponent < max(7, digits):
        return _figure(f"{value:.{max(digits - 1 - exponent, 0)}f}", value)
    return _figure(scientific, value)


def count(value: float) -> Figure:
    """A number of rows or of degrees of freedom, which need not be whole."""
    if float(value).is_integer():
        return Figure(f"{int(value):,}", str(int(value)))
    return number(value, resolve=0.1)


def criterion(value: float) -> Figure:
    """A log-likelihood or the like, whose differences matter however large it is."""
    return number(value, resolve=0.1)


def share(value: float) -> Figure:
    """R² or the like, which must not round to 1 unless it is 1."""
    return number(value, resolve=1 - value)


def probability(value: float) -> Figure:
    """A p-value."""
    if value < 1e-300:
        return _figure("<1e-300", value)
    return _figure(f"{value:.1e}" if value < 1e-4 else f"{value:#.4g}", value)
