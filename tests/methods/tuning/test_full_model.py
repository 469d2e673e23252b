"""Tests of chosen columns in the full model, and the refusal to test on rows that chose them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import esl_linear as esl
from esl_linear import EslLinearError
from tests.support import assert_close, words

NAMES = ["Intercept", *(f"x{j}" for j in range(6))]


def rows(seed=0, count=80, columns=6):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, columns)) + rng.normal(size=(count, 1))
    data = pd.DataFrame(x).add_prefix("x")
    return data.assign(y=0.6 * x[:, 0] - 0.5 * x[:, 1] + rng.normal(size=count))


def by_hand(data, robust=False):
    """The full model's coefficients and their classical or HC1 standard errors."""
    x = np.c_[np.ones(len(data)), data[NAMES[1:]]]
    inverse = np.linalg.pinv(x)
    squares = (data["y"] - x @ inverse @ data["y"]).to_numpy() ** 2 * len(x) / (len(x) - 7)
    sd = np.sqrt(inverse**2 @ (squares if robust else np.full(len(x), squares.mean())))
    return pd.Series(inverse @ data["y"], NAMES), pd.Series(sd, NAMES)


def assert_bonferroni(fit, data, robust=False, kept=()):
    coef, sd = (series[fit.params.index] for series in by_hand(data, robust))
    count = np.where(coef.index.isin(["Intercept", *kept]), 1, 6 - len(kept))
    df = len(data) - 7
    assert_close(fit.pvalues, np.minimum(count * 2 * stats.t.sf(abs(coef / sd), df), 1))
    half = stats.t.isf(0.05 / count, df) * sd
    assert_close(fit.conf_int(0.1), np.c_[coef - half, coef + half])
    assert_close(fit.coef_table()["full coef"], coef)


CHOICES = {
    "best subset": lambda d, **o: esl.best_subset("y ~ .", d).fit(**o),
    "backward": lambda d, **o: esl.stepwise("y ~ .", d, direction="backward").fit(size=2, **o),
    "lasso": lambda d, **o: esl.lasso("y ~ .", d).fit(fraction=0.6).refit(**o),
    "elastic net": lambda d, **o: esl.elastic_net("y ~ .", d).fit(lam=15).refit(**o),
}
every_choice = pytest.mark.parametrize("choose", CHOICES.values(), ids=CHOICES)


@every_choice
def test_each_column_gets_the_full_models_test_with_bonferronis_adjustment(choose):
    data = rows()
    fit = choose(data, inference="full")
    assert_bonferroni(fit, data)
    usual = esl.ols(fit.model.formula, data).fit()
    assert_close(fit.params, usual.params)
    assert_close(fit.bse, usual.bse)
    assert "('full coef'), with Bonferroni's adjustment for its 6 candidate" in words(fit.summary())
    assert "tested in the full model" in words(esl.summary_col([fit]))


@every_choice
def test_a_robust_covariance_uses_the_full_model(choose):
    data = rows(1)
    plain = choose(data)
    for fit in (
        choose(data, cov_type="HC1"),
        plain.get_robustcov_results("HC1"),
        plain.refit(cov_type="HC1"),
    ):
        assert_bonferroni(fit, data, robust=True)
        assert_close(fit.bse, esl.ols(fit.model.formula, data).fit(cov_type="HC1").bse)
        assert fit.cov_type == "HC1" and "(HC1)" in words(fit.summary())
    assert_close(plain.get_robustcov_results().get_robustcov_results("nonrobust").bse, plain.bse)
    textbook = choose(data, inference="textbook").get_robustcov_results("HC1")
    assert_close(textbook.pvalues, esl.ols(fit.model.formula, data).fit(cov_type="HC1").pvalues)


def test_kept_terms_are_not_candidates():
    data = rows()
    assert_bonferroni(esl.stepwise("y ~ .", data, keep="x5").fit(select="cv"), data, kept=["x5"])
    assert_bonferroni(esl.lasso("y ~ .", data, keep="x5").fit().refit(), data, kept=["x5"])


@given(st.integers(0, 10**6), st.floats(-1, 1))
@settings(max_examples=15)
def test_any_value_and_either_side_is_tested_in_the_full_model(seed, value):
    data = rows(seed)
    fit = esl.stepwise("y ~ .", data).fit(size=3, inference="full")
    name = fit.terms[-1]
    coef, sd = (series[name] for series in by_hand(data))
    pvalue = min(6 * 2 * stats.t.sf(abs(coef - value) / sd, 73), 1)
    assert_close(fit.t_test(f"-2 * {name} = {-2 * value:.17f}").pvalue, pvalue, 1e-6)
    assert_close(fit.f_test(f"{name} = {value:.17f}").pvalue, pvalue, 1e-6)
    greater = fit.t_test(f"{name} = {value:.17f}", alternative="greater").pvalue
    assert_close(greater, pvalue if coef > value else 1, 1e-6)


