"""Event studies of a staggered treatment."""

from functools import partial

import numpy as np
from scipy import special

import esl_linear as esl
from calibrations.common import Row, autoregressive, panel

ROWS = {}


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


for label, sizes in {"1 to 13": (1, 13, 4, 2, 1), "1 or 2": (2, 1, 2, 1, 1)}.items():
    draw, name = partial(staggered, sizes=sizes), f"Staggered adoption, cohorts of {label}"
    ROWS[f"{name}: mean effect"] = Row(
        draw, lambda data: studied(data).att.summary_frame()["p-value"], effect=1
    )
    ROWS[f"{name}: pre-trends"] = Row(
        partial(draw, trend=0.3), lambda data: studied(data).pretrend_test().pvalue, effect=3
    )


def with_populations(rng, effect, spread, trend=0.0):
    """Fifty units, of which 30 adopt. Their weights are lognormal, and the same in every sample.

    With a ``spread`` of 1, the largest weight is 60 times the smallest, as with US states.
    """
    data = staggered(rng, effect, (6, 6, 6, 6, 6), trend)
    # The true effect is the same for every cohort, so that it is known in each period.
    since = data.groupby("g")["on"].cumsum()
    growth = 0.1 * since
    data["y"] -= data.on * (growth - growth[data.on == 1].mean())
    quantiles = np.random.default_rng(0).permutation(np.linspace(0.02, 0.98, 50))
    return data.assign(w=np.exp(spread * special.ndtri(quantiles))[data.g])


def with_covariate(rng, effect, spread):
    data = with_populations(rng, 0, spread)
    x = autoregressive(rng, 0.8, 50, 11).ravel()
    return data.assign(x=x, y=data.y + effect * x)


def weighted(data, formula="y ~ 1"):
    return esl.event_study(formula, data, unit="g", time="t", treated="on", weights="w").fit()


def any_period(data):
    """The least p-value, which is under 0.05 just when the simultaneous intervals miss."""
    periods = weighted(data).by_period(window=(-5, 4), simultaneous=True)
    return periods.summary_frame()["p-value"].min()


def covariate(data):
    return weighted(data, "y ~ x").covariates.summary_frame()["p-value"]


for label, spread in {"equal weights": 0.0, "very unequal weights": 1.0}.items():
    draw = partial(with_populations, spread=spread)
    name = f"Staggered adoption, {label}"
    ROWS[f"{name}: pre-trends"] = Row(
        partial(draw, trend=0.3), lambda data: weighted(data).pretrend_test().pvalue, effect=1
    )
    ROWS[f"{name}: simultaneous intervals"] = Row(draw, any_period, effect=1)
    ROWS[f"{name}: a covariate"] = Row(
        partial(with_covariate, spread=spread), covariate, effect=0.2
    )

# The settings that the tests run on a few samples.
QUICK = ["Staggered adoption, cohorts of 1 or 2: mean effect"]
