"""A folder for each method. A method imports no other, except least squares and tuning."""
