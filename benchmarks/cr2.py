"""CR2 with its degrees of freedom, beside the plain clustered fit."""

from functools import partial

import numpy as np

import esl_linear
from harness import (
    best_times,
    correlated,
    duration,
    formula_of,
    print_environment,
    print_table,
    scale_option,
)


def coefficients(frame, cov_type, groups, weights):
    model = esl_linear.ols(formula_of(frame), frame, weights=weights)
    return model.fit(cov_type=cov_type, cluster=groups).coef_table()


def ratios(rows):
    frame, rng = correlated(rows, 10), np.random.default_rng(1)
    groups = rng.integers(50, size=rows)
    for name, weights, target in [("None", None, "3×"), ("1 to 5", rng.uniform(1, 5, rows), "")]:
        calls = [partial(coefficients, frame, kind, groups, weights) for kind in ("cluster", "CR2")]
        plain, adjusted = best_times(*calls)
        yield {
            "Weights": name,
            "Clustered": duration(plain),
            "CR2": duration(adjusted),
            "Ratio": f"{adjusted / plain:.1f}×",
            "At most": target,
        }


if __name__ == "__main__":
    rows = int(1_000_000 * scale_option(__doc__))
    print_environment()
    print_table(f"Formula to coef_table(), at {rows:,} × 10 with 50 clusters", ratios(rows))
