"""Instrumental variables."""

import itertools
from functools import partial

import numpy as np
import pandas as pd

import esl_linear as esl
from calibrations.common import Row

ROWS = {}


def instrumented(rng, effect, strength, count, shared):
    """The first-stage F is near ``strength``, and the two errors have correlation 0.9."""
    g = np.arange(400) // 10
    *z, u, v = rng.normal(size=(count + 2, 400)) + shared * rng.normal(size=(count + 2, 40))[:, g]
    inflation = 1 + 2.25 * shared  # of a clustered variance
    x = np.sum(z, axis=0) * ((strength - 1) * inflation / 400) ** 0.5 + 0.9 * u + 0.19**0.5 * v
    return pd.DataFrame(np.transpose(z)).add_prefix("z").assign(y=effect * x + u, x=x, g=g)


def two_stages(formula, data, **options):
    return esl.iv(formula, data).fit(**options).pvalues["x"]


for strength, count, shared in itertools.product((2, 10, 200), (1, 3), (0, 1)):
    formula = "y ~ 1 | x ~ " + " + ".join(f"z{j}" for j in range(count))
    name = f"Instruments: {count}, with F near {strength}" + (", 40 clusters" if shared else "")
    ROWS[name] = Row(
        partial(instrumented, strength=strength, count=count, shared=shared),
        partial(two_stages, formula, **({"cluster": "g"} if shared else {})),
        effect=-1,
    )


def two_endogenous(rng, effect, count, other, shared):
    """x has a conditional F near 25 and w one near ``other``. All three errors are correlated."""
    g = np.arange(400) // 5
    *z, u, v, t = (
        rng.normal(size=(count + 3, 400)) + shared * rng.normal(size=(count + 3, 80))[:, g]
    )
    scale = ((count - 1) * (1 + shared) / 400) ** 0.5
    x = z[0] * scale * 24**0.5 + 0.9 * u + 0.19**0.5 * v
    w = z[1] * scale * (other - 1) ** 0.5 + 0.6 * u + 0.8 * t
    return pd.DataFrame(np.transpose(z)).add_prefix("z").assign(y=effect * x + u, x=x, w=w, g=g)


for count, other, shared in itertools.product((2, 6), (14, 200), (0, 1)):
    formula = "y ~ 1 | x + w ~ " + " + ".join(f"z{j}" for j in range(count))
    name = f"Two endogenous: {count} instruments, F near 25 and {other}" + ", 80 clusters" * shared
    ROWS[name] = Row(
        partial(two_endogenous, count=count, other=other, shared=shared),
        partial(two_stages, formula, **({"cluster": "g"} if shared else {})),
        effect=-1,
        most_withheld=0.3,
    )


def both_endogenous(data):
    fit = esl.iv("y ~ 1 | x + w ~ z0 + z1 + z2 + z3", data).fit(cluster="g")
    return fit.f_test("x = 0, w = 0").pvalue


ROWS["Two endogenous: their joint test, 80 clusters"] = Row(
    partial(two_endogenous, count=4, other=25, shared=1),
    both_endogenous,
    effect=-1,
    most_withheld=0.3,
)

# The settings that the tests run on a few samples.
QUICK = ["Instruments: 3, with F near 2", "Two endogenous: 6 instruments, F near 25 and 200"]
