"""All average marginal effects, beside the fit and beside R's marginaleffects."""

import numpy as np
import pandas as pd

import esl_linear
from harness import (
    best_times,
    correlated,
    duration,
    formula_of,
    peak_memory,
    print_environment,
    print_table,
    run_r,
    scale_option,
)

MARGINALEFFECTS = """
fit <- lm(%s, d)
seconds <- system.time(found <- marginaleffects::avg_slopes(fit))[["elapsed"]]
list(seconds = seconds, estimates = found$estimate[order(found$term, found$contrast)])
"""


def problem(rows):
    """Nine numbers and a text factor of five levels, with an interaction and a square."""
    frame = correlated(rows, 9)
    frame["g"] = np.random.default_rng(1).choice(list("abcde"), rows)
    return formula_of(frame) + " + x0:x1 + I(x2**2)", frame


def beside_the_fit(rows):
    formula, frame = problem(rows)
    fit = esl_linear.ols(formula, frame).fit()

    def effects():
        return fit.marginal_effects().summary_frame()

    fitting, ours = best_times(lambda: esl_linear.ols(formula, frame).fit(), effects)
    yield {
        "Fit": duration(fitting),
        "Effects": duration(ours),
        "Over the fit": f"{ours / fitting:.1f}×",
        "Target": "5× at most",
        "Extra memory / frame": f"{peak_memory(effects) / frame.memory_usage().sum():.2f}",
    }


def beside_r(rows):
    formula, frame = problem(rows)
    fit = esl_linear.ols(formula, frame).fit()
    theirs = run_r(MARGINALEFFECTS % formula, d=frame)
    table = fit.marginal_effects().summary_frame().sort_values(["term", "contrast"])
    np.testing.assert_allclose(table["estimate"], theirs["estimates"], rtol=1e-6)
    (ours,) = best_times(lambda: fit.marginal_effects().summary_frame())
    yield {
        "esl_linear": duration(ours),
        "marginaleffects": duration(theirs["seconds"]),
        "Speed-up": f"{theirs['seconds'] / ours:.0f}×",
    }


def many_factors():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({f"f{j}": rng.choice(list("abcde"), 2000) for j in range(15)})
    fit = esl_linear.ols("y ~ . + f0:f1", frame.assign(y=rng.normal(size=2000))).fit()
    (seconds,) = best_times(lambda: fit.marginal_means("f0").compare().summary_frame())
    yield {"Time": duration(seconds), "Target": "1 s at most"}


if __name__ == "__main__":
    rows = int(1_000_000 * scale_option(__doc__))
    print_environment()
    print_table(f"All average marginal effects, at {rows:,} × 10", beside_the_fit(rows))
    print_table("Means and Tukey's comparisons, with 15 factors of 5 levels", many_factors())
    print_table(f"Beside marginaleffects, at {rows // 20:,} × 10", beside_r(rows // 20))
