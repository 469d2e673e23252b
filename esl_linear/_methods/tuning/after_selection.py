"""Give a least-squares fit of chosen terms the tests that allow for its choice.

The conditional tests need the z-scores at which a procedure would have chosen the same model. A
chosen coefficient is ηᵀy. Moving y along η changes it, and leaves what is independent of it. η lies
in the span of X, so the move changes only the last column of R, for all the rows and for each fold.
The procedure is run again at points along that line, and each change of model is narrowed down. An
interval that lies wholly between two neighbouring points can be missed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np

from esl_linear._checks import check_choice, quietly
from esl_linear._data.folds import Folds
from esl_linear._data.sample import Sample
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import Cache, Fit, least_squares_fit
from esl_linear._linalg.moments import Moments, column_norms, quotient
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._methods.tuning.choice import Options, TieRule, Tuning
from esl_linear._methods.tuning.selected import FullModelTests, Scheffe, Selected
from esl_linear._progress import progress
from esl_linear._results.warnings import with_warnings
from esl_linear._types import Array, CovType
from esl_linear.errors import EslLinearError

Inference = Literal["conditional", "full", "simultaneous", "textbook"]

# The default is conditional up to these many candidate columns, and candidate times chosen ones.
_SMALL_CANDIDATES = 20
_SMALL_PRODUCT = 120

# Distances along a line are in standard errors, from 0 or from the estimate.
_NEAR = 2  # beyond this, the points thin out
_FAR = 12  # and here they end
_SHARP = 1e-3  # how closely bisection finds a change of model, when it is near
_TIED = 1e-7  # on either side of a tie, the choice is checked this far away
_FEW_CANDIDATES = 10  # up to this many, the points are half a standard error apart, and not one


class Procedure(NamedTuple):
    """How a model was chosen, in a form that can be run on another response."""

    sample: Sample  # of all the candidates
    options: Options  # with the folds and the validation set reduced to moments
    choose: Callable[[Sample, Options], Tuning]


class Choice(NamedTuple):
    """A chosen model, and what it was chosen from."""

    fit: Fit  # least squares on the chosen terms, with the classical covariance
    full: Sample  # of all the terms
    columns: Array  # the chosen model's [1, X] is the full one's times this matrix
    kept: Collection[int]  # the columns of the full model that no search could leave out
    procedure: Procedure | None  # None if it cannot be repeated exactly

    def is_candidate(self, columns: Array) -> Array:
        """Return, for some columns of the full model, whether the search could leave each out."""
        return ~np.isin(columns, [0, *self.kept])

    def is_small(self, tuning: Tuning) -> bool:
        """Return whether the conditional tests of this choice take no more than a second or two.

        They repeat the search hundreds of times. That is too slow if each repeat must score a whole
        path on held-out rows, or solve the elastic net at each λ of a grid.
        """
        if self.procedure is None or self.procedure.options.held_out:
            return False
        if tuning.l1_ratio not in (None, 1) and self.procedure.options.select:
            return False
        candidates = len(self.full.design.columns) - self.full.design.formula.intercept
        chosen = self.fit.estimate.trace - self.full.design.formula.intercept
        return candidates <= _SMALL_CANDIDATES and candidates * chosen <= _SMALL_PRODUCT


class InferenceOptions(NamedTuple):
    """The arguments of ``fit`` and ``refit`` that say how to test a chosen model."""

    inference: Inference | None = None
    cov_type: CovType | None = None
    cov_kwds: Mapping[str, object] | None = None
    use_t: bool = True
    cluster: object = None

    def request(self, sample: Sample) -> Request:
        """Check the options, and return the covariance that they ask for on this sample."""
        if self.inference is not None:
            check_choice("inference", self.inference, get_args(Inference))
        textbook = "textbook" if self.inference == "textbook" else None
        return Request.of(
            self.cov_type, self.cov_kwds, self.use_t, self.cluster, textbook, sample.unit
        )


UNTESTED = InferenceOptions("textbook", "nonrobust")  # the quickest, where only estimates are used


def allow_for_selection(choice: Choice, tuning: Tuning, options: InferenceOptions) -> Fit:
    """Return the chosen model's fit, with the covariance and the tests that the options ask for."""
    request = options.request(choice.full)
    inference = _settle_inference(choice, tuning, options.inference, request)
    fit = with_warnings(choice.fit.with_covariance(request))
    if inference == "textbook":
        return fit
    rank, variance = _rank_and_variance(choice.full)
    estimate = fit.estimate
    tested = np.isfinite(estimate.params) & estimate.directions.any(axis=1)
    directions = estimate.directions[tested]
    scale = math.sqrt(quotient(variance, fit.sigma2))
    if request.kind != "nonrobust" and scale < 1:
        scale = 1.0  # only the classical variance may be swapped for the full model's smaller one
    # With more columns than rows, the order of the columns decides which of them the full model
    # can hold, and so what its coefficients mean. Only Scheffé's bound is left.
    is_wide = len(choice.full.design.columns) > choice.full.moments.nobs
    if is_wide and inference == "full" and scale < 1:
        scale = 1.0  # its residuals come from repeated rows, which often agree far too well
    moments = fit.sample.moments.about(estimate.origin)
    covariance = Selected(
        kind="selected",
        meat=fit.covariance.meat,
        usual=fit.covariance,
        reference=Scheffe(
            max(choice.full.moments.df_resid(rank), 0), request.use_t, dimension=rank, scale=scale
        ),
        ones=moments.r[0, :-1] @ estimate.bread if choice.full.has_constant else None,
        coefficients=directions,
        scores=estimate.params[tested] / column_norms(directions.T) / math.sqrt(variance),
    )
    if scale > 0 and inference == "full" and not is_wide:
        covariance = replace(covariance, full=_test_in_full_model(choice, request, tested))
    if scale > 0 and inference == "conditional" and choice.procedure:
        moves = _unit_moves(choice, directions) * math.sqrt(variance)
        find = partial(find_same_choice, choice.procedure, moves, covariance.scores)
        covariance = replace(covariance, find_sets=find)
    return replace(fit, covariance=covariance, cache=Cache())


