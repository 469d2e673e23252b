"""How variables are coded as the columns of a design."""
