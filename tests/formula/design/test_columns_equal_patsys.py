"""We fill the design ourselves. Its names, order and values must still be patsy's."""

import warnings

import numpy as np
import pandas as pd
import patsy
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearWarning, ols
from tests.support import assert_close

rng = np.random.default_rng(0)
ROWS = 400
DATA = pd.DataFrame(
    {
        "y": rng.normal(size=ROWS),
        "x": rng.normal(5, 2, ROWS),
        "z": rng.uniform(1, 3, ROWS),
        "w": rng.uniform(0, 1, ROWS),
        "k": rng.integers(1, 5, ROWS),
        "flag": rng.random(ROWS) < 0.5,
        "g": rng.choice(["b", "c", "a"], ROWS),
        "h": pd.Categorical(rng.choice(["u", "v"], ROWS), categories=["v", "u"]),
    }
)

# A formula takes one spelling of each column, so that few designs are collinear.
SPELLINGS = [
    ["x", "center(x)", "standardize(x)", "I(x ** 2)", "bs(x, df=4)", "I(x > 5)"],
    ["z", "np.log(z)", "Q('z')", "cr(z, df=3, constraints='center')"],
    ["w", "I(w * 2 - 1)", "bs(w, knots=[0.5], degree=1)"],
    ["k", "C(k)", "C(k, Poly)", "C(k, Diff)", "C(k, levels=[4, 2, 1, 3])"],
    ["g", "C(g, Sum)", "C(g, Helmert)", "C(g, Treatment('c'))"],
    ["h", "C(h, Sum)"],
    ["flag"],
]


@st.composite
def formulas(draw):
    factors = st.sampled_from([draw(st.sampled_from(options)) for options in SPELLINGS])

    def piece():
        names = draw(st.lists(factors, min_size=1, max_size=3, unique=True))
        shape = draw(st.sampled_from([":", " * ", " / ", *["square"] * (len(names) > 1)]))
        return f"({' + '.join(names)}) ** 2" if shape == "square" else shape.join(names)

    right = " + ".join(piece() for _ in range(draw(st.integers(1, 3))))
    return f"y ~ {draw(st.sampled_from(['', '0 + ', '-1 + ']))}{right}"


@settings(max_examples=100)
@given(formulas())
def test_names_and_values(formula):
    y, x = patsy.dmatrices(formula, DATA)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EslLinearWarning)  # some designs have aliased columns
        fit = ols(formula, DATA).fit()
    assert list(fit.model.exog_names) == list(fit.params.index) == x.design_info.column_names
    assert_close(fit.model.exog, x, rtol=1e-11, atol=1e-12)
    assert_close(fit.model.endog, np.ravel(y), rtol=0)

    # A few new rows lack some levels, and have other means and quantiles.
    new = DATA.iloc[[7, 3, 5]]
    (new_x,) = patsy.build_design_matrices([x.design_info], new)
    assert_close(fit.predict(new), new_x @ fit.params.fillna(0).to_numpy(), atol=1e-6)
