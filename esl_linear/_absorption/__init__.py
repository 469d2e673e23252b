"""Least squares on the dummies D of many levels, from DᵀWD alone: arrays in, arrays out."""

from esl_linear._absorption.crossings import Crossings
from esl_linear._absorption.projection import Projection, rank_of
from esl_linear._absorption.solvers import MOST_DENSE_LEVELS

__all__ = ["MOST_DENSE_LEVELS", "Crossings", "Projection", "rank_of"]
