"""Ordinary and weighted least squares, with constraints and diagnostics."""
