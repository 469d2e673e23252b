"""In place of ``statsmodels.formula.api``: ``import esl_linear.api.formula as smf``."""

from esl_linear.api._models import OLS, WLS

__all__ = ["ols", "wls"]

ols = OLS.from_formula
wls = WLS.from_formula
