"""One formula, fitted for each of many responses, groups or windows."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from esl_linear._checks import check_count, check_flag, counted, listing, warn
from esl_linear._data.chunks import as_chunks
from esl_linear._data.frame import Frame, is_chunked
from esl_linear._data.sample import Sample, read_sample
from esl_linear._data.source import Held
from esl_linear._data.subset import subset_of
from esl_linear._formula.expressions.compute import ANY_RESPONSE
from esl_linear._formula.expressions.scope import unknown_column
from esl_linear._formula.syntax import tidy
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._inference.terms import type_3_rows
from esl_linear._methods.least_squares.model import OLS, ols_model
from esl_linear._methods.many.batch import Batch
from esl_linear._methods.many.figures import Figures
from esl_linear._methods.many.ranges import ByGroup
from esl_linear._methods.many.responses import ByResponse, read_responses
from esl_linear._methods.many.results import ManyResults
from esl_linear._methods.many.windows import ByWindow
from esl_linear._results.effects.averaging import typical_values
from esl_linear._types import Array, CovType, Missing
from esl_linear.errors import EslLinearError


class OLSMany:
    """Many least-squares models that share a design. Get one from ``ols_many``."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    @property
    def formula(self) -> str:
        """The formula."""
        return self._batch.sample.design.formula.text.removeprefix(f"{ANY_RESPONSE} ")

    def fit(
        self,
        *,
        cov_type: CovType | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        cluster: Any = None,
        moderated: bool = False,
        inference: Literal["textbook"] | None = None,
    ) -> ManyResults:
        """Estimate every β̂ = (XᵀWX)⁻¹XᵀWy and its covariance.

        Parameters
        ----------
        cov_type, cov_kwds, cluster, inference
            As in ``OLS.fit``. With any but the classical one or HC0 to HC3, fits go one by one.
        moderated : bool
            For responses: test with the variance (d₀s₀² + d·σ̂²) / (d₀ + d) on d₀ + d degrees of
            freedom, where the prior s₀², d₀ is learned from all of them, as in limma.
        """
        batch = self._batch
        # A fit for each unit has just one, and a fit for each time has each unit once.
        panel = {batch.sample.unit, batch.sample.clock and batch.sample.clock.time}
        unit = batch.sample.unit if panel.isdisjoint(batch.reads) else None
        request = Request.of(cov_type, cov_kwds, True, cluster, inference, unit)
        if check_flag("moderated", moderated) and not (
            isinstance(batch, ByResponse) and request.kind == "nonrobust"
        ):
            raise EslLinearError(
                "moderated=True is for responses=, with the classical covariance. Leave it out, "
                "or pass cov_type='nonrobust' if the rows are independent."
            )
        figures = Figures(batch, request, tested_terms(batch.pooled)).find()
        if figures.failures and np.isnan(figures.df_resid).all():
            raise EslLinearError(next(iter(figures.failures.values())))
        results = ManyResults(self, figures, moderated)
        if problems := results._problems():
            warn(" ".join(problems))
        return results

    @staticmethod
    def _single(sample: Sample) -> OLS:
        """The model of one fit."""
        return ols_model(sample)

    def __repr__(self) -> str:
        return f"<OLSMany {self.formula!r}, {counted(len(self._batch.keys), self._batch.noun)}>"


