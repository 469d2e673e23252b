"""One- and two-way cluster-robust covariances."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._absorption import rank_of
from esl_linear._data.frame import as_pandas, package_of
from esl_linear._inference.cluster_sums import ClusterSums
from esl_linear._inference.covariance import RESOLUTION, Clusters, Covariance, graded_axes
from esl_linear._inference.few_clusters import few_clusters
from esl_linear._inference.fit import Fit
from esl_linear._inference.reference import Reference
from esl_linear._linalg.moments import EPS, quotient
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def read_groups(given: Any) -> tuple[Any, ...]:
    """The labels of each way of clustering: names, or private copies of the user's vectors."""
    ways: list[Any]
    if isinstance(given, pd.DataFrame):
        ways = [given.iloc[:, j] for j in range(given.shape[1])]
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        ways = list(given.T)
    elif isinstance(given, list | tuple) and _lists_ways(given):
        ways = list(given)
    else:
        ways = [given]
    if not 1 <= len(ways) <= 2:
        raise EslLinearError(f"Clusters may be one-way or two-way, but groups has {len(ways)}.")
    ways = [as_pandas(w).array if _is_foreign_vector(w) else w for w in ways]
    return tuple(way.copy() if hasattr(way, "copy") else way for way in ways)


def _is_foreign_vector(way: Any) -> bool:
    return package_of(way) in ("polars", "pyarrow") and not hasattr(way, "columns")


def _lists_ways(given: Sequence[Any]) -> bool:
    return len(given) <= 3 and all(isinstance(g, str) or np.ndim(g) == 1 for g in given)


def clustered(fit: Fit, groups: tuple[Any, ...], corrected: bool) -> Fit:
    """Σ S Sᵀ, times G/(G − 1) · (N − 1)/(N − rank). Two ways add up, less their intersection."""
    source = fit.sample.source
    columns = [name for way in groups for name in source.columns_for(way, "groups")]
    work = partial(ClusterSums.of, fit.sample.design, fit.estimate, groups)
    cells = source.reduce("A clustered covariance", work, ClusterSums.merged, columns)
    assert cells is not None
    ways = cells.margins()
    counts = tuple(len(labels.checked()) for labels in cells.labels)
    if min(counts) < 2:
        raise EslLinearError(
            "All the rows used are in one cluster. Clustered errors need at least two, and are "
            "reliable only with some dozens. Check groups. If the rows are independent, use "
            "cov_type='HC3'."
        )
    signed = [(1, way) for way in ways] + [(-1, cells)] * (len(ways) == 2)
    df = fit.nobs - _charged(fit, cells.nested) if corrected else None
    middle = _middle(fit, signed, df)
    if (axes := graded_axes(middle)) is not None:
        middle = _middle(fit, signed, df, axes)
    fingerprints = tuple(sorted(way.fingerprint for way in ways))
    few = few_clusters(fit.sample.design, cells.supports)
    covariance = Covariance(
        "cluster",
        middle,
        Reference(min(counts) - 1),
        floor=_rounding(fit) ** 2,
        corrected=corrected,
        clusters=Clusters(tuple(map(_column_name, groups)), counts, fingerprints, few),
        axes=axes,
    )
    return replace(fit, covariance=covariance, groups=groups, cluster_sums=ways)


def _charged(fit: Fit, nested: set[int]) -> float:
    """The rank, without absorbed factors that are nested in clusters, which G − 1 has paid for."""
    within, estimate = fit.sample.design.within, fit.estimate
    if not nested:
        return estimate.trace
    assert within and within.projection
    others = [f for f in range(len(within.effects)) if f not in nested]
    rank = rank_of(within.projection.crossings.select(others))
    return estimate.trace - estimate.absorbed + max(rank - 1, 0)


def _middle(
    fit: Fit, signed: list[tuple[int, ClusterSums]], df: float | None, axes: Array | None = None
) -> Array:
    """The signed sum of each way's Σ S Sᵀ. What is left where they cancel is zero."""
    meats = [sign * _meat(fit, sums, df, axes) for sign, sums in signed]
    middle, sd = np.sum(meats, axis=0), np.sqrt(np.abs([np.diag(m) for m in meats]).sum(axis=0))
    lost = np.abs(np.diag(middle)) < RESOLUTION * sd**2
    if axes is not None:  # along them, the diagonal is all there is
        middle[lost] = middle[:, lost] = 0
    return middle


def _meat(fit: Fit, sums: ClusterSums, df: float | None, axes: Array | None) -> Array:
    correction = 1 if df is None else sums.count / (sums.count - 1) * quotient(fit.nobs - 1, df)
    scores = sums.scores if axes is None else axes.T @ sums.scores
    return scores @ scores.T * correction


def _column_name(way: Any) -> str | None:
    name = getattr(way, "name", way)
    return name if isinstance(name, str) else None


def _rounding(fit: Fit) -> float:
    """The length of the residuals' rounding error, which can add up within a cluster."""
    lengths = fit.sample.moments.about(fit.estimate.origin).lengths
    return float(2 * EPS * lengths @ np.abs(fit.estimate.residual_coef))
