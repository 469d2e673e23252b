"""Whether one fit contains another that absorbs other factors, without filling in any dummy."""

from dataclasses import replace
from functools import partial

import numpy as np

from esl_linear._absorption.within import summed
from esl_linear._data.joint import aligned, same_rows
from esl_linear._data.table import Table, combination
from esl_linear._design.design import Design
from esl_linear._estimation.fit import Fit
from esl_linear._linalg.least_squares import least_squares
from esl_linear._types import Array

_INSIDE = 1e-8  # a share of a fit's length that rounding explains; one row in 10¹² is far more


def contains(large: Fit, small: Fit) -> bool:
    """Whether the large model reproduces a random fit of the small one, and so every fit."""
    random, estimate = np.random.default_rng(0), small.estimate
    weight, design = small.sample.moments.weight, small.sample.design
    coef = estimate.bread @ random.normal(size=estimate.bread.shape[1]) * weight**0.5
    if small.constraints and small.tss:  # they may fix a coefficient away from zero
        coef += estimate.coef * (weight / small.tss) ** 0.5
    effects = [random.normal(size=len(factor.levels)) for factor in design.absorbed]
    rows, outer = aligned(small.sample, large.sample), large.sample.design
    work = partial(_as_response, outer, design, rows, estimate.origin, np.append(coef, 0), effects)
    source = large.sample.source.mapped(work, design.columns_read(response=True))
    moments = large.sample.reread(
        outer, source, "anova of fits that absorb different factors"
    ).moments
    left = least_squares(moments, outer.columns, outer.constant).estimate.rss
    return bool(left**0.5 <= _INSIDE * moments.sizes[-1])


def _as_response(
    large: Design,
    small: Design,
    rows: Table | None,
    origin: Array,
    coef: Array,
    effects: list[Array],
    table: Table,
) -> Table:
    if not table.n_used:
        return table
    rows = rows or same_rows(small, table)
    fitted = combination(small, rows, origin, coef)
    fitted += summed(effects, small.codes(rows.values, rows.at()))
    response = {large.formula.response.name: table.on_all_rows(fitted)}
    return replace(table, values={**table.values, **response})
