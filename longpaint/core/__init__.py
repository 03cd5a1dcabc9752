"""Errors, atomic writes, hashing, the settings base class, the plugin registry, and hub and distributed helpers."""
