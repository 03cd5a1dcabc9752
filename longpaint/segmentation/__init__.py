"""Per-frame object masks from points and boxes, with SAM 2.1."""
