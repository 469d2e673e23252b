"""Least squares on chosen terms in other rows, which must have had no part in the choice."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy import special

from esl_linear._data.frame import Frame, is_chunked
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._methods.least_squares.model import OLS, ols
from esl_linear._types import RowValues
from esl_linear.errors import EslLinearError

_MOST_COMPARED = 50  # columns; more would not make two rows any easier to tell apart
_BEYOND_CHANCE = 1e-6  # the probability under which matching rows are taken to be the same rows


def model_on_other_rows(
    full: Sample,
    terms: Collection[str],
    data: object,
    weights: RowValues | None,
    validation: object,
) -> OLS:
    """Return the ``ols`` model of some terms on new data.

    It is an error if the data seem to include rows of ``full``, the sample that chose the terms,
    or of the ``validation`` set that tuned the choice.
    """
    if weights is None and full.weighted:
        weights = full.weights_column
        if weights is None:
            raise EslLinearError("The fit is weighted. Pass weights= for the other rows.")
    design = full.design.with_terms(term for term in full.design.terms if ":".join(term) in terms)
    model = ols(
        design.formula.text,
        data,
        weights=weights,
        namespace=design.recipe.scope.names,
        time=full.clock.time if full.clock else None,
        unit=(full.clock and full.clock.unit) or full.unit,
    )
    recipes = design.recipe, full.design.recipe
    columns = list(dict.fromkeys(name for r in recipes for name in r.columns(response=True)))
    if shared := _count_shared_rows(full, model._sample, columns, validation):
        raise EslLinearError(
            f"{shared:,} of these {model._sample.counts.used:,} rows also helped to choose the "
            "terms, so tests on them would overstate the evidence. Give refit only rows that had "
            "no part in the choice, or choose on all the rows and call refit() without data, which "
            "allows for the choice."
        )
    return model


def refuse_shared_clusters(old: Sample, new: Sample, ways: Sequence[RowValues]) -> None:
    """Raise if a cluster of the new rows is also among the old ones, which chose the terms.

    The errors of a cluster are related, so the luck that got a term chosen would be tested again.
    """
    old_table = old.source.table_if_held()
    new_table = new.source.table_if_held()
    if old_table is None or new_table is None:
        return
    old_rows = _used_rows(old_table)
    new_rows = _used_rows(new_table)
    for name in ways:
        if not (isinstance(name, str) and old_rows.has(name) and new_rows.has(name)):
            continue
        labels = new_rows.column(name).dropna().drop_duplicates()
        if shared := int(labels.isin(old_rows.column(name)).sum()):
            raise EslLinearError(
                f"{shared:,} of these {len(labels):,} clusters of {name!r} also helped to choose "
                "the terms, so tests on them would overstate the evidence. Keep each cluster on "
                f"one side with split(data, (0.5, 0.5), groups={name!r}), or choose on all the "
                "rows and call refit() without data. If the clusters only share labels, relabel "
                "them."
            )


def _count_shared_rows(old: Sample, new: Sample, columns: list[str], validation: object) -> int:
    """Return how many new rows are old or validation rows, or 0 if there is no sign of any."""
    old_table = old.source.table_if_held()
    new_table = new.source.table_if_held()
    if new_table is None or old_table is None:  # chunks or a saved fit: only the totals are known
        same_sums = np.isclose(new.moments.sizes[:, None], old.moments.sizes, rtol=1e-12, atol=0)
        same = old.moments.nobs == new.moments.nobs and same_sums.any(axis=1).all()
        return new.counts.used if same else 0
    frames = [_used_rows(old_table)]
    if validation is not None and not is_chunked(validation):
        frames.append(Frame(validation))
    return sum(_count_copies(frame, _used_rows(new_table), columns) for frame in frames)


def _used_rows(table: Table) -> Frame:
    """Return the frame of the rows that a table uses."""
    return table.frame if table.rows is None else table.frame.take(table.rows)


def _count_copies(old: Frame, new: Frame, columns: list[str]) -> int:
    """Return how many new rows equal an old one, or 0 if chance could explain so many.

    Different people often have the same values in data with few levels. How often that happens is
    estimated from the repeats among the old rows.
    """
    shared = [name for name in columns if old.has(name) and new.has(name)][:_MOST_COMPARED]
    old_rows = _hash_rows(old, shared)
    new_rows = _hash_rows(new, shared)
    repeats = old_rows.value_counts().to_numpy()
    # A new row equals some old one about as often as an old row equals another (Good and Turing).
    any_twin = (repeats[repeats > 1].sum() + 2) / (len(old_rows) + 2)
    copies = int(new_rows.isin(old_rows).sum())
    if copies and special.bdtrc(copies - 1, len(new_rows), any_twin) < _BEYOND_CHANCE:
        return copies
    # It is much rarer to equal the one old row that has the same label in the index.
    given_twin = (repeats * (repeats - 1)).sum() / max(len(old_rows) * (len(old_rows) - 1), 1)
    old_labelled, new_labelled = map(pd.util.hash_pandas_object, (old_rows, new_rows))
    copies = int(new_labelled.isin(old_labelled).sum())
    if copies and special.bdtrc(copies - 1, len(new_rows), given_twin) < _BEYOND_CHANCE:
        return copies
    return 0


def _hash_rows(frame: Frame, columns: list[str]) -> pd.Series:
    """Return a hash of each row's values in these columns, under the frame's index."""
    values = {}
    for name in columns:
        column = frame.column(name).reset_index(drop=True)
        is_number = pd.api.types.is_numeric_dtype(column)  # 1 and 1.0 must hash alike
        values[name] = column.astype(float) if is_number else column
    return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).set_axis(frame.index)
