"""Which of the data's own columns the absorbed factors explain, as firms do their region."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd

from esl_linear._data.absorbing.moments import absorbed_moments
from esl_linear._data.predictors import plain_column
from esl_linear._data.source import Source
from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._expressions.values import Numbers, classify
from esl_linear._types import Array

_LEFT = 1e-6  # of a column's spread: what the rounding of float32 may leave


def explained_columns(design: Design, source: Source) -> set[str]:
    """Those with no term of their own. One that has a term is aliased there, if it is explained."""
    alone = (design.formula.variables[term[0]] for term in design.formula.terms if len(term) == 1)
    known = {*design.formula.absorbed_columns, *(plain_column(design, v) for v in alone)}
    if not (columns := [name for name in design.recipe.predictors if name not in known]):
        return set()
    trial = replace(design.pooled, subterms=()).with_columns(map(_key, columns))
    rows = source.mapped(partial(_with_numbers, columns))
    moments = absorbed_moments(trial, rows, "Describing the predictors")[1]
    explained = moments.spreads <= _LEFT * moments.between
    return set(compress(columns, (explained & (moments.between > 0))[1:-1]))


def _key(column: str) -> str:
    return f"~ {column}"  # it can be no variable's name


def _with_numbers(columns: Sequence[str], table: Table) -> Table:
    if not table.n_used:
        return table
    added = {_key(name): _as_numbers(table.frame.column(name)) for name in columns}
    return replace(table, values=table.values | added)


def _as_numbers(column: pd.Series) -> Array:
    """A column's numbers, or an arbitrary number for each label that every chunk agrees on."""
    try:
        values = classify(column)
    except (ValueError, TypeError, OverflowError):  # lists or the like, which a function reads
        values = classify(column.map(str))
    if isinstance(values, Numbers):
        return np.nan_to_num(values.data.astype(float), posinf=0, neginf=0)
    texts = np.array([*map(str, values.labels), ""], object)
    return (pd.util.hash_array(texts) / 2.0**64)[values.codes]
