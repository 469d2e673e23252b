"""Experiments: repeated measures of 12 subjects in two groups at 6 times, and comparisons."""

import numpy as np
import pandas as pd

import esl_linear as esl
from calibrations.common import Row, autoregressive

ROWS = {}


def repeated(rng, effect):
    """AR(0.9) errors whose sd triples. An effect is on the group, the time and both together."""
    subject, t = np.divmod(np.arange(72), 6)
    group, error = subject % 2, autoregressive(rng, 0.9, 12, 6).ravel() * (1 + 0.4 * t)
    return pd.DataFrame({"y": effect * t * group + error, "s": subject, "t": t, "g": group})


def within(test):
    return lambda data: test(esl.ols("y ~ C(g) * C(t) + Error(s)", data).fit())


def of_term(term):
    return within(lambda fit: esl.anova(fit, typ=3).loc[term, "PR(>F)"])


def of_means(variable, **options):
    def pvalues(fit):
        means = fit.marginal_means(variable, **options)
        return means.compare(adjust="none").summary_frame()["p-value"].iloc[-1]

    return within(pvalues)


for label, test in {
    "the group": of_term("C(g)"),
    "time": of_term("C(t)"),
    "group by time": of_term("C(g):C(t)"),
    "the last two times": of_means("t"),
    "the groups at the last time": of_means("g", by="t"),
    "any pair of times, by Tukey": within(
        lambda fit: fit.marginal_means("t").compare().summary_frame()["p-value"].min()
    ),
}.items():
    ROWS[f"Repeated measures: {label}"] = Row(repeated, test, effect=1)


def segments(rng, effect):
    arm, segment = np.divmod(np.arange(400) % 20, 10)
    return pd.DataFrame({"y": effect * arm + rng.normal(size=400), "arm": arm, "segment": segment})


def least_adjusted(data):
    means = esl.ols("y ~ C(arm) * C(segment)", data).fit().marginal_means("arm", by="segment")
    return means.compare(adjust="holm").summary_frame()["p-value"].min()


ROWS["Holm, two arms in ten segments: any finding"] = Row(segments, least_adjusted)

# The settings that the tests run on a few samples.
QUICK = ["Repeated measures: group by time", "Holm, two arms in ten segments: any finding"]
