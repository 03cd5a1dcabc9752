# Table 1: the method against its baselines, which all sample through the same windows.
base: setup.yaml
objective: lpips
variants:
  Wan 2.1 14B: {adapter: none}
  Fun-Control 14B: {adapter: none, model: alibaba-pai/Wan2.1-Fun-14B-Control}
  Fun-InP 14B: {adapter: none, model: alibaba-pai/Wan2.1-Fun-14B-InP}
  VACE 14B: {adapter: none, model: Wan-AI/Wan2.1-VACE-14B-diffusers}
  co-denoising: {}
