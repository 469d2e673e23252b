"""The columns that the user names, the values that each goes through, and those that cannot be
set.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from esl_linear._checks import listing, quoted, suggestion
from esl_linear._data.sample import Sample
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.statistics import Predictor
from esl_linear._formula.expressions.clock import with_explicit_lags
from esl_linear._formula.expressions.levels import level_key
from esl_linear._formula.expressions.values import Numbers, classify
from esl_linear._formula.syntax import spelling
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Columns that cannot be set or changed, as absorbed effects would have to change with them.


def tied_columns(design: Design) -> list[str]:
    """Return the columns that the terms read and that are also absorbed as fixed effects."""
    absorbed = design.formula.absorbed_columns
    return [column for column in design.recipe.predictors if column in absorbed]


def refuse_tied(design: Design, columns: Iterable[str]) -> None:
    """Raise an error if any of these columns is absorbed, so that it cannot be set."""
    tied = tied_columns(design)
    for column in columns:
        if column in tied:
            raise tied_error(design, column)


def tied_error(design: Design, column: str) -> EslLinearError:
    """Return the error that says why an absorbed column has no means, and what to ask instead."""
    message = (
        f"{column!r} is absorbed, so its own effects have no coefficients to average or compare. "
        f"See fixed_effects(), or write it as the term C({spelling(column)}) in place of "
        "absorbing it."
    )
    if column in tied_columns(design):
        message += (
            f" For another column's effect at its levels, use marginal_effects(by={column!r})."
        )
    return EslLinearError(message)


def absorbed_main_effects(
    predictors: Mapping[str, Predictor], settings: Sequence[Mapping[str, Sequence[Any]]]
) -> Array:
    """Return each setting's row over the main effects that the absorbed factors hold.

    A setting averages each column over some values. The row is 0 for a column that stays as it is
    in the fitted rows. Only estimates whose rows cancel are determined by the data.
    """
    blocks = [np.empty((len(settings), 0))]
    for column, predictor in predictors.items():
        if predictor.explained:
            blocks.append(_main_effect_rows(predictor, [s.get(column, ()) for s in settings]))
    return np.hstack(blocks)


def _main_effect_rows(predictor: Predictor, values: Sequence[Sequence[Any]]) -> Array:
    """Return a row that codes a predictor's average over each set of ``values``.

    For a number, that is their mean less the data's, over the data's range. For a factor, it is
    their share at each level.
    """
    if predictor.levels is None and predictor.kind != "label":
        shifts = [
            predictor.as_floats(averaged).mean() - predictor.mean if averaged else 0
            for averaged in values
        ]
        return np.array(shifts, float)[:, None] / (predictor.high - predictor.low)
    levels = list(dict.fromkeys(level for averaged in values for level in averaged))
    return np.array(
        [[(level in averaged) / max(len(averaged), 1) for level in levels] for averaged in values]
    )


# The columns that the user names, and the values that each goes through.

MOST_CELLS = 5 * 10**7  # estimates × coefficients
MOST_ESTIMATES = 100_000

Axes = dict[str, tuple[Any, ...]]


def predictor_name(sample: Sample, name: str) -> str:
    """Return the name of the predictor that the user means: ``lag(x)`` for ``lag(x, 1)``."""
    if name in sample.predictors:
        return name
    wanted = with_explicit_lags(name)
    return next((known for known in sample.predictors if with_explicit_lags(known) == wanted), name)


def columns_named(sample: Sample, given: object, option: str) -> list[str]:
    """Return the names that an option gives, each checked to be a column that the terms read."""
    names = (
        []
        if given is None
        else list(given)
        if isinstance(given, Iterable) and is_list_like(given)
        else [given]
    )
    design = sample.design
    known = sample.predictors
    names = [predictor_name(sample, name) if isinstance(name, str) else name for name in names]
    for name in names:
        if isinstance(name, str) and name in known:
            continue
        if isinstance(name, str) and name in design.formula.absorbed_columns:
            raise tied_error(design, name)
        variable = design.formula.variables.get(name) if isinstance(name, str) else None
        reads = design.recipe.predictors_of([variable]) if variable else []
        hint = f" Name its column, {listing(reads)}." if reads else suggestion(str(name), known)
        raise EslLinearError(
            f"{option}= names {quoted(name)}, which is not a column among the model's predictors."
            f"{hint} The predictors are {listing(known, 12) or 'none'}."
        )
    if len(set(names)) < len(names):
        raise EslLinearError(f"{option} names a column twice. Name each once.")
    return list(map(str, names))


def values_given(sample: Sample, at: Mapping[str, Any] | None) -> Axes:
    """Return the checked values that ``at`` gives to each of its columns."""
    if not isinstance(at, Mapping | None):
        raise EslLinearError("at must be a dict, such as {'age': [30, 50]}.")
    axes = {}
    at = at or {}
    for column, value in zip(columns_named(sample, list(at), "at"), at.values()):
        given = list(value) if is_list_like(value) else [value]
        predictor = sample.predictors[column]
        numeric = predictor.levels is None and predictor.kind != "label"
        values = (_checked_numbers if numeric else _checked_levels)(column, given, predictor)
        if not values:
            raise EslLinearError(f"at has no value for {column!r}. Give one or more.")
        axes[column] = tuple(dict.fromkeys(values))
    return axes


def _checked_levels(column: str, given: list[object], predictor: Predictor) -> list[Any]:
    """Return the factor's own levels that match those given in ``at``, or refuse unknown ones."""
    if (levels := predictor.possible_levels) is None:
        return given
    known = {level_key(level): level for level in levels}
    keys = [level_key(value.item() if isinstance(value, np.generic) else value) for value in given]
    if unseen := [value for value, key in zip(given, keys) if key not in known]:
        raise EslLinearError(
            f"at has {listing(unseen)} for {column!r}. Its levels are {listing(levels)}."
        )
    return [known[key] for key in keys]


