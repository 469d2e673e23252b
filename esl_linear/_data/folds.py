"""Which rows go into which cross-validation fold, and the moments of each fold."""

from __future__ import annotations

import heapq
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from esl_linear._checks import check_count, counted, listing, quoted
from esl_linear._data.groups import Groups, GroupSums, group_sizes
from esl_linear._data.reduction import moments_of, moments_of_part
from esl_linear._data.sample import Sample
from esl_linear._data.source import Source
from esl_linear._data.table import Table, combination
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import special_encodings
from esl_linear._formula.expressions.identifiers import positions
from esl_linear._formula.syntax import spelling
from esl_linear._linalg.moments import Moments, merge
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError

_LARGE = 2  # sorting every group by size would leave nothing to the seed


class Splitter(Protocol):
    """A scikit-learn cross-validator, such as ``TimeSeriesSplit(5)``."""

    def split(self, x: Array, y: Array, groups: Array | None, /) -> Iterable[tuple[Array, Array]]:
        """Yield the positions of each training set and of its test set."""


# What ``folds=`` takes: a number of random folds, each row's fold, or a splitter.
FoldsOption: TypeAlias = int | RowValues | Splitter


def deal(sizes: Array, shares: Sequence[float], seed: int) -> Array:
    """Return each group's part, so that the parts' sizes are nearly in proportion to ``shares``.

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


def run_splitter(
    splitter: Splitter, design: Design, table: Table, groups: RowValues | None
) -> Iterator[list[Array]]:
    """Yield the positions, among the rows used, of each training set and its test set.

    The splitter gets the response and the groups, but only a placeholder for X.
    """
    name = type(splitter).__name__
    count = table.n_used
    if isinstance(splitter, type):
        raise EslLinearError(f"folds needs an instance, such as {splitter.__name__}(5).")
    codes = np.arange(count)
    labels = None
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
    """Return whether an array holds one or more valid positions among ``count`` rows."""
    return bool(rows.size and rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < count)


FOLD_FOR_EACH_UNIT = sys.maxsize  # as a count of folds, it is cut down to the number of units

_ONE_FOLD = "occur in one fold only"
_MOST_NAMED = 4  # factors in one warning


class _Assignment(NamedTuple):
    """The fold of each row of a chunk."""

    codes: Array  # positions among the labels
    labels: Groups


_Assign = Callable[[Table], _Assignment]
_Sides = Callable[[Table], tuple[Array, Array]]  # a chunk's training rows, and its held-out ones


@dataclass(frozen=True)
class _Fold:
    """One fold's rows, reduced. The parts of a fold from several chunks add up."""

    moments: Moments
    levels: dict[str, Array]  # for each factor, whether each level occurs

    def __add__(self, other: _Fold | int) -> _Fold:
        if not isinstance(other, _Fold):  # the 0 of a chunk with no rows in this fold
            return self
        levels = {name: seen | other.levels[name] for name, seen in self.levels.items()}
        return _Fold(merge([self.moments, other.moments]), levels)

    __radd__ = __add__


@dataclass(frozen=True)
class Folds:
    """The sets of rows that are held out in turn, as moments, and any warning about them."""

    held_out: list[Moments]
    warning: str | None
    # Makes each fold's training rows, where they need not be the other folds.
    training: Sequence[Callable[[], Moments]] | None = None
    rest: Sequence[Moments] = ()  # rows that are never held out
    sides: Sequence[_Sides] = ()  # for each fold, finds its training and held-out rows
    columns: Sequence[str] = ()  # of the data, which ``sides`` reads
    grouped: bool = False  # whether each group is kept in one fold
    unit: str | None = None  # the column of those groups, if the model supplied it
    shuffled_time: str | None = None  # the column of times, if a series was dealt out at random

    def __len__(self) -> int:
        return len(self.held_out)

    @property
    def notes(self) -> list[str]:
        """A sentence if the model's units decided the folds, or if the folds mix its times."""
        if self.shuffled_time:
            return [
                f"The folds are random and ignore {self.shuffled_time}, so later rows help to "
                "predict earlier ones. For the error of a forecast, sort the rows by time and give "
                "scikit-learn's TimeSeriesSplit() as folds=."
            ]
        if self.unit is None:
            return []
        return [
            f"The {len(self)} folds keep the rows of each {self.unit} together, so this is the "
            f"error of predicting a new {self.unit}."
        ]

    def __iter__(self) -> Iterator[tuple[Moments, Moments]]:
        """Yield the moments of each fold's training rows, and of its held-out rows."""
        if self.training is None:
            return zip(training_moments(self.held_out, self.rest), self.held_out)
        return zip((make() for make in self.training), self.held_out)

    def rows(self, sample: Sample) -> Iterator[tuple[Sample, Source]]:
        """Yield the sample of each fold's training rows, and the source of its held-out rows."""
        for sides in self.sides:
            training, held_out = (partial(_rows_on_side, sides, side) for side in (0, 1))
            yield sample.part(training, self.columns), sample.source.mapped(held_out, self.columns)


