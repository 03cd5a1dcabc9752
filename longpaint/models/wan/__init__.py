"""Wan 2.1, on diffusers' modules."""
