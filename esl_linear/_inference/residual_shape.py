"""The shape of the residuals, and whether it plainly contradicts normal, independent errors.

Residuals are Me, for the errors e and M = I − H. They are neither independent nor of one variance,
so each statistic is judged against what it would be in this design.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from esl_linear._data.sample import Sample
from esl_linear._data.source import total
from esl_linear._data.table import Table, combination_blocks
from esl_linear._formula.design.design import Design
from esl_linear._inference.covariance.heteroscedastic import score_blocks
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array

_ALL_EQUAL = 1e-24  # a variance of scaled residuals below this is rounding error
_MOST_HELD = 250_000  # cells of the hat matrix's root. Larger designs are judged by bounds.
_SAME_RSS = 1e-9  # the fast path's RSS has about ten digits
_FEWEST_DF = 5  # with fewer, residuals show the design and not the errors
# Tail areas under the assumptions. Together, they allow a false note in one data set of 150.
_SERIAL_LEVEL = 0.003
_SKEW_LEVEL = 0.001
_KURTOSIS_LEVEL = 0.001
_VARIANCE_LEVEL = 0.002
# Smaller departures do no harm, however certain a large sample makes them.
_SERIAL_SIZE = 0.2
_SKEW_SIZE = 0.3
_KURTOSIS_SIZE = 3.6
_VARIANCE_SIZE = 0.3  # the change in σ² over one standard deviation of the fitted values


class ResidualShape(NamedTuple):
    """Statistics of the weighted residuals, and the assumptions that plainly fail."""

    skew: float = math.nan
    kurtosis: float = math.nan
    jarque_bera: float = math.nan
    durbin_watson: float = math.nan
    correlated: bool = False
    non_normal: bool = False
    unequal: bool = False  # the variance changes with the fitted values
    # The coefficients whose classical standard errors are clearly too small.
    understated: tuple[str, ...] | None = None

    @property
    def normality_pvalue(self) -> float:
        """The tail of χ² with 2 degrees of freedom at the Jarque–Bera statistic."""
        return math.exp(-self.jarque_bera / 2)


class _Totals(NamedTuple):
    """Sums over the rows, for scaled residuals e and fitted values f."""

    e: float
    e2: float
    e3: float
    e4: float
    squared_steps: float  # from each residual to the next
    f: float
    f2: float
    e2_f: float
    rises: float  # the number of times that the response rises from one row to the next
    falls: float


_STEPS = _Totals._fields.index("squared_steps")


def residual_shape(fit: PointFit) -> ResidualShape:
    """Return skew, kurtosis, Jarque–Bera and Durbin–Watson, with their verdicts, from one pass."""
    if isinstance(fit, Fit) and not fit.is_least_squares:  # the verdicts are for least squares
        return ResidualShape()
    return fit.cache.get("shape", partial(_valid_shape, fit))


def _valid_shape(fit: PointFit) -> ResidualShape:
    """Return the residuals' shape, without Jarque–Bera if the errors may be correlated.

    That test counts the rows as independent. With clusters it rejects up to a third of true nulls.
    Under ``Error()`` there is no Durbin–Watson statistic, as a unit's rows are meant to be alike.
    """
    shape = _shape_in_time_order(fit)
    if fit.sample.design.formula.strata:
        shape = shape._replace(durbin_watson=math.nan)
    if isinstance(fit, Fit) and fit.request.allows_dependence and not fit.request.usual_diagnostics:
        return shape._replace(jarque_bera=math.nan)
    return shape


def _shape_in_time_order(fit: PointFit) -> ResidualShape:
    """Return the residuals' shape, with the rows sorted by ``time=`` if it was given.

    Chunks cannot be sorted, so in that case they have no Durbin–Watson statistic. Nor has a panel:
    its steps from one unit into the next would make the figure depend on the units' names.
    """
    sample = fit.sample
    classical = isinstance(fit, Fit) and not (fit.covariance.robust or fit.estimate.shrunken)
    if sample.clock and sample.source.table_if_held() is None:
        shape = _measure_shape(sample, fit.estimate, classical)
        return shape._replace(durbin_watson=math.nan, correlated=False)
    shape = _measure_shape(sample.in_time_order("The summary"), fit.estimate, classical)
    return shape._replace(durbin_watson=math.nan) if sample.clock and sample.unit else shape


def _measure_shape(sample: Sample, estimate: Estimate, classical: bool) -> ResidualShape:
    """Return the shape of an estimate's residuals, with the verdicts on those of least squares.

    If the covariance is ``classical``, its standard errors are compared with the robust ones too.
    """
    if estimate.perfect or not estimate.rss:
        return ResidualShape()
    n = sample.moments.nobs
    judged = _unshrunken(sample, estimate)
    estimates = [estimate] if judged is estimate or judged is None else [estimate, judged]
    small = judged is not None and not judged.absorbed and n * max(judged.trace, 1) <= _MOST_HELD
    scaled = [_ScaledResiduals.of(sample, each) for each in estimates]
    scores = Scores.of(sample, judged).detached if judged else None
    work = partial(
        _chunk_sums, sample.design, scaled, scores if small else None, scores if classical else None
    )
    # The RSS shows a change in the rows, which spares reading them all for their checksums.
    source = sample.source if small else sample.source.spot_checked()
    sums = source.reduce("The summary", work, total)
    if source is not sample.source and not scaled[0].matches_rss(sums.means(0, n)):
        sums = sample.source.reduce("The summary", work, total)
    shape = _shape_statistics(sums.means(0, n), n)
    if judged is None:
        return shape
    means = sums.means(-1, n)
    judged_shape = _shape_statistics(means, n)
    null = _NullShape.exact(sums.basis) if small else _NullShape.bounded(n, judged.df_resid)
    # Sorting by the response alone brings Durbin–Watson down to about 2R². With time=, the rows
    # are in order of time, and a response that always rises is a trend.
    explained = 1 - judged.rss / sample.moments.total_spreads[-1] ** 2
    by_response = not sample.clock and 0 in (means.rises, means.falls)
    merely_sorted = by_response and judged_shape.durbin_watson > explained
    understated = understated_coefficients(sums.variance_sums) if classical else ()
    return shape._replace(
        correlated=null.correlated(judged_shape) and not merely_sorted,
        non_normal=null.non_normal(judged_shape),
        unequal=_variance_changes(means, n),
        understated=tuple(sample.design.names[j] for j in understated) or None,
    )


def _variance_changes(means: _Totals, n: int) -> bool:
    """Return whether e² changes with the fitted values both steeply and by Koenker's test."""
    variance_of_fit = means.f2 - means.f**2
    variance_of_squares = means.e4 - means.e2**2
    if not (variance_of_fit > _SAME_RSS * max(means.f2, 1) and variance_of_squares > _ALL_EQUAL):
        return False
    slope = (means.e2_f - means.e2 * means.f) / math.sqrt(variance_of_fit)
    pvalue = special.chdtrc(1, n * slope**2 / variance_of_squares)
    return bool(abs(slope) > _VARIANCE_SIZE * means.e2 and pvalue < _VARIANCE_LEVEL)


