"""Which classical standard errors are clearly smaller than their robust values.

A coefficient gives row i the weight aᵢ. Its HC2 variance over its classical one is the mean of
rᵢ = eᵢ²/(1 − hᵢ) weighted by aᵢ², over the plain mean. If the variances are equal, the rᵢ could be
in any order. The ratio is judged against a gamma curve with the first three moments that it has
over those orders, so errors with heavy tails do not pass for unequal variances.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from esl_linear._data.table import Table
from esl_linear._inference.covariance.heteroscedastic import score_blocks
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array

_LEAST_RATIO = 1 / 0.77**2  # of the variances: the standard error is about a quarter too small
_LEVEL = 0.025  # the chance of naming any coefficient when the variances are equal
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
        shares = seen / (repeats * gap)  # residuals share their errors, which 1/(1 − h) allows for
        sums[0, :-1] += seen @ w
        sums[3, :-1] += (r * seen) @ w
        squares = w * w
        sums[1, :-1] += shares @ squares
        sums[2, :-1] += shares**2 @ np.multiply(squares, w, out=squares)
        sums[:, -1] += [counts.sum(), counts @ r, counts @ (r * r), counts @ (r * r * r)]
    return sums


def _sample_rows(scores: Scores, table: Table) -> Table:
    """Return all of a small fit's rows, or else one row at random from each run of rows.

    The choice depends only on a row's position, so it is the same however the rows are chunked.
    """
    wanted = max(_SAMPLE_CELLS // max(scores.width, 1), _LEAST_SAMPLE)
    step = min(scores.sample.counts.used // wanted, _LONGEST_STEP)
    if step <= 1:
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
    return large[np.minimum(pvalues[large, None], reachable).sum(axis=1) < _LEVEL]


def _gamma_tail(scores: Array, skew: Array) -> Array:
    """Return the upper tails of gamma distributions with mean 0, variance 1 and these skews."""
    shape = 4 / skew**2
    return special.gammaincc(shape, (shape + scores * np.sqrt(shape)).clip(0))
