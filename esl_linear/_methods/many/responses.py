"""A fit for each of many responses. They share the design, and each keeps its own rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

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


class Survey(NamedTuple):
    """What a first look at each response finds."""

    first_values: Array  # the first that is not missing
    missing_counts: Array


@dataclass(frozen=True, kw_only=True)
class ByResponse(Batch):
    """A fit for each response. On chunks, the ``extra_columns`` are the responses."""

    noun = "response"
    responses: Array | None  # responses × the frame's rows; None if they are read from each chunk

    @property
    def basis(self) -> Array:
        """Orthonormal columns, so that an ill-conditioned design costs no further digits."""
        return self.pooled.estimate.bread

    @property
    def _slab_size(self) -> int:
        """The number of fits solved at once, allowing for a block of rows of each response."""
        rows = min(self.sample.counts.used, BLOCK_ROWS)
        return max(min(super()._slab_size, SLAB_CELLS // rows), 16)

    def values(self, table: Table, fits: Array, span: slice = slice(None)) -> Array:
        """Return a row for each of some responses, over a span of the rows that a chunk uses."""
        rows = table.at(span)
        if self.responses is None:
            return table.frame.matrix([self.extra_columns[fit] for fit in fits])[:, rows]
        if fits[-1] - fits[0] == len(fits) - 1:  # a slice is a view, where a list makes a copy
            return self.responses[fits[0] : fits[-1] + 1, rows]
        return self.responses[(fits, rows) if isinstance(rows, slice) else np.ix_(fits, rows)]

    @cached_property
    def survey(self) -> Survey:
        """Each response's first value and its number of missing values."""
        surveys = [
            self.reduce("Reading responses", partial(_survey_chunk, fits), _merge_surveys)
            for fits in self.slabs(self.wanted)
        ]
        first_values, missing_counts = map(np.hstack, zip(*surveys))
        return Survey(np.nan_to_num(first_values), missing_counts)

    def sets_solved_together(self) -> list[Array]:
        """Return the complete responses, which share XᵀWX, and then the others.

        With fixed effects the others are left out, since each has its own effects to absorb.
        """
        complete = self.survey.missing_counts == 0
        if self.sample.design.absorbed:
            return [np.flatnonzero(complete)]
        return [np.flatnonzero(complete), np.flatnonzero(~complete)]

    def sums(self, fits: Array) -> Sums:
        """Return the cross-products of some responses with the design."""
        design = self.sample.design
        level = self.survey.first_values[fits] if design.constant else np.zeros(len(fits))
        effects = []
        if within := design.level_effects:
            *by_level, squares = self.reduce(
                "Fitting", partial(_chunk_level_sums, fits, level), total_each
            )
            assert within.projection is not None
            effects = within.projection.solve(by_level, np.sqrt(squares))
        has_gaps = bool(self.survey.missing_counts[fits].any())
        return self.reduce("Fitting", partial(_chunk_sums, fits, level, effects, has_gaps), total)

    def blocks(self, table: Table, fits: Array, origin: Array) -> Iterator[Block]:
        """Yield one chunk's rows for some responses. A row that a response lacks is zero."""
        design = self.sample.design
        responses = self.values(table, fits)
        for span, block in blocks(design, table, np.zeros(design.width)):
            root_weights = np.sqrt(_weights_in(table, span))
            step = max(SLAB_CELLS // block.size, 1)
            for places in np.split(np.arange(len(fits)), np.arange(step, len(fits), step)):
                y = responses[places, span]
                missing = np.isnan(y)
                columns = np.repeat(block.T[None], len(places), axis=0)
                columns[:, -1] = np.where(missing, 0, y)
                columns -= origin.T[places, :, None]
                columns *= np.where(missing, 0, root_weights)[:, None]
                yield Block(places, columns.swapaxes(1, 2))

    def tables(self, table: Table, fits: Sequence[int]) -> Iterator[Table]:
        """Yield, for each of some responses, the table of its complete rows in one chunk."""
        for fit in fits:
            (y,) = self.values(replace(table, rows=None), np.array([fit]))
            with_response = table.with_values({str(self.keys[fit]): y})
            yield self.drop_rows(with_response, np.isnan(table.used(y)))

    def drop_rows(self, table: Table, dropped: Array) -> Table:
        """Return a table without some of its rows, and without any singletons that this leaves."""
        if not dropped.any():
            return table
        design = self.sample.design
        if design.absorbed and not self.in_memory:
            raise EslLinearError(
                "With fixed effects and data in chunks, the responses must have no missing values. "
                "Drop the incomplete rows, or use ols for each response."
            )
        table = table.subset(np.flatnonzero(~dropped))
        codes = design.codes(table.values, table.at())
        alone = singletons(codes, [np.bincount(levels) for levels in codes])
        return table if alone is None else table.subset(np.flatnonzero(~alone))

    def design_of(self, fit: int) -> Design:
        """Return the design with one response's name on the left side of its formula."""
        design = self.sample.design
        name = str(self.keys[fit])
        written = spelling(name)
        moved = len(written) - len(ANY_RESPONSE)  # how far the terms move in the formula's text
        variables = {
            key: variable._replace(span=(variable.span[0] + moved, variable.span[1] + moved))
            for key, variable in design.formula.variables.items()
        }
        formula = replace(
            design.formula,
            text=design.formula.text.replace(ANY_RESPONSE, written, 1),
            response=Variable(name, f"Q({name!r})", (0, len(written)), name),
            variables=variables,
        )
        scope = replace(design.recipe.scope, columns={**design.recipe.scope.columns, name: name})
        encodings = {
            name if key == ANY_RESPONSE else key: encoding
            for key, encoding in design.encodings.items()
        }
        recipe = replace(design.recipe, formula=formula, scope=scope)
        return replace(design.pooled, recipe=recipe, encodings=encodings)

    def dropped_counts(self, table: Table, fit: int, used: int) -> RowCounts:
        """Return how many of one chunk's rows a response lacks, or leaves as singletons."""
        missing = int(np.isnan(self.values(table, np.array([fit]))).sum())
        alone = table.n_used - missing - used
        return RowCounts(missing={str(self.keys[fit]): missing}, singletons=alone)

    @property
    def shared_counts(self) -> RowCounts:
        """The counts of the rows that the predictors and the weights rule out for every fit."""
        return replace(self.sample.counts, used=0, log_weights=0.0)


def _weights_in(table: Table, span: slice) -> Array:
    """Return the weights of a span of the rows used. They are 1 if the fit has none."""
    return table.subset(np.arange(span.start, span.stop)).weights


def _survey_chunk(fits: Array, batch: ByResponse, table: Table) -> Survey:
    """Return each response's first known value in one chunk, and how many values it lacks.

    An infinite value is an error.
    """
    none_missing = np.zeros(len(fits), int)
    if not table.n_used:
        return Survey(np.full(len(fits), np.nan), none_missing)
    y = batch.values(table, fits)
    if (known := np.isfinite(y)).all():
        return Survey(y[:, 0], none_missing)
    if len(infinite := np.argwhere(np.isinf(y))):
        fit, row = infinite[0]
        raise EslLinearError(
            f"The response {batch.keys[fits[fit]]!r} is infinite in "
            f"{table.frame.row_name(table.position(row))}. Correct it, or make it NaN."
        )
    return Survey(y[np.arange(len(y)), known.argmax(axis=1)], table.n_used - known.sum(axis=1))


def _merge_surveys(chunks: Sequence[Survey]) -> Survey:
    """Return each response's first known value and count of missing values, over some chunks."""
    first_values, missing_counts = zip(*chunks)
    return Survey(first_known(first_values), total(missing_counts))


def _chunk_level_sums(fits: Array, level: Array, batch: ByResponse, table: Table) -> list[Array]:
    """Return Σwy at each level of each absorbed factor, and then Σwy², over one chunk."""
    design = batch.sample.design
    y = batch.values(table, fits) - level[:, None]
    sums = []
    for factor, codes in zip(design.absorbed, design.codes(table.values, table.at())):
        places = (np.arange(len(codes)), codes)
        sums.append(y @ sparse.csr_array((table.weights, places), (len(codes), len(factor.levels))))
    return [*sums, y**2 @ table.weights]


def _chunk_sums(
    fits: Array, level: Array, effects: list[Array], has_gaps: bool, batch: ByResponse, table: Table
) -> Sums:
    """Return the cross-products of some responses over one chunk.

    Each response is less its ``level`` and its fixed ``effects``. Unless the slab ``has_gaps``,
    all of them share one XᵀWX.
    """
    design = batch.sample.design
    origin = batch.pooled.estimate.origin
    rank = batch.basis.shape[1]
    xx = np.zeros((rank, rank, len(fits) if has_gaps else 1))
    xy = np.zeros((rank, len(fits)))
    yy = np.zeros(len(fits))
    totals = np.zeros((4, len(fits)))
    from_chunk = batch.values(table, fits) if batch.responses is None else None
    for span, block in blocks(design, table, origin):
        y = batch.values(table, fits, span) if from_chunk is None else from_chunk[:, span]
        y = y - level[:, None]
        columns = block[:, :-1] @ batch.basis
        weights = _weights_in(table, span)
        weighted = columns.T * weights
        if has_gaps:
            known = ~np.isnan(y)
            y = np.where(known, y, 0)
            indicators = known.T.astype(float)
            xx += [weighted * column @ indicators for column in columns.T]
        else:
            known = np.ones((1, len(columns)))
            xx += (weighted @ columns)[..., None]
        squares = np.einsum("ij,ij->i", y, y if table.all_weights is None else y * weights)
        totals += np.broadcast_arrays(known.sum(axis=1), known @ weights, y @ weights, squares)
        for by_level, codes in zip(effects, design.codes(table.values, table.at(span))):
            y = y - by_level[:, codes]
        xy += weighted @ y.T
        yy += y**2 @ weights if effects else squares
    return Sums(origin[:-1, None], level, xx, xy, yy, totals)


def read_responses(given: Any, frame: Frame | None) -> tuple[pd.Index, Array | None]:
    """Return the names of the responses that a user gave, and a row of values for each.

    ``frame`` is None if the data are in chunks, and then so are the values.
    """
    if len(getattr(given, "shape", ())) == 1 and np.asarray(given).dtype.kind in "fb":  # just one
        given = given.to_frame() if hasattr(given, "to_frame") else np.reshape(given, (-1, 1))
    if not (isinstance(given, Mapping) or len(getattr(given, "shape", ())) == 2):
        names = pd.Index(list(given) if pd.api.types.is_list_like(given) else [given])
        _require_distinct(names)
        return names, None if frame is None else frame.matrix(list(map(str, names.tolist())))
    if frame is None:
        raise EslLinearError("With chunked or Dask data, responses must be the names of columns.")
    responses = Frame(pd.DataFrame(given, copy=False) if isinstance(given, np.ndarray) else given)
    labelled = isinstance(given, pd.DataFrame)
    names = given.columns if labelled else pd.Index(responses.names.values())
    _require_distinct(names)
    rows = np.arange(responses.nrows)
    found, absent = frame.per_row(pd.Series(rows, given.index) if labelled else rows, "responses")
    if absent is not None:
        raise EslLinearError(
            "responses is matched to the data by its index, and lacks some of the data's rows. It "
            "needs a row for each of those, and a column for each response. If it has a row for "
            "each response, transpose it."
        )
    values = responses.matrix(list(responses.names))
    return names, values if np.array_equal(found, rows) else values[:, found.to_numpy(int)]


def _require_distinct(names: pd.Index) -> None:
    """Raise unless there are some responses, and no two have one name."""
    if not len(names) or names.has_duplicates:
        raise EslLinearError("responses must have one or more columns, each with its own name.")
