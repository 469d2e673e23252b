"""The bar, after which come the factors to absorb."""

import re

import numpy as np
import pandas as pd
import pytest

import esl_linear
from esl_linear import EslLinearError, ols

rng = np.random.default_rng(0)
DATA = pd.DataFrame(rng.normal(size=(60, 3)), columns=["y", "x", "z"]).assign(
    firm=np.arange(60) % 5,
    year=np.arange(60) % 3,
    a=rng.random(60) < 0.3,
    b=rng.random(60) < 0.3,
    **{"home town": np.arange(60) // 30},
)


def design(formula, data=DATA):
    return ols(formula, data)._sample.design


@pytest.mark.parametrize(
    ("after", "absorbed"),
    [
        ("firm + year", [("firm",), ("year",)]),
        ("firm:year", [("firm", "year")]),
        ("firm^year + year : firm + firm:firm + C(firm)", [("firm", "year"), ("firm",)]),
        ("`home town` + Q('home town'):factor(year)", [("home town",), ("home town", "year")]),
        ("0 + firm - 1", [("firm",)]),
        ("-1 + firm", [("firm",)]),
        ("b", [("b",)]),
    ],
)
def test_columns_and_combinations_follow_the_bar(after, absorbed):
    found = design(f"y ~ x + z | {after}")
    assert [factor.columns for factor in found.absorbed] == list(found.formula.absorbed) == absorbed
    assert found.formula.text == f"y ~ x + z | {after}"
    assert found.recipe.columns(response=False) == ["x", "z"]


@pytest.mark.parametrize("terms", ["C(year)", "0 + C(year)", "C(year) - 1"])
def test_factors_have_reduced_coding(terms):
    assert design(f"y ~ {terms} | firm").labels[1:] == ["C(year)[T.1]", "C(year)[T.2]"]


def test_the_terms_may_be_none_or_a_dot():
    assert design("y ~ 1 | firm").formula.terms == design("y ~ 0 | firm").formula.terms == ()
    data = DATA[["y", "x", "firm", "year"]]
    assert design("y ~ . | firm:year", data).formula.terms == (("x",),)


def test_a_part_of_the_terms_keeps_the_bar():
    whole = design("y ~ x + z | `home town`^year + firm")
    part = whole.with_terms([("z",)])
    assert part.formula.text == "y ~ z | `home town`:year + firm"
    assert part.absorbed is whole.absorbed


@pytest.mark.parametrize(
    ("formula", "marked", "remedy"),
    [
        ("y ~ x | firm[z]", "firm[z]", "z:C(firm)"),
        ("y ~ x | firm | year", "|", "with +"),
        ("y ~ x + (1 | firm)", "(1 | firm)", "y ~ x | group"),
        ("y ~ x | firm * year", "firm * year", "firm:year"),
        ("y ~ x | np.round(z)", "np.round(z)", "column of the data"),
        ("y ~ x | C(firm, Sum)", "C(firm, Sum)", "before the |"),
        ("y ~ x | firm - year", "year", "Leave it out"),
        ("y ~ x | .", ".", "Name each"),
        ("y ~ x | 1", "| 1", "remove the |"),
        ("y ~ x | frim", "frim", "'firm'"),
        ("y ~ x | home town", "home town", "`home town`"),
        ("y ~ x | y", "y", "also absorbed"),
        ("y ~ x + | firm", "+", "missing"),
        ("y ~ x | firm +", "", "missing"),
    ],
)
def test_anything_else_gets_a_caret_and_a_remedy(formula, marked, remedy):
    with pytest.raises(EslLinearError, match=re.escape(remedy)) as error:
        ols(formula, DATA)
    *_, shown, caret = str(error.value).split("\n")
    assert shown.strip() == formula
    assert shown[caret.index("^") : len(caret)] == marked


@pytest.mark.parametrize("method", ["ridge", "lasso", "pcr", "pls", "best_subset", "stepwise"])
def test_tuned_methods_refuse_a_bar(method):
    with pytest.raises(EslLinearError, match=re.escape("keep=['C(firm)']")):
        getattr(esl_linear, method)("y ~ x + z | firm", DATA)


def test_too_many_levels_point_to_the_bar():
    data = {"y": np.arange(6000.0), "g": np.arange(6000)}
    with pytest.raises(EslLinearError, match=re.escape("y ~ x | firm")):
        ols("y ~ C(g)", data)
