"""Variance inflation by term, and what is left of a term after the others."""

import numpy as np

from esl_linear._data.table import combination
from esl_linear._estimation.fit import Fit
from esl_linear._inference.terms import term_columns
from esl_linear._linalg.least_squares import least_squares
from esl_linear._linalg.moments import triangular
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
