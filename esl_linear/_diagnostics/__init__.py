"""What the residuals and the hat matrix say about a least-squares fit."""
