"""Covariances, tests and per-row statistics of a fit."""
