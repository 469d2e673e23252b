"""The test between two fits, and the checks that make it meaningful."""

import math

import numpy as np

from esl_linear._data.joint import difference, joint_moments, positions_within
from esl_linear._inference.fit import Fit
from esl_linear._inference.wald import Wald, wald
from esl_linear._linalg.subspace import Subspace
from esl_linear.errors import EslLinearError


def fit_name(fit: Fit) -> str:
    """The formula, with any constraints."""
    text = fit.sample.design.formula.text
    return f"{text}, with {', '.join(fit.constraints)}" if fit.constraints else text


def compare(small: Fit, large: Fit) -> Wald:
    """Test a fit against a larger one that contains it, with the larger one's covariance."""
    names = f"{fit_name(small)!r} and {fit_name(large)!r}"
    inner, outer = _subspaces(small, large, names)
    if not small.covariance.same_kind(large.covariance):
        first, second = small.covariance.description, large.covariance.description
        how = "they are clustered by different groups" if first == second else f"{first}; {second}"
        raise EslLinearError(
            f"{names} have different covariances ({how}). "
            "Fit both with the same cov_type and cov_kwds."
        )
    if not outer.contains(inner):
        if inner.contains(outer):
            raise EslLinearError(f"Of {names}, the first is the larger. Swap them.")
        raise EslLinearError(
            f"{names} are not nested: the second cannot express every fit of the first. "
            "Add the missing terms to the larger model, or compare them by aic or cross_validate."
        )
    if small.estimate.trace == large.estimate.trace:
        problem = f"{names} are the same model in other words, so there is nothing to test."
        return Wald(math.nan, math.nan, 0, 0.0, problem)
    if small.estimate.perfect:
        return Wald(math.nan, math.nan, int(large.estimate.trace - small.estimate.trace), 0.0)
    return wald(large, *outer.beyond(inner))


def _subspaces(small: Fit, large: Fit, names: str) -> tuple[Subspace, Subspace]:
    if problem := difference(small.sample, large.sample):
        raise EslLinearError(f"{names} were fitted on {problem.cause}. {problem.remedy}")
    positions = positions_within(small.sample, large.sample)
    if positions is not None:  # no need to read the rows again
        return Subspace.of(large.sample.moments, small.estimate, positions), large.subspace
    moments, *places = joint_moments(small.sample, large.sample, names)
    inner, outer = (
        Subspace.of(moments, fit.estimate, np.asarray(columns))
        for fit, columns in zip((small, large), places)
    )
    return inner, outer
