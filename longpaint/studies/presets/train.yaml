# The model's own training defaults: for wan-nano, about a minute on a laptop.
