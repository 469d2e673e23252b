"""The steps from results to a file, and back."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg

from esl_linear._checks import explains_options
from esl_linear._data.predictors import plain_column
from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.covariance.clustered import Clustered, Clusters
from esl_linear._inference.covariance.exact_fits import compress_exact_parts, with_shared_shocks
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._methods.event_study.model import EventStudy
from esl_linear._methods.event_study.results import EventStudyResults, Study
from esl_linear._methods.event_study.standard_errors import WelchClustered, with_coefficients
from esl_linear._methods.instruments.fit import InstrumentedFit
from esl_linear._methods.instruments.model import IV
from esl_linear._methods.instruments.results import IVResults
from esl_linear._methods.least_squares.model import ols_model
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.shrinkage.components import ComponentModel
from esl_linear._methods.shrinkage.lasso import ElasticNet, Lasso
from esl_linear._methods.shrinkage.results import ComponentResults, ElasticNetResults, LassoResults
from esl_linear._methods.shrinkage.ridge import Ridge, RidgeResults
from esl_linear._methods.shrinkage.ridge_covariance import Sampling
from esl_linear._methods.tuning.choice import Tuning
from esl_linear._methods.tuning.results import SubsetResults, TunedResults
from esl_linear._results.base import Results, write_to_file
from esl_linear._saving import archive, consistency, records, version_1, version_2
from esl_linear._saving.absorbed import labels_document, labels_of
from esl_linear._saving.archive import FilePath
from esl_linear._saving.consistency import Document
from esl_linear._saving.fields import Reading, require
from esl_linear._saving.schema import FIT, FORMAT, VERSION
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

AnyResults: TypeAlias = (
    OLSResults
    | IVResults
    | RidgeResults
    | SubsetResults
    | LassoResults
    | ComponentResults
    | EventStudyResults
)


def results_of(fit: PointFit, tuning: Tuning | None) -> AnyResults:
    """Return the results of the method that ``tuning`` names, or else of least squares."""
    sample = fit.sample
    if isinstance(fit, InstrumentedFit):
        return IVResults(IV(sample), fit)
    if tuning is None:
        assert isinstance(fit, Fit)
        return OLSResults(ols_model(sample), fit)
    standardize = bool(tuning.standardize)
    if isinstance(fit, Fit) and tuning.method != "ridge":
        return SubsetResults(ols_model(sample), fit, tuning)
    if tuning.method == "lasso":
        return LassoResults(Lasso(sample, standardize), fit, tuning)
    if tuning.l1_ratio is not None:
        return ElasticNetResults(ElasticNet(sample, standardize, tuning.l1_ratio), fit, tuning)
    if tuning.method in ("pcr", "pls"):
        return ComponentResults(ComponentModel(sample, tuning.method, standardize), fit, tuning)
    assert isinstance(fit, Fit)
    return RidgeResults(Ridge(sample, standardize), fit, tuning)


@write_to_file.register(Results)
def _write_results(results: Results, path: FilePath, fixed_effects: bool) -> None:
    """Write a fit to a file, with the path that it was chosen from if it was tuned."""
    tuning = results._whole_tuning if isinstance(results, TunedResults) else None
    _write(path, results._fit, records.document_of(results._fit, tuning, fixed_effects))


@write_to_file.register(EventStudyResults)
def _write_event_study(results: EventStudyResults, path: FilePath, fixed_effects: bool) -> None:
    """Write an event study to a file: its regression, and its estimates beside that."""
    document = records.document_of(results._regression, None, fixed_effects)
    _write(path, results._regression, document | {"event_study": event_study_document(results)})


@explains_options
def load(path: str | os.PathLike[str], *, namespace: Mapping[str, Any] | None = None) -> AnyResults:
    """Open a saved fit. It gives the same summary, tests and predictions, but has no rows.

    No code in the file is run. The formula may use columns, literals, operators, this library's
    transforms and NumPy's element-wise functions; any other name must be in ``namespace``.

    Parameters
    ----------
    path : str or Path
        A file from ``results.save(path)``.
    namespace : dict, optional
        Your own functions and modules that the formula uses, by name.

    Returns
    -------
    results
        The same kind of results as was saved, such as ``OLSResults``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from esl_linear import datasets, load, ols
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "bmi.fit")
    ...     ols("target ~ np.log(bmi)", datasets.load("diabetes")).fit().save(path)
    ...     load(path).nobs
    442
    """
    if not isinstance(namespace, Mapping | None):
        raise EslLinearError("namespace must be a dict, such as {'my_function': my_function}.")
    return _read(path, namespace or {})


def _write(path: FilePath, fit: PointFit, document: Document) -> None:
    """Write a fit's document to a file, after checking that it opens again."""
    arrays: archive.Arrays = {}
    content = FIT.encode(document, arrays)
    namespace = fit.sample.design.recipe.scope.names
    index = {"format": FORMAT, "version": VERSION, "content": content}
    archive.write(path, index, arrays, partial(_refuse_unreadable, namespace))


