"""What users are told of their design: how it was read, or why it has no exact analysis."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from esl_linear._checks import counted, listing
from esl_linear._formula.syntax import outline, spelling
from esl_linear._methods.experiments.layout import (
    ORTHOGONAL,
    ErrorTerm,
    Layout,
    count_of,
    crossed,
    is_nested,
    is_same,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MIXED_MODEL = (
    "a likelihood-based mixed model in another package, such as MixedLM in statsmodels or lme4 in R"
)
# In a formula's outline, brackets and what they hold are blanked out.
_ERROR_TERM = re.compile(r"\bError\s*\x00+")


def reading_notes(layout: Layout, repeated: bool) -> list[str]:
    """Return notes that say how the design was read, and what to write if another was meant.

    ``repeated`` says whether it is analysed as repeated measures, or else by strata as in ``aov``.
    """
    subject = layout.names[0]
    if hint := _groups_hint(layout):
        return [hint]
    if not layout.within:
        return []
    if not layout.is_complete:  # as in a crossover. With two rows each, sphericity is sure
        note = (
            f"Each {subject} has only some combinations of {listing(layout.within)}, so the design "
            "is read as randomised, and the tests assume sphericity."
        )
        if len(layout.terms) == 1:
            note += (
                " If several rows share a plot or a period, name that unit too, as in "
                f"Error({':'.join(map(spelling, layout.terms[0]))}/period)."
            )
        return [note] if layout.table.n_used > 2 * count_of(layout.subjects) else []
    notes = []
    unnamed = [c for c in layout.within if not any(c in term for term in layout.terms)]
    if unnamed and len(layout.within) > 1:
        afresh = f"If separate groups reuse its labels, write group:{subject} in its place."
        notes.append(
            f"Each {subject} is read as one unit that has rows at every level of "
            f"{listing(layout.within)}. "
            + (afresh if len(layout.terms) > 1 else _if_numbered_afresh(layout, unnamed[0]))
        )
    if repeated and count_of(layout.conditions) > 2:
        notes.append(
            f"The rows of each {subject} are read as repeated measures, so sphericity is not "
            "assumed. If the treatments were randomised within blocks, as in a split plot or a "
            "strip plot too, fit(inference='textbook') gives a more powerful test."
        )
    elif not repeated and len(layout.terms) == 1 and layout.has_trials:
        notes.append(
            f"Each {subject} has several rows in each condition, and the tests take the effects to "
            f"be the same in every {subject}. If they may vary, write {_fully_crossed(layout)}."
        )
    elif not (repeated or layout.is_repeated_measures):
        notes.append(
            "The design is read as randomised, with one error variance in each stratum. If the "
            f"rows of each {subject} are repeated measures, write {_fully_crossed(layout)}, which "
            "does not assume sphericity."
        )
    return notes


def require_balance(layout: Layout, dropped: Sequence[str]) -> None:
    """Raise an error with a remedy, unless the strata are those of a balanced design.

    ``dropped`` holds the notes on rows that were dropped, which may be why it is not.
    """
    for term, units in zip(layout.terms, layout.units):
        _require_equal_sizes(layout, units, term, dropped)
    for (a, first), (b, second) in itertools.combinations(zip(layout.terms, layout.units), 2):
        if not is_nested(second, first):
            both = tuple(dict.fromkeys(a + b))
            _require_equal_sizes(layout, crossed(first, second), both, dropped)
    if not np.allclose(layout.containment, layout.containment.round(), rtol=0, atol=ORTHOGONAL):
        raise EslLinearError(
            "The strata are not orthogonal, because the terms of Error() overlap. If two of them "
            "share a factor, give it a term too, as in Error(block/(a + b)). Otherwise: "
            f"{remedies(layout)}"
        )


def require_named_periods(layout: Layout) -> None:
    """Refuse a crossover with several conditions in each period, unless ``Error()`` names periods.

    The rows of a period share its treatment and its error, so they are not independent replicates.
    """
    if not layout.is_crossover:
        return
    for period, treatment in itertools.permutations(layout.within, 2):
        periods, treatments = layout.combinations([period]), layout.combinations([treatment])
        units = crossed(layout.subjects, periods)
        is_assigned = is_nested(units, treatments) and not is_nested(periods, treatments)
        is_balanced = not np.ptp(np.bincount(units))
        if is_assigned and is_balanced and count_of(units) < count_of(layout.cells):
            subject = ":".join(map(spelling, layout.terms[0]))
            raise EslLinearError(
                f"The rows of one {period} in each {layout.names[0]} share their {treatment}, as "
                f"in a crossover, so they are not independent. Write "
                f"Error({subject}/{spelling(period)}). If the treatments were randomised to single "
                "rows, use fit(inference='textbook')."
            )


def split_effects_error(layout: Layout, terms: Iterable[str]) -> EslLinearError:
    """Return the error for terms whose effects lie partly in one stratum and partly in another."""
    return EslLinearError(
        f"The strata are not orthogonal: the effect of {listing(terms)} is partly between the "
        "units of Error() and partly within them, as with incomplete blocks or a covariate that "
        f"changes within subjects. {_randomised_remedy(layout)} If these are repeated measures, "
        f"leave out the Error term and use fit(cluster={layout.names[0]!r}), or use {_MIXED_MODEL}."
    )


def remedies(layout: Layout) -> str:
    """Return the analyses that are valid for a design with this layout whose units are uneven.

    The data cannot show whether the units are blocks or subjects, so both cases are given.
    """
    subject = layout.names[0]
    if hint := _groups_hint(layout):
        return hint
    if not layout.within:
        return (
            f"To test the model's terms, cluster by {subject}: {_call(layout, [], subject)}. For "
            f"variance components, use {_MIXED_MODEL}."
        )
    dropout = (
        f"If these are repeated measures and some subjects dropped out, use {_MIXED_MODEL}. "
        "Leaving those subjects out, or clustering, is valid only if dropout is unrelated to their "
        "responses."
    )
    cases = [dropout, _randomised_remedy(layout)]
    return " ".join(cases if len(layout.terms) == 1 else cases[::-1])


def _groups_hint(layout: Layout) -> str:
    """Return what to write if the largest units are also a term of the model, or else "".

    So it is with ``y ~ group + Error(group/subject)``, which leaves no error for the groups.
    """
    groups, *inner = layout.terms
    variables = layout.design.formula.variables
    is_term = any(
        set(layout.design.recipe.predictors_of(variables[name] for name in term)) == set(groups)
        and all(layout.design.encodings[name].kind == "factor" for name in term)
        for term in layout.design.formula.terms
    )
    if not (inner and is_term):
        return ""
    rest = " + ".join(":".join(map(spelling, term)) for term in inner)
    return (
        f"{layout.names[0]} is both a term of the model and a stratum of Error(), which leaves no "
        f"error to test it against. If its levels are fixed groups, write Error({rest})."
    )


def _randomised_remedy(layout: Layout) -> str:
    """Return the analysis of an unbalanced design whose treatments were randomised to plots."""
    if plots := _whole_plots(layout):
        blocks = layout.terms[: layout.terms.index(plots)]
        return (
            "If plots were lost by accident from a split plot, write any blocks as a term and "
            f"cluster by whole plot: {_call(layout, blocks, ':'.join(plots))}."
        )
    blocks = _smallest_blocks(layout)
    # Several rows for one treatment in a block may be samples from one plot.
    cell = list(dict.fromkeys([*itertools.chain(*blocks), *layout.within]))
    cluster = ":".join(cell) if count_of(layout.combinations(cell)) < layout.table.n_used else None
    return (
        "If the treatments were randomised within blocks that are incomplete, by plan or by "
        f"accident, write the blocks as a term: {_call(layout, blocks, cluster)}."
    )


def _call(layout: Layout, blocks: Sequence[ErrorTerm], cluster: str | None) -> str:
    """Return the code that fits the model with these blocks as terms, and with any clusters."""
    options = f"cluster={cluster!r}" if cluster else ""
    return f"ols({_formula_with(layout, blocks)!r}, data).fit({options})"


def _formula_with(layout: Layout, blocks: Sequence[ErrorTerm]) -> str:
    """Return the model's formula without ``Error()``, and with these of its terms as factors."""
    text = layout.design.formula.text
    *_, error = _ERROR_TERM.finditer(outline(text))
    before = text[: error.start()].rstrip().removesuffix("+").rstrip()
    factors = [
        ":".join(f"C({spelling(column)})" for column in term)
        for term in blocks
        if not set(term) <= set(layout.predictors)
    ]
    start = f"{before} 1" if before.endswith("~") else before
    return " + ".join([start, *factors]) + text[error.end() :]


