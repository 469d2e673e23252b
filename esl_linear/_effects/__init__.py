"""Rows of contrasts that say what a model means: adjusted means, slopes and changes."""
