"""Covariances, and the tests of instruments, to and from a document."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from esl_linear._inference.covariance.base import Covariance, Reference, Wald
from esl_linear._inference.covariance.clustered import Clustered, Clusters, TwoWay
from esl_linear._inference.covariance.cr2 import CoefficientDf, EffectiveClusters
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.satterthwaite import DfBound, Satterthwaite, WithEstimatedDf
from esl_linear._inference.fit import Fit
from esl_linear._linalg.estimate import Estimate
from esl_linear._methods.experiments.strata import Designed
from esl_linear._methods.instruments.anderson_rubin import AndersonRubin
from esl_linear._methods.instruments.fit import InstrumentedFit
from esl_linear._methods.shrinkage.ridge_covariance import Prior
from esl_linear._methods.tuning.selected import FullModelTests, Scheffe, Selected
from esl_linear._saving.consistency import ALL_KINDS, Document
from esl_linear._saving.fields import require

_RECORDS: dict[str, Callable[..., Any]] = {
    "reference": Reference,
    "prior": Prior,
    "clusters": Clusters,
    "satterthwaite": Satterthwaite.of,
}


def covariance_document(covariance: Covariance, estimate: Estimate) -> Document:
    """Return what a file holds of a covariance. It has nothing about one cluster."""
    if isinstance(covariance, Selected):
        selected = {**vars(covariance), **vars(covariance.reference), "sets": covariance.sets}
        selected["df_resid"] = estimate.df_resid
        return covariance_document(covariance.usual, estimate) | {"selected": selected}
    fields = {"floor": 0, "corrected": False, **vars(covariance)}
    fields["sandwich" if covariance.robust else "diagonal"] = covariance.meat
    fields["unseen"] = fields.get("exact_parts")  # its name in a file
    if isinstance(covariance, Clustered):
        fields["clusters"] = covariance.clusters._asdict()
    if isinstance(covariance, WithEstimatedDf):
        directions = estimate.directions
        fields["df_bound"] = covariance.degrees.bound(directions[directions.any(axis=1)])
    if isinstance(covariance, TwoWay):
        fields["ways"] = [covariance_document(way, estimate) for way in covariance.ways]
    if isinstance(covariance, Designed):
        fields[covariance.kind] = vars(covariance)
    return fields


def covariance_of(saved: Document) -> Covariance:
    """Return the covariance in a checked document."""
    if saved.get("selected"):
        return _selected_covariance_of(saved)
    kind = ALL_KINDS[saved["kind"]]
    if saved["clusters"]:
        saved = saved | {"clusters": {name: saved["clusters"][name] for name in Clusters._fields}}
    saved = saved | {name: make(**saved[name]) for name, make in _RECORDS.items() if saved[name]}
    saved["meat"] = saved["sandwich" if kind.robust else "diagonal"]
    bound = CoefficientDf if kind is EffectiveClusters else DfBound
    saved["degrees"] = bound(**saved["df_bound"]) if saved["df_bound"] else saved["satterthwaite"]
    saved["ways"] = saved.get("ways") and tuple(map(covariance_of, saved["ways"]))
    saved |= saved.get("strata") or saved.get("repeated") or {}
    saved["exact_parts"] = saved["unseen"]
    names = (field.name for field in dataclasses.fields(kind))
    return kind(**{name: saved[name] for name in names if saved.get(name) is not None})


def _selected_covariance_of(saved: Document) -> Selected:
    """Return the covariance of a chosen model, with the tests that a checked document holds."""
    selected = saved["selected"]
    df = selected["df"]
    if saved["kind"] == "selected":  # format 3 kept the bound's df in place of the usual ones
        df = saved["reference"]["df"]
        saved = saved | {"kind": "nonrobust", "reference": {"df": selected["df_resid"]}}
    usual = covariance_of(saved | {"selected": None})
    bound = Scheffe(
        df, usual.reference.use_t, dimension=selected["dimension"], scale=selected["scale"]
    )
    sets = selected["sets"]
    return Selected(
        kind="selected",
        meat=usual.meat,
        reference=bound,
        usual=usual,
        ones=selected["ones"],
        coefficients=selected["coefficients"],
        scores=selected["scores"],
        full=selected["full"] and FullModelTests(**selected["full"]),
        find_sets=None if sets is None else partial(list, sets),
    )


def saved_test(epsilon: float | None, **fields: Any) -> Wald:
    """Return the F-test that has these saved fields."""
    return Wald(**fields, epsilon=epsilon or 1.0)


_TESTS: dict[str, Callable[..., Any]] = {
    "endogeneity": saved_test,
    "overidentification": saved_test,
    "anderson_rubin": AndersonRubin,
}


def instrumented_document(fit: Fit) -> Document | None:
    """Return the roles of the columns and the tests of the instruments, or None without any."""
    if not isinstance(fit, InstrumentedFit):
        return None
    spare = len(fit.instruments) > len(fit.endogenous)
    return {
        **vars(fit),
        "textbook": fit.request.textbook,
        "strengths": fit.first_stage_f,
        "endogeneity": fit.endogeneity,
        "overidentification": fit.overidentification if spare else None,
        "anderson_rubin": fit.anderson_rubin if fit.uses_anderson_rubin else None,
    }


def with_instruments(fit: Fit, saved: Document | None) -> Fit:
    """Return the fit with the instruments in a checked document, if there are any."""
    if saved is None:
        return fit
    endogenous = saved["endogenous"]
    instruments = saved["instruments"]
    require(0 < len(endogenous) <= len(instruments), "the number of instruments")
    require(max(endogenous) < len(fit.estimate.coef), "the endogenous columns")
    fit.cache.store(strengths=saved["strengths"])
    fit.cache.store(**{name: make(**saved[name]) for name, make in _TESTS.items() if saved[name]})
    fields: Document = vars(fit) | {"request": Request(textbook=saved["textbook"])}
    fields["likelihood_ratio"] = bool(saved["likelihood_ratio"])
    fit = InstrumentedFit(**fields, endogenous=endogenous, instruments=instruments)
    require(bool(saved["anderson_rubin"]) == fit.uses_anderson_rubin, "the weak instruments' test")
    return fit
