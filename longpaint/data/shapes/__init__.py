"""The procedural world of moving shapes that wan-shapes is trained on."""
