"""One model class for each method, and the tuning that they share."""
