"""A model that was given ``unit=`` treats its units as the independent observations."""

import numpy as np
import pandas as pd
import pytest

import esl_linear as esl
from esl_linear import EslLinearError, EslLinearWarning, ols
from tests.support import assert_close, words

PANEL = {"time": "t", "unit": "u"}


def panel(units=12, periods=6, seed=0):
    """The predictors and the errors both have a part that lasts within a unit."""
    rng = np.random.default_rng(seed)
    u, t = np.divmod(np.arange(units * periods), periods)
    x, z, w, y = rng.normal(size=(4, units))[:, u] + 0.5 * rng.normal(size=(4, len(u)))
    return pd.DataFrame({"u": u, "t": t, "x": x + z, "z": z, "w": w, "y": y})


def brute_force(fit_to, data):
    """The mean squared error of predicting each unit from a fit to the others."""
    errors = [rows.y - fit_to(data[data.u != u]).predict(rows) for u, rows in data.groupby("u")]
    return (pd.concat(errors) ** 2).mean()


@pytest.mark.parametrize("options", [PANEL, {"unit": "u"}])
def test_fits_cluster_by_unit_unless_told_otherwise(options, tmp_path):
    data = panel()
    for method, formula in ((ols, "y ~ x"), (ols, "y ~ x | t"), (esl.iv, "y ~ w | x ~ z")):
        plain = method(formula, data)
        for source in (data, lambda: [data[:3], data[3:]]):
            model = method(formula, source, **options)
            assert_close(model.fit().coef_table(), plain.fit(cluster="u").coef_table())
        assert_close(model.fit(cov_type="nonrobust").bse, plain.fit().bse)
        assert_close(model.fit(cov_type="HC1").bse, plain.fit(cov_type="HC1").bse)
        assert_close(model.fit(cluster="t").bse, plain.fit(cluster="t").bse)
        usual = plain.fit(cov_type="cluster", cluster="u").bse
        assert_close(model.fit(cov_type="cluster").bse, usual)
        assert_close(model.fit(inference="textbook").bse, usual)
    fit = ols("y ~ . - t", data, unit="u").fit_constrained("x = z")
    assert "u" not in fit.params
    fit.save(tmp_path / "fit")
    assert "clusters (by u)" in words(esl.load(tmp_path / "fit").summary())


def test_a_single_unit_is_one_series():
    data = panel(periods=30)
    one = data[data.u == 0]
    expected = ols("y ~ x", one).fit()
    models = [
        ols("y ~ x", one, **PANEL),
        ols("y ~ x", data, subset=data.u == 0, **PANEL),
        ols("y ~ x", lambda: [one[:9], data[30:].assign(y=np.nan)[:9], one[9:]], **PANEL),
    ]
    for model in models:
        assert_close(model.fit().bse, expected.bse)
        assert_close(esl.cross_validate(model).mse, esl.cross_validate(ols("y ~ x", one)).mse)
    assert_close(models[0].fit().bootstrap(20).params, expected.bootstrap(20).params)
    assert esl.ridge("y ~ x", one, **PANEL).fit().lam == esl.ridge("y ~ x", one).fit().lam


