"""The note on coefficients that rest on few clusters."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import load, ols, summary_col, wls

ONE, FEW = "mainly on one cluster", "on few clusters"


def panel(treated, states=40, periods=6):
    rng = np.random.default_rng(0)
    state, year = np.divmod(np.arange(states * periods), periods)
    d = pd.DataFrame({"state": state, "year": year, "ever": 1 * (state < treated)})
    d["x"], d["w"] = rng.normal(size=len(d)), rng.uniform(1, 3, len(d))
    d["y"] = rng.normal(size=len(d)) + rng.normal(size=states)[state]
    return d.assign(policy=d.ever * (year >= periods // 2))


def clustered(formula, data, by="state"):
    return ols(formula, data).fit(cov_type="cluster", cov_kwds={"groups": by})


def text(printable):
    return " ".join(str(printable).split())


@pytest.mark.parametrize("treated", [1, 39])
@pytest.mark.parametrize(
    "formula",
    ["y ~ ever + x", "y ~ policy + x + C(state) + C(year)", "y ~ policy + x | state + year"],
)
def test_one_treated_or_one_control_has_no_remedy_but_a_placebo(formula, treated):
    said = text(clustered(formula, panel(treated)).summary())
    assert f"of '{formula.split()[2]}'" in said and ONE in said
    assert "neither CR2 nor the wild bootstrap" in said and "placebo" in said and FEW not in said


def test_the_effective_number_is_that_of_the_weighted_partial_residuals():
    d = panel(4)
    root = np.sqrt(d.w.to_numpy())
    others, ever = np.column_stack([root, root * d.x]), root * d.ever.to_numpy()
    shares = np.bincount(
        d.state, (ever - others @ np.linalg.lstsq(others, ever, rcond=None)[0]) ** 2
    )
    fit = wls("y ~ ever + x", d, weights="w").fit(cov_type="cluster", cov_kwds={"groups": "state"})
    said = text(fit.summary())
    assert (
        f"'ever' rests {FEW}, in effect {shares.sum() ** 2 / (shares @ shares):.1f} of the 40"
        in said
    )
    assert "cov_type='CR2' or wild_bootstrap()" in said and ONE not in said


@pytest.mark.parametrize("treated", [10, 20])
@pytest.mark.parametrize(
    "formula",
    ["y ~ ever * x", "y ~ policy + C(state) + C(year)", "y ~ policy | state + year", "y ~ 1"],
)
def test_balanced_designs_have_no_note(formula, treated):
    said = text(clustered(formula, panel(treated)).summary())
    assert ONE not in said and FEW not in said


def test_other_dummies_share_one_note_and_do_not_hide_the_treatment():
    d = panel(1)
    said = text(clustered("y ~ C(pair) + policy", d.assign(pair=d.state // 2)).summary())
    assert f"'policy' rests {ONE}" in said and said.count(FEW) == 1


def test_two_ways_name_the_way_with_few():
    said = text(clustered("y ~ x", panel(0, periods=4), ["state", "year"]).summary())
    assert "of the 4," in said and "clustered by year alone" in said


@pytest.mark.parametrize("by", ["state", ["state", "year"]])
@pytest.mark.parametrize("treated", [1, 3])
def test_chunks_and_saved_fits_say_the_same(treated, by, tmp_path):
    d = panel(treated, periods=12).sample(frac=1, random_state=0)
    fit = clustered("y ~ ever + x", d, by)
    chunked = clustered("y ~ ever + x", lambda: (d[i : i + 50] for i in range(0, 480, 50)), by)
    assert chunked._fit.few_clusters == fit._fit.few_clusters
    fit.save(tmp_path / "fit")
    assert "'ever' rests" in text(fit.summary())
    assert text(load(tmp_path / "fit").summary()) == text(fit.summary())


def test_a_table_speaks_only_of_the_rows_that_it_shows():
    fit = clustered("y ~ ever + x", panel(1))
    assert ONE in text(summary_col([fit]))
    assert ONE not in text(summary_col([fit], keep=["x"]))


@pytest.mark.parametrize("treated", [1, 3])
def test_cr2_has_a_note_only_where_it_fails_too(treated):
    fit = ols("y ~ policy | state + year", panel(treated)).fit(cov_type="CR2", cluster="state")
    said = text(fit.summary())
    assert (ONE in said) == (treated == 1) and FEW not in said
