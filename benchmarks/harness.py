"""What the benchmarks share: data, timing beside a peer, peak memory, R and the report."""

import argparse
import gc
import json
import os
import platform
import subprocess
import tempfile
import time
import tracemalloc
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate


def scale_option(description):
    """The --scale option: a multiplier of the large row counts, for a quick trial."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scale", type=float, default=1.0, help="multiply large row counts")
    return parser.parse_args().scale


def correlated(rows, predictors, seed=0):
    """Predictors x0, x1, ... with correlation 0.5 and non-zero means, and a noisy response y."""
    rng = np.random.default_rng(seed)
    shared, y, columns = rng.normal(size=rows), rng.normal(3, 1, rows), {}
    for j in range(predictors):
        columns[f"x{j}"] = x = shared + rng.normal(rng.uniform(5, 50), 1, rows)
        y += rng.normal() * x
    return pd.DataFrame({**columns, "y": y})


def formula_of(frame):
    """y on every other column, written out for peers that lack the dot."""
    return "y ~ " + " + ".join(frame.columns.drop("y"))


def best_times(*calls, repeats=3, seconds=2.0):
    """Each call's best time, over ``repeats`` rounds or as many as fit in ``seconds``.

    The calls take turns, so that a busy spell on the machine slows them all.
    """
    rounds, deadline = [], time.perf_counter() + seconds
    while len(rounds) < repeats or time.perf_counter() < deadline:
        rounds.append([_time(call) for call in calls])
    return np.min(rounds, axis=0).tolist()


def _time(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_memory(call):
    """The most bytes that a call holds at once in Python objects and NumPy arrays."""
    gc.collect()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


# Floats go as their bytes, so that they reach R quickly and bit for bit.
_R_SCRIPT = """
best_time <- function(call, repeats = 3) min(replicate(repeats, system.time(call())[["elapsed"]]))
for (name in commandArgs(TRUE)) {
  others <- read.csv(paste0(name, ".csv"), na.strings = "", check.names = FALSE)
  labels <- readLines(paste0(name, ".txt"))
  bytes <- file(paste0(name, ".bin"), "rb")
  column <- function(label)
    if (label %%in%% names(others)) others[[label]] else readBin(bytes, "double", nrow(others))
  assign(name, list2DF(setNames(lapply(labels, column), make.names(labels, unique = TRUE))))
  close(bytes)
}
jsonlite::write_json({%s}, "out.json", auto_unbox = TRUE, digits = I(17), na = "null")
"""


def run_r(code, **frames):
    """The value of R code, through JSON. The code sees the frames and ``best_time(function)``."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for label, frame in frames.items():
            floats = frame.select_dtypes("float")
            floats.to_numpy(float).T.tofile(folder / f"{label}.bin")
            frame.drop(columns=floats.columns).to_csv(folder / f"{label}.csv", index_label=".row")
            (folder / f"{label}.txt").write_text("".join(f"{column}\n" for column in frame))
        (folder / "script.R").write_text(_R_SCRIPT % code)
        subprocess.run(
            [os.environ.get("RSCRIPT", "Rscript"), "script.R", *frames], cwd=folder, check=True
        )
        return json.loads((folder / "out.json").read_text())


def duration(seconds):
    """'12.3 ms' or '1.23 s'."""
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_environment(*peers):
    """Say what the figures were measured on."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "pandas", *peers))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}; Python {platform.python_version()}, {packages}")


def print_table(title, rows):
    """Print dictionaries as a Markdown table, ready for docs/performance.md."""
    table = tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)
    print(f"\n{title}\n\n{table}", flush=True)