def _unshrunken(sample: Sample, estimate: Estimate) -> Estimate | None:
    """Return the least-squares estimate, or None if it leaves too few residuals to judge.

    A shrunken fit will not do, as it leaves signal in its residuals.
    """
    design = sample.design
    if estimate.shrunken:
        if sample.moments.df_resid(len(design.columns)) < _FEWEST_DF:
            return None
        estimate = least_squares(sample.moments, design.columns, design.constant).estimate
    return None if estimate.perfect or estimate.df_resid < _FEWEST_DF else estimate


class _ScaledResiduals(NamedTuple):
    """The residuals over their sd and about their mean, so powers neither overflow nor cancel."""

    origin: Array
    coef: Array  # the combination of [1, X, y] − origin that gives them
    centre: float

    @classmethod
    def of(cls, sample: Sample, estimate: Estimate) -> _ScaledResiduals:
        """Return the recipe for the scaled residuals of an estimate."""
        moments = sample.moments.about(estimate.origin)
        coef = estimate.residual_coef / math.sqrt(estimate.rss / moments.nobs)
        centre = moments.offsets @ coef * math.sqrt(moments.weight / moments.nobs)
        return cls(estimate.origin, coef, float(centre))

    def matches_rss(self, means: _Totals) -> bool:
        """Return whether residuals with these means of powers have the estimate's RSS."""
        return bool(abs(means.e2 + (2 * means.e + self.centre) * self.centre - 1) < _SAME_RSS)


