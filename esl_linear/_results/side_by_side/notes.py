"""The notes under the table: only what bears on the figures that it shows."""

from collections.abc import Mapping, Sequence

import numpy as np

from esl_linear._checks import counted
from esl_linear._data.joint import difference
from esl_linear._inference.covariance.base import Covariance
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.fit import Fit
from esl_linear._methods.instruments.fit import InstrumentedFit
from esl_linear._report.document import DAGGER
from esl_linear._results.answers import PredictionError
from esl_linear._results.base import Results
from esl_linear._results.inference import InferenceResults
from esl_linear._results.naming import Coefficient, DisplayNames
from esl_linear._results.notes import (
    bounded_rank_notes,
    cautions_about,
    numbered_column_notes,
    unseen_note,
)
from esl_linear._results.side_by_side.body import Column, Style, statistic_label
from esl_linear._results.warnings import fit_warnings

_LEGENDS = {
    "se": "Standard errors are in parentheses.",
    "t": "t statistics are in parentheses.",
    "p": "p-values are in parentheses.",
    "ci": "95% confidence intervals are in brackets.",
}
# Measures of fit, which compare models only on the same data.
_OF_FIT = ("rsquared", "rsquared_adj", "rsquared_within", "aic", "aicc", "bic", "llf", "rss")


def table_notes(
    columns: Sequence[Column],
    shown: Sequence[Coefficient],
    labels: DisplayNames,
    style: Style,
    attributes: Sequence[str],
    tested: bool,
) -> list[str]:
    """The legend, remarks on each fit, and what cannot be compared."""
    visible = set(shown)
    # The label of a factor, such as "State effects", is no name for its clusters.
    factors = {p.column for column in columns for c in column.coefficients for p in c.term}
    factors.update(name for column in columns for name in column.design.formula.absorbed_columns)
    clusters = {
        name: name if name in factors else labels.get(name) or name
        for column in columns
        for name in cluster_columns(column.fit)
    }
    about: dict[str, list[str]] = {}  # columns that share a remark share its note
    for column in columns:
        own = [c for c in column.coefficients if c in visible]
        for remark in dict.fromkeys(_remarks(column, own, clusters, attributes)):
            about.setdefault(remark, []).append(column.name)
    remarks = [
        remark if len(which) == len(columns) else f"{', '.join(which)}: {remark}"
        for remark, which in about.items()
    ]
    return [
        *_legend(columns, style),
        *remarks,
        *_references(columns, visible, labels),
        *_incomparable(columns, attributes, labels, tested),
        *_unlike_within(columns, attributes, labels),
    ]


def held_out_notes(errors: Sequence[PredictionError]) -> list[str]:
    """What the test error is, and whether every fit could use the same rows."""
    counts = [f"{error.nobs:,}" for error in errors]
    unseen = [unseen_note(most)] if (most := max([0, *(e.n_unseen for e in errors)])) else []
    unseen = [*dict.fromkeys(note for error in errors for note in error.notes), *unseen]
    if len(set(counts)) > 1:
        return [
            *unseen,
            f"The test errors are on different held-out rows ({', '.join(counts)} of them), so "
            "they cannot be compared. Drop the incomplete rows first.",
        ]
    return [
        f"Test error is the mean squared error on {n} held-out rows." for n in counts[:1]
    ] + unseen


def _legend(columns: Sequence[Column], style: Style) -> list[str]:
    if not any(column.estimates or isinstance(column.fit, InferenceResults) for column in columns):
        return []
    sentences = [_LEGENDS[style.statistic]] if style.statistic else []
    if levels := [f"{'*' * i} p < {level:g}" for i, level in enumerate(style.stars, 1)]:
        sentences.append(", ".join(levels) + ".")
    return [" ".join(sentences)] if sentences else []


def cluster_columns(results: Results) -> list[str]:
    """The names of the columns that a fit is clustered by."""
    fit = results._fit
    return [name for name in fit.covariance.cluster_columns if name] if isinstance(fit, Fit) else []


