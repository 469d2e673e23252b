"""sandwich, car, lmtest and lm's influence measures, with weights and with dropped rows."""

from contextlib import nullcontext

import numpy as np
import pytest
from scipy import stats

from esl_linear import EslLinearWarning, anova, ols
from esl_linear._results.anova import by_term
from tests.inference.cases import OPTIONS, nested_penguins, positions
from tests.support import assert_close, reference

R = reference("robust")
DATA = nested_penguins()


def each(cases):
    return pytest.mark.parametrize(
        "case", cases, ids=lambda case: f"{case.get('formula', '')} weights={case['weights']}"
    )


def fitted(case, kind="nonrobust"):
    model = ols(case["formula"], DATA, weights=case["weights"])
    aliased = len(model.exog_names) > len(case["names"])
    with pytest.warns(EslLinearWarning, match="Aliased") if aliased else nullcontext():
        return model.fit(**OPTIONS[kind])


@each(R["fits"])
def test_covariances_and_their_tests_equal_sandwichs(case):
    for kind, expected in case["robust"].items():
        fit = fitted(case, kind)
        order = positions(fit.params.index, case["names"])
        assert_close(fit.bse.iloc[order], expected["bse"])
        assert_close(fit.pvalues.iloc[order], expected["pvalues"])
        assert_close(fit.cov_params().iloc[order[-1], order], expected["last_row"])
        half = stats.t.isf(0.05, expected["df"]) * np.array(expected["bse"])
        assert_close((fit.conf_int(0.1)[1] - fit.params).iloc[order], half)
        indefinite = expected["fvalue"] is None
        with pytest.warns(EslLinearWarning, match="no F-test") if indefinite else nullcontext():
            assert_close([fit.fvalue, fit.f_pvalue], [expected["fvalue"], expected["f_pvalue"]])


@each(R["fits"])
@pytest.mark.parametrize("typ", [2, 3])
def test_term_tests_equal_cars(case, typ):
    for kind, expected in case.get(f"type{typ}", {}).items():
        fit = fitted(case, kind)
        table = by_term(fit._fit, typ, centred=False)  # as car has it, with numbers at 0
        assert len(table) == len(expected["terms"]) + 1
        table = table.iloc[positions(table.index, expected["terms"])]
        assert_close(table["df"], expected["df"])
        assert_close(table["F"], expected["F"])
        squares = table["sum_sq"].where(table["df"] > 0)  # car has NA for our 0
        assert_close(squares, expected["sum_sq"] or [None] * len(table))
        df = case["robust"][kind]["df"] if kind == "cluster" else fit.df_resid
        assert_close(table["PR(>F)"], stats.f.sf(table["F"], expected["df"], df))


@each(R["nested"])
def test_nested_robust_fits_get_lmtests_wald_test(case):
    for kind, expected in case["F"].items():
        fits = [
            ols(f, DATA, weights=case["weights"]).fit(**OPTIONS[kind]) for f in case["formulas"]
        ]
        assert_close(anova(*fits)["F"], [None, *expected])
        assert_close(fits[2].compare_f_test(fits[1])[0], expected[1])


def check_influence(fit, order, expected):
    influence, at = fit.get_influence(), fit.resid.index.get_indexer(R["rows"])
    measures = {
        "hat": influence.hat_matrix_diag,
        "internal": influence.resid_studentized_internal,
        "external": influence.resid_studentized_external,
        "press": influence.resid_press,
        "cooks": influence.cooks_distance[0],
        "dffits": influence.dffits[0],
        "cov_ratio": influence.cov_ratio,
    }
    for name, values in measures.items():
        assert_close(values[at], expected[name])
    # A row has no effect at all on some coefficients, and there both sides hold rounding error.
    assert_close(influence.dfbetas[at][:, order], expected["dfbetas"], atol=1e-13)
    outliers, worst = fit.outlier_test(), expected["outlier"]
    assert outliers["unadj_p"].idxmin() == worst["row"]
    assert_close(outliers.loc[worst["row"]], [worst["t"], worst["p"], worst["bonferroni"]])


@each(R["fits"])
def test_influence_equals_lms(case):
    fit = fitted(case)
    check_influence(fit, positions(fit.params.index, case["names"]), case["influence"])


@each([case for case in R["fits"] if "vif" in case])
def test_variance_inflation_equals_cars(case):
    uncentred = "~ 0" in case["formula"]
    with pytest.warns(EslLinearWarning, match="no intercept") if uncentred else nullcontext():
        table = fitted(case).vif()
    table = table.iloc[positions(table.index, case["vif"]["terms"])]
    assert_close(table["gvif"], case["vif"]["gvif"])
    assert_close(table["gvif_adjusted"], case["vif"]["adjusted"])


@each(R["fits"])
def test_breusch_pagan_and_reset_equal_lmtests(case):
    expected, test = case["specification"], fitted(case).breusch_pagan()
    assert_close([test.statistic, test.pvalue, test.df], expected["bp"])
    for kind, name in (("nonrobust", "reset"), ("HC3", "reset_HC3")):
        test = fitted(case, kind).reset()
        assert_close([test.statistic, test.pvalue], expected[name])


@each(R["constrained"])
def test_a_constrained_fit_equals_lm_after_substitution(case):
    formula = "body_mass_g ~ bill_length_mm + flipper_length_mm + bill_depth_mm + year"
    model = ols(formula, DATA, weights=case["weights"])
    for kind, bse in case["bse"].items():
        fit = model.fit_constrained(
            "bill_length_mm + bill_depth_mm = 50, year = -10", **OPTIONS[kind]
        )
        assert_close(fit.params, [*case["params"], 50 - case["params"][1], -10])
        assert_close(fit.bse, [*bse, bse[1], 0])
    assert_close([fit.rss, fit.df_resid, fit.llf], [case["rss"], case["df_resid"], case["llf"]])
    check_influence(fit, [0, 1, 2], case["influence"])
