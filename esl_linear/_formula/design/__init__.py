"""How variables are coded as the columns [1, X, y]."""