def _refuse_unreadable(namespace: Mapping[str, Any], path: Path) -> None:
    """Raise if a file that was just written cannot be loaded."""
    try:
        _read(path, namespace)
    except EslLinearError as error:
        cause = error.__cause__ or error
        raise EslLinearError(
            f"This fit cannot be saved, as the file would not open again ({cause}). "
            "Give its levels plain types, such as text, and fit again; or use pickle."
        ) from error


def _read(path: FilePath, namespace: Mapping[str, Any]) -> AnyResults:
    """Return the results in a file of any version, after checking every field."""
    with archive.open_archive(path) as source:
        index = source.index()
        version = index["version"]
        content = index["content"]
        require(index["format"] == FORMAT and type(version) is int and version >= 1, "the format")
        if version > VERSION:
            raise EslLinearError(
                f"{path} has format version {version}, which is newer than this release reads "
                f"({VERSION}). Upgrade esl_linear."
            )
        if version == 1:
            content = version_1.convert(content, source.scalar)
        if version <= 2:
            content = version_2.convert(content, lambda name: source.outline(name).shape)
        # The shapes come first, from the arrays' headers, so that a wrong one is never inflated.
        outline = Reading(source, headers_only=True)
        FIT.decode(content, outline)
        consistency.check_sizes(outline.sizes)
        document = FIT.decode(content, Reading(source))
        with np.errstate(all="ignore"):  # damaged figures may overflow
            consistency.check(document)
        fit, tuning = records.records_of(document, namespace)
        if version <= 2 and isinstance(fit, Fit):
            fit = withhold_unreliable_errors(fit, document["inference"]["covariance"])
        if document["event_study"]:
            return event_study_of(fit, document["event_study"])
        return results_of(fit, tuning)


def withhold_unreliable_errors(fit: Fit, saved: Document) -> Fit:
    """Return the fit with today's safeguards, which its format did not store.

    Ridge gets no intervals, and a robust standard error that cannot be estimated becomes NaN.
    """
    covariance = fit.covariance
    if isinstance(covariance, Sampling):
        covariance = replace(covariance, reference=Reference(math.nan))
    elif isinstance(covariance, Sandwich) and not fit.estimate.perfect:
        parts = compress_exact_parts(_inestimable_directions(fit, covariance, saved))
        if isinstance(covariance, Clustered):
            parts = with_shared_shocks(parts, fit.nobs / max(covariance.clusters.counts))
        covariance = replace(covariance, exact_parts=parts)
    return replace(fit, covariance=covariance)


def _inestimable_directions(fit: Fit, covariance: Sandwich, saved: Document) -> Iterator[Array]:
    """Yield sets of contrasts, as rows, whose variance the stored sandwich cannot estimate."""
    if saved["undefined"] is not None:
        yield saved["undefined"]
        return
    counts = covariance.clusters.counts if isinstance(covariance, Clustered) else (fit.nobs,)
    variances, axes = np.linalg.eigh(covariance.between(np.eye(len(covariance.meat))))
    empty = np.abs(variances) <= covariance.floor
    # Where no score has a part, either nothing is seen or the clusters are too few to show it.
    if len(counts) == 1 and np.count_nonzero(~empty) < counts[0] - 1:
        yield axes[:, empty].T
    if not isinstance(covariance, Clustered):
        return
    design = fit.sample.design
    estimate = fit.estimate
    r = fit.sample.moments.about(estimate.origin).r[:, :-1]
    for name in filter(None, covariance.cluster_columns):
        factors = (
            n for n in design.factors if plain_column(design, design.formula.variables[n]) == name
        )
        dummies = [j for factor in factors for j in design.terms.get((factor,), ())]
        if dummies or name in design.formula.absorbed_columns:
            yield linalg.orth((r @ estimate.bread).T @ r[:, [0, *dummies]]).T
    single = [few["coefficient"] for few in saved["clusters"]["few"] or () if few["single"]]
    for name in set(single).intersection(design.names):
        yield linalg.orth(estimate.directions[[design.labels.index(name)]].T).T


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
    fit = with_coefficients(regression, saved["estimates"], _event_study_covariance(saved), request)
    model = EventStudy(sample, None, study.treatment, study.reference)
    return EventStudyResults(model, regression, fit, study)


def _event_study_covariance(saved: Document) -> Clustered:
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
