"""Error strata: a variance for each size of unit in a balanced experiment."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import listing, warn
from esl_linear._data.sample import Sample
from esl_linear._formula.design.design import MAX_CELLS
from esl_linear._formula.syntax import spelling
from esl_linear._inference.covariance.base import Covariance, Reference, Wald, f_pvalue
from esl_linear._inference.covariance.kinds import register_kind
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Fit
from esl_linear._inference.terms import row_label
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._methods.experiments import advice
from esl_linear._methods.experiments.layout import ORTHOGONAL, CellMeans, Layout, count_of
from esl_linear._results.anova_table import NotedTable, noted_table
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_NO_SHARE = 1e-16  # of a contrast's squared length
_NO_ERROR = (
    "the response does not vary at all in the error stratum that is needed. This happens when the "
    "responses of every subject have the same total, as shares and ranks do."
)


@dataclass(frozen=True, kw_only=True)
class Designed(Sandwich):
    """A covariance that follows from the ``Error()`` term. Its F-tests have sums of squares."""

    names: tuple[str, ...]  # of the terms in Error()
    caution: str | None = None  # how the design was read, if it might be meant otherwise
    sources: tuple[str, ...] = ()  # the names of the variance components
    components: Array | None = None  # their estimates, which may be negative; older files lack them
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
        within_rounding = np.isnan(self.variances(directions)) & ~self.lacks_standard_error(
            directions
        )
        if within_rounding.any() and not self._is_empty:
            cautions.append(f"Some standard errors are NaN, because {_NO_ERROR}")
        return cautions

    def same_kind(self, other: Covariance) -> bool:
        return isinstance(other, Designed) and other.names[0] == self.names[0]

    def chi_square_pvalue(self, statistic: float, test: Wald) -> float:
        corrected = test._replace(df=test.degrees[0])
        return super().chi_square_pvalue(statistic * test.epsilon, corrected)

    def without_error(self, df: int, squares: float) -> Wald:
        """Return a test that has no F, because its error is nothing but rounding."""
        return self.no_test(df, squares, f"There is no F-test, because {_NO_ERROR}")

    def sphericity(self, fit: Fit) -> NotedTable:
        """Return Mauchly's tests, which only a fit of repeated measures has."""
        raise EslLinearError(
            "sphericity() is for repeated measures, and this fit is by error strata. It needs a "
            f"factor that varies within each {self.names[0]}, the term Error(subject) or "
            "Error(subject/(a*b)), and fit() without inference='textbook'."
        )

    def variance_components(self, fit: Fit) -> NotedTable:
        """Return the table of each stratum's own variance, and its share of the total."""
        if self.components is None:
            raise EslLinearError(
                "This fit was saved without its variance components. Fit the model again."
            )
        estimates = pd.Series(self.components, self.sources)
        variances = estimates.clip(lower=0)
        table = pd.DataFrame({"variance": variances, "share": variances / variances.sum()})
        notes = ["Each variance is estimated from the mean squares of the error strata."]
        notes += [
            f"The estimate for {name} is negative, {value:.4g}, so it is shown as 0."
            for name, value in estimates[estimates < 0].items()
        ]
        if estimates.isna().any():
            notes.append(
                f"The variance of {listing(estimates.index[estimates.isna()])} is NaN, because the "
                "model's terms use up the degrees of freedom that it needs. The shares omit it."
            )
            warn(notes[-1])
        notes += fit.sample.counts.dropped_notes()
        title = f"Variance components of {fit.sample.design.formula.response.name}"
        return noted_table(table, title, notes)


