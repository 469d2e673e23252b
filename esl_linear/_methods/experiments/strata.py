"""Error strata: a variance for each size of unit in a balanced experiment."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from esl_linear._checks import listing
from esl_linear._formula.design.design import MAX_CELLS
from esl_linear._inference.covariance.base import Covariance, Reference, Wald, f_pvalue
from esl_linear._inference.covariance.kinds import register_kind
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._methods.experiments.layout import ORTHOGONAL, Layout
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_NO_SHARE = 1e-16  # of a contrast's squared length
NO_ERROR = (
    "the response does not vary at all in the error stratum that is needed. This happens when the "
    "responses of every subject have the same total, as shares and ranks do."
)


@dataclass(frozen=True, kw_only=True)
class Designed(Sandwich):
    """A covariance that follows from the ``Error`` term. Its F-tests have sums of squares."""

    names: tuple[str, ...]  # of the terms in Error
    caution: str | None = None  # how the design was read, if it might be meant otherwise
    df_name = "Satterthwaite's"
    f_denominator = "stratum"
    f_name = "F"

    @property
    def cov_type(self) -> str:
        return "strata"

    @property
    def reminder(self) -> str | None:
        return self.caution

    @property
    def why_no_new_responses(self) -> str:
        return f"under error strata, their variance depends on whether the {self.names[0]} is new."

    def cautions(self, directions: Array) -> list[str]:
        cautions = super().cautions(directions)
        if (
            not self._is_empty
            and (np.isnan(self.variances(directions)) & ~self.unknown(directions)).any()
        ):
            cautions.append(f"Some standard errors are NaN, as {NO_ERROR}")
        return cautions

    def same_kind(self, other: Covariance) -> bool:
        return isinstance(other, Designed) and other.names[0] == self.names[0]

    def chi_square_pvalue(self, statistic: float, test: Wald) -> float:
        return super().chi_square_pvalue(
            statistic * test.epsilon, test._replace(df=test.degrees[0])
        )


@register_kind("strata")
@dataclass(frozen=True, kw_only=True)
class Strata(Designed):
    """Var(y) = Σ σₛ²Pₛ, for the projection Pₛ on each stratum, as in R's ``aov``."""

    parts: Array  # UᵀPU, for the grand mean and then each stratum
    expected: Array  # each part's variance, as a combination of the strata's
    squares: Array  # the RSS in each stratum
    freedom: Array  # and its degrees of freedom

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: Any) -> Covariance:
        return cls.of(scores, *read_layout(scores)).of_factors(scores)

    @classmethod
    def of(cls, scores: Scores, layout: Layout, columns: Array) -> Strata:
        """The covariance, from the rows of [U, e]."""
        grams = np.array([part.T @ part for part in layout.split(columns)])
        parts = grams[:, :-1, :-1]
        _refuse_overlap(scores, layout, parts)
        freedom = layout.dimensions - np.trace(parts[1:], axis1=1, axis2=2).round()
        # The grand mean holds the error of every term.
        whole = np.linalg.solve(layout.containment.round().T, np.ones(len(freedom)))
        expected = np.vstack([whole, np.eye(len(freedom))])
        variances = expected @ np.where(freedom > 0, quotient(grams[1:, -1, -1], freedom), 0)

        def meat(axes: Array) -> Array:
            return np.einsum("s,sij->ij", variances, (own := parts @ axes).swapaxes(1, 2) @ own)

        return cls.of_meat(
            scores,
            meat(np.eye(scores.width)),
            meat,
            kind="strata",
            reference=Reference(scores.df_resid),
            names=tuple(layout.names),
            caution=" ".join(filter(None, [layout.subjects_note, _caution(layout)])) or None,
            floor=rounding_variance(scores),
            parts=parts,
            expected=expected,
            squares=grams[1:, -1, -1],
            freedom=freedom,
        )

    def of_factors(self, scores: Scores) -> Strata:
        """This covariance, unless a slope would be tested against the error of all the levels."""
        sample, (units, *inner) = scores.sample, scores.design.formula.strata
        for column in {column for term in inner for column in term}.difference(units):
            own = sample.predictors.get(column)
            if own and own.levels is None and not (own.few and len(own.few) <= 2):
                raise EslLinearError(
                    f"{column} is a number in the terms, but Error takes it as a factor. Write "
                    f"C({column}), and test its trend by "
                    f"marginal_means({column!r}).contrast('poly'). Or leave out the Error term, "
                    f"and use fit(cluster={self.names[0]!r})."
                )
        return self

    @property
    def description(self) -> str:
        return f"by error strata ({', '.join(self.names)})"

    @property
    def pools_variances(self) -> bool:
        return True

    def error_rows(self, estimate: Any) -> dict[str, tuple[float, float]]:
        """The df and the sum of squares of each stratum that has any."""
        names = (*(f"Error({name})" for name in self.names), "Residual")
        return {n: (df, ss) for n, df, ss in zip(names, self.freedom, self.squares) if df}

    @property
    def why_unseen(self) -> str:
        return (
            "the model's terms use up an error stratum, so nothing estimates its variance. Write "
            "blocks either as a term, y ~ block + a + Error(block:a), or in Error(block/a)."
        )

    def unknown(self, directions: Array) -> Array:
        return np.abs(self._shares(directions)) @ (self.freedom == 0) > 0

    def reference_of(self, directions: Array) -> Reference:
        """Satterthwaite's: (Σ vₛ)² / Σ (vₛ² / dfₛ), for the variance vₛ from each stratum."""
        known = self.freedom > 0
        parts = self._shares(directions)[:, known] * (self.squares[known] / self.freedom[known])
        parts = quotient(parts, parts.sum(axis=1, keepdims=True))
        return replace(
            self.reference, df=quotient(1, parts**2 @ (1 / self.freedom[known])).round(9)
        )

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """The ratio of mean squares. Across strata it is Wald's F, on the fewest df of any."""
        tested, effects = basis[:, given:], effects[given:]
        squares, df = float(effects @ effects), len(effects)
        if self.unknown(tested.T).any():
            return self.no_test(df, squares, f"There is no F-test, as {self.why_unseen}")
        if self._is_empty:
            return self.no_test(df, squares)
        variances, axes = np.linalg.eigh(self.between(tested.T))
        if (variances <= self._rounding((tested @ axes).T)).any():
            return self.no_test(df, squares, f"There is no F-test, as {NO_ERROR}")
        fvalue = float(quotient(np.square(effects @ axes), variances).mean())
        df_denom = float(self.reference_of((tested @ axes).T).df.min())
        test = Wald(fvalue, float(f_pvalue(fvalue, df, df_denom)), df, squares, None, df_denom)
        return test._replace(error_squares=float(variances.mean()) * df_denom)

    def _shares(self, directions: Array) -> Array:
        """Each contrast's variance, as a combination of the strata's."""
        shares = np.square(directions @ self.parts).sum(axis=2).T
        shares[shares < _NO_SHARE * shares.sum(axis=1, keepdims=True)] = 0
        return shares @ self.expected


