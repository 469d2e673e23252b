"""Sums of squares of types 2 and 3."""

import pytest

from esl_linear import OLS, EslLinearError, EslLinearWarning, add_constant, anova, ols
from tests.inference.cases import by_cluster
from tests.support import assert_close


def test_an_empty_cell(d):
    d = d.query("not (g == 'a' and h == 'v')")
    with pytest.warns(EslLinearWarning, match="Aliased"):
        fit = ols("y ~ g * h + x", d).fit()
    table = anova(fit, typ=2)
    assert table["df"].to_dict() == {"g": 2, "h": 1, "x": 1, "g:h": 1, "Residual": 14}
    assert_close(table.loc["h", "sum_sq"], 9.13622, rtol=1e-6)
    with pytest.warns(EslLinearWarning):
        assert fit.predict({"g": ["a", "b"], "h": "v", "x": 1}).isna().tolist() == [True, False]
    with pytest.raises(EslLinearError, match="typ=2"):
        anova(fit, typ=3)


@pytest.mark.parametrize("typ", [2, 3])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize("coding", ["Sum", "Helmert", "Poly", "Diff", "Treatment('c')"])
def test_the_coding_changes_no_test(d, typ, cov_type, coding):
    plain, coded = (
        anova(ols(f"y ~ {g} * (h + x)", d[2:], weights="w").fit(cov_type=cov_type), typ=typ)
        for g in ("g", f"C(g, {coding})")
    )
    assert_close(coded, plain)


def test_the_types_agree_on_a_balanced_design(d):
    fit = ols("y ~ g * h", d).fit()
    assert_close(anova(fit, typ=2), anova(fit))
    assert_close(anova(fit, typ="III").drop("Intercept"), anova(fit))


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}, by_cluster("cl")])
def test_an_aliased_column_changes_no_other_type_2_test(d, options):
    expected = anova(ols("y ~ g * x + z", d).fit(**options), typ=2)
    with pytest.warns(EslLinearWarning, match="Aliased"):
        fit = ols("y ~ g * x + z + I(2 * z)", d).fit(**options)
    table, others = anova(fit, typ=2), ["g", "x", "g:x", "Residual"]
    assert_close(table.loc[others], expected.loc[others])
    assert table.loc[["z", "I(2 * z)"], "df"].tolist() == [0, 0]


def test_arrays_get_the_tests_of_the_formula(d):
    fit = OLS(d["y"], add_constant(d[["x", "z"]], prepend=False)).fit()
    assert_close(anova(fit, typ=3), anova(ols("y ~ x + z", d).fit(), typ=3))


def test_type_1_of_a_robust_fit_points_to_type_2(d):
    with pytest.raises(EslLinearError, match="typ=2"):
        anova(ols("y ~ x", d).fit(cov_type="HC3"), typ=1)


@pytest.mark.parametrize("options", [{"cov_type": "robust"}, {"cov_type": "HAC"}, {"cluster": "g"}])
def test_a_robust_fit_gets_type_2_by_default(d, options):
    fit = ols("y ~ x + z", d).fit(**options)
    assert str(anova(fit)) == str(anova(fit, typ=2))


def test_a_term_beyond_the_covariances_rank_has_no_figure(d):
    with pytest.warns(EslLinearWarning, match=r"C\(cl\): There is no F-test"):
        table = anova(ols("y ~ x + C(cl)", d).fit(**by_cluster("cl")), typ=2)
    assert table["F"].isna().tolist() == [False, True, True]
