"""Repeated measures: each subject's errors have one covariance matrix, of any shape."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from esl_linear._checks import listing
from esl_linear._inference.covariance.base import Covariance, Reference, Wald, f_pvalue
from esl_linear._inference.covariance.kinds import register_kind
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.moments import quotient
from esl_linear._methods.experiments.layout import ORTHOGONAL, Layout
from esl_linear._methods.experiments.strata import (
    NO_ERROR,
    Designed,
    Strata,
    read_layout,
    rounding_variance,
)
from esl_linear._types import Array


@register_kind("repeated")
@dataclass(frozen=True, kw_only=True)
class RepeatedMeasures(Designed):
    """The meat is Σ UᵢᵀSUᵢ, for the rows Uᵢ of subject i and the residuals' covariance S.

    No test assumes that S is spherical: each contrast has the variance that it shows among the
    subjects, and each F-test has Greenhouse and Geisser's correction.
    """

    within: tuple[str, ...]
    profiles: Array  # a few matrices, conditions × rank, whose products sum as those of the Uᵢ do
    among_conditions: Array  # S
    freedom: Array  # aᵀ·freedom·a is the df of a unit contrast a of the conditions

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: Any) -> Covariance:
        """This covariance if the design has repeated measures, and otherwise that of its strata."""
        layout, columns = read_layout(scores)
        strata = Strata.of(scores, layout, columns)
        if layout.is_repeated_measures and strata.freedom[0]:
            return cls.of(scores, layout, columns)
        return strata.of_factors(scores)

    @classmethod
    def of(cls, scores: Scores, layout: Layout, columns: Array) -> RepeatedMeasures:
        """The covariance, from the rows of [U, e]."""
        subjects, conditions = layout.cells[0].max() + 1, layout.conditions.max() + 1
        rows = columns[np.lexsort((layout.conditions, layout.cells[0]))]
        # With the subjects' means apart, a large variance between them costs no digits.
        rows = linalg.helmert(conditions, full=True) @ rows.reshape(subjects, conditions, -1)
        profiles, resid = _compressed(rows[..., :-1]), rows[..., -1]
        freedom = subjects * np.eye(conditions) - np.einsum("rik,rjk->ij", profiles, profiles)
        sizes, axes = np.linalg.eigh(freedom)
        scaled = resid @ (axes / np.sqrt(np.maximum(sizes, 1)) @ axes.T)
        among = scaled.T @ scaled

        def meat(axes: Array) -> Array:
            return ((own := profiles @ axes).swapaxes(1, 2) @ among @ own).sum(axis=0)

        return cls.of_meat(
            scores,
            meat(np.eye(scores.width)),
            meat,
            kind="repeated",
            reference=Reference(scores.df_resid),
            names=tuple(layout.names),
            caution=layout.subjects_note,
            floor=rounding_variance(scores),
            within=tuple(layout.within),
            profiles=profiles,
            among_conditions=among,
            freedom=freedom,
        )

    @property
    def description(self) -> str:
        return f"that of repeated measures, with {listing(self.within)} within each {self.names[0]}"

    df_name = "the subjects'"

    @property
    def f_test_note(self) -> str:
        return (
            "Each F has its own error. Its p-value uses the corrected df, which are df and "
            "df_denom times Greenhouse and Geisser's epsilon."
        )

    def error_rows(self, estimate: Any) -> dict[str, tuple[float, float]]:
        """Return no rows: the pooled residual is no term's error."""
        return {}

    def test_columns(self, tests: Any) -> dict[str, list[float]]:
        return super().test_columns(tests) | {
            "sum_sq_error": [test.error_squares for test in tests],
            "epsilon": [test.epsilon for test in tests],
            "df_corrected": [test.degrees[0] for test in tests],
            "df_denom_corrected": [test.degrees[1] for test in tests],
        }

    def reference_of(self, directions: Array) -> Reference:
        loads = self.profiles @ directions.T
        df = quotient(np.einsum("rin,rin->n", self.freedom @ loads, loads), (loads**2).sum((0, 1)))
        return replace(self.reference, df=df.round(9))

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """The ratio of mean squares, with both its df times ε = tr(V)² / (q·tr V²)."""
        tested, effects = basis[:, given:], effects[given:]
        squares, df = float(effects @ effects), len(effects)
        if self._is_empty:
            return self.no_test(df, squares)
        variances = self.between(tested.T)
        if np.trace(variances) <= self._rounding(tested.T).sum():
            return self.no_test(df, squares, f"There is no F-test, as {NO_ERROR}")
        fvalue = float(quotient(squares, np.trace(variances)))
        epsilon = min(_effective_rank(variances) / df, 1.0)
        loads = self.profiles @ tested
        error = np.einsum("rin,rjn->ij", loads, loads) @ self.among_conditions
        df_denom = round(
            self.reference_of(tested.T).df.mean() * _effective_rank(error) / epsilon, 6
        )
        pvalue = float(f_pvalue(fvalue, df * epsilon, df_denom * epsilon))
        return Wald(
            fvalue,
            pvalue,
            df,
            squares,
            None,
            float(df_denom),
            epsilon=round(epsilon, 14),
            error_squares=float(np.trace(variances)) / df * df_denom,
        )


def _effective_rank(matrix: Array) -> float:
    """How many equal eigenvalues would give a sum of squares with the same spread."""
    matrix = quotient(matrix, np.trace(matrix))
    return float(quotient(1, np.sum(matrix * matrix.T)))


def _compressed(profiles: Array) -> Array:
    """As few matrices as have the same sums of products: one for each column between subjects."""
    triangle = np.linalg.qr(profiles.reshape(len(profiles), -1), mode="r")
    _, sizes, axes = np.linalg.svd(triangle, full_matrices=False)
    kept = sizes > ORTHOGONAL * sizes[0]
    return (sizes[kept, None] * axes[kept]).reshape(-1, *profiles.shape[1:])