def is_splitter(folds: object) -> TypeGuard[Splitter]:
    """Return whether ``folds`` splits rows as scikit-learn's cross-validators do."""
    return not isinstance(folds, str | bytes) and callable(getattr(folds, "split", None))


def _splits_by_groups(folds: object) -> bool:
    """Return whether ``folds`` is a scikit-learn splitter that needs groups, as GroupKFold does."""
    routing = None if isinstance(folds, type) else getattr(folds, "get_metadata_routing", None)
    return routing is not None and bool(routing().consumes("split", ["groups"]))


def is_count(folds: object) -> bool:
    """Return whether ``folds`` is a number of random folds, rather than naming them."""
    return not (isinstance(folds, str) or is_splitter(folds) or pd.api.types.is_list_like(folds))


def fold_moments(
    sample: Sample, folds: FoldsOption, seed: int | None, groups: RowValues | None = None
) -> Folds:
    """Return the folds for a count, a column's name, each row's label, or a splitter.

    Random folds keep the model's units whole, and are no more than those units. A fold for each row
    is the user's chunk_labels choice, and overrides that.
    """
    if seed and not is_count(folds):
        raise EslLinearError("seed has no effect when folds names the folds. Leave it out.")
    random = groups is None and is_count(folds) and folds != sample.counts.used
    if unit := sample.independent_groups if random else None:
        sizes = group_sizes(sample.source, unit, "units")
        if len(sizes.groups) > 1:  # a part of the rows may have just one
            count = min(check_count("folds", folds, 2), len(sizes.groups))
            return replace(_partition(sample, count, seed, unit, sizes), grouped=True, unit=unit)
    if groups is None and _splits_by_groups(folds):
        groups = sample.independent_groups
    if groups is not None:
        _refuse_predictor(sample.design, groups, "group")
    elif is_count(folds) or is_splitter(folds):
        sample.refuse_repeats(
            f"{'A number of random folds' if is_count(folds) else 'A splitter'} assigns single "
            "observations",
            "Give folds= a column of labels, which keeps each row's copies in one fold.",
        )
    if is_splitter(folds):
        found = _splitter_folds(sample, folds, groups)
    else:
        found = _partition(sample, folds, seed, groups)
    if len(found) < 2:
        raise EslLinearError(
            "All the rows used are in one fold. Cross-validation needs two or more."
            if found.training is None
            else "Cross-validation needs two or more splits. For one, use validation=."
        )
    shuffled_time = sample.clock.time if random and sample.clock else None
    return replace(found, grouped=groups is not None, shuffled_time=shuffled_time)


def table_if_leave_one_out(
    sample: Sample, folds: FoldsOption, seed: int | None, groups: RowValues | None
) -> Table | None:
    """Return the rows if each is to be a fold and they are in memory; otherwise None."""
    if groups is not None or not is_count(folds) or sample.counts.copies:
        return None
    if check_count("folds", folds, 2) != sample.counts.used:
        return None
    check_count("seed", 0 if seed is None else seed)
    return sample.source.table_if_held()


def single_row_folds(design: Design, table: Table, chosen: Array) -> Folds:
    """Return a fold for each row marked as ``chosen``, to be predicted from all the others."""
    rare = {name: counts == 1 for name, counts in _level_counts(design, table).items()}
    warning = _rare_levels_warning(design, rare, _ONE_FOLD)
    reduced = partial(moments_of, design, refined=False)
    held_out = [reduced(table.subset(row)) for row in np.argwhere(chosen)]
    others = np.flatnonzero(~chosen)
    rest = [reduced(table.subset(others))] if held_out and len(others) else []
    return Folds(held_out, warning, rest=rest)


