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
    "any pair of times, by Holm": within(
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


def blocks(varieties, count):
    """Randomised blocks. An effect raises the first variety."""

    def draw(rng, effect):
        block, variety = np.divmod(np.arange(varieties * count), varieties)
        y = effect * (variety == 0) + rng.normal(size=count)[block] + rng.normal(size=len(block))
        return pd.DataFrame({"y": y, "block": block, "variety": variety})

    return draw


def any_pair(formula, **options):
    def least(data):
        means = esl.ols(formula, data).fit(**options).marginal_means("variety")
        return means.compare().summary_frame()["p-value"].min()

    return least


for varieties, count in ((10, 4), (20, 3)):
    name, draw = f"{varieties} varieties in {count} blocks: any pair", blocks(varieties, count)
    in_error = "y ~ C(variety) + Error(block)"
    ROWS[f"{name}, Error(block)"] = Row(draw, any_pair(in_error), effect=3)
    ROWS[f"{name}, as randomised"] = Row(draw, any_pair(in_error, inference="textbook"), effect=3)
ROWS["10 varieties in 4 blocks: any pair, clustered by block"] = Row(
    blocks(10, 4), any_pair("y ~ C(variety)", cluster="block"), effect=3
)


def trials(fewest):
    """Twelve subjects with their own slopes at six times, with up to three trials in a cell."""

    def draw(rng, effect):
        cells = np.repeat(np.arange(72), rng.integers(fewest, 4, 72))
        subject, t = np.divmod(cells, 6)
        y = (effect + rng.normal(size=12))[subject] * t + rng.normal(size=len(t))
        return pd.DataFrame({"y": y, "s": subject, "t": t, "g": subject % 2})

    return draw


ROWS["Repeated measures: time, 3 trials in each cell"] = Row(trials(3), of_term("C(t)"), effect=1)
ROWS["Repeated measures: time, 2 or 3 trials"] = Row(trials(2), of_term("C(t)"), effect=1)


def lost_plot(rng, effect):
    """A split plot of six blocks, three whole plots and four subplots, of which one is lost."""
    plot, b = np.divmod(np.arange(72), 4)
    block, a = np.divmod(plot, 3)
    error = rng.normal(size=6)[block] + rng.normal(size=18)[plot] + rng.normal(size=72)
    data = pd.DataFrame({"y": effect * (a + b) + error, "block": block, "a": a, "b": b})
    return data.drop(rng.integers(72))


def by_whole_plot(term):
    def pvalue(data):
        fit = esl.ols("y ~ C(block) + C(a) * C(b)", data).fit(cluster="block:a")
        return esl.anova(fit, typ=3).loc[term, "PR(>F)"]

    return pvalue


for label, term in {"whole plots": "C(a)", "subplots": "C(b)"}.items():
    ROWS[f"A split plot with a lost plot: {label}"] = Row(lost_plot, by_whole_plot(term), effect=1)

# The settings that the tests run on a few samples.
QUICK = ["Repeated measures: group by time", "Holm, two arms in ten segments: any finding"]
