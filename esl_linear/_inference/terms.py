"""The terms of one fit: their tests of types 1, 2 and 3, and their collinearity."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
from scipy import linalg

from esl_linear._checks import listing
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.recoding import change_of_basis
from esl_linear._formula.formula import Term
from esl_linear._inference.contrasts import contrasts, wald
from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.fit import Fit
from esl_linear._linalg.estimate import Subspace
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import column_norms, triangular
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def term_columns(design: Design) -> dict[Term, list[int]]:
    """Return the columns of each term, in R's order: main effects as written, then interactions."""
    return dict(sorted(design.terms.items(), key=lambda item: len(item[0])))


def row_label(label: str, taken: Collection[str]) -> str:
    """Return the label of a row such as "Residual", in parentheses if a term has taken it."""
    return f"({label})" if label in taken else label


def sequential(fit: Fit) -> dict[str, Wald]:
    """Return the type 1 tests: each term after those before it."""
    if fit.f_denominator is None:
        raise EslLinearError(
            "Sequential (type 1) tests need least squares with the classical covariance. With "
            "robust or clustered standard errors, write anova(fit, typ=2). Use typ=2 after other "
            "methods too."
        )
    design = fit.sample.design
    terms = term_columns(design)
    if not fit.tests_by_squares:
        columns = list(terms.values())
        return {
            ":".join(term): _test_by_submodels(fit, _flatten(columns[j + 1 :]), columns[j])
            for j, term in enumerate(terms)
        }
    order = [*design.intercept_columns, *_flatten(terms.values())]
    constant = design.constant if tuple(order[: len(design.constant)]) == design.constant else ()
    solution = least_squares(fit.sample.moments, order, constant)
    effects = solution.effects * ((fit.tss > 0) | np.isin(solution.kept, constant))  # else rounding
    tests = {}
    for term, places in terms.items():
        added = effects[np.isin(solution.kept, places)]
        tests[":".join(term)] = fit.covariance.of_squares(float(added @ added), len(added))
    return tests


def partial_tests(fit: Fit) -> dict[str, Wald]:
    """Return the type 2 tests: each term after all those that do not contain it."""
    terms = term_columns(fit.sample.design)
    tests = {}
    for term, columns in terms.items():
        higher = _flatten(c for other, c in terms.items() if set(term) < set(other))
        if _touches_aliasing(fit, higher + columns):
            tests[":".join(term)] = _test_by_submodels(fit, higher, columns)
        else:
            rows = np.eye(len(fit.estimate.coef))[higher + columns]
            tests[":".join(term)] = _test_rows(fit, rows, given=len(higher))
    return tests


def term_directions(fit: Fit) -> dict[str, Array]:
    """Return orthonormal rows for what each term adds to all those that do not contain it."""
    terms = term_columns(fit.sample.design)
    directions = {}
    for term, columns in terms.items():
        higher = _flatten(places for other, places in terms.items() if set(term) < set(other))
        large = without(fit, higher) if higher else fit.subspace
        added, _ = large.beyond(without(fit, higher + columns))
        directions[":".join(term)] = added @ large.basis.T @ fit.subspace.basis
    return directions


def _touches_aliasing(fit: Fit, columns: list[int]) -> bool:
    """Return whether any of these columns may be part of a linear dependency among the columns."""
    null = fit.estimate.null
    constant = fit.estimate.constant
    return bool(null.size and (null[columns].any() or constant[columns].any()))


def _test_by_submodels(fit: Fit, higher: list[int], columns: list[int]) -> Wald:
    """Return the F-test of a term's ``columns``, in the model without the ``higher`` columns.

    It compares the spaces of two models, which works even if coefficients are aliased.
    """
    if not fit.is_least_squares:
        refuse_aliased(fit, "Tests of terms", "Remove them, or use f_test")
    full = fit.subspace
    small = without(fit, higher + columns)
    large = without(fit, higher) if higher else full
    given, given_effects = full.beyond(large)
    added, effects = large.beyond(small)
    directions = np.vstack([given, added @ large.basis.T @ full.basis])
    return wald(fit, directions, np.append(given_effects, effects), len(given))


def without(fit: Fit, columns: list[int]) -> Subspace:
    """Return the space of the model that lacks these columns."""
    design = fit.sample.design
    moments = fit.sample.moments
    constant = () if set(design.constant) & set(columns) else design.constant
    kept = np.setdiff1d(design.columns, columns).astype(int)
    return Subspace.of(moments, least_squares(moments, kept, constant).estimate)


def marginal(fit: Fit, centres: Mapping[str, Array]) -> dict[str, Wald]:
    """Return the type 3 tests: each term after all the others."""
    return {name: _test_rows(fit, rows) for name, rows in type_3_rows(fit, centres).items()}


