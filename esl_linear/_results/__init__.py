"""What every method's results share: tests, means and effects, notes, and tables."""
