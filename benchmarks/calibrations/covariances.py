"""Unequal variances and serial correlation."""

from functools import partial

import numpy as np
import pandas as pd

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

# The settings that the tests run on a few samples.
QUICK = [
    "HC3, the error's sd in proportion to x",
    "HAC, AR(0.7), 200 rows",
    "Panel HAC: 30 units, 100 periods, common AR(0.5) shocks",
]
