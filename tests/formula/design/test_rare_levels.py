"""Columns whose levels are constant, rare or blank, such as chemical fingerprints."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import lasso, ridge
from tests.formula.design.support import fit, refused, warned
from tests.support import assert_close


@pytest.mark.parametrize("value", [False, True])
def test_a_constant_boolean_is_aliased_as_in_r(d, value):
    with warned("'flag"):
        result = fit("y ~ x + flag", d.assign(flag=value))
    assert np.isnan(result.params["flag[T.True]"])
    assert_close(result.params.dropna(), fit("y ~ x", d).params)
    with warned("aliased 'flag[T.True]'"):
        effect = result.marginal_effects("flag").summary_frame()
    with warned("aliased 'flag[T.True]'"):
        means = result.marginal_means("flag", at={"flag": [False, True]}).summary_frame()
    assert effect.estimate.isna().all()
    assert means.estimate.notna().tolist() == [not value, value]


def test_a_column_with_one_level_inside_a_comparison_has_no_effect(d):
    with warned("Aliased"):
        result = fit("y ~ x + I(g == 'b')", d[d.g == "a"])
    with refused("'g' has one level in the rows used"):
        result.marginal_effects("g")


@pytest.mark.parametrize("method", [ridge, lasso])
def test_boolean_fingerprints_give_the_fit_of_zeros_and_ones(method):
    rng = np.random.default_rng(0)
    bits = pd.DataFrame(rng.random((40, 30)) < np.linspace(0, 1, 30)).add_prefix("bit")
    y = bits.bit15 + rng.normal(size=40)
    booleans, integers = (
        method("y ~ .", bits.astype(kind).assign(y=y)).fit(lam=2) for kind in (bool, int)
    )
    assert_close(booleans.params.to_numpy(), integers.params.to_numpy())
    assert booleans.params["bit0[T.True]"] == booleans.params["bit29[T.True]"] == 0


def test_a_warning_about_the_rare_levels_of_many_factors_stays_short():
    bits = pd.DataFrame(np.eye(40, 30, dtype=bool)).add_prefix("bit")
    y = np.arange(40.0)
    with warned("'bit3'; and levels of 26 more factors"):
        lasso("y ~ .", bits.map({False: "no", True: "yes"}.get).assign(y=y)).fit()
    booleans, integers = (lasso("y ~ .", bits.astype(k).assign(y=y)).fit() for k in (bool, int))
    assert_close(booleans.lam, integers.lam)  # and neither warns


def test_the_remedy_for_a_blank_level_quotes_an_awkward_name():
    data = pd.DataFrame({"class": ["a", "b", ""] * 4, "y": np.arange(12.0)})
    with refused("write C(`class`)"):
        fit("y ~ `class`", data)
    assert len(fit("y ~ C(`class`)", data).params) == 3
