"""Streaming video metrics, built on torchmetrics."""
