"""What a formula means, and what its errors say."""

import pandas as pd
import pytest

from esl_linear import EslLinearError, cross_validate, ols
from tests.formula.design.support import as_printed, assert_same_fit, fit, refused, slope, warned
from tests.support import assert_close, correlated


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("y ~ .", "y ~ x + z + k + g"),
        ("y ~ . - k", "y ~ x + z + g"),
        ("y~.-k-1", "y ~ 0 + x + z + g"),
        ("y ~ . - y", "y ~ x + z + k + g"),
        ("np.log(y) ~ .", "np.log(y) ~ x + z + k + g"),
        ("I(y / k) ~ .", "I(y / k) ~ x + z + g"),
        ("log(`y`) ~ .", "log(`y`) ~ x + z + k + g"),
        ("y ~ (x + z + k)**2", "y ~ x + z + k + x:z + x:k + z:k"),
        ("y ~ (x + z + k)**9", "y ~ x + z + k + x:z + x:k + z:k + x:z:k"),
        ("y ~ .**2", "y ~ x + z + k + g + x:z + x:k + x:g + z:k + z:g + k:g"),
        ("y ~ (. - g - k) * g", "y ~ x + z + g + x:g + z:g"),
        ("y ~ x + -1", "y ~ 0 + x"),
        ("y ~\n\tx +\n\u00a0z", "y ~ x + z"),
        ("y ~ x + Q('x') + `x`", "y ~ x"),
    ],
)
def test_shorthands(d, short, long):
    data = d[["y", "x", "z", "k", "g"]]
    pd.testing.assert_series_equal(fit(short, data).params, fit(long, data).params)


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ . - w"])
def test_the_dot_leaves_out_the_weights(d, formula):
    for weights in ("w", d.w):
        assert fit(formula, d[["y", "x", "w"]], weights=weights).params.index[1:].tolist() == ["x"]


def test_a_fold_column_must_not_enter_through_the_dot(d):
    data = d[["y", "x"]].assign(fold=d.cl)
    with refused(". - fold"):
        cross_validate(ols("y ~ .", data), folds="fold")
    models = (ols(formula, data) for formula in ("y ~ . - fold", "y ~ x"))
    assert_close(*(cross_validate(model, folds="fold").mse for model in models))


AWKWARD = ["unit price", "Sepal.Width", "class", "x-z", "price ($)", "2020", "1st", "it's", "a:b"]


@pytest.mark.parametrize("name", [*AWKWARD, "价格", "dose_µg", " x", "a\\b", "y ~ z", "#"])
def test_any_name_can_be_quoted(d, name):
    data = d[["y", "x"]].rename(columns={"x": name})
    for term in (f"`{name}`", f"Q({name!r})", ".", f"center(`{name}`)", f"I(Q({name!r}) + 1)"):
        result = fit(f"y ~ {term}", data)
        assert result.params.iloc[1] == as_printed(1.29241)
        assert_close(result.predict(data), result.fittedvalues)
    assert_same_fit(fit(f"log(`{name}`) ~ .", data), fit("log(x) ~ y", d))


@pytest.mark.parametrize("name", ["价格", "dose_µg", "größe", "class", "None"])
def test_names_that_need_no_quotes(d, name):
    assert fit(f"y ~ {name}", d.rename(columns={"x": name})).params[name] == as_printed(1.29241)


@pytest.mark.parametrize("name", [name for name in AWKWARD if name != "class"])
def test_an_unquoted_name_is_shown_quoted(d, name):
    for formula in (f"y ~ k + {name}", f"{name} ~ k"):
        with refused(f"`{name}`"):
            fit(formula, d.assign(**{name: d.w}))


def test_a_keyword_inside_a_call_is_shown_quoted(d):
    with refused("`class`"):
        fit("y ~ C(class)", d.rename(columns={"cl": "class"}))


# A formula, the part under the caret, and the spelling that the message offers.
MISTAKES = [
    ("y ~ x + x**2", "x**2", "I(x**2)"),
    ("y ~ x + x:x", "x:x", "I(x**2)"),
    ("y ~ log(x)**3", "log(x)**3", "I(log(x)**3)"),
    ("y ~ I(k^2)", "I(k^2)", "I(k**2)"),
    ("y ~ z + x^2", "x^2", "I(x**2)"),
    ("y ~ .^2", ".^2", ".**2"),
    ("y ~ (x + z)^2", "^2", "(a + b)**2"),
    ("y - z ~ x", "y - z", "I(y - z)"),
    ("y / k ~ x", "y / k", "I(y / k)"),
    ("y ~ x / 2", "x / 2", "I(x / 2)"),
    ("y ~ x + y", "y", "Remove it on the right"),
    ("y = x + z", "y = x + z", "y ~ x + z"),
    ("x + z", "x + z", "y ~ x + z"),
    ("y ~ x ~ z", "~", "one ~"),
    ("y ~ x + zz", "zz", "Did you mean 'z'"),
    ("y ~ x + z - zz", "zz", "Did you mean 'z'"),
    ("y ~ log(X + 1)", "X", "Did you mean 'x'"),
    ("y ~ lgo(x)", "lgo", "'log'"),
    ("y ~ tanh(x)", "tanh", "np.tanh"),
    ("y ~ x z", "x z", "x + z"),
    ("y ~ log(x", "(", "never closed"),
    ("y ~ x + `z", "`", "never closed"),
    ("y ~ x +", "+", "A term is missing"),
    ("y ~ x − 1", "−", "plain ASCII"),
    ("y ~ x # z", "# z", "comment"),
    ("y ~ as.factor(cl)", "as.factor(cl)", "C(g)"),
    ("y ~ poly(x, 2, raw=TRUE)", "TRUE", "True"),
    ("y ~ x + (1 | g)", "(1 | g)", "C(group)"),
    ("y ~ log(x, 2)", "log(x, 2)", "log2"),
    ("y ~ max(x, 5)", "max(x, 5)", "np.where"),
    ("y ~ x.mean()", "x.mean()", "one value for each row"),
    ("y ~ C(g, Treatment('B'))", "C(g, Treatment('B'))", "Did you mean 'b'"),
]


@pytest.mark.parametrize(("formula", "faulty", "remedy"), MISTAKES)
def test_an_error_points_at_the_fault_and_gives_the_spelling(d, formula, faulty, remedy):
    with pytest.raises(EslLinearError) as caught:
        fit(formula, d)
    message, shown, caret = str(caught.value).split("\n")
    assert remedy in message
    assert shown.strip() == formula
    assert shown[caret.index("^") : len(caret)] == faulty


def test_the_caret_allows_for_wide_characters(d):
    with refused("价格 + zz\n" + " " * len("    y ~ .... + ") + "^^"):
        fit("y ~ 价格 + zz", d.assign(价格=d.x))


@pytest.mark.parametrize("formula", ["y ~ x - z", "y ~ x - x:z", "y ~ x - log(x)"])
def test_a_subtraction_that_removes_nothing(d, formula):
    with warned("does nothing", "I(a - b)"):
        assert slope(formula, d) == as_printed(1.29241)


def test_two_thousand_terms():
    data = correlated(12, 2000)
    names = list(data.columns[:-1])
    for right in (".", " + ".join(names)):
        model = ols(f"y ~ {right}", data)
        assert list(model.exog_names) == ["Intercept", *names]
        assert_close(model.exog[:, 1:], data[names], rtol=0)
