"""Generated panels, and the model with dummies that an absorbed fit must equal."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd

from esl_linear import EslLinearWarning, ols
from tests.support import assert_close

SLOPES = ["x", "z"]


def panel(seed=0, workers=14, years=5, firms=4, present=1.0, parts=1):
    """Workers in firms. No worker leaves a part, and each stays in one region."""
    rng = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(workers * years), years)
    rows = len(worker)
    firm = rng.integers(0, firms, rows) + firms * (worker % parts)
    lasting = rng.normal(size=workers)[worker] + rng.normal(size=firms * parts)[firm]
    x, z = rng.normal(size=rows) + lasting / 2, rng.normal(size=rows) + year / 3
    g = rng.permutation(np.arange(rows) % 3)
    y = x - z / 2 + g / 2 + lasting + np.sin(year) + rng.normal(size=rows) * (1 + g / 2)
    numbers = {"y": y, "x": x, "z": z, "w": rng.uniform(0.5, 4, rows)}
    # Multiples of 2⁻¹⁶ survive an offset of 10⁹ exactly.
    frame = (pd.DataFrame(numbers) * 2**16).round() / 2**16
    frame = frame.assign(
        g=np.array(list("abc"))[g],
        worker=[f"w{number:02}" for number in worker],
        firm=firm,
        year=2000 + year,
        region=worker % 4,
        shift=rng.permutation(np.arange(rows) % 7),
    )
    return frame[rng.random(rows) < present]


@contextmanager
def quietly():
    with warnings.catch_warnings(action="ignore", category=EslLinearWarning):
        yield


def without_singletons(frame, factors):
    while True:
        sizes = [frame.groupby(factor.split(":")).y.transform("size") for factor in factors]
        if (shared := np.min(sizes, axis=0) > 1).all():
            return frame
        frame = frame[shared]


def with_dummies(terms, factors, frame, **options):
    """The dummies come first, so that no slope is aliased in their place."""
    cells = {
        f"level{j}": frame[factor.split(":")].astype(str).agg("/".join, axis=1)
        for j, factor in enumerate(factors)
        if ":" in factor
    }
    dummies = [f"level{j}" if ":" in name else f"C({name})" for j, name in enumerate(factors)]
    return ols(f"y ~ {' + '.join([*dummies, terms])}", frame.assign(**cells), **options)


def absorbing(terms, factors, frame, **options):
    return ols(f"y ~ {terms} | {' + '.join(factors)}", frame, **options)


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=1e-9, atol=1e-10)
