"""If each cluster has its own effect, no residual shows how much the overall level varies."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from esl_linear import load, ols
from esl_linear.errors import EslLinearWarning
from tests.support import assert_close, words


@pytest.fixture(scope="module")
def ratings():
    """One row in twenty is flagged, so the slope is most of that mean's classical variance."""
    rng = np.random.default_rng(0)
    user = np.arange(1600) // 40
    flag = rng.random(1600) < 0.05
    y = rng.normal(size=40)[user] + flag + rng.normal(size=1600)
    return pd.DataFrame({"user": user, "flag": flag, "y": y})


@pytest.mark.filterwarnings("ignore:The standard error")
@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster"}])
@pytest.mark.parametrize("effects", ["| user", "+ C(user)"])
def test_means_have_no_standard_error_but_their_difference_has(ratings, effects, options):
    model = ols(f"y ~ flag {effects}", ratings)
    fit = model.fit(cluster="user", **options)
    means = fit.marginal_means("flag")
    with pytest.warns(EslLinearWarning, match="no confidence interval.*means over fixed effects"):
        assert means.summary_frame()["std err"].isna().all()
    assert "means over fixed effects" in words(means)
    assert_close(means.compare().summary_frame()["std err"], [fit.bse["flag[T.True]"]])
    textbook = model.fit(cluster="user", inference="textbook").marginal_means("flag")
    assert textbook.summary_frame()["std err"].notna().all()


@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster"}])
def test_a_second_and_finer_clustering_does_not_bring_them_back(ratings, options):
    data = ratings.assign(film=np.arange(1600) % 1100)
    fit = ols("y ~ flag | user", data).fit(cluster=["user", "film"], **options)
    with pytest.warns(EslLinearWarning, match="no confidence interval"):
        assert fit.marginal_means("flag").summary_frame()["std err"].isna().all()


def test_without_those_effects_the_means_have_standard_errors(ratings):
    means = ols("y ~ flag", ratings).fit(cluster="user").marginal_means("flag")
    assert means.summary_frame()["std err"].notna().all()


def test_a_loaded_fit_withholds_them_too(ratings, tmp_path):
    ols("y ~ flag | user", ratings).fit(cluster="user").save(tmp_path / "fit")
    means = load(tmp_path / "fit").marginal_means("flag")
    with pytest.warns(EslLinearWarning, match="no confidence interval"):
        assert means.summary_frame()["std err"].isna().all()


def test_a_ratio_says_why_it_has_no_interval_and_its_remedy_works(ratings):
    positive = ratings.assign(y=ratings.y + 20)
    plain, logged = (
        ols(f"{y} ~ flag | user", positive).fit(cluster="user") for y in ("y", "log(y)")
    )
    ratio = plain.marginal_means("flag").compare(ratio=True)
    assert "needs the standard error of its denominator" in words(ratio)
    ratio = logged.marginal_means("flag", scale="response").compare()
    limits = np.exp(logged.conf_int().loc["flag[T.True]"])
    assert_close(ratio.summary_frame()[["lower", "upper"]].iloc[0].to_numpy(), limits.to_numpy())


def test_a_plot_says_that_it_has_no_intervals(ratings):
    ax = Figure().subplots()
    ols("y ~ flag | user", ratings).fit(cluster="user").plot_effect("flag", ax=ax)
    texts = " ".join(note.offsetbox.get_text() for note in ax.artists)
    assert "the mean has no standard error" in " ".join(texts.split())
