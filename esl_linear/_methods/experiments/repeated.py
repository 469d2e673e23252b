"""Repeated measures: each subject's errors have one covariance matrix, of any shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import linalg, special

from esl_linear._checks import listing, warn
from esl_linear._inference.covariance.base import Covariance, Reference, Wald, f_pvalue
from esl_linear._inference.covariance.kinds import register_kind
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Fit
from esl_linear._inference.terms import term_directions
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import quotient
from esl_linear._methods.experiments.layout import ORTHOGONAL, count_of
from esl_linear._methods.experiments.strata import (
    Designed,
    SplitFit,
    Strata,
    shared_fields,
    split_fit,
)
from esl_linear._results.anova_table import NotedTable, noted_table
from esl_linear._types import Array

_FIRST_SKETCH = 8  # random combinations of the subjects' profiles


@register_kind("repeated")
@dataclass(frozen=True, kw_only=True)
class RepeatedMeasures(Designed):
    """The meat is Σ UᵢᵀSUᵢ, for the rows Uᵢ of subject i and the residuals' covariance S.

    No test assumes that S is spherical: each contrast has the variance that it shows among the
    subjects, and each F-test has Greenhouse and Geisser's (1959) correction. The conditions are
    held in Helmert's orthonormal coordinates, of which the first is the subject's mean.
    """

    within: tuple[str, ...]
    profiles: Array  # a few matrices, conditions × rank, whose products sum as those of the Uᵢ do
    among_conditions: Array  # S
    freedom: Array  # aᵀ·freedom·a is the df of a unit contrast a of the conditions
    df_name = "the subjects'"

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: object) -> Covariance:
        """Return this covariance if the design has repeated measures, or else that of strata."""
        split = split_fit(scores)
        if split.layout.is_repeated_measures and not split.layout.has_trials and split.freedom[0]:
            return cls.of(scores, split)
        return Strata.of(scores, split)

    @classmethod
    def of(cls, scores: Scores, split: SplitFit) -> RepeatedMeasures:
        """Return the covariance of a fit in which each subject has one row in each condition."""
        layout = split.layout
        subjects = count_of(layout.subjects)
        conditions = count_of(layout.conditions)
        rows = split.columns[np.argsort(layout.cells)].reshape(subjects, conditions, -1)
        # With the subjects' means apart, a large variance between them costs no digits.
        rows = linalg.helmert(conditions, full=True) @ rows
        profiles = _compress(rows[..., :-1])
        freedom = subjects * np.eye(conditions) - _sum_of_products(profiles)
        sizes, axes = np.linalg.eigh(freedom)
        scaled = rows[..., -1] @ (axes / np.sqrt(np.maximum(sizes, 1)) @ axes.T)
        among = scaled.T @ scaled

        def meat(axes: Array) -> Array:
            """Return Σ UᵢᵀSUᵢ along some axes."""
            turned = profiles @ axes
            return np.tensordot(turned, among @ turned, axes=([0, 1], [0, 1]))

        return cls.of_meat(
            scores,
            meat(np.eye(scores.width)),
            meat,
            kind="repeated",
            within=tuple(layout.within),
            profiles=profiles,
            among_conditions=among,
            freedom=freedom,
            **shared_fields(scores, split, repeated=True),
        )

    @property
    def description(self) -> str:
        return f"that of repeated measures, with {listing(self.within)} within each {self.names[0]}"

    @property
    def f_test_note(self) -> str:
        return (
            "Each F has its own error term. Its p-value uses the corrected df, which are df and "
            "df_denom times Greenhouse and Geisser's epsilon."
        )

    def error_rows(self, estimate: Estimate) -> dict[str, tuple[float, float]]:
        """Return no rows: the pooled residual is no term's error."""
        return {}

    def test_columns(self, tests: Collection[Wald]) -> dict[str, list[float]]:
        return super().test_columns(tests) | {
            "sum_sq_error": [test.error_squares for test in tests],
            "epsilon": [test.epsilon for test in tests],
            "df_corrected": [test.degrees[0] for test in tests],
            "df_denom_corrected": [test.degrees[1] for test in tests],
        }

    def reference_of(self, directions: Array) -> Reference:
        """Return t, with the subjects' degrees of freedom for each contrast of the conditions."""
        weighted, lengths = np.zeros((2, len(directions)))
        for profile in self.profiles:
            loads = directions @ profile.T
            weighted += np.einsum("ij,ij->i", loads @ self.freedom, loads)
            lengths += np.einsum("ij,ij->i", loads, loads)
        return replace(self.reference, df=quotient(weighted, lengths).round(9))

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Return the ratio of mean squares, with both its df times ε = tr(V)² / (q·tr V²)."""
        tested = basis[:, given:]
        squares = float(np.square(effects[given:]).sum())
        df = tested.shape[1]
        if self._is_empty:
            return self.no_test(df, squares)
        variances = self.between(tested.T)
        expected_squares = float(np.trace(variances))  # under the null hypothesis
        if expected_squares <= self._rounding_error(tested.T).sum():
            return self.without_error(df, squares)
        fvalue = squares / expected_squares
        epsilon = min(_effective_rank(variances) / df, 1.0)
        # Box's (1954) approximation gives the error its df, here before the correction.
        error = _sum_of_products(self.profiles @ tested) @ self.among_conditions
        subject_df = self.reference_of(tested.T).df.mean()
        df_denom = round(float(subject_df * _effective_rank(error) / epsilon), 6)
        return Wald(
            fvalue,
            float(f_pvalue(fvalue, df * epsilon, df_denom * epsilon)),
            df,
            squares,
            df_denom=df_denom,
            epsilon=round(epsilon, 14),
            error_squares=expected_squares / df * df_denom,
        )

    def sphericity(self, fit: Fit) -> NotedTable:
        """Return Mauchly's test and the two corrections, for each term within subjects."""
        rows = {}
        projections = []
        notes = [
            "A small p-value is evidence against sphericity. anova() applies epsilon_gg whatever "
            "the test says, since it has little power. epsilon_hf is Huynh and Feldt's, at most 1."
        ]
        for name, directions in term_directions(fit).items():
            sizes, axes = np.linalg.eigh(_sum_of_products(self.profiles @ directions.T))
            contrasts = axes[:, sizes > ORTHOGONAL]  # of the conditions
            count = contrasts.shape[1]
            if not count or np.linalg.norm(contrasts[0]) > ORTHOGONAL**0.5:
                continue  # the term is aliased, or compares the subjects' means
            projections.append(contrasts @ contrasts.T)
            df = round(np.trace(contrasts.T @ self.freedom @ contrasts) / count, 9)
            variances = np.linalg.eigvalsh(contrasts.T @ self.among_conditions @ contrasts)
            rows[name] = [*_mauchly(variances, df, len(contrasts)), *_epsilons(variances, df)]
            if count == 1:
                notes.append(f"{name} has one contrast, so it is spherical and needs no test.")
            elif math.isnan(rows[name][1]):
                notes.append(
                    f"Mauchly's test of {name} is NaN, because its {count} contrasts do not vary "
                    f"independently among the subjects, who leave {df:g} degrees of freedom."
                )
                warn(notes[-1])
        # Projections commute unless two terms share part of a contrast.
        pairs = itertools.combinations(projections, 2)
        if any(np.abs(a @ b - b @ a).max() > ORTHOGONAL**0.5 for a, b in pairs):
            notes.append(
                "The terms within subjects are not orthogonal, as when a combination of levels has "
                "no rows. These epsilons are those of anova(typ=2), and other types may differ."
            )
        columns = ["W", "p-value", "epsilon_gg", "epsilon_hf"]
        table = pd.DataFrame(list(rows.values()), list(rows), columns, dtype=float)
        notes += fit.sample.counts.dropped_notes()
        return noted_table(table, "Mauchly's tests of sphericity", notes)


