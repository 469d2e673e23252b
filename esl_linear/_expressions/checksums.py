"""Checksums of columns, which depend on the order of the rows, to tell if they have changed."""

from functools import cache

import numpy as np

from esl_linear._types import Array

BASE, MODULUS = 0x9E3779B97F4A7C15, 2**64
_RUN = 2**15
_LANES = 1021  # sums that stay in the nearest cache; a prime, so that no usual period fits it
SHORT = 2048  # with up to this many rows, a call to NumPy for each column outweighs its work


def exact_checksum(column: Array) -> int:
    """Σ bitsᵢ · BASEⁱ, so that the checksums of consecutive parts can be joined."""
    bits = column.view(f"u{column.itemsize}")
    value, mixed = 0, np.empty(_RUN, np.uint64)
    for start in range(0, len(bits), _RUN):
        run = bits[start : start + _RUN].astype(np.uint64, copy=False)
        # A float differs from its neighbours in its top bits, which a product would push out.
        out = np.right_shift(run, np.uint64(32), out=mixed[: len(run)])
        out ^= run
        value += int(out @ _powers()[: len(run)]) * pow(BASE, start, MODULUS)
    return value


@cache
def _powers() -> Array:
    return np.cumprod(np.full(_RUN, BASE, np.uint64))


def lane_sums(column: Array) -> Array:
    """The floats dealt into lanes, and summed with a weight from 1 to 2 for each round.

    This is as quick as reading them. It avoids BLAS, whose rounding depends on its threads.
    """
    if not (rounds := len(column) // _LANES):
        return column.astype(float, copy=False)
    dealt = column[: rounds * _LANES].reshape(rounds, _LANES)
    with np.errstate(all="ignore"):
        sums = np.einsum("i,ij->j", np.sqrt(np.linspace(1, 4, rounds)), dealt)
    return np.concatenate([sums, column[rounds * _LANES :]])


def checksum(data: Array, sums: Array | None = None) -> int:
    """A checksum that holds within one process. ``sums`` are the ``lane_sums``, if at hand."""
    flat = data.ravel("K") if data.ndim > 1 else data
    if len(flat) <= SHORT:
        return hash(flat.tobytes())
    if flat.dtype == float:
        sums = lane_sums(flat) if sums is None else sums
        if np.isfinite(sums).all():  # a NaN would hide the rest of its lane
            return hash(sums.tobytes())
    return exact_checksum(flat)
