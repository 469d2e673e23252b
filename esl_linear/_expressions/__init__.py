"""The value of each variable of a formula, on one frame."""