def _settle_inference(
    choice: Choice, tuning: Tuning, inference: Inference | None, request: Request
) -> Inference:
    """Return the kind of test to use: the default, or the user's if it is possible here."""
    classical = request.kind == "nonrobust"
    if inference is None:
        return "conditional" if classical and choice.is_small(tuning) else "full"
    if inference in ("conditional", "simultaneous") and not classical:
        raise EslLinearError(
            f"inference={inference!r} assumes independent errors of constant variance, but this "
            "fit has robust or clustered standard errors, which unit= also gives. Use "
            "inference='full', or the classical covariance: cov_type='nonrobust'."
        )
    if inference == "conditional" and choice.procedure is None:
        raise EslLinearError(
            "inference='conditional' must repeat the search exactly, which it cannot for a saved "
            "fit or under time_limit. Use inference='full', or fit again."
        )
    return inference


def _rank_and_variance(sample: Sample) -> tuple[int, float]:
    """Return the rank and σ̂² of the model of all the terms. σ̂² is NaN if it fits exactly."""
    design = sample.design
    moments = sample.moments.about(sample.moments.origin * design.formula.intercept)
    order = np.append(design.columns, -1)
    triangle = Triangle.in_order(moments.r[:, order], noise_of(moments)[order], len(order) - 1)
    resid = triangle.residual[:, -1]
    rss = resid @ resid if resid @ resid > triangle.tolerance(-1) ** 2 else math.nan
    return triangle.rank, float(quotient(rss, moments.df_resid(triangle.rank)))


