"""The Breusch–Pagan and Breusch–Godfrey tests, with p-values that suit the fit's design."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from esl_linear._checks import check_count, listing
from esl_linear._data.groups import Groups, GroupSums, label_name
from esl_linear._data.source import total
from esl_linear._data.table import Table, blocks
from esl_linear._formula.design.design import Design
from esl_linear._formula.expressions.clock import Timeline
from esl_linear._inference.covariance.cluster_sums import add_by_code
from esl_linear._inference.covariance.hac import LagWindow
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._inference.fit import Fit, residuals
from esl_linear._inference.terms import term_columns
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError

# The null distribution of a test of the residuals, simulated for the fit's own design.
#
# Under independent normal errors the residuals are M z, for M = I − H and a normal vector z. So a
# statistic that ignores their scale has a distribution that depends on the design alone, and
# drawing z gives an exact p-value (a Monte Carlo test). The χ² distribution is only its limit for
# many rows and few columns.

_DRAWS = 1999
_MANY_ROWS = 200  # with fewer, χ² is always checked against the simulation
_MOST_ROWS = 20_000
_MOST_WORK = 2_000_000  # rows × columns in one draw, which keeps the simulation near a second
_BATCH_CELLS = 2**18
# A 5% χ² test that rejects within this range is left as it is, so that it agrees with R's.
_FAIR_SIZES = (0.01, 0.0625)

_SIMULATED = (
    f"With this design the chi-square distribution is inaccurate, so the p-value is from "
    f"{_DRAWS:,} simulated sets of normal errors. It cannot be under {1 / (_DRAWS + 1)}."
)


class AssumptionTest(NamedTuple):
    """A test of one of the model's assumptions, with notes on how its p-value was found."""

    statistic: float
    pvalue: float
    df: int
    notes: tuple[str, ...] = ()

    @classmethod
    def by_chi_square(cls, statistic: float, df: int) -> AssumptionTest:
        """Return the usual test, which refers the statistic to χ²."""
        return cls(statistic, float(special.chdtrc(df, statistic)), df)

    def with_pvalue(self, pvalue: float, note: str) -> AssumptionTest:
        """Return the same statistic with another p-value, and the note that explains it."""
        return self._replace(pvalue=float(pvalue), notes=(*self.notes, note))


