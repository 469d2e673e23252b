"""Sandwich covariances: their definitions, awkward clusters, and rows of leverage 1."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from esl_linear import OLS, EslLinearError, EslLinearWarning, add_constant, anova, ols
from esl_linear._data import table
from tests.inference.cases import OPTIONS, by_cluster, with_clusters
from tests.support import assert_close, correlated

ROBUST = [kind for kind in OPTIONS if kind != "nonrobust"]


def kernel(kind, frame, leverage, rank):
    """K such that the meat is Σᵢⱼ Kᵢⱼ sᵢsⱼᵀ."""
    n = len(frame)

    def same(*names):
        codes = frame.groupby(list(names)).ngroup().to_numpy()
        count = codes.max() + 1
        return (codes[:, None] == codes) * count / (count - 1) * (n - 1) / (n - rank)

    return {
        "HC1": np.eye(n) * n / (n - rank),
        "HC2": np.diag(1 / (1 - leverage)),
        "HC3": np.diag(1 / (1 - leverage) ** 2),
        "cluster": same("nest"),
        "two_way": same("nest") + same("day") - same("nest", "day"),
        "HAC": np.maximum(1 - np.abs(np.arange(n)[:, None] - np.arange(n)) / 5, 0),
    }[kind]


@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(["HC1", "HC2", "HC3", "cluster", "two_way", "HAC"]),
    block=st.integers(3, 200),
)
def test_each_covariance_is_its_double_sum_whatever_the_blocks(seed, kind, block):
    rng = np.random.default_rng(seed)
    frame = with_clusters(correlated(250, 3, seed))
    frame["y"] += rng.normal(size=30)[frame["nest"]]
    frame.loc[rng.integers(250, size=5), "x1"] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "BLOCK_ROWS", block)
        fit = ols("y ~ x0 + x1 + x2", frame, weights="w0").fit(**OPTIONS[kind])
    used = frame.dropna().query("w0 > 0")
    root = np.sqrt(used["w0"].to_numpy())
    x = add_constant(used[["x0", "x1", "x2"]].to_numpy()) * root[:, None]
    solver, y = np.linalg.pinv(x), used["y"].to_numpy() * root
    scores = solver * (y - x @ solver @ y)
    expected = scores @ kernel(kind, used, np.diag(x @ solver), 4) @ scores.T
    assert_close(fit.cov_params(), expected, atol=1e-12)


@pytest.mark.parametrize("kind", ROBUST)
def test_offsets_units_and_the_scale_of_weights_change_no_score(kind):
    frame = with_clusters(correlated(300, 2)).round()
    moved = frame.assign(x0=frame["x0"] + 1.7e9, x1=frame["x1"] * 1e-16, y=frame["y"] * 1e20)
    first = ols("y ~ x0 + x1", frame, weights="w0").fit(**OPTIONS[kind])
    second = ols("y ~ x0 + x1", moved, weights=frame["w0"] * 1e-30).fit(**OPTIONS[kind])
    assert_close(second.zscores[1:], first.zscores[1:], rtol=1e-12)
    assert_close(second.fvalue, first.fvalue, rtol=1e-12)


@pytest.mark.parametrize("kind", ["HC3", "cluster", "HAC"])
def test_no_array_of_the_designs_size_is_made(kind):
    def peak(rows):
        frame = correlated(rows, 40).assign(nest=np.arange(rows) % 500)
        model = ols("y ~ . - nest", frame)
        tracemalloc.start()
        try:
            model.fit(**OPTIONS[kind])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(80_000) - peak(30_000) < 0.2 * 50_000 * 40 * 8


def test_every_test_and_interval_uses_the_fits_covariance(d):
    fit = ols("y ~ x + z", d).fit(**by_cluster("cl"))
    cov, row = fit.cov_params().to_numpy(), np.array([1, 2.0, 3.0])
    sd = np.sqrt(row @ cov @ row)
    assert_close(fit.t_test(row).sd, [sd])
    prediction = fit.get_prediction({"x": 2, "z": 3}).summary_frame().iloc[0]
    assert_close(prediction["mean_ci_upper"] - prediction["mean"], stats.t.isf(0.025, 5) * sd)
    test = fit.f_test("z = 0")
    assert_close([test.fvalue, test.pvalue], [fit.zscores["z"] ** 2, fit.pvalues["z"]])
    assert "cluster-robust, with 6 clusters" in " ".join(str(fit.summary()).split())


def test_use_t_false_gives_the_normal(d):
    fit = ols("y ~ z", d).fit(cov_type="HC1", use_t=False)
    assert_close(fit.pvalues, 2 * stats.norm.sf(fit.zscores.abs()))
    assert_close(fit.conf_int()[1], fit.params + stats.norm.isf(0.025) * fit.bse)


@pytest.mark.parametrize(
    "labels",
    [
        lambda cl: "cl",
        lambda cl: ["cl"],
        lambda cl: cl.iloc[::-1],
        lambda cl: cl.to_numpy(),
        lambda cl: cl.tolist(),
        lambda cl: cl.to_frame(),
        lambda cl: cl.astype(str),
        lambda cl: cl / 7,
        lambda cl: cl.astype("int64[pyarrow]"),
        lambda cl: pd.Categorical(cl, categories=range(50)),
        lambda cl: pd.to_datetime(cl),
        lambda cl: pd.MultiIndex.from_arrays([cl // 2, cl % 2]),
        lambda cl: cl + 2**62,
        lambda cl: cl.astype(object) + 2**70,
        lambda cl: cl.map(lambda label: Decimal(10**20 + label)),
    ],
)
def test_clusters_may_be_given_in_any_form(d, labels):
    assert_close(ols("y ~ x", d).fit(**by_cluster(labels(d["cl"]))).bse["x"], 0.203522, rtol=3e-6)
    d.loc[2, "x"] = np.nan
    assert_close(ols("y ~ x", d).fit(**by_cluster(labels(d["cl"]))).bse["x"], 0.209427, rtol=3e-6)


def test_labels_are_needed_only_for_the_rows_used(d):
    d.loc[2, "x"] = np.nan
    kept = d["cl"].drop(2)
    for groups in (kept, kept.to_numpy(), d["cl"].where(d.index != 2)):
        assert_close(ols("y ~ x", d).fit(**by_cluster(groups)).bse["x"], 0.209427, rtol=3e-6)


def test_two_ways_may_be_given_in_any_form():
    frame = with_clusters(correlated(300, 1))
    both, model = frame[["nest", "day"]], OLS(frame["y"], add_constant(frame["x0"]))
    expected = ols("y ~ x0", frame).fit(**OPTIONS["two_way"]).bse
    for groups in (both, both.to_numpy(), (frame["day"], frame["nest"].to_numpy())):
        assert_close(model.fit(**by_cluster(groups)).bse, expected)


def test_editing_the_labels_after_the_fit_changes_nothing(d):
    labels = d["cl"].to_numpy().copy()
    fit = ols("y ~ x + z", d).fit(**by_cluster(labels))
    labels[:12] = 0
    assert fit.reset() == ols("y ~ x + z", d).fit(**by_cluster("cl")).reset()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (by_cluster([np.nan, *range(23)]), "missing for 1 row used, first for row 0"),
        (by_cluster(["a"] * 23 + [None]), "first for row 23"),
        (by_cluster(pd.Series(range(20))), "missing for 4 rows"),
        (by_cluster(np.zeros(24)), "one cluster"),
        (by_cluster(["cl", np.zeros(24)]), "one cluster"),
        (by_cluster(range(5)), "each of the 24 rows"),
        (by_cluster("cll"), "Did you mean 'cl'"),
        (by_cluster(["cl", "g", "h"]), "one-way or two-way"),
        ({"cov_type": "cluster"}, "needs cov_kwds"),
        ({"cov_kwds": {"groups": "cl"}}, "Use cov_type='cluster'"),
        ({"cov_type": "HC4"}, "'HC3'"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlag": 2}}, "Did you mean 'maxlags'"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 24}}, "from 0 to 23"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 1.5}}, "whole number"),
        ({"cov_type": "HC3", "use_t": "no"}, "True or False"),
    ],
)
def test_bad_options_are_errors(d, options, message):
    with pytest.raises(EslLinearError, match=message):
        ols("y ~ x", d).fit(**options)


def test_misspelt_options_are_errors(d):
    model = ols("y ~ x", d)
    with pytest.raises(TypeError, match="covtype"):
        model.fit(covtype="HC3")
    with pytest.raises(TypeError, match="type"):
        anova(model.fit(), type=2)
    with pytest.raises(EslLinearError, match="alpha=0.05"):
        model.fit().conf_int(95)


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
@pytest.mark.filterwarnings("ignore:A standard error is NaN")
def test_a_row_of_leverage_one_costs_only_its_own_coefficient(d, kind):
    d["alone"] = (d.index == 0) * 1.0
    with pytest.warns(EslLinearWarning, match="'alone' is NaN.*leverage 1"):
        fit = ols("y ~ x + alone", d).fit(cov_type=kind)
    without = ols("y ~ x", d[1:]).fit(cov_type=kind)
    assert_close(fit.bse, [*without.bse, None])
    assert_close(fit.f_test("x = 0").fvalue, without.fvalue)
    assert fit.get_prediction().summary_frame()["mean_se"].isna().tolist() == [True] + [False] * 23
    with pytest.warns(EslLinearWarning, match="no F-test"):
        assert np.isnan(fit.fvalue)


def test_a_negative_two_way_variance_is_nan(d):
    with pytest.warns(EslLinearWarning, match=r"'g\[T.b\]' is NaN.*negative"):
        fit = ols("y ~ x + z + g", d).fit(**by_cluster(["cl", "h"]))
    assert fit.bse.isna().tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("gap", [0, 1e9, 1e12])
def test_rounding_error_does_not_pass_for_a_variance(d, gap):
    d["y"] += gap * d["cl"]
    with pytest.warns(EslLinearWarning, match="variance is zero"):
        fit = ols("y ~ C(g)", d.assign(g=d.cl)).fit(**by_cluster("cl"), inference="textbook")
    assert fit.pvalues.isna().all()


def test_an_f_test_beyond_the_covariances_rank_has_no_figure(d):
    fit = ols("y ~ x + z + k + w", d).fit(**by_cluster("g"))
    assert fit.f_test("x = 0, z = 0").fvalue > 0
    with pytest.warns(EslLinearWarning, match="3 constraints.*rank 2"):
        test = fit.f_test("x = 0, z = 0, k = 0")
    assert np.isnan([test.fvalue, test.pvalue]).all()
    assert "no F-test" in str(fit.summary())


@pytest.mark.parametrize(
    "other", [{}, {"cov_type": "HC3"}, by_cluster("g"), by_cluster(np.arange(24) % 6)]
)
def test_fits_with_different_covariances_cannot_be_compared(d, other):
    with pytest.raises(EslLinearError, match="different covariances"):
        anova(ols("y ~ x", d).fit(**by_cluster("cl")), ols("y ~ x + z", d).fit(**other))


def test_renaming_the_clusters_does_not_stop_a_comparison(d):
    small = ols("y ~ x", d).fit(**by_cluster((9 - d["cl"]).astype(str)))
    large = ols("y ~ x + z", d).fit(**by_cluster("cl"))
    assert_close(anova(small, large).loc[1, "Pr(>F)"], large.pvalues["z"])


@pytest.mark.parametrize("groups", ["cl", ["cl", "k"]])
def test_a_fit_in_memory_and_one_on_chunks_cluster_alike(d, groups):
    small, large = (ols(formula, d).fit(**by_cluster(groups)) for formula in ("y ~ z", "y ~ z + x"))
    chunked = ols("y ~ z + x", lambda: [d[:7], d[7:]]).fit(**by_cluster(groups))
    assert_close(anova(small, chunked)["F"], anova(small, large)["F"], rtol=1e-10)
