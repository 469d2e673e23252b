"""The steps from a fit to a file, and back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from esl_linear._data.predictors import plain_column
from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.covariance.unseen import compressed
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._methods.shrinkage.ridge_covariance import Sampling
from esl_linear._methods.tuning.choice import Tuning
from esl_linear._saving import archive, consistency, records, version_1, version_2
from esl_linear._saving.consistency import Document
from esl_linear._saving.fields import Reading, require
from esl_linear._saving.schema import FIT, FORMAT, VERSION
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# The figures that a fit from format 1 or 2 must withhold, found without its rows.


def with_figures_withheld(fit: Fit, saved: Document) -> Fit:
    """The fit with no intervals if it is ridge, and with its unseen variance if it is robust."""
    covariance = fit.covariance
    if isinstance(covariance, Sampling):
        covariance = replace(covariance, reference=Reference(math.nan))
    elif isinstance(covariance, Sandwich) and not fit.estimate.perfect:
        covariance = replace(covariance, unseen=compressed(_unseen(fit, covariance, saved)))
    return replace(fit, covariance=covariance)


def _unseen(fit: Fit, covariance: Sandwich, saved: Document) -> Iterator[Array]:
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
    design, estimate = fit.sample.design, fit.estimate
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


def write(path: Any, fit: PointFit, tuning: Tuning | None, with_levels: bool) -> None:
    """Save a fit without its rows, and ``with_levels`` of its absorbed factors or not."""
    arrays: archive.Arrays = {}
    content = FIT.encode(records.document_of(fit, tuning, with_levels), arrays)
    namespace = fit.sample.design.recipe.scope.names
    index = {"format": FORMAT, "version": VERSION, "content": content}
    archive.write(path, index, arrays, partial(_refuse_unreadable, namespace))


def _refuse_unreadable(namespace: Mapping[str, Any], path: Any) -> None:
    try:
        read(path, namespace)
    except EslLinearError as error:
        cause = error.__cause__ or error
        raise EslLinearError(
            f"This fit cannot be saved, as the file would not open again ({cause}). "
            "Give its levels plain types, such as text, and fit again; or use pickle."
        ) from error


def read(path: Any, namespace: Mapping[str, Any]) -> tuple[PointFit, Tuning | None]:
    """The records in a file of any version, once they are checked."""
    with archive.opened(path) as source:
        index = source.index()
        version, content = index["version"], index["content"]
        require(index["format"] == FORMAT and type(version) is int and version >= 1, "the format")
        if version > VERSION:
            raise EslLinearError(
                f"{path} has format version {version}, which is newer than this release reads "
                f"({VERSION}). Upgrade esl_linear."
            )
        if version == 1:
            content = version_1.converted(content, source.scalar)
        if version <= 2:
            content = version_2.converted(content, lambda name: source.outline(name).shape)
        # The shapes come first, from the arrays' headers, so that a wrong one is never inflated.
        outline = Reading(source, headers_only=True)
        FIT.decode(content, outline)
        consistency.check_sizes(outline.sizes)
        document = FIT.decode(content, Reading(source))
        with np.errstate(all="ignore"):  # damaged figures may overflow
            consistency.check(document)
        fit, tuning = records.records_of(document, namespace)
        if version <= 2 and isinstance(fit, Fit):
            fit = with_figures_withheld(fit, document["inference"]["covariance"])
        return fit, tuning
