"""Ordinary mistakes get a message that says what to do, and doing that works."""

import inspect
import pickle

import numpy as np
import pytest

import esl_linear
from esl_linear import (
    EslLinearError,
    EslLinearWarning,
    anova,
    cross_validate,
    lasso,
    ols,
    ridge,
    stepwise,
    summary_col,
)

FORMULA = "y ~ x + z + g"


@pytest.mark.parametrize("method", [ols, ridge, lasso, stepwise])
@pytest.mark.parametrize("name", ["summary", "params", "predict", "coef_"])
def test_a_model_says_to_call_fit(d, method, name):
    with pytest.raises(AttributeError, match=r"has not been fitted. Call \.fit\(\)"):
        getattr(method(FORMULA, d), name)


@pytest.mark.parametrize(
    ("method", "theirs", "ours"),
    [
        (ols, "coef_", "params"),
        (ols, "confint", "conf_int"),
        (ols, "residuals", "resid"),
        (ols, "pvalue", "pvalues"),
        (lasso, "coef_", "params"),
        (ridge, "alpha_", "lam"),
    ],
)
def test_results_name_what_other_libraries_call_otherwise(d, method, theirs, ours):
    fit = method(FORMULA, d).fit()
    with pytest.raises(AttributeError, match=ours):
        getattr(fit, theirs)
    assert hasattr(fit, ours)


@pytest.mark.parametrize(
    ("mistake", "advice", "remedy"),
    [
        (lambda d: ols("y ~ x, z", d), "not with commas", lambda d: ols("y ~ x + z", d)),
        (lambda d: ols("y ~ ln(exp(x))", d), "called log", lambda d: ols("y ~ log(exp(x))", d)),
        (lambda d: ols("y ~ log(0 * x)", d), "log1p", lambda d: ols("y ~ log1p(0 * x)", d)),
        (lambda d: ols("y ~ X", d), r"Did you mean 'x'\?", lambda d: ols("y ~ x", d)),
        (
            lambda d: ols("y ~ exp(x)", d).fit().predict({"exp(x)": 1}),
            "Give the original columns",
            lambda d: ols("y ~ exp(x)", d).fit().predict({"x": 0}),
        ),
        (
            lambda d: ols("y ~ g", d).fit().compare(),
            r"marginal_means\('g'\).compare",
            lambda d: ols("y ~ g", d).fit().marginal_means("g").compare(),
        ),
    ],
)
def test_a_beginner_is_told_what_to_write(d, mistake, advice, remedy):
    with pytest.raises((EslLinearError, AttributeError), match=advice):
        mistake(d)
    assert remedy(d) is not None


def test_too_few_rows_are_named_as_the_cause_of_aliasing(d):
    with pytest.warns(EslLinearWarning, match="more columns than the data have rows"):
        ols("y ~ " + " + ".join(f"sin({k} * x)" for k in range(1, 12)), d.head(4)).fit()


def test_swapped_arguments_are_told_from_the_name_of_a_file(d):
    for formula in (FORMULA, "y~1", "y~."):
        with pytest.raises(EslLinearError, match="The formula comes first"):
            ols(d, formula)
    with pytest.raises(EslLinearError, match="Read the file first"):
        ols(FORMULA, "~/data.csv")


@pytest.mark.parametrize("hypothesis", ["g[T.a] = 0", "g[T.b] - g[a] = 0", "x:g[T.a] = 0"])
def test_the_reference_level_is_named(d, hypothesis):
    fit = ols("y ~ x * g", d).fit()
    with pytest.raises(EslLinearError, match="'a' is the reference level of g"):
        fit.t_test(hypothesis)
    assert fit.t_test("g[T.b] - 0 = 0").effect[0] == pytest.approx(fit.params["g[T.b]"])


def test_a_confidence_level_given_as_alpha_is_warned_of(d):
    with pytest.warns(EslLinearWarning, match="gives a 5% confidence interval.*use alpha=0.05"):
        ols(FORMULA, d).fit().conf_int(0.95)


