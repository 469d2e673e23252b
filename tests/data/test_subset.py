"""``subset=`` and ``namespace=``, on every method that takes a formula."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf

import esl_linear as esl
from esl_linear import EslLinearError, ols
from tests.support import assert_close

METHODS = [esl.ols, esl.ridge, esl.lasso, esl.pcr, esl.pls, esl.best_subset, esl.stepwise]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_a_subset_and_a_namespace(method, d):
    shift = 100  # noqa: F841  (the namespace replaces the caller's variables)
    fit = method("y ~ log(x + shift) + z", d, subset=d.k > 2, namespace={"shift": 1}).fit()
    assert_close(fit.params, method("y ~ log(x + 1) + z", d[d.k > 2]).fit().params)
    assert fit.n_dropped == 0
    with pytest.raises(EslLinearError, match="shift"):
        method("y ~ log(x + shift)", d, namespace={})


def test_masks_and_labels_pick_the_rows_that_statsmodels_does(d):
    d = d.set_axis(range(100, 76, -1))
    mask = d.g != "a"
    for subset in (
        mask,
        mask.to_numpy(),
        list(mask),
        mask.sort_index(),
        d.index[3:15],
        [90, 99, 80] * 3,
    ):
        formula = "y ~ I(x - x.mean())"
        ours, theirs = (f(formula, d, subset=subset).fit() for f in (ols, smf.ols))
        assert_close(ours.params, theirs.params)
        assert ours.resid.index.equals(theirs.resid.index)


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("as_vector", [np.asarray, lambda series: series])
def test_vectors_may_cover_the_whole_data_or_the_subset(d, whole, as_vector):
    d.index = np.arange(24) // 2
    rows, keep = d if whole else d[d.g != "a"], d.g != "a"
    v, w, groups = (as_vector(rows[name]) for name in ("z", "w", "cl"))  # noqa: RUF059
    fit = ols("y ~ x + v", d, weights=w, subset=keep).fit(
        cov_type="cluster", cov_kwds={"groups": groups}
    )
    expected = ols("y ~ x + z", d[keep], weights="w").fit(
        cov_type="cluster", cov_kwds={"groups": "cl"}
    )
    assert_close(fit.bse, expected.bse)


def test_a_column_marks_the_rows_of_any_source_and_is_no_predictor(d):
    d = d[["y", "x", "g"]].assign(train=np.arange(24) > 9)
    expected = ols("y ~ x + g", d[d.train]).fit(cov_type="HC1")
    for data in (d, pl.from_pandas(d), dd.from_pandas(d, 4), lambda: [d[:5], d[5:]]):
        assert_close(ols("y ~ .", data, subset="train").fit(cov_type="HC1").bse, expected.bse)


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        (np.arange(24) % 2, "subset == 1"),
        ([1, 2, 99], "labels that the data lack: 99"),
        ("x > 2", "not an expression"),
        ("x", "must hold True and False"),
        ([True, False], "each of the 24 rows"),
        ([False] * 24, "no rows"),
    ],
)
def test_a_subset_that_is_unclear_is_refused(d, subset, message):
    with pytest.raises(EslLinearError, match=message):
        ols("y ~ z", d, subset=subset)