def _test_in_full_model(choice: Choice, request: Request, tested: Array) -> FullModelTests:
    """Fit all the terms, and return the tests there of the chosen columns marked as ``tested``."""
    full = least_squares_fit(replace(choice.full, unpenalised=None)).with_covariance(request)
    design = full.sample.design
    positions = dict(zip(design.names, design.columns.tolist()))
    names = list(compress(choice.fit.sample.design.labels, tested))
    # Without an intercept or a main effect, a factor may be coded anew, under other names.
    present = np.array([name in positions for name in names], bool)
    columns = np.array([positions.get(name, 0) for name in names], int)
    sd = np.sqrt(full.covariance.of_params(full.estimate))[columns]
    df = full.reference_of(full.estimate.directions[columns]).df
    shifts = full.estimate.params[columns] - choice.fit.estimate.params[tested]
    shifts[~(present & (sd > 0))] = np.nan
    estimated = design.columns[np.isfinite(full.estimate.params[design.columns])]
    return FullModelTests(
        shifts=shifts,
        sd=sd,
        df=np.full(len(columns), df, float),
        is_candidate=choice.is_candidate(columns),
        candidates=max(int(choice.is_candidate(estimated).sum()), 1),
        untested=tuple(compress(names, np.isnan(shifts))),
    )


def _unit_moves(choice: Choice, directions: Array) -> Array:
    """Return, for each contrast, the change in y of length 1 that changes it and nothing else.

    Each is a column of coefficients on the full model's [1, X], about that sample's origin.
    """
    estimate = choice.fit.estimate
    on_chosen = estimate.bread @ (directions.T / column_norms(directions.T))
    moves = choice.columns @ on_chosen
    origin = choice.full.moments.origin[:-1] @ choice.columns
    moves[0] += (origin - estimate.origin[:-1]) @ on_chosen
    return moves


def find_same_choice(procedure: Procedure, moves: Array, scores: Array) -> list[Array]:
    """Return, for each coefficient, the intervals of z-scores at which the same terms are chosen.

    Column j of ``moves`` changes y so that the z-score ``scores[j]`` rises by 1.
    """
    step = 0.5 if procedure.sample.design.width - 2 <= _FEW_CANDIDATES else 1
    folds = None
    if procedure.options.folds is not None:  # merge the training rows once
        folds = _FoldMoments(*zip(*procedure.options.folds))
    sets = []
    with progress("Allowing for selection", len(scores), "coefficients") as bar, quietly():
        model = _run_search(procedure, procedure.sample, procedure.options)
        for move, z in zip(moves.T, scores):
            sets.append(_Line(procedure, folds, model, move, z).find_intervals(step))
            bar.update()
    return sets


class _FoldMoments(NamedTuple):
    """The moments of each fold's training rows, and of its held-out rows."""

    training: tuple[Moments, ...]
    held_out: tuple[Moments, ...]


class _ChosenModel(NamedTuple):
    """What one run of a procedure chose."""

    name: Hashable  # the same for two runs exactly when they chose the same model
    columns: Array  # among [1, X]


def _run_search(procedure: Procedure, sample: Sample, options: Options) -> _ChosenModel:
    """Run the procedure on a sample, and return the model that it chooses."""
    tuning = procedure.choose(sample, options)
    columns = sample.design.columns[tuning.coefs[tuning.chosen] != 0]
    name = tuning.value("terms") if "terms" in tuning.table else tuple(columns[columns > 0])
    return _ChosenModel(name, columns)


def _trial_scores(z: float, step: float) -> list[float]:
    """Return the z-scores at which to repeat the search, in order, for an observed score ``z``.

    They are ``step`` apart near 0 and near z, which is where the probability lies.
    """
    points = [z]
    for side in (-1, 1):
        t = z
        while (distance := min(abs(t), abs(t - z))) < _FAR or side * t < 0:
            t += side * min(step * max(distance / _NEAR, 1) ** 2, distance / 2 + step)
            points.append(t)
    return sorted(points)


