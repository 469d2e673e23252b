"""Time and memory from formula to printed summary, beside statsmodels."""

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


def with_factor(rows, predictors):
    frame = correlated(rows, predictors)
    codes = np.random.default_rng(1).integers(50, size=rows)
    labels = np.array([f"level {code:02}" for code in range(50)], dtype=object)
    return frame.assign(g=labels[codes], y=frame["y"] + codes / 10)


def ill_conditioned(rows, predictors):
    """Two predictors agree to seven digits, which XᵀX cannot resolve."""
    frame = correlated(rows, predictors)
    return frame.assign(x1=frame["x0"] + 1e-6 * np.random.default_rng(1).normal(size=rows))


# Data, rows, predictors, a remark, and the speed-ups that we require and aim for.
CASES = [
    (correlated, 100, 5, "", 3, 6),
    (correlated, 1_000_000, 20, "", 20, 30),
    (correlated, 200_000, 200, "", 12, 25),
    (with_factor, 1_000_000, 10, ", and a text factor of 50 levels", 50, 100),
    (ill_conditioned, 1_000_000, 20, ", ill-conditioned", 5, 8),
]


def summarise(ols, formula, frame):
    return str(ols(formula, frame).fit().summary())


def contenders(frame):
    """Our call and statsmodels'."""
    return [partial(summarise, ols, formula_of(frame), frame) for ols in (esl_linear.ols, smf.ols)]


def speed(scale):
    for make, rows, predictors, remark, least, aim in CASES:
        frame = make(rows if rows < 1000 else int(rows * scale), predictors)
        ours, theirs = best_times(*contenders(frame))
        yield {
            "Rows × predictors": f"{len(frame):,} × {predictors}{remark}",
            "esl_linear": duration(ours),
            "statsmodels": duration(theirs),
            "Speed-up": f"{theirs / ours:.1f}×",
            "At least": f"{least}×",
            "Aim": f"{aim}×",
        }


def memory(rows):
    frame = correlated(rows, 20)
    ours, theirs = (peak_memory(call) / frame.memory_usage().sum() for call in contenders(frame))
    yield {
        "Rows × predictors": f"{rows:,} × 20",
        "esl_linear": f"{ours:.2f}",
        "statsmodels": f"{theirs:.2f}",
        "Target": "0.3",
    }


def scaling(rows):
    sizes = [rows // 10, rows, rows * 10]
    times = best_times(*(contenders(correlated(size, 20))[0] for size in sizes), repeats=5)
    for size, seconds, before in zip(sizes, times, [None, *times]):
        growth = f"{seconds / before:.1f}×" if before else ""
        yield {"Rows": f"{size:,}", "Time": duration(seconds), "Growth (target 11×)": growth}


if __name__ == "__main__":
    scale = scale_option(__doc__)
    print_environment("statsmodels")
    print_table("Formula to str(summary())", speed(scale))
    print_table("Peak extra memory, as a multiple of the frame", memory(int(1_000_000 * scale)))
    print_table("Ten times the rows, with 20 predictors", scaling(int(1_000_000 * scale)))
