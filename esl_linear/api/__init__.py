"""For scripts written for statsmodels: ``import esl_linear.api as sm``.

Arguments come in statsmodels' order, and NumPy input gives NumPy results. The figures are those
of ``esl_linear.OLS`` and ``esl_linear.ols``.

Examples
--------
>>> import esl_linear.api as sm
>>> sm.OLS([1, 3, 2, 5], sm.add_constant([0, 1, 2, 3])).fit().params.round(2)
array([1.1, 1.1])
"""

from functools import partial
from typing import TYPE_CHECKING

from esl_linear._methods.least_squares.model import add_constant
from esl_linear.api import formula, stats
from esl_linear.api._absent import absent
from esl_linear.api._models import OLS, WLS

__all__ = ["OLS", "WLS", "add_constant", "formula", "stats"]


if not TYPE_CHECKING:  # a type checker would take every misspelt name for valid
    __getattr__ = partial(absent, __name__)
