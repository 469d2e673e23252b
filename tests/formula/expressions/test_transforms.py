"""R's natural splines, and R's spellings of the other transforms."""

import pandas as pd
import pytest

from esl_linear import EslLinearError, load, ols
from tests.support import assert_close, reference

R = reference("splines")


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_ns_has_the_coefficients_and_straight_ends_of_r(d, case, tmp_path):
    fit = ols(case["formula"].replace("c(4, 6)", "[4, 6]"), d).fit()
    fit.save(tmp_path / "fit")
    assert_close(fit.params, case["coef"])
    assert_close(load(tmp_path / "fit").predict(pd.DataFrame(R["new"])), case["predicted"])


def test_ns_with_given_knots_works_on_chunks(d):
    chunked = ols("y ~ g + ns(x, knots=[4, 6])", lambda: [d[:9], d[9:]]).fit()
    assert_close(chunked.params, R["cases"][2]["coef"])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("scale(x, scale=False)", r"no option 'scale'. Write center\(x\)"),
        ("poly(x, z, 2)", "poly takes one variable"),
        ("poly(x, z, degree=2)", "takes one variable"),
        ("bs(x, df=4, intercept=True)", "no option 'intercept'.*'include_intercept'"),
        ("center(x, 2)", "at most the arguments 'x'"),
        ("ns(x.clip(0, 4), df=4)", "strictly between"),
    ],
)
def test_a_wrong_call_says_what_to_write(d, term, message):
    with pytest.raises(EslLinearError, match=message):
        ols(f"y ~ {term}", d)


def test_the_surface_that_the_message_suggests_is_the_quadratic_one(d):
    full = ols("y ~ x * z + I(x**2) + I(z**2)", d).fit()
    assert_close(ols("y ~ poly(x, 2) + poly(z, 2) + x:z", d).fit().rss, full.rss)
