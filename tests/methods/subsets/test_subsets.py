"""Selection as a user meets it: options, results, limits and interruptions."""

import io
import itertools
import sys
import tracemalloc
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from esl_linear import RegressionResults, _progress, anova, best_subset, ols, stepwise
from esl_linear._linalg.triangle import Triangle
from esl_linear._methods.subsets import branch_and_bound as search
from esl_linear.errors import EslLinearError, EslLinearWarning
from tests.support import assert_close, correlated, words

FORMULA = "y ~ x * g + z + w + k + h"
both_searches = pytest.mark.parametrize("method", [best_subset, stepwise])


def noise(rows, predictors, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, predictors + 1))
    return pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(predictors))])


@both_searches
def test_the_result_is_the_ordinary_fit_of_the_chosen_formula(method, d):
    fit = method(FORMULA, d, weights="w").fit(size=3, inference="textbook")
    plain = ols("y ~ x + g", d, weights="w").fit()
    assert isinstance(fit, RegressionResults)
    assert (fit.terms, fit.size, fit.model.formula) == (["x", "g"], 3, "y ~ x + g")
    pd.testing.assert_frame_equal(fit.coef_table(), plain.coef_table(), rtol=1e-10)
    assert_close(fit.predict(d[["x", "g"]]), plain.fittedvalues)
    assert_close(fit.leverage, plain.leverage)
    full = ols(FORMULA, d, weights="w").fit()
    assert_close(anova(fit, full)["F"], anova(plain, full)["F"])
    assert "do not account for the selection" in words(fit.summary())


@both_searches
@pytest.mark.parametrize("formula", [FORMULA, "y ~ x:g + x:h + z", "y ~ 0 + g + h + x"])
def test_each_row_of_the_path_is_a_least_squares_fit(method, formula, d):
    model = method(formula, d)
    path, start = model.path(validation=d.head(9)), "y ~ 0" if "0" in formula else "y ~ 1"
    full = ols(formula, d).fit()
    for row, coefs in zip(path.table[1:].itertuples(), path.coefs[1:].to_numpy()):
        plain = ols(" + ".join([start, *row.terms]), d).fit()
        assert_close(np.asarray(full.model.exog) @ coefs, plain.fittedvalues, atol=1e-12)
        assert_close([row.rss, row.aic, row.bic], [plain.rss, plain.aic, plain.bic])
        assert_close(row.cp, plain.rss / full.sigma2 - 24 + 2 * plain.rank)
        assert_close(row.gcv, 24 * plain.rss / plain.df_resid**2)
        assert_close(row.val_mse, np.mean(plain.resid[:9] ** 2))


@both_searches
@pytest.mark.parametrize("select", ["aic", "bic", "cp", "gcv", "rsquared_adj", "cv", "validation"])
def test_the_criterion_chooses_its_best_row(method, select, diabetes):
    options = {"validation": diabetes[300:]} if select == "validation" else {}
    fit = method("target ~ .", diabetes[:300]).fit(select=select, **options)
    scores = fit.path.table[{"cv": "cv_mse", "validation": "val_mse"}.get(select, select)]
    best = scores.idxmax() if select == "rsquared_adj" else scores.idxmin()
    assert tuple(fit.terms) == fit.path.table["terms"][best]


def test_the_default_is_bic_or_else_cross_validation(d):
    assert "chosen by BIC" in words(best_subset(FORMULA, d).fit().summary())
    wide = stepwise("y ~ .", noise(20, 50))
    assert "10-fold cross-validation" in words(wide.fit().summary())
    assert wide.path().table["size"].tolist() == list(range(20))
    with pytest.raises(EslLinearError, match="undefined here.*'cv'"):
        wide.fit(select="aic")


@both_searches
def test_units_and_offsets_change_no_choice(method, d):
    moved = d.assign(y=d.y * 1e90, x=d.x * 1e-90, z=d.z * 1e90, k=d.k + 1_700_000_000)
    before, after = (method(FORMULA, data).path().table for data in (d, moved))
    assert list(after["terms"]) == list(before["terms"])
    assert_close(after["rss"], before["rss"] * 1e180)


def test_a_tie_between_sizes_goes_to_the_smaller():
    data = pd.DataFrame(itertools.product([-0.1, 0.7], repeat=5), columns=list("abcde"))
    data["y"] = data["a"] + data["b"] + (data["c"] - 0.3) * (data["d"] - 0.3)
    assert best_subset("y ~ .", data).fit(size=5).terms == ["a", "b"]


def test_orthogonal_columns_with_equal_effects_do_not_defeat_the_bounds(clock):
    signs = np.linalg.qr(np.column_stack([np.ones(60), noise(60, 40)]))[0][:, 1:]
    data = pd.DataFrame(signs[:, 1:]).add_prefix("x").assign(y=signs.sum(axis=1))
    table = best_subset("y ~ .", data, time_limit=3000).path().table
    assert table["optimal"].all()
    assert_close(table["rss"], np.arange(41, 0, -1))


