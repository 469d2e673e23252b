"""Ten-fold cross-validation of the lasso, beside scikit-learn and R's glmnet."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from esl_linear import lasso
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
best_time(function() cv.glmnet(x, d$y, nfolds = 10))
"""


def compared(rows, predictors, target):
    """The peers get a ready matrix and their default grid and tolerance. Our path is exact."""
    frame = correlated(rows, predictors)
    x, y = np.asfortranarray(frame.drop(columns="y")), frame["y"].to_numpy()
    ours, theirs = best_times(
        lambda: lasso("y ~ .", frame).fit(select="cv", folds=10).params,
        lambda: make_pipeline(StandardScaler(), LassoCV(cv=10)).fit(x, y),
    )
    glmnet = run_r(CV_GLMNET, d=frame)
    return {
        "Rows × predictors": f"{rows:,} × {predictors:,}",
        "esl_linear": duration(ours),
        "LassoCV": duration(theirs),
        "Speed-up": f"{theirs / ours:.1f}×",
        "Target": target,
        "cv.glmnet": duration(glmnet),
        "Speed-up on it": f"{glmnet / ours:.1f}×",
    }


if __name__ == "__main__":
    cases = [(int(100_000 * scale_option(__doc__)), 100, "4×"), (100, 2_000, "")]
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_environment("scikit-learn")
    print_table("Ten-fold lasso", [compared(*case) for case in cases])
