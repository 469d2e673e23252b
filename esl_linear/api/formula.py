"""In place of ``statsmodels.formula.api``: ``import esl_linear.api.formula as smf``."""

from functools import partial
from typing import TYPE_CHECKING

from esl_linear.api._absent import absent
from esl_linear.api._models import OLS, WLS

__all__ = ["ols", "wls"]

ols = OLS.from_formula
wls = WLS.from_formula


if not TYPE_CHECKING:  # a type checker would take every misspelt name for valid
    __getattr__ = partial(absent, __name__)
