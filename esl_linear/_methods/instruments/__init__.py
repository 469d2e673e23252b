"""Instrumental variables: two-stage least squares and its tests."""
