"""Unequal variances and serial correlation."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import signal

import esl_linear as esl
from calibrations.common import Row, autoregressive, ours, theirs

ROWS = {}


def independent(rng, effect, rows=100):
    """The error's sd is in proportion to x. One row is alone at its level."""
    x = rng.uniform(0.2, 3, rows)
    return pd.DataFrame(
        {"y": effect * x + x * rng.normal(size=rows), "x": x, "one": np.arange(rows) == 0}
    )


def series(rng, effect, rho, length):
    x, error = autoregressive(rng, rho, 2, length)
    return pd.DataFrame({"y": effect * x + error, "x": x, "t": np.arange(length)})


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
        1.5 if rho == 0.9 else 0.3,
    )
ROWS["`obs_ci` under HC3"] = Row(independent, partial(new_response, cov_type="HC3"), withheld=True)
ROWS["`obs_ci` of a weighted fit, with no new weights"] = Row(
    independent, partial(new_response, weights=True), withheld=True
)
ROWS["Ridge's intervals"] = Row(
    independent, lambda data: esl.ridge("y ~ x", data).fit(lam=10).conf_int()[0], withheld=True
)


def common_shocks(rng, effect):
    g, t = np.divmod(np.arange(3000), 100)
    x, error = autoregressive(rng, 0.5, 2, 100)[:, t] + rng.normal(size=(2, 3000))
    return pd.DataFrame({"y": effect * x + error, "x": x, "g": g, "t": t})


ROWS["Panel HAC: 30 units, 100 periods, common AR(0.5) shocks"] = Row(
    common_shocks,
    lambda data: esl.ols("y ~ x | g", data, time="t", unit="g").fit(cov_type="HAC").pvalues["x"],
    theirs(by="g"),
    0.2,
)


def few_treated(rng, effect, treated):
    x = (np.arange(100) < treated) * 1.0
    return pd.DataFrame({"y": effect * x + rng.normal(size=100) * (1 + x), "x": x})


def twelve_groups(rng, effect):
    g = np.arange(72) // 6
    return pd.DataFrame({"y": effect * (g % 2) + rng.normal(size=72) * (1 + g / 11), "g": g})


for treated, effect in ((2, 12), (3, 7), (10, 2)):
    ROWS[f"Robust, {treated} treated rows of 100 with twice the sd"] = Row(
        partial(few_treated, treated=treated),
        ours(cov_type="robust"),
        theirs(cov_type="HC3"),
        effect,
    )
ROWS["Robust F-test, 12 groups of 6"] = Row(
    twelve_groups,
    lambda data: esl.ols("y ~ C(g)", data).fit(cov_type="robust").f_pvalue,
    lambda data: smf.ols("y ~ C(g)", data).fit(cov_type="HC3").f_pvalue,
    2,
)

# Errors of variance about 1. Only the first two are as the default HAC test's working model says.
ERRORS = {
    "AR(0.5)": lambda rng, n: autoregressive(rng, 0.5, n),
    "AR(0.9)": lambda rng, n: autoregressive(rng, 0.9, n),
    "MA(3)": lambda rng, n: np.convolve(rng.normal(size=n + 3), [0.7, 0.5, 0.4, 0.3], "valid"),
    "a cycle, AR(2)": lambda rng, n: signal.lfilter(
        [0.5], [1, -1.2, 0.5], rng.normal(size=n + 100)
    )[100:],
    "AR(0.5) with a rising sd": lambda rng, n: (
        autoregressive(rng, 0.5, n) * np.linspace(0.5, 1.5, n)
    ),
    "AR(0.9) plus noise": lambda rng, n: 0.7 * (autoregressive(rng, 0.9, n) + rng.normal(size=n)),
}
SLOW_PREDICTORS = {
    "a trend over 120 rows": np.linspace(0, 1, 120),
    "a step in the last 23 of 192 rows": (np.arange(192) >= 169) * 1.0,
}


def slow_series(rng, effect, x, errors):
    return pd.DataFrame({"y": effect * x + errors(rng, len(x)), "x": x})


for (predictor, x), (name, errors) in itertools.product(SLOW_PREDICTORS.items(), ERRORS.items()):
    ROWS[f"HAC, {predictor}, {name}"] = Row(
        partial(slow_series, x=x, errors=errors),
        ours(cov_type="HAC"),
        theirs(cov_type="HAC", cov_kwds={"maxlags": 4}),
        2,
        limit=name == "AR(0.9) plus noise",
    )


def short_panel(rng, effect):
    """Twenty units over 11 periods, which feel one common shock more or less strongly."""
    g, t = np.divmod(np.arange(220), 11)
    loadings = 1 + rng.normal(size=20)[g]
    x, error = loadings * autoregressive(rng, 0.5, 2, 11)[:, t] + rng.normal(size=(2, 220))
    return pd.DataFrame({"y": effect * x + error, "x": x, "g": g, "t": t})


ROWS["Panel HAC: 20 units, 11 periods, common AR(0.5) shocks"] = Row(
    short_panel,
    lambda data: esl.ols("y ~ x | g", data, time="t", unit="g").fit(cov_type="HAC").pvalues["x"],
    theirs(by="g"),
    1,
)

# The settings that the tests run on a few samples.
QUICK = [
    "HC3, the error's sd in proportion to x",
    "HAC, AR(0.7), 200 rows",
    "Panel HAC: 30 units, 100 periods, common AR(0.5) shocks",
]
