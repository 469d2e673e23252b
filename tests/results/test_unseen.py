"""Levels that the fit has not seen."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import esl_linear as esl
from esl_linear import EslLinearError, EslLinearWarning
from esl_linear.sklearn import LinearModel
from tests.support import assert_close, save_whole, words


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "g": rng.choice(list("aabcdefghijkk"), 200)})
    return frame.assign(
        y=frame.x + frame.g.map(ord) + rng.normal(size=200), w=rng.uniform(1, 3, 200)
    )


@pytest.mark.parametrize(
    ("method", "terms"),
    [
        *((esl.ols, t) for t in ["x + g", "x * g", "0 + g", "x + C(g, Sum)", "x:g", "x | g"]),
        *((method, "x + g") for method in (esl.lasso, esl.ridge, esl.stepwise)),
    ],
)
def test_the_average_is_over_the_fitted_rows(data, method, terms, tmp_path):
    fit, new = method(f"y ~ {terms}", data, weights="w").fit(), {"x": [2, 2], "g": ["new", "a"]}
    expected = np.average(fit.predict(data.assign(x=2)), weights=data["w"])
    known = fit.predict({"x": [2], "g": ["a"]})[0]
    assert_close(fit.predict(new, unseen="average"), [expected, known])
    assert_close(fit.predict(new, unseen="nan"), [np.nan, known])
    save_whole(fit, tmp_path / "fit")
    if terms == "x:g":
        with pytest.warns(EslLinearWarning, match="only in interactions"):
            assert np.isnan(esl.load(tmp_path / "fit").predict(new, unseen="average")[0])
    else:
        assert_close(esl.load(tmp_path / "fit").predict(new, unseen="average"), [expected, known])


def test_errors_count_the_rows_that_were_averaged(data):
    train = data[data.g != "b"]
    fit, count = esl.ols("y ~ x + g", train).fit(), (data.g == "b").sum()
    with pytest.raises(EslLinearError, match="unseen='average'"):
        fit.predict(data)
    predicted = fit.predict(data, unseen="average")
    for rows in (data, lambda: [data[:70], data[70:]]):
        with pytest.warns(EslLinearWarning, match=f"in {count} rows"):
            error = fit.evaluate(rows)
        assert_close(error.rmse**2, metrics.mean_squared_error(data.y, predicted))
        assert_close(error.mae, metrics.mean_absolute_error(data.y, predicted))
        assert_close(error.rsquared, metrics.r2_score(data.y, predicted))
    assert_close(fit.evaluate(data, unseen="nan").mse, fit.evaluate(train).mse)
    with pytest.warns(EslLinearWarning):
        assert f"in {count} rows" in words(esl.summary_col([fit], test=data))
    model = LinearModel("x + g").fit(train, train.y)
    with pytest.warns(EslLinearWarning, match=f"in {count} rows"):
        assert_close(model.predict(data), predicted)
    tuned = esl.ridge("y ~ x + g", train).fit(select="validation", validation=data)
    with pytest.warns(EslLinearWarning):
        assert_close(tuned.path.table["val_mse"].min(), tuned.evaluate(data).mse)
