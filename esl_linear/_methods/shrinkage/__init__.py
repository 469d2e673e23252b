"""Ridge, the lasso, the elastic net, and regression on components."""
