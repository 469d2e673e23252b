"""What a pass over chunks gathers besides its result: enough to tell if the rows have changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._data.frame import Frame
from esl_linear._data.source import Merge
from esl_linear._expressions.checksums import BASE, MODULUS, exact_checksum
from esl_linear._expressions.values import plain
from esl_linear._types import Array

_MISSING = np.array(np.nan).view(np.uint64)


@dataclass(frozen=True)
class PassResult:
    """The work on consecutive chunks, with a checksum that is the same however they are cut."""

    results: tuple[Any, ...] = ()  # one, or none if no chunk had a row
    nrows: int = 0
    checksum: int = 0
    used: tuple[int, ...] = ()  # the rows used in each chunk


Step = Callable[[Frame, int], PassResult]  # takes a chunk, and the number of rows used before it


def merge_results(merge: Merge[Any], parts: Sequence[PassResult]) -> PassResult:
    """Join consecutive parts of a pass, with ``merge`` for their results."""
    results = [result for part in parts for result in part.results]
    nrows = checksum = 0
    for part in parts:
        checksum = (checksum + part.checksum * pow(BASE, nrows, MODULUS)) % MODULUS
        nrows += part.nrows
    merged = (merge(results),) if len(results) > 1 else tuple(results)
    used = sum((part.used for part in parts), ())
    return PassResult(merged, nrows, checksum, used)


def checksum_of(frame: Frame, columns: Sequence[str]) -> int:
    """A checksum of some columns of one chunk, which depends on the order of the rows."""
    value = 0
    for name in columns:
        value = value * 0xBF58476D1CE4E5B9 + exact_checksum(_bits(frame.column(name)))
    return value % MODULUS


def _bits(column: pd.Series) -> Array:
    column = plain(column)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return column.to_numpy(float).view(np.uint64)
    hashes = pd.util.hash_pandas_object(column, index=False).to_numpy()
    return np.where(column.isna(), _MISSING, hashes)
