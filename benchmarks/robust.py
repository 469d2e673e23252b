"""Robust covariances beside statsmodels, and how the influence table grows with N."""

from functools import partial

import numpy as np
import statsmodels.formula.api as smf

import esl_linear
from harness import (
    best_times,
    correlated,
    duration,
    formula_of,
    peak_memory,
    print_environment,
    print_table,
    scale_option,
)


def cases(rows):
    """A name, the options of fit, and the least speed-up that we accept."""
    firms, years = np.random.default_rng(1).integers([10_000, 50], size=(rows, 2)).T
    return [
        ("HC3", "HC3", None, "6×"),
        ("10,000 clusters", "cluster", {"groups": firms}, "6×"),
        ("10,000 by 50 clusters", "cluster", {"groups": np.column_stack([firms, years])}, ""),
        ("HAC, 10 lags", "HAC", {"maxlags": 10}, ""),
    ]


def summarise(ols, frame, cov_type, cov_kwds):
    return str(ols(formula_of(frame), frame).fit(cov_type=cov_type, cov_kwds=cov_kwds).summary())


def covariances(rows):
    frame = correlated(rows, 20)
    for name, cov_type, cov_kwds, target in cases(rows):
        calls = [
            partial(summarise, f, frame, cov_type, cov_kwds) for f in (esl_linear.ols, smf.ols)
        ]
        ours, theirs = best_times(*calls)
        yield {
            "Covariance": name,
            "esl_linear": duration(ours),
            "statsmodels": duration(theirs),
            "Speed-up": f"{theirs / ours:.1f}×",
            "Target": target,
            "Our extra memory / frame": f"{peak_memory(calls[0]) / frame.memory_usage().sum():.2f}",
        }


def defaults_beside_formulas(rows):
    """Each default test beside the textbook's formula for the same errors."""
    frame = correlated(rows, 20)
    for name, default, formula, target in [
        ("robust, beside HC3", ("robust", None), ("HC3", None), "1.5"),
        ("HAC, beside 10 lags", ("HAC", None), ("HAC", {"maxlags": 10}), ""),
    ]:
        calls = (partial(summarise, esl_linear.ols, frame, *given) for given in (default, formula))
        ours, plain = best_times(*calls)
        yield {
            "Covariance": name,
            "Time": duration(ours),
            "The formula's": duration(plain),
            "Ratio": f"{ours / plain:.2f}",
            "At most": target,
        }


def influence_table(frame):
    return esl_linear.ols(formula_of(frame), frame).fit().get_influence().summary_frame()


def influence(rows):
    sizes = [rows // 4, rows // 2, rows, rows * 2]
    times = best_times(*(partial(influence_table, correlated(size, 20)) for size in sizes))
    for size, seconds in zip(sizes, times):
        yield {
            "Rows": f"{size:,}",
            "Time": duration(seconds),
            "ns a row": f"{seconds / size * 1e9:.0f}",
        }


if __name__ == "__main__":
    rows = int(1_000_000 * scale_option(__doc__))
    print_environment("statsmodels")
    print_table(f"Formula to str(summary()), at {rows:,} × 20", covariances(rows))
    print_table("What the default tests cost, at that size", defaults_beside_formulas(rows))
    print_table("Formula to the whole influence table, with 20 predictors", influence(rows))
