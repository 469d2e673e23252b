"""Event studies, for a treatment that units adopt at different times."""
