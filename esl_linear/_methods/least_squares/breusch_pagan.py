"""The Breusch–Pagan test, in Koenker's form: do the predictors explain the squared residuals?

The statistic is always N·R². Its χ² p-value assumes that the squared residuals are independent and
have one mean. That fails when the model spends many degrees of freedom, since the residuals of a
small group are then tied together, and when the errors are dependent. The p-value then comes from
scores summed by group, or else from a simulation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from esl_linear._checks import listing
from esl_linear._data.groups import Groups, GroupSums, label_name
from esl_linear._data.table import Table, blocks
from esl_linear._formula.design.design import Design
from esl_linear._formula.expressions.clock import Timeline
from esl_linear._inference.covariance.cluster_sums import add_by_code
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._inference.fit import Fit, residuals
from esl_linear._inference.terms import term_columns
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._methods.least_squares.simulated_null import (
    MANY_ROWS,
    SIMULATED,
    AssumptionTest,
    ResidualSpace,
    can_simulate,
    chi_square_is_fair,
    simulated_pvalue,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_EQUAL_SQUARES = 1e-20  # a variance of ε̂²/σ̂² below this is rounding error
_HARMLESS_SHIFT = 0.1  # in standard deviations of χ²; it raises a 5% rate to about 6%
_MANY_GROUPS = 20  # absorbed levels, from which the sums by level show their own variance well
_FEWEST_BLOCKS = 10
_FIXED_EFFECT_WIDTH = 5  # a term of factors with this many columns counts as fixed effects


def breusch_pagan(fit: Fit) -> AssumptionTest:
    """Return the test that the errors' variance does not depend on the predictors."""
    usual = _usual_test(fit)
    if fit.request.textbook or not usual.statistic:
        return usual
    # In groups of m rows, the statistic is too large by the factor 1 + 1 / (m − 1).
    inflation = fit.nobs / fit.df_resid
    shift = (inflation - 1) * math.sqrt(usual.df / 2)
    is_large = fit.nobs >= MANY_ROWS and shift < _HARMLESS_SHIFT
    declared = _declared_grouping(fit)
    grouping = declared or (None if is_large else _finest_absorbed_factor(fit.sample.design))
    if grouping and (test := _test_by_group_sums(fit, grouping, usual)):
        return test
    if declared:
        note = "This test takes the errors to be independent, although the fit's own tests do not."
        usual = usual._replace(notes=(note,))
    if is_large:
        return usual
    if can_simulate(fit.nobs, fit.estimate.trace):
        return _test_by_simulation(fit, usual)
    note = "The model has many coefficients, so the p-value is that of R² times the residual df."
    return usual.with_pvalue(special.chdtrc(usual.df, usual.statistic / inflation), note)


def _usual_test(fit: Fit) -> AssumptionTest:
    """Return N·R² from regressing w·ε̂² on a constant and the predictors, referred to χ²."""
    design = fit.sample.design
    with_squares = partial(_with_squared_residuals, design, fit.estimate, fit.sigma2)
    moments = fit.sample.reread(
        design, fit.sample.source.mapped(with_squares), "breusch_pagan"
    ).moments
    solution = least_squares(moments, range(design.width - 1), (0,))
    df = int(solution.estimate.trace) - 1
    if not df:
        raise EslLinearError("breusch_pagan needs a predictor for the variance to depend on.")
    explained = float(np.square(solution.effects[1:]).sum() + moments.between[-1] ** 2)
    squares = explained + solution.estimate.rss  # zero if all residuals are of one size
    statistic = fit.nobs * explained / squares if squares > _EQUAL_SQUARES * fit.nobs else 0.0
    return AssumptionTest.by_chi_square(statistic, df)


def _with_squared_residuals(
    design: Design, estimate: Estimate, sigma2: float, table: Table
) -> Table:
    """Return the rows with w·ε̂²/σ̂² as their response, and with no precision weights."""
    squares = table.on_all_rows(table.precisions * residuals(design, estimate, table) ** 2 / sigma2)
    values = {**table.values, design.formula.response.name: squares}
    return replace(table, values=values, all_weights=table.all_repeats)


def _test_by_simulation(fit: Fit, usual: AssumptionTest) -> AssumptionTest:
    """Return the test with a simulated p-value, unless the simulation shows that χ² will do."""
    space = ResidualSpace.of(fit.scores, "breusch_pagan")
    # In order of the residuals, so that the order of the data's rows does not change the draws.
    order = np.argsort((space.resid / fit.sigma2**0.5).round(8), kind="stable")
    space = ResidualSpace(*(values[order] for values in space))
    unweighted = space.basis / space.root_weights[:, None]
    predictors = linalg.orth(
        np.column_stack([np.ones(fit.nobs), unweighted / column_norms(unweighted)])
    )
    simulated = space.simulate(partial(_statistics, predictors))
    if chi_square_is_fair(simulated, usual.df):
        return usual
    return usual.with_pvalue(simulated_pvalue(simulated, usual.statistic), SIMULATED)


def _statistics(predictors: Array, resid: Array) -> Array:
    """Return N·R² for each row of residuals, given orthonormal columns that span the predictors."""
    squares = resid**2
    squares -= squares.mean(axis=1, keepdims=True)
    explained = np.square(squares @ predictors).sum(axis=1)
    return len(predictors) * quotient(explained, np.square(squares).sum(axis=1))