def _remarks(
    column: Column,
    shown: Sequence[Coefficient],
    clusters: Mapping[str, str],
    attributes: Sequence[str],
) -> list[str]:
    fit, names = column.fit._fit, {c.name for c in shown}
    remarks = [*column.fit._method_notes(), *fit.sample.warnings]
    marks = [mark for mark, c in zip(column.marks, column.coefficients) if mark and c in shown]
    remarks[:0] = [f"{DAGGER} In the marked rows, {mark.reason}." for mark in marks]
    if isinstance(fit, InstrumentedFit) and names.isdisjoint(column.fit._endogenous):
        remarks = [remark for remark in remarks if remark not in fit.weakness_notes()]
    if isinstance(fit, Fit) and fit.covariance.robust:
        remarks.append(_covariance(fit.covariance, clusters))
    if column.estimates is not None:
        used = np.array([c in shown for c in column.coefficients])
        remarks += column.estimates._remarks(used)
    if isinstance(fit, Fit) and not column.is_event_study:
        remarks += cautions_about(fit, names)
    if isinstance(fit, Fit) and fit.constraints:
        remarks.append(f"Constrained: {'; '.join(fit.constraints)}.")
    remarks += fit.sample.counts.dropped_notes()
    remarks += bounded_rank_notes(fit.sample.design)
    remarks += numbered_column_notes(fit.sample.design, {p.variable for c in shown for p in c.term})
    if fit.sample.counts.copies:
        remarks.append(f"N is the sum of the counts of {counted(fit.sample.counts.used, 'row')}.")
    if fit.sample.weighted:
        remarks.append("The fit is weighted.")
    if not fit.sample.has_constant and {"rsquared", "rsquared_adj"}.intersection(attributes):
        remarks.append("With no constant, R-squared is about zero, not the mean.")
    return remarks if column.estimates else remarks + fit_warnings(fit, names)


def _covariance(covariance: Covariance, names: Mapping[str, str]) -> str:
    if not isinstance(covariance, Clustered) or not all(covariance.cluster_columns):
        return f"The covariance is {covariance.description}."
    ways = " and ".join(
        f"{names[str(name)]} ({count:,} clusters)"
        for name, count in zip(covariance.clusters.columns, covariance.clusters.counts)
    )
    if covariance.cov_type == "CR2":
        ways = f"CR2, clustered by {ways}"
    else:
        ways = f"clustered by {ways}{'' if covariance.corrected else ', uncorrected'}"
    if covariance.df_name and covariance.reference.use_t:
        ways += f", and tests use {covariance.df_name} degrees of freedom"
    return f"Standard errors are {ways}."


def _references(
    columns: Sequence[Column], shown: set[Coefficient], labels: DisplayNames
) -> list[str]:
    """A note for each factor with a row whose fits compare its level with different ones."""
    rows: dict[tuple[frozenset[str], str], set[str]] = {}
    factors: dict[str, dict[str, dict[str, None]]] = {}  # the columns that use each reference
    names = {}
    for column in columns:
        for coefficient in filter(shown.__contains__, column.coefficients):
            for piece in coefficient.pieces:
                if (level := piece.reference) is not None:
                    rows.setdefault((coefficient.key, piece.variable), set()).add(level)
                    factors.setdefault(piece.variable, {}).setdefault(level, {})[column.name] = None
                    names[piece.variable] = piece
    notes = []
    for name in dict.fromkeys(name for (_, name), levels in rows.items() if len(levels) > 1):
        uses = "; ".join(f"{level} in {', '.join(of)}" for level, of in factors[name].items())
        notes.append(f"The reference level of {labels.of_term([names[name]])} differs: {uses}.")
    return notes


def _unlike_within(
    columns: Sequence[Column], attributes: Sequence[str], labels: DisplayNames
) -> list[str]:
    """A note if the within R² are shares of what different factors leave."""
    absorbed = {frozenset(frozenset(f.columns) for f in c.design.absorbed) for c in columns}
    if "rsquared_within" not in attributes or len(absorbed - {frozenset()}) < 2:
        return []
    name = statistic_label("rsquared_within", labels)
    return [f"{name} can be compared only among fits that absorb the same factors."]


def _incomparable(
    columns: Sequence[Column], attributes: Sequence[str], labels: DisplayNames, tested: bool
) -> list[str]:
    """A note if the fits are not all of one response, on the same rows with the same weights."""
    measures = [statistic_label(name, labels) for name in attributes if name in _OF_FIT]
    if tested and len({column.fit.model.endog_names for column in columns}) > 1:
        measures.append("Test error")
    if not measures:
        return []
    samples, names = [c.fit._fit.sample for c in columns], [c.name for c in columns]
    groups: dict[int, list[str]] = {}  # under the first fit on the same data
    for i, sample in enumerate(samples):
        first = next((j for j in groups if not difference(samples[j], sample)), i)
        groups.setdefault(first, []).append(names[i])
    if len(groups) == 1:
        return []
    facts = [
        f"{names[0]} and {names[i]} were fitted on {found.cause}."
        for i in groups
        if (found := difference(samples[0], samples[i]))
        if found.kind != "response"  # the headings say that
    ]
    alike = "; ".join(", ".join(group) for group in groups.values() if len(group) > 1)
    advice = f"can be compared only among {alike}" if alike else "cannot be compared"
    subject = " and ".join(filter(None, [", ".join(measures[:-1]), measures[-1]]))
    return [" ".join([*facts, f"{subject} {advice}."])]
