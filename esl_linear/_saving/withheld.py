"""The standard errors that a fit from format 1 or 2 must withhold, found without its rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg

from esl_linear._data.predictors import plain_column
from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.covariance.exact_fits import compress_exact_parts
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.fit import Fit
from esl_linear._methods.shrinkage.ridge_covariance import Sampling
from esl_linear._saving.consistency import Document
from esl_linear._types import Array


def withhold_unreliable_errors(fit: Fit, saved: Document) -> Fit:
    """Return the fit with today's safeguards, which its format did not store.

    Ridge gets no intervals, and a robust standard error that cannot be estimated becomes NaN.
    """
    covariance = fit.covariance
    if isinstance(covariance, Sampling):
        covariance = replace(covariance, reference=Reference(math.nan))
    elif isinstance(covariance, Sandwich) and not fit.estimate.perfect:
        covariance = replace(
            covariance,
            exact_parts=compress_exact_parts(_inestimable_directions(fit, covariance, saved)),
        )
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