def rounding_variance(scores: Scores) -> float:
    """Return the most variance that storing the responses as float64 can put into a stratum."""
    return float(scores.sample.moments.rounding[-1] ** 2)


def read_layout(scores: Scores) -> tuple[Layout, Array]:
    """The layout of a fit's rows, and those rows of [U, e]."""
    sample = scores.sample
    table = sample.source.table_if_held()
    if table is None or sample.weighted or sample.counts.copies or not sample.has_constant:
        raise EslLinearError(
            "Error strata need an intercept, and unchanged rows in memory, without weights. Or "
            "leave out the Error term, and use fit(cluster=...)."
        )
    if table.n_used * scores.width > MAX_CELLS // 4:
        raise EslLinearError(
            f"Error strata take at most {MAX_CELLS // 4:,} rows times coefficients. Leave out the "
            "Error term, and use fit(cluster=...)."
        )
    columns = np.empty((table.n_used, scores.width + 1))
    for span, basis, resid in scores.blocks(table):
        columns[span, :-1], columns[span, -1] = basis.T, resid
    design = scores.design
    return Layout(table, design.formula.strata, design.recipe.columns(False)).checked(), columns


def _refuse_overlap(scores: Scores, layout: Layout, parts: Array) -> None:
    """Least squares is the right estimate only if each stratum's part of it is a projection."""
    misfit = np.hstack(list(parts @ parts - parts))
    if np.abs(misfit).max() < ORTHOGONAL:
        return
    design, moments = scores.design, scores.sample.moments.about(scores.estimate.origin)
    columns = moments.r[:, :-1].T @ moments.r[:, :-1] @ scores.estimate.bread  # in terms of U
    spread = column_norms((columns @ misfit).T) > ORTHOGONAL * column_norms(columns.T)
    terms = listing(":".join(term) for term, own in design.terms.items() if spread[own].any())
    raise layout.not_orthogonal(
        f"the effect of {terms} is partly in one and partly in another, as with incomplete blocks "
        "or a covariate that changes within subjects. Use a mixed model"
    )


def _caution(layout: Layout) -> str | None:
    if layout.terms[1:] or not layout.within or layout.replicates < 2:
        return None
    subject, crossed = layout.names[0], "*".join(layout.within)
    return (
        f"Each {subject} has {layout.replicates} rows in each condition, and the tests take the "
        f"effects to be the same in every {subject}. If they may vary, write "
        f"Error({subject}/({crossed}))."
    )
