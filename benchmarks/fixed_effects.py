"""Absorbed fixed effects, from the formula to the coefficient table, beside fixest and pyfixest.

It needs pyfixest, and R with fixest; RSCRIPT names the Rscript to use.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pyfixest

import esl_linear
from harness import (
    best_times,
    duration,
    peak_memory,
    print_environment,
    print_table,
    run_r,
    scale_option,
)

YEARS, PREDICTORS = 10, 5
NAMES = [f"x{j}" for j in range(PREDICTORS)]
THREE = "worker + firm + year"
CASES = [  # with the least speed-up over fixest that is acceptable
    ("worker", "random", 1.5),
    ("worker + year", "random", 1.2),
    (THREE, "random", 0.6),
    (THREE, "chain", 8),
    (THREE, "few", 4),
]
FIXEST = """
fixest::setFixest_nthreads(2)
fit <- function() fixest::coeftable(fixest::feols(%s, d, vcov = "iid", notes = FALSE))
seconds <- system.time(table <- fit())[["elapsed"]]
if (seconds < 5) seconds <- min(seconds, best_time(fit))
list(seconds = seconds, params = unname(table[, 1]))
"""


def employers(rng, workers, mobility):
    """Each worker's firm in each year, which decides how well the firms are connected.

    "random": any firm, each year. "chain": the next firm in a ring. "few": 5% move each year, to a
    firm nearby, and sizes are heavy-tailed. "between": as "few", but one move in ten goes anywhere,
    which is too few for iteration to be quick and too many for a factorisation to stay sparse.
    """
    shape = workers, YEARS
    if mobility in ("random", "chain"):
        firms = round(workers / 23)
        ring = np.arange(workers * YEARS) % firms
        return ring if mobility == "chain" else rng.integers(0, firms, len(ring))
    edges = np.cumsum(1 + rng.pareto(1.5, workers // 5))
    start, moves = rng.random((workers, 1)), rng.random(shape) < 0.05
    steps = rng.normal(0, 0.002, shape)
    if mobility == "between":
        steps = np.where(rng.random(shape) < 0.1, rng.random(shape), steps)
    places = (start + np.cumsum(moves * steps, axis=1)) % 1
    return np.searchsorted(edges, places.ravel() * edges[-1])


def panel(rows, mobility):
    """Ten years of each worker. The predictors are correlated with the effects."""
    rng = np.random.default_rng(0)
    workers = rows // YEARS
    worker, year = np.divmod(np.arange(workers * YEARS), YEARS)
    firm = employers(rng, workers, mobility)
    lasting = rng.normal(size=workers)[worker] + rng.normal(size=firm.max() + 1)[firm]
    frame = pd.DataFrame({name: rng.normal(10 + lasting / 2) for name in NAMES})
    frame["y"] = rng.normal(frame.sum(axis=1) + lasting + rng.normal(size=YEARS)[year])
    return frame.assign(worker=worker, firm=firm, year=year)


def with_known_slopes(frame, absorbed):
    """The same problem with a response whose least-squares slopes are 1, to rounding.

    Its errors need no solver: two rows of each worker are made twins in every column but y, where
    they get +e and −e. That is orthogonal to each predictor and each dummy.
    """
    twins = frame.iloc[np.where(frame.year == 1, frame.index - 1, frame.index)]
    twins, rng = twins.reset_index(drop=True), np.random.default_rng(1)
    y = twins[NAMES].sum(axis=1)
    for name in absorbed.split(" + "):
        y += rng.normal(size=twins[name].max() + 1)[twins[name]]
    errors = np.outer(rng.normal(size=len(y) // YEARS), [1, -1] + [0] * (YEARS - 2))
    return twins.assign(y=y + errors.ravel())


def formula_for(absorbed):
    return f"y ~ {' + '.join(NAMES)} | {absorbed}"


def ours(absorbed, frame):
    return esl_linear.ols(formula_for(absorbed), frame).fit().coef_table()["coef"]


def theirs(absorbed, frame):
    with warnings.catch_warnings(action="ignore"):  # it announces each singleton dropped
        # Its default, alternating projections, takes many minutes on poorly connected panels.
        options = {"demeaner": pyfixest.LsmrDemeaner()} if absorbed == THREE else {}
        fit = pyfixest.feols(formula_for(absorbed), frame, vcov="iid", **options)
        return fit.tidy()["Estimate"]


def digits(slopes, exact):
    error = np.abs(np.asarray(slopes) / np.asarray(exact) - 1).max()
    return f"{-np.log10(max(error, 1e-16)):.1f}"


def beside_peers(rows):
    for absorbed, mobility, target in CASES:
        frame = panel(rows, mobility)
        fixest = run_r(FIXEST % formula_for(absorbed), d=frame)
        own, slopes = best_times(partial(ours, absorbed, frame))[0], ours(absorbed, frame)
        start, found = time.perf_counter(), theirs(absorbed, frame)
        peer = time.perf_counter() - start
        yield {
            "Absorbed": absorbed,
            "Mobility": mobility,
            "esl_linear": duration(own),
            "fixest": duration(fixest["seconds"]),
            "pyfixest": duration(peer),
            "Over fixest": f"{fixest['seconds'] / own:.1f}×",
            "Target": f"{target}×",
            "Own digits": digits(ours(absorbed, with_known_slopes(frame, absorbed)), 1),
            "fixest's": digits(fixest["params"], slopes),
            "pyfixest's": digits(found, slopes),
        }


def memory_share(absorbed, frame):
    return f"{peak_memory(lambda: ours(absorbed, frame)) / frame.memory_usage().sum():.2f}"


def scaling(rows):
    for absorbed, mobility in (("worker + year", "random"), (THREE, "few"), (THREE, "between")):
        small, large = panel(rows // 10, mobility), panel(rows, mobility)
        times = best_times(partial(ours, absorbed, small), partial(ours, absorbed, large))
        yield {
            "Absorbed": absorbed,
            "Mobility": mobility,
            "Time": duration(times[1]),
            "Over a tenth of the rows (15× at most)": f"{times[1] / times[0]:.1f}×",
            "Extra memory / frame": memory_share(absorbed, large),
        }


def in_between(rows):
    frame, start = panel(rows, "between"), time.perf_counter()
    ours(THREE, frame)
    yield {
        "Time": duration(time.perf_counter() - start),
        "Own digits": digits(ours(THREE, with_known_slopes(frame, THREE)), 1),
        "Extra memory / frame, without SuperLU's": memory_share(THREE, frame),
    }


if __name__ == "__main__":
    rows = int(1_000_000 * scale_option(__doc__))
    print_environment("pyfixest")
    print("Own digits are against known slopes. The peers' are those that they share with ours.")
    print_table(f"Formula to coefficient table, at {rows:,} × {PREDICTORS}", beside_peers(rows))
    print_table(f"Growth up to {5 * rows:,} rows", scaling(5 * rows))
    print_table("A panel that is neither well nor poorly connected", in_between(rows))
