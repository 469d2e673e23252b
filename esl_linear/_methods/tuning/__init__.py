"""What tuned methods share: paths, folds, the choice of a model, and tests after it."""
