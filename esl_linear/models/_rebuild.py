"""The results, and the model, of a fit that was saved."""

from typing import TypeAlias

from esl_linear._estimation.fit import Fit, PointFit
from esl_linear._estimation.instrumented import InstrumentedFit
from esl_linear._estimation.tuning import Tuning
from esl_linear.models._components import ComponentModel
from esl_linear.models._elastic_net import ElasticNet
from esl_linear.models._iv import IV
from esl_linear.models._lasso import Lasso
from esl_linear.models._ols import ols_model
from esl_linear.models._ridge import Ridge
from esl_linear.results._chosen.elastic_net import ElasticNetResults
from esl_linear.results._chosen.ridge import RidgeResults
from esl_linear.results._chosen.shrunken import ComponentResults, LassoResults
from esl_linear.results._chosen.subset import SubsetResults
from esl_linear.results._iv import IVResults
from esl_linear.results._least_squares import OLSResults

AnyResults: TypeAlias = (
    OLSResults | IVResults | RidgeResults | SubsetResults | LassoResults | ComponentResults
)


def results_of(fit: PointFit, tuning: Tuning | None) -> AnyResults:
    """The results of the method that ``tuning`` names, or else of least squares."""
    sample = fit.sample
    if isinstance(fit, InstrumentedFit):
        return IVResults(IV(sample), fit)
    if tuning is None:
        assert isinstance(fit, Fit)
        return OLSResults(ols_model(sample), fit)
    standardize = bool(tuning.standardize)
    if isinstance(fit, Fit) and tuning.method != "ridge":
        return SubsetResults(ols_model(sample), fit, tuning)
    if tuning.method == "lasso":
        return LassoResults(Lasso(sample, standardize), fit, tuning)
    if tuning.l1_ratio is not None:
        return ElasticNetResults(ElasticNet(sample, standardize, tuning.l1_ratio), fit, tuning)
    if tuning.method in ("pcr", "pls"):
        return ComponentResults(ComponentModel(sample, tuning.method, standardize), fit, tuning)
    assert isinstance(fit, Fit)
    return RidgeResults(Ridge(sample, standardize), fit, tuning)
