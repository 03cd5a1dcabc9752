"""Backbones, codecs, conditioning and adapters."""