def test_other_contrasts_keep_scheffes_bound():
    model = esl.stepwise("y ~ .", rows())
    full, simultaneous = (model.fit(inference=kind) for kind in ("full", "simultaneous"))
    assert_close(full.t_test("x0 - x1 = 0").pvalue, simultaneous.t_test("x0 - x1 = 0").pvalue)
    assert_close(full.f_pvalue, simultaneous.f_pvalue)
    assert_close(full.get_prediction().conf_int(), simultaneous.get_prediction().conf_int())


@pytest.mark.parametrize(
    ("columns", "options", "is_full"),
    [
        (20, {"size": 6}, False),
        (20, {"size": 7}, True),
        (21, {"size": 1}, True),
        (6, {"select": "validation", "validation": rows(1)}, True),
        (6, {"select": "cv"}, True),
        (6, {"cov_type": "robust"}, True),
    ],
)
def test_the_default_is_conditional_only_for_a_small_problem(columns, options, is_full):
    fit = esl.stepwise("y ~ .", rows(columns=columns)).fit(**options)
    assert ("full model" in words(esl.anova(fit, typ=2).summary())) == is_full


def test_an_elastic_net_is_tested_conditionally_only_at_a_given_penalty():
    model = esl.elastic_net("y ~ .", rows())
    assert "full model" in model.fit(select="bic").refit()._fit.covariance.reminder
    assert "were chosen" in model.fit(lam=15).refit()._fit.covariance.reminder


