"""An effect for each cohort and period (Sun and Abraham 2021), and averages of them.

The regression on a dummy for each cohort and period, with unit and time absorbed, is the same as
the one that absorbs unit and cohort × time. We call a level of cohort × time a *cell*. Each effect
is a difference in differences of four cells, so no dummy is ever made.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from esl_linear._absorption.within import LevelEffects
from esl_linear._checks import listing
from esl_linear._inference.fit import Fit
from esl_linear._methods.event_study.cohorts import Adoption
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# their places among the absorbed factors; the formula's own come after
UNITS = 0
CELLS = 1
_IDENTIFIED = 1e-7  # what rounding leaves of a difference that is 0, beside terms of size 1
_MOST_AVERAGES = 10_000  # their covariance and its degrees of freedom then need about 6 GB


@dataclass(frozen=True)
class Cells:
    """The combinations of a cohort and a time that have rows, by cohort and then by time."""

    cohort: Array
    time: Array  # its place among the distinct times
    since: Array  # the number of periods since the cohort adopted
    is_control: Array
    weight: Array  # of its rows

    @classmethod
    def of(cls, within: LevelEffects, adoption: Adoption) -> Cells:
        """Return the cells that a regression absorbed."""
        assert within.projection is not None
        cohort, time = np.divmod(within.factors[CELLS].levels.to_numpy(), len(adoption.times))
        is_control = cohort == len(adoption.starts)
        since = adoption.periods[time] - np.append(adoption.starts, 0)[cohort]
        return cls(cohort, time, since, is_control, within.projection.crossings.totals[CELLS])


@dataclass(frozen=True)
class Averages:
    """The mean effect of all the treated rows, then that of each period, then of each cohort."""

    cells: Cells
    periods: Array
    cohorts: pd.Index
    effects: Array  # of each cell; 0 if it has none
    shares: sparse.csr_array  # averages by cells: the weight of each cell's effect
    contrasts: sparse.csr_array  # averages by cells: the weight of each cell's fixed effect
    left_out: Array  # for each cell, whether it has an effect that the rows do not determine

    @property
    def values(self) -> Array:
        """The estimate of each average."""
        return self.shares @ self.effects


def average_effects(regression: Fit, adoption: Adoption, reference: int) -> Averages:
    """Return the averages of the effects that a regression with absorbed cells implies."""
    within = regression.sample.design.level_effects
    assert within is not None
    cells = Cells.of(within, adoption)
    differences = _differences_in_differences(cells, within, reference)
    wanted = ~cells.is_control & (cells.since != reference)
    compared = wanted & (np.diff(differences.indptr) > 0)
    confounded = compared & _is_confounded(differences, regression, within)
    if (lost := confounded & (cells.since >= 0)).any():
        raise _confounding_error(cells, lost, adoption)
    known = compared & ~confounded
    treated = known & (cells.since >= 0)
    if not treated.any():
        raise EslLinearError(
            f"No cohort has rows both in period {reference} and after it adopts, with control "
            f"units at the same times. {adoption.period_note} If that is wrong, make the time "
            "column an ordered Categorical. Otherwise choose another period with reference=."
        )
    periods, period_of = np.unique(cells.since[known], return_inverse=True)
    cohorts, cohort_of = np.unique(cells.cohort[treated], return_inverse=True)
    if len(periods) + len(cohorts) > _MOST_AVERAGES:
        raise EslLinearError(
            f"An event study estimates at most {_MOST_AVERAGES:,} effects by period and by cohort, "
            f"and this one has {len(periods) + len(cohorts):,}. {adoption.period_note} Give time= "
            "a column of longer periods, such as days in place of hours, or keep fewer times "
            "with subset=."
        )
    shares = sparse.vstack(
        [
            _shares_in_groups(cells, treated, np.zeros_like(cohort_of)),
            _shares_in_groups(cells, known, period_of),
            _shares_in_groups(cells, treated, cohort_of),
        ],
        format="csr",
    )
    return Averages(
        cells=cells,
        periods=periods,
        cohorts=adoption.cohorts[cohorts],
        effects=differences @ within.of(regression.estimate.residual_coef)[CELLS],
        shares=shares,
        contrasts=shares @ differences,
        left_out=wanted & ~known,
    )


def _differences_in_differences(
    cells: Cells, within: LevelEffects, reference: int
) -> sparse.csr_array:
    """Return a row for each cell's effect, over the cells' fixed effects.

    The effect is the cell less its cohort's reference cell, less the same difference among the
    controls. The row is empty if a cell is absent, or if no units connect a pair of them.
    """
    count = len(cells.cohort)
    is_base = (cells.since == reference) & ~cells.is_control
    base_of_cohort = np.full(cells.cohort.max() + 1, -1)
    base_of_cohort[cells.cohort[is_base]] = np.flatnonzero(is_base)
    control_at_time = np.full(cells.time.max() + 1, -1)
    control_at_time[cells.time[cells.is_control]] = np.flatnonzero(cells.is_control)
    base = base_of_cohort[cells.cohort]
    corners = np.array(
        [np.arange(count), base, control_at_time[cells.time], control_at_time[cells.time[base]]]
    )
    parts = within.connections.parts[0][1][corners]
    complete = (corners >= 0).all(axis=0) & (parts[0] == parts[1]) & (parts[2] == parts[3])
    signs = np.tile([1.0, -1.0, -1.0, 1.0], np.count_nonzero(complete))
    row_starts = np.append(0, np.cumsum(4 * complete))
    return sparse.csr_array((signs, corners.T[complete].ravel(), row_starts), (count, count))


def _is_confounded(differences: sparse.csr_array, regression: Fit, within: LevelEffects) -> Array:
    """Return whether each cell's effect could change with no change in any fitted value.

    A contrast is identified only if it is 0 on every null vector of the design. Some of those
    come from the absorbed factors alone, and there is one more for each aliased covariate.
    """
    null = regression.estimate.null
    moments = regression.sample.moments
    sizes = np.abs(null.T) @ moments.total_spreads[:-1] / np.sqrt(moments.weight)
    of_covariates = (
        null.T @ within.effects[CELLS][:-1] / np.where(sizes > 0, sizes, np.inf)[:, None]
    )
    confounded = np.zeros(differences.shape[0], bool)
    for vector in (*within.connections.null[CELLS], *of_covariates):
        confounded |= np.abs(differences @ vector) > _IDENTIFIED
    return confounded


def _confounding_error(cells: Cells, lost: Array, adoption: Adoption) -> EslLinearError:
    """Return the error for the ``lost`` cells, whose effects are not identified."""
    cohorts = listing(adoption.cohorts[np.unique(cells.cohort[lost])], 4)
    times = listing(adoption.times[np.unique(cells.time[lost])], 4)
    return EslLinearError(
        f"The effect on the units that adopt at {cohorts} is not identified at the times {times}: "
        "the formula's other terms can explain it just as well. That happens with a trend for "
        "each unit, or with time effects for a group that has no control units. Remove that "
        "term, or leave out those rows with subset=."
    )


def _shares_in_groups(cells: Cells, members: Array, groups: Array) -> sparse.csr_array:
    """Return groups by cells: the share of its group's weight that each of the ``members`` has."""
    weights = cells.weight[members]
    totals = np.bincount(groups, weights)
    entries = (weights / totals[groups], (groups, np.flatnonzero(members)))
    return sparse.csr_array(entries, (len(totals), len(members)))
