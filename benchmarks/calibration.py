"""How often each default test rejects a true null, and a false one.

Each row draws seeded samples with no effect, for the size, and with one, for the power.
statsmodels' test of the same samples stands beside ours where it has one. The exit status is 1 if a
size is over 7.5%. Name rows by a word, as in ``calibration.py clusters``, to run only those.
"""

import argparse
import itertools
import sys
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import signal
from tqdm import tqdm

import esl_linear as esl
from harness import print_environment, print_table

LEVEL, MOST = 0.05, 0.075
ROWS = {}


class Row(NamedTuple):
    """``draw(rng, effect)`` makes data. A test gives the p-values of that effect."""

    draw: object
    ours: object
    theirs: object = None
    effect: float = 0.5
    withheld: bool = False  # no valid test exists, so every p-value must be NaN
    most_withheld: float = 0.01  # the share of samples that may have no test
    limit: bool = False  # the best known method fails here, and the manual says so


def rate(draw, test, effect, samples):
    """The shares of the p-values that reject, among those printed, and that are NaN."""
    with warnings.catch_warnings(action="ignore"):
        found = [test(draw(np.random.default_rng([seed, 1]), effect)) for seed in range(samples)]
    pvalues = np.hstack(found).astype(float)
    printed = pvalues[~np.isnan(pvalues)]
    return (np.mean(printed < LEVEL) if len(printed) else np.nan), np.mean(np.isnan(pvalues))


def ours(formula="y ~ x", name="x", weights=None, **options):
    return lambda data: esl.ols(formula, data, weights=weights).fit(**options).pvalues[name]


def theirs(formula="y ~ x", name="x", by=None, weights=1.0, **options):
    def test(data):
        model = smf.wls(
            formula, data, weights=data[weights] if isinstance(weights, str) else weights
        )
        clusters = (
            {"cov_type": "cluster", "cov_kwds": {"groups": data[by].to_numpy()}} if by else {}
        )
        return model.fit(**clusters, **options).pvalues[name]

    return test


def autoregressive(rng, rho, *shape):
    """Stationary series of variance 1, along the last axis."""
    shocks = rng.normal(size=(*shape[:-1], shape[-1] + 100)) * np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)[..., 100:]


# Clusters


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


def panel(rng, effect, units, periods, treated=0):
    """Units with their own levels and AR(0.5) errors. The treated are so in the later half."""
    g, t = np.divmod(np.arange(units * periods), periods)
    x = ((g < treated) & (2 * t >= periods)) * 1.0 if treated else rng.normal(size=len(g))
    error = rng.normal(size=units)[g] + autoregressive(rng, 0.5, units, periods).ravel()
    return pd.DataFrame({"y": effect * x + error, "x": x, "g": g, "t": t})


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


# Other covariances


def independent(rng, effect, rows=100):
    """The error's sd is in proportion to x. One row is alone at its level."""
    x = rng.uniform(0.2, 3, rows)
    return pd.DataFrame(
        {"y": effect * x + x * rng.normal(size=rows), "x": x, "one": np.arange(rows) == 0}
    )


def series(rng, effect, rho, length):
    x, error = autoregressive(rng, rho, 2, length)
    return pd.DataFrame({"y": effect * x + error, "x": x, "t": np.arange(length)})


def segments(rng, effect):
    arm, segment = np.divmod(np.arange(400) % 20, 10)
    return pd.DataFrame({"y": effect * arm + rng.normal(size=400), "arm": arm, "segment": segment})


def least_adjusted(data):
    means = esl.ols("y ~ C(arm) * C(segment)", data).fit().marginal_means("arm", by="segment")
    return means.compare(adjust="holm").summary_frame()["p-value"].min()


def new_response(data, weights=None, **options):
    fit = esl.ols("y ~ x", data, weights=weights and data.x**-2).fit(**options)
    return fit.get_prediction({"x": [3.0]}).se_obs


