"""Clip collections, generated scenes and mask generators."""
