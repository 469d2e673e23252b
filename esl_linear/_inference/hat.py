"""Blocks of the hat matrix and of the residuals' covariance."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._data.table import Table, matrix
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import column_norms
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

MAX_ROWS = 10_000


def hat_block(fit: Fit, rows: object) -> pd.DataFrame:
    """Return the hat matrix H = Z T Tᵀ Zᵀ W among the rows with these labels, or among all."""
    table, _, basis = _rows_of_block(fit, rows, "hat_matrix")
    hat = _unweighted_hat(fit, table, basis)
    hat *= table.weights
    return pd.DataFrame(hat, table.index, table.index, copy=False)


def residual_covariance(fit: Fit, rows: object) -> pd.DataFrame:
    """Return the covariance of the residuals of the rows with these labels, or of all.

    It is σ̂²(I − H)W⁻¹(I − H)ᵀ, which is σ̂²(W⁻¹ − Z T diag(2 − f) Tᵀ Zᵀ) for the shrinkage f.
    """
    table, positions, basis = _rows_of_block(fit, rows, "resid_cov")
    if fit.estimate.shrunken:  # in least squares, f is 1
        r = fit.sample.moments.about(fit.estimate.origin).r
        basis *= np.sqrt(2 - column_norms(r[:, :-1] @ fit.estimate.bread) ** 2)
    block = _unweighted_hat(fit, table, basis)
    same = np.nonzero(positions[:, None] == positions)
    block[same] = np.minimum(block[same] - 1 / table.weights[same[0]], 0)
    block *= -fit.sigma2
    return pd.DataFrame(block, table.index, table.index, copy=False)


def _unweighted_hat(fit: Fit, table: Table, basis: Array) -> Array:
    """Return the hat matrix among the table's rows, with each column over its weight: HW⁻¹.

    ``basis`` holds those rows of the orthonormalised predictors.
    """
    products = basis @ basis.T
    if table.n_used:
        products += fit.sample.design.within.hat(table.values, table.at())
    return products


def _rows_of_block(fit: Fit, rows: object, what: str) -> tuple[Table, Array, Array]:
    """Return the labelled rows' table, positions and orthonormalised predictors.

    Raise if there are too many for the square matrix that ``what`` names.
    """
    fit.sample.refuse_repeats(
        f"{what} has a row and a column for each observation",
        "Use leverage for the diagonal of the hat matrix, or fit the repeated rows.",
    )
    table = fit.sample.source.table(what)
    positions = np.arange(table.n_used) if rows is None else _positions_of_labels(table.index, rows)
    if len(positions) > MAX_ROWS:
        raise EslLinearError(
            f"{what} would have {len(positions):,} rows and columns; the limit is {MAX_ROWS:,}. "
            "Pass rows=[labels] for a block, or use leverage for the diagonal of the hat matrix."
        )
    table = table.subset(positions)
    basis = matrix(fit.sample.design, table, fit.estimate.origin)[:, :-1] @ fit.estimate.bread
    return table, positions, basis


def _positions_of_labels(index: pd.Index, rows: Any) -> Array:
    """Return the positions of one index label or a list of them, or raise if one is absent."""
    if isinstance(rows, slice):
        raise EslLinearError("rows takes index labels, not a slice. Use resid.index[start:stop].")
    labels = list(rows) if pd.api.types.is_list_like(rows) else [rows]
    if labels and pd.api.types.is_bool(labels[0]) and index.dtype.kind != "b":
        raise EslLinearError("rows takes index labels, not a mask. Use data.index[mask].")
    if not all(map(pd.api.types.is_hashable, labels)):
        raise EslLinearError("rows takes one flat list of index labels, such as rows=[3, 7].")
    wanted: Any = labels
    positions = index.get_indexer_for(wanted)
    if (positions < 0).any():
        absent = [label for label, at in zip(labels, index.unique().get_indexer(wanted)) if at < 0]
        raise EslLinearError(
            f"No row used has the label {listing(absent)}. rows takes labels from resid.index; "
            "rows that were dropped have none."
        )
    return positions
