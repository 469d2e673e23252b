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
from scipy import special

from esl_linear._data.sample import Sample
from esl_linear._data.source import total
from esl_linear._data.table import Table, combination
from esl_linear._formula.design.design import Design
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.least_squares import least_squares
from esl_linear._types import Array

_RUN = 2**15  # rows whose powers stay in cache
_ALL_EQUAL = 1e-24  # a variance of scaled residuals below this is rounding error
_MOST_HELD = 250_000  # cells of the hat matrix's root. Larger designs are judged by bounds.
_SAME_RSS = 1e-9  # the fast path's RSS has about ten digits
_FEWEST_DF = 5  # with fewer, residuals show the design and not the errors
# Tail areas under the assumptions. Together, they allow a false note in one data set of 150.
_SERIAL_LEVEL, _SKEW_LEVEL, _KURTOSIS_LEVEL = 0.003, 0.001, 0.001
# Smaller departures do no harm, however certain a large sample makes them.
_SERIAL_SIZE, _SKEW_SIZE, _KURTOSIS_SIZE = 0.2, 0.3, 3.6

_VARIANCE_LEVEL, _VARIANCE_SIZE = 0.002, 0.3  # the size is the change in σ² over one sd of the fit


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


def residual_shape(fit: PointFit) -> ResidualShape:
    """Skew, kurtosis, Jarque–Bera and Durbin–Watson, with their verdicts, in one pass."""
    if (
        isinstance(fit, Fit) and not fit.is_least_squares
    ):  # they are judged as those of least squares
        return ResidualShape()
    return fit.cache.get("shape", partial(_in_order, fit.sample, fit.estimate))


def _in_order(sample: Sample, estimate: Estimate) -> ResidualShape:
    """Chunks cannot be put in order of time, so with a clock they have no Durbin–Watson."""
    if sample.clock and sample.source.table_if_held() is None:
        return _measured(sample, estimate)._replace(durbin_watson=math.nan, correlated=False)
    return _measured(sample.in_time_order("The summary"), estimate)


def _measured(sample: Sample, estimate: Estimate) -> ResidualShape:
    if estimate.perfect or not estimate.rss:
        return ResidualShape()
    n, judged = sample.moments.nobs, _unbiased(sample, estimate)
    estimates = [estimate] if judged is estimate or judged is None else [estimate, judged]
    small = judged is not None and not judged.absorbed and n * max(judged.trace, 1) <= _MOST_HELD
    scaled = [_Scaled.of(sample, each) for each in estimates]
    held = Scores.of(sample, judged).detached if judged and small else None
    work = partial(_power_sums, sample.design, scaled, held)
    # The RSS shows a change in the rows, which spares reading them all for their checksums.
    source = sample.source if small else sample.source.spot_checked()
    sums = source.reduce("The summary", work, total)
    if source is not sample.source and not scaled[0].has_squares(sums.sums[0] / n):
        sums = sample.source.reduce("The summary", work, total)
    shapes = [_shape(row / n, n) for row in sums.sums]
    if judged is None:
        return shapes[0]
    null = _Null.exact(sums.basis) if small else _Null.bounded(n, judged.df_resid)
    # Sorting by the response alone brings Durbin–Watson down to about 2R².
    explained = 1 - judged.rss / sample.moments.total_spreads[-1] ** 2
    merely_sorted = 0 in sums.sums[-1, 8:] and shapes[-1].durbin_watson > explained
    return shapes[0]._replace(
        correlated=null.correlated(shapes[-1]) and not merely_sorted,
        non_normal=null.non_normal(shapes[-1]),
        unequal=_variance_changes(sums.sums[-1] / n, n),
    )


