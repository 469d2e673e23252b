"""Analysis of variance: between nested fits, or between the terms of one."""

import itertools
import math
from typing import Literal

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, warn
from esl_linear._inference import terms
from esl_linear._inference.covariance import quotient
from esl_linear._inference.fit import Fit
from esl_linear._inference.nesting import compare, fit_name
from esl_linear._inference.wald import Wald, f_pvalue
from esl_linear.errors import EslLinearError
from esl_linear.results._base import Results
from esl_linear.results._least_squares import least_squares_of

__all__ = ["anova"]

_TYPES = {1: terms.sequential, 2: terms.partial_tests, 3: terms.marginal}
_NUMERALS: dict[int | str, int] = {"I": 1, "II": 2, "III": 3}


def anova(*fits: Results, typ: Literal[1, 2, 3, "I", "II", "III"] | None = None) -> pd.DataFrame:
    """F-tests between nested fits, or for each term of one fit.

    F = ((RSS₀ − RSS₁) / (p₁ − p₀)) / σ̂², with σ̂² and its degrees of freedom from the largest
    model. With a robust covariance, F is the Wald statistic divided by p₁ − p₀.

    Parameters
    ----------
    *fits : OLSResults
        Least-squares fits of one response on the same rows, in any order.
    typ : {1, 2, 3}, optional
        For one fit: test each term after those before it (1, the default), after all that do
        not contain it (2), or after all the others, with sum-to-zero contrasts (3).

    Returns
    -------
    DataFrame
        For several fits, a row for each, smallest first. For one, a row for each term.

    Examples
    --------
    >>> from esl_linear import anova, datasets, ols
    >>> df = datasets.load("diabetes")
    >>> table = anova(ols("target ~ bmi", df).fit(), ols("target ~ bmi + bp", df).fit())
    >>> print(round(table.loc[1, "F"], 2))
    37.85
    """
    if not fits:
        raise EslLinearError("anova needs at least one fit: anova(m) or anova(m0, m1).")
    inner = [least_squares_of(results, "anova") for results in fits]
    if len(inner) == 1:
        check_choice("typ", typ := 1 if typ is None else typ, (*_TYPES, *_NUMERALS))
        return _by_term(inner[0], _NUMERALS.get(typ) or int(typ))
    if typ not in (None, 1, "I"):  # a comparison of fits is sequential
        raise EslLinearError("typ applies to the terms of one fit. Leave it out to compare fits.")
    return _between(sorted(inner, key=lambda fit: fit.estimate.trace))


def _between(fits: list[Fit]) -> pd.DataFrame:
    tests = [compare(small, large).announced() for small, large in itertools.pairwise(fits)]
    fvalues, pvalues, df, squares = np.array([[math.nan] * 4, *(test[:4] for test in tests)]).T
    largest = fits[-1]
    if not largest.covariance.robust:
        fvalues = quotient(quotient(squares, df), largest.sigma2)
        pvalues = f_pvalue(fvalues, df, largest.df_resid)
    return pd.DataFrame(
        {
            "df_resid": [float(fit.df_resid) for fit in fits],
            "ssr": [fit.estimate.rss for fit in fits],
            "df_diff": df,
            "ss_diff": squares,
            "F": fvalues,
            "Pr(>F)": pvalues,
            "formula": [fit_name(fit) for fit in fits],
        }
    )


def _by_term(fit: Fit, typ: int) -> pd.DataFrame:
    if fit.constraints:
        raise EslLinearError(
            "The terms of a constrained fit cannot be dropped one by one. "
            "Compare it with the free fit: anova(constrained, free)."
        )
    tests = _TYPES[typ](fit)
    for name, test in tests.items():
        if test.problem:
            warn(f"{name}: {test.problem}")
    residual = Wald(math.nan, math.nan, int(fit.df_resid), fit.estimate.rss)
    fvalues, pvalues, df, squares = np.array([row[:4] for row in (*tests.values(), residual)]).T
    if fit.covariance.robust:
        squares[:] = np.nan
    columns = {"df": df, "sum_sq": squares, "mean_sq": quotient(squares, df)}
    return pd.DataFrame({**columns, "F": fvalues, "PR(>F)": pvalues}, index=[*tests, "Residual"])
