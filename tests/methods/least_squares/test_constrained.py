"""Least squares under linear constraints."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from esl_linear import EslLinearError, EslLinearWarning, anova, ols
from tests.support import assert_close, correlated


@pytest.mark.parametrize("weights", [None, "w"])
def test_fixing_a_coefficient_at_zero_costs_its_square_over_v(d, weights):
    model = ols("y ~ x + z + g", d, weights=weights)
    free = model.fit()
    v = free.bse**2 / free.sigma2
    for name, coef in free.params.items():
        fit = model.fit_constrained(f"{name} = 0")
        assert_close(fit.rss - free.rss, coef**2 / v[name], rtol=1e-11)
        assert (fit.params[name], fit.bse[name], fit.df_resid) == (0, 0, free.df_resid + 1)


@given(seed=st.integers(0, 10**6), count=st.integers(1, 4), intercept=st.booleans())
def test_the_fit_is_the_lagrange_solution(seed, count, intercept):
    rng = np.random.default_rng(seed)
    model = ols(f"y ~ {int(intercept)} + .", correlated(40, 5, seed), weights=rng.uniform(1, 3, 40))
    free = model.fit()
    matrix, values = rng.normal(size=(count, free.rank)), rng.normal(size=count)
    v = free.cov_params().to_numpy() / free.sigma2
    gain = v @ matrix.T @ np.linalg.inv(matrix @ v @ matrix.T)
    redundant = np.vstack([np.eye(count), rng.normal(size=count)])
    fit = model.fit_constrained((redundant @ matrix, redundant @ values))
    assert_close(fit.params, free.params - gain @ (matrix @ free.params - values))
    assert_close(fit.cov_params() / fit.sigma2, v - gain @ matrix @ v, atol=1e-11 * v.max())
    assert fit.df_resid == free.df_resid + count
    assert_close(anova(fit, free).loc[1, "F"], free.f_test((matrix, values)).fvalue)


def test_a_constrained_fit_predicts_as_the_smaller_model(d):
    fit, small = ols("y ~ x + z + g", d).fit_constrained("x = z"), ols("y ~ I(x + z) + g", d).fit()
    assert_close(fit.get_prediction(d).summary_frame(), small.get_prediction(d).summary_frame())
    for name in ("rsquared", "rsquared_adj", "fvalue", "f_pvalue", "aic", "bic", "leverage"):
        assert_close(getattr(fit, name), getattr(small, name))


@pytest.mark.parametrize("constraints", ["x = 1, x = 2", "x + z = 1, x = 0, z = 0"])
def test_contradictory_constraints_are_an_error(d, constraints):
    with pytest.raises(EslLinearError, match="contradict"):
        ols("y ~ x + z", d).fit_constrained(constraints)


def test_every_coefficient_may_be_fixed(d):
    fit = ols("y ~ x", d).fit_constrained("x = 1, Intercept = 12", cov_type="HC3")
    assert_close([fit.rss, fit.df_resid], [((d["y"] - 12 - d["x"]) ** 2).sum(), 24])
    assert "x = 1; Intercept = 12" in str(fit.summary())


@pytest.mark.parametrize(
    ("formula", "constraint"), [("x + k", "x = k"), ("0 + g + k", "g[a] = g[b]")]
)
def test_a_huge_offset_costs_no_digits(d, formula, constraint):
    near, far = (
        ols(f"y ~ {formula}", frame).fit_constrained(constraint).coef_table().loc["k"]
        for frame in (d, d.assign(k=d["k"] + 1_700_000_000))
    )
    assert_close(far, near, rtol=1e-12)


def test_a_constraint_can_identify_aliased_columns(d):
    fit = ols("y ~ x + twice", d.assign(twice=2 * d["x"])).fit_constrained("x = twice")
    assert_close(fit.params[1:], [ols("y ~ x", d).fit().params["x"] / 3] * 2)


@pytest.mark.parametrize("ratio", [2, 0.3, 1e5 / 7])
def test_columns_that_cancel_under_the_constraint_stay_aliased(d, ratio):
    d["copy"] = ratio * d["x"]
    model = ols("y ~ x + z + copy", d)
    with pytest.warns(EslLinearWarning, match="Aliased"):
        fit = model.fit_constrained(f"x + {ratio!r} * copy = 1")
    expected = ols("I(y - x) ~ z", d).fit()
    assert_close([fit.rss, fit.df_resid, fit.bse["z"]], [expected.rss, 22, expected.bse["z"]])
    assert_close(fit.predict(d), expected.fittedvalues + d["x"])


def test_a_constraint_that_fits_exactly_leaves_no_p_values(d):
    model = ols("y ~ x + z", d.assign(y=d["x"] / 3))
    with pytest.warns(EslLinearWarning, match="perfect"):
        assert model.fit_constrained("3 * x = 1").pvalues.isna().all()


@pytest.mark.parametrize(
    "use",
    [anova, lambda m: m.vif(), lambda m: m.reset(), lambda m: m.f_test("x = 0, z = 0")],
)
def test_what_needs_free_coefficients_refuses(d, use):
    with pytest.raises(EslLinearError, match="constrain"):
        use(ols("y ~ x + z", d).fit_constrained("x = z"))
