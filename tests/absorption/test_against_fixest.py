"""Absorbed fits beside R's fixest."""

import pandas as pd
import pytest

from esl_linear import ols
from tests.support import assert_close, reference

CASES = reference("fixed_effects")["cases"]


def model_of(case):
    frame = pd.DataFrame(reference("fixed_effects")["data"])
    options = {"weights": "w"} if case["weighted"] else {}
    return ols(case["formula"], frame, singletons=case["singletons"], **options)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_estimates_and_unclustered_errors(case):
    model = model_of(case)
    for name in ("params", "nobs", "rsquared", "rsquared_within"):
        assert_close(getattr(model.fit(), name), case[name])
    for kind in ("nonrobust", "HC1"):
        assert_close(model.fit(cov_type=kind).bse, case[kind])


@pytest.mark.parametrize("groups", ["worker", "region", "shift", "year"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_factors_nested_in_the_clusters_are_not_counted(case, groups):
    fit = model_of(case).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert_close(fit.bse, case["clustered"][groups])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_two_way_clusters_each_have_their_own_correction(case):
    fit = model_of(case).fit(cov_type="cluster", cov_kwds={"groups": ["worker", "shift"]})
    assert_close(fit.bse, case["two_way"])


def test_the_small_data(d):
    model = ols("y ~ x + z | cl + h", d)
    fit, clustered = model.fit(), model.fit(cov_type="cluster", cov_kwds={"groups": "cl"})
    assert list(fit.params.index) == ["x", "z"] and fit.df_resid == 15
    assert_close([fit.params["x"], fit.rsquared_within], [1.6035366, 0.4766167], rtol=2e-7)
    errors = [each.bse["x"] for each in (fit, model.fit(cov_type="HC1"), clustered)]
    assert_close(errors, [0.4545584, 0.3912275, 0.4140021], rtol=2e-7)
