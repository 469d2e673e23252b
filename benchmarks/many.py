"""Many responses, groups and windows, from the formula to the p-values; and repeated measures."""

import numpy as np
import pandas as pd
import polars as pl
import polars_ols  # noqa: F401 (it adds least_squares to polars' expressions)
from statsmodels.regression.rolling import RollingOLS

import esl_linear as esl
from harness import (
    best_times,
    correlated,
    duration,
    peak_memory,
    print_environment,
    print_table,
    run_r,
)

NAMES = [f"x{j}" for j in range(5)]
TERMS = " + ".join(NAMES)


def responses(count):
    data = correlated(200, 5).drop(columns="y")
    y = pd.DataFrame(np.random.default_rng(1).normal(size=(200, count))).add_prefix("y")
    data, names = pd.concat([data, y], axis=1), list(y)
    code = f"""library(limma); y <- t(as.matrix(d[-(1:5)])); x <- d[1:5]
    best_time(function() eBayes(lmFit(y, model.matrix(~ {TERMS}, x)))$p.value)"""
    return (
        data,
        lambda: esl.ols_many(f"~ {TERMS}", data, responses=names).fit(moderated=True).pvalues,
        lambda: run_r(code, d=data),
    )


def groups(count):
    data = correlated(100 * count, 5)
    data["g"] = np.random.default_rng(1).integers(count, size=len(data))
    table = pl.from_pandas(data)
    fit = pl.col("y").least_squares.ols(*map(pl.col, NAMES), add_intercept=True, mode="statistics")
    return (
        data,
        lambda: esl.ols_many(f"y ~ {TERMS}", data, by="g").fit().pvalues,
        lambda: best_times(lambda: table.group_by("g").agg(fit))[0],
    )


def windows(rows, window=60):
    data = correlated(rows, 5)
    return (
        data,
        lambda: esl.ols_many(f"y ~ {TERMS}", data, window=window).fit().pvalues,
        lambda: best_times(
            lambda: RollingOLS.from_formula(f"y ~ {TERMS}", data, window=60).fit().pvalues,
            repeats=1,
        )[0],
    )


def measured(name, peer, make, size):
    data, ours, theirs = make(size)
    own, tenth = best_times(ours, make(size // 10)[1])
    held = data.memory_usage().sum() + len(ours()) * (4 * 6 + 4) * 8
    return {
        "Work": name,
        "Ours": duration(own),
        "Speed-up": f"{theirs() / own:.1f}× {peer}",
        "Time for ten times the size": f"{own / tenth:.1f}×",
        "Memory / (input + results)": f"{peak_memory(ours) / held:.2f}",
    }


def repeated_measures():
    subject, cell = np.divmod(np.arange(60_000), 12)
    data = pd.DataFrame({"s": subject, "g": subject % 2, "a": cell % 3, "b": cell // 3})
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    formula = "y ~ C(g) * C(a) * C(b) + Error(s / (a * b))"
    (own,) = best_times(lambda: esl.anova(esl.ols(formula, data).fit(), typ=3))
    return {"Work": "5,000 subjects by 12 cells, to the table", "Ours": duration(own)}


if __name__ == "__main__":
    print_environment("statsmodels", "polars-ols")
    rows = [
        measured("20,000 responses of 200 rows, moderated", "limma", responses, 20_000),
        measured("10,000 groups in 1,000,000 rows", "polars-ols", groups, 10_000),
        measured("Windows of 60 over 100,000 rows", "RollingOLS", windows, 100_000),
    ]
    print_table("Many fits of five predictors", rows)
    print_table("Repeated measures", [repeated_measures()])