ROWS["HC3, the error's sd in proportion to x"] = Row(
    independent, ours(cov_type="HC3"), theirs(cov_type="HC3")
)
ROWS["HC1, a level with one row"] = Row(
    independent,
    *(test("y ~ x + one", "one[T.True]", cov_type="HC1") for test in (ours, theirs)),
    withheld=True,
)
for rho, length in ((0.5, 100), (0.7, 200), (0.7, 500), (0.9, 50)):
    lags = {"maxlags": int(4 * (length / 100) ** (2 / 9))}
    ROWS[f"HAC, AR({rho}), {length} rows"] = Row(
        partial(series, rho=rho, length=length),
        ours(cov_type="HAC"),
        theirs(cov_type="HAC", cov_kwds=lags),
        0.3,
        limit=length == 50,
    )
ROWS["`obs_ci` under HC3"] = Row(independent, partial(new_response, cov_type="HC3"), withheld=True)
ROWS["`obs_ci` of a weighted fit, with no new weights"] = Row(
    independent, partial(new_response, weights=True), withheld=True
)
ROWS["Ridge's intervals"] = Row(
    independent, lambda data: esl.ridge("y ~ x", data).fit(lam=10).conf_int()[0], withheld=True
)
ROWS["Holm, two arms in ten segments: any finding"] = Row(segments, least_adjusted)


# Instruments


def instrumented(rng, effect, strength, count, shared):
    """The first-stage F is near ``strength``, and the two errors have correlation 0.9."""
    g = np.arange(400) // 10
    *z, u, v = rng.normal(size=(count + 2, 400)) + shared * rng.normal(size=(count + 2, 40))[:, g]
    inflation = 1 + 2.25 * shared  # of a clustered variance
    x = np.sum(z, axis=0) * ((strength - 1) * inflation / 400) ** 0.5 + 0.9 * u + 0.19**0.5 * v
    return pd.DataFrame(np.transpose(z)).add_prefix("z").assign(y=effect * x + u, x=x, g=g)


def two_stages(formula, data, **options):
    return esl.iv(formula, data).fit(**options).pvalues["x"]


for strength, count, shared in itertools.product((2, 10, 200), (1, 3), (0, 1)):
    formula = "y ~ 1 | x ~ " + " + ".join(f"z{j}" for j in range(count))
    name = f"Instruments: {count}, with F near {strength}" + (", 40 clusters" if shared else "")
    ROWS[name] = Row(
        partial(instrumented, strength=strength, count=count, shared=shared),
        partial(two_stages, formula, **({"cluster": "g"} if shared else {})),
        effect=-1,
    )


def two_endogenous(rng, effect, count, other, shared):
    """x has a conditional F near 25 and w one near ``other``. All three errors are correlated."""
    g = np.arange(400) // 5
    *z, u, v, t = (
        rng.normal(size=(count + 3, 400)) + shared * rng.normal(size=(count + 3, 80))[:, g]
    )
    scale = ((count - 1) * (1 + shared) / 400) ** 0.5
    x = z[0] * scale * 24**0.5 + 0.9 * u + 0.19**0.5 * v
    w = z[1] * scale * (other - 1) ** 0.5 + 0.6 * u + 0.8 * t
    return pd.DataFrame(np.transpose(z)).add_prefix("z").assign(y=effect * x + u, x=x, w=w, g=g)


for count, other, shared in itertools.product((2, 6), (14, 200), (0, 1)):
    formula = "y ~ 1 | x + w ~ " + " + ".join(f"z{j}" for j in range(count))
    name = f"Two endogenous: {count} instruments, F near 25 and {other}" + ", 80 clusters" * shared
    ROWS[name] = Row(
        partial(two_endogenous, count=count, other=other, shared=shared),
        partial(two_stages, formula, **({"cluster": "g"} if shared else {})),
        effect=-1,
        most_withheld=0.3,
    )


def both_endogenous(data):
    fit = esl.iv("y ~ 1 | x + w ~ z0 + z1 + z2 + z3", data).fit(cluster="g")
    return fit.f_test("x = 0, w = 0").pvalue


