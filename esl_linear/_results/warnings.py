"""Why some figures of a fit are NaN: said as a warning, and again under its summary."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import TypeVar

import numpy as np

from esl_linear._checks import listing, warn
from esl_linear._data.predictors import plain_column
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Subterm
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._linalg.triangle import noise_of
from esl_linear._types import Array

# The warnings about rank: which columns depend on which, and what is safe to do about it.

_MOST_NAMED = 5
_CANCELLED = 1e-12  # what rounding leaves of the intercept's share when the origins cancel
_NEARLY_ALIASED = 1e-3  # noise this large, beside what a column adds, puts it near the limit
_COLLINEAR = 1e4  # a column that adds under this part of its length is so by collinearity
_INVOLVED = 1e-3  # of the largest share in a relation


def aliased_warnings(fit: PointFit) -> list[str]:
    """Which columns have no coefficient, why, and the remedy."""
    aliased, design = fit.estimate.aliased, fit.sample.design
    if _rounding_decides(fit):
        return [
            "The columns are so nearly collinear that rounding decides the rank. Aliased, and NaN: "
            f"{listing(fit.aliased, _MOST_NAMED)}. Another order of the rows or columns may alias "
            "others and change the fit, so do not read the coefficients. Use ridge, or for powers "
            "of x use poly(x, degree) without raw=True."
        ]
    relations = {int(j): _relation(fit, j) for j in aliased}
    reasons = [_reason(fit, j, relations[j]) for j in aliased[:_MOST_NAMED]]
    if len(aliased) > _MOST_NAMED:
        reasons.append(f"and {len(aliased) - _MOST_NAMED:,} more, listed in .aliased")
    remedies = [*_moved_references(fit), *_coding_remedies(design, relations)]
    remedies += [nest.advice for nest in fit.nests[:1]] or _removal(design, set(relations))
    found = (
        f"Aliased: {'; '.join(reasons)}. An aliased coefficient cannot be estimated and is NaN, "
        "and the others are as if its column were removed."
    )
    return [" ".join([found, *remedies])]


def _rounding_decides(fit: PointFit) -> bool:
    """Whether the aliased columns rest on others that are all but aliased themselves."""
    estimate = fit.estimate
    moments, root = fit.sample.moments.about(estimate.origin), np.abs(estimate.bread)
    doubtful = noise_of(moments)[:-1] @ root > _NEARLY_ALIASED
    shares = moments.spreads[:-1, None] * root[:, doubtful]
    return bool((shares[estimate.null.any(axis=1)] > _COLLINEAR).any())


def _relation(fit: PointFit, column: int) -> Array:
    """The columns of which a combination is zero, with this aliased one among them."""
    estimate, moments = fit.estimate, fit.sample.moments
    null = estimate.null[:, [int(estimate.null[column].argmax())]]
    relation = estimate.in_data_units(null)[:, 0]
    single = moments.single_rounding()[:-1] / moments.weight**0.5
    rounding = (_CANCELLED * np.abs(estimate.origin[:-1]) + single) @ np.abs(null)
    return np.flatnonzero(np.abs(relation) > rounding * estimate.constant)


def _reason(fit: PointFit, column: int, relation: Array) -> str:
    design = fit.sample.design
    others = [design.labels[i] for i in relation if i != column]
    if factors := _explaining(fit, column):
        with_others = [design.labels[i] for i in relation if i not in (0, column)]
        together = f", together with {listing(with_others)}" if with_others else ""
        return f"{design.labels[column]!r} is explained by the absorbed {factors}{together}"
    reason = f"is a combination of {listing(others)}" if others else "is 0 in every row used"
    return f"{design.labels[column]!r} {'is constant' if others == ['Intercept'] else reason}"


def _explaining(fit: PointFit, column: int) -> str:
    """The absorbed factors that have a subterm in an aliased column's relation."""
    design, estimate, moments = fit.sample.design, fit.estimate, fit.sample.moments
    if (within := design.level_effects) is None:
        return ""
    relation = int(estimate.null[column].argmax())
    null = np.append(estimate.null[:, relation], 0)
    shares = within.shares(estimate.null)[:, relation]
    rounding = noise_of(moments) @ np.abs(null) / moments.weight**0.5 / _INVOLVED
    named = shares > max(_INVOLVED * shares.max(), rounding)
    return " and ".join(factor.name for factor, own in zip(design.absorbed, named) if own)


def _coding_remedies(design: Design, relations: dict[int, Array]) -> list[str]:
    """Remedies for terms whose columns add up to something that the model already has."""
    remedies = []
    for subterm, start in zip(design.subterms, design.starts):
        end = start + subterm.width
        if subterm.width > 1 and end - 1 in relations:
            own = np.count_nonzero((relations[end - 1] >= start) & (relations[end - 1] < end))
            remedies += _lost_reference(design, subterm, int(own))
            if own == subterm.width and not relations.keys() & range(start, end - 1):
                remedies += _uncentred_spline(subterm)
    return list(dict.fromkeys(remedies))


