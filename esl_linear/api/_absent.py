"""Where to go for the names of statsmodels that this library lacks."""

from __future__ import annotations

from typing import NoReturn

_INSTEAD = {
    "gls": "For unequal variances use WLS. For correlated errors use cov_type='HAC' or clusters.",
    "rlm": "For standard errors that allow for unequal variances, use cov_type='robust'.",
    "graphics": "Use the fit's plot_diagnostics(), plot_partial(term) and plot_effect(column).",
    "qqplot": "Use the fit's plot_diagnostics().",
    "datasets": "Use esl_linear.datasets.load(name).",
    "diagnostic": "Use the fit's breusch_pagan(), breusch_godfrey() and reset().",
    "het_breuschpagan": "Use the fit's breusch_pagan().",
    "acorr_breusch_godfrey": "Use the fit's breusch_godfrey().",
    "linear_reset": "Use the fit's reset().",
    "durbin_watson": "It is in the fit's summary().",
    "jarque_bera": "It is in the fit's summary().",
    "multicomp": "Use the fit's marginal_means(factor).compare().",
}


def absent(module: str, name: str) -> NoReturn:
    """Raise the AttributeError for a name that one of these modules lacks."""
    message = f"{module} has no {name!r}."
    if not name.startswith("_"):
        ours = _INSTEAD.get(name.lower(), "It covers only least squares.")
        message += f" {ours} For {name} itself, import statsmodels beside it."
    raise AttributeError(message)
