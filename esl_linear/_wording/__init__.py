"""The sentences of notes and warnings, and the names that tables and plots show."""
