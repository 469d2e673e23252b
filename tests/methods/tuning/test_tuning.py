"""The tuning that all paths share: criteria, folds, validation sets, and paths as shown."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from esl_linear import EslLinearError, EslLinearWarning, cross_validate, ols, ridge, split, stepwise
from esl_linear._data.folds import random_folds
from esl_linear._methods.shrinkage.ridge_path import minimum_between
from tests.support import assert_close, correlated

FORMULA = "y ~ g + x + z + k"
GRID = [100.0, 10.0, 1.0]


def test_the_table_holds_each_models_own_figures(d):
    model = ridge(FORMULA, d, weights="w")
    path, full = model.path(lam=[1, 100, 0, 10, 1]), ols(FORMULA, d, weights="w").fit()
    assert list(path.table) == ["lam", "edf", "rss", "rsquared", "aic", "bic", "cp", "gcv"]
    assert path.table["lam"].tolist() == [*GRID, 0]
    for i, row in path.table.iterrows():
        fit, shared = model.fit(lam=row["lam"]), row.drop("cp")
        assert_close(shared, [getattr(fit, name) for name in shared.index])
        assert_close(row["cp"], fit.rss / full.sigma2 - 24 + 2 * (fit.edf + 1))
        assert_close(path.coefs.loc[i], fit.params)


@pytest.mark.parametrize("select", ["aic", "bic", "cp", "gcv", "loocv"])
@pytest.mark.parametrize("unit", [1, 1e25])
def test_smooth_criteria_are_minimised_between_rows(d, select, unit):
    model = ridge(FORMULA, d.assign(k=d["k"] * unit), standardize=False)

    def score(power):
        lam = np.exp(power)
        if select == "cp":
            return model.path(lam=lam).table["cp"].item()
        return getattr(model.fit(lam=lam), select)

    best = minimize_scalar(score, bounds=(-5, 5), options={"xatol": 1e-7})
    fit = model.fit(select=select)
    assert_close(fit.lam, np.exp(best.x), 1e-5)
    assert_close(fit.path.table[select].min(), best.fun, 1e-11)
    assert fit.path.table["lam"].is_monotonic_decreasing


def test_a_minimum_next_to_a_pole_is_found():
    place, value = minimum_between(lambda t: 1e-8 / (t + 1e-9) + t, 0, 1)
    assert_close([place, value], [1e-4 - 1e-9, 2e-4 - 1e-9], 1e-7)


@pytest.mark.filterwarnings("ignore:Dropped 1 validation row")
def test_held_out_errors_equal_weighted_refits(d):
    d.loc[3, "x"], d.loc[8, "w"], d["fold"] = np.nan, 0, np.arange(24) % 5
    table = ridge(FORMULA, d, weights="w").path(lam=GRID, folds="fold", validation=d[:9]).table
    used, folds = d.drop([3, 8]), range(5)
    for lam, mse, se, val in table[["lam", "cv_mse", "cv_se", "val_mse"]].to_numpy():
        fits = [ridge(FORMULA, d[d["fold"] != k], weights="w").fit(lam=lam) for k in folds]
        errors = [fits[k].evaluate(d[d["fold"] == k]).mse for k in folds]
        assert_close(mse, np.average(errors, weights=used.groupby("fold")["w"].sum()))
        assert_close(se, np.std(errors, ddof=1) / np.sqrt(5))
        whole, rows = ridge(FORMULA, d, weights="w").fit(lam=lam), used.loc[:8]
        assert_close(val, np.average((rows["y"] - whole.predict(rows)) ** 2, weights=rows["w"]))


def test_one_outlier_costs_the_other_folds_no_digits(d):
    d.loc[0, ["x", "y"]], labels = 1e12, np.arange(24) % 3
    fits = [ridge("y ~ x + z", d[labels != k]).fit(lam=50) for k in range(3)]
    expected = np.mean([fit.evaluate(d[labels == k]).mse for k, fit in enumerate(fits)])
    assert_close(ridge("y ~ x + z", d).path(lam=50, folds=labels).table["cv_mse"], [expected])


def test_the_two_rules(diabetes):
    model = ridge("target ~ .", diabetes)
    table = model.path(folds=10, seed=0).table
    best = table.loc[table["cv_mse"].idxmin()]
    within = table[table["cv_mse"] <= best["cv_mse"] + best["cv_se"]]
    assert model.fit(select="cv").lam == best["lam"]
    fit = model.fit(select="cv", rule="1se")
    assert fit.lam == within["lam"].max() > best["lam"]
    assert_close(fit.params, model.fit(lam=fit.lam).params, 0)
    assert "10-fold cross-validation" in " ".join(str(fit.summary()).split())


def test_a_validation_set_chooses(diabetes):
    train, validation = split(diabetes, (0.3, 0.7))
    fit = ridge("target ~ .", train).fit(select="validation", validation=validation)
    assert_close(fit.evaluate(validation).mse, fit.path.table["val_mse"].min())


def test_named_folds_agree_however_they_are_given(d):
    model = ridge("y ~ x + z", d)
    ways = ["cl", d["cl"][::-1], d["cl"].tolist(), d["cl"].map("f{}".format).to_numpy()]
    first, *others = (model.path(lam=GRID, folds=way).table for way in ways)
    for table in others:
        assert_close(table, first, 1e-12)


def test_as_many_folds_as_rows_is_leave_one_out(d):
    model = ridge(FORMULA, d, standardize=False)
    assert_close(model.path(lam=3, folds=24).table["cv_mse"], [model.fit(lam=3).loocv])
    plain = ols(FORMULA, d)
    assert_close(
        cross_validate(plain, folds=24).mse, np.mean(plain.fit().get_influence().resid_press ** 2)
    )


def test_the_seed_decides_the_folds_for_every_model(d):
    errors = [cross_validate(ols(FORMULA, d), folds=4, seed=seed).mse for seed in (0, 1)]
    assert errors[0] == cross_validate(ols(FORMULA, d), folds=4).mse != errors[1]
    assert_close(ridge(FORMULA, d).path(lam=0, folds=4, seed=1).table["cv_mse"], errors[1:])


@given(st.integers(2, 12), st.integers(1, 200), st.integers(0, 200), st.integers(0, 2**70))
def test_random_folds_are_balanced_and_ignore_chunks(folds, first, second, seed):
    whole = random_folds(0, first + second, folds, seed)
    parts = random_folds(0, first, folds, seed), random_folds(first, second, folds, seed)
    assert np.array_equal(whole, np.concatenate(parts))
    assert np.ptp(np.bincount(whole, minlength=folds)) <= 1


def test_random_folds_are_uniform_and_independent():
    runs = random_folds(0, 120_000, 3, 0).reshape(-1, 6)
    counts = np.unique(runs, axis=0, return_counts=True)[1]
    assert len(counts) == 36
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 66.6  # χ² on 35 df, at 0.999


@pytest.mark.parametrize(
    "run",
    [
        lambda d: ridge(FORMULA, d).fit(select="cv").rss,
        lambda d: cross_validate(ols(FORMULA, d)).mse,
    ],
)
def test_a_level_in_one_fold_gives_one_warning(d, run):
    d.loc[5, "g"] = "rare"
    with pytest.warns(EslLinearWarning, match="'rare' of 'g'") as caught:
        assert np.isfinite(run(d))
    assert [warning.filename for warning in caught] == [__file__]


def test_cross_validate_names_a_column_that_a_fold_cannot_estimate(d):
    with pytest.warns(EslLinearWarning, match="'spike' cannot be estimated"):
        cross_validate(ols("y ~ x + spike", d.assign(spike=np.eye(24)[3])))


@pytest.mark.parametrize(("grid", "remedy"), [([1e3, 1e4], "smaller"), ([1e-5, 1e-4], "larger")])
def test_a_choice_at_the_end_of_a_users_grid_warns(d, grid, remedy):
    with pytest.warns(EslLinearWarning, match=f"cut short.*Add {remedy}"):
        assert ridge(FORMULA, d).fit(lam=grid).lam in grid


def test_a_choice_inside_a_users_grid_is_one_of_its_values(d):
    assert ridge(FORMULA, d).fit(lam=[1e-4, 0.3, 1e4], select="loocv").lam == 0.3


@pytest.mark.parametrize("select", ["aic", "bic", "cp"])
def test_criteria_that_need_spare_rows(select):
    model = ridge("y ~ .", correlated(8, 7))
    assert model.path().table[select].isna().all()
    with pytest.raises(EslLinearError, match=r"undefined.*'gcv', 'loocv', 'cv', 'validation'"):
        model.fit(select=select)
    assert model.fit(select="cv").lam > 0  # with fewer rows than the default number of folds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "CV"}, "not valid"),
        ({"select": "rsquared_adj"}, "not valid"),
        ({"folds": 5}, "folds= has no effect with select='loocv'"),
        ({"select": "aic", "seed": 1}, "seed= has no effect"),
        ({"select": "loocv", "rule": "1se"}, "rule= has no effect"),
        ({"select": "cv", "validation": {}}, "validation= has no effect"),
        ({"select": "validation"}, "needs validation="),
        ({"lam": 1, "select": "cv"}, "lam= fixes the model"),
        ({"select": "cv", "rule": "best"}, "'min', '1se'"),
        ({"select": "cv", "folds": 1}, "at least 2"),
        ({"select": "cv", "folds": 2.5}, "whole number"),
        ({"select": "cv", "folds": 25}, "more than the 24 rows"),
        ({"select": "cv", "seed": -1}, "seed must be"),
        ({"select": "cv", "folds": "cl", "seed": 1}, "seed has no effect"),
        ({"select": "cv", "folds": "cll"}, "'cl'"),
        ({"select": "cv", "folds": [1, 2]}, "24 rows"),
        ({"select": "cv", "folds": [1] * 24}, "in one fold"),
        ({"select": "cv", "folds": [1, 2, None] * 8}, "missing for 8 rows"),
        ({"select": "validation", "validation": {"x": [1.0]}}, "needs 'y'"),
        ({"select": "validation", "validation": {"x": [1.0], "y": [np.nan]}}, "no complete row"),
    ],
)
def test_bad_choices(d, options, message):
    with pytest.raises(EslLinearError, match=message):
        ridge("y ~ x", d).fit(**options)


def test_a_fold_column_cannot_enter_through_the_dot(d):
    with pytest.raises(EslLinearError, match=r"\. - cl"):
        ridge("y ~ .", d).path(folds="cl")
    assert "cv_mse" in ridge("y ~ . - cl", d).path(folds="cl").table


def test_cross_validate_takes_a_model(d):
    with pytest.raises(EslLinearError, match=r"before \.fit\(\)"):
        cross_validate(ols("y ~ x", d).fit())
    with pytest.raises(EslLinearError, match="no tuning"):
        cross_validate(ols("y ~ x", d), fit={"select": "bic"})


def test_split_deals_each_row_once(diabetes):
    parts = split(diabetes)
    assert [len(part) for part in parts] == [265, 89, 88]
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), diabetes)
    assert parts[0].equals(split(diabetes, seed=0)[0])
    assert not parts[0].equals(split(diabetes, seed=1)[0])


@pytest.mark.parametrize(
    "convert", [pl.DataFrame, pa.table, dict, lambda c: {n: pl.Series(v) for n, v in c.items()}]
)
def test_split_deals_any_table_alike(d, convert):
    columns = d[["y", "x"]].to_dict("list")
    for ours, plain in zip(split(convert(columns)), split(d)):
        assert_close(ours["y"].to_numpy(), plain["y"], 0)


@pytest.mark.parametrize(
    ("fractions", "message"),
    [
        ((0.5, 0.4), "add up to 1"),
        (0.8, "two or more"),
        ((60, 40), "0 to 1"),
        ((0.99, 0.01), "empty"),
    ],
)
def test_bad_fractions(d, fractions, message):
    with pytest.raises(EslLinearError, match=message):
        split(d, fractions)


def test_a_path_cannot_be_changed(d):
    fit = ridge(FORMULA, d).fit(lam=2)
    table, coefs = fit.path.table, fit.path.coefs
    table.iloc[:], coefs.iloc[:] = 0.0, 0.0
    assert fit.lam == 2
    assert fit.path.coefs.all(axis=None)


def test_a_printed_path_is_short_and_marks_the_choice(diabetes):
    lines = str(ridge("target ~ .", diabetes).fit(lam=77).path).splitlines()
    assert [float(line.split()[0]) for line in lines if line.rstrip().endswith("*")] == [77]
    assert len(lines) < 35
    assert max(map(len, lines)) <= 80


def test_a_long_path_of_subsets_prints_its_changes():
    path = stepwise("y ~ .", correlated(60, 30)).path()
    lines, terms = str(path).splitlines(), path.table["terms"]
    assert lines[-1].split() == ["30", *(set(terms[30]) - set(terms[29]))]
    assert max(map(len, lines)) <= 80


def test_the_plot_leaves_out_columns_that_never_enter(diabetes):
    legend = stepwise("target ~ .", diabetes, max_size=2).path().plot().axes[0].get_legend()
    plt.close("all")
    assert [text.get_text().strip() for text in legend.get_texts()] == ["bmi", "s5"]


def test_the_plot_shows_profiles_bars_and_the_choice(diabetes):
    fit = ridge("target ~ .", diabetes).fit(select="cv", rule="1se")
    table, (profiles, errors) = fit.path.table, fit.path.plot().axes
    plt.close("all")
    bmi = fit.path.coefs["bmi"] * diabetes["bmi"].std(ddof=0)
    assert any(np.allclose(line.get_ydata()[-1], bmi.iloc[-1]) for line in profiles.lines)
    *_, curve, choice = errors.lines
    assert_close(curve.get_xydata(), table[["edf", "cv_mse"]])
    assert_close(choice.get_xdata(), [fit.edf] * 2)
    bars = np.array(errors.collections[0].get_segments())
    assert_close(np.ptp(bars[:, :, 1], axis=1), 2 * table["cv_se"])


def test_without_matplotlib_the_error_says_how_to_install_it(d, monkeypatch):
    for name in ("matplotlib", "matplotlib.pyplot"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=r"pip install.*plot"):
        ridge(FORMULA, d).path().plot()


def test_the_default_seed_may_be_spelt_out(d):
    model = ridge(FORMULA, d)
    assert model.path(folds=None, seed=0).table.equals(model.path().table)
    plain = ols(FORMULA, d)
    assert cross_validate(plain, folds="cl", seed=0) == cross_validate(plain, folds="cl")


def test_gcv_warns_when_a_search_of_wide_data_fits_the_noise():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 41))).add_prefix("x")
    with pytest.warns(EslLinearWarning, match="GCV chose.*select='cv'"):
        stepwise("x0 ~ .", noise).fit(select="gcv")
