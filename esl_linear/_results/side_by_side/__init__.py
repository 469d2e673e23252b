"""Several fits in one table, as a paper shows them."""
