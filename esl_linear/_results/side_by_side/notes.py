"""The notes under the table: only what bears on the figures that it shows."""

from collections.abc import Mapping, Sequence

from esl_linear._checks import counted
from esl_linear._data.joint import difference
from esl_linear._inference.covariance.base import Covariance
from esl_linear._inference.covariance.clustered import Clustered, TwoWay
from esl_linear._inference.fit import Fit
from esl_linear._report.document import DAGGER
from esl_linear._results.answers import PredictionError
from esl_linear._results.column import Column
from esl_linear._results.naming import Coefficient, DisplayNames
from esl_linear._results.notes import (
    bounded_rank_notes,
    numbered_column_notes,
    unseen_note,
)
from esl_linear._results.side_by_side.body import NEED_ONE_ERROR, Style, statistic_label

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
    statistics: Sequence[str],
    has_test_error: bool,
) -> list[str]:
    """Return the legend, the notes on each fit, and notes on what cannot be compared."""
    visible = set(shown)
    # The label of a factor, such as "State effects", is no name for its clusters.
    factors = {p.column for column in columns for c in column.coefficients for p in c.term}
    factors.update(name for column in columns for name in column.design.formula.absorbed_columns)
    clusters = {
        name: name if name in factors else labels.get(name) or name
        for column in columns
        for name in column.cluster_columns
    }
    about: dict[str, list[str]] = {}  # columns that share a note share its note
    for column in columns:
        rows_shown = [c for c in column.coefficients if c in visible]
        for note in dict.fromkeys(_column_notes(column, rows_shown, clusters, statistics, style)):
            about.setdefault(note, []).append(column.name)
    column_notes = [
        note if len(which) == len(columns) else f"{', '.join(which)}: {note}"
        for note, which in about.items()
    ]
    return [
        *_legend(columns, style),
        *column_notes,
        *_reference_level_notes(columns, visible, labels),
        *_different_data_notes(columns, statistics, labels, has_test_error),
        *_within_rsquared_notes(columns, statistics, labels),
    ]


def held_out_notes(errors: Sequence[PredictionError]) -> list[str]:
    """Return notes on what the test error is, and on any rows that some fit could not use."""
    if not errors:
        return []
    notes = list(dict.fromkeys(note for error in errors for note in error.notes))
    if new_levels := max(error.n_unseen for error in errors):
        notes.append(unseen_note(new_levels))
    counts = [f"{error.nobs:,}" for error in errors]
    if len(set(counts)) == 1:
        return [f"Test error is the mean squared error on {counts[0]} held-out rows.", *notes]
    return [
        *notes,
        f"The test errors are on different held-out rows ({', '.join(counts)} of them), so "
        "they cannot be compared. Drop the incomplete rows first.",
    ]


def _legend(columns: Sequence[Column], style: Style) -> list[str]:
    """Return the note that says what is in parentheses and what the stars mean, if needed."""
    if not any(column.has_tests for column in columns):
        return []
    sentences = [_LEGENDS[style.statistic]] if style.statistic else []
    if levels := [f"{'*' * i} p < {level:g}" for i, level in enumerate(style.stars, 1)]:
        sentences.append(", ".join(levels) + ".")
    return [" ".join(sentences)] if sentences else []


def _column_notes(
    column: Column,
    shown: Sequence[Coefficient],
    clusters: Mapping[str, str],
    statistics: Sequence[str],
    style: Style,
) -> list[str]:
    """Return the notes on one column: how it was fitted, and cautions about the rows ``shown``."""
    fit = column.source._fit
    sample = fit.sample
    notes = [
        f"{DAGGER} In the marked rows, {mark.reason}."
        for mark, coefficient in zip(column.marks, column.coefficients)
        if mark and coefficient in shown and style.shows_tests
    ]
    if isinstance(fit, Fit) and fit.covariance.robust:
        notes.append(_covariance_note(fit.covariance.unadjusted, clusters))
    notes += [*column.notes(shown), *sample.warnings]
    if isinstance(fit, Fit) and fit.constraints:
        notes.append(f"Constrained: {'; '.join(fit.constraints)}.")
    notes += sample.counts.dropped_notes()
    notes += bounded_rank_notes(sample.design)
    notes += numbered_column_notes(sample.design, {p.variable for c in shown for p in c.term})
    if sample.counts.copies:
        notes.append(f"N is the sum of the counts of {counted(sample.counts.used, 'row')}.")
    if sample.weighted:
        notes.append("The fit is weighted.")
    if sample.design.formula.strata and {*NEED_ONE_ERROR, "df_resid"}.intersection(statistics):
        notes.append(
            "Statistics that would pool the errors of Error() are blank. A residual df is that of "
            "the Residual row of anova(), if it has one."
        )
    if not sample.has_constant and {"rsquared", "rsquared_adj"}.intersection(statistics):
        notes.append(
            "With no constant, R-squared is uncentred: it measures variation around zero, not "
            "around the mean."
        )
    return notes


def _covariance_note(covariance: Covariance, names: Mapping[str, str]) -> str:
    """Return a sentence on robust standard errors. ``names`` has the clusters' labels."""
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
    if isinstance(covariance, TwoWay):
        ways += ", with the largest of the one-way and two-way variances"
    if covariance.df_name and covariance.reference.use_t:
        ways += f", and tests use {covariance.df_name} degrees of freedom"
    return f"Standard errors are {ways}."


def _reference_level_notes(
    columns: Sequence[Column], shown: set[Coefficient], labels: DisplayNames
) -> list[str]:
    """Return a note for each factor whose row has different reference levels in different fits."""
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


def _within_rsquared_notes(
    columns: Sequence[Column], statistics: Sequence[str], labels: DisplayNames
) -> list[str]:
    """Return a note if within R² is listed for fits that absorb different fixed effects."""
    absorbed = {frozenset(frozenset(f.columns) for f in c.design.absorbed) for c in columns}
    if "rsquared_within" not in statistics or len(absorbed - {frozenset()}) < 2:
        return []
    name = statistic_label("rsquared_within", labels)
    return [f"{name} can be compared only among fits that absorb the same factors."]


def _different_data_notes(
    columns: Sequence[Column], statistics: Sequence[str], labels: DisplayNames, has_test_error: bool
) -> list[str]:
    """Return a note if measures of fit are listed for different responses, rows or weights."""
    measures = [statistic_label(name, labels) for name in statistics if name in _OF_FIT]
    if has_test_error and len({column.source.model.endog_names for column in columns}) > 1:
        measures.append("Test error")
    if not measures:
        return []
    samples = [c.source._fit.sample for c in columns]
    names = [c.name for c in columns]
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
    if not facts:
        advice += ", because the responses differ"
    subject = " and ".join(filter(None, [", ".join(measures[:-1]), measures[-1]]))
    return [" ".join([*facts, f"{subject} {advice}."])]
