"""The results of methods that choose a model from a path."""
