"""Encoded rows, and the blocks of the design that they give. The whole design is never held."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from esl_linear._data.frame import Frame
from esl_linear._formula.design.absorbed import LevelRule
from esl_linear._formula.design.block import outside_block, with_values
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Subterm
from esl_linear._formula.design.model_frame import ModelFrame, Weights
from esl_linear._formula.design.statistics import RowCounts
from esl_linear._formula.expressions.levels import text_hint
from esl_linear._formula.expressions.values import (
    LARGEST,
    Numbers,
    as_numbers,
    checksum,
    classify,
    either,
)
from esl_linear._linalg.blocks import empty_block
from esl_linear._progress import progress
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError

# Rows in a block: few enough to stay in cache, and enough to hide Python's overhead.
BLOCK_ROWS = 16384
_BLOCK_CELLS = 2**22
# From this many levels, counting by level beats multiplying dummies.
_MANY_LEVELS = 8
_SPOTS = 64


@dataclass(frozen=True)
class Table:
    """The variables of one frame on all its rows, and which rows are used."""

    frame: Frame
    values: Mapping[str, Array]
    all_weights: Array | None  # each row's precision times its repeats
    rows: Array | None  # None if all are used
    start: int = 0  # the number of rows used in earlier chunks
    read_checksums: tuple[tuple[Array, int], ...] = ()  # of arrays, found while reading them
    all_repeats: Array | None = None  # the frequency weights
    counts: RowCounts = field(default_factory=RowCounts)  # of new rows: why some are not used

    @classmethod
    def of(cls, model_frame: ModelFrame, design: Design, frame: Frame) -> Table:
        """Return the table of a model frame, encoded as the design requires."""
        weights = None if model_frame.weights is None else model_frame.weights.values
        read = [computed.values for computed in model_frame.computed.values()]
        known = [(v.data, v.checksum) for v in read if isinstance(v, Numbers) and v.checksum]
        values = model_frame.encoded(design.encodings)
        return cls(
            frame,
            values,
            weights,
            model_frame.rows,
            read_checksums=tuple(known),
            all_repeats=model_frame.repeats,
        )

    def checksums(self) -> list[int]:
        """Return a checksum of each array that may share the user's memory."""
        known = {id(array): value for array, value in self.read_checksums}
        arrays = [*outside_block(self.values).values(), self.all_weights, self.all_repeats]
        return [known.get(id(a)) or checksum(a) for a in arrays if a is not None]

    def spots(self) -> list[bytes]:
        """Return the bytes of a few rows from all over the table, to reveal a new order."""
        step = self.frame.nrows // _SPOTS + 1
        return [array[::step].tobytes() for array in outside_block(self.values).values()]

    def private(self) -> Table:
        """Return the table with copies of its arrays, which the user cannot write to."""
        weights = None if self.all_weights is None else self.all_weights.copy()
        copies = {name: np.array(array) for name, array in outside_block(self.values).items()}
        return replace(self.with_values(copies), all_weights=weights, read_checksums=())

    def with_values(self, values: Mapping[str, Array]) -> Table:
        """Return the table with these variables, given on all rows, added or replaced."""
        return replace(self, values=with_values(self.values, values))

    @property
    def n_used(self) -> int:
        """The number of rows used."""
        return self.frame.nrows if self.rows is None else len(self.rows)

    @property
    def nobs(self) -> int:
        """The N that these rows add to the moments."""
        return self.n_used if self.all_repeats is None else int(self.repeats.sum())

    @property
    def index(self) -> pd.Index:
        """The labels of the rows used."""
        return self.frame.index if self.rows is None else self.frame.index[self.rows]

    @property
    def weights(self) -> Array:
        """The weights of the rows used, each with all its copies."""
        return np.ones(self.n_used) if self.all_weights is None else self.used(self.all_weights)

    @property
    def repeats(self) -> Array:
        """The number of copies that each row used stands for."""
        return np.ones(self.n_used) if self.all_repeats is None else self.used(self.all_repeats)

    @property
    def precisions(self) -> Array:
        """The weight of one copy of each row used."""
        return self.per_copy(self.weights)

    def per_copy(self, values: Array, span: slice = slice(None), power: float = 1) -> Array:
        """Return one copy's share of values that grow as this power of the frequency weights.

        ``span`` says which of the rows used the values belong to.
        """
        if self.all_repeats is None:
            return values
        return values / self.all_repeats[self.at(span)] ** power

    def used(self, values: Array) -> Array:
        """Return the values of the rows used, out of a value for every row."""
        return values if self.rows is None else values[self.rows]

    def at(self, span: slice | Array = slice(None)) -> slice | Array:
        """Return positions in the frame, given positions among the rows used."""
        return span if self.rows is None else self.rows[span]

    def position(self, used: int) -> int:
        """Return the position in the frame of one of the rows used."""
        return used if self.rows is None else int(self.rows[used])

    def on_all_rows(self, values: Array) -> Array:
        """Return a value for every row, from those of the rows used and NaN for the others."""
        if self.rows is None:
            return values
        out = np.full(self.frame.nrows, np.nan)
        out[self.rows] = values
        return out

    def subset(self, positions: Array) -> Table:
        """Return the table with only some of its rows used, by their positions among those."""
        return replace(self, rows=positions if self.rows is None else self.rows[positions])

    def root_weights(self, span: slice) -> Array | None:
        """Return √w for some of the rows used, or None if there are no weights."""
        return None if self.all_weights is None else np.sqrt(self.all_weights[self.at(span)])


