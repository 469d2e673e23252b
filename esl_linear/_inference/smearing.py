"""Duan's (1983) smearing: the mean of y, as that of f⁻¹(ẑ + e) over the fit's residuals e."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from esl_linear._checks import counted, quoted, warn
from esl_linear._data.source import Source, total
from esl_linear._data.table import Table, blocks
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.response import Link, to_undo, transform_of
from esl_linear._inference.fit import PointFit, residuals
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MOST_BINS = 2000  # more residuals than this are pooled with their neighbours
_UNEVEN_LEVEL = 0.002  # the chance of a false warning about unequal variances
_UNEVEN_SIZE = 0.03  # the relative error in a mean, one sd from a column's centre, that matters
_NOTICEABLE = 1e-3  # the relative change in a prediction that calls for a warning


class Retransformation(NamedTuple):
    """A transform, with the function from predictions of z to means of y."""

    transform: Link
    mean: Callable[[Array], Array]


class _Bins(NamedTuple):
    """Residuals in rising order, each alone or pooled with its neighbours."""

    weights: Array
    means: Array
    mean_squares: Array


def retransformation_for(fit: PointFit, scale: str) -> Retransformation | None:
    """Return how the option ``scale`` asks to have predictions transformed back, if at all."""
    if (transform := to_undo(fit.sample.design, scale)) is None:
        return None
    if driver := uneven_smearing(fit):
        warn(
            f"The residuals' variance changes with {driver}, but scale='response' applies one "
            "correction (Duan's smearing) to every row. So its means are too low where the "
            f"variance is high, and too high where it is low. Model {transform.original} itself, "
            "or fit groups with different variances separately."
        )
    if transform.kind == "log":
        return Retransformation(
            transform, partial(_mean_under_log, transform, _moments(fit, transform)[1])
        )
    if transform.kind == "reciprocal":
        return Retransformation(
            transform, partial(_mean_under_reciprocal, transform, _residual_bins(fit))
        )
    if type(fit.sample.source) is Source:  # a loaded fit has no residuals
        return Retransformation(
            transform, partial(_mean_under_saved_root, transform, *_moments(fit, transform))
        )
    return Retransformation(transform, partial(_mean_under_root, transform, _residual_bins(fit)))


def saved_smearing(fit: PointFit) -> tuple[float, float] | None:
    """Return the two moments that a file needs for smearing, if they can still be found."""
    transform = transform_of(fit.sample.design)
    if transform and transform.kind != "reciprocal":
        with contextlib.suppress(EslLinearError):
            return _moments(fit, transform)
    return None


def uneven_smearing(fit: PointFit) -> str | None:
    """Return what the residuals' variance changes with, if it changes enough to bias smearing.

    That is a column's name in quotes, or "the fitted values".
    """
    transform = transform_of(fit.sample.design)
    if transform is None or fit.estimate.perfect:
        return None
    with contextlib.suppress(EslLinearError):  # the rows are gone
        return fit.cache.get("uneven smearing", partial(_variance_driver, fit, transform))
    return None


def _variance_driver(fit: PointFit, transform: Link) -> str | None:
    """Return the name of what the residuals' variance changes with enough to bias smearing.

    That is a column, or "the fitted values", or None if there is nothing. It is judged by the slope
    of the squared residuals on each.
    """
    design = fit.sample.design
    moments = fit.sample.moments
    means = moments.origin + moments.offsets
    variance = fit.estimate.rss / moments.weight
    work = partial(_variance_sums, design, fit.estimate, means, variance)
    products, product_squares, squares = fit.sample.source.reduce("scale='response'", work, total)
    slopes = quotient(np.abs(products), np.sqrt(squares * moments.weight))  # for one sd
    # To second order, a change in the variance changes the mean of f⁻¹(z + e) by half of it times
    # the second derivative. These are those changes over the mean itself.
    if transform.kind == "log":
        errors = slopes * np.log(transform.base) ** 2 / 2
    else:
        errors = slopes / (means[-1] ** 2 + variance)
    critical = special.ndtri(_UNEVEN_LEVEL / 2 / design.width) ** 2  # Bonferroni's bound
    is_clear = (products**2 > critical * product_squares) & (errors > _UNEVEN_SIZE)
    if is_clear[1:-1].any():
        return quoted(design.labels[1 + np.where(is_clear, errors, 0)[1:-1].argmax()])
    return "the fitted values" if is_clear[-1] else None


def _variance_sums(
    design: Design, estimate: Estimate, means: Array, variance: float, table: Table
) -> Array:
    """Return one chunk's Σwd, Σ(wd)² and Σwx², where d = (e² − variance)·x.

    x is each of the columns [1, X, ŷ] about its mean.
    """
    sums = np.zeros((3, design.width))
    e = residuals(design, estimate, table) if table.n_used else np.empty(0)
    weights = table.weights
    for span, block in blocks(design.pooled, table, means):
        block[:, -1] -= e[span]
        excess = weights[span] * (e[span] ** 2 - variance)
        sums[0] += excess @ block
        sums[1:] += np.array([table.per_copy(excess**2, span), weights[span]]) @ block**2
    return sums


def _moments(fit: PointFit, transform: Link) -> tuple[float, float]:
    """Return the mean of the residuals e, and that of baseᵉ under a log or of e² under a root."""

    def find() -> tuple[float, float]:
        """Return the two means, from a pass over the rows."""
        work = partial(_moment_sums, fit.sample.design, fit.estimate, transform)
        sums = fit.sample.source.reduce("scale='response'", work, total)
        return float(sums[1] / sums[0]), float(sums[2] / sums[0])

    return fit.cache.get("smearing", find)


def _moment_sums(design: Design, estimate: Estimate, transform: Link, table: Table) -> Array:
    """Return one chunk's Σw, Σwe, and Σw·baseᵉ under a log or else Σwe², for residuals e."""
    e = residuals(design, estimate, table) if table.n_used else np.empty(0)
    curved = transform.base**e if transform.kind == "log" else e**2
    return np.array([np.ones(len(e)), e, curved]) @ table.weights


