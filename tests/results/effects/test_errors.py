"""A question that has no answer gets an error that names the cause."""

import re

import pytest

from esl_linear import EslLinearError, ols


@pytest.mark.parametrize(
    ("terms", "ask", "cause"),
    [
        ("x + g", lambda fit: fit.marginal_means("h"), "h"),
        ("x + g", lambda fit: fit.marginal_effects("cl"), "cl"),
        ("x + g", lambda fit: fit.marginal_means("g", at={"cl": 1}), "cl"),
        ("x + g", lambda fit: fit.marginal_means("g", by="g"), "g"),
        ("x + g + h", lambda fit: fit.marginal_means("g", at={"h": "other"}), "other"),
        ("x + g", lambda fit: fit.marginal_means("g", at={"x": []}), "x"),
        ("x + g", lambda fit: fit.marginal_means("g", at={"x": float("nan")}), "x"),
        ("x + g", lambda fit: fit.marginal_means("g", at={"x": "high"}), "x"),
        ("x + g", lambda fit: fit.marginal_means("g", weights="cells"), "observed"),
        ("x + g", lambda fit: fit.marginal_means("g").compare(adjust="lsd"), "holm"),
        ("x + g", lambda fit: fit.marginal_means("g").compare(reference="other"), "other"),
        ("x + g", lambda fit: fit.t_test("x = 0", alternative="larger"), "greater"),
        ("bs(x, df=4) + g", lambda fit: fit.marginal_means("g", at={"x": 20}), "bs(x, df=4)"),
        ("bs(x, df=4) + g", lambda fit: fit.marginal_effects("x", at={"x": 20}), "bs(x, df=4)"),
        ("x.shift(1) + g", lambda fit: fit.marginal_effects("x"), "x.shift(1)"),
        ("x.cumsum() + g", lambda fit: fit.marginal_means("x", at={"x": [1, 2]}), "x.cumsum()"),
        ("x.rank() + g", lambda fit: fit.marginal_effects("x"), "x.rank()"),
        ("x + I(x > 5)", lambda fit: fit.marginal_effects("x"), "I(x > 5)"),
        ("x + np.where(x > 5, 1, 0)", lambda fit: fit.marginal_effects("x"), "np.where"),
        ("np.where(g == 'b', x // 1, 0)", lambda fit: fit.marginal_effects("x"), "np.where"),
        ("x.astype(int)", lambda fit: fit.marginal_effects("x"), "x.astype(int)"),
        ("np.floor(x)", lambda fit: fit.marginal_effects("x"), "np.floor(x)"),
    ],
)
def test_the_error_names_the_cause(d, terms, ask, cause):
    fit = ols(f"y ~ {terms}", d).fit()
    with pytest.raises(EslLinearError, match=rf"(?<!\w){re.escape(cause)}(?![a-z])"):
        ask(fit)
