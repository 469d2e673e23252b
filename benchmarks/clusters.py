"""CR2 and the wild cluster bootstrap: their cost, and how often they reject a true null."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from wildboottest.wildboottest import wildboottest

import esl_linear
from harness import (
    best_times,
    correlated,
    duration,
    formula_of,
    print_environment,
    print_table,
    run_r,
    scale_option,
)

CLUSTERS = 50
SIZES = [5, 8, 10, 15, 20, 25, 35, 50, 80, 150]  # of the simulation's clusters


def our_calls(rows, weights=None):
    """The data, and calls from the formula to a clustered table, a CR2 table and an interval."""
    frame = correlated(rows, 10)
    formula = formula_of(frame)
    frame["firm"] = np.random.default_rng(1).integers(CLUSTERS, size=rows)

    def fit(**options):
        return esl_linear.ols(formula, frame, weights=weights).fit(cluster="firm", **options)

    return (
        frame,
        formula,
        [
            lambda: fit().coef_table(),
            lambda: fit(cov_type="CR2").coef_table(),
            lambda: fit().wild_bootstrap("x0").conf_int(),
        ],
    )


def costs(rows):
    times = best_times(*our_calls(rows)[2])
    names = ["Clustered fit", "CR2, with its df", "Clustered fit, 9,999 draws and the interval"]
    for name, seconds, target in zip(names, times, ["", "3×", "2×"]):
        ratio = f"{seconds / times[0]:.2f}×"
        yield {"Work": name, "Time": duration(seconds), "Over the fit": ratio, "At most": target}
    weights = np.random.default_rng(2).uniform(1, 5, rows)
    plain, adjusted = best_times(*our_calls(rows, weights)[2][:2])
    yield {
        "Work": "CR2, with weights of 1 to 5 in both",
        "Time": duration(adjusted),
        "Over the fit": f"{adjusted / plain:.2f}×",
        "At most": "",
    }


def club_sandwich(rows):
    frame, formula, calls = our_calls(rows)
    code = f"""loadNamespace("clubSandwich")
    best_time(function() clubSandwich::coef_test(lm({formula}, d), "CR2", cluster = d$firm), 1)"""
    return beside("CR2, clubSandwich", rows, *best_times(calls[1], seconds=0), run_r(code, d=frame))


def wild_boot_test(rows):
    frame, formula, calls = our_calls(rows)

    def theirs():
        wildboottest(smf.ols(formula, frame), 9999, frame["firm"].to_numpy(), "x0", show=False)

    times = best_times(calls[2], theirs, repeats=2, seconds=0)
    return beside("Bootstrap, wildboottest", rows, *times)


def beside(name, rows, ours, theirs):
    return {
        "Work and peer": name,
        "Rows": f"{rows:,}",
        "esl_linear": duration(ours),
        "Peer": duration(theirs),
        "Speed-up": f"{theirs / ours:.1f}×",
    }


def null_pvalues(rng):
    """One sample in which x has no effect. Half the variance of x and y is shared in a cluster."""
    firm = np.repeat(np.arange(len(SIZES)), SIZES)
    x, y = rng.normal(size=(2, len(firm))) + rng.normal(size=(2, len(SIZES)))[:, firm]
    model = esl_linear.ols("y ~ x", pd.DataFrame({"x": x, "y": y, "firm": firm}))
    fit = model.fit(cluster="firm")
    return {
        "Clustered t": fit.pvalues["x"],
        "CR2": model.fit(cov_type="CR2", cluster="firm").pvalues["x"],
        "Wild bootstrap": fit.wild_bootstrap("x", reps=999, seed=rng.integers(2**32)).pvalue,
    }


def rejections(samples):
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore", category=esl_linear.EslLinearWarning):
        pvalues = pd.DataFrame([null_pvalues(rng) for _ in range(samples)])
    for name, rate in (pvalues <= 0.05).mean().items():
        error = np.sqrt(rate * (1 - rate) / samples)
        yield {"Test": name, "Rejects at 5%": f"{rate:.1%}", "Standard error": f"{error:.1%}"}


if __name__ == "__main__":
    scale = scale_option(__doc__)
    rows, samples = int(1_000_000 * scale), int(2000 * scale)
    print_environment("wildboottest")
    print_table(f"At {rows:,} × 10, with {CLUSTERS} clusters", costs(rows))
    print_table("Beside peers", [club_sandwich(10_000), wild_boot_test(rows // 10)])
    print_table(f"A true null in {samples:,} samples of 10 unequal clusters", rejections(samples))
