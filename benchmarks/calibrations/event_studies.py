"""Event studies of a staggered treatment."""

from functools import partial

import numpy as np

import esl_linear as esl
from calibrations.common import Row, panel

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

# The settings that the tests run on a few samples.
QUICK = ["Staggered adoption, cohorts of 1 or 2: mean effect"]
