"""Generated formulas, sound and unsound, give a fit or our own error."""

import contextlib
import warnings

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearError, EslLinearWarning
from tests.design.support import fit, without
from tests.support import ROOT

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
FORMULAS = st.one_of(
    EXPRESSIONS.map("y ~ {}".format),
    EXPRESSIONS.map("y ~ x + I({})".format),
    EXPRESSIONS.map("{} ~ z".format),
    st.text("xyzg01~+-*/:^()[]{}.,'\"`\\#$ \n\0µ价", max_size=12).map("y ~ {}".format),
    st.text(max_size=12),
)


@settings(max_examples=400)
@given(FORMULAS)
def test_any_text_gives_a_fit_or_our_error(formula):
    with warnings.catch_warnings(action="error"), contextlib.suppress(EslLinearError):
        warnings.simplefilter("ignore", EslLinearWarning)
        result = fit(formula, SMALL)
        assert np.isfinite(result.fittedvalues).all()
        assert "Rows used" in str(result.summary())
