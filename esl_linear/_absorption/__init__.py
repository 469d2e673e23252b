"""Absorbed fixed effects: least squares on the dummies of many levels, without making them."""
