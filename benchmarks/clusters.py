"""The cost of clustered errors, CR2 and the wild cluster bootstrap."""

import numpy as np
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


def our_calls(rows, weights=None):
    """The data, and calls from the formula to a clustered table, a CR2 table and an interval."""
    frame = correlated(rows, 10)
    formula = formula_of(frame)
    frame["firm"] = np.random.default_rng(1).integers(CLUSTERS, size=rows)

    def fit(cov_type="cluster"):
        return esl_linear.ols(formula, frame, weights=weights).fit(
            cluster="firm", cov_type=cov_type
        )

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


def default_clusters(rows):
    frame, lines = correlated(rows, 5), []
    formula = formula_of(frame)
    for count in (10_000, 50):
        frame["firm"] = np.random.default_rng(0).integers(count, size=rows)

        def table(**options):
            return esl_linear.ols(formula, frame).fit(cluster="firm", **options).coef_table()

        default, usual = best_times(table, lambda: table(cov_type="cluster"))
        call = f"fixest::coeftable(fixest::feols({formula}, d, cluster = ~firm, nthreads = 2))"
        fixest = run_r(f"best_time(function() {call}, 7)", d=frame)
        ratios = {
            "Over usual": f"{default / usual:.2f}",
            "fixest over it": f"{fixest / default:.2f}",
        }
        lines.append({"Clusters": f"{count:,}", "Default": duration(default), **ratios})
    return lines


if __name__ == "__main__":
    rows = int(1_000_000 * scale_option(__doc__))
    print_environment("wildboottest")
    print_table(f"At {rows:,} × 10, with {CLUSTERS} clusters", costs(rows))
    print_table("Beside peers", [club_sandwich(10_000), wild_boot_test(rows // 10)])
    print_table(f"The default, at {rows:,} × 6", default_clusters(rows))
