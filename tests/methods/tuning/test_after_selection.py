"""Tests of chosen models, against brute force and the polyhedral lemma."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import esl_linear as esl
from esl_linear import EslLinearError
from esl_linear._methods.tuning.selected import Truncated
from tests.support import assert_close, words

GRID = np.linspace(-9, 9, 181) + 0.013


def rows(seed=0, slopes=(0.4, 0.3), count=60, columns=4):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(count, columns)) + rng.normal(size=(count, 1))) / 2**0.5
    data = pd.DataFrame(x).add_prefix("x")
    return data.assign(y=x[:, : len(slopes)] @ slopes + rng.normal(size=count))


def line(fit, data, j):
    """The change in y that raises coefficient j by one standard error; its z-score; and σ̂."""
    sigma, eta = esl.ols("y ~ .", data).fit().scale ** 0.5, np.linalg.pinv(fit.model.exog)[j]
    return sigma * eta / np.linalg.norm(eta), eta @ data["y"] / np.linalg.norm(eta) / sigma, sigma


def inside(fit, j, scores):
    ends = fit._fit.covariance.sets[j]
    return ((ends[:, :1] < scores) & (scores < ends[:, 1:])).any(axis=0)


@pytest.mark.parametrize("seed", range(6))
def test_the_best_subset_stays_the_same_where_no_subset_beats_it(seed):
    data = rows(seed, columns=5)
    fit, x = esl.best_subset("y ~ .", data).fit(), np.c_[np.ones(60), data.iloc[:, :-1]]
    subsets = [[0, *s] for size in range(6) for s in itertools.combinations(range(1, 6), size)]
    for j in range(len(fit.params)):
        move, z, _ = line(fit, data, j)
        y = data["y"].to_numpy()[:, None] + np.outer(move, GRID)
        bic = [
            60 * np.log(np.linalg.lstsq(x[:, s], y, None)[1]) + np.log(60) * len(s) for s in subsets
        ]
        own = subsets.index([0, *(int(term[1:]) + 1 for term in fit.terms)])
        assert np.array_equal(inside(fit, j, z + GRID), np.argmin(bic, axis=0) == own)


PROCEDURES = {
    "forward": (esl.stepwise, {}, {}),
    "backward": (esl.stepwise, {"direction": "backward"}, {"select": "aic"}),
    "both": (esl.stepwise, {"direction": "both"}, {}),
    "size": (esl.best_subset, {}, {"size": 1}),
    "cp": (esl.best_subset, {"keep": "x3"}, {"select": "cp"}),
    "gcv": (esl.best_subset, {}, {"select": "gcv"}),
    "aicc": (esl.best_subset, {}, {"select": "aicc"}),
    "adjusted": (esl.best_subset, {}, {"select": "rsquared_adj"}),
    "folds": (esl.stepwise, {}, {"select": "cv", "folds": 3}),
    "validation": (esl.stepwise, {}, {"select": "validation", "validation": rows(9)}),
}


@pytest.mark.parametrize(("method", "model", "options"), PROCEDURES.values(), ids=PROCEDURES)
def test_the_set_is_where_fitting_again_gives_the_same_terms(method, model, options):
    data = rows(1)
    fit = method("y ~ .", data, **model).fit(**options, inference="conditional")
    move, z, _ = line(fit, data, 1)
    again = (method("y ~ .", data.assign(y=data["y"] + t * move), **model) for t in GRID[::6])
    same = [each.fit(**options).terms == fit.terms for each in again]
    assert inside(fit, 1, z + GRID[::6]).tolist() == same and not all(same)


def polyhedron(x, y, move, chosen, signs, lam):
    """Where along y + t·move the lasso has these signs (Lee, Sun, Sun and Taylor 2016)."""
    own, rest = x[:, chosen], x[:, ~chosen]
    inverse, pull = np.linalg.pinv(own), np.linalg.solve(own.T @ own, signs)
    left = rest.T - rest.T @ own @ inverse
    a = np.vstack([-signs[:, None] * inverse, left, -left])
    b = lam * np.r_[-signs * pull, 1 - rest.T @ own @ pull, 1 + rest.T @ own @ pull]
    slack, speed = b - a @ y, a @ move
    if (slack[np.abs(speed) < 1e-10] < 0).any():
        return 0, 0
    falling, rising = speed < -1e-10, speed > 1e-10
    return max(slack[falling] / speed[falling], default=-np.inf), min(
        slack[rising] / speed[rising], default=np.inf
    )


def area(ends):
    return sum(-np.diff(stats.norm.sf(np.sort(np.sign(pair.sum()) * pair)))[0] for pair in ends)


def test_the_limits_of_the_lasso_are_the_polyhedral_ones():
    data = rows(2)
    lasso = esl.lasso("y ~ .", data, standardize=False).fit(lam=12)
    fit, chosen = lasso.refit(), (lasso.params[1:] != 0).to_numpy()
    x = (data - data.mean()).to_numpy()[:, :-1]
    assert 1 < chosen.sum() < 4
    for j in range(1, len(fit.params)):
        move, z, _ = line(fit, data, j)
        patterns = map(np.array, itertools.product([-1, 1], repeat=chosen.sum()))
        ends = [polyhedron(x, data["y"], move, chosen, signs, 12) for signs in patterns]
        ends = z + np.array([(low, high) for low, high in ends if low < high])

        def above(centre, level, z=z, ends=ends):
            tails = area(ends.clip(z) - centre)
            return tails / area(ends - centre) - level

        expected = [optimize.brentq(above, z - 20, z + 20, (level,)) for level in (0.0226, 0.9774)]
        # With σ known, and a bound too wide to bind, the level is (α − α/10) / (1 − α/10).
        law = Truncated(z, fit._fit.covariance.sets[j], 900, 1e9, 1)
        assert z + np.array(law.limits(0.05)) == pytest.approx(expected, abs=0.02)


def test_the_simultaneous_bound_is_scheffes():
    data = rows()
    fit = esl.best_subset("y ~ .", data).fit(inference="simultaneous")
    sd = fit.bse * (esl.ols("y ~ .", data).fit().scale / fit.scale) ** 0.5
    dimension = np.r_[5, [4] * fit.size]
    assert_close(
        fit.conf_int()[1], fit.params + sd * (dimension * stats.f.isf(0.05, dimension, 55)) ** 0.5
    )
    assert_close(fit.pvalues, stats.f.sf((fit.params / sd) ** 2 / dimension, dimension, 55))
    assert_close(fit.f_pvalue, stats.f.sf(fit.ess / 4 / esl.ols("y ~ .", data).fit().scale, 4, 55))


def test_every_test_of_a_chosen_model_allows_for_the_choice():
    data = rows(3, (0.8,)).assign(g=list("abc") * 20).eval("y = y + 2 * (g == 'a')")
    model = esl.best_subset("y ~ .", data)
    fit, textbook, null = model.fit(), model.fit(inference="textbook"), esl.ols("y ~ 1", data).fit()
    full = esl.ols("y ~ .", data).fit()
    for pvalue in [
        lambda f: f.f_pvalue,
        lambda f: f.f_test("g").pvalue,
        lambda f: f.wald_test("g", use_f=False).pvalue,
        lambda f: f.compare_lr_test(null)[1],
        lambda f: f.t_test("x0", alternative="greater").pvalue,
        lambda f: esl.anova(f, typ=2).loc["g", "PR(>F)"],
        lambda f: esl.anova(null, f, full).loc[1, "Pr(>F)"],
        lambda f: f.marginal_means("g").compare().summary_frame()["p-value"][0],
        lambda f: -np.ptp(f.get_prediction(data[:1]).conf_int()),
        lambda f: -np.ptp(f.get_prediction(data[:1]).conf_int(obs=True)),
    ]:
        assert abs(pvalue(fit) / pvalue(textbook)) > 1
    assert_close(fit.t_test("-2 * x0 = 0").pvalue, fit.pvalues["x0"], rtol=1e-6)
    assert_close(
        fit.t_test("-2 * x0 = 0").conf_int()[0], -2 * fit.conf_int().loc["x0"][::-1].values, 1e-6
    )
    assert_close(fit.bse, textbook.bse)
    assert "allow for the choice" in words(esl.anova(fit).summary())


@pytest.mark.filterwarnings("ignore:alpha=.*confidence interval")
def test_a_p_value_is_the_level_at_which_the_interval_reaches_zero():
    fit = esl.stepwise("y ~ .", rows(4)).fit()
    for name, pvalue in fit.pvalues.items():
        assert np.abs(fit.conf_int(pvalue).loc[name]).min() < 1e-4 * fit.bse[name]


def test_strong_effects_keep_short_finite_intervals():
    model = esl.best_subset("y ~ .", rows(slopes=(1.5, 0.02), count=2000))
    fit, textbook = model.fit(), model.fit(inference="textbook")
    assert fit.tvalues["x0"] > 50 and fit.pvalues["x0"] < 1e-250
    assert 1 < np.ptp(fit.conf_int().loc["x0"]) / np.ptp(textbook.conf_int().loc["x0"]) < 1.1


def test_offsets_weights_and_chunks_change_nothing():
    data = rows(5).assign(w=np.tile([1.0, 2.0], 30))
    expected = esl.stepwise("y ~ .", data, weights="w").fit().pvalues[1:]
    for other in (data.assign(x0=data.x0 + 1e7, y=data.y + 1e7), lambda: [data[:25], data[25:]]):
        assert_close(esl.stepwise("y ~ .", other, weights="w").fit().pvalues[1:], expected, 1e-3)


def test_a_saved_fit_keeps_its_tests(tmp_path):
    for fit in (
        esl.best_subset("y ~ .", rows()).fit(),
        esl.lasso("y ~ .", rows()).fit(lam=9).refit(),
    ):
        copy = pickle.loads(pickle.dumps(fit))
        fit.save(tmp_path / "fit")
        for other in (copy, esl.load(tmp_path / "fit")):
            assert_close(other.coef_table(0.1), fit.coef_table(0.1))
            assert "among samples that choose" in words(other.summary())


def test_with_no_spare_rows_the_table_points_to_refit():
    fit = esl.stepwise("y ~ .", rows(count=12, columns=15)).fit(size=2)
    assert fit.pvalues.isna().all() and fit.bse.notna().all() and np.isnan(fit.f_pvalue)
    assert "refit(other_rows)" in words(fit.summary())


def test_refit_on_other_rows_is_plain_least_squares():
    first, second = (rows(seed).assign(w=np.tile([1.0, 3.0], 30)) for seed in (0, 1))
    for model in (esl.stepwise, esl.lasso, esl.elastic_net):
        fit = model("y ~ np.exp(x0) + x1 + x2", first, weights="w").fit(select="bic")
        expected = esl.ols(f"y ~ {' + '.join(fit.terms)}", second, weights="w").fit()
        assert type(fit.refit(second)) is esl.OLSResults
        assert_close(fit.refit(second).coef_table(), expected.coef_table())
    with pytest.raises(EslLinearError, match="only when you give refit new data"):
        fit.refit(second, inference="textbook")


def test_the_refit_of_a_lasso_leaves_out_the_dummies_that_it_did():
    data = rows(3, (0.8,)).assign(g=list("abc") * 20).eval("y = y + 2 * (g == 'c')")
    lasso = esl.lasso("y ~ x0 + g", data).fit(lam=12)
    assert lasso.params["g[T.b]"] == 0 != lasso.params["g[T.c]"]
    fit, expected = lasso.refit(), esl.ols("y ~ I(g == 'c') + x0", data).fit()
    assert_close(fit.rss, expected.rss)
    assert_close(fit.bse["x0"], expected.bse["x0"])
    assert fit.params["g[T.b]"] == 0 and fit.pvalues["g[T.c]"] < 0.01
    assert "left out 'g[T.b]' (fixed at 0, with no test)" in words(fit.summary())

    def row_of_b(*fits):
        lines = str(esl.summary_col(fits, notes=False, float_format="%.2f")).splitlines()
        return [line.split()[1:] for line in lines if line.startswith("g[T.b]")]

    full = esl.ols("y ~ x0 + g", data).fit()
    assert row_of_b(fit) == []
    assert row_of_b(fit, full) == [[f"{full.params['g[T.b]']:.2f}"]]
    table = str(esl.summary_col([fit, full], notes=False))
    assert table.index("g[T.b]") < table.index("x0")  # beside the factor's other dummy
