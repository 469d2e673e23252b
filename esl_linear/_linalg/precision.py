"""How finely the values of a column were stored, which the test of rank must allow for."""

from enum import IntEnum

import numpy as np

from esl_linear._types import Array

SINGLE_ROUNDING = 2.0**-24  # the most that rounding to float32 changes a value, in proportion
_PRINTED = 1e-14  # what writing a value with 15 digits may change
_LAST_BITS = 0b11  # values that never use these bits of float32, such as 2001.25, fitted in it
_SINGLE_INTEGERS = 2**24  # float32 holds every integer up to here
# Below this range float64's rounding is negligible beside 1. Above it, rounding makes integers.
_LONG_INTEGERS = 2.0**40, 2.0**52


class Precision(IntEnum):
    """From finest to coarsest, so that a mixture has the greatest. Saved fits hold the numbers."""

    EXACT = -1  # long integers, such as times in microseconds
    DOUBLE = 0
    ONCE_SINGLE = 1  # held as float64, but seemingly rounded to float32 before
    SINGLE = 2


def rounded_to_single(values: Array) -> bool:
    """Whether these are float32 values that needed all its bits, unlike years or their squares."""
    with np.errstate(over="ignore", invalid="ignore"):
        single = values.astype(np.float32)
        if (np.abs(values - single) > _PRINTED * np.abs(values)).any():
            return False
    inexact = (single != np.rint(single)) | (np.abs(single) > _SINGLE_INTEGERS)
    return bool((single[inexact].view(np.uint32) & _LAST_BITS).any())


def long_integers(values: Array) -> bool:
    """Whether these are integers so long that only their being whole shows them to be exact."""
    low, high = _LONG_INTEGERS
    return bool(low <= np.abs(values).max() < high and (values == np.rint(values)).all())
