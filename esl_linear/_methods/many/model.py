"""One formula, fitted for each of many responses, groups or windows."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import pandas as pd

from esl_linear._checks import check_count, check_flag, counted, explains_options, listing, warn
from esl_linear._data.chunks import as_chunks
from esl_linear._data.frame import Frame, is_chunked
from esl_linear._data.learning import ReadOptions
from esl_linear._data.sample import read_sample
from esl_linear._data.source import Held
from esl_linear._data.subset import subset_of
from esl_linear._data.timing import read_clock
from esl_linear._formula.expressions.compute import ANY_RESPONSE
from esl_linear._formula.expressions.scope import unknown_column
from esl_linear._formula.syntax import tidy
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._inference.terms import type_3_rows
from esl_linear._methods.many.batch import Batch
from esl_linear._methods.many.figures import BatchHypothesis, Figures
from esl_linear._methods.many.ranges import ByGroup
from esl_linear._methods.many.responses import ByResponse, read_responses
from esl_linear._methods.many.results import ManyResults
from esl_linear._methods.many.windows import ByWindow, read_window
from esl_linear._results.effects.averaging import typical_values
from esl_linear._results.mistakes import Unfitted
from esl_linear._types import Array, CovType, Missing, RowValues
from esl_linear.errors import EslLinearError


class OLSMany(Unfitted):
    """Many least-squares models that share one formula. Get one from ``ols_many``."""

    def __init__(self, batch: Batch) -> None:
        """Keep the rows and the design of the fits."""
        self._batch = batch

    @property
    def formula(self) -> str:
        """The formula."""
        return self._batch.sample.design.formula.text.removeprefix(f"{ANY_RESPONSE} ")

    def fit(
        self,
        *,
        cov_type: CovType | None = None,
        cov_kwds: Mapping[str, object] | None = None,
        cluster: RowValues | Sequence[RowValues] | None = None,
        moderated: bool = False,
        inference: Literal["textbook"] | None = None,
    ) -> ManyResults:
        """Estimate the coefficients and standard errors of every model.

        Parameters
        ----------
        cov_type, cov_kwds, cluster, inference
            As in ``OLS.fit``. The classical covariance and HC0 to HC3 are found for all the fits
            together, and so is "robust" for responses that have every row. Under any other, the
            fits are made one by one, at the speed of ``ols``.
        moderated : bool
            For ``responses=`` only. Draw each response's residual variance towards those of the
            others, as limma does. That finds more true effects when the rows are few and the
            responses are on one scale.

        Returns
        -------
        ManyResults
            The figures of all the fits, with a row for each.

        Notes
        -----
        The moderated variance is (d₀s₀² + d·σ̂²) / (d₀ + d), on d₀ + d degrees of freedom, where the
        prior variance s₀² and its degrees of freedom d₀ are estimated from all the responses.
        """
        batch = self._batch
        # A fit for each unit has just one, and a fit for each time has each unit once.
        panel = {batch.sample.unit, batch.sample.clock and batch.sample.clock.time}
        unit = batch.sample.unit if panel.isdisjoint(batch.extra_columns) else None
        request = Request.of(cov_type, cov_kwds, True, cluster, inference, unit)
        can_moderate = isinstance(batch, ByResponse) and request.kind == "nonrobust"
        if check_flag("moderated", moderated) and not can_moderate:
            raise EslLinearError(
                "moderated=True is for responses=, with the classical covariance. Leave it out, "
                "or pass cov_type='nonrobust' if the rows are independent."
            )
        figures = Figures(batch, request, _term_hypotheses(batch.pooled))
        if figures.failures and np.isnan(figures.df_resid).all():
            raise EslLinearError(next(iter(figures.failures.values())))
        results = ManyResults(self, figures, moderated)
        if reasons := results._reasons_for_nan():
            warn(" ".join(reasons))
        return results

    def __repr__(self) -> str:
        return f"<OLSMany {self.formula!r}, {counted(len(self._batch.keys), self._batch.noun)}>"


@explains_options
def ols_many(
    formula: str,
    data: Any,
    *,
    responses: object = None,
    by: str | Sequence[str] | None = None,
    window: int | str | timedelta | pd.DateOffset | None = None,
    min_nobs: int | None = None,
    weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: RowValues | None = None,
    namespace: Mapping[str, object] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> OLSMany:
    """Make a linear regression for each of many responses, groups or rolling windows.

    Each fit equals that of ``ols`` on its own rows, except that levels, centres and knots are
    learned once, from all the rows.

    Parameters
    ----------
    formula : str
        As in ``ols``. With ``responses`` it has no left side, as in ``"~ x + g"``.
    data : table
        As in ``ols``. Windows need the rows in memory.
    responses : list of str, table or matrix, optional
        The names of the response columns. Or their values, with a column for each response and a
        row for each row of the data. Each response keeps its own complete rows.
    by : str or list of str, optional
        The columns whose combinations are the groups.
    window : int, str, Timedelta or DateOffset, optional
        Make a fit for each row, from the rows up to it in order of ``time`` and within any groups.
        A number counts rows, complete or not, and rows before the first whole window have no fit.
        A length of time, such as ``"365D"`` or ``pd.DateOffset(months=12)``, takes the rows after
        that long ago. ``"expanding"`` takes all earlier rows. With these two, rows that share a
        time share one window, which holds them all.
    min_nobs : int, optional
        A window with fewer complete rows than this has NaN for all its figures. By default every
        window with enough rows for the coefficients is fitted.
    weights, missing, subset, namespace, time, unit
        As in ``ols``. If ``time`` and one ``by`` column are given, that is the default ``unit``.

    Returns
    -------
    OLSMany
        The models. Call ``fit()`` to estimate them.

    See Also
    --------
    ols : One linear regression.

    Notes
    -----
    Fixed effects, as in ``y ~ x | firm``, work with ``responses`` but not with ``by`` or
    ``window``. If the data come in chunks, those responses must have no missing values.

    Examples
    --------
    >>> from esl_linear import datasets, ols_many
    >>> penguins = datasets.load("penguins")
    >>> fits = ols_many("body_mass_g ~ flipper_length_mm", penguins, by="species").fit()
    >>> fits.params["flipper_length_mm"].round(1).to_dict()
    {'Adelie': 32.8, 'Chinstrap': 34.6, 'Gentoo': 54.6}
    """
    groups = [] if by is None else [*by] if isinstance(by, list | tuple | pd.Index) else [by]
    formula = _complete_formula(tidy(formula), responses is not None, groups, window)
    size = None if window is None else read_window(window)
    if min_nobs is not None and window is None:
        raise EslLinearError("min_nobs= is for windows. Give window= too, or leave it out.")
    least_rows = 0 if min_nobs is None else check_count("min_nobs", min_nobs, 1)
    frame = None if is_chunked(data) else subset_of(Frame(data), subset)
    if frame is None and window is not None:
        raise EslLinearError("Windows need the data in memory, since there is a fit for each row.")
    keys, values = (None, None) if responses is None else read_responses(responses, frame)
    names = [] if keys is None else list(map(str, keys.tolist()))
    _require_columns(groups if frame else groups + names, frame or as_chunks(data).head())
    if time is not None and unit is None and len(groups) == 1:
        unit = str(groups[0])
    # Windows decide for themselves whether several rows may share a time.
    clock = read_clock(frame, time, unit, repeats=True) if frame and window is not None else time
    reserved = [*map(str, groups), *names, *([subset] if isinstance(subset, str) else [])]
    subset = None if frame else subset  # a frame has had it applied already
    options = ReadOptions(
        weights, missing, subset, namespace, clock, unit, singletons="drop", reserved=reserved
    )
    sample = read_sample(formula, frame or data, options)
    if frame is not None:  # a private copy costs less than checking for changes at every fit
        sample = replace(sample, source=Held(sample.source.table("ols_many").private()))
    parsed = sample.design.formula
    if parsed.strata or (parsed.absorbed and keys is None):
        raise EslLinearError(
            "ols_many takes no Error term, and takes fixed effects only with responses=. Write "
            "them as ordinary terms, such as C(year), or use ols for each fit."
        )
    pooled = least_squares_fit(sample)
    if keys is not None:
        return OLSMany(_batch_of_responses(pooled, keys, values, missing))
    columns = list(map(str, groups))
    if window is None:
        return OLSMany(ByGroup.of(pooled, columns))
    return OLSMany(ByWindow.of(pooled, columns, size, least_rows))


def _batch_of_responses(
    pooled: Fit, keys: pd.Index, values: Array | None, missing: Missing
) -> ByResponse:
    """Return the batch of these responses, whose ``values`` are None if the data are in chunks."""
    names = list(map(str, keys.tolist()))
    if both := set(names).intersection(pooled.sample.design.formula.variables):
        raise EslLinearError(f"{listing(both)} is a response and a predictor. Keep one of the two.")
    batch = ByResponse(
        pooled=pooled, keys=keys, responses=values, extra_columns=names if values is None else ()
    )
    incomplete = np.flatnonzero(batch.survey.missing_counts)
    if len(incomplete) and missing != "drop":
        raise EslLinearError(
            f"There are missing values in {listing(keys[incomplete])}. With missing='drop', each "
            "response leaves out the rows that it lacks."
        )
    return batch


def _complete_formula(
    formula: str, has_responses: bool, by: Sequence[object], window: object
) -> str:
    """Return the formula with a left side. Raise unless the options name one kind of many fits."""
    if has_responses == (bool(by) or window is not None):
        raise EslLinearError(
            "ols_many takes responses=, or else by=, window= or both. For many responses in each "
            "group, call it on each group's rows."
        )
    if has_responses and not formula.startswith("~"):
        terms = formula.partition("~")[2].strip() or formula
        raise EslLinearError(f"With responses=, the formula has no left side: '~ {terms}'.")
    return f"{ANY_RESPONSE} {formula}" if has_responses else formula


def _require_columns(names: Sequence[object], frame: Frame) -> None:
    """Raise unless each of these is the name of one of the frame's columns."""
    for name in names:
        if not isinstance(name, str):
            raise EslLinearError("by must name columns. Add the labels to the data first.")
        if not frame.has(name):
            raise EslLinearError(unknown_column(name, [*frame.names, *frame.levels]))


def _term_hypotheses(pooled: Fit) -> dict[str, BatchHypothesis]:
    """Return the F-test's hypothesis for each term that is not just one coefficient."""
    design = pooled.sample.design
    matrices = {}
    for term, columns in design.terms.items():
        if (name := ":".join(term)) in design.names:
            continue
        if any(set(term) < set(other) for other in design.terms):
            with contextlib.suppress(EslLinearError):  # table() says why, if it is asked
                matrices[name] = type_3_rows(pooled, typical_values(pooled.sample))[name]
        elif len(columns) > 1:
            matrices[name] = np.eye(design.width - 1)[columns]
    return {
        name: BatchHypothesis(matrix, np.zeros(len(matrix)), is_term=True)
        for name, matrix in matrices.items()
    }
