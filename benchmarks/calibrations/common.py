"""What the settings of every method share: a row of the table, and how it is measured."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import signal

import esl_linear as esl

LEVEL, MOST = 0.05, 0.075


class Row(NamedTuple):
    """``draw(rng, effect)`` makes data. A test gives the p-values of that effect."""

    draw: object
    ours: object
    theirs: object = None
    effect: float = 0.5
    withheld: bool = False  # no valid test exists, so every p-value must be NaN
    most_withheld: float = 0.01  # the share of samples that may have no test
    limit: bool = False  # the best known method fails here, and the manual says so

    def measure(self, name, samples):
        """Return this setting's line of the table, and whether it keeps the promise."""
        size, withheld = rate(self.draw, self.ours, 0, samples)
        line = {"Setting": name, "Size": "NaN" if withheld == 1 else f"{size:.1%}", "Power": ""}
        if not self.withheld:
            line["Power"] = f"{rate(self.draw, self.ours, self.effect, samples // 4)[0]:.0%}"
        line["statsmodels"] = (
            f"{rate(self.draw, self.theirs, 0, samples)[0]:.1%}" if self.theirs else ""
        )
        if self.withheld:
            return line, withheld == 1
        line["Withheld"] = f"{withheld:.0%}"
        return line, self.limit or (size <= MOST and withheld < self.most_withheld)


def rate(draw, test, effect, samples):
    """The shares of the p-values that reject, among those printed, and that are NaN."""
    with warnings.catch_warnings(action="ignore"):
        found = [test(draw(np.random.default_rng([seed, 1]), effect)) for seed in range(samples)]
    pvalues = np.hstack(found).astype(float)
    printed = pvalues[~np.isnan(pvalues)]
    return (np.mean(printed < LEVEL) if len(printed) else np.nan), np.mean(np.isnan(pvalues))


def ours(formula="y ~ x", name="x", weights=None, **options):
    return lambda data: esl.ols(formula, data, weights=weights).fit(**options).pvalues[name]


def theirs(formula="y ~ x", name="x", by=None, weights=1.0, **options):
    def test(data):
        model = smf.wls(
            formula, data, weights=data[weights] if isinstance(weights, str) else weights
        )
        clusters = (
            {"cov_type": "cluster", "cov_kwds": {"groups": data[by].to_numpy()}} if by else {}
        )
        return model.fit(**clusters, **options).pvalues[name]

    return test


def autoregressive(rng, rho, *shape):
    """Stationary series of variance 1, along the last axis."""
    shocks = rng.normal(size=(*shape[:-1], shape[-1] + 100)) * np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)[..., 100:]


def panel(rng, effect, units, periods, treated=0):
    """Units with their own levels and AR(0.5) errors. The treated are so in the later half."""
    g, t = np.divmod(np.arange(units * periods), periods)
    x = ((g < treated) & (2 * t >= periods)) * 1.0 if treated else rng.normal(size=len(g))
    error = rng.normal(size=units)[g] + autoregressive(rng, 0.5, units, periods).ravel()
    return pd.DataFrame({"y": effect * x + error, "x": x, "g": g, "t": t})
