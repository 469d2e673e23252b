"""Serial correlation, the short form of clusters, and levels of the index as columns."""

import dask.dataframe as dd
import numpy as np
import pytest

import esl_linear as esl
from esl_linear import EslLinearError
from esl_linear._inference.covariance.hac import usual_lags
from tests.support import assert_close


def by_regression(data, lags, root):
    """The test as its definition has it."""
    x = np.column_stack([np.ones(len(data)), data[["x", "z"]]]) * root[:, None]
    y = data["y"].to_numpy() * root
    e = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    both = np.column_stack([x, *(np.append(np.zeros(k), e[:-k]) for k in range(1, lags + 1))])
    fitted = both @ np.linalg.lstsq(both, e, rcond=None)[0]
    return len(e) * (fitted @ fitted) / (e @ e)


def test_breusch_godfrey_is_lmtests(d):
    test = esl.ols("y ~ x + z", d).fit().breusch_godfrey(2)
    assert (test.statistic, test.df) == (pytest.approx(20.3766, abs=5e-5), 2)


@pytest.mark.parametrize("size", [1, 2, 5, 24])
@pytest.mark.parametrize("lags", [1, 3, 7])
def test_breusch_godfrey_reaches_across_chunks(d, lags, size):
    model = esl.ols("y ~ x + z", lambda: (d[i : i + size] for i in range(0, 24, size)), weights="w")
    expected = by_regression(d, lags, np.sqrt(d["w"].to_numpy()))
    assert_close(model.fit().breusch_godfrey(lags).statistic, expected)


def test_breusch_godfrey_refuses_what_it_cannot_test(d):
    with pytest.raises(EslLinearError, match="lags"):
        esl.ols("y ~ x", d).fit().breusch_godfrey(0)
    with pytest.raises(EslLinearError, match="Cluster by the unit"):
        esl.ols("y ~ x | cl", d).fit().breusch_godfrey()


def test_textbook_hac_has_the_usual_lags_and_says_so(d):
    assert [usual_lags(n) for n in (1, 24, 99, 100, 51_199, 51_200)] == [0, 2, 3, 4, 15, 16]
    model = esl.ols("y ~ x", d)
    fit = model.fit(cov_type="HAC", inference="textbook")
    assert_close(fit.bse, model.fit(cov_type="HAC", cov_kwds={"maxlags": 2}).bse)
    assert "2 lags in the order of the rows" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("groups", ["cl", ["cl", "k"]])
def test_textbook_cluster_is_short_for_the_long_form(d, groups):
    model = esl.ols("y ~ z", d.assign(k=np.arange(24) % 12))
    long = model.fit(cov_type="cluster", cov_kwds={"groups": groups}, inference="textbook")
    assert str(model.fit(cluster=groups, inference="textbook").summary()) == str(long.summary())
    with pytest.raises(EslLinearError, match="does not go with"):
        model.fit(cluster=groups, cov_type="HC1")
    with pytest.raises(EslLinearError, match="both give"):
        model.fit(cluster=groups, cov_kwds={"groups": groups}, inference="textbook")


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x:C(cl) + I(w**2)", "y ~ x | cl + g"])
def test_levels_of_the_index_serve_as_columns(d, formula):
    indexed = d.set_index(["cl", "g", "w"])
    expected = esl.ols(formula, d, weights="w").fit(cluster="h")
    for data in (indexed, lambda: (indexed[:9], indexed[9:])):
        fit = esl.ols(formula, data, weights="w").fit(cluster="h")
        assert_close(fit.params, expected.params)
        assert_close(fit.predict(indexed).to_numpy(), expected.predict(d).to_numpy())


def test_the_index_gives_clusters_and_folds_but_is_not_in_the_dot(d):
    indexed = d[["y", "x", "cl"]].set_index("cl")
    expected = esl.ols("y ~ x", d)
    for data in (indexed, dd.from_pandas(indexed, npartitions=2)):
        model = esl.ols("y ~ .", data)
        assert_close(model.fit(cluster="cl").bse, expected.fit(cluster="cl").bse)
        errors = (esl.cross_validate(each, folds="cl").mse for each in (model, expected))
        assert_close(*errors)


def test_the_callers_value_hides_a_level_only_beside_a_column(d):
    indexed, names = d.set_index("cl"), {"cl": 2.0}
    scaled = esl.ols("y ~ I(x * cl) + cl", indexed, namespace={}).fit()
    assert_close(scaled.params, esl.ols("y ~ I(x * cl) + cl", d).fit().params)
    doubled = esl.ols("y ~ I(x * cl)", indexed, namespace=names).fit()
    assert_close(doubled.params.iloc[1] * 2, esl.ols("y ~ x", d).fit().params["x"])
    with pytest.raises(EslLinearError, match="both"):
        esl.ols("y ~ I(x * cl) + cl", indexed, namespace=names)
