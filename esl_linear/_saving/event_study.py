"""An event study in a document: its estimates and their covariance, beside its regression."""

from __future__ import annotations

import numpy as np

from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.covariance.clustered import Clustered, Clusters
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._methods.event_study.model import EventStudy
from esl_linear._methods.event_study.results import EventStudyResults, Study
from esl_linear._methods.event_study.standard_errors import with_coefficients
from esl_linear._methods.event_study.welch import WelchClustered
from esl_linear._saving.absorbed import labels_document, labels_of
from esl_linear._saving.consistency import Document
from esl_linear._saving.fields import require


def event_study_document(results: EventStudyResults) -> Document:
    """Return what a file holds of an event study. Each figure is a sum over the clusters."""
    study = results._study
    covariance = results._fit.covariance
    assert isinstance(covariance, Clustered)
    return {
        **vars(study),
        "cohorts": {"name": "cohort", **labels_document("cohort", study.cohorts)},
        "estimates": results._fit.estimate.coef,
        "meat": covariance.meat,
        "floor": covariance.floor,
        "distribution": covariance.reference,
        "clusters": covariance.clusters,
        "welch": covariance if isinstance(covariance, WelchClustered) else None,
    }


def event_study_of(regression: PointFit, saved: Document) -> EventStudyResults:
    """Return the results in a document, or refuse it if its fields contradict each other."""
    study = Study(
        treatment=saved["treatment"],
        periods=saved["periods"],
        cohorts=labels_of(saved["cohorts"]),
        covariates=saved["covariates"],
        reference=saved["reference"],
        n_units=saved["n_units"],
        notes=saved["notes"],
    )
    sample = regression.sample
    count = 1 + len(study.periods) + len(study.cohorts) + len(study.covariates)
    require(count == len(saved["estimates"]) and len(study.cohorts), "the number of estimates")
    require(len(study.periods) and (np.diff(study.periods) > 0).all(), "the periods")
    require(sample.clock and len(sample.design.absorbed) >= 2, "the units and times")
    require(isinstance(regression, Fit), "the event study's regression")
    assert isinstance(regression, Fit)
    request = Request(textbook=saved["welch"] is None)
    fit = with_coefficients(regression, saved["estimates"], _covariance(saved), request)
    model = EventStudy(sample, None, study.treatment, study.reference)
    return EventStudyResults(model, regression, fit, study)


def _covariance(saved: Document) -> Clustered:
    """Return the covariance of an event study's estimates."""
    clusters = Clusters(**saved["clusters"])
    require(len(clusters.columns) == len(clusters.counts) == 1, "the clusters")
    welch = saved["welch"]
    require(welch is None or len(welch["side_spreads"]) == 2, "the treated and the controls")
    return (WelchClustered if welch else Clustered)(
        kind="cluster",
        meat=saved["meat"],
        reference=Reference(**saved["distribution"]),
        clusters=clusters,
        floor=saved["floor"],
        **(welch or {}),
    )
