"""Per-row quantities, from a second pass over the blocks."""

from __future__ import annotations

import numpy as np

from esl_linear._data.table import Table, absorbed_part, combination
from esl_linear._design.design import Design
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array


def residuals(design: Design, estimate: Estimate, table: Table) -> Array:
    """y − ŷ for the rows used."""
    return combination(design, table, estimate.origin, estimate.residual_coef)


def predictions(design: Design, estimate: Estimate, table: Table) -> Array:
    """ŷ for the rows used."""
    values = combination(design.pooled, table, estimate.origin, np.append(estimate.coef, 0))
    return values + absorbed_part(design, table, estimate.residual_coef) + estimate.origin[-1]