def encoded(
    design: Design,
    frame: Frame,
    response: bool = True,
    weights: RowValues | None = None,
    fitted_rows: bool = False,
    freq_weights: RowValues | None = None,
) -> tuple[Table, RowCounts]:
    """Return a frame's table under a finished design, and the counts of rows that are not used.

    A level that an absorbed factor lacks has the code -1. If these are the ``fitted_rows``, that
    marks a singleton, which is dropped again.
    """
    if not frame.nrows:
        return Table(frame, {}, None, None), RowCounts()
    checked = read_weights(weights, frame, freq_weights)
    rule = LevelRule.of(design.absorbed, drop=fitted_rows)
    model_frame = ModelFrame(
        design.recipe, frame, checked, response=response, fitted=True, rule=rule
    )
    for name, computed in model_frame.computed.items():
        # A fit made in memory may have a lag, which would start afresh in each chunk.
        run = computed.run
        if frame.chunk is not None and run and (run.windowed or run.timed):
            raise design.recipe.error(
                model_frame.variables[name],
                f"{name} depends on neighbouring rows, so it cannot be computed chunk by chunk. "
                "Pass a table in memory, or compute it as a column first and fit again.",
            )
    counts = model_frame.counts()
    return replace(Table.of(model_frame, design, frame), counts=counts), counts


