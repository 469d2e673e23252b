"""Many responses."""

from functools import partial

import numpy as np
import pandas as pd

import esl_linear as esl
from calibrations.common import LEVEL, Row

ROWS = {}


def genes(rng, effect):
    """Twelve rows of 2,000 responses with unequal variances. The first tenth have an effect."""
    x, sd = np.arange(12) % 2, (6 / rng.chisquare(6, 2000)) ** 0.5
    y = sd * (rng.normal(size=(12, 2000)) + 3 * np.outer(x, np.arange(2000) < 200))
    return pd.DataFrame({"x": x}), y, effect


def discoveries(drawn, **options):
    """0 for each false discovery and 1 for each true one. For the power, p-values of effects."""
    data, y, effect = drawn
    adjusted = (
        esl.ols_many("~ x", data, responses=y).fit(**options).table("x")["adjusted"].to_numpy()
    )
    if effect:
        return adjusted[:200]
    found = np.flatnonzero(adjusted < LEVEL)
    return np.where(found >= 200, 0.0, 1.0)


for label, options in {"": {}, ", moderated": {"moderated": True}}.items():
    ROWS[f"False discoveries among 2,000 responses{label}"] = Row(
        genes, partial(discoveries, **options)
    )

# The settings that the tests run on a few samples.
QUICK = ["False discoveries among 2,000 responses, moderated"]
