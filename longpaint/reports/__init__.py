"""Saved records in, HTML, Markdown and LaTeX out."""