def _mauchly(variances: Array, df: float, conditions: int) -> tuple[float, float]:
    """Return Mauchly's W and its p-value, from the eigenvalues of the contrasts' covariance.

    The p-value is the χ² series of Anderson (2003, section 10.7.4) as R computes it, which has the
    number of ``conditions`` in one place where the book has the number of contrasts.
    """
    p = len(variances)
    if p == 1:
        return 1.0, math.nan
    if df < p or not variances.min() > ORTHOGONAL**1.5 * variances.max():
        return math.nan, math.nan
    log_w = float(np.log(variances / variances.mean()).sum())
    rho = 1 - (2 * p**2 + p + 2) / (6 * p * df)
    cubic = 2 * p**3 + 6 * p**2 + 3 * conditions + 2
    weight = (p + 2) * (p - 1) * (p - 2) * cubic / (288 * (df * p * rho) ** 2)
    chi_df = p * (p + 1) / 2 - 1
    first, second = special.chdtrc([chi_df, chi_df + 4], max(-df * rho * log_w, 0))
    return math.exp(log_w), min(float(first + weight * (second - first)), 1.0)


def _epsilons(variances: Array, df: float) -> tuple[float, float]:
    """Return Greenhouse and Geisser's ε, and Huynh and Feldt's in Lecoutre's (1991) form."""
    p = len(variances)
    rank = _effective_rank(np.diag(variances))
    if df - rank < ORTHOGONAL:  # so few subjects say nothing against sphericity
        return rank / p, 1.0
    return rank / p, min(((df + 1) * rank - 2) / (p * (df - rank)), 1.0)


def _effective_rank(matrix: Array) -> float:
    """Return tr(A)² / tr(A²): how many equal eigenvalues would give the same spread."""
    matrix = quotient(matrix, np.trace(matrix))
    return float(quotient(1, np.sum(matrix * matrix.T)))


def _sum_of_products(matrices: Array) -> Array:
    """Return Σ MᵢMᵢᵀ for a stack of matrices."""
    return np.tensordot(matrices, matrices, axes=([0, 2], [0, 2]))


def _compress(profiles: Array) -> Array:
    """Return a shorter stack of matrices with the same sums of products as the subjects' stack.

    One is left for each column of the model that varies between subjects.
    """
    flat = profiles.reshape(len(profiles), -1)
    # Their span is found from a few random combinations (Halko, Martinsson and Tropp 2011).
    rng = np.random.default_rng(0)
    count = _FIRST_SKETCH
    while True:
        sketch = flat @ rng.standard_normal((flat.shape[1], count))
        span, sizes, _ = np.linalg.svd(sketch, full_matrices=False)
        span = span[:, sizes > ORTHOGONAL * sizes[0]]
        if span.shape[1] <= count // 2:
            return (span.T @ flat).reshape(-1, *profiles.shape[1:])
        count *= 4
