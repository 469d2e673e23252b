"""The test between two nested fits, and the checks that make it meaningful."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from esl_linear._absorption.within import summed
from esl_linear._data.joint import aligned, difference, joint_moments, positions_within, same_rows
from esl_linear._data.table import Table, combination
from esl_linear._formula.design.design import Design
from esl_linear._inference.contrasts import wald
from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.fit import Fit
from esl_linear._linalg.estimate import Subspace
from esl_linear._linalg.least_squares import least_squares
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Whether one fit contains another that absorbs other factors, without filling in any dummy.

_INSIDE = 1e-8  # a share of a fit's length that rounding explains; one row in 10¹² is far more


def contains(large: Fit, small: Fit) -> bool:
    """Return whether the large model can give every fit of the small one.

    One random fit is enough to try: if any lies outside the large model, almost all do.
    """
    random = np.random.default_rng(0)
    estimate = small.estimate
    weight = small.sample.moments.weight
    design = small.sample.design
    coef = estimate.bread @ random.normal(size=estimate.bread.shape[1]) * weight**0.5
    if small.constraints and small.tss:  # they may fix a coefficient away from zero
        coef += estimate.coef * (weight / small.tss) ** 0.5
    effects = [random.normal(size=len(factor.levels)) for factor in design.absorbed]
    rows = aligned(small.sample, large.sample)
    outer = large.sample.design
    work = partial(
        _replace_response, outer, design, rows, estimate.origin, np.append(coef, 0), effects
    )
    source = large.sample.source.mapped(work, design.columns_read(response=True))
    moments = large.sample.reread(
        outer, source, "anova of fits that absorb different factors"
    ).moments
    left = least_squares(moments, outer.columns, outer.constant).estimate.rss
    return bool(left**0.5 <= _INSIDE * moments.sizes[-1])


def _replace_response(
    large: Design,
    small: Design,
    rows: Table | None,
    origin: Array,
    coef: Array,
    effects: list[Array],
    table: Table,
) -> Table:
    """Return a chunk of the large model's rows, with a fit of the small model as the response.

    That fit has the coefficients ``coef`` and the absorbed ``effects``.
    """
    if not table.n_used:
        return table
    rows = rows or same_rows(small, table)
    fitted = combination(small, rows, origin, coef)
    fitted += summed(effects, small.codes(rows.values, rows.at()))
    response = {large.formula.response.name: table.on_all_rows(fitted)}
    return replace(table, values={**table.values, **response})


# The test between two fits, and the checks that make it meaningful.


def fit_name(fit: Fit) -> str:
    """Return the formula, with any constraints."""
    text = fit.sample.design.formula.text
    return f"{text}, with {', '.join(fit.constraints)}" if fit.constraints else text


def compare(small: Fit, large: Fit) -> Wald:
    """Return the F-test of a fit against a larger one, under the larger one's covariance."""
    names = f"{fit_name(small)!r} and {fit_name(large)!r}"
    if problem := difference(small.sample, large.sample):
        remedy = large.sample.source.how_to_compare or small.sample.source.how_to_compare
        raise EslLinearError(f"{names} were fitted on {problem.cause}. {remedy or problem.remedy}")
    if _absorbed_factors(small) != _absorbed_factors(large):
        return _test_by_rss(small, large, names)
    inner, outer = _common_subspaces(small, large, names)
    _check_covariances(small, large, names)
    if not outer.contains(inner):
        raise _not_nested_error(names, swapped=inner.contains(outer))
    return _empty_test(small, large, names) or wald(large, *outer.beyond(inner))


def _absorbed_factors(fit: Fit) -> set[frozenset[str]]:
    """Return the columns of each factor that the fit absorbs."""
    return {frozenset(factor.columns) for factor in fit.sample.design.absorbed}


def _test_by_rss(small: Fit, large: Fit, names: str) -> Wald:
    """Return the classical F-test between fits that absorb different factors.

    Absorbed effects have no covariance matrix, so only the fall in the RSS can test them.
    """
    if small.covariance.robust or large.covariance.robust or large.constraints:
        raise EslLinearError(
            f"{names} absorb different factors, so the test needs the classical covariance and a "
            "larger fit without constraints. For any other test, absorb the same factors in both, "
            "and write the one to be tested as a term, such as C(year)."
        )
    if not contains(large, small):
        raise _not_nested_error(names, swapped=not small.constraints and contains(small, large))
    squares = max(small.estimate.rss - large.estimate.rss, 0.0)
    df = int(large.estimate.trace - small.estimate.trace)
    return _empty_test(small, large, names) or large.covariance.of_squares(squares, df)


def _check_covariances(small: Fit, large: Fit, names: str) -> None:
    """Raise unless the two fits have the same kind of covariance."""
    if not small.covariance.same_kind(large.covariance):
        first = small.covariance.description
        second = large.covariance.description
        how = "they are clustered by different groups" if first == second else f"{first}; {second}"
        raise EslLinearError(
            f"{names} have different covariances ({how}). "
            "Fit both with the same cov_type and cov_kwds."
        )


def _not_nested_error(names: str, swapped: bool) -> EslLinearError:
    """Return the error for fits that are not nested, or that are ``swapped`` in their order."""
    if swapped:
        return EslLinearError(f"Of {names}, the first is the larger. Swap them.")
    return EslLinearError(
        f"{names} are not nested: the second cannot express every fit of the first. "
        "Add the missing terms to the larger model, or compare them by aic or cross_validate."
    )


def _empty_test(small: Fit, large: Fit, names: str) -> Wald | None:
    """Return a NaN test if the models are the same or the small one is perfect, and else None."""
    if small.estimate.trace == large.estimate.trace:
        problem = f"{names} are the same model written in two ways, so there is nothing to test."
        return large.covariance.no_test(0, 0.0, problem)
    if small.estimate.perfect:
        return large.covariance.no_test(int(large.estimate.trace - small.estimate.trace), 0.0)
    return None


def _common_subspaces(small: Fit, large: Fit, names: str) -> tuple[Subspace, Subspace]:
    """Return the spaces that the small and the large model span, in the same coordinates."""
    positions = positions_within(small.sample, large.sample)
    if positions is not None:  # no need to read the rows again
        return Subspace.of(large.sample.moments, small.estimate, positions), large.subspace
    moments, *places = joint_moments(small.sample, large.sample, names)
    inner, outer = (
        Subspace.of(moments, fit.estimate, np.asarray(columns))
        for fit, columns in zip((small, large), places)
    )
    return inner, outer
