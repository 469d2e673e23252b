"""Ridge on hard problems, beside its definition in rational arithmetic."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from esl_linear import ridge
from tests.support import assert_close

rational = np.vectorize(Fraction, otypes=[object])


def inverse(matrix):
    """Gauss–Jordan elimination, which a positive definite matrix allows without pivoting."""
    size = len(matrix)
    rows = np.hstack([matrix, rational(np.eye(size))])
    for j in range(size):
        pivot = rows[j] / rows[j, j]
        rows -= np.outer(rows[:, j], pivot)
        rows[j] = pivot
    return rows[:, size:]


def exact(x, y, w, lam, standardize, intercept):
    x, y, w, n = rational(x), rational(y), rational(w), len(y)
    penalty = np.ones(x.shape[1], int)
    centred = intercept or x.shape[1] >= n  # so many columns span a constant
    if standardize:
        penalty = w @ (x - intercept * (w @ x) / w.sum()) ** 2 / w.sum()
    if intercept:
        x, penalty = np.column_stack([np.ones(n, int), x]), np.append(0, penalty)
    gram = (x.T * w) @ x
    root = inverse(gram + np.diag(penalty * Fraction(lam)))
    params = root @ (x.T @ (w * y))
    resid, leverage = y - x @ params, (x @ root * x).sum(axis=1) * w
    rss, df = w @ resid**2, n - leverage.sum()
    return {
        "params": params,
        "rss": rss,
        "edf": leverage.sum() - intercept,
        "df_resid": df,
        "sigma2": rss / df,
        "gcv": n * rss / df**2,
        "loocv": w @ (resid / (1 - leverage)) ** 2 / w.sum(),
        "rsquared": 1 - rss / (w @ (y - centred * (w @ y) / w.sum()) ** 2),
        "leverage": leverage,
        "sampling": (root @ gram * root).sum(axis=1) * rss / df,
        "posterior": np.diag(root) * rss / df,
    }


def designs():
    """Whole numbers times powers of two, so that the dependencies are exact in float64."""
    a, b, c, e, *rest = np.random.default_rng(0).integers(-999, 999, (14, 11)).astype(float)
    big, small = 2.0**30, 2.0**-30
    return {
        "plain": [a, b, a + c],
        "offset": [a + 2.0**40, b, c],
        "collinear": [a, b, a + b, c],
        "units": [a * small, b, (a + c) * big, e * big**2],
        "collinear in large units": [c * small, a * big, b * big, e, (a + b) * big],
        "one column in two units": [a, b * small, a * big, c],
        "two dependencies": [a * big, c * small, b * big, 3 * c * small, (a - b) * big, e],
        "saturated": rest,
        "wide": [a, b, c, *rest],
        "wide in mixed units": [a * small, b * big, c * big, *rest],
    }


@pytest.mark.parametrize("name", designs())
@pytest.mark.parametrize(
    ("standardize", "intercept"), [(True, True), (False, True), (False, False)]
)
@pytest.mark.parametrize("lam", [2.0**-45, 4.0, 2.0**70])
def test_every_figure_keeps_its_digits(name, standardize, intercept, lam):
    x, rng = np.column_stack(designs()[name]), np.random.default_rng(1)
    y, w = rng.integers(100, 200, len(x)).astype(float), rng.integers(1, 4, len(x)).astype(float)
    formula = "y ~ ." + " - 1" * (not intercept)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    model = ridge(formula, frame, standardize=standardize, weights=w)
    expected = exact(x, y, w, lam, standardize, intercept)
    for kind in ("sampling", "posterior"):
        fit = model.fit(lam=lam, cov_type=kind)
        assert_close(fit.bse**2, expected.pop(kind))
    for figure, value in expected.items():
        assert_close(getattr(fit, figure), value)
    row = fit.path.table.set_index("lam").loc[lam]
    assert_close(row[["rss", "edf", "gcv"]], [expected[n] for n in ("rss", "edf", "gcv")])