def test_many_fits_cluster_where_they_have_several_units():
    data = panel().assign(region=lambda d: np.minimum(d.u, 7) // 7 + (d.u == 11))
    fits = esl.ols_many("y ~ x", data, by="region", **PANEL).fit()
    for region, cluster in ((0, "u"), (1, "u"), (2, None)):
        expected = ols("y ~ x", data[data.region == region]).fit(cluster=cluster)
        assert_close(fits.bse.loc[region], expected.bse)
    for by in ("u", "t"):
        expected = esl.ols_many("y ~ x", data, by=by).fit()
        assert_close(esl.ols_many("y ~ x", data, by=by, **PANEL).fit().bse, expected.bse)


def test_the_bootstrap_draws_whole_units():
    data = panel()
    for make, options in (
        (lambda **panel: ols("y ~ x", data, **panel), {}),
        (lambda **panel: esl.iv("y ~ w | x ~ z", data, **panel), {}),
        (lambda **panel: esl.lasso("y ~ x + w", data, **panel), {"lam": 0.01}),
        (lambda **panel: esl.ridge("y ~ x + w", data, **panel), {"lam": 1}),
    ):
        expected = make().fit(**options).bootstrap(20, groups="u").params
        assert_close(make(**PANEL).fit(**options).bootstrap(20).params, expected)
    rows = ols("y ~ x", data, **PANEL).fit(cov_type="nonrobust").bootstrap(20)
    assert_close(rows.params, ols("y ~ x", data).fit().bootstrap(20).params)
    assert (
        esl.lasso("y ~ x + w", panel(5), **PANEL).fit().bootstrap(9).params.notna().all(axis=None)
    )


def test_folds_keep_units_whole():
    data = panel()
    plain, declared = ols("y ~ x", data), ols("y ~ x", data, **PANEL)
    expected = esl.cross_validate(plain, folds=4, groups="u")
    for model in (declared, ols("y ~ x + Error(u)", data)):
        assert esl.cross_validate(model, folds=4) == expected
    assert "predicting a new u" in words(esl.cross_validate(declared))
    for options in ({"folds": "t"}, {"folds": 3, "groups": "t"}, {"folds": len(data)}):
        assert esl.cross_validate(declared, **options) == esl.cross_validate(plain, **options)
    for method in (esl.lasso, esl.ridge, esl.elastic_net, esl.pcr, esl.pls):
        fit = method("y ~ x + z + w", data, **PANEL).fit()
        by_hand = method("y ~ x + z + w", data).fit(select="cv", groups="u")
        assert_close(fit.params, by_hand.params)
    search = esl.stepwise("y ~ x + z + w", data, **PANEL).path(folds=5)
    by_hand = esl.stepwise("y ~ x + z + w", data).path(folds=5, groups="u")
    assert_close(search.table["cv_mse"], by_hand.table["cv_mse"])
    nested = esl.cross_validate(esl.ridge("y ~ x", data, **PANEL), folds=3)
    inner = {"select": "cv", "groups": "u", "folds": 8}
    assert nested == esl.cross_validate(esl.ridge("y ~ x", data), folds=3, groups="u", fit=inner)


@pytest.mark.parametrize("units", [2, 3, 6])
def test_with_few_units_each_is_a_fold(units):
    data = panel(units)
    expected = brute_force(lambda rows: ols("y ~ x", rows).fit(), data)
    model = ols("y ~ x", data, **PANEL)
    assert_close([esl.cross_validate(model).mse, model.fit().loocv], [expected] * 2)
    assert np.isfinite(esl.cross_validate(esl.lasso("y ~ x + w", data, **PANEL)).mse)


def test_leave_one_out_leaves_out_a_unit():
    data = panel()
    model = esl.ridge("y ~ x + w", data, **PANEL)
    expected = brute_force(lambda rows: esl.ridge("y ~ x + w", rows).fit(lam=3), data)
    assert_close(model.fit(lam=3).loocv, expected)
    assert_close(model.fit(lam=0).bse, ols("y ~ x + w", data).fit(cluster="u").bse)
    assert model.fit(select="loocv").lam == model.fit(select="cv", folds=12).lam
    absorbed = ols("y ~ x | u", data, **PANEL)
    with pytest.warns(EslLinearWarning, match="cov_type='nonrobust'"):
        assert np.isnan(absorbed.fit().loocv)
    assert absorbed.fit(cov_type="nonrobust").loocv == ols("y ~ x | u", data).fit().loocv


def test_a_few_long_series_are_pointed_to_hac():
    model = ols("y ~ x", panel(3, 40), **PANEL)
    assert "only 3 units of u" in words(model.fit().summary())
    assert model.fit(cov_type="HAC").bse.notna().all()


def test_a_splitter_of_groups_gets_the_units():
    splitter = pytest.importorskip("sklearn.model_selection").GroupKFold(3)
    expected = esl.cross_validate(ols("y ~ x", panel()), folds=splitter, groups="u")
    assert esl.cross_validate(ols("y ~ x", panel(), unit="u"), folds=splitter) == expected


def test_units_without_times_are_not_taken_for_one_series():
    model = ols("y ~ x", panel(), unit="u")
    with pytest.raises(EslLinearError, match="give the model time="):
        model.fit(cov_type="HAC")
    with pytest.raises(EslLinearError, match="one time series"):
        model.fit().breusch_godfrey(1)


def test_unit_alone_guards_terms_that_go_by_position():
    with pytest.raises(EslLinearError, match="from one unit into the next"):
        ols("y ~ x.shift(1)", panel(), unit="u")
    with pytest.raises(EslLinearError, match="missing in every row"):
        ols("y ~ x", panel().assign(u=None), unit="u")