def _variance_changes(means: Array, n: int) -> bool:
    """Koenker's test of the squared residuals on the fitted values, if their slope is steep too."""
    _, square, _, fourth, _, fit, fit_squared, product = means[:8].tolist()
    spread, variance = fit_squared - fit**2, fourth - square**2
    if not (spread > _SAME_RSS * max(fit_squared, 1) and variance > _ALL_EQUAL):
        return False
    slope = (product - square * fit) / math.sqrt(spread)
    pvalue = special.chdtrc(1, n * slope**2 / variance)
    return bool(abs(slope) > _VARIANCE_SIZE * square and pvalue < _VARIANCE_LEVEL)


def _unbiased(sample: Sample, estimate: Estimate) -> Estimate | None:
    """The least-squares estimate, since a shrunken fit leaves signal in its residuals."""
    design = sample.design
    if estimate.shrunken:
        if sample.moments.df_resid(len(design.columns)) < _FEWEST_DF:
            return None
        estimate = least_squares(sample.moments, design.columns, design.constant).estimate
    return None if estimate.perfect or estimate.df_resid < _FEWEST_DF else estimate


class _Scaled(NamedTuple):
    """Residuals over their sd, less about their mean: their powers neither overflow nor cancel."""

    origin: Array
    coef: Array
    centre: float

    @classmethod
    def of(cls, sample: Sample, estimate: Estimate) -> _Scaled:
        moments = sample.moments.about(estimate.origin)
        coef = estimate.residual_coef / math.sqrt(estimate.rss / moments.nobs)
        centre = moments.offsets @ coef * math.sqrt(moments.weight / moments.nobs)
        return cls(estimate.origin, coef, float(centre))

    def has_squares(self, means: Array) -> bool:
        """Whether residuals with these means of powers have the estimate's RSS."""
        return bool(abs(means[1] + (2 * means[0] + self.centre) * self.centre - 1) < _SAME_RSS)


@dataclass(frozen=True)
class _Sums:
    """For each set of residuals e, with fitted values f: the sums of e to e⁴, of squared steps,
    of f, f² and e²f; and the numbers of rises and of falls in the response.
    """

    sums: Array
    ends: tuple[Array, ...]  # the first and the last residuals, if there are any
    basis: Array  # Uᵀ, if it is wanted

    def __add__(self, other: _Sums) -> _Sums:
        sums, ends = self.sums + other.sums, self.ends + other.ends
        if len(ends) == 4:
            sums[:, 4] += (ends[2] - ends[1]) ** 2
        return _Sums(sums, ends[:1] + ends[-1:], np.hstack([self.basis, other.basis]))


def _power_sums(design: Design, scaled: list[_Scaled], held: Scores | None, table: Table) -> _Sums:
    none = np.empty((0 if held is None else held.width, 0))
    blocks = () if held is None else held.blocks(table)
    basis = np.hstack([none, *(u for _, u, _ in blocks)])
    if held is not None and table.all_repeats is not None:
        basis = np.repeat(table.per_copy(basis, power=0.5), table.repeats.astype(int), axis=1)
    found = _Sums(np.zeros((len(scaled), 10)), (), basis)
    residuals = [combination(design, table, each.origin, each.coef) for each in scaled]
    response = table.values.get(design.formula.response.name, none)
    for start in range(0, table.n_used, _RUN):
        span = slice(start, start + _RUN)
        e = np.array([every[span] for every in residuals])
        y = np.subtract(response[table.at(span)], scaled[-1].origin[-1], dtype=float)
        fitted = y * scaled[-1].coef[-1] - e[-1]
        if (root_weights := table.root_weights(span)) is not None:
            e *= table.per_copy(root_weights, span, 0.5)
        e -= [[each.centre] for each in scaled]
        repeats = None if table.all_repeats is None else table.all_repeats[table.at(span)]
        found += _Sums(_run_sums(e, fitted, y, repeats), (e[:, 0].copy(), e[:, -1].copy()), none)
    return found


