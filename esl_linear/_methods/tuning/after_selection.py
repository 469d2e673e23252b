"""The z-scores at which a procedure would have chosen the same model.

A chosen coefficient is ηᵀy. Moving y along η changes it, and leaves what is independent of it. η
lies in the span of X, so the move changes only the last column of R, for all the rows and for each
fold. The procedure is run again at points along that line, and each change of model is narrowed
down. A stretch that lies wholly between two neighbouring points can be missed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from esl_linear._checks import check_choice, quietly
from esl_linear._data.sample import Sample
from esl_linear._inference.criteria import price_of
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import Moments, column_norms, quotient
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._methods.subsets.active_set import residual_squares
from esl_linear._methods.tuning.choice import Options, Tuning
from esl_linear._methods.tuning.folds import Folds
from esl_linear._methods.tuning.selected import Scheffe, Selected
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

Inference = Literal["conditional", "simultaneous", "textbook"]

_NEAR, _FAR = 2, 12  # standard errors from 0 or the estimate: where points thin out, and end
_SHARP = 1e-3  # of a standard error: how closely halving finds a change of model, when it is near
_TIED = 1e-7  # on either side of a tie, the choice is checked this far away
# Work is counted in steps of a small search, of which a second holds about 5,000.
_AMPLE = 1500  # within this, the points are twice as close
_MOST, _MOST_A_COLUMN = 10_500, 400  # by default
_FIXED, _CELLS = 2, 16_000  # the work of starting a search; the cells of R that double a step's


class Procedure(NamedTuple):
    """How a model was chosen, in a form that can be run on another response."""

    sample: Sample  # of all the candidates
    options: Options  # with the folds and the validation set reduced to moments
    choose: Callable[[Sample, Options], Tuning]
    steps: float  # of one search: terms added or dropped, knots of a path, or the like
    narrowing: int = 25  # the runs that it usually takes to find one coefficient's edges

    @property
    def work(self) -> float:
        """The cost of one run, in steps of a small search. It never depends on the clock."""
        step = 1 + self.sample.moments.r.size / _CELLS
        return _FIXED + (1 + len(self.options.folds or ())) * (self.steps * step + _FIXED)


def allowing_for_selection(
    fit: Fit, full: Sample, columns: Array, procedure: Procedure | None, inference: Any
) -> Fit:
    """The fit with tests that allow for its choice. Its columns are [1, X] @ ``columns`` of all."""
    if inference is not None:
        check_choice("inference", inference, get_args(Inference))
    if inference == "textbook":
        return fit
    if inference == "conditional" and procedure is None:
        raise EslLinearError(
            "inference='conditional' must repeat the search exactly, which it cannot for a saved "
            "fit or under time_limit. Use inference='simultaneous', or fit again."
        )
    rank, variance = _full_model(full)
    estimate, df = fit.estimate, full.moments.df_resid(rank)
    scale = math.sqrt(quotient(variance, fit.sigma2))
    free = np.isfinite(estimate.params) & estimate.directions.any(axis=1)
    directions = estimate.directions[free]
    lengths = column_norms(directions.T)
    scores = estimate.params[free] / lengths / math.sqrt(variance)
    find = None
    if procedure and scale > 0 and inference != "simultaneous":
        # Each column moves y, about the estimate's origin, by one standard error of a coefficient.
        own = estimate.bread @ (directions.T / lengths) * math.sqrt(variance)
        moves = columns @ own
        moves[0] += (full.moments.origin[:-1] @ columns - estimate.origin[:-1]) @ own
        most = math.inf if inference else min(_MOST, _MOST_A_COLUMN * full.design.width)
        find = partial(same_choice, procedure, moves, scores, most)
    moments = fit.sample.moments.about(estimate.origin)
    covariance = Selected(
        kind="selected",
        meat=fit.covariance.meat,
        df_resid=int(fit.df_resid),
        reference=Scheffe(max(df, 0), dimension=rank, scale=scale),
        ones=moments.r[0, :-1] @ estimate.bread if full.has_constant else None,
        coefficients=directions,
        scores=scores,
        find_sets=find,
    )
    return replace(fit, covariance=covariance)


def _full_model(sample: Sample) -> tuple[int, float]:
    """The rank and σ̂² of the model of all the terms. σ̂² is NaN if it fits exactly."""
    design, moments = sample.design, sample.moments
    moments = moments.about(moments.origin * design.formula.intercept)
    order = np.append(design.columns, -1)
    triangle = Triangle.in_order(moments.r[:, order], noise_of(moments)[order], len(order) - 1)
    rss = residual_squares(triangle) or math.nan
    return triangle.rank, float(quotient(rss, moments.df_resid(triangle.rank)))


def same_choice(
    procedure: Procedure, moves: Array, scores: Array, most: float
) -> list[Array] | None:
    """For each coefficient, the z-scores that keep the choice; None if the work passes ``most``."""
    work = procedure.work * sum(len(_points(z, 1)) + procedure.narrowing for z in scores)
    if work > most:
        return None
    step, sets, left = 0.5 if work < _AMPLE else 1, [], most + _AMPLE
    if (folds := procedure.options.folds) is not None:  # merge the training rows once
        folds = _Pairs(*zip(*folds))
    with progress("Allowing for selection", len(scores), "coefficients") as bar, quietly():
        model = _chosen(procedure, procedure.sample, procedure.options)
        for move, z in zip(moves.T, scores):
            line = _Line(procedure, folds, model, move, z)
            sets.append(line.kept(step))
            if (
                left := left - line.runs * procedure.work
            ) < 0:  # the choice is more ragged than usual
                return None
            bar.update()
    return sets


class _Pairs(NamedTuple):
    training: tuple[Moments, ...]
    held_out: tuple[Moments, ...]


class _Model(NamedTuple):
    """What a run chose."""

    name: Hashable
    columns: Array  # among [1, X]


def _chosen(procedure: Procedure, sample: Sample, options: Options) -> _Model:
    tuning = procedure.choose(sample, options)
    columns = sample.design.columns[tuning.coefs[tuning.chosen] != 0]
    name = tuning.value("terms") if "terms" in tuning.table else tuple(columns[columns > 0])
    return _Model(name, columns)


def _points(z: float, step: float) -> list[float]:
    """Where to look: closely near 0 and the estimate, which is where the chances lie."""
    points = [z]
    for way in (-1, 1):
        t = z
        while (gap := min(abs(t), abs(t - z))) < _FAR or way * t < 0:
            t += way * min(step * max(gap / _NEAR, 1) ** 2, gap / 2 + step)
            points.append(t)
    return sorted(points)


@dataclass
class _Line:
    """The responses that differ from the observed one only in one coefficient's z-score."""

    procedure: Procedure
    folds: _Pairs | None
    model: _Model
    move: Array  # over [1, X], about the sample's origin
    z: float
    runs: int = 0

    def kept(self, step: float) -> Array:
        """The intervals on which the model stays the same."""
        seen = [(t, self._rival(t)) for t in _points(self.z, step)]
        ends = [-math.inf] if seen[0][1] is None else []
        for left, right in pairwise(seen):
            if (left[1] is None) != (right[1] is None):
                inside, outside = (left, right) if left[1] is None else (right, left)
                ends.append(self._edge(inside[0], *outside))
        return np.reshape(ends + [math.inf] * (len(ends) % 2), (-1, 2))

    def _rival(self, t: float) -> _Model | None:
        """The model that is chosen at this z-score, if it is another."""
        if t == self.z:
            return None
        self.runs += 1
        sample, options = self.procedure.sample, self.procedure.options
        moved = partial(self._moved, t)
        if self.folds:
            training = [partial(moved, rows) for rows in self.folds.training]
            options = replace(
                options, folds=Folds([*map(moved, self.folds.held_out)], None, training)
            )
        found = _chosen(self.procedure, replace(sample, moments=moved(sample.moments)), options)
        return None if found.name == self.model.name else found

    def _moved(self, t: float, moments: Moments) -> Moments:
        moments = replace(moments, gram=None).about(self.procedure.sample.moments.origin)
        r = moments.r.copy()
        r[:, -1] += (t - self.z) * (r[:, :-1] @ self.move)
        return replace(moments, r=r)

    def _edge(self, inside: float, outside: float, rival: _Model | None) -> float:
        """Where the model changes. Try where it ties with its rival, and otherwise halve."""
        gap = min(abs(inside), abs(inside - self.z))
        way = math.copysign(_TIED, outside - inside)
        while abs(outside - inside) > _SHARP * max(gap / _NEAR, 1) ** 3:
            assert rival is not None
            low, high = sorted([inside, outside])
            ties = [t for t in self._ties(rival) if low + 2 * _TIED < t < high - 2 * _TIED]
            for t in [ties[0] - way, ties[0] + way] if ties else [(low + high) / 2]:
                if (found := self._rival(t)) is not None:
                    outside, rival = t, found
                    break
                inside = t
        return (inside + outside) / 2

    def _ties(self, rival: _Model) -> Array:
        """Where the rival has the model's AIC or BIC; or its RSS. RSS is quadratic in z."""
        moments = self.procedure.sample.moments
        r = moments.about(moments.origin * (0 in self.model.columns)).r
        both = np.column_stack([r[:, -1], moments.r[:, :-1] @ self.move])
        own, other = (
            both - r[:, model.columns] @ np.linalg.lstsq(r[:, model.columns], both, rcond=None)[0]
            for model in (self.model, rival)
        )
        select = self.procedure.options.select
        price = price_of(select, moments.nobs) if select in ("aic", "bic") else 0
        saved = len(self.model.columns) - len(rival.columns)
        level = own[:, 0] @ own[:, 0] * math.exp(price * saved)
        (constant, half), (_, square) = other.T @ other
        roots = np.roots([square, 2 * half, constant - level])
        return self.z + roots[np.isreal(roots)].real
