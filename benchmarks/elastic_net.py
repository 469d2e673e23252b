"""Ten-fold cross-validation of the elastic net, beside scikit-learn."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from esl_linear import elastic_net
from harness import best_times, correlated, duration, print_environment, print_table, scale_option


def compared(rows, predictors, target):
    """The peer gets a ready matrix and its default grid and tolerance. Our fits are exact."""
    frame = correlated(rows, predictors)
    x, y = np.asfortranarray(frame.drop(columns="y")), frame["y"].to_numpy()
    ours, theirs = best_times(
        lambda: elastic_net("y ~ .", frame).fit(select="cv", folds=10).params,
        lambda: make_pipeline(StandardScaler(), ElasticNetCV(cv=10)).fit(x, y),
    )
    return {
        "Rows × predictors": f"{rows:,} × {predictors:,}",
        "esl_linear": duration(ours),
        "ElasticNetCV": duration(theirs),
        "Speed-up": f"{theirs / ours:.1f}×",
        "Target": target,
    }


if __name__ == "__main__":
    rows = int(100_000 * scale_option(__doc__))
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_environment("scikit-learn")
    print_table("Ten-fold elastic net", [compared(rows, 100, "4×")])
