"""Sandwiches keep their digits when one group's variance dwarfs another's."""

import numpy as np
import pytest

from esl_linear import load, ols
from tests.inference.cases import by_cluster
from tests.linalg.exact import rational, solve
from tests.support import assert_close

ROW = np.arange(24)
SAME = [(labels[:, None] == labels).astype(int) for labels in (ROW // 2, ROW // 3)]
KERNELS = {
    "HC0": ({"cov_type": "HC0"}, np.eye(24)),
    "HAC": (
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}},
        np.maximum(1 - np.abs(ROW[:, None] - ROW) / 4, 0),
    ),
    "cluster": (by_cluster(ROW // 2), SAME[0] * 12 / 11 * 23 / 22),
    "two-way": (
        {
            "cov_type": "cluster",
            "cov_kwds": {"groups": [ROW // 2, ROW // 3], "use_correction": False},
        },
        SAME[0] | SAME[1],
    ),
}


@pytest.mark.parametrize("kind", KERNELS)
@pytest.mark.parametrize("scale", [1e3, 1e6, 1e7])
def test_against_exact_arithmetic(d, kind, scale, tmp_path):
    options, kernel = KERNELS[kind]
    second = (d.h != "u").to_numpy()
    d["y"] *= np.where(second, scale, 1)
    x, y = rational(np.column_stack([np.ones(24), second])), rational(d.y.to_numpy())
    smoother = solve(x.T @ x, x.T)
    params = smoother @ y
    scores = smoother * (y - x @ params)
    exact = scores @ rational(kernel.astype(float)) @ scores.T
    fit = ols("y ~ h", d).fit(**options)
    assert_close(fit.bse, np.diag(exact).astype(float) ** 0.5, rtol=1e-8)
    fvalue = float((params @ solve(exact, params))[0] / 2)
    assert_close(fit.f_test(np.eye(2)).fvalue, fvalue, rtol=1e-7)
    fit.save(tmp_path / "fit")
    assert load(tmp_path / "fit").bse.equals(fit.bse)


@pytest.mark.parametrize("rows", [300, 90_000])
def test_a_group_with_no_residuals_has_no_variance(rows):
    group = np.arange(rows) % 3
    data = {"g": group, "y": 0.1 + group * np.random.default_rng(0).normal(size=rows)}
    with pytest.warns(UserWarning, match="'Intercept' is NaN.*no residual"):
        fit = ols("y ~ C(g)", data).fit(cov_type="HC1")
    assert fit.bse.isna().tolist() == [True, False, False]
