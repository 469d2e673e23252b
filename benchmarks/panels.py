"""The cost of lags, and event studies beside fixest's sunab."""

import numpy as np
import pandas as pd

import esl_linear as esl
from harness import (
    best_times,
    duration,
    peak_memory,
    print_environment,
    print_table,
    run_r,
    scale_option,
)


def panel(rows):
    """Twenty periods. Ten cohorts adopt in turn, and an eleventh never does."""
    rng = np.random.default_rng(0)
    unit, time = np.divmod(np.arange(rows), 20)
    first = np.append(np.arange(6, 16), 999)[unit % 11]
    data = pd.DataFrame({"unit": unit, "time": time, "first": first, "on": (time >= first) * 1})
    return data.assign(y=data["on"] + rng.normal(size=rows))


def lags(rows):
    data = panel(rows).assign(x=np.random.default_rng(1).normal(size=rows))
    data = data.assign(**{f"x{k}": data.groupby("unit")["x"].shift(k) for k in (1, 2, 3)})
    for name, bar, cluster in (
        ("Plain", "", None),
        ("Absorbed and clustered", "| unit + time", "unit"),
    ):

        def table(terms, bar=bar, cluster=cluster, **clock):
            return (
                esl.ols(f"y ~ x + {terms} {bar}", data, **clock).fit(cluster=cluster).coef_table()
            )

        ready, lagged = best_times(
            lambda: table("x1 + x2 + x3"),
            lambda: table("lag(x, range(1, 4))", time="time", unit="unit"),
        )
        yield {
            "Fit": name,
            "Columns": duration(ready),
            "Three lags add": f"{lagged / ready - 1:.0%}",
        }


def event_study(rows):
    data = panel(rows)

    def ours():
        return str(
            esl.event_study("y ~ 1", data, unit="unit", time="time", treated="on").fit().summary()
        )

    (own,) = best_times(ours)
    code = """library(fixest)
    formula <- y ~ sunab(first, time) | unit + time
    best_time(function() aggregate(feols(formula, d, cluster = ~unit, nthreads = 2), "att"), 1)"""
    frames = peak_memory(ours) / data.memory_usage().sum()
    return [
        {
            "esl_linear": duration(own),
            "Speed-up": f"{run_r(code, d=data) / own:.0f}×",
            "Extra frames": f"{frames:.1f}",
        }
    ]


if __name__ == "__main__":
    rows = int(1_000_000 * scale_option(__doc__))
    print_environment()
    print_table(f"Lags at {rows:,} rows", lags(rows))
    print_table("An event study of 10 cohorts and 20 periods, beside sunab", event_study(rows))
