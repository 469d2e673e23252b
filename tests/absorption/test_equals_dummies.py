"""Whatever an absorbed fit gives is what the model with dummies gives."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from esl_linear import anova, ols
from tests.absorption.support import (
    SLOPES,
    absorbing,
    assert_equal,
    panel,
    quietly,
    with_dummies,
    without_singletons,
)

FACTORS = [
    ["worker"],
    ["worker", "year"],
    ["firm", "worker"],
    ["worker", "firm", "year"],
    ["region", "worker"],
    ["worker", "region:year"],
]
WHOLE = [
    *("nobs", "df_resid", "df_model", "rank", "rss", "ess", "sigma2", "rsquared", "rsquared_adj"),
    *("llf", "aic", "aicc", "bic", "mse_model", "mse_total", "k_constant", "centered_tss"),
]
BY_ROW = ["resid", "fittedvalues", "wresid", "resid_pearson", "leverage"]
COVARIANCES = {
    **{kind: {"cov_type": kind} for kind in ("nonrobust", "HC0", "HC1", "HC2", "HC3")},
    "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": "shift"}},
}
TERMS = "g + x + z + x:z"


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    factors=st.sampled_from(FACTORS),
    present=st.sampled_from([1, 0.8, 0.55]),
    parts=st.integers(1, 3),
    weights=st.sampled_from([None, "w"]),
    singletons=st.sampled_from(["drop", "keep"]),
    gaps=st.booleans(),
    offset=st.sampled_from([0, 1e9]),
)
def test_generated_panels(seed, factors, present, parts, weights, singletons, gaps, offset):
    frame = panel(seed, workers=20, present=present, parts=parts).sample(frac=1, random_state=seed)
    if gaps:
        frame.loc[frame.index[:2], "x"] = frame.loc[frame.index[2:4], "worker"] = np.nan
    used = frame.dropna()
    used = without_singletons(used, factors) if singletons == "drop" else used
    assume(len(used) > 30)
    shifted = frame.assign(x=frame.x + offset, y=frame.y + offset)
    with quietly():
        dummies = with_dummies("x + z", factors, used, weights=weights)
        assume(dummies.df_resid > 3)
        model = absorbing("x + z", factors, shifted, weights=weights, singletons=singletons)
        fit, expected = model.fit(), dummies.fit()
        assert fit.resid.index.equals(used.index) and fit.n_dropped == len(frame) - len(used)
        for name in [*WHOLE, "resid", "leverage"]:
            assert_equal(getattr(fit, name), getattr(expected, name))
        for options in COVARIANCES.values():
            table = dummies.fit(**options).coef_table().loc[SLOPES]
            assert_equal(model.fit(**options).coef_table(), table)
        np.testing.assert_allclose(
            fit.predict(shifted.loc[used.index]), expected.fittedvalues + offset, 1e-15, 1e-9
        )


@pytest.fixture(scope="module", params=[None, "w"], ids=["plain", "weighted"])
def weights(request):
    return request.param


@pytest.fixture(scope="module")
def frame():
    return panel(3, present=0.9)


@pytest.fixture(scope="module", params=[FACTORS[0], FACTORS[3]], ids="+".join)
def models(request, frame, weights):
    return [
        make(TERMS, request.param, frame, weights=weights) for make in (absorbing, with_dummies)
    ]


@pytest.fixture(scope="module")
def fits(models):
    return [model.fit() for model in models]


@pytest.fixture(scope="module", params=["nonrobust", "HC1"])
def any_fits(request, models):
    return [model.fit(**COVARIANCES[request.param]) for model in models]


def assert_agree(pair, question):
    assert_equal(*map(question, pair))


def test_figures_of_the_whole_fit_and_of_each_row(fits):
    for name in [*WHOLE, *BY_ROW, "uncentered_tss"]:
        assert_equal(*(getattr(fit, name) for fit in fits))
    for name in ("df_model", "df_resid", "k_constant", "endog", "weights"):
        assert_equal(*(getattr(fit.model, name) for fit in fits))


def test_figures_of_each_coefficient(fits):
    names = fits[0].params.index
    assert_agree(fits, lambda fit: fit.coef_table(standardized=True).loc[names])
    assert_agree(fits, lambda fit: fit.cov_params().loc[names, names])
    assert_agree(fits, lambda fit: fit.normalized_cov_params.loc[names, names])
    assert_agree(fits, lambda fit: fit.HC3_se[names])


def test_the_columns_are_those_of_the_data(fits, frame):
    fit, dummies = fits
    columns = dummies.design_matrix(frame)[fit.params.index]
    assert_equal(fit.design_matrix(frame), columns)
    assert_equal(fit.model.exog, columns)


def test_hypotheses(any_fits):
    assert_agree(any_fits, lambda fit: fit.t_test("x + z = 1, x:z", adjust="holm").summary_frame())
    assert_agree(any_fits, lambda fit: fit.f_test("g").pvalue)
    assert_agree(any_fits, lambda fit: fit.wald_test("x = 1, z = 0", use_f=False).pvalue)


def test_the_overall_test_is_of_the_slopes(any_fits):
    fit, dummies = any_fits
    test = dummies.f_test(["g", "x", "z", "x:z"])
    assert_equal([fit.fvalue, fit.f_pvalue], [test.fvalue, test.pvalue])


def test_within_r_squared_is_against_the_factors_alone(frame, weights):
    fit = absorbing("x + z", FACTORS[3], frame, weights=weights).fit()
    alone = with_dummies("1", FACTORS[3], frame, weights=weights).fit()
    assert_equal(fit.rsquared_within, 1 - fit.rss / alone.rss)


@pytest.mark.parametrize(
    ("typ", "kind"), [(1, "nonrobust"), *product([2, 3], ["nonrobust", "HC3"])]
)
def test_each_term(models, typ, kind):
    pair = [model.fit(cov_type=kind) for model in models]
    assert_agree(pair, lambda fit: anova(fit, typ=typ).loc[["g", "x", "z", "x:z", "Residual"]])


def test_between_fits_that_absorb_different_factors(frame, weights):
    steps = [("x", ["region"]), ("x", ["worker"]), ("x + z", ["worker"]), ("x + z", FACTORS[3])]
    pooled = ols("y ~ x", frame, weights=weights).fit()
    tables = [
        anova(pooled, *(make(*step, frame, weights=weights).fit() for step in steps))
        for make in (absorbing, with_dummies)
    ]
    assert_agree(tables, lambda table: table.drop(columns="formula"))


@pytest.mark.parametrize("kind", ["nonrobust", "HC1", "cluster"])
def test_between_fits_that_absorb_the_same(frame, kind):
    def compared(make):
        small, large = (make(t, FACTORS[1], frame).fit(**COVARIANCES[kind]) for t in ("x", TERMS))
        return large.compare_f_test(small)

    assert_agree((absorbing, with_dummies), compared)


def test_likelihood_ratio(frame):
    def compared(make):
        small = make("x", FACTORS[0], frame).fit()
        return make(TERMS, FACTORS[1], frame).fit().compare_lr_test(small)

    assert_agree((absorbing, with_dummies), compared)


def test_predictions(fits, frame):
    new = frame.assign(x=frame.z, firm=frame.firm.to_numpy()[::-1]).iloc[::5]
    assert_agree(fits, lambda fit: fit.predict(new))
    assert_agree(fits, lambda fit: [fit.evaluate(new).mse, fit.evaluate(new).se])


def test_intervals_of_predictions(fits, frame):
    new = frame.assign(x=frame.z, firm=frame.firm.to_numpy()[::-1]).iloc[::5]
    assert_agree(fits, lambda fit: fit.get_prediction(new).summary_frame())
    assert_agree(fits, lambda fit: fit.get_prediction().summary_frame())


def test_influence(fits):
    columns = fits[0].get_influence().summary_frame().columns
    assert_agree(fits, lambda fit: fit.get_influence().summary_frame()[columns])
    assert_agree(fits, lambda fit: fit.get_influence().cov_ratio)
    assert_agree(fits, lambda fit: fit.get_influence().resid_press)
    assert_agree(fits, lambda fit: fit.outlier_test())


def test_influence_beside_a_gross_outlier(frame):
    spoilt = frame.assign(y=frame.y + 1e5 * (frame.index == frame.index[4]))
    pair = [make("x + z", FACTORS[1], spoilt).fit() for make in (absorbing, with_dummies)]
    assert_agree(pair, lambda fit: fit.get_influence().resid_studentized_external)


def test_pairs_of_rows(fits, frame):
    assert_agree(fits, lambda fit: fit.hat_matrix(frame.index[:12]))
    assert_agree(fits, lambda fit: fit.resid_cov(frame.index[:12]))


def test_constraints(models):
    pair = [model.fit_constrained("x + z = 1", cov_type="HC2") for model in models]
    assert_agree(pair, lambda fit: fit.coef_table().loc[SLOPES])
    for name in [*WHOLE, *BY_ROW]:
        assert_equal(*(getattr(fit, name) for fit in pair))


def test_reset(any_fits):
    assert_agree(any_fits, lambda fit: [fit.reset().fvalue, fit.reset().pvalue])


def test_variance_inflation(fits):
    assert_agree(fits, lambda fit: fit.vif().loc[["g", "x", "z"]])


def test_statistics_of_the_residuals(fits):
    assert_agree(fits, lambda fit: fit.breusch_pagan().pvalue)
    assert str(fits[0].summary().tables[2]) == str(fits[1].summary().tables[2])


def test_effects_and_comparisons(any_fits):
    def figures(estimates):
        return estimates.summary_frame().loc[:, "estimate":]

    assert_agree(any_fits, lambda fit: figures(fit.marginal_effects(["x", "g"])))
    assert_agree(any_fits, lambda fit: figures(fit.marginal_effects("x", by="g")))
    assert_agree(any_fits, lambda fit: figures(fit.marginal_means("g").compare()))
    assert_agree(any_fits, lambda fit: figures(fit.marginal_means("g", weights="observed")))
    assert_agree(any_fits, lambda fit: figures(fit.delta_method(lambda b: b["x"] + 2 * b["z"])))


def test_partial_plot(fits):
    assert_agree(fits, lambda fit: fit.plot_partial("x").collections[0].get_offsets())
