"""How finely the values of a column were stored, which the test of rank must allow for."""

import math
from enum import IntEnum

import numpy as np

from esl_linear._types import Array

# In proportion: two roundings to float32, as a computed column, or one written as text, has had.
SINGLE_ROUNDING = 2.0**-23
_PRINTED = 1e-14  # what writing a value with 15 digits may change
_LAST_BITS = 0b11  # values that never use these bits of float32, such as 2001.25, fitted in it

_FIRST_LOOK = 2  # values that rule out most columns of float64

_ENOUGH = 6  # distinct values
_SINGLE_INTEGERS = 2**24  # float32 holds every integer up to here
# Below this range float64's rounding is negligible beside 1. Above it, rounding makes integers.
LONG_INTEGERS = 2.0**40, 2.0**52


class Precision(IntEnum):
    """From finest to coarsest, so that a mixture has the greatest. Saved fits hold the numbers."""

    EXACT = -1  # long integers, such as times in microseconds
    DOUBLE = 0
    SINGLE = 2  # rounded to float32, whatever type holds it now


def rounded_to_single(values: Array, held_as_single: Array | bool = False) -> Array:
    """For each row, whether it holds float32 values that needed all its bits, unlike years.

    They may be held as float32, in full, or as the eight or nine digits that it is written with.
    """
    with np.errstate(all="ignore"):
        single = values.astype(np.float32)
        error = np.abs(values - single)
        found = np.asarray((error <= _PRINTED * np.abs(values)).all(axis=1))
        if (unsure := ~found & _has_digits(values[:, :_FIRST_LOOK], 9).all(axis=1)).any():
            found[unsure] = _written_from_single(values[unsure], error[unsure])
    inexact = (single != np.rint(single)) | (np.abs(single) > _SINGLE_INTEGERS)
    found &= (inexact & (single.view(np.uint32) & _LAST_BITS > 0)).any(axis=1)
    for j in np.flatnonzero(found & ~np.asarray(held_as_single)):
        found[j] = not _could_be_chance(np.unique(values[j]))
    return found


def _could_be_chance(distinct: Array) -> bool:
    """Whether values fit float32 for being so few, or for being steps such as days in seconds."""
    if len(distinct) < _ENOUGH:
        return True
    whole = (distinct == np.rint(distinct)).all()
    return bool(whole and math.gcd(*map(int, np.diff(distinct))).bit_count() > 1)


def _written_from_single(values: Array, error: Array) -> Array:
    """Whether each row has some long fractions, and equals its float32 to the last digit."""
    short, fractions = _has_digits(values, 7), values != np.rint(values)
    if not (long := (~short & fractions).any(axis=1)).any():
        return long
    digits = np.where(_has_digits(values, 8), 8, 9)
    same = short | (_has_digits(values, 9) & (error <= _last_digit(values, digits) / 2))
    return long & same.all(axis=1)


def _has_digits(values: Array, digits: int) -> Array:
    """Whether each value has at most this many significant digits."""
    steps = values / _last_digit(values, digits)
    return np.abs(steps - np.rint(steps)) <= _PRINTED * np.abs(steps)


def _last_digit(values: Array, digits: int | Array) -> Array:
    return 10.0 ** (np.floor(np.log10(np.where(values == 0, 1, np.abs(values)))) + 1 - digits)


def long_integers(values: Array) -> bool:
    """Whether these are integers so long that only their being whole shows them to be exact."""
    low, high = LONG_INTEGERS
    return bool(low <= np.abs(values).max() < high and (values == np.rint(values)).all())
