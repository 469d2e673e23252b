"""Analysis of variance: between nested fits, or between the terms of one."""

import itertools
import math
from typing import Any, Literal

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, check_flag, warn
from esl_linear._covariance.base import Wald
from esl_linear._covariance.repeated import RepeatedMeasures
from esl_linear._covariance.strata import Strata
from esl_linear._effects.typical import typical_values
from esl_linear._estimation.fit import Fit
from esl_linear._inference import terms
from esl_linear._inference.nesting import compare, fit_name
from esl_linear._linalg.moments import quotient
from esl_linear._wording.cautions import cautions_about
from esl_linear.errors import EslLinearError
from esl_linear.results._anova_table import (
    AnovaTable,
    anova_table,
    f_test_note,
    marked_tests,
    own_errors,
)
from esl_linear.results._base import Results
from esl_linear.results._iv import IVResults
from esl_linear.results._least_squares import least_squares_of

__all__ = ["anova"]

_NUMERALS: dict[int | str, int] = {"I": 1, "II": 2, "III": 3}
_TITLES = {1: "Sequential (type 1)", 2: "Type 2", 3: "Type 3"}
_TESTED_AFTER = {
    1: "those above it",
    2: "all those that do not contain it",
    3: "all the others, with factors and 0/1 columns averaged over, and numbers at their means",
}


