"""How often each default test rejects a true null hypothesis, and a false one.

There are two parts. The settings, in a file for each method under ``calibrations/``, draw seeded
samples with no effect, for the size, and with one, for the power. statsmodels' test of the same
samples stands beside ours where it has one. The sweep then tries every p-value and interval on the
designs of real data sets. The exit status is 1 if a size is over 7.5%.

Give words to run only the files, settings or designs that have them in their names, as in
``calibration.py clusters``, ``calibration.py sweep`` or ``calibration.py mtcars``.
"""

import argparse
import sys

import pandas as pd
from tqdm import tqdm

import calibrations
from calibrations import sweep
from harness import print_environment, print_table


def chosen(part, names, words):
    """Return the names of one part that some word asks for."""
    return [
        name for name in names if any(word.lower() in f"{part} {name}".lower() for word in words)
    ]


def run_settings(words, samples):
    """Print a table for each method, and return the settings that break the promise."""
    failed = []
    for method, module in calibrations.methods().items():
        names = chosen(method, module.ROWS, words)
        found = {n: module.ROWS[n].measure(n, samples) for n in tqdm(names, method, disable=None)}
        if found:
            print_table(f"{method}, in {samples:,} samples", [line for line, _ in found.values()])
        failed += [name for name, (_, fine) in found.items() if not fine]
    return failed


def run_sweep(words, calls, csv):
    """Print the sweep's totals and its lists, and return the figures that break the promise."""
    if not (names := chosen("sweep", sweep.DESIGNS, words)):
        return []
    tables = [sweep.swept(name, only=calls) for name in tqdm(names, "sweep", disable=None)]
    figures = pd.concat([table for table in tables if len(table)], ignore_index=True)
    if csv:
        figures.to_csv(csv, index=False)
    title = f"The sweep: {len(figures):,} p-values and intervals on {len(names)} real designs"
    print_table(title, sweep.totals(figures))
    print_table("Above 7.5% beyond chance", sweep.listed(figures[figures["Too high"]]))
    print_table("NaN in some draws", sweep.listed(figures[figures["NaN"] > 0]))
    return sweep.broken(figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--samples", type=int, default=2000, help="for each setting")
    parser.add_argument("--calls", nargs="+", choices=sweep.PROBES, help="sweep only these")
    parser.add_argument("--csv", help="write every figure of the sweep to this file")
    given = parser.parse_args()
    print_environment("statsmodels")
    failed = run_settings(given.words, given.samples)
    failed += run_sweep(given.words, given.calls, given.csv)
    sys.exit(", ".join(failed) or 0)