def test_both_ways_drops_a_term_that_a_later_one_makes_redundant():
    g = np.arange(60) % 4
    data = noise(60, 1).assign(x=g * 1.0, g=pd.Categorical(g))
    data["y"] = data["y"] / 100 + 10 * g + (g == 1) / 20 + data["x0"]
    fit = stepwise("y ~ x + x0 + g", data, direction="both").fit(select="aic")
    assert fit.path.table["terms"].tolist()[-2:] == [("x", "x0", "g"), ("x0", "g")]
    assert fit.terms == ["x0", "g"]


def test_forward_takes_the_largest_z_score_on_entry(diabetes):
    models = stepwise("target ~ .", diabetes).path().table["terms"]
    for before, after in itertools.pairwise(models):
        z = {
            name: abs(ols("target ~ " + " + ".join([*before, name]), diabetes).fit().zscores[name])
            for name in diabetes.columns.drop(["target", *before])
        }
        assert set(after) == {*before, max(z, key=z.get)}


@both_searches
def test_all_candidates_share_one_set_of_rows(method, d):
    d.loc[:2, "w"] = np.nan
    fit = method("y ~ x + z + w", d).fit(size=1)
    assert (fit.terms, fit.nobs, fit.n_dropped) == (["x"], 21, 3)
    assert_close(fit.params, ols("y ~ x", d[3:]).fit().params)
    assert "Dropped 3 rows" in words(fit.summary())
    assert anova(fit, ols("y ~ x + z + w", d).fit())["df_diff"][1] == 2
    with pytest.raises(EslLinearError, match="missing"):
        method("y ~ x + z + w", d, missing="raise")


@both_searches
def test_a_level_in_one_fold_only_gives_one_warning(method, d):
    d.loc[0, "g"] = "rare"
    with pytest.warns(EslLinearWarning, match="rare") as caught:
        table = method("y ~ x + z + g", d).path(folds=4).table
    assert len(caught) == 1
    assert np.isfinite(table["cv_mse"]).all()


@both_searches
@pytest.mark.parametrize("keep", ["x:g", ["g : x"], ("g", "x:g")])
def test_keep_brings_its_lower_order_terms(method, keep, d):
    table = method(FORMULA, d, keep=keep).path().table
    assert (table["size"][0], table["terms"][0]) == (5, ("x", "g", "x:g"))


@both_searches
def test_a_choice_at_max_size_warns_unless_nothing_lies_beyond(method, d):
    with pytest.warns(EslLinearWarning, match="Raise max_size"):
        method(FORMULA, d, max_size=1).fit()
    assert method("y ~ x + z + I(x + z)", d, max_size=2).fit(select="aic").size == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: best_subset(FORMULA, d, keep="g[T.b]"), "not a term.*'x:g'"),
        (lambda d: best_subset(FORMULA, d, keep="g", max_size=1), "Raise max_size"),
        (lambda d: best_subset(FORMULA, d, keep="g").fit(size=1), "already have 2"),
        (lambda d: best_subset(FORMULA, d, max_size=1).fit(size=2), "above max_size"),
        (lambda d: best_subset(FORMULA, d, max_size=1.5), "whole number"),
        (lambda d: best_subset(FORMULA, d, time_limit=-1), "time_limit"),
        (lambda d: best_subset(FORMULA, d).fit(size=1, select="aic"), "one or the other"),
        (lambda d: best_subset("y ~ .", noise(80, 65)), "65 terms.*max_size or time_limit"),
        (lambda d: stepwise(FORMULA, d, direction="up"), "'forward', 'backward', 'both'"),
        (lambda d: stepwise("y ~ .", noise(9, 8), direction="backward"), "more rows"),
        (lambda d: stepwise("y ~ .", noise(10, 8), direction="backward").path(folds=2), "folds"),
        (lambda d: stepwise(FORMULA, d, direction="both").fit(select="cv"), "'aic', 'bic'"),
        (lambda d: stepwise(FORMULA, d, direction="both").path(folds=3), "stops by AIC or BIC"),
    ],
)
def test_bad_options_are_refused_with_a_remedy(call, message, d):
    with pytest.raises(EslLinearError, match=message):
        call(d)


def test_kept_terms_do_not_count_towards_the_limit():
    keep = [f"x{j}" for j in range(62)]
    assert best_subset("y ~ .", noise(80, 66), keep=keep).path().table["size"].max() == 66


def test_the_path_prints_its_terms_and_plots_rss_and_the_criterion(d):
    path = best_subset("y ~ x + z + g", d).fit().path
    assert "size 0 1 2 3 4" in words(path)
    assert "x . x x x x z . . x . x g . . . x x" in words(path)
    figure = path.plot()
    for ax, column in zip(figure.axes[1:], ["rss", "bic"], strict=True):
        assert_close(ax.lines[0].get_xydata(), path.table[["size", column]])
    plt.close(figure)


