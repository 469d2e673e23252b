"""The moments of each cross-validation fold, from one pass over the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_count, counted, listing, quoted
from esl_linear._data.groups import group_codes
from esl_linear._data.reduction import moments_of
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._formula.syntax import spelling
from esl_linear._linalg.moments import Moments, merge
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


@dataclass(frozen=True)
class _Fold:
    moments: Moments
    levels: dict[str, Array]  # for each factor, whether each level occurs


def is_count(folds: Any) -> bool:
    """Whether ``folds`` asks for random folds, rather than naming them."""
    return not (isinstance(folds, str) or pd.api.types.is_list_like(folds))


def fold_moments(sample: Sample, folds: Any, seed: Any) -> tuple[list[Moments], str | None]:
    """The folds' moments, for a count, a column's name, or each row's label; and any warning."""
    design, columns = sample.design, []
    if is_count(folds):
        sample.refuse_repeats(
            "A number of random folds deals out single observations",
            "Give folds= a column of labels, which keeps each row's copies in one fold.",
        )
        folds = check_count("folds", folds, 2)
        seed = check_count("seed", 0 if seed is None else seed)
        if folds > (rows := sample.counts.used):
            raise EslLinearError(
                f"folds={folds} is more than the {counted(rows, 'row')} used. Use fewer folds."
            )
    elif seed:
        raise EslLinearError("seed has no effect when folds names the folds. Leave it out.")
    else:
        columns = sample.source.columns_for(folds, "folds")
        _refuse_predictor(design, folds)
    work = partial(_folds, design, folds, seed)
    found = list(sample.source.reduce("Cross-validation", work, _merged, columns).values())
    if len(found) < 2:
        raise EslLinearError(
            "All the rows used are in one fold. Cross-validation needs two or more."
        )
    return [fold.moments for fold in found], _lone_levels(design, found)


def _refuse_predictor(design: Design, folds: Any) -> None:
    name = folds if isinstance(folds, str) else getattr(folds, "name", None)
    if name in design.formula.dotted:
        raise EslLinearError(
            f"The fold column {name!r} is also a predictor, since . takes every column. "
            f"Write . - {spelling(name)} in the formula."
        )


def random_folds(start: int, count: int, folds: int, seed: int) -> Array:
    """The folds of the rows from position ``start``. Each run of K rows is a permutation.

    So the folds are balanced, and a row's fold does not depend on how the rows are chunked.
    """
    first, last = start // folds * folds, -(-(start + count) // folds) * folds
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    keys = _mixed(np.arange(first, last, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt)
    return keys.reshape(-1, folds).argsort(axis=1).ravel()[start - first :][:count]


def _mixed(z: Array) -> Array:
    """SplitMix64's output function. It is fixed here so that a seed means the same for good."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(multiplier)
    return z


def _folds(design: Design, folds: Any, seed: int, table: Table) -> dict[Any, _Fold]:
    if not table.n_used:
        return {}
    labels: pd.Index
    if is_count(folds):
        codes, labels = random_folds(table.start, table.n_used, folds, seed), pd.RangeIndex(folds)
    else:
        codes, labels = group_codes(table, folds, "The fold labels")
    order = np.argsort(codes.astype(np.min_scalar_type(len(labels))), kind="stable")
    ends = np.cumsum(np.bincount(codes))[:-1]
    members = zip(labels, np.split(order, ends))
    return {label: _fold(design, table.subset(rows)) for label, rows in members if len(rows)}


def _fold(design: Design, table: Table) -> _Fold:
    levels = {
        name: np.bincount(table.used(table.values[name]), minlength=len(encoding.levels)) > 0
        for name, encoding in design.encodings.items()
        if encoding.kind == "factor"
    }
    return _Fold(moments_of(design, table, refined=False), levels)


def _merged(parts: Sequence[dict[Any, _Fold]]) -> dict[Any, _Fold]:
    by_label: dict[Any, list[_Fold]] = {}
    for part in parts:
        for label, fold in part.items():
            by_label.setdefault(label, []).append(fold)
    return {
        label: _Fold(
            merge([fold.moments for fold in folds]),
            {name: np.any([f.levels[name] for f in folds], axis=0) for name in folds[0].levels},
        )
        for label, folds in by_label.items()
    }


def _lone_levels(design: Design, folds: list[_Fold]) -> str | None:
    lone = []
    for name in folds[0].levels:
        once = np.flatnonzero(np.sum([fold.levels[name] for fold in folds], axis=0) == 1)
        if len(once):
            lone.append(
                f"{listing(design.encodings[name].levels[j] for j in once)} of {quoted(name)}"
            )
    if not lone:
        return None
    return (
        f"Some levels occur in one fold only: {'; '.join(lone)}. That fold is predicted with "
        "no estimate for them, which inflates the error. Merge rare levels, or choose the folds."
    )


def training_moments(folds: Sequence[Moments], rest: Sequence[Moments] = ()) -> Iterator[Moments]:
    """For each fold in turn, the moments of all the others.

    They are merged, by halves. Subtracting a fold from the total could lose every digit.
    """
    if len(folds) == 1:
        yield rest[0]
        return
    left, right = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    yield from training_moments(left, [merge([*rest, *right])])
    yield from training_moments(right, [merge([*rest, *left])])
