"""Helpful errors for a missing attribute: a forgotten ``fit()``, or another library's name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from esl_linear._checks import ExplainsOptions, suggestion
from esl_linear._types import ReadOnly

# What R, scikit-learn and statsmodels call things that have another name here.
_OUR_NAMES = {
    **dict.fromkeys(["coef", "coef_", "coefs", "coefficients"], "params"),
    **dict.fromkeys(["intercept", "intercept_"], "params"),
    **dict.fromkeys(["confint", "ci"], "conf_int"),
    **dict.fromkeys(["se", "stderr", "std_errors"], "bse"),
    **dict.fromkeys(["r2", "r_squared"], "rsquared"),
    **dict.fromkeys(["alpha", "alpha_", "lambda_"], "lam"),
    "fitted": "fittedvalues",
    "residuals": "resid",
    "vcov": "cov_params",
    "score": "evaluate",
    "summary2": "summary",
    "tidy": "coef_table",
}
_FROM_RESULTS = {
    *_OUR_NAMES,
    *_OUR_NAMES.values(),
    *("predict", "get_prediction", "pvalues", "tvalues", "t_test", "f_test", "aic", "bic", "save"),
    *("marginal_means", "marginal_effects", "plot_diagnostics", "att", "table"),
}


class ExplainsMissingNames(ExplainsOptions):
    """An object whose AttributeError says what to use instead."""

    def _advice_about(self, name: str) -> str:
        """Return a sentence on what to use in place of a missing attribute, or "" if none."""
        ours = _OUR_NAMES.get(name)
        if ours and hasattr(type(self), ours):
            called = "()" if callable(getattr(type(self), ours)) else ""
            return f"Use {ours}{called}."
        public = (known for known in dir(type(self)) if not known.startswith("_"))
        return suggestion(name, public).strip()

    if not TYPE_CHECKING:  # a type checker would take every misspelt name for valid

        def __getattr__(self, name):
            # A property that exists has raised an AttributeError, and that has the better message.
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)
            message = f"{type(self).__name__} has no {name!r}. {self._advice_about(name)}"
            raise AttributeError(message.rstrip())


class Unfitted(ExplainsMissingNames):
    """A model, which is easily mistaken for its results."""

    def _advice_about(self, name: str) -> str:
        """Return the advice to fit the model, if ``name`` is something that results have."""
        if name in _FROM_RESULTS:
            return "This model has not been fitted. Call .fit(), and use the results that it gives."
        return super()._advice_about(name)


class ReadOnlyResults(ReadOnly, ExplainsMissingNames):
    """The results of a fit."""

    def _advice_about(self, name: str) -> str:
        """Return a sentence on what to use in place of a missing attribute, or "" if none."""
        if name == "fit":
            return "These are already the results of a fit. To fit again, call .model.fit()."
        if name == "anova":
            return "Use the function: from esl_linear import anova, and then anova(fit)."
        if name in ("compare", "letters", "tukey") and hasattr(type(self), "marginal_means"):
            method = "letters" if name == "letters" else "compare"
            return f"To compare the levels of a factor g, use marginal_means('g').{method}()."
        if name == "forecast" and hasattr(type(self), "predict"):
            return "To forecast, use predict(new_data), with a row for each future time."
        if name == "plot" and hasattr(type(self), "plot_diagnostics"):
            return "Use plot_effect('x') to draw the effect of x, or plot_diagnostics()."
        return super()._advice_about(name)
