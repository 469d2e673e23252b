"""One- and two-way cluster-robust covariances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from esl_linear._data.groups import group_codes
from esl_linear._data.source import InMemory, Source
from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._expressions.compute import replayed
from esl_linear._formula.variable import Variable, quoted_name
from esl_linear._inference.covariance import Covariance, quotient
from esl_linear._inference.fit import Fit
from esl_linear._inference.residuals import orthonormal_blocks
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import EPS, column_norms
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_WHAT = "The cluster labels"
_MAX_SUMS = 2**21  # cells; more clusters than fit are taken a batch at a time


class _Way(NamedTuple):
    """Σ S Sᵀ over the clusters' summed scores S, and the number of clusters."""

    meat: Array
    clusters: int


def read_groups(source: Source, given: Any) -> list[Any]:
    """The labels of each way of clustering: names, or private copies of the user's vectors."""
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
    for way in ways:
        source.columns_for(way, "groups")
    return [way.copy() if hasattr(way, "copy") else way for way in ways]


def _lists_ways(given: Sequence[Any]) -> bool:
    return len(given) <= 3 and all(isinstance(g, str) or np.ndim(g) == 1 for g in given)


def clustered(fit: Fit, groups: list[Any], corrected: bool) -> Covariance:
    """Σ S Sᵀ, times G/(G − 1) · (N − 1)/(N − rank). Two ways add up, less their intersection."""
    source = fit.sample.source
    if isinstance(source, InMemory):
        codes = [group_codes(source.held, way, _WHAT)[0] for way in groups]
        ways = _in_memory(fit.sample.design, fit.estimate, source.held, codes)
        grouping = [_fingerprint(fit.sample.design, source.held, way) for way in codes]
    else:
        ways, grouping = _by_chunk(fit, groups), groups
    counts = [way.clusters for way in ways[: len(groups)]]
    if min(counts) < 2:
        raise EslLinearError(
            "All the rows used are in one cluster. Clustered errors need at least two, and are "
            "reliable only with some dozens. Check groups, or use cov_type='HC3'."
        )
    middle = np.zeros_like(ways[0].meat)
    for sign, (meat, count) in zip((1, 1, -1), ways):
        correction = count / (count - 1) * quotient(fit.nobs - 1, fit.df_resid)
        middle += sign * meat * (correction if corrected else 1)
    description = f"cluster-robust, with {' and '.join(f'{count:,}' for count in counts)} clusters"
    description += ", uncorrected" * (not corrected)
    df, floor = min(counts) - 1, _rounding(fit) ** 2
    covariance = Covariance("cluster", middle, df, description, floor=floor)
    cautions = _fixed_effects(fit.sample.design, groups)
    return replace(covariance, grouping=tuple(sorted(grouping)), cautions=cautions)


def _fixed_effects(design: Design, groups: list[Any]) -> tuple[str, ...]:
    """A cluster's own dummy leaves its residuals no sum, so they cannot show its variance."""
    columns = [way if isinstance(way, str) else getattr(way, "name", None) for way in groups]
    return tuple(
        f"The levels of {name} are the clusters, so the standard errors of its coefficients and "
        "of the intercept are far too small. Read only the other coefficients."
        for name, variable in design.formula.variables.items()
        if design.encodings[name].kind == "factor" and _column_of(variable) in columns
    )


def _column_of(variable: Variable) -> str:
    """The column in ``g`` or ``C(g, ...)``."""
    data = replayed(variable.tree)
    return variable.column or quoted_name(data) or getattr(data, "id", "")


def _rounding(fit: Fit) -> float:
    """The length of the residuals' rounding error, which can add up within a cluster."""
    lengths = column_norms(fit.sample.moments.about(fit.estimate.origin).r)
    return float(2 * EPS * lengths @ np.abs(fit.estimate.residual_coef))


def _fingerprint(design: Design, table: Table, codes: Array) -> str:
    """Equal for two fits if they cluster alike, whatever the labels are called."""
    y = table.used(table.values[design.formula.response.name]).astype(float, copy=False)
    sums = np.zeros(codes.max() + 1, np.uint64)  # integers add up alike in any order of rows
    np.add.at(sums, codes, y.view(np.uint64))
    return str(pd.util.hash_array(sums).sum())


def _in_memory(design: Design, estimate: Estimate, table: Table, ways: list[Array]) -> list[_Way]:
    if len(ways) == 2:
        ways = [*ways, pd.factorize(ways[0] * (ways[1].max() + 1) + ways[1])[0]]
    return [_way(design, estimate, table, codes) for codes in ways]


def _way(design: Design, estimate: Estimate, table: Table, codes: Array) -> _Way:
    count, rank = int(codes.max()) + 1, estimate.root.shape[1]
    meat, step = np.zeros((rank, rank)), _MAX_SUMS // max(rank, 1)
    for low in range(0, count, step):
        some, own = table, codes
        if count > step:
            rows = np.flatnonzero((low <= codes) & (codes < low + step))
            some, own = table.subset(rows), codes[rows] - low
        sums = _score_sums(design, estimate, some, own)
        meat += sums @ sums.T
    return _Way(meat, count)


def _score_sums(design: Design, estimate: Estimate, table: Table, codes: Array) -> Array:
    sums = np.zeros((estimate.root.shape[1], codes.max() + 1))
    for span, basis, resid in orthonormal_blocks(design, estimate, table):
        basis *= resid
        for totals, scores in zip(sums, basis):
            np.add.at(totals, codes[span], scores)
    return sums


def _by_chunk(fit: Fit, groups: list[str]) -> list[_Way]:
    work = partial(_labelled_sums, fit.sample.design, fit.estimate, groups)
    cells = fit.sample.source.reduce("A clustered covariance", work, _merge_sums, groups)
    assert cells is not None
    ways = [cells]
    if len(groups) == 2:
        ways = [cells.groupby(level=j, sort=False).sum() for j in (0, 1)] + ways
    return [_Way(sums.T @ sums, len(sums)) for sums in (way.to_numpy() for way in ways)]


def _labelled_sums(
    design: Design, estimate: Estimate, groups: list[str], table: Table
) -> pd.DataFrame | None:
    """The summed scores of each cluster, or of each pair of them."""
    if not table.n_used:
        return None
    codes, labels = zip(*(group_codes(table, way, _WHAT) for way in groups))
    shape = [len(way) for way in labels]
    cells, found = pd.factorize(np.ravel_multi_index(codes, shape))
    index = pd.MultiIndex(levels=labels, codes=np.unravel_index(found, shape))
    index = index if len(groups) == 2 else index.get_level_values(0)  # flat, as groupby returns it
    return pd.DataFrame(_score_sums(design, estimate, table, cells).T, index=index)


def _merge_sums(parts: Sequence[pd.DataFrame | None]) -> pd.DataFrame | None:
    present = [part for part in parts if part is not None]
    if not present:
        return None
    levels = list(range(present[0].index.nlevels))
    return pd.concat(present).groupby(level=levels, sort=False).sum()
