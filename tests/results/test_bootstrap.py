"""Resampling and nested folds, against fitting the drawn rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import esl_linear as esl
from esl_linear import EslLinearError
from tests.support import assert_close, words


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("xzy")).eval("y = y + x")
    return frame.assign(g=np.arange(60) // 4, w=rng.uniform(1, 2, 60), fold=np.arange(60) % 4)


def drawn(data, reps, by=None):
    rng, units = np.random.default_rng(0), data[by] if by else data.index
    for _ in range(reps):
        counts = np.bincount(rng.integers(units.nunique(), size=units.nunique()), minlength=60)
        yield data.loc[data.index.repeat(counts[units])]


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    "formula", ["y ~ x + z", "y ~ x + z | g", "y ~ x + C(fold) * z + poly(w, 1)"]
)
def test_each_draw_is_the_fit_of_its_rows(data, formula, by):
    names = ["x", "z"]
    found = esl.ols(formula, data, weights="w").fit().bootstrap(4, groups=by).params[names]
    fits = [esl.ols(formula, rows, weights="w").fit() for rows in drawn(data, 4, by)]
    assert_close(found, [fit.params[names] for fit in fits])


@pytest.mark.parametrize("method", [esl.ridge, esl.lasso, esl.best_subset, esl.pcr])
def test_each_draw_repeats_the_tuning(data, method):
    found = method("y ~ x + z", data).fit(select="aic").bootstrap(4)
    fits = [method("y ~ x + z", rows).fit(select="aic") for rows in drawn(data, 4)]
    assert_close(
        found.params, [f.params.reindex(found.params.columns).fillna(0) for f in fits], 1e-6
    )
    with pytest.raises(EslLinearError, match="no bootstrap confidence intervals"):
        found.conf_int()
    if method in (esl.lasso, esl.best_subset):
        assert found.inclusion["z"] == np.mean(["z" in fit.terms for fit in fits])
    assert found.plot().get_yticklabels()[0].get_text() == "x"


def test_the_spread_is_near_the_robust_error(data):
    model = esl.ols("y ~ x + z", data)
    found = model.fit().bootstrap(3000)
    assert_close(found.bse, model.fit(cov_type="HC1").bse, rtol=0.08)
    counted = esl.ols("y ~ x + z", data.assign(n=4), freq_weights="n").fit().bootstrap(3000)
    assert_close(counted.bse, found.bse / 2, rtol=0.1)


def test_a_fit_that_knows_of_dependence_does_not_draw_single_rows(data):
    model = esl.ols("y ~ x", data)
    assert_close(
        model.fit(cluster="g").bootstrap(9).params, model.fit().bootstrap(9, groups="g").params
    )
    with pytest.raises(EslLinearError, match="groups="):
        model.fit(cov_type="HAC").bootstrap()


def test_a_draw_that_lacks_a_level_has_no_figure_for_it(data):
    found = esl.ols("y ~ x + rare", data.assign(rare=data.index < 2)).fit().bootstrap(50)
    assert found.params["rare[T.True]"].isna().any() and found.params["x"].notna().all()
    assert "lack a level" in words(found.summary())


@pytest.mark.parametrize("method", [esl.ridge, esl.lasso, esl.stepwise, esl.pls])
def test_nested_folds_tune_each_training_set(data, method):
    options = {"select": "cv", "folds": 3}
    errors = [
        method("y ~ x + z", data[data.fold != k], weights="w").fit(**options).evaluate(rows).mse
        * rows["w"].sum()
        for k, rows in data.groupby("fold")
    ]
    for rows in (data, lambda: [data[:17], data[17:]]):
        found = esl.cross_validate(
            method("y ~ x + z", rows, weights="w"), folds="fold", fit=options
        )
        assert_close(found.mse, sum(errors) / data["w"].sum(), rtol=1e-7)


def test_intervals_for_a_mean_are_widened_as_t_widens_z(d):
    for groups, count in ((None, 24), (np.arange(24) // 4, 6)):
        plain, widened = (
            esl.ols("y ~ 1", d).fit(inference=kind).bootstrap(200, groups=groups)
            for kind in ("textbook", None)
        )
        assert_close(plain.conf_int().T, plain.params.quantile([0.025, 0.975]))
        ratio = stats.t.isf(0.025, count - 1) / stats.norm.isf(0.025) * (count / (count - 1)) ** 0.5
        assert_close(widened.conf_int() - d.y.mean(), ratio * (plain.conf_int() - d.y.mean()))


def test_one_treated_group_has_no_interval(d):
    draws = (
        esl.ols("y ~ x + on", d.assign(on=1.0 * (d.cl == d.cl[0]))).fit().bootstrap(50, groups="cl")
    )
    with pytest.warns(esl.EslLinearWarning, match="'on' is NaN, because a single group"):
        assert draws.conf_int().isna().all(axis=1).tolist() == [False, False, True]
    with pytest.warns(esl.EslLinearWarning, match="'on' is NaN, because a single group"):
        assert draws.bse.isna().tolist() == [False, False, True]
    assert "single group" in " ".join(str(draws).split())