@dataclass(frozen=True)
class _Sums:
    """What the pass finds in some consecutive rows."""

    totals: Array  # a row of ``_Totals`` for each set of residuals
    ends: tuple[Array, ...]  # the first and the last residuals, if there are any
    basis: Array  # Uᵀ, if it is wanted
    variance_sums: Array  # for ``understated_coefficients``, if they are wanted

    def __add__(self, other: _Sums) -> _Sums:
        totals = self.totals + other.totals
        if self.ends and other.ends:
            totals[:, _STEPS] += (other.ends[0] - self.ends[1]) ** 2
        ends = self.ends + other.ends
        basis = np.hstack([self.basis, other.basis])
        return _Sums(totals, ends[:1] + ends[-1:], basis, self.variance_sums + other.variance_sums)

    def means(self, which: int, n: int) -> _Totals:
        """Return the totals of one set of residuals, divided by the number of rows."""
        return _Totals(*(self.totals[which] / n).tolist())


def _chunk_sums(
    design: Design,
    scaled: list[_ScaledResiduals],
    for_basis: Scores | None,
    for_variances: Scores | None,
    table: Table,
) -> _Sums:
    """Return one chunk's sums of powers of the residuals, for skew, kurtosis and the like.

    With ``for_basis`` the result also has the rows of the orthonormalised predictors. With
    ``for_variances`` it has the sums that compare classical and robust variances.
    """
    no_rows = np.empty((for_basis.width if for_basis else 0, 0))
    basis = no_rows
    if for_basis:
        basis = np.hstack([no_rows, *(block for _, block, _ in for_basis.blocks(table))])
        if table.all_repeats is not None:
            basis = np.repeat(table.per_copy(basis, power=0.5), table.repeats.astype(int), axis=1)
    nothing = np.zeros(())
    variances = variance_sums(for_variances, table) if for_variances else nothing
    sums = _Sums(np.zeros((len(scaled), len(_Totals._fields))), (), basis, variances)
    passes = [combination_blocks(design, table, each.origin, each.coef) for each in scaled]
    response = table.values.get(design.formula.response.name, no_rows)
    for in_step in zip(*passes):
        span = in_step[0][0]
        residuals = [values for _, values in in_step]
        y = np.subtract(response[table.at(span)], scaled[-1].origin[-1], dtype=float)
        fitted = y * scaled[-1].coef[-1] - residuals[-1]
        root_weights = table.root_weights(span)
        repeats = None if table.all_repeats is None else table.all_repeats[table.at(span)]
        for e, each in zip(residuals, scaled):
            if root_weights is not None:
                e *= table.per_copy(root_weights, span, 0.5)
            e -= each.centre
        totals = np.array([_block_totals(e, fitted, y, repeats) for e in residuals])
        ends = tuple(np.array([e[end] for e in residuals]) for end in (0, -1))
        sums += _Sums(totals, ends, no_rows, nothing)
    return sums


def _block_totals(e: Array, fitted: Array, y: Array, repeats: Array | None) -> _Totals:
    """Return the sums of powers and products of the residuals e, over some consecutive rows."""
    squares = e * e
    if repeats is None:
        counted_e = e
        counted_squares = squares
        counted_fit = fitted
        steps = e[1:] - e[:-1]
        squared_steps = float(steps @ steps)
    else:
        counted_e = e * repeats
        counted_squares = squares * repeats
        counted_fit = fitted * repeats
        squared_steps = math.nan  # copies have no order
    return _Totals(
        e=counted_e.sum(),
        e2=float(counted_e @ e),
        e3=float(counted_squares @ e),
        e4=float(counted_squares @ squares),
        squared_steps=squared_steps,
        f=counted_fit.sum(),
        f2=float(counted_fit @ fitted),
        e2_f=float(counted_squares @ fitted),
        rises=int(np.count_nonzero(y[1:] > y[:-1])),
        falls=int(np.count_nonzero(y[1:] < y[:-1])),
    )


def _shape_statistics(means: _Totals, n: int) -> ResidualShape:
    """Return skew, kurtosis, Jarque–Bera and Durbin–Watson from the means of n scaled residuals."""
    m1 = means.e
    m2 = means.e2
    m3 = means.e3
    m4 = means.e4
    variance = m2 - m1**2
    if not variance > _ALL_EQUAL:
        return ResidualShape(durbin_watson=means.squared_steps)
    skew = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
    jarque_bera = n * (skew**2 + (kurtosis - 3) ** 2 / 4) / 6
    return ResidualShape(skew, kurtosis, jarque_bera, means.squared_steps)