def _checked_numbers(column: str, given: list[object], predictor: Predictor) -> list[Any]:
    """Return the values given in ``at`` as finite numbers, dates or durations, or refuse them."""
    try:
        values = pd.Series(given)
        if predictor.kind == "date" and values.dtype.kind not in "iuf":
            values = pd.to_datetime(values)
            values = values if values.dt.tz else values.dt.tz_localize(predictor.zone)
            values = values.dt.tz_convert(predictor.zone) if values.dt.tz else values
        numbers = classify(values)
    except (ValueError, TypeError):
        numbers = None
    if not (
        isinstance(numbers, Numbers)
        and numbers.kind == predictor.kind
        and np.isfinite(numbers.data).all()
    ):
        raise EslLinearError(
            f"at needs finite {predictor.kind}s for {column!r}, not {listing(given)}."
        )
    return (numbers.data if predictor.kind == "number" else values).tolist()


def groups_by(column: str, predictor: Predictor) -> tuple[Any, ...]:
    """Return the values that a column named in ``by`` goes through if ``at`` gives none."""
    if not (values := predictor.values or predictor.few):
        raise EslLinearError(
            f"{column!r} has no fixed set of levels, so by= needs its values: "
            f"at={{{column!r}: [a, b]}}."
        )
    return values


def usual_values(column: str, predictor: Predictor) -> tuple[Any, ...]:
    """Return a factor's levels, or a number's mean."""
    if predictor.levels:
        return predictor.levels
    if not math.isfinite(predictor.mean):
        raise EslLinearError(
            f"The fit has no typical value, such as a mean, for {column!r}. Give one: "
            f"at={{{column!r}: ...}}."
        )
    return (predictor.mean,)


def settings_of(axes: Axes, width: int) -> list[dict[str, Any]]:
    """Return every combination of some columns' values. The first column varies fastest.

    ``width`` is the number of coefficients, which limits their number.
    """
    count = math.prod(map(len, axes.values()))
    if count > (most := min(MOST_ESTIMATES, MOST_CELLS // width)):
        raise EslLinearError(
            f"{listing(axes)} have {count:,} combinations; the limit for this model is {most:,}. "
            "Name fewer columns, or pick some values with at=."
        )
    combinations = itertools.product(*reversed(axes.values()))
    return [dict(zip(axes, reversed(values))) for values in combinations]


def labels_of(sample: Sample, settings: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return settings as a table with a row for each, in the data's own types."""
    columns = {}
    for column in settings[0] if settings else ():
        values = sample.predictors[column].series([setting[column] for setting in settings])
        columns[column] = values.astype(object) if values.dtype == "category" else values
    return pd.DataFrame(columns, index=range(len(settings))).infer_objects()
