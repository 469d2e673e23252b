"""Two samples side by side: whether they have the same rows, and their joint moments."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from esl_linear._data.encoding import encoded
from esl_linear._data.reduction import merged
from esl_linear._data.sample import Sample
from esl_linear._data.source import InMemory
from esl_linear._data.table import Table, blocks
from esl_linear._design.design import Design
from esl_linear._linalg.moments import Moments, careful_moments, column_norms
from esl_linear._linalg.triangle import noise_of
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_SAME_ROWS = "Fit both to one frame, after dropping the rows with a missing value in either model."


def positions_within(small: Sample, large: Sample) -> Array | None:
    """Where the small sample's columns are among the large one's, if they hold the same values."""
    place = {label: j for j, label in enumerate(large.design.labels)}
    if small.moments.nobs != large.moments.nobs or not place.keys() >= set(small.design.labels):
        return None
    positions = np.array([*map(place.get, small.design.labels), large.design.width - 1])
    return positions if _agree(small.moments, large.moments, positions) else None


def _agree(moments: Moments, wider: Moments, positions: Array) -> bool:
    """Whether a factor has the cross-products of some columns of a wider one."""
    a, b = moments.about(wider.origin[positions]).r, wider.r[:, positions]
    lengths = column_norms(b)
    slack = np.outer(lengths, 1e-11 * lengths + noise_of(wider)[positions])
    return bool((np.abs(a.T @ a - b.T @ b) <= slack + slack.T).all())


def difference(a: Sample, b: Sample) -> str | None:
    """How the data of two samples differ, as a phrase with its remedy; None if they do not."""
    if a.moments.nobs != b.moments.nobs:
        return f"different rows: {a.moments.nobs:,} and {b.moments.nobs:,} of them. {_SAME_ROWS}"
    ends = [np.array([0, sample.design.width - 1]) for sample in (a, b)]
    same = _agree(a.moments.select(ends[0]), b.moments, ends[1])
    if isinstance(a.source, InMemory) and isinstance(b.source, InMemory):
        same = same and _aligned(a, b) is not None
        labels = a.source.held.index, b.source.held.index
        if not same and not (labels[0].isin(labels[1]).all() and labels[1].isin(labels[0]).all()):
            return f"different rows, though {a.moments.nobs:,} each. {_SAME_ROWS}"
    if same:
        return None
    names = [sample.design.formula.response.name for sample in (a, b)]
    if names[0] != names[1]:
        return f"different responses, {names[0]} and {names[1]}. Give both the same response."
    sums = [(sample.moments.weight, sample.counts.log_weights) for sample in (a, b)]
    if not np.allclose(sums[0], sums[1], rtol=1e-10, atol=0):
        return "different weights. Give both the same weights."
    return f"different rows, weights or values of the response {names[0]}. {_SAME_ROWS}"


def _aligned(a: Sample, b: Sample) -> Table | None:
    """The first sample's rows in the second's order, if their responses and weights then match."""
    first, second = a.source.table("anova"), b.source.table("anova")
    options = [first]
    if first.index.is_unique and not first.index.equals(second.index):
        order = first.index.get_indexer(second.index)
        options = [first.subset(order), first] if order.min() >= 0 else options
    for table in options:
        pair = ((table, a), (second, b))
        responses = [t.used(t.values[s.design.formula.response.name]) for t, s in pair]
        close = partial(np.allclose, rtol=1e-13, atol=0)
        if close(*responses) and close(table.weights, second.weights):
            return table
    return None


def joint_moments(small: Sample, large: Sample, names: str) -> tuple[Moments, Array, Array]:
    """The moments of both samples' columns, and where each one's are in it."""
    in_memory = isinstance(small.source, InMemory) and isinstance(large.source, InMemory)
    origin = np.concatenate([large.moments.origin, small.moments.origin])
    rows = _aligned(small, large) if in_memory else None
    work = partial(_joint, large.design, small.design, rows, origin)
    formula = small.design.formula
    columns = small.design.recipe.scope.columns_of([formula.response, *formula.variables.values()])
    what = "anova of fits that do not share their columns"
    joint = large.source.reduce(what, work, merged, columns)
    places = np.append(0, np.arange(large.design.width + 1, len(origin)))
    if joint is None or not _agree(small.moments, joint, places):
        raise EslLinearError(f"{names} were fitted on different rows. {_SAME_ROWS}")
    return joint, places, np.arange(large.design.width)


def _joint(
    large: Design, small: Design, rows: Table | None, origin: Array, table: Table
) -> Moments | None:
    if not table.n_used:
        return None
    rows = rows or replace(encoded(small, table.frame, response=True)[0], rows=table.rows)
    size = max(2048, len(origin))
    left = blocks(large, table, np.zeros(large.width), size=size)
    right = blocks(small, rows, np.zeros(small.width), size=size)
    both = ((np.hstack([a, b]), table.root_weights(span)) for (span, a), (_, b) in zip(left, right))
    return careful_moments(both, origin, table.n_used, refined=False)
