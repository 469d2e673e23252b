"""Analysis of variance: between nested fits, or between the terms of one."""

import itertools
import math
from typing import Literal

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, check_flag, explains_options, listing, warn
from esl_linear._inference import terms
from esl_linear._inference.covariance.base import Wald
from esl_linear._inference.fit import Fit
from esl_linear._inference.nesting import compare, fit_name
from esl_linear._linalg.moments import quotient
from esl_linear._results.anova_table import AnovaTable, anova_table, covariance_note, marked_tests
from esl_linear._results.base import Results, check_results
from esl_linear._results.effects.averaging import typical_values
from esl_linear._results.notes import cautions_about
from esl_linear._results.warnings import perfect_fit_warnings
from esl_linear.errors import EslLinearError

__all__ = ["anova"]

_NUMERALS: dict[int | str, int] = {"I": 1, "II": 2, "III": 3}
_TITLES = {1: "Sequential (type 1)", 2: "Type 2", 3: "Type 3"}
_TESTED_AFTER = {
    1: "those above it",
    2: "all those that do not contain it",
    3: "all the others, with factors and 0/1 columns averaged over, and numbers at their means",
}


@explains_options
def anova(
    *fits: Results, typ: Literal[1, 2, 3, "I", "II", "III"] | None = None, effect_size: bool = False
) -> AnovaTable:
    """Analysis of variance: an F-test for each term of one fit, or between nested fits.

    Parameters
    ----------
    *fits : OLSResults
        One fit, or several least-squares fits of one response on the same rows, in any order.
    typ : {1, 2, 3}, optional
        For one fit, the type of sums of squares. Type 1 tests each term after those before it.
        Type 2 tests it after all that do not contain it. Type 3 tests it after all the others,
        averaging over factors and 0/1 columns, with other numbers at their means. The default is
        type 1, but type 2 for ``iv`` and for a robust, clustered or HAC covariance.
    effect_size : bool
        For one fit, unless its covariance is robust: add ``eta_sq_partial`` and
        ``omega_sq_partial``, and under ``Error()`` also ``eta_sq_generalized``.

    Returns
    -------
    AnovaTable
        A DataFrame with a row for each term, or for each fit from the smallest. With a robust
        covariance or ``Error()``, each F has its own ``df_denom``. With repeated measures, each
        term also has ``sum_sq_error``, Greenhouse and Geisser's ``epsilon``, and the
        ``df_corrected`` and ``df_denom_corrected`` that its p-value uses.

    See Also
    --------
    OLSResults.marginal_means : Means to compare after a significant F-test.

    Notes
    -----
    Between fits, F = ((RSS₀ − RSS₁) / (p₁ − p₀)) / σ̂², with σ̂² and its degrees of freedom from
    the largest model. With a robust covariance, F is the Wald statistic divided by p₁ − p₀.

    Partial η² is SS / (SS + RSS). Partial ω² is df·(F − 1) / (df·(F − 1) + N), which is negative if
    F < 1. Under ``Error()``, RSS is the term's own error and N is df + df_denom + 1, while
    generalised η² has the sum of all the errors, so it takes every factor as manipulated.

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
    effect_size = check_flag("effect_size", effect_size)
    if len(fits) == 1:
        fit, default_type = check_results(fits[0], "anova")._fit_for_term_tests()
        return by_term(fit, default_type if typ is None else typ, effect_size)
    inner = [check_results(results, "anova")._least_squares_fit("anova") for results in fits]
    if typ not in (None, 1, "I"):  # a comparison of fits is sequential
        raise EslLinearError("typ applies to the terms of one fit. Leave it out to compare fits.")
    if effect_size:
        raise EslLinearError(
            "effect_size applies to the terms of one fit: anova(m, effect_size=True). "
            "Leave it out to compare fits."
        )
    return _compare_fits(sorted(inner, key=lambda fit: fit.estimate.trace))


def _compare_fits(fits: list[Fit]) -> AnovaTable:
    """Return the table that tests each fit against the one before, given from the smallest."""
    tests = [compare(small, large).warn_if_needed() for small, large in itertools.pairwise(fits)]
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
        table = table.join(pd.DataFrame(largest.covariance.test_columns(tests), table.index[1:]))
        notes.append(covariance_note(largest))
    elif len(fits) > 2:
        notes.append(f"Every F uses the residual variance of model {len(fits) - 1}, the largest.")
    notes += [
        f"Model {i}: {note}"
        for i, fit in enumerate(fits[1:-1], 1)
        if (note := fit.covariance.reminder)
    ]
    notes += perfect_fit_warnings(largest) + cautions_about(largest)
    notes += [f"Model {i}: {test.problem}" for i, test in enumerate(tests, 1) if test.problem]
    title = f"{_name_of_tests(largest)} of each model against the one before"
    return anova_table(table, title, notes, marked_tests(tests, start=1))


def by_term(
    fit: Fit, typ: int | str | None, effect_size: bool = False, centred: bool = True
) -> AnovaTable:
    """Return the table of one fit's terms. Unless it is ``centred``, type 3 holds numbers at 0."""
    check_choice("typ", typ := 1 if typ is None else typ, (*_TITLES, *_NUMERALS))
    typ = _NUMERALS.get(typ) or int(typ)
    if fit.constraints:
        raise EslLinearError(
            "The terms of a constrained fit cannot be dropped one by one. "
            "Compare it with the unconstrained fit: anova(constrained, unconstrained)."
        )
    if effect_size and not fit.is_least_squares:
        raise EslLinearError(
            "Effect sizes are shares of sums of squares, and two-stage least squares does not "
            "divide the variation into such shares. Leave out effect_size."
        )
    if effect_size and fit.f_denominator is None:
        raise EslLinearError(
            "Effect sizes are shares of sums of squares, which robust tests do not have. "
            "Take them from the same model fitted with cov_type='nonrobust' and no cluster=."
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
    if fit.f_denominator is None:
        table[["sum_sq", "mean_sq"]] = math.nan
    if fit.f_denominator != "residual":
        table = table.join(pd.DataFrame(fit.covariance.test_columns(tests.values()), list(tests)))
        notes.append(covariance_note(fit))
    if aliased := [name for name, test in tests.items() if not (test.df or test.problem)]:
        notes.append(
            f"There is no test of {listing(aliased)}. A term with 0 degrees of freedom adds "
            "nothing to the rest of the model, because its columns are aliased."
        )
    notes += perfect_fit_warnings(fit)
    notes += [*cautions_about(fit), *(nest.advice for nest in fit.nests[:1])]
    if effect_size:
        table = table.join(_effect_sizes(fit, tests))
    title = f"{_TITLES[typ]} {_name_of_tests(fit)}: {fit_name(fit)}"
    return anova_table(table, title, notes + problems, marked_tests(tests.values()))


def _term_frame(fit: Fit, tests: dict[str, Wald]) -> pd.DataFrame:
    """Return the usual columns of an ANOVA table, with a row for each term and each error."""
    errors = fit.covariance.error_rows(fit.estimate)
    rows = [(float(test.df), test.squares, test.fvalue, test.pvalue) for test in tests.values()]
    rows += [(df, squares, math.nan, math.nan) for df, squares in errors.values()]
    labels = [*tests, *(terms.row_label(name, tests) for name in errors)]
    table = pd.DataFrame(rows, labels, ["df", "sum_sq", "F", "PR(>F)"], dtype=float)
    table.insert(2, "mean_sq", quotient(table["sum_sq"].to_numpy(), table["df"].to_numpy()))
    return table


def _effect_sizes(fit: Fit, tests: dict[str, Wald]) -> pd.DataFrame:
    """Return each term's partial η² and ω², and its generalised η² if there are several errors."""
    table = pd.DataFrame(list(tests.values()), list(tests), Wald._fields)
    squares = table["squares"]
    excess = table["df"] * (table["fvalue"] - 1)
    # All the errors together are the residuals (Olejnik and Algina 2003).
    share_of_all = squares / (squares + fit.estimate.rss)
    if fit.f_denominator == "residual":
        sizes = {"eta_sq_partial": share_of_all, "omega_sq_partial": excess / (excess + fit.nobs)}
    else:
        sizes = {
            "eta_sq_partial": squares / (squares + table["error_squares"]),
            "omega_sq_partial": excess / (excess + table["df"] + table["df_denom"] + 1),
            "eta_sq_generalized": share_of_all,
        }
    return pd.DataFrame(sizes, dtype=float)


def _name_of_tests(fit: Fit) -> str:
    """Return what a title calls this fit's F-tests."""
    return "F-tests" if fit.f_denominator else "Wald F-tests"
