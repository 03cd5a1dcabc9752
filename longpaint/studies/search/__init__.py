"""The Optuna search behind a sweep."""
