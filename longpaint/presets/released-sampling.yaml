# How the co-denoising authors' code paints, for a zeroed-latent adapter.
adapter_scale: 0.7
negative_prompt: blurry, low quality, subtitles, distorted
prefill: none
cuts: false
padding: zero-latents
edges: paste
sampler:
  solver: midpoint
  steps: 50
  shift: 5
  strength: 0.7  # σ = 0.92 after the shift
  guidance: 5
  window: 77  # 20 latents
  overlap: 56  # a stride of 6 latents
  windows: fixed
  join: state
  blend: hamming
