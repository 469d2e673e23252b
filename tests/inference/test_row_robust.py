"""cov_type="robust": HC2 with Bell and McCaffrey's degrees of freedom."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from esl_linear import iv, load, ols
from tests.support import assert_close, reference, words


@pytest.fixture
def birds(penguins):
    d = penguins.dropna()[::3].reset_index(drop=True)
    return d.assign(
        y=d.body_mass_g,
        x=d.bill_length_mm,
        z=d.flipper_length_mm,
        site=d.species.astype(str) + d.island.astype(str) + d.year.astype(str),
        one=1.0,
        varying=d.bill_depth_mm - 12,
        three=(d.index < 3) * 1.0,
        first=(d.index < 1) * 1.0,
        row=d.index,
    )


def figures(fit, names):
    joint = fit.f_test(", ".join(f"{name} = 0" for name in names))
    return [*fit.bse[names], *fit.pvalues[names], joint.fvalue, joint.df_denom, joint.pvalue]


def df_of(fit, name):
    return fit.f_test(f"{name} = 0").df_denom


@pytest.mark.filterwarnings("ignore:.*'first'")
@pytest.mark.parametrize("case", reference("row_robust"), ids=lambda c: c["terms"] + c["weights"])
def test_it_equals_clubsandwich_with_dummies_or_absorbed_effects(birds, case):
    names = case["terms"].split(" + ")[:2]
    for terms in {case["terms"], case["terms"].replace("+ site", "| site")}:
        fit = ols(f"y ~ {terms}", birds, weights=case["weights"]).fit(cov_type="robust")
        assert_close(figures(fit, names), [*case["se"], *case["p"], *case["joint"]], 1e-7)
        assert_close([df_of(fit, name) for name in names], case["df"], 1e-7)


@pytest.mark.parametrize("formula", ["y ~ x + three", "y ~ x + three | site"])
def test_chunks_dask_and_a_saved_fit_agree(birds, formula, tmp_path):
    fit = ols(formula, birds).fit(cov_type="robust")
    for rows in (
        lambda: [birds[:2], birds[2:60], birds[60:]],
        dd.from_pandas(birds, npartitions=3),
    ):
        other = ols(formula, rows).fit(cov_type="robust")
        assert_close(figures(other, ["x", "three"]), figures(fit, ["x", "three"]))
    fit.save(tmp_path / "fit")
    assert words(load(tmp_path / "fit").summary()) == words(fit.summary())


def test_instruments_take_it_as_a_cluster_for_each_row(birds):
    model = iv("y ~ three | x ~ z + varying", birds)
    fits = model.fit(cov_type="robust"), model.fit(cluster="row")
    assert_close(*(fit.conf_int() for fit in fits), 1e-7)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(["y ~ x + z", "y ~ x + z | g"]))
def test_counts_equal_repeated_rows_with_a_cluster_for_each(seed, formula):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.standard_t(3, size=(15, 3)), columns=list("yxz"))
    d = d.assign(g=d.index % 3, n=rng.integers(1, 4, 15), w=rng.uniform(1, 3, 15))
    fit = ols(formula, d, weights="w", freq_weights="n").fit(cov_type="robust")
    rows = d.loc[d.index.repeat(d.n)].reset_index(drop=True)
    expected = ols(formula, rows, weights="w").fit(cluster=rows.index.to_numpy())
    assert_close(figures(fit, ["x", "z"]), figures(expected, ["x", "z"]), 1e-6)


def test_three_treated_rows_among_many_have_two_degrees_of_freedom():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"y": rng.normal(size=30_000), "x": rng.normal(size=30_000)})
    d["treated"] = (d.index < 3) * 1.0
    fit = ols("y ~ x + treated", d).fit(cov_type="robust")
    assert df_of(fit, "treated") == pytest.approx(2, rel=1e-3)
    assert df_of(fit, "x") == pytest.approx(fit.df_resid, rel=1e-2)
    assert_close(fit.bse, ols("y ~ x + treated", d).fit(cov_type="HC2").bse)


@pytest.mark.parametrize("outlier", [30, 100, 300])
def test_the_bound_of_a_large_fit_is_near_the_exact_figure_for_an_outlier(outlier, monkeypatch):
    d = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 2)), columns=["y", "x"])
    d.loc[0, "x"] = outlier
    exact = df_of(ols("y ~ x", d).fit(cov_type="robust"), "x")
    monkeypatch.setattr("esl_linear._inference.covariance.heteroscedastic._MOST_EXACT_ROWS", 0)
    assert df_of(ols("y ~ x", d).fit(cov_type="robust"), "x") == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("country", ["AD", "LI"])  # the reference level, and another
def test_a_level_with_one_row_is_named_and_merging_it_works(birds, country):
    data = birds.assign(country=np.where(birds.index % 2, "DE", "FR"))
    data.loc[0, "country"] = country
    with pytest.warns(UserWarning, match=f"country has only one row at '{country}'"):
        ols("y ~ x + country", data).fit(cov_type="robust")
    merged = ols("y ~ x + country", data.replace({"country": {country: "DE"}}))
    assert merged.fit(cov_type="robust").bse.notna().all()


def test_a_fit_too_wide_to_hold_rows_still_gives_the_two_sample_test(monkeypatch):
    monkeypatch.setattr("esl_linear._inference.covariance.heteroscedastic._MOST_CELLS", 100)
    d = pd.DataFrame({"y": np.random.default_rng(0).normal(size=120), "g": np.arange(120) // 6})
    fit = ols("y ~ C(g)", d).fit(cov_type="robust")
    assert_close(fit.pvalues.iloc[1], stats.ttest_ind(d.y[:6], d.y[6:12]).pvalue)
    assert 0 < fit.f_pvalue < 1
