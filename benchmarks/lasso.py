"""The lasso, cross-validated and at one penalty, beside scikit-learn and R's glmnet."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LassoCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from esl_linear import elastic_net, lasso
from harness import (
    best_times,
    correlated,
    duration,
    print_environment,
    print_table,
    run_r,
    scale_option,
)

CV_GLMNET = """
suppressMessages(library(glmnet))
x <- as.matrix(d[names(d) != "y"])
best_time(function() cv.glmnet(x, d$y, nfolds = 10, alpha = %g))
"""


def compared(rows, predictors, target):
    """The peers get a ready matrix and their default grid and tolerance. Our path is exact."""
    frame = correlated(rows, predictors)
    x, y = np.asfortranarray(frame.drop(columns="y")), frame["y"].to_numpy()
    ours, theirs = best_times(
        lambda: lasso("y ~ .", frame).fit(select="cv", folds=10).params,
        lambda: make_pipeline(StandardScaler(), LassoCV(cv=10)).fit(x, y),
    )
    glmnet = run_r(CV_GLMNET % 1, d=frame)
    return {
        "Rows × predictors": f"{rows:,} × {predictors:,}",
        "esl_linear": duration(ours),
        "LassoCV": duration(theirs),
        "Speed-up": f"{theirs / ours:.1f}×",
        "Target": target,
        "cv.glmnet": duration(glmnet),
        "Speed-up on it": f"{glmnet / ours:.1f}×",
    }


def wide(rows, predictors, method=lasso):
    """From the formula and the frame. glmnet stops at a hundredth of the first penalty.

    The two take turns, so that a busy spell on the machine slows both.
    """
    frame, share = correlated(rows, predictors), 1 if method is lasso else 0.5

    def fit():
        return method("y ~ .", frame).fit(select="cv", folds=10).params

    turns = [(*best_times(fit, seconds=0), run_r(CV_GLMNET % share, d=frame)) for _ in range(3)]
    ours, glmnet = np.min(turns, axis=0)
    return {
        "Method": method.__name__,
        "Rows × predictors": f"{rows:,} × {predictors:,}",
        "esl_linear": duration(ours),
        "cv.glmnet": duration(glmnet),
        "Speed-up": f"{glmnet / ours:.2f}×",
        "At least": "1.2×" if method is lasso else "0.8×",
        "Aim": "2×" if method is lasso else "1.5×",
    }


def one_penalty(rows, predictors, slopes):
    """``fit`` alone, at a penalty that leaves this many slopes. The peer gets scaled columns."""
    frame = correlated(rows, predictors)
    x, y = np.asfortranarray(StandardScaler().fit_transform(frame.drop(columns="y"))), frame["y"]
    lam = lasso("y ~ .", frame).path().table.query(f"edf == {slopes}")["lam"].iloc[0]
    model = lasso("y ~ .", frame)
    ours, theirs = best_times(lambda: model.fit(lam=lam), lambda: Lasso(lam / rows).fit(x, y))
    return {
        "Rows × predictors": f"{rows:,} × {predictors:,}",
        "Non-zero slopes": slopes,
        "esl_linear": duration(ours),
        "Lasso": duration(theirs),
        "Speed-up": f"{theirs / ours:.2f}×",
        "Target": "0.3×",
    }


if __name__ == "__main__":
    cases = [(int(100_000 * scale_option(__doc__)), 100, "4×"), (100, 2_000, "")]
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_environment("scikit-learn")
    print_table("Ten-fold lasso", [compared(*case) for case in cases])
    shapes = [(150, 5_000), (200, 20_000), (150, 5_000, elastic_net)]
    print_table("Ten folds on wide data", [wide(*shape) for shape in shapes])
    print_table("Lasso at one penalty", [one_penalty(400, 2_000, 5)])
