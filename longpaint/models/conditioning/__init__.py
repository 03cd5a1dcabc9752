"""How the masked video reaches the transformer."""
