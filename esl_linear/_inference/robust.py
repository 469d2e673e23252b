"""Sandwich covariances. In orthonormal coordinates the bread is the identity."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from esl_linear._checks import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    listing,
    suggestion,
)
from esl_linear._data.source import total
from esl_linear._data.table import Dummies, Table
from esl_linear._design.design import Design
from esl_linear._inference.clusters import clustered, read_groups
from esl_linear._inference.covariance import (
    RESOLUTION,
    Covariance,
    FullLeverage,
    graded_axes,
    usual_lags,
)
from esl_linear._inference.cr2 import bias_reduced
from esl_linear._inference.fit import Fit
from esl_linear._inference.level_scores import level_blocks
from esl_linear._inference.reference import Reference
from esl_linear._inference.residuals import FULL_LEVERAGE, block_leverages, orthonormal_blocks
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import EPS, column_norms, quotient, triangular
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}  # of 1 − h, dividing the squared residual
_OPTIONS = {
    "cluster": ("groups", "use_correction"),
    "CR2": ("groups",),
    "HAC": ("maxlags", "use_correction"),
    "fixed scale": ("scale",),
}
_KINDS = ("nonrobust", *_POWERS, *_OPTIONS)
_SCORE_ERROR = 32 * EPS  # of a score, in proportion, if the design is well conditioned
_LEAST_DUMMIES = 4  # for each other column: with fewer, summing by level saves nothing
_NO_PULL = 1e-8  # of a row on the slopes, in their standard errors: only rounding is less


def with_covariance(
    fit: Fit, kind: Any, options: Any, use_t: Any = True, cluster: Any = None
) -> Fit:
    """The same fit with the covariance that the user asked for."""
    if cluster is not None:
        kind, options = _with_clusters(kind, options, cluster)
    kind = {name.lower(): name for name in _KINDS}.get(str(kind).lower(), kind)
    check_choice("cov_type", kind, _KINDS)
    options, use_t = _checked(kind, options), use_t is None or check_flag("use_t", use_t)
    groups = read_groups(options["groups"]) if "groups" in options else ()
    corrected = bool(options.get("use_correction", kind == "cluster"))
    if kind == "fixed scale":
        middle = check_number("scale", options.get("scale", 1)) * np.eye(fit.estimate.root.shape[1])
        fit = replace(fit, covariance=Covariance(kind, middle, Reference(fit.df_resid)))
    fit = _estimated(fit, kind, groups, options.get("maxlags"), corrected)
    if fit.covariance.reference.use_t == use_t:
        return fit
    reference = replace(fit.covariance.reference, use_t=use_t)
    return replace(fit, covariance=replace(fit.covariance, reference=reference))


def _with_clusters(kind: Any, options: Any, cluster: Any) -> tuple[Any, Any]:
    """What ``cluster=`` is short for."""
    if str(kind).lower() not in ("nonrobust", "cluster", "cr2"):
        raise EslLinearError(
            f"cluster= does not go with cov_type={kind!r}. Leave out cov_type, or use 'CR2'."
        )
    if not isinstance(options, Mapping | None):
        return kind, options
    if options and "groups" in options:
        raise EslLinearError("cluster= and cov_kwds both give the groups. Leave out one.")
    kind = "cluster" if str(kind).lower() == "nonrobust" else kind
    return kind, {**(options or {}), "groups": cluster}


def with_covariance_of(fit: Fit, other: Fit) -> Fit:
    """The fit with the kind of covariance that another on the same rows has."""
    like = other.covariance
    return _estimated(fit, like.kind, other.groups, like.lags, like.corrected)


def _estimated(fit: Fit, kind: str, groups: tuple[Any, ...], lags: Any, corrected: bool) -> Fit:
    if kind == "cluster":
        return _floored(clustered(fit, groups, corrected))
    if kind == "CR2":
        return _floored(bias_reduced(fit, groups))
    if kind == "HAC":
        return _summed(fit, partial(_autocorrelated, lags=lags, corrected=corrected))
    if kind in _POWERS:
        return _summed(fit, partial(_heteroscedastic, kind=kind))
    return fit


def _summed(fit: Fit, sandwich: Callable[[Fit], Covariance]) -> Fit:
    """One pass over the rows; and if the variances differ hugely, another along their axes."""
    covariance = sandwich(fit)
    if not fit.estimate.perfect and (axes := graded_axes(covariance.middle)) is not None:
        turned = replace(fit, estimate=replace(fit.estimate, root=fit.estimate.root @ axes))
        covariance = replace(covariance, middle=sandwich(turned).middle, axes=axes)
    return _floored(replace(fit, covariance=covariance))


def _checked(kind: str, options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise EslLinearError("cov_kwds must be a dict, such as {'groups': 'firm'}.")
    options, allowed = dict(options or {}), _OPTIONS.get(kind, ())
    for name in options:
        if name not in allowed:
            owner = next((other for other, own in _OPTIONS.items() if own[0] == name), None)
            remedy = f" Use cov_type={owner!r}." if owner else suggestion(str(name), allowed)
            raise EslLinearError(
                f"cov_type={kind!r} has no option {name!r}.{remedy} "
                f"Its cov_kwds are: {listing(allowed) or 'none'}."
            )
    if "groups" in allowed and options.get("groups") is None:
        raise EslLinearError(f"cov_type={kind!r} needs cov_kwds={{'groups': ...}}, or cluster=.")
    check_flag("use_correction", options.get("use_correction", True))
    return options


def _floored(fit: Fit) -> Fit:
    """Keep rounding error from passing for a variance."""
    covariance = fit.covariance
    if fit.estimate.perfect:
        zero = np.full_like(covariance.middle, fit.sigma2)
        covariance = replace(covariance, middle=zero, undefined=None, full_leverage=None, axes=None)
    else:
        largest = np.abs(covariance.middle).max(initial=fit.sigma2)
        floor = RESOLUTION * largest
        if covariance.axes is not None:
            floor = min(floor, _score_error(fit, largest) ** 2)
        covariance = replace(covariance, floor=max(covariance.floor, floor))
    return replace(fit, covariance=covariance)


def _score_error(fit: Fit, largest: float) -> float:
    """The length of the scores' error, from that of the residuals and of the coordinates."""
    estimate = fit.estimate
    lengths = fit.sample.moments.about(estimate.origin).lengths
    condition = (lengths[:-1] @ np.abs(estimate.root)).max()
    size = max(lengths @ np.abs(estimate.residual_coef), largest**0.5)
    return float(_SCORE_ERROR * condition * size)


