"""Adjusted means, marginal effects and their comparisons, as rows of contrasts."""
