"""The passes over the rows that absorbed factors need."""
