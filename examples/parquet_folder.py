"""Fit a folder of Parquet files with Dask, save the fit, and write predictions back to Parquet.

The script makes its own small folder. For one of any size, change only the path and the formula.
"""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

from esl_linear import anova, load, ols


def write_trips(folder):
    """Simulated taxi trips, with a file for each month. The airport opens in July."""
    folder.mkdir()
    rng, rows = np.random.default_rng(0), 10_000
    for month in range(1, 13):
        zone = rng.choice(["centre", "suburb", "airport"][: 2 + (month > 6)], rows)
        km, driver = rng.gamma(2, 3, rows), rng.integers(200, size=rows)
        fare = 3 + 1.8 * km + 6 * (zone == "airport") + np.sin(driver) + rng.normal(0, 1 + km / 5)
        trips = pd.DataFrame({"fare": fare, "km": km, "zone": zone, "driver": driver})
        trips.to_parquet(folder / f"{month:02}.parquet")


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    write_trips(folder / "trips")

    # This runs on threads. To use a cluster, make a distributed.Client first.
    trips = dd.read_parquet(folder / "trips")
    fit = ols("fare ~ km + zone", trips).fit(cov_type="cluster", cov_kwds={"groups": "driver"})
    print(fit.summary())
    print("\nDoes each term matter, given the other?\n")
    print(anova(fit, typ=2))

    fit.save(folder / "fares.fit")
    print(f"\n{fit.nobs:,} rows make a fit of {(folder / 'fares.fit').stat().st_size:,} bytes.\n")

    expected = load(folder / "fares.fit").predict(trips)  # nothing is computed yet
    trips.assign(expected=expected).to_parquet(folder / "scored")
    print(dd.read_parquet(folder / "scored").head().round(2))
