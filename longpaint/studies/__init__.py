"""Comparisons and sweeps on one evaluation loop."""