class _ResidualSpace(NamedTuple):
    """A fit's rows in memory, with a row for each copy that ``freq_weights`` stands for."""

    basis: Array  # orthonormal columns that span the weighted design, with any absorbed dummies
    resid: Array  # √w times the residuals
    root_weights: Array

    @classmethod
    def of(cls, scores: Scores, what: str) -> _ResidualSpace:
        """Return the rows of a fit, from one pass. ``what`` names the job in messages."""
        rows = scores.reduce(what, _weighted_rows, np.vstack)
        columns = rows[:, 2:]
        return cls(linalg.orth(columns) if scores.design.absorbed else columns, *rows[:, :2].T)

    def simulate(self, statistics: Callable[[Array], Array]) -> Array:
        """Return the statistics of residuals drawn under the null hypothesis, a draw to a row.

        ``statistics`` takes a matrix with one draw of the residuals in each row. The seed is
        fixed, so the same data always give the same p-value.
        """
        random = np.random.default_rng(0)
        batch = max(_BATCH_CELLS // len(self.resid), 1)
        found = []
        for start in range(0, _DRAWS, batch):
            errors = random.standard_normal((min(batch, _DRAWS - start), len(self.resid)))
            found.append(statistics(errors - errors @ self.basis @ self.basis.T))
        return np.concatenate(found)


def _weighted_rows(scores: Scores, table: Table) -> Array:
    """Return one chunk's rows of [√w·residual, √w, U, √w·absorbed dummies], copy by copy."""
    design = scores.design
    sizes = [len(factor.levels) for factor in design.absorbed]
    rows = [np.empty((0, 2 + scores.width + sum(sizes)))]
    root_weights = np.sqrt(table.weights)[:, None]
    for span, basis, resid in scores.blocks(table):
        codes = design.codes(table.values, table.at(span))
        dummies = map(partial(_dummies, root_weights[span]), codes, sizes)
        rows.append(np.column_stack([resid, root_weights[span], basis.T, *dummies]))
    one_copy = table.per_copy(np.vstack(rows).T, power=0.5).T
    return np.repeat(one_copy, table.repeats.astype(int), axis=0)


def _dummies(root_weights: Array, codes: Array, levels: int) -> Array:
    """Return a column for each level, which is √w in that level's rows and 0 elsewhere."""
    return root_weights * (codes[:, None] == np.arange(levels))


def _can_simulate(rows: int, columns: float) -> bool:
    """Return whether simulating a design of this size takes about a second at most."""
    return rows <= _MOST_ROWS and rows * columns <= _MOST_WORK


def _chi_square_is_fair(simulated: Array, df: int) -> bool:
    """Return whether the 5% χ² test rejects a fair share of these draws of its statistic."""
    size = np.mean(simulated > special.chdtri(df, 0.05))
    return bool(_FAIR_SIZES[0] <= size <= _FAIR_SIZES[1])


def _simulated_pvalue(simulated: Array, observed: float) -> float:
    """Return the share of the draws at or above the observed value, which counts as one more."""
    # Rounding must not break a tie, as when a tiny design allows the statistic only one value.
    return (1 + np.count_nonzero(simulated >= observed * (1 - 1e-9))) / (1 + len(simulated))


# The Breusch–Pagan test, in Koenker's form: do the predictors explain the squared residuals?
#
# The statistic is always N·R². Its χ² p-value assumes that the squared residuals are independent
# and have one mean. That fails when the model spends many degrees of freedom, since the residuals
# of a small group are then tied together, and when the errors are dependent. The p-value then comes
# from scores summed by group, or else from a simulation.

_EQUAL_SQUARES = 1e-20  # a variance of ε̂²/σ̂² below this is rounding error
_HARMLESS_SHIFT = 0.1  # in standard deviations of χ²; it raises a 5% rate to about 6%
_MANY_GROUPS = 20  # absorbed levels, from which the sums by level show their own variance well
_FEWEST_BLOCKS = 10
_FIXED_EFFECT_WIDTH = 5  # a term of factors with this many columns counts as fixed effects


def breusch_pagan(fit: Fit) -> AssumptionTest:
    """Return the test that the errors' variance does not depend on the predictors."""
    usual = _usual_breusch_pagan(fit)
    if fit.request.textbook or not usual.statistic:
        return usual
    # In groups of m rows, the statistic is too large by the factor 1 + 1 / (m − 1).
    inflation = fit.nobs / fit.df_resid
    shift = (inflation - 1) * math.sqrt(usual.df / 2)
    is_large = fit.nobs >= _MANY_ROWS and shift < _HARMLESS_SHIFT
    declared = _declared_grouping(fit)
    grouping = declared or (None if is_large else _finest_absorbed_factor(fit.sample.design))
    if grouping and (test := _test_by_group_sums(fit, grouping, usual)):
        return test
    if declared:
        note = (
            "This test assumes that the errors are independent, although the fit's own tests do "
            "not."
        )
        usual = usual._replace(notes=(note,))
    if is_large:
        return usual
    if _can_simulate(fit.nobs, fit.estimate.trace):
        return _test_by_simulation(fit, usual)
    note = "The model has many coefficients, so the p-value is that of R² times the residual df."
    return usual.with_pvalue(special.chdtrc(usual.df, usual.statistic / inflation), note)


def _usual_breusch_pagan(fit: Fit) -> AssumptionTest:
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
    space = _ResidualSpace.of(fit.scores, "breusch_pagan")
    # In order of the residuals, so that the order of the data's rows does not change the draws.
    order = np.argsort((space.resid / fit.sigma2**0.5).round(8), kind="stable")
    space = _ResidualSpace(*(values[order] for values in space))
    unweighted = space.basis / space.root_weights[:, None]
    predictors = linalg.orth(
        np.column_stack([np.ones(fit.nobs), unweighted / column_norms(unweighted)])
    )
    simulated = space.simulate(partial(_breusch_pagan_statistics, predictors))
    if _chi_square_is_fair(simulated, usual.df):
        return usual
    return usual.with_pvalue(_simulated_pvalue(simulated, usual.statistic), _SIMULATED)


def _breusch_pagan_statistics(predictors: Array, resid: Array) -> Array:
    """Return N·R² for each row of residuals, given orthonormal columns that span the predictors."""
    squares = resid**2
    squares -= squares.mean(axis=1, keepdims=True)
    explained = np.square(squares @ predictors).sum(axis=1)
    return len(predictors) * quotient(explained, np.square(squares).sum(axis=1))


class _Grouping(NamedTuple):
    """Groups of rows whose residuals may depend on each other."""

    name: str  # to follow "the same"
    labels: Callable[[Table], RowValues]  # for one chunk: a column's name, or a label for each row
    reads: Sequence[RowValues] = ()  # what a pass must read besides the model's columns

    @classmethod
    def by(cls, labels: RowValues) -> _Grouping:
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
    columns = [column for of_term in terms.values() for column in of_term]
    work = partial(_sums_by_group, grouping, columns)
    found = fit.scores.reduce("breusch_pagan", work, GroupSums.merged, grouping.reads)
    assert found is not None
    count = len(found.groups)
    widths = np.cumsum([len(of_term) for of_term in terms.values()])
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
    if left_out := list(terms)[tested:]:
        note += f" It leaves out {listing(left_out)}, as {count} sums are too few to test more."
    all_terms = (":".join(term) for term in term_columns(fit.sample.design))
    if df < usual.df:
        if others := [name for name in all_terms if name not in terms]:
            note += f" It does not test {listing(others)}."
        note += f" So the p-value is about {df} of the statistic's {usual.df} degrees of freedom."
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


# The Breusch–Godfrey test: do earlier residuals help to predict the next?
#
# The statistic is always N·R². Smooth predictors, such as trends, make the residuals negatively
# correlated even when the errors are independent. Its χ² p-value is then too small, and the
# statistic is also blind to positive correlation, which first brings it nearer to 0. In such
# designs the p-value is that of the residuals' autocovariances less their known bias.

_MOST_LAGS = 1000
_NO_ROOM = 1e-10  # the share of a lagged residual's squares, outside the design, that is rounding
_HARMLESS_BIAS = 0.1  # a noncentrality, per √lag, that raises a 5% rate to about 6%
_HARMLESS_SHARE = 0.03  # of the rows, spent on coefficients

_CORRECTED = "It allows for the correlation that fitting these predictors gives to the residuals."


class _LagSums(NamedTuple):
    """Sums of products of the residuals e, their lags L and the orthonormal design U.

    Each array may have a first axis that goes through simulated draws.
    """

    with_self: Array  # [e, L]ᵀ[e, L]
    with_design: Array  # LᵀU

    def usual_statistic(self, nobs: int) -> Array:
        """Return N·R² from regressing e on U and L."""
        # The residuals are orthogonal to the design already, so only their lags need to be made so.
        gram = self.with_self[..., 1:, 1:] - self.with_design @ self.with_design.swapaxes(-1, -2)
        return nobs * self._explained_share(self.with_self[..., 0, 1:], gram)

    def corrected_statistic(self, nobs: int, bias: Array) -> Array:
        """Return N·R² from regressing e on L alone, with the autocorrelations' ``bias`` removed."""
        products = self.with_self[..., 0, 1:] - bias * self.with_self[..., 0, :1]
        return nobs * self._explained_share(products, self.with_self[..., 1:, 1:])

    def _explained_share(self, products: Array, gram: Array) -> Array:
        """Return cᵀG⁻c / eᵀe, for the products c of e with columns whose cross-products are G."""
        squares = self.with_self[..., 0, :1]
        values, axes = np.linalg.eigh(gram)
        effects = np.einsum("...i,...ij->...j", products, axes)
        values = np.where(values > _NO_ROOM * squares, values, np.inf)
        return (effects**2 / values / squares).sum(axis=-1)


def breusch_godfrey(fit: Fit, lags: int) -> AssumptionTest:
    """Return the test that the errors are uncorrelated with those of the last ``lags`` rows."""
    if fit.sample.design.absorbed or fit.sample.unit:
        raise EslLinearError(
            "breusch_godfrey is for one time series. With unit= or absorbed fixed effects the data "
            "are a panel, whose residuals are correlated by construction. Cluster by the unit "
            "instead, which allows for any serial correlation."
        )
    lags = check_count("lags", lags, 1, min(max(int(fit.df_resid) - 1, 1), _MOST_LAGS))
    scores = replace(fit.scores, sample=fit.sample.in_time_order("With time=, breusch_godfrey"))
    window = scores.reduce("breusch_godfrey", partial(_lag_window, lags, fit.sigma2**0.5), total)
    # Lags start from zeros, and each lacks the products that would lie past the last row.
    past = linalg.toeplitz(np.zeros(lags), np.append(0, window.tail[-1, ::-1]))
    sums = _LagSums(linalg.toeplitz(window.sums[-2]) - past.T @ past, window.sums[:-2, 1:].T)
    usual = AssumptionTest.by_chi_square(float(sums.usual_statistic(fit.nobs)), lags)
    if fit.request.groups:
        note = (
            "This test takes the rows as one series. Neighbouring rows of one cluster can give a "
            "small p-value, but the clustered standard errors already allow for their correlation."
        )
        usual = usual._replace(notes=(note,))
    # For the matrix Lⱼ that lags by j, E[eᵀLⱼe] = σ² tr(M Lⱼ) = −σ² tr(UᵀLⱼU).
    bias = -window.sums[-1, 1:] / fit.df_resid
    is_large = (
        fit.nobs >= _MANY_ROWS
        and scores.width < _HARMLESS_SHARE * fit.nobs
        and fit.nobs * (bias @ bias) < _HARMLESS_BIAS * math.sqrt(lags)
    )
    if fit.request.textbook or is_large:
        return usual
    corrected = float(sums.corrected_statistic(fit.nobs, bias))
    if not _can_simulate(fit.nobs, lags * (scores.width + lags + 10)):
        return usual.with_pvalue(special.chdtrc(lags, corrected), _CORRECTED)
    space = _ResidualSpace.of(scores, "breusch_godfrey")
    simulated = space.simulate(partial(_breusch_godfrey_statistics, space.basis, bias))
    if _chi_square_is_fair(simulated[:, 0], lags):
        return usual
    pvalue = _simulated_pvalue(simulated[:, 1], corrected)
    return usual.with_pvalue(pvalue, f"{_SIMULATED} {_CORRECTED}")


def _breusch_godfrey_statistics(basis: Array, bias: Array, resid: Array) -> Array:
    """Return the usual and the corrected statistic, as two columns, for each row of residuals."""
    nobs = len(basis)
    padded = np.pad(resid, ((0, 0), (len(bias), 0)))
    lagged = np.stack([padded[:, start : start + nobs] for start in range(len(bias), -1, -1)], 1)
    sums = _LagSums(lagged @ lagged.swapaxes(1, 2), lagged[:, 1:] @ basis)
    return np.column_stack([sums.usual_statistic(nobs), sums.corrected_statistic(nobs, bias)])


def _lag_window(lags: int, sd: float, scores: Scores, table: Table) -> LagWindow:
    """Return one chunk's ``_lag_products``, with the rows at its ends that reach into the next."""
    rows = (np.vstack([basis, resid / sd]) for _, basis, resid in scores.blocks(table))
    return LagWindow.over(rows, scores.width + 1, partial(_lag_products, lags=lags), lags)


def _lag_products(rows: Array, lags: int) -> Array:
    """Return the sums of lagged products that the Breusch–Godfrey test needs, by lag.

    ``rows`` holds the orthonormal predictors U and the residuals e, with time along its second
    axis. If Lⱼ lags by j, column j of the result is [U, e]ᵀLⱼe, and under it tr(UᵀLⱼU).
    """
    columns = []
    for lag in range(lags + 1):
        later = rows[:, lag:]
        earlier = rows[:, : later.shape[1]]
        columns.append(
            np.append(later @ earlier[-1], np.einsum("ij,ij->", later[:-1], earlier[:-1]))
        )
    return np.column_stack(columns)