def _partition(
    sample: Sample,
    folds: Any,
    seed: int | None,
    groups: RowValues | None,
    sizes: GroupSums | None = None,
) -> Folds:
    """Return folds that hold each row once: random ones, or those that the user named.

    With groups, finding their ``sizes`` takes another pass over the rows unless they are given.
    """
    assign: _Assign
    if not is_count(folds):
        if groups is not None:
            raise EslLinearError(
                "groups has no effect when folds names the folds. Give folds a number."
            )
        columns = sample.source.columns_for(folds, "folds")
        _refuse_predictor(sample.design, folds, "fold")
        assign = partial(_assign_by_label, folds)
    else:
        folds = check_count("folds", folds, 2)
        seed = check_count("seed", 0 if seed is None else seed)
        if groups is None:
            _refuse_too_many(folds, sample.counts.used, "row")
            columns = []
            assign = partial(_assign_at_random, folds, seed)
        else:
            columns = sample.source.columns_for(groups, "groups")
            sizes = sizes or group_sizes(sample.source, groups, "groups")
            _refuse_too_many(folds, len(sizes.groups), "group")
            dealt = deal(sizes.sums, [1] * folds, seed)
            assign = partial(_assign_by_group, groups, sizes.groups, dealt, folds)
    work = partial(_reduce_by_fold, sample.moments.precision, sample.design, assign)
    by_label = sample.source.reduce("Cross-validation", work, GroupSums.merged, columns)
    assert by_label is not None
    by_label.groups.checked()
    found = [fold for fold in by_label.sums if fold]
    rare = {name: np.sum([f.levels[name] for f in found], axis=0) == 1 for name in found[0].levels}
    warning = _rare_levels_warning(sample.design, rare, _ONE_FOLD)
    present = np.flatnonzero([bool(fold) for fold in by_label.sums])
    sides = [partial(_sides_of_label, assign, by_label.groups, fold) for fold in present.tolist()]
    return Folds([fold.moments for fold in found], warning, sides=sides, columns=columns)


def _sides_of_label(
    assign: _Assign, labels: Groups, fold: int, table: Table
) -> tuple[Array, Array]:
    """Return the positions of a chunk's rows outside the fold of this label, and inside it."""
    codes, chunk_labels = assign(table)
    held_out = positions(labels.labels, chunk_labels.labels)[codes] == fold
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def _sides_of_split(training: Array, held_out: Array, table: Table) -> tuple[Array, Array]:
    """Return a splitter's training and held-out positions, which need nothing of the table."""
    return training, held_out


def _rows_on_side(sides: _Sides, side: int, table: Table) -> Table:
    """Return a chunk's training rows if ``side`` is 0, and its held-out rows if it is 1."""
    return table.subset(sides(table)[side]) if table.n_used else table


def _splitter_folds(sample: Sample, splitter: Splitter, groups: RowValues | None) -> Folds:
    """Return the folds of a splitter, whose training rows need not be all the other rows."""
    design = sample.design
    table = sample.source.table("A splitter in folds=")
    precision = sample.moments.precision
    held_out = []
    training = []
    sides = []
    missing_levels: dict[str, Array] = {}
    for train, test in run_splitter(splitter, design, table, groups):
        fold = _reduce_fold(precision, design, table.subset(test))
        rest = table.subset(train)
        held_out.append(fold.moments)
        sides.append(partial(_sides_of_split, train, test))
        training.append(partial(moments_of_part, precision, design, rest))
        for name, seen in _levels_present(design, rest).items():
            missing_levels[name] = missing_levels.get(name, False) | (fold.levels[name] & ~seen)
    warning = _rare_levels_warning(
        design, missing_levels, "are in a fold but not in its training rows"
    )
    return Folds(held_out, warning, list(training), sides=sides)


def _refuse_too_many(folds: int, count: int, unit: str) -> None:
    """Raise an error if there are more folds than rows or groups, which ``unit`` names."""
    if folds > count:
        raise EslLinearError(
            f"folds={folds} is more than the {counted(count, unit)} used. Use fewer folds."
        )


def _refuse_predictor(design: Design, given: object, role: str) -> None:
    """Raise an error if the column of folds or groups became a predictor through a dot."""
    name = given if isinstance(given, str) else getattr(given, "name", None)
    if name in design.formula.dotted:
        raise EslLinearError(
            f"The {role} column {name!r} is also a predictor, since . takes every column. "
            f"Write . - {spelling(name)} in the formula."
        )


def _assign_by_label(given: RowValues, table: Table) -> _Assignment:
    """Return the folds of a chunk's rows from the user's labels."""
    groups, codes = Groups.of(table, given, "The fold labels")
    return _Assignment(codes, groups)


