"""Duan's smearing: the mean of y, as that of f⁻¹(ẑ + e) over the fit's residuals e."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from esl_linear._checks import counted, warn
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._design.response import Link, to_undo, transform_of
from esl_linear._estimation.fit import PointFit
from esl_linear._estimation.residuals import residuals
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MOST_RESIDUALS = 2000  # more are averaged in this many runs of neighbours


class Undone(NamedTuple):
    """A transform, with the function from predictions of z to means of y."""

    transform: Link
    mean: Callable[[Array], Array]


def undone(fit: PointFit, scale: Any) -> Undone | None:
    """What the option ``scale`` asks of a fit's predictions."""
    if (transform := to_undo(fit.sample.design, scale)) is None:
        return None
    if transform.kind == "reciprocal":
        return Undone(transform, partial(_over_residuals, transform, *_runs(fit)))
    return Undone(transform, partial(_from_moments, transform, *_moments(fit, transform)))


def saved_smearing(fit: PointFit) -> tuple[float, float] | None:
    """What a file must hold to smear, if two numbers will do and they can still be found."""
    transform = transform_of(fit.sample.design)
    if transform and transform.kind != "reciprocal":
        with contextlib.suppress(EslLinearError):
            return _moments(fit, transform)
    return None


def _moments(fit: PointFit, transform: Link) -> tuple[float, float]:
    """The means of e, and of its power or its square."""

    def find() -> tuple[float, float]:
        work = partial(_sums, fit.sample.design, fit.estimate, transform)
        sums = fit.sample.source.reduce("scale='response'", work, total)
        return float(sums[1] / sums[0]), float(sums[2] / sums[0])

    return fit.remembered("smearing", find)


def _sums(design: Design, estimate: Estimate, transform: Link, table: Table) -> Array:
    e = residuals(design, estimate, table) if table.n_used else np.empty(0)
    curved = transform.base**e if transform.kind == "log" else e**2
    return np.array([np.ones(len(e)), e, curved]) @ table.weights


def _from_moments(transform: Link, mean: float, curved: float, z: Array) -> Array:
    if transform.kind == "log":
        return transform.undo(z + np.log(curved) / np.log(transform.base))
    return z**2 + 2 * z * mean + curved - transform.shift


def _runs(fit: PointFit) -> tuple[Array, Array]:
    """The residuals in order, and their shares of the weight."""
    table = fit.sample.source.table("Undoing 1 / y")
    e = residuals(fit.sample.design, fit.estimate, table)
    order = np.argsort(e)
    run = np.arange(len(e)) * min(len(e), _MOST_RESIDUALS) // len(e)
    weights = np.bincount(run, table.weights[order])
    return np.bincount(run, (table.weights * e)[order]) / weights, weights / weights.sum()


def _over_residuals(transform: Link, e: Array, shares: Array, z: Array) -> Array:
    if (poles := (z + e[0] <= 0) & (z + e[-1] >= 0)).any():
        warn(
            f"The mean is NaN for {counted(int(poles.sum()), 'row')} whose predicted 1 / y is "
            "within a residual of 0, where y has no bound. Model log(y) instead."
        )
    z = np.where(poles, np.nan, z)
    return sum((share * transform.undo(z + own) for own, share in zip(e, shares)), np.zeros(len(z)))
