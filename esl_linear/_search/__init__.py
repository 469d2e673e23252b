"""Searches among subsets of terms: arrays in, arrays out."""