def _assign_by_group(
    given: RowValues, groups: Groups, dealt: Array, folds: int, table: Table
) -> _Assignment:
    """Return the folds of a chunk's rows, where ``dealt`` has the fold of each group."""
    return _Assignment(dealt[groups.codes(table, given, "The groups")], _numbered_folds(folds))


def _numbered_folds(folds: int) -> Groups:
    """Return the labels 0, 1, ... for so many folds."""
    return Groups("folds", pd.RangeIndex(folds), declared=True)


def _assign_at_random(folds: int, seed: int, table: Table) -> _Assignment:
    """Return random folds for a chunk's rows."""
    codes = random_folds(table.start, table.n_used, folds, seed)
    return _Assignment(codes, _numbered_folds(folds))


def random_folds(start: int, count: int, folds: int, seed: int) -> Array:
    """Return the folds of ``count`` rows from position ``start``.

    Each run of K rows gets the K folds in a random order. So the folds are balanced, and a row's
    fold does not depend on how the rows are chunked.
    """
    # Sorting each run of K scrambled positions gives a random permutation of the folds.
    first = start // folds * folds
    last = -(-(start + count) // folds) * folds
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    keys = _scramble(np.arange(first, last, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt)
    return keys.reshape(-1, folds).argsort(axis=1).ravel()[start - first :][:count]


def _scramble(z: Array) -> Array:
    """Return a pseudo-random 64-bit integer for each of these, by SplitMix64's output function.

    It is written out here so that a seed gives the same folds under every version of NumPy.
    """
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(multiplier)
    return z


def _reduce_by_fold(
    precision: Array | None, design: Design, assign: _Assign, table: Table
) -> GroupSums | None:
    """Return the moments of one chunk's rows in each fold, or None if the chunk is empty.

    A fold with no rows in this chunk gets 0.
    """
    if not table.n_used:
        return None
    codes, labels = assign(table)
    order = np.argsort(codes.astype(np.min_scalar_type(len(labels))), kind="stable")
    members = np.split(order, np.cumsum(np.bincount(codes, minlength=len(labels)))[:-1])
    folds = [
        _reduce_fold(precision, design, table.subset(rows)) if len(rows) else 0 for rows in members
    ]
    return GroupSums(labels, np.array(folds, object))


def _reduce_fold(precision: Array | None, design: Design, table: Table) -> _Fold:
    """Return the moments of some rows, with the levels that occur in them."""
    return _Fold(moments_of_part(precision, design, table), _levels_present(design, table))


def _levels_present(design: Design, table: Table) -> dict[str, Array]:
    """Return, for each factor, whether each of its levels occurs in these rows."""
    return {name: counts > 0 for name, counts in _level_counts(design, table).items()}


def _level_counts(design: Design, table: Table) -> dict[str, Array]:
    """Return, for each factor, the number of these rows at each of its levels."""
    return {
        name: np.bincount(table.used(table.values[name]), minlength=len(encoding.levels))
        for name, encoding in special_encodings(design.encodings).items()
        if encoding.kind == "factor"
    }


def _rare_levels_warning(design: Design, missing_levels: dict[str, Array], how: str) -> str | None:
    """Return a warning about the marked levels, which some training set lacks; None if none is.

    ``how`` completes the sentence "Some levels ...". Booleans are left out, as 0/1 columns are.
    """
    rare = [
        f"{listing(design.encodings[name].levels[j] for j in np.flatnonzero(marks))} "
        f"of {quoted(name)}"
        for name, marks in missing_levels.items()
        if marks.any() and design.encodings[name].levels != (False, True)
    ]
    if not rare:
        return None
    named = "; ".join(rare[:_MOST_NAMED])
    if len(rare) > _MOST_NAMED:
        named += f"; and levels of {counted(len(rare) - _MOST_NAMED, 'more factor')}"
    return (
        f"Some levels {how}: {named}. That fold is predicted with no estimate for them, "
        "which inflates the prediction error. Merge rare levels, or choose the folds."
    )


def training_moments(folds: Sequence[Moments], rest: Sequence[Moments] = ()) -> Iterator[Moments]:
    """Yield, for each fold in turn, the moments of all the other folds and of the ``rest``.

    They are merged, by halves. Subtracting a fold from the total could lose every digit.
    """
    if len(folds) <= 1:
        yield from rest[: len(folds)]
        return
    left = folds[: len(folds) // 2]
    right = folds[len(folds) // 2 :]
    yield from training_moments(left, [merge([*rest, *right])])
    yield from training_moments(right, [merge([*rest, *left])])