@register_kind("strata")
@dataclass(frozen=True, kw_only=True)
class Strata(Designed):
    """Var(y) = Σ σₛ²Pₛ, for the projection Pₛ on each stratum, as in R's ``aov`` (Nelder 1965)."""

    parts: Array  # UᵀPU, for the grand mean and then each stratum
    expected: Array  # each part's variance, as a combination of the strata's
    squares: Array  # the residual sum of squares in each stratum
    freedom: Array  # and its degrees of freedom

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: object) -> Covariance:
        return cls.of(scores, split_fit(scores))

    @classmethod
    def of(cls, scores: Scores, split: SplitFit) -> Strata:
        """Return the covariance of a fit that has been split into its strata."""
        _require_factors(scores.sample, split.layout)
        # The grand mean holds the error of every term.
        containment = split.layout.containment.round()
        grand_mean = np.linalg.solve(containment.T, np.ones(len(containment)))
        expected = np.vstack([grand_mean, np.eye(len(containment))])
        variances = expected @ np.nan_to_num(split.mean_squares)

        def meat(axes: Array) -> Array:
            """Return Σ σₛ²UᵀPₛU along some axes."""
            projected = split.parts @ axes
            return np.tensordot(variances, projected.swapaxes(1, 2) @ projected, axes=1)

        return cls.of_meat(
            scores,
            meat(np.eye(scores.width)),
            meat,
            kind="strata",
            parts=split.parts,
            expected=expected,
            squares=split.squares,
            freedom=split.freedom,
            **shared_fields(scores, split, repeated=False),
        )

    @property
    def description(self) -> str:
        return f"by error strata ({', '.join(self.names)})"

    @property
    def pools_variances(self) -> bool:
        return True

    def error_rows(self, estimate: Estimate) -> dict[str, tuple[float, float]]:
        names = (*(f"Error({name})" for name in self.names), "Residual")
        return {name: (df, ss) for name, df, ss in zip(names, self.freedom, self.squares) if df}

    @property
    def why_no_standard_error(self) -> str:
        return (
            "the model's terms use up an error stratum, so nothing estimates its variance. Write "
            "blocks either as a term, y ~ block + a + Error(block:a), or in Error(block/a)."
        )

    def lacks_standard_error(self, directions: Array) -> Array:
        return np.abs(self._stratum_weights(directions)) @ (self.freedom == 0) > 0

    def reference_of(self, directions: Array) -> Reference:
        """Return t with Satterthwaite's df, (Σ vₛ)² / Σ (vₛ² / dfₛ), for each stratum's part vₛ."""
        known = self.freedom > 0
        mean_squares = self.squares[known] / self.freedom[known]
        variances = self._stratum_weights(directions)[:, known] * mean_squares
        shares = quotient(variances, variances.sum(axis=1, keepdims=True))
        df = quotient(1, shares**2 @ (1 / self.freedom[known]))
        return replace(self.reference, df=df.round(9))

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Return the ratio of mean squares. Across strata it is Wald's F, on the fewest df."""
        tested = basis[:, given:]
        effects = effects[given:]
        squares = float(effects @ effects)
        df = len(effects)
        if self.lacks_standard_error(tested.T).any():
            test = self.no_test(df, squares, f"There is no F-test, as {self.why_no_standard_error}")
            return test._replace(df_denom=0.0)
        if self._is_empty:
            return self.no_test(df, squares)
        variances, axes = np.linalg.eigh(self.between(tested.T))
        independent = (tested @ axes).T
        if (variances <= self._rounding_error(independent)).any():
            return self.without_error(df, squares)
        fvalue = float(quotient(np.square(effects @ axes), variances).mean())
        df_denom = float(self.reference_of(independent).df.min())
        pvalue = float(f_pvalue(fvalue, df, df_denom))
        error = float(variances.mean()) * df_denom
        return Wald(fvalue, pvalue, df, squares, None, df_denom, error_squares=error)

    def _stratum_weights(self, directions: Array) -> Array:
        """Return each contrast's variance as weights on the variances of the strata."""
        lengths = np.square(directions @ self.parts).sum(axis=2).T
        lengths[lengths < _NO_SHARE * lengths.sum(axis=1, keepdims=True)] = 0
        return lengths @ self.expected


class SplitFit(NamedTuple):
    """A least-squares fit, split into the strata of its layout."""

    layout: Layout
    columns: Array  # the rows of [U, e]: orthonormal columns for the model, and the residuals
    parts: Array  # UᵀPU, for the grand mean and then each stratum
    squares: Array  # the residual sum of squares in each stratum
    freedom: Array  # and its degrees of freedom

    @property
    def mean_squares(self) -> Array:
        """Each stratum's residual mean square, or NaN if it has no degrees of freedom."""
        return np.where(self.freedom > 0, quotient(self.squares, self.freedom), np.nan)


def read_layout(sample: Sample) -> Layout:
    """Return the layout of a sample's rows, or refuse a sample that cannot have error strata."""
    table = sample.source.table_if_held()
    if table is None or sample.weighted or sample.counts.copies or not sample.has_constant:
        raise EslLinearError(
            "Error() needs an intercept, and unchanged rows in memory, without weights. Or leave "
            "out the Error term, and use fit(cluster=...)."
        )
    return Layout(table, sample.design)