@dataclass(frozen=True)
class _Line:
    """The responses that differ from the observed one only in one coefficient's z-score."""

    procedure: Procedure
    folds: _FoldMoments | None
    model: _ChosenModel  # on the observed response
    move: Array  # over [1, X], about the sample's origin
    z: float  # the observed z-score

    def find_intervals(self, step: float) -> Array:
        """Return a row of ends for each interval of z-scores on which the model stays the same."""
        trials = [(t, self._rival_at(t)) for t in _trial_scores(self.z, step)]
        ends = [-math.inf] if trials[0][1] is None else []
        for (left, left_rival), (right, right_rival) in pairwise(trials):
            if left_rival is None and right_rival is not None:
                ends.append(self._find_edge(left, right, right_rival))
            elif left_rival is not None and right_rival is None:
                ends.append(self._find_edge(right, left, left_rival))
        if len(ends) % 2:
            ends.append(math.inf)
        return np.reshape(ends, (-1, 2))

    def _rival_at(self, t: float) -> _ChosenModel | None:
        """Return the model that is chosen at the z-score t, or None if it is the same model."""
        if t == self.z:
            return None
        sample = self.procedure.sample
        options = self.procedure.options
        move_to_t = partial(self._move_response, t)
        if self.folds:
            training = [partial(move_to_t, rows) for rows in self.folds.training]
            held_out = [move_to_t(rows) for rows in self.folds.held_out]
            options = replace(options, folds=Folds(held_out, None, training))
        sample = replace(sample, moments=move_to_t(sample.moments))
        found = _run_search(self.procedure, sample, options)
        return None if found.name == self.model.name else found

    def _move_response(self, t: float, moments: Moments) -> Moments:
        """Return the moments of the same rows, with y moved so that the z-score is t."""
        moments = replace(moments, gram=None).about(self.procedure.sample.moments.origin)
        r = moments.r.copy()
        r[:, -1] += (t - self.z) * (r[:, :-1] @ self.move)
        return replace(moments, r=r)

    def _find_edge(self, inside: float, outside: float, rival: _ChosenModel) -> float:
        """Return the z-score between two others at which the model gives way to another.

        The model is chosen at ``inside``, and ``rival`` at ``outside``. Any tie between the two is
        tried first, and otherwise the gap is halved.
        """
        distance = min(abs(inside), abs(inside - self.z))
        nudge = math.copysign(_TIED, outside - inside)
        while abs(outside - inside) > _SHARP * max(distance / _NEAR, 1) ** 3:
            low, high = sorted([inside, outside])
            ties = [t for t in self._ties_with(rival) if low + 2 * _TIED < t < high - 2 * _TIED]
            trials = [ties[0] - nudge, ties[0] + nudge] if ties else [(low + high) / 2]
            for t in trials:
                if (found := self._rival_at(t)) is not None:
                    outside = t
                    rival = found
                    break
                inside = t
        return (inside + outside) / 2

    def _ties_with(self, rival: _ChosenModel) -> Array:
        """Return the z-scores at which a rival ties with the model by the criterion, or in RSS."""
        moments = self.procedure.sample.moments
        r = moments.about(moments.origin * (0 in self.model.columns)).r
        y_and_move = np.column_stack([r[:, -1], moments.r[:, :-1] @ self.move])

        def residuals(model: _ChosenModel) -> Array:
            """Return the residuals of y and of the move, on a model's columns."""
            x = r[:, model.columns]
            return y_and_move - x @ np.linalg.lstsq(x, y_and_move, rcond=None)[0]

        variance = y_and_move[:, 1] @ y_and_move[:, 1]  # the move is one σ̂ long
        rule = TieRule(self.procedure.options.select, moments.nobs, variance)
        # The move lies in the model's span, so its RSS is constant. The rival's is a quadratic.
        resid = residuals(self.model)[:, 0]
        (tying_rss,) = rule.tying_rss(
            float(resid @ resid), len(self.model.columns), np.array([len(rival.columns)])
        )
        if not np.isfinite(tying_rss):
            return np.empty(0)
        rival_resid = residuals(rival)
        (constant, half_slope), (_, curvature) = rival_resid.T @ rival_resid
        roots = np.roots([curvature, 2 * half_slope, constant - tying_rss])
        return self.z + roots[np.isreal(roots)].real
