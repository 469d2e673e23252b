"""Accurate, fast statistical inference with linear models."""

from esl_linear import datasets
from esl_linear._report.document import Raw
from esl_linear._report.summary import Summary, SummaryTable
from esl_linear.anova import anova
from esl_linear.errors import EslLinearError, EslLinearWarning
from esl_linear.models._best_subset import best_subset
from esl_linear.models._components import ComponentModel, pcr, pls
from esl_linear.models._elastic_net import ElasticNet, elastic_net
from esl_linear.models._event_study import EventStudy, event_study
from esl_linear.models._iv import IV, iv
from esl_linear.models._lasso import Lasso, lasso
from esl_linear.models._many import OLSMany, ols_many
from esl_linear.models._ols import OLS, WLS, add_constant, ols, wls
from esl_linear.models._ridge import Ridge, ridge
from esl_linear.models._stepwise import stepwise
from esl_linear.models._subsets import SubsetModel
from esl_linear.models._validation import cross_validate, split
from esl_linear.persistence import load
from esl_linear.results._anova_table import AnovaTable
from esl_linear.results._answers import ChiSquareTest, FTest, Prediction, PredictionError, TTest
from esl_linear.results._base import Results
from esl_linear.results._bootstrap import Bootstrap
from esl_linear.results._chosen.elastic_net import ElasticNetResults
from esl_linear.results._chosen.path import Path
from esl_linear.results._chosen.ridge import RidgeResults
from esl_linear.results._chosen.shrunken import ComponentResults, LassoResults
from esl_linear.results._chosen.subset import SubsetResults
from esl_linear.results._estimates import Estimates
from esl_linear.results._event_study import EventStudyResults
from esl_linear.results._influence import Influence
from esl_linear.results._iv import AndersonRubinTest, IVResults
from esl_linear.results._least_squares import OLSResults
from esl_linear.results._many import ManyResults
from esl_linear.results._model import Model
from esl_linear.results._regression import RegressionResults
from esl_linear.results._side_by_side import summary_col
from esl_linear.results._wild_bootstrap import BootstrapTest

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
