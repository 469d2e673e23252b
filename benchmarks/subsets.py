"""Best-subset and forward selection, from formula to path, beside R's leaps."""

import itertools

import numpy as np

from esl_linear import best_subset, datasets, stepwise
from harness import (
    best_times,
    correlated,
    duration,
    peak_memory,
    print_environment,
    print_table,
    run_r,
    scale_option,
)

LEAPS = """
search <- function() leaps::regsubsets(
  y ~ ., frame, nvmax = ncol(frame) - 1, method = "%s", really.big = TRUE
)
seconds <- best_time(function() found <<- search(), %d)
list(seconds = seconds, rss = found$ress[, 1])
"""


def quadratic_diabetes(count):
    """y, and the first of: 10 standardised predictors, 9 squares (not sex), 45 products."""
    frame = datasets.load("diabetes")
    y = frame.pop("target")
    x = (frame - frame.mean()) / frame.std()
    squares = {f"{a}_{a}": x[a] ** 2 for a in x if a != "sex"}
    products = {f"{a}_{b}": x[a] * x[b] for a, b in itertools.combinations(x, 2)}
    return x.assign(**squares, **products).iloc[:, :count].assign(y=y)


def compare(label, search, frame, method, target, repeats):
    """Both times, once both programs are seen to find the same RSS at each size."""
    leaps = run_r(LEAPS % (method, repeats), frame=frame)
    np.testing.assert_allclose(search("y ~ .", frame).path().table["rss"], leaps["rss"], rtol=1e-8)
    (ours,) = best_times(lambda: search("y ~ .", frame).path(), repeats=5)
    return {
        "Search": label,
        "esl_linear": duration(ours),
        "leaps": duration(leaps["seconds"]),
        "Speed-up": f"{leaps['seconds'] / ours:.1f}×",
        "Target": f"{target}×",
    }


def speed(scale):
    frame = quadratic_diabetes(40)
    yield compare("Best subset, 40 columns", best_subset, frame, "exhaustive", 25, repeats=2)
    frame = correlated(int(100_000 * scale), 100)
    yield compare(f"Forward, {len(frame):,} × 100", stepwise, frame, "forward", 4, repeats=3)


def beside(job, twin, call, twin_call, target):
    ours, theirs = best_times(call, twin_call, repeats=1)
    return {
        "Job": job,
        "Time": duration(ours),
        "Beside": twin,
        "Ratio": f"{ours / theirs:.2f}",
        "At most": target,
    }


def twins(scale):
    frame = quadratic_diabetes(48)
    yield beside(
        "Best subset by BIC, 48 columns",
        "its whole path",
        lambda: best_subset("y ~ .", frame).fit(),
        lambda: best_subset("y ~ .", frame).path(),
        0.1,
    )
    columns = max(int(1000 * scale), 10)
    wide = correlated(3 * columns, columns)
    yield beside(
        f"Backward stepwise, {columns:,} columns",
        "forward",
        lambda: stepwise("y ~ .", wide, direction="backward").fit(),
        lambda: stepwise("y ~ .", wide).fit(),
        5,
    )


def growth(count):
    frame = quadratic_diabetes(count)

    def search():
        return best_subset("y ~ .", frame).path()

    return {
        "Columns": count,
        "Time": duration(*best_times(search, repeats=1)),
        "Peak memory (target 1,000 MB)": f"{peak_memory(search) / 1e6:.0f} MB",
    }


if __name__ == "__main__":
    scale = scale_option(__doc__)
    print_environment()
    print_table("Formula to the whole path", speed(scale))
    print_table("Time over that of a twin", twins(scale))
    print_table("All sizes on the quadratic diabetes design", map(growth, (30, 40, 50)))