def ols_many(
    formula: str,
    data: Any,
    *,
    responses: Any = None,
    by: str | Sequence[str] | None = None,
    window: int | Literal["expanding"] | None = None,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> OLSMany:
    """Least squares for each of many responses, groups or windows.

    Each fit is that of ``ols`` on its own rows. Levels, centres and knots are learned once, from
    all the rows.

    Parameters
    ----------
    formula : str
        As in ``ols``. With ``responses`` it has no left side: ``"~ x + g"``.
    responses : list of str, table or matrix, optional
        Names of columns, or the values, with a row for each of the data's. Each response keeps its
        own complete rows.
    by : str or list of str, optional
        The columns whose combinations are the groups.
    window : int or "expanding", optional
        For each row, fit so many rows up to it, or all of them; in order of ``time`` if that is
        given, and within any groups.
    data, weights, missing, subset, namespace, time, unit
        As in ``ols``. With ``time``, one ``by`` column is the ``unit`` by default.

    Examples
    --------
    >>> from esl_linear import datasets, ols_many
    >>> penguins = datasets.load("penguins")
    >>> fits = ols_many("body_mass_g ~ flipper_length_mm", penguins, by="species").fit()
    >>> fits.params["flipper_length_mm"].round(1).to_dict()
    {'Adelie': 32.8, 'Chinstrap': 34.6, 'Gentoo': 54.6}
    """
    by = [] if by is None else list(by) if isinstance(by, list | tuple | pd.Index) else [by]  # type: ignore[list-item]
    formula = _checked_formula(tidy(formula), responses is not None, bool(by) or window is not None)
    size = None if window in (None, "expanding") else check_count("window", window, 1)
    frame = None if is_chunked(data) else subset_of(Frame(data), subset)
    if frame is None and window is not None:
        raise EslLinearError("Windows need a table in memory, as they have a fit for each row.")
    keys, held = (None, None) if responses is None else read_responses(responses, frame)
    names = [] if keys is None else list(map(str, keys.tolist()))
    _check_columns(by if frame else by + names, frame or as_chunks(data).head())
    unit = by[0] if time and unit is None and len(by) == 1 else unit
    rows: tuple[Any, Any, Any, Any] = (frame or data, weights, missing, None if frame else subset)
    reserved = [*by, *names, *([subset] if isinstance(subset, str) else [])]
    sample = read_sample(formula, *rows, namespace, "drop", time=time, unit=unit, reserved=reserved)
    if frame is not None:  # its own copy, as to check the rows at each fit would cost more than it
        table = sample.source.table("ols_many")
        sample = replace(sample, source=Held(table.private()))
    pooled, parsed = least_squares_fit(sample), sample.design.formula
    if parsed.strata or (parsed.absorbed and keys is None):
        raise EslLinearError(
            "ols_many takes no Error term, and a bar only with responses=. Write absorbed factors "
            "as terms, such as C(year), or use ols for each fit."
        )
    if keys is None:
        return OLSMany(ByGroup.of(pooled, by) if window is None else ByWindow.of(pooled, by, size))
    if both := set(names).intersection(parsed.variables):
        raise EslLinearError(f"{listing(both)} is a response and a predictor. Keep one of the two.")
    batch = ByResponse(pooled=pooled, keys=keys, held=held, reads=names if held is None else ())
    if (gappy := np.flatnonzero(batch.survey[1])).size and missing != "drop":
        raise EslLinearError(
            f"There are missing values in {listing(keys[gappy])}. Use missing='drop' to leave out "
            "each response's own."
        )
    return OLSMany(batch)


def _checked_formula(formula: str, responses: bool, rows: bool) -> str:
    if responses == rows:
        raise EslLinearError(
            "ols_many takes responses=, or else by=, window= or both. For many responses in each "
            "group, call it on each group's rows."
        )
    if responses and not formula.startswith("~"):
        terms = formula.partition("~")[2].strip() or formula
        raise EslLinearError(f"With responses=, the formula has no left side: '~ {terms}'.")
    return f"{ANY_RESPONSE} {formula}" if responses else formula


def _check_columns(names: Sequence[Any], frame: Frame) -> None:
    for name in names:
        if not isinstance(name, str):
            raise EslLinearError("by must name columns. Add the labels to the data first.")
        if not frame.has(name):
            raise EslLinearError(unknown_column(name, [*frame.names, *frame.levels]))


def tested_terms(pooled: Fit) -> dict[str, Array]:
    """The contrasts of each term that no one coefficient tests, as ``f_test`` takes them."""
    design, tests = pooled.sample.design, {}
    for term, columns in design.terms.items():
        if (name := ":".join(term)) in design.names:
            continue
        if any(set(term) < set(other) for other in design.terms):
            with contextlib.suppress(EslLinearError):  # table() says so, if it is asked
                tests[name] = type_3_rows(pooled, typical_values(pooled.sample))[name]
        elif len(columns) > 1:
            tests[name] = np.eye(design.width - 1)[columns]
    return tests