@pytest.mark.parametrize("hypothesis", ["x / z = 1", "x * z = 0", "x**2 = 1", "1 / (x + z) = 2"])
def test_a_nonlinear_hypothesis_points_to_the_delta_method(d, hypothesis):
    fit = ols(FORMULA, d).fit()
    with pytest.raises(EslLinearError, match="delta_method"):
        fit.t_test(hypothesis)
    ratio = fit.delta_method(lambda b: b["x"] / b["z"]).summary_frame()["estimate"].iloc[0]
    assert ratio == pytest.approx(fit.params["x"] / fit.params["z"])


@pytest.mark.parametrize("method", [ridge, lasso])
def test_the_penalty_is_called_lam(d, method):
    with pytest.raises(TypeError, match="The penalty is called lam"):
        method(FORMULA, d).fit(alpha=1)
    assert method(FORMULA, d).fit(lam=1).lam == 1


@pytest.mark.parametrize(
    ("mistake", "advice", "remedy"),
    [
        ("anova(fit, type=2)", "anova(fit, typ=2)", "{}"),
        ("model.fit(robust=True)", "cov_type='robust'", "model.fit({})"),
        ("model.fit('robust')", "name=value", "model.fit(cov_type='robust')"),
        ("model.fit(covtype='HC1')", "'cov_type'", "model.fit(cov_type='HC1')"),
        ("ols('y ~ x', new_data, cov_type='HC1')", ".fit(cov_type=...)", "model.fit()"),
        (
            "fit.predict(new_data, interval='prediction')",
            "get_prediction(new_data).summary_frame(alpha=0.05)",
            "fit.{}",
        ),
        ("fit.get_prediction(scale='response')", "predict(new_data, scale='response')", "fit.{}"),
        (
            "fit.get_prediction(scale='response')",
            "np.exp(fit.get_prediction(new_data).conf_int(obs=True))",
            "{}",
        ),
        ("summary_col(a, b)", "summary_col([a, b])", "{}"),
        ("cross_validate(model, cv=5)", "folds=5", "cross_validate(model, {})"),
        ("fit.conf_int(level=0.95)", "alpha=0.05", "fit.conf_int({})"),
        ("fit.summary().as_csv('a.csv')", "It returns text", "fit.summary().as_csv()"),
    ],
)
def test_a_wrong_call_says_what_to_write(d, mistake, advice, remedy):
    data = d.assign(y=d.y.abs() + 1)
    model = ols("log(y) ~ x + g", data)
    fit = model.fit()
    names = {"model": model, "fit": fit, "a": fit, "b": fit, "new_data": data, "np": np}
    names |= {function.__name__: function for function in (anova, cross_validate, summary_col, ols)}
    with pytest.raises(TypeError) as caught:
        eval(mistake, names)
    assert advice in str(caught.value)
    assert eval(remedy.format(advice), names) is not None


def test_every_public_function_explains_its_options_and_keeps_its_signature():
    for name in esl_linear.__all__:
        function = getattr(esl_linear, name)
        if inspect.isfunction(function):
            with pytest.raises(TypeError, match=rf"{name}\(\) has no option 'nonsense'"):
                function(nonsense=1)
            assert "options" not in inspect.signature(function).parameters
            assert pickle.loads(pickle.dumps(function)) is function


def test_a_type_error_in_a_correct_call_is_left_alone(d):
    def broken(coefficients):
        raise TypeError("the user's own")

    with pytest.raises((TypeError, EslLinearError), match="the user's own"):
        ols(FORMULA, d).fit().delta_method(broken)


def test_a_students_slips_are_named(d):
    fit = ols("y ~ x * z", d).fit()
    with pytest.raises(EslLinearError, match="capital E"):
        ols("y ~ x + error(g)", d).fit()
    with pytest.raises(EslLinearError, match="with a colon"):
        fit.t_test("x*z = 0")
    with pytest.raises(AttributeError, match="To forecast, use predict"):
        fit.forecast(3)


def test_paths_and_diagnostics_explain_their_options(d):
    for method in (lasso(FORMULA, d).path().plot, ols(FORMULA, d).fit().vif):
        with pytest.raises(TypeError, match="has no option 'nonsense'"):
            method(nonsense=1)
