"""Prefills fill part of a hole from other frames, before the model runs."""
