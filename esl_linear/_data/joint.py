"""Two samples side by side: whether they have the same rows, and their joint moments."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.linalg import block_diag

from esl_linear._data.reduction import merged
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table, blocks, encoded
from esl_linear._formula.design.design import Design
from esl_linear._linalg.moments import Absorbed, Moments, careful_moments
from esl_linear._linalg.triangle import noise_of
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_SAME_ROWS = "Fit both to one frame, after dropping the rows with a missing value in either model."
# Relative gaps that rounding explains: in sums over the rows, which depend on their order and
# chunks; in sums of logarithms, which cancel; and in one value computed in two ways.
_PRODUCT_TOLERANCE = 1e-11
_WEIGHT_TOLERANCE = 1e-10
_VALUE_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Difference:
    """How the data of two samples differ."""

    kind: Literal["count", "labels", "response", "weights", "freq_weights", "values"]
    a: Sample
    b: Sample

    @property
    def cause(self) -> str:
        """The difference as a phrase that follows "fitted on"."""
        counts = [f"{sample.counts.used:,}" for sample in (self.a, self.b)]
        names = [sample.design.formula.response.name for sample in (self.a, self.b)]
        return {
            "count": f"different rows: {counts[0]} and {counts[1]} of them",
            "labels": f"different rows, though {counts[0]} each",
            "response": f"different responses, {names[0]} and {names[1]}",
            "weights": "different weights",
            "freq_weights": "different freq_weights",
            "values": f"different rows, weights or values of the response {names[0]}",
        }[self.kind]

    @property
    def remedy(self) -> str:
        """A sentence that tells the user how to make the data the same."""
        if self.kind == "count" and self.a.counts.singletons != self.b.counts.singletons:
            return (
                f"They dropped different singletons: fit both with singletons='keep'. {_SAME_ROWS}"
            )
        named = self.kind in ("response", "weights", "freq_weights")
        return f"Give both the same {self.kind}." if named else _SAME_ROWS


def positions_within(small: Sample, large: Sample) -> Array | None:
    """Return where the small sample's columns are in the large one, or None if it lacks any."""
    place = {label: j for j, label in enumerate(large.design.labels)}
    if small.counts.used != large.counts.used or not place.keys() >= set(small.design.labels):
        return None
    positions = np.array([*map(place.get, small.design.labels), large.design.width - 1])
    return positions if _moments_agree(small.moments, large.moments, positions) else None


def _moments_agree(moments: Moments, wider: Moments, positions: Array) -> bool:
    """Return whether ``moments`` equal, to rounding, those of some columns of ``wider`` ones."""
    a = moments.about(wider.origin[positions]).r
    b = wider.r[:, positions]
    lengths = wider.lengths[positions]
    slack = np.outer(lengths, _PRODUCT_TOLERANCE * lengths + noise_of(wider)[positions])
    return bool((np.abs(a.T @ a - b.T @ b) <= slack + slack.T).all())


def difference(a: Sample, b: Sample) -> Difference | None:
    """Return how the rows, responses or weights of two samples differ, or None if they do not."""
    if a.counts.used != b.counts.used:
        return Difference("count", a, b)
    if a.moments.nobs != b.moments.nobs:
        return Difference("freq_weights", a, b)
    ends = [np.array([0, sample.design.width - 1]) for sample in (a, b)]
    same = _moments_agree(a.moments.pooled.select(ends[0]), b.moments.pooled, ends[1])
    if (first := a.source.table_if_held()) and (second := b.source.table_if_held()):
        same = same and aligned(a, b) is not None
        labels = first.index, second.index
        if not same and not (labels[0].isin(labels[1]).all() and labels[1].isin(labels[0]).all()):
            return Difference("labels", a, b)
    if same:
        return None
    if a.design.formula.response.name != b.design.formula.response.name:
        return Difference("response", a, b)
    sums = [(sample.moments.weight, sample.counts.log_weights) for sample in (a, b)]
    same_weights = np.allclose(sums[0], sums[1], rtol=_WEIGHT_TOLERANCE, atol=0)
    return Difference("values" if same_weights else "weights", a, b)


def aligned(a: Sample, b: Sample) -> Table | None:
    """Return the first sample's rows in the second's order.

    It is None unless both are in memory, and their responses and weights then match.
    """
    first = a.source.table_if_held()
    second = b.source.table_if_held()
    if first is None or second is None:
        return None
    options = [first]
    if first.index.is_unique and not first.index.equals(second.index):
        order = first.index.get_indexer(second.index)
        options = [first.subset(order), first] if order.min() >= 0 else options
    for table in options:
        pair = ((table, a), (second, b))
        responses = [t.used(t.values[s.design.formula.response.name]) for t, s in pair]
        close = partial(np.allclose, rtol=_VALUE_TOLERANCE, atol=0)
        alike = close(table.weights, second.weights) and close(table.repeats, second.repeats)
        if close(*responses) and alike:
            return table
    return None


def joint_moments(small: Sample, large: Sample, names: str) -> tuple[Moments, Array, Array]:
    """Return the moments of both samples' columns, then the places of the small and the large
    one's.

    ``names`` names the two fits in the error that is raised if their rows differ.
    """
    origin = np.concatenate([large.moments.origin, small.moments.origin])
    work = partial(
        _joint_moments_of_chunk, large.design, small.design, aligned(small, large), origin
    )
    what = "anova of fits that do not share their columns"
    joint = large.source.reduce(what, work, merged, small.design.columns_read(response=True))
    places = np.append(0, np.arange(large.design.width + 1, len(origin)))
    if joint and large.moments.absorbed and small.moments.absorbed:  # for the columns' rounding
        between = block_diag(large.moments.absorbed.between, small.moments.absorbed.between)
        joint = replace(joint, absorbed=Absorbed(large.moments.absorbed_df, between))
    if joint is None or not _moments_agree(small.moments, joint, places):
        raise EslLinearError(f"{names} were fitted on different rows. {_SAME_ROWS}")
    return joint, places, np.arange(large.design.width)


def _joint_moments_of_chunk(
    large: Design, small: Design, rows: Table | None, origin: Array, table: Table
) -> Moments | None:
    """Return one chunk's moments of both designs' columns side by side, or None if it is empty.

    ``rows`` is the small design's table if it is in memory. Otherwise the chunk is encoded again.
    """
    if not table.n_used:
        return None
    rows = rows or same_rows(small, table)
    size = max(2048, len(origin))
    left = blocks(large, table, origin[: large.width], size=size)
    right = blocks(small, rows, origin[large.width :], size=size)
    both = ((np.hstack([a, b]), table.root_weights(span)) for (span, a), (_, b) in zip(left, right))
    moments = careful_moments(both, np.zeros(len(origin)), table.nobs, refined=False)
    return replace(moments, origin=origin)


def same_rows(design: Design, table: Table) -> Table:
    """Return the rows of a chunk, encoded for another design."""
    return replace(encoded(design, table.frame, response=True)[0], rows=table.rows)
