"""Error strata: split plots and repeated measures."""
