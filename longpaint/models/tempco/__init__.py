"""TempCo-Painter's Adaptive Diffusion Transformer. Tokens are channels last: (B, time, height, width, C)."""
