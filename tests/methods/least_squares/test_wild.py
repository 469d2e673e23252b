"""The wild cluster bootstrap, against refitting every draw and the wildboottest package."""

import numpy as np
import patsy
import pytest
from scipy import linalg

import esl_linear as esl
from esl_linear import EslLinearError
from esl_linear._methods.least_squares import wild_bootstrap
from tests.reference.wild import clustered_rows
from tests.support import assert_close, reference

BY_CL = {"cov_type": "cluster", "cov_kwds": {"groups": "cl"}}


def refitted(rows, columns, null, reps, weights=None):
    """The p-value for the coefficient of x, from least squares on every draw."""
    design = patsy.dmatrix(columns, rows, return_type="dataframe")
    root = np.sqrt(rows[weights].to_numpy()) if weights else np.ones(len(rows))
    x, y, j = design.to_numpy() * root[:, None], rows["y"].to_numpy() * root, design.columns == "x"
    others, cl = linalg.orth(x[:, ~j]), rows["cl"].to_numpy()
    resid = y - null * x[:, j][:, 0]
    resid -= others @ (others.T @ resid)
    draws = np.vstack([np.ones(cl.max() + 1), *wild_bootstrap.draws(cl.max() + 1, reps, 0)])
    responses, inverse = (y - resid)[:, None] + resid[:, None] * draws.T[cl], linalg.pinv(x)
    coefs = inverse @ responses
    scores = (np.eye(cl.max() + 1)[cl].T * inverse[j]) @ (responses - x @ coefs)
    t = np.abs(coefs[j][0] - null) / np.linalg.norm(scores, axis=0)
    return np.mean(t[1:] >= t[0] * (1 - 1e-11))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("clusters", "reps"), [(5, 999), (12, 4096), (20, 999)])
@pytest.mark.parametrize("absorbed", ["", "cl", "a", "cl + a", "a + b", "a + cl + b"])
def test_it_equals_a_refit_of_every_draw(absorbed, clusters, reps, weights):
    rows = clustered_rows(clusters)
    model = esl.ols("y ~ x + z" + f" | {absorbed}" * bool(absorbed), rows, weights=weights)
    fit = model.fit(**BY_CL)
    test = fit.wild_bootstrap("x = 0.1", reps=reps, alpha=0.1)
    columns = " + ".join(["x + z", *(f"C({name})" for name in absorbed.split(" + ") if name)])
    assert test.pvalue == refitted(rows, columns, 0.1, reps, weights)
    assert_close(test.statistic, fit.t_test("x = 0.1").tvalue[0])
    for end, step in zip(test.conf_int(), [1e-5, -1e-5]):
        inside, outside = (refitted(rows, columns, end + s, reps, weights) for s in (step, -step))
        assert outside <= 0.1 < inside


@pytest.mark.parametrize(("bar", "dummies"), [("", ""), (" | a", " + C(a)")])
def test_constraints_hold_in_every_draw(bar, dummies):
    rows = clustered_rows(9)
    fit = esl.ols("y ~ x + z + w" + bar, rows).fit_constrained("z + w = 1", **BY_CL)
    expected = refitted(rows.assign(y=rows.y - rows.w), "x + I(z - w)" + dummies, 0, 999)
    assert fit.wild_bootstrap("x", reps=999).pvalue == expected
    with pytest.raises(EslLinearError, match="constraints fix"):
        fit.wild_bootstrap("z + w = 0")


@pytest.mark.parametrize("clusters", [8, 12, 30])
def test_it_agrees_with_wildboottest(clusters):
    theirs = reference("wild")[str(clusters)]
    fit = esl.ols("y ~ x + z", clustered_rows(clusters)).fit(**BY_CL)
    test, p = fit.wild_bootstrap("x", reps=199_999), theirs["p-value"]
    assert_close(test.statistic, theirs["statistic"], rtol=1e-10)
    if clusters == 12:  # both enumerate, but it leaves the two ties to rounding
        assert test.reps == 4096 and (test.pvalue - p) * 4096 in (0, 2)
    else:
        assert abs(test.pvalue - p) < 4 * np.sqrt(2 * p * (1 - p) / test.reps)


