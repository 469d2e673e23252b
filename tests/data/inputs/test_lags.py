"""A lag never crosses rows that it should not."""

import numpy as np
import pytest

from esl_linear import ols, summary_col
from tests.formula.design.support import refused
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*previous.* is undefined")


def previous(x, unit):
    return x.groupby(unit).shift(1)


def test_a_grouped_lag_under_a_subset(d):
    fit = ols("y ~ x.groupby(cl).shift(1)", d, subset=d.g != "b").fit()
    assert fit.nobs == 12 and fit.params.iloc[1] == pytest.approx(0.20160, abs=5e-6)


@pytest.mark.parametrize(
    "term",
    [
        "x.shift(2)",
        "x.diff()",
        "x.rolling(3).mean()",
        "x.groupby(cl).cumsum()",
        "x.ewm(span=3).mean()",
        "np.roll(x, 1)",
        "previous(x, cl)",
        "x.groupby(cl).transform('first')",
        "outside.shift(1)",
    ],
)
@pytest.mark.parametrize("wrapper", ["I({})", "center({})", "poly({}, 2)"])
def test_terms_that_go_by_position_see_all_the_rows(d, term, wrapper):
    names = {"np": np, "previous": previous, "outside": d.z}
    column = eval(term, names, dict(d.items()))
    kept = d.g != "b"
    found = ols(f"y ~ {wrapper.format(term)}", d, subset=kept, namespace=names).fit()
    expected = ols(f"y ~ {wrapper.format('v')}", d.assign(v=column)[kept]).fit()
    assert found.nobs == expected.nobs
    assert_close(found.params, expected.params)


@pytest.mark.parametrize("term", ["I(x - x.mean())", "x.rank()", "x.groupby(h).transform('mean')"])
def test_other_terms_see_the_subset_alone(d, term):
    found = ols(f"y ~ {term}", d, subset=d.g != "b").fit()
    assert_close(found.params, ols(f"y ~ {term}", d[d.g != "b"]).fit().params)


@pytest.mark.parametrize(
    "method", ["shift(1)", "diff()", "pct_change()", "rolling(2).mean()", "cumsum()"]
)
@pytest.mark.parametrize("by_year", [False, True])
def test_a_bare_lag_in_a_panel_shows_the_grouped_spelling(d, method, by_year):
    d = d.sort_values("t", kind="stable") if by_year else d
    with refused("from one unit into the next", f"x.groupby(cl).{method}"):
        ols(f"y ~ x.{method} | cl", d)
    with refused(f"x.groupby(level=0).{method}"):
        ols(f"y ~ x.{method}", d.set_index(["cl", "t"]))
    assert ols(f"y ~ x.groupby(cl).{method} | cl", d).fit().rank == 7


@pytest.mark.parametrize("term", ["center(x.shift(1))", "np.roll(x, 1)", "z:x.shift(-1)"])
def test_a_bare_lag_is_found_inside_a_term(d, term):
    with refused("from one unit into the next"):
        ols(f"y ~ {term} | cl + t", d, subset=d.g != "b")


@pytest.mark.parametrize("term", ["x.groupby(cl).shift(1)", "previous(x, cl)"])
def test_the_grouped_spelling(d, term):
    assert ols(f"y ~ {term} | cl", d).fit().params.iloc[0] == pytest.approx(-0.30214, abs=5e-6)
    assert ols(f"y ~ {term} | h", d).fit().nobs == 18


def test_the_summary_says_which_column_is_which(d):
    fit = ols("y ~ x.shift(range(1, 4)) + poly(z, 2)", d).fit()
    for table in (fit.summary(), summary_col([fit])):
        text = " ".join(str(table).split())
        assert "[0] is lag 1, [1] is lag 2, [2] is lag 3" in text and "[1] is degree 2" in text
    assert "poly(z, 2)[0]" in fit.params
