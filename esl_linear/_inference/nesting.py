"""The test between two fits, and the checks that make it meaningful."""

import numpy as np

from esl_linear._covariance.base import Wald
from esl_linear._data.joint import difference, joint_moments, positions_within
from esl_linear._estimation.fit import Fit
from esl_linear._inference.absorbed_nesting import contains
from esl_linear._inference.wald import wald
from esl_linear._linalg.subspace import Subspace
from esl_linear.errors import EslLinearError


def fit_name(fit: Fit) -> str:
    """The formula, with any constraints."""
    text = fit.sample.design.formula.text
    return f"{text}, with {', '.join(fit.constraints)}" if fit.constraints else text


def compare(small: Fit, large: Fit) -> Wald:
    """Test a fit against a larger one that contains it, with the larger one's covariance."""
    names = f"{fit_name(small)!r} and {fit_name(large)!r}"
    if problem := difference(small.sample, large.sample):
        raise EslLinearError(f"{names} were fitted on {problem.cause}. {problem.remedy}")
    if _absorbed(small) != _absorbed(large):
        return _across_factors(small, large, names)
    inner, outer = _subspaces(small, large, names)
    _check_covariances(small, large, names)
    if not outer.contains(inner):
        raise _not_nested(names, swapped=inner.contains(outer))
    return _no_test(small, large, names) or wald(large, *outer.beyond(inner))


def _absorbed(fit: Fit) -> set[frozenset[str]]:
    return {frozenset(factor.columns) for factor in fit.sample.design.absorbed}


def _across_factors(small: Fit, large: Fit, names: str) -> Wald:
    """Absorbed effects have no covariance matrix, so only the fall in the RSS can test them."""
    if small.covariance.robust or large.covariance.robust or large.constraints:
        raise EslLinearError(
            f"{names} absorb different factors, so the test needs the classical covariance and a "
            "larger fit without constraints. For any other test, absorb the same factors in both, "
            "and write the one to be tested as a term, such as C(year)."
        )
    if not contains(large, small):
        raise _not_nested(names, swapped=not small.constraints and contains(small, large))
    squares = max(small.estimate.rss - large.estimate.rss, 0.0)
    df = int(large.estimate.trace - small.estimate.trace)
    return _no_test(small, large, names) or large.covariance.of_squares(squares, df)


def _check_covariances(small: Fit, large: Fit, names: str) -> None:
    if not small.covariance.same_kind(large.covariance):
        first, second = small.covariance.description, large.covariance.description
        how = "they are clustered by different groups" if first == second else f"{first}; {second}"
        raise EslLinearError(
            f"{names} have different covariances ({how}). "
            "Fit both with the same cov_type and cov_kwds."
        )


def _not_nested(names: str, swapped: bool) -> EslLinearError:
    if swapped:
        return EslLinearError(f"Of {names}, the first is the larger. Swap them.")
    return EslLinearError(
        f"{names} are not nested: the second cannot express every fit of the first. "
        "Add the missing terms to the larger model, or compare them by aic or cross_validate."
    )


def _no_test(small: Fit, large: Fit, names: str) -> Wald | None:
    if small.estimate.trace == large.estimate.trace:
        problem = f"{names} are the same model in other words, so there is nothing to test."
        return large.covariance.no_test(0, 0.0, problem)
    if small.estimate.perfect:
        return large.covariance.no_test(int(large.estimate.trace - small.estimate.trace), 0.0)
    return None


def _subspaces(small: Fit, large: Fit, names: str) -> tuple[Subspace, Subspace]:
    positions = positions_within(small.sample, large.sample)
    if positions is not None:  # no need to read the rows again
        return Subspace.of(large.sample.moments, small.estimate, positions), large.subspace
    moments, *places = joint_moments(small.sample, large.sample, names)
    inner, outer = (
        Subspace.of(moments, fit.estimate, np.asarray(columns))
        for fit, columns in zip((small, large), places)
    )
    return inner, outer