def test_ties_count_however_large_or_small_t_is():
    fit = esl.ols("y ~ x + z", clustered_rows(12)).fit(**BY_CL)
    assert {fit.wild_bootstrap(f"x = {10.0**k}").pvalue for k in range(2, 14)} == {2 / 4096}
    assert fit.wild_bootstrap(([0, 1, 0], fit.params["x"])).pvalue == 1
    assert fit.wild_bootstrap("x").conf_int(1e-4).tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | cl + a"])
@pytest.mark.parametrize("form", ["shuffled", "chunks", "dask"])
def test_draws_depend_on_neither_order_nor_chunks(formula, form):
    rows = clustered_rows(15).assign(cl=lambda rows: "c" + rows["cl"].astype(str))
    rows.loc[3, "x"] = np.nan
    data = mixed = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    if form == "chunks":
        data = lambda: (mixed[i : i + 20] for i in range(0, len(mixed), 20))  # noqa: E731
    if form == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(mixed, npartitions=3)
    first, second = (esl.ols(formula, d).fit(**BY_CL).wild_bootstrap("x") for d in (rows, data))
    assert first.pvalue == second.pvalue
    assert_close(first.conf_int(), second.conf_int())


def test_labels_of_mixed_types_have_an_order():
    rows = clustered_rows(8)
    rows["cl"] = [label if label % 2 else f"c{label}" for label in rows["cl"]]
    tests = [esl.ols("y ~ x", d).fit(**BY_CL).wild_bootstrap("x") for d in (rows, rows[::-1])]
    assert tests[0].pvalue == tests[1].pvalue


def test_the_weights_have_their_values_and_follow_the_seed():
    webb, other = (np.vstack(list(wild_bootstrap.draws(11, 9999, seed))) for seed in (0, 1))
    assert_close(np.unique(webb) ** 2, [1.5, 1, 0.5, 0.5, 1, 1.5])
    assert webb.shape == (9999, 11) and (webb != other).any() and abs(webb.mean()) < 0.02
    assert len(np.unique(np.vstack(list(wild_bootstrap.draws(13, 8192, 0))), axis=0)) == 8192
    assert np.vstack(list(wild_bootstrap.draws(13, 8191, 0))).shape == (8191, 13)


def test_it_prints_what_it_did():
    fit = esl.ols("y ~ x + z", clustered_rows(30)).fit(**BY_CL)
    text = " ".join(repr(fit.wild_bootstrap("x = 9", reps=100, alpha=0.1)).split())
    for part in ("x = 9", "100 draws of Rademacher", "30 clusters", "<0.01", "[0.05"):
        assert part in text


def test_what_cannot_be_done_says_why(tmp_path, monkeypatch):
    rows = clustered_rows(12)
    model = esl.ols("y ~ x + z | a", rows)
    fit = model.fit(**BY_CL)
    fit.save(tmp_path / "fit")
    monkeypatch.setattr(wild_bootstrap, "_MOST_CELLS", 40)
    for other, message in [
        (model.fit(), "needs clusters"),
        (model.fit(cov_type="cluster", cov_kwds={"groups": ["cl", "b"]}), "one-way"),
        (esl.load(tmp_path / "fit"), "saved fit"),
        (esl.ridge("y ~ x + z", rows).fit(lam=1), "least squares only"),
        (fit, "48 cells"),
    ]:
        with pytest.raises(EslLinearError, match=message):
            other.wild_bootstrap("x")
    with pytest.raises(EslLinearError, match="one constraint"):
        fit.wild_bootstrap("x = 0, z = 0")
    for name, value in [("reps", 0), ("seed", -1), ("alpha", 5)]:
        with pytest.raises(EslLinearError, match=name):
            fit.wild_bootstrap("x", **{name: value})


def test_a_cr2_fit_gets_the_usual_statistic_and_says_so():
    model = esl.ols("y ~ x + z | a", clustered_rows(12), weights="w")
    usual, test = (
        model.fit(cov_type=k, cluster="cl").wild_bootstrap("x") for k in ("cluster", "CR2")
    )
    assert (test.statistic, test.pvalue) == (usual.statistic, usual.pvalue)
    assert "CR1" in repr(test) and "CR1" not in repr(usual)
