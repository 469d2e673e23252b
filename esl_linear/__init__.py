"""Accurate, fast statistical inference with linear models."""

from esl_linear import datasets
from esl_linear._methods.event_study.model import EventStudy, event_study
from esl_linear._methods.event_study.results import EventStudyResults
from esl_linear._methods.experiments import model as _experiments  # noqa: F401  (for Error terms)
from esl_linear._methods.instruments.model import IV, iv
from esl_linear._methods.instruments.results import AndersonRubinTest, IVResults
from esl_linear._methods.least_squares.influence import Influence
from esl_linear._methods.least_squares.model import OLS, WLS, add_constant, ols, wls
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.least_squares.wild_bootstrap import BootstrapTest
from esl_linear._methods.many.model import OLSMany, ols_many
from esl_linear._methods.many.results import ManyResults
from esl_linear._methods.shrinkage.components import ComponentModel, pcr, pls
from esl_linear._methods.shrinkage.lasso import ElasticNet, Lasso, elastic_net, lasso
from esl_linear._methods.shrinkage.results import ComponentResults, ElasticNetResults, LassoResults
from esl_linear._methods.shrinkage.ridge import Ridge, RidgeResults, ridge
from esl_linear._methods.subsets.model import SubsetModel
from esl_linear._methods.subsets.searches import best_subset, stepwise
from esl_linear._methods.tuning.path import Path
from esl_linear._methods.tuning.results import SubsetResults
from esl_linear._methods.tuning.validation import cross_validate, split
from esl_linear._report.document import Raw
from esl_linear._report.summary import Summary, SummaryTable
from esl_linear._results.anova import anova
from esl_linear._results.anova_table import AnovaTable
from esl_linear._results.answers import ChiSquareTest, FTest, Prediction, PredictionError, TTest
from esl_linear._results.base import Results
from esl_linear._results.bootstrap import Bootstrap
from esl_linear._results.effects.estimates import Estimates
from esl_linear._results.model import Model
from esl_linear._results.regression import RegressionResults
from esl_linear._results.side_by_side.table import summary_col
from esl_linear._saving.load import load
from esl_linear.errors import EslLinearError, EslLinearWarning

__version__ = "0.4.0"

__all__ = [
    "IV",
    "OLS",
    "WLS",
    "AndersonRubinTest",
    "AnovaTable",
    "Bootstrap",
    "BootstrapTest",
    "ChiSquareTest",
    "ComponentModel",
    "ComponentResults",
    "ElasticNet",
    "ElasticNetResults",
    "EslLinearError",
    "EslLinearWarning",
    "Estimates",
    "EventStudy",
    "EventStudyResults",
    "FTest",
    "IVResults",
    "Influence",
    "Lasso",
    "LassoResults",
    "ManyResults",
    "Model",
    "OLSMany",
    "OLSResults",
    "Path",
    "Prediction",
    "PredictionError",
    "Raw",
    "RegressionResults",
    "Results",
    "Ridge",
    "RidgeResults",
    "SubsetModel",
    "SubsetResults",
    "Summary",
    "SummaryTable",
    "TTest",
    "add_constant",
    "anova",
    "best_subset",
    "cross_validate",
    "datasets",
    "elastic_net",
    "event_study",
    "iv",
    "lasso",
    "load",
    "ols",
    "ols_many",
    "pcr",
    "pls",
    "ridge",
    "split",
    "stepwise",
    "summary_col",
    "wls",
]