@pytest.mark.parametrize("method", [best_subset, stepwise])
def test_cross_validation_is_not_fooled_by_noise(method):
    models = [method("y ~ .", noise(20, 40, seed), max_size=2) for seed in range(20)]
    tables = [model.path(folds=4).table for model in models]
    errors = np.array([table["cv_mse"] for table in tables])
    assert (errors.mean(axis=0) > 1 - 2 * errors.std(axis=0, ddof=1) / np.sqrt(20)).all()
    # The training error, by contrast, makes the noise look like a good model.
    assert np.mean([table["rss"][2] / 17 for table in tables]) < 0.7


@pytest.fixture
def clock(monkeypatch):
    """A clock for the search that gains a second each time it is read."""
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=itertools.count().__next__))


@pytest.mark.filterwarnings("ignore:The search stopped")
@pytest.mark.parametrize(
    ("formula", "shape"),
    [("y ~ .", (60, 22)), ("y ~ .", (12, 16)), ("y ~ .**2 + I(x0 + x1)", (50, 5))],
)
def test_optimal_is_truthful_wherever_the_search_stops(formula, shape, clock):
    data = noise(*shape)
    exact = best_subset(formula, data).path().table.set_index("size")["rss"]
    proved, limit = [], 1
    while not proved or proved[-1] < len(exact):
        table = best_subset(formula, data, time_limit=limit).path().table.set_index("size")
        excess = table["rss"] - exact[table.index]
        assert (excess > -1e-9).all()
        assert (excess[table["optimal"]] < 1e-9).all()
        proved.append(table["optimal"].sum())
        limit += 1 + limit // 5
    assert len(set(proved)) > 3


def test_a_time_limit_warns_and_marks_the_path_and_summary(clock):
    with pytest.warns(EslLinearWarning, match="stopped at time_limit=100 ") as caught:
        fit = best_subset("y ~ .", noise(100, 70), time_limit=100).fit()
    assert len(caught) == 1
    assert fit.path.table["optimal"][:3].all()
    assert not fit.path.table["optimal"][10]
    assert "unproved" in str(fit.path)
    assert "a better subset may exist" in words(fit.summary())


def test_an_ample_time_limit_changes_nothing(d):
    limited, free = (best_subset(FORMULA, d, time_limit=t).path(folds=3) for t in (1e6, None))
    pd.testing.assert_frame_equal(limited.table, free.table)


def test_folds_share_one_time_limit_and_say_when_it_ran_out(clock):
    with pytest.warns(EslLinearWarning, match="In 10 of 10 folds"):
        table = best_subset("y ~ .", noise(60, 8), time_limit=100).path(folds=10).table
    assert table["optimal"].all()


def test_a_size_that_a_fold_never_reached_has_no_error(clock):
    with pytest.warns(EslLinearWarning, match="stopped at time_limit"):
        table = best_subset("y ~ .", noise(40, 100), time_limit=12).fit(folds=4).path.table
    assert table["cv_mse"].notna().tolist() == [True] * 4 + [False] * 9


def test_on_wide_data_the_clock_is_read_at_every_greedy_step(clock, monkeypatch):
    entered, add = [], Triangle.add
    monkeypatch.setattr(Triangle, "add", lambda *given: entered.append(1) or add(*given))
    model = best_subset("y ~ .", noise(60, 1000), time_limit=3, max_size=None)
    with pytest.warns(EslLinearWarning, match="up to size 3"):
        table = model.path().table
    assert table["optimal"].tolist() == [True, False, False, False]
    assert len(entered) < 10


@pytest.mark.filterwarnings("ignore:The search stopped")
@pytest.mark.parametrize(("shape", "steps", "most"), [((80, 400), 350, 2e7), ((90, 64), 600, 3e8)])
def test_memory_stays_small_in_a_hopeless_search(shape, steps, most, clock):
    model = best_subset("y ~ .", noise(*shape), time_limit=steps)
    tracemalloc.start()
    try:
        assert not model.path().table["optimal"].all()
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def test_ctrl_c_clears_the_progress_bar_and_leaves_the_model_usable(monkeypatch):
    def interrupting(reads=iter(range(30))):  # noqa: B008
        if next(reads, None) is None:
            raise KeyboardInterrupt
        return 0

    data, terminal = correlated(60, 12), io.StringIO()
    model, terminal.isatty = best_subset("y ~ .", data), lambda: True
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        patch.setattr(_progress, "_DELAY", 0)
        patch.setattr(search, "time", SimpleNamespace(monotonic=interrupting))
        with pytest.raises(KeyboardInterrupt):
            model.fit()
    *_, last_drawn, after = terminal.getvalue().split("\r")
    assert "Best subset" in terminal.getvalue()
    assert last_drawn.strip() == after == ""
    pd.testing.assert_frame_equal(model.path().table, best_subset("y ~ .", data).path().table)
