"""Folds of whole groups, and scikit-learn's splitters, against refitting by hand."""

import numpy as np
import pandas as pd
import pytest

import esl_linear as el

selection = pytest.importorskip("sklearn.model_selection")
FORMULA = "y ~ a + b + c"
METHODS = [el.ridge, el.lasso, el.pcr, el.pls, el.best_subset, el.stepwise]


@pytest.fixture
def d():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(90, 3)), columns=list("abc"))
    d["g"] = [f"p{i}" for i in rng.integers(0, 20, 90)]
    return d.assign(y=d.a - d.b + rng.normal(size=90))


def by_hand(d, pairs):
    x, y = np.c_[np.ones(len(d)), d[list("abc")]], d.y.to_numpy()
    squares = [
        (y[test] - x[test] @ np.linalg.lstsq(x[train], y[train], rcond=None)[0]) ** 2
        for train, test in pairs
    ]
    se = np.std([s.mean() for s in squares], ddof=1) / len(squares) ** 0.5
    return np.concatenate(squares).mean(), se


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (selection.TimeSeriesSplit(4, gap=3), None),
        (selection.ShuffleSplit(3, random_state=1), None),
        (selection.GroupKFold(4), "g"),
    ],
)
def test_a_splitter_gives_the_error_of_refitting(d, splitter, groups):
    d.loc[5, "a"] = np.nan
    used = d.dropna()
    expected = by_hand(used, splitter.split(used, groups=used[groups] if groups else None))
    error = el.cross_validate(el.ols(FORMULA, d), folds=splitter, groups=groups)
    assert (error.mse, error.se) == pytest.approx(expected, rel=1e-10)
    table = el.pcr(FORMULA, d).path(folds=splitter, groups=groups).table
    assert tuple(table.iloc[-1][["cv_mse", "cv_se"]]) == pytest.approx(expected, rel=1e-10)


def test_as_many_folds_as_groups_leaves_each_out(d):
    error = el.cross_validate(el.ols(FORMULA, d), folds=d.g.nunique(), groups="g")
    expected = by_hand(d, selection.LeaveOneGroupOut().split(d, groups=d.g))
    assert (error.mse, error.se) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("method", METHODS)
def test_grouped_folds_ignore_chunks_and_are_saved(d, method, tmp_path):
    options = {"folds": 4, "groups": "g", "seed": 2}
    fit = method(FORMULA, d).fit(select="cv", **options)
    chunked = method(FORMULA, lambda: (d[i : i + 25] for i in range(0, 90, 25)))
    again = chunked.fit(select="cv", **options)
    np.testing.assert_allclose(again.path.table.cv_mse, fit.path.table.cv_mse, rtol=1e-8)
    fit.save(tmp_path / "fit")
    assert "of whole groups" in " ".join(str(el.load(tmp_path / "fit").summary()).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "g"}, "without folds"),
        ({"folds": "g", "groups": "g"}, "no effect"),
        ({"folds": 30, "groups": "g"}, "groups used"),
        ({"folds": selection.GroupKFold(3)}, "groups"),
        ({"folds": selection.KFold}, "instance"),
        ({"folds": selection.ShuffleSplit(1)}, "two or more"),
        ({"folds": selection.PredefinedSplit(np.arange(95) % 3)}, "positions"),
    ],
)
def test_bad_folds_are_refused(d, options, message):
    with pytest.raises(el.EslLinearError, match=message):
        el.ridge(FORMULA, d).path(**options)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitter_must_respect_groups_and_needs_memory(d):
    with pytest.raises(el.EslLinearError, match="GroupKFold"):
        el.ridge(FORMULA, d).path(folds=selection.KFold(3), groups="g")
    with pytest.raises(el.EslLinearError, match="splitter"):
        el.ridge(FORMULA, lambda: iter([d])).path(folds=selection.KFold(3))


@pytest.mark.parametrize("shuffle", [True, False])
def test_split_keeps_groups_whole(d, shuffle):
    parts = el.split(d, groups="g", shuffle=shuffle)
    assert sum(part.g.nunique() for part in parts) == d.g.nunique()
    assert sorted(pd.concat(parts).index) == list(d.index)
    sizes = [len(part) for part in parts]
    np.testing.assert_allclose(sizes, [54, 18, 18], atol=d.g.value_counts().max())


def test_split_in_order(d):
    pd.testing.assert_frame_equal(pd.concat(el.split(d, shuffle=False)), d)


@pytest.mark.parametrize("method", METHODS)
def test_a_fit_has_its_own_row_and_error(d, method):
    model = method(FORMULA, d)
    fit = model.fit(select="cv", rule="1se")
    row = fit.path.table.loc[fit.path.chosen]
    assert (fit.cv_mse, fit.cv_se, fit.rss) == pytest.approx((row.cv_mse, row.cv_se, row.rss))
    other = model.fit(select="validation", validation=d)
    with pytest.warns(el.EslLinearWarning, match="folds did not choose"):
        assert np.isnan([other.cv_mse, other.cv_se]).all() and model.path().chosen is None


def test_the_terms_of_a_lasso_have_non_zero_coefficients(d):
    fit = el.lasso(FORMULA, d).fit(fraction=0.5)
    assert fit.terms == ["a", "b"] == list(fit.params.index[fit.params != 0][1:])


def test_loocv_is_the_error_of_refitting_without_each_row(d):
    d["w"] = np.arange(90) % 3 + 1
    model = el.ols(FORMULA, d, weights="w")
    assert model.fit().loocv == pytest.approx(el.cross_validate(model, folds=90).mse)
    chunked = el.ols(FORMULA, lambda: iter([d[:40], d[40:]]), weights="w")
    assert chunked.fit().loocv == pytest.approx(model.fit().loocv)
    copies = d.loc[d.index.repeat(d.w)]
    expected = by_hand(copies, selection.LeaveOneOut().split(copies))[0]
    assert el.ols(FORMULA, d, freq_weights="w").fit().loocv == pytest.approx(expected)
    dummies = el.cross_validate(el.ols("y ~ a + C(w)", d), folds=90).mse
    assert el.ols("y ~ a | w", d).fit().loocv == pytest.approx(dummies)
    with pytest.warns(el.EslLinearWarning, match="alone determines"):
        assert np.isnan(el.ols("y ~ lone", d.assign(lone=d.index == 0)).fit().loocv)
