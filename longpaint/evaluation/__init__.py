"""One variant on one case: train, paint and score through the stage cache."""
