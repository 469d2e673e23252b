"""Accurate, fast statistical inference with linear models."""

from esl_linear import datasets
from esl_linear._report.summary import Summary
from esl_linear.anova import anova
from esl_linear.errors import EslLinearError, EslLinearWarning
from esl_linear.models._ols import OLS, add_constant, ols, wls
from esl_linear.results._regression import RegressionResults
from esl_linear.results._side_by_side import summary_col

__version__ = "0.1.0"

__all__ = [
    "OLS",
    "EslLinearError",
    "EslLinearWarning",
    "RegressionResults",
    "Summary",
    "add_constant",
    "anova",
    "datasets",
    "ols",
    "summary_col",
    "wls",
]
