"""Factors after the bar. The rest of the library sees them through ``Within``."""
