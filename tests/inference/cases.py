"""The data and the options behind tests/reference/robust.json."""

import re

import numpy as np

from esl_linear import datasets

OPTIONS = {
    **{kind: {"cov_type": kind} for kind in ("nonrobust", "HC0", "HC1", "HC2", "HC3")},
    "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": "nest"}},
    "uncorrected": {"cov_type": "cluster", "cov_kwds": {"groups": "nest", "use_correction": False}},
    "two_way": {"cov_type": "cluster", "cov_kwds": {"groups": ["nest", "day"]}},
    "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}},
    "HAC_corrected": {"cov_type": "HAC", "cov_kwds": {"maxlags": 4, "use_correction": True}},
}


def with_clusters(frame):
    """The frame with two ways of clustering, and weights of which a fifth are zero."""
    row = np.arange(len(frame))
    return frame.assign(nest=row // 9, day=row % 23, w0=row % 5 / 2)


def nested_penguins():
    return with_clusters(datasets.load("penguins"))


def by_cluster(groups):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}}


def positions(ours, theirs):
    """Where each of R's names of coefficients or terms is among ours."""

    def key(name):
        name = re.sub(r"(?<=\))\[(\d)\]", lambda match: str(int(match[1]) + 1), name)
        return frozenset(re.sub(r"\[T\.|[][() ]", "", name).split(":"))

    keys = list(map(key, ours))
    return [keys.index(key(name)) for name in theirs]
