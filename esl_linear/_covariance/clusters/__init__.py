"""Covariances that sum the scores within clusters."""