def true_reference(fit: PointFit, columns: Sequence[int]) -> int | None:
    """Of one factor's columns, the aliased one that the others are differences from, if any.

    It arises when they add up to something that the model has already, as when the level that was
    meant as the reference has no rows.
    """
    aliased = np.intersect1d(columns, fit.estimate.aliased)
    if len(estimated := np.setdiff1d(columns, aliased)):
        for column in aliased[::-1].tolist():
            if np.isin(estimated, _relation(fit, column)).all():
                return column
    return None


def _moved_references(fit: PointFit) -> list[str]:
    """For each interaction whose reference level has no rows, the level that took its place."""
    design, notes = fit.sample.design, []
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


def _lost_reference(design: Design, subterm: Subterm, related: int) -> list[str]:
    """A factor in an interaction has a column for every level unless the rest is a term too."""
    margins = _absent_margins(design, subterm)
    for name, full in subterm.variables:
        encoding = design.encodings[name]
        if not (full and name in margins and encoding.reduced and encoding.full):
            continue
        reference, last = encoding.reduced.reference, len(encoding.levels) - 1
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
    """For each factor of a term, the term without it, if the formula lacks that."""
    formula, margins = design.formula, {}
    for name in subterm.term:
        rest = [other for other in subterm.term if other != name]
        absent = rest and set(rest) not in map(set, formula.terms)
        if absent and design.encodings[name].kind == "factor":
            margins[name] = ":".join(formula.variables[other].source for other in rest)
    return margins


def _uncentred_spline(subterm: Subterm) -> list[str]:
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


def _removal(design: Design, aliased: set[int]) -> list[str]:
    """Advise removing only whole terms, and only if the others then keep their columns."""
    idle = [term for term, own in design.terms.items() if own and aliased.issuperset(own)]
    if not idle:
        return []
    smaller = design.with_terms(term for term in design.formula.terms if term not in idle)
    if smaller.width != design.width - sum(len(design.terms[term]) for term in idle):
        return []
    names = listing(":".join(term) for term in idle)
    if idle[1:]:
        return [f"The terms {names} add nothing to the fit. Remove them from the formula."]
    return [f"The term {names} adds nothing to the fit. Remove it from the formula."]


F = TypeVar("F", bound=Fit)


def with_warnings(fit: F) -> F:
    """The fit, after one warning about anything that it could not estimate.

    That the clusters' own dummies have no tests is no surprise, so only the summary says it.
    """
    design, surprising = fit.sample.design, None
    if clusters := fit.covariance.cluster_columns:
        own = {
            n for n, v in design.formula.variables.items() if plain_column(design, v) in clusters
        }
        terms = (columns for term, columns in design.terms.items() if own.isdisjoint(term))
        surprising = {design.labels[j] for columns in terms for j in columns} if own else None
    if warnings := fit_warnings(fit, None if fit.estimate.null.size else surprising):
        warn(" ".join(warnings))
    return fit


def fit_warnings(fit: PointFit, shown: Collection[str] | None = None) -> list[str]:
    """Why some figures are NaN: of all the coefficients, or of those ``shown``."""
    involved = (fit.sample.design.labels[j] for j in np.flatnonzero(fit.estimate.null.any(axis=1)))
    aliased = (
        aliased_warnings(fit) if any(shown is None or name in shown for name in involved) else []
    )
    return [*aliased, *_perfect(fit), *(_lost_errors(fit, shown) if isinstance(fit, Fit) else ())]


def _lost_errors(fit: Fit, shown: Collection[str] | None) -> list[str]:
    covariance, estimate, design = fit.covariance, fit.estimate, fit.sample.design
    if not isinstance(covariance, Sandwich) or estimate.perfect:
        return []
    lost = np.isnan(covariance.of_params(estimate)) & ~np.isnan(estimate.params)
    unseen = covariance.unknown(estimate.directions)
    cause = "its robust variance is zero, as when the rows that determine it have no residual."
    if len(covariance.cluster_columns) == 2:
        cause = "its two-way variance is negative or zero. Leave out cov_type, and none is."
    warnings = []
    for own, why in ((unseen, covariance.why_unseen), (~unseen, cause)):
        names = (design.labels[j] for j in design.columns if lost[j] and own[j])
        if named := listing((name for name in names if shown is None or name in shown), 5):
            warnings.append(f"The standard error of {named} is NaN: {why}")
    return warnings


def constant_response(fit: PointFit) -> list[str]:
    """The one warning that a method without inference shares with the others."""
    return [] if fit.tss else [_no_residuals("The response is constant")]


def _perfect(fit: PointFit) -> list[str]:
    if not fit.estimate.perfect:
        return []
    if fit.df_resid <= 0:
        return [
            f"The model has as many coefficients as rows ({fit.nobs:,}), so it fits exactly and "
            "has no standard errors or p-values. Use fewer terms, more rows, or ridge."
        ]
    return constant_response(fit) or [_no_residuals("The fit is perfect")]


def _no_residuals(cause: str) -> str:
    return (
        f"{cause}: the residuals are no more than rounding error, so there are no p-values. "
        "Check that the response is the right column, and is not computed from the predictors."
    )
