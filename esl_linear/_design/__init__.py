"""From a formula and columns to a design matrix. The only user of patsy."""
