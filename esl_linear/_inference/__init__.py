"""A fit, its covariances, and the tests and intervals that they give."""
