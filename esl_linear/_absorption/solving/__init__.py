"""Least squares on the dummies D of many levels, from DᵀWD alone: arrays in, arrays out."""

from esl_linear._absorption.solving.crossings import Crossings
from esl_linear._absorption.solving.projection import Projection, rank_of
from esl_linear._absorption.solving.solvers import MOST_DENSE_LEVELS

__all__ = ["MOST_DENSE_LEVELS", "Crossings", "Projection", "rank_of"]
