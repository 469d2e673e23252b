"""Levels of a factor that new rows have and the fitted ones had not. Their code is −1."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from esl_linear._checks import check_choice
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._types import Array, Unseen


def with_unseen(sample: Sample, design: Design, unseen: Any) -> Design:
    """A design of some of the sample's terms, which treats unseen levels as the option says."""
    check_choice("unseen", unseen, get_args(Unseen))
    if unseen == "raise" or not (design.factors or design.absorbed):
        return design
    shares = {
        name: replace(design.encodings[name], shares=_shares(sample, name))
        for name in design.factors
    }
    within = design.within.with_average()
    return replace(design, encodings=design.encodings | shares, within=within, unseen=unseen)


def _shares(sample: Sample, name: str) -> Array:
    """Each level's share of the fitted rows' weight: from the means of its columns, or the rows."""
    design, moments = sample.design, sample.moments
    count = len(design.encodings[name].levels)
    for subterm, start in zip(design.subterms, design.starts):
        (own, full), *others = subterm.variables
        if own != name or others or (coding := design.encodings[name].coding(full)) is None:
            continue
        means = (moments.origin + moments.offsets)[start : start + subterm.width]
        if coding.matrix is None:
            return (
                means
                if coding.reference is None
                else np.insert(means, coding.reference, 1 - means.sum())
            )
        return np.linalg.lstsq(
            np.vstack([np.ones(count), coding.matrix.T]), np.append(1, means), None
        )[0]
    if (table := sample.source.table_if_held()) is None:  # it is only in interactions
        return np.full(count, np.nan)
    return np.bincount(table.used(table.values[name]), table.weights, count) / moments.weight


def unseen_rows(design: Design, table: Table) -> Array:
    """Whether each row used has an unseen level, if the design lets such rows through."""
    found = np.zeros(table.n_used, bool)
    if design.unseen != "raise" and table.n_used:
        for name in (*design.factors, *(factor.key for factor in design.absorbed)):
            found |= table.used(table.values[name]) < 0
    return found