def _whole_plots(layout: Layout) -> ErrorTerm | None:
    """Return the term whose units are whole plots, or None if there are only blocks.

    Whole plots are the largest units that hold several conditions and receive a treatment as a
    whole. Where such units cross, as strips do, the blocks that contain them all are returned.
    """
    for place, (term, units) in enumerate(zip(layout.terms, layout.units)):
        varying = layout.varying_within(units)
        if varying and len(varying) < len(layout.predictors):
            contains_rest = all(is_nested(inner, units) for inner in layout.units[place:])
            return term if contains_rest else layout.terms[0]
    return None


def _smallest_blocks(layout: Layout) -> list[ErrorTerm]:
    """Return the terms of the smallest units that hold several conditions, as pairs or rows do."""
    blocks = {
        term: units
        for term, units in zip(layout.terms, layout.units)
        if layout.varying_within(units)
    }
    smallest = []
    for place, (term, units) in enumerate(blocks.items(), 1):
        if not any(is_nested(inner, units) for inner in list(blocks.values())[place:]):
            # A column whose labels are never reused names the blocks by itself.
            alone = [(column,) for column in term if is_same(layout.combinations([column]), units)]
            smallest.append(alone[0] if alone else term)
    return smallest


def _require_equal_sizes(
    layout: Layout, units: Array, term: ErrorTerm, dropped: Sequence[str]
) -> None:
    """Raise an error that names the odd units of a term, unless all have as many rows."""
    sizes = np.bincount(units)
    if sizes.min() == sizes.max():
        return
    noun = "complete row"
    if units is layout.subjects and layout.within and layout.has_trials:
        # The number of trials in a cell may vary, so name the subjects that lack a whole cell.
        cells = np.bincount(units[np.unique(layout.cells, return_index=True)[1]])
        if cells.min() < cells.max() == count_of(layout.conditions):
            sizes = cells
            noun = "condition"
    usual = sizes.max() if noun == "condition" else np.bincount(sizes, sizes).argmax()
    rows = layout.table.at(np.unique(units, return_index=True)[1][sizes != usual])
    labels = zip(*(layout.table.frame.column(column).iloc[rows].tolist() for column in term))
    odd = listing(label[0] if len(term) == 1 else label for label in labels)
    name = ":".join(term)
    causes = "".join(f"{note} " for note in dropped)
    raise EslLinearError(
        f"Error() needs a balanced design, in which each {name} has {counted(int(usual), noun)}. "
        f"That holds for some, but not {name} {odd}. {causes}"
        f"{_numbering_hint(layout)}{remedies(layout)}"
    )


def _numbering_hint(layout: Layout) -> str:
    """Return a hint if the subjects would be balanced once some predictor tells them apart."""
    sizes = np.bincount(layout.subjects)
    if sizes.min() == sizes.max():
        return ""
    for column in layout.within:
        counts = np.bincount(crossed(layout.subjects, layout.combinations([column])))
        if counts.min() == counts.max() > 1:
            return f"{_if_numbered_afresh(layout, column)} "
    return ""


def _if_numbered_afresh(layout: Layout, group: str) -> str:
    """Return advice on ``Error()`` for subjects whose labels restart in each ``group``."""
    subject = ":".join(map(spelling, layout.terms[0]))
    return (
        f"If they are numbered afresh within each {group}, write "
        f"Error({spelling(group)}:{subject})."
    )


def _fully_crossed(layout: Layout) -> str:
    """Return the ``Error()`` term that crosses the subjects with all the factors within them."""
    subject = ":".join(map(spelling, layout.terms[0]))
    return f"Error({subject}/({'*'.join(map(spelling, layout.within))}))"
