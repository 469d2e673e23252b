"""Offsets, units, aliased columns and perfect fits, against R and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from esl_linear import EslLinearWarning, anova, ols
from tests.support import assert_close


def fit_with_one_warning(formula, data, message):
    with pytest.warns(EslLinearWarning, match=message) as caught:
        fit = ols(formula, data).fit()
    assert len(caught) == 1
    return fit


def test_a_timestamp_is_not_a_constant(d):
    fit = ols("y ~ t", d.assign(t=1_700_000_000 + d["k"])).fit()
    assert_close([fit.params["t"], fit.bse["t"]], [0.0225841, 0.0372449], rtol=1e-5)


def test_a_tiny_column_is_not_zero(d):
    fit = ols("y ~ x + s", d.assign(s=d["z"] * 1e-16)).fit()
    assert_close(fit.pvalues["s"], 0.0428758, rtol=1e-5)


def test_a_raw_cubic_in_years(d):
    fit = ols("y ~ yr + I(yr**2) + I(yr**3)", d.assign(yr=range(2000, 2024))).fit()
    assert (round(fit.rss, 5), fit.df_resid) == (305.90283, 20)


@pytest.mark.parametrize("value", [0.1, 1e9 / 3, 0])
def test_a_constant_column_is_aliased(d, value):
    fit = fit_with_one_warning("y ~ x + c + z", d.assign(c=value), "'c' is (constant|0)")
    assert_close(fit.params, [12.8676, 1.40533, np.nan, -0.727259], rtol=1e-5)


@pytest.mark.parametrize("offset", [0, 1e6, 1e9])
def test_a_rounded_sum_is_aliased_at_any_offset(d, offset):
    data = d.assign(x=d["x"] + offset)
    fit = fit_with_one_warning("y ~ x + z + I(x + z)", data, "combination of .*'x', 'z'")
    assert fit.aliased == ["I(x + z)"]
    assert_close(fit.rss, 139.159, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "depends"),
    [
        ("y ~ yr + I(yr**2) + I(yr**3) + I(yr**4) + I(yr / 7)", "'yr'"),
        ("y ~ 0 + x + I(x + 1e-9 * w) + I(x / 3)", "'x'"),
        ("y ~ x + I(x + 1e-7 * w) + z + I(x / 3 + z)", "'x', 'z'"),
    ],
)
def test_near_collinearity_does_not_blur_an_exact_dependency(d, formula, depends):
    d["yr"] = range(2000, 2024)
    fit = fit_with_one_warning(formula, d, rf"combination of {depends}\.")
    assert_close(fit.predict(d), fit.fittedvalues)


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        (lambda d: d.assign(y=0.1 + 0.3 * d["x"]), [0.1, 0.3, 0], "perfect"),
        (lambda d: d.assign(y=1e6 + d["x"] / 3 - d["z"]), [1e6, 1 / 3, -1], "perfect"),
        (lambda d: d.assign(y=0.1), [0.1, 0, 0], "constant"),
        (lambda d: {"y": [1, 3, 7], "x": [0, 1, 0], "z": [0, 0, 2]}, [1, 2, 3], "as many"),
    ],
)
def test_an_exact_fit_has_coefficients_but_no_p_values(d, change, params, message):
    fit = fit_with_one_warning("y ~ x + z", change(d), message)
    assert_close(fit.params, params, atol=1e-14)
    tests = [fit.f_pvalue, fit.t_test("z = 0").pvalue, fit.f_test("z = 0").pvalue]
    assert np.isnan([*fit.pvalues, *tests, *anova(fit)["PR(>F)"]]).all()
    assert "Notes" in str(fit.summary())


def test_slight_noise_is_not_a_perfect_fit(d):
    fit = ols("y ~ x", d.assign(y=d["x"] + 1e-11 * d["y"])).fit()
    assert_close(fit.rss, 169.947e-22, rtol=1e-4)


def test_an_empty_cell(d):
    rows = d[(d["g"] != "a") | (d["h"] != "v")]
    fit = fit_with_one_warning("y ~ g * h + x", rows, "Aliased")
    table = anova(fit, typ=2)
    assert (table.loc["g:h", "df"], round(table.loc["h", "sum_sq"], 5)) == (1, 9.13622)
    with pytest.warns(EslLinearWarning, match="not estimable"):
        frame = fit.get_prediction(d).summary_frame()
    assert frame.drop(rows.index).isna().all(axis=None)
    assert_close(frame.loc[rows.index, "mean"], fit.fittedvalues)


@pytest.mark.parametrize(
    ("column", "hypothesis"),
    [("1e12 + k", "Intercept = 0, t = 0"), ("1e-16 * k", "t + z = 0, t - z = 0")],
)
def test_a_joint_test_depends_on_neither_offset_nor_units(d, column, hypothesis):
    plain, moved = (ols("y ~ t + z", d.assign(t=d.eval(t))).fit() for t in ("k", column))
    assert_close(moved.f_test(hypothesis).fvalue, plain.f_test(hypothesis).fvalue, rtol=1e-11)


def exact_fit(x, y, w):
    """The coefficients, their standard errors and the RSS, by sweeping in rational arithmetic."""
    rational = np.vectorize(Fraction, otypes=[object])
    z = rational(np.column_stack([x, y]))
    gram, kept = z.T * rational(w) @ z, []
    for j in range(x.shape[1]):
        if pivot := gram[j, j]:
            column = gram[:, j].copy()
            gram -= np.outer(column, column) / pivot
            gram[j] = gram[:, j] = column / pivot
            gram[j, j] = -1 / pivot
            kept.append(j)
    params, bse = np.full((2, x.shape[1]), np.nan)
    rss = float(gram[-1, -1])
    params[kept] = gram[kept, -1]
    bse[kept] = np.sqrt(-gram[kept, kept].astype(float) * rss / (len(y) - len(kept)))
    return params, bse, rss


@pytest.mark.filterwarnings("ignore:Aliased")
@given(
    st.lists(st.sampled_from(["a", "b", "c", "I(a - b)", "g", "two"]), min_size=1, unique=True),
    st.sampled_from(["1", "0"]),
    st.tuples(*[st.sampled_from([0, 1000, 2**30, -(2**33)])] * 4),
    st.sampled_from([-40, 0, 30]),
    st.integers(0, 1000),
)
def test_rank_and_digits_are_those_of_exact_arithmetic(terms, constant, offsets, power, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.integers(-99, 99, (15, 4)) + offsets, columns=list("abcy"))
    data = data.assign(c=data["c"] * 2.0**power, g=list("pqr") * 5, two=2)
    weights = 4.0 ** rng.integers(-3, 4, 15)
    fit = ols(f"y ~ {constant} + {' + '.join(terms)}", data, weights=weights).fit()
    params, bse, rss = exact_fit(fit.model.exog, fit.model.endog, weights)
    assert_close(fit.bse, bse, rtol=1e-12)
    assert_close(fit.params / bse, params / bse, rtol=1e-12, atol=1e-12)
    assert_close(fit.rss, rss, rtol=1e-12)
