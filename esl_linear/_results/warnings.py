"""Why some figures of a fit are NaN: said as a warning, and again under its summary."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import filterfalse
from typing import TypeVar

import numpy as np

from esl_linear._checks import listing, warn
from esl_linear._data.predictors import plain_column
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Subterm
from esl_linear._inference.covariance.heteroscedastic import Heteroscedastic
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._linalg.triangle import noise_of
from esl_linear._types import Array

_MOST_NAMED = 5
_CANCELLED = 1e-12  # what rounding leaves of the intercept's share when the origins cancel
_NEARLY_ALIASED = 1e-3  # noise this large, beside what a column adds, puts it near the limit
_COLLINEAR = 1e4  # a column that adds under this part of its length is so by collinearity
_INVOLVED = 1e-3  # of the largest share in a relation


def aliased_warnings(fit: PointFit) -> list[str]:
    """Return the warning that says which columns have no coefficient, why, and what to do."""
    aliased = fit.estimate.aliased
    design = fit.sample.design
    if _rank_depends_on_rounding(fit):
        return [
            "The columns are so nearly collinear that rounding error decides which of them can "
            f"be estimated. Aliased, and NaN: {listing(fit.aliased, _MOST_NAMED)}. Another order "
            "of the rows or columns may alias others and change the fit, so do not interpret the "
            "coefficients. Use ridge, or for powers of x use poly(x, degree) without raw=True."
        ]
    if fit.df_resid <= 0 and len(aliased) > _MOST_NAMED:
        # Too few rows make any further column a combination of the others, so naming those is idle.
        return [
            f"Aliased: {listing(fit.aliased, _MOST_NAMED)}. Their coefficients cannot be estimated "
            "and are NaN, because the formula has more columns than the data have rows."
        ]
    reasons = [_why_aliased(fit, j, _dependent_columns(fit, j)) for j in aliased[:_MOST_NAMED]]
    positions = set(aliased.tolist())
    if len(aliased) > _MOST_NAMED:
        reasons.append(f"and {len(aliased) - _MOST_NAMED:,} more, listed in .aliased")
    remedies = [*_replaced_reference_notes(fit), *_coding_remedies(fit, positions)]
    remedies += [nest.advice for nest in fit.nests[:1]] or _removal_remedy(design, positions)
    found = (
        f"Aliased: {'; '.join(reasons)}. An aliased column adds no information, so its coefficient "
        "cannot be estimated and is NaN. The others are as if that column were removed."
    )
    return [" ".join([found, *remedies])]


def _rank_depends_on_rounding(fit: PointFit) -> bool:
    """Return whether the aliased columns depend on columns that are nearly aliased too.

    Rounding error then decides which columns are kept.
    """
    estimate = fit.estimate
    moments = fit.sample.moments.about(estimate.origin)
    root = np.abs(estimate.bread)
    doubtful = noise_of(moments)[:-1] @ root > _NEARLY_ALIASED
    shares = moments.spreads[:-1, None] * root[:, doubtful]
    return bool((shares[estimate.null.any(axis=1)] > _COLLINEAR).any())


def _dependent_columns(fit: PointFit, column: int) -> Array:
    """Return the positions of the columns in the exact linear relation that aliases ``column``."""
    estimate = fit.estimate
    moments = fit.sample.moments
    null = estimate.null[:, [int(estimate.null[column].argmax())]]
    relation = estimate.in_data_units(null)[:, 0]
    single = moments.single_rounding()[:-1] / moments.weight**0.5
    rounding = (_CANCELLED * np.abs(estimate.origin[:-1]) + single) @ np.abs(null)
    return np.flatnonzero(np.abs(relation) > rounding * estimate.constant)


def _why_aliased(fit: PointFit, column: int, relation: Array) -> str:
    """Return a clause such as "'z' is a combination of 'x'", for an aliased column.

    ``relation`` holds the positions of the columns that it depends on.
    """
    design = fit.sample.design
    others = [design.labels[i] for i in relation if i != column]
    if factors := _explaining_fixed_effects(fit, column):
        with_others = [design.labels[i] for i in relation if i not in (0, column)]
        together = f", together with {listing(with_others)}" if with_others else ""
        return f"{design.labels[column]!r} is explained by the absorbed {factors}{together}"
    reason = f"is a combination of {listing(others)}" if others else "is 0 in every row used"
    return f"{design.labels[column]!r} {'is constant' if others == ['Intercept'] else reason}"


def _explaining_fixed_effects(fit: PointFit, column: int) -> str:
    """Return the names of the absorbed factors that help to alias a column, joined by "and"."""
    design = fit.sample.design
    estimate = fit.estimate
    moments = fit.sample.moments
    if (within := design.level_effects) is None:
        return ""
    relation = int(estimate.null[column].argmax())
    null = np.append(estimate.null[:, relation], 0)
    shares = within.shares(estimate.null)[:, relation]
    rounding = noise_of(moments) @ np.abs(null) / moments.weight**0.5 / _INVOLVED
    named = shares > max(_INVOLVED * shares.max(), rounding)
    return " and ".join(factor.name for factor, counts in zip(design.absorbed, named) if counts)


def _coding_remedies(fit: PointFit, aliased: set[int]) -> list[str]:
    """Return advice for terms whose columns add up to something that the model already has."""
    design = fit.sample.design
    remedies = []
    for subterm, start in zip(design.subterms, design.starts):
        end = start + subterm.width
        if subterm.width > 1 and end - 1 in aliased:
            relation = _dependent_columns(fit, end - 1)
            related = np.count_nonzero((relation >= start) & (relation < end))
            remedies += _missing_margin_remedy(design, subterm, int(related))
            if related == subterm.width and aliased.isdisjoint(range(start, end - 1)):
                remedies += _uncentred_spline_remedy(subterm)
    return list(dict.fromkeys(remedies))


def true_reference(fit: PointFit, columns: Sequence[int]) -> int | None:
    """Of one factor's columns, the aliased one that the others are differences from, if any.

    It arises when they add up to something that the model has already, as when the level that was
    meant as the reference has no rows.
    """
    aliased = np.intersect1d(columns, fit.estimate.aliased)
    if len(estimated := np.setdiff1d(columns, aliased)):
        for column in aliased[::-1].tolist():
            if np.isin(estimated, _dependent_columns(fit, column)).all():
                return column
    return None


def _replaced_reference_notes(fit: PointFit) -> list[str]:
    """Return a sentence for each interaction whose reference level has no rows.

    It names the level that took its place.
    """
    design = fit.sample.design
    notes = []
    for subterm, start in zip(design.subterms, design.starts):
        coded = [design.encodings[name].coding(full) for name, full in subterm.variables]
        wide = [c for c in coded if c is not None and len(c.suffixes) > 1]
        if len(coded) == 1 or len(wide) != 1 or wide[0].reference is None:
            continue
        if (column := true_reference(fit, range(start, start + subterm.width))) is not None:
            notes.append(
                f"In {':'.join(subterm.term)}, the data say nothing of the reference level, so the "
                f"true reference is {design.labels[column]!r}: the other coefficients are "
                "differences from that one. Choose a reference level that has rows."
            )
    return notes


def _missing_margin_remedy(design: Design, subterm: Subterm, related: int) -> list[str]:
    """Return advice to add a lower-order term, if its absence costs a factor its reference level.

    A factor in an interaction has a column for every level, unless the rest of the interaction is a
    term too. ``related`` counts the columns of the subterm that add up to something known.
    """
    margins = _absent_margins(design, subterm)
    for name, full in subterm.variables:
        encoding = design.encodings[name]
        if not (full and name in margins and encoding.reduced and encoding.full):
            continue
        reference = encoding.reduced.reference
        last = len(encoding.levels) - 1
        if reference is not None and reference != last and related > last:
            level = encoding.full.suffixes[reference][1:-1]
            return [
                f"In {':'.join(subterm.term)}, level {level} is not the reference of {name}: every "
                "level has a column, so the coefficients are differences from the aliased one. To "
                f"make it the reference, add + {' + '.join(margins.values())} at the end of the "
                "formula, even if that is aliased."
            ]
    return []


def _absent_margins(design: Design, subterm: Subterm) -> dict[str, str]:
    """Return, for each factor of an interaction, the term without it, if the formula lacks that."""
    formula = design.formula
    margins = {}
    for name in subterm.term:
        rest = [other for other in subterm.term if other != name]
        absent = rest and set(rest) not in map(set, formula.terms)
        if absent and design.encodings[name].kind == "factor":
            margins[name] = ":".join(formula.variables[other].source for other in rest)
    return margins


def _uncentred_spline_remedy(subterm: Subterm) -> list[str]:
    """Return advice for a spline whose columns add up to the intercept, if the subterm has one."""
    for name in subterm.term:
        if re.match(r"(cr|cc|te)\(", name) and "constraints" not in name:
            remedy = 'Give it constraints="center"'
        elif re.match(r"bs\(", name) and "include_intercept" in name:
            remedy = "Leave out include_intercept"
        else:
            continue
        same = ", and lower df by 1 for the same curve" if "df" in name and name[:2] != "te" else ""
        return [f"The columns of {name} add up to a constant. {remedy}{same}."]
    return []


def _removal_remedy(design: Design, aliased: set[int]) -> list[str]:
    """Return advice to remove the wholly aliased terms, if that leaves the others unchanged."""
    idle = [term for term, columns in design.terms.items() if columns and aliased >= {*columns}]
    if not idle:
        return []
    smaller = design.with_terms(filterfalse(set(idle).__contains__, design.formula.terms))
    if smaller.width != design.width - sum(len(design.terms[term]) for term in idle):
        return []
    names = listing(":".join(term) for term in idle)
    if idle[1:]:
        return [f"The terms {names} add nothing to the fit. Remove them from the formula."]
    return [f"The term {names} adds nothing to the fit. Remove it from the formula."]


F = TypeVar("F", bound=Fit)


def with_warnings(fit: F) -> F:
    """Give one warning about anything that the fit could not estimate, and return the fit.

    That the clusters' own dummies have no tests is no surprise, so only the summary says it.
    """
    design = fit.sample.design
    surprising = None
    if clusters := fit.covariance.cluster_columns:
        clustering = {
            n for n, v in design.formula.variables.items() if plain_column(design, v) in clusters
        }
        terms = (columns for term, columns in design.terms.items() if clustering.isdisjoint(term))
        surprising = (
            {design.labels[j] for columns in terms for j in columns} if clustering else None
        )
    if warnings := fit_warnings(fit, None if fit.estimate.null.size else surprising):
        warn(" ".join(warnings))
    return fit


def fit_warnings(fit: PointFit, shown: Collection[str] | None = None) -> list[str]:
    """Return the reasons why figures are NaN, for all the coefficients or for those ``shown``."""
    involved = (fit.sample.design.labels[j] for j in np.flatnonzero(fit.estimate.null.any(axis=1)))
    aliased = (
        aliased_warnings(fit) if any(shown is None or name in shown for name in involved) else []
    )
    return [
        *aliased,
        *perfect_fit_warnings(fit),
        *(_nan_standard_error_warnings(fit, shown) if isinstance(fit, Fit) else ()),
    ]


def _nan_standard_error_warnings(fit: Fit, shown: Collection[str] | None) -> list[str]:
    """Return a warning for each reason why some robust standard errors are NaN."""
    covariance = fit.covariance.unadjusted
    estimate = fit.estimate
    design = fit.sample.design
    if not isinstance(covariance, Sandwich) or estimate.perfect:
        return []
    lost = np.isnan(covariance.of_params(estimate)) & ~np.isnan(estimate.params)
    exact = covariance.lacks_standard_error(estimate.directions)
    cause = "its robust variance is zero, as when the rows that determine it have no residual."
    if len(covariance.cluster_columns) == 2:
        cause = (
            "its two-way variance is negative or zero. Leave out cov_type to get a positive "
            "variance."
        )
    why_exact = covariance.why_no_standard_error
    if exact.any() and isinstance(covariance, Heteroscedastic):
        why_exact = _why_single_row_levels(fit) or why_exact
    warnings = []
    for applies, why in ((exact, why_exact), (~exact, cause)):
        names = (design.labels[j] for j in design.columns if lost[j] and applies[j])
        if named := listing((name for name in names if shown is None or name in shown), 5):
            warnings.append(f"The standard error of {named} is NaN: {why}")
    return warnings


def _why_single_row_levels(fit: Fit) -> str | None:
    """Return the reason and remedy that name a factor's levels of one row, if it has any.

    The rows are counted from the dummies' means, so chunks and saved fits say the same.
    """
    if fit.sample.weighted:
        return None
    design = fit.sample.design
    moments = fit.sample.moments
    totals = (moments.origin + moments.offsets) * moments.weight
    for subterm, start in zip(design.subterms, design.starts):
        if not (coding := design.indicators(subterm)):
            continue
        name = subterm.variables[0][0]
        levels = design.encodings[name].levels
        dummy_totals = totals[start : start + subterm.width]
        counts = np.full(len(levels), moments.weight - dummy_totals.sum())  # the reference level's
        counts[coding.indicated()] = dummy_totals
        if single := [level for level, count in zip(levels, counts) if round(count) == 1]:
            return (
                f"{name} has only one row at {listing(single, _MOST_NAMED)}. The model fits such a "
                "row exactly (leverage 1), so its variance cannot be estimated. Merge that level "
                "with another, or use cov_type='nonrobust'."
            )
    return None


def constant_response(fit: PointFit) -> list[str]:
    """Return a warning if the response is constant. Every method gives it."""
    return [] if fit.tss else [_no_residuals_message("The response is constant")]


def perfect_fit_warnings(fit: PointFit) -> list[str]:
    """Return a warning with the cause, if the fit leaves no residuals."""
    if not fit.estimate.perfect:
        return []
    if fit.df_resid <= 0:
        return [
            f"The model has as many coefficients as rows ({fit.nobs:,}), so it fits exactly and "
            "has no standard errors or p-values. Use fewer terms, more rows, or ridge."
        ]
    return constant_response(fit) or [_no_residuals_message("The fit is perfect")]


def _no_residuals_message(cause: str) -> str:
    """Return the message for a fit with no residuals, starting with its ``cause``."""
    return (
        f"{cause}: the residuals are no more than rounding error, so there are no p-values. "
        "Check that the response is the right column, and is not computed from the predictors."
    )
