"""The covariances of the coefficients. Each robust one is estimated from scores alone."""
