"""Time from formula to printed summary for each kind of table, beside the plain pandas frame."""

from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from esl_linear import ols
from harness import best_times, correlated, duration, print_environment, print_table, scale_option


def in_pieces(frame):
    """Arrow columns in many pieces, as a reader of Parquet or CSV leaves them."""
    return pa.Table.from_batches(pa.table(frame).to_batches(max_chunksize=65_536))


BACKENDS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "Arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "Arrow table, in pieces": in_pieces,
    "polars": pl.from_pandas,
}


def mixed(rows):
    """Ten floats, integers, booleans and a text factor of 50 levels."""
    random = np.random.default_rng(1)
    labels = np.array([f"level {code:02}" for code in range(50)], dtype=object)
    return correlated(rows, 10).assign(
        k=random.integers(100, size=rows),
        flag=random.random(rows) < 0.5,
        g=labels[random.integers(50, size=rows)],
    )


def with_gaps(frame):
    """The frame with one value in a thousand missing from each column of floats or text."""
    random, gappy = np.random.default_rng(2), frame.select_dtypes(exclude=["int", "bool"])
    return frame.assign(**{n: c.mask(random.random(len(c)) < 0.001) for n, c in gappy.items()})


CASES = {
    "20 floats": partial(correlated, predictors=20),
    "20 floats, with gaps": lambda rows: with_gaps(correlated(rows, 20)),
    "mixed types": mixed,
    "mixed types, with gaps": lambda rows: with_gaps(mixed(rows)),
}


def summarise(data):
    return str(ols("y ~ .", data).fit().summary())


def ratios(rows):
    for name, make in CASES.items():
        frame = make(rows)
        tables = [frame, *(convert(frame) for convert in BACKENDS.values())]
        assert len({summarise(table) for table in tables}) == 1
        plain, *others = best_times(*(partial(summarise, table) for table in tables), repeats=5)
        cells = {backend: f"{seconds / plain:.2f}×" for backend, seconds in zip(BACKENDS, others)}
        yield {"Columns": name, "plain": duration(plain), **cells}


if __name__ == "__main__":
    rows = int(1_000_000 * scale_option(__doc__))
    print_environment("pyarrow", "polars")
    print_table(f"{rows:,} rows: time over the plain frame's (target: at most 2×)", ratios(rows))
