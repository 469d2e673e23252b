"""Variance inflation by term, and what is left of a term after the others."""

import numpy as np
from scipy import linalg

from esl_linear._data.table import combination
from esl_linear._design.design import Design
from esl_linear._estimation.fit import Fit
from esl_linear._formula.formula import Term
from esl_linear._inference.terms import term_columns
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import column_norms, triangular
from esl_linear._types import Array


def inflation(fit: Fit, centred: bool) -> dict[str, tuple[float, int]]:
    """Each term's GVIF and df: det(XⱼᵀXⱼ) times the determinant of its block of (XᵀX)⁻¹."""
    moments, root = fit.sample.moments.pooled, fit.estimate.bread
    if centred:
        columns = moments.r[1:]
    else:
        columns, root = moments.about(np.zeros(moments.width)).r, fit.estimate.in_data_units(root)
    return {
        ":".join(term): (np.exp(_log_volume(columns[:, own]) + _log_volume(root[own].T)), len(own))
        for term, own in term_columns(fit.sample.design).items()
    }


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
    estimated = bread.any(axis=1)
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
            log_gvif = _log_volume(moments.r[1:, places]) + _log_volume(root.T)
        if (per_column := float(np.exp(log_gvif / len(places)))) > threshold:
            found[":".join(term)] = per_column
    return found


def _predictors_of(design: Design, term: Term) -> set[str]:
    """Return the columns of the data that a term reads."""
    return set(design.recipe.scope.columns_of(design.formula.variables[name] for name in term))


def _unit_rows(rows: Array) -> Array:
    """Return the rows scaled to length 1, with a row of zeros so that there is at least one."""
    return np.vstack([rows / column_norms(rows.T)[:, None], np.zeros(rows.shape[1])])


def _log_volume(columns: Array) -> float:
    return 2 * np.log(np.abs(np.diag(triangular(columns)))).sum()


def added_variable(fit: Fit, own: list[int]) -> tuple[Array, float]:
    """A term's residual after the other columns, for each row; and its slope in the fit.

    A term of several columns stands for its contribution Xⱼβ̂ⱼ, whose slope is 1.
    """
    design, params = fit.sample.design, np.nan_to_num(fit.estimate.params)
    transform = np.eye(design.width)
    transform[-1, -1], transform[own, -1] = 0, params[own] if len(own) > 1 else 1
    constant = () if set(design.constant) & set(own) else design.constant
    moments = fit.sample.moments.about(fit.sample.moments.origin * bool(constant))
    others = np.setdiff1d(design.columns, own).astype(int)
    estimate = least_squares(moments.combine(transform), others, constant).estimate
    origin = np.append(estimate.origin[:-1], 0)
    table = fit.sample.source.table("plot_partial")
    rest = combination(design, table, origin, transform @ estimate.residual_coef)
    return rest, 1.0 if len(own) > 1 else float(params[own[0]])
