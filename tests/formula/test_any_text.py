"""Generated formulas, sound and unsound, give a fit or our own error."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearError, EslLinearWarning
from tests.formula.design.support import fit, without
from tests.support import ROOT, assert_close

SMALL = without(pd.read_csv(ROOT / "tests" / "data" / "small.csv"), "x", 2)


def one_of(words):
    return st.sampled_from(words.split(" "))


ATOMS = one_of("x z k g h cl y . 0 1 2 -1 .5 zz `x` 'a' None [1,2] 1e999 ")
OPERATORS = one_of("+ + + - * : / ** ^ ~ | & > == % , = @ if")
CALLS = one_of("I C Q log center poly bs cr cc te np.where np.sum").map("{}({{}})".format) | one_of(
    "({}) ({}) -{} {}.shift(1) {}.fillna(0) {}.mean() {}[0] {}.T [{}] *{} poly({},2) "
    "bs({},df=4) cr({},df=3) C({},Sum) C(g,{}) C(g,levels={}) bs(x,knots={})"
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.tuples(inner, OPERATORS, inner).map(" ".join) | st.builds(str.format, CALLS, inner)
    ),
    max_leaves=5,
)
ANY_TEXT = st.one_of(
    EXPRESSIONS.map("y ~ {}".format),
    EXPRESSIONS.map("y ~ x + I({})".format),
    EXPRESSIONS.map("{} ~ z".format),
    st.text("xyzg01~+-*/:^()[]{}.,'\"`\\#$ \n\0µ价", max_size=12).map("y ~ {}".format),
    st.text(max_size=12),
)

NUMBERS = st.recursive(
    one_of("x z k w cl `x` Q('z')"),
    lambda inner: (
        st.builds("({} {} {})".format, inner, one_of("+ - * / %"), inner | one_of("2 .5 -1"))
        | st.builds(
            str.format,
            one_of(
                "(-{}) ({}**2) abs({}) log(abs({})+1) np.sin({}) center({}) {}.shift(1) "
                "{}.fillna(0) {}.clip(1,6) ({}-z.mean()) np.where(g=='a',{},0)"
            ),
            inner,
        )
    ),
    max_leaves=3,
)
VARIABLES = one_of("x z g h C(cl) C(g,Sum) C(h,Helmert) C(g,Treatment('b'))") | st.builds(
    str.format, one_of("I({}) I({}) I({}>3) scale({}) poly({},2) bs({},df=4) cr({},df=3)"), NUMBERS
)
TERMS = st.recursive(
    VARIABLES,
    lambda inner: st.builds("({} {} {})".format, inner, one_of("+ + + * : /"), inner),
    max_leaves=3,
)
WELL_FORMED = st.builds(
    "{} ~ {}{}".format, one_of("y log(y) I(y/w)"), TERMS, st.sampled_from(["", " - 1", " + k"])
)


def outcome(formula):
    """Check the fit, or else the error, and say which it was."""
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", EslLinearWarning)
        try:
            result = fit(formula, SMALL)
        except EslLinearError as error:
            assert str(error).strip()
            return "refused"
        assert "Rows used" in str(result.summary())
        x, y = result.model.exog[:, result.params.notna()], result.model.endog
        basis = np.linalg.qr(x)[0]
        assert np.isfinite(result.fittedvalues).all()
        assert_close(result.fittedvalues, basis @ (basis.T @ y), atol=1e-6 * np.abs(y).max())
        return "fitted"


@pytest.mark.parametrize(
    ("formulas", "count", "least_share"),
    [(WELL_FORMED, 400, 0.8), (ANY_TEXT, 400, 0.1)],
    ids=["well formed", "any text"],
)
def test_a_formula_gives_the_projection_or_our_error(formulas, count, least_share):
    outcomes = Counter()

    @settings(max_examples=count)
    @given(formulas)
    def check(formula):
        outcomes[outcome(formula)] += 1

    check()
    assert outcomes["fitted"] >= least_share * outcomes.total()
