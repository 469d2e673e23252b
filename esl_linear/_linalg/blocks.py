"""Blocks of many rows and few columns, laid out and multiplied as the processor does it fastest."""

import os
from functools import cache

import numpy as np

from esl_linear._types import Array

_CACHE_LINE = 64  # bytes
_LEAST_ALIGNED = 4096  # rows. A shorter block would not repay the search for its address.
# OpenBLAS multiplies matrices up to this size without first copying them, if it has AVX-512.
_SLICE_ROWS = 512
_MOST_SLICED_COLUMNS = 32


def empty_block(rows: int, columns: int) -> Array:
    """Return an uninitialised matrix with contiguous columns. A long one starts on a cache line."""
    if rows < _LEAST_ALIGNED:
        return np.empty((rows, columns), order="F")
    cells = np.empty(rows * columns + _CACHE_LINE)
    start = -cells.ctypes.data % _CACHE_LINE // cells.itemsize
    return cells[start : start + rows * columns].reshape((rows, columns), order="F")


def gram_of(block: Array) -> Array:
    """Return BᵀB for a block B.

    The usual routine spends most of its time on a narrow block in copying it. Where BLAS has
    kernels for small matrices, a sum of products over short slices is two to six times as fast.
    """
    rows, columns = block.shape
    suited = 1 < columns <= _MOST_SLICED_COLUMNS and rows > 0 and rows % _SLICE_ROWS == 0
    if suited and block.flags.f_contiguous and _has_small_matrix_kernels():
        return _gram_by_slices(block)
    return block.T @ block


def _gram_by_slices(block: Array) -> Array:
    """Return BᵀB as a sum over slices of ``_SLICE_ROWS`` rows."""
    columns = block.shape[1]
    slices = block.T.reshape(columns, -1, _SLICE_ROWS).transpose(1, 0, 2)
    gram = np.empty((columns, columns))
    # NumPy gives a matrix times its own transpose to the usual routine, so one row is done apart.
    gram[1:] = (slices[:, 1:] @ slices.transpose(0, 2, 1)).sum(axis=0)
    gram[0, 1:] = gram[1:, 0]
    gram[0, 0] = (slices[:, :1] @ slices[:, 0, :, None]).sum()
    return gram


@cache
def _has_small_matrix_kernels() -> bool:
    """Return whether the processor has AVX-512, and the user has chosen no other BLAS kernels."""
    found = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", ())
    has_avx512 = "X86_V4" in found or "AVX512_SKX" in found  # NumPy renamed it in version 2.4
    return has_avx512 and "OPENBLAS_CORETYPE" not in os.environ