def blocks(
    design: Design,
    table: Table,
    origin: Array,
    *,
    weighted: bool = False,
    skip: Subterm | None = None,
    size: int | None = None,
) -> Iterator[tuple[slice, Array]]:
    """Yield each span of the rows used with its block of [1, X, y] − origin.

    Each block overwrites the last. It is multiplied by √w if ``weighted``, and the columns of the
    subterm ``skip`` are left out.
    """
    width = len(origin)
    size = size or min(BLOCK_ROWS, max(256, _BLOCK_CELLS // width))
    block = np.empty((0, width))
    for span in _spans(table.n_used, size):
        if len(block) != span.stop - span.start:
            block = empty_block(span.stop - span.start, width)
        design.fill(table.values, table.at(span), origin, block, skip)
        if weighted and (root_weights := table.root_weights(span)) is not None:
            block *= root_weights[:, None]
        yield span, block


def _spans(nrows: int, size: int) -> Iterator[slice]:
    """Yield consecutive slices of ``size`` rows. A pass that takes long shows its progress."""
    if 0 < nrows <= size:  # a small fit should not pay for a progress bar
        yield slice(0, nrows)
        return
    with progress("Passing over the rows", nrows, "rows") as bar:
        for start in range(0, nrows, size):
            yield slice(start, min(start + size, nrows))
            bar.update(min(size, nrows - start))


@dataclass(frozen=True)
class Dummies:
    """The widest set of plain dummies. It is worked with by level, and never filled in."""

    subterm: Subterm
    columns: Array
    others: Array
    levels: Array  # the level that each of the columns marks

    @classmethod
    def of(cls, design: Design, table: Table) -> Dummies | None:
        """Return the design's widest dummies, or None if they are few or some row has no level."""
        wide = [
            (subterm, start, coding)
            for start, subterm in design.pieces
            if isinstance(subterm, Subterm) and subterm.width >= _MANY_LEVELS
            if (coding := design.indicators(subterm))
        ]
        if not wide or design.absorbed:
            return None
        subterm, start, coding = max(wide, key=lambda item: item[0].width)
        if (
            design.unseen != "raise"
            and table.n_used
            and table.values[subterm.variables[0][0]].min() < 0
        ):
            return None
        columns = np.arange(start, start + subterm.width)
        return cls(
            subterm, columns, np.delete(np.arange(design.width), columns), coding.indicated()
        )

    def codes(self, table: Table, span: slice) -> Array:
        """Return the level of each row in a block."""
        return table.values[self.subterm.variables[0][0]][table.at(span)].astype(np.intp)

    def by_level(self, origin: Array, coefs: Array) -> Array:
        """Return (dummies − origin) @ coefs for each level, given coefficients for every column."""
        effects = coefs[self.columns]
        shape = (self.subterm.width + 1, *effects.shape[1:])
        values = np.full(shape, -origin[self.columns] @ effects)
        values[self.levels] += effects
        return values


def combination(design: Design, table: Table, origin: Array, coefs: Array) -> Array:
    """Return ([1, X, y] − origin) @ coefs for each row used, such as a residual."""
    out = np.empty(table.n_used)
    for span, values in combination_blocks(design, table, origin, coefs):
        out[span] = values
    return out


def combination_blocks(
    design: Design, table: Table, origin: Array, coefs: Array
) -> Iterator[tuple[slice, Array]]:
    """Yield each span of the rows used with its values of ``combination``."""
    if dummies := Dummies.of(design, table):
        by_level = dummies.by_level(origin, coefs)
        for span, block in blocks(design, table, origin[dummies.others], skip=dummies.subterm):
            yield span, block @ coefs[dummies.others] + by_level[dummies.codes(table, span)]
        return
    explained = np.broadcast_to(absorbed_part(design, table, coefs), table.n_used)
    for span, block in blocks(design.pooled, table, origin):
        values = block @ coefs
        if design.absorbed:
            values -= explained[span]
        yield span, values


def absorbed_part(design: Design, table: Table, coefs: Array) -> Array | float:
    """Return what the fixed effects explain of [1, X, y] @ coefs, about its mean, for each row."""
    return design.within.explained(table.values, table.at(), coefs) if table.n_used else 0.0


def matrix(design: Design, table: Table, origin: Array) -> Array:
    """Return all the rows of [1, X, y] − origin at once, for callers who ask for them."""
    whole = blocks(design, table, origin, size=max(1, table.n_used))
    return next((block for _, block in whole), np.empty((0, design.width)))


# Precision weights and frequency weights, matched to rows and checked.

_MOST_REPEATS = 1e15  # float64 holds whole numbers exactly to a little beyond this


def read_weights(
    given: RowValues | None, frame: Frame, freq_weights: RowValues | None = None
) -> Weights | None:
    """Return each row's weight, or None if neither kind is given. NaN means missing.

    Each may be a column's name, a Series, an array or one number.
    """
    weights = None if given is None else _read_precision_weights(given, frame)
    if freq_weights is None:
        return weights
    counts = _read_frequency_weights(freq_weights, frame)
    if weights is None:
        return Weights(counts.values, counts.absent, counts.values)
    absent = either(weights.absent, counts.absent)
    return Weights(weights.values * counts.values, absent, counts.values)


def _read_precision_weights(given: RowValues, frame: Frame) -> Weights:
    """Return the values of ``weights=``, or raise if one is negative or infinite."""
    weights = _read_numbers(given, frame, "weights")
    if (bad := (weights.values < 0) | (weights.values > LARGEST)).any():
        first = int(bad.argmax())
        raise EslLinearError(
            f"The weight in {frame.row_name(first)} is {weights.values[first]:g}. Weights must be "
            "finite and not negative: correct it, or set it to 0 to leave the row out."
        )
    return weights


def _read_frequency_weights(given: RowValues, frame: Frame) -> Weights:
    """Return the values of ``freq_weights=``, or raise if one is not a count."""
    counts = _read_numbers(given, frame, "freq_weights")
    values = counts.values
    if (bad := (values < 0) | (values > _MOST_REPEATS) | (values > np.floor(values))).any():
        first = int(bad.argmax())
        raise EslLinearError(
            f"freq_weights is {float(values[first])!r} in {frame.row_name(first)}, but it counts "
            f"rows, so it must be a whole number from 0 to {_MOST_REPEATS:g}. Correct or round it "
            "if it is a count. For precisions or sampling weights, use weights=."
        )
    return counts


def _read_numbers(given: RowValues, frame: Frame, option: str) -> Weights:
    """Return an option's real number for each row, with the rows that a Series has no entry for."""
    if isinstance(given, bool | np.bool_):
        raise EslLinearError(f"{option}={given} names no weights. Give the name of their column.")
    if isinstance(given, int | float | np.number):
        given = np.full(frame.nrows, given)
    column, absent = frame.per_row(given, f"The {option}")
    try:
        numbers = as_numbers(classify(column))
    except (ValueError, TypeError, OverflowError):  # complex numbers, or lists in the cells
        numbers = None
    if numbers is None or numbers.kind != "number":
        name = given if isinstance(given, str) else option
        raise EslLinearError(f"The {option} must be real numbers.{text_hint(name, column)}")
    return Weights(numbers.data.astype(float, copy=False), absent)


def weights_column(given: object, frame: Frame) -> str | None:
    """Return the name of the column that holds the weights, if any, so that ``.`` leaves it out."""
    if isinstance(given, pd.Series) and str(given.name) in frame.names:
        column = frame.column(str(given.name))
        return str(given.name) if column.equals(frame.per_row(given, "The weights")[0]) else None
    return given if isinstance(given, str) else None
