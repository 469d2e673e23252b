"""Tests and intervals: of contrasts, of terms, and between fits."""
