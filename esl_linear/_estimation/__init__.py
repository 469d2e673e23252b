"""From a sample to a fit: least squares, constraints, and the tuning of a family of models."""
