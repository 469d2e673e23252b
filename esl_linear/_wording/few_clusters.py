"""The note on coefficients that rest on few clusters, with the remedy for each case."""

from collections.abc import Collection, Sequence

import numpy as np

from esl_linear._checks import listing
from esl_linear._covariance.clustered import Clustered, Clusters
from esl_linear._covariance.few_clusters import FewClusters
from esl_linear._estimation.fit import Fit
from esl_linear._wording.warnings import clustering_factors

_MOST_NAMED = 4
_TOO_FEW_TO_BOOTSTRAP = 4  # with fewer treated clusters, the wild bootstrap hardly ever rejects


def few_cluster_notes(fit: Fit, shown: Collection[str] | None = None) -> list[str]:
    """At most one note, about all the coefficients or those that a table shows."""
    if not isinstance(fit.covariance, Clustered) or fit.estimate.perfect:
        return []
    clusters = fit.covariance.clusters
    order = {name: i for i, name in enumerate(_tested(fit)) if shown is None or name in shown}
    found = [few for few in fit.few_clusters if few.coefficient in order]
    found.sort(key=lambda few: order[few.coefficient])
    sentences = []
    if single := [few for few in found if few.single]:
        sentences.append(_one_cluster(single))
    if fit.covariance.kind == "cluster" and (others := [few for few in found if not few.single]):
        sentences.append(_several_clusters(others, clusters))
    return [" ".join(sentences)] if sentences else []


def _tested(fit: Fit) -> list[str]:
    """The coefficients that have a standard error and no other note; a factor's many come last.

    The intercept counts only when it is alone, as it rests on whichever rows are the reference.
    """
    design, factors = fit.sample.design, set(clustering_factors(fit))
    terms = [columns for term, columns in design.terms.items() if factors.isdisjoint(term)]
    columns = [j for term in sorted(terms, key=len) for j in term]
    if len(design.columns) == 1 and not factors:
        columns = list(design.columns)
    variances = fit.covariance.of_params(fit.estimate)
    return [design.labels[j] for j in columns if not np.isnan(variances[j])]


def _subject(found: Sequence[FewClusters]) -> str:
    names = listing((few.coefficient for few in found), _MOST_NAMED)
    return f"The estimate of {names} rests" if len(found) == 1 else f"The estimates of {names} rest"


def _one_cluster(found: Sequence[FewClusters]) -> str:
    return (
        f"{_subject(found)} mainly on one cluster{' each' * (len(found) > 1)}, as when only one "
        "is treated, or only one is not. Distrust the standard error and p-value; neither CR2 nor "
        "the wild bootstrap can be trusted here. Use a placebo test (randomisation inference): "
        "give that cluster's role to each of the others in turn, and rank your estimate among "
        "theirs."
    )


def _several_clusters(found: Sequence[FewClusters], clusters: Clusters) -> str:
    fewest = min(found, key=lambda few: few.effective)
    count = f"{'as few as ' * (len(found) > 1)}{fewest.effective:g}"
    remedy = "cov_type='CR2'"
    if fewest.effective >= _TOO_FEW_TO_BOOTSTRAP:
        remedy += " or wild_bootstrap()"
    if len(clusters.counts) == 2:
        way = clusters.columns[fewest.way] or f"the {('first', 'second')[fewest.way]} way"
        remedy += f", clustered by {way} alone"
    return (
        f"{_subject(found)} on few clusters, in effect {count} of the "
        f"{clusters.counts[fewest.way]:,}, so p-values may be too small and intervals too narrow. "
        f"Use {remedy}."
    )