class _NullShape(NamedTuple):
    """What the design makes of normal, independent errors. d is the diagonal of M."""

    n: int
    df: float  # Σ d
    squares: float  # Σ d²
    cubes: float  # Σ d³
    serial_means: tuple[float, float]  # the least and the greatest mean of Durbin–Watson
    serial_variance: float

    @classmethod
    def exact(cls, basis: Array) -> _NullShape:
        """Return the moments for the design with these orthonormal columns, given as rows.

        Durbin and Watson (1950) find theirs from traces of MA, for the matrix A of squared steps.
        """
        rank, n = basis.shape
        df = n - rank
        d = 1 - np.einsum("ij,ij->j", basis, basis)
        steps = np.diff(basis)
        inner = steps @ steps.T  # UᵀAU
        bends = np.diff(steps, prepend=0, append=0)  # −UᵀA
        trace = 2 * (n - 1) - np.trace(inner)
        trace2 = 6 * n - 8 - 2 * np.square(bends).sum() + np.square(inner).sum()
        variance = 2 * (trace2 - trace**2 / df) / (df * (df + 2))
        return cls(n, df, d @ d, d**2 @ d, (trace / df, trace / df), variance)

    @classmethod
    def bounded(cls, n: int, df: float) -> _NullShape:
        """Return bounds on the moments that hold for any design of this size."""
        reach = min(2 * (n - df + 1) / df, 2)
        return cls(n, df, df, df, (2 - reach, 2 + reach), 4 * n / df**2)

    def correlated(self, shape: ResidualShape) -> bool:
        """Return whether Durbin–Watson is far out in the beta distribution that has its moments."""
        found = shape.durbin_watson
        mean = min(max(found, self.serial_means[0]), self.serial_means[1])
        if not (abs(found - mean) > _SERIAL_SIZE and 0 < self.serial_variance < mean * (4 - mean)):
            return False
        size = mean * (4 - mean) / self.serial_variance - 1
        below = special.betainc(size * mean / 4, size * (1 - mean / 4), found / 4)
        return bool(2 * min(below, 1 - below) < _SERIAL_LEVEL)

    def non_normal(self, shape: ResidualShape) -> bool:
        """Return whether the skew or the kurtosis is too large for residuals of these variances."""
        n = self.n
        df = self.df
        squares = self.squares
        rows = squares**2 / self.cubes  # independent ones would give as much information
        unequal = squares - df**2 / n
        skew = shape.skew * math.sqrt(df**3 / (n * (squares + 1.5 * unequal) * rows))
        kurtosis = shape.kurtosis * df**2 / (n * squares)
        if rows < 8:  # the approximations below need that many
            return False
        skewed = 2 * special.ndtr(-_skew_score(abs(skew), rows)) < _SKEW_LEVEL
        heavy = special.ndtr(-_kurtosis_score(kurtosis, rows)) < _KURTOSIS_LEVEL
        return bool((skewed and abs(skew) > _SKEW_SIZE) or (heavy and kurtosis > _KURTOSIS_SIZE))


def _skew_score(skew: float, n: float) -> float:
    """Return D'Agostino's (1970) normal score for the skew of n normal values."""
    standard = skew * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    tails = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = math.sqrt(2 * (tails - 1)) - 1
    return math.asinh(standard * math.sqrt((w2 - 1) / 2)) / math.sqrt(math.log(w2) / 2)


def _kurtosis_score(kurtosis: float, n: float) -> float:
    """Return Anscombe and Glynn's (1983) normal score for the kurtosis of n normal values."""
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    standard = max(kurtosis - 3 * (n - 1) / (n + 1), 0) / math.sqrt(variance)
    skew = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    df = 6 + 8 / skew * (2 / skew + math.sqrt(1 + 4 / skew**2))
    root = ((1 - 2 / df) / (1 + standard * math.sqrt(2 / (df - 4)))) ** (1 / 3)
    return (1 - 2 / (9 * df) - root) / math.sqrt(2 / (9 * df))


# Which classical standard errors are clearly smaller than their robust values.
#
# A coefficient gives row i the weight aᵢ. Its HC2 variance over its classical one is the mean of rᵢ
# = eᵢ²/(1 − hᵢ) weighted by aᵢ², over the plain mean. If the variances are equal, the rᵢ could be
# in any order. The ratio is judged against a gamma curve with the first three moments that it has
# over those orders, so errors with heavy tails do not pass for unequal variances.