def _run_sums(e: Array, fitted: Array, y: Array, repeats: Array | None) -> Array:
    square = e * e
    copies, f = (e, fitted) if repeats is None else (e * repeats, fitted * repeats)
    squares = square if repeats is None else copies * e
    steps = np.diff(e) if repeats is None else np.full_like(e, np.nan)  # copies have no order
    products = (
        np.einsum("ij,ij->i", *pair) for pair in ((squares, e), (squares, square), (steps, steps))
    )
    sums = [
        copies.sum(axis=1),
        squares.sum(axis=1),
        *products,
        f.sum(),
        f @ fitted,
        squares @ fitted,
    ]
    sums += [np.count_nonzero(y[1:] > y[:-1]), np.count_nonzero(y[1:] < y[:-1])]
    return np.column_stack(np.broadcast_arrays(*sums))


def _shape(means: Array, n: int) -> ResidualShape:
    m1, m2, m3, m4, steps = means[:5].tolist()
    variance = m2 - m1**2
    if not variance > _ALL_EQUAL:
        return ResidualShape(durbin_watson=steps)
    skew = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
    return ResidualShape(skew, kurtosis, n * (skew**2 + (kurtosis - 3) ** 2 / 4) / 6, steps)


class _Null(NamedTuple):
    """What the design makes of normal, independent errors. d is the diagonal of M."""

    n: int
    df: float  # Σ d
    squares: float  # Σ d²
    cubes: float  # Σ d³
    serial_means: tuple[float, float]  # the least and the greatest mean of Durbin–Watson
    serial_variance: float

    @classmethod
    def exact(cls, basis: Array) -> _Null:
        """Durbin and Watson's moments, from traces of MA for the matrix A of squared steps."""
        rank, n = basis.shape
        d, df, steps = 1 - np.einsum("ij,ij->j", basis, basis), n - rank, np.diff(basis)
        inner, bends = steps @ steps.T, np.diff(steps, prepend=0, append=0)
        trace = 2 * (n - 1) - np.trace(inner)
        trace2 = 6 * n - 8 - 2 * np.square(bends).sum() + np.square(inner).sum()
        variance = 2 * (trace2 - trace**2 / df) / (df * (df + 2))
        return cls(n, df, d @ d, d**2 @ d, (trace / df, trace / df), variance)

    @classmethod
    def bounded(cls, n: int, df: float) -> _Null:
        """The worst that any design of this size can do."""
        reach = min(2 * (n - df + 1) / df, 2)
        return cls(n, df, df, df, (2 - reach, 2 + reach), 4 * n / df**2)

    def correlated(self, shape: ResidualShape) -> bool:
        """Whether Durbin–Watson is far out in the beta distribution on [0, 4] of its moments."""
        found = shape.durbin_watson
        mean = min(max(found, self.serial_means[0]), self.serial_means[1])
        if not (abs(found - mean) > _SERIAL_SIZE and 0 < self.serial_variance < mean * (4 - mean)):
            return False
        size = mean * (4 - mean) / self.serial_variance - 1
        below = special.betainc(size * mean / 4, size * (1 - mean / 4), found / 4)
        return bool(2 * min(below, 1 - below) < _SERIAL_LEVEL)

    def non_normal(self, shape: ResidualShape) -> bool:
        """Whether the skew or the kurtosis is too large for residuals of these variances."""
        n, df, squares = self.n, self.df, self.squares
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
    """D'Agostino's (1970) normal score for the skew of n normal values."""
    standard = skew * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    tails = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = math.sqrt(2 * (tails - 1)) - 1
    return math.asinh(standard * math.sqrt((w2 - 1) / 2)) / math.sqrt(math.log(w2) / 2)


def _kurtosis_score(kurtosis: float, n: float) -> float:
    """Anscombe and Glynn's (1983) normal score for the kurtosis of n normal values."""
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    standard = max(kurtosis - 3 * (n - 1) / (n + 1), 0) / math.sqrt(variance)
    skew = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    df = 6 + 8 / skew * (2 / skew + math.sqrt(1 + 4 / skew**2))
    root = ((1 - 2 / df) / (1 + standard * math.sqrt(2 / (df - 4)))) ** (1 / 3)
    return (1 - 2 / (9 * df) - root) / math.sqrt(2 / (9 * df))