def split_fit(scores: Scores) -> SplitFit:
    """Return a fit split into its strata, or refuse a design that has no exact analysis."""
    layout = read_layout(scores.sample)
    advice.require_balance(layout, scores.sample.counts.dropped_notes())
    if layout.table.n_used * scores.width > MAX_CELLS // 4:
        raise EslLinearError(
            f"Error() takes at most {MAX_CELLS // 4:,} rows times coefficients. Leave out the "
            f"Error term, and use fit(cluster={layout.names[0]!r})."
        )
    columns = np.empty((layout.table.n_used, scores.width + 1))
    for span, basis, residuals in scores.blocks(layout.table):
        columns[span, :-1] = basis.T
        columns[span, -1] = residuals
    parts = _projection_products(layout, columns[:, :-1])
    squares = np.array([np.square(part).sum() for part in layout.split(columns[:, -1:])][1:])
    _require_orthogonal(scores, layout, parts)
    freedom = layout.dimensions - np.trace(parts[1:], axis1=1, axis2=2).round()
    return SplitFit(layout, columns, parts, squares, freedom)


def _projection_products(layout: Layout, basis: Array) -> Array:
    """Return UᵀPU for the grand mean, each stratum and the residual, for orthonormal U."""
    products = []
    whole = np.zeros(len(basis), int)
    for units, part in zip([whole, *layout.units], layout.split(basis)):
        # A stratum's part is constant within its units, so one row of each will do.
        rows = part[np.unique(units, return_index=True)[1]]
        products.append(len(basis) / len(rows) * (rows.T @ rows))
    # The projections sum to the identity, and so does UᵀU.
    residual = (np.eye(basis.shape[1]) - sum(products)) * bool(layout.dimensions[-1])
    return np.array([*products, residual])


def shared_fields(scores: Scores, split: SplitFit, repeated: bool) -> dict[str, object]:
    """Return the fields that every ``Designed`` covariance has, by name."""
    source = scores.sample.source
    trials = source if isinstance(source, CellMeans) else None
    notes = [trials.note] if trials else []
    notes += advice.reading_notes(split.layout, repeated)
    components = _variance_components(split, trials)
    return {
        "reference": Reference(scores.df_resid),
        "names": tuple(split.layout.names),
        "caution": " ".join(notes) or None,
        "sources": tuple(components),
        "components": np.array(list(components.values())),
        # Storing the responses as float64 can put this much variance into any stratum.
        "floor": float(scores.sample.moments.rounding[-1] ** 2),
    }


def _variance_components(split: SplitFit, trials: CellMeans | None) -> dict[str, float]:
    """Return each kind of unit's variance, by equating mean squares to their expectations.

    A stratum's expected mean square is the sum, over the terms whose unit means keep that stratum,
    of the rows in a unit times the term's variance.
    """
    layout = split.layout
    present = layout.dimensions > 0
    sizes = np.array([*(len(units) / count_of(units) for units in layout.units), 1])
    expectations = (layout.containment.round() * sizes)[np.ix_(present, present)]
    weights = np.linalg.inv(expectations)
    mean_squares = split.mean_squares[present]
    variances = np.where(np.abs(weights) > ORTHOGONAL**2, weights * mean_squares, 0).sum(axis=1)
    # The smallest units are single rows, whether or not Error() names them.
    *names, _ = np.array([*layout.names, "Residual"])[present].tolist()
    residual = row_label("Residual", names)
    if trials is None:
        return dict(zip([*names, residual], variances))
    # Each row is the mean of some trials, so it has a share of their variance besides its own.
    variances[-1] -= trials.mean_variance
    cell = ":".join([layout.names[0], *layout.within])
    return dict(zip([*names, cell, residual], [*variances, trials.trial_variance]))


def _require_factors(sample: Sample, layout: Layout) -> None:
    """Refuse a slope that would be tested against the error of all its column's levels."""
    subject, *inner = layout.terms
    for column in {column for term in inner for column in term}.difference(subject):
        predictor = sample.predictors.get(column)
        if predictor and predictor.levels is None and not 0 < len(predictor.few or ()) <= 2:
            raise EslLinearError(
                f"{column} is a number in the terms, but Error() takes it as a factor. Write "
                f"C({spelling(column)}), and test its trend by "
                f"marginal_means({column!r}).contrast('poly'). "
                f"Or leave out the Error term, and use fit(cluster={layout.names[0]!r})."
            )


def _require_orthogonal(scores: Scores, layout: Layout, parts: Array) -> None:
    """Refuse a model unless each stratum's part of it is a projection.

    Only then is least squares the best estimate whatever the strata's variances (Kruskal 1968).
    """
    misfit = np.hstack(list(parts @ parts - parts))
    if np.abs(misfit).max() < ORTHOGONAL:
        return
    triangle = scores.sample.moments.about(scores.estimate.origin).r[:, :-1]
    columns = triangle.T @ triangle @ scores.estimate.bread  # each of the design's, in terms of U
    is_split = column_norms((columns @ misfit).T) > ORTHOGONAL * column_norms(columns.T)
    terms = (term for term, places in scores.design.terms.items() if is_split[places].any())
    raise advice.split_effects_error(layout, map(":".join, terms))