_LEAST_RATIO = 1 / 0.77**2  # of the variances: the standard error is about a quarter too small
_UNDERSTATED_LEVEL = 0.025  # the chance of naming any coefficient when the variances are equal
_SAMPLE_CELLS = 200_000  # rows × columns. A larger fit is judged on a sample of about this size
_LEAST_SAMPLE = 2000  # rows
_LONGEST_STEP = 100  # between the rows of a sample


def variance_sums(scores: Scores, table: Table) -> Array:
    """Return the sums over one chunk that ``understated_coefficients`` needs.

    Column j has coefficient j's Σ w, Σ w², Σ w³ and Σ w·r, for w = a². The last column has the
    number of rows, Σ r, Σ r² and Σ r³.
    """
    directions = scores.coefficients
    directions = directions / column_norms(directions.T).clip(np.finfo(float).tiny)[:, None]
    sums = np.zeros((4, len(directions) + 1))
    sigma = np.sqrt(scores.estimate.rss / scores.df_resid)
    table = _sample_rows(scores, table)
    for span, block, resid in score_blocks(scores, table):
        repeats = table.repeats[span]
        # The mean leverage of the absorbed factors will do, and costs nothing.
        gap = 1 - block.squared_lengths() / repeats - scores.estimate.absorbed / scores.nobs
        seen = gap > 1 - FULL_LEVERAGE
        gap[~seen] = 1
        counts = repeats * seen
        r = (resid / sigma) ** 2 / repeats / gap
        w = np.square(block.along(directions))
        # Residuals share their errors, which 1/(1 − h) allows for. Two rows share the most.
        shares = seen / (repeats * gap.clip(0.5))
        sums[0, :-1] += seen @ w
        sums[3, :-1] += (r * seen) @ w
        squares = w * w
        sums[1, :-1] += shares @ squares
        sums[2, :-1] += shares**2 @ np.multiply(squares, w, out=squares)
        sums[:, -1] += [counts.sum(), counts @ r, counts @ (r * r), counts @ (r * r * r)]
    return sums


def sampling_step(rows: int, columns: int) -> int:
    """Return k, if the standard errors of a fit of this size are judged on one row in k."""
    wanted = max(_SAMPLE_CELLS // max(columns, 1), _LEAST_SAMPLE)
    return min(max(rows // wanted, 1), _LONGEST_STEP)


def _sample_rows(scores: Scores, table: Table) -> Table:
    """Return all of a small fit's rows, or else one row at random from each run of rows.

    The choice depends only on a row's position, so it is the same however the rows are chunked.
    """
    step = sampling_step(scores.sample.counts.used, scores.width)
    if step == 1:
        return table
    runs = np.arange(table.start // step, (table.start + table.n_used) // step + 1)
    chosen = runs * step + (pd.util.hash_array(runs) % step).astype(int) - table.start
    return table.subset(chosen[(chosen >= 0) & (chosen < table.n_used)])


def understated_coefficients(sums: Array) -> Array:
    """Return the positions of the coefficients whose standard errors are clearly too small."""
    count = sums[0, -1]
    mean, second, third = quotient(sums[1:, -1], count)
    if not mean > 0:
        return np.empty(0, int)
    # The moments of r over its mean. A small sample understates them, so those of χ² are a floor.
    variance = max(second / mean**2 - 1, 2)
    third = max(third / mean**3 - 3 * second / mean**2 + 2, 2 * variance**2)
    totals, squares, cubes, weighted = sums[:, :-1]
    ratios = quotient(weighted, totals * mean)
    squares = quotient(squares, totals**2)
    spread = (squares - 1 / count).clip(1e-12)
    skew = quotient(cubes, totals**3) - 3 * squares / count + 2 / count**2
    sd = np.sqrt(variance * spread)
    skew = (third * skew / sd**3).clip(1e-3)
    pvalues = _gamma_tail((ratios - 1) / sd, skew)
    # Bonferroni's sum, in which a coefficient that could hardly reach the least ratio by chance
    # counts only for that chance (Tarone 1990).
    reachable = np.nan_to_num(_gamma_tail((_LEAST_RATIO - 1) / sd, skew))
    large = np.flatnonzero(ratios > _LEAST_RATIO)
    return large[np.minimum(pvalues[large, None], reachable).sum(axis=1) < _UNDERSTATED_LEVEL]


def _gamma_tail(scores: Array, skew: Array) -> Array:
    """Return the upper tails of gamma distributions with mean 0, variance 1 and these skews."""
    shape = 4 / skew**2
    return special.gammaincc(shape, (shape + scores * np.sqrt(shape)).clip(0))