@dataclass(frozen=True)
class _Meat:
    """Σ sᵢsᵢᵀ over the scores, and the rows of leverage 1 that have no score."""

    matrix: Array
    lone: Array

    @property
    def directions(self) -> Array:
        """The lone rows, or fewer that span as much."""
        return self.lone if len(self.lone) <= self.lone.shape[1] else triangular(self.lone)

    def __add__(self, other: _Meat) -> _Meat:
        lone = np.vstack([self.lone, other.lone])
        return _Meat(self.matrix + other.matrix, lone)


def _heteroscedastic(fit: Fit, kind: str) -> Covariance:
    work = partial(_meat, fit.sample.design, fit.estimate, _POWERS[kind])
    meat = fit.sample.source.reduce(kind, work, total)
    middle = meat.matrix * (quotient(fit.nobs, fit.df_resid) if kind == "HC1" else 1)
    covariance = Covariance(kind, middle, Reference(fit.df_resid))
    if not len(meat.lone):
        return covariance
    marked = replace(covariance, undefined=meat.directions)
    affected = marked.unknown(fit.estimate.in_data_units(fit.estimate.root))
    design = fit.sample.design
    names = listing(design.labels[j] for j in design.columns if affected[j])
    rows = FullLeverage(len(meat.lone), names)
    return replace(marked if _POWERS[kind] else covariance, full_leverage=rows)


