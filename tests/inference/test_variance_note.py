"""The note that says when a classical standard error is too small."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import load, ols
from tests.support import words

NOTES = {
    400: "standard error is too small for 'arm'. Use cov_type='robust'",
    200_000: "they look too small for 'arm'. Use cov_type='robust'",  # judged on a sample
}


def experiment(rows, spread, seed=0):
    """One row in ten is treated, and has ``spread`` times the noise."""
    rng = np.random.default_rng(seed)
    arm = (np.arange(rows) % 10 == 0) * 1.0
    noise = rng.normal(size=rows) * np.where(arm, spread, 1)
    x = rng.normal(size=rows)
    return pd.DataFrame({"arm": arm, "x": x, "g": np.arange(rows) // 20, "y": x + noise})


@pytest.mark.parametrize("rows", NOTES)
@pytest.mark.parametrize("formula", ["y ~ arm + x", "y ~ arm + x | g"])
def test_a_small_noisy_arm_is_named(rows, formula, tmp_path):
    data = experiment(rows, 2)
    for source in (lambda: [data[:77], data[77:]], data):
        fit = ols(formula, source).fit()
        assert NOTES[rows] in words(fit.summary())
    fit.save(tmp_path / "fit")
    assert NOTES[rows] in words(load(tmp_path / "fit").summary())
    robust = fit.model.fit(cov_type="robust")
    assert fit.bse["arm"] < 0.75 * robust.bse["arm"]
    assert "variance" not in words(robust.summary()).replace("covariance", "")


def test_equal_variances_or_a_quiet_small_arm_seldom_get_it():
    for spread, most in ((1, 5), (0.5, 0)):
        fits = (ols("y ~ arm + x", experiment(100, spread, seed)).fit() for seed in range(100))
        assert sum("too small" in str(fit.summary()) for fit in fits) <= most
