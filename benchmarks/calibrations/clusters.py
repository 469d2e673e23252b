"""Clustered standard errors."""

from functools import partial

import numpy as np
import pandas as pd

import esl_linear as esl
from calibrations.common import Row, ours, panel, theirs

ROWS = {}


def clustered(rng, effect, count, sizes=(20, 20), treated=0, weights=None):
    """x and the error each have half their variance shared within a cluster."""
    g = np.repeat(np.arange(count), np.exp(rng.uniform(*np.log(sizes), count)).round().astype(int))
    x, error = ((rng.normal(size=count)[g] + rng.normal(size=len(g))) / 2**0.5 for _ in range(2))
    x, w = (g < treated) * 1.0 if treated else x, rng.lognormal(size=len(g))
    error = error / np.sqrt(w) if weights == "precisions" else error
    return pd.DataFrame({"y": effect * x + error, "x": x, "g": g, "w": w})


def two_way(rng, effect, count=10):
    a, b = np.divmod(np.arange(count**2), count)
    x, error = (
        rng.normal(size=count)[a] + rng.normal(size=count)[b] + rng.normal(size=len(a))
        for _ in range(2)
    )
    return pd.DataFrame({"y": effect * x + error, "x": x, "a": a, "b": b})


def by_time(rng, effect):
    return panel(rng, 0, 12, 4).pipe(lambda data: data.assign(y=data.y + effect * data.t))


def anova_of_time(data):
    fit = esl.ols("y ~ C(t)", data).fit(cluster="g")
    return esl.anova(fit, typ=2).loc["C(t)", "PR(>F)"]


def mean_of_firms(data):
    means = esl.ols("y ~ x | g", data).fit(cluster="g").marginal_means("x")
    return means.summary_frame()["p-value"]


BY_G = ours(cluster="g"), theirs(by="g")
for count in (5, 10, 20, 50):
    ROWS[f"{count} clusters of 20 rows"] = Row(partial(clustered, count=count), *BY_G)
for count in (5, 10, 20, 50):
    ROWS[f"{count} clusters of 5 to 150 rows"] = Row(
        partial(clustered, count=count, sizes=(5, 150)), *BY_G
    )
for treated in (2, 3, 5, 8):
    ROWS[f"{treated} treated clusters of 50"] = Row(
        partial(clustered, count=50, treated=treated), *BY_G, 2
    )
ROWS["3 treated clusters of 2,000"] = Row(
    partial(clustered, count=2000, sizes=(5, 5), treated=3), *BY_G, 2
)
ROWS["3 treated clusters of 600, beyond CR2's limits"] = Row(
    lambda rng, effect: panel(rng, effect, 600, 4, 3).assign(f=rng.integers(250, size=2400)),
    ours("y ~ x | g + t + f", cluster="g"),
    effect=2,
)
for kind in ("precisions", "not precisions"):
    ROWS[f"20 clusters, weights that are {kind}"] = Row(
        partial(clustered, count=20, weights=kind),
        ours(weights="w", cluster="g"),
        theirs(by="g", weights="w"),
    )
ROWS["Two-way clusters, 10 × 10"] = Row(two_way, ours(cluster=["a", "b"]), theirs(by=["a", "b"]))
ROWS["`anova` of 4 times, 12 subjects as clusters"] = Row(by_time, anova_of_time)
ROWS["Two periods, 30 clusters as `C(g)`"] = Row(
    partial(panel, units=30, periods=2),
    ours("y ~ x + C(g)", cluster="g"),
    theirs("y ~ x + C(g)", by="g"),
)
ROWS["One treated cluster of 50"] = Row(
    partial(clustered, count=50, treated=1), *BY_G, withheld=True
)
ROWS["One treated cluster of 30, with a bar"] = Row(
    partial(panel, units=30, periods=6, treated=1),
    ours("y ~ x | g + t", cluster="g"),
    theirs("y ~ x + C(g) + C(t)", by="g"),
    withheld=True,
)
ROWS["The clusters' own dummies"] = Row(
    lambda rng, effect: clustered(rng, 0, 10).assign(y=rng.normal(size=200)),
    ours("y ~ x + C(g)", "C(g)[T.1]", cluster="g"),
    theirs("y ~ x + C(g)", "C(g)[T.1]", by="g"),
    withheld=True,
)
ROWS["A mean over effects within the clusters"] = Row(
    partial(panel, units=20, periods=5), mean_of_firms, withheld=True
)

# The settings that the tests run on a few samples.
QUICK = ["5 clusters of 5 to 150 rows", "3 treated clusters of 50", "Two-way clusters, 10 × 10"]
