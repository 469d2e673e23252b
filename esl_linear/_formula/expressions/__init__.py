"""The value of each of a formula's variables on a frame."""
