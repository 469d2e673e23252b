"""A fit with instruments in a document. It keeps their tests, and nothing else of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from esl_linear._covariance.anderson_rubin import AndersonRubin
from esl_linear._covariance.kinds import Request
from esl_linear._estimation.fit import Fit
from esl_linear._estimation.instrumented import InstrumentedFit
from esl_linear._saving.consistency import Document
from esl_linear._saving.covariances import saved_test
from esl_linear._saving.fields import require

_TESTS: dict[str, Callable[..., Any]] = {
    "endogeneity": saved_test,
    "overidentification": saved_test,
    "anderson_rubin": AndersonRubin,
}


def instrumented_document(fit: Fit) -> Document | None:
    """The roles of the columns, and each test that the fit has."""
    if not isinstance(fit, InstrumentedFit):
        return None
    spare = len(fit.instruments) > len(fit.endogenous)
    return {
        **vars(fit),
        "textbook": fit.request.textbook,
        "strengths": fit.first_stage_f,
        "endogeneity": fit.endogeneity,
        "overidentification": fit.overidentification if spare else None,
        "anderson_rubin": fit.anderson_rubin if fit.uses_anderson_rubin else None,
    }


def with_instruments(fit: Fit, saved: Document | None) -> Fit:
    """The fit with what a checked document says of its instruments, if it has any."""
    if saved is None:
        return fit
    endogenous, instruments = saved["endogenous"], saved["instruments"]
    require(0 < len(endogenous) <= len(instruments), "the number of instruments")
    require(max(endogenous) < len(fit.estimate.coef), "the endogenous columns")
    fit.known["strengths"] = saved["strengths"]
    fit.known.update({name: make(**saved[name]) for name, make in _TESTS.items() if saved[name]})
    fields: Document = vars(fit) | {"request": Request(textbook=saved["textbook"])}
    fields["likelihood_ratio"] = bool(saved["likelihood_ratio"])
    fit = InstrumentedFit(**fields, endogenous=endogenous, instruments=instruments)
    require(bool(saved["anderson_rubin"]) == fit.uses_anderson_rubin, "the weak instruments' test")
    return fit
