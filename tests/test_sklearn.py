"""The scikit-learn regressor."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import esl_linear
from esl_linear import EslLinearError, datasets
from esl_linear.sklearn import LinearModel
from tests.support import ROOT

X = datasets.load("diabetes")
Y = X.pop("target")
PENGUINS = datasets.load("penguins").dropna()
BIRDS, MASS = PENGUINS.drop(columns="body_mass_g"), PENGUINS["body_mass_g"]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))


class Checked(LinearModel):
    """Deaf to the n_components=1 that the checks set on anything with such a parameter."""

    def __setattr__(self, name, value):
        forced = name == "n_components" and isinstance(value, int) and value == 1
        super().__setattr__(name, None if forced else value)


@pytest.mark.filterwarnings("ignore::esl_linear.errors.EslLinearWarning")
@parametrize_with_checks(
    [
        Checked(),
        Checked(method="ridge"),
        Checked(method="ridge", lam=1.0),
        Checked(method="lasso", folds=3),
        Checked(method="elastic_net", folds=3),
        Checked(method="best_subset", max_size=2),
        Checked(method="stepwise"),
        Checked(method="pcr", folds=3),
        Checked(method="pls", folds=3),
    ]
)
@pytest.mark.one_job
def test_estimator_checks(estimator, check):
    tuned = estimator.method != "ols" and estimator.lam is None
    if tuned and "sample_weight_equivalence" in check.func.__name__:
        pytest.skip("Weights are precisions: tuning does not count them as repeated rows.")
    check(estimator)


def test_groups_stay_in_one_fold():
    groups = np.arange(len(X)) % 5
    dealt = LinearModel(method="ridge", select="cv", folds=5).fit(X, Y, groups=groups)
    named = LinearModel(method="ridge", select="cv", folds=groups).fit(X, Y)
    assert_allclose(dealt.coef_, named.coef_)


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({}, linear_model.LinearRegression()),
        ({"method": "ridge", "lam": 50, "standardize": False}, linear_model.Ridge(50)),
        (
            {"method": "lasso", "lam": 5 * WEIGHTS.sum(), "standardize": False},
            linear_model.Lasso(5, tol=1e-13, max_iter=100_000),
        ),
    ],
)
@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, pl.from_pandas])
def test_weighted_coefficients_are_scikit_learns(options, peer, form):
    ours = LinearModel(**options).fit(form(X), Y, WEIGHTS)
    peer.fit(X, Y, WEIGHTS)
    assert_allclose(ours.coef_, peer.coef_, rtol=1e-7)
    assert_allclose(ours.intercept_, peer.intercept_, rtol=1e-7)
    assert_allclose(ours.predict(form(X)), peer.predict(X), rtol=1e-7)


@pytest.mark.parametrize(
    ("method", "making", "fitting"),
    [
        ("ols", {}, {"cov_type": "HC1"}),
        ("ridge", {"standardize": False}, {"edf": 3}),
        ("lasso", {"keep": "sex"}, {"folds": 4, "seed": 3, "rule": "1se"}),
        ("elastic_net", {"l1_ratio": 0.3, "keep": ["sex"]}, {"select": "bic"}),
        ("best_subset", {"keep": "island"}, {"size": 4}),
        ("stepwise", {"direction": "backward"}, {"select": "aic"}),
        ("pcr", {"max_components": 4}, {"n_components": 3}),
        ("pls", {}, {"folds": 3}),
    ],
)
def test_factors_and_options_reach_the_method_through_clone_and_pickle(method, making, fitting):
    direct = getattr(esl_linear, method)("body_mass_g ~ .", PENGUINS, **making).fit(**fitting)
    model = clone(LinearModel(method=method, **making, **fitting)).fit(BIRDS, MASS)
    model = pickle.loads(pickle.dumps(model))
    assert str(model.results_.summary()) == str(direct.summary())
    assert_allclose(model.predict(BIRDS.iloc[:, ::-1]), direct.predict(BIRDS), rtol=1e-12)


def test_a_grid_search_of_a_pipeline_scores_as_with_scikit_learns_pls():
    def scores(last):
        pipeline = make_pipeline(StandardScaler(), last)
        grid = {f"{pipeline.steps[-1][0]}__n_components": [1, 2, 5]}
        return GridSearchCV(pipeline, grid, cv=3).fit(X, Y).cv_results_["mean_test_score"]

    assert_allclose(scores(LinearModel(method="pls")), scores(PLSRegression()), rtol=1e-9)


def test_rows_are_matched_by_position_and_x_is_left_alone():
    data = X.rename(columns={"bmi": "target"})
    backwards = X.index[::-1]
    model = LinearModel().fit(data, Y.set_axis(backwards), pd.Series(WEIGHTS, backwards))
    assert_allclose(model.coef_, linear_model.LinearRegression().fit(X, Y, WEIGHTS).coef_)
    assert_array_equal(data, X)


def test_coef_follows_the_columns_of_x():
    data = X.rename(columns={"bmi": "body mass", "bp": "class"})
    model = LinearModel("s5 + `body mass` + `class`").fit(data, Y.rename("one year on"))
    assert_allclose(model.intercept_ + data @ model.coef_, model.predict(data))
    chosen = SelectFromModel(LinearModel(method="stepwise", size=3), threshold=1e-9).fit(X, Y)
    assert list(chosen.get_feature_names_out()) == ["bmi", "bp", "s5"]


@pytest.mark.parametrize("terms", [".", "np.log(bill_length_mm)", "bill_length_mm | species"])
def test_no_coef_where_columns_have_no_single_slope(terms):
    with pytest.raises(AttributeError, match="results_.params"):
        _ = LinearModel(terms).fit(BIRDS, MASS).coef_


def test_refitting_on_an_array_forgets_the_names():
    model = LinearModel().fit(X, Y).fit(X.to_numpy(), Y)
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.predict(X), model.predict(X.to_numpy()))


def test_incomplete_rows_are_dropped_only_on_request():
    data = X.assign(bmi=X["bmi"].mask(X.index < 2))
    with pytest.raises(EslLinearError, match="missing"):
        LinearModel().fit(data, Y)
    assert LinearModel(missing="drop").fit(data, Y).results_.n_dropped == 2


def test_terms_see_the_namespace():
    model = LinearModel("half(bmi)", namespace={"half": lambda x: x / 2}).fit(X, Y)
    assert_allclose(model.results_.params.iloc[1], 2 * np.polyfit(X["bmi"], Y, 1)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": 1}, "'lam' would have no effect with method='ols'"),
        ({"method": "lasso", "l1_ratio": 0.5}, "'l1_ratio' would have no effect"),
        ({"method": "ridge", "n_components": 1}, "'n_components' would have no effect"),
        ({"method": "ridge", "lam": 1, "folds": 5}, "fixes the model"),
        ({"method": "ridge", "select": "validation"}, "PredefinedSplit"),
        ({"method": "anova"}, "not valid"),
        ({"terms": "target ~ bmi"}, "right side"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(EslLinearError, match=message):
        LinearModel(**options).fit(X, Y)


def test_the_error_without_scikit_learn_names_the_extra():
    script = "import sys; sys.modules['sklearn'] = None; import esl_linear.sklearn"
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "esl_linear[sklearn]" in run.stderr.splitlines()[-1]
