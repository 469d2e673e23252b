"""Covariances in a document. Each kind writes and reads the fields that it has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from esl_linear._covariance.base import Covariance, Reference, Wald
from esl_linear._covariance.clusters.clustered import Clustered, Clusters
from esl_linear._covariance.clusters.effective_clusters import CoefficientDf, EffectiveClusters
from esl_linear._covariance.clusters.satterthwaite import DfBound, Satterthwaite, WithEstimatedDf
from esl_linear._covariance.clusters.two_way import TwoWay
from esl_linear._covariance.kinds import ALL_KINDS
from esl_linear._covariance.ridge import Prior
from esl_linear._covariance.selected import Scheffe, Selected
from esl_linear._covariance.strata import Designed
from esl_linear._linalg.estimate import Estimate
from esl_linear._saving.consistency import Document

_RECORDS: dict[str, Callable[..., Any]] = {
    "reference": Reference,
    "prior": Prior,
    "clusters": Clusters,
    "satterthwaite": Satterthwaite.of,
}


def covariance_document(covariance: Covariance, estimate: Estimate) -> Document:
    """What a file holds of a covariance: nothing about one cluster."""
    fields = {"floor": 0, "corrected": False, **vars(covariance)}
    fields["sandwich" if covariance.robust else "diagonal"] = covariance.meat
    if isinstance(covariance, Clustered):
        fields["clusters"] = covariance.clusters._asdict()
    if isinstance(covariance, WithEstimatedDf):
        directions = estimate.directions
        fields["df_bound"] = covariance.degrees.bound(directions[directions.any(axis=1)])
    if isinstance(covariance, TwoWay):
        fields["ways"] = [covariance_document(way, estimate) for way in covariance.ways]
    if isinstance(covariance, Selected):
        fields["selected"] = {**fields, **vars(covariance.reference), "sets": covariance.sets}
    if isinstance(covariance, Designed):
        fields[covariance.kind] = vars(covariance)
    return fields


def covariance_of(saved: Document) -> Covariance:
    """The covariance in a checked document."""
    kind = ALL_KINDS[saved["kind"]]
    if saved["clusters"]:
        saved = saved | {"clusters": {name: saved["clusters"][name] for name in Clusters._fields}}
    saved = saved | {name: make(**saved[name]) for name, make in _RECORDS.items() if saved[name]}
    saved["meat"] = saved["sandwich" if kind.robust else "diagonal"]
    bound = CoefficientDf if kind is EffectiveClusters else DfBound
    saved["degrees"] = bound(**saved["df_bound"]) if saved["df_bound"] else saved["satterthwaite"]
    saved["ways"] = saved.get("ways") and tuple(map(covariance_of, saved["ways"]))
    if selected := saved.get("selected"):
        reference = Scheffe(
            saved["reference"].df, dimension=selected["dimension"], scale=selected["scale"]
        )
        saved |= selected | {"reference": reference}
        saved["find_sets"] = selected["sets"] and partial(list, selected["sets"])
    saved |= saved.get("strata") or saved.get("repeated") or {}
    names = (field.name for field in dataclasses.fields(kind))
    return kind(**{name: saved[name] for name in names if saved.get(name) is not None})


def saved_test(epsilon: float | None, **fields: Any) -> Wald:
    """The F-test in a checked document."""
    return Wald(**fields, epsilon=epsilon or 1.0)
