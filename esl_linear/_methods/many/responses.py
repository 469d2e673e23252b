"""A fit for each of many responses. They share the design, and each keeps its own rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from esl_linear._data.frame import Frame
from esl_linear._data.source import total, total_each
from esl_linear._data.table import BLOCK_ROWS, Table, blocks
from esl_linear._formula.design.absorbed import singletons
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.statistics import RowCounts
from esl_linear._formula.expressions.compute import ANY_RESPONSE
from esl_linear._formula.syntax import Variable, spelling
from esl_linear._methods.many.batch import SLAB_CELLS, Batch, Block, Sums, first_known
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


@dataclass(frozen=True, kw_only=True)
class ByResponse(Batch):
    """The responses are ``held``, as responses × the frame's rows, or else read from each chunk."""

    noun = "response"
    held: Array | None

    @property
    def basis(self) -> Array:
        """Orthonormal columns, so that an ill-conditioned design costs no further digits."""
        return self.pooled.estimate.bread

    @property
    def _slab_size(self) -> int:
        rows = min(self.sample.counts.used, BLOCK_ROWS)
        return max(min(super()._slab_size, SLAB_CELLS // rows), 16)

    def values(self, table: Table, fits: Any, span: slice = slice(None)) -> Array:
        """Some responses, in some of one chunk's rows used."""
        if self.held is None:
            return table.frame.matrix([self.reads[fit] for fit in fits])[:, table.at(span)]
        rows, adjacent = table.at(span), fits[-1] - fits[0] == len(fits) - 1
        if adjacent:  # a view, where a list of them would be a copy
            return self.held[fits[0] : fits[-1] + 1, rows]
        return self.held[fits, rows] if isinstance(rows, slice) else self.held[np.ix_(fits, rows)]

    @cached_property
    def survey(self) -> tuple[Array, Array]:
        """Each response's first value, and its number of gaps."""
        slabs = self.slabs(np.arange(len(self.keys)))
        found = [
            self.reduce("Reading responses", partial(_surveyed, own), _merged) for own in slabs
        ]
        return np.nan_to_num(np.hstack([own[0] for own in found])), np.hstack(
            [own[1] for own in found]
        )

    def together(self) -> list[Array]:
        """Absorbed effects are shared only by the responses that have every row."""
        complete = self.survey[1] == 0
        return [
            np.flatnonzero(own) for own in (complete, ~complete & (not self.sample.design.absorbed))
        ]

    def sums(self, fits: Array) -> Sums:
        design, (first, gaps) = self.sample.design, self.survey
        level, effects = first[fits] * bool(design.constant), []
        if within := design.level_effects:
            *by_level, squares = self.reduce(
                "Fitting", partial(_level_sums, fits, level), total_each
            )
            assert within.projection is not None
            effects = within.projection.solve(by_level, np.sqrt(squares))
        return self.reduce(
            "Fitting", partial(_sums, fits, level, effects, bool(gaps[fits].any())), total
        )

    def blocks(self, table: Table, fits: Array, origin: Array) -> Iterator[Block]:
        design, whole = self.sample.design, self.values(table, fits)
        for span, block in blocks(design, table, np.zeros(design.width)):
            step = max(SLAB_CELLS // block.size, 1)
            for places in np.split(np.arange(len(fits)), np.arange(step, len(fits), step)):
                columns = np.repeat(block.T[None], len(places), axis=0)
                columns[:, -1] = y = whole[places, span]
                columns -= origin.T[places, :, None]
                columns[:, -1][np.isnan(y)] = 0
                columns *= (~np.isnan(y) * np.sqrt(table.subset(_at(span)).weights))[:, None]
                yield Block(places, columns.swapaxes(1, 2))

    def tables(self, table: Table, fits: Sequence[int]) -> Iterator[Table]:
        for fit in fits:
            (y,) = self.values(replace(table, rows=None), [fit])
            own = replace(table, values={**table.values, str(self.keys[fit]): y})
            yield self.without(own, np.isnan(table.used(y)))

    def without(self, table: Table, gaps: Array) -> Table:
        """A table less some of its rows used, and any that are then alone in an absorbed level."""
        if not gaps.any():
            return table
        table, design = table.subset(np.flatnonzero(~gaps)), self.sample.design
        if design.absorbed and not self.in_memory:
            raise EslLinearError(
                "On chunks, a bar needs responses with no gaps. Drop the incomplete rows, or use "
                "ols for each response."
            )
        codes = design.codes(table.values, table.at())
        alone = singletons(codes, [np.bincount(own) for own in codes])
        return table if alone is None else table.subset(np.flatnonzero(~alone))

    def design_of(self, fit: int) -> Design:
        design, name = self.sample.design, str(self.keys[fit])
        formula, scope = design.formula, design.recipe.scope
        text = formula.text.replace(ANY_RESPONSE, source := spelling(name), 1)
        moved = len(source) - len(ANY_RESPONSE)
        variables = {
            n: v._replace(span=(v.span[0] + moved, v.span[1] + moved))
            for n, v in formula.variables.items()
        }
        response = Variable(name, f"Q({name!r})", (0, len(source)), name)
        formula = replace(formula, text=text, response=response, variables=variables)
        scope = replace(scope, columns={**scope.columns, name: name})
        encodings = {name if n == ANY_RESPONSE else n: own for n, own in design.encodings.items()}
        recipe = replace(design.recipe, formula=formula, scope=scope)
        return replace(design.pooled, recipe=recipe, encodings=encodings)

    def counts(self, table: Table, fit: int, used: int) -> RowCounts:
        gaps = int(np.isnan(self.values(table, [fit])).sum())
        return RowCounts(missing={str(self.keys[fit]): gaps}, singletons=table.n_used - gaps - used)

    @property
    def shared_counts(self) -> RowCounts:
        return replace(self.sample.counts, used=0, log_weights=0.0)


def _at(span: slice) -> Array:
    return np.arange(span.start, span.stop)


def _surveyed(fits: Array, batch: ByResponse, table: Table) -> tuple[Array, Array]:
    y = batch.values(table, fits)
    if not table.n_used:
        return np.full(len(fits), np.nan), np.zeros(len(fits), int)
    if (known := np.isfinite(y)).all():
        return y[:, 0], np.zeros(len(fits), int)
    for fit, row in np.argwhere(np.isinf(y))[:1]:
        raise EslLinearError(
            f"The response {batch.keys[fits[fit]]!r} is infinite in "
            f"{table.frame.row_name(table.position(row))}. Correct it, or make it NaN."
        )
    return y[np.arange(len(y)), known.argmax(axis=1)], table.n_used - known.sum(axis=1)


def _merged(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    return first_known([first for first, _ in parts]), total([gaps for _, gaps in parts])


def _level_sums(fits: Array, level: Array, batch: ByResponse, table: Table) -> list[Array]:
    """Σwy at each level of each absorbed factor, and then Σwy²."""
    design, weights, sums = batch.sample.design, table.weights, []
    y = batch.values(table, fits) - level[:, None]
    for factor, codes in zip(design.absorbed, design.codes(table.values, table.at())):
        places, shape = (np.arange(len(codes)), codes), (len(codes), len(factor.levels))
        sums.append(y @ sparse.csr_array((weights, places), shape))
    return [*sums, y**2 @ weights]


def _sums(
    fits: Array, level: Array, effects: list[Array], gappy: bool, batch: ByResponse, table: Table
) -> Sums:
    design, origin, basis = batch.sample.design, batch.pooled.estimate.origin, batch.basis
    rank, count = basis.shape[1], len(fits)
    xx, xy = np.zeros((rank, rank, count if gappy else 1)), np.zeros((rank, count))
    yy, totals = np.zeros(count), np.zeros((4, count))
    whole = batch.values(table, fits) if batch.held is None else None
    for span, block in blocks(design, table, origin):
        y = (batch.values(table, fits, span) if whole is None else whole[:, span]) - level[:, None]
        u, weights = block[:, :-1] @ basis, table.subset(_at(span)).weights
        known = ~np.isnan(y) if gappy else np.ones((1, len(u)))
        y = np.where(known, y, 0) if gappy else y
        squares = np.einsum("ij,ij->i", y, y if table.all_weights is None else y * weights)
        totals += np.broadcast_arrays(known.sum(axis=1), known @ weights, y @ weights, squares)
        for own, codes in zip(effects, design.codes(table.values, table.at(span))):
            y = y - own[:, codes]
        weighted, known = u.T * weights, known.T.astype(float)
        xx += [weighted * column @ known for column in u.T] if gappy else (weighted @ u)[..., None]
        xy += weighted @ y.T
        yy += y**2 @ weights if effects else squares
    return Sums(origin[:-1, None], level, xx, xy, yy, totals)


def read_responses(given: Any, frame: Frame | None) -> tuple[pd.Index, Array | None]:
    """The responses' names, and their values unless the data are in chunks."""
    if len(getattr(given, "shape", ())) == 1 and np.asarray(given).dtype.kind in "fb":  # just one
        given = given.to_frame() if hasattr(given, "to_frame") else np.reshape(given, (-1, 1))
    if not (isinstance(given, Mapping) or len(getattr(given, "shape", ())) == 2):
        names = _checked(pd.Index(list(given) if pd.api.types.is_list_like(given) else [given]))
        return names, None if frame is None else frame.matrix(list(map(str, names.tolist())))
    if frame is None:
        raise EslLinearError("With chunked or Dask data, responses must be the names of columns.")
    own = Frame(pd.DataFrame(given, copy=False) if isinstance(given, np.ndarray) else given)
    names = _checked(
        given.columns if isinstance(given, pd.DataFrame) else pd.Index(own.names.values())
    )
    rows: Any = np.arange(own.nrows)
    labelled = isinstance(given, pd.DataFrame)
    found, absent = frame.per_row(pd.Series(rows, own.index) if labelled else rows, "responses")
    if absent is not None:
        raise EslLinearError(
            "responses is matched by index, and lacks some of the data's rows. It needs a row for "
            "each of those, and a column for each response: perhaps transpose it."
        )
    held = own.matrix(list(own.names))
    return names, held if np.array_equal(found, rows) else held[:, found.to_numpy(int)]


def _checked(names: pd.Index) -> pd.Index:
    if not len(names) or names.has_duplicates:
        raise EslLinearError("responses must have one or more columns, each with its own name.")
    return names
