"""In place of ``statsmodels.api.stats``."""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, check_number
from esl_linear._inference.covariance.base import f_pvalue
from esl_linear._inference.terms import row_label
from esl_linear._linalg.moments import quotient
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._results.anova import anova, by_term
from esl_linear._results.base import Results, check_results
from esl_linear.api._absent import absent
from esl_linear.errors import EslLinearError

__all__ = ["anova_lm"]


def anova_lm(
    *fits: Results,
    typ: Literal[1, 2, 3, "I", "II", "III"] = 1,
    test: Literal["F"] = "F",
    scale: float | None = None,
    robust: str | None = None,
) -> pd.DataFrame:
    """Make an ANOVA table, as ``esl_linear.anova`` does, with statsmodels' options and layout.

    Parameters
    ----------
    *fits : OLSResults
        One fit, or several that are nested.
    typ : {1, 2, 3}
        Type 1 takes terms as written. Type 3 uses sum-to-zero contrasts, with numbers at 0.
    test : "F"
        The only test.
    scale : float, optional
        For several fits, σ² in place of the largest model's estimate.
    robust : {"hc0", "hc1", "hc2", "hc3"}, optional
        For one fit and types 2 and 3, the covariance of the tests. With any robust
        covariance, ``sum_sq`` is F·df·σ̂², as in statsmodels.

    Returns
    -------
    DataFrame
        The ANOVA table, with statsmodels' columns.

    Examples
    --------
    >>> import esl_linear.api as sm
    >>> from esl_linear import datasets
    >>> fit = sm.formula.ols("target ~ bmi + C(sex)", datasets.load("diabetes")).fit()
    >>> sm.stats.anova_lm(fit, typ=2).index.tolist()
    ['C(sex)', 'bmi', 'Residual']
    """
    check_choice("test", test, ("F",))
    if len(fits) == 1:
        if scale is not None:
            raise EslLinearError("scale has no effect on the terms of one fit. Leave it out.")
        return _table_of_terms(fits[0], typ, robust)
    if robust is not None:
        raise EslLinearError("robust has no effect between fits. Fit each with that cov_type.")
    table = pd.DataFrame(anova(*fits, typ=typ))
    table = table[["df_resid", "ssr", "df_diff", "ss_diff", "F", "Pr(>F)"]].fillna({"df_diff": 0})
    return (
        table if scale is None else _use_known_variance(table, fits, check_number("scale", scale))
    )


def _table_of_terms(results: Results, typ: int | str, robust: str | None) -> pd.DataFrame:
    """Return the ANOVA table with a row for each term of one fit, in statsmodels' layout."""
    inner = check_results(results, "anova_lm")._least_squares_fit("anova_lm")
    fit = results if isinstance(results, OLSResults) else OLSResults(results.model, inner)
    if robust is not None:
        kind: Any = str(robust).lower()
        check_choice("robust", kind, ("hc0", "hc1", "hc2", "hc3"))
        fit = fit.get_robustcov_results(kind)
    table = pd.DataFrame(by_term(fit._fit, typ, centred=False))
    if typ in (1, "I") or fit.cov_type == "strata":
        return table
    if fit.cov_type != "nonrobust":
        table["sum_sq"] = np.append((table["F"] * table["df"]).iloc[:-1] * fit.sigma2, fit.rss)
    terms = sorted(fit._design.terms.items(), key=lambda item: item[1])  # as the coefficients are
    names = [":".join(term) for term, _ in terms]
    order = [row_label("Intercept", names), *names, row_label("Residual", names)]
    rows = [name for name in order if name in table.index]
    return table.loc[rows, ["sum_sq", "df", "F", "PR(>F)"]]


def _use_known_variance(table: pd.DataFrame, fits: tuple[Any, ...], scale: float) -> pd.DataFrame:
    """Return a table that compares fits, with F and its p-value recomputed for σ² = ``scale``."""
    if fits[0].cov_type != "nonrobust":
        raise EslLinearError("scale has no effect on the tests of robust fits. Leave it out.")
    df = table["df_diff"].to_numpy()
    fvalues = quotient(quotient(table["ss_diff"].to_numpy(), df), scale)
    pvalues = f_pvalue(fvalues, df, table["df_resid"].iloc[-1])
    return table.assign(**{"F": fvalues, "Pr(>F)": pvalues})


if not TYPE_CHECKING:  # a type checker would take every misspelt name for valid
    __getattr__ = partial(absent, __name__)
