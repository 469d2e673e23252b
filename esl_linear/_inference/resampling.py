"""Bootstrap draws. A draw is a count of repeats for each row, which the moments already take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from esl_linear._data.groups import Groups
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._estimation.fit import Fit
from esl_linear._linalg.moments import column_norms
from esl_linear._progress import progress
from esl_linear._types import Array

_BATCH_CELLS = 2**20
_NARROW = 20  # up to this rank, one product gives the cross-products of many draws
_SINGULAR = 1e-10  # of an eigenvalue that is 1 in the sample itself


class Draws:
    """Rows, copies of rows, or whole groups, drawn with replacement."""

    def __init__(self, table: Table, groups: Any, reps: int, seed: int) -> None:
        self.table, self.reps, self.seed = table, reps, seed
        self.codes, self.units = None, table.nobs
        if groups is not None:
            found, self.codes = Groups.of(table, groups, "The groups")
            self.units = len(found.checked())

    def batches(self) -> Iterator[Array]:
        """For some draws at a time, a row with the repeats of each row used."""
        random, table, units = np.random.default_rng(self.seed), self.table, self.units
        size = max(_BATCH_CELLS // table.n_used, 1)
        with progress("Bootstrap", self.reps, "draws") as bar:
            for start in range(0, self.reps, size):
                counts = np.empty((min(size, self.reps - start), table.n_used))
                for row in counts:
                    if self.codes is None and table.all_repeats is not None:
                        row[:] = random.multinomial(units, table.repeats / units)
                        continue
                    drawn = np.bincount(random.integers(units, size=units), minlength=units)
                    row[:] = drawn if self.codes is None else drawn[self.codes] * table.repeats
                yield counts
                bar.update(len(counts))

    def samples(self, sample: Sample) -> Iterator[Sample]:
        """Each draw's sample. The copies of a row stay one row, and so stay in one fold."""
        for counts in self.batches():
            yield from (sample.part(partial(_repeated, row)) for row in counts)


def _repeated(counts: Array, table: Table) -> Table:
    weights, repeats = table.on_all_rows(table.precisions * counts), table.on_all_rows(counts)
    return replace(table.subset(np.flatnonzero(counts)), all_weights=weights, all_repeats=repeats)


def least_squares_draws(fit: Fit, draws: Draws) -> Array:
    """A row of parameters for each draw, with NaN for those that it does not determine.

    They are solved for in the columns U that are orthonormal in the sample, so that the normal
    equations lose no digits: a draw moves the coefficients of U by (UᵀCU)⁻¹UᵀCe.
    """
    estimate, found = fit.estimate, []
    lengths = column_norms(estimate.directions.T)
    for grams in _cross_products(fit, draws):
        sizes, axes = np.linalg.eigh(grams[:, :-1, :-1])
        lost, turned = sizes < _SINGULAR, estimate.directions @ axes
        moves = np.einsum("dij,di->dj", axes, grams[:, :-1, -1]) / np.where(lost, np.inf, sizes)
        params = estimate.params + np.einsum("dij,dj->di", turned, moves)
        unknown = np.abs(turned * lost[:, None]).max(axis=2, initial=0) > _SINGULAR**0.5 * lengths
        found.append(np.where(unknown, np.nan, params))
    return np.vstack(found)


def _cross_products(fit: Fit, draws: Draws) -> Iterator[Array]:
    """[U, e]ᵀC[U, e], for some draws at a time."""
    estimate, table, width = fit.estimate, draws.table, fit.scores.width + 1
    if fit.sample.design.absorbed or width > _NARROW:
        both = np.column_stack([np.pad(estimate.bread, ((0, 1), (0, 0))), estimate.residual_coef])
        for sample in draws.samples(fit.sample):
            columns = sample.moments.about(estimate.origin).r @ both
            yield (columns.T @ columns)[None]
        return
    left, right = np.triu_indices(width)

    def products() -> Iterator[tuple[slice, Array]]:
        for span, basis, resid in fit.scores.blocks(table):
            rows = np.vstack([basis, resid])
            yield span, table.per_copy(rows[left] * rows[right], span).T

    held = list(products()) if table.n_used * len(left) < 8 * _BATCH_CELLS else None
    for counts in draws.batches():
        sums = sum(counts[:, span] @ block for span, block in held or products())
        grams = np.empty((len(counts), width, width))
        grams[:, left, right] = grams[:, right, left] = sums
        yield grams