def _meat(design: Design, estimate: Estimate, power: int, table: Table) -> _Meat:
    rank = estimate.root.shape[1]
    meat = _Meat(np.zeros((rank, rank)), np.empty((0, rank)))
    dummies = Dummies.of(design)
    if dummies and len(dummies.columns) >= _LEAST_DUMMIES * len(dummies.others):
        return sum(_meats_by_level(design, dummies, estimate, power, table), meat)
    # HC0 and HC1 want leverage only for a warning.
    known = design if power or (design.within and design.within.has_leverage) else design.pooled
    for span, basis, resid in orthonormal_blocks(design, estimate, table):
        leverage = block_leverages(known, table, span, basis)
        full = leverage > FULL_LEVERAGE
        lone = np.flatnonzero(full)
        if design.absorbed:  # most such rows determine an absorbed effect, and no coefficient
            lone = lone[column_norms(basis[1:, lone]) > _NO_PULL]
        directions = basis[:, lone].T
        leverage[full] = resid[full] = 0
        basis *= table.per_copy(resid, span, 0.5) / (1 - leverage) ** (power / 2)
        meat += _Meat(basis @ basis.T, directions)
    return meat


def _meats_by_level(
    design: Design, dummies: Dummies, estimate: Estimate, power: int, table: Table
) -> Iterator[_Meat]:
    for span, block, resid in level_blocks(design, dummies, estimate, table):
        leverage = table.per_copy(block.squared_lengths(), span)
        lone = np.flatnonzero(leverage > FULL_LEVERAGE)
        leverage[lone] = resid[lone] = 0
        factors = table.per_copy(resid, span, 0.5) / (1 - leverage) ** (power / 2)
        yield _Meat(block.meat(factors), block.rows(lone))


@dataclass(frozen=True)
class _Run:
    """The HAC sum of consecutive scores, and those at its ends that reach into the next run."""

    lags: int
    matrix: Array
    head: Array
    tail: Array

    @classmethod
    def of(cls, scores: Array, lags: int) -> _Run:
        tail = scores[:, max(scores.shape[1] - lags, 0) :]
        return cls(lags, _bartlett(scores, lags), scores[:, :lags].copy(), tail.copy())

    def __add__(self, other: _Run) -> _Run:
        lags, seam = self.lags, np.hstack([self.tail, other.head])
        across = _bartlett(seam, lags) - _bartlett(self.tail, lags) - _bartlett(other.head, lags)
        head, tail = np.hstack([self.head, other.head]), np.hstack([self.tail, other.tail])
        matrix = self.matrix + other.matrix + across
        return _Run(lags, matrix, head[:, :lags], tail[:, max(tail.shape[1] - lags, 0) :])


def _bartlett(scores: Array, lags: int) -> Array:
    """Σ (1 − |i − j| / (L + 1)) sᵢsⱼᵀ, as the mean square of moving sums of L + 1 scores."""
    sums = np.pad(scores, ((0, 0), (lags + 1, lags))).cumsum(axis=1)
    moving = sums[:, lags + 1 :] - sums[:, : -lags - 1]
    return moving @ moving.T / (lags + 1)


def _autocorrelated(fit: Fit, lags: Any, corrected: bool) -> Covariance:
    fit.sample.refuse_repeats(
        "HAC needs each observation's place in time",
        "Fit the single rows in their order, or cluster by period.",
    )
    lags = check_count("maxlags", usual_lags(fit.nobs) if lags is None else lags, 0, fit.nobs - 1)
    run = fit.sample.source.reduce(
        "HAC", partial(_run, fit.sample.design, fit.estimate, lags), total
    )
    middle = run.matrix * (quotient(fit.nobs, fit.df_resid) if corrected else 1)
    return Covariance("HAC", middle, Reference(fit.df_resid), corrected=corrected, lags=lags)


def _run(design: Design, estimate: Estimate, lags: int, table: Table) -> _Run:
    run = _Run.of(np.empty((estimate.root.shape[1], 0)), lags)
    for _, basis, resid in orthonormal_blocks(design, estimate, table):
        run += _Run.of(basis * resid, lags)
    return run
