"""Arguments, progress and errors."""
