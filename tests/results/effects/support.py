"""The fits that R's cases describe, and effects by brute force through predict."""

import numpy as np
import pandas as pd

from esl_linear import datasets, ols
from tests.support import ROOT, assert_close

FIGURES = ["estimate", "std err", "df", "t", "p-value", "lower", "upper"]


def fit_of(case):
    small = case["data"] == "small"
    data = pd.read_csv(ROOT / "tests/data/small.csv") if small else datasets.load(case["data"])
    model = ols(case["formula"], data, weights=case.get("weights"))
    groups = {"groups": case["cluster"]} if "cluster" in case else None
    return model.fit(cov_type=case["cov"], cov_kwds=groups)


def values(estimates):
    return estimates.summary_frame()["estimate"].to_numpy()


def assert_same(actual, expected, rtol=1e-7):
    """Two sets of estimates have the same figures."""
    ours, theirs = actual.summary_frame(), expected.summary_frame()
    figures = ["estimate", "std err", "df"]
    assert_close(ours[figures], theirs[figures], rtol=rtol, atol=1e-10)


def mean_prediction(fit, data, weights=None, **settings):
    return np.average(fit.predict(data.assign(**settings)), weights=weights)


def mean_slope(fit, data, name, weights=None, step=1e-5):
    up, down = (
        mean_prediction(fit, data, weights, **{name: data[name] + change})
        for change in (step, -step)
    )
    return (up - down) / (2 * step)


def mean_changes(fit, data, name, levels, weights=None):
    first, *others = (mean_prediction(fit, data, weights, **{name: level}) for level in levels)
    return [other - first for other in others]