def type_3_rows(fit: Fit, centres: Mapping[str, Array]) -> dict[str, Array]:
    """Return each term's contrasts, with sum-to-zero coding and numbers held at ``centres``."""
    remedy = " ".join([*(nest.advice for nest in fit.nests[:1]), "Use anova(fit, typ=2)"])
    refuse_aliased(fit, "Type 3 tests", remedy)
    design = fit.sample.design
    coded = design.sum_coded()
    regressors = design.regressors
    if design.margins:
        raise EslLinearError(
            "Type 3 tests are undefined when absorbed factors explain part of an interaction. "
            "Use typ=2."
        )
    if coded.width != design.width:
        raise EslLinearError("Type 3 tests need a full set of contrasts. Use typ=2.")
    rows = np.eye(design.width - 1)
    rows[np.ix_(regressors, regressors)] = np.linalg.inv(
        change_of_basis(design, coded)[np.ix_(regressors, regressors)]
    )
    interacting = {name for term in design.formula.terms if len(term) > 1 for name in term}
    for name, centre in centres.items():
        if name in interacting:
            rows = _recentre(coded, rows, name, centre)
        elif design.intercept_columns and (name,) in coded.terms:
            rows[design.intercept_columns] += centre @ rows[coded.terms[name,]]
    groups = {":".join(term): columns for term, columns in term_columns(coded).items()}
    if (constant := design.intercept_columns) and not design.absorbed:
        groups = {row_label("Intercept", groups): list(constant), **groups}
    return {name: rows[columns] for name, columns in groups.items()}


def _recentre(design: Design, rows: Array, name: str, centre: Array) -> Array:
    """Return the rows that give the coefficients once a variable is less its centre.

    They stay as they are if centring would change the model.
    """
    terms = set(map(frozenset, [*design.formula.terms, *([()] if design.constant else [])]))
    if not all(term - {name} in terms for term in terms):
        return rows
    regressors = design.regressors
    change = np.zeros((len(rows), len(rows)))
    # Centring is linear in the centre, so steps of 1 give it exactly however large the centre is.
    for step, size in zip(np.eye(len(centre)), centre):
        moved = change_of_basis(design, design, {name: -np.squeeze(step)})[:-1, :-1]
        change[np.ix_(regressors, regressors)] += (
            size * (moved - np.eye(len(rows)))[np.ix_(regressors, regressors)]
        )
    return rows + change @ rows


def refuse_aliased(fit: Fit, what: str, remedy: str) -> None:
    """Refuse a result that needs every coefficient."""
    if fit.estimate.null.size:
        raise EslLinearError(
            f"{what} are undefined with aliased columns, which occur when a combination of levels "
            f"has no rows: {listing(fit.aliased)}. {remedy}."
        )


def _test_rows(fit: Fit, rows: Array, given: int = 0) -> Wald:
    """Return the F-test that some contrasts are 0, taking the first ``given`` to be 0 already."""
    found = contrasts(fit, rows)
    return wald(fit, found.working @ fit.estimate.bread, found.values, given)


def _flatten(groups: Iterable[list[int]]) -> list[int]:
    """Return several lists of columns as one."""
    return [column for group in groups for column in group]


def collinear_terms(fit: Fit, threshold: float) -> dict[str, float]:
    """Return the terms whose variance is inflated by more than ``threshold``, and by how much.

    The inflation is GVIF^(1/df), which does not depend on a factor's reference level. Terms that
    read the same column of the data, such as x, x² and x:z, are not counted against each other:
    their correlation depends on the origin of x, and does no harm.
    """
    design = fit.sample.design
    bread = fit.estimate.bread
    moments = fit.sample.moments
    by_column = column_norms(bread.T * moments.spreads[:-1]) ** 2
    by_column[list(design.constant)] = 0
    # By Hadamard's inequality, a term is no more inflated than its worst column.
    if not (by_column > threshold).any():
        return {}
    estimated = np.count_nonzero(bread, axis=1) > 0
    columns = {term: [j for j in js if estimated[j]] for term, js in term_columns(design).items()}
    predictors = {term: _predictors_of(design, term) for term in columns}
    found = {}
    for term, places in columns.items():
        if by_column[places].max(initial=0) <= threshold:
            continue
        related = [t for t in columns if t != term and predictors[t] & predictors[term]]
        # Leaving columns out of the model projects their rows of the bread out of the others.
        left_out = linalg.orth(_unit_rows(bread[[j for t in related for j in columns[t]]]).T)
        root = bread[places] - bread[places] @ left_out @ left_out.T
        if len(places) > root.shape[1]:  # constraints tie the term's coefficients together
            continue
        with np.errstate(divide="ignore"):
            log_gvif = log_volume(moments.r[1:, places]) + log_volume(root.T)
        if (per_column := float(np.exp(log_gvif / len(places)))) > threshold:
            found[":".join(term)] = per_column
    return found


def _predictors_of(design: Design, term: Term) -> set[str]:
    """Return the columns of the data that a term reads."""
    return set(design.recipe.scope.columns_of(design.formula.variables[name] for name in term))


def _unit_rows(rows: Array) -> Array:
    """Return the rows scaled to length 1, with a row of zeros so that there is at least one."""
    return np.vstack([rows / column_norms(rows.T)[:, None], np.zeros(rows.shape[1])])


def log_volume(columns: Array) -> float:
    """Return log det(AᵀA) for the matrix A of these columns."""
    return 2 * np.log(np.abs(np.diag(triangular(columns)))).sum()