ROWS["Two endogenous: their joint test, 80 clusters"] = Row(
    partial(two_endogenous, count=4, other=25, shared=1),
    both_endogenous,
    effect=-1,
    most_withheld=0.3,
)


# Panels


def staggered(rng, effect, sizes=(1, 13, 4, 2, 1), trend=0.0):
    """Fifty units. Those in cohorts adopt a year apart, and their effects grow with time."""
    data = panel(rng, 0, 50, 11)
    first = np.append(np.repeat(6 + np.arange(len(sizes)), sizes), [99] * (50 - sum(sizes)))[data.g]
    growth = (data.t - first + 1).clip(0) * 0.1
    data["on"] = (data.t >= first) * 1
    data["y"] += data.on * (growth - growth[data.on == 1].mean() + effect * (not trend))
    return data.assign(y=data.y + effect * trend * data.t * (first < 99))


def studied(data):
    return esl.event_study("y ~ 1", data, unit="g", time="t", treated="on").fit()


def common_shocks(rng, effect):
    g, t = np.divmod(np.arange(3000), 100)
    x, error = autoregressive(rng, 0.5, 2, 100)[:, t] + rng.normal(size=(2, 3000))
    return pd.DataFrame({"y": effect * x + error, "x": x, "g": g, "t": t})


for label, sizes in {"1 to 13": (1, 13, 4, 2, 1), "1 or 2": (2, 1, 2, 1, 1)}.items():
    draw, name = partial(staggered, sizes=sizes), f"Staggered adoption, cohorts of {label}"
    ROWS[f"{name}: mean effect"] = Row(
        draw, lambda data: studied(data).att.summary_frame()["p-value"], effect=1
    )
    ROWS[f"{name}: pre-trends"] = Row(
        partial(draw, trend=0.3), lambda data: studied(data).pretrend_test().pvalue, effect=3
    )
ROWS["Panel HAC: 30 units, 100 periods, common AR(0.5) shocks"] = Row(
    common_shocks,
    lambda data: esl.ols("y ~ x | g", data, time="t", unit="g").fit(cov_type="HAC").pvalues["x"],
    theirs(by="g"),
    0.2,
)


# Repeated measures: 12 subjects in two groups, at 6 times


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


# Many responses


def genes(rng, effect):
    """Twelve rows of 2,000 responses with unequal variances. The first tenth have an effect."""
    x, sd = np.arange(12) % 2, (6 / rng.chisquare(6, 2000)) ** 0.5
    y = sd * (rng.normal(size=(12, 2000)) + 3 * np.outer(x, np.arange(2000) < 200))
    return pd.DataFrame({"x": x}), y, effect


def discoveries(drawn, **options):
    """0 for each false discovery and 1 for each true one. For the power, p-values of effects."""
    data, y, effect = drawn
    adjusted = (
        esl.ols_many("~ x", data, responses=y).fit(**options).table("x")["adjusted"].to_numpy()
    )
    if effect:
        return adjusted[:200]
    found = np.flatnonzero(adjusted < LEVEL)
    return np.where(found >= 200, 0.0, 1.0)


for label, options in {"": {}, ", moderated": {"moderated": True}}.items():
    ROWS[f"False discoveries among 2,000 responses{label}"] = Row(
        genes, partial(discoveries, **options)
    )


# After selection: N = 100, and ten columns with correlation 0.5

SLOPES = {
    "none": [],
    "three of 0.25": [0.25] * 3,
    "three of 1": [1] * 3,
    "ten of 0.15": [0.15] * 10,
}


def candidates(rng, slopes, rows=100, columns=10, factors=0):
    """The data, with E y as the column ``mean``. The last columns may be cut into three levels."""
    x = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) / 2**0.5
    data, mean = pd.DataFrame(x).add_prefix("x"), x[:, : len(slopes)] @ np.array(slopes, float)
    for name in data.columns[:factors]:
        data[name] = pd.qcut(data[name], 3, labels=list("abc"))
    return data.assign(y=mean + rng.normal(size=rows), mean=mean)