class _Grouping(NamedTuple):
    """Groups of rows whose residuals may depend on each other."""

    name: str  # to follow "the same"
    labels: Callable[[Table], object]  # for one chunk: a column's name, or a label for each row
    reads: Sequence[object] = ()  # what a pass must read besides the model's columns

    @classmethod
    def by(cls, labels: object) -> _Grouping:
        """Return the grouping by a column's name, or by a label for each row."""
        return cls(label_name(labels), lambda table: labels, [labels])


def _declared_grouping(fit: Fit) -> _Grouping | None:
    """Return the fit's clusters, or under HAC blocks of time; None if its rows are independent."""
    if fit.request.groups:
        return _Grouping.by(fit.request.groups[0])
    if fit.covariance.cov_type != "HAC":
        return None
    clock = fit.sample.clock
    table = fit.sample.source.table_if_held()
    if clock and clock.time and table:
        times = Timeline.of(clock, table.frame).times.codes[table.at()].astype(int)
        labels = _time_blocks(times, int(times.max()) + 1)
        return _Grouping("block of time", lambda table: labels)
    rows = fit.sample.counts.used
    return _Grouping("block of time", lambda t: _time_blocks(t.start + np.arange(t.n_used), rows))


def _time_blocks(times: Array, periods: int) -> Array:
    """Return the block of each time from 0 to periods − 1, among about √periods equal blocks."""
    return times * max(math.isqrt(periods), _FEWEST_BLOCKS) // periods


def _finest_absorbed_factor(design: Design) -> _Grouping | None:
    """Return the grouping by the absorbed factor with the most levels, if it has many."""
    finest = max(design.absorbed, key=lambda factor: len(factor.levels), default=None)
    return _Grouping.by(finest.name) if finest and len(finest.levels) >= _MANY_GROUPS else None


def _test_by_group_sums(
    fit: Fit, grouping: _Grouping, usual: AssumptionTest
) -> AssumptionTest | None:
    """Return the score test that allows any dependence within groups, if it has a column.

    It tests the terms that are not fixed effects, as many as the number of groups allows. With the
    G groups' scores as the rows of S, the statistic is the squared length of the projection of a
    column of ones on S. Over G it has a beta distribution, as in Hotelling's test of a mean.
    """
    terms = _terms_apart_from_fixed_effects(fit)
    if not terms:
        return None
    columns = [column for own in terms.values() for column in own]
    work = partial(_sums_by_group, grouping, columns)
    found = fit.scores.reduce("breusch_pagan", work, GroupSums.merged, grouping.reads)
    assert found is not None
    count = len(found.groups)
    widths = np.cumsum([len(own) for own in terms.values()])
    if not (tested := int(np.count_nonzero(2 * widths <= count))):
        return None
    scores = _centred_products(found.sums)[:, : widths[tested - 1]]
    basis = linalg.orth(scores / np.maximum(column_norms(scores), np.finfo(float).tiny))
    if not (df := basis.shape[1]):
        return None
    share = min(np.square(basis.sum(axis=0)).sum() / count, 1)
    note = (
        f"Residuals in the same {grouping.name} are not independent, so the p-value is "
        "from scores summed within each. It tests whether the variance depends on "
        f"{listing(list(terms)[:tested])}."
    )
    return usual.with_pvalue(special.betainc((count - df) / 2, df / 2, 1 - share), note)


def _terms_apart_from_fixed_effects(fit: Fit) -> dict[str, list[int]]:
    """Return the estimated columns of each term, leaving out the dummies of wide factors."""
    design = fit.sample.design
    terms = {}
    for term, columns in term_columns(design).items():
        is_fixed_effect = len(columns) >= _FIXED_EFFECT_WIDTH and set(term) <= set(design.factors)
        estimated = [column for column in columns if column not in fit.estimate.aliased]
        if estimated and not is_fixed_effect:
            terms[":".join(term)] = estimated
    return terms


def _sums_by_group(
    grouping: _Grouping, columns: list[int], scores: Scores, table: Table
) -> GroupSums | None:
    """Return one chunk's sums of [1, z] and of u·[1, z] in each group, stacked on the first axis.

    z is the tested columns, and u = w·ε̂² / (1 − h) has the mean σ² in every row.
    """
    if not table.n_used:
        return None
    design = scores.design
    found, codes = Groups.of(table, grouping.labels(table), "The groups")
    sums = np.zeros((2, 1 + len(columns), len(found)))
    # Where the absorbed factors' leverage is out of reach, u has its own mean in each level. The
    # columns are then taken within the levels, so that those means do not matter.
    source = design.pooled if design.within.has_leverage else design
    rows = blocks(source, table, scores.estimate.origin)
    for (span, basis, resid), (_, block) in zip(scores.blocks(table), rows):
        leverage = scores.known_leverage(table, span, basis)
        copies = table.per_copy(np.ones(len(resid)), span, power=-1) * (leverage < FULL_LEVERAGE)
        squares = resid**2 / np.where(copies > 0, 1 - leverage, np.inf)  # of all a row's copies
        values = np.vstack([np.ones(len(resid)), block[:, columns].T])
        add_by_code(codes[span], values * copies, sums[0])
        add_by_code(codes[span], values * squares, sums[1])
    return GroupSums(found, sums)


def _centred_products(sums: Array) -> Array:
    """Return Σ (z − z̄)(u − ū) for each group and column, from the sums of ``_sums_by_group``."""
    plain, products = sums
    means = plain.sum(axis=1) / plain[0].sum()
    excess = products - plain * products[0].sum() / plain[0].sum()  # Σ (u − ū)·[1, z]
    return (excess[1:] - np.outer(means[1:], excess[0])).T