def _residual_bins(fit: PointFit) -> _Bins:
    """Return the distribution of the fit's residuals, from one pass over the rows."""
    work = partial(_chunk_bins, fit.sample.design, fit.estimate)
    return fit.cache.get(
        "residual bins", lambda: fit.sample.source.reduce("scale='response'", work, _merge_bins)
    )


def _chunk_bins(design: Design, estimate: Estimate, table: Table) -> _Bins:
    """Return the distribution of one chunk's residuals."""
    e = residuals(design, estimate, table) if table.n_used else np.empty(0)
    return _merge_bins([_Bins(table.weights, e, e**2)])


def _merge_bins(parts: Sequence[_Bins]) -> _Bins:
    """Return several sets of bins as one, pooling neighbours if there are too many."""
    weights, means, mean_squares = map(np.concatenate, zip(*parts))
    ranks = np.argsort(np.argsort(means))
    bins = ranks * min(len(means), _MOST_BINS) // max(len(means), 1)
    totals = np.bincount(bins, weights)
    return _Bins(totals, *(np.bincount(bins, weights * x) / totals for x in (means, mean_squares)))


def _mean_under_log(transform: Link, smearing_factor: float, z: Array) -> Array:
    """Return the mean of y at each prediction z of its logarithm."""
    return transform.undo(z + np.log(smearing_factor) / np.log(transform.base))


def _mean_under_root(transform: Link, bins: _Bins, z: Array) -> Array:
    """Return the mean of y at each prediction z of its square root: that of max(z + e, 0)²."""
    shares = bins.weights / bins.weights.sum()
    powers = shares * np.array([np.ones(len(shares)), bins.means, bins.mean_squares])
    # Only the residuals above −z count, so each power of e is summed from the top down.
    tails = np.pad(powers[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
    share, first, second = tails[:, np.searchsorted(bins.means, -z, side="right")]
    squares = np.maximum(share * z**2 + 2 * z * first + second, 0)
    return (squares - transform.shift) / transform.factor


def _mean_under_saved_root(transform: Link, mean: float, mean_square: float, z: Array) -> Array:
    """Return ``_mean_under_root`` for normal residuals with these moments.

    Their shape matters only where z + e can be negative, and a warning counts those rows.
    """
    scores = special.ndtri((np.arange(_MOST_BINS) + 0.5) / _MOST_BINS)
    e = mean + np.sqrt(max(mean_square - mean**2, 0)) * scores / scores.std()
    means = _mean_under_root(transform, _Bins(np.ones(_MOST_BINS), e, e**2), z)
    untruncated = z**2 + 2 * z * mean + mean_square
    truncated = means * transform.factor + transform.shift
    if count := int(np.sum((truncated > 0) & (untruncated > truncated * (1 + _NOTICEABLE)))):
        warn(
            f"The mean is approximate for {counted(count, 'row')} whose predicted square root is "
            "near 0. A saved fit holds no residuals, so they are taken to be normal."
        )
    return means


def _mean_under_reciprocal(transform: Link, bins: _Bins, z: Array) -> Array:
    """Return the mean of y at each prediction z of 1 / y, or NaN where z + e can be 0."""
    if (poles := (z + bins.means[0] <= 0) & (z + bins.means[-1] >= 0)).any():
        warn(
            f"The mean is NaN for {counted(int(poles.sum()), 'row')} whose predicted 1 / y is so "
            "near 0 that adding a residual can make y infinite. Model log(y) instead."
        )
    z = np.where(poles, np.nan, z)
    weighted = (weight * transform.undo(z + e) for e, weight in zip(bins.means, bins.weights))
    return sum(weighted, np.zeros(len(z))) / bins.weights.sum()
