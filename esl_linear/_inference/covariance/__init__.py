"""A class for each covariance of the coefficients."""
