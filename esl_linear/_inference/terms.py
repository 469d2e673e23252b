"""A test for each term of one fit: sums of squares of types 1, 2 and 3."""

from collections.abc import Iterable, Mapping

import numpy as np

from esl_linear._checks import listing
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.recoding import change_of_basis
from esl_linear._formula.formula import Term
from esl_linear._inference.contrasts import contrasts, wald
from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.fit import Fit
from esl_linear._linalg.estimate import Subspace
from esl_linear._linalg.least_squares import least_squares
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def term_columns(design: Design) -> dict[Term, list[int]]:
    """The columns of each term, in R's order: main effects as written, then interactions."""
    return dict(sorted(design.terms.items(), key=lambda item: len(item[0])))


def sequential(fit: Fit) -> dict[str, Wald]:
    """Type 1: each term after those before it."""
    if fit.f_denominator is None:
        raise EslLinearError(
            "Sequential (type 1) tests need least squares with the classical covariance. Use typ=2."
        )
    design = fit.sample.design
    terms = term_columns(design)
    if not (
        fit.f_denominator == "residual" and fit.covariance.tests_by_squares
    ):  # the term's direction matters
        columns = list(terms.values())
        return {
            ":".join(term): _by_submodels(fit, _joined(columns[j + 1 :]), columns[j])
            for j, term in enumerate(terms)
        }
    order = [*design.intercept_columns, *_joined(terms.values())]
    constant = design.constant if tuple(order[: len(design.constant)]) == design.constant else ()
    solution = least_squares(fit.sample.moments, order, constant)
    effects = solution.effects * ((fit.tss > 0) | np.isin(solution.kept, constant))  # else rounding
    tests = {}
    for term, places in terms.items():
        own = effects[np.isin(solution.kept, places)]
        tests[":".join(term)] = fit.covariance.of_squares(float(own @ own), len(own))
    return tests


def partial_tests(fit: Fit) -> dict[str, Wald]:
    """Type 2: each term after all those that do not contain it."""
    terms, tests = term_columns(fit.sample.design), {}
    for term, columns in terms.items():
        higher = _joined(c for other, c in terms.items() if set(term) < set(other))
        if _touches_aliasing(fit, higher + columns):
            tests[":".join(term)] = _by_submodels(fit, higher, columns)
        else:
            rows = np.eye(len(fit.estimate.coef))[higher + columns]
            tests[":".join(term)] = _test(fit, rows, given=len(higher))
    return tests


def term_directions(fit: Fit) -> dict[str, Array]:
    """Return orthonormal rows for what each term adds to all those that do not contain it."""
    terms = term_columns(fit.sample.design)
    directions = {}
    for term, columns in terms.items():
        higher = _joined(places for other, places in terms.items() if set(term) < set(other))
        large = without(fit, higher) if higher else fit.subspace
        added, _ = large.beyond(without(fit, higher + columns))
        directions[":".join(term)] = added @ large.basis.T @ fit.subspace.basis
    return directions


def _touches_aliasing(fit: Fit, columns: list[int]) -> bool:
    """Whether any of these columns may take part in a dependency, as the constant's always may."""
    null, constant = fit.estimate.null, fit.estimate.constant
    return bool(null.size and (null[columns].any() or constant[columns].any()))


def _by_submodels(fit: Fit, higher: list[int], columns: list[int]) -> Wald:
    """With aliased columns a term's coefficients are not estimable, but its subspace is."""
    if not fit.is_least_squares:
        refuse_aliased(fit, "Tests of terms", "Remove them, or use f_test")
    full, small = fit.subspace, without(fit, higher + columns)
    large = without(fit, higher) if higher else full
    given, given_effects = full.beyond(large)
    added, effects = large.beyond(small)
    directions = np.vstack([given, added @ large.basis.T @ full.basis])
    return wald(fit, directions, np.append(given_effects, effects), len(given))


def without(fit: Fit, columns: list[int]) -> Subspace:
    """The model that lacks these columns."""
    design, moments = fit.sample.design, fit.sample.moments
    constant = () if set(design.constant) & set(columns) else design.constant
    kept = np.setdiff1d(design.columns, columns).astype(int)
    return Subspace.of(moments, least_squares(moments, kept, constant).estimate)


def marginal(fit: Fit, centres: Mapping[str, Array]) -> dict[str, Wald]:
    """Type 3: each term after all the others."""
    return {name: _test(fit, rows) for name, rows in type_3_rows(fit, centres).items()}


def type_3_rows(fit: Fit, centres: Mapping[str, Array]) -> dict[str, Array]:
    """Each term's contrasts, with sum-to-zero coding and numeric variables at these values."""
    remedy = " ".join([*(nest.advice for nest in fit.nests[:1]), "Use anova(fit, typ=2)"])
    refuse_aliased(fit, "Type 3 tests", remedy)
    design = fit.sample.design
    coded, own = design.sum_coded(), design.regressors
    if design.margins:
        raise EslLinearError(
            "Type 3 tests are undefined when absorbed factors explain part of an interaction. "
            "Use typ=2."
        )
    if coded.width != design.width:
        raise EslLinearError("Type 3 tests need a full set of contrasts. Use typ=2.")
    rows = np.eye(design.width - 1)
    rows[np.ix_(own, own)] = np.linalg.inv(change_of_basis(design, coded)[np.ix_(own, own)])
    interacting = {name for term in design.formula.terms if len(term) > 1 for name in term}
    for name, centre in centres.items():
        if name in interacting:
            rows = _recentred(coded, rows, name, centre)
        elif design.intercept_columns and (name,) in coded.terms:
            rows[design.intercept_columns] += centre @ rows[coded.terms[name,]]
    groups = {":".join(term): columns for term, columns in term_columns(coded).items()}
    if (constant := design.intercept_columns) and not design.absorbed:
        groups = {"Intercept": list(constant), **groups}
    return {name: rows[columns] for name, columns in groups.items()}


def _recentred(design: Design, rows: Array, name: str, centre: Array) -> Array:
    """The coefficients once a variable is less its centre, if that leaves the model the same."""
    terms = set(map(frozenset, [*design.formula.terms, *([()] if design.constant else [])]))
    if not all(term - {name} in terms for term in terms):
        return rows
    own, change = design.regressors, np.zeros((len(rows),) * 2)
    # Centring is linear in the centre, so steps of 1 give it exactly however large the centre is.
    for step, size in zip(np.eye(len(centre)), centre):
        moved = change_of_basis(design, design, {name: -np.squeeze(step)})[:-1, :-1]
        change[np.ix_(own, own)] += size * (moved - np.eye(len(rows)))[np.ix_(own, own)]
    return rows + change @ rows


def refuse_aliased(fit: Fit, what: str, remedy: str) -> None:
    """Refuse a result that needs every coefficient."""
    if fit.estimate.null.size:
        raise EslLinearError(
            f"{what} are undefined with aliased columns, such as an empty cell gives: "
            f"{listing(fit.aliased)}. {remedy}."
        )


def _test(fit: Fit, rows: Array, given: int = 0) -> Wald:
    found = contrasts(fit, rows)
    return wald(fit, found.working @ fit.estimate.bread, found.values, given)


def _joined(groups: Iterable[list[int]]) -> list[int]:
    return [column for group in groups for column in group]
