"""Ridge from formula to chosen fit, beside glmnet and scikit-learn; and memory on wide data."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

from esl_linear import ridge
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

# The peers are handed a matrix, while our time includes building it from the formula.
GLMNET = """
suppressMessages(library(glmnet))
x <- as.matrix(frame[names(frame) != "y"])
best_time(function() cv.glmnet(x, frame$y, alpha = 0, nfolds = 10, nlambda = 100), 2)
"""


def line(task, peer, ours, theirs, target):
    return {
        "Choice of λ": task,
        "Peer": peer,
        "esl_linear": duration(ours),
        "Peer's time": duration(theirs),
        "Speed-up": f"{theirs / ours:.3g}×",
        "Target": f"{target}×",
    }


def ten_fold(frame):
    (ours,) = best_times(lambda: ridge("y ~ .", frame).fit(select="cv"))
    return line("10-fold", "R's cv.glmnet", ours, run_r(GLMNET, frame=frame), 20)


def leave_one_out(frame):
    """On one grid, where the fits must agree; then as by default, with a search between values."""
    x, y = scale(frame.drop(columns="y").to_numpy()), frame["y"].to_numpy()
    grid = np.geomspace(1e-2, 1e6, 100)
    calls = [
        lambda: ridge("y ~ .", frame).fit(lam=grid, select="loocv"),
        lambda: ridge("y ~ .", frame).fit(select="loocv"),
        lambda: RidgeCV(alphas=grid).fit(x, y),
    ]
    np.testing.assert_allclose(calls[0]().loocv, -calls[2]().best_score_, rtol=1e-8)
    *ours, theirs = best_times(*calls)
    for task, seconds in zip(("Leave-one-out", "Leave-one-out, between values too"), ours):
        yield line(task, "scikit-learn's RidgeCV", seconds, theirs, 10)


def wide_against_peer(frame):
    """Both start from the frame, so the peer's scaling counts."""
    grid = np.geomspace(1e-2, 1e6, 100)
    ours, theirs = best_times(
        lambda: ridge("y ~ .", frame).fit(),
        lambda: RidgeCV(alphas=grid).fit(scale(frame.drop(columns="y").to_numpy()), frame["y"]),
    )
    return line("The default", "scikit-learn's RidgeCV", ours, theirs, 1.5)


def wide(frame):
    for options in ({"select": "gcv"}, {"select": "cv"}, {"edf": 50, "cov_type": "posterior"}):

        def summarise(options=options):
            return str(ridge("y ~ .", frame).fit(**options).summary())

        yield {
            "fit": ", ".join(f"{name}={value!r}" for name, value in options.items()),
            "Time": duration(best_times(summarise, repeats=1)[0]),
            "Peak extra memory": f"{peak_memory(summarise) / 1e9:.2f} GB",
            "Target": "0.5 GB",
        }


if __name__ == "__main__":
    size = scale_option(__doc__)
    print_environment("scikit-learn")
    tall, predictors = correlated(int(100_000 * size), 100), int(20_000 * size)
    print_table(f"{len(tall):,} × 100, 100 values of λ", [ten_fold(tall), *leave_one_out(tall)])
    short = correlated(200, predictors)
    print_table(f"200 × {predictors:,}, 100 values of λ", [wide_against_peer(short)])
    print_table(f"200 × {predictors:,}, formula to str(summary())", wide(short))