def choosing(method, refit=None, size=None, **options):
    model = {name: options.pop(name) for name in ("direction",) if name in options}

    def fitted(data):
        fit = method("y ~ . - mean", data, **model).fit(**options)
        return fit if refit is None else fit.refit(**refit)

    return fitted, size or {}


SELECTIONS = {f"Best subset, slopes {name}": (*choosing(esl.best_subset), name) for name in SLOPES}
for label, method in {
    "Forward": choosing(esl.stepwise),
    "Backward": choosing(esl.stepwise, direction="backward"),
    "Both ways": choosing(esl.stepwise, direction="both"),
    "Forward by ten folds": choosing(esl.stepwise, select="cv"),
    "Forward, three factors": choosing(esl.stepwise, size={"factors": 3}),
    "Lasso's refit, λ = 15": choosing(esl.lasso, {}, lam=15),
    "Lasso's refit, by ten folds": choosing(esl.lasso, {}),
    "Forward, 20 columns": choosing(esl.stepwise, size={"columns": 20}),
    "Forward by three folds, conditional, 4 columns": choosing(
        esl.stepwise, size={"columns": 4}, select="cv", folds=3, inference="conditional"
    ),
}.items():
    SELECTIONS |= {f"{label}, slopes {name}": (*method, name) for name in ("none", "three of 0.25")}


def covered(name, samples):
    """One line of the table of slopes after selection, and whether it keeps the promise."""
    fitted, size, slopes = SELECTIONS[name]
    if slopes != "none" and not name.startswith("Best subset"):
        samples //= 4  # each has several intervals, and takes up to a second
    found, findings = [np.empty((0, 3))], 0
    for seed in range(samples):
        data = candidates(np.random.default_rng([seed, 2]), SLOPES[slopes], **size)
        fit = fitted(data)
        plain, ours = fit.model.fit().conf_int().to_numpy()[1:], fit.conf_int().to_numpy()[1:]
        target = np.linalg.lstsq(fit.model.exog, data["mean"], rcond=None)[0][1:]
        hits = [(ends[:, 0] <= target) & (target <= ends[:, 1]) for ends in (ours, plain)]
        found.append(np.column_stack([*hits, np.diff(ours) / np.diff(plain)]))
        findings += (ours.prod(axis=1) > 0).any()
    hits, textbook, widths = np.vstack(found).T
    line = {
        "Selection": name,
        "Covers": f"{hits.mean():.1%}",
        "Textbook": f"{textbook.mean():.0%}",
        "Width": f"{np.median(widths):.2f}, {widths.max():.1f}",
        "A finding": f"{findings / samples:.1%}",
    }
    return line, hits.mean() >= 1 - MOST


def measured(name, samples):
    """One line of the table, and whether it keeps the promise."""
    row = ROWS[name]
    size, withheld = rate(row.draw, row.ours, 0, samples)
    line = {"Setting": name, "Size": "NaN" if withheld == 1 else f"{size:.1%}", "Power": ""}
    if not row.withheld:
        line["Power"] = f"{rate(row.draw, row.ours, row.effect, samples // 4)[0]:.0%}"
    line["statsmodels"] = f"{rate(row.draw, row.theirs, 0, samples)[0]:.1%}" if row.theirs else ""
    if row.withheld:
        return line, withheld == 1
    line["Withheld"] = f"{withheld:.0%}"
    return line, row.limit or (size <= MOST and withheld < row.most_withheld)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--samples", type=int, default=2000)
    given = parser.parse_args()
    print_environment("statsmodels")
    failed = []
    for title, rows, measure in (("Rejections", ROWS, measured), ("Slopes", SELECTIONS, covered)):
        names = [name for name in rows if any(word.lower() in name.lower() for word in given.words)]
        found = {name: measure(name, given.samples) for name in tqdm(names, disable=None)}
        if found:
            print_table(
                f"{title} in {given.samples:,} samples", [line for line, _ in found.values()]
            )
        failed += [name for name, (_, fine) in found.items() if not fine]
    sys.exit(", ".join(failed) or 0)