@pytest.mark.parametrize("options", [{"cluster": "id"}, {}], ids=["cluster", "unit"])
def test_clusters_and_units_are_those_of_the_full_model(options):
    data = rows().assign(id=np.arange(80) // 4)
    unit = None if options else "id"
    fit = esl.best_subset("y ~ . - id", data, unit=unit).fit(**options)
    full = esl.ols("y ~ . - id", data).fit(cluster="id")
    assert_close(fit.pvalues[1:], np.minimum(6 * full.pvalues[fit.terms], 1))
    assert "clustered by id" in words(esl.summary_col([fit]))
    assert fit.bootstrap(3).params.notna().all(axis=None)
    with pytest.raises(EslLinearError, match="cannot allow for the choice"):
        fit.wild_bootstrap("x0 = 0")


def test_conditional_tests_need_the_classical_covariance():
    model = esl.stepwise("y ~ . - id", rows().assign(id=np.arange(80) // 4), unit="id")
    with pytest.raises(EslLinearError, match="inference='full'.*cov_type='nonrobust'"):
        model.fit(inference="conditional")
    assert model.fit(inference="full").pvalues.notna().all()
    assert model.fit(inference="conditional", cov_type="nonrobust").pvalues.notna().all()


def test_a_column_that_the_full_model_cannot_test_gets_the_bound():
    data = rows().eval("gap = x0 - x1")
    model = esl.best_subset("y ~ .", data)
    fit = model.fit(size=1, inference="full")
    assert fit.terms == ["gap"]
    assert_close(fit.pvalues["gap"], model.fit(size=1, inference="simultaneous").pvalues["gap"])
    assert "The full model cannot test 'gap'" in words(fit.summary())


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "robust"}, {"cluster": np.arange(80) // 4}, {"cov_type": "HAC"}]
)
def test_a_saved_fit_and_a_copy_keep_the_full_models_tests(options, tmp_path):
    fit = esl.stepwise("y ~ .", rows()).fit(inference="full", **options)
    fit.save(tmp_path / "fit")
    for other in (esl.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(other.summary()) == str(fit.summary())
        assert_close(other.coef_table(0.2), fit.coef_table(0.2))


def test_chunks_give_the_same_tests():
    data = rows()
    fit = esl.stepwise("y ~ .", lambda: [data[:30], data[30:]]).fit(cov_type="HC1")
    assert_bonferroni(fit, data, robust=True)


OVERLAPS = {
    "the same rows": lambda d: d[:50],
    "all the rows": lambda d: d,
    "shuffled and relabelled": lambda d: d.sample(frac=1, random_state=0).reset_index(drop=True),
    "one row": lambda d: d[49:],
    "fewer columns": lambda d: d[["y", "x0", "x1"]].to_dict("list"),
}


@pytest.mark.parametrize("other", OVERLAPS.values(), ids=OVERLAPS)
def test_refit_refuses_rows_that_made_the_choice(other):
    data = rows()
    for fit in (
        esl.stepwise("y ~ .", data[:50]).fit(size=2),
        esl.lasso("y ~ x0 + x1", data[:50]).fit(lam=1),
    ):
        with pytest.raises(EslLinearError, match="also helped to choose"):
            fit.refit(other(data))
        expected = esl.ols("y ~ x0 + x1", data[50:]).fit(cov_type="HC1")
        assert_close(fit.refit(data[50:], cov_type="HC1").pvalues, expected.pvalues)
        assert fit.refit(inference="full").pvalues.notna().all()


def test_refit_refuses_the_validation_set_and_the_same_chunks():
    train, validation, test = esl.split(rows(count=150))
    fit = esl.stepwise("y ~ .", train).fit(select="validation", validation=validation)
    chunked = esl.stepwise("y ~ .", lambda: [train[:40], train[40:]]).fit()
    for chosen, used in ((fit, validation), (chunked, train)):
        with pytest.raises(EslLinearError, match="also helped to choose"):
            chosen.refit(used)
        assert chosen.refit(test).nobs == len(test)


@pytest.mark.parametrize("levels", [2, 3, 5, 12])
def test_refit_accepts_other_people_who_gave_the_same_answers(levels):
    for seed in range(5):
        answers = np.random.default_rng(seed).integers(levels, size=(2, 300, 4))
        first, second = (pd.DataFrame(each, columns=list("abcy")) for each in answers)
        assert esl.stepwise("y ~ .", first).fit(size=2).refit(second).nobs == 300


def panel():
    return rows(count=160).assign(id=np.arange(160) // 4)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "id"},
        {"cluster": "id", "cov_type": "cluster"},
        {"cov_type": "robust"},
        {"cov_type": "HC3"},
        {"cov_type": "HAC"},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
    ],
    ids=str,
)
def test_refit_keeps_the_kind_of_covariance(options, tmp_path):
    first, second = panel()[:80], panel()[80:]
    fit = esl.stepwise("y ~ . - id", first).fit(size=2, **options)
    usual = esl.ols(fit.model.formula, second)
    assert_close(fit.refit(second).pvalues, usual.fit(**options).pvalues)
    assert_close(fit.refit(second, cov_type="nonrobust").pvalues, usual.fit().pvalues)
    assert_close(fit.refit(inference="full").pvalues, fit.pvalues)
    if "cov_kwds" not in options:
        fit.save(tmp_path / "fit")
        assert_close(esl.load(tmp_path / "fit").refit(second).bse, usual.fit(**options).bse)


def test_refit_asks_for_clusters_that_were_a_vector():
    first, second = panel()[:80], panel()[80:]
    fit = esl.stepwise("y ~ . - id", first).fit(size=2, cluster=first["id"].to_numpy())
    assert_close(fit.refit(inference="full").pvalues, fit.pvalues)
    with pytest.raises(EslLinearError, match="Pass cluster="):
        fit.refit(second)
    assert fit.refit(second, cluster=second["id"].to_numpy()).nobs == 80


def test_refit_refuses_other_rows_of_the_same_units():
    data = panel()
    for method in (esl.stepwise, esl.lasso):
        with pytest.raises(EslLinearError, match="40 of these 40 clusters of 'id' also helped"):
            method("y ~ .", data[::2], unit="id").fit().refit(data[1::2])
        first, second = esl.split(data, (0.5, 0.5), groups="id")
        assert method("y ~ .", first, unit="id").fit().refit(second).nobs == len(second)


def test_tests_on_wide_data_do_not_depend_on_the_order_of_the_columns():
    data = rows(count=20, columns=30)
    data = pd.concat(
        [data, data[:5].assign(y=data["y"][:5] + np.arange(5) / 99)], ignore_index=True
    )
    fit, mirrored = (esl.stepwise("y ~ .", d).fit(size=2) for d in (data, data.iloc[:, ::-1]))
    assert_close(fit.pvalues, mirrored.pvalues[fit.pvalues.index])
    assert "leaves only 5 df" in words(fit.summary())
    assert (fit.pvalues >= fit.refit(inference="textbook").pvalues).all()


def test_side_by_side_stars_stand_on_the_estimate_that_is_tested():
    data = rows()
    fit = esl.stepwise("y ~ .", data).fit(size=2, inference="full")
    table = words(esl.summary_col([fit], stars=True, keep=["x0"], float_format="%.3f"))
    own = f"{fit.params['x0']:.3f}† ({fit.bse['x0']:.3f})"
    assert f"x0 {own} full coef {by_hand(data)[0]['x0']:.3f}***" in table


def test_a_refit_says_that_other_rows_chose_its_terms(tmp_path):
    fit = esl.stepwise("y ~ .", rows()).fit().refit(rows(1, 50))
    fit.save(tmp_path / "refit")
    note = "Forward stepwise selection chose the terms on 80 other rows"
    for table in (fit.summary(), esl.summary_col([fit]), esl.load(tmp_path / "refit").summary()):
        assert note in words(table)


def test_the_note_on_daggers_counts_only_the_rows_that_a_lasso_kept():
    data = rows().assign(g=np.tile(list("abcd"), 20))
    data["y"] += 3 * (data["g"] == "d")
    refit = esl.lasso("y ~ .", data).fit(lam=40).refit(inference="full")
    assert refit.params["g[T.b]"] == 0 < refit.params["g[T.d]"]
    assert "† In every row" in words(refit.summary())


def test_tests_after_selection_name_their_clusters():
    assert "clusters (by id)" in words(esl.stepwise("y ~ .", panel(), unit="id").fit().summary())
