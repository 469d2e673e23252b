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
            # unit= would otherwise cluster the plain fit, which its twin does not do.
            options = {"cluster": cluster} if cluster else {"cov_type": "nonrobust"}
            return esl.ols(f"y ~ x + {terms} {bar}", data, **clock).fit(**options).coef_table()

        ready, lagged = best_times(
            lambda: table("x1 + x2 + x3"),
            lambda: table("lag(x, range(1, 4))", time="time", unit="unit"),
        )
        yield {
            "Fit": name,
            "Columns": duration(ready),
            "Three lags add": f"{lagged / ready - 1:.0%}",
        }


def people(rows):
    """A survey of different people each year, in 50 states over 20 years."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"unit": rng.integers(0, 50, rows), "time": rng.integers(0, 20, rows)})
    data["first"] = np.append(np.arange(6, 16), 999)[data["unit"] % 11]
    return data.assign(y=(data["time"] >= data["first"]) + rng.normal(size=rows))


def event_study(name, data, most_for_sunab):
    """sunab holds a column for each cohort and period, so it gets at most so many of the rows."""

    def ours(rows=data):
        model = esl.event_study("y ~ 1", rows, unit="unit", time="time", adopted="first")
        return str(model.fit().summary())

    shared = data[:most_for_sunab]
    seconds, on_shared = best_times(ours, lambda: ours(shared))
    code = """library(fixest)
    formula <- y ~ sunab(first, time) | unit + time
    best_time(function() aggregate(feols(formula, d, cluster = ~unit, nthreads = 2), "att"), 1)"""
    return {
        "Data": f"{name}, {len(data):,} rows",
        "esl_linear": duration(seconds),
        "Extra frames": f"{peak_memory(ours) / data.memory_usage().sum():.1f}",
        "Speed-up": f"{run_r(code, d=shared) / on_shared:.0f}× on {len(shared):,} rows",
    }


if __name__ == "__main__":
    rows = int(1_000_000 * scale_option(__doc__))
    print_environment()
    print_table(f"Lags at {rows:,} rows", lags(rows))
    samples = {"A panel": panel(rows), "People in 50 states": people(5 * rows)}
    studies = [event_study(name, data, rows) for name, data in samples.items()]
    print_table("Event studies of 10 cohorts and 20 periods, beside sunab", studies)
