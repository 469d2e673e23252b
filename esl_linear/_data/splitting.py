"""Which rows go where: whole groups dealt into parts, or the splits of a splitter."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from esl_linear._data.groups import Groups
from esl_linear._data.table import Table, combination
from esl_linear._design.design import Design
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_LARGE = 2  # sorting every group by size would leave nothing to the seed


def deal(sizes: Array, shares: Sequence[float], seed: int) -> Array:
    """Each group's part, so that the parts' sizes are nearly in proportion to ``shares``.

    The groups come in random order, and each joins the part that is least full. Those above twice
    the mean size come first, so that the others can make up for them.
    """
    order = np.random.default_rng(seed).permutation(len(sizes))
    large = np.where(sizes > _LARGE * sizes.mean(), sizes, 0)
    order = order[np.argsort(-large[order], kind="stable")]
    fullness = sorted((0.0, -share, part) for part, share in enumerate(shares))
    parts = np.empty(len(sizes), int)
    for group, size in zip(order.tolist(), sizes[order].tolist()):
        full, rank, part = fullness[0]
        parts[group] = part
        heapq.heapreplace(fullness, (full + size / shares[part], rank, part))
    return parts


def splits(splitter: Any, design: Design, table: Table, groups: Any) -> Iterator[list[Array]]:
    """The positions, among the rows used, of each training set and its test set."""
    name, count = type(splitter).__name__, table.n_used
    if isinstance(splitter, type):
        raise EslLinearError(f"folds needs an instance, such as {splitter.__name__}(5).")
    codes, labels = np.arange(count), None
    if groups is not None:
        distinct, codes = Groups.of(table, groups, "The groups")
        labels = distinct.checked().labels.to_numpy()[codes]
    y = combination(
        design, table, np.zeros(design.width), np.eye(1, design.width, design.width - 1)[0]
    )
    try:
        pairs = list(splitter.split(np.zeros((count, 1)), y, labels))
    except ValueError as error:
        raise EslLinearError(f"{name} could not split the {count:,} rows used: {error}") from error
    for pair in pairs:
        train, test = (np.asarray(rows) for rows in pair)
        if not (_are_positions(train, count) and _are_positions(test, count)):
            raise EslLinearError(
                f"{name} must give each training and test set as positions among the {count:,} "
                "rows used, and none empty. Drop incomplete rows before making the splitter."
            )
        if np.isin(codes[test], codes[train]).any():
            raise EslLinearError(
                f"{name} puts a row in both a training set and its test set. Keep them apart."
                if groups is None
                else f"{name} puts a group in both a training set and its test set. Give folds a "
                "number, or a splitter that uses groups, such as GroupKFold."
            )
        yield [train, test]


def _are_positions(rows: Array, count: int) -> bool:
    return bool(rows.size and rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < count)
