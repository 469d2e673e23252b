"""Least squares on generated Dask partitions, beside Dask's own sum of the same columns."""

import threading
import time
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

from esl_linear import ols
from harness import best_times, duration, print_environment, print_table, scale_option

PARTITION_ROWS, PREDICTORS = 1_000_000, 10


def partition(rows, seed):
    """Correlated predictors with non-zero means. Uniform draws are cheap, so hide little work."""
    rng = np.random.default_rng(seed)
    values = rng.random((PREDICTORS + 1, rows))
    values[:-1] += rng.random(rows) + np.arange(5, 5 + PREDICTORS)[:, None]
    values[-1] += values[:-1].sum(axis=0)
    return pd.DataFrame(values.T, columns=[*(f"x{j}" for j in range(PREDICTORS)), "y"], copy=False)


def generated(rows):
    count = -(-rows // PARTITION_ROWS)
    return dd.from_map(partial(partition, rows // count), range(count), meta=partition(0, 0))


def total(data):
    return data.sum().compute()


def table(data):
    return ols("y ~ .", data).fit().coef_table()


def summary(data):
    return str(ols("y ~ .", data).fit().summary())


def peak_resident(processes, call):
    """The most resident memory that each process has during a call, sampled 100 times a second."""
    peaks, done = np.zeros(len(processes)), threading.Event()

    def watch():
        while not done.is_set():
            np.maximum(peaks, [process.memory_info().rss for process in processes], out=peaks)
            time.sleep(0.01)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        call()
    finally:
        done.set()
        watcher.join()
    return peaks


def memory(processes, sizes):
    for rows in sizes:
        client, *workers = peak_resident(processes, partial(summary, generated(rows))) / 1e6
        yield {
            "Rows": f"{rows:,}",
            "Larger worker": f"{max(workers):.0f} MB",
            "Client and scheduler": f"{client:.0f} MB",
        }


def times(rows):
    data = generated(rows)
    names = ["Dask's sum", "Fit and coefficient table (one pass)", "Fit and summary (two passes)"]
    seconds = best_times(*(partial(call, data) for call in (total, table, summary)), repeats=2)
    for name, taken, target in zip(names, seconds, ["", "at most 2×", ""]):
        ratio = f"{taken / seconds[0]:.2f}×"
        yield {"Work": name, "Time": duration(taken), "Over the sum": ratio, "Target": target}


if __name__ == "__main__":
    rows = int(100_000_000 * scale_option(__doc__))
    print_environment("dask")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "1GB"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        summary(generated(2 * PARTITION_ROWS))  # so that the workers have imported everything
        usage = memory([psutil.Process(), *workers], [rows // 10, rows])
        print_table("Peak resident memory of a fit and its summary", usage)
        print_table(f"{rows:,} × {PREDICTORS}, on two workers of 1 GB each", times(rows))
