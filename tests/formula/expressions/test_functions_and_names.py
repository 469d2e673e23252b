"""The functions that a term may call, and the names that it may use."""

import math

import numpy as np
import pytest

from esl_linear import ols
from tests.formula.design.support import as_printed, assert_same_fit, fit, refused, warned
from tests.support import assert_close


@pytest.mark.parametrize(
    ("term", "function"),
    [
        ("log(x)", np.log),
        ("exp(x)", np.exp),
        ("sqrt(x)", np.sqrt),
        ("np.log(x)", np.log),
        ("scale(x)", lambda x: (x - x.mean()) / x.std(ddof=0)),
        ("x.clip(*[3, 7])", lambda x: x.clip(3, 7)),
        ("x.round(**{'decimals': 2**0})", lambda x: x.round(1)),
        ("I(3 < x < 7)", lambda x: x.between(3, 7)),
    ],
)
def test_functions_need_no_import(d, term, function):
    space = {"ols": ols, "d": d}
    result = eval(f"ols({'y ~ ' + term!r}, d).fit()", space)
    assert_same_fit(result, fit("y ~ v", d.assign(v=function(d.x))))


def test_poly_and_factor_are_rs(d):
    assert fit("y ~ poly(x, 2)", d).params.tolist() == as_printed([20.6163, 12.2961, 2.39347])
    assert_same_fit(fit("y ~ poly(x, 2, raw=True)", d), fit("y ~ x + I(x**2)", d))
    assert_same_fit(fit("y ~ factor(cl)", d), fit("y ~ cl", d.astype({"cl": str})))


@pytest.mark.parametrize("terms", ["x + I(x**2) + I(x**3) + I(x**4)", "poly(x, 4, raw=True)"])
def test_powers_of_whole_numbers_are_exact(terms):
    x = np.arange(300)
    with warned("perfect"):
        result = fit(f"y ~ {terms}", {"x": x, "y": 1 + x + x**2 + x**3 + x**4})
    assert_close(result.params, np.ones(5), rtol=1e-14)


@pytest.mark.parametrize("name", ["C", "I", "Q", "exp", "scale"])
def test_a_called_name_is_the_function_and_a_bare_name_the_column(d, name):
    calls = "y ~ C(cl) + I(x**2) + Q('w') + exp(z) + scale(x)"
    expected = fit(f"{calls} + k", d)
    assert_same_fit(fit(f"{calls} + {name}", d.rename(columns={"k": name})), expected)
    space = {"ols": ols, "d": d, name: 1.0}
    assert_same_fit(eval(f'ols("{calls} + I(k * {name})", d).fit()', space), expected)


def test_the_callers_names(d):
    x, power, vector, log = "hidden by the column", 2, d.z.to_numpy(), math.log  # noqa: F841

    def half(values):
        return values / 2

    result = ols("y ~ I(half(x) ** power) + vector + log(k)", d).fit()
    assert_same_fit(result, fit("y ~ I(x * x / 4) + z + np.log(k)", d))


def test_the_callers_series_is_matched_by_index_or_refused(d):
    backwards, whole, part = d[::-1], d.z, d.z[4:]  # noqa: F841
    assert_same_fit(ols("y ~ I(x * whole)", backwards).fit(), fit("y ~ I(x * z)", d))
    with refused("24 values with 20"):
        ols("y ~ I(x * part)", backwards)


def test_a_function_that_treats_integers_as_text_gets_integers(d):
    def digits(column):
        return column.astype(str).str.len()

    d["n"] = d["k"] ** 3
    expected = ols("y ~ length", d.assign(length=digits(d["n"]))).fit()
    assert ols("y ~ digits(n)", d).fit().params.tolist() == expected.params.tolist()