def anova(
    *fits: Results, typ: Literal[1, 2, 3, "I", "II", "III"] | None = None, effect_size: bool = False
) -> AnovaTable:
    """F-tests between nested fits, or for each term of one fit.

    F = ((RSS₀ − RSS₁) / (p₁ − p₀)) / σ̂², with σ̂² and its degrees of freedom from the largest
    model. With a robust covariance, F is the Wald statistic divided by p₁ − p₀.

    Parameters
    ----------
    *fits : OLSResults
        Least-squares fits of one response on the same rows, in any order.
    typ : {1, 2, 3}, optional
        For one fit: test each term after those before it (1, the default), after all that do
        not contain it (2), or after all the others (3), averaging over factors and 0/1
        columns, with other numbers at their means.
    effect_size : bool
        For one fit, unless it is robust: add ``eta_sq_partial`` = SS / (SS + RSS) and
        ``omega_sq_partial`` = df·(F − 1) / (df·(F − 1) + N), which is negative if F < 1. With error
        strata, RSS is the term's own error, and N is df + df_denom + 1.

    Returns
    -------
    AnovaTable
        A DataFrame. For several fits, a row for each, smallest first. For one, a row for each
        term. With a robust covariance or error strata it has F's ``df_denom``, and with repeated
        measures Greenhouse and Geisser's ``epsilon``.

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
    if isinstance(fits[0], IVResults) and len(fits) == 1:
        return by_term(
            fits[0]._fit, 2 if typ is None else typ, check_flag("effect_size", effect_size)
        )
    inner = [least_squares_of(results, "anova") for results in fits]
    effect_size = check_flag("effect_size", effect_size)
    if len(inner) == 1:
        return by_term(inner[0], typ, effect_size)
    if typ not in (None, 1, "I"):  # a comparison of fits is sequential
        raise EslLinearError("typ applies to the terms of one fit. Leave it out to compare fits.")
    if effect_size:
        raise EslLinearError(
            "effect_size applies to the terms of one fit: anova(m, effect_size=True). "
            "Leave it out to compare fits."
        )
    return _between(sorted(inner, key=lambda fit: fit.estimate.trace))


def _between(fits: list[Fit]) -> AnovaTable:
    tests = [compare(small, large).warned() for small, large in itertools.pairwise(fits)]
    fvalues, pvalues, df, squares = np.array([[math.nan] * 4, *(test[:4] for test in tests)]).T
    largest = fits[-1]
    if not largest.covariance.robust:
        # A chosen model keeps its own test, which allows for the choice.
        tests = [
            largest.covariance.of_squares(test.squares, test.df)._replace(problem=test.problem)
            if fit.covariance.tests_by_squares
            else test
            for fit, test in zip(fits[1:], tests)
        ]
        fvalues[1:], pvalues[1:] = np.transpose([test[:2] for test in tests])
    table = pd.DataFrame(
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
    notes = []
    if largest.covariance.robust:
        table = table.join(pd.DataFrame(own_errors(largest, tests), table.index[1:]))
        notes.append(f_test_note(largest))
    elif len(fits) > 2:
        notes.append(f"Every F uses the residual variance of model {len(fits) - 1}, the largest.")
    notes += [
        f"Model {i}: {note}"
        for i, fit in enumerate(fits[1:-1], 1)
        if (note := fit.covariance.reminder)
    ]
    notes += cautions_about(largest)
    notes += [f"Model {i}: {test.problem}" for i, test in enumerate(tests, 1) if test.problem]
    title = f"{_kind(largest)} of each model against the one before"
    return anova_table(table, title, notes, marked_tests(tests, start=1))


def by_term(fit: Fit, typ: Any, effect_size: bool = False, centred: bool = True) -> AnovaTable:
    """The table of one fit. Unless it is ``centred``, type 3 holds numbers at 0."""
    check_choice("typ", typ := 1 if typ is None else typ, (*_TITLES, *_NUMERALS))
    typ = _NUMERALS.get(typ) or int(typ)
    if fit.constraints:
        raise EslLinearError(
            "The terms of a constrained fit cannot be dropped one by one. "
            "Compare it with the free fit: anova(constrained, free)."
        )
    if effect_size and not fit.projection:
        raise EslLinearError(
            "Effect sizes are shares of sums of squares, and two-stage least squares does not "
            "divide the variation into such shares. Leave out effect_size."
        )
    if effect_size and not fit.has_squares:
        raise EslLinearError(
            "Effect sizes are shares of sums of squares, which robust tests do not have. "
            "Take them from the same model fitted without cov_type."
        )
    if typ == 3:
        tests = terms.marginal(fit, typical_values(fit.sample) if centred else {})
    else:
        tests = terms.sequential(fit) if typ == 1 else terms.partial_tests(fit)
    problems = [f"{name}: {test.problem}" for name, test in tests.items() if test.problem]
    for problem in problems:
        warn(problem)
    table = _term_frame(fit, tests)
    notes = [f"Each term is tested after {_TESTED_AFTER[typ]}."] if len(tests) > 1 else []
    if not fit.has_squares:
        table[["sum_sq", "mean_sq"]] = math.nan
    if not fit.by_squares:
        table = table.join(pd.DataFrame(own_errors(fit, tests.values()), list(tests)))
        notes.append(f_test_note(fit))
    notes += [*cautions_about(fit), *(nest.advice for nest in fit.nests[:1])]
    if effect_size:
        table = table.join(_effect_sizes(fit, table[: len(tests)]))
    title = f"{_TITLES[typ]} {_kind(fit)}: {fit_name(fit)}"
    return anova_table(table, title, notes + problems, marked_tests(tests.values()))


def _term_frame(fit: Fit, tests: dict[str, Wald]) -> pd.DataFrame:
    errors = {"Residual": (fit.df_resid, fit.estimate.rss)}
    if isinstance(fit.covariance, Strata):
        errors = fit.covariance.errors
    rows = [*(test[:4] for test in tests.values()), *((math.nan,) * 2 + e for e in errors.values())]
    fvalues, pvalues, df, squares = np.array(rows).T
    columns = {"df": df, "sum_sq": squares, "mean_sq": quotient(squares, df)}
    if isinstance(fit.covariance, RepeatedMeasures):
        columns["mean_sq"][-1] = math.nan  # each term has its own
    return pd.DataFrame({**columns, "F": fvalues, "PR(>F)": pvalues}, index=[*tests, *errors])


def _effect_sizes(fit: Fit, terms: pd.DataFrame) -> pd.DataFrame:
    df, squares, excess = terms["df"], terms["sum_sq"], terms["df"] * (terms["F"] - 1)
    error: Any = fit.estimate.rss
    count: Any = fit.nobs
    if not fit.by_squares:  # the term's stratum
        error = terms["mean_sq"] / terms["F"] * terms["df_denom"]
        count = df + terms["df_denom"] + 1
    return pd.DataFrame(
        {
            "eta_sq_partial": squares / (squares + error),
            "omega_sq_partial": excess / (excess + count),
        }
    )


def _kind(fit: Fit) -> str:
    return "F-tests" if fit.has_squares else "Wald F-tests"
